//! Reads canonical JSON without building a tree. A [`Json`] is the bytes of one value, and its members and elements
//! are found by skipping over their neighbours.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::Number;

/// One value in canonical form. Other bytes give meaningless answers, but never a panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(pub &'a [u8]);

/// In the order that values of different kinds sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    Number,
    String,
    Object,
    Array,
    Boolean,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Number => "number",
            Self::String => "string",
            Self::Object => "object",
            Self::Array => "array",
            Self::Boolean => "boolean",
        }
    }
}

impl<'a> Json<'a> {
    pub const NULL: Self = Self(b"null");

    #[inline]
    pub fn kind(self) -> Kind {
        match self.0.first() {
            Some(b'"') => Kind::String,
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Boolean).then(|| self.0 == b"true")
    }

    #[inline]
    pub fn as_number(self) -> Option<Number> {
        if self.kind() == Kind::Number { Number::parse(self.0).ok() } else { None }
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match self.as_utf8()? {
            Cow::Borrowed(bytes) => std::str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        }
    }

    /// A string's bytes, without paying to validate them again.
    #[inline]
    pub fn as_utf8(self) -> Option<Cow<'a, [u8]>> {
        let inner = self.inside(b'"')?;
        // Most strings are short, and this loop needs no setting up.
        if inner.iter().fold(false, |found, byte| found | (*byte == b'\\')) {
            serde_json::from_slice::<String>(self.0).ok().map(|text| Cow::Owned(text.into_bytes()))
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    /// An array's elements; nothing for other kinds.
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        let mut rest = self.inside(b'[').unwrap_or_default();
        std::iter::from_fn(move || take_value(&mut rest))
    }

    /// An object's keys and values, in key order; nothing for other kinds.
    pub fn members(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        let mut rest = self.inside(b'{').unwrap_or_default();
        std::iter::from_fn(move || Some((take_value(&mut rest)?, take_value(&mut rest)?)))
    }

    /// Like [`members`](Self::members), with the keys decoded.
    pub fn named_members(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        self.members().map(|(key, value)| (key.as_str().unwrap_or_default(), value))
    }

    pub fn member(self, key: Json<'_>) -> Option<Json<'a>> {
        self.members().find(|(candidate, _)| candidate.0 == key.0).map(|(_, value)| value)
    }

    #[inline]
    fn inside(self, opening: u8) -> Option<&'a [u8]> {
        match self.0 {
            [first, inner @ .., _] if *first == opening => Some(inner),
            _ => None,
        }
    }
}

/// Every key of two objects, in order, with the value that each has under it.
pub fn pair_members<'a>(
    left: impl Iterator<Item = (Json<'a>, Json<'a>)>,
    right: impl Iterator<Item = (Json<'a>, Json<'a>)>,
) -> impl Iterator<Item = (Json<'a>, [Option<Json<'a>>; 2])> {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    std::iter::from_fn(move || {
        let order = match (left.peek(), right.peek()) {
            (Some((left, _)), Some((right, _))) if left == right => Ordering::Equal,
            (Some((left, _)), Some((right, _))) => left.as_utf8().cmp(&right.as_utf8()),
            (left, _) => {
                if left.is_some() {
                    Ordering::Less
                } else {
                    Ordering::Greater
                }
            }
        };
        let members = [left.next_if(|_| order.is_le()), right.next_if(|_| order.is_ge())];
        Some((members[0].or(members[1])?.0, members.map(|member| member.map(|(_, value)| value))))
    })
}

/// Takes one value, and the comma or colon after it, off the front of `rest`.
#[inline]
fn take_value<'a>(rest: &mut &'a [u8]) -> Option<Json<'a>> {
    let length = match rest.first()? {
        b'"' => string_length(rest),
        b'{' | b'[' => container_length(rest),
        _ => rest.iter().position(|byte| *byte == b',').unwrap_or(rest.len()),
    };
    let (value, after) = rest.split_at(length);
    *rest = after.get(1..).unwrap_or_default();
    Some(Json(value))
}

/// The length of the string that `text` starts with, quotes included.
#[inline]
pub fn string_length(text: &[u8]) -> usize {
    // Keys mostly end before a vectorized search would have begun.
    let mut at = 1 + text.iter().skip(1).take(12).take_while(|byte| !matches!(byte, b'"' | b'\\')).count();
    if text.get(at) == Some(&b'"') {
        return at + 1;
    }
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found;
        if text[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
    text.len()
}

fn container_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0usize);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at += string_length(&text[at..]) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    text.len()
}
