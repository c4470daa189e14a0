//! Listing, watching and answering the questions that sources raise.

use std::sync::Arc;

use futures_util::Stream;
use telha_contracts::v1::{self, *};
use telha_contracts::{Audience, Reason};
use tokio::time::Instant;

use super::Engine;
use super::paging::{Page, parse_cursor};
use super::watching::Feed;
use crate::auth::{Caller, TenantScope};
use crate::error::{Error, Result};
use crate::graph::tag;
use crate::ingest::clarification::{Clarification, Standing};
use crate::ingest::source::Source;
use crate::interrupt::Interrupt;
use crate::jobs::{Job, JobId, State};
use crate::limits;
use crate::store::Snapshot;

const CHANGES_PER_READ: usize = 64;

type Watched = Result<WatchClarificationsResponse>;

impl Engine {
    pub async fn list_clarifications(
        &self,
        scope: &TenantScope,
        request: ListClarificationsRequest,
    ) -> Result<ListClarificationsResponse> {
        scope.require(&[Audience::App])?;
        let space = self.readable_space(scope).await?;
        let wanted = ClarificationState::try_from(request.state)
            .map_err(|_| Error::input("state is not a ClarificationState"))?;
        let after = parse_cursor(request.cursor.as_deref(), |cursor| JobId::parse_within(cursor, space))?;
        let mut page = Page::new(request.limit)?;
        self.read_large(space, move |snapshot, interrupt| {
            for clarification in Clarification::list(snapshot, after.map_or(0, |id| id.number)) {
                interrupt.check()?;
                let clarification = clarification?;
                let id = clarification.id;
                let is_wanted = [ClarificationState::Unspecified, state(&clarification)].contains(&wanted);
                if !page.offer(is_wanted.then(|| message(snapshot, clarification)).transpose()?, || {
                    id.to_string()
                }) {
                    break;
                }
            }
            let position = Clarification::last_position(snapshot)?;
            Ok(ListClarificationsResponse {
                clarifications: page.items,
                next_cursor: page.next_cursor,
                position,
            })
        })
        .await
    }

    pub async fn watch_clarifications(
        self: &Arc<Self>,
        scope: &TenantScope,
        request: WatchClarificationsRequest,
    ) -> Result<impl Stream<Item = Watched> + use<>> {
        scope.require(&[Audience::App])?;
        self.follow(Some(scope.clone()), After(request.after_position)).await
    }

    /// The reply waits for the records to move until `reply_by`.
    pub async fn respond_to_clarification(
        &self,
        scope: &TenantScope,
        request: RespondToClarificationRequest,
        reply_by: Instant,
    ) -> Result<RespondToClarificationResponse> {
        scope.require(&[Audience::App])?;
        Error::check_limit(
            "the length in bytes of answered_by",
            request.answered_by.len(),
            limits::NAME_BYTES,
        )?;
        let space = self.readable_space(scope).await?;
        let id = JobId::parse_within(&request.id, space)
            .map_err(|_| Clarification::not_found(crate::error::quoted(&request.id)))?;
        self.read_small(space, move |snapshot| Clarification::get(snapshot, id)).await?;
        let jobs = self.queue.announce(space).await?;
        let write = self.store.write(space, move |transaction| {
            jobs.check_clock(transaction)?;
            let mut clarification = Clarification::get(transaction, id)?;
            let moving_job =
                clarification.answer(transaction, &jobs, request.option, &request.answered_by)?;
            Ok::<_, Error>((message(transaction, clarification)?, moving_job))
        });
        let (clarification, moving_job) = write.await?;
        let tx_time = self.time_of_move(moving_job, reply_by).await;
        Ok(RespondToClarificationResponse {
            clarification: Some(clarification),
            job_id: moving_job.to_string(),
            tx_time,
        })
    }

    pub async fn submit_clarification(
        &self,
        caller: &Caller,
        request: SubmitClarificationRequest,
        reply_by: Instant,
    ) -> Result<SubmitClarificationResponse> {
        caller.require(&[Audience::Clarify])?;
        let claim = self.claim(caller, &request.job_id, request.lease_generation).await?;
        let space = self.fenced_job(caller, &claim).await?.id.space;
        let jobs = self.queue.writer(space);
        let write = self.store.write(space, move |transaction| {
            let mut job = Job::get(transaction, claim.job)?;
            if claim.holds(&job, jobs.now_micros()) {
                return Clarification::report(transaction, &jobs, &mut job, request.option);
            }
            let was_own = job.state == State::Succeeded && claim.matches(&job.worker, job.generation);
            match Clarification::get(transaction, job.id)?.standing {
                Standing::Answered { option, moving_job, .. }
                    if was_own && Some(option) == request.option =>
                {
                    Ok(Some(moving_job))
                }
                _ if was_own && request.option.is_none() => Ok(None),
                _ => Err(claim.conflict()),
            }
        });
        let Some(moving_job) = write.await? else { return Ok(SubmitClarificationResponse::default()) };
        Ok(SubmitClarificationResponse { tx_time: self.time_of_move(moving_job, reply_by).await })
    }

    /// 0 unless the job has succeeded by then. The answer stands either way.
    async fn time_of_move(&self, job: JobId, until: Instant) -> u64 {
        self.store.notify(job.space);
        let job = self.wait_for_job(job, until).await.ok().flatten();
        job.and_then(|job| job.tx_time).map_or(0, |time| time.0.cast_unsigned())
    }
}

/// The changes after a position.
struct After(u64);

impl Feed for After {
    type Message = WatchClarificationsResponse;

    const SIGNAL: u8 = tag::CLARIFICATION_LAST_POSITION;

    fn read(&mut self, snapshot: &dyn Snapshot, _: &Interrupt) -> Result<(Vec<Self::Message>, bool)> {
        if !Clarification::has_position(snapshot, self.0)? {
            let message = format!("position {} is not in this tenant's history", self.0);
            return Err(Error::new(Reason::HistoryLost, message)
                .guidance("List the clarifications again, and watch from that listing's position."));
        }
        let mut messages = Vec::new();
        for (position, changed) in Clarification::changes(snapshot, self.0, CHANGES_PER_READ)? {
            self.0 = position;
            messages.push(WatchClarificationsResponse {
                position,
                clarification: Some(message(snapshot, changed)?),
            });
        }
        let is_all = messages.len() < CHANGES_PER_READ;
        Ok((messages, is_all))
    }

    fn quiet(&self) -> Self::Message {
        WatchClarificationsResponse { position: self.0, clarification: None }
    }
}

fn state(clarification: &Clarification) -> ClarificationState {
    match clarification.standing {
        Standing::Open => ClarificationState::Open,
        Standing::Answered { .. } => ClarificationState::Answered,
        Standing::Withdrawn => ClarificationState::Withdrawn,
    }
}

fn message(snapshot: &dyn Snapshot, clarification: Clarification) -> Result<v1::Clarification> {
    let state = state(&clarification).into();
    let Clarification { id, version, question, standing, .. } = clarification;
    let source = Source::get(snapshot, version.source)?;
    let (chosen_option, answered_by) = match standing {
        Standing::Answered { option, by, .. } => (Some(option), by),
        Standing::Open | Standing::Withdrawn => (None, String::new()),
    };
    Ok(v1::Clarification {
        id: id.to_string(),
        state,
        question: question.text,
        options: question.options,
        ranking: question.ranking,
        source_id: source.id.text(),
        source_name: source.name.name,
        source_version: version.version,
        node_count: question.node_count,
        chosen_option,
        answered_by,
    })
}
