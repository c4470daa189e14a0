//! Turns the commit log into the messages of the change feed.
//!
//! The log says which slots each commit wrote, and their histories hold what it wrote. So a commit's versions
//! have a fixed order, by slot and then by number, and a place in that order can be resumed from for ever.

use std::collections::VecDeque;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use foldhash::HashMap;
use roaring::RoaringTreemap;
use telha_contracts::Reason;
use telha_contracts::v1::{WatchChangesRequest, WatchChangesResponse};

use super::context::BATCH_ROWS;
use super::render;
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, put_varint};
use crate::graph::{
    Attribution, Body, Head, Kind, Known, Label, Logged, Piece, Position, Reader, Slot, State, Version,
    account,
};
use crate::interrupt::Interrupt;
use crate::limits;
use crate::time::{self, TxTime};

const COMMITS_PER_READ: usize = 256;
const SLOTS_PER_READ: usize = 1_024;
const HEADS_AT_ONCE: usize = 128;
const BODIES_AT_ONCE: usize = 16;
/// What one read takes, and so about what a stalled watcher holds.
const BYTES_PER_READ: usize = 128 << 10;

/// All that comes before it has been sent.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Place {
    tx: TxTime,
    /// The next slot and version of the commit at `tx`, if only a part of it has been sent.
    within: Option<(Slot, u64)>,
}

/// Where a watcher's place came from, which decides how strictly it can be checked.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// A time that the caller chose. It may lie after the last commit.
    Chosen,
    /// A position from a store of format 1, which left commits that changed nothing out of its log.
    Unlogged,
    Logged,
}

/// One watcher's way through a tenant's commits.
pub struct Changes {
    /// Whose positions these are.
    owner: String,
    labels: Vec<String>,
    place: Place,
    /// The commit that `place` is within. A staged one is slow to gather, and takes many reads to send.
    current: Option<Logged>,
    origin: Origin,
    /// The tenant's last salvage when `place` was reached. A watcher that starts afresh passes old times too, so
    /// those alone do not tell whether it has seen what was lost.
    salvaged_at: Option<TxTime>,
    opened_micros: i64,
    /// What the last message said.
    is_caught_up: bool,
}

/// What one read has gathered.
#[derive(Default)]
struct Outgoing {
    messages: Vec<WatchChangesResponse>,
    open: WatchChangesResponse,
    bytes: usize,
    slots: usize,
}

impl Changes {
    pub fn new(owner: String, request: WatchChangesRequest, opened_micros: i64) -> Result<Self> {
        let WatchChangesRequest { after_tx_time, after_position, labels } = request;
        Error::check_limit("the number of labels", labels.len(), limits::LABELS_PER_WATCH)?;
        labels.iter().try_for_each(|label| Label::check_name("label", label))?;
        let (place, origin, salvaged_at) =
            match (after_tx_time, after_position.filter(|position| !position.is_empty())) {
                (Some(_), Some(_)) => {
                    return Err(Error::input("give after_tx_time or after_position, not both"));
                }
                (None, Some(position)) => Place::open(&owner, &position).ok_or_else(|| {
                    Error::new(Reason::CursorInvalid, "the position is not from this tenant's change feed")
                })?,
                (tx, None) => (
                    Place { tx: TxTime(time::from_wire(tx.unwrap_or(0), 0)?), within: None },
                    Origin::Chosen,
                    None,
                ),
            };
        Ok(Self {
            owner,
            labels,
            place,
            current: None,
            origin,
            salvaged_at,
            opened_micros,
            is_caught_up: false,
        })
    }

    /// A message that tells only the position.
    pub fn standing(&self) -> WatchChangesResponse {
        self.addressed(WatchChangesResponse { caught_up: self.is_caught_up, ..Default::default() })
    }

    /// The next messages, and whether they reach the last commit.
    pub fn take(
        &mut self,
        reader: &Reader<'_>,
        interrupt: &Interrupt,
    ) -> Result<(Vec<WatchChangesResponse>, bool)> {
        let state = State::peek(reader.snapshot)?;
        state.check_not_being_repaired()?;
        state.check_not_vacated(self.place.tx, self.opened_micros)?;
        let known_salvage = std::mem::replace(&mut self.salvaged_at, state.account.salvaged_at);
        if self.origin != Origin::Chosen && known_salvage != self.salvaged_at {
            state.account.check_not_salvaged(self.place.tx)?;
        }
        match std::mem::replace(&mut self.origin, Origin::Logged) {
            Origin::Chosen => self.place.tx = self.place.tx.min(state.last_tx),
            Origin::Unlogged => {}
            Origin::Logged => reader.check_issued(&state, self.place.tx)?,
        }
        state.account.check_not_lost(self.place.tx)?;
        if self.place.tx > state.last_tx || state.is_being_deleted() && self.place.tx != TxTime(0) {
            return Err(account::history_lost(self.place.tx));
        }
        let (mut messages, is_all) = if state.is_being_deleted() {
            (Vec::new(), true)
        } else {
            self.gather(reader, interrupt, state.last_tx)?
        };
        if is_all && messages.is_empty() && !self.is_caught_up {
            messages.push(self.standing());
        }
        self.is_caught_up = is_all;
        messages.last_mut().into_iter().for_each(|last| last.caught_up = is_all);
        Ok((messages, is_all))
    }

    fn gather(
        &mut self,
        reader: &Reader<'_>,
        interrupt: &Interrupt,
        last_tx: TxTime,
    ) -> Result<(Vec<WatchChangesResponse>, bool)> {
        let is_split = self.place.within.is_some();
        let mut commits = VecDeque::from_iter(self.current.take());
        let mut is_all = false;
        if let Some(current) = commits.front_mut() {
            // Its reason may have been erased since the last read.
            current.attribution = reader.attributions([current.tx])?.pop().unwrap_or_default();
        } else {
            let after = TxTime(self.place.tx.0 - i64::from(is_split));
            (commits, is_all) = reader.commits_after(after, COMMITS_PER_READ, SLOTS_PER_READ)?;
        }

        let (mut out, mut heads) = (Outgoing::default(), HashMap::default());
        while let Some(commit) = commits.pop_front() {
            let from = self.place.within.filter(|_| commit.tx == self.place.tx);
            let has_begun = from.is_some();
            out.open.erased_ids.extend(commit.erased.iter().filter(|_| !has_begun).map(|id| id.text()));
            let within =
                self.take_commit(reader, interrupt, (&commit, &commits), from, &mut heads, &mut out)?;
            self.place = Place { tx: commit.tx, within };
            let message = std::mem::take(&mut out.open);
            // A commit that was begun is always closed, even if the rest of it is filtered out or erased.
            if message != WatchChangesResponse::default() || has_begun && within.is_none() {
                let Attribution { actor, reason, credential } = commit.attribution.clone();
                out.bytes += actor.len() + reason.len();
                out.messages.push(self.addressed(WatchChangesResponse {
                    actor,
                    reason,
                    credential,
                    ..message
                }));
            }
            if within.is_some() || out.is_full() {
                self.current = within.map(|_| commit);
                return Ok((out.messages, false));
            }
        }
        // A restore or a deletion moves the last time on with no commit.
        if is_all && self.place.tx < last_tx {
            self.place = Place { tx: last_tx, within: None };
        }
        Ok((out.messages, is_all))
    }

    /// Gives where to go on, unless it has taken the rest of the commit.
    fn take_commit<'s>(
        &self,
        reader: &Reader<'s>,
        interrupt: &Interrupt,
        (commit, later): (&Logged, &VecDeque<Logged>),
        from: Option<(Slot, u64)>,
        heads: &mut HashMap<Slot, Option<Head<'s>>>,
        out: &mut Outgoing,
    ) -> Result<Option<(Slot, u64)>> {
        let (first_slot, first_number) = from.unwrap_or((Slot(0), 0));
        for slot in slots_from(&commit.slots, first_slot) {
            if out.is_full() {
                return Ok(Some((slot, 0)));
            }
            out.slots += 1;
            if !heads.contains_key(&slot) {
                interrupt.check()?;
                // Small commits share a round trip.
                let ahead = later.iter().flat_map(|later| slots_from(&later.slots, Slot(0)));
                let wanted: Vec<_> =
                    slots_from(&commit.slots, slot).chain(ahead).take(HEADS_AT_ONCE).collect();
                *heads = wanted.iter().map(|slot| (*slot, None)).collect();
                heads.extend(reader.heads(&wanted)?.into_iter().map(|head| (head.slot, Some(head))));
            }
            let Some(Some(head)) = heads.get(&slot) else { continue };
            let mut versions = match commit.erased.is_empty() {
                true => reader.written_at(head, commit.tx)?,
                false => reader.history(head, Position::FIRST, commit.tx, usize::MAX)?,
            };
            if !self.labels.is_empty() && !self.concerns(reader, head, &versions)? {
                continue;
            }
            versions.retain(|version| slot != first_slot || version.number >= first_number);
            for versions in versions.chunks(BODIES_AT_ONCE) {
                let piece = |version: &Version| Piece { span: version.span, version: *version };
                for row in
                    reader.rows(versions.iter().map(|version| (head.clone(), piece(version), commit.tx)))?
                {
                    if out.bytes >= BYTES_PER_READ {
                        return Ok(Some((slot, row.version.number)));
                    }
                    out.bytes += match slot.kind() {
                        Kind::Record => {
                            let mut record = render::record(&row, None, None)?;
                            render::attach_vectors(reader, [&row], std::slice::from_mut(&mut record))?;
                            push(&mut out.open.records, record)
                        }
                        Kind::Relationship => {
                            push(&mut out.open.relationships, render::relationship(&row, None, None)?)
                        }
                    };
                }
            }
        }
        Ok(None)
    }

    /// Whether one commit's versions of an id have a wanted label, or cover any version that has.
    fn concerns(&self, reader: &Reader<'_>, head: &Head<'_>, versions: &[Version]) -> Result<bool> {
        let has_label = |numbers: &[u64]| -> Result<bool> {
            for numbers in numbers.chunks(BATCH_ROWS) {
                for body in reader.bodies(numbers.iter().map(|number| (head, *number)))? {
                    let body = Body::decode(&body)?;
                    if self.labels.iter().any(|label| body.has_label(label)) {
                        return Ok(true);
                    }
                }
            }
            Ok(false)
        };
        if has_label(&Vec::from_iter(versions.iter().map(|version| version.number)))? {
            return Ok(true);
        }
        // A relationship never changes its type.
        if head.slot.kind() == Kind::Relationship || versions.first().is_none_or(|first| first.number == 0) {
            return Ok(false);
        }
        let mut covered = Vec::new();
        for version in versions.iter().filter(|version| version.span.start < version.span.end) {
            let before = reader.timeline(head, version.span, Known::at(TxTime(version.tx.0 - 1)))?;
            covered.extend(
                before.iter().filter(|piece| !piece.version.deleted).map(|piece| piece.version.number),
            );
        }
        covered.sort_unstable();
        covered.dedup();
        has_label(&covered)
    }

    fn addressed(&self, message: WatchChangesResponse) -> WatchChangesResponse {
        let Place { tx, within } = self.place;
        let position = self.place.seal(&self.owner, self.salvaged_at);
        WatchChangesResponse { tx_time: time::to_wire(tx.0).0, position, more: within.is_some(), ..message }
    }
}

impl Outgoing {
    fn is_full(&self) -> bool {
        self.bytes >= BYTES_PER_READ || self.slots >= SLOTS_PER_READ
    }
}

/// Gives the bytes that the message adds.
fn push<M: prost::Message>(list: &mut Vec<M>, message: M) -> usize {
    let bytes = render::listed_bytes(&message);
    list.push(message);
    bytes
}

fn slots_from(slots: &RoaringTreemap, first: Slot) -> impl Iterator<Item = Slot> {
    let mut slots = slots.iter();
    slots.advance_to(first.0);
    slots.map(Slot)
}

impl Place {
    /// The checksum only catches mistakes. A forged position reads nothing that its caller could not.
    fn seal(self, owner: &str, salvaged_at: Option<TxTime>) -> String {
        let mut bytes = Vec::new();
        let within = self.within.into_iter().flat_map(|(slot, number)| [slot.0, number]);
        [self.tx.0.cast_unsigned()]
            .into_iter()
            .chain(within)
            .chain(salvaged_at.map(|time| time.0.cast_unsigned()))
            .for_each(|number| put_varint(&mut bytes, number));
        bytes.extend(crc32fast::hash(&[owner.as_bytes(), &bytes].concat()).to_be_bytes());
        // With a letter in front, it never looks like a flag on a command line.
        format!("q{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    fn open(owner: &str, text: &str) -> Option<(Self, Origin, Option<TxTime>)> {
        let (origin, encoded) = match text.split_at_checked(1)? {
            ("p", encoded) => (Origin::Unlogged, encoded),
            ("q", encoded) => (Origin::Logged, encoded),
            _ => return None,
        };
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let mut decoder = Decoder(bytes.split_last_chunk::<4>()?.0);
        let tx = TxTime(time::from_wire(decoder.varint().ok()?, 0).ok()?);
        let rest = Vec::from_iter(std::iter::from_fn(|| decoder.varint().ok()));
        let (within, salvaged_at) = rest.as_chunks();
        let place = Self { tx, within: within.first().map(|[slot, number]| (Slot(*slot), *number)) };
        let salvaged_at = salvaged_at.first().map(|micros| TxTime(micros.cast_signed()));
        (place.seal(owner, salvaged_at)[1..] == *encoded).then_some((place, origin, salvaged_at))
    }
}
