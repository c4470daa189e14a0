//! Erasing a record or a relationship.
//!
//! The call removes the id from the graph and queues a job. The job sweeps what that transaction had no room for,
//! and then scrubs every source and dead letter that mentions the id.

use std::collections::BTreeSet;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use telha_contracts::Reason;

use super::scrub;
use super::sweep::{Subject, Sweeper, erase_reasons_naming_removed};
use crate::clock::Clock;
use crate::error::{Error, Result, Signal};
use crate::graph::adjacency::{self, Direction};
use crate::graph::codec::{pack_by_position, unpack};
use crate::graph::{Attribution, Eraser, Hooks, Id, Kind, Reader, tag};
use crate::ingest::letters::{Letter, LetterSet};
use crate::ingest::source::{self, Source, Version};
use crate::ingest::traces::Scrub;
use crate::ingest::traces::leads::{self, Holder};
use crate::interrupt::Interrupt;
use crate::jobs::{Completion, JobId, JobWriter, NewJob, Running};
use crate::store::{Scan, Snapshot, Space, Transaction};
use crate::time::TxTime;

pub const KIND: &str = "erase-record";

#[derive(Serialize, Deserialize)]
struct Payload {
    id: Id,
    tx: TxTime,
    /// The sources that wrote what the call removed. With none, every source is searched.
    writers: Option<BTreeSet<u64>>,
}

/// The id that a job erases, and whether it searches every source for it.
pub fn target(payload: &[u8]) -> Result<(Id, bool)> {
    let Payload { id, writers, .. } = unpack(payload)?;
    Ok((id, writers.is_none()))
}

fn was_erased(reader: &Reader<'_>, id: Id) -> Result<bool> {
    Ok(!reader.open([], [id])?.erased.is_empty())
}

/// Says what erasing `id` would remove, or fails if nothing has it. `name` is the id as the caller wrote it.
pub fn describe(
    snapshot: &dyn Snapshot,
    space: Space,
    id: Id,
    name: &str,
    interrupt: &Interrupt,
) -> Result<String> {
    let reader = Reader::new(snapshot);
    let Some(head) = reader.head_of(id)? else {
        let is_known = was_erased(&reader, id)? || has_letter(snapshot, space, id, interrupt)?;
        return is_known
            .then(|| format!("what sources and dead letters hold of {name}"))
            .ok_or_else(|| Error::new(Reason::NotFound, format!("nothing has the id {name}")));
    };
    let scans = [Direction::Out, Direction::In]
        .map(|side| adjacency::scan(head.slot, side, Kind::Relationship.slots()));
    let mut relationships = 0;
    reader.each_entry(scans, |_, _| {
        relationships += 1;
        interrupt.check().map(|()| true)
    })?;
    let (kind, versions) = (head.slot.kind().name(), head.count);
    Ok(format!(
        "the {kind} {name} (versions: {versions}, relationships: {relationships}) and its rows in sources"
    ))
}

fn has_letter(snapshot: &dyn Snapshot, space: Space, id: Id, interrupt: &Interrupt) -> Result<bool> {
    let mut jobs = Vec::new();
    for holder in leads::holders(snapshot, id)? {
        match holder {
            Holder::Letters(number) => jobs.push(JobId { space, number }),
            Holder::Source(number) => {
                for open in Source::find(snapshot, number)?.iter().flat_map(Source::open_versions) {
                    jobs.extend(Version::find(snapshot, open)?.map(|version| version.job));
                }
            }
        }
    }
    for job in jobs {
        let Some(set) = LetterSet::find(snapshot, job)? else { continue };
        for number in 0..set.page_count {
            interrupt.check()?;
            let letters = set.pages().page(snapshot, number)?.map(|page| page.decode::<Letter>(unpack));
            if letters.transpose()?.iter().flatten().any(|letter| letter.ids.contains(&id)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Takes the id out of every query, and queues the job that does the rest.
pub fn begin(
    transaction: &mut Transaction<'_>,
    jobs: &JobWriter,
    clock: &Clock,
    hooks: &Hooks,
    id: Id,
    attribution: &Attribution,
) -> Result<(TxTime, JobId)> {
    let mut eraser = Eraser::begin(transaction.base(), clock)?;
    eraser.attribute(attribution);
    // The first erasure's job may have failed or been lost, and it alone knew the id's writers.
    let is_repeat = was_erased(&eraser.reader, id)?;
    eraser.erase_id(transaction, id)?;
    let (tx, removed) = eraser.finish(transaction, hooks)?;
    erase_reasons_naming_removed(transaction, tx, Some(id))?;
    let writers = (!is_repeat).then(|| removed.iter().map(|removed| removed.source).collect());
    let job = NewJob::new(KIND, pack_by_position(&Payload { id, tx, writers })?);
    let job = jobs.enqueue(transaction, job)?;
    jobs.attribute(transaction, job, attribution).map(|()| (tx, job))
}

/// Runs the job that [`begin`] queued.
pub fn run(running: &Running, clock: &Clock, hooks: &Hooks) -> Result<Completion> {
    let Payload { id, tx, writers } = unpack(&running.job.payload)?;
    let sweeper = Sweeper::new(running, clock, hooks, Subject::Id(id));
    running.walk((), move |transaction, _, (), _| Ok(!sweeper.sweep(transaction)?))?;
    scrub::reasons_naming(running, id)?;

    // From one snapshot, so that a version that is published meanwhile is in one list or the other.
    let snapshot = running.walker().store.snapshot(running.space())?;
    let (busy, mut holders) = (source::busy(&*snapshot)?, leads::holders(&*snapshot, id)?);
    holders.extend(leads::with_unread_files(&*snapshot)?.into_iter().map(Holder::Source));
    drop(snapshot);
    holders.extend(busy.iter().chain(writers.iter().flatten()).copied().map(Holder::Source));
    if writers.is_none() {
        scrub::each_stored(running, Scan::prefix([tag::SOURCE]), |source: Source| {
            holders.insert(Holder::Source(source.number));
            Ok(())
        })?;
    }

    let scrub_of = |source| Scrub { source, id: Some(id), until: running.job.id };
    for &source in &busy {
        let (scrub, jobs) = (scrub_of(source), running.writer());
        running.write(move |transaction, _| scrub.enqueue(transaction, &jobs)).map_err(wait_for_room)?;
    }
    let (wanted, mut scrubbed) = (HashSet::from_iter([id.into()]), 0);
    for holder in holders {
        match holder {
            Holder::Source(source) => {
                scrubbed += u64::from(scrub::source(running, scrub_of(source), &wanted)?)
            }
            Holder::Letters(number) => {
                let job = JobId { space: running.space(), number };
                scrub::drop_letters(running, job, move |letter| letter.ids.contains(&id))?;
            }
        }
    }
    let stats_json =
        format!("{{\"sources\":{scrubbed},\"sourcesBeingIngested\":{}}}", busy.len()).into_bytes();
    Ok(Completion { stats_json, tx_time: Some(tx) })
}

/// The source's queue of jobs may be full. That passes, so the erasure must be retried and not failed.
fn wait_for_room(error: Error) -> Error {
    match error.reason() {
        Reason::LimitExceeded => Signal::MustWait.into(),
        _ => error,
    }
}
