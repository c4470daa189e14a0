//! The file that is being read, and its encoding.

use std::io::Read;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytes;

use crate::error::Result;
use crate::limits;
use crate::text::{Lines, Window, decoded, unreadable};

const SAMPLE_BYTES: usize = 512 * 1024;
const NAME_THE_ENCODING: &str =
    "Name the file's encoding with --encoding, such as windows-1252 or windows-1250; or repair the line.";

/// Opens a source's bytes from their start, as often as asked.
pub type Open<'a> = &'a dyn Fn() -> Result<Box<dyn Read + 'a>>;

pub struct Source<'a> {
    pub name: &'a str,
    /// Empty if the app added it. Each connector has names of its own.
    pub connector: &'a str,
    pub open: Open<'a>,
    /// Where a file too large for memory has its rows counted.
    pub scratch_directory: &'a Path,
}

/// A source's text, which can be read from its start as often as needed.
pub struct Decoded<'a> {
    pub open: Open<'a>,
    pub encoding: Option<&'static Encoding>,
    /// The text is a sheet's CSV, whose lines are numbered as the sheet's rows are.
    pub counts_rows: bool,
}

impl<'a> Decoded<'a> {
    pub fn window(&self) -> Result<Window<'a>> {
        let mut window =
            Window::new(decoded((self.open)()?, self.encoding), limits::ROW_BYTES, NAME_THE_ENCODING);
        if self.counts_rows {
            window.lines = Lines::outside_quotes();
        }
        window.extend().map(|()| window)
    }
}

/// The legacy encoding that the file is plainly in. A file that leaves doubt is read as UTF-8, and so
/// fails at its first byte that is not.
pub fn legacy_encoding(open: Open<'_>) -> Result<Option<&'static Encoding>> {
    let (mut bytes, mut sample) = (DecodeReaderBytes::new(open()?), Vec::new());
    // ASCII tells nothing, so the sample is the first part that holds anything else.
    while bytes.by_ref().take(SAMPLE_BYTES as u64).read_to_end(&mut sample).map_err(unreadable)? > 0
        && sample.is_ascii()
    {
        sample.clear();
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, sample.len() < SAMPLE_BYTES);
    // Lone bytes among ASCII fit many encodings: one and the same is `£` or `Ł`. Another alphabet has whole words.
    let has_words = || sample.split(u8::is_ascii).any(|word| word.len() >= 4);
    let guess = detector.guess(None, Utf8Detection::Allow);
    Ok((guess != UTF_8 && (guess == WINDOWS_1252 || has_words())).then_some(guess))
}
