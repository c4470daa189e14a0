//! Checks JSON text and rewrites it in canonical form, in one pass.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use smallvec::SmallVec;

use super::number::Number;
use super::view::string_length;
use crate::error::{Error, Result, quoted};
use crate::limits;

/// Refuses repeated keys, integers beyond 64 bits, deep nesting, and a result over `max_bytes`.
/// `what` names the text in a refusal.
pub fn canonicalize(text: &[u8], what: &str, max_bytes: usize) -> Result<Vec<u8>> {
    let syntax = |error: &dyn fmt::Display| Error::input(format!("{what} is not valid JSON: {error}"));
    let checked = std::str::from_utf8(text).map_err(|error| syntax(&error).at_root())?;
    let mut writer = Writer {
        out: Vec::with_capacity(text.len().min(max_bytes)),
        max_bytes,
        depth: 0,
        numbers: NumberLiterals { rest: text, passed: 0 },
        fault: None,
        pointer: Vec::new(),
    };
    let mut parser = serde_json::Deserializer::from_str(checked);
    let parsed = (&mut writer).deserialize(&mut parser).and_then(|()| parser.end());
    if writer.out.len() > max_bytes {
        let size = text.len().max(writer.out.len());
        return Err(Error::limit(&format!("the size in bytes of {what}"), size, max_bytes).at_root());
    }
    parsed.map(|()| writer.out).map_err(|error| {
        let fault = writer.fault.unwrap_or_else(|| syntax(&error));
        writer.pointer.iter().fold(fault, Error::under).at_root()
    })
}

/// Appends `text` as a canonical JSON string.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    write_serialized(out, text);
}

pub(super) fn write_serialized(out: &mut Vec<u8>, value: impl serde::Serialize) {
    // Scalars always serialize, and a `Vec` always accepts them.
    let _ = serde_json::to_writer(out, &value);
}

impl Number {
    /// Appends the canonical text. An integer beyond 64 bits is written as a double.
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Integer(value) if (i64::MIN.into()..=u64::MAX.into()).contains(&value) => {
                write_serialized(out, value);
            }
            Self::Integer(value) => write_serialized(out, value as f64),
            Self::Double(value) => write_serialized(out, value),
        }
    }
}

struct Writer<'a> {
    out: Vec<u8>,
    max_bytes: usize,
    depth: usize,
    numbers: NumberLiterals<'a>,
    /// Our own reason for stopping, which serde's error type cannot carry.
    fault: Option<Error>,
    /// The steps to the fault, innermost first.
    pointer: Vec<String>,
}

impl Writer<'_> {
    fn refuse<E: de::Error>(&mut self, fault: Error) -> E {
        self.fault = Some(fault);
        E::custom("refused")
    }

    fn open<E: de::Error>(&mut self, bracket: u8) -> Result<(), E> {
        self.depth += 1;
        self.out.push(bracket);
        Error::check_limit("the nesting depth", self.depth, limits::JSON_DEPTH)
            .map_err(|fault| self.refuse(fault))
    }

    /// Every member and element is followed by a comma; the bracket replaces the last.
    fn close(&mut self, bracket: u8) {
        self.depth -= 1;
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn number<E>(&mut self, value: impl serde::Serialize) -> Result<(), E> {
        self.numbers.passed += 1;
        write_serialized(&mut self.out, value);
        Ok(())
    }

    /// The parser lends only strings that needed no unescaping, and those need no escaping.
    fn lent_string(&mut self, text: &str) {
        self.out.push(b'"');
        self.out.extend_from_slice(text.as_bytes());
        self.out.push(b'"');
    }

    fn sort_members(&mut self, start: usize, members: &mut [(Cow<'_, str>, Range<usize>)]) -> Result<()> {
        members.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        if let Some([(key, _), _]) = members.array_windows().find(|[left, right]| left.0 == right.0) {
            return Err(Error::input(format!("the key {} is repeated", quoted(key))).under(key));
        }
        let unsorted = self.out[start..].to_vec();
        self.out.truncate(start);
        for (_, range) in members {
            self.out.extend_from_slice(&unsorted[range.start - start..range.end - start]);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Writer<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.out.len() > self.max_bytes {
            return Err(de::Error::custom("too large"));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Writer<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.out.extend_from_slice(b"null");
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        write_serialized(&mut self.out, value);
        Ok(())
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.number(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.number(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        // The parser turns an integer beyond 64 bits into a double, which would lose digits.
        if value.abs() >= i64::MAX as f64 && self.numbers.current_is_integer() {
            let fault = Error::input("the integer does not fit in 64 bits, so it could not come back exact")
                .guidance("Send it as a string, or with a fraction or exponent to store it as a double.");
            return Err(self.refuse(fault));
        }
        self.number(value)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<(), E> {
        self.lent_string(text);
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        write_string(&mut self.out, text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        self.open(b'[')?;
        for index in 0usize.. {
            let element = elements.next_element_seed(&mut *self);
            if element.inspect_err(|_| self.pointer.push(index.to_string()))?.is_none() {
                break;
            }
            self.out.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.open(b'{')?;
        let start = self.out.len();
        let mut members = SmallVec::<[(Cow<'de, str>, Range<usize>); 16]>::new();
        let mut sorted = true;
        while let Some(MemberKey(key)) = entries.next_key()? {
            let member_start = self.out.len();
            match &key {
                Cow::Borrowed(key) => self.lent_string(key),
                Cow::Owned(key) => write_string(&mut self.out, key),
            }
            self.out.push(b':');
            entries.next_value_seed(&mut *self).inspect_err(|_| self.pointer.push(key.to_string()))?;
            self.out.push(b',');
            sorted &= members.last().is_none_or(|(previous, _)| *previous < key);
            members.push((key, member_start..self.out.len()));
        }
        if !sorted {
            self.sort_members(start, &mut members).map_err(|fault| self.refuse(fault))?;
        }
        self.close(b'}');
        Ok(())
    }
}

/// Borrowed from the text, unless it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(super) struct MemberKey<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Finds how a number was spelled, which the parser does not tell. It runs only when asked.
struct NumberLiterals<'a> {
    rest: &'a [u8],
    /// Numbers that the parser has given since `rest` began.
    passed: usize,
}

impl NumberLiterals<'_> {
    fn current_is_integer(&mut self) -> bool {
        while let Some(first) = self.rest.first() {
            let length = match first {
                b'"' => string_length(self.rest),
                b'-' | b'0'..=b'9' => {
                    let length =
                        self.rest.iter().take_while(|byte| b"+-.eE0123456789".contains(byte)).count();
                    if self.passed == 0 {
                        return !self.rest[..length].iter().any(|byte| b".eE".contains(byte));
                    }
                    self.passed -= 1;
                    length
                }
                _ => 1,
            };
            self.rest = &self.rest[length..];
        }
        false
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
        let text = "[18446744073709551615,-9223372036854775808,1.5777777777770001,0.0,5e-324]";
        assert_eq!(canonical(text).unwrap(), text);
    }

    #[test]
    fn tells_a_huge_integer_from_a_huge_double() {
        assert!(canonical(r#"["1", 1e30, 2, 18446744073709551616.0]"#).is_ok());
        assert_eq!(pointer(r#"{"a":"\"7", "b":[1e30, 3, 18446744073709551616]}"#), "/b/2");
        assert_eq!(pointer("[-9223372036854775809]"), "/0");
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
