//! Taking a worker's submissions, one `seq` after another.
//!
//! [`prepare`](Ingestion::prepare) does all the checking and encoding and writes nothing, so a refused
//! submission leaves no trace. [`commit`](Ingestion::commit) then spools it where no reader looks. The
//! final one hands the job to the server, which publishes it whatever becomes of the worker. A small
//! result that comes in one piece skips the spool, and is published by a single commit.

use std::num::NonZeroU64;
use std::sync::Arc;

use telha_contracts::Reason;
use uuid::Uuid;

use super::blob::{Blob, Chunk, in_writes};
use super::chain::{Accepted, Chain, Ending};
use super::finish::Finish;
use super::identity::{Namer, Occurrences};
use super::letters::Letter;
use super::repeats::{self, Comparer, Repeat};
use super::rows::{Batch, Doubts};
use super::scratch::Owner;
use super::source::{Source, Target, Version, kind};
use super::spool::{Spooled, id_hash};
use super::submission::Submission;
use super::traces::mentions;
use super::{Ingestion, apply, rows};
use crate::error::{Error, Result};
use crate::graph::codec::pack_by_position;
use crate::graph::{Draft, Id, Kind, Origin, Reader, State};
use crate::interrupt::Interrupt;
use crate::jobs::{Claim, Job};
use crate::store::Snapshot;
use crate::time::TxTime;

/// The most that is published inside one transaction.
const SMALL_ROWS: usize = 256;
const SMALL_BYTES: usize = 256 * 1024;

/// For the nodes and for the edges.
type Repeats = [Vec<Option<Repeat>>; 2];

/// The answer to an accepted submission.
#[derive(Debug, Default)]
pub struct Receipt {
    pub node_ids: Vec<Id>,
    /// While the chain goes on.
    pub lease_deadline_micros: Option<i64>,
    /// The job is the server's now, and its data is not visible yet.
    pub is_publishing: bool,
}

pub struct Prepared(Claim, Action);

impl Prepared {
    /// The job's progress once this is committed, if that is known beforehand.
    pub(super) fn chain(&self) -> Option<&Chain> {
        if let Action::Spool(part) = &self.1 { Some(&part.after) } else { None }
    }

    pub fn into_replay(self) -> Option<Receipt> {
        if let Action::Replay(receipt) = self.1 { Some(receipt) } else { None }
    }
}

enum Action {
    Replay(Receipt),
    /// The chain with this spool is no longer known to be one worker's.
    DropChain(Blob),
    Publish(Box<Whole>),
    Spool(Box<Part>),
}

/// A small result in one piece.
struct Whole {
    target: Target,
    batch: Arc<Batch>,
    letters: Vec<Letter>,
    /// As yet without the rows.
    part: Part,
}

/// What one submission adds to a chain.
struct Part {
    /// The chain that it continues.
    before: Option<Chain>,
    after: Chain,
    chunks: Vec<Chunk>,
    node_ids: Vec<Id>,
    occurrences: Option<Occurrences>,
}

impl Part {
    /// `repeats` has an answer for each node and each edge, or is empty.
    fn spool_rows(
        &mut self,
        batch: &Batch,
        letters: &[Letter],
        doubts: &Doubts,
        repeats: &Repeats,
    ) -> Result<()> {
        let (spool, chunks, mut hashes) = (&mut self.after.spool, &mut self.chunks, Vec::new());
        for (part, drafts, doubts, repeats) in [
            (Spooled::Nodes, &batch.nodes, &doubts.nodes, &repeats[0]),
            (Spooled::Edges, &batch.edges, &doubts.edges, &repeats[1]),
        ] {
            let repeat = |index: usize| repeats.get(index).and_then(Option::as_ref);
            let starts_record =
                |index: &usize| *index == 0 || repeat(*index).and(repeat(index - 1)).is_none();
            spool.append(part, (0..drafts.len()).filter(starts_record), chunks, |index, record| {
                if repeat(index).is_some() {
                    repeats::encode_run(record, (index..).map_while(repeat));
                    self.after.has_repeats = true;
                } else {
                    drafts[index].encode(record);
                    record.extend(doubts.get(&index).into_iter().flatten());
                    let id = drafts[index].id;
                    if index == 0 || drafts[index - 1].id != id || repeat(index - 1).is_some() {
                        hashes.push(id_hash(id));
                    }
                }
                Ok(())
            })?;
        }
        spool.append(Spooled::IdHashes, hashes, chunks, |hash, record| {
            record.extend(hash.to_be_bytes());
            Ok(())
        })?;
        spool.append(Spooled::Letters, letters, chunks, |letter, record| {
            pack_by_position(letter).map(|packed| *record = packed)
        })
    }
}

fn sequence_conflict(message: impl Into<String>) -> Error {
    Error::new(Reason::SequenceConflict, message)
        .guidance("Report the job as failed. Its next lease starts a clean chain at seq 0.")
}

impl Ingestion {
    /// `job` is an `ingest:` job as just read. `digest` is of the bytes that were sent; without one
    /// the submission cannot be replayed.
    pub fn prepare(
        &self,
        job: &Job,
        claim: Claim,
        submission: &Submission,
        digest: Option<[u8; 32]>,
        interrupt: &Interrupt,
    ) -> Result<Prepared> {
        let chain = Chain::of(job)?;
        let repeated = chain.as_ref().filter(|chain| chain.next_seq.checked_sub(1) == Some(submission.seq));
        let replayed =
            repeated.and_then(|chain| chain.last.as_ref()).filter(|last| Some(last.digest) == digest);
        let replay =
            |last: &Accepted, receipt| Action::Replay(Receipt { node_ids: last.node_ids.clone(), ..receipt });

        let action = if let Some(ending) = chain.as_ref().and_then(|chain| chain.ending.as_ref()) {
            let last = replayed.filter(|_| claim.matches(&ending.worker, ending.generation));
            let is_publishing = job.is_internal() && !job.state.is_finished();
            replay(last.ok_or_else(|| claim.conflict())?, Receipt { is_publishing, ..Receipt::default() })
        } else if !claim.holds(job, self.clock.now_micros()) {
            return Err(claim.conflict());
        } else if let Some(last) = replayed {
            replay(last, Receipt { lease_deadline_micros: job.lease_deadline_micros(), ..Receipt::default() })
        } else if let Some(chain) = repeated {
            Action::DropChain(chain.spool.blob)
        } else {
            self.prepare_next(job, chain, submission, digest, interrupt)?
        };
        Ok(Prepared(claim, action))
    }

    fn prepare_next(
        &self,
        job: &Job,
        before: Option<Chain>,
        submission: &Submission,
        digest: Option<[u8; 32]>,
        interrupt: &Interrupt,
    ) -> Result<Action> {
        let target = Target::of(job)?;
        let mut after = before.clone().unwrap_or_else(Chain::begin);
        if submission.seq != after.next_seq {
            return Err(sequence_conflict(format!(
                "seq is {}, but {} comes next",
                submission.seq, after.next_seq
            )));
        }
        after.revision = Uuid::now_v7();
        after.next_seq =
            submission.seq.checked_add(1).ok_or_else(|| Error::limit("seq", submission.seq, u32::MAX - 1))?;
        let snapshot = self.store.snapshot(target.space)?;
        check(&*snapshot, target, &after, submission)?;
        let source_id = Source::get(&*snapshot, target.source)?.id;
        drop(snapshot);

        let mut namer = Namer::new(target.source, self.occurrences.take(after.spool.blob));
        if submission.has_unnamed_rows() {
            namer.catch_up(&*self.store, target.space, after.spool, interrupt)?;
        }
        let (mut batch, letters) = rows::outline(submission, &mut namer)?;
        let node_ids: Vec<Id> = batch.nodes.iter().map(|node| node.id).collect();
        after.last = digest.map(|digest| Accepted { digest, node_ids: node_ids.clone() });

        after.extent.iter_mut().for_each(|extent| extent.add(submission));
        let doubts = rows::ask(&mut after.questions, submission)?;
        let parts = [submission.text.as_bytes(), &mentions::list(submission, &batch, &doubts)];
        let mut chunks = after.append(&*self.store.snapshot(target.space)?, target.source, parts)?;
        let occurrences =
            submission.partial.then(|| namer.spool(&mut after.spool, &mut chunks)).transpose()?;
        if !submission.partial {
            let stats_json = serde_json::to_vec(&submission.stats).map_err(Error::internal)?;
            let (worker, inferred_json) = (job.worker.clone(), submission.inferred_json.clone());
            after.ending = Some(Ending { worker, generation: job.generation, stats_json, inferred_json });
        }
        let is_whole = before.is_none() && !submission.partial && after.questions.is_empty();
        let mut part = Part { before, after, chunks, node_ids, occurrences };
        let may_be_small = is_whole && is_small(submission, &batch);
        let repeats =
            if may_be_small { Repeats::default() } else { self.find_repeats(target, submission, &batch)? };
        let is_new = |kind: Kind, index: usize| repeats[kind as usize].get(index).is_none_or(Option::is_none);
        rows::fill(&mut batch, target, source_id, submission, is_new)?;
        if may_be_small && is_small(submission, &batch) {
            let batch = Arc::new(batch);
            return Ok(Action::Publish(Box::new(Whole { target, batch, letters, part })));
        }
        part.spool_rows(&batch, &letters, &doubts, &repeats)?;
        Ok(Action::Spool(Box::new(part)))
    }

    fn find_repeats(&self, target: Target, submission: &Submission, batch: &Batch) -> Result<Repeats> {
        let snapshot = &*self.store.snapshot(target.space)?;
        let source = Source::get(snapshot, target.source)?;
        let Some(number) = NonZeroU64::new(source.number).filter(|_| source.live_version > 0) else {
            return Ok(Repeats::default());
        };
        let version = Version::get(snapshot, target.version_id())?;
        let reading = &version.file()?.reading;
        // An answer reads the spool again long after, when the graph may have changed.
        if reading.may_clarify {
            return Ok(Repeats::default());
        }
        let state = State::read_account(snapshot)?;
        let comparer = Comparer {
            reader: &Reader::new(snapshot),
            policies: state.account.has_policies.then_some(&self.hooks),
            origin: Origin::Source(number),
            terms: reading.terms(),
            now: TxTime(self.clock.now_micros()).max(state.last_tx),
        };
        comparer.compare(submission, batch)
    }

    /// A conflict here can mean that a twin of this submission got in first: preparing it again tells.
    pub async fn commit(&self, Prepared(claim, action): Prepared) -> Result<Receipt> {
        match action {
            Action::Replay(receipt) => Ok(receipt),
            Action::DropChain(spool) => self.drop_chain(claim, spool).await,
            Action::Spool(part) => self.spool(claim, *part).await,
            Action::Publish(whole) => {
                let Whole { target, batch, letters, mut part } = *whole;
                let jobs = self.queue.writer(target.space);
                let finish = Finish::whole(
                    jobs,
                    claim.clone(),
                    target,
                    part.after.clone(),
                    part.chunks.clone(),
                    &letters,
                )?;
                if apply::publish_small(self, target, batch.clone(), claim.job, finish).await? {
                    return Ok(Receipt { node_ids: part.node_ids, ..Receipt::default() });
                }
                part.spool_rows(&batch, &letters, &Doubts::default(), &Repeats::default())?;
                self.spool(claim, part).await
            }
        }
    }

    async fn spool(&self, claim: Claim, part: Part) -> Result<Receipt> {
        let Part { before, after, chunks, node_ids, occurrences } = part;
        let (spool, is_final) = (after.spool.blob, after.ending.is_some());
        let mut expected = before.as_ref().map(|chain| chain.revision);
        // Until the last write the stored chain stays as it was, but under a revision of this call's.
        let mut meanwhile = before.unwrap_or_else(|| after.rewound());
        meanwhile.revision = Uuid::now_v7();
        let (meanwhile, after) = (Arc::new(meanwhile), Arc::new(after));

        let (mut writes, mut is_first) = (in_writes(chunks).into_iter(), true);
        loop {
            let (some, is_last) = (writes.next().unwrap_or_default(), writes.len() == 0);
            let (jobs, claim) = (self.queue.writer(claim.job.space), claim.clone());
            let (before, after) = (meanwhile.clone(), after.clone());
            let write = self.store.write(claim.job.space, move |transaction| {
                let mut job = jobs.verify(transaction, &claim)?;
                if Chain::of(&job)?.map(|chain| chain.revision) != expected {
                    return Err(sequence_conflict("another submission for this job came at the same time"));
                }
                if is_first {
                    before.trim(transaction)?;
                    after.list_blobs(transaction, Owner::lease(&job))?;
                }
                after.put_chunks(transaction, &some)?;
                job.progress = if is_last { after.encode()? } else { before.encode()? };
                if is_last && is_final {
                    return jobs.hand_over(transaction, &mut job, kind::PUBLISH).map(|()| None);
                }
                jobs.extend(transaction, &mut job).map(Some)
            });
            let lease_deadline_micros = write.await?;
            if is_last {
                occurrences.into_iter().for_each(|occurrences| self.occurrences.put(spool, occurrences));
                return Ok(Receipt { node_ids, lease_deadline_micros, is_publishing: is_final });
            }
            (expected, is_first) = (Some(meanwhile.revision), false);
        }
    }

    async fn drop_chain(&self, claim: Claim, spool: Blob) -> Result<Receipt> {
        let jobs = self.queue.writer(claim.job.space);
        let write = self.store.write(claim.job.space, move |transaction| {
            let mut job = jobs.verify(transaction, &claim)?;
            if let Some(chain) = Chain::of(&job)?.filter(|chain| chain.spool.blob == spool) {
                chain.list_blobs(transaction, Owner::Nobody)?;
                job.progress.clear();
                jobs.extend(transaction, &mut job)?;
            }
            Ok::<_, Error>(())
        });
        write.await?;
        Err(sequence_conflict("this seq was already accepted with other bytes, so the chain is dropped"))
    }
}

fn check(snapshot: &dyn Snapshot, target: Target, chain: &Chain, submission: &Submission) -> Result<()> {
    if !submission.ambiguities.is_empty()
        && !Version::get(snapshot, target.version_id())?.file()?.reading.may_clarify
    {
        return Err(rows::invalid(
            "ambiguities are allowed only when the job's options say \"clarify\": true",
        )
        .under("ambiguities"));
    }
    rows::check_spans(snapshot, chain.text, submission)
}

fn is_small(submission: &Submission, batch: &Batch) -> bool {
    let rows = batch.nodes.len() + batch.edges.len() + submission.set_aside.len();
    let bodies = batch.nodes.iter().chain(&batch.edges).map(|draft: &Draft| draft.body.len());
    rows <= SMALL_ROWS && submission.text.len() + bodies.sum::<usize>() <= SMALL_BYTES
}
