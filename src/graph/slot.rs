//! The small numbers that stand for names and ids inside keys.

use std::ops::Range;

use super::codec::{Decoder, put_varint};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Record,
    Relationship,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Record => "record",
            Self::Relationship => "relationship",
        }
    }

    /// Every slot of this kind.
    pub fn slots(self) -> Range<Slot> {
        match self {
            Self::Record => Slot(0)..Slot(RELATIONSHIP_BIT),
            Self::Relationship => Slot(RELATIONSHIP_BIT)..Slot(u64::MAX),
        }
    }
}

/// Which way a relationship points, as one of its ends sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

const COUNTER_BITS: u32 = 40;
const RELATIONSHIP_BIT: u64 = 1 << 63;
const LABEL_NUMBERS: u32 = (1 << 23) - 1;

/// The number of a label or a relationship type, with its kind in the top of 24 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelId(pub u32);

impl LabelId {
    pub(super) fn new(kind: Kind, number: u32) -> Result<Self> {
        Error::check_limit("the number of labels and types", number as usize + 1, LABEL_NUMBERS as usize)?;
        Ok(Self(kind.slots().start.home().0 | number))
    }

    pub(super) fn number(self) -> u32 {
        self.0 & LABEL_NUMBERS
    }

    /// The slots of all that were first written under this label.
    pub fn slots(self) -> Range<Slot> {
        let first = |label: u32| Slot(u64::from(label) << COUNTER_BITS);
        first(self.0)..first(self.0 + 1)
    }
}

/// Where a record or relationship lives: its first label, then a counter. So the heads of one label
/// lie together in order of arrival, and scanning a label needs no index.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Slot(pub u64);

impl Slot {
    pub(super) fn new(home: LabelId, counter: u64) -> Result<Self> {
        Error::check_limit("the number of ids", counter as usize + 1, 1 << COUNTER_BITS)?;
        Ok(Self(home.slots().start.0 | counter))
    }

    pub fn kind(self) -> Kind {
        if self.0 & RELATIONSHIP_BIT == 0 { Kind::Record } else { Kind::Relationship }
    }

    pub fn home(self) -> LabelId {
        LabelId((self.0 >> COUNTER_BITS) as u32)
    }

    /// Its place among the tenant's ids, in order of arrival.
    pub fn counter(self) -> u64 {
        self.0 & ((1 << COUNTER_BITS) - 1)
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The short form for values.
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        put_varint(out, self.home().0.into());
        put_varint(out, self.counter());
    }

    #[inline]
    pub(super) fn decode(decoder: &mut Decoder<'_>) -> Result<Self> {
        Ok(Self(decoder.varint()? << COUNTER_BITS | decoder.varint()?))
    }
}

/// Appends ascending slots as the gaps between them.
pub(super) fn encode_slots(out: &mut Vec<u8>, slots: impl IntoIterator<Item = Slot>) {
    let mut previous = 0;
    for Slot(slot) in slots {
        put_varint(out, slot - previous);
        previous = slot;
    }
}

pub(super) fn decode_slots(mut decoder: Decoder<'_>, mut each: impl FnMut(Slot)) -> Result<()> {
    let mut slot = 0u64;
    while !decoder.is_empty() {
        slot = slot.wrapping_add(decoder.varint()?);
        each(Slot(slot));
    }
    Ok(())
}
