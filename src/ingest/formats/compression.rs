//! Files that were compressed with gzip or zstd.
//!
//! They are unpacked as they arrive, and only what was inside is stored. So limits and quotas count the unpacked bytes,
//! a reload is stored as a difference from the last, and no reader or worker needs to know.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use zstd::stream::raw::{self, InBuffer, Operation, OutBuffer};

/// This much of a file tells whether it is compressed.
pub const MAGIC_BYTES: usize = 4;
const EXTENSIONS: [&str; 4] = ["gz", "gzip", "zst", "zstd"];

/// The name of what is inside: `staff.csv` for `staff.csv.gz`.
pub fn unpacked_name(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((inner, last)) if EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(last)) => inner,
        _ => name,
    }
}

/// Unpacks in small steps, since a few bytes can stand for gigabytes.
pub struct Unpacker {
    decoder: Decoder,
    /// What is still to be unpacked. Give it more once it is empty.
    pub packed: Bytes,
}

enum Decoder {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Zstd { decoder: raw::Decoder<'static>, is_between_frames: bool },
}

impl Unpacker {
    pub fn gzip() -> Self {
        Self { decoder: Decoder::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))), packed: Bytes::new() }
    }

    /// `None` if a file that starts so is not compressed.
    pub fn for_opening(opening: &[u8]) -> io::Result<Option<Self>> {
        Ok(match opening {
            [0x1f, 0x8b, 0x08, ..] => Some(Self::gzip()),
            // The second starts a frame to be skipped, which `pzstd` writes first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let decoder = Decoder::Zstd { decoder: raw::Decoder::new()?, is_between_frames: false };
                Some(Self { decoder, packed: Bytes::new() })
            }
            _ => None,
        })
    }

    /// Stops once it has about `enough_bytes`.
    pub fn unpack_some(&mut self, enough_bytes: usize) -> io::Result<Vec<u8>> {
        match &mut self.decoder {
            Decoder::Gzip(decoder) => {
                while !self.packed.is_empty() && decoder.get_ref().len() < enough_bytes {
                    match decoder.write(&self.packed)? {
                        0 => return Err(io::ErrorKind::InvalidData.into()),
                        taken => self.packed.advance(taken),
                    }
                }
                Ok(std::mem::take(decoder.get_mut()))
            }
            Decoder::Zstd { decoder, is_between_frames } => {
                let mut unpacked = Vec::with_capacity(enough_bytes);
                let (mut input, mut output) =
                    (InBuffer::around(&self.packed), OutBuffer::around(&mut unpacked));
                while input.pos() < self.packed.len() && output.pos() < enough_bytes {
                    *is_between_frames = decoder.run(&mut input, &mut output)? == 0;
                }
                let taken = input.pos();
                self.packed.advance(taken);
                Ok(unpacked)
            }
        }
    }

    /// Gives the last bytes. Only this shows that the file was not cut off.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self.decoder {
            Decoder::Gzip(decoder) => decoder.finish(),
            Decoder::Zstd { is_between_frames: true, .. } => Ok(Vec::new()),
            Decoder::Zstd { .. } => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}
