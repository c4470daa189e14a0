//! What a tenant uses and may use, and which of its past it has lost.
//!
//! All of it lies in the [`State`], which every commit reads and writes anyway. So it costs no round
//! trip, and two writers can never both take the last of a quota.

use telha_contracts::Reason;

use super::codec::{Decoder, put_i64, put_varint};
use super::log::Journal;
use super::{Body, Hooks, Reader, State, keys};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::limits;
use crate::store::{Snapshot, Transaction};
use crate::time::TxTime;

/// About what a version takes in the store besides its body.
const STORED_OVERHEAD_BYTES: u64 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The ids of records and relationships, staged ones too.
    pub records: u64,
    /// Of every version, and of the sources' bytes and text.
    pub bytes: u64,
}

impl Usage {
    pub fn of_version(body: &[u8]) -> u64 {
        body.len() as u64 + STORED_OVERHEAD_BYTES + Body::decode(body).map_or(0, |body| body.vector_bytes())
    }

    pub(super) fn add(&mut self, more: Self) {
        (self.records, self.bytes) = (self.records + more.records, self.bytes + more.bytes);
    }

    pub(super) fn subtract(&mut self, less: Self) {
        self.records = self.records.saturating_sub(less.records);
        self.bytes = self.bytes.saturating_sub(less.bytes);
    }
}

/// `None` leaves a dimension to the server's default, and there means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub records: Option<u64>,
    pub bytes: Option<u64>,
    pub calls_per_second: Option<u64>,
}

impl Quota {
    #[must_use]
    pub fn or(self, default: Self) -> Self {
        Self {
            records: self.records.or(default.records),
            bytes: self.bytes.or(default.bytes),
            calls_per_second: self.calls_per_second.or(default.calls_per_second),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Account {
    pub usage: Usage,
    pub quota: Quota,
    /// False only if no label has a policy.
    pub has_policies: bool,
    /// The open stage can no longer be published, since the rules have changed under it.
    pub is_stage_outdated: bool,
    pub(super) is_being_deleted: bool,
    /// Transaction times that once named something and no longer do, each range open at both ends.
    lost: Vec<(TxTime, TxTime)>,
    pub(super) is_being_repaired: bool,
    pub(super) repairs: Vec<Repair>,
    /// The commit of the last salvage that lost something. Whoever read before it may hold what is now gone.
    pub salvaged_at: Option<TxTime>,
}

/// A repair of the clock moved the commits in `(after, until]`. Unlike lost times, theirs come round again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Repair {
    pub after: TxTime,
    pub until: TxTime,
}

impl Account {
    /// Remembers that the commits after `after` and before `until` are gone.
    pub fn lose(&mut self, after: TxTime, until: TxTime) {
        self.lost.retain(|lost| lost.0 < after || until < lost.1);
        self.lost.push((after, until));
    }

    pub fn check_not_lost(&self, tx: TxTime) -> Result<()> {
        if self.lost.iter().any(|(after, until)| *after < tx && tx < *until) {
            return Err(history_lost(tx));
        }
        Ok(())
    }

    /// For a reader that was at `tx` before any salvage that there has been.
    pub fn check_not_salvaged(&self, tx: TxTime) -> Result<()> {
        let is_before = self.salvaged_at.is_some_and(|salvaged_at| TxTime(0) < tx && tx < salvaged_at);
        if is_before { Err(history_lost(tx)) } else { Ok(()) }
    }

    pub(super) fn move_lost(&mut self, moved: impl Fn(TxTime) -> TxTime) {
        self.lost.iter_mut().for_each(|(after, until)| (*after, *until) = (moved(*after), moved(*until)));
        self.salvaged_at = self.salvaged_at.map(moved);
    }

    /// Whatever a server remembers of versions' times holds only until this changes.
    pub fn repair_count(&self) -> usize {
        self.repairs.len()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let limits = [self.quota.records, self.quota.bytes, self.quota.calls_per_second];
        let flags = [self.has_policies, self.is_stage_outdated, self.is_being_deleted];
        let flags = flags.into_iter().chain(limits.map(|limit| limit.is_some()));
        let flags = flags.chain([self.is_being_repaired, !self.repairs.is_empty()]);
        out.push(flags.rev().fold(0, |bits, flag| bits << 1 | u8::from(flag)));
        let numbers = [self.usage.records, self.usage.bytes, self.lost.len() as u64];
        numbers.into_iter().chain(limits.into_iter().flatten()).for_each(|number| put_varint(out, number));
        self.lost.iter().flat_map(|(after, until)| [after, until]).for_each(|time| put_i64(out, time.0));
        if !self.repairs.is_empty() {
            put_varint(out, self.repairs.len() as u64);
            self.repairs
                .iter()
                .flat_map(|repair| [repair.after, repair.until])
                .for_each(|time| put_i64(out, time.0));
        }
        self.salvaged_at.into_iter().for_each(|time| put_i64(out, time.0));
    }

    pub(super) fn decode(decoder: &mut Decoder<'_>) -> Result<Self> {
        let flags = decoder.u8()?;
        let has = |bit: u8| flags >> bit & 1 == 1;
        let usage = Usage { records: decoder.varint()?, bytes: decoder.varint()? };
        let lost_count = decoder.varint()?;
        let mut limit = |bit| has(bit).then(|| decoder.varint()).transpose();
        let quota = Quota { records: limit(3)?, bytes: limit(4)?, calls_per_second: limit(5)? };
        let lost = (0..lost_count).map(|_| Ok((TxTime(decoder.i64()?), TxTime(decoder.i64()?))));
        let lost = lost.collect::<Result<_>>()?;
        let repairs = (0..if has(7) { decoder.varint()? } else { 0 })
            .map(|_| Ok(Repair { after: TxTime(decoder.i64()?), until: TxTime(decoder.i64()?) }));
        Ok(Self {
            usage,
            quota,
            has_policies: has(0),
            is_stage_outdated: has(1),
            is_being_deleted: has(2),
            lost,
            is_being_repaired: has(6),
            repairs: repairs.collect::<Result<_>>()?,
            salvaged_at: (!decoder.is_empty()).then(|| decoder.i64().map(TxTime)).transpose()?,
        })
    }

    /// Refuses `more` if it would pass a quota.
    pub fn admit(&self, hooks: &Hooks, more: Usage) -> Result<()> {
        hooks.iter().try_for_each(|hook| hook.admit_usage(self, more))
    }
}

impl State {
    /// Unlike [`read`](Self::read), this works while the tenant is being deleted or repaired.
    pub fn peek(snapshot: &dyn Snapshot) -> Result<Self> {
        Self::decode_any(snapshot.get(&keys::state())?.as_deref())
    }

    pub fn is_being_deleted(&self) -> bool {
        self.account.is_being_deleted
    }

    /// For what needs no version and no commit's time. This works while the tenant is being repaired.
    pub fn read_account(snapshot: &dyn Snapshot) -> Result<Self> {
        Some(Self::peek(snapshot)?).filter(|state| !state.is_being_deleted()).ok_or_else(being_deleted)
    }

    pub fn is_being_repaired(&self) -> bool {
        self.account.is_being_repaired
    }

    #[inline]
    pub fn check_not_being_repaired(&self) -> Result<()> {
        if self.account.is_being_repaired { Err(being_repaired()) } else { Ok(()) }
    }

    /// Refuses a caller's time that a moved commit had, until the clock or the tenant's commits reach it again.
    pub fn check_not_vacated(&self, tx: TxTime, now_micros: i64) -> Result<()> {
        let reached = self.last_tx.max(TxTime(now_micros + limits::CLOCK_LEAD_WARNED_MICROS));
        let is_vacated = |repair: &Repair| repair.after.max(reached) < tx && tx <= repair.until;
        if self.account.repairs.iter().any(is_vacated) { Err(moved(tx)) } else { Ok(()) }
    }

    /// Whether the tenant has been deleted, and has stored nothing since.
    pub fn is_deleted(&self) -> bool {
        self.account.usage == Usage::default() && self.account.lost == [(TxTime(0), self.last_tx)]
    }
}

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

#[cold]
pub fn history_lost(tx: TxTime) -> Error {
    let message = format!(
        "{tx} is not in the tenant's history, which has been deleted, restored, salvaged or rolled back"
    );
    Error::new(Reason::HistoryLost, message).guidance("Read afresh, from the beginning.")
}

#[cold]
pub(super) fn being_deleted() -> Error {
    Error::new(Reason::StateConflict, "the tenant is being deleted")
}

#[cold]
fn being_repaired() -> Error {
    Error::new(Reason::ClockWrong, "the tenant's commits are being moved back to the present")
        .guidance("Retry once `telha tenants repair-clock --confirm` has finished.")
}

#[cold]
fn moved(tx: TxTime) -> Error {
    Error::new(
        Reason::HistoryLost,
        format!("a repair of the clock has moved the tenant's commits away from {tx}"),
    )
    .guidance("Read afresh, from the beginning.")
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
