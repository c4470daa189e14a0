//! Direct writes, staged files, a worker's jobs, migrations and erasures, all at once on one tenant. Each
//! caller writes in the [`Ledger`] what it sends and what it is told, and goes on whatever fails.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;
use telha::Result;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use tokio::time::{sleep, timeout};

use super::ledger::*;
use crate::governing::{Tenant, bytes, input};
use crate::harness::{Server, WORKER_ID};
use crate::working::{FORMAT, PATIENCE, Worker};

const WRITERS: usize = 3;
/// More than one step of a staged commit takes.
const LARGE_ROWS: std::ops::Range<usize> = 1_050..1_300;
/// Every edition has these, so that batches can write over them while they are staged.
const LEAST_ROWS: usize = 40;
const WAITING_NOTES: usize = 3;

pub struct Workload {
    pub ledger: RefCell<Ledger>,
    pub random: RefCell<Rng>,
    /// Numbers whatever needs a name.
    counter: Cell<usize>,
    large_turn: Cell<usize>,
}

impl Workload {
    /// Starts the server, and gives it the items and the first edition.
    pub async fn begin(server: &mut Server, seed: u64) -> Self {
        server.set("TELHA_JOBS_LEASE", "2s");
        server.set("TELHA_JOBS_RETRY_BACKOFF", "1ms");
        server.set("TELHA_JOBS_MAX_ATTEMPTS", "1000");
        server.restart();
        let (ledger, counter, large_turn) = Default::default();
        let workload = Self { ledger, random: Rng::with_seed(seed).into(), counter, large_turn };
        let tenant = Tenant::of(server, "default").await;
        let items = (0..ITEMS).map(|number| input(&format!("Item/{number}"), json!({"1": number})));
        tenant.write(items.collect()).await.unwrap();
        tenant.set_policy("Item", json!({"required": ["1"]})).await.unwrap();
        for (label, field) in [("Item", "mark"), ("Row", "edition")] {
            let index =
                CreateIndexRequest { label: label.into(), fields: vec![field.into()], ..Default::default() };
            tenant.admin.call(index).await.unwrap();
        }
        workload.upload_edition(&tenant, LEAST_ROWS).await.unwrap();
        workload.finish(server).await;
        workload
    }

    /// Keeps the server busy for as long as `meanwhile` runs. Calls under way are then dropped.
    pub async fn run(&self, tenant: &Tenant, meanwhile: impl Future<Output = ()>) {
        let writers = join_all([(); WRITERS].map(|()| self.repeat(async || self.write(tenant).await)));
        let callers = async {
            self.resend(tenant).await;
            tokio::join!(
                writers,
                self.repeat(async || self.start_large_jobs(tenant).await),
                self.repeat(async || self.upload_notes(tenant).await),
                self.repeat(async || self.erase_a_source(tenant).await),
                self.repeat(async || self.work(tenant).await),
            )
        };
        tokio::select! {
            _ = callers => {}
            outcome = timeout(PATIENCE, meanwhile) => outcome.unwrap_or_else(|_| {
                panic!("the workload is stuck, after {:?}", self.ledger.borrow().errors.last())
            }),
        }
    }

    /// Returns once `more` further batches have had such a fate.
    pub async fn wait_for(&self, more: usize, is_counted: fn(Fate) -> bool) {
        let wanted = self.ledger.borrow().count(is_counted) + more;
        while self.ledger.borrow().count(is_counted) < wanted {
            self.pause().await;
        }
    }

    pub async fn check(&self, server: &Server) -> Verdict {
        let mut ledger = self.ledger.take();
        let verdict = ledger.check(&Tenant::of(server, "default").await).await;
        self.ledger.replace(ledger);
        verdict
    }

    /// Waits for every job to succeed, and checks.
    pub async fn finish(&self, server: &Server) {
        let tenant = Tenant::of(server, "default").await;
        self.resend(&tenant).await;
        let jobs_end = async {
            while all_jobs(&tenant).await.iter().any(|job| job.finished_time == 0) {
                sleep(Duration::from_millis(25)).await;
            }
        };
        tokio::select! {
            () = self.repeat(async || self.work(&tenant).await) => {}
            outcome = timeout(2 * PATIENCE, jobs_end) => outcome.expect("every job to end"),
        }
        self.check(server).await.unwrap();
    }

    pub async fn pause(&self) {
        let millis = self.random.borrow_mut().u64(..6);
        sleep(Duration::from_millis(millis)).await;
    }

    async fn repeat(&self, step: impl AsyncFn() -> Result<()>) {
        loop {
            let outcome = step().await;
            self.ledger.borrow_mut().errors.extend(outcome.err());
            self.pause().await;
        }
    }

    fn next_number(&self) -> usize {
        self.counter.replace(self.counter.get() + 1)
    }

    async fn write(&self, tenant: &Tenant) -> Result<()> {
        let (name, item) = (format!("batch {}", self.next_number()), self.random.borrow_mut().usize(..ITEMS));
        let link = RelationshipInput {
            r#type: "ABOUT".into(),
            target_id: format!("Item/{item}"),
            properties_json: bytes(json!({"batch": name})),
            ..Default::default()
        };
        let entry =
            RecordInput { id: None, relationships: vec![link], ..input("Entry", json!({"batch": name})) };
        let patch = |id| UpdateRecordRequest {
            id,
            properties_json: bytes(json!({"mark": name})),
            patch: true,
            ..Default::default()
        };
        let request = BatchWriteRequest {
            records: vec![entry; PARTS],
            updates: [format!("Item/{item}"), format!("Row/{}", item % LEAST_ROWS)].map(patch).into(),
            idempotency_key: name.clone(),
            ..Default::default()
        };
        let batch = Batch { fate: Fate::Unknown, item: Some(item), unanswered: Some(request.clone()) };
        self.ledger.borrow_mut().batches.insert(name.clone(), batch);
        self.send(tenant, request).await.inspect_err(|error| {
            if error.reason() == Reason::DiskFull {
                self.ledger
                    .borrow_mut()
                    .batches
                    .insert(name, Batch { fate: Fate::Refused, ..Batch::default() });
            }
        })
    }

    async fn send(&self, tenant: &Tenant, request: BatchWriteRequest) -> Result<()> {
        let name = request.idempotency_key.clone();
        let tx_time = tenant.app.0.call(request).await?.tx_time;
        let mut ledger = self.ledger.borrow_mut();
        ledger.commit(&name, tx_time).unwrap();
        ledger.batches.get_mut(&name).unwrap().unanswered = None;
        Ok(())
    }

    /// Repeats under its key each write that got no answer, whether or not it was committed.
    async fn resend(&self, tenant: &Tenant) {
        let requests =
            Vec::from_iter(self.ledger.borrow().batches.values().flat_map(|batch| batch.unanswered.clone()));
        for request in requests {
            let outcome = self.send(tenant, request).await;
            self.ledger.borrow_mut().errors.extend(outcome.err());
        }
    }

    /// How many jobs of some kinds have yet to succeed.
    async fn unfinished(&self, tenant: &Tenant, is_asked_about: fn(Work) -> bool) -> Result<usize> {
        let is_open = |job: &Promise| job.tx_time.is_none() && is_asked_about(job.work);
        let ids = Vec::from_iter(
            self.ledger.borrow().jobs.iter().filter(|(_, job)| is_open(job)).map(|(id, _)| id.clone()),
        );
        for job_id in &ids {
            let job = tenant.app.0.call(GetJobRequest { job_id: job_id.clone() }).await?.job.unwrap();
            // An answer that is not yet a success may be older than the worker's news.
            if job.finished_time > 0 {
                self.ledger.borrow_mut().note(&job).unwrap();
            }
        }
        Ok(ids.len())
    }

    /// In turn: a large edition, a migration, both together, and a small edition that withdraws most rows.
    async fn start_large_jobs(&self, tenant: &Tenant) -> Result<()> {
        if self.unfinished(tenant, |work| matches!(work, Work::Edition(_) | Work::Migration(_))).await? > 0 {
            return Ok(());
        }
        let turn = self.large_turn.replace(self.large_turn.get() + 1) % 4;
        if turn != 1 {
            let rows = if turn == 3 { LEAST_ROWS } else { self.random.borrow_mut().usize(LARGE_ROWS) };
            self.upload_edition(tenant, rows).await?;
        }
        if matches!(turn, 1 | 2) { self.migrate(tenant).await } else { Ok(()) }
    }

    async fn upload_edition(&self, tenant: &Tenant, rows: usize) -> Result<()> {
        let edition = self.ledger.borrow().editions.len();
        self.ledger.borrow_mut().editions.push(rows);
        let text =
            format!("key,edition\n{}", String::from_iter((0..rows).map(|key| format!("{key},{edition}\n"))));
        let added =
            tenant.app.upload("rows", "csv", json!({"label": "Row", "key": "key"}), text.as_bytes()).await?;
        self.ledger.borrow_mut().promise(added.job_id, Work::Edition(edition));
        Ok(())
    }

    /// An item's one field is named after the version of its policy.
    async fn migrate(&self, tenant: &Tenant) -> Result<()> {
        let version = policy_version(tenant).await? + 1;
        let (from, to) = ((version - 1).to_string(), version.to_string());
        let request = MigrateSchemaRequest {
            label: "Item".into(),
            json_schema: bytes(json!({"required": [to]})),
            steps_json: bytes(json!([{"rename": {"from": from, "to": to}}])),
            version: Some(version),
            ..Default::default()
        };
        match tenant.admin.call(request).await {
            Ok(reply) => self.ledger.borrow_mut().promise(reply.job_id, Work::Migration(version)),
            // One whose answer was lost got there first.
            Err(error) if error.reason() == Reason::StateConflict => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// At any point of its ingestion.
    async fn erase_a_source(&self, tenant: &Tenant) -> Result<()> {
        if self.unfinished(tenant, |work| matches!(work, Work::Erasure(_))).await? == 0 {
            let (number, options) = (self.next_number(), json!({"label": "Secret"}));
            let text = format!("source,row\n{number},1\n{number},2\n");
            let source_id = tenant
                .app
                .upload(&format!("secret {number}"), "csv", options, text.as_bytes())
                .await?
                .source_id;
            self.pause().await;
            let job_id = tenant
                .admin
                .call(EraseSourceRequest { source_id, confirm: true, ..Default::default() })
                .await?
                .job_id;
            self.ledger.borrow_mut().promise(job_id, Work::Erasure(number));
        }
        Ok(())
    }

    async fn upload_notes(&self, tenant: &Tenant) -> Result<()> {
        if self.unfinished(tenant, |work| matches!(work, Work::Notes { .. })).await? < WAITING_NOTES {
            let added =
                tenant.app.upload(&format!("notes {}", self.next_number()), FORMAT, json!({}), b"").await?;
            let mut ledger = self.ledger.borrow_mut();
            // The worker may have been quicker than this answer.
            if !ledger.jobs.contains_key(&added.job_id) {
                ledger.promise(added.job_id, Work::Notes { is_accepted: false });
            }
        }
        Ok(())
    }

    async fn work(&self, tenant: &Tenant) -> Result<()> {
        let worker = Worker { client: tenant.app.0.with_audience(Audience::Worker)?, id: WORKER_ID.into() };
        let poll =
            PollJobsRequest { worker_id: worker.id.clone(), formats: vec![FORMAT.into()], max_in_flight: 1 };
        let mut jobs = worker.client.stream(poll).await?;
        while let Some(job) = jobs.message().await? {
            match self.submit(&worker, &job).await {
                Err(error) if error.reason() == Reason::LeaseConflict => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// In one piece, which is one commit, or as a chain, which is staged.
    async fn submit(&self, worker: &Worker, job: &JobPayload) -> Result<()> {
        self.ledger.borrow_mut().batches.entry(job.job_id.clone()).or_default();
        let pieces = if self.random.borrow_mut().u8(..4) == 0 { PARTS } else { 1 };
        let properties = json!({"batch": job.job_id});
        let nodes = vec![json!({"labels": ["Entry"], "properties": properties}); PARTS / pieces];
        let edge = |from| json!({"type": "ABOUT", "from": from, "toId": "Item/0", "properties": properties});
        let edges = Vec::from_iter((0..nodes.len()).map(edge));
        for seq in 0..pieces {
            worker
                .submit(
                    job,
                    &json!({"seq": seq, "partial": seq + 1 < pieces, "nodes": nodes, "edges": edges}),
                )
                .await?;
        }
        self.ledger.borrow_mut().promise(job.job_id.clone(), Work::Notes { is_accepted: true });
        Ok(())
    }
}
