//! Erasing a source from a history that it shares moves only the versions that follow the source's first.

use std::num::NonZeroU64;

use telha::clock::Clock;
use telha::contracts::Reason;
use telha::graph::walker::Budget;
use telha::graph::{Addition, Audit, Commit, Draft, Eraser, Hooks, Id, Marks, Origin, Reader, tag};
use telha::interrupt::Interrupt;
use telha::json::{Bytes, Properties};
use telha::store::{Entries, LmdbStore, Scan, Snapshot, Space, Store, StoreResult, Transaction, Value};
use telha::time::{Span, ValidTime};

const SPACE: Space = Space(1);

fn draft(id: Id, text: &str) -> Draft {
    let properties = Properties::parse(format!(r#"{{"text":"{text}"}}"#).as_bytes(), Bytes::Plain).unwrap();
    Draft::record(id, &["Meter"], &properties, &[]).unwrap()
}

/// Writes versions whose text is their number. The source writes those in `by_source`.
fn write(store: &dyn Store, id: Id, count: i64, by_source: &'static [i64]) {
    let write = store.write(SPACE, move |transaction| {
        let mut commit = Commit::begin(transaction.base(), &Clock::system(), None, [], [id])?;
        let first = draft(id, "");
        let handle = commit.place(&first)?;
        for number in 0..count {
            let origin =
                if by_source.contains(&number) { Origin::Source(NonZeroU64::MIN) } else { Origin::Direct };
            let (span, body) = (Span::instant(ValidTime(number)), draft(id, &number.to_string()).body.into());
            let marks = Marks::default();
            commit.push(handle, Addition { span, source_time: None, deleted: false, origin, marks, body })?;
        }
        commit.finish(transaction, &Hooks::from([]))
    });
    write.wait().unwrap();
}

fn erase(transaction: &mut Transaction<'_>, id: Id) -> telha::Result<()> {
    let mut eraser = Eraser::begin(transaction.base(), &Clock::system())?;
    let head = eraser.reader.head_of(id)?.unwrap();
    assert!(eraser.erase_source(transaction, &head, 1, Id::named("source"), &mut { Budget::STEP })?);
    eraser.finish(transaction, &Hooks::from([])).map(drop)
}

#[test]
fn each_surviving_version_keeps_its_body_wherever_the_source_wrote() {
    let directory = tempfile::tempdir().unwrap();
    let store: &dyn Store = &LmdbStore::open(directory.path()).unwrap();
    let cases: [(i64, &[i64]); 7] = [
        (2, &[0]),
        (2, &[1]),
        (300, &[0]),
        (300, &[256]),
        (300, &[298]),
        (300, &[299]),
        (300, &[17, 298, 299]),
    ];
    let mut body_count = 0;
    for (case, (count, by_source)) in cases.into_iter().enumerate() {
        let id = Id::named(&format!("Meter/{case}"));
        write(store, id, count, by_source);
        store.write(SPACE, move |transaction| erase(transaction, id)).wait().unwrap();

        let snapshot = store.snapshot(SPACE).unwrap();
        let reader = Reader::new(&*snapshot);
        let head = reader.head_of(id).unwrap().unwrap();
        let kept = (0..count).filter(|number| !by_source.contains(number));
        let expected = Vec::from_iter(kept.map(|number| draft(id, &number.to_string()).body));
        assert_eq!(reader.bodies((0..head.count).map(|number| (&head, number))).unwrap(), expected);
        body_count += expected.len() - 1;
        assert_eq!(snapshot.scan(Scan::prefix([tag::BODY])).count(), body_count);
        let mut audit = Audit::new(&*snapshot);
        audit.graph(&mut [], &Interrupt::default(), &mut drop).unwrap();
        assert_eq!(audit.finish().unwrap().faults, [""; 0]);
    }
}

/// Gives two large bodies by turns in place of the stored ones, so that the test need not write gigabytes.
struct Inflated<'a>(&'a dyn Snapshot, [Vec<u8>; 2]);

impl Snapshot for Inflated<'_> {
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        let large = |key: &[u8]| &self.1[usize::from(key[key.len() - 1] % 2)][..];
        let found = keys.iter().zip(self.0.get_many(keys)?);
        Ok(found
            .map(|(key, value)| if key[0] == tag::BODY { Some(large(key).into()) } else { value })
            .collect())
    }

    fn scan(&self, scan: Scan) -> Entries<'_> {
        self.0.scan(scan)
    }
}

#[test]
fn gigabytes_before_the_source_stay_in_place_and_those_after_it_are_refused_by_name() {
    let directory = tempfile::tempdir().unwrap();
    let store: &dyn Store = &LmdbStore::open(directory.path()).unwrap();
    let [late, early] = ["Meter/late", "Meter/early"].map(Id::named);
    write(store, late, 2_500, &[2_499]);
    write(store, early, 2_500, &[0]);
    let snapshot = store.snapshot(SPACE).unwrap();
    let inflated = Inflated(&*snapshot, ["x", "y"].map(|text| draft(late, &text.repeat(1_000_000)).body));

    let mut transaction = Transaction::new(&inflated);
    erase(&mut transaction, late).unwrap();
    assert!(transaction.size_bytes() < 2_000_000, "{}", transaction.size_bytes());

    let error = erase(&mut Transaction::new(&inflated), early).unwrap_err();
    assert_eq!(error.reason(), Reason::LimitExceeded);
    assert!(error.to_string().contains(&early.to_string()), "{error}");
}
