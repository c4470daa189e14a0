//! One test for each promise of `docs/undo.md`.

use serde_json::{Value, json};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::graph::Id;
use telha::time::format_micros;

use super::{back_to, link, record, undo, verify};
use crate::governing::Tenant;
use crate::harness::Server;
use crate::searching::{during, vector, with, year};
use crate::web::{self, Web};
use crate::working::{parsed, reason};

async fn start() -> (Server, Tenant) {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    (server, tenant)
}

fn preview(request: RevertRequest) -> RevertRequest {
    RevertRequest { confirm: false, ..request }
}

fn rows(date: &str) -> Value {
    json!({"label": "Row", "key": "id", "asOf": date})
}

fn counts(job: &Job) -> [u64; 4] {
    ["added", "changed", "withdrawn", "unchanged"].map(|name| parsed(&job.stats_json)[name].as_u64().unwrap())
}

impl Tenant {
    async fn latest(&self, id: &str) -> Value {
        self.in_year(id, 2200, json!({})).await
    }

    async fn link_types(&self) -> Vec<String> {
        let query_json = json!({"of": "relationships"}).to_string().into();
        let found = self.app.0.call(QueryRequest { query_json }).await.unwrap().relationships;
        let mut types = Vec::from_iter(found.into_iter().map(|one| one.r#type));
        types.sort();
        types
    }
}

#[tokio::test]
async fn the_command_shows_before_it_writes_and_lists_conflicts() {
    let (server, tenant) = start().await;
    let first =
        tenant.write(vec![record("Policy/1", json!({"premium": 100, "holder": "Ana"}), 2020, None)]).await;
    let wrong = tenant.patch_during("Policy/1", json!({"premium": 1000}), during(2021, None)).await.unwrap();
    let later = tenant.patch_during("Policy/1", json!({"premium": 110}), during(2022, None)).await.unwrap();
    let [first, wrong, later] = [first.unwrap(), wrong, later].map(|time| format_micros(time as i64));

    let refused = server.cli(&["revert", &wrong]);
    let line =
        format!(r#"! "premium" of the "Policy" {} was also written at {later}"#, Id::named("Policy/1"));
    assert!(refused.stdout.contains(&line) && refused.stderr.contains("state_conflict"), "{refused:?}");
    assert!(server.cli(&["revert", &wrong, "--confirm"]).stderr.contains(&line[2..]));

    let shown = server.cli(&["revert", &later]);
    assert_eq!(shown.code, i32::from(Reason::ConfirmationRequired.exit_code()));
    assert!(shown.stdout.contains("    - premium: 110\n    + premium: 1000\n"), "{shown:?}");
    assert_eq!(tenant.history("Policy/1").await.unwrap().len(), 3);
    assert!(
        server.cli(&["revert", &later, "--confirm"]).success().starts_with("Reverted 1 record and 0 rel")
    );
    assert!(server.cli(&["history", "Policy/1"]).success().contains("taken back; premium: 110 → 1000"));
    assert_eq!(server.cli(&["revert", &later, "--confirm"]).success(), "Nothing to revert.\n");

    let done =
        parsed(server.cli(&["--json", "revert", "--to", &first, "Policy", "--confirm"]).success().as_bytes());
    assert_eq!((&done["records"], done["txTime"].is_string()), (&json!(1), true));
    assert_eq!(tenant.latest("Policy/1").await, json!({"premium": 100, "holder": "Ana"}));
    assert_eq!(server.cli(&["revert", "--to", &first]).success(), "Nothing to revert.\n");
    for (arguments, refusal) in [
        (&["revert", "2020-01-01"][..], "not_found"),
        (&["revert", "yesterday"], "input_invalid"),
        (&["revert", &wrong, "Policy"], "input_invalid"),
        (&["revert", "--to", &first, "Polcy"], "not_found"),
    ] {
        assert!(server.cli(arguments).stderr.contains(refusal), "{arguments:?}");
    }
}

#[tokio::test]
async fn rest_reverts_once_for_each_idempotency_key() {
    let server = web::start(&[]);
    let (tenant, web) = (Tenant::of(&server, "acme").await, Web::new(&server, "acme", Audience::App));
    let first = format_micros(tenant.create("Row/1", json!({"v": 1})).await.unwrap() as i64);
    tenant.patch("Row/1", json!({"v": 2})).await.unwrap();
    let shown = web.send("POST /v1/revert", json!({"toTxTime": first}).to_string()).await.success();
    assert_eq!(shown["delta"]["modified"][0]["changes"], json!([{"path": "v", "before": 2, "after": 1}]));

    let (keyed, body) =
        (web.with("idempotency-key", "once"), json!({"toTxTime": first, "confirm": true}).to_string());
    let done = keyed.send("POST /v1/revert", body.clone()).await.success();
    assert_eq!((&done["records"], &done["complete"]), (&json!(1), &json!(true)));
    tenant.patch("Row/1", json!({"v": 3})).await.unwrap();
    assert_eq!(keyed.send("POST /v1/revert", body).await.success(), done);
    assert_eq!(tenant.latest("Row/1").await, json!({"v": 3}));

    for body in [
        json!({"confirm": true}),
        json!({"txTime": first, "toTxTime": first}),
        json!({"txTime": first, "labels": ["Row"]}),
    ] {
        assert_eq!(web.send("POST /v1/revert", body.to_string()).await.refusal(), (400, "input_invalid"));
    }
    let many = json!({"toTxTime": first, "labels": vec!["Row"; 257]}).to_string();
    assert_eq!(web.send("POST /v1/revert", many).await.refusal().1, "limit_exceeded");
    let other = Web::new(&server, "other", Audience::App);
    let refused = other.send("POST /v1/revert", json!({"txTime": first, "confirm": true}).to_string()).await;
    assert_eq!(refused.refusal(), (404, "not_found"));
}

#[tokio::test]
async fn labels_vectors_and_bytes_are_properties_of_their_own() {
    let (_server, tenant) = start().await;
    let first = record("Item/1", json!({"blob": {"$bytes": "AQ=="}, "n": 1}), 2020, None);
    tenant.write(vec![RecordInput { vectors: vector(&[1.0, 0.0]), ..first }]).await.unwrap();
    let wrong = RecordInput {
        labels: vec!["Item".into(), "Junk".into()],
        vectors: vector(&[0.0, 1.0]),
        ..record("Item/1", json!({"blob": "text", "n": 1, "more": {"wrong": 1}}), 2020, None)
    };
    let wrong = tenant.write(vec![wrong]).await.unwrap();
    tenant.patch_during("Item/1", json!({"n": 2, "more": {"right": 1}}), during(2100, None)).await.unwrap();
    tenant.revert(undo(wrong)).await.unwrap();

    let query = json!({"vector": {"name": "embedding", "near": [1, 0]}, "withVectors": true, "atValidTime": year(2200)});
    let found = tenant.app.records(query).await.unwrap().remove(0);
    assert_eq!(parsed(&found.properties_json), json!({"blob": "AQ==", "n": 2, "more": {"right": 1}}));
    assert_eq!(
        (found.labels, found.vectors, found.bytes_properties),
        (vec!["Item".into()], vector(&[1.0, 0.0]), vec!["blob".into()])
    );
}

#[tokio::test]
async fn a_creation_that_was_edited_since_is_a_conflict_and_a_later_deletion_is_none() {
    let (_server, tenant) = start().await;
    let created = tenant.write(vec![record("Row/1", json!({"v": 1}), 2020, None)]).await.unwrap();
    let patched = tenant.patch_during("Row/1", json!({"v": 2}), during(2021, None)).await.unwrap();
    tenant.delete_during("Row/1", during(2023, None)).await.unwrap();
    let conflicts = tenant.revert(preview(undo(created))).await.unwrap().conflicts;
    assert_eq!((conflicts[0].tx_time, conflicts[0].properties.len()), (Some(patched), 0));

    tenant.revert(undo(patched)).await.unwrap();
    assert_eq!(
        [tenant.in_year("Row/1", 2022, json!({})).await, tenant.latest("Row/1").await],
        [json!({"v": 1}), Value::Null]
    );
    tenant.revert(undo(created)).await.unwrap();
    assert_eq!(tenant.in_year("Row/1", 2022, json!({})).await, Value::Null);
}

#[tokio::test]
async fn a_commit_that_a_later_one_replaced_at_its_source_time_is_still_undone() {
    let (_server, tenant) = start().await;
    let dated = |properties| {
        vec![RecordInput { source_record_time: Some(year(2020)), ..record("Row/1", properties, 2020, None) }]
    };
    tenant.write(dated(json!({"a": 1, "b": 1}))).await.unwrap();
    let wrong = tenant.write(dated(json!({"a": 2, "b": 1}))).await.unwrap();
    tenant.write(dated(json!({"a": 2, "b": 2}))).await.unwrap();
    tenant.revert(undo(wrong)).await.unwrap();
    assert_eq!(tenant.latest("Row/1").await, json!({"a": 1, "b": 2}));
}

#[tokio::test]
async fn a_label_takes_along_the_relationships_that_leave_it_and_that_its_deletion_ended() {
    let (_server, tenant) = start().await;
    let records = ["Person/ana", "Person/rui", "Team/core", "Order/1"]
        .map(|id| record(id, json!({}), 2000, None))
        .into();
    let relationships = vec![link("IN", "Person/ana", "Team/core"), link("BY", "Order/1", "Person/ana")];
    let before =
        tenant.commit(BatchWriteRequest { records, relationships, ..Default::default() }).await.unwrap();
    tenant.delete_during("Person/ana", None).await.unwrap();
    let relationships = vec![link("LEADS", "Person/rui", "Team/core"), link("FOR", "Order/1", "Person/rui")];
    let records = vec![record("Team/core", json!({"size": 1}), 2000, None)];
    tenant.commit(BatchWriteRequest { records, relationships, ..Default::default() }).await.unwrap();

    let reply =
        tenant.revert(RevertRequest { labels: vec!["Person".into()], ..back_to(before) }).await.unwrap();
    assert_eq!((reply.records, reply.relationships), (1, 3));
    assert_eq!(tenant.link_types().await, ["BY", "FOR", "IN"]);
    assert_eq!(tenant.latest("Team/core").await, json!({"size": 1}));
    tenant.revert(RevertRequest { labels: vec!["FOR".into()], ..back_to(before) }).await.unwrap();
    assert_eq!(tenant.link_types().await, ["BY", "IN"]);
}

#[tokio::test]
async fn a_source_gets_back_its_releases_options_types_and_provenance() {
    let (server, tenant) = start().await;
    let (right, wrong) = ("id,v\n1,10\n2,20\n", "code,id,v\nx,2,a\ny,3,b\n");
    let before = tenant.load_csv("rows", right, rows("2020-01-01")).await.tx_time;
    let options = json!({"label": "Junk", "key": "code", "asOf": "2020-01-01", "types": {"v": "text"}});
    let replaced = tenant.load_csv("rows", wrong, options.clone()).await.tx_time;
    assert_eq!(tenant.revert(undo(replaced)).await.unwrap().sources, ["rows"]);
    assert_eq!(tenant.differences_since(before, json!({})).await.len(), 0);
    let shown = server.cli(&["sources", "show", "rows"]).success();
    assert!(["reverts to 1", "reverted by 3", "live"].iter().all(|state| shown.contains(state)), "{shown}");
    assert!(server.cli(&["sources", "diff", "rows", "--version", "3"]).success().contains("+ Row"));

    // The key, the label and the column's type are the first release's again.
    let upload =
        tenant.app.upload("rows", "csv", json!({"asOf": "2021-01-01"}), b"id,v\n1,x\n2,y\n").await.unwrap();
    tenant.app.job_when(&upload.job_id, |job| job.state() == JobState::Failed).await;
    let next = tenant.load_csv("rows", "id,v\n2,20\n1,11\n", json!({"asOf": "2021-01-01"})).await;
    assert_eq!(counts(&next), [0, 1, 0, 1]);
    let undone = tenant.revert(undo(next.tx_time)).await.unwrap().tx_time.unwrap();
    for (tx_time, version) in [(next.tx_time, next.source_version), (undone, 1)] {
        let found = tenant.app.records(json!({"ids": ["Row/2"], "atTxTime": tx_time})).await.unwrap();
        assert_eq!(found[0].provenance[0].source_version, version);
    }
    assert_eq!(counts(&tenant.load_csv("rows", wrong, options).await), [2, 0, 2, 0]);

    tenant.revert(back_to(before - 1)).await.unwrap();
    assert!(tenant.source("rows").await.unwrap().deleted && tenant.properties(json!({})).await.is_empty());
    assert_eq!(
        counts(&tenant.load_csv("rows", right, json!({"label": "Row", "key": "id"})).await),
        [2, 0, 0, 0]
    );
    verify(server);
}

#[tokio::test]
async fn a_load_that_others_have_followed_is_removed_and_patches_lose_its_values() {
    let (server, tenant) = start().await;
    tenant.load_csv("rows", "id,v\n1,1\n2,1\n", rows("2020-01-01")).await;
    let wrong = tenant.load_csv("rows", "id,v\n1,9\n2,2\n", rows("2021-01-01")).await.tx_time;
    tenant.patch_during("Row/1", json!({"note": "kept"}), during(2021, Some(2022))).await.unwrap();
    tenant.load_csv("rows", "id,v\n1,1\n2,2\n", rows("2022-01-01")).await;
    tenant.load_csv("rows", "id,v\n1,0\n", rows("2019-01-01")).await;
    let last = tenant.create("Mark/1", json!({})).await.unwrap();

    let undone = tenant.revert(undo(wrong)).await.unwrap().tx_time.unwrap();
    assert_eq!(tenant.in_year("Row/1", 2021, json!({})).await, json!({"id": 1, "v": 1, "note": "kept"}));
    assert_eq!(
        [&tenant.in_year("Row/2", 2021, json!({})).await["v"], &tenant.latest("Row/2").await["v"]],
        [1, 2]
    );
    assert_eq!(tenant.source("rows").await.unwrap().versions[0].removes, 2);
    tenant.revert(undo(undone)).await.unwrap();
    assert_eq!(tenant.differences_since(last, json!({})).await.len(), 0);

    tenant.load_csv("rows", "id,v\n1,5\n", rows("2021-01-01")).await;
    let conflicts = tenant.revert(preview(undo(wrong))).await.unwrap().conflicts;
    assert_eq!(
        Vec::from_iter(conflicts.into_iter().map(|one| one.id)),
        [tenant.source("rows").await.unwrap().id]
    );
    verify(server);
}

#[tokio::test]
async fn a_source_is_not_reverted_in_part_or_under_a_load_that_waits() {
    let (_server, tenant) = start().await;
    let before = tenant.create("Mark/1", json!({})).await.unwrap();
    tenant.load_csv("rows", "id,v\n1,1\n", rows("2020-01-01")).await;
    tenant.load_csv("rows", "id,v\n1,1\n", with(rows("2021-01-01"), json!({"label": "Other"}))).await;
    let only = |labels: &[&str]| RevertRequest {
        labels: labels.iter().map(|one| one.to_string()).collect(),
        ..back_to(before)
    };
    assert!(tenant.revert(only(&["Other"])).await.unwrap_err().to_string().contains("other labels"));

    let waiting = tenant.app.upload("rows", "notes", json!({"asOf": "now"}), b"text").await.unwrap().job_id;
    assert!(tenant.revert(only(&["Other", "Row"])).await.unwrap_err().to_string().contains(&waiting));
    tenant.app.0.call(CancelJobRequest { job_id: waiting }).await.unwrap();
    assert_eq!(tenant.revert(only(&["Other", "Row"])).await.unwrap().sources, ["rows"]);
}

#[tokio::test]
async fn a_migration_is_undone_once_the_policy_allows_it_and_its_shape_is_news_again() {
    let (server, tenant) = start().await;
    tenant.load_csv("rows", "id,a\n1,1\n", rows("2020-01-01")).await;
    tenant.set_policy("Row", json!({})).await.unwrap();
    let migrated = tenant.rename_property("Row", "a", "b").await;
    tenant.set_policy("Row", json!({"required": ["b"]})).await.unwrap();
    let patched = tenant.patch_during("Row/1", json!({"note": "kept"}), during(2100, None)).await.unwrap();
    for request in [preview(undo(migrated)), undo(migrated)] {
        assert_eq!(reason(tenant.revert(request).await), Reason::PolicyViolation);
    }
    tenant.set_policy("Row", json!({})).await.unwrap();
    tenant.revert(undo(migrated)).await.unwrap();
    assert_eq!(tenant.latest("Row/1").await, json!({"id": 1, "a": 1, "note": "kept"}));

    tenant.revert(undo(patched)).await.unwrap();
    assert_eq!(counts(&tenant.load_csv("rows", "id,a\n1,1\n", rows("2021-01-01")).await), [0, 0, 0, 1]);
    assert_eq!(counts(&tenant.load_csv("rows", "id,b\n1,1\n", rows("2022-01-01")).await), [0, 1, 0, 0]);
    verify(server);
}

#[tokio::test]
async fn erased_data_never_returns_and_an_erasure_afterwards_uncovers_the_right_values() {
    let (server, tenant) = start().await;
    let dated = |id, properties| RecordInput {
        source_record_time: Some(year(2010)),
        ..record(id, properties, 2010, None)
    };
    tenant
        .write(vec![dated("Row/1", json!({"v": "own"})), dated("Row/2", json!({"v": "secret"}))])
        .await
        .unwrap();
    let loaded = tenant.load_csv("rows", "id,v\n1,secret\n3,secret\n", rows("2020-01-01")).await;
    let wrong = tenant.write(vec![record("Row/1", json!({"v": "wrong"}), 2010, None)]).await.unwrap();
    tenant.patch_during("Row/1", json!({"note": 1}), during(2100, None)).await.unwrap();
    tenant.revert(undo(wrong)).await.unwrap();
    assert_eq!(tenant.latest("Row/1").await, json!({"id": 1, "v": "secret", "note": 1}));

    let erased = tenant
        .admin
        .call(EraseRecordRequest { id: "Row/2".into(), confirm: true, ..Default::default() })
        .await
        .unwrap()
        .tx_time;
    tenant.erase_source(&loaded.source_id).await;
    assert_eq!(tenant.in_year("Row/1", 2050, json!({})).await, json!({"v": "own"}));
    assert_eq!(reason(tenant.revert(undo(erased)).await), Reason::Erased);
    assert!(tenant.revert(back_to(loaded.tx_time)).await.unwrap().sources.is_empty());
    assert_eq!(tenant.properties(json!({"atValidTime": year(2200)})).await, [json!({"v": "own"})]);
    assert!(!server.cli(&["--json", "watch", "--no-follow"]).success().contains("secret"));
    verify(server);
}

#[tokio::test]
async fn a_write_that_a_migration_did_not_see_conflicts_with_it() {
    let (server, tenant) = start().await;
    tenant.set_policy("Row", json!({})).await.unwrap();
    tenant.write(vec![record("Row/1", json!({"b": 1}), 2020, None)]).await.unwrap();
    let patch = tenant.patch_during("Row/1", json!({"a": 2}), during(2021, None)).await.unwrap();
    let revert = tenant.revert(undo(patch)).await.unwrap().tx_time.unwrap();
    let migration = tenant.rename_property("Row", "b", "y").await;
    let refused = server.cli(&["revert", &format_micros(revert as i64)]);
    assert!(refused.stdout.contains(&format_micros(migration as i64)), "{refused:?}");
    assert_eq!(reason(tenant.revert(undo(revert)).await), Reason::StateConflict);
    assert_eq!(tenant.latest("Row/1").await, json!({"y": 1}));
}

#[tokio::test]
async fn a_write_that_cannot_return_names_the_commit_in_its_way() {
    let (server, tenant) = start().await;
    tenant.write(vec![record("Row/1", json!({"a": 1}), 2020, None)]).await.unwrap();
    let first = tenant.patch_during("Row/1", json!({"a": 2}), during(2021, None)).await.unwrap();
    let second = tenant.patch_during("Row/1", json!({"a": 3}), during(2022, None)).await.unwrap();
    let revert = tenant.revert(undo(second)).await.unwrap().tx_time.unwrap();
    let blocker = tenant.revert(undo(first)).await.unwrap().tx_time.unwrap();
    let refused = server.cli(&["revert", &format_micros(revert as i64)]);
    assert!(refused.stdout.contains(&format_micros(blocker as i64)), "{refused:?}");
}

#[tokio::test]
async fn a_record_takes_along_an_edited_relationship_that_its_deletion_ended() {
    let (_server, tenant) = start().await;
    let records = ["Team/1", "Row/1"].map(|id| record(id, json!({}), 2000, None));
    tenant.write(records.into()).await.unwrap();
    let linking = |n: u64| {
        let one = RelationshipStandalone {
            properties_json: json!({"n": n}).to_string().into(),
            ..link("HAS", "Team/1", "Row/1")
        };
        BatchWriteRequest { relationships: vec![one], ..Default::default() }
    };
    let linked = tenant.commit(linking(1)).await.unwrap();
    tenant.commit(linking(2)).await.unwrap();
    tenant.delete_during("Row/1", during(2010, None)).await.unwrap();
    tenant.revert(RevertRequest { labels: vec!["Row".into()], ..back_to(linked) }).await.unwrap();
    assert_eq!(tenant.link_types().await, ["HAS"]);
}

#[tokio::test]
async fn history_gives_what_a_revert_changed() {
    let (server, tenant) = start().await;
    tenant.write(vec![record("Row/1", json!({"a": 1, "b": 1}), 2020, None)]).await.unwrap();
    let patch = tenant.patch_during("Row/1", json!({"a": 2}), during(2021, None)).await.unwrap();
    tenant.revert(undo(patch)).await.unwrap();
    let printed = server.cli(&["history", "Row/1", "--json", "--changes"]).success();
    let retraction = parsed(printed.lines().nth(2).unwrap().as_bytes());
    assert_eq!(retraction["changes"], json!([{"path": "a", "before": 2, "after": 1}]));
}
