//! Work that no one transaction can hold: long histories, and records with very many relationships.
//!
//! The quick sizes take several steps each. Those under `TELHA_TEST_LONG` are past what one commit may write.

use std::cell::Cell;
use std::time::Duration;

use serde_json::{Value, json};
use telha::client::{Client, Options};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::governing::{Tenant, bytes, input};
use crate::harness::Server;
use crate::long::rounds;
use crate::working::{App, parsed, reason};

const DAY_MICROS: u64 = 86_400_000_000;

/// An unoptimized server needs more than the usual deadline just to count a long test's relationships.
fn start() -> Server {
    Server::start_with(&[("TELHA_GRPC_MAX_DEADLINE", "10m")])
}

async fn tenant_of(server: &Server) -> Tenant {
    let options = Options { deadline: Duration::from_mins(10), ..server.options() };
    Tenant { app: App(Client::connect(options).await.unwrap()), ..Tenant::of(server, "default").await }
}

/// Days are counted from 2000-01-01.
fn midnight(day: u64) -> u64 {
    (10_957 + day) * DAY_MICROS
}

fn day(number: usize) -> Option<Interval> {
    let start = midnight(number as u64);
    Some(Interval { start, end: Some(start + DAY_MICROS), ..Default::default() })
}

/// Gives `Meter/1` one version for each day.
async fn write_history(tenant: &Tenant, days: usize, pad_bytes: usize) {
    let pad = "x".repeat(pad_bytes);
    let reading = |n| RecordInput {
        valid_time: day(n),
        upsert: true,
        ..input("Meter/1", json!({"kwh": n, "pad": pad}))
    };
    for some in Vec::from_iter(0..days).chunks((8_000_000 / (pad_bytes + 1)).min(10_000)) {
        tenant.write(some.iter().copied().map(reading).collect()).await.unwrap();
    }
}

/// The number of rows that a query finds.
async fn count(tenant: &Tenant, query: Value) -> usize {
    measure(tenant, query, json!({"$count": {}})).await
}

async fn measure(tenant: &Tenant, mut query: Value, metric: Value) -> usize {
    query["aggregate"] = json!({"metrics": {"rows": metric}});
    let reply = tenant.app.0.call(QueryRequest { query_json: bytes(query) }).await.unwrap();
    parsed(&reply.aggregates_json)[0]["rows"].as_u64().unwrap() as usize
}

/// The number of different values that a field has, over all valid times.
async fn values_of(tenant: &Tenant, field: &str) -> usize {
    let query = json!({"find": "Meter", "duringValidTime": {}});
    measure(tenant, query, json!({"$countDistinct": field})).await
}

/// Waits for as long as the job takes.
async fn ended(tenant: &Tenant, job_id: &str) -> Job {
    loop {
        match tenant.app.job(job_id).await {
            job if job.finished_time > 0 => return job,
            _ => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn rename(tenant: &Tenant, label: &str, [from, to]: [&str; 2], dry_run: bool) -> Job {
    let steps_json = bytes(json!([{"rename": {"from": from, "to": to}}]));
    let request = RemediateRequest { label: label.into(), steps_json, dry_run, ..Default::default() };
    ended(tenant, &tenant.admin.call(request).await.unwrap().job_id).await
}

#[track_caller]
fn changed_and_failing(job: &Job) -> [u64; 2] {
    assert_eq!(job.state(), JobState::Succeeded, "{job:?}");
    ["changed", "failing"].map(|figure| parsed(&job.stats_json)[figure].as_u64().unwrap())
}

fn verify(mut server: Server) {
    server.kill();
    server.offline(&["verify"]).success();
}

#[tokio::test]
async fn a_long_history_is_indexed_and_remediated_as_its_dry_run_said() {
    for (days, pad_bytes) in [(rounds(50, 1_400), 200_000), (rounds(6_000, 100_000), 0)] {
        let server = start();
        let tenant = tenant_of(&server).await;
        write_history(&tenant, days, pad_bytes).await;
        tenant.create("Meter/2", json!({"kwh": -1})).await.unwrap();
        tenant.set_policy("Meter", json!({})).await.unwrap();
        for field in ["kwh", "energy"] {
            let index = CreateIndexRequest {
                label: "Meter".into(),
                fields: vec![field.into()],
                ..Default::default()
            };
            let job_id = tenant.admin.call(index).await.unwrap().job_id;
            assert!(job_id.is_empty() || ended(&tenant, &job_id).await.state() == JobState::Succeeded);
        }
        for dry_run in [true, false] {
            assert_eq!(
                changed_and_failing(&rename(&tenant, "Meter", ["kwh", "energy"], dry_run).await),
                [2, 0]
            );
        }
        assert_eq!([values_of(&tenant, "kwh").await, values_of(&tenant, "energy").await], [0, days + 1]);
        for n in [0, days / 2, days - 1] {
            let query =
                json!({"find": "Meter", "where": {"energy": n}, "atValidTime": day(n).unwrap().start});
            assert_eq!(count(&tenant, query).await, 1);
        }
        verify(server);
    }
}

#[tokio::test]
async fn a_dry_run_fails_if_the_quota_would_stop_a_long_history_and_the_real_run_leaves_nothing() {
    let server = start();
    let tenant = tenant_of(&server).await;
    write_history(&tenant, rounds(60, 3_000), 200_000).await;
    tenant.set_policy("Meter", json!({})).await.unwrap();
    let usage = tenant.usage().await;
    // Renaming to a name of the same length doubles the bytes.
    for (most_bytes, state) in [(2 * usage.1 - 1, JobState::Failed), (2 * usage.1, JobState::Succeeded)] {
        tenant.set_quota([None, Some(most_bytes), None]).await;
        for dry_run in [true, false] {
            assert_eq!(tenant.usage().await, usage);
            let job = rename(&tenant, "Meter", ["kwh", "kWh"], dry_run).await;
            assert_eq!(
                (job.state(), job.failure_reason.contains("quota")),
                (state, state == JobState::Failed)
            );
        }
    }
    verify(server);
}

#[tokio::test]
async fn a_withdrawal_uncovers_a_long_history() {
    let server = start();
    let (tenant, days) = (tenant_of(&server).await, rounds(50, 1_400));
    write_history(&tenant, days, 200_000).await;
    let options = json!({"label": "Meter", "key": ["key"], "validFrom": "since"});
    for (key, spans) in [(1, 0), (2, days)] {
        let csv = format!("key,since\n{key},1970-01-01\n");
        let job_id =
            tenant.app.upload("meters", "csv", options.clone(), csv.as_bytes()).await.unwrap().job_id;
        let job = ended(&tenant, &job_id).await;
        assert_eq!((job.state(), values_of(&tenant, "kwh").await), (JobState::Succeeded, spans), "{job:?}");
    }
    verify(server);
}

#[tokio::test]
async fn after_a_rename_every_source_time_finds_what_it_found_before_in_the_new_shape() {
    let server = start();
    let tenant = tenant_of(&server).await;
    let (mut random, mut times) = (fastrand::Rng::with_seed(5), Vec::from_iter((0..6).map(midnight)));
    for n in 0..40 {
        let (id, first) = (format!("Person/{}", random.u8(..5)), random.u64(..4));
        let end = random.bool().then(|| midnight(first + random.u64(1..3)));
        let valid_time = Some(Interval { start: midnight(first), end, ..Default::default() });
        // A version with no source time counts as recorded when it was committed. One with no age stays as it is.
        let source_record_time = random.bool().then(|| midnight(random.u64(1..5)));
        let properties = if n % 4 == 0 { json!({"n": n}) } else { json!({"n": n, "age": n}) };
        let record = RecordInput { valid_time, source_record_time, upsert: true, ..input(&id, properties) };
        times.push(tenant.write(vec![record]).await.unwrap());
        if n % 10 == 9 {
            let deletion =
                DeleteRecordRequest { id, valid_time: day(random.usize(..4)), ..Default::default() };
            times.push(tenant.app.0.call(deletion).await.unwrap().tx_time);
        }
    }
    let view = async || {
        let mut lines = String::new();
        for time in &times {
            for record in
                tenant.app.records(json!({"duringValidTime": {}, "atSourceTime": time})).await.unwrap()
            {
                let RecordVersion { id, valid_time, source_record_time, properties_json, .. } = record;
                lines += &format!(
                    "{time} {id} {valid_time:?} {source_record_time:?} {}\n",
                    parsed(&properties_json)
                );
            }
        }
        lines
    };
    let (before, mut sizes) = (view().await, vec![tenant.usage().await.1]);
    assert!(before.matches("\"age\"").count() > 100);
    tenant.set_policy("Person", json!({})).await.unwrap();
    for names @ [_, new] in [["age", "era"], ["era", "eon"]] {
        assert_eq!(changed_and_failing(&rename(&tenant, "Person", names, false).await), [5, 0]);
        assert_eq!(view().await, before.replace("\"age\"", &format!("\"{new}\"")));
        sizes.push(tenant.usage().await.1);
    }
    assert_eq!(sizes[2] - sizes[1], sizes[1] - sizes[0], "what was restated once is passed over");
    verify(server);
}

fn link(from: &str, to: &str) -> RelationshipStandalone {
    RelationshipStandalone {
        r#type: "TO".into(),
        from_id: from.into(),
        to_id: to.into(),
        ..Default::default()
    }
}

/// `Hub/1` gets `links` relationships, to and from `Hub/2` and `Spoke/1`. Those two have one between them.
async fn write_hub(tenant: &Tenant, links: usize) {
    tenant.write(["Hub/1", "Hub/2", "Spoke/1"].map(|id| input(id, json!({}))).into()).await.unwrap();
    let ends = [["Hub/1", "Hub/2"], ["Spoke/1", "Hub/1"], ["Hub/1", "Spoke/1"], ["Hub/1", "Hub/1"]];
    let all = ends.iter().cycle().take(links).chain([&["Hub/2", "Spoke/1"]]);
    for some in Vec::from_iter(all.map(|[from, to]| link(from, to))).chunks(10_000) {
        tenant
            .app
            .0
            .call(BatchWriteRequest { relationships: some.into(), ..Default::default() })
            .await
            .unwrap();
    }
}

async fn links(tenant: &Tenant) -> usize {
    count(tenant, json!({"of": "relationships"})).await
}

/// A relationship is hidden while one of its ends is, so only bringing them back shows whether it has ended.
async fn links_once_revived(tenant: &Tenant) -> usize {
    for id in ["Hub/1", "Hub/2"] {
        tenant.upsert(id, json!({})).await.unwrap();
    }
    links(tenant).await
}

fn delete(id: &str) -> DeleteRecordRequest {
    DeleteRecordRequest { id: id.into(), ..Default::default() }
}

#[tokio::test]
async fn a_hub_is_deleted_in_one_commit_while_others_read_and_link_to_it() {
    let server = start();
    let (tenant, size) = (tenant_of(&server).await, rounds(12_000, 510_000));
    write_hub(&tenant, size).await;
    let (is_done, added) = (Cell::new(false), Cell::new(Vec::new()));
    let request = DeleteRecordRequest { idempotency_key: "once".into(), ..delete("Hub/1") };
    let deleting = async {
        let reply = tenant.app.0.call(request.clone()).await.unwrap();
        is_done.set(true);
        reply.tx_time
    };
    let linking = async {
        let mut times = Vec::new();
        while !is_done.get() {
            let batch =
                BatchWriteRequest { relationships: vec![link("Hub/2", "Hub/1")], ..Default::default() };
            match tenant.app.0.call(batch).await {
                Err(error) if error.reason() == Reason::RecordDeleted => break,
                written => times.push(written.unwrap().tx_time),
            }
        }
        added.set(times);
    };
    let reading = async {
        while !is_done.get() {
            let seen = links(&tenant).await;
            assert!(seen == 1 || seen > size, "{seen} relationships");
        }
    };
    let (tx_time, ..) = tokio::join!(deleting, linking, reading);
    let earlier = added.take();
    assert!(earlier.iter().all(|time| *time < tx_time), "a link to the deleted hub was taken");
    assert!(earlier.len() > 2, "the tenant's writes were held up");
    assert_eq!(tenant.app.0.call(request).await.unwrap().tx_time, tx_time);
    let just_before = json!({"of": "relationships", "atTxTime": tx_time - 1, "atValidTime": tx_time});
    assert_eq!(count(&tenant, just_before).await, size + 1 + earlier.len());
    assert_eq!(links_once_revived(&tenant).await, 1);
    let ended_then = json!({"of": "relationships", "atValidTime": tx_time - 1});
    assert_eq!(count(&tenant, ended_then).await, size + 1 + earlier.len());
    verify(server);
}

#[tokio::test]
async fn a_batch_that_deletes_hubs_is_all_or_nothing_through_a_crash() {
    let mut server = start();
    let (tenant, size) = (tenant_of(&server).await, rounds(30_000, 510_000));
    write_hub(&tenant, size).await;
    let usage = tenant.usage().await;
    let batch = BatchWriteRequest {
        records: vec![input("Note/1", json!({}))],
        relationships: vec![link("Note/1", "Hub/1"), link("Note/1", "Spoke/1")],
        deletes: vec![delete("Hub/1"), delete("Hub/2")],
        idempotency_key: "once".into(),
        ..Default::default()
    };
    let begin_and_hang_up = async |tenant: &Tenant| {
        tokio::select! {
            reply = tenant.app.0.call(batch.clone()) => panic!("it ended too soon: {reply:?}"),
            () = async { while tenant.usage().await == usage {} } => {}
        }
    };
    begin_and_hang_up(&tenant).await;
    server.restart();
    let tenant = tenant_of(&server).await;
    assert_eq!((links(&tenant).await, reason(tenant.history("Note/1").await)), (size + 1, Reason::NotFound));
    // On a shared database another server might still be at work, so the undoing is left to the next who needs it.
    if server.is_on_lmdb() {
        while tenant.usage().await != usage {}
        begin_and_hang_up(&tenant).await;
        while tenant.history("Note/1").await.is_err() {}
    }
    tenant.app.0.call(batch).await.unwrap();

    // Only the one between the note and the spoke is left.
    assert_eq!(links_once_revived(&tenant).await, 1);
    verify(server);
}

#[tokio::test]
async fn a_source_withdraws_a_hub_with_its_relationships() {
    let server = start();
    let (tenant, size) = (tenant_of(&server).await, rounds(5_000, 510_000));
    tenant.create("Hub/1", json!({})).await.unwrap();
    let options = json!({"label": "Spoke", "key": ["key"], "links": ["TO=Hub:hub"]});
    for rows in [size, 1] {
        let csv = String::from("key,hub\n") + &String::from_iter((0..rows).map(|row| format!("{row},1\n")));
        let job_id =
            tenant.app.upload("spokes", "csv", options.clone(), csv.as_bytes()).await.unwrap().job_id;
        let job = ended(&tenant, &job_id).await;
        assert_eq!((job.state(), links(&tenant).await), (JobState::Succeeded, rows), "{job:?}");
    }
}
