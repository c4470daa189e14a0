//! The change feed.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use telha::client::{Client, Watch};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::time;
use tokio::time::timeout;

use crate::churn::{Churn, Histories, histories, put, record, versions, year};
use crate::harness::Server;
use crate::working::{App, PATIENCE, next, reason};

/// Knows nothing but what the feed has told it.
#[derive(Default)]
pub struct Replica {
    pub histories: Histories,
    pub position: Option<String>,
    erasures: usize,
}

impl Replica {
    fn apply(&mut self, change: &WatchChangesResponse) {
        self.erasures += change.erased_ids.iter().filter_map(|id| self.histories.remove(id)).count();
        for version in versions(&change.records, &change.relationships) {
            self.histories.entry(version["id"].as_str().unwrap().into()).or_default().push(version);
        }
        self.position = Some(change.position.clone());
    }

    pub fn request(&self) -> WatchChangesRequest {
        WatchChangesRequest { after_position: self.position.clone(), ..Default::default() }
    }

    pub async fn catch_up(&mut self, client: &Client) {
        backlog(client, self.request()).await.iter().for_each(|change| self.apply(change));
    }
}

async fn take(watch: &mut Watch<WatchChangesRequest>) -> WatchChangesResponse {
    timeout(PATIENCE, watch.next_message()).await.unwrap().unwrap()
}

pub async fn backlog(client: &Client, request: WatchChangesRequest) -> Vec<WatchChangesResponse> {
    let (mut stream, mut changes) =
        (client.stream(request).await.unwrap(), Vec::<WatchChangesResponse>::new());
    while !changes.last().is_some_and(|last| last.caught_up) {
        changes.push(next(&mut stream).await);
    }
    changes
}

fn numbers(changes: &[WatchChangesResponse]) -> Vec<u64> {
    let records = changes.iter().flat_map(|change| versions(&change.records, &[]));
    records.map(|record| record["properties"]["n"].as_u64().unwrap_or(0)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_equals_the_store_after_writes_ingests_erasures_disconnects_and_crashes() {
    let mut server = Server::start();
    let client = server.client().await;
    // One follows throughout and resumes by itself. The other comes and goes, often in mid-backlog.
    let (mut watch, mut visitor) = (client.watch(WatchChangesRequest::default()), Replica::default());
    let (done, mut last_commit) = tokio::sync::watch::channel(u64::MAX);
    let follower = tokio::spawn(async move {
        let (mut replica, mut reached) = (Replica::default(), 0);
        while reached < *last_commit.borrow_and_update() {
            let change = take(&mut watch).await;
            replica.apply(&change);
            reached = if change.more { reached } else { change.tx_time };
        }
        replica
    });

    let mut churn = Churn::new(client.clone(), 7, true).await;
    for step in 1..=400 {
        churn.step().await;
        if step % 130 == 0 {
            server.restart();
            client.call(GetServerInfoRequest {}).await.unwrap();
        } else if step % 9 == 0 {
            let mut stream = client.stream(visitor.request()).await.unwrap();
            for _ in 0..churn.random.usize(1..12) {
                let change = next(&mut stream).await;
                visitor.apply(&change);
                if change.caught_up {
                    break;
                }
            }
        }
    }
    done.send_replace(put(&client, vec![record("Chases/last", "Last", json!({}))]).await);

    let mut newcomer = Replica::default();
    newcomer.catch_up(&client).await;
    visitor.catch_up(&client).await;
    let (follower, mut stored) = (follower.await.unwrap(), histories(&client).await);
    assert!(follower.erasures > 3 && stored.values().any(|history| history.len() > 32), "too tame a run");
    let last =
        client.call(GetHistoryRequest { id: "Chases/last".into(), ..Default::default() }).await.unwrap();
    stored.insert(last.versions[0].id.clone(), versions(&last.versions, &[]));
    for replica in [follower, visitor, newcomer] {
        assert_eq!(Vec::from_iter(replica.histories.keys()), Vec::from_iter(stored.keys()));
        stored.iter().for_each(|(id, history)| assert_eq!(&replica.histories[id], history));
    }
    server.kill();
    server.offline(&["verify"]).success();
}

#[tokio::test]
async fn a_large_commit_spans_messages_and_resumes_from_each() {
    const ROWS: u64 = 12_000;
    let server = Server::start();
    let app = App::of(&server, "default").await;
    let text = format!("n\n{}", String::from_iter((1..=ROWS).map(|n| format!("{n}\n"))));
    let added =
        app.upload("many.csv", "csv", json!({"label": "Row", "key": "n"}), text.as_bytes()).await.unwrap();
    let published = app.succeeded(&added.job_id).await.tx_time;
    // Many versions of one id, each too large to share a message.
    let large = |n| record("Large/one", "Large", json!({"n": ROWS + n, "text": "x".repeat(900_000)}));
    put(&app.0, (1..=5).map(large).collect()).await;

    let all = backlog(&app.0, WatchChangesRequest::default()).await;
    assert_eq!(numbers(&all).len() as u64, ROWS + 5);
    assert_eq!(BTreeSet::from_iter(numbers(&all)), BTreeSet::from_iter(1..=ROWS + 5));
    assert!(all.iter().all(|change| prost::Message::encoded_len(change) < 1 << 20));
    let parts =
        Vec::from_iter(all.iter().filter(|change| change.tx_time == published && !change.records.is_empty()));
    assert!(parts.len() > 5 && parts[..parts.len() - 1].iter().all(|part| part.more));
    for (index, change) in all.iter().enumerate().filter(|(_, change)| !change.caught_up) {
        let request =
            WatchChangesRequest { after_position: Some(change.position.clone()), ..Default::default() };
        assert_eq!(
            numbers(&[next(&mut app.0.stream(request).await.unwrap()).await]),
            numbers(&all[index + 1..][..1])
        );
    }
}

#[tokio::test]
async fn a_label_matches_before_or_after_the_change_and_a_time_says_where_to_start() {
    let server = Server::start();
    let client = server.client().await;
    let write = async |label, n: u64, from, until: Option<i64>| {
        let valid_time = Some(time::interval(Some(year(from)), until.map(year)));
        put(&client, vec![RecordInput { valid_time, ..record("Pet/rex", label, json!({"n": n})) }]).await
    };
    write("Dog", 1, 2000, None).await;
    let second = write("Cat", 2, 2010, None).await;
    write("Dog", 3, 2000, Some(2005)).await;
    write("Dog", 4, 2009, None).await;
    write("Dog", 5, 2020, None).await;

    let seen = async |request| numbers(&backlog(&client, request).await);
    assert_eq!(seen(WatchChangesRequest { labels: vec!["Cat".into()], ..Default::default() }).await, [2, 4]);
    assert_eq!(
        seen(WatchChangesRequest { after_tx_time: Some(second), ..Default::default() }).await,
        [3, 4, 5]
    );
    let mut from_now =
        client.watch(WatchChangesRequest { after_tx_time: Some(year(2900) as u64), ..Default::default() });
    assert_eq!(numbers(&[take(&mut from_now).await]), [0; 0]);
    write("Dog", 6, 2020, None).await;
    assert_eq!(numbers(&[take(&mut from_now).await]), [6]);
}

#[tokio::test]
async fn a_watch_sees_its_own_tenant_from_its_first_write_until_its_deletion() {
    let server = Server::start();
    let (own, other) =
        (server.client_for("own", Audience::App).await, server.client_for("other", Audience::App).await);
    let mut watch = own.watch(WatchChangesRequest::default());
    assert!(take(&mut watch).await.caught_up);
    put(&other, vec![record("Pet/rex", "Pet", json!({"n": 1}))]).await;
    let vectors = vec![NamedVector { name: "v".into(), values: vec![0.5, 2.0] }];
    put(&own, vec![RecordInput { vectors: vectors.clone(), ..record("Pet/rex", "Pet", json!({"n": 2})) }])
        .await;
    let change = take(&mut watch).await;
    assert_eq!(change.records[0].vectors, vectors);
    assert_eq!(numbers(std::slice::from_ref(&change)), [2]);

    let from =
        |position: &str| WatchChangesRequest { after_position: Some(position.into()), ..Default::default() };
    assert_eq!(reason(other.stream(from(&change.position)).await), Reason::CursorInvalid);
    assert_eq!(reason(own.stream(from("p?")).await), Reason::CursorInvalid);
    let both = WatchChangesRequest { after_tx_time: Some(1), ..from(&change.position) };
    assert_eq!(reason(own.stream(both).await), Reason::InputInvalid);

    server.cli(&["tenants", "delete", "--tenant", "own", "--confirm"]).success();
    assert_eq!(reason(timeout(PATIENCE, watch.next_message()).await.unwrap()), Reason::HistoryLost);
}

#[tokio::test]
async fn a_stalled_watcher_is_cut_off_and_resumes_with_no_gap() {
    const WRITES: u64 = 40;
    let server = Server::start();
    let (client, operator) = (server.client().await, server.client_for("default", Audience::Operator).await);
    let mut stalled = server.client().await.stream(WatchChangesRequest::default()).await.unwrap();
    for n in 1..=WRITES {
        put(&client, vec![record("Large/one", "Large", json!({"n": n, "text": "x".repeat(500_000)}))]).await;
    }
    let cut_off = async {
        while operator.call(GetStatusRequest {}).await.unwrap().open_watches > 0 {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    timeout(2 * PATIENCE, cut_off).await.unwrap();

    let mut changes = Vec::new();
    let ending = loop {
        match stalled.message().await {
            Ok(change) => changes.push(change.unwrap()),
            Err(status) => break status,
        }
    };
    assert_eq!(ending.code(), tonic::Code::ResourceExhausted);
    // Most of these lay in the client's own window.
    assert!(numbers(&changes).len() < 16, "{} versions were held for it", numbers(&changes).len());
    let after_position = changes.last().map(|last| last.position.clone());
    changes.extend(backlog(&client, WatchChangesRequest { after_position, ..Default::default() }).await);
    assert_eq!(numbers(&changes), Vec::from_iter(1..=WRITES));
}

#[test]
fn the_command_prints_changes_and_outlives_a_restart() {
    let mut server = Server::start();
    let put = |server: &Server, n: u64| {
        let line = json!({"id": "Pet/rex", "labels": ["Pet"], "properties": {"n": n, "name": "\u{1b}[2J"}});
        server.cli_with_input(&["put"], line.to_string().as_bytes()).success()
    };
    put(&server, 1);
    let mut command = server.command(env!("CARGO_BIN_EXE_telha"));
    let mut watcher = command.args(["watch", "Pet", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watcher.stdout.take().unwrap()).lines().take(20);
    let mut changes = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let first = changes.next();
    server.restart();
    put(&server, 2);
    let second = changes.find(|change| change["records"] != json!([]));
    watcher.kill().and_then(|()| watcher.wait()).unwrap();

    let [first, second] = [first, second].map(Option::unwrap);
    assert_eq!([&first, &second].map(|change| &change["records"][0]["properties"]["n"]), [1, 2]);
    let printed = server
        .cli(&["watch", "--no-follow", "--after-position", first["position"].as_str().unwrap()])
        .success();
    assert!(
        printed.lines().count() == 1 && printed.contains(r#""n":2"#) && !printed.contains('\u{1b}'),
        "{printed}"
    );
}
