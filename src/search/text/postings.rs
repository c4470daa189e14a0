//! The inverted index: for each term, a compressed list of the holdings that have it, and how often.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Analyzer;
use crate::graph::codec::{Decoder, put_varint};
use crate::search::ledger::{Ledger, Number};

#[derive(Default, Serialize, Deserialize)]
pub struct Postings {
    lists: HashMap<Box<str>, List>,
    heap_bytes: usize,
}

/// For each holding, ascending, the gap from the one before and a byte for how often it has the term.
#[derive(Default, Serialize, Deserialize)]
pub struct List {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    last: Number,
    pub count: u32,
}

impl List {
    /// Gives the bytes by which it grew.
    fn add(&mut self, holding: Number, occurrences: u8) -> usize {
        let capacity = self.bytes.capacity();
        match self.bytes.last_mut() {
            Some(so_far) if self.last == holding => *so_far = so_far.saturating_add(occurrences),
            _ => {
                put_varint(&mut self.bytes, (holding - self.last).into());
                self.bytes.push(occurrences);
                (self.last, self.count) = (holding, self.count + 1);
            }
        }
        self.bytes.capacity() - capacity
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Number, u8)> {
        let (mut decoder, mut holding) = (Decoder(&self.bytes), 0);
        (0..self.count).map_while(move |_| {
            holding += decoder.varint().ok()? as Number;
            Some((holding, *decoder.0.split_off_first()?))
        })
    }
}

impl Postings {
    pub fn size_bytes(&self) -> usize {
        self.heap_bytes + self.lists.capacity() * size_of::<(Box<str>, List)>()
    }

    pub fn list(&self, term: &str) -> Option<&List> {
        self.lists.get(term)
    }

    /// Holdings come in order. Gives the number of words.
    pub fn add(&mut self, holding: Number, analyzer: &mut Analyzer, text: &str) -> u32 {
        analyzer.each_word(text, |terms| {
            for term in terms {
                self.heap_bytes += match self.lists.get_mut(term) {
                    Some(list) => list.add(holding, 1),
                    None => {
                        term.len().next_multiple_of(8)
                            + self.lists.entry(term.clone()).or_default().add(holding, 1)
                    }
                };
            }
        })
    }

    /// Leaves no trace of erased records.
    pub fn purge(&mut self, ledger: &Ledger) {
        self.heap_bytes = 0;
        self.lists.retain(|term, list| {
            let before = std::mem::take(list);
            for (holding, occurrences) in before.iter().filter(|(holding, _)| !ledger.is_erased(*holding)) {
                self.heap_bytes += list.add(holding, occurrences);
            }
            self.heap_bytes += if list.count > 0 { term.len().next_multiple_of(8) } else { 0 };
            list.count > 0
        });
    }
}
