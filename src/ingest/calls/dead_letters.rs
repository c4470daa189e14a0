//! What could not be stored: jobs that failed for good, and rows that were set aside.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use telha_contracts::v1::{
    ClearDeadLettersRequest, ClearDeadLettersResponse, CountDeadLettersRequest, CountDeadLettersResponse,
    DeadLetter, StreamDeadLettersRequest, StreamDeadLettersResponse,
};

use crate::error::{Error, Result};
use crate::graph::codec::unpack;
use crate::ingest::letters::{Letter, LetterSet, Row};
use crate::ingest::source::{Source, Version, VersionId};
use crate::jobs::{Job, JobId, JobStatus, failed_jobs};
use crate::limits;
use crate::store::{Snapshot, Space};
use crate::tenants::{Call, Replies, ServerStream, TenantHandle, Unary};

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
                let failed = Job::find(snapshot, id)?.filter(|job| job.state == JobStatus::Failed);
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

/// Goes through the groups that a request asks for, a few at a time.
struct Groups {
    tenant: TenantHandle,
    filter: Filter,
    place: Option<Place>,
}

impl Groups {
    async fn of(call: Call<'_>, source_id: &str, job_id: &str) -> Result<Self> {
        let tenant = call.tenant().await?;
        let source = match source_id.to_owned() {
            id if id.is_empty() => None,
            id => Some(tenant.read_small(move |snapshot| Source::with_id(snapshot, &id)).await?.number),
        };
        let space = tenant.space();
        let job = (!job_id.is_empty()).then(|| JobId::parse_within(job_id, space)).transpose()?;
        Ok(Self { tenant, filter: Filter { space, source, job }, place: Some(Place::Failed(0)) })
    }

    async fn next(&mut self) -> Result<Option<Vec<Group>>> {
        let (Some(from), filter) = (self.place, self.filter) else { return Ok(None) };
        let (groups, next) = self.tenant.read_large(move |snapshot, _| filter.step(snapshot, from)).await?;
        self.place = next;
        Ok(Some(groups))
    }

    async fn count(mut self) -> Result<CountDeadLettersResponse> {
        let mut counts = CountDeadLettersResponse::default();
        while let Some(groups) = self.next().await? {
            for group in groups {
                counts.failed_jobs += u64::from(matches!(group, Group::Failed(_)));
                counts.count += if let Group::Rows(set) = group { set.count } else { 1 };
            }
        }
        Ok(counts)
    }
}

impl Unary for CountDeadLettersRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<CountDeadLettersResponse> {
        Groups::of(call, &self.source_id, &self.job_id).await?.count().await
    }
}

impl ServerStream for StreamDeadLettersRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<StreamDeadLettersResponse>> {
        let all = Groups::of(call, &self.source_id, &self.job_id).await?;
        let tenant = all.tenant.clone();
        let steps = stream::try_unfold(all, |mut all| async move {
            let groups = all.next().await?;
            Ok::<_, Error>(groups.map(|groups| (stream::iter(groups).map(Ok::<_, Error>), all)))
        });
        let pages = steps.try_flatten().map_ok(|group| {
            let group = Arc::new(group);
            stream::iter(0..group.page_count()).map(move |number| Ok::<_, Error>((group.clone(), number)))
        });
        let letters = pages.try_flatten().and_then(move |(group, number)| {
            let tenant = tenant.clone();
            async move {
                let letters = tenant.read_large(move |snapshot, _| group.page(snapshot, number)).await?;
                Ok(stream::iter(letters)
                    .map(|letter| Ok(StreamDeadLettersResponse { dead_letter: Some(letter) })))
            }
        });
        Ok(letters.try_flatten().boxed())
    }
}

impl Unary for ClearDeadLettersRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ClearDeadLettersResponse> {
        let mut all = Groups::of(call, &self.source_id, &self.job_id).await?;
        if !self.confirm {
            let counts = all.count().await?;
            let (rows, jobs) = (counts.count - counts.failed_jobs, counts.failed_jobs);
            return Err(Error::unconfirmed(format!(
                "this would forget these dead letters: rows set aside {rows}, failed jobs {jobs}"
            )));
        }
        let mut cleared = 0;
        while let Some(groups) = all.next().await? {
            let ids: Vec<JobId> = groups.iter().map(Group::job).collect();
            if ids.is_empty() {
                continue;
            }
            let write = all.tenant.enqueue(move |transaction, jobs| {
                let failed = Job::find_many(transaction, &ids)?
                    .into_iter()
                    .flatten()
                    .filter(|job| job.state == JobStatus::Failed);
                let job_count = failed.map(|job| jobs.discard(transaction, &job)).count() as u64;
                ids.iter().try_fold(job_count, |count, id| Ok(count + LetterSet::clear(transaction, *id)?))
            });
            cleared += write.await?;
        }
        Ok(ClearDeadLettersResponse { cleared })
    }
}
