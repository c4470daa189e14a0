//! Where a query meets search. The `search` module, which lies above this one, ranks the rows through the
//! [`Ranker`] trait. Its hits then become a page like any other.

use std::borrow::Cow;

pub use super::request::{Search, Target, VectorSearch};

use super::context::BATCH_ROWS;
use super::page::{Page, Start};
use super::scan::Scanner;
use super::top::Floor;
use crate::error::Result;
use crate::graph::Slot;

#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub slot: Slot,
    pub score: f64,
}

pub struct Ranking {
    /// In order of [`Hit::key`].
    pub hits: Vec<Hit>,
    /// How they were found, in words.
    pub plan: String,
}

/// How a read that may search by meaning ends. The embedding endpoint cannot be called while a snapshot is held.
pub enum Outcome<T> {
    Done(T),
    /// Run it again, with the vector of this text.
    NeedsEmbedding(String),
}

pub trait Ranker {
    /// The best `count` of the rows that `scanner` would give.
    fn rank(&self, scanner: &Scanner<'_, '_>, search: &Search, count: usize) -> Result<Outcome<Ranking>>;
}

impl Hit {
    /// The best sorts first; of equals, the one that was written first.
    pub fn key(&self) -> u128 {
        let bits = (self.score + 0.0).to_bits();
        let descending = if bits >> 63 == 0 { bits ^ (u64::MAX >> 1) } else { bits };
        u128::from(descending) << 64 | u128::from(self.slot.0)
    }
}

impl<'s> Scanner<'_, 's> {
    /// The rows of the hits from `start` on that memory allows, and their scores.
    pub(super) fn ranked_page(&self, hits: &[Hit], start: Start) -> Result<(Page<'s>, Vec<f64>)> {
        let key = |hit: &Hit| hit.key().to_be_bytes();
        let floor = start.floor.map(|floor| floor.into_key(|_| Ok(()))).transpose()?.unwrap_or_default();
        let mut hits = &hits[hits.partition_point(|hit| key(hit)[..] < floor[..])..];
        let (mut page, mut scores) = (Page { rows: Vec::new(), next: None, partial: false }, Vec::new());
        let mut bytes = 0;
        while bytes <= self.context.settings.memory_bytes
            && let Some(batch) = hits.split_off(..hits.len().min(BATCH_ROWS))
            && !batch.is_empty()
        {
            let heads = self.context.reader.heads(&Vec::from_iter(batch.iter().map(|hit| hit.slot)))?;
            // Ranking saw each of them visible in this snapshot.
            for (hit, row) in batch.iter().zip(self.context.visible(heads, self.moment)?) {
                bytes += row.size_bytes();
                page.rows.push((Cow::Owned(key(hit).to_vec()), row));
                scores.push(hit.score);
            }
        }
        page.next = hits.first().map(|hit| Start { place: None, floor: Some(Floor::new(&key(hit))) });
        Ok((page, scores))
    }
}
