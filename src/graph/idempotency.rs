//! Makes a repeated call harmless: a keyed commit stores its outcome, and a repeat gets that back.
//!
//! Entries lie under the day of their commit, so the expired ones are a range that later commits clear.

use sha2::{Digest, Sha256};
use telha_contracts::Reason;

use super::codec::{Decoder, Key, put_i64, put_varint};
use super::{Id, Reader, Updated, tag};
use crate::error::{Error, Result};
use crate::store::{Entry, Scan, Transaction};
use crate::time::{DAY_MICROS, TxTime, ValidTime};

/// One keyed commit in this many clears expired entries, four times as many as were added meanwhile.
const CLEARING_INTERVAL: u8 = 64;

/// What a write call answers. It holds no content, so erasure has nothing to remove from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub tx: TxTime,
    pub record_ids: Vec<Id>,
    pub relationship_ids: Vec<Id>,
    pub updated: Updated,
}

/// Digests of a caller's key and of the request that it came with.
#[derive(Clone, Copy, Debug)]
pub struct Idempotency {
    key: [u8; 16],
    request: [u8; 16],
}

impl Idempotency {
    /// `None` for an empty key.
    pub fn new(key: &str, method: &str, request: &impl prost::Message) -> Option<Self> {
        let short = |digest: Sha256| digest.finalize().first_chunk().copied().unwrap_or_default();
        (!key.is_empty()).then(|| Self {
            key: short(Sha256::new_with_prefix(key)),
            request: short(Sha256::new_with_prefix(method).chain_update(request.encode_to_vec())),
        })
    }

    /// The outcome of a commit under this key in the day before `now`.
    pub fn recall(&self, reader: &Reader<'_>, now: TxTime) -> Result<Option<Outcome>> {
        let stored = reader.get_many(&[self.entry_key(now), self.entry_key(TxTime(now.0 - DAY_MICROS))])?;
        let Some(stored) = stored.into_iter().flatten().next() else { return Ok(None) };
        let mut decoder = Decoder(&stored);
        let (request, tx, updated_at) = (decoder.array()?, TxTime(decoder.i64()?), ValidTime(decoder.i64()?));
        if now.0 - tx.0 > DAY_MICROS {
            return Ok(None);
        }
        if request != self.request {
            return Err(Error::new(
                Reason::IdempotencyMismatch,
                "this idempotency key was used for a different request",
            )
            .guidance("Use a new key for each request, and the same key only to retry it."));
        }
        let mut ids =
            || (0..decoder.varint()?).map(|_| decoder.array().map(Id::from_bytes)).collect::<Result<_>>();
        let (record_ids, relationship_ids) = (ids()?, ids()?);
        Ok(Some(Outcome {
            tx,
            record_ids,
            relationship_ids,
            updated: Updated::decode(decoder, updated_at, tx)?,
        }))
    }

    pub fn remember(&self, transaction: &mut Transaction<'_>, outcome: &Outcome) -> Result<()> {
        let mut out = self.request.to_vec();
        put_i64(&mut out, outcome.tx.0);
        put_i64(&mut out, outcome.updated.shows_at(0, outcome.tx).0);
        for ids in [&outcome.record_ids, &outcome.relationship_ids] {
            put_varint(&mut out, ids.len() as u64);
            ids.iter().for_each(|id| out.extend_from_slice(id.as_bytes()));
        }
        outcome.updated.encode(&mut out);
        transaction.put(&self.entry_key(outcome.tx), &out);

        if self.request[0].is_multiple_of(CLEARING_INTERVAL) {
            let expired = Scan::range([tag::IDEMPOTENCY], day(TxTime(outcome.tx.0 - DAY_MICROS)));
            for entry in transaction.base().scan(expired.limit(4 * usize::from(CLEARING_INTERVAL))) {
                transaction.delete(&entry?.0);
            }
        }
        Ok(())
    }

    fn entry_key(&self, tx: TxTime) -> Key {
        day(tx).bytes(&self.key)
    }
}

/// Gives an entry's outcome the time that its commit has been moved to.
pub(super) fn move_entry(
    transaction: &mut Transaction<'_>,
    (key, stored): &Entry<'_>,
    moved: impl Fn(TxTime) -> TxTime,
) -> Result<()> {
    let mut decoder = Decoder(stored);
    let (request, tx, updated_at) = (decoder.array::<16>()?, TxTime(decoder.i64()?), decoder.i64()?);
    let new_tx = moved(tx);
    if new_tx != tx {
        let mut out = request.to_vec();
        put_i64(&mut out, new_tx.0);
        put_i64(&mut out, if updated_at == tx.0 { new_tx.0 } else { updated_at });
        out.extend_from_slice(decoder.0);
        transaction.delete(key);
        transaction.put(&day(new_tx).bytes(key.get(day(tx).len()..).unwrap_or_default()), &out);
    }
    Ok(())
}

pub(super) fn day(tx: TxTime) -> Key {
    Key::new(tag::IDEMPOTENCY).u32((tx.0.max(0) / DAY_MICROS) as u32)
}
