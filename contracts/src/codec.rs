//! The server's codec. Unlike prost's own, it blames a malformed request on the caller, and it bounds the
//! memory that decoding takes: an empty list entry is two bytes on the wire but a whole struct in memory,
//! so a limit on bytes alone would let a request of megabytes grow to gigabytes.

use std::marker::PhantomData;

use prost::bytes::Buf;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use crate::describe::{Body, Declaration, Kind};
use crate::{Reason, Rpc};

/// Over all of a request's lists, numbers aside. Well above what the limits on writes and labels allow.
pub const MAX_LIST_ENTRIES: usize = 500_000;
const SMALLEST_ENTRY_BYTES: usize = 2;

#[derive(Default)]
pub struct ServerCodec<R>(PhantomData<R>);

impl<R: Rpc> Codec for ServerCodec<R> {
    type Encode = R::Response;
    type Decode = R;
    type Encoder = ProstEncoder<R::Response>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<R: Rpc> Decoder for ServerCodec<R> {
    type Item = R;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<R>, Status> {
        if buffer.remaining() > MAX_LIST_ENTRIES * SMALLEST_ENTRY_BYTES {
            // tonic hands over a message in one piece.
            let entries = list_entries(R::declaration(), buffer.chunk())
                .ok_or_else(|| Reason::InputInvalid.status("the request is not valid protobuf"))?;
            if entries > MAX_LIST_ENTRIES {
                let message =
                    format!("the request's lists hold {entries} entries; the limit is {MAX_LIST_ENTRIES}");
                return Err(Reason::LimitExceeded.status(message));
            }
        }
        R::decode(buffer).map(Some).map_err(|error| Reason::InputInvalid.status(error.to_string()))
    }
}

/// Counts without allocating. No request type contains itself, so the recursion is shallow.
fn list_entries(declaration: &Declaration, mut encoded: &[u8]) -> Option<usize> {
    let Body::Message { fields, .. } = declaration.body else { return Some(0) };
    let mut entries = 0;
    while !encoded.is_empty() {
        let (number, wire_type) = decode_key(&mut encoded).ok()?;
        match fields.iter().find(|field| field.number == number) {
            Some(field) if wire_type == WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(&mut encoded).ok()?).ok()?;
                let content = encoded.split_off(..length)?;
                entries += usize::from(field.label == "repeated");
                if let Kind::Declared(inner) = field.kind {
                    entries += list_entries(inner(), content)?;
                }
            }
            _ => skip_field(wire_type, number, &mut encoded, DecodeContext::default()).ok()?,
        }
    }
    Some(entries)
}
