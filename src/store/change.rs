//! One put or delete, and the one way it is laid out: in a transaction, in a run and in the log.
//!
//! `key length: u16 | value length + 1, or 0 for a delete: u32 | key | value`, little-endian.

use std::cmp::Ordering;

/// A key with its new value, or with `None` if it is deleted.
pub type Change<'a> = (&'a [u8], Option<&'a [u8]>);

const HEADER_BYTES: usize = 6;

#[inline]
pub fn encode(out: &mut Vec<u8>, (key, value): Change<'_>) {
    let marker = value.map_or(0, |value| value.len() as u32 + 1);
    out.extend_from_slice(&(key.len() as u16).to_le_bytes());
    out.extend_from_slice(&marker.to_le_bytes());
    out.extend_from_slice(key);
    out.extend_from_slice(value.unwrap_or_default());
}

/// The change that `bytes` start with.
#[inline]
pub fn decode(bytes: &[u8]) -> Option<Change<'_>> {
    let (key_length, rest) = bytes.split_first_chunk()?;
    let (marker, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*key_length).into())?;
    match u32::from_le_bytes(*marker).checked_sub(1) {
        Some(length) => Some((key, Some(rest.get(..length as usize)?))),
        None => Some((key, None)),
    }
}

/// For bytes that this process has encoded or checked.
#[inline]
pub fn at(bytes: &[u8], start: usize) -> Change<'_> {
    decode(&bytes[start..]).expect("a whole change starts here")
}

#[inline]
pub fn encoded_length((key, value): Change<'_>) -> usize {
    HEADER_BYTES + key.len() + value.map_or(0, <[u8]>::len)
}

/// Each change with its offset, up to the end of `bytes` or the first that is cut short.
pub fn all(bytes: &[u8]) -> impl Iterator<Item = (usize, Change<'_>)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (start, change) = (next, decode(&bytes[next..])?);
        next += encoded_length(change);
        Some((start, change))
    })
}

/// The order of byte strings. Keys are so short that this beats a call to `memcmp`.
#[inline]
pub fn compare_keys(mut a: &[u8], mut b: &[u8]) -> Ordering {
    while let (Some((a_word, a_rest)), Some((b_word, b_rest))) =
        (a.split_first_chunk(), b.split_first_chunk())
    {
        if a_word != b_word {
            return u64::from_be_bytes(*a_word).cmp(&u64::from_be_bytes(*b_word));
        }
        (a, b) = (a_rest, b_rest);
    }
    a.iter().cmp(b)
}
