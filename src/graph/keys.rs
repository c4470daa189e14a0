//! The layout of a tenant's graph. `docs/architecture.md` says what each key holds.

use super::codec::Key;
use super::slot::Direction;
use super::{Id, Kind, LabelId, Slot, tag};
use crate::time::{TxTime, ValidTime};

pub fn state() -> Key {
    Key::new(tag::STATE)
}

pub fn label(kind: Kind, name: &str) -> Key {
    Key::new(tag::LABEL).u8(u8::from(kind == Kind::Relationship)).bytes(name.as_bytes())
}

#[inline]
pub fn id(id: Id) -> Key {
    Key::new(tag::ID).bytes(id.as_bytes())
}

/// Takes the kind apart from the slot, since the end of a range may lie in the other kind's slots.
#[inline]
pub fn head(kind: Kind, slot: Slot) -> Key {
    Key::new(if kind == Kind::Record { tag::RECORD_HEAD } else { tag::RELATIONSHIP_HEAD }).u64(slot.0)
}

#[inline]
pub fn body(slot: Slot, number: u64) -> Key {
    // The count of bytes comes first, so that the short form still sorts.
    let skipped = number.leading_zeros() as usize / 8;
    Key::new(tag::BODY).u64(slot.0).u8(8 - skipped as u8).bytes(&number.to_be_bytes()[skipped..])
}

pub fn archives(slot: Slot) -> Key {
    Key::new(tag::ARCHIVE).u64(slot.0)
}

pub fn archive(slot: Slot, first_tx: TxTime, first_number: u64) -> Key {
    archives(slot).i64(first_tx.0).u64(first_number)
}

pub fn segments(slot: Slot) -> Key {
    Key::new(tag::SEGMENT).u64(slot.0)
}

pub fn segment(slot: Slot, end: ValidTime) -> Key {
    segments(slot).i64(end.0)
}

pub fn adjacency(record: Slot, direction: Direction, relationship: Slot) -> Key {
    Key::new(tag::ADJACENCY).u64(record.0).u8(u8::from(direction == Direction::In)).u64(relationship.0)
}

pub fn member(label: LabelId, slot: Slot) -> Key {
    Key::new(tag::MEMBER).u32(label.0).u64(slot.0)
}

pub fn log(tx: TxTime) -> Key {
    Key::new(tag::LOG).i64(tx.0)
}

pub fn erased(tx: TxTime) -> Key {
    Key::new(tag::ERASED).i64(tx.0)
}

pub fn reason_mentions(id: Id) -> Key {
    Key::new(tag::REASON_MENTION).bytes(id.as_bytes())
}

pub fn unswept(slot: Slot) -> Key {
    Key::new(tag::UNSWEPT).u64(slot.0)
}

pub fn boundary(axis: u8, micros: i64, serial: u64) -> Key {
    Key::new(tag::BOUNDARY).u8(axis).i64(micros).u64(serial)
}

pub fn vectors(slot: Slot) -> Key {
    Key::new(tag::VECTOR).u64(slot.0)
}

pub fn vector_name(name: &str) -> Key {
    Key::new(tag::VECTOR_NAME).bytes(name.as_bytes())
}

pub fn vector_holders(name_number: u32) -> Key {
    Key::new(tag::VECTOR_HOLDER).u32(name_number)
}
