//! Cuts a stream into JSON values, and knows the line on which each began.
//!
//! JSON lines is the plain case. Values spread over several lines, and one list of values, read the same
//! way. Only one value is in memory at a time.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::{Deserializer as _, Error as _, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::limits;

/// Where an entry is, for a message.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub line: usize,
    /// Counting from 1.
    pub number: usize,
    /// Then the line alone would not find it.
    shares_line: bool,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}", self.line)?;
        if self.shares_line { write!(formatter, ", entry {}", self.number) } else { Ok(()) }
    }
}

/// Calls `take` for each value, and stops at the first error.
pub fn read(text: impl Read, mut take: impl FnMut(&RawValue, Place) -> Result<()>) -> Result<()> {
    let position = Position::default();
    let mut text = Tracked { text: BufReader::new(text), position: &position };
    let is_list = text.skip_to_content().map_err(|error| Error::input(format!("cannot read it: {error}")))?
        == Some(b'[');
    let mut refusal = None;
    let mut accept = |entry: Box<RawValue>| {
        let place = position.finish_entry();
        refusal = take(&entry, place).map_err(|error| error.within(place)).err();
        refusal.is_none()
    };
    let outcome = if is_list {
        let mut parser = Deserializer::from_reader(text);
        parser.deserialize_seq(Elements(accept, &position)).and_then(|()| parser.end())
    } else {
        Deserializer::from_reader(text).into_iter().try_for_each(|entry| {
            accept(entry?).then_some(()).ok_or_else(|| serde_json::Error::custom("refused"))
        })
    };
    match (refusal, outcome) {
        (Some(refusal), _) => Err(refusal),
        (None, outcome) => outcome.map_err(|error| position.explain(&error)),
    }
}

#[derive(Default)]
struct Position {
    newlines: Cell<usize>,
    /// The lines that went by before the parser started, which it knows nothing of.
    skipped_lines: Cell<usize>,
    entry_line: Cell<Option<usize>>,
    entry_bytes: Cell<usize>,
    previous: Cell<Place>,
}

impl Position {
    fn pass(&self, byte: u8) {
        if byte == b'\n' {
            self.newlines.update(|count| count + 1);
        }
        if self.entry_line.get().is_none() && !byte.is_ascii_whitespace() && byte != b',' {
            self.entry_line.set(Some(self.newlines.get() + 1));
        }
        self.entry_bytes.update(|count| count + 1);
    }

    fn finish_entry(&self) -> Place {
        let (line, previous) =
            (self.entry_line.take().unwrap_or(self.newlines.get() + 1), self.previous.get());
        self.entry_bytes.set(0);
        self.previous.set(Place { line, number: previous.number + 1, shares_line: line == previous.line });
        self.previous.get()
    }

    fn explain(&self, error: &serde_json::Error) -> Error {
        let is_too_large = self.entry_bytes.get() > limits::REQUEST_BYTES;
        let place = self.finish_entry();
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
        let error = if is_too_large {
            let size = format!("over {}", limits::REQUEST_BYTES);
            Error::limit("the size in bytes of the entry", size, limits::REQUEST_BYTES)
        } else if error.is_io() {
            Error::input(format!("cannot read it: {cause}"))
        } else {
            let (line, column) = (error.line() + self.skipped_lines.get(), error.column());
            Error::input(format!("not valid JSON in UTF-8: {cause} at line {line}, column {column}"))
        };
        error.within(place)
    }
}

/// The parser takes a byte at a time, so the position is never ahead of it by more than one.
struct Tracked<'a, R> {
    text: BufReader<R>,
    position: &'a Position,
}

impl<R: Read> Tracked<'_, R> {
    fn skip_to_content(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.text.fill_buf()?.first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => self.read_exact(&mut [0])?,
                first => {
                    self.position.skipped_lines.set(self.position.newlines.get());
                    return Ok(first);
                }
            }
        }
    }
}

impl<R: Read> Read for Tracked<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position.entry_bytes.get() > limits::REQUEST_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let count = self.text.read(buffer)?;
        buffer[..count].iter().for_each(|&byte| self.position.pass(byte));
        Ok(count)
    }
}

struct Elements<'a, F>(F, &'a Position);

impl<'de, F: FnMut(Box<RawValue>) -> bool> Visitor<'de> for Elements<'_, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        // The bracket is not the start of the first entry.
        self.1.entry_line.set(None);
        while let Some(entry) = list.next_element()? {
            if !self.0(entry) {
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(text: &str) -> Result<Vec<String>> {
        let mut found = Vec::new();
        read(text.as_bytes(), |_, place| {
            found.push(place.to_string());
            Ok(())
        })?;
        Ok(found)
    }

    #[test]
    fn an_entry_is_placed_where_it_starts() {
        assert_eq!(places("\n{}\r\n\n{\n}\n{}").unwrap(), ["line 2", "line 4", "line 6"]);
        assert_eq!(places("\n[\n{\n},\n{},{}]\n").unwrap(), ["line 3", "line 5", "line 5, entry 3"]);
        assert!(places(" \n").unwrap().is_empty());
    }

    #[test]
    fn an_unclosed_entry_is_blamed_rather_than_the_next() {
        assert_eq!(
            places("\n{}\n{\"a\": 1\n{}").unwrap_err().to_string(),
            "line 3: not valid JSON in UTF-8: expected `,` or `}` at line 4, column 1"
        );
    }

    #[test]
    fn an_endless_entry_is_refused() {
        let error = read(b"{\"a\": \"".chain(io::repeat(b'x')), |_, _| Ok(())).unwrap_err();
        assert_eq!(error.reason(), telha_contracts::Reason::LimitExceeded);
    }
}
