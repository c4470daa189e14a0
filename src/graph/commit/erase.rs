//! The one way that versions leave the graph.
//!
//! Removing a head hides its id, and a record's relationships, from every query at once. The rest
//! (earlier bodies, the archive, the relationships themselves) is *swept*: in the same transaction if
//! there is room, and otherwise in later ones, from a list of the slots that still have remains.

mod survivors;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use self::survivors::Survivors;
use super::persist::{Buffers, write_entity};
use super::{Entity, Erased, Hooks, Written};
use crate::clock::Clock;
use crate::error::Result;
use crate::graph::adjacency::{self, Link};
use crate::graph::codec::{Decoder, Key};
use crate::graph::log::Journal;
use crate::graph::{
    Body, Ends, Head, Id, Kind, Label, LabelId, Origin, Position, Reader, Slot, State, Usage, keys, tag,
};
use crate::store::{Scan, Snapshot, Transaction};
use crate::time::TxTime;

/// What one transaction sweeps. An entry counts as at least [`ENTRY_BYTES`].
const SWEPT_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 1024;
const SLOTS_RESUMED_AT_ONCE: usize = 256;

/// What an [`Eraser`] did.
pub struct Erasure {
    /// Of its commit, or of the tenant's last one if it took no id's versions.
    pub tx: TxTime,
    /// The sources that had written any of the ids that are gone.
    pub sources: BTreeSet<u64>,
    /// It left nothing for a later transaction to sweep.
    pub is_swept: bool,
}

/// One transaction's share of an erasure. It is a commit of its own.
pub struct Eraser<'a> {
    pub reader: Reader<'a>,
    state: State,
    tx: TxTime,
    /// The ids that this commit takes versions from.
    ids: HashMap<Slot, Id>,
    /// Slots with no head, each with whether it may have had more than one version.
    unswept: Vec<(Slot, bool)>,
    erased: Vec<Erased<'a>>,
    sources: BTreeSet<u64>,
}

impl<'a> Eraser<'a> {
    pub fn begin(snapshot: &'a dyn Snapshot, clock: &Clock) -> Result<Self> {
        let state = State::read(snapshot)?;
        Ok(Self {
            reader: Reader::new(snapshot),
            tx: state.next_tx(clock),
            state,
            ids: HashMap::default(),
            unswept: Vec::new(),
            erased: Vec::new(),
            sources: BTreeSet::new(),
        })
    }

    /// Removes whatever has this id, and remembers that it must not come back by accident. False if
    /// nothing had it.
    pub fn erase(&mut self, transaction: &mut Transaction<'_>, id: Id) -> Result<bool> {
        let head = self.reader.head_of(id)?;
        head.iter().try_for_each(|head| self.remove(transaction, head))?;
        transaction.put(&keys::id(id), &[]);
        Ok(head.is_some())
    }

    fn remove(&mut self, transaction: &mut Transaction<'_>, head: &Head<'a>) -> Result<()> {
        let slot = head.slot;
        if self.ids.insert(slot, head.id()).is_some() {
            return Ok(());
        }
        self.reader.each_version_until(head, TxTime::MAX, |version| {
            self.sources.extend(version.origin.source().map(u64::from));
            true
        })?;
        transaction.delete(&keys::head(slot.kind(), slot));
        transaction.delete(&keys::id(head.id()));
        head.ends().into_iter().for_each(|ends| adjacency::write(transaction, slot, ends, 0, &[]));
        self.state.account.usage.subtract(Usage { records: 1, bytes: 0 });
        self.erased.push(Erased { slot, bodies: vec![head.detach_last_body()], survivors: Vec::new() });
        self.unswept.push((slot, head.count > 1));
        Ok(())
    }

    /// Takes the versions that `is_doomed` picks out of an id's history, as if they had never been
    /// written. An id that is left with no content is removed.
    pub fn erase_versions(
        &mut self,
        transaction: &mut Transaction<'_>,
        head: &Head<'a>,
        is_doomed: impl Fn(&Written<'_>) -> Result<bool>,
        erased_source: u64,
    ) -> Result<()> {
        let versions = self.reader.history(head, Position::FIRST, TxTime::MAX, usize::MAX)?;
        let stored = self.reader.bodies(versions.iter().map(|version| (head, version.number)))?;
        let (mut doomed, mut survivors) = (HashSet::default(), Survivors::default());
        for (version, body) in versions.into_iter().zip(&stored) {
            let stage = self.state.open_stage.filter(|_| !version.is_published());
            let written = Written::new(version, body.clone(), stage);
            let is_doomed = is_doomed(&written)?;
            if is_doomed {
                doomed.insert(&body[..]);
            }
            match version.origin {
                Origin::Withdrawal(source) if source.get() != erased_source && doomed.contains(&body[..]) => {
                    survivors.withdraw_again(source, written)?;
                }
                _ if is_doomed => {}
                _ => survivors.keep(written)?,
            }
        }
        let survivors = survivors.versions;
        if survivors.iter().all(|survivor| survivor.version.deleted) {
            self.remove(transaction, head)?;
        } else if !doomed.is_empty() {
            if let Some(stage) = survivors.last().and_then(|last| last.stage) {
                transaction.put(&keys::stage_overtaken(stage).u64(head.slot.0), &[]);
            }
            let survivors =
                replace_history(transaction, &self.reader, head.id(), head.slot, head.ends(), survivors)?;
            self.ids.insert(head.slot, head.id());
            self.erased.push(Erased { slot: head.slot, bodies: stored, survivors });
        }
        Ok(())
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

    pub fn finish(mut self, transaction: &mut Transaction<'_>, hooks: &Hooks) -> Result<Erasure> {
        let mut room_bytes = SWEPT_BYTES;
        while !self.unswept.is_empty() {
            self.sweep(transaction, &mut room_bytes)?;
        }
        self.settle_accounts(transaction)?;
        if !self.erased.is_empty() {
            hooks.iter().try_for_each(|hook| hook.erase(transaction, &self.erased))?;
        }
        if !self.ids.is_empty() {
            let mut journal = Journal::default();
            self.ids.keys().for_each(|slot| journal.note_erased(*slot));
            journal.write_commit(transaction, self.state.take_serial(), self.tx, None);
            let mut ids: Vec<_> = self.ids.values().map(|id| *id.as_bytes()).collect();
            ids.sort_unstable();
            transaction.put(&keys::erased(self.tx), ids.as_flattened());
            self.state.last_tx = self.tx;
        }
        self.state.write(transaction);
        Ok(Erasure { tx: self.state.last_tx, sources: self.sources, is_swept: room_bytes > 0 })
    }

    /// Sweeps the slots in hand. The relationships that it finds are removed, and so come in hand.
    fn sweep(&mut self, transaction: &mut Transaction<'_>, room_bytes: &mut usize) -> Result<()> {
        let mut scans = Vec::new();
        for (slot, has_history) in self.unswept.drain(..) {
            let links = (slot.kind() == Kind::Record).then(|| prefix(tag::ADJACENCY, slot));
            let history = has_history.then(|| history_scans(slot)).into_iter().flatten();
            scans.extend(links.into_iter().chain(history).map(|scan| (slot, scan)));
        }
        let (mut relationships, mut stopped_at) = (Vec::new(), scans.len());
        self.reader.each_entry(scans.iter().map(|(_, scan)| scan.clone()), |index, entry| {
            if *room_bytes == 0 {
                stopped_at = index;
                return Ok(false);
            }
            *room_bytes = room_bytes.saturating_sub(entry.1.len().max(ENTRY_BYTES));
            transaction.delete(&entry.0);
            match entry.0[0] {
                tag::ADJACENCY => relationships.push(Link::decode(&entry)?.relationship),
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

/// Stores `versions` in place of all that an id has, and gives them back. With none, the id is gone.
pub fn replace_history<'a>(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'_>,
    id: Id,
    slot: Slot,
    ends: Option<Ends>,
    versions: Vec<Written<'a>>,
) -> Result<Vec<Written<'a>>> {
    reader.each_entry(history_scans(slot), |_, (key, _)| {
        transaction.delete(&key);
        Ok(true)
    })?;
    let mut entity = Entity::new(id, slot, ends);
    entity.added = versions.into();
    write_entity(transaction, reader, &entity, &mut Buffers::default())?;
    Ok(entity.added.into_vec())
}

fn prefix(tag: u8, slot: Slot) -> Scan {
    Scan::prefix(Key::new(tag).u64(slot.0))
}

fn history_scans(slot: Slot) -> [Scan; 3] {
    [tag::BODY, tag::ARCHIVE, tag::SEGMENT].map(|tag| prefix(tag, slot))
}
