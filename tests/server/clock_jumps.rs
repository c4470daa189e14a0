//! A server whose wall clock jumps forwards and back, while it runs and while it is down.

#![cfg(target_os = "linux")]

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde_json::json;
use telha::Result;
use telha::clock::Clock;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason, Rpc, call, headers};
use tonic::Request;
use tonic::client::Grpc;
use tonic::transport::Channel;

use crate::churn::record;
use crate::governing::bytes;
use crate::harness::{Server, WORKER_ID, eventually, identity};
use crate::machine::preload;
use crate::searching::until;
use crate::wire;
use crate::working::{App, PATIENCE, next, note, parsed, reason, result};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;

impl Server {
    /// Puts the clock ahead of the true one. The first call must come before the start.
    pub fn skew_clock(&mut self, seconds: i64) {
        let path = self.path("skew");
        if !path.exists() {
            self.set("LD_PRELOAD", preload("clock_skew", &self.path("")).to_str().unwrap());
            self.set("CLOCK_SKEW_FILE", path.to_str().unwrap());
        }
        let file = File::options().write(true).create(true).truncate(false).open(path).unwrap();
        file.write_all_at(&seconds.to_ne_bytes(), 0).unwrap();
    }
}

/// A server, and a caller whose clock agrees with it.
struct Scene {
    server: Server,
    skew_seconds: i64,
}

impl Scene {
    fn start(settings: &[(&str, &str)]) -> Self {
        let mut server = Server::stopped();
        settings.iter().for_each(|(name, value)| server.set(name, value));
        server.skew_clock(0);
        server.restart();
        Self { server, skew_seconds: 0 }
    }

    fn jump(&mut self, seconds: i64, while_down: bool) {
        if while_down {
            self.server.kill();
        }
        self.skew_seconds += seconds;
        self.server.skew_clock(self.skew_seconds);
        if while_down {
            self.server.restart();
        }
    }

    fn now_seconds(&self) -> u64 {
        Clock::system().now_seconds().strict_add_signed(self.skew_seconds)
    }

    async fn prepare<R: Rpc>(
        &self,
        request: R,
        audience: Audience,
        signed_seconds: u64,
    ) -> (Grpc<Channel>, Request<R>) {
        let token = identity("default", audience).sign(&self.server.key(), signed_seconds);
        let mut request = Request::new(request);
        request.metadata_mut().insert(headers::TOKEN, token.parse().unwrap());
        request.set_timeout(PATIENCE);
        (Grpc::new(wire::connect(&self.server.addresses()[0]).await), request)
    }

    async fn call_signed<R: Rpc>(&self, request: R, audience: Audience, seconds: u64) -> Result<R::Response> {
        let (mut grpc, request) = self.prepare(request, audience, seconds).await;
        Ok(call::unary(&mut grpc, request).await?.into_inner())
    }

    async fn call<R: Rpc>(&self, request: R) -> Result<R::Response> {
        self.call_signed(request, Audience::App, self.now_seconds()).await
    }

    async fn lease(&self) -> JobPayload {
        let poll = PollJobsRequest { worker_id: WORKER_ID.into(), max_in_flight: 1, ..Default::default() };
        let (mut grpc, request) = self.prepare(poll, Audience::Worker, self.now_seconds()).await;
        next(&mut call::server_streaming(&mut grpc, request).await.unwrap().into_inner()).await
    }

    async fn submit(&self, job: &JobPayload) -> Result<SubmitResponse> {
        self.call_signed(result(job, &json!({"nodes": [note("a")]})), Audience::Worker, self.now_seconds())
            .await
    }

    async fn job(&self, job_id: &str) -> Job {
        self.call(GetJobRequest { job_id: job_id.into() }).await.unwrap().job.unwrap()
    }

    /// Goes back half a day, and waits until the server has seen to its jobs.
    async fn go_back(&mut self, while_down: bool) {
        let notices = |server: &Server| server.log().matches("the clock has gone back").count();
        let before = notices(&self.server);
        self.jump(-12 * HOUR, while_down);
        eventually("the server to notice", || (notices(&self.server) > before).then_some(())).await;
    }
}

#[tokio::test]
async fn transaction_times_rise_reads_see_every_write_and_retries_stay_safe_whatever_the_clock_does() {
    let mut scene = Scene::start(&[]);
    let write = |n: usize| CreateRecordsRequest {
        records: vec![record("Pet/rex", "Pet", json!({"n": n}))],
        idempotency_key: n.to_string(),
        ..Default::default()
    };
    let read = async |scene: &Scene, mut query: serde_json::Value| {
        query["find"] = "Pet".into();
        let page = scene.call(QueryRequest { query_json: bytes(query) }).await.unwrap();
        parsed(&page.records[0].properties_json)["n"].clone()
    };
    let mut times = vec![scene.call(write(0)).await.unwrap().tx_time];
    let jumps = [false, true]
        .map(|while_down| [-HOUR, 9 * HOUR, -13 * HOUR, 13 * HOUR].map(|jump| (jump, while_down)));
    for (last, (jump, while_down)) in jumps.into_iter().flatten().enumerate() {
        let signed_before = scene.now_seconds();
        scene.jump(jump, while_down);
        let old_token = scene.call_signed(write(last), Audience::App, signed_before).await;
        assert_eq!(reason(old_token), Reason::TokenExpired);
        assert_eq!(read(&scene, json!({})).await, last);

        times.push(scene.call(write(last + 1)).await.unwrap().tx_time);
        assert!(times[last + 1] > times[last] && times[last + 1] / 1_000_000 + 60 >= scene.now_seconds());
        for (n, tx_time) in times.iter().enumerate() {
            assert_eq!(scene.call(write(n)).await.unwrap().tx_time, *tx_time, "a retry was applied again");
            assert_eq!(read(&scene, json!({"atTxTime": tx_time})).await, n);
        }
        assert_eq!(read(&scene, json!({})).await, last + 1);
    }
    assert!(times[2] - times[1] > 7 * HOUR as u64 * 1_000_000, "the server's clock did not jump");
}

#[tokio::test]
async fn a_jump_forwards_ends_a_lease_and_a_jump_back_prolongs_neither_a_lease_nor_a_pause() {
    let mut scene = Scene::start(&[("TELHA_JOBS_LEASE", "1h"), ("TELHA_JOBS_RETRY_BACKOFF", "5m")]);
    let job_id = App::of(&scene.server, "default").await.ingest("notes", "text").await.job_id;
    let mut lease = scene.lease().await;
    for (attempts, while_down) in [(1, false), (2, true)] {
        scene.go_back(while_down).await;
        assert_eq!(scene.job(&job_id).await.state(), JobState::Leased);
        scene.jump(HOUR + MINUTE, false);
        assert_eq!(reason(scene.submit(&lease).await), Reason::LeaseConflict);
        until("the lease to expire", async || scene.job(&job_id).await.attempts == attempts).await;

        scene.go_back(while_down).await;
        scene.jump(11 * MINUTE, false);
        let old = std::mem::replace(&mut lease, scene.lease().await);
        assert_eq!(reason(scene.submit(&old).await), Reason::LeaseConflict);
    }
    scene.go_back(false).await;
    scene.submit(&lease).await.unwrap();
    assert_eq!(scene.job(&job_id).await.state(), JobState::Succeeded);
}
