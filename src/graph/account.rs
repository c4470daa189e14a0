//! Changes to a tenant's [`State`] that are no commits: counting bytes against its quota, closing and opening it
//! for a deletion, and recording that part of its past is lost.

use super::log::Journal;
pub use super::state::history_lost;
use super::{Account, Hooks, Reader, State, Usage, keys};
use crate::clock::Clock;
use crate::error::Result;
use crate::store::Transaction;
use crate::time::TxTime;

impl Reader<'_> {
    /// For a time that a cursor or a watch position took from the tenant's last commit. It must still be that of
    /// a commit. This notices a store that went back in time without knowing it, such as a directory copied back.
    pub fn check_issued(&self, state: &State, tx: TxTime) -> Result<()> {
        state.account.check_not_lost(tx)?;
        if tx == state.last_tx || self.has_trace_of(state, tx)? { Ok(()) } else { Err(history_lost(tx)) }
    }

    fn has_trace_of(&self, state: &State, tx: TxTime) -> Result<bool> {
        let is_border = state.account.lost.iter().any(|(after, until)| tx == *after || tx == *until);
        Ok(tx == TxTime(0) || is_border || self.snapshot.get(&keys::log(tx))?.is_some())
    }
}

/// Format 1 left a commit that changed nothing out of the log, but the last one's time is still to be issued.
pub fn log_last_commit(transaction: &mut Transaction<'_>) -> Result<()> {
    let state = State::peek(transaction)?;
    if !state.is_being_deleted() && !Reader::new(transaction).has_trace_of(&state, state.last_tx)? {
        Journal::default().write_commit(transaction, state.serial, state.last_tx, None);
    }
    Ok(())
}

/// Changes the state outside a commit, or after one in the same transaction.
pub fn change<T>(
    transaction: &mut Transaction<'_>,
    change: impl FnOnce(&mut State) -> Result<T>,
) -> Result<T> {
    let mut state = State::read_account(transaction)?;
    let value = change(&mut state)?;
    state.write(transaction);
    Ok(value)
}

/// Counts bytes that lie outside the graph, if the quota has room for them.
pub fn charge(transaction: &mut Transaction<'_>, hooks: &Hooks, bytes: u64) -> Result<()> {
    let more = Usage { records: 0, bytes };
    change(transaction, |state| state.account.admit(hooks, more).map(|()| state.account.usage.add(more)))
}

pub fn refund(transaction: &mut Transaction<'_>, bytes: u64) -> Result<()> {
    change(transaction, |state| {
        state.account.usage.subtract(Usage { records: 0, bytes });
        Ok(())
    })
}

/// Has reads look for the moves of this source.
pub fn note_revised(transaction: &mut Transaction<'_>, source: u64) -> Result<()> {
    change(transaction, |state| {
        state.account.revised_sources.insert(source);
        Ok(())
    })
}

/// From here on the graph can be neither read nor written, so nobody sees it half emptied.
pub fn begin_deletion(transaction: &mut Transaction<'_>) -> Result<()> {
    let mut state = State::peek(transaction)?;
    state.account.is_being_deleted = true;
    state.write(transaction);
    Ok(())
}

/// Opens an emptied space again. Its times and numbers go on from where they were, so that nothing
/// from before can be taken for something new.
pub fn end_deletion(transaction: &mut Transaction<'_>, clock: &Clock) -> Result<TxTime> {
    let old = State::peek(transaction)?;
    let last_tx = old.next_tx(clock);
    let account = Account { repairs: old.account.repairs, ..Account::default() };
    let mut state = State { last_tx, open_stage: None, account, ..old };
    state.account.lose(TxTime(0), last_tx);
    state.write(transaction);
    Ok(last_tx)
}

/// After a restore or a failover: whatever was committed after the last commit that is here, up to `used_until`, is gone, and its times
/// are never used again.
pub fn resume_after(transaction: &mut Transaction<'_>, used_until: TxTime) -> Result<()> {
    let mut state = State::peek(transaction)?;
    let after = if state.is_deleted() { TxTime(0) } else { state.last_tx };
    state.last_tx = TxTime(state.last_tx.max(used_until).0 + 1);
    state.account.lose(after, state.last_tx);
    state.write(transaction);
    Ok(())
}
