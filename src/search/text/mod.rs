//! Ranking by words, with BM25.
//!
//! A record scores for each word of the query that it has: more for a rare word, more for having it
//! often, and less for being long. Rarity and length are measured among the index's records at the
//! query's coordinate, so a search of the past ranks as it would have then.

mod analyzer;
mod postings;
mod timelines;

use std::collections::BTreeMap;

pub use analyzer::{Analyzer, DEFAULT_LANGUAGE, check_language};
pub use postings::Postings;
pub use timelines::Timelines;

use super::cache::Entry;
use super::ledger::{Number, Totals};
use super::loaded::Loaded;
use super::question::{Best, Question};
use super::subject::Subject;
use crate::error::Result;
use crate::graph::{Body, Kind};
use crate::query::search::Hit;
use crate::query::{BATCH_ROWS, Scanner};

/// How soon more occurrences stop counting, and how much length does: BM25's `k1` and `b`.
const SATURATION: f64 = 1.2;
const LENGTH_SHARE: f64 = 0.75;
/// Reading this many postings costs about as much as a row.
const POSTINGS_PER_ROW: usize = 32;

/// The query's terms, each with its share of a word.
type Terms = Vec<(Box<str>, f64)>;

pub fn rank(question: &Question<'_, '_>, entry: Option<&Entry>, words: &str) -> Result<(Best, String)> {
    let mut analyzer = Analyzer::new(question.subject.language().unwrap_or(DEFAULT_LANGUAGE))?;
    let mut terms = BTreeMap::new();
    analyzer.each_word(words, |word| {
        terms.extend(word.iter().map(|term| (term.clone(), 1.0 / word.len() as f64)))
    });
    let terms = terms.into_iter().collect();
    Ok(match entry {
        Some(entry) => (by_postings(question, entry, &terms)?, "BM25".into()),
        None => (by_scan(question, &mut analyzer, &terms)?, "BM25 by a scan".into()),
    })
}

/// BM25 for one term.
#[derive(Clone, Copy)]
struct Weight {
    most: f64,
    per_word: f64,
}

impl Weight {
    fn new(share: f64, holders: usize, totals: Totals) -> Self {
        let (count, holders) = (totals.count as f64, holders as f64);
        let rarity = (1.0 + (count - holders + 0.5) / (holders + 0.5)).ln();
        Self {
            most: share * rarity * (SATURATION + 1.0),
            per_word: SATURATION * LENGTH_SHARE * count / totals.length as f64,
        }
    }

    #[inline]
    fn score(self, occurrences: u8, length: u32) -> f64 {
        let occurrences = f64::from(occurrences);
        self.most * occurrences
            / (occurrences + SATURATION * (1.0 - LENGTH_SHARE) + self.per_word * f64::from(length))
    }
}

fn by_postings(question: &Question<'_, '_>, entry: &Entry, terms: &Terms) -> Result<Best> {
    let Scanner { context, plan, .. } = *question.scanner;
    let mut scored = score_all(question, &*entry.read(context)?, terms)?;
    let (mut best, mut rest, mut wanted) = (Best::new(question.count), &mut scored[..], question.count);
    while best.score_to_beat().is_none() && !rest.is_empty() {
        let loaded = entry.read(context)?;
        let holding = |number: Number| loaded.ledger.holding(number);
        let order = |left: &(Number, f64), right: &(Number, f64)| {
            right.1.total_cmp(&left.1).then_with(|| holding(left.0).slot.cmp(&holding(right.0).slot))
        };
        if wanted < rest.len() {
            rest.select_nth_unstable_by(wanted, order);
        }
        let leaders = rest.split_off_mut(..wanted.min(rest.len())).unwrap_or_default();
        leaders.sort_unstable_by(order);
        let candidates =
            leaders.iter().map(|(number, score)| (holding(*number).slot, holding(*number).digest, *score));
        let candidates: Vec<_> = candidates.filter(|(slot, ..)| plan.admits(*slot)).collect();
        drop(loaded);

        for batch in candidates.chunks(BATCH_ROWS) {
            let mut confirmed = question.confirm(batch.iter().map(|(slot, ..)| *slot))?;
            for &(slot, digest, score) in batch {
                if let Ok(position) = confirmed.binary_search(&(slot, digest)) {
                    confirmed.remove(position);
                    best.offer(Hit { slot, score });
                }
            }
            if best.score_to_beat().is_some() {
                break;
            }
        }
        context.spend((rest.len() / POSTINGS_PER_ROW) as u64)?;
        wanted *= 4;
    }
    Ok(best)
}

/// The score of every holding that shows and has any of the terms, in order of number.
fn score_all(question: &Question<'_, '_>, loaded: &Loaded, terms: &Terms) -> Result<Vec<(Number, f64)>> {
    let Scanner { context, moment, .. } = *question.scanner;
    let lists: Vec<_> =
        terms.iter().filter_map(|(term, share)| Some((loaded.postings.list(term)?, *share))).collect();
    let postings: usize = lists.iter().map(|(list, _)| list.count as usize).sum();
    context.spend((postings / POSTINGS_PER_ROW) as u64)?;
    let (view, worked_out) = (loaded.ledger.at(moment.coordinate()), &mut Vec::new());
    let (lengths, totals) = match view.exactly() {
        Some(present) => present,
        None if lists.is_empty() => return Ok(Vec::new()),
        None => {
            context.spend((loaded.timelines.count() / 2 / POSTINGS_PER_ROW) as u64)?;
            let mut totals = Totals::default();
            *worked_out = loaded.timelines.lengths(&loaded.ledger, moment.coordinate());
            worked_out.iter().for_each(|length| totals.add(*length));
            (&worked_out[..], totals)
        }
    };

    // Merging copies the sum for each term, so many terms are summed in a place for every holding.
    // Both add in the order of the terms, and so give the same bits.
    let is_dense = lists.len().saturating_sub(1) * postings > 2 * lengths.len();
    let (mut dense, mut sum, mut shown) =
        (vec![0.0; if is_dense { lengths.len() } else { 0 }], Vec::new(), Vec::new());
    context.spend((dense.len() / 4 / POSTINGS_PER_ROW) as u64)?;
    for (list, share) in lists {
        context.interrupt.check()?;
        shown.clear();
        shown.extend(
            list.iter()
                .map(|(number, occurrences)| (number, occurrences, lengths[number as usize]))
                .filter(|(.., length)| *length > 0),
        );
        let weight = Weight::new(share, shown.len(), totals);
        let scores =
            shown.iter().map(|&(number, occurrences, length)| (number, weight.score(occurrences, length)));
        if is_dense {
            scores.for_each(|(number, score)| dense[number as usize] += score);
        } else if sum.is_empty() {
            sum = scores.collect();
        } else {
            sum = add(&sum, &Vec::from_iter(scores));
        }
    }
    sum.extend((0..).zip(dense).filter(|(_, score)| *score > 0.0));
    Ok(sum)
}

fn add(mut left: &[(Number, f64)], mut right: &[(Number, f64)]) -> Vec<(Number, f64)> {
    let mut sum = Vec::with_capacity(left.len() + right.len());
    while let ([first, ..], [second, ..]) = (left, right) {
        let (takes_left, takes_right) = (first.0 <= second.0, second.0 <= first.0);
        sum.push((
            first.0.min(second.0),
            first.1 * f64::from(takes_left) + second.1 * f64::from(takes_right),
        ));
        (left, right) = (&left[usize::from(takes_left)..], &right[usize::from(takes_right)..]);
    }
    sum.extend_from_slice(left);
    sum.extend_from_slice(right);
    sum
}

/// With no index: one pass over the label measures it, and one over the query's rows scores them.
fn by_scan(question: &Question<'_, '_>, analyzer: &mut Analyzer, terms: &Terms) -> Result<Best> {
    let (Question { scanner, subject, .. }, mut best) = (*question, Best::new(question.count));
    let Scanner { context, moment, .. } = *scanner;
    let Subject::Fields { label_id, .. } = subject else { return Ok(best) };
    let mut count_terms = |body: Body<'_>| {
        let (text, mut occurrences) = (subject.text(body)?, vec![0u8; terms.len()]);
        let length = analyzer.each_word(&text, |word| {
            for position in
                word.iter().filter_map(|term| terms.binary_search_by_key(&term, |(term, _)| term).ok())
            {
                occurrences[position] = occurrences[position].saturating_add(1);
            }
        });
        Some((occurrences, length.max(1)))
    };

    let (mut totals, mut holders) = (Totals::default(), vec![0; terms.len()]);
    let mut members = context.reader.members(Kind::Record, Some(&[*label_id]), Kind::Record.slots());
    while let heads =
        std::iter::from_fn(|| members.next_head().transpose()).take(BATCH_ROWS).collect::<Result<Vec<_>>>()?
        && !heads.is_empty()
    {
        context.scan(heads.len())?;
        for row in context.visible(heads, moment)? {
            context.spend(POSTINGS_PER_ROW as u64)?;
            let Some((occurrences, length)) = count_terms(row.body()?) else { continue };
            totals.add(length);
            holders
                .iter_mut()
                .zip(occurrences)
                .for_each(|(holders, occurrences)| *holders += usize::from(occurrences > 0));
        }
    }
    let weights: Vec<_> =
        terms.iter().zip(holders).map(|((_, share), holders)| Weight::new(*share, holders, totals)).collect();
    scanner.scan_all(&mut |row| {
        if let Some((occurrences, length)) =
            count_terms(row.body()?).filter(|(all, _)| all.iter().any(|found| *found > 0))
        {
            let scores = weights
                .iter()
                .zip(occurrences)
                .map(|(weight, occurrences)| weight.score(occurrences, length));
            best.offer(Hit { slot: row.head.slot, score: scores.sum() });
        }
        Ok(())
    })?;
    Ok(best)
}
