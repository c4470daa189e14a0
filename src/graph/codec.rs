//! The pieces that keys and values are made of. Decoding never panics on short input.

use std::cmp::Ordering;

use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Error, Result};

/// A key under construction. Its parts sort in the order they are added.
#[derive(Clone)]
pub struct Key(Parts);

/// Unlike a `SmallVec`, this lets a key of fixed parts compile to a few stores.
#[derive(Clone)]
enum Parts {
    Short { bytes: [u8; SHORT_KEY_BYTES], length: usize },
    Long(Vec<u8>),
}

const SHORT_KEY_BYTES: usize = 40;

impl Key {
    #[inline(always)]
    pub fn new(tag: u8) -> Self {
        Self(Parts::Short { bytes: [0; SHORT_KEY_BYTES], length: 0 }).u8(tag)
    }

    /// Raw bytes: of a fixed length, or the key's last part.
    #[must_use]
    #[inline(always)]
    pub fn bytes(mut self, more: &[u8]) -> Self {
        match &mut self.0 {
            Parts::Short { bytes, length } if *length + more.len() <= SHORT_KEY_BYTES => {
                bytes[*length..][..more.len()].copy_from_slice(more);
                *length += more.len();
            }
            Parts::Short { bytes, length } => return Self(Parts::Long([&bytes[..*length], more].concat())),
            Parts::Long(bytes) => bytes.extend_from_slice(more),
        }
        self
    }

    #[must_use]
    #[inline(always)]
    pub fn u8(self, value: u8) -> Self {
        self.bytes(&[value])
    }

    #[must_use]
    #[inline(always)]
    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    #[must_use]
    #[inline(always)]
    pub fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    #[must_use]
    #[inline(always)]
    pub fn i64(self, value: i64) -> Self {
        self.u64(value.cast_unsigned() ^ SIGN_BIT)
    }
}

const SIGN_BIT: u64 = 1 << 63;

impl std::ops::Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Parts::Short { bytes, length } => &bytes[..*length],
            Parts::Long(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self[..] == other[..]
    }
}

impl Eq for Key {}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self[..].cmp(other)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, value: u64) {
    prost::encoding::encode_varint(value, out);
}

/// The difference of two numbers, in few bytes if it is small either way.
#[inline]
pub fn put_difference(out: &mut Vec<u8>, value: u64, from: u64) {
    let difference = value.wrapping_sub(from).cast_signed();
    put_varint(out, ((difference << 1) ^ (difference >> 63)).cast_unsigned());
}

/// Bytes behind their length.
pub fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// For values off the hot paths. Fields are named, so new ones can be added with a default.
pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(Error::internal)
}

/// Smaller and quicker than [`pack`]. Fields can be added only at the end, with a default.
pub fn pack_by_position(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut packed = Vec::with_capacity(512);
    rmp_serde::encode::write(&mut packed, value).map_err(Error::internal)?;
    Ok(packed)
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(damaged)
}

#[cold]
pub fn damaged(what: impl std::fmt::Display) -> Error {
    crate::store::StoreError::Damaged(what.to_string()).into()
}

/// Takes parts off the front of a key or value.
#[derive(Clone, Copy)]
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    /// Starts after the key's tag.
    pub fn key(key: &'a [u8]) -> Self {
        Self(key.get(1..).unwrap_or_default())
    }

    /// Starts at a key's last eight bytes.
    pub fn last_word(key: &'a [u8]) -> Self {
        Self(&key[key.len().saturating_sub(8)..])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| damaged("a value ends early"))
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(|| damaged("a value ends early"))?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// The inverse of [`Key::i64`].
    #[inline]
    pub fn i64(&mut self) -> Result<i64> {
        Ok((self.u64()? ^ SIGN_BIT).cast_signed())
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64> {
        match self.0 {
            [small @ ..0x80, rest @ ..] => {
                self.0 = rest;
                Ok(u64::from(*small))
            }
            [low, high @ ..0x80, rest @ ..] => {
                self.0 = rest;
                Ok(u64::from(low & 0x7F) | u64::from(*high) << 7)
            }
            _ => {
                let (value, rest) = long_varint(self.0)?;
                self.0 = rest;
                Ok(value)
            }
        }
    }

    /// The inverse of [`put_difference`].
    #[inline]
    pub fn difference(&mut self, from: u64) -> Result<u64> {
        let zigzag = self.varint()?;
        Ok(from.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
    }

    #[inline(always)]
    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let length = self.varint()?;
        self.bytes(length as usize)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        std::str::from_utf8(self.sized()?).map_err(damaged)
    }
}

/// Takes and gives the bytes by value, so that a decoder can stay in registers.
#[inline(never)]
fn long_varint(mut bytes: &[u8]) -> Result<(u64, &[u8])> {
    Ok((prost::encoding::decode_varint(&mut bytes).map_err(damaged)?, bytes))
}

/// The inverse of [`Decoder::i64`], for values.
pub fn put_i64(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(&(value.cast_unsigned() ^ SIGN_BIT).to_be_bytes());
}
