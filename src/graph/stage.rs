//! Commits too large for one storage transaction.
//!
//! A staged version is appended like any other, but carries its stage's number in place of a
//! transaction time. Until one last transaction gives that number a time, it reads as lying after
//! every time, so no read sees it. Other writers go on: one that meets staged versions slips its own
//! beneath them and marks the id as overtaken, for the stage to look at again before it publishes.
//! A tenant has one open stage at a time.

use super::codec::Decoder;
use super::{Commit, Hooks, Slot, StageId, State, keys, log};
use crate::clock::Clock;
use crate::error::Result;
use crate::store::{Scan, Transaction};

/// Opens a stage, unless one is open already.
pub fn open(transaction: &mut Transaction<'_>) -> Result<Option<StageId>> {
    let mut state = State::read(transaction)?;
    if state.open_stage.is_some() {
        return Ok(None);
    }
    let stage = StageId(state.take_serial());
    (state.open_stage, state.account.is_stage_outdated) = (Some(stage), false);
    state.write(transaction);
    Ok(Some(stage))
}

/// Takes up to `limit` of the slots that others have written since the stage did.
pub fn take_overtaken(transaction: &mut Transaction<'_>, stage: StageId, limit: usize) -> Result<Vec<Slot>> {
    let mut slots = Vec::new();
    for entry in transaction.base().scan(Scan::prefix(keys::stage_overtaken(stage)).limit(limit)) {
        let (key, _) = entry?;
        slots.push(Slot(Decoder::last_word(&key).u64()?));
        transaction.delete(&key);
    }
    Ok(slots)
}

/// Undoes one part of an open stage. True once nothing of it is left and it is closed.
pub fn undo_step(
    transaction: &mut Transaction<'_>,
    clock: &Clock,
    hooks: &Hooks,
    stage: StageId,
) -> Result<bool> {
    let base = transaction.base();
    let mut state = State::read(base)?;
    if state.open_stage != Some(stage) {
        return Ok(true);
    }
    // Newest first, so that relationships go before their ends.
    let Some((key, value)) =
        base.scan(Scan::prefix(keys::stage_chunks(stage)).reversed().limit(1)).next().transpose()?
    else {
        state.open_stage = None;
        state.write(transaction);
        return Ok(true);
    };
    let slots = log::remove_chunk(transaction, &key, &value)?;
    let mut commit = Commit::begin(base, clock, Some(stage), [], [])?;
    for entity in commit.load_slots(&slots)? {
        commit.unstage(entity)?;
    }
    slots.iter().for_each(|slot| transaction.delete(&keys::stage_overtaken(stage).u64(slot.0)));
    commit.finish(transaction, hooks)?;
    Ok(false)
}
