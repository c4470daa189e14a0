//! Brings the rows of each id together, in bounded memory, however they lie in the file.
//!
//! Most ids come once, or in rows that follow each other, and those pass straight through. The others are gathered on
//! the way. If they are too many for memory, they go to a temporary file, in *piles* by the hash of their id.

use std::ops::Range;
use std::path::Path;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::graph::walker::Budget;
use crate::graph::{Body, Draft, Id, VERSION_OVERHEAD_BYTES};
use crate::ingest::scratch_file::ScratchFile;
use crate::ingest::spool::id_hash;
use crate::limits;

const GATHERED_BYTES: usize = 64 << 20;
const PILES: usize = 256;
const PILE_PAGE_BYTES: usize = 64 << 10;
/// Its id and its head. Each step also writes a key for each date that its rows have, so small steps cost more.
const ENTRIES_PER_ROW: usize = 2;
const SMALL_HISTORY_BYTES: usize = 2 << 20;
const HISTORIES_COUNTED: usize = 100_000;

/// Gives `step` all rows, in batches that each hold every row of their ids, together. `repeated`
/// holds the hash of each id whose rows lie apart.
pub fn each_step(
    pages: impl Iterator<Item = Result<Vec<Draft>>>,
    repeated: &RoaringBitmap,
    scratch_directory: &Path,
    mut step: impl FnMut(Vec<Draft>) -> Result<()>,
) -> Result<()> {
    let (mut batch, mut budget) = (Vec::<Draft>::new(), Budget::STEP);
    let mut add = |row: Draft| -> Result<()> {
        if budget.is_spent() && batch.last().is_some_and(|last| last.id != row.id) {
            let next = Vec::with_capacity(batch.len());
            budget = Budget::STEP;
            step(std::mem::replace(&mut batch, next))?;
        }
        budget.spend(ENTRIES_PER_ROW, 2 * size_bytes(&row));
        batch.push(row);
        Ok(())
    };
    let (mut gathered, mut gathered_bytes, mut piles) = (Vec::new(), 0, None::<Piles>);
    let mut histories = Histories::default();
    for page in pages {
        for row in page? {
            if !repeated.contains(id_hash(row.id)) {
                add(row)?;
                continue;
            }
            histories.count(&row)?;
            gathered_bytes += size_bytes(&row);
            gathered.push(row);
            if gathered_bytes > GATHERED_BYTES {
                let piles = match &mut piles {
                    Some(piles) => piles,
                    none => none.insert(Piles::new(scratch_directory)?),
                };
                gathered.drain(..).try_for_each(|row| piles.push(&row))?;
            }
        }
    }
    let mut add_gathered = |mut rows: Vec<Draft>| {
        gather(&mut rows);
        rows.into_iter().try_for_each(&mut add)
    };
    match piles {
        Some(mut piles) => (0..PILES).try_for_each(|pile| add_gathered(piles.take(pile)?))?,
        None => add_gathered(gathered)?,
    }
    if batch.is_empty() { Ok(()) } else { step(batch) }
}

struct Piles {
    file: ScratchFile,
    /// For each pile, the places of its full pages, and the page that is being filled.
    pages: Vec<(Vec<Range<u64>>, Vec<u8>)>,
}

impl Piles {
    fn new(directory: &Path) -> Result<Self> {
        Ok(Self { file: ScratchFile::new(directory)?, pages: vec![Default::default(); PILES] })
    }

    fn push(&mut self, row: &Draft) -> Result<()> {
        let (places, open) = &mut self.pages[id_hash(row.id) as usize % PILES];
        row.encode(open);
        if open.len() >= PILE_PAGE_BYTES {
            places.push(self.file.append(&std::mem::take(open))?);
        }
        Ok(())
    }

    /// A pile's rows, in the order that they came.
    fn take(&mut self, pile: usize) -> Result<Vec<Draft>> {
        let ((mut places, open), mut rows) = (std::mem::take(&mut self.pages[pile]), Vec::new());
        places.push(self.file.append(&open)?);
        for place in &places {
            rows.extend(self.file.drafts(place)?);
        }
        Ok(rows)
    }
}

/// What each id's rows will count for in their commit, so that too many are refused before they are
/// gathered. Among very many ids it forgets the small ones; the commit itself has the last word.
#[derive(Default)]
struct Histories(HashMap<Id, usize>);

impl Histories {
    fn count(&mut self, row: &Draft) -> Result<()> {
        if self.0.len() >= HISTORIES_COUNTED {
            self.0.retain(|_, bytes| *bytes > SMALL_HISTORY_BYTES);
        }
        let bytes = self.0.entry(row.id).or_default();
        *bytes += row.body.len() + VERSION_OVERHEAD_BYTES;
        Error::check_limit("the size in bytes of their versions so far", *bytes, limits::COMMIT_BYTES)
            .map_err(|error| too_long_a_history(row, error))
    }
}

/// Names a row's key by its line, or else by its id.
pub fn key_of(row: &Draft) -> String {
    let spans = Body::decode(&row.body).and_then(|body| body.provenance()).unwrap_or_default();
    let line = spans
        .first()
        .and_then(|span| serde_json::from_slice::<Value>(&span.locator_json).ok()?["line"].as_u64());
    line.map_or_else(|| format!("the id {}", row.id), |line| format!("the key of line {line}"))
}

/// Says which rows a commit's limit was met by.
pub fn too_long_a_history(row: &Draft, limit: Error) -> Error {
    limit.within(format_args!("too many rows have {}", key_of(row))).guidance(format!(
        "The rows of one id go in one commit, where each counts for its own size and {VERSION_OVERHEAD_BYTES} \
         bytes more. Check the key, or split these rows over several sources."
    ))
}

/// Moves each row up to the first of its id, and otherwise keeps their order.
pub fn gather(rows: &mut [impl std::borrow::Borrow<Draft>]) {
    let mut ranks = HashMap::default();
    rows.sort_by_cached_key(|row| {
        let next = ranks.len();
        *ranks.entry(row.borrow().id).or_insert(next)
    });
}

fn size_bytes(row: &Draft) -> usize {
    size_of::<Draft>() + row.body.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Provenance;

    #[test]
    fn each_ids_rows_come_once_together_and_in_order_however_large_they_are() {
        const IDS: u8 = 30;
        for body_bytes in [1, GATHERED_BYTES / 40] {
            // Even ids have three rows, far apart.
            let id = |number: u8| Id::from_bytes([number + 1; 16]);
            let row = move |number, round| Draft {
                id: id(number),
                ends: None,
                validity: Default::default(),
                source_time: None,
                is_superseded: false,
                body: vec![round; body_bytes],
            };
            let pages = (0..3).map(move |round| {
                Ok((0..IDS)
                    .filter(|number| round == 0 || number % 2 == 0)
                    .map(|number| row(number, round))
                    .collect())
            });
            let repeated = (0..IDS).step_by(2).map(|number| id_hash(id(number))).collect();
            let mut seen = Vec::new();
            let step = |rows: Vec<Draft>| {
                let groups = rows.chunk_by(|left, right| left.id == right.id);
                seen.extend(
                    groups.map(|rows| (rows[0].id, rows.iter().map(|row| row.body[0]).collect::<Vec<_>>())),
                );
                Ok(())
            };
            each_step(pages, &repeated, &std::env::temp_dir(), step).unwrap();
            seen.sort();
            let expected =
                (0..IDS).map(|number| (id(number), if number % 2 == 0 { vec![0, 1, 2] } else { vec![0] }));
            assert_eq!(seen, expected.collect::<Vec<_>>());
        }
    }

    #[test]
    fn rows_that_follow_each_other_stay_in_one_step_and_in_the_order_of_the_file() {
        let row = |number: u128| Draft {
            id: Id::from_bytes((number / 7).to_be_bytes()),
            ends: None,
            validity: Default::default(),
            source_time: None,
            is_superseded: false,
            body: Vec::new(),
        };
        let (rows, mut steps) = (Vec::from_iter((0..35_000).map(row)), Vec::new());
        let pages = rows.chunks(1_000).map(|page| Ok(page.to_vec()));
        let step = |rows| {
            steps.push(rows);
            Ok(())
        };
        each_step(pages, &RoaringBitmap::new(), &std::env::temp_dir(), step).unwrap();
        assert!(steps.len() > 1 && steps.iter().all(|rows: &Vec<Draft>| rows.len().is_multiple_of(7)));
        assert_eq!(steps.concat(), rows);
    }

    #[test]
    fn too_many_rows_of_one_id_are_refused_by_line_before_any_is_gathered() {
        let id = Id::named("Meter/1");
        let row = move |line: usize| {
            let locator_json = format!(r#"{{"line":{line},"pad":"{}"}}"#, "x".repeat(1 << 20)).into();
            let span = Provenance { source_id: id, source_version: 1, start: 0, end: 0, locator_json };
            Draft::record(id, &["Meter"], &Default::default(), &[span]).map(|row| vec![row])
        };
        let endless = (1..).map(row);
        let error = each_step(endless, &[id_hash(id)].into(), &std::env::temp_dir(), |_| panic!("a step"))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("too many rows have the key of line 256: "), "{error}");
        assert!(error.ends_with("the limit is 268435456"), "{error}");
    }
}
