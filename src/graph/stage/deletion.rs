//! A call that deletes records with more relationships than one transaction should end.
//!
//! The deletions of the relationships are staged. The call's own writes are checked and applied in the step that
//! publishes, so the call means what it would have meant in one transaction at that moment. If the server stops
//! first, none of it has happened, and the stage is undone.

use std::sync::Arc;

use telha_contracts::Reason;
use tokio::sync::oneshot;

use super::catch_up::CatchUp;
use super::protocol::{Stage, StageOwner, Staging};
use crate::error::{Error, Result};
use crate::graph::commit::Ended;
use crate::graph::walker::{self, Budget, Walker};
use crate::graph::{Commit, Deletion, Kind, Outcome, Reader, Slot, State, Writes, adjacency};
use crate::interrupt::Interrupt;
use crate::store::{Snapshot, Space, Transaction};

const BUSY_PAUSE: std::time::Duration = std::time::Duration::from_millis(100);

impl Staging {
    /// Commits writes that [`Writes::commit`] found too large, as soon as the tenant's stage is free. Once begun it
    /// goes on without its caller, so no deadline is too short for a record to be deleted.
    pub async fn commit(&self, space: Space, writes: &Arc<Writes>) -> Result<Outcome> {
        let line = self.deletions.lock().entry(space).or_default().clone();
        let (first_in_line, mut may_fit) = (Arc::new(line.lock_owned().await), true);
        loop {
            let ((reply, replied), staging, writes) = (oneshot::channel(), self.clone(), writes.clone());
            let (first_in_line, same_writes) = (first_in_line.clone(), writes.clone());
            let attempt = move || {
                // The thread may outlive its caller.
                let _first_in_line = first_in_line;
                let walker = Walker { store: &*staging.store, space, interrupt: &Interrupt::default() };
                let owner = StageOwner::call(&staging.clock);
                reply.send(staging.run(walker, owner, None, |stage| delete(walker, stage, writes))).is_ok()
            };
            std::thread::Builder::new().name("deletion".into()).spawn(attempt).map_err(Error::internal)?;
            match replied.await.map_err(|_| Error::internal("a large deletion panicked"))? {
                Ok(Some(Some(outcome))) => return Ok(outcome),
                Err(error) if error.reason() != Reason::LeaseConflict => return Err(error),
                // A job has taken the stage meanwhile, and then more is ended in one step.
                Ok(None) if may_fit => {
                    may_fit = false;
                    let (clock, hooks) = (self.clock.clone(), self.hooks.clone());
                    let write = self
                        .store
                        .write(space, move |transaction| same_writes.commit(transaction, &clock, &hooks));
                    if let Some(outcome) = write.await? {
                        return Ok(outcome);
                    }
                }
                // The stage was busy, outdated or taken over.
                _ => tokio::time::sleep(BUSY_PAUSE).await,
            }
        }
    }
}

struct LargeDeletion {
    stage: Stage,
    writes: Arc<Writes>,
    /// In order of slot.
    records: Vec<(Slot, Deletion)>,
}

/// `None` if one of the ids has come to name another record meanwhile.
fn delete(walker: Walker<'_>, stage: &Stage, writes: Arc<Writes>) -> Result<Option<Outcome>> {
    let snapshot = walker.store.snapshot(walker.space)?;
    let catch_up = CatchUp::since(&State::read(&*snapshot)?);
    let records = deleted_records(&*snapshot, &writes)?;
    drop(snapshot);
    let deletion = Arc::new(LargeDeletion { stage: stage.clone(), writes, records });
    let same = deletion.clone();
    walker.write(Vec::new(), move |transaction, after, budget| same.end_some(transaction, after, budget))?;
    let (_, outcome) = walker.write((catch_up, None), move |transaction, (catch_up, outcome), budget| {
        deletion.catch_up(transaction, catch_up, outcome, budget)
    })?;
    Ok(outcome)
}

fn deleted_records(snapshot: &dyn Snapshot, writes: &Writes) -> Result<Vec<(Slot, Deletion)>> {
    let deletions = || writes.deletions.iter().map(|(deletion, _)| deletion);
    let slots = Reader::new(snapshot).slots(deletions().map(|deletion| deletion.id))?;
    let stored = slots.into_iter().zip(deletions()).filter_map(|(slot, one)| Some((slot?, *one)));
    let mut records = Vec::from_iter(stored.filter(|(slot, _)| slot.kind() == Kind::Record));
    records.sort_by_key(|(slot, _)| *slot);
    Ok(records)
}

impl LargeDeletion {
    /// Each step also shows that the call is alive.
    fn begin<'a, 't: 'a>(&self, transaction: &mut Transaction<'t>) -> Result<(Commit<'a>, Ended)> {
        let (commit, mut ended) = (self.stage.begin(transaction.base())?, Ended::default());
        for (slot, deletion) in &self.records {
            ended.entry(*slot).or_default().push(commit.span(deletion.validity)?, deletion.source_time);
        }
        StageOwner::call(&self.stage.clock).write(transaction).map(|()| (commit, ended))
    }

    /// Ends the relationships of the adjacency entries that follow `after`.
    fn end_some(
        &self,
        transaction: &mut Transaction<'_>,
        after: &mut Vec<u8>,
        budget: &mut Budget,
    ) -> Result<bool> {
        let (reader, (mut commit, ended)) = (Reader::new(transaction.base()), self.begin(transaction)?);
        let records = self.records.chunk_by(|left, right| left.0 == right.0).map(|same| same[0].0);
        let scans = records.map(|record| (record, adjacency::scan_all(record).after(after)));
        let scans = Vec::from_iter(scans.filter(|(_, scan)| scan.start < scan.end));
        let (mut links, mut room) = (Vec::new(), *budget);
        reader.each_entry(scans.iter().map(|(_, scan)| scan.clone()), |index, entry| {
            let link = reader.link_within(&entry, &ended[&scans[index].0].spans)?;
            room.spend_versions(1, 0);
            links.push((entry.0, link.map(|link| link.relationship)));
            Ok(!room.is_spent())
        })?;

        let (mut passed, mut is_all) = (links.iter(), !room.is_spent());
        let mut reached = links.last();
        for head in walker::heads(&reader, links.iter().filter_map(|(_, slot)| *slot)) {
            let head = head?;
            let link = passed.find(|(_, slot)| *slot == Some(head.slot));
            budget.spend(0, head.size_bytes());
            commit.load(head)?;
            if budget.is_spent() {
                (reached, is_all) = (link, false);
                break;
            }
        }
        reached.into_iter().for_each(|(key, _)| *after = key.to_vec());
        // A relationship between two of the records is met twice.
        commit.unstage_all()?;
        commit.end_relationships(&ended)?;
        self.stage.write(transaction, commit, false).map(|_| is_all)
    }

    /// Ends the relationships that were written meanwhile. The last step applies the writes, and publishes.
    fn catch_up(
        &self,
        transaction: &mut Transaction<'_>,
        catch_up: &mut CatchUp,
        outcome: &mut Option<Outcome>,
        budget: &mut Budget,
    ) -> Result<bool> {
        let (base, Stage { id, clock, hooks, .. }) = (transaction.base(), &self.stage);
        let (mut commit, ended) = self.begin(transaction)?;
        let mut overtaken = Vec::new();
        let is_relationship = |slot: Slot| slot.kind() == Kind::Relationship;
        let is_last = catch_up.step(&Reader::new(base), budget, is_relationship, |written, budget| {
            if written.head.ends().into_iter().flatten().any(|end| ended.contains_key(&end.slot)) {
                budget.spend_versions(1, 0);
                overtaken.push(written.head);
            }
            Ok(None)
        })?;
        if is_last {
            commit = self.writes.begin(base, clock, Some(*id))?;
            *outcome = self.writes.recall(&commit, clock)?;
            if outcome.is_some() || deleted_records(base, &self.writes)? != self.records {
                return Ok(true);
            }
        }
        overtaken.into_iter().try_for_each(|head| commit.load(head).map(drop))?;
        commit.unstage_all()?;
        if !is_last {
            commit.end_relationships(&ended)?;
            return self.stage.write(transaction, commit, false).map(|_| false);
        }
        let (ended, updated) = self.writes.apply(&mut commit, hooks)?;
        commit.end_relationships(&ended)?;
        let tx = self.stage.write(transaction, commit, true)?;
        *outcome = tx.map(|tx| self.writes.conclude(transaction, tx, updated)).transpose()?;
        Ok(true)
    }
}
