//! Cuts a stream of JSON into its rows: the elements of one array or of a list under some key, or one value after
//! another, as in JSON Lines.
//!
//! Only one row is in memory at a time. Each is handed on as soon as it has arrived, since on a pipe the next may
//! be long in coming.

use std::io::{self, BufReader, Read};

use serde::de::IgnoredAny;
use serde_json::Deserializer;
use telha_contracts::Reason;

use super::non_finite::{LONGEST_WORD_BYTES, masked};
use crate::error::{Error, Result, quoted};
use crate::limits;
use crate::text::{Window, first_line, unreadable};

/// How much of the text before a syntax error is shown.
const CONTEXT_BYTES: usize = 20;
/// How much of a row with `NaN` in it is tried first.
const FIRST_TRY_BYTES: usize = 256;
/// An object with more lists than this holds them as data, and no message could name them all.
const MOST_LISTS: usize = 1_000;

pub enum Piece<'a> {
    /// Spaces, and all else that lies around the rows.
    Between(&'a str),
    /// One valid JSON value, and the line that it starts on.
    Row { text: &'a str, line: u64 },
    /// A line of JSON Lines that is not valid, without its line end.
    Broken { text: &'a str, line: u64, why: Error },
}

/// What a file may hold beyond an array of rows, or rows one after another.
#[derive(Clone, Copy, Default)]
pub struct Dialect<'a> {
    /// The keys that lead to the rows in each value at the top, joined by dots. On the way, a number picks from an array
    /// and a key is looked for in each of its elements. A value that lacks it is refused as [`Reason::NotFound`].
    pub path: Option<&'a str>,
    /// `NaN` and `Infinity`. The reader then looks ahead, so this is not for a pipe.
    pub allows_non_finite: bool,
    /// A fault spoils only its own line.
    pub is_lines: bool,
}

/// A list that is empty or starts with an object.
pub struct List {
    /// As [`Dialect::path`] takes it.
    pub path: String,
    pub is_empty: bool,
}

/// Hands `visit` the whole text, cut into rows and what lies between them.
pub fn each_piece(
    window: &mut Window<'_>,
    dialect: Dialect<'_>,
    visit: impl FnMut(Piece<'_>) -> Result<()>,
) -> Result<()> {
    let (mut cutter, mut is_first) = (Cutter { window, dialect, visit }, true);
    while let Some(byte) = cutter.peek()? {
        let line = cutter.window.line();
        match dialect.path {
            Some(path) if !cutter.rows_under(Some(path), 0)? => {
                return Err(Error::new(
                    Reason::NotFound,
                    format!("line {line}: there are no rows under {}", quoted(path)),
                ));
            }
            Some(_) => {}
            None if dialect.is_lines => cutter.line()?,
            None if is_first && byte == b'[' => cutter.elements(|cutter, _| cutter.row())?,
            None => cutter.row()?,
        }
        is_first = false;
    }
    Ok(())
}

/// The lists that an object has under its keys, at any depth. `None` unless that object is the whole text.
pub fn lists_of_sole_object(window: &mut Window<'_>) -> Result<Option<Vec<List>>> {
    let dialect = Dialect { allows_non_finite: true, ..Dialect::default() };
    let (mut cutter, mut lists) = (Cutter { window, dialect, visit: |_: Piece<'_>| Ok(()) }, Vec::new());
    if cutter.peek()? != Some(b'{') {
        return Ok(None);
    }
    cutter.find_lists("", 0, &mut lists)?;
    Ok(cutter.peek()?.is_none().then_some(lists))
}

/// What is left of a path after a key, which may have dots in it: `Some(None)` at the path's end.
fn after_key<'p>(path: &'p str, key: &str) -> Option<Option<&'p str>> {
    let mut rest = path;
    for (index, part) in key.split('.').enumerate() {
        if index > 0 {
            rest = rest.strip_prefix("\\.").or(rest.strip_prefix('.'))?;
        }
        rest = rest.strip_prefix(part)?;
    }
    if rest.is_empty() { Some(None) } else { rest.strip_prefix('.').map(Some) }
}

struct Cutter<'a, 'w, V> {
    window: &'a mut Window<'w>,
    dialect: Dialect<'a>,
    visit: V,
}

impl<V: FnMut(Piece<'_>) -> Result<()>> Cutter<'_, '_, V> {
    /// Passes over spaces, and gives the byte after them.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.window.fill(1)?;
            let rest = self.window.rest();
            match rest.bytes().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n')).count() {
                0 => return Ok(rest.bytes().next()),
                spaces => self.pass(spaces)?,
            }
        }
    }

    fn pass(&mut self, length: usize) -> Result<()> {
        (self.visit)(Piece::Between(self.window.take(length)))
    }

    fn refuse<T>(&self, why: &str) -> Result<T> {
        Err(Error::input(format!("line {}: not valid JSON: {why}", self.window.line())))
    }

    fn row(&mut self) -> Result<()> {
        let (line, length) = (self.window.line(), self.value_length()?);
        (self.visit)(Piece::Row { text: self.window.take(length), line })
    }

    /// A row of JSON Lines, which only another row may follow on its line.
    fn line(&mut self) -> Result<()> {
        let (line, value) = (self.window.line(), self.value()?);
        let why = match value {
            Ok(length) => match self.window.rest()[length..].trim_start_matches([' ', '\t']).bytes().next() {
                None | Some(b'\n' | b'\r' | b'{') => {
                    return (self.visit)(Piece::Row { text: self.window.take(length), line });
                }
                Some(_) => "more follows the value".to_owned(),
            },
            Err(error) if error.is_eof() || error.line() > 1 => {
                "the line ends before its value does".to_owned()
            }
            Err(error) => cause(self.window, &error),
        };
        while !self.window.has_ended() && first_line(self.window.rest()).0 == self.window.rest().len() {
            self.window.extend()?;
        }
        let (length, why) =
            (first_line(self.window.rest()).0, Error::input(format!("not valid JSON: {why}")));
        (self.visit)(Piece::Broken { text: self.window.take(length), line, why })
    }

    /// Goes through the array or object that comes next, and has `each` take what lies between its commas.
    fn items(&mut self, close: u8, mut each: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        let container = if close == b']' { "array" } else { "object" };
        self.pass(1)?;
        let (mut count, mut is_after_comma) = (0, false);
        loop {
            match self.peek()? {
                None => return self.refuse(&format!("the text ends before its {container} does")),
                Some(byte) if byte == close && is_after_comma => return self.refuse("trailing comma"),
                Some(byte) if byte == close => return self.pass(1),
                Some(_) if count == 0 || is_after_comma => {
                    each(self, count)?;
                    (count, is_after_comma) = (count + 1, false);
                }
                Some(b',') => {
                    self.pass(1)?;
                    is_after_comma = true;
                }
                Some(_) => return self.refuse(&format!("expected `,` or `{}`", char::from(close))),
            }
        }
    }

    fn elements(&mut self, each: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        self.items(b']', each)
    }

    /// `each` gets a key, and must take its value.
    fn members(&mut self, mut each: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.items(b'}', |cutter, _| {
            let length = cutter.value_length()?;
            let Ok(key) = serde_json::from_str::<String>(&cutter.window.rest()[..length]) else {
                return cutter.refuse("key must be a string");
            };
            cutter.pass(length)?;
            if cutter.peek()? != Some(b':') {
                return cutter.refuse("expected `:`");
            }
            cutter.pass(1)?;
            match cutter.peek()? {
                Some(_) => each(cutter, &key),
                None => cutter.refuse("the text ends before its object does"),
            }
        })
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        Error::check_limit("the nesting depth", depth, limits::JSON_DEPTH)
            .map_err(|error| error.within(format_args!("line {}", self.window.line())))
    }

    /// Passes over a value of any size.
    fn skip(&mut self, depth: usize) -> Result<()> {
        if let Some(length) = quick_length(self.window.rest()) {
            return self.pass(length);
        }
        self.check_depth(depth)?;
        match self.peek()? {
            Some(b'[') => self.elements(|cutter, _| cutter.skip(depth + 1)),
            Some(b'{') => self.members(|cutter, _| cutter.skip(depth + 1)),
            _ => self.value_length().and_then(|length| self.pass(length)),
        }
    }

    /// Takes the next value, and tells whether the path led anywhere in it.
    fn rows_under(&mut self, path: Option<&str>, depth: usize) -> Result<bool> {
        self.check_depth(depth)?;
        let mut is_found = false;
        let mut follow = |cutter: &mut Self, rest: Option<Option<&str>>| match rest {
            Some(rest) => cutter.rows_under(rest, depth + 1).map(|has_rows| is_found |= has_rows),
            None => cutter.skip(depth + 1),
        };
        match (path, self.peek()?) {
            (None, Some(b'[')) => return self.elements(|cutter, _| cutter.row()).map(|()| true),
            (None, Some(b'{')) => return self.row().map(|()| true),
            // Some languages write an empty list as null.
            (None, first) => return self.skip(depth).map(|()| first == Some(b'n')),
            (Some(path), Some(b'{')) => self.members(|cutter, key| follow(cutter, after_key(path, key)))?,
            (Some(path), Some(b'[')) => {
                let (first, rest) =
                    path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
                let position = first.parse::<usize>().ok();
                self.elements(|cutter, index| match position {
                    Some(position) => follow(cutter, (index == position).then_some(rest)),
                    None => follow(cutter, Some(Some(path))),
                })?;
            }
            (Some(_), _) => self.skip(depth)?,
        }
        Ok(is_found)
    }

    /// Takes the object that comes next. `prefix` is its path, with a dot.
    fn find_lists(&mut self, prefix: &str, depth: usize, lists: &mut Vec<List>) -> Result<()> {
        self.check_depth(depth)?;
        self.members(|cutter, key| {
            let path = || format!("{prefix}{}", key.replace('.', "\\."));
            match cutter.peek()? {
                _ if lists.len() >= MOST_LISTS || prefix.len() + key.len() > limits::PATH_BYTES => {
                    cutter.skip(depth + 1)
                }
                Some(b'{') => cutter.find_lists(&(path() + "."), depth + 1, lists),
                Some(b'[') => {
                    let mut first = None;
                    cutter.elements(|cutter, _| {
                        first = first.or(cutter.peek()?.filter(|byte| *byte != b'n'));
                        cutter.skip(depth + 2)
                    })?;
                    let is_of_objects = first.is_none_or(|byte| byte == b'{');
                    lists.extend(is_of_objects.then(|| List { path: path(), is_empty: first.is_none() }));
                    Ok(())
                }
                _ => cutter.skip(depth + 1),
            }
        })
    }

    fn value_length(&mut self) -> Result<usize> {
        self.value()?.map_err(|error| syntax_error(self.window, &error))
    }

    /// The length of the value that the window starts with, or its fault. The window grows until it holds all of it.
    fn value(&mut self) -> Result<serde_json::Result<usize>> {
        match quick_length(self.window.rest()) {
            Some(length) => Ok(Ok(length)),
            None if self.dialect.allows_non_finite => masked_value(self.window),
            None => arriving_value(self.window),
        }
    }
}

/// For a value that is valid, and ends before the text does.
fn quick_length(text: &str) -> Option<usize> {
    first_value(text).ok().filter(|length| *length < text.len())
}

fn first_value(text: &str) -> serde_json::Result<usize> {
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next().transpose().map(|_| values.byte_offset())
}

/// Tries twice as much text each time, until the outcome cannot be due to where that text was cut.
fn masked_value(window: &mut Window<'_>) -> Result<serde_json::Result<usize>> {
    let mut tried_bytes = FIRST_TRY_BYTES;
    loop {
        let rest = window.rest();
        let text = &rest[..rest.floor_char_boundary(tried_bytes)];
        let value = first_value(&masked(text));
        let end =
            value.as_ref().map_or_else(|error| offset(text, error) + LONGEST_WORD_BYTES, |length| *length);
        if end < text.len() || (text.len() == rest.len() && window.has_ended()) {
            return Ok(value);
        } else if text.len() == rest.len() {
            window.extend_by(text.len().max(FIRST_TRY_BYTES))?;
        }
        tried_bytes = 2 * tried_bytes.min(window.rest().len()).max(FIRST_TRY_BYTES);
    }
}

/// How far the parser had come in `text`.
fn offset(text: &str, error: &serde_json::Error) -> usize {
    text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum::<usize>()
        + error.column()
}

/// This slower parser asks for more text as it goes, and waits for no more than it needs.
fn arriving_value(window: &mut Window<'_>) -> Result<serde_json::Result<usize>> {
    let growing = BufReader::new(Growing { window, given: 0 });
    let mut values = Deserializer::from_reader(growing).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Err(error)) if error.is_io() => Err(unreadable(error.into())),
        value => Ok(value.transpose().map(|_| values.byte_offset())),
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
    Error::input(format!("line {}: not valid JSON: {}", window.line(), cause(window, error)))
}

fn cause(window: &Window<'_>, error: &serde_json::Error) -> String {
    let (lines_in, cause) = (error.line().saturating_sub(1), error.to_string());
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    let faulty = window.rest().lines().nth(lines_in).unwrap_or_default();
    let near = quoted(&faulty[faulty.floor_char_boundary(error.column().saturating_sub(CONTEXT_BYTES))..]);
    let later_line = (lines_in > 0).then(|| format!(" on line {}", window.line() + lines_in as u64));
    format!("{cause}{}, near {near}", later_line.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row as `line:text`, and how the reading ended.
    fn rows(text: impl Read) -> (Vec<String>, Result<()>) {
        let mut rows = Vec::new();
        let outcome = each_piece(&mut Window::new(text, 100, ""), Dialect::default(), |piece| {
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
