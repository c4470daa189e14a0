//! Answers two questions about a row that depend on all other rows with its id, in bounded memory: how often the id
//! has come before, and which parts of the row's span no later row covers.
//!
//! A small file's ids are counted in a map. For a large one there is an extra pass, the *rehearsal*, which writes each
//! question to one of many temporary *piles*, by the hash of its id. Each pile is small enough to be answered in
//! memory. The real pass asks the same questions in the same order, and reads the answers back.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;
use tempfile::SpooledTempFile;

use crate::error::{Error, Result};
use crate::graph::Id;
use crate::store::StoreError;
use crate::time::{SourceTime, Span, ValidTime};

/// As many as fit a table of 2²¹ slots. With it they take 47 MB.
pub const IDS_IN_MEMORY: u64 = 1_800_000;
const PILES: usize = 64;
const PILE_MEMORY_BYTES: usize = 128 * 1024;

type Questions = BufReader<SpooledTempFile>;
type Answers = BufWriter<SpooledTempFile>;

pub struct Piles<'a> {
    directory: &'a Path,
    chooser: RandomState,
    questions: Vec<BufWriter<SpooledTempFile>>,
    answers: Vec<BufReader<SpooledTempFile>>,
}

impl<'a> Piles<'a> {
    fn new(directory: &'a Path) -> Self {
        let questions = (0..PILES).map(|_| pile(directory)).collect();
        Self { directory, chooser: RandomState::default(), questions, answers: Vec::new() }
    }

    /// In the rehearsal, notes the question. Afterwards, gives the place to read its answer from.
    fn ask(&mut self, id: Id, details: &[i64]) -> io::Result<Option<&mut impl Read>> {
        let pile = self.chooser.hash_one(id) as usize % PILES;
        if let Some(questions) = self.questions.get_mut(pile) {
            questions.write_all(id.as_bytes())?;
            write_numbers(questions, details)?;
        }
        Ok(self.answers.get_mut(pile))
    }

    fn settle(&mut self, answer: fn(&mut Questions, &mut Answers) -> io::Result<()>) -> Result<()> {
        let answer_pile = |questions| {
            let mut answers = pile(self.directory);
            answer(&mut reread(questions)?, &mut answers)?;
            reread(answers)
        };
        self.answers =
            self.questions.drain(..).map(answer_pile).collect::<io::Result<_>>().map_err(scratch_failed)?;
        Ok(())
    }
}

fn pile(directory: &Path) -> BufWriter<SpooledTempFile> {
    BufWriter::new(SpooledTempFile::new_in(PILE_MEMORY_BYTES, directory))
}

fn reread(pile: BufWriter<SpooledTempFile>) -> io::Result<BufReader<SpooledTempFile>> {
    let mut file = pile.into_inner()?;
    file.rewind()?;
    Ok(BufReader::new(file))
}

pub fn scratch_failed(error: io::Error) -> Error {
    match StoreError::from(error) {
        // The job then waits for room, and loses no attempt.
        full @ StoreError::DiskFull => full.into(),
        other => Error::internal(format_args!("a scratch file failed: {other}")),
    }
}

fn write_numbers(pile: &mut impl Write, numbers: &[i64]) -> io::Result<()> {
    numbers.iter().try_for_each(|number| pile.write_all(&number.to_le_bytes()))
}

fn read_array<const N: usize>(pile: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    pile.read_exact(&mut bytes).map(|()| bytes)
}

fn read_number(pile: &mut impl Read) -> io::Result<i64> {
    read_array(pile).map(i64::from_le_bytes)
}

fn read_span(pile: &mut impl Read) -> io::Result<Span> {
    Ok(Span { start: ValidTime(read_number(pile)?), end: ValidTime(read_number(pile)?) })
}

/// Tells how often an id has come before.
pub enum Occurrences<'a> {
    InMemory(Counts),
    Rehearsed(Piles<'a>),
}

impl<'a> Occurrences<'a> {
    pub fn new(expected: u64, directory: &'a Path) -> Self {
        if expected > IDS_IN_MEMORY {
            return Self::Rehearsed(Piles::new(directory));
        }
        Self::InMemory(Counts::with_capacity(expected as usize))
    }

    pub fn earlier(&mut self, id: Id) -> Result<u32> {
        match self {
            Self::InMemory(counts) => Ok(counts.count(id)),
            Self::Rehearsed(piles) => {
                let answer = piles.ask(id, &[]).and_then(|pile| pile.map(read_array).transpose());
                Ok(answer.map_err(scratch_failed)?.map_or(0, u32::from_le_bytes))
            }
        }
    }

    /// Ends the rehearsal.
    pub fn settle(&mut self) -> Result<()> {
        match self {
            Self::InMemory(counts) => {
                *counts = Counts::with_capacity(counts.ids.len());
                Ok(())
            }
            Self::Rehearsed(piles) => piles.settle(|questions, answers| {
                let mut counts = Counts::default();
                while !questions.fill_buf()?.is_empty() {
                    answers.write_all(&counts.count(Id::from_bytes(read_array(questions)?)).to_le_bytes())?;
                }
                Ok(())
            }),
        }
    }
}

/// The table holds only positions, so that what is touched at random is small enough for the processor's cache.
#[derive(Default)]
pub struct Counts {
    hasher: RandomState,
    positions: HashTable<u32>,
    ids: Vec<(Id, u32)>,
}

impl Counts {
    fn with_capacity(ids: usize) -> Self {
        Self { positions: HashTable::with_capacity(ids), ids: Vec::with_capacity(ids), ..Self::default() }
    }

    /// Gives how often it was counted before.
    fn count(&mut self, id: Id) -> u32 {
        let Self { hasher, positions, ids } = self;
        let (id_at, hash) = (|at: &u32| ids[*at as usize].0, |id: Id| hasher.hash_one(id.0.as_u128()));
        let entry = positions.entry(hash(id), |at| id_at(at) == id, |at| hash(id_at(at)));
        let at = *entry.or_insert(ids.len() as u32).get() as usize;
        if at == ids.len() {
            ids.push((id, 0));
        }
        ids[at].1 += 1;
        ids[at].1 - 1
    }
}

type Spans = SmallVec<[Span; 1]>;
/// Each with whether a row with a later source time covers it.
pub type Pieces = SmallVec<[(Span, bool); 1]>;

/// Tells which parts of a row's span no later version of its record with the same source time covers.
pub struct Versions<'a>(Piles<'a>);

impl<'a> Versions<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self(Piles::new(directory))
    }

    pub fn pieces(&mut self, id: Id, span: Span, source: Option<SourceTime>) -> Result<Pieces> {
        let details = [span.start.0, span.end.0, source.unwrap_or(SourceTime::MAX).0];
        let answer = self.0.ask(id, &details).and_then(|pile| match pile {
            Some(pile) => {
                (0..read_number(pile)?).map(|_| Ok((read_span(pile)?, read_number(pile)? != 0))).collect()
            }
            None => Ok(Pieces::new()),
        });
        answer.map_err(scratch_failed)
    }

    /// Ends the rehearsal.
    pub fn settle(&mut self) -> Result<()> {
        self.0.settle(|questions, answers| {
            let mut versions = Vec::new();
            while !questions.fill_buf()?.is_empty() {
                let (id, span) = (read_array::<16>(questions)?, read_span(questions)?);
                versions.push((id, (read_number(questions)?, span.start), versions.len(), span));
            }
            versions.sort_unstable();
            let superseded = |start, end| (start < end).then_some((Span { start, end }, true));
            let mut pieces = vec![Pieces::new(); versions.len()];
            for record in versions.chunk_by(|one, other| one.0 == other.0) {
                let mut covered = BTreeMap::new();
                for same_date in record.chunk_by(|one, other| one.1.0 == other.1.0).rev() {
                    let mut covered_then = BTreeMap::new();
                    for (_, _, row, span) in same_date.iter().rev() {
                        for showing_then in cover(&mut covered_then, *span) {
                            let mut at = showing_then.start;
                            for showing in cover(&mut covered, showing_then) {
                                pieces[*row].extend(superseded(at, showing.start));
                                pieces[*row].push((showing, false));
                                at = showing.end;
                            }
                            pieces[*row].extend(superseded(at, showing_then.end));
                        }
                    }
                }
            }
            pieces.iter().try_for_each(|pieces| {
                write_numbers(answers, &[pieces.len() as i64])?;
                pieces.iter().try_for_each(|(span, is_superseded)| {
                    write_numbers(answers, &[span.start.0, span.end.0, i64::from(*is_superseded)])
                })
            })
        })
    }
}

/// Adds `span` to disjoint spans, kept as start by end, and gives the parts of it that are new.
fn cover(covered: &mut BTreeMap<ValidTime, ValidTime>, span: Span) -> Spans {
    let (mut fresh, mut merged, mut at) = (Spans::new(), span, span.start);
    while let Some((&end, &start)) =
        covered.range(span.start..).next().filter(|(_, start)| **start <= span.end)
    {
        covered.remove(&end);
        fresh.extend((at < start).then_some(Span { start: at, end: start }));
        at = end;
        merged = Span { start: merged.start.min(start), end: merged.end.max(end) };
    }
    fresh.extend((at < span.end).then_some(Span { start: at, end: span.end }));
    covered.insert(merged.end, merged.start);
    fresh
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u32) -> Id {
        Id::from_bytes(u128::from(number).to_le_bytes())
    }

    #[test]
    fn a_scratch_file_that_fills_the_disk_is_no_fault_of_the_job() {
        assert_eq!(
            scratch_failed(io::ErrorKind::StorageFull.into()).reason(),
            telha_contracts::Reason::DiskFull
        );
    }

    #[test]
    fn a_rehearsal_counts_as_a_map_does() {
        let directory = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        // Half are one id, so that its pile goes to disk.
        let ids: Vec<_> =
            (0..40_000).map(|_| id(if random.bool() { 0 } else { random.u32(..5_000) })).collect();
        let answers = [0, IDS_IN_MEMORY + 1].map(|expected| {
            let mut occurrences = Occurrences::new(expected, directory.path());
            ids.iter().try_for_each(|id| occurrences.earlier(*id).map(drop)).unwrap();
            occurrences.settle().unwrap();
            ids.iter().map(|id| occurrences.earlier(*id).unwrap()).collect::<Vec<_>>()
        });
        assert_eq!(answers[0], answers[1]);
        assert!(answers[0].iter().any(|count| *count > 10_000));
    }

    #[test]
    fn each_moment_belongs_to_the_last_version_that_covers_it() {
        let directory = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        let mut draw = |_| {
            let start = random.i64(0..20);
            let span = Span { start: ValidTime(start), end: ValidTime(start + random.i64(1..10)) };
            (id(random.u32(..40)), span, Some(SourceTime(random.i64(0..3))))
        };
        let rows: Vec<_> = (0..300).map(&mut draw).collect();
        let mut versions = Versions::new(directory.path());
        rows.iter().for_each(|(id, span, source)| drop(versions.pieces(*id, *span, *source).unwrap()));
        versions.settle().unwrap();
        for (row, (id, span, source)) in rows.iter().enumerate() {
            let pieces = versions.pieces(*id, *span, *source).unwrap();
            for time in (0..30).map(ValidTime) {
                let rivals =
                    (0..rows.len()).filter(|rival| rows[*rival].0 == *id && rows[*rival].1.contains(time));
                let wins = |known: Option<SourceTime>| {
                    let rivals = rivals.clone().filter(|rival| rows[*rival].2 <= known);
                    rivals.max_by_key(|rival| (rows[*rival].2, rows[*rival].1.start)) == Some(row)
                };
                let piece = pieces.iter().find(|(span, _)| span.contains(time));
                let expected = wins(*source).then(|| !wins(Some(SourceTime::MAX)));
                assert_eq!(piece.map(|piece| piece.1), expected, "row {row} at {time}");
            }
        }
    }
}
