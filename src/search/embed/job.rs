//! The `embed` job. Each entry of an embedding index names a text that has no vector yet. The job sends those
//! texts to the endpoint in batches, stores their vectors, and deletes the entries.
//!
//! A tenant has one such job at a time, which is queued when a look at the tenant finds entries.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::json;
use telha_contracts::Reason;

use super::Embedder;
use super::endpoint::TEXTS_PER_CALL;
use super::log::{self, Last};
use crate::error::{Error, Result};
use crate::graph::codec::Decoder;
use crate::graph::walker::Budget;
use crate::graph::{Body, Kind, Label, Reader, Slot, tag, vectors};
use crate::jobs::{Completion, Job, JobId, JobStatus, JobWriter, NewJob, Reach, RunnerBuilder, Running};
use crate::query::index::{Definition, Fingerprint, build, fingerprint};
use crate::search::subject::{Subject, text_digest};
use crate::store::{Scan, Snapshot, Space, Transaction};

const JOB_KIND: &str = "embed";
/// The number of the tenant's latest job.
pub(super) const JOB_KEY: &[u8] = &[tag::EMBED_JOB];
/// Jobs such as ingestion write records too, so their tenants are looked at this often.
const BUSY_PERIOD: Duration = Duration::from_millis(500);
/// This look finds what a crash left, and tries a failed job again.
const EVERY_TENANT_PERIOD: Duration = Duration::from_secs(120);
const BODIES_AT_ONCE: usize = 64;

/// An entry of an index.
struct Wanted {
    key: Vec<u8>,
    slot: Slot,
    text: Fingerprint,
}

impl Embedder {
    pub(in crate::search) fn register(self: &Arc<Self>, runner: &mut RunnerBuilder) {
        let embedder = self.clone();
        runner.repeat("embed", move |_| {
            embedder.start_jobs();
            false
        });
        let embedder = self.clone();
        runner.handle(JOB_KIND, 1, move |running| run(&embedder, running));
        for (period, reach) in [(BUSY_PERIOD, Reach::BusyTenants), (EVERY_TENANT_PERIOD, Reach::EveryTenant)]
        {
            let (embedder, retries) = (self.clone(), matches!(reach, Reach::EveryTenant));
            runner
                .upkeep("start embedding", period, reach, move |space, _| embedder.start_job(space, retries));
        }
    }

    pub fn note_write(&self, space: Space) {
        self.written.lock().insert(space);
    }

    fn start_jobs(&self) {
        let written = std::mem::take(&mut *self.written.lock());
        for space in written {
            if let Err(error) = self.start_job(space, false) {
                tracing::warn!(space = space.0, %error, "cannot start embedding");
            }
        }
    }

    /// A job that is just ending may miss a text. Its tenant counts as busy, so it is looked at again.
    fn start_job(&self, space: Space, retries: bool) -> Result<()> {
        let snapshot = self.store.snapshot(space)?;
        let is_held_up = |job: Job| !job.state.is_finished() || job.state == JobStatus::Failed && !retries;
        // Creating an embedding index queues a job, so a tenant that never had one has no such index.
        if snapshot.get(JOB_KEY)?.is_none()
            || unfinished_indexes(&*snapshot)?.is_empty()
            || latest_job(&*snapshot, space)?.is_some_and(is_held_up)
        {
            return Ok(());
        }
        drop(snapshot);
        let jobs = self.queue.announce_blocking(space)?;
        self.store
            .write(space, move |transaction| Self::ensure_job(transaction, &jobs, space))
            .wait()
            .map(drop)
    }

    /// The tenant's unfinished job, which may be a new one or a failed one tried again.
    pub fn ensure_job(transaction: &mut Transaction<'_>, jobs: &JobWriter, space: Space) -> Result<JobId> {
        match latest_job(transaction, space)? {
            Some(job) if !job.state.is_finished() => Ok(job.id),
            Some(mut job) if job.state == JobStatus::Failed => {
                jobs.retry(transaction, &mut job).map(|()| job.id)
            }
            _ => {
                let id = jobs.enqueue(transaction, NewJob::new(JOB_KIND, Vec::new()))?;
                transaction.put(JOB_KEY, &id.number.to_be_bytes());
                Ok(id)
            }
        }
    }
}

fn latest_job(snapshot: &dyn Snapshot, space: Space) -> Result<Option<Job>> {
    let Some(stored) = snapshot.get(JOB_KEY)? else { return Ok(None) };
    Job::find(snapshot, JobId { space, number: Decoder(&stored).u64()? })
}

/// The embedding indexes that have entries, or older records still to look at.
fn unfinished_indexes(snapshot: &dyn Snapshot) -> Result<Vec<Subject>> {
    let labels = Label::list(snapshot, Kind::Record).collect::<Result<Vec<_>>>()?;
    let mut unfinished = Vec::new();
    for subject in Subject::indexes(&labels, |definition| definition.kind.is_embedding())? {
        if let Some(index) = subject.definition()
            && (index.building.is_some()
                || snapshot.scan(index.entries().limit(1)).next().transpose()?.is_some())
        {
            unfinished.push(subject);
        }
    }
    Ok(unfinished)
}

fn run(embedder: &Arc<Embedder>, running: &Running) -> Result<Completion> {
    let snapshot = || embedder.store.snapshot(running.space());
    let (mut embedded, mut refused) = (0, 0);
    loop {
        let mut subjects = unfinished_indexes(&*snapshot()?)?;
        // An index of another model holds up no other.
        let is_servable =
            |subject: &Subject| subject.definition().is_some_and(|index| embedder.check_model(index).is_ok());
        let Some(position) = subjects.iter().position(is_servable) else {
            subjects
                .iter()
                .filter_map(Subject::definition)
                .try_for_each(|index| embedder.check_model(index))?;
            let stats_json = json!({"embedded": embedded, "refused": refused}).to_string().into();
            return Ok(Completion { stats_json, tx_time: None });
        };
        let subject = Arc::new(subjects.swap_remove(position));
        let Subject::Fields { label, index, .. } = &*subject else { continue };
        let definition = &index.definition;
        if definition.building.is_some() {
            let (label, id) = (label.clone(), definition.id);
            running
                .walk((), move |transaction, _, (), budget| build::step(transaction, &label, id, budget))?;
            continue;
        }
        // A step is one call to the endpoint.
        running.walker().repeat(definition.entries().limit(TEXTS_PER_CALL), |entries| {
            let (wanted, texts) = read(&Reader::new(&*snapshot()?), &subject, definition, entries.clone())?;
            let Some(last) = wanted.last() else { return Ok(true) };
            *entries = entries.clone().after(&last.key);
            let (fingerprints, texts): (Vec<_>, Vec<_>) = texts.into_iter().unzip();
            let made = embedder.embed_for_job(texts, &running.interrupt)?;
            refused += made.iter().filter(|vector| vector.is_none()).count();
            let made: HashMap<_, _> = fingerprints
                .into_iter()
                .zip(made)
                .filter_map(|(text, vector)| Some((text, vector?)))
                .collect();
            embedded += made.len();
            let (subject, id) = (subject.clone(), definition.id);
            running
                .write(move |transaction, _| write(transaction, &subject, id, &wanted, &made))
                .map(|()| false)
        })?;
    }
}

/// Some entries, and those of their texts that have no vector yet.
fn read(
    reader: &Reader<'_>,
    subject: &Subject,
    definition: &Definition,
    entries: Scan,
) -> Result<(Vec<Wanted>, HashMap<Fingerprint, String>)> {
    let mut wanted = Vec::new();
    for entry in reader.snapshot.scan(entries) {
        let key = entry?.0.into_owned();
        let mut end = Decoder(&key[key.len().saturating_sub(16)..]);
        wanted.push(Wanted { text: end.array()?, slot: Slot(end.u64()?), key });
    }
    let stored =
        reader.vectors(wanted.iter().map(|wanted| (wanted.slot, text_digest(definition.id, wanted.text))))?;
    let mut missing: Vec<_> = wanted
        .iter()
        .zip(stored)
        .filter(|(_, stored)| stored.is_none())
        .map(|(wanted, _)| (wanted.slot, wanted.text))
        .collect();
    let mut slots: Vec<_> = missing.iter().map(|(slot, _)| *slot).collect();
    slots.dedup();

    let mut texts = HashMap::default();
    for head in reader.heads(&slots)? {
        // The text is most likely the last version's, which is in the head.
        let (mut numbers, mut at_once) = ((0..head.count).rev(), 1);
        while missing.iter().any(|(slot, _)| *slot == head.slot) && numbers.size_hint().0 > 0 {
            let batch: Vec<_> =
                numbers.by_ref().take(std::mem::replace(&mut at_once, BODIES_AT_ONCE)).collect();
            for body in reader.bodies(batch.iter().map(|number| (&head, *number)))? {
                let Some(text) = subject.text(Body::decode(&body)?) else { continue };
                let found = (head.slot, fingerprint(&text));
                if missing.extract_if(.., |missing| *missing == found).count() > 0 {
                    texts.insert(found.1, text);
                }
            }
        }
    }
    Ok((wanted, texts))
}

fn write(
    transaction: &mut Transaction<'_>,
    subject: &Subject,
    index_id: u64,
    wanted: &[Wanted],
    made: &HashMap<Fingerprint, Vec<f32>>,
) -> Result<()> {
    let reader = Reader::new(transaction.base());
    if !subject.is_still_defined(reader.snapshot)? {
        return Ok(());
    }
    // A record, or the versions with this text, may have been erased while it was with the endpoint.
    let entries = reader.snapshot.get_many(&Vec::from_iter(wanted.iter().map(|wanted| &wanted.key[..])))?;
    let heads = reader.heads(&Vec::from_iter(wanted.iter().map(|wanted| wanted.slot)))?;
    let last = log::last(reader.snapshot, index_id)?;
    let (mut slots, mut dimensions) = (Vec::new(), last.as_ref().map(|last| last.dimensions));
    for (Wanted { key, slot, text }, entry) in wanted.iter().zip(entries) {
        transaction.delete(key);
        let Some(values) =
            made.get(text).filter(|_| entry.is_some() && heads.iter().any(|head| head.slot == *slot))
        else {
            continue;
        };
        let fixed = *dimensions.get_or_insert(values.len());
        if fixed != values.len() {
            let message =
                format!("the embedding endpoint gave {} dimensions, and the index has {fixed}", values.len());
            return Err(
                Error::new(Reason::StateConflict, message).guidance("Drop the index and create it again.")
            );
        }
        transaction.put(&vectors::key(*slot, &text_digest(index_id, *text)), &vectors::encode(values));
        slots.push(*slot);
    }
    if let Some(dimensions) = dimensions.filter(|_| !slots.is_empty()) {
        log::append(
            transaction,
            index_id,
            Last { number: last.map_or(1, |last| last.number + 1), dimensions },
            &slots,
        );
    }
    Ok(())
}

/// Deletes some of the vectors of a dropped index. True once none is left.
pub fn clear_embeddings(
    transaction: &mut Transaction<'_>,
    index_id: u64,
    budget: &mut Budget,
) -> Result<bool> {
    let slots = log::take_some(transaction, index_id, budget)?;
    let bound = |slot: Slot, text| vectors::key(slot, &text_digest(index_id, text));
    let scans = slots.iter().map(|slot| Scan::range(bound(*slot, [0; 8]), bound(*slot, [u8::MAX; 8]).u8(0)));
    Reader::new(transaction.base()).each_entry(scans, |_, (key, _)| {
        transaction.delete(&key);
        Ok(true)
    })?;
    Ok(slots.is_empty())
}
