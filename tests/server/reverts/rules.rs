//! A revert is a commit like any other: it says who and why, and keeps the tenant's invariants.

use serde_json::json;
use telha::client::{Client, Options};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use super::{back_to, link, record, undo, verify};
use crate::governing::Tenant;
use crate::harness::Server;
use crate::working::{parsed, reason};

/// The first fits its call, and the second is staged.
const SIZES: [usize; 2] = [30, 3_000];

fn people(count: usize, email: impl Fn(usize) -> String) -> Vec<RecordInput> {
    (0..count).map(|row| record(&format!("Person/{row}"), json!({"email": email(row)}), 2020, None)).collect()
}

impl Tenant {
    async fn last_commit(&self) -> CommitSummary {
        self.app
            .0
            .call(ListCommitsRequest { limit: 1, ..Default::default() })
            .await
            .unwrap()
            .commits
            .remove(0)
    }

    /// It must write nothing. A job's failure has the refusal's words, but not its reason.
    async fn assert_refused(&self, request: RevertRequest, expected: Reason, words: &str) {
        let last = self.last_commit().await;
        let error = self.revert(request).await.unwrap_err();
        let is_of_job = error.reason() == Reason::StateConflict && error.to_string().starts_with("the job");
        assert!((is_of_job || error.reason() == expected) && error.to_string().contains(words), "{error}");
        assert_eq!(self.last_commit().await, last);
    }

    async fn guard(&self, label: &str, append_only: bool) {
        let (label, protect_target) = (label.into(), !append_only);
        self.admin
            .call(SetPolicyRequest {
                label,
                append_only: Some(append_only),
                protect_target,
                ..Default::default()
            })
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_revert_of_any_size_says_who_and_why_until_what_it_wrote_is_erased() {
    let server = Server::start_with(&[("USER", "ana")]);
    for count in SIZES {
        let tenant = Tenant::of(&server, &format!("t{count}")).await;
        let right = tenant.write(people(count, |row| format!("a{row}"))).await.unwrap();
        let wrong = tenant.write(people(count, |row| format!("b{row}"))).await.unwrap().to_string();
        server.cli(&["revert", &wrong, "--confirm", "--reason", "Zq7x", "--tenant", &tenant.name]).success();
        let CommitSummary { tx_time, actor, reason: why, credential, record_count, .. } =
            tenant.last_commit().await;
        assert_eq!(
            (&*actor, &*why, &*credential, record_count),
            ("ana", "Zq7x", "app:root-key", count as u64)
        );

        let options =
            Options { tenant_id: tenant.name.clone(), subject: Some("eva".into()), ..server.options() };
        let redo = RevertRequest { actor: "rui".into(), ..undo(tx_time) };
        Client::connect(options).await.unwrap().write(redo).await.unwrap();
        assert_eq!(tenant.last_commit().await.actor, "eva");
        let wordy = RevertRequest { reason: "x".repeat(2_001), ..back_to(right) };
        assert_eq!(reason(tenant.revert(wordy).await), Reason::LimitExceeded);
        tenant.erase("Person/0").await;
        assert!(!server.cli(&["log", "--json", "--tenant", &tenant.name]).success().contains("Zq7x"));
    }
    verify(server);
}

#[tokio::test]
async fn a_load_that_changes_no_row_and_its_revert_are_in_the_log() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    std::fs::write(server.path("rows.csv"), "id\n1\n").unwrap();
    for date in ["2020-01-01", "2021-01-01"] {
        server.cli(&["ingest", "rows.csv", "--key", "id", "--as-of", date, "--reason", date]).success();
    }
    let loaded = tenant.last_commit().await;
    assert_eq!((&*loaded.reason, loaded.record_count), ("2021-01-01", 0));
    let reply =
        tenant.revert(RevertRequest { reason: "too early".into(), ..undo(loaded.tx_time) }).await.unwrap();
    assert_eq!((reply.sources, &*tenant.last_commit().await.reason), (vec!["rows.csv".into()], "too early"));

    tenant.erase_source(&tenant.source("rows.csv").await.unwrap().id).await;
    let log = server.cli(&["log", "--json"]).success();
    assert!(log.lines().all(|line| parsed(line.as_bytes())["reason"] == ""), "{log}");
}

#[tokio::test]
async fn a_revert_gives_unique_values_back_only_if_nobody_has_taken_them() {
    let server = Server::start();
    for count in SIZES {
        let tenant = Tenant::of(&server, &format!("t{count}")).await;
        let (label, fields) = ("Person".into(), vec!["email".into()]);
        tenant
            .admin
            .call(CreateIndexRequest { label, fields, unique: true, ..Default::default() })
            .await
            .unwrap();
        let right = tenant.write(people(count, |row| format!("e{row}"))).await.unwrap();
        // Each takes the next one's, and the first one's is left free.
        let wrong = tenant.write(people(count, |row| format!("e{}", row + 1))).await.unwrap();
        let taken =
            tenant.write(vec![record("Person/new", json!({"email": "e0"}), 2030, None)]).await.unwrap();
        tenant.assert_refused(undo(wrong), Reason::UniqueViolation, "unique index").await;

        tenant.revert(undo(taken)).await.unwrap();
        tenant.revert(undo(wrong)).await.unwrap();
        assert_eq!(tenant.differences_since(right, json!({})).await.len(), 0);
        tenant.revert(back_to(taken)).await.unwrap();
        assert_eq!(tenant.differences_since(taken, json!({})).await.len(), 0);
        assert_eq!(
            reason(tenant.create("Person/late", json!({"email": "e1"})).await),
            Reason::UniqueViolation
        );
    }
    verify(server);
}

#[tokio::test]
async fn a_revert_neither_changes_nor_takes_back_an_append_only_record() {
    let server = Server::start();
    for count in SIZES {
        let tenant = Tenant::of(&server, &format!("t{count}")).await;
        let right = tenant.write(people(count, |row| format!("a{row}"))).await.unwrap();
        let mut records = people(count, |row| format!("b{row}"));
        records.push(record("Invoice/1", json!({"total": 1}), 2020, None));
        let created = tenant.write(records).await.unwrap();
        let edited = tenant.patch("Invoice/1", json!({"total": 2})).await.unwrap().record.unwrap().tx_time;
        tenant.guard("Invoice", true).await;
        for request in [undo(edited), back_to(created), back_to(right)] {
            tenant.assert_refused(request, Reason::PolicyViolation, "is append-only").await;
        }
        let others = RevertRequest { labels: vec!["Person".into()], ..back_to(right) };
        assert_eq!(tenant.revert(others).await.unwrap().records, count as u64);
    }
    verify(server);
}

#[tokio::test]
async fn a_revert_takes_back_a_protected_target_only_with_what_protects_it() {
    let server = Server::start();
    for count in SIZES {
        let tenant = Tenant::of(&server, &format!("t{count}")).await;
        tenant.guard("BILLS", false).await;
        let first = tenant.write(vec![record("Invoice/1", json!({}), 2020, None)]).await.unwrap();
        let created = tenant.write(people(count, |row| format!("a{row}"))).await.unwrap();
        let relationships = vec![link("BILLS", "Invoice/1", "Person/0")];
        tenant.commit(BatchWriteRequest { relationships, ..Default::default() }).await.unwrap();
        for request in [undo(created), RevertRequest { labels: vec!["Person".into()], ..back_to(first) }] {
            tenant.assert_refused(request, Reason::PolicyViolation, "protects it").await;
        }
        // The differences that it shows are of the target, and stop short of the relationship.
        for confirm in [false, true] {
            let reply = tenant.revert(RevertRequest { confirm, ..back_to(first) }).await.unwrap();
            assert_eq!((reply.records, reply.relationships), (count as u64, 1));
        }
    }
    verify(server);
}
