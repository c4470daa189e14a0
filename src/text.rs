//! Reads a file or a pipe as text, a part at a time, and keeps count of its lines.
//!
//! [`decoded`] turns bytes into UTF-8. A [`Window`] holds the part of that text which a parser is looking at, so a
//! parser works on plain string slices however large the file is.

use std::io::{self, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, Result};

const CHUNK_BYTES: usize = 256 * 1024;

/// Reads UTF-16 if its byte-order mark is there, or else `stated`. With neither the bytes are UTF-8, and are passed
/// through, so that a damaged one is reported rather than replaced.
pub fn decoded(bytes: impl Read, stated: Option<&'static Encoding>) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(stated.filter(|encoding| *encoding != encoding_rs::UTF_8))
        .utf8_passthru(true)
        .bom_override(true)
        .strip_bom(true)
        .build(bytes)
}

/// A reader of stored content wraps our own error in an I/O error.
pub fn unreadable(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::input(format!("cannot read it: {error}")))
}

/// Counts line ends of all three kinds, even where a CRLF is cut in two.
#[derive(Clone, Copy, Default)]
pub struct Lines {
    ends: u64,
    after_return: bool,
    /// Kept only where a line end between quotes does not count.
    is_in_quotes: Option<bool>,
}

impl Lines {
    /// Counts the rows of strict CSV, whose cells may hold line ends.
    pub fn outside_quotes() -> Self {
        Self { is_in_quotes: Some(false), ..Self::default() }
    }

    /// The line that the next byte is on, from 1.
    pub fn current(self) -> u64 {
        self.ends + 1
    }

    pub fn pass(&mut self, text: &[u8]) {
        if let Some(is_in_quotes) = &mut self.is_in_quotes {
            for at in memchr::memchr2_iter(b'"', b'\n', text) {
                *is_in_quotes ^= text[at] == b'"';
                self.ends += u64::from(text[at] == b'\n' && !*is_in_quotes);
            }
            return;
        }
        for at in memchr::memchr2_iter(b'\n', b'\r', text) {
            let after_return = if at == 0 { self.after_return } else { text[at - 1] == b'\r' };
            self.ends += u64::from(text[at] == b'\r' || !after_return);
        }
        self.after_return = text.last().map_or(self.after_return, |last| *last == b'\r');
    }
}

pub struct Window<'a> {
    reader: Box<dyn Read + 'a>,
    most_row_bytes: usize,
    /// What to tell a user whose text is not UTF-8.
    guidance: &'static str,
    text: String,
    at: usize,
    /// Where the reader's bytes arrive. It starts with `unchecked` bytes that are not yet a whole character.
    chunk: Vec<u8>,
    unchecked: usize,
    pub lines: Lines,
    ended: bool,
}

impl<'a> Window<'a> {
    pub fn new(utf8: impl Read + 'a, most_row_bytes: usize, guidance: &'static str) -> Self {
        Self {
            reader: Box::new(utf8),
            most_row_bytes,
            guidance,
            text: String::new(),
            at: 0,
            chunk: vec![0; CHUNK_BYTES],
            unchecked: 0,
            lines: Lines::default(),
            ended: false,
        }
    }

    /// What has been read but not yet taken.
    pub fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    /// Whether [`rest`](Self::rest) runs to the end of the text.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// The line on which [`rest`](Self::rest) starts.
    pub fn line(&self) -> u64 {
        self.lines.current()
    }

    pub fn take(&mut self, length: usize) -> &str {
        let taken = &self.text[self.at..self.at + length];
        self.at += length;
        self.lines.pass(taken.as_bytes());
        taken
    }

    /// Reads until [`rest`](Self::rest) holds this many bytes, or all that there are. It waits for no more than that.
    pub fn fill(&mut self, bytes: usize) -> Result<()> {
        while !self.ended && self.rest().len() < bytes {
            self.read_once()?;
        }
        Ok(())
    }

    /// Reads a whole chunk more, for a parser that starts its row again each time.
    pub fn extend(&mut self) -> Result<()> {
        self.extend_by(CHUNK_BYTES)
    }

    /// Makes [`rest`](Self::rest) longer, for a row that does not end inside it.
    pub fn extend_by(&mut self, bytes: usize) -> Result<()> {
        if self.rest().len() > self.most_row_bytes {
            let what = format!("line {}: the size in bytes of the row that starts here", self.line());
            return Err(Error::limit(
                &what,
                format_args!("over {}", self.most_row_bytes),
                self.most_row_bytes,
            ));
        }
        self.fill(self.rest().len() + bytes)
    }

    fn read_once(&mut self) -> Result<()> {
        // A bad byte is reported only now that the text before it has been used.
        if str::from_utf8(&self.chunk[..self.unchecked]).is_err_and(|error| error.error_len().is_some()) {
            return Err(self.not_utf8());
        }
        let count = match self.reader.read(&mut self.chunk[self.unchecked..]) {
            Ok(0) if self.unchecked > 0 => return Err(self.not_utf8()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            count => count.map_err(unreadable)?,
        };
        let arrived = &self.chunk[..self.unchecked + count];
        let valid = str::from_utf8(arrived)
            .unwrap_or_else(|_| arrived.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
        self.text.drain(..std::mem::take(&mut self.at));
        self.text.push_str(valid);
        let left = valid.len()..arrived.len();
        (self.unchecked, self.ended) = (left.len(), count == 0);
        self.chunk.copy_within(left, 0);
        Ok(())
    }

    fn not_utf8(&self) -> Error {
        let mut lines = self.lines;
        lines.pass(self.rest().as_bytes());
        Error::input(format!("line {}: the text is not valid UTF-8", lines.current())).guidance(self.guidance)
    }
}

/// The length of the first line without its line end, and with it.
pub fn first_line(text: &str) -> (usize, usize) {
    let length = memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len());
    (length, length + if text[length..].starts_with("\r\n") { 2 } else { usize::from(length < text.len()) })
}
