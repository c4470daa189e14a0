//! What a tenant keeps once: its [`State`], and an entry for each label and relationship type.
//!
//! The state holds the tenant's counters and its [`Account`]: what it uses and may use, and which of its past it
//! has lost. Every commit reads and writes that one entry, so a quota costs no round trip, and two writers can
//! never both take the last of it.

use telha_contracts::Reason;

use super::codec::{Decoder, put_i64, put_varint};
use super::{Body, Kind, LabelId, StageId, keys};
use crate::clock::Clock;
use crate::error::{Error, Result, quoted};
use crate::limits;
use crate::store::{Scan, Snapshot, Transaction};
use crate::time::TxTime;

#[derive(Clone, Debug, Default)]
pub struct State {
    /// Zero until the first commit.
    pub last_tx: TxTime,
    /// The counter of the next new id.
    pub next_slot: u64,
    pub(super) next_label: u32,
    /// Rises with every storage transaction that writes the graph, staged ones too.
    pub(super) serial: u64,
    pub open_stage: Option<StageId>,
    /// How many names vectors have been written under.
    pub(super) vector_names: u32,
    pub account: Account,
}

impl State {
    pub fn read(snapshot: &dyn Snapshot) -> Result<Self> {
        Self::decode(snapshot.get(&keys::state())?.as_deref())
    }

    pub(super) fn decode(stored: Option<&[u8]>) -> Result<Self> {
        let state = Self::decode_any(stored)?;
        state.check_open()?;
        Ok(state)
    }

    /// Refuses a tenant that is being deleted or repaired, and so does every read and write of its graph.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.account.is_being_deleted { Err(being_deleted()) } else { self.check_not_being_repaired() }
    }

    pub(super) fn check_stage(&self, stage: StageId) -> Result<()> {
        if self.open_stage != Some(stage) {
            return Err(Error::new(Reason::LeaseConflict, "the staged commit was taken over"));
        }
        Ok(())
    }

    pub fn decode_any(stored: Option<&[u8]>) -> Result<Self> {
        let Some(mut decoder) = stored.map(Decoder) else { return Ok(Self::default()) };
        Ok(Self {
            last_tx: TxTime(decoder.i64()?),
            next_slot: decoder.varint()?,
            next_label: decoder.varint()? as u32,
            serial: decoder.varint()?,
            open_stage: Some(decoder.varint()?).filter(|stage| *stage != 0).map(StageId),
            vector_names: decoder.varint()? as u32,
            account: Account::decode(&mut decoder)?,
        })
    }

    pub(super) fn write(&self, transaction: &mut Transaction<'_>) {
        let mut out = Vec::with_capacity(64);
        put_i64(&mut out, self.last_tx.0);
        for number in
            [self.next_slot, self.next_label.into(), self.serial, self.open_stage.map_or(0, |stage| stage.0)]
        {
            put_varint(&mut out, number);
        }
        put_varint(&mut out, self.vector_names.into());
        self.account.encode(&mut out);
        transaction.put(&keys::state(), &out);
    }

    /// The time of the next commit, which rises whatever the clock does.
    pub fn next_tx(&self, clock: &Clock) -> TxTime {
        self.next_tx_at(clock.now_micros_for_commit())
    }

    pub(super) fn next_tx_at(&self, now_micros: i64) -> TxTime {
        TxTime(now_micros.max(self.last_tx.0 + 1))
    }

    /// Whether the last commit is further ahead than the clocks of two servers should differ.
    pub fn is_ahead_of(&self, now_micros: i64) -> bool {
        self.last_tx.0 > now_micros + limits::CLOCK_LEAD_WARNED_MICROS
    }

    /// Whatever depends on "now" asks this first. With the last commit far ahead of the clock, one of the two
    /// is wrong, and nothing tells which.
    #[inline]
    pub fn check_clock(&self, now_micros: i64) -> Result<()> {
        self.check_not_being_repaired()?;
        if self.last_tx.0 > now_micros + limits::CLOCK_LEAD_REFUSED_MICROS {
            return Err(clock_wrong(self.last_tx, now_micros));
        }
        Ok(())
    }

    /// A number that this tenant has not used before.
    pub(super) fn take_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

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

    pub(super) fn new_label(&mut self, kind: Kind) -> Result<Label> {
        let id = LabelId::new(kind, self.next_label)?;
        self.next_label += 1;
        Ok(Label { id, policy: None, indexes: Vec::new() })
    }
}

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
    /// False only if no policy is append-only or protects a target.
    pub has_guards: bool,
    /// The open stage can no longer be published, since the rules have changed under it.
    pub is_stage_outdated: bool,
    pub(super) is_being_deleted: bool,
    /// Transaction times that once named something and no longer do, each range open at both ends.
    pub(super) lost: Vec<(TxTime, TxTime)>,
    pub(super) is_being_repaired: bool,
    pub(super) repairs: Vec<Repair>,
    /// The commit of the last salvage that lost something. Whoever read before it may hold what is now gone.
    pub salvaged_at: Option<TxTime>,
    pub revised_sources: RevisedSources,
}

/// At least the sources that have a release in which stored rows have moved: a bit for each number, modulo 128. Every
/// read has it at hand, and so looks nothing up for the records of other sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RevisedSources(u128);

impl RevisedSources {
    pub fn insert(&mut self, source: u64) {
        self.0 |= 1 << (source % 128);
    }

    #[inline]
    pub fn may_contain(self, source: u64) -> bool {
        self.0 >> (source % 128) & 1 == 1
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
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
        out.extend(self.has_guards.then_some(1));
        self.salvaged_at.into_iter().for_each(|time| put_i64(out, time.0));
        if !self.revised_sources.is_empty() {
            out.extend(self.revised_sources.0.to_be_bytes());
        }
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
            // The length of the rest tells which of these three are there.
            has_guards: decoder.0.len() % 8 == 1 && decoder.u8()? == 1,
            salvaged_at: (decoder.0.len() % 16 == 8).then(|| decoder.i64().map(TxTime)).transpose()?,
            revised_sources: RevisedSources(if decoder.is_empty() {
                0
            } else {
                u128::from_be_bytes(decoder.array()?)
            }),
        })
    }
}

#[cold]
pub fn history_lost(tx: TxTime) -> Error {
    let message = format!(
        "{tx} is not in the tenant's history, which has been deleted, restored, salvaged or rolled back"
    );
    Error::new(Reason::HistoryLost, message).guidance("Read afresh, from the beginning.")
}

#[cold]
fn being_deleted() -> Error {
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

#[cold]
pub fn clock_wrong(last_tx: TxTime, now_micros: i64) -> Error {
    let now = TxTime(now_micros);
    Error::new(
        Reason::ClockWrong,
        format!("the tenant's last commit, at {last_tx}, is ahead of the server's clock, which shows {now}"),
    )
    .guidance(
        "If that clock is wrong, set the clock of the server's machine. If it is right, run \
         `telha tenants repair-clock --confirm`, naming this tenant with --tenant.",
    )
}

/// Stands for one version of one label's policy, which `schema` owns.
pub type PolicyStamp = std::num::NonZeroU64;

#[derive(Clone, Debug)]
pub struct Label {
    pub id: LabelId,
    pub policy: Option<PolicyStamp>,
    /// The label's index definitions, which `query` owns. They lie here so that one read gives both.
    pub indexes: Vec<u8>,
}

impl Label {
    pub fn check_name(what: &str, name: &str) -> Result<()> {
        if name.is_empty() {
            return Err(Error::input(format!("a {what} cannot be empty")));
        }
        if name.len() > limits::NAME_BYTES {
            let what = format!("the length in bytes of the {what} {}", quoted(name));
            return Err(Error::limit(&what, name.len(), limits::NAME_BYTES));
        }
        Ok(())
    }

    pub fn read(snapshot: &dyn Snapshot, kind: Kind, name: &str) -> Result<Option<Self>> {
        snapshot.get(&keys::label(kind, name))?.as_deref().map(Self::decode).transpose()
    }

    /// Every label of a kind, by name.
    pub fn list(snapshot: &dyn Snapshot, kind: Kind) -> impl Iterator<Item = Result<(String, Self)>> {
        Self::list_from(snapshot, kind, "")
    }

    /// Those from the name `first` on.
    pub fn list_from<'s>(
        snapshot: &'s dyn Snapshot,
        kind: Kind,
        first: &str,
    ) -> impl Iterator<Item = Result<(String, Self)>> + use<'s> {
        let prefix = keys::label(kind, "");
        // It may come from a cursor, and so be too long for a key.
        let start = keys::label(kind, &first[..first.floor_char_boundary(limits::NAME_BYTES)]).to_vec();
        snapshot.scan(Scan { start, ..Scan::prefix(&prefix) }).map(move |entry| {
            let (key, value) = entry?;
            Ok((String::from_utf8_lossy(&key[prefix.len()..]).into_owned(), Self::decode(&value)?))
        })
    }

    /// Reads a label or a type, or makes it.
    pub fn ensure(transaction: &mut Transaction<'_>, kind: Kind, name: &str) -> Result<Self> {
        if let Some(label) = Self::read(transaction, kind, name)? {
            return Ok(label);
        }
        let mut state = State::read(transaction)?;
        let label = state.new_label(kind)?;
        state.write(transaction);
        label.write(transaction, kind, name);
        Ok(label)
    }

    pub(super) fn decode(stored: &[u8]) -> Result<Self> {
        let mut decoder = Decoder(stored);
        let (id, policy) = (LabelId(decoder.u32()?), PolicyStamp::new(decoder.u64()?));
        Ok(Self { id, policy, indexes: decoder.0.to_vec() })
    }

    pub fn write(&self, transaction: &mut Transaction<'_>, kind: Kind, name: &str) {
        let policy = self.policy.map_or(0, PolicyStamp::get).to_be_bytes();
        transaction
            .put(&keys::label(kind, name), &[&self.id.0.to_be_bytes(), &policy[..], &self.indexes].concat());
    }
}

/// A number that no other index, source or stage of this tenant has. Not for use inside a commit.
pub fn take_serial(transaction: &mut Transaction<'_>) -> Result<u64> {
    let mut state = State::read(transaction)?;
    let serial = state.take_serial();
    state.write(transaction);
    Ok(serial)
}
