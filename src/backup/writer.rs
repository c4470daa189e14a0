//! Writes frames: a kind, a length, a payload, and a checksum of everything in the file so far. So a frame
//! that is changed, lost, repeated or moved is noticed.

use super::{BATCH_BYTES, END, ENTRIES, HEADER, Header, LEFT_OUT, MAGIC, MOST_FRAME_BYTES, SECTION, Section};
use crate::error::{Error, Result};
use crate::graph::codec::{pack, put_sized};
use crate::interrupt::Interrupt;
use crate::store::{Store, every_entry};

/// Collects the file's bytes, for its owner to take.
pub struct Writer {
    checksum: crc32fast::Hasher,
    out: Vec<u8>,
}

impl Writer {
    pub fn new(header: &Header) -> Result<Self> {
        let mut writer = Self { checksum: crc32fast::Hasher::new(), out: MAGIC.to_vec() };
        writer.frame(HEADER, &pack(header)?).map(|()| writer)
    }

    /// Copies one space, handing the bytes to `take` as they come.
    pub fn section(
        &mut self,
        section: &Section,
        store: &dyn Store,
        interrupt: &Interrupt,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.frame(SECTION, &pack(section)?)?;
        let snapshot = store.snapshot(section.space)?;
        let (mut batch, mut entries) = (Vec::new(), every_entry(&*snapshot)?.peekable());
        while let Some((key, value)) = entries.next().transpose()? {
            put_sized(&mut batch, &key);
            put_sized(&mut batch, &value);
            if batch.len() >= BATCH_BYTES || entries.peek().is_none() {
                interrupt.check()?;
                Error::check_limit("the size in bytes of a stored entry", batch.len(), MOST_FRAME_BYTES / 2)?;
                self.frame(ENTRIES, &lz4_flex::block::compress_prepend_size(&batch))?;
                batch.clear();
                take(&std::mem::take(&mut self.out))?;
            }
        }
        take(&std::mem::take(&mut self.out))
    }

    /// Takes back a section that failed. The bytes come with the next ones.
    pub fn leave_out(&mut self) -> Result<()> {
        self.frame(LEFT_OUT, &[])
    }

    /// The file's last bytes.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.frame(END, &[]).map(|()| self.out)
    }

    fn frame(&mut self, kind: u8, payload: &[u8]) -> Result<()> {
        let start = self.out.len();
        self.out.push(kind);
        self.out.extend(u32::try_from(payload.len()).map_err(Error::internal)?.to_be_bytes());
        self.out.extend_from_slice(payload);
        self.checksum.update(&self.out[start..]);
        self.out.extend(self.checksum.clone().finalize().to_be_bytes());
        Ok(())
    }
}
