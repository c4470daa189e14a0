//! Reads a backup, and gives out nothing that its checksums do not cover.

use std::io::{self, BufReader, Read};

use telha_contracts::token::Tenant;

use super::{END, ENTRIES, HEADER, Header, LEFT_OUT, MAGIC, MOST_FRAME_BYTES, SECTION, Section};
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, unpack};
use crate::store::Space;

pub struct Reader<R> {
    file: R,
    checksum: crc32fast::Hasher,
    /// How much of the file has been read.
    pub offset: u64,
}

pub enum Item {
    Section(Section),
    Entries(Batch),
    /// The last section could not be read whole, and its entries do not count.
    LeftOut,
}

/// What a backup holds.
pub struct Contents {
    pub header: Header,
    pub tenants: Vec<(Space, Tenant)>,
    /// The tenants that could not be read when it was taken.
    pub left_out: Vec<Tenant>,
    pub has_events: bool,
    /// They were to be copied, and could not be read.
    pub lacks_events: bool,
}

/// Reads a backup to its end. `progress` is told how many bytes have been read.
pub fn check_backup(file: impl Read, progress: &mut dyn FnMut(u64)) -> Result<Contents> {
    let (mut reader, header) = Reader::open(BufReader::new(file))?;
    let (mut sections, mut left_out) = (Vec::new(), Vec::new());
    while let Some(item) = reader.next_item()? {
        match item {
            Item::Section(Section { space, tenant }) => {
                sections.push((space, tenant.map(|ids| Tenant::new(&ids.0, &ids.1)).transpose()?));
            }
            Item::Entries(batch) => batch.entries().try_for_each(|entry| entry.map(drop))?,
            Item::LeftOut => left_out.extend(sections.pop().map(|(_, tenant)| tenant)),
        }
        progress(reader.offset);
    }
    let has_events = sections.iter().any(|(_, tenant)| tenant.is_none());
    let tenants = sections.into_iter().filter_map(|(space, tenant)| Some((space, tenant?))).collect();
    let lacks_events = left_out.contains(&None);
    Ok(Contents {
        header,
        tenants,
        left_out: left_out.into_iter().flatten().collect(),
        has_events,
        lacks_events,
    })
}

/// Some entries of the last section.
pub struct Batch(Vec<u8>);

impl Batch {
    pub fn entries(&self) -> impl Iterator<Item = Result<(&[u8], &[u8])>> {
        let mut decoder = Decoder(&self.0);
        std::iter::from_fn(move || {
            (!decoder.is_empty()).then(|| decoder.sized().and_then(|key| Ok((key, decoder.sized()?))))
        })
    }
}

impl<R: Read> Reader<R> {
    pub fn open(file: R) -> Result<(Self, Header)> {
        let mut reader = Self { file, checksum: crc32fast::Hasher::new(), offset: 0 };
        if reader.read_up_to(MAGIC.len())? != MAGIC {
            return Err(Error::input("the file is not a backup that this version of Telha can read")
                .guidance(
                    "`telha backup FILE` makes one. If it was compressed or encrypted, undo that first.",
                ));
        }
        match reader.frame()? {
            (HEADER, payload) => Ok((reader, unpack(&payload)?)),
            _ => Err(reader.damaged("it has no header")),
        }
    }

    /// `None` at the end of a file that is whole.
    pub fn next_item(&mut self) -> Result<Option<Item>> {
        match self.frame()? {
            (SECTION, payload) => Ok(Some(Item::Section(unpack(&payload)?))),
            (ENTRIES, payload) => {
                let size = payload.first_chunk().map(|size| u32::from_le_bytes(*size) as usize);
                let batch = size.filter(|size| *size <= MOST_FRAME_BYTES);
                let batch = batch.and_then(|_| lz4_flex::block::decompress_size_prepended(&payload).ok());
                Ok(Some(Item::Entries(Batch(
                    batch.ok_or_else(|| self.damaged("a frame cannot be unpacked"))?,
                ))))
            }
            (LEFT_OUT, _) => Ok(Some(Item::LeftOut)),
            (END, _) if self.read_up_to(1)?.is_empty() => Ok(None),
            (END, _) => Err(self.damaged("something follows its end")),
            _ => Err(self.damaged("a frame is of no known kind")),
        }
    }

    fn frame(&mut self) -> Result<(u8, Vec<u8>)> {
        let opening = self.read(5)?;
        let length = Decoder(&opening[1..]).u32()? as usize;
        if length > MOST_FRAME_BYTES {
            return Err(self.damaged("a frame has an impossible length"));
        }
        let payload = self.read(length)?;
        self.checksum.update(&opening);
        self.checksum.update(&payload);
        if self.read(4)? != self.checksum.clone().finalize().to_be_bytes() {
            return Err(self.damaged("a checksum does not match"));
        }
        Ok((opening[0], payload))
    }

    fn read(&mut self, count: usize) -> Result<Vec<u8>> {
        let bytes = self.read_up_to(count)?;
        if bytes.len() < count { Err(self.damaged("it ends early")) } else { Ok(bytes) }
    }

    fn read_up_to(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count);
        let unreadable = |error: io::Error| Error::input(format!("cannot read the backup: {error}"));
        self.offset +=
            self.file.by_ref().take(count as u64).read_to_end(&mut bytes).map_err(unreadable)? as u64;
        Ok(bytes)
    }

    fn damaged(&self, fault: &str) -> Error {
        Error::input(format!("the backup is damaged before byte {}: {fault}", self.offset))
            .guidance("Copy the file again, or use another backup.")
    }
}
