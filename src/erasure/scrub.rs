//! Scrubbing: taking erased ids out of one source, and out of dead letters.
//!
//! Each version's list of mentions says which rows speak of the ids. Those rows are blanked in its text, so that
//! every other offset stays right, and dropped from its letters and from the spool that open questions keep.
//! The uploaded files cannot be edited, so they are dropped whole, with any wording that may quote them.
//!
//! Later versions are stored as differences from earlier ones. So the files are first marked as erased, after which
//! nothing new is based on those versions. Then whatever needs the bytes that are to go is stored on its own, and only
//! then do they go.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, unpack};
use crate::graph::walker::{self, Budget};
use crate::graph::{Draft, Id, Reader, Slot, State, account, erase_reasons, erase_reasons_naming};
use crate::ingest::blob::{Blob, Reference, Stream};
use crate::ingest::chain::Chain;
use crate::ingest::clarification::Clarification;
use crate::ingest::letters::{Letter, LetterSet, Row};
use crate::ingest::moves::{self, Table};
use crate::ingest::scratch;
use crate::ingest::source::{Published, Source, Version, VersionId};
use crate::ingest::spool::Spooled;
use crate::ingest::submission::Stats;
use crate::ingest::traces::leads::Fingerprint;
use crate::ingest::traces::mentions;
use crate::ingest::traces::{REDACTED, Scrub};
use crate::jobs::{Completion, Job, JobId, JobWriter, Running, Trade, unfinished_and_failed};
use crate::store::{Scan, Transaction};

const FILES_PER_WRITE: usize = 1_000;

/// Runs the job that a [`Scrub`] asked for.
pub fn run(running: &Running) -> Result<Completion> {
    let (scrub, space, store): (Scrub, _, _) =
        (unpack(&running.job.payload)?, running.space(), running.walker().store);
    let mut wanted = HashSet::from_iter(scrub.id.map(Fingerprint::from));
    let set = LetterSet::find(&*store.snapshot(space)?, scrub.until)?;
    for page in set.iter().flat_map(|set| set.pages().pages(store, space, 0..set.page_count)) {
        let (for_erased, others): (Vec<_>, Vec<_>) =
            page?.decode::<Letter>(unpack)?.into_iter().partition(Letter::is_for_erased);
        // A worker that sets a row aside does not know whether its id was erased.
        let others = others.into_iter().flat_map(|letter| letter.ids);
        let erased = Reader::new(&*store.snapshot(space)?).open([], others)?.erased;
        wanted.extend(
            for_erased.into_iter().flat_map(|letter| letter.ids).chain(erased).map(Fingerprint::from),
        );
    }
    source(running, scrub, &wanted).map(|_| Completion::default())
}

/// Scrubs one source. True if some version of it speaks of a wanted id.
pub fn source(running: &Running, scrub: Scrub, wanted: &HashSet<Fingerprint>) -> Result<bool> {
    let (mut mentioning, mut loads, mut refused) = (Vec::new(), Vec::new(), HashSet::default());
    each_stored(running, Version::all_of(scrub.source), |version: Version| {
        if version.has_unpublished_file() && wanted.iter().any(|id| version.refused_ids.may_contain(*id)) {
            let job = Job::find(&*running.walker().store.snapshot(running.space())?, version.job)?;
            refused.extend(job.is_none_or(|job| job.state.is_finished()).then_some(version.id.version));
        }
        let Some(published) = version.published.as_ref().filter(|_| version.job <= scrub.until) else {
            return Ok(());
        };
        let rows = match version.damage.lacks_mentions {
            true => Rows::all(published, wanted),
            false => Rows::mentioning(running, published, wanted)?,
        };
        if !rows.ids.is_empty() {
            mentioning.push((version.job, published.clone(), Arc::new(rows)));
            loads.push(version.id);
        }
        Ok(())
    })?;
    if mentioning.is_empty() && refused.is_empty() {
        return Ok(false);
    }
    let files = mark_files(running, scrub, mentioning.is_empty().then_some(refused))?;
    let mut doomed: HashMap<Blob, Arc<Rows>> =
        mentioning.iter().map(|(_, published, rows)| (published.text.blob, rows.clone())).collect();
    let whole = Arc::new(Rows { spans: vec![(0, u64::MAX)], ..Rows::default() });
    doomed.extend(files.iter().map(|file| (*file, whole.clone())));
    unshare(running, scrub.source, Arc::new(doomed))?;

    for versions in loads.chunks(FILES_PER_WRITE).map(Vec::from) {
        running.write(move |transaction, _| erase_reasons_of_loads(transaction, &versions))?;
    }
    for (job, published, rows) in mentioning {
        scrub_version(running, job, &published, rows)?;
    }
    for files in files.chunks(FILES_PER_WRITE).map(Vec::from) {
        running.write(move |transaction, _| {
            files.iter().try_for_each(|file| scratch::discard(transaction, *file))
        })?;
    }
    Ok(true)
}

/// A load's reason may speak of any row of its file, whether or not that row was written.
fn erase_reasons_of_loads(transaction: &mut Transaction<'_>, versions: &[VersionId]) -> Result<()> {
    // A repair of the clock moves commits, so their times are read here, and never during one.
    State::read(transaction)?;
    let mut times = Vec::new();
    for id in versions {
        let stored = Version::find(transaction, *id)?;
        times.extend(stored.and_then(|version| version.published).map(|published| published.tx_time));
    }
    erase_reasons(transaction, times)
}

/// Removes the reasons that spell out an id. Those of jobs go first, since a job hands its own on to the log.
pub fn reasons_naming(running: &Running, id: Id) -> Result<()> {
    let snapshot = running.walker().store.snapshot(running.space())?;
    let mut naming = Vec::new();
    for job in unfinished_and_failed(&*snapshot, running.space())? {
        naming.extend(Job::find(&*snapshot, job)?.filter(|job| job.attribution.names(id)).map(|job| job.id));
    }
    drop(snapshot);
    for job in naming {
        let jobs = running.writer();
        running.write(move |transaction, _| {
            let Some(mut job) = Job::find(transaction, job)? else { return Ok(()) };
            job.attribution.reason.clear();
            jobs.save(transaction, &job)
        })?;
    }
    running.walk((), move |transaction, _, (), _| erase_reasons_naming(transaction, id))
}

/// Stores on its own each piece of the source's files and texts that needs any of the `doomed` bytes.
fn unshare(running: &Running, source: u64, doomed: Arc<HashMap<Blob, Arc<Rows>>>) -> Result<()> {
    // Texts that are still arriving come first, so that one that is published meanwhile is not missed.
    let (snapshot, mut streams) = (running.walker().store.snapshot(running.space())?, Vec::new());
    for id in Source::get(&*snapshot, source)?.unfinished_jobs(&*snapshot, running.space())? {
        let job = Job::get(&*snapshot, id)?;
        if job.trade() == Some(Trade::Ingest) {
            streams.extend(Chain::of(&job)?.map(|chain| chain.text));
        }
    }
    drop(snapshot);
    each_stored(running, Version::all_of(source), |version: Version| {
        streams.extend(version.file().ok().map(|file| file.content));
        streams.extend(version.published.map(|published| published.text));
        Ok(())
    })?;
    for bytes in streams.into_iter().filter(|bytes| bytes.generation > 0) {
        let doomed = doomed.clone();
        running.walk(Vec::new(), move |transaction, _, after, budget| {
            bytes.unshare(transaction, after, budget, |Reference { blob, start, end }| {
                doomed.get(&blob).is_some_and(|rows| rows.overlap(start, end))
            })
        })?;
    }
    Ok(())
}

/// Gives the value of each entry, with no snapshot held meanwhile.
pub fn each_stored<T: DeserializeOwned>(
    running: &Running,
    scan: Scan,
    mut each: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let step = |after: &mut Vec<u8>| {
        let (snapshot, mut budget) = (running.walker().store.snapshot(running.space())?, Budget::STEP);
        let entries = walker::entries(&*snapshot, scan.clone(), after, &mut budget)?;
        let values: Vec<T> = entries.into_iter().map(|(_, value)| unpack(&value)).collect::<Result<_>>()?;
        drop(snapshot);
        values.into_iter().try_for_each(&mut each).map(|()| !budget.is_spent())
    };
    running.walker().repeat(Vec::new(), step).map(drop)
}

/// The rows of one version that are to go.
#[derive(Default)]
struct Rows {
    /// Their own ids, so also those of the relationships that end at a wanted id.
    ids: HashSet<Fingerprint>,
    /// In the text, ascending and apart.
    spans: Vec<(u64, u64)>,
    /// The positions of the questions about them.
    questions: HashSet<usize>,
}

impl Rows {
    /// For a version that has lost some of its mentions: any of its text, and any question, may speak of the ids.
    fn all(published: &Published, wanted: &HashSet<Fingerprint>) -> Self {
        let question_count = published.questions.as_ref().map_or(0, |questions| questions.numbers.len());
        Self {
            ids: wanted.clone(),
            spans: vec![(0, published.text.length)],
            questions: (0..question_count).collect(),
        }
    }

    fn mentioning(running: &Running, published: &Published, wanted: &HashSet<Fingerprint>) -> Result<Self> {
        let mut rows = Self::default();
        mentions::each(running.walker(), published, |mention| {
            if mention.ids().any(|id| wanted.contains(&id)) {
                rows.ids.extend(mention.ids().next());
                rows.questions.extend(mention.question);
                rows.spans.extend(&mention.spans);
            }
        })?;
        rows.spans.sort_unstable();
        rows.spans.dedup_by(|next, last| {
            let touches = next.0 <= last.1;
            last.1 = if touches { last.1.max(next.1) } else { last.1 };
            touches
        });
        Ok(rows)
    }

    fn overlap(&self, start: u64, end: u64) -> bool {
        self.spans.get(self.spans.partition_point(|span| span.1 <= start)).is_some_and(|span| span.0 < end)
    }

    /// A letter that only says that its row was erased quotes nothing, and stays.
    fn has_letter(&self, letter: &Letter) -> bool {
        !letter.is_for_erased()
            && (matches!(letter.row, Row::Span { start, end, .. } if self.overlap(start, end))
                || letter.ids.iter().any(|id| self.ids.contains(&(*id).into())))
    }
}

fn scrub_version(running: &Running, job: JobId, published: &Published, rows: Arc<Rows>) -> Result<()> {
    let (text, doomed) = (published.text, rows.clone());
    running.walk(0, move |transaction, _, offset, _| {
        let next = text.blank(transaction, &doomed.spans, *offset)?;
        *offset = next.unwrap_or(text.length);
        Ok(next.is_none())
    })?;
    let doomed = rows.clone();
    drop_letters(running, job, move |letter| doomed.has_letter(letter))?;
    published.moves.map_or(Ok(()), |table| drop_moves(running, table, rows.clone()))?;

    let Some(questions) = &published.questions else { return Ok(()) };
    for part in [Spooled::Nodes, Spooled::Edges, Spooled::Letters] {
        let doomed = rows.clone();
        let is_doomed = move |record: &[u8]| match part {
            Spooled::Letters => Ok(doomed.has_letter(&unpack(record)?)),
            _ => Ok(doomed.ids.contains(&Draft::decode(&mut Decoder(record))?.id.into())),
        };
        let (stream, page_count) = (questions.spool.stream(part), questions.spool.page_count(part));
        drop_records(running, stream, page_count, is_doomed, |_, _| Ok(()))?;
    }
    for number in rows.questions.iter().filter_map(|position| questions.numbers.get(*position).copied()) {
        let jobs = running.writer();
        running.write(move |transaction, _| redact_question(transaction, &jobs, number, 1))?;
    }
    Ok(())
}

/// Drops the moves of the erased ids, since a locator may quote its row.
fn drop_moves(running: &Running, table: Table, rows: Arc<Rows>) -> Result<()> {
    let walk = running.walk(Vec::new(), move |transaction, _, after, budget| {
        let reader = Reader::new(transaction.base());
        for (key, page) in walker::entries(reader.snapshot, table.pages(), after, budget)? {
            let (mut moves, mut erased) = (moves::decode_page(&page)?, Vec::new());
            for one in moves.iter().filter(|one| one.to.iter().any(|span| rows.overlap(span.start, span.end)))
            {
                erased.extend(reader.heads(&[Slot(one.from.slot)])?.is_empty().then_some(one.from.slot));
            }
            if !erased.is_empty() {
                moves.retain(|one| !erased.contains(&one.from.slot));
                moves::put_page(transaction, &key, &moves);
            }
        }
        Ok(!budget.is_spent())
    });
    walk.map(drop)
}

/// Drops some of a job's dead letters.
pub fn drop_letters(
    running: &Running,
    job: JobId,
    is_doomed: impl Fn(&Letter) -> bool + Clone + Send + 'static,
) -> Result<()> {
    let Some(set) = LetterSet::find(&*running.walker().store.snapshot(running.space())?, job)? else {
        return Ok(());
    };
    let is_doomed = move |record: &[u8]| Ok(is_doomed(&unpack(record)?));
    drop_records(running, set.pages(), set.page_count, is_doomed, move |transaction, count| {
        let Some(set) = LetterSet::find(transaction, job)? else { return Ok(()) };
        LetterSet { count: set.count.saturating_sub(count), ..set }.save(transaction)
    })
}

/// Rewrites the pages that hold doomed records. `dropped` gets their number, in that transaction.
fn drop_records(
    running: &Running,
    stream: Stream,
    page_count: u64,
    is_doomed: impl Fn(&[u8]) -> Result<bool> + Clone + Send + 'static,
    dropped: impl Fn(&mut Transaction<'_>, u64) -> Result<()> + Copy + Send + 'static,
) -> Result<()> {
    let step = |numbers: &mut std::ops::Range<u64>| {
        let Some(number) = numbers.next() else { return Ok(true) };
        let page = stream.page(&*running.walker().store.snapshot(running.space())?, number)?;
        if page.map(|page| page.decode(&is_doomed)).transpose()?.is_some_and(|each| each.contains(&true)) {
            let is_doomed = is_doomed.clone();
            running.write(move |transaction, _| {
                let count = stream.drop_records(transaction, number, &is_doomed)?;
                dropped(transaction, count)
            })?;
        }
        Ok(false)
    };
    running.walker().repeat(0..page_count, step).map(drop)
}

/// Marks the versions' uploaded bytes as erased, and drops the words of their jobs, which may quote them. A version that
/// is still being ingested is left for a later scrub. Gives the blobs of all that are marked, now or before.
/// `only` has the versions to mark, if not all.
fn mark_files(running: &Running, scrub: Scrub, only: Option<HashSet<u64>>) -> Result<Vec<Blob>> {
    const ENTRIES_PER_FILE: usize = 32;
    let jobs = running.writer();
    let walk = running.walk(Vec::new(), move |transaction, _, after, budget| {
        for entry in transaction.base().scan(Version::all_of(scrub.source).after(after)) {
            if budget.is_spent() {
                return Ok(false);
            }
            let (key, stored) = entry?;
            let mut version: Version = unpack(&stored)?;
            budget.spend(1, stored.len());
            *after = key.into_owned();
            let is_wanted = version.job <= scrub.until
                && only.as_ref().is_none_or(|only| only.contains(&version.id.version));
            let Some(file) = version.file.as_mut().filter(|file| is_wanted && !file.is_erased) else {
                continue;
            };
            budget.spend(ENTRIES_PER_FILE, 0);
            if let Some(mut job) = Job::find(transaction, version.job)? {
                if !job.state.is_finished() {
                    continue;
                }
                budget.spend(0, job.progress.len());
                redact_job(&mut job)?;
                jobs.save(transaction, &job)?;
            }
            file.is_erased = true;
            account::refund(transaction, file.content.length)?;
            version.save(transaction)?;
            version.set_unread(transaction, false);
        }
        Ok(true)
    });
    let mut marked = walk.map(|_| Vec::new())?;
    each_stored(running, Version::all_of(scrub.source), |version: Version| {
        marked.extend(version.file.filter(|file| file.is_erased).map(|file| file.content.blob));
        Ok(())
    })?;
    Ok(marked)
}

fn redact_job(job: &mut Job) -> Result<()> {
    job.attribution.reason.clear();
    if !job.failure_reason.is_empty() {
        job.failure_reason = REDACTED.to_owned();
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

/// Takes away a question's wording, which may quote what was erased. One about no more than `erased_nodes` has
/// nothing left to ask, so it loses its options too and is withdrawn.
pub fn redact_question(
    transaction: &mut Transaction<'_>,
    jobs: &JobWriter,
    number: u64,
    erased_nodes: u64,
) -> Result<()> {
    let mut clarification = Clarification::get(transaction, JobId { space: jobs.space(), number })?;
    let question = &mut clarification.question;
    question.text = REDACTED.to_owned();
    let is_moot = question.node_count <= erased_nodes;
    if is_moot {
        question.options.fill(REDACTED.to_owned());
        question.key = None;
    }
    clarification.save_unlogged(transaction)?;
    if is_moot { Clarification::withdraw(transaction, jobs, number) } else { Ok(()) }
}
