//! The one way that versions leave the graph. The `erasure` module decides what goes, and does the rest.
//!
//! Removing a head hides its id, and a record's relationships, from every query at once. What remains
//! (earlier bodies, the archive, the relationships themselves) is *swept*: in the same transaction if
//! there is room, and otherwise in later ones, from a list of the slots that still have remains.
//! The layers above drop what they derived from those versions in [`Hook::erase`](super::Hook::erase).
//! The commits that wrote them lose their reasons.

mod survivors;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use self::survivors::Survivors;
use super::persist::{Buffers, write_entity};
use super::{Entity, Erased, Hooks, Written};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::adjacency::{self, Link};
use crate::graph::codec::{Decoder, Key};
use crate::graph::log::Journal;
use crate::graph::walker::Budget;
use crate::graph::{
    Attribution, Body, Ends, Head, Id, Kind, Label, LabelId, Origin, Position, Reader, Slot, State, Usage,
    Version, erase_reasons, keys, tag,
};
use crate::limits;
use crate::store::{Scan, Snapshot, Transaction, Value};
use crate::time::{SourceTime, TxTime};

/// Removing an entry usually removes another that repeats it or was derived from it.
const ENTRIES_PER_SWEPT: usize = 2;
const SLOTS_RESUMED_AT_ONCE: usize = 256;

/// An id that is gone, and one of the sources that had written it.
pub struct Removed {
    pub source: u64,
    pub id: Id,
    /// A relationship's `from` and `to`.
    pub ends: Option<[Id; 2]>,
}

/// One transaction's share of an erasure. It is a commit of its own.
pub struct Eraser<'a> {
    pub reader: Reader<'a>,
    state: State,
    tx: TxTime,
    /// The ids that this commit takes versions from.
    ids: HashMap<Slot, Id>,
    /// It marks an id as erased. That is a commit even if the id had no version, so that a load under way notices.
    has_marked: bool,
    /// Slots with no head, each with whether it may have had more than one version.
    unswept: Vec<(Slot, bool)>,
    erased: Vec<Erased<'a>>,
    removed: Vec<Removed>,
    /// The commits that wrote the versions which go.
    commits: BTreeSet<TxTime>,
    journal: Journal,
}

impl<'a> Eraser<'a> {
    pub fn begin(snapshot: &'a dyn Snapshot, clock: &Clock) -> Result<Self> {
        let state = State::read(snapshot)?;
        Ok(Self {
            reader: Reader::new(snapshot),
            tx: state.next_tx(clock),
            state,
            ids: HashMap::default(),
            has_marked: false,
            unswept: Vec::new(),
            erased: Vec::new(),
            removed: Vec::new(),
            commits: BTreeSet::new(),
            journal: Journal::default(),
        })
    }

    /// Says who erases.
    pub fn attribute(&mut self, attribution: &Attribution) {
        self.journal.attribution = attribution.encode();
    }

    /// Removes whatever has this id, and remembers that it must not come back by accident.
    pub fn erase_id(&mut self, transaction: &mut Transaction<'_>, id: Id) -> Result<()> {
        let head = self.reader.head_of(id)?;
        head.iter().try_for_each(|head| self.remove(transaction, head))?;
        self.has_marked |= self.reader.open([], [id])?.erased.is_empty();
        transaction.put(&keys::id(id), &[]);
        Ok(())
    }

    fn remove(&mut self, transaction: &mut Transaction<'_>, head: &Head<'a>) -> Result<()> {
        let slot = head.slot;
        if self.ids.insert(slot, head.id()).is_some() {
            return Ok(());
        }
        let mut sources = BTreeSet::new();
        self.reader.each_version_until(head, TxTime::MAX, |version| {
            sources.extend(version.origin.source().map(u64::from));
            // The archived ones may be any number, so they wait for the sweep.
            self.commits.extend((version.number >= head.archive.count).then_some(version.tx));
            true
        })?;
        let (id, ends) = (head.id(), head.ends().map(|ends| ends.map(|end| end.id)));
        self.removed.extend(sources.into_iter().map(|source| Removed { source, id, ends }));
        transaction.delete(&keys::head(slot.kind(), slot));
        transaction.delete(&keys::id(head.id()));
        head.ends().into_iter().for_each(|ends| adjacency::write(transaction, slot, ends, 0, &[]));
        self.state.account.usage.subtract(Usage { records: 1, bytes: 0 });
        self.erased.push(Erased { slot, bodies: vec![head.detach_last_body()], survivors: Vec::new() });
        self.unswept.push((slot, head.count > 1));
        Ok(())
    }

    /// Takes a source's versions out of an id's history, as if they had never been written. So go those that cite
    /// it as `source_id`, since a patch carries on the fields of the row beneath it. An id that is left with no
    /// content is removed. False if the source has no version here.
    pub fn erase_source(
        &mut self,
        transaction: &mut Transaction<'_>,
        head: &Head<'a>,
        source: u64,
        source_id: Id,
        budget: &mut Budget,
    ) -> Result<bool> {
        let is_own = |version: &Version| version.origin.source().map(u64::from) == Some(source);
        let (mut has_own, mut is_shared) = (false, false);
        self.reader.each_version_until(head, TxTime::MAX, |version| {
            has_own |= is_own(&version);
            is_shared |= !is_own(&version) && !version.deleted;
            !(has_own && is_shared)
        })?;
        budget.spend_versions(head.count as usize, 0);
        if !(has_own && is_shared) {
            // No body is read, and a long history is swept in as many transactions as it needs.
            return if has_own { self.remove(transaction, head).map(|()| true) } else { Ok(false) };
        }

        let versions = self.reader.history(head, Position::FIRST, TxTime::MAX, usize::MAX)?;
        let stored = self.reader.bodies(versions.iter().map(|version| (head, version.number)))?;
        budget.spend(0, stored.iter().map(|body| body.len()).sum());
        let (mut doomed, mut survivors) = (HashSet::default(), Survivors::default());
        // What a backfill went beneath comes before it in the history too, and is restated after it.
        let restating =
            HashSet::from_iter(versions.iter().filter(|one| one.marks.is_restatement).map(|one| one.tx));
        for (version, body) in versions.into_iter().zip(&stored) {
            let written = Written::stored(version, body.clone(), &self.state);
            let is_doomed = is_own(&version)
                || written.content()?.provenance()?.iter().any(|span| span.source_id == source_id);
            if is_doomed {
                doomed.insert(&body[..]);
                self.commits.insert(version.tx);
            }
            match version.origin {
                Origin::Withdrawal(other)
                    if other.get() != source && !version.deleted && doomed.contains(&body[..]) =>
                {
                    let known =
                        if restating.contains(&version.tx) { version.recorded_at() } else { SourceTime::MAX };
                    self.commits.insert(version.tx);
                    survivors.withdraw_again(other, written, known)?;
                }
                _ if is_doomed => {}
                _ => survivors.keep(written)?,
            }
        }
        let survivors = survivors.versions;
        if survivors.iter().all(|survivor| survivor.version.deleted) {
            self.remove(transaction, head)?;
        } else {
            let (id, slot, unmoved) = (head.id(), head.slot, count_unmoved(&stored, &survivors));
            check_room(id, source_id, &survivors[unmoved..])?;
            let survivors =
                replace_history(transaction, &self.reader, id, slot, head.ends(), survivors, unmoved as u64)?;
            self.ids.insert(slot, id);
            self.erased.push(Erased { slot, bodies: stored, survivors });
        }
        Ok(true)
    }

    /// Takes up some of what earlier transactions had no room for. False if nothing was left.
    pub fn resume(&mut self, transaction: &mut Transaction<'_>) -> Result<bool> {
        for entry in self.reader.snapshot.scan(Scan::prefix([tag::UNSWEPT]).limit(SLOTS_RESUMED_AT_ONCE)) {
            let (key, _) = entry?;
            self.unswept.push((Slot(Decoder::key(&key).u64()?), true));
            transaction.delete(&key);
        }
        Ok(!self.unswept.is_empty())
    }

    /// Gives the time of its commit, or of the tenant's last one if it changed no id.
    pub fn finish(
        mut self,
        transaction: &mut Transaction<'_>,
        hooks: &Hooks,
    ) -> Result<(TxTime, Vec<Removed>)> {
        let mut budget = Budget::STEP;
        while !self.unswept.is_empty() {
            self.sweep(transaction, &mut budget)?;
        }
        self.settle_accounts(transaction)?;
        erase_reasons(transaction, self.commits)?;
        if !self.erased.is_empty() {
            hooks.iter().try_for_each(|hook| hook.erase(transaction, &self.erased))?;
        }
        if self.has_marked || !self.ids.is_empty() {
            let mut journal = self.journal;
            self.ids.keys().for_each(|slot| journal.note_slot(*slot));
            journal.write_commit(transaction, self.state.take_serial(), self.tx, None);
            let mut ids: Vec<_> = self.ids.values().map(|id| *id.as_bytes()).collect();
            ids.sort_unstable();
            if !ids.is_empty() {
                transaction.put(&keys::erased(self.tx), ids.as_flattened());
            }
            self.state.last_tx = self.tx;
        }
        self.state.write(transaction);
        Ok((self.state.last_tx, self.removed))
    }

    /// Sweeps the slots in `unswept`. The relationships that it finds are removed, which adds them to `unswept`.
    fn sweep(&mut self, transaction: &mut Transaction<'_>, budget: &mut Budget) -> Result<()> {
        let mut scans = Vec::new();
        for (slot, has_history) in self.unswept.drain(..) {
            let links = (slot.kind() == Kind::Record).then(|| prefix(tag::ADJACENCY, slot));
            let history = has_history.then(|| history_scans(slot, 0)).into_iter().flatten();
            scans.extend(links.into_iter().chain(history).map(|scan| (slot, scan)));
        }
        let (mut relationships, mut stopped_at) = (Vec::new(), scans.len());
        self.reader.each_entry(scans.iter().map(|(_, scan)| scan.clone()), |index, entry| {
            if budget.is_spent() {
                stopped_at = index;
                return Ok(false);
            }
            budget.spend(ENTRIES_PER_SWEPT, entry.1.len());
            transaction.delete(&entry.0);
            match entry.0[0] {
                tag::ADJACENCY => relationships.push(Link::decode(&entry)?.relationship),
                tag::ARCHIVE => {
                    let known = self.commits.len();
                    for version in self.reader.chunk(&entry)? {
                        self.commits.insert(version?.tx);
                    }
                    budget.spend(self.commits.len() - known, 0);
                }
                tag::BODY => {
                    let (slot, bodies) = (scans[index].0, vec![entry.1]);
                    self.erased.push(Erased { slot, bodies, survivors: Vec::new() });
                }
                _ => {}
            }
            Ok(true)
        })?;
        scans[stopped_at..].iter().for_each(|(slot, _)| transaction.put(&keys::unswept(*slot), &[]));
        self.reader.heads(&relationships)?.iter().try_for_each(|head| self.remove(transaction, head))
    }

    /// Gives back the usage, and removes the member entries that only erased versions needed.
    fn settle_accounts(&mut self, transaction: &mut Transaction<'_>) -> Result<()> {
        let mut label_ids = HashMap::<&str, Option<LabelId>>::default();
        for Erased { slot, bodies, survivors } in &self.erased {
            let usage = &mut self.state.account.usage;
            let kept_bytes = survivors.iter().map(|survivor| Usage::of_version(&survivor.body)).sum();
            usage.add(Usage { records: 0, bytes: kept_bytes });
            usage.subtract(Usage {
                records: 0,
                bytes: bodies.iter().map(|body| Usage::of_version(body)).sum(),
            });
            if slot.kind() == Kind::Relationship {
                continue;
            }
            let mut names = HashSet::default();
            for body in bodies {
                names.extend(Body::decode(body)?.label_names());
            }
            for survivor in survivors {
                survivor.content()?.label_names().for_each(|kept| names.retain(|name| *name != kept));
            }
            for name in names {
                if !label_ids.contains_key(name) {
                    let label = Label::read(self.reader.snapshot, Kind::Record, name)?;
                    label_ids.insert(name, label.map(|label| label.id));
                }
                let guest_of = label_ids[name].filter(|label| *label != slot.home());
                guest_of.into_iter().for_each(|label| transaction.delete(&keys::member(label, *slot)));
            }
        }
        Ok(())
    }
}

/// How many of a history's first bodies stay under the keys that they have. A last body lies in the head.
fn count_unmoved(stored: &[Value<'_>], survivors: &[Written<'_>]) -> usize {
    let with_keys = stored.len().min(survivors.len()).saturating_sub(1);
    stored
        .iter()
        .zip(survivors)
        .take(with_keys)
        .take_while(|(body, survivor)| survivor.body == **body)
        .count()
}

/// A body's key holds its version's number, and numbers have no gaps. So all that follow an erased version must
/// move in one transaction. The store would refuse too large a one as an outage, and the job would retry for ever.
fn check_room(id: Id, source_id: Id, moved: &[Written<'_>]) -> Result<()> {
    let what = format!("the size in bytes of what others wrote to {id} after the source");
    let moved_bytes = moved.iter().map(|written| written.body.len()).sum();
    Error::check_limit(&what, moved_bytes, limits::HISTORY_MOVED_BYTES)
        .map_err(|error| error.guidance(format!("Erase that id, then the source {source_id} again.")))
}

/// Stores `versions` in place of all that an id has, and gives them back. With none, the id is gone.
/// The bodies of the first `unmoved` are left where they lie.
pub fn replace_history<'a>(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'_>,
    id: Id,
    slot: Slot,
    ends: Option<Ends>,
    versions: Vec<Written<'a>>,
    unmoved: u64,
) -> Result<Vec<Written<'a>>> {
    reader.each_entry(history_scans(slot, unmoved), |_, (key, _)| {
        transaction.delete(&key);
        Ok(true)
    })?;
    let mut entity = Entity::new(id, slot, ends);
    entity.added = versions.into();
    write_entity(transaction, reader, &entity, unmoved, &mut Buffers::default())?;
    Ok(entity.added.into_vec())
}

fn prefix(tag: u8, slot: Slot) -> Scan {
    Scan::prefix(Key::new(tag).u64(slot.0))
}

fn history_scans(slot: Slot, first_body: u64) -> [Scan; 3] {
    let bodies = Scan { start: keys::body(slot, first_body).to_vec(), ..prefix(tag::BODY, slot) };
    [bodies, prefix(tag::ARCHIVE, slot), prefix(tag::SEGMENT, slot)]
}
