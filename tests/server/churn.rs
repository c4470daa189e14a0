//! Seeded random activity on one tenant, and ways to read all that it leaves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use telha::client::Client;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::json::forms;
use telha::{Result, time};

use crate::working::App;

pub const IDS: usize = 24;
const LABELS: [&str; 3] = ["Cat", "Dog", "Fox"];
const YEAR_MICROS: i64 = 31_557_600_000_000;

pub fn year(number: i64) -> i64 {
    (number - 1970) * YEAR_MICROS
}

pub fn record(id: &str, label: &str, properties: Value) -> RecordInput {
    let (id, labels, properties_json) = (Some(id.into()), vec![label.into()], properties.to_string().into());
    RecordInput { id, labels, properties_json, upsert: true, ..Default::default() }
}

pub async fn put(client: &Client, records: Vec<RecordInput>) -> u64 {
    client.write(CreateRecordsRequest { records, ..Default::default() }).await.unwrap().tx_time
}

/// Waits for a job of the tenant's to end, however it does.
pub async fn settle(client: &Client, job_id: &str) {
    let has_ended = |job: &Job| !matches!(job.state(), JobState::Queued | JobState::Leased);
    App(client.clone()).job_when(job_id, has_ended).await;
}

pub struct Churn {
    pub client: Client,
    pub random: fastrand::Rng,
    pub may_erase: bool,
    /// The times of some commits.
    pub commits: Vec<u64>,
    source_id: Option<String>,
}

impl Churn {
    pub async fn new(client: Client, seed: u64, may_erase: bool) -> Self {
        let admin = client.with_audience(Audience::Admin).unwrap();
        let (label, kind) = ("Cat".to_owned(), IndexKind::Value.into());
        admin
            .call(CreateIndexRequest { label, kind, fields: vec!["n".into()], ..Default::default() })
            .await
            .unwrap();
        Self {
            client,
            random: fastrand::Rng::with_seed(seed),
            may_erase,
            commits: Vec::new(),
            source_id: None,
        }
    }

    /// Random requests are often wrong about what exists. Any other refusal fails the test.
    pub async fn step(&mut self) {
        use Reason::*;
        if let Err(error) = self.try_step().await {
            let reason = error.reason();
            assert!(
                matches!(reason, NotFound | AlreadyExists | RecordDeleted | Erased | StateConflict),
                "{error:?}"
            );
        }
    }

    async fn try_step(&mut self) -> Result<()> {
        let admin = self.client.with_audience(Audience::Admin)?;
        let mut batch = BatchWriteRequest::default();
        match self.random.usize(..40) {
            0 if self.may_erase => {
                return admin
                    .call(EraseRecordRequest { id: self.id(), confirm: true, ..Default::default() })
                    .await
                    .map(drop);
            }
            1 if self.may_erase && self.random.bool() => {
                let Some(source_id) = self.source_id.take() else { return Ok(()) };
                let erasure =
                    admin.call(EraseSourceRequest { source_id, confirm: true, ..Default::default() }).await?;
                settle(&self.client, &erasure.job_id).await;
            }
            2..=4 => return self.ingest().await,
            5..=9 => {
                let (id, valid_time) = (self.id(), self.span());
                batch.deletes.push(DeleteRecordRequest { id, valid_time, ..Default::default() });
            }
            10..=15 => {
                let (id, properties_json, valid_time) = (self.id(), self.properties(), self.span());
                batch.updates.push(UpdateRecordRequest {
                    id,
                    properties_json,
                    valid_time,
                    patch: true,
                    ..Default::default()
                });
            }
            16..=21 => {
                let (from_id, to_id) = (self.id(), self.id());
                batch.relationships.push(RelationshipStandalone {
                    id: Some(format!("Chases/{from_id}{to_id}")),
                    r#type: "CHASES".into(),
                    properties_json: self.properties(),
                    valid_time: self.span(),
                    upsert: true,
                    from_id,
                    to_id,
                    ..Default::default()
                });
            }
            choice => {
                // A creation with no upsert is how an erased id comes back.
                let upsert = choice > 25;
                for _ in 0..if upsert { self.random.usize(1..12) } else { 1 } {
                    let labels = self.random.choose_multiple(LABELS.map(String::from), 1 + choice % 2);
                    let (id, properties_json, valid_time) = (Some(self.id()), self.properties(), self.span());
                    let values = vec![1.0, self.random.f32()];
                    let vectors =
                        Vec::from_iter((choice == 39).then(|| NamedVector { name: "v".into(), values }));
                    batch.records.push(RecordInput {
                        vectors,
                        id,
                        labels,
                        properties_json,
                        valid_time,
                        upsert,
                        ..Default::default()
                    });
                }
            }
        }
        if batch != BatchWriteRequest::default() {
            self.commits.push(self.client.write(batch).await?.tx_time);
        }
        Ok(())
    }

    /// A new version of one source, whose rows share their ids with the direct writes.
    async fn ingest(&mut self) -> Result<()> {
        let rows = self.random.choose_multiple(0..IDS, IDS / 3);
        let rows = rows.iter().map(|key| format!("{key},{}\n", self.random.u8(..4)));
        let (text, options) =
            (format!("key,n\n{}", String::from_iter(rows)), json!({"label": "Cat", "key": "key"}));
        let added = App(self.client.clone()).upload("cats.csv", "csv", options, text.as_bytes()).await?;
        App(self.client.clone()).succeeded(&added.job_id).await;
        self.source_id = Some(added.source_id);
        Ok(())
    }

    /// Low numbers come often, so that some histories grow long enough to be archived.
    fn id(&mut self) -> String {
        format!("Cat/{}", self.random.usize(..IDS).min(self.random.usize(..IDS)))
    }

    fn properties(&mut self) -> Vec<u8> {
        json!({"n": self.random.u8(..4), "mark": self.random.u32(..)}).to_string().into()
    }

    fn span(&mut self) -> Option<Interval> {
        let start = self.random.i64(1960..2040);
        let end = self.random.bool().then(|| year(start + self.random.i64(1..30)));
        (self.random.u8(..4) > 0).then(|| time::interval(Some(year(start)), end))
    }
}

/// Every version of each id, as written.
pub type Histories = BTreeMap<String, Vec<Value>>;

/// A version in its JSON form, but for what depends on when and how it is read.
pub fn versions(records: &[RecordVersion], relationships: &[RelationshipVersion]) -> Vec<Value> {
    let forms = records.iter().map(forms::record).chain(relationships.iter().map(forms::relationship));
    let mut versions = Vec::from_iter(forms.map(|form| serde_json::to_value(form).unwrap()));
    for version in versions.iter_mut().filter_map(Value::as_object_mut) {
        version.retain(|key, _| {
            !["lastTxTime", "vectors", "actor", "reason", "credential"].contains(&key.as_str())
        });
    }
    versions
}

/// Asks for every id that churn can make, so it owes nothing to the commit log.
pub async fn histories(client: &Client) -> Histories {
    let records = (0..IDS).map(|number| format!("Cat/{number}"));
    let links = (0..IDS * IDS).map(|pair| format!("Chases/Cat/{}Cat/{}", pair / IDS, pair % IDS));
    let mut histories = Histories::new();
    for id in records.chain(links) {
        match client.call(GetHistoryRequest { id, limit: 10_000, ..Default::default() }).await {
            Ok(page) => {
                let versions = versions(&page.versions, &page.relationship_versions);
                histories.insert(versions[0]["id"].as_str().unwrap().into(), versions);
            }
            Err(error) => assert!(matches!(error.reason(), Reason::NotFound | Reason::Erased), "{error:?}"),
        }
    }
    histories
}
