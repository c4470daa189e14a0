//! After any history, a revert to a commit must read as that commit did.
//!
//! The model is the store's own past, which never changes: each answer now must be the answer at that transaction time.

use fastrand::Rng;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use super::{back_to, link, record, seeds, undo, verify};
use crate::governing::Tenant;
use crate::harness::Server;
use crate::searching::{during, vector, with, year};
use crate::working::parsed;

const YEARS: std::ops::Range<i16> = 2000..2006;
const SOURCES: [&str; 2] = ["north", "south"];
const KEYS: u8 = 4;

struct Run {
    tenant: Tenant,
    random: Rng,
    /// Each commit, with what the sources were then.
    commits: Vec<(u64, Vec<Value>)>,
    /// Each upload's source, text and options.
    files: Vec<(&'static str, String, Value)>,
    log: String,
}

impl Run {
    fn id(&mut self) -> String {
        format!("Row/{}", self.random.u8(..KEYS))
    }

    fn span(&mut self) -> Option<Interval> {
        let start = self.random.i16(YEARS);
        let end = self.random.bool().then(|| start + self.random.i16(1..4));
        during(start, end).filter(|_| self.random.u8(..5) > 0)
    }

    fn date(&mut self) -> Option<u64> {
        self.random.bool().then(|| year(self.random.i16(YEARS)))
    }

    fn batch(&mut self) -> BatchWriteRequest {
        let mut batch = BatchWriteRequest::default();
        for _ in 0..self.random.u8(1..3) {
            let (id, valid_time, source_record_time, value) =
                (self.id(), self.span(), self.date(), self.random.u8(..3));
            match self.random.u8(..10) {
                0..4 => batch.records.push(RecordInput {
                    valid_time,
                    source_record_time,
                    labels: ["Row", "Extra"][..self.random.usize(1..3)]
                        .iter()
                        .map(|label| label.to_string())
                        .collect(),
                    vectors: if self.random.bool() { vector(&[1.0, value.into()]) } else { Vec::new() },
                    ..record(&id, json!({"v": value, "deep": {"a": value}}), 2000, None)
                }),
                4..7 => {
                    let patch =
                        if self.random.bool() { json!({"v": value}) } else { json!({"deep": {"b": value}}) };
                    let properties_json = patch.to_string().into();
                    batch.updates.push(UpdateRecordRequest {
                        id,
                        properties_json,
                        valid_time,
                        patch: true,
                        ..Default::default()
                    });
                }
                7..9 => batch.relationships.push(RelationshipStandalone {
                    valid_time,
                    source_record_time,
                    properties_json: json!({"weight": value}).to_string().into(),
                    ..link("KNOWS", &id, &self.id())
                }),
                _ => batch.deletes.push(DeleteRecordRequest {
                    id,
                    valid_time,
                    source_record_time,
                    ..Default::default()
                }),
            }
        }
        batch
    }

    /// North sends snapshots with links, and south revised series.
    async fn load(&mut self) -> u64 {
        let (name, mut text) = (SOURCES[self.random.usize(..2)], String::from("id,v,from,next\n"));
        for key in 0..KEYS {
            if self.random.u8(..4) > 0 {
                text += &format!("{key},{},{}-01-01,{key}\n", self.random.u8(..3), self.random.i16(YEARS));
            }
        }
        let date =
            if self.random.u8(..4) == 0 { "now".into() } else { format!("{}-01-01", self.random.i16(YEARS)) };
        let own =
            if name == "north" { json!({"links": ["NEXT=Row:next"]}) } else { json!({"validFrom": "from"}) };
        let options = with(own, json!({"label": "Row", "key": "id", "asOf": date}));
        let options = with(
            options,
            json!({"properties": if self.random.u8(..3) == 0 { json!({"n": 1}) } else { Value::Null }}),
        );
        self.log += &format!("load {name} {options} {text:?}\n");
        self.files.push((name, text.clone(), options.clone()));
        self.tenant.load_csv(name, &text, options).await.tx_time
    }

    /// Gives the commit, unless the step was refused or changed nothing.
    async fn step(&mut self) -> Option<u64> {
        let earlier = self.random.choice(&self.commits).unwrap().0;
        let outcome = match self.random.u8(..20) {
            0..9 => {
                let batch = self.batch();
                self.log += &format!("{batch:?}\n");
                self.tenant.commit(batch).await.map(Some)
            }
            9..14 => Ok(Some(self.load().await)),
            14 => {
                let source = self.tenant.source(SOURCES[self.random.usize(..2)]).await?;
                let version = self.random.u64(..=source.latest_version);
                self.log += &format!("delete version {version} of {}\n", source.name);
                match self
                    .tenant
                    .app
                    .0
                    .call(DeleteSourceRequest {
                        source_id: source.id,
                        confirm: true,
                        version,
                        ..Default::default()
                    })
                    .await
                {
                    Ok(reply) => Ok(Some(self.tenant.app.succeeded(&reply.job_id).await.tx_time)),
                    Err(error) => Err(error),
                }
            }
            15..17 => {
                let [from, to] = if self.random.bool() { ["v", "w"] } else { ["deep", "nested"] };
                self.log += &format!("rename {from}\n");
                Ok(Some(self.tenant.rename_property("Row", from, to).await))
            }
            _ => {
                self.log += &format!("undo {earlier}\n");
                self.tenant.revert(undo(earlier)).await.map(|reply| reply.tx_time)
            }
        };
        outcome.unwrap_or_else(|error| {
            let refusals = [Reason::NotFound, Reason::RecordDeleted, Reason::StateConflict];
            assert!(refusals.contains(&error.reason()), "{error} after\n{}", self.log);
            self.log += "  refused\n";
            None
        })
    }

    /// The releases that stand.
    async fn sources(&self) -> Vec<Value> {
        let mut all = Vec::new();
        for name in SOURCES {
            let source = self.tenant.source(name).await.unwrap_or_default();
            let standing = source.versions.iter().filter(|one| !one.format.is_empty() && one.ended_by == 0);
            let standing = Vec::from_iter(standing.map(|one| one.version));
            assert_eq!(standing.is_empty(), source.deleted || source.id.is_empty(), "{source:?}");
            all.push(
                json!({"live": (!standing.is_empty()).then_some(source.live_version), "standing": standing}),
            );
        }
        all
    }

    async fn note(&mut self, tx_time: Option<u64>) {
        if let Some(tx_time) =
            tx_time.filter(|tx_time| self.commits.last().is_none_or(|last| last.0 < *tx_time))
        {
            self.log += &format!("  = {tx_time}\n");
            self.commits.push((tx_time, self.sources().await));
        }
    }

    /// What Compare leaves out: each record's vectors, source time and provenance at some valid times.
    async fn details(&self, times: Value) -> Vec<RecordVersion> {
        let mut all = Vec::new();
        for valid in [2001, 2004, 2200] {
            let query =
                with(json!({"find": "Row", "withVectors": true, "atValidTime": year(valid)}), times.clone());
            let records = self.tenant.app.records(query).await.unwrap().into_iter();
            all.extend(records.map(|one| RecordVersion {
                valid_time: None,
                tx_time: 0,
                last_tx_time: 0,
                ..one
            }));
        }
        all
    }

    async fn check_equals(&self, (tx_time, sources): &(u64, Vec<Value>)) {
        let source_times = YEARS.map(year).chain(self.commits.iter().map(|commit| commit.0));
        for times in source_times.map(|time| json!({"atSourceTime": time})).chain([json!({})]) {
            let differences = self.tenant.differences_since(*tx_time, times.clone()).await;
            assert!(differences.is_empty(), "{} at {times} after\n{}", json!(differences), self.log);
        }
        for times in [json!({}), json!({"atSourceTime": year(2003)})] {
            let then = self.details(with(times.clone(), json!({"atTxTime": tx_time}))).await;
            assert_eq!(self.details(times).await, then, "after\n{}", self.log);
        }
        assert_eq!(&self.sources().await, sources, "after\n{}", self.log);
    }

    /// A file that is loaded again must say just what it holds. It is then the newest release, and so shows unless a
    /// row that it leaves unchanged lies beneath another writer's.
    async fn load_again(&mut self) {
        let Some((name, text, options)) = self.random.choice(&self.files).cloned() else { return };
        self.log += &format!("load again {name} {text:?}\n");
        let text = text.replace(",0,2", ",7,2");
        let job = self.tenant.load_csv(name, &text, with(options, json!({"asOf": "now"}))).await;
        self.note(Some(job.tx_time)).await;
        let stats = parsed(&job.stats_json);
        let rows = Vec::from_iter(text.lines().skip(1).map(|line| Vec::from_iter(line.split(','))));
        let counted: u64 =
            ["added", "changed", "unchanged"].iter().map(|count| stats[count].as_u64().unwrap()).sum();
        assert_eq!(
            counted as usize,
            rows.len() * if name == "north" { 2 } else { 1 },
            "{stats} after\n{}",
            self.log
        );
        // No earlier release that stands has this value.
        for row in rows.iter().filter(|row| row[1] == "7") {
            let shown = self.tenant.in_year(&format!("Row/{}", row[0]), 2200, json!({})).await;
            assert_eq!(shown["v"], 7, "{shown} after\n{}", self.log);
        }
    }
}

#[tokio::test]
async fn a_revert_to_any_commit_equals_it_at_every_valid_and_source_time() {
    let server = Server::start();
    for seed in seeds(3) {
        let tenant = Tenant::of(&server, &format!("seed-{seed}")).await;
        tenant.set_policy("Row", json!({})).await.unwrap();
        let index =
            CreateIndexRequest { label: "Row".into(), fields: vec!["v".into()], ..Default::default() };
        tenant.admin.call(index).await.unwrap();
        let first = tenant.create("Mark/first", json!({})).await.unwrap();
        let (random, log) = (Rng::with_seed(seed), format!("seed {seed}\n"));
        let mut run = Run { tenant, random, commits: Vec::new(), files: Vec::new(), log };
        run.note(Some(first)).await;
        for round in 0..6 {
            for _ in 0..if round == 0 { 16 } else { 5 } {
                let tx_time = run.step().await;
                run.note(tx_time).await;
            }
            let target = run.random.choice(&run.commits).unwrap().clone();
            run.log += &format!("back to {}\n", target.0);
            let preview =
                run.tenant.revert(RevertRequest { confirm: false, ..back_to(target.0) }).await.unwrap();
            let reply = run.tenant.revert(back_to(target.0)).await.unwrap();
            let counts = |reply: &RevertResponse| {
                (reply.complete, reply.records, reply.relationships, reply.sources.clone())
            };
            assert_eq!(counts(&preview), counts(&reply));
            run.note(reply.tx_time).await;
            run.check_equals(&target).await;
            assert_eq!(
                run.tenant.revert(back_to(target.0)).await.unwrap().tx_time,
                None,
                "after\n{}",
                run.log
            );
        }
        run.load_again().await;
    }
    verify(server);
}
