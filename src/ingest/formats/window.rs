//! A source as UTF-8 text, seen through a window that slides over it.

use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Open;
use crate::error::{Error, Result};
use crate::limits;

const CHUNK_BYTES: usize = 256 * 1024;
/// The detector takes its hint as a top-level domain. With none, it reads Windows-1252's `£5` as `Ł5`.
const WESTERN_EUROPE: &[u8] = b"uk";

pub struct Decoded<'a> {
    open: Open<'a>,
    pub encoding: &'static Encoding,
    /// Whether the encoding is a legacy one that only the detector vouches for.
    pub is_guessed: bool,
}

impl<'a> Decoded<'a> {
    pub fn new(open: Open<'a>, stated: Option<&'static Encoding>) -> Result<Self> {
        if let Some(encoding) = stated {
            return Ok(Self { open, encoding, is_guessed: false });
        }
        let (mut bytes, mut chunk) = (open()?, Vec::new());
        let mut ended = read_chunk(&mut bytes, &mut chunk)?;
        if let Some((encoding, _)) = Encoding::for_bom(&chunk) {
            return Ok(Self { open, encoding, is_guessed: false });
        }
        // The detector skims ASCII but is slow on the rest, so it gets one chunk more once that begins.
        let (mut detector, mut telling_chunks) = (EncodingDetector::new(Iso2022JpDetection::Deny), 0);
        loop {
            telling_chunks += u8::from(detector.feed(&chunk, ended));
            if ended || telling_chunks == 2 {
                let encoding = detector.guess(Some(WESTERN_EUROPE), Utf8Detection::Allow);
                return Ok(Self { open, encoding, is_guessed: encoding != UTF_8 });
            }
            chunk.clear();
            ended = read_chunk(&mut bytes, &mut chunk)?;
        }
    }

    pub fn window(&self) -> Result<Window<'a>> {
        // UTF-8 passes through, so that a damaged byte is reported rather than replaced.
        let reader = DecodeReaderBytesBuilder::new()
            .encoding(Some(self.encoding).filter(|encoding| *encoding != UTF_8))
            .utf8_passthru(true)
            .bom_override(true)
            .strip_bom(true)
            .build((self.open)()?);
        let (text, unchecked) = (String::new(), Vec::new());
        Ok(Window { reader: Box::new(reader), text, unchecked, at: 0, lines: Lines::default(), ended: false })
    }
}

/// Appends a chunk, and tells whether it was the last.
fn read_chunk(reader: &mut dyn Read, bytes: &mut Vec<u8>) -> Result<bool> {
    bytes.reserve(CHUNK_BYTES);
    let count = reader.take(CHUNK_BYTES as u64).read_to_end(bytes);
    // A reader of stored content wraps our own error in an I/O error.
    Ok(count.map_err(|error| error.downcast().unwrap_or_else(Error::internal))? < CHUNK_BYTES)
}

/// Counts line ends of all three kinds, even where a CRLF is cut in two.
#[derive(Clone, Copy, Default)]
pub struct Lines {
    ends: u64,
    after_return: bool,
}

impl Lines {
    /// The line that the next byte is on, from 1.
    pub fn current(self) -> u64 {
        self.ends + 1
    }

    pub fn pass(&mut self, text: &[u8]) {
        for at in memchr::memchr2_iter(b'\n', b'\r', text) {
            let after_return = if at == 0 { self.after_return } else { text[at - 1] == b'\r' };
            self.ends += u64::from(text[at] == b'\r' || !after_return);
        }
        self.after_return = text.last().map_or(self.after_return, |last| *last == b'\r');
    }
}

pub struct Window<'a> {
    reader: Box<dyn Read + 'a>,
    text: String,
    /// The start of a character that the last chunk cut.
    unchecked: Vec<u8>,
    at: usize,
    lines: Lines,
    ended: bool,
}

impl Window<'_> {
    /// What has been read but not yet taken.
    pub fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    /// Whether [`rest`](Self::rest) runs to the end of the source.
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

    /// Makes [`rest`](Self::rest) longer, for a row that does not end inside it.
    pub fn extend(&mut self) -> Result<()> {
        if self.rest().len() > limits::ROW_BYTES {
            let what = format!("line {}: the size in bytes of the row that starts here", self.line());
            return Err(Error::limit(&what, format_args!("over {}", limits::ROW_BYTES), limits::ROW_BYTES));
        }
        self.text.drain(..self.at);
        self.at = 0;
        self.ended = read_chunk(&mut self.reader, &mut self.unchecked)?;
        let (valid, is_damaged) = match std::str::from_utf8(&self.unchecked) {
            Ok(valid) => (valid, false),
            Err(error) => {
                let valid = self.unchecked.utf8_chunks().next().map_or("", |chunk| chunk.valid());
                (valid, self.ended || error.error_len().is_some())
            }
        };
        self.text.push_str(valid);
        self.unchecked.drain(..valid.len());
        if is_damaged {
            self.lines.pass(self.text.as_bytes());
            let message = format!("line {}: the text is not valid UTF-8", self.line());
            return Err(
                Error::input(message).guidance("Repair the line, or name the encoding with --encoding.")
            );
        }
        Ok(())
    }

    /// Reads until [`rest`](Self::rest) holds this many bytes, or all that there are.
    pub fn fill(&mut self, bytes: usize) -> Result<()> {
        while !self.ended && self.rest().len() < bytes {
            self.extend()?;
        }
        Ok(())
    }
}

/// The length of the first line without its line end, and with it.
pub fn first_line(text: &str) -> (usize, usize) {
    let length = memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len());
    (length, length + if text[length..].starts_with("\r\n") { 2 } else { usize::from(length < text.len()) })
}
