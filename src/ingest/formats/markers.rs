//! What people and programs write in a cell that has no value.
//!
//! A marker is empty only among numbers, dates or booleans. In a column of text it is text: `NA` is Namibia.

use super::numbers;

const LONGEST_BYTES: usize = 14;

#[inline]
pub fn is_marker(text: &str) -> bool {
    let may_be = matches!(
        text.as_bytes(),
        [b'n' | b'N' | b'u' | b'#' | b'-' | b'.' | b':' | b'?' | b'<' | b'(' | b'\\' | 0xe2 | 0xef, ..]
            | [b'1', b'.', b'#', ..]
    );
    may_be && text.len() <= LONGEST_BYTES && is_listed(text)
}

fn is_listed(text: &str) -> bool {
    let mut lower = [0; LONGEST_BYTES];
    let lower = &mut lower[..text.len()];
    lower.copy_from_slice(text.as_bytes());
    lower.make_ascii_lowercase();
    match &*lower {
        b"n/a" | b"na" | b"n.a." | b"n.a" | b"n/d" | b"n.d." | b"(na)" | b"(n/a)" | b"nil" | b"?" => true,
        // Databases and data frames.
        b"null" | b"(null)" | b"<null>" | b"\\n" | b"none" | b"undefined" | b"<na>" | b"nat" => true,
        b"nan" | b"-nan" | b"1.#ind" | b"-1.#ind" | b"1.#qnan" | b"-1.#qnan" => true,
        // Statistical tables.
        b"." | b".." | b"..." | b":" | b"-" | b"--" | b"---" => true,
        // Spreadsheets, also in German, French, Spanish and Portuguese.
        b"#n/a" | b"#n/a n/a" | b"#na" | b"#name?" | b"#div/0!" | b"#value!" | b"#ref!" | b"#num!" => true,
        b"#null!" | b"#spill!" | b"#calc!" | b"#error!" | b"(blank)" => true,
        b"#nv" | b"#wert!" | b"#bezug!" | b"#zahl!" | b"#valeur!" | b"#n/d" | b"#valor!" => true,
        _ => matches!(text, "…" | "–" | "—" | "−" | "－" | "#¡DIV/0!" | "#¡VALOR!" | "#¡REF!"),
    }
}

/// What is empty among numbers only: an infinity, which no stored number can be, or an accountant's `$ -`.
#[inline]
pub fn is_number_marker(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is_dash = || numbers::without_currency(text).is_some_and(|(amount, _)| amount == "-");
    ["inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(unsigned))
        || (unsigned.len() < text.len() || text.ends_with('-')) && is_dash()
}
