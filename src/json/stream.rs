//! Cuts a stream of JSON into its rows: the elements of one array, or one value after another, as in JSON Lines.
//!
//! Only one row is in memory at a time. Each is handed on as soon as it has arrived, since on a pipe the next may
//! be long in coming.

use std::io::{self, BufReader, Read};

use serde::de::IgnoredAny;
use serde_json::Deserializer;

use crate::error::{Error, Result, quoted};
use crate::text::{Window, unreadable};

/// How much of the text before a syntax error is shown.
const CONTEXT_BYTES: usize = 20;

pub enum Piece<'a> {
    /// Spaces, and the brackets and commas of the array around the rows.
    Between(&'a str),
    /// One valid JSON value, and the line that it starts on.
    Row { text: &'a str, line: u64 },
}

#[derive(Clone, Copy)]
enum Place {
    Start,
    Outside,
    ArrayStart,
    AfterRow,
    AfterComma,
}

/// Hands `visit` the whole text, cut into rows and what lies between them.
pub fn each_piece(window: &mut Window<'_>, mut visit: impl FnMut(Piece<'_>) -> Result<()>) -> Result<()> {
    let mut place = Place::Start;
    loop {
        window.fill(1)?;
        let (rest, line) = (window.rest(), window.line());
        let refuse = |why: &str| Err(Error::input(format!("line {line}: not valid JSON: {why}")));
        let spaces = rest.bytes().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n')).count();
        place = match (rest.bytes().next(), place) {
            _ if spaces > 0 => place,
            (None, Place::Start | Place::Outside) => return Ok(()),
            (None, _) => return refuse("the text ends before its array does"),
            (Some(b'['), Place::Start) => Place::ArrayStart,
            (Some(b']'), Place::ArrayStart | Place::AfterRow) => Place::Outside,
            (Some(b']'), Place::AfterComma) => return refuse("trailing comma"),
            (Some(b','), Place::AfterRow) => Place::AfterComma,
            (Some(_), Place::AfterRow) => return refuse("expected `,` or `]`"),
            (Some(_), _) => {
                let length = value_length(window)?;
                visit(Piece::Row { text: window.take(length), line })?;
                place = match place {
                    Place::Start | Place::Outside => Place::Outside,
                    _ => Place::AfterRow,
                };
                continue;
            }
        };
        visit(Piece::Between(window.take(spaces.max(1))))?;
    }
}

/// The length of the value that the window starts with. The window grows until it holds all of it.
fn value_length(window: &mut Window<'_>) -> Result<usize> {
    let mut values = Deserializer::from_str(window.rest()).into_iter::<IgnoredAny>();
    if matches!(values.next(), Some(Ok(_))) && values.byte_offset() < window.rest().len() {
        return Ok(values.byte_offset());
    }
    // The window's end may have cut the value short. This slower parser asks for more text as it goes.
    let growing = BufReader::new(Growing { window, given: 0 });
    let mut values = Deserializer::from_reader(growing).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Err(error)) if error.is_io() => Err(unreadable(error.into())),
        Some(Err(error)) => Err(syntax_error(window, &error)),
        _ => Ok(values.byte_offset()),
    }
}

/// Reads a window's text without taking it.
struct Growing<'a, 'w> {
    window: &'a mut Window<'w>,
    given: usize,
}

impl Read for Growing<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given == self.window.rest().len() {
            self.window.extend_by(1).map_err(io::Error::other)?;
        }
        let count = (&self.window.rest().as_bytes()[self.given..]).read(buffer)?;
        self.given += count;
        Ok(count)
    }
}

/// A value that is never closed runs into the next, so both its own line and that of the fault are given.
fn syntax_error(window: &Window<'_>, error: &serde_json::Error) -> Error {
    let (first_line, lines_in, cause) = (window.line(), error.line().saturating_sub(1), error.to_string());
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    let faulty = window.rest().lines().nth(lines_in).unwrap_or_default();
    let near = quoted(&faulty[faulty.floor_char_boundary(error.column().saturating_sub(CONTEXT_BYTES))..]);
    let later_line = (lines_in > 0).then(|| format!(" on line {}", first_line + lines_in as u64));
    Error::input(format!(
        "line {first_line}: not valid JSON: {cause}{}, near {near}",
        later_line.unwrap_or_default()
    ))
}

#[cfg(test)]
mod tests {
    use telha_contracts::Reason;

    use super::*;

    /// Each row as `line:text`, and how the reading ended.
    fn rows(text: impl Read) -> (Vec<String>, Result<()>) {
        let mut rows = Vec::new();
        let outcome = each_piece(&mut Window::new(text, 100, ""), |piece| {
            if let Piece::Row { text, line } = piece {
                rows.push(format!("{line}:{text}"));
            }
            Ok(())
        });
        (rows, outcome)
    }

    /// Fails where a pipe would make its reader wait.
    struct Silence;

    impl Read for Silence {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::WouldBlock.into())
        }
    }

    #[test]
    fn rows_are_the_same_wherever_a_read_ends() {
        let cases: [(&str, &[&str]); 3] = [
            ("\n{}\r\n\n{\n}\n\"é\" -1.5e+3", &["2:{}", "4:{\n}", "6:\"é\"", "6:-1.5e+3"]),
            ("[\n{\"a\":\"]\"},\n12,true]\n", &["2:{\"a\":\"]\"}", "3:12", "3:true"]),
            (" \n", &[]),
        ];
        for (text, expected) in cases {
            for cut in 0..=text.len() {
                let (first, second) = text.as_bytes().split_at(cut);
                let (rows, outcome) = rows(first.chain(second));
                outcome.unwrap();
                assert_eq!(rows, expected, "{text:?} cut at {cut}");
            }
        }
    }

    #[test]
    fn a_row_does_not_wait_for_the_next() {
        assert_eq!(rows(b"{\"a\":".chain(&b"1}"[..]).chain(Silence)).0, ["1:{\"a\":1}"]);
    }

    #[test]
    fn the_rows_before_a_bad_byte_are_read() {
        let (rows, outcome) = rows(&b"{}\n{\"a\":\n\"\xe9\"}"[..]);
        assert_eq!(rows, ["1:{}"]);
        assert_eq!(outcome.unwrap_err().to_string(), "line 3: the text is not valid UTF-8");
    }

    #[test]
    fn an_unclosed_row_is_blamed_rather_than_the_next() {
        assert_eq!(
            rows(&b"\n{}\n{\"a\": 1\n{}"[..]).1.unwrap_err().to_string(),
            r#"line 3: not valid JSON: expected `,` or `}` on line 4, near "{}""#
        );
    }

    #[test]
    fn an_endless_row_is_refused() {
        assert_eq!(
            rows(b"{\"a\": \"".chain(io::repeat(b'x'))).1.unwrap_err().reason(),
            Reason::LimitExceeded
        );
    }
}
