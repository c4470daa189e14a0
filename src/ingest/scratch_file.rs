//! A temporary file, for what is too large for memory and need not outlive the process.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::formats::scratch_failed;
use crate::error::Result;
use crate::graph::Draft;
use crate::graph::codec::Decoder;

/// A file with no name, which is gone once it is dropped, whatever ends the process.
pub struct ScratchFile {
    file: File,
    pub length: u64,
}

impl ScratchFile {
    pub fn new(directory: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(directory).map_err(scratch_failed)?, length: 0 })
    }

    /// Gives the place of the bytes.
    pub fn append(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        self.file.write_all(bytes).map_err(scratch_failed)?;
        self.length += bytes.len() as u64;
        Ok(self.length - bytes.len() as u64..self.length)
    }

    /// For a place that holds encoded drafts, one after another.
    pub fn drafts(&self, place: &Range<u64>) -> Result<Vec<Draft>> {
        let mut page = vec![0; (place.end - place.start) as usize];
        self.file.read_exact_at(&mut page, place.start).map_err(scratch_failed)?;
        let mut page = Decoder(&page);
        std::iter::from_fn(|| (!page.is_empty()).then(|| Draft::decode(&mut page))).collect()
    }
}

/// Reads a scratch file from an offset, apart from its other readers.
pub struct Cursor<'a>(pub &'a ScratchFile, pub u64);

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.file.read_at(buffer, self.1).inspect(|length| self.1 += *length as u64)
    }
}
