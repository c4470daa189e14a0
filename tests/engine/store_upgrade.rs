//! The upgrade of `data.mdb` from layout 1, when it is killed, has no room, or meets damage.

#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use telha::graph::tag;
use telha::store::{LmdbStore, Space, Store, StoreError, StoreResult, every_entry};
use tempfile::{TempDir, tempdir};

use crate::machine::{Disk, preload};
use crate::regions::{FILES, Regions, copy_store};
use crate::store_conformance::Rows;

/// It has frames in its log that its tree lacks.
fn layout_1() -> TempDir {
    let (directory, fixture) = (tempdir().unwrap(), "tests/fixtures/format-1.tar.xz");
    let mut tar = Command::new("tar");
    tar.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-xJf", fixture, "--no-same-owner", "-C"]);
    assert!(tar.arg(directory.path()).status().unwrap().success());
    copy_store(&directory.path().join("data"), directory.path());
    directory
}

fn copy_of(directory: &TempDir) -> TempDir {
    let copy = tempdir().unwrap();
    copy_store(directory.path(), copy.path());
    copy
}

fn spaces(directory: &Path) -> [StoreResult<Rows>; 3] {
    let store = LmdbStore::open(directory).unwrap();
    [0, 1, 2].map(|space| {
        let snapshot = store.snapshot(Space(space))?;
        every_entry(&*snapshot)?.map(|entry| entry.map(|(key, value)| (key.into(), value.into()))).collect()
    })
}

fn whole(directory: &Path) -> [Rows; 3] {
    spaces(directory).map(Result::unwrap)
}

#[test]
#[ignore = "the child process of the next test"]
fn child() {
    std::env::var_os("CHILD_DIRECTORY")
        .inspect(|directory| drop(LmdbStore::open(Path::new(directory)).unwrap()));
}

#[test]
fn an_upgrade_that_is_killed_before_any_change_to_a_file_loses_nothing() {
    let (old, scratch) = (layout_1(), tempdir().unwrap());
    let (library, expected) = (preload("kill_at_call", scratch.path()), whole(copy_of(&old).path()));
    assert!(expected.iter().all(|rows| !rows.is_empty()));
    let (old_data, mut kills_by_side) = (fs::read(old.path().join(FILES[0])).unwrap(), [0, 0]);
    for call in 1.. {
        let (copy, mut command) = (copy_of(&old), Command::new(std::env::current_exe().unwrap()));
        command.args(["--exact", "store_upgrade::child", "--ignored"]).stdout(Stdio::null());
        command
            .env("CHILD_DIRECTORY", copy.path())
            .env("LD_PRELOAD", &library)
            .env("KILL_AT_CALL", call.to_string());
        let status = command.status().unwrap();
        let is_replaced = fs::read(copy.path().join(FILES[0])).unwrap() != old_data;
        assert!(whole(copy.path()) == expected, "killed at call {call}");
        assert!(!copy.path().join("compacting").exists());
        if let Some(code) = status.code() {
            assert_eq!(code, 0);
            break;
        }
        kills_by_side[usize::from(is_replaced)] += 1;
    }
    println!("killed {kills_by_side:?} times before and after the rename");
    assert!(kills_by_side.iter().all(|kills| *kills > 5));
}

#[test]
fn an_upgrade_without_room_says_so_and_changes_nothing() {
    if !Disk::is_possible() {
        return;
    }
    let (old, disk) = (layout_1(), Disk::new("64M"));
    copy_store(old.path(), &disk.store());
    disk.fill(200 << 10);
    let error = LmdbStore::open(&disk.store()).err().unwrap().to_string();
    assert!(error.contains("the upgrade needs room for a second copy"), "{error}");
    assert!(
        FILES.iter().all(
            |name| fs::read(disk.store().join(name)).unwrap() == fs::read(old.path().join(name)).unwrap()
        )
    );
    disk.make_room();
    assert!(whole(&disk.store()) == whole(old.path()));
}

#[test]
fn a_malformed_block_of_layout_1_harms_only_its_own_space_and_can_be_salvaged_around() {
    let (old, salvaged) = (layout_1(), tempdir().unwrap());
    let (expected, mut regions) = (whole(copy_of(&old).path()), Regions::of(old.path()));
    let (_, block) = regions.blocks.iter().find(|(space, block)| *space == 1 && block.len() > 3000).unwrap();
    regions.data[block.start] ^= 1;
    fs::write(old.path().join(FILES[0]), &regions.data).unwrap();

    let gaps = LmdbStore::salvage(old.path(), salvaged.path(), |_| {}).unwrap().gaps;
    let [gap] = &gaps[..] else { panic!("{gaps:?}") };
    let outside = |mut spaces: [Rows; 3]| {
        spaces[gap.space.0 as usize].retain(|(key, _)| !(&gap.start..&gap.end).contains(&key));
        spaces
    };
    assert!(outside(whole(salvaged.path())) == outside(expected.clone()));

    let [server, damaged, other] = spaces(old.path());
    assert!(matches!(damaged, Err(StoreError::Damaged(_))));
    assert!(server.unwrap() == expected[0] && other.unwrap() == expected[2]);
    assert!(fs::read(old.path().join("data.mdb.layout-1")).unwrap() == regions.data);
}

#[test]
fn a_damaged_key_of_layout_1_never_makes_an_entry_absent() {
    let old = layout_1();
    let (expected, mut regions) = (whole(copy_of(&old).path()), Regions::of(old.path()));
    // The LMDB key of a block is its space and its last key. Lowering it hides the block's last entries.
    let is_lowered = expected[1].iter().filter(|(key, _)| key[0] == tag::ID).any(|(key, _)| {
        let name = [&1_u32.to_be_bytes(), &key[..]].concat();
        let places =
            Vec::from_iter((0..regions.data.len()).filter(|at| regions.data[*at..].starts_with(&name)));
        places.iter().for_each(|at| regions.data[at + 5] -= 2);
        !places.is_empty()
    });
    assert!(is_lowered);
    fs::write(old.path().join(FILES[0]), &regions.data).unwrap();

    let store = LmdbStore::open(old.path()).unwrap();
    let (snapshot, mut refusals) = (store.snapshot(Space(1)).unwrap(), 0);
    for (key, value) in &expected[1] {
        match snapshot.get(key) {
            Ok(found) => assert_eq!(found.as_deref(), Some(&value[..])),
            Err(error) => refusals += usize::from(matches!(error, StoreError::Damaged(_))),
        }
    }
    assert!(refusals > 0);
}
