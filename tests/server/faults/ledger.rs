//! What a server has promised the workload, and the check that it has kept its word.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use telha::Error;
use telha::contracts::v1::*;

use crate::governing::{Tenant, bytes};
use crate::working::parsed;

/// The records that migrations rename a field of, and that batches patch meanwhile.
pub const ITEMS: usize = 400;
/// A batch has this many entries, and as many relationships.
pub const PARTS: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fate {
    #[default]
    Unknown,
    Refused,
    Committed(u64),
}

/// A direct write, or a worker's result. Its entries have no ids, so one that was applied twice would show.
#[derive(Default)]
pub struct Batch {
    pub fate: Fate,
    /// The item that a direct write marks.
    pub item: Option<usize>,
    /// A direct write, until it has had an answer.
    pub unanswered: Option<BatchWriteRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// A version of the one file. Each of its rows holds its number.
    Edition(usize),
    /// To this version of the items' policy.
    Migration(u64),
    /// Of the source whose rows hold this number.
    Erasure(usize),
    /// For the worker. `is_accepted` once its last submission was acknowledged.
    Notes { is_accepted: bool },
}

/// A job that the server has acknowledged.
pub struct Promise {
    pub work: Work,
    /// Once it has been seen to succeed.
    pub tx_time: Option<u64>,
    is_checked: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// A worker's batch is named after its job.
    pub batches: BTreeMap<String, Batch>,
    pub jobs: BTreeMap<String, Promise>,
    /// The number of rows in each edition that has been sent.
    pub editions: Vec<usize>,
    /// Every failure of a call that was not its caller's own fault.
    pub errors: Vec<Error>,
}

/// `Err` says which promise was broken.
pub type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($fault:tt)+) => {
        if !$holds {
            return Err(format!($($fault)+));
        }
    };
}

impl Ledger {
    pub fn promise(&mut self, job_id: String, work: Work) {
        self.jobs.insert(job_id, Promise { work, tx_time: None, is_checked: false });
    }

    /// A commit that has been acknowledged, or only seen, must stay as it is.
    pub fn commit(&mut self, name: &str, tx_time: u64) -> Verdict {
        let batch = self.batches.get_mut(name).ok_or_else(|| format!("nobody wrote {name}"))?;
        let was = std::mem::replace(&mut batch.fate, Fate::Committed(tx_time));
        require!([Fate::Unknown, batch.fate].contains(&was), "{name} was {was:?}, and is there at {tx_time}");
        Ok(())
    }

    pub fn count(&self, is_counted: fn(Fate) -> bool) -> usize {
        self.batches.values().filter(|batch| is_counted(batch.fate)).count()
    }

    pub fn note(&mut self, job: &Job) -> Verdict {
        require!(job.state() != JobState::Failed, "a job failed: {job:?}");
        let Some(promise) = self.jobs.get_mut(&job.id) else { return Ok(()) };
        let tx_time = (job.state() == JobState::Succeeded).then_some(job.tx_time);
        require!(promise.tx_time.is_none() || promise.tx_time == tx_time, "a success was lost: {job:?}");
        promise.tx_time = tx_time;
        match (promise.work, tx_time) {
            (Work::Notes { .. }, Some(tx_time)) => self.commit(&job.id, tx_time)?,
            (Work::Notes { is_accepted: true }, None) => {
                require!(job.publishing, "a result was lost: {job:?}")
            }
            _ => {}
        }
        Ok(())
    }

    /// Compares the server with the ledger. No call of the workload may be under way, but jobs may.
    pub async fn check(&mut self, tenant: &Tenant) -> Verdict {
        let jobs = all_jobs(tenant).await;
        let listed: BTreeSet<_> = jobs.iter().map(|job| &job.id).collect();
        let lost: Vec<_> = self.jobs.keys().filter(|id| !listed.contains(id)).collect();
        require!(lost.is_empty(), "jobs were lost: {lost:?}");
        jobs.iter().try_for_each(|job| self.note(job))?;

        let policy_before = policy_version(tenant).await.unwrap();
        let now = Moment::now(tenant).await;
        let policies = policy_before..=policy_version(tenant).await.unwrap();
        self.check_batches(&now).await?;
        let (edition, shape) = (self.edition(&now).await?, self.shape(&now).await?);
        require!(policies.contains(&shape), "the items have shape {shape} under policy {policies:?}");

        let secrets = now.read(json!({"find": "Secret"})).await;
        for (id, promise) in &self.jobs {
            let Some(tx_time) = promise.tx_time else { continue };
            let then = Moment { tenant, tx_time };
            let is_there = match promise.work {
                Work::Edition(own) => {
                    own <= edition && (promise.is_checked || self.edition(&then).await? == own)
                }
                Work::Migration(own) => {
                    own <= shape && (promise.is_checked || self.shape(&then).await? == own)
                }
                Work::Erasure(own) => secrets.iter().all(|(secret, _)| secret["source"] != own),
                Work::Notes { .. } => true,
            };
            require!(is_there, "what job {id} did was lost: {:?}", promise.work);
        }
        self.jobs.values_mut().for_each(|promise| promise.is_checked = promise.tx_time.is_some());
        Ok(())
    }

    async fn check_batches(&mut self, at: &Moment<'_>) -> Verdict {
        let mut found = BTreeMap::<String, Vec<u64>>::new();
        for query in [json!({"find": "Entry"}), json!({"of": "relationships"})] {
            for (properties, tx_time) in at.read(query).await {
                found.entry(properties["batch"].as_str().unwrap().into()).or_default().push(tx_time);
            }
        }
        for (name, times) in &found {
            require!(*times == [times[0]; 2 * PARTS], "{name} is not there once and whole: {times:?}");
            self.commit(name, times[0])?;
        }
        for (name, Batch { fate, .. }) in &self.batches {
            require!(
                found.contains_key(name) || !matches!(fate, Fate::Committed(_)),
                "{name} was lost: {fate:?}"
            );
        }
        Ok(())
    }

    /// The one edition that the rows are all of.
    async fn edition(&self, at: &Moment<'_>) -> Result<usize, String> {
        let rows = at.read(json!({"find": "Row"})).await;
        let editions: BTreeSet<_> =
            rows.iter().map(|(row, _)| row["edition"].as_u64().unwrap() as usize).collect();
        let edition = editions.first().copied().unwrap_or(0);
        require!(
            editions.len() == 1 && rows.len() == self.editions[edition],
            "there are {} rows, of the editions {editions:?}",
            rows.len()
        );
        Ok(edition)
    }

    /// The one shape that the items all have, each with the mark of the last batch that patched it.
    async fn shape(&self, at: &Moment<'_>) -> Result<u64, String> {
        let mut marks = vec![None; ITEMS];
        for (name, batch) in &self.batches {
            if let (Fate::Committed(tx_time), Some(item)) = (batch.fate, batch.item)
                && tx_time <= at.tx_time
            {
                marks[item] = marks[item].max(Some((tx_time, name)));
            }
        }
        let items = at.read(json!({"find": "Item"})).await;
        require!(items.len() == ITEMS, "there are {} items", items.len());
        let shape = items[0].0.as_object().unwrap().keys().find_map(|key| key.parse::<u64>().ok()).unwrap();
        for (number, ((item, _), mark)) in items.iter().zip(marks).enumerate() {
            let mut expected = json!({shape.to_string(): number});
            mark.into_iter().for_each(|(_, name)| expected["mark"] = name.as_str().into());
            require!(*item == expected, "an item is {item}, not {expected}");
        }
        Ok(shape)
    }
}

pub async fn all_jobs(tenant: &Tenant) -> Vec<Job> {
    let (mut pages, mut jobs) = (tenant.app.0.pages(ListJobsRequest::default()), Vec::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        jobs.extend(page.jobs);
    }
    jobs
}

pub async fn policy_version(tenant: &Tenant) -> telha::Result<u64> {
    Ok(tenant.admin.call(GetPolicyRequest { label: "Item".into() }).await?.policy.unwrap().version)
}

/// The tenant at one transaction time.
struct Moment<'a> {
    tenant: &'a Tenant,
    tx_time: u64,
}

impl<'a> Moment<'a> {
    async fn now(tenant: &'a Tenant) -> Self {
        let page = tenant.app.0.call(QueryRequest { query_json: bytes(json!({"limit": 1})) }).await.unwrap();
        let time = parsed(&page.coordinate_json)["atTxTime"].take();
        Self { tenant, tx_time: telha::time::parse_text(time.as_str().unwrap()).unwrap() as u64 }
    }

    /// The properties of each record or relationship, and when they were committed.
    async fn read(&self, mut query: Value) -> Vec<(Value, u64)> {
        (query["atTxTime"], query["limit"]) = (self.tx_time.into(), 10_000.into());
        let (mut pages, mut rows) =
            (self.tenant.app.0.pages(QueryRequest { query_json: bytes(query) }), Vec::new());
        while let Some(page) = pages.next_page().await.unwrap() {
            rows.extend(page.records.iter().map(|row| (parsed(&row.properties_json), row.tx_time)));
            rows.extend(page.relationships.iter().map(|row| (parsed(&row.properties_json), row.tx_time)));
        }
        rows
    }
}
