//! The audit of the graph itself: what each id's versions say must be stored.

use std::hash::BuildHasher;

use foldhash::HashMap;

use super::{Audit, Auditor, LOOKUPS_AT_ONCE, Nothing};
use crate::error::Result;
use crate::graph::attribution;
use crate::graph::codec::{Decoder, Key, damaged};
use crate::graph::log::Axis;
use crate::graph::slot::decode_slots;
use crate::graph::{
    Body, Head, Id, Kind, Label, Position, Reader, Slot, StageId, State, Usage, Version, adjacency, archive,
    keys, tag, vectors,
};
use crate::interrupt::Interrupt;
use crate::store::Scan;
use crate::time::TxTime;

const HEADS_AT_ONCE: usize = 256;
const BODIES_AT_ONCE: usize = 256;

impl<'s> Audit<'s> {
    /// Goes through every id. `progress` is told how many have been seen.
    pub fn graph(
        &mut self,
        auditors: &mut [&mut dyn Auditor],
        interrupt: &Interrupt,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        for (tag, what) in [
            (tag::ID, "entry for an id"),
            (tag::BODY, "body of an earlier version"),
            (tag::ARCHIVE, "archive of versions"),
            (tag::SEGMENT, "segment of a timeline"),
            (tag::ADJACENCY, "entry for a relationship's end"),
            (tag::REASON_MENTION, "mention of an id in a reason"),
        ] {
            self.own(Key::new(tag), what);
        }
        let (snapshot, state) = (self.reader.snapshot, State::peek(self.reader.snapshot)?);
        self.claimed = Some(state.account.usage);
        let is_closed = state.is_being_deleted() || state.is_being_repaired();
        self.findings.is_removing = is_closed || snapshot.scan(Scan::prefix([tag::UNSWEPT])).next().is_some();
        if is_closed {
            return Ok(());
        }
        for entry in snapshot.scan(Scan::prefix([tag::ID])) {
            // An erased id has an entry with no slot in it.
            self.count(tag::ID, entry?.1.is_empty().into());
        }
        let catalog = Catalog::read(self)?;
        for kind in [Kind::Record, Kind::Relationship] {
            let scan = Scan::prefix(&keys::head(kind, Slot(0))[..1]);
            for (seen, entry) in self.reader.snapshot.scan(scan).enumerate() {
                if seen % HEADS_AT_ONCE == 0 {
                    interrupt.check()?;
                    progress(self.findings.ids);
                }
                let (key, value) = entry?;
                self.findings.ids += 1;
                let slot = Slot(Decoder::last_word(&key).u64()?);
                let outcome = Head::decode(slot, value).and_then(|head| self.id(&head, &catalog, auditors));
                self.survive(format_args!("the {} in slot {:x}", kind.name(), slot.0), outcome)?;
            }
        }
        Ok(())
    }

    fn id(&mut self, head: &Head<'s>, catalog: &Catalog, auditors: &mut [&mut dyn Auditor]) -> Result<()> {
        let (slot, id) = (head.slot, head.id());
        self.expect_slot(id, slot)?;
        // The ends of a relationship go before it does.
        if let Some(ends) = head.ends().filter(|_| !self.findings.is_removing) {
            self.expect_written(|scratch| {
                adjacency::write(scratch, slot, ends, head.count, head.tail());
                Ok(())
            })?;
            for end in ends {
                let test = move |stored: &[u8]| stored.starts_with(end.id.as_bytes());
                self.lookups.push((
                    keys::head(Kind::Record, end.slot),
                    "record at a relationship's end",
                    Box::new(test),
                ));
            }
        }

        let versions = self.reader.history(head, Position::FIRST, TxTime::MAX, usize::MAX)?;
        self.findings.versions += versions.len() as u64;
        if !versions.iter().map(|version| version.number).eq(0..head.count)
            || head.archive.count >= head.count
        {
            return Err(damaged(format_args!("{id} has lost some of its versions")));
        }
        self.count(tag::BODY, head.count - 1);
        let mut check = |holds: bool, fault: &str| {
            if !holds {
                self.fault(format_args!("{id} {fault}"));
            }
        };
        let published = &versions[..versions.partition_point(Version::is_published)];
        let archived = &versions[..head.archive.count as usize];
        check(versions.is_sorted_by_key(|version| version.tx), "has versions out of order");
        check(slot.counter() < catalog.state.next_slot, "is ahead of the counter of ids");
        check(
            published.iter().all(|version| version.tx <= catalog.state.last_tx),
            "is ahead of the last commit",
        );
        check(
            published.len() == versions.len() || catalog.state.open_stage.is_some(),
            "has versions of no commit",
        );
        check(archived.last().is_none_or(|last| last.tx == head.archive.last_tx), "misdates its archive");
        check(
            published.iter().all(|version| catalog.is_logged(slot, version)),
            "is missing from the commit log",
        );
        check(
            published.iter().all(|version| catalog.is_bounded(slot, version)),
            "is missing from the index of times",
        );
        if !archived.is_empty() {
            self.expect_written(|scratch| archive::append(scratch, &Reader::new(&Nothing), slot, archived))?;
        }

        let (mut labels, mut digests) = (Vec::new(), Vec::new());
        for versions in versions.chunks(BODIES_AT_ONCE) {
            let bodies = self.reader.bodies(versions.iter().map(|version| (head, version.number)))?;
            for (version, body) in versions.iter().zip(bodies) {
                self.stored_bytes += Usage::of_version(&body);
                let body = Body::decode(&body)?;
                body.provenance()?;
                digests.extend(body.vectors().map(|(_, digest)| digest));
                let json = body.json();
                if serde_json::from_slice::<serde::de::IgnoredAny>(json.0).is_err()
                    || !json
                        .members()
                        .all(|(key, value)| body.member(key).is_some_and(|found| found.0 == value.0))
                {
                    return Err(damaged(format_args!("{id} has properties that cannot be read")));
                }
                for name in body.label_names() {
                    let label = catalog.labels[slot.kind() as usize].get(name);
                    labels.push(label.ok_or_else(|| damaged(format_args!("{id} has an unlisted label")))?.id);
                }
                auditors.iter_mut().try_for_each(|auditor| auditor.version(head, version, body))?;
            }
        }
        digests.sort_unstable();
        digests.dedup();
        for digest in digests {
            let is_intact =
                move |stored: &[u8]| vectors::digest(stored).first_chunk::<8>() == digest.first_chunk();
            self.lookups.push((vectors::key(slot, &digest), "vector", Box::new(is_intact)));
        }
        labels.sort_unstable();
        labels.dedup();
        for label in labels.into_iter().filter(|label| *label != slot.home()) {
            self.expect(keys::member(label, slot), |_| true)?;
        }
        auditors.iter_mut().try_for_each(|auditor| auditor.finish_id(self, &versions))
    }

    fn expect_slot(&mut self, id: Id, slot: Slot) -> Result<()> {
        self.expect(keys::id(id), move |stored| {
            Slot::decode(&mut Decoder(stored)).is_ok_and(|found| found == slot)
        })
    }
}

/// What every id is checked against. The log and the boundaries are kept as sorted hashes, since they are
/// ordered by time and the ids are not.
struct Catalog {
    state: State,
    labels: [HashMap<String, Label>; 2],
    marks: Vec<u64>,
}

/// Stands for the commit log among the axes.
const LOGGED: u8 = u8::MAX;

fn mark(axis: u8, micros: i64, slot: Slot) -> u64 {
    foldhash::quality::FixedState::default().hash_one((axis, micros, slot))
}

impl Catalog {
    fn read(audit: &mut Audit<'_>) -> Result<Self> {
        let snapshot = audit.reader.snapshot;
        let state = State::read(snapshot)?;
        let [records, relationships] = [Kind::Record, Kind::Relationship]
            .map(|kind| Label::list(snapshot, kind).collect::<Result<HashMap<_, _>>>());
        let labels = [records?, relationships?];
        let mut numbers: Vec<_> =
            labels.iter().flat_map(HashMap::values).map(|label| label.id.number()).collect();
        numbers.sort_unstable();
        if !numbers.is_sorted_by(|left, right| left < right)
            || numbers.last().is_some_and(|last| *last >= state.next_label)
        {
            audit.fault("a label shares its number, or is ahead of the counter of labels");
        }

        let (reader, mut marks, mut after) = (Reader::new(snapshot), Vec::new(), TxTime::MIN);
        loop {
            let (commits, is_all) = reader.commits_after(after, LOOKUPS_AT_ONCE, usize::MAX)?;
            for commit in commits {
                marks.extend(commit.slots.iter().map(|slot| mark(LOGGED, commit.tx.0, Slot(slot))));
                for key in attribution::mentions(commit.attribution.reason.as_bytes(), commit.tx) {
                    audit.expect(key, <[u8]>::is_empty)?;
                }
                after = commit.tx;
            }
            if is_all {
                break;
            }
        }
        let mut publications = HashMap::default();
        // Backwards, so that publications come before the entries that they date.
        for entry in snapshot.scan(Scan::prefix([tag::BOUNDARY]).reversed()) {
            let (key, value) = entry?;
            let mut key = Decoder::key(&key);
            let (mut axis, mut micros) = (key.u8()?, key.i64()?);
            if axis == Axis::Publication as u8 {
                publications.insert(StageId(key.u64()?), micros);
            } else if axis == Axis::StartOfStage as u8 {
                let Some(published) = publications.get(&StageId(micros as u64)) else { continue };
                (axis, micros) = (Axis::Valid as u8, *published);
            }
            decode_slots(Decoder(&value), |slot| marks.push(mark(axis, micros, slot)))?;
        }
        marks.sort_unstable();
        if after > state.last_tx {
            audit.fault("the commit log is ahead of the last commit");
        }
        Ok(Self { state, labels, marks })
    }

    fn has(&self, axis: u8, micros: i64, slot: Slot) -> bool {
        self.marks.binary_search(&mark(axis, micros, slot)).is_ok()
    }

    fn is_logged(&self, slot: Slot, version: &Version) -> bool {
        self.has(LOGGED, version.tx.0, slot)
    }

    fn is_bounded(&self, slot: Slot, version: &Version) -> bool {
        let mut bounds = [Some(version.span.start), version.span.closed_end()].into_iter().flatten();
        bounds.all(|bound| self.has(Axis::Valid as u8, bound.0, slot))
            && version.source_time.is_none_or(|time| self.has(Axis::Source as u8, time.0, slot))
    }
}
