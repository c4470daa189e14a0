//! Checks JSON text and rewrites it in canonical form, in one pass.
//!
//! The text is walked here because `serde_json` lends no number's digits to a visitor. Escapes, and the wording of a
//! syntax error, are left to that library.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::IgnoredAny;
use smallvec::SmallVec;

use super::number::{Number, NumberFault, split_digits};
use super::view::string_length;
use crate::error::{Error, Result, quoted};
use crate::limits;

/// `serde_json` would read an object with such a key as some other value.
const RESERVED_KEY_PREFIX: &str = "$serde_json::private::";

/// Refuses repeated keys, numbers that could not come back exact, deep nesting, and a result over `max_bytes`.
/// `what` names the text in a refusal.
pub fn canonicalize(text: &[u8], what: &str, max_bytes: usize) -> Result<Vec<u8>> {
    std::str::from_utf8(text).map_err(|error| not_json(what, error).at_root())?;
    let out = Vec::with_capacity(text.len().min(max_bytes));
    let mut writer = Writer { text, what, rest: text, out, max_bytes };
    let written = writer.value(1).and_then(|()| writer.peek().map_or(Ok(()), |_| Err(writer.malformed())));
    if writer.out.len() > max_bytes {
        let size = text.len().max(writer.out.len());
        return Err(Error::limit(&format!("the size in bytes of {what}"), size, max_bytes).at_root());
    }
    written.map(|()| writer.out).map_err(Error::at_root)
}

fn not_json(what: &str, why: impl fmt::Display) -> Error {
    Error::input(format!("{what} is not valid JSON: {why}"))
}

/// Appends `text` as a canonical JSON string.
#[inline]
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    // With no early exit, the compiler checks many bytes at once.
    if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return write_serialized(out, text);
    }
    out.reserve(text.len() + 2);
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

pub(super) fn write_serialized(out: &mut Vec<u8>, value: impl serde::Serialize) {
    // Scalars always serialize, and a `Vec` always accepts them.
    let _ = serde_json::to_writer(out, &value);
}

struct Writer<'a> {
    text: &'a [u8],
    what: &'a str,
    rest: &'a [u8],
    out: Vec<u8>,
    max_bytes: usize,
}

/// A member's key, and where the member and its comma lie in the output.
type Member<'a> = (Cow<'a, [u8]>, Range<usize>);

impl<'a> Writer<'a> {
    #[cold]
    fn malformed(&self) -> Error {
        match serde_json::from_slice::<IgnoredAny>(self.text) {
            Err(error) => not_json(self.what, error),
            // It does not look into the strings that it skips.
            Ok(_) => not_json(self.what, "a string has half of a surrogate pair"),
        }
    }

    /// Passes over spaces, and gives the byte after them.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    /// Copies `byte` if it comes next.
    #[inline]
    fn accept(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        if is_next {
            self.rest = &self.rest[1..];
            self.out.push(byte);
        }
        is_next
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.accept(byte) { Ok(()) } else { Err(self.malformed()) }
    }

    #[inline]
    fn take(&mut self, length: usize) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn value(&mut self, depth: usize) -> Result<()> {
        Error::check_limit("the size in bytes", self.out.len(), self.max_bytes)?;
        match self.peek() {
            Some(b'"') => self.string().map(drop),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(bracket @ (b'[' | b'{')) => {
                Error::check_limit("the nesting depth", depth, limits::JSON_DEPTH)?;
                self.accept(bracket);
                if bracket == b'[' { self.elements(depth) } else { self.members(depth) }
            }
            _ => {
                let word =
                    [&b"null"[..], b"true", b"false"].into_iter().find(|word| self.rest.starts_with(word));
                let word = self.take(word.ok_or_else(|| self.malformed())?.len());
                self.out.extend_from_slice(word);
                Ok(())
            }
        }
    }

    /// Copies a string, and gives its characters.
    #[inline]
    fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        let written = self.take(string_length(self.rest));
        let is_special = |found, byte: &u8| found | (*byte < b' ') | (*byte == b'\\');
        if let [b'"', inner @ .., b'"'] = written
            && !inner.iter().fold(false, is_special)
        {
            self.out.extend_from_slice(written);
            return Ok(Cow::Borrowed(inner));
        }
        let text: String = serde_json::from_slice(written).map_err(|_| self.malformed())?;
        write_string(&mut self.out, &text);
        Ok(Cow::Owned(text.into_bytes()))
    }

    fn number(&mut self) -> Result<()> {
        let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E');
        let written = self.take(self.rest.iter().take_while(is_part).count());
        let unsigned = written.strip_prefix(b"-").unwrap_or(written);
        let is_canonical = match split_digits(unsigned) {
            ([] | [b'0', _, ..], _) => return Err(self.malformed()),
            (_, []) => written != b"-0",
            (_, [b'.', fraction @ ..]) => match split_digits(fraction) {
                ([], _) => return Err(self.malformed()),
                ([.., b'1'..=b'9'], []) => !unsigned.starts_with(b"0.00000"),
                _ => false,
            },
            _ => false,
        };
        if is_canonical && unsigned.len() <= limits::NUMBER_DIGITS {
            self.out.extend_from_slice(written);
            return Ok(());
        }
        match Number::parse(written) {
            // A double has a negative zero, which comes back as it was sent.
            Ok(number) if number.parts().0 == 0 && written[0] == b'-' => self.out.extend_from_slice(b"-0.0"),
            Ok(number) => number.write(&mut self.out),
            Err(NumberFault::Malformed) => return Err(self.malformed()),
            Err(fault) => return Err(fault.into()),
        }
        Ok(())
    }

    fn elements(&mut self, depth: usize) -> Result<()> {
        if self.accept(b']') {
            return Ok(());
        }
        for index in 0usize.. {
            self.value(depth + 1).map_err(|error| error.under(index))?;
            if !self.accept(b',') {
                break;
            }
        }
        self.expect(b']')
    }

    fn members(&mut self, depth: usize) -> Result<()> {
        if self.accept(b'}') {
            return Ok(());
        }
        let (mut members, mut is_sorted, mut has_more) = (SmallVec::<[Member<'a>; 16]>::new(), true, true);
        while has_more {
            let start = self.out.len();
            let key = if self.peek() == Some(b'"') { self.string()? } else { return Err(self.malformed()) };
            if key.starts_with(RESERVED_KEY_PREFIX.as_bytes()) {
                let fault = Error::input(format!("a key cannot start with {RESERVED_KEY_PREFIX}"));
                return Err(fault.under(String::from_utf8_lossy(&key)));
            }
            let value = self.expect(b':').and_then(|()| self.value(depth + 1));
            value.map_err(|error| error.under(String::from_utf8_lossy(&key)))?;
            has_more = self.accept(b',');
            is_sorted &= members.last().is_none_or(|(previous, _)| *previous < key);
            members.push((key, start..self.out.len() + usize::from(!has_more)));
        }
        if !is_sorted {
            self.sort_members(&mut members)?;
        }
        self.expect(b'}')
    }

    fn sort_members(&mut self, members: &mut [Member<'_>]) -> Result<()> {
        let start = members[0].1.start;
        members.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        if let Some([(key, _), _]) = members.array_windows().find(|[left, right]| left.0 == right.0) {
            let key = String::from_utf8_lossy(key);
            return Err(Error::input(format!("the key {} is repeated", quoted(&key))).under(&key));
        }
        // The last member needs a comma too, since it may move.
        self.out.push(b',');
        let unsorted = self.out.split_off(start);
        for (_, range) in members {
            self.out.extend_from_slice(&unsorted[range.start - start..range.end - start]);
        }
        self.out.pop();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use telha_contracts::Reason;

    fn canonical(text: &str) -> Result<String> {
        canonicalize(text.as_bytes(), "the text", 200).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    fn pointer(text: &str) -> String {
        canonical(text).unwrap_err().details().pointer.clone().unwrap()
    }

    #[test]
    fn sorts_keys_by_code_point_and_drops_spaces() {
        let text = r#"{ "b": [1, {"z": null, "\u0061": true}], "\n": "\u00e9\/", "A": {}, "": [] }"#;
        assert_eq!(canonical(text).unwrap(), r#"{"":[],"\n":"é/","A":{},"b":[1,{"a":true,"z":null}]}"#);
    }

    #[test]
    fn numbers_come_back_exact() {
        let text = "[18446744073709551616,-9223372036854775809,1234567890123456.78,0.0,-0.0,5e-324]";
        assert_eq!(canonical(text).unwrap(), text);
        assert_eq!(canonical("[1.50,1E3,-0,0.000001,0.00001]").unwrap(), "[1.5,1000.0,-0.0,1e-6,0.00001]");
    }

    #[test]
    fn points_at_a_number_that_cannot_be_kept() {
        assert_eq!(pointer(&format!(r#"{{"a":"\"7", "b":[1e30, 3, {}]}}"#, "7".repeat(39))), "/b/2");
        assert_eq!(pointer("[1e-400]"), "/0");
    }

    #[test]
    fn refuses_an_object_that_a_tree_would_take_for_a_number() {
        let text = r#"{"$serde_json::private::Number":"1"}"#;
        assert!(serde_json::from_str::<serde_json::Value>(text).unwrap().is_number());
        assert_eq!(pointer(text), "/$serde_json::private::Number");
    }

    #[test]
    fn points_at_a_repeated_key_however_it_is_spelled() {
        assert_eq!(pointer(r#"{"x":[{"a/b":1,"c":2,"a\/b":3}]}"#), "/x/0/a~1b");
    }

    #[test]
    fn enforces_depth_and_size() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(canonical(&nested(64)).is_ok());
        assert_eq!(canonical(&nested(65)).unwrap_err().reason(), Reason::LimitExceeded);
        assert_eq!(
            canonical(&format!("\"{}\"", "x".repeat(199))).unwrap_err().reason(),
            Reason::LimitExceeded
        );
    }
}
