//! Listing, watching and answering the questions that sources raise.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use telha_contracts::v1::{self, *};
use telha_contracts::{Audience, Reason};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc::{self, error::SendTimeoutError};
use tokio::time::{Instant, timeout};

use super::Engine;
use super::paging::{Page, parse_cursor};
use crate::auth::{Caller, TenantScope};
use crate::error::{Error, Result};
use crate::ingest::clarification::{Clarification, Standing};
use crate::ingest::source::Source;
use crate::jobs::{Job, JobId, State};
use crate::limits;
use crate::store::Snapshot;

const CHANGES_PER_READ: usize = 64;
/// A notice of a commit can be lost, so a watch also looks this often.
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A busy tenant's commits do not each make a watch read.
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(20);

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
        let position = request.after_position;
        let space = self.readable_space(scope).await?;
        if !self.read_small(space, move |snapshot| Clarification::has_position(snapshot, position)).await? {
            let error = Error::new(
                Reason::HistoryLost,
                format!("position {position} is not in this tenant's history"),
            );
            return Err(
                error.guidance("List the clarifications again, and watch from that listing's position.")
            );
        }
        let (sender, mut receiver) = mpsc::channel(CHANGES_PER_READ);
        let (engine, scope) = (self.clone(), scope.clone());
        // A task of its own, since only something that runs unasked can notice a reader that never asks.
        tokio::spawn(async move {
            let Ok(last_word) = sender.clone().reserve_owned().await else { return };
            tokio::select! {
                Err(error) = engine.follow_clarifications(&scope, position, &sender) => drop(last_word.send(Err(error))),
                () = sender.closed() => {}
            }
        });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)))
    }

    async fn follow_clarifications(
        &self,
        scope: &TenantScope,
        mut position: u64,
        sender: &mpsc::Sender<Watched>,
    ) -> Result<()> {
        let mut commits = self.store.subscribe();
        let mut sent_at = Instant::now();
        loop {
            let space = self.readable_space(scope).await?;
            let read = self.read_large(space, move |snapshot, _| {
                let changes = Clarification::changes(snapshot, position, CHANGES_PER_READ)?.into_iter();
                changes.map(|(position, changed)| Ok((position, Some(message(snapshot, changed)?)))).collect()
            });
            let mut changes: Vec<_> = read.await?;
            let is_caught_up = changes.len() < CHANGES_PER_READ;
            if changes.is_empty() && sent_at.elapsed() + 2 * LOOK_PERIOD >= limits::WATCH_QUIET {
                changes.push((position, None));
            }
            for (next, clarification) in changes {
                let response = Ok(WatchClarificationsResponse { position: next, clarification });
                if let Err(SendTimeoutError::Timeout(_)) =
                    sender.send_timeout(response, limits::WATCH_STALL).await
                {
                    let message = format!("the watcher took nothing for {:?}", limits::WATCH_STALL);
                    return Err(Error::new(Reason::ConsumerTooSlow, message)
                        .guidance("Resume from the last position."));
                }
                (position, sent_at) = (next, Instant::now());
            }
            if is_caught_up {
                let own_commit = async {
                    while commits
                        .recv()
                        .await
                        .map_or_else(|error| error == RecvError::Closed, |other| other != space)
                    {
                        tokio::task::yield_now().await;
                    }
                };
                let _ = timeout(LOOK_PERIOD, own_commit).await;
                tokio::time::sleep(PAUSE_BETWEEN_LOOKS).await;
                commits = commits.resubscribe();
            }
        }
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
    let source = Source::get(snapshot, id.space, version.source)?;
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
        source_id: source.id_text(id.space),
        source_name: source.name.name,
        source_version: version.version,
        node_count: question.node_count,
        chosen_option,
        answered_by,
    })
}
