//! Moves the commits that lie ahead of the clock back to the present.
//!
//! [`begin`] closes the graph, so that nobody sees it half moved. Short steps then rewrite the ids that those
//! commits wrote, the other entries that hold their times, and last the commit log. Each step stores where the
//! next one starts, so nothing is moved twice. The log goes last because it is the list of what moves: after a
//! crash the same [`Plan`] is read from it again.

mod plan;
mod versions;

use serde::{Deserialize, Serialize};

pub use self::plan::Plan;
use self::plan::commit_landing;
use super::codec::{Decoder, pack, unpack};
use super::state::Repair;
use super::walker::{self, Budget};
use super::{Hooks, Id, Slot, State, idempotency, keys, log, stage, tag};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::store::{Entry, Scan, Snapshot, Transaction};
use crate::time::TxTime;

const PROGRESS_KEY: &[u8] = &[tag::CLOCK_REPAIR];

/// How far a repair has come.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub present: TxTime,
    pub ids_moved: u64,
    pub commits_moved: usize,
    next: Next,
}

#[derive(Clone, Serialize, Deserialize)]
enum Next {
    Ids { from: Slot },
    Entries { from: Vec<u8> },
    Log { after: TxTime },
    Nothing,
}

impl Progress {
    /// `None` unless a repair is under way.
    pub fn read(snapshot: &dyn Snapshot) -> Result<Option<Self>> {
        snapshot.get(PROGRESS_KEY)?.map(|stored| unpack(&stored)).transpose()
    }

    /// The plan is read from the log, so it cannot be read again once the log has begun to move. By then no step
    /// needs it.
    pub fn needs_plan(&self) -> bool {
        matches!(self.next, Next::Ids { .. } | Next::Entries { .. })
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.next, Next::Nothing)
    }
}

/// Closes the graph for a repair, unless one has done so already. `None` if there is nothing to repair.
pub fn begin(transaction: &mut Transaction<'_>, clock: &Clock) -> Result<Option<Progress>> {
    let (mut state, present) = (State::read_account(transaction)?, TxTime(clock.now_micros()));
    if state.is_being_repaired() || !state.is_ahead_of(present.0) {
        return Progress::read(transaction);
    }
    state.account.is_being_repaired = true;
    state.account.repairs.push(Repair { after: present, until: state.last_tx });
    // What is staged was worked out from the old times, so its job must start again.
    stage::outdate(&mut state);
    state.write(transaction);
    let progress = Progress { present, ids_moved: 0, commits_moved: 0, next: Next::Ids { from: Slot(0) } };
    transaction.put(PROGRESS_KEY, &pack(&progress)?);
    Ok(Some(progress))
}

/// Moves the times in one entry.
pub type EntryMover<'a> = &'a dyn Fn(&mut Transaction<'_>, &Entry<'_>) -> Result<()>;

/// Takes the next step. The last opens the graph again. `others` lists, in order, the tags of the layers above
/// whose entries hold times.
///
/// It also gives the ids for which a write has moved back past a change that was planned for a later date. A patch
/// is stored whole, so it may hold that change, and nothing tells it from a write that was meant to.
pub fn step(
    transaction: &mut Transaction<'_>,
    hooks: &Hooks,
    plan: &Plan,
    others: &[(u8, EntryMover<'_>)],
    budget: &mut Budget,
) -> Result<(Progress, Vec<Id>)> {
    let (base, mut doubtful) = (transaction.base(), Vec::new());
    let mut state = State::read_account(base)?;
    let mut progress = Progress::read(base)?.ok_or_else(|| Error::internal("no repair is under way"))?;
    progress.next = match progress.next {
        Next::Ids { from } => {
            match versions::move_some(transaction, hooks, &mut state, plan, from, &mut doubtful, budget)? {
                Some(last) => {
                    progress.ids_moved = plan.slots.rank(last.0);
                    Next::Ids { from: last.next() }
                }
                None => {
                    progress.ids_moved = plan.slots.len();
                    Next::Entries { from: idempotency::day(plan.present).to_vec() }
                }
            }
        }
        Next::Entries { from } => {
            let move_outcome: EntryMover<'_> =
                &|transaction, entry| idempotency::move_entry(transaction, entry, |time| plan.moved(time));
            let movers = [&[(tag::IDEMPOTENCY, move_outcome)], others].concat();
            match move_entries(transaction, &movers, from, budget)? {
                Some(from) => Next::Entries { from },
                None => {
                    state.last_tx = plan.moved(state.last_tx);
                    state.account.move_lost(|time| plan.moved(time));
                    Next::Log { after: plan.present }
                }
            }
        }
        Next::Log { mut after } => {
            let (later, before) = (Scan::prefix([tag::LOG]).after(&keys::log(after)), progress.commits_moved);
            let mut moves = Vec::new();
            for (key, value) in walker::entries(base, later, &mut Vec::new(), budget)? {
                after = TxTime(Decoder::key(&key).i64()?);
                moves.push((after, commit_landing(progress.present, before + moves.len(), after), value));
            }
            progress.commits_moved += moves.len();
            log::move_commits(transaction, &moves)?;
            if moves.is_empty() { Next::Nothing } else { Next::Log { after } }
        }
        Next::Nothing => Next::Nothing,
    };
    if progress.is_finished() {
        state.account.is_being_repaired = false;
        transaction.delete(PROGRESS_KEY);
    } else {
        transaction.put(PROGRESS_KEY, &pack(&progress)?);
    }
    state.write(transaction);
    Ok((progress, doubtful))
}

/// Moves some entries from the key `from` on. Gives where to go on, unless all are done.
fn move_entries(
    transaction: &mut Transaction<'_>,
    movers: &[(u8, EntryMover<'_>)],
    from: Vec<u8>,
    budget: &mut Budget,
) -> Result<Option<Vec<u8>>> {
    for (tag, mover) in movers.iter().filter(|(tag, _)| Some(tag) >= from.first()) {
        let scan = Scan { start: from.clone().max(vec![*tag]), ..Scan::prefix([*tag]) };
        let entries = walker::entries(transaction.base(), scan, &mut Vec::new(), budget)?;
        entries.iter().try_for_each(|entry| mover(transaction, entry))?;
        if let Some((last, _)) = entries.last() {
            return Ok(Some([last, &[0][..]].concat()));
        }
    }
    Ok(None)
}
