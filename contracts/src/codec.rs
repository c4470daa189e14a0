//! The codecs of both ends.
//!
//! The server's, unlike prost's own, blames a malformed request on the caller, and bounds the memory that
//! decoding takes: an empty list entry is two bytes on the wire but a whole struct in memory, so a limit
//! on bytes alone would let a request of megabytes grow to gigabytes.
//!
//! Both work on plain memory. Going through tonic's buffers a byte at a time is several times slower.

use std::marker::PhantomData;

use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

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
    type Encoder = Plain<R::Response>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        Plain(PhantomData)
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
        decode(buffer).map_err(|error| Reason::InputInvalid.status(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

#[derive(Default)]
pub struct ClientCodec<R>(PhantomData<R>);

impl<R: Rpc> Codec for ClientCodec<R> {
    type Encode = R;
    type Decode = R::Response;
    type Encoder = Plain<R>;
    type Decoder = Plain<R::Response>;

    fn encoder(&mut self) -> Self::Encoder {
        Plain(PhantomData)
    }

    fn decoder(&mut self) -> Self::Decoder {
        Plain(PhantomData)
    }
}

/// Protobuf, with no checks of our own.
pub struct Plain<M>(PhantomData<M>);

impl<M: Message> Encoder for Plain<M> {
    type Item = M;
    type Error = Status;

    fn encode(&mut self, message: M, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        let length = message.encoded_len();
        buffer.reserve(length);
        // SAFETY: encoding writes only initialized bytes, and the buffer advances over just those.
        #[allow(unsafe_code)]
        unsafe {
            let mut rest = &mut buffer.chunk_mut().as_uninit_slice_mut()[..length];
            message.encode_raw(&mut rest);
            let written = length - rest.len();
            buffer.advance_mut(written);
        }
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

impl<M: Message + Default> Decoder for Plain<M> {
    type Item = M;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<M>, Status> {
        decode(buffer).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

fn decode<M: Message + Default>(buffer: &mut DecodeBuf<'_>) -> Result<Option<M>, DecodeError> {
    M::decode(buffer.copy_to_bytes(buffer.remaining())).map(Some)
}

/// Each call allocates its buffers. Most messages are small, and a large one grows its buffer at once.
fn small_buffers() -> BufferSettings {
    BufferSettings::new(1 << 10, 32 << 10)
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
