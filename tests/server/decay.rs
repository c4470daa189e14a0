//! The real binary on a data directory that has decayed, and under a limit on address space.

#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};
use telha::Result;
use telha::contracts::Reason;
use telha::contracts::v1::*;
use tempfile::{TempDir, tempdir};

use crate::churn::record;
use crate::harness::{Output, Server, binary};
use crate::long::rounds;
use crate::regions::{Regions, copy_store};
use crate::working::{App, parsed};

const TENANTS: [&str; 3] = ["a", "b", "c"];
const RECORDS: usize = 700;

/// A tenant's records by their ids.
type Records = BTreeMap<String, Value>;

fn items(numbers: impl Iterator<Item = usize>, tenant: &str, edition: usize) -> Records {
    let item = |n: usize| json!({"n": n, "edition": edition, "text": format!("{tenant}{n} ").repeat(n % 40)});
    numbers.map(|n| (format!("Item/{n}"), item(n))).collect()
}

async fn write(app: &App, records: &Records) -> Result<()> {
    let records = records.iter().map(|(id, properties)| record(id, "Item", properties.clone())).collect();
    app.0.call(CreateRecordsRequest { records, ..Default::default() }).await.map(drop)
}

/// `false` if the call was refused for damage. Any other failure fails the test.
#[track_caller]
fn is_served<T>(outcome: Result<T>, check: impl FnOnce(T)) -> bool {
    outcome.map(check).inspect_err(|error| assert_eq!(error.reason(), Reason::DataDamaged, "{error}")).is_ok()
}

#[track_caller]
fn succeeds(output: Output) -> bool {
    assert!(output.code == 0 || output.code == 1 && output.stderr.contains("data_damaged"), "{output:?}");
    output.code == 0
}

/// Reads all of a tenant's records by a scan, and some by their ids. Each answer must be the known one.
async fn is_read_whole(app: &App, known: &Records) -> bool {
    let mut is_whole = true;
    let some_ids = Vec::from_iter(known.keys().step_by(9));
    for (query, count) in [(json!({"find": "Item"}), known.len()), (json!({"ids": some_ids}), some_ids.len())]
    {
        is_whole &=
            is_served(app.records(crate::searching::with(query, json!({"limit": 1000}))).await, |records| {
                let found = records.iter().map(|record| parsed(&record.properties_json));
                let found = Records::from_iter(found.map(|item| (format!("Item/{}", item["n"]), item)));
                assert_eq!((records.len(), found.len()), (count, count));
                found.iter().for_each(|(id, properties)| assert_eq!(Some(properties), known.get(id)));
            });
    }
    is_whole
}

/// A stopped server whose store has been through several checkpoints, a copy of that store, and what it holds.
async fn worn_server() -> (Server, TempDir, [Records; 3]) {
    let (mut server, mut known) = (Server::stopped_on_lmdb(), TENANTS.map(|_| Records::new()));
    for (edition, step) in [1, 3, 50, 200].into_iter().enumerate() {
        server.restart();
        for (tenant, known) in TENANTS.into_iter().zip(&mut known) {
            let records = items((0..RECORDS).step_by(step), tenant, edition);
            write(&App::of(&server, tenant).await, &records).await.unwrap();
            known.extend(records);
        }
        assert!(server.stop().await.success());
    }
    let sound = tempdir().unwrap();
    copy_store(&server.data_dir(), sound.path());
    (server, sound, known)
}

/// Starts, reads, writes and stops; with `is_thorough`, also backs up, verifies and compacts. Gives how it fared.
async fn use_damaged(server: &mut Server, mut known: [Records; 3], is_thorough: bool) -> &'static str {
    if let Err(status) = server.try_restart() {
        let log = server.log();
        assert!(status.code() == Some(1) && log.contains("(data_damaged)"), "{status}");
        return if log.contains("data.mdb:") {
            "refused to start: the file"
        } else {
            "refused to start: a block"
        };
    }
    let mut refused_count = 0;
    for (tenant, known) in TENANTS.into_iter().zip(&mut known) {
        let (app, records) =
            (App::of(server, tenant).await, items((5..RECORDS + 200).step_by(100), tenant, 9));
        let was_whole = is_read_whole(&app, known).await;
        let is_written = is_served(write(&app, &records).await, |()| known.extend(records.clone()));
        refused_count += usize::from(!(was_whole && is_written));
    }
    let backup = server.path("backup");
    let is_backed_up = is_thorough && succeeds(server.cli(&["backup", backup.to_str().unwrap()]));
    let _ = fs::remove_file(backup);
    assert!(server.stop().await.success());
    let was_rebuilt = server.log().contains("was rebuilt");

    if is_thorough {
        let verified = server.offline(&["verify"]);
        assert!(matches!(verified.code, 0 | 1), "{verified:?}");
        let is_compacted = succeeds(server.offline(&["compact"]));
        assert!(!is_compacted || is_backed_up && verified.code == 0, "{verified:?}");
        assert!(refused_count == 0 || !(is_backed_up || is_compacted || verified.code == 0));
        server.restart();
        let mut whole_count = 0;
        for (tenant, known) in TENANTS.into_iter().zip(&known) {
            whole_count += usize::from(is_read_whole(&App::of(server, tenant).await, known).await);
        }
        assert!(whole_count + refused_count >= TENANTS.len());
        server.kill();
    }
    match (refused_count, was_rebuilt) {
        (0, true) => "all right, after a rebuild",
        (0, false) => "all right",
        (1, _) => "one tenant has data_damaged",
        _ => "several tenants have data_damaged",
    }
}

#[tokio::test]
async fn a_flipped_bit_or_a_cut_gives_no_wrong_answer_and_no_silent_death() {
    let (mut server, sound, known) = worn_server().await;
    let (regions, mut tally) = (Regions::of(sound.path()), BTreeMap::<_, BTreeMap<_, usize>>::new());
    // One round in sixteen is a cut, so the long form has 500 flips.
    for round in 0..rounds(32, 533) {
        copy_store(sound.path(), &server.data_dir());
        fs::remove_file(server.path("log")).unwrap();
        let harm = regions.damage(&server.data_dir(), round, &mut Rng::with_seed(round as u64));
        let outcome = use_damaged(&mut server, known.clone(), round % 7 == 0).await;
        println!("round {round}: {harm:?}: {outcome}");
        match harm.space {
            // The server's own entries list the tenants.
            Some(0) => {}
            Some(_) => assert!(["all right", "one tenant has data_damaged"].contains(&outcome)),
            // A leaf's node has the length of its block, so a flip there can be damage to that block.
            None if ["truncation", "leaf node"].contains(&harm.region) => {}
            None => assert!(outcome.starts_with("all right")),
        }
        *tally.entry(outcome).or_default().entry(harm.region).or_default() += 1;
    }
    println!("{tally:#?}");
    assert!(
        tally.contains_key("one tenant has data_damaged") && tally.contains_key("all right, after a rebuild")
    );
}

#[tokio::test]
async fn decay_under_a_running_server_fails_its_backup_and_a_cut_file_stops_it_with_last_words() {
    let (mut server, sound, known) = worn_server().await;
    let regions = Regions::of(sound.path());
    server.restart();
    let app = App::of(&server, "b").await;
    assert!(is_read_whole(&app, &known[1]).await);

    let file = File::options().write(true).open(server.data_dir().join("data.mdb")).unwrap();
    let (_, block) = regions.blocks.iter().find(|(space, block)| *space == 2 && block.len() > 3000).unwrap();
    file.write_all_at(&[regions.data[block.end - 1] ^ 1], block.end as u64 - 1).unwrap();
    assert!(!succeeds(server.cli(&["backup", "b.backup", "--tenant", "b"])));
    assert!(succeeds(server.cli(&["backup", "a.backup", "--tenant", "a"])));

    file.set_len(2 * regions.page_bytes as u64).unwrap();
    assert!(app.records(json!({"find": "Item"})).await.is_err());
    assert_eq!(server.stop().await.code(), Some(1));
    assert!(
        server.log().contains("data.mdb is damaged or cannot be read, so Telha must stop (data_damaged)")
    );
    for command in ["serve", "verify", "compact"] {
        let refusal = server.offline(&[command]);
        assert!(refusal.stderr.contains("data.mdb: it is cut short") && !succeeds(refusal));
    }
}

#[test]
fn the_first_start_on_layout_1_says_that_it_upgrades_the_file() {
    let mut server = Server::stopped_on_lmdb();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.tar.xz");
    Output::of(server.command("tar").args(["-xJf", fixture, "--no-same-owner"]), b"").success();
    server.restart();
    server.restart();
    assert_eq!(server.log().matches("upgrading data.mdb from layout 1").count(), 1);
}

fn within_8_gib(server: &Server, arguments: &[&str]) -> Command {
    let mut command = server.command("sh");
    command.args(["-c", "ulimit -v 8388608 && exec \"$0\" \"$@\""]).arg(binary()).args(arguments);
    command
}

#[tokio::test]
async fn the_server_and_its_commands_work_in_8_gib_of_address_space() {
    let (mut server, mut restored) = (Server::stopped_on_lmdb(), Server::stopped_on_lmdb());
    let run = |server: &Server, arguments: &[&str]| Output::of(&mut within_8_gib(server, arguments), b"");
    let (records, backup) = (items(0..RECORDS, "a", 0), server.path("backup").display().to_string());
    server.restart_as(&mut within_8_gib(&server, &["serve"]));
    write(&App::of(&server, "a").await, &records).await.unwrap();
    run(&server, &["backup", &backup]).success();
    assert!(server.stop().await.success());
    run(&server, &["compact"]).success();
    run(&server, &["verify"]).success();
    run(&restored, &["restore", &backup]).success();
    restored.restart_as(&mut within_8_gib(&restored, &["serve"]));
    assert!(is_read_whole(&App::of(&restored, "a").await, &records).await);

    let file = File::options().write(true).open(server.data_dir().join("data.mdb")).unwrap();
    file.set_len(5 << 30).unwrap();
    server.restart_as(&mut within_8_gib(&server, &["serve"]));
    assert!(is_read_whole(&App::of(&server, "a").await, &records).await);
    server.kill();
    file.set_len(7 << 30).unwrap();
    let refusal = run(&server, &["serve"]);
    assert!(
        refusal.code != 0 && refusal.stderr.contains("has 7168 MiB") && refusal.stderr.contains("ulimit -v")
    );
}
