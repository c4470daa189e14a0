//! Turns text into terms: Unicode words, folded in case and accent, and stemmed.
//!
//! A stemmer needs its language's accents, and people often type none. So a word with accents gives up
//! to two terms: one stemmed before they are taken off, and one after.

use foldhash::HashMap;
use rust_stemmers::{Algorithm, Stemmer};
use smallvec::SmallVec;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::canonical_combining_class;
use unicode_segmentation::UnicodeSegmentation;

use crate::error::{Error, Result, quoted};
use crate::limits;

pub const DEFAULT_LANGUAGE: &str = "english";
const LANGUAGES: [(&str, Option<Algorithm>); 19] = [
    ("arabic", Some(Algorithm::Arabic)),
    ("danish", Some(Algorithm::Danish)),
    ("dutch", Some(Algorithm::Dutch)),
    ("english", Some(Algorithm::English)),
    ("finnish", Some(Algorithm::Finnish)),
    ("french", Some(Algorithm::French)),
    ("german", Some(Algorithm::German)),
    ("greek", Some(Algorithm::Greek)),
    ("hungarian", Some(Algorithm::Hungarian)),
    ("italian", Some(Algorithm::Italian)),
    ("norwegian", Some(Algorithm::Norwegian)),
    ("portuguese", Some(Algorithm::Portuguese)),
    ("romanian", Some(Algorithm::Romanian)),
    ("russian", Some(Algorithm::Russian)),
    ("spanish", Some(Algorithm::Spanish)),
    ("swedish", Some(Algorithm::Swedish)),
    ("tamil", Some(Algorithm::Tamil)),
    ("turkish", Some(Algorithm::Turkish)),
    ("none", None),
];
const REMEMBERED_WORDS: usize = 100_000;

type Terms = SmallVec<[Box<str>; 2]>;

/// Gives the language's name as it is stored.
pub fn check_language(given: &str) -> Result<String> {
    let language = if given.is_empty() { DEFAULT_LANGUAGE.to_owned() } else { given.to_lowercase() };
    Analyzer::new(&language).map(|_| language)
}

pub struct Analyzer {
    stemmer: Option<Stemmer>,
    /// Stemming is slow, and most words have been seen before.
    remembered: HashMap<Box<str>, Terms>,
}

impl Analyzer {
    pub fn new(language: &str) -> Result<Self> {
        let (_, algorithm) = LANGUAGES.iter().find(|(name, _)| *name == language).ok_or_else(|| {
            Error::input(format!("there is no stemmer for the language {}", quoted(language)))
                .guidance(format!("The languages are {}.", LANGUAGES.map(|(name, _)| name).join(", ")))
        })?;
        Ok(Self { stemmer: algorithm.map(Stemmer::create), remembered: HashMap::default() })
    }

    /// Gives the terms of each word, and then the number of words.
    pub fn each_word(&mut self, text: &str, mut each: impl FnMut(&[Box<str>])) -> u32 {
        let mut count = 0;
        // Unicode keeps "l'avion" and "Ana's" whole.
        for word in
            text.unicode_words().flat_map(|word| word.split(['\'', '’'])).filter(|word| !word.is_empty())
        {
            let word = &word[..word.floor_char_boundary(limits::WORD_BYTES)];
            count += 1;
            if let Some(terms) = self.remembered.get(word) {
                each(terms);
                continue;
            }
            if self.remembered.len() == REMEMBERED_WORDS {
                self.remembered.clear();
            }
            let terms = self.terms(word);
            each(&terms);
            self.remembered.insert(word.into(), terms);
        }
        count
    }

    fn terms(&self, word: &str) -> Terms {
        let stem =
            |word: &str| self.stemmer.as_ref().map_or(word.into(), |stemmer| stemmer.stem(word).into_owned());
        if word.is_ascii() {
            return Terms::from_iter([stem(&word.to_ascii_lowercase()).into()]);
        }
        let folded: String = caseless::default_case_fold_str(&String::from_iter(word.nfkc())).nfc().collect();
        let mut terms =
            Terms::from_iter([stem(&plain(&folded)), stem(&folded)].map(|term| plain(&term).into()));
        terms.dedup();
        terms
    }
}

/// Takes off accents and vowel points, but no mark that makes another letter, as in Indic scripts and kana.
fn plain(word: &str) -> String {
    let mut plain = String::with_capacity(word.len());
    for letter in word.nfd().filter(|mark| !matches!(canonical_combining_class(*mark), 10..=36 | 200..)) {
        // Such as ø and ł, which Unicode does not take apart.
        match deunicode::deunicode_char(letter).filter(|_| matches!(letter, '\u{C0}'..='\u{24F}')) {
            Some(ascii) => plain.push_str(ascii),
            None => plain.push(letter),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(language: &str, text: &str) -> Vec<Box<str>> {
        let mut all = Vec::new();
        Analyzer::new(language).unwrap().each_word(text, |terms| all.extend_from_slice(terms));
        all
    }

    fn finds(language: &str, query: &str, text: &str) -> bool {
        terms(language, query).iter().any(|term| terms(language, text).contains(term))
    }

    #[test]
    fn spellings_of_a_word_find_each_other() {
        for (language, left, right) in [
            ("english", "running", "RUNS"),
            ("english", "cafe", "Cafe\u{301}s"),
            ("english", "ana", "Ana’s"),
            ("english", "office", "o\u{FB03}ces"),
            ("english", "lodz", "Łódź"),
            ("english", "istanbul", "İstanbul"),
            ("english", "京", "東京都"),
            ("german", "STRASSE", "Straßen"),
            ("french", "avion", "l'avion"),
            ("greek", "ΟΔΟΣ", "οδός"),
            ("portuguese", "informacao", "informação"),
            ("portuguese", "informações", "informação"),
        ] {
            assert!(finds(language, left, right) && finds(language, right, left), "{left}, {right}");
        }
    }

    #[test]
    fn other_words_do_not() {
        for (language, left, right) in
            [("none", "run", "runs"), ("none", "कल", "काल"), ("none", "カキ", "カギ")]
        {
            assert!(!finds(language, left, right), "{left}, {right}");
        }
    }
}
