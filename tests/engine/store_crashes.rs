//! The LMDB back end under `kill -9`, power loss, failed flushes and a full disk.
//!
//! A child process makes numbered writes and prints the highest number that it has seen. Whatever
//! happens, the store must then hold exactly the writes up to some number, at least that one.

#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use telha::store::{LmdbStore, Pending, Scan, Snapshot, Space, Store, StoreError, StoreResult};
use tempfile::tempdir;

use crate::machine::{Disk, preload};
use crate::store_conformance::{SPACE, answered, get, put, put_in, rows};
use crate::store_postgres::wait_until;

/// The key that write `number` deletes, and the entry that it then puts.
fn changes(number: u64) -> ([u8; 3], [u8; 3], usize) {
    let mut random = Rng::with_seed(number);
    let mut key = || [1, random.u8(..4), random.u8(..)];
    (key(), key(), random.choice([1, 4, 40, 400, 20_000]).unwrap())
}

fn value(number: u64, words: usize) -> Vec<u8> {
    number.to_le_bytes().repeat(words)
}

fn last_number(snapshot: &dyn Snapshot) -> StoreResult<u64> {
    Ok(snapshot.get(b"last")?.map_or(0, |last| u64::from_le_bytes(last[..].try_into().unwrap())))
}

fn next_write(store: &dyn Store) -> Pending<u64, StoreError> {
    store.write(SPACE, |transaction| {
        let number = last_number(transaction)? + 1;
        let (deleted, key, words) = changes(number);
        transaction.delete(&deleted);
        transaction.put(&key, &value(number, words));
        transaction.put(b"last", &number.to_le_bytes());
        Ok(number)
    })
}

/// Checks that the store holds all of the writes up to its last and nothing else; gives that number.
fn whole_writes(directory: &Path) -> u64 {
    let store = LmdbStore::open(directory).unwrap();
    let snapshot = store.snapshot(SPACE).unwrap();
    let (last, mut model) = (last_number(&*snapshot).unwrap(), BTreeMap::new());
    for number in 1..=last {
        let (deleted, key, words) = changes(number);
        model.remove(&deleted);
        model.insert(key, (number, words));
    }
    let expected = model.into_iter().map(|(key, (number, words))| (key.to_vec(), value(number, words)));
    assert!(rows(&*snapshot, Scan::prefix([1])).into_iter().eq(expected), "not the first {last} writes");
    last
}

#[test]
#[ignore = "the child process of the other tests here"]
fn child() {
    let Some(directory) = std::env::var_os("CHILD_DIRECTORY") else { return };
    let store = LmdbStore::open(Path::new(&directory)).unwrap();
    for batch in 1..2000 {
        let writes = [(); 8].map(|()| next_write(&store));
        println!("seen {}", last_number(&*store.snapshot(SPACE).unwrap()).unwrap());
        for write in writes {
            match write.wait() {
                Ok(number) => println!("seen {number}"),
                Err(error) => {
                    let later = next_write(&store).wait();
                    assert!(matches!(later, Err(StoreError::Unavailable(_))) && store.health().is_err());
                    println!("seen {}", last_number(&*store.snapshot(SPACE).unwrap()).unwrap());
                    return println!("refusing after {error}");
                }
            }
        }
        // A checkpoint of several commits starts in this pause, and overlaps the writes after it.
        if batch % 50 == 0 {
            std::thread::sleep(Duration::from_millis(205));
        }
    }
}

/// Starts a child whose flushes go wrong. See `flush_faults.c`.
fn spawn_with_fault(library: &Path, directory: &Path, fault: &str) -> Child {
    // The flushes that make a store are not counted.
    drop(LmdbStore::open(directory).unwrap());
    child_command(directory).env("LD_PRELOAD", library).env("FLUSH_FAULT", fault).spawn().unwrap()
}

fn child_command(directory: &Path) -> Command {
    command_for("store_crashes::child", directory)
}

fn command_for(test: &str, directory: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--include-ignored", "--nocapture", "--quiet"]);
    command.env("CHILD_DIRECTORY", directory).stdout(Stdio::piped());
    command
}

/// Reads until the child ends, killing it after `kill_after_lines`. Gives the highest number that it
/// saw, and whether it ended by refusing writes.
fn follow(mut child: Child, kill_after_lines: usize) -> (u64, bool) {
    let (mut seen, mut refusing) = (0, false);
    for (count, line) in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap).enumerate()
    {
        seen = line.strip_prefix("seen ").map_or(seen, |number| seen.max(number.parse().unwrap()));
        refusing |= line.starts_with("refusing");
        if count == kill_after_lines {
            child.kill().unwrap();
        }
    }
    assert!(refusing || child.wait().unwrap().code().is_none(), "the child was meant to be killed");
    child.wait().unwrap();
    (seen, refusing)
}

#[test]
fn kill_9_loses_nothing_that_was_seen() {
    let (directory, mut random) = (tempdir().unwrap(), Rng::with_seed(9));
    for round in 0..12 {
        let (seen, _) = follow(child_command(directory.path()).spawn().unwrap(), random.usize(5..700));
        // Checking also tidies up, so every other child has to recover by itself.
        if round % 2 == 1 {
            assert!(seen > 0 && whole_writes(directory.path()) >= seen, "round {round}");
        }
    }
}

#[test]
fn after_a_failed_flush_reads_go_on_and_writes_wait_for_a_restart() {
    let scratch = tempdir().unwrap();
    let library = preload("flush_faults", scratch.path());
    for fault in ["fail log- 20", "fail data.mdb 1"] {
        let directory = tempdir().unwrap();
        let (seen, refusing) = follow(spawn_with_fault(&library, directory.path(), fault), usize::MAX);
        assert!(refusing && seen > 0 && whole_writes(directory.path()) >= seen, "{fault}");
    }
}

/// Crashes a child, and gives the number that it saw with the number that survives a loss of power.
fn cut_power(library: &Path, fault: &str, tear: Option<&mut Rng>) -> (u64, u64) {
    let disk = Disk::new("200M");
    let (seen, _) = follow(spawn_with_fault(library, &disk.store(), fault), usize::MAX);
    (seen, whole_writes(&disk.without_power(tear).store()))
}

#[test]
fn power_loss_loses_nothing_that_was_seen_unless_flushing_is_off() {
    if !Disk::is_possible() {
        return;
    }
    let (scratch, mut random) = (tempdir().unwrap(), Rng::with_seed(4));
    let library = preload("flush_faults", scratch.path());
    for fault in ["log- 3", "log- 40", "log- 200", "data.mdb 1", "data.mdb 2", "data.mdb 4"] {
        for tear in [None, Some(&mut random)] {
            let (seen, survived) = cut_power(&library, &format!("crash {fault}"), tear);
            assert!(seen > 0 && survived >= seen, "{fault}: saw {seen}, kept {survived}");
        }
    }
    let (seen, survived) = cut_power(&library, "skip log- 20", None);
    assert!(survived < seen, "this test cannot tell whether the log is flushed");
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_space() {
    if !Disk::is_possible() {
        return;
    }
    let disk = Disk::new("64M");
    disk.fill(8 << 20);
    let store = LmdbStore::open(&disk.store()).unwrap();
    put(&store, b"kept", b"yes").wait().unwrap();

    let mut last = 0;
    let mut fill = |store: &LmdbStore| loop {
        match next_write(store).wait() {
            Ok(number) => last = number,
            Err(error) => break assert!(matches!(error, StoreError::DiskFull), "{error}"),
        }
    };
    fill(&store);
    // By now a checkpoint has met the full disk too.
    std::thread::sleep(Duration::from_millis(500));
    fill(&store);
    assert!(matches!(store.close(), Err(StoreError::DiskFull)));
    drop(store);

    let store = LmdbStore::open(&disk.store()).unwrap();
    assert_eq!(get(&store, b"kept").unwrap(), b"yes");
    fill(&store);
    disk.make_room();
    wait_until("writes return", || next_write(&store).wait().is_ok());
    store.close().unwrap();
    drop(store);
    assert_eq!(whole_writes(&disk.store()), last + 1);
}

/// Runs `test` again in a process of its own, where the first flush of `file` never returns.
fn with_a_hung_flush(test: &str, file: &str, check: impl FnOnce(&dyn Store)) {
    if let Some(directory) = std::env::var_os("CHILD_DIRECTORY") {
        // Closing would wait for that flush.
        check(Box::leak(Box::new(LmdbStore::open(Path::new(&directory)).unwrap())));
        return println!("checked");
    }
    let (directory, scratch) = (tempdir().unwrap(), tempdir().unwrap());
    drop(LmdbStore::open(directory.path()).unwrap());
    let mut command = command_for(&format!("store_crashes::{test}"), directory.path());
    command
        .env("LD_PRELOAD", preload("flush_faults", scratch.path()))
        .env("FLUSH_FAULT", format!("hang {file} 1"));
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("checked"), "{output:?}");
}

#[test]
fn a_lane_runs_ahead_of_the_flush_but_no_reader_or_caller_learns_of_it() {
    with_a_hung_flush(
        "a_lane_runs_ahead_of_the_flush_but_no_reader_or_caller_learns_of_it",
        "log-",
        |store| {
            let (saw, seen) = mpsc::channel();
            let mut writes = Vec::new();
            // Each is queued when the last has run, and every other one only reads.
            for number in 0..40_u8 {
                let saw = saw.clone();
                writes.push(store.write(SPACE, move |transaction| {
                    saw.send(transaction.scan(Scan::prefix([1])).count()).unwrap();
                    if number % 2 == 0 {
                        transaction.put(&[1, number], b"");
                    }
                    StoreResult::Ok(())
                }));
                assert_eq!(seen.recv_timeout(Duration::from_secs(60)), Ok(number.div_ceil(2).into()));
            }
            assert_eq!(rows(&*store.snapshot(SPACE).unwrap(), Scan::prefix([1])), []);
            assert!(writes.into_iter().all(|write| write.now_or_never().is_none()));
        },
    );
}

#[test]
fn a_lane_does_not_pile_writes_on_a_huge_one_that_is_not_yet_flushed() {
    with_a_hung_flush("a_lane_does_not_pile_writes_on_a_huge_one_that_is_not_yet_flushed", "log-", |store| {
        let (ran, spaces) = mpsc::channel();
        let write = |space: Space, value_bytes: usize| {
            let ran = ran.clone();
            store.write(space, move |transaction| {
                transaction.put(&[1], &vec![0; value_bytes]);
                ran.send(space).unwrap();
                StoreResult::Ok(())
            })
        };
        let _huge = write(SPACE, 65 << 20);
        assert_eq!(spaces.recv_timeout(Duration::from_secs(60)), Ok(SPACE));
        // A lane that has rested for a second is light again, and so may ask for an overdraft.
        std::thread::sleep(Duration::from_secs(2));
        let _small = [SPACE, Space(2)].map(|space| write(space, 1));
        assert_eq!(spaces.recv_timeout(Duration::from_secs(60)), Ok(Space(2)));
        assert!(spaces.recv_timeout(Duration::from_secs(1)).is_err());
    });
}

#[test]
fn a_checkpoint_that_falls_behind_stalls_a_bulk_writer_and_not_a_quiet_one() {
    with_a_hung_flush(
        "a_checkpoint_that_falls_behind_stalls_a_bulk_writer_and_not_a_quiet_one",
        "data.mdb",
        |store| {
            let (answer, answers) = mpsc::channel();
            let bulk: Vec<_> =
                (0..150).map(|number| put_in(store, Space(2), &[1, number], &vec![0; 1 << 20])).collect();
            std::thread::spawn(move || bulk.into_iter().try_for_each(|write| answer.send(write.wait())));
            let mut written_mebibytes = answers.iter().take(32).map(Result::unwrap).count();
            let mut wait_until_stalled = || {
                while let Ok(outcome) = answers.recv_timeout(Duration::from_secs(1)) {
                    outcome.unwrap();
                    written_mebibytes += 1;
                }
            };
            wait_until_stalled();
            for number in 1..=100 {
                answered(put(store, &[1, number], &[0; 1_000])).unwrap();
            }
            wait_until_stalled();
            // A full memtable of 64 MiB is frozen, and only a part of the next is open.
            assert!(written_mebibytes < 128, "{written_mebibytes}");
        },
    );
}
