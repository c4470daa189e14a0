//! Erasing a source: what it wrote to the graph, then all that is kept of its files.
//!
//! Its number stays behind with no name and no versions, so that jobs and questions that point to it
//! still make sense.

use telha_contracts::Reason;

use super::clarification::Clarification;
use super::letters::LetterSet;
use super::source::{Source, Version, VersionId, kind};
use super::{Ingestion, scratch, untraced};
use crate::error::Result;
use crate::graph::codec::{Decoder, Key};
use crate::graph::{Eraser, Kind, Origin, Reader, Slot, Written, account, tag};
use crate::jobs::{Completion, Job, JobId, JobWriter, Running};
use crate::store::Transaction;
use crate::time::TxTime;

const HEADS_READ_AT_ONCE: usize = 20_000;
const VERSIONS_PER_STEP: u64 = 2_000;
const BYTES_PER_STEP: usize = 4 << 20;

impl Source {
    /// Frees the name, stops the uploads that wait, and queues the erasure behind the rest.
    pub fn begin_erasure(mut self, transaction: &mut Transaction<'_>, jobs: &JobWriter) -> Result<JobId> {
        self.cancel_uploads(transaction, jobs)?;
        if jobs.check_clock(transaction).is_err_and(|error| error.reason() == Reason::ClockWrong) {
            self.drop_publications(transaction, jobs)?;
        }
        if !self.is_erased() {
            transaction.delete(&self.name.key());
            self.name.name.clear();
            // No job of an earlier version can then be retried, nor a deletion queued.
            self.latest_version += 1;
            self.save(transaction)?;
        }
        jobs.enqueue(transaction, self.version_id(0).job_in_lane(kind::ERASE_SOURCE))
    }

    /// These wait until the tenant's "now" is no longer in doubt, and an erasure must not wait behind them.
    fn drop_publications(&self, transaction: &mut Transaction<'_>, jobs: &JobWriter) -> Result<()> {
        for id in self.unfinished_jobs(transaction, jobs.space())?.into_iter().rev() {
            let mut job = Job::get(transaction, id)?;
            if kind::PUBLICATIONS.contains(&job.queued_as()) {
                jobs.fail(transaction, &mut job, "its source is being erased", true)?;
            }
        }
        Ok(())
    }

    pub fn is_erased(&self) -> bool {
        self.name.name.is_empty()
    }
}

fn is_from(origin: Origin, source: u64) -> bool {
    origin.source().is_some_and(|number| number.get() == source)
}

impl Ingestion {
    pub fn erase_source(&self, running: &Running) -> Result<Completion> {
        let (space, source) =
            (running.space(), VersionId::decode(&mut Decoder(&running.job.payload))?.source);
        let source_id = Source::get(&*self.store.snapshot(space)?, source)?.id;
        let (mut count, mut tx_time) = (0, None);
        for kind in [Kind::Record, Kind::Relationship] {
            let mut next = Some(kind.slots().start);
            while let Some(from) = next {
                let slots;
                (slots, next) = self.slots_written(running, kind, from, source)?;
                if slots.is_empty() {
                    continue;
                }
                count += slots.len();
                let (clock, hooks) = (self.clock.clone(), self.hooks.clone());
                tx_time = Some(running.write(move |transaction, job| {
                    // A patch carries on the fields of the row beneath it, and names their source.
                    let is_doomed = |written: &Written<'_>| {
                        Ok(is_from(written.version.origin, source)
                            || written
                                .content()?
                                .provenance()?
                                .iter()
                                .any(|span| span.source_id == source_id))
                    };
                    let mut eraser = Eraser::begin(transaction.base(), &clock)?;
                    for head in eraser.reader.heads(&slots)? {
                        eraser.erase_versions(transaction, &head, is_doomed, source)?;
                    }
                    job.stats_json = stats(count);
                    let erasure = eraser.finish(transaction, &hooks)?;
                    untraced::add(transaction, erasure.sources);
                    Ok(erasure.tx)
                })?);
                self.store.notify(space);
            }
            self.sweep(running)?;
        }
        running.write(move |transaction, _| {
            transaction.delete(&Key::new(tag::SOURCE_SLOTS).u64(source));
            untraced::remove(transaction, source);
            Source { live_version: 0, ..Source::get(transaction, source)? }.save(transaction)
        })?;
        self.each_listed(running, Version::all_of(source), |Version { id, .. }| {
            let jobs = running.writer();
            running.write(move |transaction, _| remove_version(transaction, &jobs, id))
        })?;
        self.collect_scratch(space, &running.interrupt)?;
        self.store.notify(space);
        Ok(Completion { stats_json: stats(count), tx_time })
    }

    /// Some of the slots from `from` on that the source has ever written, and where to go on.
    fn slots_written(
        &self,
        running: &Running,
        kind: Kind,
        from: Slot,
        source: u64,
    ) -> Result<(Vec<Slot>, Option<Slot>)> {
        running.interrupt.check()?;
        let snapshot = self.store.snapshot(running.space())?;
        let reader = Reader::new(&*snapshot);
        let mut members = reader.members(kind, None, from..kind.slots().end);
        let (mut slots, mut read, mut versions, mut bytes) = (Vec::new(), 0, 0, 0);
        while let Some(head) = members.next_head()? {
            if read == HEADS_READ_AT_ONCE || versions >= VERSIONS_PER_STEP || bytes >= BYTES_PER_STEP {
                return Ok((slots, Some(head.slot)));
            }
            read += 1;
            let mut is_written = false;
            reader.each_version_until(&head, TxTime::MAX, |version| {
                is_written = is_from(version.origin, source);
                !is_written
            })?;
            if is_written {
                slots.push(head.slot);
                (versions, bytes) = (versions + head.count, bytes + head.size_bytes());
            }
        }
        Ok((slots, None))
    }
}

fn stats(count: usize) -> Vec<u8> {
    format!("{{\"erased\":{count}}}").into_bytes()
}

fn remove_version(transaction: &mut Transaction<'_>, jobs: &JobWriter, id: VersionId) -> Result<()> {
    let Some(version) = Version::find(transaction, id)? else { return Ok(()) };
    transaction.delete(&id.key());
    LetterSet::clear(transaction, version.job)?;
    if let Some(job) = Job::find(transaction, version.job)? {
        jobs.discard(transaction, &job);
    }
    let content = version.file.filter(|file| !file.is_erased).map(|file| file.content);
    for bytes in content.into_iter().chain(version.published.as_ref().map(|published| published.text)) {
        scratch::discard(transaction, bytes.blob)?;
        account::refund(transaction, bytes.length)?;
    }
    let Some(questions) = version.published.and_then(|published| published.questions) else { return Ok(()) };
    scratch::discard(transaction, questions.spool.blob)?;
    questions
        .numbers
        .iter()
        .try_for_each(|number| Clarification::redact(transaction, jobs, *number, u64::MAX))
}
