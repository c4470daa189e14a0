//! The LMDB back end's files: what a restart makes of them, and how large they get.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use telha::store::{LmdbStore, Scan, Space, Store, StoreError, StoreResult};
use tempfile::{TempDir, tempdir};

use crate::store_conformance::{SPACE, block, get, put, rows};

pub const COMMITS: u8 = 4;

/// The directory that a crash leaves after some commits, each a frame of the log and none in the tree.
pub fn crashed() -> TempDir {
    crashed_after(|store| {
        (0..COMMITS).for_each(|number| put(store, &[1, number], &[b'a' + number; 100]).wait().unwrap());
    })
}

fn crashed_after(write: impl FnOnce(&dyn Store)) -> TempDir {
    let (live, copy) = (tempdir().unwrap(), tempdir().unwrap());
    let store = LmdbStore::open(live.path()).unwrap();
    // While a write runs, the store is not quiet, and so starts no checkpoint.
    let (_release, _blocking) = block(&store, Space(99));
    write(&store);
    copy_files(live.path(), copy.path());
    copy
}

fn copy_files(from: &Path, to: &Path) {
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

pub fn with_log_changed(crashed: &Path, change: impl FnOnce(&mut Vec<u8>)) -> TempDir {
    let copy = tempdir().unwrap();
    copy_files(crashed, copy.path());
    let mut log = fs::read(crashed.join("log-0")).unwrap();
    change(&mut log);
    fs::write(copy.path().join("log-0"), log).unwrap();
    copy
}

fn commits_in(directory: &Path) -> StoreResult<usize> {
    Ok(rows(&*LmdbStore::open(directory)?.snapshot(SPACE)?, Scan::prefix([1])).len())
}

/// The frame's header, the write's, the change's, the key and the value.
pub const FRAME_BYTES: usize = 32 + 8 + 6 + 2 + 100;
const LAST_FRAME: usize = FRAME_BYTES * (COMMITS as usize - 1);

#[test]
fn the_log_is_replayed_and_a_torn_last_commit_is_dropped() {
    let crashed = crashed();
    for at in [0, 9, 17, 25, 31, 35, FRAME_BYTES - 1].map(|offset| LAST_FRAME + offset) {
        let flipped = with_log_changed(crashed.path(), |log| log[at] ^= 1);
        for torn in [flipped, with_log_changed(crashed.path(), |log| log.truncate(at))] {
            assert_eq!(commits_in(torn.path()).unwrap(), 3, "torn at {at}");
            put(&LmdbStore::open(torn.path()).unwrap(), &[1, 9], b"").wait().unwrap();
            assert_eq!(commits_in(torn.path()).unwrap(), 4);
        }
    }
    assert_eq!(commits_in(crashed.path()).unwrap(), 4);
}

#[test]
fn damage_before_the_last_commit_is_refused_and_left_as_it_is() {
    let crashed = crashed();
    for at in (0..LAST_FRAME).step_by(13) {
        let damaged = with_log_changed(crashed.path(), |log| log[at] ^= 1);
        let before = fs::read(damaged.path().join("log-0")).unwrap();
        assert!(matches!(commits_in(damaged.path()), Err(StoreError::Damaged(_))), "damaged at {at}");
        assert!(fs::read(damaged.path().join("log-0")).unwrap() == before);
    }
}

#[test]
fn a_write_that_was_logged_in_pieces_is_replayed_whole_or_not_at_all() {
    let large = |byte| vec![byte; 5 << 20];
    let crashed = crashed_after(|store| {
        for (key, value) in [(0, vec![0]), (1, large(1)), (2, large(2)), (3, vec![3])] {
            put(store, &[1, key], &value).wait().unwrap();
        }
    });
    let log = fs::read(crashed.path().join("log-0")).unwrap();
    let mut rest = &log[..];
    let frames = [(); 8].map(|()| {
        let payload_bytes = u64::from_le_bytes(rest[16..24].try_into().unwrap());
        rest.split_off(..32 + payload_bytes as usize).unwrap()
    });
    // Those frames, numbered anew. `None` leaves a number out.
    let log_of = |chosen: &[Option<usize>]| {
        with_log_changed(crashed.path(), |log| {
            log.clear();
            for (sequence, frame) in (1_u64..).zip(chosen) {
                let Some(frame) = frame.map(|frame| frames[frame]) else { continue };
                let header = [&frame[..8], &sequence.to_le_bytes(), &frame[16..28]].concat();
                log.extend([&header, &crc32fast::hash(&header).to_le_bytes()[..], &frame[32..]].concat());
            }
        })
    };
    let keys_in = |directory: &Path| -> Vec<u8> {
        let rows = rows(&*LmdbStore::open(directory).unwrap().snapshot(SPACE).unwrap(), Scan::prefix([1]));
        assert!(rows.iter().all(|(key, value)| *value == [key[1]] || *value == large(key[1])));
        rows.iter().map(|(key, _)| key[1]).collect()
    };
    for (chosen, keys) in [
        (&[0, 1][..], &[0][..]),
        (&[0, 1, 2], &[0]),
        (&[0, 1, 2, 3], &[0, 1]),
        (&[0, 1, 2, 3, 4, 5, 6, 7], &[0, 1, 2, 3]),
        // The first was given up, as on a full disk.
        (&[0, 1, 2, 4, 5, 6, 7], &[0, 2, 3]),
        (&[0, 1, 7], &[0, 3]),
    ] {
        let directory = log_of(&Vec::from_iter(chosen.iter().copied().map(Some)));
        // The second time, they are read from the tree.
        assert_eq!([(); 2].map(|()| keys_in(directory.path())), [keys; 2], "frames {chosen:?}");
    }

    // What is left of the two would fit together.
    let damaged = log_of(&[Some(0), Some(1), None, None, None, Some(5), Some(6), Some(7)]);
    assert!(matches!(commits_in(damaged.path()), Err(StoreError::Damaged(_))));
    let salvaged = tempdir().unwrap();
    assert!(!LmdbStore::salvage(damaged.path(), salvaged.path(), |_| {}).unwrap().gaps.is_empty());
    assert_eq!(keys_in(salvaged.path()), [0, 3]);
}

#[test]
fn a_missing_file_is_refused() {
    let crashed = crashed();
    for name in ["log-0", "log-1", "data.mdb"] {
        let incomplete = with_log_changed(crashed.path(), |_| {});
        fs::remove_file(incomplete.path().join(name)).unwrap();
        assert!(matches!(commits_in(incomplete.path()), Err(StoreError::Damaged(_))), "without {name}");
    }
}

#[test]
fn the_directory_is_private_and_has_one_user() {
    let directory = tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    for path in [directory.path(), &directory.path().join("new/nested")] {
        let _store = LmdbStore::open(path).unwrap();
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o700);
        assert!(LmdbStore::open(path).err().unwrap().to_string().contains("another process"));
    }
}

#[test]
#[ignore = "the child process of the next test"]
fn child() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Some(directory) = std::env::var_os("CHILD_DIRECTORY") else { return };
    let (directory, unlimited) = (Path::new(&directory), getrlimit(Resource::As));
    // The limit only has to size the map.
    setrlimit(Resource::As, Rlimit { current: Some(768 << 20), ..unlimited }).unwrap();
    let store = LmdbStore::open(directory).unwrap();
    setrlimit(Resource::As, unlimited).unwrap();
    let write =
        |number: u16| put(&store, &[&[1], &number.to_be_bytes()[..]].concat(), &vec![1; 4 << 20]).wait();
    let (count, error) = (0..200).find_map(|number| Some((number, write(number).err()?))).unwrap();
    assert!(error.to_string().contains("data.mdb has filled the address space"), "{error}");
    assert!(store.health().is_err() && get(&store, &[1, 0, 0]).is_some());
    drop(store);
    assert_eq!(
        LmdbStore::open(directory).unwrap().snapshot(SPACE).unwrap().scan(Scan::prefix([1])).count(),
        usize::from(count)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_map_says_so_and_loses_nothing() {
    let (directory, mut command) =
        (tempdir().unwrap(), std::process::Command::new(std::env::current_exe().unwrap()));
    command.args(["--exact", "store_recovery::child", "--ignored"]).env("CHILD_DIRECTORY", directory.path());
    let output = command.output().unwrap();
    assert!(output.status.success() && tree_bytes(directory.path()) > 300 << 20, "{output:?}");
}

fn tree_bytes(directory: &Path) -> usize {
    fs::metadata(directory.join("data.mdb")).unwrap().len() as usize
}

#[test]
fn ten_thousand_small_spaces_take_less_than_a_page_each() {
    let directory = tempdir().unwrap();
    let store: Box<dyn Store> = Box::new(LmdbStore::open(directory.path()).unwrap());
    let write = |number: u32| {
        store.write(Space(number), move |transaction| {
            (1..4).for_each(|first| transaction.put(&[first], &number.to_le_bytes()));
            StoreResult::Ok(())
        })
    };
    Vec::from_iter((0..10_000).map(write)).into_iter().for_each(|write| write.wait().unwrap());
    store.close().unwrap();
    assert_eq!(store.snapshot(Space(9999)).unwrap().get(&[2]).unwrap().unwrap(), &9999_u32.to_le_bytes()[..]);
    assert!(tree_bytes(directory.path()) < 10_000 * 200);
}

/// More than the log takes before a checkpoint, in two ascending runs, one of them inside the tree.
#[test]
fn a_long_load_is_read_back_whole_and_fills_its_pages() {
    const ROWS: u32 = 150_000;
    const VALUE_BYTES: usize = 650;
    let key = |number: u32| [&[1, number as u8 % 2][..], &number.to_be_bytes()].concat();
    let directory = tempdir().unwrap();
    let store: Box<dyn Store> = Box::new(LmdbStore::open(directory.path()).unwrap());
    for first in (0..ROWS).step_by(1000) {
        let write = store.write(SPACE, move |transaction| {
            (first..first + 1000)
                .for_each(|number| transaction.put(&key(number), &[number as u8; VALUE_BYTES]));
            StoreResult::Ok(())
        });
        write.wait().unwrap();
        for number in [0, first / 2, first + 999] {
            assert_eq!(get(&*store, &key(number)).unwrap(), [number as u8; VALUE_BYTES]);
        }
    }
    store.close().unwrap();
    assert_eq!(store.snapshot(SPACE).unwrap().scan(Scan::prefix([1])).count(), ROWS as usize);
    assert!(tree_bytes(directory.path()) < ROWS as usize * VALUE_BYTES * 11 / 10);
    assert!(
        ["log-0", "log-1"]
            .iter()
            .all(|name| fs::metadata(directory.path().join(name)).unwrap().len() <= 1 << 20)
    );
}
