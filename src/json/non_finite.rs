//! `NaN`, `Infinity` and `-Infinity`, which Python writes into JSON although JSON has no such values.

use std::borrow::Cow;

use super::view::string_length;

const WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
pub(super) const LONGEST_WORD_BYTES: usize = WORDS[2].len();

/// The text with `null` for each.
pub fn with_nulls(text: &str) -> Cow<'_, str> {
    replaced(text, ["null"; 3])
}

/// The text with a valid value of the same length for each, so that a parser's positions hold for the text itself.
pub(super) fn masked(text: &str) -> Cow<'_, str> {
    replaced(text, ["[ ]", "[      ]", "[       ]"])
}

fn replaced<'a>(text: &'a str, stand_ins: [&str; 3]) -> Cow<'a, str> {
    let (bytes, mut out, mut copied, mut at) = (text.as_bytes(), String::new(), 0, 0);
    while let Some(byte) = bytes.get(at) {
        let word = matches!(byte, b'N' | b'I' | b'-')
            .then(|| WORDS.iter().position(|word| bytes[at..].starts_with(word.as_bytes())));
        if let Some(word) = word.flatten() {
            out.extend([&text[copied..at], stand_ins[word]]);
            copied = at + WORDS[word].len();
            at = copied;
        } else {
            at += if *byte == b'"' { string_length(&bytes[at..]) } else { 1 };
        }
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(out + &text[copied..]) }
}
