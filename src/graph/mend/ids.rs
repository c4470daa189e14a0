//! Mending the graph: each id keeps what is left of its history, and all that is derived is written from that.
//!
//! The open stage is given up, as if its job had died. That job starts again.

use super::history::History;
use super::names::Names;
use super::times::{self, Chronicle, add_to_log};
use super::{Loss, Mending};
use crate::error::Result;
use crate::graph::codec::Decoder;
use crate::graph::{
    Body, End, Eraser, Head, Hooks, Id, Kind, Reader, Slot, StageId, State, Usage, adjacency, archive,
    commit, keys, stage, tag, vectors,
};
use crate::store::{Scan, Snapshot, Transaction, Value};
use crate::time::TxTime;

pub struct Outcome {
    /// Versions are gone, or parts of them.
    pub has_lost: bool,
    /// A half-done erasure was finished, which took relationships away.
    pub has_swept: bool,
}

/// Leaves the tenant's usage at what the graph takes. `progress` is told the share that is done.
pub fn mend_graph(mending: &Mending<'_>, progress: &mut dyn FnMut(f64)) -> Result<Outcome> {
    let (is_state_lost, mut state) = mending
        .edit(|transaction| Ok((mending.lacks(transaction, &keys::state())?, State::peek(transaction)?)))?;
    let is_state_doubted = is_state_lost || mending.may_lack_commits();
    let counted_ids = (!is_state_doubted).then_some(state.account.usage.records);
    if is_state_doubted {
        // No tenant has had a transaction for each microsecond that there has been.
        state.serial = state.serial.max(mending.clock.now_micros().cast_unsigned());
    }
    if mending.may_lack_commits() {
        let detail =
            "any of the latest may be lost, so records may show earlier values, and erased ones be back";
        mending.lose(Loss::new("commits", detail))?;
    }
    let was_being_repaired = state.is_being_repaired()
        || mending.edit(|transaction| Ok(transaction.get(&[tag::CLOCK_REPAIR])?.is_some()))?;
    if was_being_repaired {
        mending
            .lose(Loss::new("clock repair", "it was cut off, with only some commits moved: run it again"))?;
    }
    if is_state_lost {
        mending.lose(Loss::new("quota", "any quota of the tenant's own is lost: set it again"))?;
    }
    times::read_log(mending, &mut state)?;
    let mut names = mending.edit(|transaction| Names::read(transaction, &mut state))?;
    let head_count = survey(mending, &mut state, &mut names)?;
    let open_stage = stage::discard_entries(mending, &mut state)?;
    mending.clear([tag::CLOCK_REPAIR, tag::ADJACENCY, tag::MEMBER, tag::VECTOR_HOLDER])?;
    let account = &mut state.account;
    (account.usage, account.is_being_deleted, account.is_being_repaired) = (Usage::default(), false, false);

    let rewrites_all = mending.may_lack_commits() || was_being_repaired;
    let (tx, chronicle) = (state.next_tx(mending.clock), Chronicle::begin(mending)?);
    let mut graph = Graph {
        mending,
        state,
        open_stage,
        tx,
        names,
        chronicle,
        headless_count: 0,
        rewrites_all,
        has_lost: rewrites_all,
    };
    let mut seen = 0.0;
    for kind in [Kind::Record, Kind::Relationship] {
        mending.each_head(kind, |transaction, reader, head| {
            seen += 1.0;
            progress(seen / head_count as f64);
            graph.mend_id(transaction, reader, head.id(), head.slot, Some(head))
        })?;
        if kind == Kind::Record {
            graph.mend_headless_ids()?;
        }
    }
    graph.mark_erased_ids()?;
    let found_ids = head_count + graph.headless_count;
    graph.report_unknown_ids(counted_ids.map(|counted| counted.saturating_sub(found_ids)))?;
    graph.finish(is_state_lost)
}

/// Raises the state's counters above all that heads and ids hold, and counts the heads.
fn survey(mending: &Mending<'_>, state: &mut State, names: &mut Names) -> Result<u64> {
    let mut count = 0;
    for kind in [Kind::Record, Kind::Relationship] {
        mending.each_head(kind, |transaction, reader, head| {
            count += 1;
            state.count_in(head.slot);
            head.ends().into_iter().flatten().for_each(|end| state.count_in(end.slot));
            for version in reader.tail(head) {
                let version = version?;
                if version.is_published() {
                    state.last_tx = state.last_tx.max(version.tx);
                }
            }
            state.last_tx = state.last_tx.max(head.archive.last_tx);
            if names.home_of(head.slot).is_some() {
                return Ok(());
            }
            let first = reader.snapshot.get(&keys::body(head.slot, 0))?;
            let label = Body::decode(first.as_deref().unwrap_or(head.last_body()))?.first_label()?;
            names.reunite(mending, transaction, head.slot, label)
        })?;
    }
    mending.each([tag::ID], |_, _, slot| match slot {
        [] => Ok(()),
        _ => Slot::decode(&mut Decoder(slot)).map(|slot| state.count_in(slot)),
    })?;
    Ok(count)
}

fn has_head(snapshot: &dyn Snapshot, slot: Slot) -> Result<bool> {
    Ok(snapshot.get(&keys::head(slot.kind(), slot))?.is_some())
}

struct Graph<'m, 'a> {
    mending: &'m Mending<'a>,
    state: State,
    open_stage: Option<StageId>,
    /// The time of what mending itself has to write.
    tx: TxTime,
    names: Names,
    chronicle: Chronicle,
    /// How many ids have lost their heads, and are known all the same.
    headless_count: u64,
    /// Even an id that has lost nothing may disagree with the entries that are derived from it.
    rewrites_all: bool,
    has_lost: bool,
}

impl Graph<'_, '_> {
    fn lose(&mut self, id: Id, slot: Slot, label: &str, detail: impl Into<String>) -> Result<()> {
        self.has_lost = true;
        self.mending.lose(Loss::new(slot.kind().name(), detail).of(id).named(label))
    }

    /// With no head, it must be a record.
    fn mend_id<'s>(
        &mut self,
        transaction: &mut Transaction<'_>,
        reader: &Reader<'s>,
        id: Id,
        slot: Slot,
        head: Option<&Head<'s>>,
    ) -> Result<()> {
        let label = match head {
            Some(head) => Body::decode(head.last_body())?.first_label()?.to_owned(),
            None => self.names.home_of(slot).unwrap_or_default().to_owned(),
        };
        let is_elsewhere = |stored: Value<'_>| Slot::decode(&mut Decoder(&stored)).ok() != Some(slot);
        if self.rewrites_all && reader.snapshot.get(&keys::id(id))?.is_some_and(is_elsewhere) {
            // It was erased, by a commit that is lost.
            transaction.delete(&keys::head(slot.kind(), slot));
            return Ok(());
        }
        let mut history = History::read(self.mending, reader, (slot, head), &label, self.open_stage)?;
        let History { kept_count: kept, lost_count: lost, lost_vector_count, .. } = history;
        let mut detail = match (kept, lost) {
            (_, 0) if lost_vector_count == 0 => None,
            (_, 0) => Some(format!(
                "part of its history is lost: vectors, in {lost_vector_count} of {kept} versions"
            )),
            (0, _) => Some("all of its history is lost".into()),
            _ if head.is_none() => {
                Some(format!("part of its history is lost: all but {kept} early versions"))
            }
            _ => Some(format!("part of its history is lost: {lost} of {} versions", kept + lost)),
        };
        if kept == 0 && lost > 0 {
            history.become_placeholder(self.tx, &label);
        }
        let ends = head.and_then(Head::ends);
        for end in ends.into_iter().flatten().filter(|_| !history.versions.is_empty()) {
            if !self.mend_end(transaction, reader, end)? {
                detail = Some("all of its history is lost, with one of its ends".into());
            }
        }
        detail.map_or(Ok(()), |detail| self.lose(id, slot, &label, detail))?;

        let is_new = self.rewrites_all || history.is_lossy() || !history.unpublished.is_empty();
        let History { versions, unpublished, .. } = &history;
        for written in versions {
            self.names.list(self.mending, transaction, &mut self.state, slot, written.content()?)?;
            self.state.account.usage.bytes += Usage::of_version(&written.body);
        }
        self.state.account.usage.records += u64::from(!versions.is_empty());
        if self.chronicle.note(self.mending, slot, versions, is_new) {
            self.chronicle.write(transaction, &mut self.state)?;
        }
        if let Some(head) = head.filter(|_| !is_new) {
            return self.write_derived(transaction, reader, head, &history);
        }
        let has_vectors = |body: &[u8]| Body::decode(body).is_ok_and(|body| body.vectors().next().is_some());
        if history.is_lossy() || unpublished.iter().any(|body| has_vectors(body)) {
            let kept = versions.iter().map(|written| Ok((slot, written.content()?)));
            vectors::delete_unused(transaction, &[slot], &kept.collect::<Result<Vec<_>>>()?)?;
        }
        commit::replace_history(transaction, reader, id, slot, ends, history.versions, 0).map(drop)
    }

    /// For an id that has lost none of its versions.
    fn write_derived(
        &self,
        transaction: &mut Transaction<'_>,
        reader: &Reader<'_>,
        head: &Head<'_>,
        history: &History<'_>,
    ) -> Result<()> {
        let (slot, id_key) = (head.slot, keys::id(head.id()));
        if self.mending.is_in_gap(&id_key) {
            let mut value = Vec::new();
            slot.encode(&mut value);
            transaction.put(&id_key, &value);
        }
        head.ends()
            .into_iter()
            .for_each(|ends| adjacency::write(transaction, slot, ends, head.count, head.tail()));
        if self.mending.has_gap(keys::archives(slot)) || self.mending.has_gap(keys::segments(slot)) {
            let archived =
                history.versions[..head.archive.count as usize].iter().map(|written| written.version);
            archive::append(transaction, reader, slot, &Vec::from_iter(archived))?;
        }
        Ok(())
    }

    /// False if the end is lost for good. Its relationships then go like those of an erased record.
    fn mend_end(&mut self, transaction: &mut Transaction<'_>, reader: &Reader<'_>, end: End) -> Result<bool> {
        let (head_key, unswept_key) = (keys::head(Kind::Record, end.slot), keys::unswept(end.slot));
        if has_head(reader.snapshot, end.slot)? || has_head(transaction, end.slot)? {
            return Ok(true);
        }
        let may_be_lost = self.mending.is_in_gap(&head_key);
        // An end that may have been erased must not come back.
        if may_be_lost
            && transaction.get(&unswept_key)?.is_none()
            && !self.mending.is_in_gap(&unswept_key)
            && self.mending.lacks(transaction, &keys::id(end.id))?
            && self.names.home_of(end.slot).is_some()
        {
            self.headless_count += 1;
            return self.mend_id(transaction, reader, end.id, end.slot, None).map(|()| true);
        }
        transaction.put(&unswept_key, &[]);
        Ok(!may_be_lost)
    }

    /// Finds lost heads by the entries that lead to them.
    fn mend_headless_ids(&mut self) -> Result<()> {
        self.mending.each([tag::ID], |transaction, key, value| {
            let (reader, id) = (Reader::new(transaction.base()), Id::from_bytes(Decoder::key(key).array()?));
            let slot = (!value.is_empty()).then(|| Slot::decode(&mut Decoder(value))).transpose()?;
            let Some(slot) = slot else { return Ok(()) };
            if has_head(reader.snapshot, slot)? {
                return Ok(());
            }
            self.headless_count += 1;
            let label = self.names.home_of(slot).map(str::to_owned);
            if slot.kind() == Kind::Record && label.is_some() {
                return self.mend_id(transaction, &reader, id, slot, None);
            }
            transaction.delete(key);
            self.lose(id, slot, &label.unwrap_or_default(), "all of its history is lost")
        })
    }

    /// The list of erasures repeats their marks, and the log their times.
    fn mark_erased_ids(&mut self) -> Result<()> {
        let (mending, mut marked_count) = (self.mending, 0);
        mending.each([tag::ERASED], |transaction, key, ids| {
            for id in ids.as_chunks().0.iter().copied().map(Id::from_bytes) {
                if mending.lacks(transaction, &keys::id(id))? {
                    transaction.put(&keys::id(id), &[]);
                    marked_count += 1;
                }
            }
            add_to_log(transaction, TxTime(Decoder::key(key).i64()?), [])
        })?;
        if marked_count > 0 {
            let detail = format!(
                "erased ids that now need a plain create, even if they only went with a source or an end: {marked_count}"
            );
            mending.lose(Loss::new("erasure marks", detail))?;
        }
        if mending.has_gap([tag::ERASED]) {
            let detail = match mending.has_gap([tag::ID]) {
                true => {
                    "some ids that were erased may no longer be kept from being written again: erase them again"
                }
                false => "the change feed may no longer tell of some erasures",
            };
            self.has_lost = true;
            mending.lose(Loss::new("erasure", detail))?;
        }
        Ok(())
    }

    /// An id that has lost both its head and its own entry leaves no trace but in the tenant's `count`.
    fn report_unknown_ids(&mut self, count: Option<u64>) -> Result<()> {
        let mending = self.mending;
        let has_gaps = mending.has_gap([tag::ID])
            && (mending.has_gap([tag::RECORD_HEAD]) || mending.has_gap([tag::RELATIONSHIP_HEAD]));
        if !count.map_or(has_gaps, |count| count > 0) {
            return Ok(());
        }
        self.has_lost = true;
        let count = count.map_or("an unknown number".into(), |count| count.to_string());
        mending
            .lose(Loss::new("ids", format!("records and relationships whose ids are lost too: {count}")))?;
        for kind in [Kind::Record, Kind::Relationship] {
            let mut labels = Vec::from_iter(self.names.labels(kind));
            labels.sort_unstable();
            for (name, label) in labels {
                let slots = label.slots();
                if mending
                    .has_gap_within(&Scan::range(keys::head(kind, slots.start), keys::head(kind, slots.end)))
                {
                    mending.lose(
                        Loss::new("ids", format!("some of them may be {}s of this name", kind.name()))
                            .named(name),
                    )?;
                }
            }
        }
        Ok(())
    }

    fn finish(mut self, is_state_lost: bool) -> Result<Outcome> {
        let mending = self.mending;
        mending.edit(|transaction| {
            self.chronicle.write(transaction, &mut self.state)?;
            if self.has_lost || is_state_lost {
                (self.state.last_tx, self.state.account.salvaged_at) = (self.tx, Some(self.tx));
            }
            // Readers are given this time, and it is checked against the log when they come back.
            if self.state.last_tx != TxTime(0) {
                add_to_log(transaction, self.state.last_tx, [])?;
            }
            self.state.write(transaction);
            Ok(())
        })?;
        for tag in [tag::BODY, tag::ARCHIVE, tag::SEGMENT, tag::VECTOR] {
            mending.retain([tag], |snapshot, key| has_head(snapshot, Slot(Decoder::key(key).u64()?)))?;
        }
        let mut has_swept = false;
        while mending.edit(|transaction| {
            let mut eraser = Eraser::begin(transaction.base(), mending.clock)?;
            let has_work = eraser.resume(transaction)?;
            eraser.finish(transaction, &Hooks::from([])).map(|_| has_work)
        })? {
            has_swept = true;
        }
        if mending.has_gap([tag::LABEL, 0]) {
            mending.lose(Loss::new("index", "a label that has no records may have lost its indexes"))?;
        }
        if mending.has_gap([tag::IDEMPOTENCY]) {
            let detail = "a write of the last day that is sent again under its key may be applied twice";
            mending.lose(Loss::new("idempotency", detail))?;
        }
        Ok(Outcome { has_lost: self.has_lost, has_swept })
    }
}
