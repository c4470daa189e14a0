//! Listing, watching and answering the questions that sources raise.

use telha_contracts::Reason;
use telha_contracts::v1::{self, *};

use super::leases::{claim, claimed_job};
use crate::error::{Error, Result, quoted};
use crate::graph::tag;
use crate::ingest::clarification::{Clarification, Standing};
use crate::ingest::source::Source;
use crate::interrupt::Interrupt;
use crate::jobs::{Job, JobId, JobStatus};
use crate::limits;
use crate::paging::Page;
use crate::store::Snapshot;
use crate::tenants::{Call, Feed, Replies, ServerStream, TenantHandle, Unary};

const CHANGES_PER_READ: usize = 64;

impl Unary for ListClarificationsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListClarificationsResponse> {
        let tenant = call.tenant().await?;
        let wanted = ClarificationState::try_from(self.state)
            .map_err(|_| Error::input("state is not a ClarificationState"))?;
        let (mut page, after) = Page::begin::<Self>(tenant.space(), self.limit, self.cursor.as_deref())?;
        let list = tenant.read_large(move |snapshot, interrupt| {
            for clarification in Clarification::list(snapshot, after.unwrap_or(0)) {
                interrupt.check()?;
                let clarification = clarification?;
                let number = clarification.id.number;
                let is_wanted = [ClarificationState::Unspecified, state(&clarification)].contains(&wanted);
                if !page.offer(is_wanted.then(|| message(snapshot, clarification)).transpose()?, number)? {
                    break;
                }
            }
            let position = Clarification::last_position(snapshot)?;
            Ok(ListClarificationsResponse {
                clarifications: page.items,
                next_cursor: page.next_cursor,
                position,
            })
        });
        list.await
    }
}

impl ServerStream for WatchClarificationsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<WatchClarificationsResponse>> {
        call.tenants.follow(Some(call.scope()?), After(self.after_position)).await
    }
}

impl Unary for RespondToClarificationRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<RespondToClarificationResponse> {
        Error::check_limit("the length in bytes of answered_by", self.answered_by.len(), limits::NAME_BYTES)?;
        let tenant = call.tenant().await?;
        let id = JobId::parse_within(&self.id, tenant.space())
            .map_err(|_| Clarification::not_found(quoted(&self.id)))?;
        tenant.read_small(move |snapshot| Clarification::get(snapshot, id)).await?;
        let attribution = call.attribution(&self.answered_by, "")?;
        let write = tenant.enqueue(move |transaction, jobs| {
            jobs.check_clock(transaction)?;
            let mut clarification = Clarification::get(transaction, id)?;
            let moving_job = clarification.answer(transaction, jobs, self.option, &self.answered_by)?;
            jobs.attribute(transaction, moving_job, &attribution)?;
            Ok((message(transaction, clarification)?, moving_job))
        });
        let (clarification, moving_job) = write.await?;
        Ok(RespondToClarificationResponse {
            clarification: Some(clarification),
            job_id: moving_job.to_string(),
            tx_time: time_of_move(call, &tenant, moving_job).await,
        })
    }
}

impl Unary for SubmitClarificationRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<SubmitClarificationResponse> {
        let (tenant, claim) = claim(call, &self.job_id, self.lease_generation).await?;
        claimed_job(call, &tenant, &claim).await?;
        let caller = call.caller()?.clone();
        let write = tenant.change_jobs(move |transaction, jobs| {
            let mut job = Job::get(transaction, claim.job)?;
            if claim.holds(&job, jobs.now_micros()) {
                let moving = Clarification::report(transaction, jobs, &mut job, self.option)?;
                if let Standing::Answered { by, moving_job, .. } =
                    Clarification::get(transaction, job.id)?.standing
                {
                    jobs.attribute(transaction, moving_job, &caller.attribution(&by, "")?)?;
                }
                return Ok(moving);
            }
            let was_own = job.state == JobStatus::Succeeded && claim.matches(&job.worker, job.generation);
            match Clarification::get(transaction, job.id)?.standing {
                Standing::Answered { option, moving_job, .. } if was_own && Some(option) == self.option => {
                    Ok(Some(moving_job))
                }
                _ if was_own && self.option.is_none() => Ok(None),
                _ => Err(claim.conflict()),
            }
        });
        let Some(moving_job) = write.await? else { return Ok(SubmitClarificationResponse::default()) };
        Ok(SubmitClarificationResponse { tx_time: time_of_move(call, &tenant, moving_job).await })
    }
}

/// Waits for the records to move, for as long as the deadline allows. 0 unless they have. The answer stands either way.
async fn time_of_move(call: Call<'_>, tenant: &TenantHandle, job: JobId) -> u64 {
    tenant.notify();
    let job = tenant.wait_for_job(job, call.reply_by()).await.ok().flatten();
    job.and_then(|job| job.tx_time).map_or(0, |time| time.0.cast_unsigned())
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
