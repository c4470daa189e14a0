//! The one order of JSON values, as bytes that sort the same way.
//!
//! Index keys, sorting and grouping all use these bytes, so they cannot disagree. No sort key is a
//! prefix of another: keys can be joined for several fields, and inverted for a descending one.

use std::cmp::Ordering;

use super::{Json, Kind, pair_members};

const END: u8 = 0;

/// The first byte of a sort key. These numbers are on disk.
pub fn rank(kind: Kind) -> u8 {
    match kind {
        Kind::Null => 0x10,
        Kind::Number => 0x20,
        Kind::String => 0x30,
        Kind::Object => 0x40,
        Kind::Array => 0x50,
        Kind::Boolean => 0x60,
    }
}

pub fn write_sort_key(out: &mut Vec<u8>, value: Json<'_>) {
    let kind = value.kind();
    out.push(rank(kind));
    match kind {
        Kind::Null => {}
        Kind::Boolean => out.push(u8::from(value.as_bool() == Some(true))),
        Kind::Number => {
            let (floor, excess) = value.as_number().map_or((0.0, 0), |number| number.floor_and_excess());
            let bits = if floor < 0.0 { !floor.to_bits() } else { floor.to_bits() | 1 << 63 };
            out.extend_from_slice(&bits.to_be_bytes());
            match excess {
                0 => out.push(END),
                _ => out.extend_from_slice(&(excess | 1 << 15).to_be_bytes()),
            }
        }
        Kind::String => {
            // UTF-8 never uses 0xFF, so adding one frees zero to end the string.
            out.extend(value.as_utf8().unwrap_or_default().iter().map(|byte| byte.wrapping_add(1)));
            out.push(END);
        }
        Kind::Array => {
            value.elements().for_each(|element| write_sort_key(out, element));
            out.push(END);
        }
        Kind::Object => {
            for (key, member) in value.members() {
                write_sort_key(out, key);
                write_sort_key(out, member);
            }
            out.push(END);
        }
    }
}

/// Stops at the first that differs.
pub fn have_equal_members<'a>(
    left: impl Iterator<Item = (Json<'a>, Json<'a>)>,
    right: impl Iterator<Item = (Json<'a>, Json<'a>)>,
) -> bool {
    pair_members(left, right)
        .all(|(_, values)| matches!(values, [Some(left), Some(right)] if left.equals(right)))
}

impl Json<'_> {
    pub fn sort_key(self) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.0.len() + 10);
        write_sort_key(&mut key, self);
        key
    }

    /// The order of the sort keys, without building them for scalars.
    #[inline]
    pub fn compare(self, other: Json<'_>) -> Ordering {
        match (self.kind(), other.kind()) {
            (Kind::Number, Kind::Number) => self.as_number().cmp(&other.as_number()),
            (Kind::String, Kind::String) => self.as_utf8().cmp(&other.as_utf8()),
            (left, right) if left != right => left.cmp(&right),
            _ => self.sort_key().cmp(&other.sort_key()),
        }
    }

    /// Equal by value. Only numbers have more than one canonical spelling.
    #[inline]
    pub fn equals(self, other: Json<'_>) -> bool {
        self.0 == other.0
            || match (self.kind(), other.kind()) {
                (Kind::String, _) => false,
                (Kind::Object, Kind::Object) => have_equal_members(self.members(), other.members()),
                _ => self.compare(other).is_eq(),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_sort_by_kind_and_then_by_value() {
        let ascending: &[&[&str]] = &[
            &["null"],
            &["-1e+300"],
            &["-9223372036854775808", "-9.223372036854776e+18"],
            &["-9223372036854775807"],
            &["-1.5"],
            &["0", "0.0", "-0.0"],
            &["1", "1.0"],
            &["9007199254740992", "9007199254740992.0"],
            &["9007199254740993"],
            &["18446744073709551615"],
            &["1.8446744073709552e+19"],
            &[r#""""#],
            &[r#""\u0000""#],
            &[r#""\n""#],
            &[r#""a""#],
            &[r#""ab""#],
            &["\"\u{FFFF}\""],
            &["\"\u{10000}\""],
            &["{}"],
            &[r#"{"a":1}"#, r#"{"a":1.0}"#],
            &["[]"],
            &["[1]"],
            &["[1,null]"],
            &["false"],
            &["true"],
        ];
        let ranked = || {
            ascending.iter().enumerate().flat_map(|(rank, equal)| equal.iter().map(move |text| (rank, text)))
        };
        for (left_rank, left) in ranked() {
            for (right_rank, right) in ranked() {
                let (a, b) = (Json(left.as_bytes()), Json(right.as_bytes()));
                let expected = left_rank.cmp(&right_rank);
                assert_eq!(a.compare(b), expected, "{left} against {right}");
                assert_eq!(a.sort_key().cmp(&b.sort_key()), expected, "keys of {left} and {right}");
                assert_eq!(a.equals(b), expected.is_eq());
            }
        }
    }
}
