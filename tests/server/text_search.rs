//! Search by words, alone and fused with vectors.

use serde_json::json;
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::harness::Server;
use crate::searching::*;
use crate::working::reason;

fn text(name: impl ToString, text: &str) -> RecordInput {
    item(name, json!({"text": text}), &[])
}

/// With so little memory that no index fits, the same answers come from scans.
#[tokio::test]
async fn scores_are_bm25_among_the_records_of_the_coordinate() {
    for (memory_bytes, how) in [("100000000", "BM25"), ("1", "BM25 by a scan")] {
        let server = Server::start_with(&[("TELHA_SEARCH_MEMORY_BYTES", memory_bytes)]);
        let tenant = Tenant::of(&server, "default").await;
        let then = tenant
            .write([
                text("a", "Cats chase a cat"),
                text("b", "dogs chase"),
                text("c", "birds sing all day long now"),
            ])
            .await;
        tenant.index(IndexKind::Text, &["text"]).await;
        // Three records of four words on average.
        let bm25 = |holders: f64, occurrences: f64, length: f64| {
            (1.0 + (3.5 - holders) / (holders + 0.5)).ln() * occurrences * 2.2
                / (occurrences + 0.3 + 0.9 * length / 4.0)
        };
        let expected = [bm25(1.0, 2.0, 4.0) + bm25(2.0, 1.0, 4.0), bm25(2.0, 1.0, 2.0)];
        for at in [json!({}), json!({"atTxTime": then})] {
            let found = tenant.ask(with(words("CHASING cat!"), at)).await;
            assert_eq!(Vec::from_iter(found.records.iter().map(name)), ["a", "b"]);
            assert!(
                found
                    .primary_scores
                    .iter()
                    .zip(expected)
                    .all(|(score, expected)| (score - expected).abs() < 1e-9)
            );
            assert!(plan(&found).ends_with(how), "{}", plan(&found));
            tenant.write([text("a", "mice"), item("d", json!({"text": "cat cat"}), &[1.0])]).await;
            tenant.delete("b").await;
        }
        assert_eq!(tenant.names(words("chasing cat")).await, ["d"]);
        assert_eq!(tenant.names(near(&[1.0])).await, ["d"]);
        assert!(tenant.names(words("?!")).await.is_empty());
    }
}

#[tokio::test]
async fn a_filter_is_applied_before_the_limit() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.index(IndexKind::Text, &["title", "notes.body"]).await;
    let record = |n: usize| {
        item(n, json!({"n": n, "title": ["plum", 42], "notes": [{"body": "pear ".repeat(n)}]}), &[])
    };
    tenant.write((0..600).map(record)).await;
    let limited = |more| with(with(words("plum"), json!({"limit": 3})), more);
    assert_eq!(tenant.names(limited(json!({}))).await, ["0", "1", "2"]);
    assert_eq!(tenant.names(limited(json!({"where": {"n": {"$gte": 595}}}))).await, ["595", "596", "597"]);
    assert_eq!(tenant.names(limited(json!({"ids": ["Item/500", "Item/7"]}))).await, ["7", "500"]);
    assert_eq!(tenant.names(with(words("pears"), json!({"limit": 1_000}))).await.len(), 599);
    assert_eq!(tenant.names(with(words("42"), json!({"limit": 1}))).await, ["0"]);
}

#[tokio::test]
async fn both_rankings_are_fused_by_rank() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.index(IndexKind::Text, &["text"]).await;
    let records =
        [("words", "tax tax", &[][..]), ("vector", "other", &[1.0, 0.0]), ("both", "tax law", &[1.0, 1.0])];
    tenant.write(records.map(|(name, text, values)| item(name, json!({"text": text}), values))).await;
    let found = tenant.ask(with(with(words("tax"), near(&[1.0, 0.0])), json!({"limit": 2}))).await;
    assert_eq!(Vec::from_iter(found.records.iter().map(name)), ["both", "words"]);
    assert_eq!(found.primary_scores, [2.0 / 62.0, 1.0 / 61.0]);
}

#[tokio::test]
async fn a_label_has_one_text_index_in_a_language_of_its_own() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.write([text("a", "As informações do contrato")]).await;
    for query in [words("contrato"), with(words("contrato"), json!({"find": "Item"}))] {
        assert_eq!(reason(tenant.try_ask(query).await), Reason::IndexRequired);
    }
    let create = |language: &str| {
        server.cli(&["schema", "index", "create", "Item", "text", "--kind", "text", "--language", language])
    };
    assert!(create("klingon").stderr.contains("portuguese"));
    assert!(create("Portuguese").success().contains("text, portuguese"));
    assert_eq!(tenant.names(words("informação")).await, ["a"]);
    assert_eq!(reason(tenant.try_index("Item", IndexKind::Text, &["name"]).await), Reason::AlreadyExists);

    tenant.drop_index("Item", "text").await.unwrap();
    assert_eq!(reason(tenant.try_ask(words("contrato")).await), Reason::IndexRequired);
    tenant.index(IndexKind::Text, &["name"]).await;
    assert_eq!(tenant.names(words("a contrato")).await, ["a"]);
    assert!(tenant.names(words("contrato")).await.is_empty());
}

#[tokio::test]
async fn passages_are_searchable_unasked_and_printed_with_their_source() {
    let server = Server::start();
    let file = server.path("lease.txt");
    let ingest = |text: &str| {
        std::fs::write(&file, text).unwrap();
        server.cli(&["ingest", file.to_str().unwrap(), "--name", "lease"]).success();
    };
    ingest("The tenant gives ninety days of notice.\u{1b}[2J\n");
    let printed = server.cli(&["query", "--text", "notices"]).success();
    assert!(printed.starts_with("1. lease, line 1  (score") && printed.contains("ninety days"), "{printed}");
    assert!(!printed.contains('\u{1b}'));

    let tenant = Tenant::of(&server, "default").await;
    let then = tenant.ask(words("ninety")).await.records[0].tx_time;
    ingest("The tenant gives thirty days of notice.\n");
    assert!(server.cli(&["query", "--text", "notice"]).success().contains("thirty"));
    assert!(tenant.ask(words("ninety")).await.records.is_empty());
    assert_eq!(tenant.ask(with(words("ninety"), json!({"atTxTime": then}))).await.records.len(), 1);
    assert_eq!(tenant.indexes().await[0].kind(), IndexKind::Text);
    assert_eq!(reason(tenant.drop_index("Passage", "text").await), Reason::StateConflict);
}

#[tokio::test]
async fn an_index_comes_back_after_a_restart_and_after_others_took_its_memory() {
    let mut server = Server::start_with(&[("TELHA_SEARCH_MEMORY_BYTES", "1200000")]);
    let mut answers = Vec::new();
    for id in ["a", "b"] {
        let tenant = Tenant::of(&server, id).await;
        tenant.index(IndexKind::Text, &["text"]).await;
        tenant
            .write((0..3_000).map(|n| text(format!("{id}{n}"), &format!("w{} w{} w{n}", n % 7, n % 50))))
            .await;
        answers.push(tenant.ask(words("w3 w17")).await);
        until("a save", async || server.log().matches("saved a search index").count() == answers.len()).await;
    }
    for _ in 0..2 {
        for (id, before) in ["a", "b"].iter().zip(&answers) {
            let after = Tenant::of(&server, id).await.ask(words("w3 w17")).await;
            assert_eq!((&after.records, &after.primary_scores), (&before.records, &before.primary_scores));
            assert!(plan(&after).ends_with("BM25"));
        }
        server.restart();
    }
    let tenant = Tenant::of(&server, "a").await;
    tenant.write([text("a17", "replaced")]).await;
    assert_eq!(tenant.names(words("replaced")).await, ["a17"]);
}

/// One server ranks by its index and the other by scans, which take their counts from the read rule.
#[tokio::test]
async fn scores_are_those_of_a_scan_however_history_was_rewritten() {
    let servers = ["100000000", "1"].map(|bytes| Server::start_with(&[("TELHA_SEARCH_MEMORY_BYTES", bytes)]));
    let mut answers = Vec::new();
    for server in &servers {
        let (tenant, mut random) = (Tenant::of(server, "default").await, fastrand::Rng::with_seed(7));
        tenant.index(IndexKind::Text, &["text"]).await;
        let (mut commits, mut scores) = (Vec::new(), Vec::new());
        for _ in 0..40 {
            let mut write = |_| {
                let (start, said) = (random.i16(2000..2008), ["", "red", "red fox", "blue fox fox", "owl"]);
                RecordInput {
                    valid_time: during(start, random.bool().then(|| start + random.i16(1..5))),
                    source_record_time: random.bool().then(|| year(random.i16(2000..2008))),
                    ..text(random.usize(..6), said[random.usize(..said.len())])
                }
            };
            commits.push(tenant.write((0..3).map(&mut write)).await);
            for _ in 0..3 {
                let at = json!({
                    "atValidTime": year(random.i16(2000..2014)),
                    "atTxTime": random.bool().then(|| commits[random.usize(..commits.len())]),
                    "atSourceTime": (random.u8(..4) == 0).then(|| year(random.i16(2000..2008))),
                });
                let asked = ["fox", "owl blue", "red blue fox owl"][random.usize(..3)];
                let found = tenant.ask(with(words(asked), at)).await;
                scores.push(Vec::from_iter(found.records.iter().map(name).zip(found.primary_scores)));
            }
        }
        answers.push(scores);
    }
    assert!(answers[0].iter().filter(|hits| hits.len() > 1).count() > 40);
    answers[0].iter().zip(&answers[1]).for_each(|(by_index, by_scan)| assert_eq!(by_index, by_scan));
}

#[tokio::test]
async fn a_tenant_that_is_made_again_does_not_get_the_index_of_another_label() {
    let server = Server::start();
    let tenant = Tenant::of(&server, "default").await;
    tenant.try_index("Old", IndexKind::Text, &["text"]).await.unwrap();
    assert!(tenant.names(words("cat")).await.is_empty());
    server.cli(&["tenants", "delete", "--tenant", "default", "--confirm"]).success();
    tenant.index(IndexKind::Text, &["text"]).await;
    tenant.write([text("a", "cat")]).await;
    assert_eq!(tenant.names(words("cat")).await, ["a"]);
}
