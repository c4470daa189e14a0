//! Concurrent calls take effect one at a time, each between its start and its answer, on any server.
//!
//! The checker knows only what callers saw and when. It takes no transaction time on trust.

#![cfg(target_os = "linux")]

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;
use telha::client::Client;
use telha::contracts::Reason;
use telha::contracts::v1::*;

use crate::churn::{put, record};
use crate::governing::bytes;
use crate::harness::Server;
use crate::long::is_long;
use crate::postgres::Schema;
use crate::several_servers::start_servers;
use crate::working::{PATIENCE, parsed};

const REGISTERS: usize = 3;
const CALLERS: usize = 6;

/// No value is written twice.
type Registers = [u64; REGISTERS];

#[derive(Clone, Copy, Debug)]
enum Effect {
    Read(Registers),
    /// One value, to two registers in one call.
    Write([usize; 2], u64),
    Swap {
        register: usize,
        expected: u64,
        value: u64,
        has_swapped: bool,
    },
}

impl Effect {
    /// What one machine that takes one call at a time would then hold, if it could have answered so.
    fn apply(self, mut registers: Registers) -> Option<Registers> {
        match self {
            Self::Read(seen) if seen != registers => return None,
            Self::Swap { register, expected, has_swapped, .. }
                if has_swapped != (registers[register] == expected) =>
            {
                return None;
            }
            Self::Write(targets, value) => targets.into_iter().for_each(|target| registers[target] = value),
            Self::Swap { register, value, has_swapped: true, .. } => registers[register] = value,
            Self::Read(_) | Self::Swap { .. } => {}
        }
        Some(registers)
    }
}

struct Call {
    began: Instant,
    ended: Instant,
    effect: Effect,
}

/// Wing and Gong's search for an order, which visits no state twice. A caller's own calls never overlap.
fn is_linearizable(callers: &[Vec<Call>]) -> bool {
    let (mut open, mut seen) = (vec![([0; CALLERS], Registers::default())], HashSet::new());
    while let Some((done, registers)) = open.pop() {
        let next = || {
            callers.iter().enumerate().filter_map(|(caller, calls)| Some((caller, calls.get(done[caller])?)))
        };
        let Some(first_end) = next().map(|(_, call)| call.ended).min() else { return true };
        for (caller, call) in next().filter(|(_, call)| call.began <= first_end) {
            let mut done = done;
            done[caller] += 1;
            open.extend(
                call.effect.apply(registers).map(|after| (done, after)).filter(|state| seen.insert(*state)),
            );
        }
    }
    false
}

/// A fault put between the callers and the server, for the checker to find.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    /// Reads get the snapshot of their caller's last write, as from a replica that lags.
    StaleReads,
    /// A swap's condition is dropped, as by a store that does not lock.
    LostUpdates,
}

fn id(register: usize) -> String {
    format!("Register/{register}")
}

fn holding(register: usize, value: u64) -> RecordInput {
    record(&id(register), "Register", json!({"value": value}))
}

struct Caller<'a> {
    clients: &'a [Client],
    random: Rng,
    bug: Option<Bug>,
    /// Each register as last read, with its `last_tx_time`.
    known: [(u64, u64); REGISTERS],
    last_write: u64,
}

impl Caller<'_> {
    /// Asks any server, until one gives a definite answer.
    async fn insist<R: telha::contracts::Rpc + Clone>(&mut self, request: R) -> telha::Result<R::Response> {
        let began = Instant::now();
        loop {
            match self.clients[self.random.usize(..self.clients.len())].call(request.clone()).await {
                Err(error) if error.reason() == Reason::StoreUnavailable && began.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                answer => return answer,
            }
        }
    }

    async fn call(&mut self, value: u64) -> Call {
        let (began, register) = (Instant::now(), self.random.usize(..REGISTERS));
        let mut batch = BatchWriteRequest { idempotency_key: value.to_string(), ..Default::default() };
        let effect = match self.random.u8(..5) {
            0 => {
                let targets = [register, (register + 1) % REGISTERS];
                batch.records = targets.map(|target| holding(target, value)).into();
                self.last_write = self.insist(batch).await.unwrap().tx_time;
                Effect::Write(targets, value)
            }
            1 | 2 => {
                let (expected, tx_time) = self.known[register];
                batch.updates.push(UpdateRecordRequest {
                    id: id(register),
                    properties_json: bytes(json!({"value": value})),
                    patch: true,
                    expected_tx_time: (self.bug != Some(Bug::LostUpdates)).then_some(tx_time),
                    ..Default::default()
                });
                let answer = self.insist(batch).await;
                let has_swapped = answer.is_ok();
                match answer {
                    Ok(reply) => self.last_write = reply.tx_time,
                    Err(error) => assert_eq!(error.reason(), Reason::VersionConflict, "{error}"),
                }
                Effect::Swap { register, expected, value, has_swapped }
            }
            _ => {
                let mut query = json!({"find": "Register"});
                if self.bug == Some(Bug::StaleReads) {
                    query["atTxTime"] = self.last_write.into();
                }
                let records = self.insist(QueryRequest { query_json: bytes(query) }).await.unwrap().records;
                let value =
                    |record: &RecordVersion| parsed(&record.properties_json)["value"].as_u64().unwrap();
                self.known =
                    std::array::from_fn(|index| (value(&records[index]), records[index].last_tx_time));
                Effect::Read(self.known.map(|(value, _)| value))
            }
        };
        Call { began, ended: Instant::now(), effect }
    }
}

/// Each caller's calls, on a tenant of their own. The first server is killed when half are done.
async fn history(servers: &mut [Server], calls: usize, bug: Option<Bug>) -> Vec<Vec<Call>> {
    let tenant = format!("{bug:?}").replace(['(', ')'], "");
    let clients =
        join_all(servers.iter().map(|server| server.client_for(&tenant, telha::contracts::Audience::App)))
            .await;
    let created = put(&clients[0], (0..REGISTERS).map(|register| holding(register, 0)).collect()).await;
    let begun = Cell::new(0);
    let callers = (0..CALLERS as u64).map(async |seed| {
        let (random, known) = (Rng::with_seed(seed), [(0, created); REGISTERS]);
        let (mut caller, mut own) =
            (Caller { clients: &clients, random, bug, known, last_write: created }, Vec::new());
        while begun.get() < calls {
            own.push(caller.call(begun.replace(begun.get() + 1) as u64 + 1).await);
        }
        own
    });
    let crash = async {
        while begun.get() < calls / 2 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        if bug.is_none() {
            servers[0].restart();
        }
    };
    tokio::join!(join_all(callers), crash).0
}

async fn check(servers: &mut [Server]) {
    let callers = history(servers, if is_long() { 50_000 } else { 900 }, None).await;
    assert!(is_linearizable(&callers));
    for outcome in [true, false] {
        let is_counted =
            |call: &&Call| matches!(call.effect, Effect::Swap { has_swapped, .. } if has_swapped == outcome);
        assert!(callers.iter().flatten().filter(is_counted).count() > 5, "too tame a run");
    }
    for bug in [Bug::StaleReads, Bug::LostUpdates] {
        assert!(!is_linearizable(&history(servers, 150, Some(bug)).await), "the checker missed {bug:?}");
    }
}

#[tokio::test]
async fn calls_on_lmdb_are_linearizable_and_planted_bugs_are_caught() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    check(&mut [server]).await;
}

#[tokio::test]
async fn calls_on_three_servers_with_different_clocks_are_linearizable_and_planted_bugs_are_caught() {
    let Some(schema) = Schema::fresh() else { return };
    check(&mut start_servers(&schema.url)).await;
}
