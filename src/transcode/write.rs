//! Writes a reply as JSON, by walking its protobuf encoding beside its shape.

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde::Serialize;

use smallvec::SmallVec;
use telha_contracts::v1::{RecordVersion, RelationshipVersion};

use super::{Kind, Member, Shape};
use crate::error::{Error, Result};
use crate::json::{forms, write_string};
use crate::time;

/// A field's number, and its bytes without their key or length.
type Encoded<'a> = (u32, &'a [u8]);

/// What protobuf leaves out: no text, or any kind of zero.
const DEFAULT_NUMBER: &[u8] = &[0; 8];

impl Shape {
    /// A list is always there. An optional field that is absent, empty JSON and a time of zero are left out.
    pub fn json(&self, message: &impl Message) -> Result<Vec<u8>> {
        let encoded = message.encode_to_vec();
        let mut out = Vec::with_capacity(2 * encoded.len());
        self.write(&encoded, &mut out)?;
        Ok(out)
    }

    fn write(&self, encoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self.name {
            "RecordVersion" => forms::record(&decode::<RecordVersion>(encoded)?).write(out),
            "RelationshipVersion" => forms::relationship(&decode::<RelationshipVersion>(encoded)?).write(out),
            _ => self.write_members(encoded, out)?,
        }
        Ok(())
    }

    fn write_members(&self, encoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let fields = split(encoded).ok_or_else(damaged)?;
        out.push(b'{');
        for member in &self.members {
            let mut values =
                fields.iter().filter(|(number, _)| *number == member.number).map(|(_, bytes)| *bytes);
            if member.is_list {
                write_key(member, out);
                write_list(&member.kind, values, out)?;
            } else if let Kind::Time { before_epoch: Some(twin) } = member.kind
                && let Some(&(_, mut distance)) = fields.iter().find(|(number, _)| *number == twin)
            {
                let micros = time::from_wire(0, decode_varint(&mut distance).map_err(Error::internal)?)?;
                write_key(member, out);
                serialize(time::format_micros(micros), out)?;
            } else if let Some(mut value) = values.next().or_else(|| default(member)) {
                write_key(member, out);
                write_value(&member.kind, &mut value, out)?;
            }
        }
        out.push(b'}');
        Ok(())
    }
}

fn default(member: &Member) -> Option<&'static [u8]> {
    match member.kind {
        _ if member.is_optional => None,
        Kind::Text => Some(b""),
        Kind::Flag | Kind::Count { .. } | Kind::Double => Some(DEFAULT_NUMBER),
        Kind::Time { .. } | Kind::Span | Kind::Json | Kind::Vectors | Kind::Choice(_) | Kind::Message(_) => {
            None
        }
    }
}

fn write_key(member: &Member, out: &mut Vec<u8>) {
    separate(b'{', out);
    write_string(out, member.key);
    out.push(b':');
}

fn separate(opening: u8, out: &mut Vec<u8>) {
    if out.last() != Some(&opening) {
        out.push(b',');
    }
}

fn write_list<'a>(kind: &Kind, values: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) -> Result<()> {
    out.push(b'[');
    for mut value in values {
        // Numbers are packed, many to a field.
        loop {
            separate(b'[', out);
            write_value(kind, &mut value, out)?;
            if value.is_empty() {
                break;
            }
        }
    }
    out.push(b']');
    Ok(())
}

/// Takes one value off the front of `bytes`.
fn write_value(kind: &Kind, bytes: &mut &[u8], out: &mut Vec<u8>) -> Result<()> {
    let varint = |bytes: &mut &[u8]| decode_varint(bytes).map_err(Error::internal);
    match kind {
        Kind::Text => serialize(str::from_utf8(std::mem::take(bytes)).map_err(Error::internal)?, out),
        Kind::Flag => serialize(varint(bytes)? != 0, out),
        Kind::Count { .. } => serialize(varint(bytes)?, out),
        Kind::Double => serialize(f64::from_le_bytes(eight_bytes(bytes)?), out),
        Kind::Time { .. } => serialize(time::format_micros(time::from_wire(varint(bytes)?, 0)?), out),
        Kind::Span | Kind::Vectors => {
            Err(Error::internal("spans and vectors are written only within a version"))
        }
        Kind::Json => {
            out.extend_from_slice(std::mem::take(bytes));
            Ok(())
        }
        Kind::Choice(choices) => {
            let number = i32::try_from(varint(bytes)?).ok();
            serialize(choices.iter().find(|choice| Some(choice.1) == number).map(|choice| &choice.0), out)
        }
        Kind::Message(shape) => shape.write(std::mem::take(bytes), out),
    }
}

fn split(mut encoded: &[u8]) -> Option<SmallVec<[Encoded<'_>; 16]>> {
    let mut fields = SmallVec::new();
    while !encoded.is_empty() {
        let (number, wire_type) = decode_key(&mut encoded).ok()?;
        let length = match wire_type {
            WireType::Varint => encoded.iter().position(|byte| byte & 0x80 == 0)? + 1,
            WireType::LengthDelimited => decode_varint(&mut encoded).ok()?.try_into().ok()?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        fields.push((number, encoded.split_off(..length)?));
    }
    Some(fields)
}

fn eight_bytes(bytes: &mut &[u8]) -> Result<[u8; 8]> {
    bytes.split_off(..8).and_then(|taken| taken.try_into().ok()).ok_or_else(damaged)
}

fn decode<M: Message + Default>(encoded: &[u8]) -> Result<M> {
    M::decode(encoded).map_err(Error::internal)
}

fn serialize(value: impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(out, &value).map_err(Error::internal)
}

fn damaged() -> Error {
    Error::internal("a reply does not match its declaration")
}
