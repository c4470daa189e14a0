//! The life of a job, in three commits: store a source and queue it, lease it, complete it with its data.

use fastrand::Rng;
use futures_util::stream;
use telha::client::Client;
use telha::contracts::Audience;
use telha::contracts::v1::{IngestRequest, IngestionResult, JobPayload, PollJobsRequest};
use tokio::sync::Mutex;
use tonic::Streaming;
use uuid::Uuid;

use super::reads::RECORD_BY_ID;
use super::writes::{Content, contents};
use crate::data::LABEL;
use crate::load::History;
use crate::peer::{Column, Raw, Session};
use crate::race::Workload;
use crate::server::WORKER_ID;
use crate::{Bench, Result, TENANT};

const FORMAT: &str = "note";
const CONTENT: &[u8] = b"Ana works at Acme.";

/// Each caller queues a job, then works on whichever comes next.
pub struct JobCycle {
    worker: Client,
    leases: Mutex<Streaming<JobPayload>>,
}

impl Workload for JobCycle {
    const TARGET: f64 = 2.0;
    const WRITES: bool = true;
    const STATEMENTS: &[&str] = &[
        RECORD_BY_ID,
        "WITH source AS (INSERT INTO sources (name, sha256, content) VALUES ($1, sha256($2), $2)
             ON CONFLICT (name) DO UPDATE
             SET version = sources.version + 1, sha256 = excluded.sha256, content = excluded.content)
         INSERT INTO jobs (kind, source) VALUES ($3, $1) RETURNING id",
        "UPDATE jobs SET state = 'leased', worker = $2, generation = generation + 1,
             lease_deadline = now() + interval '60 seconds'
         WHERE id = (SELECT id FROM jobs WHERE kind = $1 AND state = 'queued'
             ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
         RETURNING id, generation, source, (SELECT content FROM sources WHERE name = source)",
        "WITH done AS (UPDATE jobs SET state = 'succeeded'
             WHERE id = $1 AND generation = $2 AND state = 'leased' AND lease_deadline > now() RETURNING id)
         INSERT INTO records (labels, properties) SELECT $3, $4 FROM done RETURNING id",
    ];
    const UPKEEP: &str = "VACUUM (INDEX_CLEANUP ON) jobs";
    /// The source's name, and the properties of the record that the job yields.
    type Question = (String, Vec<u8>);
    type Ours = String;
    type Theirs = Uuid;
    type Answer = Content;

    async fn prepare(bench: &Bench) -> Result<Self> {
        let worker = bench.server.connect(TENANT).await?.with_audience(Audience::Worker)?;
        let (worker_id, formats) = (WORKER_ID.into(), vec![FORMAT.into()]);
        let poll = PollJobsRequest { worker_id, formats, max_in_flight: Self::CALLERS as u32 };
        Ok(Self { leases: Mutex::new(worker.stream(poll).await?), worker })
    }

    fn question(&self, history: &History, _: &mut Rng, number: u64) -> (String, Vec<u8>) {
        (format!("notes/{number:09}"), history.data.properties(history.data.records + number, 0))
    }

    async fn telha(&self, client: &Client, (name, properties): &(String, Vec<u8>)) -> Result<String> {
        let (source_name, format, content) = (name.clone(), FORMAT.into(), CONTENT.into());
        client
            .upload(stream::iter([IngestRequest { source_name, format, content, ..Default::default() }]))
            .await?;
        let job = self.leases.lock().await.message().await?.ok_or("the stream of jobs ended")?;
        let head = format!(r#"{{"nodes":[{{"labels":["{LABEL}"],"properties":"#);
        let result = IngestionResult {
            job_id: job.job_id,
            lease_generation: Some(job.lease_generation),
            success: true,
            result_json: [head.as_bytes(), properties, b"}]}"].concat(),
            ..Default::default()
        };
        Ok(self.worker.call(result).await?.node_ids.pop().ok_or("no id came back")?)
    }

    async fn postgres(&self, session: &Session, (name, properties): &(String, Vec<u8>)) -> Result<Uuid> {
        session.run(1, &[name, &CONTENT, &FORMAT]).await?;
        let job = loop {
            if let Some(job) = session.run(2, &[&FORMAT, &WORKER_ID]).await?.pop() {
                break job;
            }
        };
        let (id, generation): (i64, i32) = (job.try_get(0)?, job.try_get(1)?);
        let rows =
            session.run(3, &[&id, &generation, &Column::Labels(LABEL), &Column::Json(properties)]).await?;
        rows.first().ok_or("a lease was lost")?.try_get::<_, Raw<'_>>(0)?.id()
    }

    async fn answers(&self, ours: (&Client, String), theirs: (&Session, Uuid)) -> Result<[Content; 2]> {
        contents(ours.0, theirs.0, [ours.1.parse()?, theirs.1]).await
    }
}
