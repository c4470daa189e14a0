//! One queue under two servers on PostgreSQL.

use serde_json::{Value, json};

use crate::harness::Server;
use crate::postgres::Schema;
use crate::working::*;

fn two_servers(schema: &Schema) -> [Server; 2] {
    let key = "07".repeat(32);
    [(); 2].map(|()| {
        let mut server = Server::stopped_on_lmdb();
        std::fs::create_dir_all(server.data_dir()).unwrap();
        std::fs::write(server.data_dir().join("token.key"), &key).unwrap();
        server.set("TELHA_GRPC_TOKEN_KEY", &key);
        server.set("TELHA_STORE_POSTGRES_URL", &schema.url);
        server.restart();
        server
    })
}

#[tokio::test]
async fn leases_and_chains_work_on_whichever_server_is_asked() {
    let Some(schema) = Schema::fresh() else { return };
    let servers = two_servers(&schema);
    let (app, workers) = (
        App::of(&servers[0], "default").await,
        [Worker::of(&servers[0]).await, Worker::of(&servers[1]).await],
    );
    let mut stream = workers[1].poll(&[], 1).await;
    for name in ["a", "b"] {
        app.ingest(name, "").await;
    }
    // The second job comes only once the stream's server has learnt that the other took the first.
    for _ in 0..2 {
        let job = next(&mut stream).await;
        assert_eq!(workers[0].heartbeat(&job).await.extended.len(), 1);
        for seq in 0..5 {
            let twin = json!({"seq": seq, "partial": seq < 4, "nodes": [{"labels": ["Twin"]}]});
            let reply = workers[seq % 2].submit(&job, &twin).await.unwrap();
            assert_eq!(workers[1 - seq % 2].submit(&job, &twin).await.unwrap(), reply);
        }
    }
    assert_eq!(app.records(json!({"find": "Twin"})).await.unwrap().len(), 10);
}

#[tokio::test]
async fn a_publication_is_taken_over_when_its_server_dies() {
    let Some(schema) = Schema::fresh() else { return };
    let [mut doomed, mut heir] = two_servers(&schema);
    heir.kill();
    let (app, worker) = (App::of(&doomed, "default").await, Worker::of(&doomed).await);
    app.ingest("a", "").await;
    let job = worker.lease().await;
    for seq in 0..4 {
        let nodes: Value = (0..5000).map(|row| note(&format!("{seq}-{row}"))).collect();
        worker.submit(&job, &json!({"seq": seq, "partial": true, "nodes": nodes})).await.unwrap();
    }
    let last = json!({"seq": 4});
    tokio::select! {
        _ = worker.submit(&job, &last) => panic!("it was published before the server could be killed"),
        _ = app.job_when(&job.job_id, |job| job.publishing) => doomed.kill(),
    }
    heir.restart();
    let app = App::of(&heir, "default").await;
    let done = app.succeeded(&job.job_id).await;
    assert_eq!(
        (done.attempts, &parsed(&done.stats_json)["added"], app.notes().await.len()),
        (0, &json!(20_000), 20_000)
    );
}
