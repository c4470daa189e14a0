//! What a tenant keeps once: its counters, and an entry for each label and relationship type.

use telha_contracts::Reason;

use super::codec::{Decoder, put_i64, put_varint};
use super::{Account, Kind, LabelId, StageId, account, keys};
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
        if self.account.is_being_deleted {
            Err(account::being_deleted())
        } else {
            self.check_not_being_repaired()
        }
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
    pub(super) fn next_tx(&self, clock: &Clock) -> TxTime {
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

    pub(super) fn new_label(&mut self, kind: Kind) -> Result<Label> {
        let id = LabelId::new(kind, self.next_label)?;
        self.next_label += 1;
        Ok(Label { id, policy: None, indexes: Vec::new() })
    }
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

    /// Reads a record label, or makes it.
    pub fn ensure(transaction: &mut Transaction<'_>, name: &str) -> Result<Self> {
        if let Some(label) = Self::read(transaction, Kind::Record, name)? {
            return Ok(label);
        }
        let mut state = State::read(transaction)?;
        let label = state.new_label(Kind::Record)?;
        state.write(transaction);
        label.write(transaction, Kind::Record, name);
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
