//! Reads a request from JSON, and from the text of a URL or header.
//!
//! Each value is appended as the protobuf field that it stands for, so the parts of one request may come from
//! anywhere and in any order. Only a value's type is checked here; what it means is the engine's to judge.

use prost::Message;
use prost::encoding::{self, WireType, encode_key, encode_varint};
use serde_json::Value;
use telha_contracts::MAX_LIST_ENTRIES;

use super::{Kind, Member, Shape};
use crate::error::{Error, Result};
use crate::json::fields::{self, Fields, Raw, expected, micros};
use crate::{limits, time};

#[derive(Default)]
pub struct Reader {
    encoded: Vec<u8>,
    list_entries: usize,
}

impl Reader {
    pub fn object(&mut self, shape: &Shape, json: &[u8], what: &str) -> Result<()> {
        fields::whole(json, what).and_then(|object| self.members(shape, object)).map_err(Error::at_root)
    }

    /// From an object whose keys the caller has checked. It may have more than the shape's.
    pub fn message<M: Message + Default>(shape: &Shape, fields: &Fields<'_>) -> Result<M> {
        let mut reader = Self::default();
        reader.known_members(shape, fields)?;
        reader.finish()
    }

    /// A value that came as plain text, where a string needs no quotes.
    pub fn text(&mut self, member: &Member, text: &str) -> Result<()> {
        match member.kind {
            Kind::Text | Kind::Json => self.bytes(member, text.as_bytes()),
            _ => {
                let json = literal(text).to_string();
                return self.value(member, fields::whole(json.as_bytes(), member.key)?);
            }
        }
        Ok(())
    }

    /// A span whose bounds came as plain text.
    pub fn span(&mut self, member: &Member, start: Option<&str>, end: Option<&str>) -> Result<()> {
        let bound = |text: Option<&str>| text.map(|text| time::parse_json(&literal(text))).transpose();
        self.interval(member, bound(start)?, bound(end)?);
        Ok(())
    }

    pub fn bytes(&mut self, member: &Member, bytes: &[u8]) {
        encode_key(member.number, WireType::LengthDelimited, &mut self.encoded);
        encode_varint(bytes.len() as u64, &mut self.encoded);
        self.encoded.extend_from_slice(bytes);
    }

    pub fn finish<M: Message + Default>(self) -> Result<M> {
        M::decode(&*self.encoded).map_err(Error::internal)
    }

    fn members(&mut self, shape: &Shape, object: Raw<'_>) -> Result<()> {
        self.known_members(shape, &Fields::of(object, &shape.keys)?)
    }

    fn known_members(&mut self, shape: &Shape, fields: &Fields<'_>) -> Result<()> {
        for member in &shape.members {
            if member.is_required && !member.excused_by.is_some_and(|other| fields.has(other)) {
                fields.required(member.key, |_| Ok(()))?;
            }
            if member.is_list {
                fields.list(member.key, limits::WRITES_PER_CALL, |element| {
                    self.count_entries(1).and_then(|()| self.value(member, element))
                })?;
            } else {
                fields.optional(member.key, |value| self.value(member, value))?;
            }
        }
        Ok(())
    }

    fn count_entries(&mut self, more: usize) -> Result<()> {
        self.list_entries += more;
        Error::check_limit("the number of list entries so far", self.list_entries, MAX_LIST_ENTRIES)
    }

    fn value(&mut self, member: &Member, value: Raw<'_>) -> Result<()> {
        let number = member.number;
        match &member.kind {
            Kind::Text => self.bytes(member, fields::string(value)?.as_bytes()),
            Kind::Json => self.bytes(member, value.get().as_bytes()),
            Kind::Flag => self.varint(number, fields::flag(value)?.into()),
            Kind::Count { max: u64::MAX } => self.varint(number, fields::count(value)?),
            Kind::Count { .. } => self.varint(number, fields::count::<u32>(value)?.into()),
            Kind::Double => encoding::double::encode(number, &fraction(value)?, &mut self.encoded),
            Kind::Vectors => {
                let vectors = fields::vectors(value)?;
                self.count_entries(vectors.len())?;
                encoding::message::encode_repeated(number, &vectors, &mut self.encoded);
            }
            Kind::Time { before_epoch } => {
                let (since, before) = time::to_wire(micros(value)?);
                self.varint(number, since);
                if before != 0 {
                    self.varint(before_epoch.ok_or_else(|| expected("a time since 1970"))?, before);
                }
            }
            Kind::Span => {
                let bounds = Fields::of(value, &["start", "end"])?;
                self.interval(member, bounds.optional("start", micros)?, bounds.optional("end", micros)?);
            }
            Kind::Choice(choices) => {
                self.varint(number, fields::choice(value, choices)?.unsigned_abs().into())
            }
            Kind::Message(shape) => {
                let outer = std::mem::take(&mut self.encoded);
                self.members(shape, value)?;
                let inner = std::mem::replace(&mut self.encoded, outer);
                self.bytes(member, &inner);
            }
        }
        Ok(())
    }

    fn interval(&mut self, member: &Member, start: Option<i64>, end: Option<i64>) {
        encoding::message::encode(member.number, &time::interval(start, end), &mut self.encoded);
    }

    fn varint(&mut self, number: u32, value: u64) {
        encoding::uint64::encode(number, &value, &mut self.encoded);
    }
}

/// The JSON value that a piece of a URL stands for: a number, true or false, or else a string.
pub fn literal(text: &str) -> Value {
    text.parse()
        .ok()
        .filter(|value: &Value| value.is_number() || value.is_boolean())
        .unwrap_or_else(|| text.into())
}

fn fraction(value: Raw<'_>) -> Result<f64> {
    value.get().parse().map_err(|_| expected("a number"))
}
