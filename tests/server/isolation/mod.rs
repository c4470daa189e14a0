//! Random calls over every surface find no byte of one tenant in another's answers.
//!
//! All tenants use the same ids, labels, names and keys, and each puts a marker of its own in all that
//! it writes. They also try the ids and cursors that the others were given. `TELHA_TEST_LONG=1` makes
//! more calls, from more seeds.

mod calls;
mod protobuf;
mod values;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use fastrand::Rng;
use regex::bytes::Regex;
use serde_json::Value;
use telha::backup;
use telha::contracts::Audience;
use telha::contracts::token::names_tenant;

use self::calls::{Answer, Call, Surfaces};
use self::values::{Actor, Values};
use crate::embeddings;
use crate::harness::Server;
use crate::long::rounds;

/// Two of them share an organization, and two a tenant id.
const TENANTS: [[&str; 2]; 4] =
    [["namezero", "both"], ["nameone", "both"], ["both", "nametwo"], ["both", "namethree"]];
const MARKERS: [&str; 4] = ["qzxalpha", "qzxbravo", "qzxdelta", "qzxhotel"];
/// It makes the opening calls, and then only has its data read.
const BYSTANDER: usize = 3;

/// Something of every kind.
const OPENING: [&str; 14] = [
    "SetPolicy",
    "CreateIndex",
    "CreateRecords",
    "BatchWrite",
    "Ingest",
    "RunConnector",
    "CreateIndex",
    "BatchWrite",
    "Ingest",
    "SetPolicy",
    "CreateIndex",
    "BatchWrite",
    "Ingest",
    "CreateRecords",
];
/// They need a settings file, and take nothing of any tenant.
const NEED_NOT_SUCCEED: [&str; 1] = ["ImportConfiguration"];

/// The id of a job, a source or a question.
static NUMBERED_ID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9a-f]{8}-0000-800[12]-8[0-9a-f]{3}-[0-9a-f]{12}").unwrap());

struct Run {
    surfaces: Surfaces,
    actors: Vec<Actor>,
    random: Rng,
    /// The calls that have given an answer, and those that were tried with another tenant's id or cursor.
    answered: BTreeSet<String>,
    borrowed_count: usize,
    /// Each with its call's name.
    leaks: Vec<(String, String)>,
}

fn start() -> Server {
    let mut server = Server::stopped();
    embeddings::provide(&mut server);
    server.set("TELHA_HTTP_ADDR", "127.0.0.1:0");
    server.set("TELHA_MCP_ALLOW_WRITES", "true");
    server.set("TELHA_JOBS_RETRY_BACKOFF", "10ms");
    server.set("TELHA_GRPC_TOKEN_TTL", "3600s");
    server.restart();
    server
}

impl Run {
    async fn open(server: &Server, tenants: [[&'static str; 2]; 4], seed: u64) -> Self {
        let actors =
            tenants.into_iter().zip(MARKERS).map(|(tenant, marker)| Actor::new(tenant, marker)).collect();
        let (surfaces, random) = (Surfaces::of(server).await, Rng::with_seed(seed));
        let mut run = Self {
            surfaces,
            actors,
            random,
            answered: BTreeSet::new(),
            borrowed_count: 0,
            leaks: Vec::new(),
        };
        for name in OPENING {
            for actor in 0..tenants.len() {
                let call = run.surfaces.calls.iter().find(|call| call.name == name).unwrap().clone();
                run.make(&call, actor, call.audiences[0]).await;
            }
        }
        run
    }

    async fn step(&mut self, among: impl Fn(&Call) -> bool) {
        let calls = Vec::from_iter(self.surfaces.calls.iter().filter(|call| among(call)));
        let call = calls[self.random.usize(..calls.len())].clone();
        let audiences = if self.random.u8(..10) == 0 { &Audience::ALL[..] } else { &call.audiences[..] };
        let (actor, audience) =
            (self.random.usize(..BYSTANDER), audiences[self.random.usize(..audiences.len())]);
        self.make(&call, actor, audience).await;
    }

    async fn make(&mut self, call: &Call, actor: usize, audience: Audience) {
        let mut values = Values::new(&mut self.random, &self.actors, actor, audience, &call.name);
        let answer = self.surfaces.make(call, &mut values).await;
        let Values { borrowed, topic, .. } = values;
        let context = format!("{} as {audience:?} of {actor}, with {}", call.name, answer.request);
        let reason = answer.refusal.as_deref();
        assert_ne!(reason, Some("internal"), "{context}");
        if !call.audiences.contains(&audience) {
            assert!(matches!(reason, Some("audience_wrong" | "scope_violation")), "{context}: {reason:?}");
        }
        if reason.is_none() && !answer.messages.is_empty() {
            self.answered.insert(call.name.clone());
        }
        self.borrowed_count += usize::from(!borrowed.is_empty());

        let mut leaks = self.judge(call, actor, audience, &answer, &borrowed);
        // A heartbeat answers by leaving the job out, which `judge` has seen to.
        let is_taken = reason.is_none() && call.name != "Heartbeat";
        leaks.extend(
            borrowed
                .iter()
                .filter(|id| is_taken && NUMBERED_ID.is_match(id.as_bytes()))
                .map(|id| format!("{id} was taken")),
        );
        self.leaks.extend(leaks.into_iter().map(|leak| (call.name.clone(), format!("{leak}: {context}"))));
        for (_, message) in &answer.messages {
            if let Some(owner) = self.owner(call, actor, audience, message).filter(|_| reason.is_none()) {
                self.actors[owner].learn(message, &topic, audience);
            }
        }
    }

    /// Whose data a message may hold. Workers and operators serve all tenants, but one at a time.
    fn owner(&self, call: &Call, actor: usize, audience: Audience, message: &Value) -> Option<usize> {
        match audience {
            Audience::Worker | Audience::Clarify if call.name == "PollJobs" => {
                let named = [&message["tenantId"], &message["organizationId"]];
                self.actors.iter().position(|other| named == other.tenant)
            }
            Audience::Operator if !call.keys().iter().any(|key| key == "tenantId" || key == "jobId") => None,
            _ => Some(actor),
        }
    }

    fn judge(
        &self,
        call: &Call,
        actor: usize,
        audience: Audience,
        answer: &Answer,
        borrowed: &[String],
    ) -> Vec<String> {
        let mut parts = Vec::from_iter(
            answer
                .messages
                .iter()
                .map(|(bytes, message)| (bytes.clone(), self.owner(call, actor, audience, message))),
        );
        if call.name == "Backup" && answer.refusal.is_none() {
            parts = vec![(unpacked(&answer.messages), Some(actor))];
        }
        parts.push((answer.metadata.clone(), Some(actor)));
        let mut leaks = Vec::new();
        for (bytes, owner) in parts {
            // An error may quote what it was given.
            let quoted = borrowed.iter().filter(|_| answer.refusal.is_some());
            let bytes = quoted.fold(bytes, |bytes, given| without(&bytes, given));
            let readable = readable(&bytes);
            for (_, other) in self.actors.iter().enumerate().filter(|(other, _)| Some(*other) != owner) {
                let names = other
                    .tenant
                    .into_iter()
                    .filter(|name| owner.is_some_and(|owner| !self.actors[owner].tenant.contains(name)));
                let ids = NUMBERED_ID.find_iter(&bytes).map(|id| str::from_utf8(id.as_bytes()).unwrap());
                let ids = ids.filter(|id| owner.is_some() && other.knows(id));
                let found = names
                    .filter(|name| *name != "both")
                    .chain([other.marker])
                    .filter(|text| readable.contains(text));
                leaks.extend(found.chain(ids).map(|text| format!("{text} is in the answer")));
            }
        }
        leaks
    }
}

fn without(bytes: &[u8], text: &str) -> Vec<u8> {
    String::from_utf8_lossy(bytes).replace(text, "").into_bytes()
}

/// In lower case, followed by all that can be read as base64, such as cursors and a job's content.
fn readable(bytes: &[u8]) -> String {
    let words = bytes
        .split(|byte| !byte.is_ascii_alphanumeric() && !b"+/-_".contains(byte))
        .filter(|word| word.len() > 10);
    // A field's length may pass for the first letters.
    let starts = words.flat_map(|word| (0..4).map(|start| &word[start..][..(word.len() - start) / 4 * 4]));
    let decoded =
        starts.filter_map(|word| STANDARD_NO_PAD.decode(word).or_else(|_| URL_SAFE_NO_PAD.decode(word)).ok());
    String::from_utf8_lossy(&Vec::from_iter(bytes.iter().copied().chain(decoded.flatten())))
        .to_ascii_lowercase()
}

/// The keys and values in the messages of a backup.
fn unpacked(messages: &[(Vec<u8>, Value)]) -> Vec<u8> {
    let pieces = messages.iter().map(|(bytes, _)| prost::Message::decode(&bytes[..]).unwrap());
    let file = Vec::from_iter(pieces.flat_map(|piece: telha::contracts::v1::BackupResponse| piece.content));
    let (mut reader, mut entries) = (backup::Reader::open(&file[..]).unwrap().0, Vec::new());
    while let Some(item) = reader.next_item().unwrap() {
        if let backup::Item::Entries(batch) = item {
            batch
                .entries()
                .map(Result::unwrap)
                .for_each(|(key, value)| entries.extend([key, b" ", value, b" "].concat()));
        }
    }
    entries
}

/// All that the bystander holds, once its jobs have ended.
async fn holdings(server: &Server) -> Vec<String> {
    let [tenant, org] = TENANTS[BYSTANDER];
    let run = |arguments: &[&str]| {
        server.cli(&[&["--json", "--tenant", tenant, "--org", org], arguments].concat()).success()
    };
    let is_settled =
        |job: &str| job.contains("sync:") || !(job.contains(r#""queued""#) || job.contains(r#""leased""#));
    let is_idle = || {
        run(&["jobs"]).lines().all(is_settled)
            && !run(&["schema", "index", "list"]).contains(r#""ready":false"#)
    };
    crate::harness::eventually("the bystander's jobs", || is_idle().then_some(())).await;
    let listings: [&[&str]; 6] = [
        &["watch", "--no-follow"],
        &["jobs"],
        &["sources"],
        &["schema", "index", "list"],
        &["schema", "policy", "list"],
        &["schema", "usage"],
    ];
    listings.map(run).into()
}

#[tokio::test]
async fn no_call_shows_or_changes_another_tenant() {
    for seed in 0..rounds(1, 3) as u64 {
        let server = start();
        let mut run = Run::open(&server, TENANTS, seed).await;
        let before = holdings(&server).await;
        for _ in 0..rounds(700, 4_000) {
            run.step(|_| true).await;
        }
        // Some calls succeed only after others, so chance may have left a few out.
        let mut left = BTreeSet::from_iter(run.surfaces.calls.iter().map(|call| call.name.clone()));
        for attempt in 0.. {
            left.retain(|name| !run.answered.contains(name) && !NEED_NOT_SUCCEED.contains(&&**name));
            if left.is_empty() {
                println!(
                    "seed {seed}: {} calls answered, after {attempt} more attempts; {} borrowed",
                    run.answered.len(),
                    run.borrowed_count
                );
                break;
            }
            assert!(attempt < 2_000, "give these calls values with which they can succeed: {left:?}");
            run.step(|call| left.contains(&call.name)).await;
            run.step(|call| {
                [
                    "REST listCommits",
                    "Ingest",
                    "PollJobs",
                    "SubmitIngestionResult",
                    "RunConnector",
                    "CancelJob",
                ]
                .contains(&&*call.name)
            })
            .await;
        }
        assert!(run.leaks.is_empty(), "seed {seed}: {:#?}", &run.leaks[..run.leaks.len().min(5)]);
        assert!(run.borrowed_count > 30, "{}", run.borrowed_count);
        assert!(before[0].contains(MARKERS[BYSTANDER]));
        assert_eq!(holdings(&server).await, before, "seed {seed}");
        assert!(!server.log().contains("ERROR"), "seed {seed}");
    }
}

/// The control: when all are in truth one tenant, each kind of leak is noticed on each surface.
#[tokio::test]
async fn tenants_that_share_their_data_are_caught() {
    let server = start();
    let mut run = Run::open(&server, [TENANTS[0]; 4], 0).await;
    for (name, leak) in [
        ("Query", "qzx"),
        ("WatchChanges", "qzx"),
        ("Backup", "qzx"),
        ("REST query", "qzx"),
        ("MCP query", "qzx"),
        ("ListJobs", "0000"),
        ("GetJob", "was taken"),
    ] {
        let is_caught = |run: &Run| {
            run.leaks
                .iter()
                .any(|(call, found)| call == name && found.split(':').next().unwrap().contains(leak))
        };
        for attempt in 0.. {
            assert!(attempt < 200, "{name} was never caught");
            run.step(|call| call.name == name).await;
            if is_caught(&run) {
                break;
            }
        }
    }
    assert!(
        readable(format!("x{}", URL_SAFE_NO_PAD.encode("a QZXalpha cursor")).as_bytes()).contains(MARKERS[0])
    );
}

#[tokio::test]
async fn a_call_that_is_refused_brings_no_tenant_into_being() {
    let server = start();
    let mut run = Run::open(&server, TENANTS, 0).await;
    let mut refused = Vec::new();
    for (number, call) in
        run.surfaces.calls.clone().iter().cycle().take(3 * run.surfaces.calls.len()).enumerate()
    {
        let Some(&audience) = call.audiences.iter().find(|audience| names_tenant(**audience)) else {
            continue;
        };
        run.actors[0].tenant[0] = format!("new{number}").leak();
        let mut values = Values::new(&mut run.random, &run.actors, 0, audience, &call.name);
        let refusal = run.surfaces.make(call, &mut values).await.refusal;
        refused.extend(refusal.map(|_| (format!(r#""new{number}""#), call.name.clone())));
    }
    let listed = server.cli(&["--json", "tenants"]).success();
    assert!(listed.contains(r#""new"#) && refused.iter().any(|(_, name)| name == "DropIndex"));
    refused.retain(|(tenant_id, _)| listed.contains(tenant_id));
    assert_eq!(refused, []);
}
