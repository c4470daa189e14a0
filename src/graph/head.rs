//! The one entry that answers most reads of an id.
//!
//! A head holds the times of the id's latest versions, newest first (its *tail*), and the body of the
//! last. Earlier bodies have keys of their own, and earlier times move to the archive.

use std::borrow::Cow;

use super::codec::{Decoder, put_i64, put_sized, put_varint};
use super::{Id, Kind, Slot};
use crate::error::Result;
use crate::store::Value;
use crate::time::TxTime;

/// One end of a relationship.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub id: Id,
    pub slot: Slot,
}

/// A relationship's `from` and `to`.
pub type Ends = [End; 2];

#[derive(Clone, Debug)]
pub struct Head<'s> {
    pub slot: Slot,
    /// How many versions there are, unpublished ones included.
    pub count: u64,
    pub(super) archive: Archived,
    bytes: Value<'s>,
    tail_start: u32,
    body_start: u32,
}

/// How much of an id's history has left its head.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Archived {
    pub count: u64,
    pub last_tx: TxTime,
}

impl<'s> Head<'s> {
    #[inline(always)]
    pub(super) fn decode(slot: Slot, bytes: Value<'s>) -> Result<Self> {
        let mut decoder = Decoder(&bytes);
        decoder.bytes(16)?;
        if slot.kind() == Kind::Relationship {
            decode_ends(&mut decoder)?;
        }
        let count = decoder.varint()?;
        let archive = match decoder.varint()? {
            0 => Archived::default(),
            count => Archived { count, last_tx: TxTime(decoder.i64()?) },
        };
        let tail_length = decoder.sized()?.len() as u32;
        let body_start = (bytes.len() - decoder.0.len()) as u32;
        Ok(Self { slot, count, archive, bytes, tail_start: body_start - tail_length, body_start })
    }

    pub(super) fn encode(
        out: &mut Vec<u8>,
        id: Id,
        ends: Option<Ends>,
        count: u64,
        archive: Archived,
        tail: &[u8],
        last_body: &[u8],
    ) {
        out.extend_from_slice(id.as_bytes());
        for end in ends.into_iter().flatten() {
            out.extend_from_slice(end.id.as_bytes());
            end.slot.encode(out);
        }
        put_varint(out, count);
        put_varint(out, archive.count);
        if archive.count > 0 {
            put_i64(out, archive.last_tx.0);
        }
        put_sized(out, tail);
        out.extend_from_slice(last_body);
    }

    pub fn id(&self) -> Id {
        Id::from_bytes(self.bytes.first_chunk().copied().unwrap_or_default())
    }

    /// `None` for a record.
    pub fn ends(&self) -> Option<Ends> {
        (self.slot.kind() == Kind::Relationship).then(|| decode_ends(&mut Decoder(&self.bytes[16..])).ok())?
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(super) fn tail(&self) -> &[u8] {
        &self.bytes[self.tail_start as usize..self.body_start as usize]
    }

    #[inline]
    pub(super) fn last_body(&self) -> &[u8] {
        &self.bytes[self.body_start as usize..]
    }

    /// The last body, for as long as the snapshot lives.
    pub(super) fn detach_last_body(&self) -> Value<'s> {
        match self.bytes {
            Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[self.body_start as usize..]),
            Cow::Owned(_) => Cow::Owned(self.last_body().to_vec()),
        }
    }
}

fn decode_ends(decoder: &mut Decoder<'_>) -> Result<Ends> {
    let mut end =
        || Ok::<_, crate::Error>(End { id: Id::from_bytes(decoder.array()?), slot: Slot::decode(decoder)? });
    Ok([end()?, end()?])
}
