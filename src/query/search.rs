//! `text` and `vector`. Ranking is the work of the layer above, which lends a [`Ranker`]; here the
//! request is read, and the hits become a page like any other.

use std::borrow::Cow;

use super::context::BATCH_ROWS;
use super::page::{Page, Start};
use super::scan::Scanner;
use super::syntax::{self, Object};
use super::top::Floor;
use crate::error::{Error, Result};
use crate::graph::{Label, Slot, vectors};
use crate::json::{Json, Kind};
use crate::limits;

pub struct Search {
    pub text: Option<String>,
    pub vector: Option<VectorSearch>,
}

pub struct VectorSearch {
    pub name: Option<String>,
    pub target: Target,
    pub exact: bool,
}

pub enum Target {
    Near(Vec<f32>),
    /// To be embedded first.
    Text(String),
}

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

pub trait Ranker {
    /// The best `count` of the rows that `scanner` would give.
    fn rank(&self, scanner: &Scanner<'_, '_>, search: &Search, count: usize) -> Result<Ranking>;
}

impl Search {
    pub(super) fn read(query: &Object<'_>) -> Result<Option<Self>> {
        let text = query.optional("text", |json| Object::read(json, &["query"])?.required("query", words))?;
        let vector = query.optional("vector", VectorSearch::read)?;
        if text.is_none() && vector.is_none() {
            return Ok(None);
        }
        query.forbid(&["orderBy", "aggregate"], "cannot be used with a search, which orders by score")?;
        query.forbid(&["duringValidTime"], "cannot be used with a search, which needs one valid time")?;
        Ok(Some(Self { text, vector }))
    }
}

impl VectorSearch {
    fn read(json: Json<'_>) -> Result<Self> {
        let object = Object::read(json, &["name", "near", "text", "exact"])?;
        let target = match (object.optional("near", values)?, object.optional("text", words)?) {
            (Some(near), None) => Target::Near(near),
            (None, Some(text)) => Target::Text(text),
            _ => return Err(Error::input("a vector search needs either near or text")),
        };
        let name = object.optional("name", |json| {
            let name = syntax::text(json)?.into_owned();
            Label::check_name("vector's name", &name).map(|()| name)
        })?;
        Ok(Self { name, target, exact: object.optional("exact", syntax::boolean)?.unwrap_or(false) })
    }
}

fn words(json: Json<'_>) -> Result<String> {
    let text = syntax::text(json)?;
    Error::check_limit("the length in bytes of the text", text.len(), limits::SEARCH_TEXT_BYTES)?;
    if text.trim().is_empty() { Err(Error::input("the text is empty")) } else { Ok(text.into_owned()) }
}

fn values(json: Json<'_>) -> Result<Vec<f32>> {
    let values = syntax::list(json, |value| {
        let text = std::str::from_utf8(syntax::expect(value, Kind::Number)?.0).ok();
        Ok(text.and_then(|text| text.parse().ok()).unwrap_or(f32::NAN))
    })?;
    vectors::check(&values).map(|()| values)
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
