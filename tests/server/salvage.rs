//! `telha salvage`: a store with holes becomes a consistent one, and all that it lacks is listed.
//!
//! Most of these knock ranges of keys out of a store that has every kind, and mend it in this process, so that each
//! kind gets its turn. The last ones damage the file itself, and run the command.

#![cfg(target_os = "linux")]

mod contents;

use std::fs;
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};

use serde_json::{Value, json};
use telha::clock::Clock;
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::tag;
use telha::operations::mend;
use telha::store::{Gap, LmdbStore, Scan, Space, Store, StoreError, every_entry};

use self::contents::Contents;
use crate::changes::backlog;
use crate::editions::{Table, load, text};
use crate::governing::{Tenant, bytes};
use crate::harness::Server;
use crate::long::{is_long, rounds};
use crate::migrations::rename_age;
use crate::old_stores::{self, STORE_FORMAT, kinds_of_key, rows_file};
use crate::searching::{self, item, with};
use crate::working::{App, parsed, reason};

const SPACES: [Space; 3] = [Space::SERVER, Space(1), Space(2)];

/// The kinds of key that can be made again from the others.
const DERIVED: &str = "FORMAT_VERSION UPGRADE_STEPS TENANT TENANT_NAME NEXT_SPACE EVENT_EXTENT OWNER ID SEGMENT \
    ADJACENCY MEMBER LOG BOUNDARY STAGE STAGE_CHUNK INDEX_ENTRY UNSWEPT REASON_MENTION JOB_LAST_NUMBER JOB_READY \
    JOB_LEASED JOB_FAILED JOB_LANE JOB_HINT STAGE_OWNER SOURCE_NAME SOURCE_LAST_NUMBER SCRATCH \
    CLARIFICATION_LAST_POSITION SOURCE_SLOTS LEAD VECTOR_NAME VECTOR_HOLDER EMBEDDED EMBED_JOB SAVED_INDEX \
    SAVED_INDEX_PART SEARCH_ERASURES";
const PRIMARY: &str = "EVENT RESTORING STATE LABEL RECORD_HEAD RELATIONSHIP_HEAD BODY ARCHIVE IDEMPOTENCY ERASED \
    POLICY MIGRATION_FAILURE CLOCK_REPAIR JOB SOURCE SOURCE_VERSION BLOB LETTER_SET CLARIFICATION CLARIFICATION_CHANGE VECTOR";

fn tags(names: &str) -> impl Iterator<Item = (&str, u8)> {
    names.split_whitespace().map(|name| (name, kinds_of_key().find(|kind| kind.0 == name).unwrap().1))
}

/// A stopped server whose store has every kind of key, in today's format.
struct Original {
    server: Server,
    contents: Contents,
}

impl Original {
    fn new() -> Self {
        let server = old_stores::unpack(STORE_FORMAT);
        server.offline(&["verify"]).success();
        Self { contents: Contents::of(&server.data_dir()), server }
    }

    fn copy(&self) -> Server {
        let copy = Server::stopped_on_lmdb();
        fs::rename(self.server.copy_of_store().unwrap().keep(), copy.data_dir()).unwrap();
        copy
    }

    /// Mends a copy from which `choose` has taken some keys, and checks it. Gives it, its losses, and how many of
    /// its ids have changed.
    fn knock_out(
        &self,
        context: &str,
        choose: impl FnOnce(&dyn Store) -> Vec<Gap>,
    ) -> (Server, Vec<Value>, usize) {
        let server = self.copy();
        let losses = knock_out(&server, choose);
        let verdict = server.offline(&["verify"]);
        assert!(verdict.code == 0, "{context}: {verdict:?}");
        let changed = self.contents.check_salvaged(&Contents::of(&server.data_dir()), &losses, context);
        (server, losses, changed)
    }
}

fn knock_out(server: &Server, choose: impl FnOnce(&dyn Store) -> Vec<Gap>) -> Vec<Value> {
    let directory = server.data_dir();
    tokio::task::block_in_place(|| {
        let store: &dyn Store = &LmdbStore::open(&directory).unwrap();
        let gaps = choose(store);
        for Gap { space, start, end } in gaps.clone() {
            let delete = store.write(space, move |transaction| {
                for first in start[0]..=end[0] {
                    for entry in transaction.base().scan(Scan::range(start.clone().max(vec![first]), &end)) {
                        transaction.delete(&entry?.0);
                    }
                }
                Ok::<_, StoreError>(())
            });
            delete.wait().unwrap();
        }
        let mut losses = Vec::new();
        let mut report = |tenant: Option<&telha::contracts::token::Tenant>, loss| {
            losses
                .push(with(json!(loss), json!({"tenantId": tenant.map_or("", |tenant| tenant.tenant_id())})));
            Ok(())
        };
        mend(store, &Clock::system(), &used_spaces(store), gaps.into(), &mut report, &mut |_, _| {}).unwrap();
        losses
    })
}

fn used_spaces(store: &dyn Store) -> Vec<Space> {
    let is_used = |space: &Space| every_entry(&*store.snapshot(*space).unwrap()).unwrap().next().is_some();
    SPACES.into_iter().filter(is_used).collect()
}

fn keys(store: &dyn Store, space: Space, tag: u8) -> Vec<Vec<u8>> {
    store.snapshot(space).unwrap().scan(Scan::prefix([tag])).map(|entry| entry.unwrap().0.into()).collect()
}

/// What the loss of a block with these keys leaves.
fn gap(space: Space, tag: u8, keys: &[Vec<u8>], lost: Range<usize>) -> Gap {
    let start = if lost.start == 0 { vec![tag] } else { keys[lost.start].clone() };
    Gap { space, start, end: keys.get(lost.end).cloned().unwrap_or(vec![tag + 1]) }
}

fn all_of(tags: impl IntoIterator<Item = u8>) -> impl FnOnce(&dyn Store) -> Vec<Gap> {
    move |store| {
        let spaces = used_spaces(store);
        tags.into_iter().flat_map(|tag| spaces.iter().map(move |space| gap(*space, tag, &[], 0..0))).collect()
    }
}

/// A run of a kind's keys in each space that has any.
fn some_of(store: &dyn Store, tag: u8, random: &mut fastrand::Rng) -> Vec<Gap> {
    let choose = |space| {
        let keys = Some(keys(store, space, tag)).filter(|keys| !keys.is_empty())?;
        let first = random.usize(..keys.len());
        Some(gap(space, tag, &keys, first..random.usize(first + 1..=keys.len().min(first + 60))))
    };
    SPACES.into_iter().filter_map(choose).collect()
}

/// Nothing says which of the erased ids had marks, so making them again is always listed.
fn beside_marks(mut losses: Vec<Value>) -> Vec<Value> {
    losses.retain(|loss| loss["kind"] != "erasure marks" && loss["kind"] != "attribution");
    losses
}

/// Lists, reads, writes, ingests, searches and erases, whatever has been lost.
async fn check_working(mut server: Server, context: &str) {
    server.restart();
    let (tenant, search) =
        (Tenant::of(&server, "default").await, searching::Tenant::of(&server, "default").await);
    let app = &tenant.app.0;
    tenant.settle().await;
    for job in app.call(ListJobsRequest::default()).await.unwrap().jobs {
        let is_own_failure = job.state() == JobState::Failed && !job.kind.contains(':');
        assert!(!is_own_failure, "{context}: {job:?}");
    }
    tenant.app.dead_letters().await;
    backlog(app, WatchChangesRequest { labels: vec!["Person".into(), "Note".into()], ..Default::default() })
        .await;
    for question in app.call(ListClarificationsRequest::default()).await.unwrap().clarifications {
        if question.state() == ClarificationState::Open {
            let answer = RespondToClarificationRequest { id: question.id, option: 1, ..Default::default() };
            tenant.stats(&app.call(answer).await.unwrap().job_id).await;
        }
    }

    // The same file again brings back the rows that were lost.
    let job = tenant.load("people", &rows_file(), json!({"validFrom": "hired"})).await;
    assert_eq!(job.state(), JobState::Succeeded, "{context}: {job:?}");
    let people =
        tenant.properties(json!({"find": "Person", "where": {"age": {"$gte": 1}}, "limit": 1000})).await;
    assert_eq!(people.len(), old_stores::ROWS - 1, "{context}");
    let face = vec![NamedVector { name: "face".into(), values: vec![-1.0, 0.0, 0.0] }];
    search.write([RecordInput { vectors: face, ..item("new", json!({"size": 1}), &[]) }]).await;
    let nearest = json!({"find": "Item", "vector": {"name": "face", "near": [-1.0, 0.0, 0.0]}});
    assert_eq!(search.names(nearest).await, ["new"], "{context}");

    tenant.erase("Person/r7").await;
    for source in app.call(ListSourcesRequest::default()).await.unwrap().sources {
        for version in source.versions.iter().filter(|version| version.tx_time.is_some()) {
            let whole = GetSourceTextRequest {
                source_id: source.id.clone(),
                source_version: version.version,
                start: 0,
                end: 0,
            };
            let text = app.call(whole).await.unwrap();
            assert!(text.next_start.is_none() && !text.text.contains("r7,7"), "{context}");
        }
        if source.name != "people" {
            tenant.erase_source(&source.id).await;
        }
    }
    tenant.settle().await;
    server.kill();
    let verdict = server.offline(&["verify"]);
    assert!(verdict.code == 0, "{context}: {verdict:?}");
}

#[test]
fn every_kind_of_key_is_either_derived_or_reported() {
    let is_decided = |name: &&str| tags(DERIVED).chain(tags(PRIMARY)).any(|decided| decided.0 == *name);
    let undecided = Vec::from_iter(kinds_of_key().map(|(name, _)| name).filter(|name| !is_decided(name)));
    assert_eq!(undecided, [""; 0], "make `telha salvage` mend or report them, and list them in this file");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hole_in_derived_data_loses_nothing() {
    let (original, mut random) = (Original::new(), fastrand::Rng::with_seed(1));
    for (name, tag) in tags(DERIVED) {
        let (mut server, losses, changed) =
            original.knock_out(name, |store| some_of(store, tag, &mut random));
        assert_eq!((beside_marks(losses), changed), (Vec::new(), 0), "{name}");
        if is_long() {
            server.restart();
            old_stores::read_items(&server).await;
            old_stores::read_records_and_sources(&server).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_has_lost_all_its_derived_data_works_as_before() {
    // These stand in for each other, so one of each is left.
    let original = Original::new();
    for left in [[tag::OWNER, tag::LOG], [tag::TENANT, tag::STAGE]] {
        let lost = tags(DERIVED).map(|(_, tag)| tag).filter(|tag| !left.contains(tag));
        let (mut server, losses, changed) = original.knock_out("all", all_of(lost));
        assert_eq!(
            (losses.len(), beside_marks(losses), changed),
            (if left.contains(&tag::LOG) { 2 } else { 4 }, Vec::new(), 0)
        );
        server.restart();
        old_stores::read_items(&server).await;
        old_stores::read_records_and_sources(&server).await;
        server.kill();
        server.offline(&["verify"]).success();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hole_in_primary_data_is_listed_and_the_rest_goes_on_working() {
    let original = Original::new();
    for seed in 0..rounds(1, 10) {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for (name, tag) in tags(PRIMARY).filter(|(name, _)| !["RESTORING", "CLOCK_REPAIR"].contains(name)) {
            let context = format!("{name}, seed {seed}");
            let (server, losses, changed) =
                original.knock_out(&context, |store| some_of(store, tag, &mut random));
            // A source's record, and an archive, can often be made again in full.
            assert!(
                !losses.is_empty()
                    || [tag::SOURCE, tag::ARCHIVE, tag::BLOB, tag::BODY, tag::VECTOR].contains(&tag),
                "{context}"
            );
            assert!(changed > 0 || ![tag::RECORD_HEAD, tag::RELATIONSHIP_HEAD].contains(&tag), "{context}");
            assert_eq!(
                Contents::of(&server.data_dir()).next_slots(),
                original.contents.next_slots(),
                "{context}"
            );
            // The other tests of this file work with what is left of a graph.
            if is_long() || tag >= tag::JOB {
                check_working(server, &context).await;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn holes_in_many_kinds_at_once_are_listed_too() {
    let original = Original::new();
    let kinds = Vec::from_iter(tags(DERIVED).chain(tags(PRIMARY)).filter(|(_, tag)| *tag >= tag::STATE));
    for seed in 0..rounds(4, 100) {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let chosen = random.choose_multiple(kinds.iter().copied(), 4 + seed % 4 * 12);
        let context = format!("seed {seed}, {chosen:?}");
        let (server, ..) = original.knock_out(&context, |store| {
            let gaps = |(_, tag)| {
                if random.bool() { some_of(store, tag, &mut random) } else { all_of([tag])(store) }
            };
            chosen.into_iter().flat_map(gaps).collect()
        });
        check_working(server, &context).await;
    }
}

fn id(name: &str) -> String {
    telha::graph::Id::named(name).text()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_version_gives_no_answer_and_readers_from_before_are_told() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    let mut times = Vec::new();
    for salary in [1, 2, 3] {
        times.push(tenant.upsert("Person/ana", json!({"salary": salary})).await.unwrap());
    }
    let last_tx = tenant.create("Person/rui", json!({})).await.unwrap();
    let first_page = json!({"find": "Person", "limit": 1});
    let ask = async |tenant: &Tenant, query: Value| {
        tenant.app.0.call(QueryRequest { query_json: bytes(query) }).await
    };
    let next_page = with(
        first_page.clone(),
        json!({"cursor": ask(&tenant, first_page.clone()).await.unwrap().next_cursor}),
    );
    let after_position =
        backlog(&tenant.app.0, WatchChangesRequest::default()).await.pop().map(|last| last.position);
    let resume = WatchChangesRequest { after_position, ..Default::default() };
    server.stop().await;

    let losses = knock_out(&server, all_of([tag::LOG, tag::ID]));
    assert_eq!(Vec::from_iter(losses.iter().map(|loss| &loss["kind"])), ["attribution"]);
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    ask(&tenant, next_page.clone()).await.unwrap();
    backlog(&tenant.app.0, resume.clone()).await;
    server.stop().await;

    let losses =
        knock_out(&server, |store| vec![gap(Space(1), tag::BODY, &keys(store, Space(1), tag::BODY), 1..2)]);
    let detail = "part of its history is lost: 1 of 3 versions";
    let ana = json!({"tenantId": "default", "kind": "record", "id": id("Person/ana"), "name": "Person", "detail": detail});
    assert_eq!(losses, [ana]);
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    for (tx, expected) in times.into_iter().zip([json!([{"salary": 1}]), json!([]), json!([{"salary": 3}])]) {
        assert_eq!(json!(tenant.properties(json!({"find": "Person", "atTxTime": tx})).await), expected);
    }
    assert_eq!(reason(ask(&tenant, next_page).await), Reason::HistoryLost);
    let watch = async { Ok(tenant.app.0.stream(resume).await?.message().await?) };
    assert_eq!(reason(watch.await), Reason::HistoryLost);
    // Those who start afresh are served, at old times too.
    assert_eq!(tenant.properties(with(first_page, json!({"atTxTime": last_tx}))).await.len(), 2);
    let changes = backlog(&tenant.app.0, WatchChangesRequest::default()).await;
    assert_eq!(changes.iter().map(|change| change.records.len()).sum::<usize>(), 4);
    let update = UpdateRecordRequest {
        id: "Person/rui".into(),
        properties_json: bytes(json!({"salary": 1})),
        expected_tx_time: Some(last_tx),
        ..Default::default()
    };
    tenant.app.0.call(update).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_relationships_of_a_lost_record_show_once_it_is_written_again_and_erased_ids_stay_erased() {
    let (mut server, losses, _) = Original::new().knock_out("heads and ids", |store| {
        let mut heads = keys(store, Space(1), tag::RECORD_HEAD);
        let snapshot = store.snapshot(Space(1)).unwrap();
        let cat = telha::graph::Id::named("Doc/cat");
        let position =
            heads.iter().position(|key| snapshot.get(key).unwrap().unwrap().starts_with(cat.as_bytes()));
        heads.drain(..position.unwrap());
        let head = Gap { space: Space(1), start: heads[0].clone(), end: heads[1].clone() };
        vec![head, gap(Space(1), tag::ID, &[], 0..0)]
    });
    assert_eq!(Vec::from_iter(beside_marks(losses).iter().map(|loss| &loss["id"])), [&id("Doc/cat")]);
    server.restart();
    let (tenant, search) =
        (Tenant::of(&server, "default").await, searching::Tenant::of(&server, "default").await);
    assert_eq!(reason(tenant.upsert("Doc/gone", json!({})).await), Reason::Erased);
    tenant.upsert("Doc/cat", json!({"text": "again"})).await.unwrap();
    let ana = search.ask(json!({"ids": ["Person/ana"], "expand": [{"direction": "out"}]})).await;
    assert_eq!(parsed(&ana.related[0].records[0].properties_json), json!({"text": "again"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hole_in_a_text_is_blanked_and_the_rest_keeps_its_place() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    let file = format!(
        "key,name\n{}",
        String::from_iter((0..70).map(|row| format!("r{row},{}\n", "語".repeat(1_000))))
    );
    let source_id = tenant.load("people", &file, json!({})).await.source_id;
    tenant.settle().await;
    server.stop().await;

    // The second chunk of the file, and of the text.
    let losses = knock_out(&server, |store| {
        let keys = keys(store, Space(1), tag::BLOB);
        let is_second = |key: &&Vec<u8>| key.ends_with(&(128u64 << 10).to_be_bytes());
        let gap = |key: &Vec<u8>| Gap { space: Space(1), start: key.clone(), end: [key, &[0][..]].concat() };
        keys.iter().filter(is_second).map(gap).collect()
    });
    let (start, end) = (file.floor_char_boundary(64 << 10), file.ceil_char_boundary(128 << 10));
    let blanked = format!("version 1 has lost bytes {start} to {end} of its text, which now read as spaces");
    assert_eq!(
        Vec::from_iter(losses.iter().map(|loss| &loss["detail"])),
        ["version 1 has lost its file", &blanked]
    );
    server.offline(&["verify"]).success();
    server.restart();
    let app = server.client().await;
    let text = app
        .call(GetSourceTextRequest { source_id: source_id.clone(), ..Default::default() })
        .await
        .unwrap()
        .text;
    assert!(text == [&file[..start], &" ".repeat(end - start), &file[end..]].concat());
    let content = async {
        Ok(app.stream(GetSourceContentRequest { source_id, source_version: 1 }).await?.message().await?)
    };
    assert_eq!(reason(content.await), Reason::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_whose_name_is_lost_everywhere_gets_one_that_no_token_has() {
    let (mut server, losses, changed) = Original::new()
        .knock_out("names", all_of([tag::TENANT, tag::TENANT_NAME, tag::NEXT_SPACE, tag::OWNER]));
    let names = Vec::from_iter(losses.iter().map(|loss| loss["tenantId"].as_str().unwrap()));
    assert!(changed == 0 && names[..2].iter().all(|name| name.starts_with("salvaged-")), "{losses:?}");
    server.restart();
    let staff = async |name| Tenant::of(&server, name).await.properties(json!({"find": "Staff"})).await.len();
    assert_eq!((staff(names[0]).await, staff("default").await), (1, 0));
    let newcomer = Tenant::of(&server, "default").await;
    newcomer.create("Doc/new", json!({})).await.unwrap();
    assert_eq!(newcomer.usage().await.0, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_that_was_under_way_is_finished() {
    let mut server = Original::new().copy();
    let losses = knock_out(&server, |store| {
        store.write(Space(1), telha::graph::account::begin_deletion).wait().unwrap();
        vec![gap(Space(1), tag::JOB, &[], 0..0)]
    });
    assert_eq!(losses, [Value::Null; 0]);
    server.offline(&["verify"]).success();
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    assert_eq!(tenant.usage().await, (0, 0));
    tenant.create("Staff/new", json!({})).await.unwrap();
}

/// Runs the command on a copy whose file `harm` has changed, and puts the new directory in place of the old.
fn salvage_file(
    original: &Original,
    context: &str,
    harm: impl FnOnce(&fs::File, u64),
) -> (Server, Vec<Value>, usize) {
    let server = original.copy();
    let path = server.data_dir().join("data.mdb");
    let file = fs::File::options().read(true).write(true).open(&path).unwrap();
    harm(&file, file.metadata().unwrap().len());
    let damaged = fs::read(&path).unwrap();

    let output = server.offline(&["salvage", "new", "--json"]);
    let losses = Vec::from_iter(output.stdout.lines().map(|line| parsed(line.as_bytes())));
    assert_eq!(output.code, if losses.is_empty() { 0 } else { 5 }, "{context}: {output:?}");
    assert_eq!(fs::read_to_string(server.path("new.losses.jsonl")).unwrap_or_default(), output.stdout);
    assert!(fs::read(&path).unwrap() == damaged, "{context}");
    fs::remove_dir_all(server.data_dir())
        .and_then(|()| fs::rename(server.path("new"), server.data_dir()))
        .unwrap();
    let verdict = server.offline(&["verify"]);
    assert!(verdict.code == 0, "{context}: {verdict:?}");
    let changed = original.contents.check_salvaged(&Contents::of(&server.data_dir()), &losses, context);
    (server, losses, changed)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_with_flipped_bits_or_no_end_is_salvaged() {
    let (original, mut changed) = (Original::new(), 0);
    for seed in 0..rounds(4, 100) {
        let (mut random, context) = (fastrand::Rng::with_seed(seed as u64), format!("seed {seed}"));
        let (server, losses, count) = salvage_file(&original, &context, |file, length| {
            if seed % 4 == 3 {
                return file.set_len(random.u64(length / 16..length)).unwrap();
            }
            // Most of the file is the remains of one large record.
            for offset in (0..150).map(|_| random.u64(..length)) {
                let mut byte = [0];
                file.read_exact_at(&mut byte, offset).unwrap();
                file.write_all_at(&[byte[0] ^ 1 << (offset % 8)], offset).unwrap();
            }
        });
        changed += count;
        if losses.iter().all(|loss| loss["kind"] != "tenant") {
            check_working(server, &context).await;
        }
    }
    assert!(changed > 0);
    let (_, losses, _) = salvage_file(&original, "no pages", |file, _| file.set_len(100).unwrap());
    assert!(losses.iter().any(|loss| loss["kind"] == "tenant"), "{losses:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_of_format_1_whose_log_has_lost_a_commit_is_salvaged_and_says_so() {
    let server = old_stores::unpack(1);
    let log = fs::File::options().write(true).open(server.data_dir().join("log-1")).unwrap();
    log.write_all_at(&[0xFF; 64], 0).unwrap();
    fs::remove_file(server.data_dir().join("log-0")).unwrap();
    let output = server.offline(&["salvage", "new"]);
    assert!(output.code == 5 && output.stdout.contains("default/default: commits: "), "{output:?}");
    fs::remove_dir_all(server.data_dir())
        .and_then(|()| fs::rename(server.path("new"), server.data_dir()))
        .unwrap();
    server.offline(&["verify"]).success();
    check_working(server, "no log").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_empty_log_that_compacting_left_in_format_1_is_no_loss() {
    let server = old_stores::unpack(1);
    ["log-0", "log-1"].iter().for_each(|name| fs::write(server.data_dir().join(name), []).unwrap());
    server.offline(&["salvage", "new"]).success();
}

/// A killed server with a source in its tree, and three commits in its log alone. `harm` is given the log's bytes
/// and the places of the commits' values. Gives the server on the salvaged store, and the losses.
async fn salvage_log(harm: impl FnOnce(&mut Vec<u8>, Vec<usize>)) -> (Server, Vec<Value>) {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    tenant.load("people", "key,name\nana,Ana\nrui,Rui\n", json!({})).await;
    tenant.settle().await;
    server.stop().await;
    server.restart();
    let (tenant, values) = (Tenant::of(&server, "default").await, ["the first", "the second", "the third"]);
    for value in values {
        tenant.create(&format!("Note/{}", &value[4..]), json!({"text": value})).await.unwrap();
    }
    server.kill();
    let logs = ["log-0", "log-1"].map(|name| server.data_dir().join(name));
    let places =
        |log: &[u8]| Option::from_iter(values.map(|value| memchr::memmem::find(log, value.as_bytes())));
    let path = logs.iter().find(|path| places(&fs::read(path).unwrap()).is_some()).unwrap();
    let mut log = fs::read(path).unwrap();
    let places: Vec<_> = places(&log).unwrap();
    harm(&mut log, places);
    logs.iter().filter(|_| log.is_empty()).for_each(|either| fs::write(either, []).unwrap());
    fs::write(path, log).unwrap();
    let output = server.offline(&["salvage", "new", "--json"]);
    assert_eq!(output.code, 5, "{output:?}");
    server.set("TELHA_STORE_DATA_DIR", server.path("new").to_str().unwrap());
    server.restart();
    (server, Vec::from_iter(output.stdout.lines().map(|line| parsed(line.as_bytes()))))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_commit_does_not_make_an_erasure_blank_the_whole_of_an_older_text() {
    let (server, losses) = salvage_log(|log, places| log[places[1]] ^= 1).await;
    assert!(losses.iter().all(|loss| loss["name"] != "people"), "{losses:?}");
    let tenant = Tenant::of(&server, "default").await;
    tenant.erase("Person/ana").await;
    let source_id = tenant.app.0.call(ListSourcesRequest::default()).await.unwrap().sources.remove(0).id;
    let text =
        tenant.app.0.call(GetSourceTextRequest { source_id, ..Default::default() }).await.unwrap().text;
    assert!(text.contains("rui,Rui") && !text.contains("Ana"), "{text:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_has_lost_its_end_is_not_called_whole() {
    type Harm = fn(&mut Vec<u8>, Vec<usize>);
    let harms: [Harm; 2] = [|log, places| log[places[2]] ^= 1, |log, _| log.clear()];
    for (harm, notes_left) in harms.into_iter().zip([2, 0]) {
        let (server, losses) = salvage_log(harm).await;
        assert_eq!(Vec::from_iter(losses.iter().map(|loss| &loss["kind"])), ["commits"]);
        let notes = Tenant::of(&server, "default").await.properties(json!({"find": "Note"})).await;
        assert_eq!(notes.len(), notes_left);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_that_a_restore_had_only_marked_is_mended_before_it_is_served_again() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    for name in ["ana", "rui"] {
        Tenant::of(&server, "default").await.create(&format!("Person/{name}"), json!({})).await.unwrap();
    }
    server.cli(&["backup", "backup"]).success();
    server.stop().await;
    let is_marked = |server: &Server| server.offline(&["verify"]).stdout.contains("is being restored");
    for flush in (1..).take_while(|_| !is_marked(&server)) {
        assert!(crate::restoring::is_killed(&server, flush, &["backup", "--replace"]));
    }
    let losses = knock_out(&server, |_| vec![gap(Space(1), tag::ID, &[], 0..0)]);
    assert_eq!(Vec::from_iter(losses.iter().map(|loss| &loss["kind"])), ["restore"]);
    server.offline(&["restore", "--abandon"]).success();
    server.offline(&["verify"]).success();
    server.restart();
    let found = Tenant::of(&server, "default").await.properties(json!({"ids": ["Person/ana"]})).await;
    assert_eq!(found.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_too_large_for_one_transaction_is_mended_in_many() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let (tenant, rows) = (Tenant::of(&server, "default").await, rounds(9_000, 300_000));
    searching::Tenant::of(&server, "default")
        .await
        .try_index("Person", IndexKind::Value, &["age"])
        .await
        .unwrap();
    let file = format!("key,age\n{}", String::from_iter((0..rows).map(|row| format!("r{row},{row}\n"))));
    tenant.load("people", &file, json!({})).await;
    server.stop().await;
    let before = Contents::of(&server.data_dir());

    let losses = knock_out(&server, |store| {
        let heads = gap(Space(1), tag::RECORD_HEAD, &keys(store, Space(1), tag::RECORD_HEAD), 100..150);
        [vec![heads], all_of([tag::LOG, tag::STAGE, tag::STAGE_CHUNK, tag::INDEX_ENTRY])(store)].concat()
    });
    server.offline(&["verify"]).success();
    let changed = before.check_salvaged(&Contents::of(&server.data_dir()), &losses, "large");
    assert_eq!((beside_marks(losses).len(), changed), (50, 50));
    server.restart();
    let again = Tenant::of(&server, "default").await.load("people", &file, json!({})).await;
    let stats = parsed(&again.stats_json);
    assert_eq!([&stats["added"], &stats["unchanged"]], [50, rows - 50]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_keeps_the_key_and_refuses_what_it_cannot_do() {
    let mut server = Server::stopped_on_lmdb();
    let refusal = |server: &Server, arguments: &[&str], words: &str| {
        let output = server.cli(arguments);
        assert!(output.code != 0 && output.stderr.contains(words), "{output:?}");
        let names =
            Vec::from_iter(fs::read_dir(server.path("")).unwrap().map(|file| file.unwrap().file_name()));
        assert!(
            !names.iter().any(|name| name == "new" || name.to_str().unwrap().contains("salvage")),
            "{names:?}"
        );
    };
    refusal(&server, &["salvage", "new"], "there is no store");
    server.restart();
    Tenant::of(&server, "default").await.create("Doc/cat", json!({})).await.unwrap();
    refusal(&server, &["salvage", "new"], "Stop the server");
    server.kill();
    refusal(&server, &["salvage", "data"], "exists already");
    refusal(&server, &["salvage", "data/new"], "outside");
    refusal(&server, &["salvage", "new", "--tenant", "default"], "whole data directory");

    let printed = server.cli(&["salvage", "sound"]).success();
    assert_eq!(printed, "salvaged 1 tenant into sound, of which 0 had damage\n");
    let key = fs::read(server.data_dir().join("token.key")).unwrap();
    assert_eq!(fs::read(server.path("sound/token.key")).unwrap(), key);
    let mode = |name| fs::metadata(server.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("sound"), mode("sound/token.key")), (0o700, 0o600));
    server.set("TELHA_STORE_DATA_DIR", server.path("sound").to_str().unwrap());
    server.restart();
    assert_eq!(Tenant::of(&server, "default").await.usage().await.0, 1);

    server.set("TELHA_STORE_POSTGRES_URL", "postgres:///telha");
    refusal(&server, &["salvage", "new"], "PostgreSQL");
}

#[tokio::test(flavor = "multi_thread")]
async fn erasure_still_finds_withdrawn_and_set_aside_rows_when_its_lists_were_lost() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    tenant.set_policy("Person", json!({"properties": {"age": {"minimum": 0}}})).await.unwrap();
    tenant.load("people", "key,age\nana,30\n", json!({})).await;
    let source_id = tenant.load("people", "key,age\nbo,40\ncy,-1\n", json!({})).await.source_id;
    server.kill();
    let copy = Server::stopped_on_lmdb();
    fs::rename(server.copy_of_store().unwrap().keep(), copy.data_dir()).unwrap();
    // Here the list of withdrawn rows goes with no word of a gap, so that verify has to notice.
    tokio::task::block_in_place(|| {
        let store: &dyn Store = &LmdbStore::open(&copy.data_dir()).unwrap();
        // Its key is a tag, a source and a slot.
        let former =
            keys(store, Space(1), tag::SOURCE_SLOTS).into_iter().find(|key| key.len() == 17).unwrap();
        let delete = store.write(Space(1), move |transaction| {
            transaction.delete(&former);
            Ok::<_, StoreError>(())
        });
        delete.wait().unwrap();
    });
    let verdict = copy.offline(&["verify"]);
    assert!(verdict.code != 0 && format!("{verdict:?}").contains("what source 1 wrote"), "{verdict:?}");

    assert_eq!(knock_out(&server, all_of([tag::SOURCE_SLOTS, tag::LEAD])), [Value::Null; 0]);
    server.offline(&["verify"]).success();
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    assert_eq!(tenant.erase("Person/cy").await["sources"], 1);
    assert_eq!(tenant.erase_source(&source_id).await["erased"], 2);
    assert_eq!(tenant.usage().await, (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migrated_row_stays_a_restatement_unless_what_it_restated_is_lost() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let tenant = Tenant::of(&server, "default").await;
    tenant.load("people", "key,age\nana,30\nbo,40\n", json!({})).await;
    tenant.load("people", "key,age\nana,31\nbo,40\n", json!({})).await;
    tenant.set_policy("Person", json!({})).await.unwrap();
    tenant.stats(&tenant.admin.call(rename_age()).await.unwrap().job_id).await;
    tenant.admin.call(DeletePolicyRequest { label: "Person".into() }).await.unwrap();
    server.kill();
    // Her second version. The migrated one must not now be taken to restate her first.
    knock_out(&server, |store| vec![gap(Space(1), tag::BODY, &keys(store, Space(1), tag::BODY), 1..2)]);
    server.restart();

    let tenant = Tenant::of(&server, "default").await;
    tenant.load("people", "key,age\nana,30\nbo,40\n", json!({})).await;
    assert_eq!(
        tenant.properties(json!({})).await,
        [json!({"key": "ana", "age": 30}), json!({"key": "bo", "years": 40})]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_that_share_a_lost_piece_lose_only_what_needed_it() {
    let mut server = Server::stopped_on_lmdb();
    server.restart();
    let (app, mut table) = (App::of(&server, "default").await, Table::of_bytes(500_000, 40));
    let (mut files, mut source) = (Vec::new(), String::new());
    for _ in 0..3 {
        source = load(&app, &table.csv(), json!({"key": "id"})).await.0;
        files.push(table.csv());
        table.revise();
    }
    server.kill();
    // The fourth chunk of the first file and of the first text: they are the only ones that end there and stand alone.
    let losses = knock_out(&server, |store| {
        let (all, snapshot) = (keys(store, Space(1), tag::BLOB), store.snapshot(Space(1)).unwrap());
        let is_lost = |key: &Vec<u8>| {
            key.ends_with(&(4 * 65_536u64).to_be_bytes()) && snapshot.get(key).unwrap().unwrap()[0] != 0xFF
        };
        let lost = (0..all.len()).filter(|index| is_lost(&all[*index]));
        lost.map(|index| gap(Space(1), tag::BLOB, &all, index..index + 1)).collect()
    });
    server.offline(&["verify"]).success();
    server.restart();
    let (app, losses) = (App::of(&server, "default").await, json!(losses).to_string());
    for (version, file) in (1..).zip(&files) {
        assert!(losses.contains(&format!("version {version} has lost its file")), "{losses}");
        assert!(losses.contains(&format!("version {version} has lost bytes")), "{losses}");
        let text = text(&app, &source, version).await;
        let wrong = Vec::from_iter(text.bytes().zip(file.bytes()).filter(|(read, byte)| read != byte));
        assert!(
            text.len() == file.len()
                && wrong.len() < file.len() / 2
                && wrong.iter().all(|(read, _)| *read == b' ')
        );
    }
}
