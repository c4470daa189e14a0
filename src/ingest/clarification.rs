//! Questions that a worker raised about when some records were true.
//!
//! The records are published with a guess. Each question then has a job, which asks the people of
//! its ranking in turn, and whose number it shares. The first answer, from there or from the
//! application, queues the move of the records to the chosen spans. Every change is also logged,
//! for watchers.

use serde::{Deserialize, Serialize};
use telha_contracts::Reason;

use super::source::{VersionId, kind};
use crate::error::{Error, Result, quoted};
use crate::graph::codec::{Decoder, Key, pack, unpack};
use crate::graph::tag;
use crate::jobs::{Completion, Job, JobId, JobWriter, NewJob};
use crate::store::{Scan, Snapshot, Transaction};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub key: Option<String>,
    pub text: String,
    pub options: Vec<String>,
    pub ranking: Vec<String>,
    pub node_count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clarification {
    pub id: JobId,
    pub version: VersionId,
    pub question: Question,
    /// The option that its records were published with in place of the worker's guess.
    pub presumed: Option<u32>,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Open,
    Answered { option: u32, by: String, moving_job: JobId },
    Withdrawn,
}

/// What a question takes over from the source's version before, so that an edit undoes no answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inherited {
    pub choice: Option<u32>,
    /// The clarification in which these very words were answered. They are not asked again.
    pub answered_in: Option<u64>,
}

impl Question {
    pub(super) fn inherit(&self, earlier: &[Clarification]) -> Inherited {
        let is_like = |old: &Self| self.key.is_some() && old.key == self.key && old.options == self.options;
        earlier.iter().find(|old| is_like(&old.question)).map_or_else(Inherited::default, |old| {
            let is_answered =
                matches!(old.standing, Standing::Answered { .. }) && old.question.text == self.text;
            Inherited { choice: old.choice(), answered_in: is_answered.then_some(old.id.number) }
        })
    }
}

fn key(number: u64) -> Key {
    Key::new(tag::CLARIFICATION).u64(number)
}

fn change_key(position: u64) -> Key {
    Key::new(tag::CLARIFICATION_CHANGE).u64(position)
}

impl Clarification {
    pub fn get(snapshot: &dyn Snapshot, id: JobId) -> Result<Self> {
        Self::find(snapshot, id.number)?.ok_or_else(|| Self::not_found(id))
    }

    pub(super) fn find(snapshot: &dyn Snapshot, number: u64) -> Result<Option<Self>> {
        snapshot.get(&key(number))?.map(|stored| unpack(&stored)).transpose()
    }

    pub fn not_found(id: impl std::fmt::Display) -> Error {
        Error::new(Reason::NotFound, format!("there is no clarification {id}"))
    }

    /// Oldest first, from just above the number `after`.
    pub fn list(snapshot: &dyn Snapshot, after: u64) -> impl Iterator<Item = Result<Self>> {
        snapshot.scan(Scan::prefix([tag::CLARIFICATION]).after(&key(after))).map(|entry| unpack(&entry?.1))
    }

    pub fn last_position(snapshot: &dyn Snapshot) -> Result<u64> {
        snapshot.get(&[tag::CLARIFICATION_LAST_POSITION])?.map_or(Ok(0), |last| Decoder(&last).u64())
    }

    /// Whether a watcher can have been given this position. After a restore it may not have.
    pub fn has_position(snapshot: &dyn Snapshot, position: u64) -> Result<bool> {
        Ok(position == 0 || snapshot.get(&change_key(position))?.is_some())
    }

    /// The changes after a position: each one's own, and the question as it left it.
    pub fn changes(snapshot: &dyn Snapshot, after: u64, limit: usize) -> Result<Vec<(u64, Self)>> {
        let scan = Scan::prefix([tag::CLARIFICATION_CHANGE]).after(&change_key(after)).limit(limit);
        let changes = snapshot.scan(scan).map(|entry| {
            let (key, change) = entry?;
            let (id, standing) = unpack(&change)?;
            Ok((Decoder::key(&key).u64()?, Self { standing, ..Self::get(snapshot, id)? }))
        });
        changes.collect()
    }

    /// The option that its records have, or are about to.
    pub(super) fn choice(&self) -> Option<u32> {
        match self.standing {
            Standing::Answered { option, .. } => Some(option),
            _ => self.presumed,
        }
    }

    /// Opens a question, and returns its number.
    pub(super) fn raise(
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        version: VersionId,
        question: Question,
        presumed: Option<u32>,
    ) -> Result<u64> {
        let max_attempts = Some(question.ranking.len() as u32);
        let id = jobs
            .enqueue(transaction, NewJob { max_attempts, ..NewJob::new(kind::CLARIFY, version.payload()) })?;
        if question.ranking.is_empty() {
            let mut job = Job::get(transaction, id)?;
            jobs.complete(transaction, &mut job, asked(false))?;
        }
        Self { id, version, question, presumed, standing: Standing::Open }
            .save_at(transaction, jobs.now_micros())?;
        Ok(id.number)
    }

    /// Returns the job that moves the records. The same answer again changes nothing.
    pub fn answer(
        &mut self,
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        option: u32,
        by: &str,
    ) -> Result<JobId> {
        let options = &self.question.options;
        if option as usize >= options.len() {
            return Err(Error::input(format!(
                "there is no option {option}: they run from 0 to {}",
                options.len() - 1
            )));
        }
        let conflict = |why: String| Err(Error::new(Reason::StateConflict, why));
        match &self.standing {
            Standing::Open => {}
            Standing::Answered { option: first, moving_job, .. } if *first == option => {
                return Ok(*moving_job);
            }
            Standing::Answered { option, .. } => {
                let label = options.get(*option as usize).map_or("", String::as_str);
                return conflict(format!("the question has already been answered with {}", quoted(label)));
            }
            Standing::Withdrawn => {
                return conflict("a later version of its source has withdrawn the question".into());
            }
        }
        let mut moving = self.version.job_in_lane(kind::MOVE_SPANS);
        moving.payload.extend(self.id.number.to_be_bytes());
        let moving_job = jobs.enqueue(transaction, moving)?;
        self.close(transaction, jobs, Standing::Answered { option, by: by.to_owned(), moving_job })?;
        Ok(moving_job)
    }

    /// Takes the report of the holder of the question's `job`: an option, or no answer.
    pub fn report(
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        job: &mut Job,
        option: Option<u32>,
    ) -> Result<Option<JobId>> {
        let mut clarification = Self::get(transaction, job.id)?;
        let ranking = &clarification.question.ranking;
        let person = ranking.get(job.attempts as usize).cloned().unwrap_or_default();
        if option.is_none() && job.attempts as usize + 1 < ranking.len() {
            jobs.fail(transaction, job, &format!("{} gave no answer", quoted(&person)), false)?;
            return Ok(None);
        }
        jobs.complete(transaction, job, asked(option.is_some()))?;
        option.map(|option| clarification.answer(transaction, jobs, option, &person)).transpose()
    }

    /// Closes the question, if it is open.
    pub fn withdraw(transaction: &mut Transaction<'_>, jobs: &JobWriter, number: u64) -> Result<()> {
        let mut clarification = Self::get(transaction, JobId { space: jobs.space(), number })?;
        match clarification.standing {
            Standing::Open => clarification.close(transaction, jobs, Standing::Withdrawn),
            _ => Ok(()),
        }
    }

    fn close(
        &mut self,
        transaction: &mut Transaction<'_>,
        jobs: &JobWriter,
        standing: Standing,
    ) -> Result<()> {
        if let Some(mut asking) = Job::find(transaction, self.id)?.filter(|job| !job.state.is_finished()) {
            jobs.cancel(transaction, &mut asking)?;
        }
        self.standing = standing;
        self.save_at(transaction, jobs.now_micros())
    }

    pub(super) fn save_at(&self, transaction: &mut Transaction<'_>, now_micros: i64) -> Result<()> {
        // A time rather than a count, so that no position means two things after a restore.
        let position = (Self::last_position(transaction)? + 1).max(now_micros.cast_unsigned());
        transaction.put(&[tag::CLARIFICATION_LAST_POSITION], &position.to_be_bytes());
        transaction.put(&change_key(position), &pack(&(self.id, &self.standing))?);
        self.save_unlogged(transaction)
    }

    /// For a change of its wording alone, of which watchers are not told.
    pub fn save_unlogged(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        transaction.put(&key(self.id.number), &pack(self)?);
        Ok(())
    }
}

fn asked(answered: bool) -> Completion {
    Completion { stats_json: format!("{{\"answered\":{answered}}}").into_bytes(), tx_time: None }
}
