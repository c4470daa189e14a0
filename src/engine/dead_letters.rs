//! What could not be stored: jobs that failed for good, and rows that were set aside.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use telha_contracts::v1::{
    ClearDeadLettersRequest, ClearDeadLettersResponse, CountDeadLettersRequest, CountDeadLettersResponse,
    DeadLetter, StreamDeadLettersRequest, StreamDeadLettersResponse,
};
use telha_contracts::{Audience, Reason};

use super::Engine;
use crate::auth::TenantScope;
use crate::error::{Error, Result};
use crate::graph::codec::unpack;
use crate::ingest::letters::{Letter, LetterSet, Row};
use crate::ingest::source::{Source, Version, VersionId};
use crate::jobs::{Job, JobId, State, failed_jobs};
use crate::limits;
use crate::store::{Snapshot, Space};

const JOBS_PER_STEP: usize = 256;

#[derive(Clone, Copy)]
struct Filter {
    space: Space,
    source: Option<u64>,
    job: Option<JobId>,
}

/// The dead letters of one job.
enum Group {
    Failed(Box<Job>),
    Rows(LetterSet),
}

/// How far a walk over the groups has come: past the job of that number.
#[derive(Clone, Copy)]
enum Place {
    Failed(u64),
    Rows(u64),
}

impl Filter {
    /// The next groups, and where to go on from unless they are the last.
    fn step(self, snapshot: &dyn Snapshot, place: Place) -> Result<(Vec<Group>, Option<Place>)> {
        let (groups, next): (Vec<Group>, _) = match (self.job, place) {
            (Some(id), _) => {
                let failed = Job::find(snapshot, id)?.filter(|job| job.state == State::Failed);
                let rows = LetterSet::find(snapshot, id)?.map(Group::Rows);
                (failed.map(|job| Group::Failed(job.into())).into_iter().chain(rows).collect(), None)
            }
            (None, Place::Failed(after)) => {
                let ids: Vec<JobId> =
                    failed_jobs(snapshot, self.space, after).take(JOBS_PER_STEP).collect::<Result<_>>()?;
                let jobs = Job::find_many(snapshot, &ids)?.into_iter().flatten();
                let next = ids.last().map_or(Place::Rows(0), |last| Place::Failed(last.number));
                (jobs.map(|job| Group::Failed(job.into())).collect(), Some(next))
            }
            (None, Place::Rows(after)) => {
                let sets: Vec<LetterSet> =
                    LetterSet::list(snapshot, after).take(JOBS_PER_STEP).collect::<Result<_>>()?;
                let next = sets.last().map(|last| Place::Rows(last.job.number));
                (sets.into_iter().map(Group::Rows).collect(), next)
            }
        };
        let mut wanted = Vec::new();
        for group in groups {
            if self.source.is_none() || self.source == group.version()?.map(|version| version.source) {
                wanted.push(group);
            }
        }
        Ok((wanted, next))
    }
}

impl Group {
    fn job(&self) -> JobId {
        match self {
            Self::Failed(job) => job.id,
            Self::Rows(set) => set.job,
        }
    }

    fn version(&self) -> Result<Option<VersionId>> {
        match self {
            Self::Failed(job) => VersionId::of(job),
            Self::Rows(set) => Ok(set.version),
        }
    }

    fn page_count(&self) -> u64 {
        match self {
            Self::Failed(_) => 1,
            Self::Rows(set) => set.page_count,
        }
    }

    /// Empty if the rows have been cleared meanwhile.
    fn page(&self, snapshot: &dyn Snapshot, number: u64) -> Result<Vec<DeadLetter>> {
        let mut common = DeadLetter { job_id: self.job().to_string(), ..DeadLetter::default() };
        if let Some(version) = self.version()? {
            let source = Source::get(snapshot, version.source)?;
            common.source_id = source.id.text();
            (common.source_name, common.source_version) = (source.name.name, version.version);
        }
        let set = match self {
            Self::Rows(set) => set,
            Self::Failed(job) => {
                let (job_kind, reason) = (job.kind.clone(), job.failure_reason.clone());
                return Ok(vec![DeadLetter { job_kind, reason, whole_job: true, ..common }]);
            }
        };
        let Some(page) = set.blob.stream(0).page(snapshot, number)? else { return Ok(Vec::new()) };
        let version = set.version.map(|version| Version::find(snapshot, version)).transpose()?.flatten();
        let mut text = version.and_then(|version| version.published).map(|published| published.text.window());
        let letters = page.decode::<Letter>(unpack)?.into_iter().map(|Letter { reason, ids, row }| {
            let ids = ids.into_iter().map(|id| id.text()).collect();
            let letter = DeadLetter { job_kind: set.job_kind.clone(), reason, ids, ..common.clone() };
            Ok(match row {
                Row::Properties(text) => DeadLetter { text, ..letter },
                Row::Span { start, end, locator_json } => {
                    let text = text
                        .as_mut()
                        .map(|text| text.text(snapshot, start, end, limits::DEAD_LETTER_TEXT_BYTES));
                    DeadLetter {
                        start,
                        end,
                        locator_json,
                        text: text.transpose()?.unwrap_or_default(),
                        ..letter
                    }
                }
            })
        });
        letters.collect()
    }
}

impl Engine {
    pub async fn count_dead_letters(
        &self,
        scope: &TenantScope,
        request: CountDeadLettersRequest,
    ) -> Result<CountDeadLettersResponse> {
        scope.require(&[Audience::App, Audience::Admin])?;
        let filter = self.dead_letter_filter(scope, &request.source_id, &request.job_id).await?;
        let (mut counts, mut place) = (CountDeadLettersResponse::default(), Some(Place::Failed(0)));
        while let Some(groups) = self.next_groups(filter, &mut place).await? {
            for group in groups {
                counts.failed_jobs += u64::from(matches!(group, Group::Failed(_)));
                counts.count += if let Group::Rows(set) = group { set.count } else { 1 };
            }
        }
        Ok(counts)
    }

    pub async fn stream_dead_letters(
        self: &Arc<Self>,
        scope: &TenantScope,
        request: StreamDeadLettersRequest,
    ) -> Result<impl Stream<Item = Result<StreamDeadLettersResponse>> + use<>> {
        scope.require(&[Audience::App, Audience::Admin])?;
        let filter = self.dead_letter_filter(scope, &request.source_id, &request.job_id).await?;
        let steps = stream::try_unfold(
            (self.clone(), Some(Place::Failed(0))),
            move |(engine, mut place)| async move {
                let groups = engine.next_groups(filter, &mut place).await?;
                Ok::<_, Error>(
                    groups.map(|groups| (stream::iter(groups).map(Ok::<_, Error>), (engine, place))),
                )
            },
        );
        let pages = steps.try_flatten().map_ok(|group| {
            let group = Arc::new(group);
            stream::iter(0..group.page_count()).map(move |number| Ok::<_, Error>((group.clone(), number)))
        });
        let engine = self.clone();
        let letters = pages.try_flatten().and_then(move |(group, number)| {
            let engine = engine.clone();
            async move {
                let letters =
                    engine.read_large(filter.space, move |snapshot, _| group.page(snapshot, number)).await?;
                Ok(stream::iter(letters)
                    .map(|letter| Ok(StreamDeadLettersResponse { dead_letter: Some(letter) })))
            }
        });
        Ok(letters.try_flatten())
    }

    pub async fn clear_dead_letters(
        &self,
        scope: &TenantScope,
        request: ClearDeadLettersRequest,
    ) -> Result<ClearDeadLettersResponse> {
        scope.require(&[Audience::Admin])?;
        let ClearDeadLettersRequest { source_id, job_id, confirm } = request;
        let filter = self.dead_letter_filter(scope, &source_id, &job_id).await?;
        if !confirm {
            let counts =
                self.count_dead_letters(scope, CountDeadLettersRequest { source_id, job_id }).await?;
            let (rows, jobs) = (counts.count - counts.failed_jobs, counts.failed_jobs);
            let message =
                format!("this would forget these dead letters: rows set aside {rows}, failed jobs {jobs}");
            return Err(
                Error::new(Reason::ConfirmationRequired, message).guidance("Set confirm to go ahead.")
            );
        }
        let (mut cleared, mut place) = (0, Some(Place::Failed(0)));
        while let Some(groups) = self.next_groups(filter, &mut place).await? {
            let ids: Vec<JobId> = groups.iter().map(Group::job).collect();
            if ids.is_empty() {
                continue;
            }
            let jobs = self.queue.announce(filter.space).await?;
            let write = self.store.write(filter.space, move |transaction| {
                let failed = Job::find_many(transaction, &ids)?
                    .into_iter()
                    .flatten()
                    .filter(|job| job.state == State::Failed);
                let job_count = failed.map(|job| jobs.discard(transaction, &job)).count() as u64;
                ids.iter().try_fold(job_count, |count, id| {
                    Ok::<_, Error>(count + LetterSet::clear(transaction, *id)?)
                })
            });
            cleared += write.await?;
        }
        Ok(ClearDeadLettersResponse { cleared })
    }

    async fn dead_letter_filter(&self, scope: &TenantScope, source_id: &str, job_id: &str) -> Result<Filter> {
        let space = self.readable_space(scope).await?;
        let source = match source_id.to_owned() {
            id if id.is_empty() => None,
            id => Some(self.read_small(space, move |snapshot| Source::with_id(snapshot, &id)).await?.number),
        };
        let job = (!job_id.is_empty()).then(|| JobId::parse_within(job_id, space)).transpose()?;
        Ok(Filter { space, source, job })
    }

    async fn next_groups(&self, filter: Filter, place: &mut Option<Place>) -> Result<Option<Vec<Group>>> {
        let Some(from) = *place else { return Ok(None) };
        let (groups, next) =
            self.read_large(filter.space, move |snapshot, _| filter.step(snapshot, from)).await?;
        *place = next;
        Ok(Some(groups))
    }
}
