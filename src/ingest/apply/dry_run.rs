//! A dry run: what an upload would change, worked out without a write.
//!
//! The file is read as in a real load, but its rows are spooled to a temporary file. They then go through the same
//! [`Step`]s, each on a snapshot, and no step's commit is finished. So there is no job, version or stage to clean up,
//! and nothing for anybody else to see.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use roaring::RoaringBitmap;
use serde_json::{Value, json};
use telha_contracts::Reason;

use super::before::Before;
use super::grouping;
use super::step::{Step, Tally, Unsaid};
use crate::error::{Error, Result};
use crate::graph::walker::{Budget, Place};
use crate::graph::{Draft, Id, Reader, State};
use crate::ingest::builtin::Interruptible;
use crate::ingest::finish::{Change, Outcome};
use crate::ingest::formats::{self, Edition, Format, Options};
use crate::ingest::guards;
use crate::ingest::identity::Namer;
use crate::ingest::letters::{Letter, Row};
use crate::ingest::release::Placing;
use crate::ingest::scratch_file::{Cursor, ScratchFile};
use crate::ingest::source::{Inference, Reading, Source, SourceName, Target, Version};
use crate::ingest::spool::id_hash;
use crate::ingest::submission::{Extent, Stats, Submission};
use crate::ingest::{Ingestion, blob, rows, spellings};
use crate::interrupt::Interrupt;
use crate::store::{Snapshot, Space};

const DIFFERENCES_SHOWN: usize = 20;
const DIFFERENCES_BYTES: usize = 1 << 20;
const LETTERS_SHOWN: usize = 5;
/// Stands for a source that does not exist yet. Sources are counted from 1, so none has it.
const UNUSED_SOURCE: u64 = u32::MAX as u64;

/// What the reader made of the file.
struct Parsed {
    spool: ScratchFile,
    /// The places of the pages of nodes, and of edges.
    pages: [Vec<Range<u64>>; 2],
    /// Hashes: of all ids, and of those with several rows.
    seen: RoaringBitmap,
    repeated: RoaringBitmap,
    kept: Vec<Id>,
    extent: Extent,
    ends_a_line: bool,
    stats: Stats,
}

impl Parsed {
    fn drafts(&self, part: usize) -> impl Iterator<Item = Result<Vec<Draft>>> {
        self.pages[part].iter().map(|place| self.spool.drafts(place))
    }
}

/// The rows that would be set aside: how many, and the first.
#[derive(Default)]
struct Letters(u64, Vec<Value>);

impl Letters {
    fn add(&mut self, Letter { reason, row, .. }: Letter) {
        self.0 += 1;
        if let (Row::Span { locator_json, .. }, true) = (row, self.1.len() < LETTERS_SHOWN) {
            let locator: Value = serde_json::from_slice(&locator_json).unwrap_or_default();
            let place = if locator["row"].is_null() { "line" } else { "row" };
            self.1.push(json!({place: locator[place], "reason": reason}));
        }
    }
}

pub struct DryRun<'a> {
    pub ingestion: &'a Ingestion,
    pub space: Space,
    pub interrupt: &'a Interrupt,
    pub scratch_directory: &'a Path,
}

impl DryRun<'_> {
    /// Gives IngestResponse's `preview_json`.
    pub fn preview(
        &self,
        name: &SourceName,
        format: Format,
        reading: &Reading,
        file: &ScratchFile,
    ) -> Result<Vec<u8>> {
        let snapshot = self.snapshot()?;
        let (source, terms) = (Source::named(&*snapshot, name)?, reading.terms());
        let now = State::read(&*snapshot)?.next_tx(&self.ingestion.clock);
        let placing = source
            .as_ref()
            .map_or(Ok(Placing::first(terms)), |source| source.place(&*snapshot, terms, now))?;
        let baseline = source.as_ref().zip(placing.baseline());
        let baseline = baseline
            .map(|(source, release)| Version::get(&*snapshot, source.version_id(release.version)))
            .transpose()?;
        let (number, source_id, version) = source.map_or((UNUSED_SOURCE, Id::default(), 1), |source| {
            (source.number, source.id, source.latest_version + 1)
        });
        let mut before = Before::read(&*snapshot, number, placing)?;
        let target = Target { space: self.space, source: number, version };
        let inferred_json = Inference::json_before(&*snapshot, target.version_id(), reading)?;
        drop(snapshot);

        let open = || Ok(Box::new(Interruptible(Cursor(file, 0), self.interrupt.clone())) as Box<dyn Read>);
        let (connector, scratch_directory) = (&*name.connector, self.scratch_directory);
        let source = formats::Source { name: &name.name, connector, open: &open, scratch_directory };
        let options = Options::parse(format, &reading.options_json)?
            .following(reading.extension.as_deref(), &inferred_json)?;
        let (new, mut letters) = (Edition { source, options }, Letters::default());
        let parsed = self.parse(&new, target, source_id, &mut letters)?;
        before.keep(&*self.snapshot()?, &parsed.kept)?;
        let tally = self.apply(&parsed, &before, &mut letters)?;
        let outcome = Outcome { placing: before.placing, ..tally.outcome };

        let mut preview = parsed.stats.clone();
        preview.extend(outcome.stats());
        preview.extend([("setAside".into(), letters.0.into()), ("setAsideRows".into(), letters.1.into())]);
        match outcome.candidate(parsed.extent).check(&*self.snapshot()?, number, || Ok(parsed.ends_a_line)) {
            Err(error) if error.reason() != Reason::ConfirmationRequired => return Err(error),
            Err(refusal) if !reading.is_confirmed => {
                drop(preview.insert("refusal".into(), refusal.to_string().into()))
            }
            _ => {}
        }
        let (differences, has_more) = self.first_differences(baseline.as_ref(), new)?;
        preview.extend([
            ("differences".into(), differences.into()),
            ("hasMoreDifferences".into(), has_more.into()),
        ]);
        serde_json::to_vec(&preview).map_err(Error::internal)
    }

    /// None is held for long, as in a real load.
    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        self.interrupt.check()?;
        Ok(self.ingestion.store.snapshot(self.space)?)
    }

    fn parse(
        &self,
        file: &Edition<'_>,
        target: Target,
        source_id: Id,
        letters: &mut Letters,
    ) -> Result<Parsed> {
        let (pages, seen, repeated, kept, extent, stats) = Default::default();
        let spool = ScratchFile::new(self.scratch_directory)?;
        let mut parsed = Parsed { spool, pages, seen, repeated, kept, extent, ends_a_line: false, stats };
        let mut namer = Namer::new(target.source, Default::default());
        formats::read(&file.source, &file.options, &mut |mut submission: Submission| {
            spellings::use_stored(&*self.snapshot()?, &mut submission)?;
            let (batch, set_aside) = rows::draft(target, source_id, &submission, &mut namer)?;
            for (drafts, pages) in [batch.nodes, batch.edges].iter().zip(&mut parsed.pages) {
                let mut page = Vec::new();
                drafts.iter().for_each(|draft| draft.encode(&mut page));
                pages.push(parsed.spool.append(&page)?);
                let hashes = drafts.iter().map(|draft| id_hash(draft.id));
                parsed.repeated.extend(hashes.filter(|hash| !parsed.seen.insert(*hash)));
            }
            set_aside.into_iter().for_each(|letter| letters.add(letter));
            parsed.kept.extend(batch.kept);
            parsed.extent.add(&submission);
            parsed.ends_a_line =
                submission.text.bytes().last().map_or(parsed.ends_a_line, guards::is_line_end);
            parsed.stats = submission.stats;
            Ok(())
        })?;
        Ok(parsed)
    }

    fn apply(&self, parsed: &Parsed, before: &Before, letters: &mut Letters) -> Result<Tally> {
        let (Ingestion { clock, hooks, .. }, mut tally) = (self.ingestion, Tally::default());
        // The hashes of the records that the load would have written by the time that it came to the edges.
        let mut written = RoaringBitmap::new();
        for part in 0..parsed.pages.len() {
            grouping::each_step(parsed.drafts(part), &parsed.repeated, self.scratch_directory, |rows| {
                let snapshot = &*self.snapshot()?;
                let (to_new_records, rest) = split_by_ends(snapshot, &rows, &written)?;
                let new_ids = to_new_records.chunk_by(|left, right| left.id == right.id);
                new_ids.for_each(|_| tally.outcome.count(Change::Added));

                let mut step = Step::begin(snapshot, clock, hooks, None, before, &rest)?;
                let records =
                    rest.iter().filter(|row| row.ends.is_none() && step.commit.find(row.id).is_some());
                written.extend(records.map(|row| id_hash(row.id)));
                step.tally.outcome.set_aside.drain(..).for_each(|letter| letters.add(letter));
                step.tally.outcome.rejected = Default::default();
                // A new id's slot means nothing outside its step.
                step.tally.spoken.said &= &before.known;
                tally.absorb(step.tally);
                Ok(())
            })?;
        }
        let (unsaid, mut place, mut is_done) = (Unsaid::after(before, &tally), Place::default(), false);
        while !is_done {
            let snapshot = &*self.snapshot()?;
            let mut step = Step::begin(snapshot, clock, hooks, None, before, &[])?;
            is_done = step.withdraw(&unsaid, &mut place, &mut { Budget::STEP })?;
            tally.absorb(step.tally);
        }
        Ok(tally)
    }

    /// Also tells whether there are more, or whether they cannot be known since the baseline cannot be read again.
    fn first_differences(&self, baseline: Option<&Version>, new: Edition<'_>) -> Result<(Vec<Value>, bool)> {
        let text = baseline
            .and_then(|version| version.published.as_ref())
            .map_or(blob::Bytes::empty(), |one| one.text);
        let open = || {
            let text = blob::Reader::new(self.ingestion.store.clone(), self.space, text);
            Ok(Box::new(Interruptible(text, self.interrupt.clone())) as Box<dyn Read>)
        };
        let reopen = || (new.source.open)().map(|file| file as Box<dyn Read>);
        let new = Edition { source: formats::Source { open: &reopen, ..new.source }, options: new.options };
        let inferred_json =
            baseline.map(|version| Inference::json(&*self.snapshot()?, version)).transpose()?;
        let inferred_json = inferred_json.unwrap_or_default();
        let old = baseline.and_then(|version| version.file.as_ref()).map(|file| {
            let source = formats::Source { open: &open, ..new.source };
            Edition::of_text(source, &file.reading.format, &file.reading.options_json, &inferred_json)
        });
        let mut all = match old
            .transpose()
            .and_then(|old| formats::differences(old.as_ref(), &new, 2 * DIFFERENCES_SHOWN))
        {
            Err(error) if error.reason() == Reason::InputInvalid => return Ok((Vec::new(), true)),
            all => all?,
        };
        let (mut first, mut size_bytes) = (Vec::new(), 0);
        for difference in &mut all {
            let difference = difference?;
            size_bytes += difference.to_string().len();
            if first.len() == DIFFERENCES_SHOWN || size_bytes > DIFFERENCES_BYTES {
                return Ok((first, true));
            }
            first.push(difference);
        }
        Ok((first, false))
    }
}

/// Sets apart the relationships with an end that only this file's earlier steps have `written`. A step would refuse
/// them for that, but they can only be new.
fn split_by_ends<'a>(
    snapshot: &dyn Snapshot,
    rows: &'a [Draft],
    written: &RoaringBitmap,
) -> Result<(Vec<&'a Draft>, Vec<&'a Draft>)> {
    let slots = Reader::new(snapshot).slots(rows.iter().filter_map(|row| row.ends).flatten())?;
    let mut are_stored = slots.iter().map(Option::is_some);
    Ok(rows.iter().partition(|row| {
        let ends = row.ends.into_iter().flatten().zip(&mut are_stored);
        let lacking = Vec::from_iter(ends.filter(|(_, is_stored)| !is_stored).map(|(end, _)| id_hash(end)));
        !lacking.is_empty() && lacking.iter().all(|end| written.contains(*end))
    }))
}
