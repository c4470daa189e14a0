//! Ranking by cosine.
//!
//! There are two ways to the nearest rows. The index lists the nearest points, and the store confirms
//! and scores them: quick when most rows pass the filter. A scan scores every row that passes: quick when
//! few do, and exact. Which holds is not known beforehand, so they take turns, each with more effort than
//! the time before, and the first to finish gives the answer.

mod code;
mod linking;
mod points;

use foldhash::HashSet;

pub use linking::link;
pub use points::Points;

use self::code::Direction;
use self::linking::{LEAST_BREADTH, MEASURED_NEAREST};
use self::points::{SWEPT_PER_BREADTH, Shortlist};
use super::cache::Entry;
use super::question::{Best, Question};
use super::subject::Subject;
use crate::error::{Error, Result};
use crate::graph::vectors::{Digest, VectorName};
use crate::graph::{Row, Slot, vectors};
use crate::query::search::Hit;
use crate::query::{BATCH_ROWS, Collector, Ending, Place, Plan, Scanner};
use crate::store::Value;

/// A scan reads about this many rows in the time that the index takes to list one point.
const ROWS_PER_POINT: usize = 12;
/// A plan that is narrowed already gets this many rows before the index is asked.
const FIRST_SCAN_ROWS: u64 = 256;
/// Comparing this many bytes of codes costs about as much as a row.
const CODE_BYTES_PER_ROW: usize = 2_048;
const MOST_UNSCORED_ROWS: usize = 65_536;
/// A walk is trusted a little past the depth that it was made for.
const BREADTH_SLACK: f64 = 1.2;

pub fn rank(question: &Question<'_, '_>, entry: Option<&Entry>, target: &[f32]) -> Result<(Best, String)> {
    if let Subject::Vectors(name, stored) = question.subject {
        stored.check_dimensions(name, target.len())?;
    }
    let Scanner { context, plan, moment, .. } = *question.scanner;
    let direction = &Direction::of(target);
    let mut scan = Scan { scorer: Scorer::new(question, direction), unscored: Vec::new(), place: None };
    let exact = |scan: Scan<'_, '_>| Ok((scan.scorer.best, "exact scan".to_owned()));
    let Some(entry) = entry else { return scan.advance(u64::MAX).and_then(|_| exact(scan)) };
    if !matches!(plan, Plan::Labels(_)) && scan.advance(FIRST_SCAN_ROWS)? {
        return exact(scan);
    }

    let (code, mut listed) = (code::encode(target.iter().copied()), Scorer::new(question, direction));
    let (mut count, mut seen) = (0, HashSet::default());
    loop {
        let (shortlist, all, loose) = {
            let loaded = entry.read(context)?;
            let points = &loaded.points;
            if points.count() > 0 {
                check_dimensions(question, points.dimensions(), target.len())?;
            }
            count = breadth_for(question.count, points.breadth).max(count);
            let compared = points
                .walk_for(count)
                .map_or(points.count(), |_| points.loose.len() + SWEPT_PER_BREADTH * count);
            context.spend((compared * code.len().max(256) / CODE_BYTES_PER_ROW) as u64)?;
            (
                points.shortlist(loaded.ledger.at(moment.coordinate()), &code, count)?,
                points.count(),
                points.loose.len(),
            )
        };
        listed.score_shortlist(&shortlist, &mut seen)?;
        let Some(next_count) = next_count(&shortlist, &listed.best, question.count, count) else {
            let how = match shortlist.walked {
                Some(_) => format!("graph of {} walked {count} wide, and {loose} more compared", all - loose),
                None => format!("all {all} compared"),
            };
            return Ok((listed.best, how));
        };
        count = next_count;
        let rows = if count < all / 2 { (count * ROWS_PER_POINT) as u64 } else { u64::MAX };
        if scan.advance(rows)? {
            return exact(scan);
        }
    }
}

/// How many points to list, to be sure of the nearest `depth`.
fn breadth_for(depth: usize, measured: Option<usize>) -> usize {
    let scale = (depth as f64 / MEASURED_NEAREST as f64).max(1.0).sqrt();
    ((measured.unwrap_or(LEAST_BREADTH) as f64 * scale) as usize).max(3 * depth)
}

/// How many points to list next, unless the best are found.
fn next_count(shortlist: &Shortlist, best: &Best, wanted: usize, count: usize) -> Option<usize> {
    let Some(to_beat) = best.score_to_beat() else {
        return match (shortlist.rest_at_most, shortlist.walked) {
            (None, None) => None,
            // A walk cannot reach every point, and a short answer must be a whole one.
            (None, Some(_)) => Some(usize::MAX),
            (Some(_), _) => {
                let depth = count * wanted / (best.found() + 1);
                Some(breadth_for(depth, shortlist.walked).clamp(2 * count, 32 * count))
            }
        };
    };
    let depth = shortlist.estimates.iter().filter(|estimate| f64::from(**estimate) >= to_beat).count();
    let needed = shortlist.walked.map_or(0, |measured| breadth_for(depth, Some(measured)));
    if needed as f64 > count as f64 * BREADTH_SLACK {
        return Some(needed);
    }
    shortlist.rest_at_most.is_some_and(|rest| f64::from(rest) >= to_beat).then_some(4 * count)
}

fn check_dimensions(question: &Question<'_, '_>, dimensions: usize, given: usize) -> Result<()> {
    VectorName { number: 0, dimensions }.check_dimensions(question.subject.name(), given)
}

/// Scores rows by their stored vectors.
struct Scorer<'a, 's> {
    question: &'a Question<'a, 's>,
    direction: &'a Direction,
    best: Best,
}

impl<'a, 's> Scorer<'a, 's> {
    fn new(question: &'a Question<'a, 's>, direction: &'a Direction) -> Self {
        Self { question, direction, best: Best::new(question.count) }
    }

    fn score(&mut self, rows: &[(Slot, Digest)]) -> Result<()> {
        let context = self.question.scanner.context;
        for batch in rows.chunks(BATCH_ROWS) {
            context.spend((batch.len() * (1 + self.direction.dimensions() / 128)) as u64)?;
            for ((slot, _), stored) in batch.iter().zip(context.reader.vectors(batch.iter().copied())?) {
                // A text may still be waiting for its embedding.
                let Some(stored) = stored else { continue };
                check_dimensions(self.question, vectors::decode(&stored).len(), self.direction.dimensions())?;
                self.best.offer(Hit { slot: *slot, score: self.direction.cosine(&stored) });
            }
        }
        Ok(())
    }

    /// Scores the candidates that are not in `seen`, for as long as they could be among the best.
    fn score_shortlist(&mut self, shortlist: &Shortlist, seen: &mut HashSet<Slot>) -> Result<()> {
        let (mut rest, mut at_once) = (&shortlist.candidates[..], self.question.count);
        loop {
            let to_beat = self.best.score_to_beat().unwrap_or(f64::MIN);
            let hopeful = rest.partition_point(|candidate| f64::from(candidate.at_most) >= to_beat);
            let batch = rest.split_off(..hopeful.min(at_once).min(BATCH_ROWS)).unwrap_or_default();
            if batch.is_empty() {
                return Ok(());
            }
            let unseen = batch.iter().map(|candidate| candidate.slot).filter(|slot| seen.insert(*slot));
            self.score(&self.question.confirm(unseen)?)?;
            at_once = at_once.saturating_mul(2);
        }
    }
}

/// A scan of the query's rows that can pause. It fetches no vector before it must.
struct Scan<'a, 's> {
    scorer: Scorer<'a, 's>,
    unscored: Vec<(Slot, Digest)>,
    place: Option<Place>,
}

impl Scan<'_, '_> {
    /// Reads up to `rows` more. True once all are read and scored.
    fn advance(&mut self, rows: u64) -> Result<bool> {
        let (scanner, from) = (self.scorer.question.scanner, self.place.take());
        match scanner.scan(from.as_ref(), rows, self)? {
            Ending::BudgetSpent(place) => self.place = Some(place),
            Ending::Exhausted => self.scorer.score(&self.unscored)?,
            Ending::Stopped | Ending::Satisfied(_) => return Err(Error::internal("a scan stopped unasked")),
        }
        Ok(self.place.is_none())
    }
}

impl<'s> Collector<'s> for Scan<'_, 's> {
    fn wanted(&self, _: &[u8]) -> usize {
        usize::MAX
    }

    fn collect(&mut self, row: Row<'s>, _: &Value<'s>) -> Result<bool> {
        let content = self.scorer.question.subject.content(row.body()?);
        self.unscored.extend(content.map(|(digest, _)| (row.head.slot, digest)));
        if self.unscored.len() == MOST_UNSCORED_ROWS {
            self.scorer.score(&std::mem::take(&mut self.unscored))?;
        }
        Ok(true)
    }
}
