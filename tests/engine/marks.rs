//! Versions of format 1 are given the marks that it worked out from their times.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::sync::Arc;

use telha::clock::Clock;
use telha::graph::{
    Addition, Audit, Commit, Draft, Hooks, Id, Known, Marks, Origin, Position, Reader, Slot, Version,
    format_1,
};
use telha::interrupt::Interrupt;
use telha::store::{LmdbStore, Space, Store};
use telha::time::{Span, TxTime, ValidTime};

use crate::store_probe::ProbeStore;

const SPACE: Space = Space(1);
const SOURCE: Origin = Origin::Source(NonZeroU64::MIN);
/// Several steps' worth.
const LONG: i64 = 10_000;

/// Commits versions as format 1 did. One with no span starts at the commit.
fn commit(store: &dyn Store, draft: &Draft, versions: Vec<(Origin, Option<Span>)>) -> TxTime {
    let draft = draft.clone();
    let write = store.write(SPACE, move |transaction| {
        let ids = draft.ends.into_iter().flatten().chain([draft.id]);
        let mut commit = Commit::begin(transaction.base(), &Clock::system(), None, [], ids)?;
        let handle = commit.place(&draft)?;
        for &(origin, span) in &versions {
            let marks = Marks::stated(span.map(|span| span.start));
            let (span, body) = (span.unwrap_or(Span::starting(commit.now())), draft.body.clone().into());
            commit.push(handle, Addition { span, source_time: None, deleted: false, origin, marks, body })?;
        }
        commit.finish(transaction, &Hooks::from([]))
    });
    write.wait().unwrap()
}

fn history(store: &dyn Store, id: Id) -> Vec<Version> {
    let snapshot = store.snapshot(SPACE).unwrap();
    let reader = Reader::new(&*snapshot);
    let head = reader.head_of(id).unwrap().unwrap();
    let history = reader.history(&head, Position::FIRST, TxTime::MAX, usize::MAX).unwrap();
    for piece in reader.timeline(&head, Span::ALL, Known::LATEST).unwrap() {
        assert_eq!(piece.version, history[piece.version.number as usize]);
    }
    history
}

#[test]
fn the_upgrade_marks_a_long_history_in_short_steps_that_can_be_taken_twice() {
    let directory = tempfile::tempdir().unwrap();
    let store = ProbeStore::new(Arc::new(LmdbStore::open(directory.path()).unwrap()), 0);
    let [long, plain, link] = ["Meter/long", "Meter/plain", "link"].map(Id::named);
    let record = |id| Draft::record(id, &["Meter"], &Default::default(), &[]).unwrap();
    let from = |tx: TxTime| Some(Span::starting(ValidTime(tx.0)));
    let dated = || (0..LONG).map(|time| (SOURCE, Some(Span::instant(ValidTime(time)))));

    let first = commit(&*store, &record(long), vec![(SOURCE, None)]);
    commit(&*store, &record(long), dated().collect());
    // A migration, whose second writer shows only at its very end.
    let restated = [(SOURCE, from(first))].into_iter().chain(dated());
    let corrected = (Origin::Direct, Some(Span::instant(ValidTime(-1))));
    let migration = commit(&*store, &record(long), restated.chain([corrected]).collect());
    let created = commit(&*store, &record(plain), vec![(Origin::Direct, None)]);
    commit(&*store, &record(plain), vec![(Origin::Direct, from(created))]);
    let relationship = Draft::relationship(link, "NEXT", [long, plain], &Default::default(), &[]).unwrap();
    let linked = commit(&*store, &relationship, vec![(SOURCE, None)]);
    commit(&*store, &relationship, vec![(SOURCE, from(linked)), (SOURCE, from(created))]);
    let before = [long, plain, link].map(|id| history(&*store, id));

    let (mut next, mut steps, mut written) = (Some(Vec::new()), 0, BTreeSet::new());
    while let Some(cursor) = next.take() {
        for _ in 0..2 {
            let cursor = cursor.clone();
            store.take_counts();
            let step = (&*store as &dyn Store).write(SPACE, move |transaction| {
                let mut written = Vec::new();
                let note = &mut |source, slot: Slot| written.push((source, slot.counter()));
                format_1::mark_versions(transaction, &cursor, note).map(|next| (next, written))
            });
            let found;
            (next, found) = step.wait().unwrap();
            written.extend(found);
            assert!(store.take_counts().rows < LONG as u64 / 2);
        }
        steps += 1;
    }
    assert_eq!(written, [(1, 0), (1, 2)].into(), "the source wrote the first id and the third");
    assert!(steps > 10, "{steps}");

    let [mut expected_long, expected_plain, mut expected_link] = before;
    for version in &mut expected_long {
        let (is_undated, is_restatement) = (version.span.start.0 == first.0, version.tx == migration);
        version.marks = Marks { is_undated, is_restatement, ..version.marks };
    }
    expected_link[1].marks.is_undated = true;
    for (id, expected) in [(long, expected_long), (plain, expected_plain), (link, expected_link)] {
        let found = history(&*store, id);
        assert_eq!(found.len(), expected.len());
        found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected));
    }

    let snapshot = store.snapshot(SPACE).unwrap();
    let mut audit = Audit::new(&*snapshot);
    audit.graph(&mut [], &Interrupt::default(), &mut drop).unwrap();
    assert_eq!(audit.finish().unwrap().faults, [""; 0]);
}
