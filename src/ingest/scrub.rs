//! Erasing a record from all that ingestion keeps: the text and bytes of sources, spools, dead
//! letters, questions, and what jobs have said.
//!
//! Every step can be taken twice, so a job that is cut off starts again. A source that is being
//! ingested gets a job in its own lane as well, which runs when those uploads have ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use telha_contracts::Reason;

use super::blob::Stream;
use super::chain::Chain;
use super::clarification::Clarification;
use super::letters::{Letter, LetterSet, Row};
use super::mentions::{Findings, Fingerprint};
use super::source::{self, Source, Version, VersionId, kind};
use super::spool::Spooled;
use super::submission::Stats;
use super::{Ingestion, scratch, untraced};
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, pack, unpack};
use crate::graph::{Draft, Eraser, Id, account, tag};
use crate::jobs::{Completion, Job, JobId, JobWriter, NewJob, Running};
use crate::store::{Scan, Snapshot, Transaction};

const LISTED_AT_ONCE: usize = 256;
pub(super) const ERASED_TEXT: &str = "(erased)";

/// The payload of a [`kind::SCRUB`] job.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scrub {
    pub source: u64,
    /// The erased id. With none, those that the job `until` set aside as erased.
    pub id: Option<Id>,
    /// Versions uploaded after this job are left alone.
    pub until: JobId,
}

impl Scrub {
    pub fn enqueue(self, transaction: &mut Transaction<'_>, jobs: &JobWriter) -> Result<JobId> {
        let in_lane = VersionId { source: self.source, version: 0 }.job_in_lane(kind::SCRUB);
        jobs.enqueue(transaction, NewJob { payload: pack(&self)?, ..in_lane })
    }
}

impl Ingestion {
    /// Sweeps the graph until nothing is left of what has been erased.
    pub(super) fn sweep(&self, running: &Running) -> Result<()> {
        loop {
            let (clock, hooks) = (self.clock.clone(), self.hooks.clone());
            let had_work = running.write(move |transaction, _| {
                let mut eraser = Eraser::begin(transaction.base(), &clock)?;
                let has_work = eraser.resume(transaction)?;
                let erasure = eraser.finish(transaction, &hooks)?;
                untraced::add(transaction, erasure.sources);
                Ok(has_work)
            });
            if !had_work? {
                return Ok(());
            }
        }
    }

    /// Finishes the erasure of an id whose head is gone. `writers` are the sources that wrote it or its
    /// relationships. If they are not known, every source is searched.
    pub fn erase_record(
        &self,
        running: &Running,
        id: Id,
        writers: Option<BTreeSet<u64>>,
    ) -> Result<Completion> {
        self.sweep(running)?;
        let (space, wanted) = (running.space(), Arc::new(HashSet::from_iter([id.into()])));
        let (mut scrubbed, mut waiting) = (0, 0);
        let mut search = |source: Source| {
            let scrub = Scrub { source: source.number, id: Some(id), until: running.job.id };
            // Asked first, so that a version that is published meanwhile is seen one way or the other.
            if !source.unfinished_jobs(&*self.store.snapshot(space)?, space)?.is_empty() {
                let jobs = running.writer();
                running
                    .write(move |transaction, _| scrub.enqueue(transaction, &jobs))
                    .map_err(wait_for_room)?;
                waiting += 1;
            }
            scrubbed += u64::from(self.scrub_source(running, scrub, &wanted)?);
            Ok(())
        };
        if let Some(mut numbers) = writers {
            let snapshot = self.store.snapshot(space)?;
            numbers.extend([source::busy(&*snapshot)?, untraced::list(&*snapshot)?].concat());
            drop(snapshot);
            for number in numbers {
                let source = Source::get(&*self.store.snapshot(space)?, number)?;
                search(source)?;
            }
        } else {
            self.each_listed(running, Scan::prefix([tag::SOURCE]), search)?;
        }
        self.each_listed(running, Scan::prefix([tag::LETTER_SET]), |set: LetterSet| match set.version {
            Some(_) => Ok(()),
            None => self.drop_letters(running, &set, move |letter| letter.ids.contains(&id)),
        })?;
        self.collect_scratch(space, &running.interrupt)?;
        self.store.notify(space);
        let stats_json =
            format!("{{\"sources\":{scrubbed},\"sourcesBeingIngested\":{waiting}}}").into_bytes();
        Ok(Completion { stats_json, tx_time: None })
    }

    /// Runs a [`kind::SCRUB`] job.
    pub(super) fn scrub(&self, running: &Running) -> Result<Completion> {
        let (scrub, space): (Scrub, _) = (unpack(&running.job.payload)?, running.space());
        let mut wanted = HashSet::from_iter(scrub.id.map(Fingerprint::from));
        let set = LetterSet::find(&*self.store.snapshot(space)?, scrub.until)?;
        for page in
            set.iter().flat_map(|set| set.blob.stream(0).pages(&*self.store, space, 0..set.page_count))
        {
            let letters = page?.decode::<Letter>(unpack)?.into_iter().filter(Letter::is_for_erased);
            wanted.extend(letters.flat_map(|letter| letter.ids).map(Fingerprint::from));
        }
        self.scrub_source(running, scrub, &Arc::new(wanted))?;
        self.collect_scratch(space, &running.interrupt).map(|()| Completion::default())
    }

    /// True if some version speaks of a wanted id.
    fn scrub_source(
        &self,
        running: &Running,
        scrub: Scrub,
        wanted: &Arc<HashSet<Fingerprint>>,
    ) -> Result<bool> {
        let mut is_mentioned = false;
        self.each_listed(running, Version::all_of(scrub.source), |version: Version| {
            let Some(published) = version.published.as_ref().filter(|_| version.job <= scrub.until) else {
                return Ok(());
            };
            let found = match version.damage.lacks_mentions {
                true => Findings::everywhere(published, wanted),
                false => {
                    Findings::of(&*self.store, running.space(), published.text, wanted, &running.interrupt)?
                }
            };
            if found.ids.is_empty() {
                return Ok(());
            }
            is_mentioned = true;
            self.scrub_version(running, &version, Arc::new(found))
        })?;
        if is_mentioned {
            self.each_listed(running, Version::all_of(scrub.source), |Version { id, job, .. }| {
                let jobs = running.writer();
                let drop =
                    move |transaction: &mut Transaction<'_>, _: &mut Job| drop_file(transaction, &jobs, id);
                if job <= scrub.until { running.write(drop) } else { Ok(()) }
            })?;
        }
        Ok(is_mentioned)
    }

    fn scrub_version(&self, running: &Running, version: &Version, found: Arc<Findings>) -> Result<()> {
        let Some(published) = &version.published else { return Ok(()) };
        let (text, mut next) = (published.text, Some(0));
        while let Some(offset) = next {
            let found = found.clone();
            next = running.write(move |transaction, _| text.blank(transaction, &found.spans, offset))?;
        }
        let is_found = {
            let found = found.clone();
            move |letter: &Letter| {
                let is_blanked =
                    matches!(letter.row, Row::Span { start, end, .. } if found.overlaps(start, end));
                !letter.is_for_erased()
                    && (is_blanked || letter.ids.iter().any(|id| found.ids.contains(&(*id).into())))
            }
        };
        let set = LetterSet::find(&*self.store.snapshot(running.space())?, version.job)?;
        set.iter().try_for_each(|set| self.drop_letters(running, set, is_found.clone()))?;

        let Some(questions) = &published.questions else { return Ok(()) };
        for part in [Spooled::Nodes, Spooled::Edges, Spooled::Letters] {
            let (found, is_found) = (found.clone(), is_found.clone());
            let is_doomed = move |record: &[u8]| match part {
                Spooled::Letters => Ok(is_found(&unpack(record)?)),
                _ => Ok(found.ids.contains(&Draft::decode(&mut Decoder(record))?.id.into())),
            };
            let (stream, page_count) = (questions.spool.stream(part), questions.spool.page_count(part));
            self.drop_records(running, stream, page_count, is_doomed, |_, _| Ok(()))?;
        }
        for number in found.questions.iter().filter_map(|position| questions.numbers.get(*position).copied())
        {
            let jobs = running.writer();
            running.write(move |transaction, _| Clarification::redact(transaction, &jobs, number, 1))?;
        }
        Ok(())
    }

    fn drop_letters(
        &self,
        running: &Running,
        set: &LetterSet,
        is_doomed: impl Fn(&Letter) -> bool + Clone + Send + 'static,
    ) -> Result<()> {
        let (job, is_doomed) = (set.job, move |record: &[u8]| Ok(is_doomed(&unpack(record)?)));
        self.drop_records(
            running,
            set.blob.stream(0),
            set.page_count,
            is_doomed,
            move |transaction, count| {
                let Some(set) = LetterSet::find(transaction, job)? else { return Ok(()) };
                LetterSet { count: set.count.saturating_sub(count), ..set }.save(transaction)
            },
        )
    }

    /// Rewrites the pages that hold doomed records. `dropped` gets their number, in that transaction.
    fn drop_records(
        &self,
        running: &Running,
        stream: Stream,
        page_count: u64,
        is_doomed: impl Fn(&[u8]) -> Result<bool> + Clone + Send + 'static,
        dropped: impl Fn(&mut Transaction<'_>, u64) -> Result<()> + Copy + Send + 'static,
    ) -> Result<()> {
        for number in 0..page_count {
            running.interrupt.check()?;
            let Some(page) = stream.page(&*self.store.snapshot(running.space())?, number)? else { continue };
            if page.decode(&is_doomed)?.contains(&true) {
                let is_doomed = is_doomed.clone();
                running.write(move |transaction, _| {
                    let count = stream.drop_records(transaction, number, &is_doomed)?;
                    dropped(transaction, count)
                })?;
            }
        }
        Ok(())
    }

    /// Gives the value of each entry, with no snapshot held meanwhile.
    pub(super) fn each_listed<T: serde::de::DeserializeOwned>(
        &self,
        running: &Running,
        scan: Scan,
        mut each: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut scan = scan.limit(LISTED_AT_ONCE);
        loop {
            running.interrupt.check()?;
            let snapshot = self.store.snapshot(running.space())?;
            let entries = snapshot.scan(scan.clone()).collect::<Result<Vec<_>, _>>()?;
            let values: Vec<T> = entries.iter().map(|(_, value)| unpack(value)).collect::<Result<_>>()?;
            let last_key = entries.get(LISTED_AT_ONCE - 1).map(|(key, _)| key.to_vec());
            drop(entries);
            drop(snapshot);
            values.into_iter().try_for_each(&mut each)?;
            let Some(last_key) = last_key else { return Ok(()) };
            scan = scan.after(&last_key);
        }
    }
}

/// A lane that is full now will have room later.
fn wait_for_room(error: Error) -> Error {
    match error.reason() {
        Reason::LimitExceeded => Error::new(Reason::Overloaded, error.to_string()),
        _ => error,
    }
}

/// Drops a version's bytes, and the words of its job, which may quote them. One that is still being
/// ingested is left for later.
fn drop_file(transaction: &mut Transaction<'_>, jobs: &JobWriter, id: VersionId) -> Result<()> {
    let Some(mut version) = Version::find(transaction, id)? else { return Ok(()) };
    let Some(file) = version.file.as_mut().filter(|file| !file.is_erased) else { return Ok(()) };
    if let Some(mut job) = Job::find(transaction, version.job)? {
        if !job.state.is_finished() {
            return Ok(());
        }
        redact(&mut job)?;
        jobs.save(transaction, &job)?;
    }
    file.is_erased = true;
    scratch::discard(transaction, file.content.blob)?;
    account::refund(transaction, file.content.length)?;
    version.save(transaction)
}

fn redact(job: &mut Job) -> Result<()> {
    if !job.failure_reason.is_empty() {
        job.failure_reason = ERASED_TEXT.to_owned();
    }
    if let Ok(mut stats) = serde_json::from_slice::<Stats>(&job.stats_json) {
        stats.retain(|_, value| matches!(value, Value::Number(_)));
        job.stats_json = serde_json::to_vec(&stats).map_err(Error::internal)?;
    }
    if let Some(mut chain) = Chain::of(job)? {
        chain.questions.clear();
        chain.ending.iter_mut().for_each(|ending| ending.stats_json = b"{}".to_vec());
        job.progress = chain.encode()?;
    }
    Ok(())
}

/// Whether a dead letter names the id.
pub fn has_letter(snapshot: &dyn Snapshot, id: Id, interrupt: &crate::interrupt::Interrupt) -> Result<bool> {
    for set in LetterSet::list(snapshot, 0) {
        let set = set?;
        for number in 0..set.page_count {
            interrupt.check()?;
            let letters =
                set.blob.stream(0).page(snapshot, number)?.map(|page| page.decode::<Letter>(unpack));
            if letters.transpose()?.iter().flatten().any(|letter| letter.ids.contains(&id)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
