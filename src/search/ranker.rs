//! Answers a query's `text` and `vector`: finds the indexes that it means, ranks by each, and merges the rankings.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use telha_contracts::Reason;

use super::cache::Entry;
use super::question::{Best, Question};
use super::subject::{MAKE_EMBEDDING_INDEX, Subject};
use super::{Search, text, vector};
use crate::error::{Error, Result};
use crate::graph::{Kind, Label, Slot, State};
use crate::query::Scanner;
use crate::query::search::{self, Hit, Outcome, Ranker, Ranking, Target, VectorSearch};

/// Reciprocal rank fusion gives a record `1 / (this + its rank)` for each ranking that it is in.
const FUSION_OFFSET: f64 = 60.0;
/// A record that is fair in both rankings can beat one that leads in one, so each is read this deep.
const LEAST_FUSED: usize = 60;

/// Serves one run of one query.
pub struct QueryRanker<'a> {
    search: &'a Search,
    /// The vector of the query's `vector.text`, once an earlier run has asked for it.
    embedded: Option<&'a [f32]>,
}

impl<'a> QueryRanker<'a> {
    pub fn new(search: &'a Search, embedded: Option<&'a [f32]>) -> Self {
        Self { search, embedded }
    }

    /// The vector to search for.
    fn target<'t>(&'t self, request: &'t VectorSearch, subjects: &[Subject]) -> Result<Outcome<&'t [f32]>> {
        let text = match &request.target {
            Target::Near(values) => return Ok(Outcome::Done(values)),
            Target::Text(text) => text,
        };
        let embedder = self.search.require_embedder()?;
        if subjects.is_empty() {
            return Err(Error::new(
                Reason::IndexRequired,
                "there is no such embedding index, and no vectors",
            )
            .guidance(MAKE_EMBEDDING_INDEX));
        }
        subjects.iter().filter_map(Subject::definition).try_for_each(|index| embedder.check_model(index))?;
        Ok(self.embedded.map_or_else(|| Outcome::NeedsEmbedding(text.clone()), Outcome::Done))
    }

    /// The best of what `rank` finds in each subject. It also says how it went about it.
    fn rank_each(
        &self,
        (scanner, count, state): (&Scanner<'_, '_>, usize, &State),
        subjects: Vec<Subject>,
        uses_index: bool,
        rank: impl Fn(&Question<'_, '_>, Option<&Entry>) -> Result<(Best, String)>,
    ) -> Result<Ranking> {
        let (mut hits, mut plans) = (Vec::new(), Vec::new());
        for subject in subjects.into_iter().map(Arc::new) {
            let entry = uses_index.then(|| self.search.cache.current(scanner.context, &subject, state));
            let (best, how) = rank(
                &Question { scanner, subject: &subject, count },
                entry.transpose()?.flatten().as_deref(),
            )?;
            hits.extend(best.into_hits());
            plans.push(format!("{}, {how}", subject.describe()));
        }
        if plans.len() > 1 {
            let mut seen = HashSet::default();
            hits.sort_unstable_by_key(Hit::key);
            hits.retain(|hit| seen.insert(hit.slot));
            hits.truncate(count);
        }
        Ok(Ranking {
            hits,
            plan: if plans.is_empty() { "nothing to search".into() } else { plans.join("; ") },
        })
    }
}

impl Ranker for QueryRanker<'_> {
    fn rank(
        &self,
        scanner: &Scanner<'_, '_>,
        request: &search::Search,
        count: usize,
    ) -> Result<Outcome<Ranking>> {
        let (reader, named) = (&scanner.context.reader, scanner.criteria.labels.as_deref());
        let opening = reader.open(scanner.criteria.label_names(), [])?;
        let labels: Vec<_> = match named {
            Some(named) => named
                .iter()
                .zip(opening.labels)
                .filter_map(|(name, label)| Some((name.clone(), label?)))
                .collect(),
            None => Label::list(reader.snapshot, Kind::Record)
                .map(|label| scanner.context.spend(1).and(label))
                .collect::<Result<_>>()?,
        };
        let is_hybrid = request.text.is_some() && request.vector.is_some();
        let asking = (scanner, if is_hybrid { count.max(LEAST_FUSED) } else { count }, &opening.state);
        let texts = request
            .text
            .as_ref()
            .map(|words| Subject::for_text(named, &labels).map(|subjects| (words, subjects)))
            .transpose()?;

        let mut rankings = Vec::new();
        if let Some(request) = &request.vector {
            let point = |error: Error| {
                if error.reason() == Reason::InputInvalid { error.under("vector") } else { error }
            };
            let subjects = Subject::for_vector(reader.snapshot, request.name.as_deref(), named, &labels)
                .map_err(point)?;
            let target = match self.target(request, &subjects)? {
                Outcome::Done(target) => target,
                Outcome::NeedsEmbedding(text) => return Ok(Outcome::NeedsEmbedding(text)),
            };
            let ranking = self.rank_each(asking, subjects, !request.exact, |question, entry| {
                vector::rank(question, entry, target)
            });
            rankings.push(ranking.map_err(point)?);
        }
        if let Some((words, subjects)) = texts {
            rankings.push(
                self.rank_each(asking, subjects, true, |question, entry| text::rank(question, entry, words))?,
            );
        }
        Ok(Outcome::Done(if rankings.len() == 1 { rankings.remove(0) } else { fuse(&rankings, count) }))
    }
}

fn fuse(rankings: &[Ranking], count: usize) -> Ranking {
    let mut scores = HashMap::<Slot, f64>::default();
    for (rank, hit) in rankings.iter().flat_map(|ranking| (1..).zip(&ranking.hits)) {
        *scores.entry(hit.slot).or_default() += 1.0 / (FUSION_OFFSET + f64::from(rank));
    }
    let mut best = Best::new(count);
    scores.into_iter().for_each(|(slot, score)| best.offer(Hit { slot, score }));
    let plans: Vec<_> = rankings.iter().map(|ranking| &ranking.plan[..]).collect();
    Ranking { hits: best.into_hits().collect(), plan: format!("{}; fused by rank", plans.join("; ")) }
}
