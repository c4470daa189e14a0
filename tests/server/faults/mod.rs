//! The real server under one mixed workload, while it is killed, loses power, fills its disk or fails to flush.

#![cfg(target_os = "linux")]

mod ledger;
mod workload;

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use telha::contracts::Reason;
use telha::contracts::v1::ListSourcesRequest;
use telha::graph::State;
use telha::store::{Space, Store};

use self::ledger::{Fate, Work};
use self::workload::Workload;
use crate::governing::Tenant;
use crate::harness::Server;
use crate::long::is_long;
use crate::machine::{Disk, preload};
use crate::working::{FORMAT, reason};

/// Then the next store is begun, so that checking stays quick.
const MOST_ROUNDS_PER_STORE: usize = 20;

fn is_committed(fate: Fate) -> bool {
    matches!(fate, Fate::Committed(_))
}

/// What a test has been through, to show that it was not too tame.
#[derive(Debug, Default)]
struct Tally {
    crashes: usize,
    in_stages: usize,
    batches: usize,
    editions: usize,
    migrations: usize,
    erasures: usize,
    worker_jobs: usize,
}

impl Tally {
    /// Kills the server at a random moment of the workload.
    async fn crash(&mut self, server: &mut Server, workload: &Workload) {
        let (tenant, batches) =
            (Tenant::of(server, "default").await, workload.random.borrow_mut().usize(1..50));
        let strike = async {
            workload.wait_for(batches, is_committed).await;
            workload.pause().await;
            let errors = workload.ledger.borrow().errors.clone();
            assert!(errors.is_empty(), "calls failed before the crash: {errors:?}");
            server.kill();
            // Answers that are already on their way count too.
            tokio::time::sleep(Duration::from_millis(5)).await;
        };
        workload.run(&tenant, strike).await;
        workload.ledger.borrow_mut().errors.clear();
        self.crashes += 1;
    }

    /// Runs `telha verify`. On LMDB that is done on a copy, which leaves the server to recover by itself.
    fn verify(&mut self, server: &Server) {
        let Some(copy) = server.copy_of_store() else { return drop(server.offline(&["verify"]).success()) };
        server.cli(&["verify", "--data-dir", copy.path().to_str().unwrap()]).success();
        let store = telha::store::LmdbStore::open(copy.path()).unwrap();
        self.in_stages +=
            usize::from(State::read(&*store.snapshot(Space(1)).unwrap()).unwrap().open_stage.is_some());
    }

    async fn recover(&mut self, server: &mut Server, workload: &Workload) {
        self.verify(server);
        server.restart();
        workload.check(server).await.unwrap_or_else(|fault| panic!("after crash {}: {fault}", self.crashes));
    }

    /// Whether a store has had its rounds, and among the crashes was one in the middle of a staged commit.
    fn has_had(&self, crashes: usize, server: &Server, workload: &Workload) -> bool {
        let has_migrated =
            workload.ledger.borrow().jobs.values().any(|job| matches!(job.work, Work::Migration(_)));
        // On PostgreSQL a dead server's job waits for its lease to run out, so few stages are reached.
        let is_enough = self.in_stages > 0 && has_migrated || !server.is_on_lmdb();
        assert!(self.crashes < crashes + 200, "too tame a run: {self:?}");
        self.crashes >= crashes && is_enough
    }

    async fn finish(&mut self, server: &mut Server, workload: Workload) {
        workload.finish(server).await;
        server.kill();
        Self::default().verify(server);
        let ledger = workload.ledger.into_inner();
        self.batches += ledger.count(is_committed);
        for job in ledger.jobs.values() {
            *match job.work {
                Work::Edition(_) => &mut self.editions,
                Work::Migration(_) => &mut self.migrations,
                Work::Erasure(_) => &mut self.erasures,
                Work::Notes { .. } => &mut self.worker_jobs,
            } += 1;
        }
        println!("{self:?}");
    }
}

#[tokio::test]
async fn kill_9_loses_no_acknowledged_write_and_leaves_none_half_applied() {
    let (rounds, mut tally) = (if is_long() { 500 } else { 6 }, Tally::default());
    while tally.crashes < rounds {
        let mut server = Server::stopped();
        let workload = Workload::begin(&mut server, tally.crashes as u64).await;
        let until = rounds.min(tally.crashes + MOST_ROUNDS_PER_STORE);
        while !tally.has_had(until, &server, &workload) {
            tally.crash(&mut server, &workload).await;
            tally.recover(&mut server, &workload).await;
        }
        tally.finish(&mut server, workload).await;
    }
}

fn move_to(disk: &Disk, server: &Server) {
    fs::create_dir_all(disk.store()).unwrap();
    let _ = fs::remove_file(server.data_dir());
    std::os::unix::fs::symlink(disk.store(), server.data_dir()).unwrap();
}

async fn begin_on(disk: &Disk, seed: u64) -> (Server, Workload) {
    let mut server = Server::stopped_on_lmdb();
    move_to(disk, &server);
    let workload = Workload::begin(&mut server, seed).await;
    (server, workload)
}

#[tokio::test]
async fn power_loss_loses_no_acknowledged_write_or_job_unless_flushing_is_off() {
    if !Disk::is_possible() {
        return;
    }
    let (mut disk, mut tally, mut random) = (Disk::new("200M"), Tally::default(), Rng::with_seed(2));
    let (mut server, workload) = begin_on(&disk, 2).await;
    while !tally.has_had(if is_long() { 50 } else { 4 }, &server, &workload) {
        tally.crash(&mut server, &workload).await;
        disk = disk.without_power((tally.crashes % 2 == 0).then_some(&mut random));
        move_to(&disk, &server);
        tally.recover(&mut server, &workload).await;
    }
    tally.finish(&mut server, workload).await;

    // Were the tree not flushed either, the store might not open at all. A checkpoint may save a round by chance.
    let mut disk = Disk::new("200M");
    let (mut server, workload) = begin_on(&disk, 3).await;
    for _ in 0..5 {
        server.restart_with_flush_fault("skip log- 0");
        tally.crash(&mut server, &workload).await;
        disk = disk.without_power(None);
        move_to(&disk, &server);
        server.restart();
        if let Err(fault) = workload.check(&server).await {
            return assert!(fault.contains(" lost"), "{fault}");
        }
    }
    panic!("this test cannot tell whether the log is flushed");
}

#[track_caller]
fn assert_all_failed_as(workload: &Workload, reason: Reason) {
    let errors = std::mem::take(&mut workload.ledger.borrow_mut().errors);
    let other = errors.iter().find(|error| error.reason() != reason);
    assert!(!errors.is_empty() && other.is_none(), "{other:?}");
}

#[tokio::test]
async fn a_full_disk_refuses_writes_clearly_while_reads_go_on_and_all_resumes_with_the_space() {
    if !Disk::is_possible() {
        return;
    }
    let disk = Disk::new("48M");
    let (mut server, workload) = begin_on(&disk, 4).await;
    let mut noise = vec![0; 3 << 20];
    Rng::with_seed(4).fill(&mut noise);
    for restarts in [false, true] {
        let tenant = Tenant::of(&server, "default").await;
        let fill = async {
            workload.wait_for(10, is_committed).await;
            disk.fill(0);
            let refusal = tenant.app.upload("noise", FORMAT, json!({}), &noise).await.unwrap_err();
            assert_eq!((refusal.reason(), &refusal.to_string()[..]), (Reason::DiskFull, "the disk is full"));
            // A refused write gives back the room that the log had set aside.
            disk.fill(0);
            workload.wait_for(20, |fate| fate == Fate::Refused).await;
        };
        workload.run(&tenant, fill).await;
        assert_all_failed_as(&workload, Reason::DiskFull);
        if restarts {
            server.restart();
        }
        workload.check(&server).await.unwrap();
        let named = ListSourcesRequest { name: "noise".into(), ..Default::default() };
        assert_eq!(tenant.app.0.call(named).await.unwrap().sources, []);
        disk.make_room();
    }
    let tenant = Tenant::of(&server, "default").await;
    workload.run(&tenant, workload.wait_for(20, is_committed)).await;
    tenant.app.upload("noise", FORMAT, json!({}), &noise).await.unwrap();
    Tally::default().finish(&mut server, workload).await;
}

#[tokio::test]
async fn after_a_failed_flush_nothing_is_acknowledged_and_reads_go_on_until_a_restart() {
    let mut server = Server::stopped_on_lmdb();
    let workload = Workload::begin(&mut server, 5).await;
    server.restart_with_flush_fault("fail log- 60");
    let tenant = Tenant::of(&server, "default").await;
    workload.run(&tenant, workload.wait_for(20, |fate| fate == Fate::Unknown)).await;
    assert_all_failed_as(&workload, Reason::StoreUnavailable);
    let refusal = tenant.create("Late/late", json!({})).await.unwrap_err();
    assert!(refusal.to_string().contains("writing to the disk failed"), "{refusal}");
    assert_eq!(reason(tenant.app.upload("late", FORMAT, json!({}), b"late").await), Reason::StoreUnavailable);
    assert_eq!(server.cli(&["status"]).code, 7);
    workload.check(&server).await.unwrap();

    assert!(!server.stop().await.success());
    server.restart();
    Tally::default().finish(&mut server, workload).await;
}

impl Server {
    /// See `flush_faults.c`. Later starts are without it.
    pub fn restart_with_flush_fault(&mut self, fault: &str) {
        let (mut command, library) =
            (self.command(crate::harness::binary()), preload("flush_faults", &self.path("")));
        self.restart_as(command.arg("serve").env("LD_PRELOAD", library).env("FLUSH_FAULT", fault));
    }
}
