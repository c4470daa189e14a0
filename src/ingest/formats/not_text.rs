//! Keeps content that is no text from being loaded as text, which under a legacy encoding any bytes could be.

use std::io::Read;

use super::source::Decoded;
use crate::error::{Error, Result};
use crate::text::{decoded, unreadable};

const SAMPLE_BYTES: u64 = 64 * 1024;
/// Formats whose first bytes may well be all letters, or whose name helps the user.
const SIGNATURES: [(&[u8], &str); 6] = [
    (b"%PDF-", "a PDF"),
    (b"PK\x03\x04", "a ZIP archive, as Office documents are"),
    (b"\x89PNG", "an image"),
    (b"\xff\xd8\xff", "an image"),
    (b"GIF87a", "an image"),
    (b"GIF89a", "an image"),
];

pub fn check_start(file: &Decoded<'_>) -> Result<()> {
    let (mut sample, mut text) = (Vec::new(), Vec::new());
    (file.open)()?.take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(unreadable)?;
    if let Some((_, kind)) = SIGNATURES.iter().find(|(signature, _)| sample.starts_with(signature)) {
        return Err(Error::input(format!("the content is binary, not text: it is {kind}"))
            .guidance("Name the format that it has with --format, or export its content."));
    }
    decoded(&*sample, file.encoding).read_to_end(&mut text).map_err(unreadable)?;
    check(&text)
}

/// Text has the odd stray control character, or one kind that it uses as a separator. Binary data has many kinds, or runs
/// of zeros.
pub fn check(bytes: &[u8]) -> Result<()> {
    // Spacing, a terminal's bell, backspace and escapes, the end of a DOS file, and ASCII's own separators are text.
    let is_control = |byte: &&u8| matches!(byte, 0..=6 | 0x0e..=0x19);
    let (mut count, mut zeros, mut kinds) = (0, 0, 0u32);
    for byte in bytes.iter().filter(is_control) {
        (count, zeros, kinds) = (count + 1, zeros + usize::from(*byte == 0), kinds | 1 << byte);
    }
    if (kinds.count_ones() > 3 && count * 100 > bytes.len()) || (zeros > 1 && zeros * 8 > bytes.len()) {
        return Err(Error::input("the content is binary, not text").guidance(
            "Name the format that it has with --format. UTF-16 with no byte-order mark needs --encoding.",
        ));
    }
    Ok(())
}
