//! The LMDB back end on a disk that decays: every read is right or says that it is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use telha::store::{Gap, LmdbStore, Scan, Space, Store, StoreError, StoreResult, every_entry};
use tempfile::{TempDir, tempdir};

use crate::long::rounds;
use crate::regions::{FILES, Regions, copy_store};
use crate::store_conformance::{SPACE, put};
use crate::store_recovery::{FRAME_BYTES, crashed, with_log_changed};

const SPACES: [Space; 4] = [Space(0), Space(1), Space(2), Space(7)];
/// The first two are large, and the others have one small block each.
const FAMILIES: [u8; 5] = [1, 2, 3, 9, 0xFE];

type Model = BTreeMap<(Space, Vec<u8>), Vec<u8>>;

fn random_key(random: &mut Rng) -> Vec<u8> {
    match random.choice([1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 9, 0xFE]).unwrap() {
        family @ (1 | 2) => vec![family, random.u8(..2), random.u8(..100), 7, 7, 7],
        family => vec![family, random.u8(..4)],
    }
}

/// Blind puts and deletes in every space, which must all be accepted.
fn write_some(store: &dyn Store, model: &mut Model, count: usize, random: &mut Rng) {
    for space in SPACES {
        let mut changes = Vec::new();
        for _ in 0..count {
            let key = random_key(random);
            let length =
                if key[0] > 2 { 20 } else { random.choice([0, 50, 300, 900, 900, 900, 5000]).unwrap() };
            let value = (random.u8(..8) > 0).then(|| vec![random.u8(..); length]);
            match &value {
                Some(value) => model.insert((space, key.clone()), value.clone()),
                None => model.remove(&(space, key.clone())),
            };
            changes.push((key, value));
        }
        let write = store.write(space, move |transaction| {
            for (key, value) in &changes {
                match value {
                    Some(value) => transaction.put(key, value),
                    None => transaction.delete(key),
                }
            }
            StoreResult::Ok(())
        });
        write.wait().unwrap();
    }
}

/// A store whose free pages are full of old copies of its blocks and leaves.
fn worn_store() -> (TempDir, Model) {
    let (directory, mut model, mut random) = (tempdir().unwrap(), Model::new(), Rng::with_seed(3));
    for count in [500, 200, 200, 30, 30, 5] {
        write_some(&LmdbStore::open(directory.path()).unwrap(), &mut model, count, &mut random);
    }
    (directory, model)
}

fn copy_of(directory: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    copy_store(directory, copy.path());
    copy
}

fn contents(directory: &Path) -> [Vec<u8>; 3] {
    FILES.map(|name| fs::read(directory.join(name)).unwrap())
}

fn overwrite(directory: &Path, at: usize, bytes: &[u8]) {
    File::options()
        .write(true)
        .open(directory.join(FILES[0]))
        .unwrap()
        .write_all_at(bytes, at as u64)
        .unwrap();
}

/// Fails on a wrong answer. Gives the spaces of which some read was refused.
fn read_everything(store: &dyn Store, model: &Model, random: &mut Rng) -> BTreeSet<Space> {
    let mut refused = BTreeSet::new();
    for space in SPACES {
        let snapshot = store.snapshot(space).unwrap();
        let mut refuse = |error| {
            assert!(matches!(error, StoreError::Damaged(_)), "{error}");
            refused.insert(space);
        };
        let some = [(); 20].map(|()| Scan::range(random_key(random), random_key(random)));
        for scan in FAMILIES.map(|family| Scan::prefix([family])).into_iter().chain(some) {
            for scan in [scan.clone(), scan.reversed()] {
                let within = model.range((space, scan.start.clone())..).take_while(|((own, key), _)| {
                    *own == space && *key < scan.end && key[0] == scan.start[0]
                });
                let mut expected: Vec<_> = within.map(|((_, key), value)| (&key[..], &value[..])).collect();
                if !scan.reverse {
                    expected.reverse();
                }
                let outcome = snapshot.scan(scan.clone()).try_for_each(|entry| {
                    entry.map(|(key, value)| assert!(expected.pop() == Some((&key, &value)), "{scan:?}"))
                });
                outcome.map_or_else(&mut refuse, |()| assert!(expected.is_empty(), "{scan:?} ended early"));
            }
        }
        for key in [(); 300].map(|()| random_key(random)) {
            let expected = model.get(&(space, key.clone())).map(Vec::as_slice);
            snapshot
                .get(&key)
                .map_or_else(&mut refuse, |value| assert!(value.as_deref() == expected, "{key:?}"));
        }
    }
    let noted = BTreeSet::from_iter(store.damaged_spaces().into_iter().map(|(space, _)| space));
    assert!(noted.is_superset(&refused));
    refused
}

fn entries_of(store: &dyn Store, space: Space) -> StoreResult<Model> {
    let snapshot = store.snapshot(space)?;
    every_entry(&*snapshot)?
        .map(|entry| entry.map(|(key, value)| ((space, key.into()), value.into())))
        .collect()
}

fn all_entries(directory: &Path) -> Model {
    let store = LmdbStore::open(directory).unwrap();
    SPACES.into_iter().flat_map(|space| entries_of(&store, space).unwrap()).collect()
}

/// Checks that the salvaged store has nothing wrong, and lacks only what it owns up to. Gives how much that is.
fn salvage(directory: &Path, model: &Model) -> usize {
    let (before, to) = (contents(directory), tempdir().unwrap());
    let gaps = LmdbStore::salvage(directory, to.path(), |_| {}).unwrap().gaps;
    assert!(contents(directory) == before);
    let kept = all_entries(to.path());
    assert!(kept.iter().all(|(key, value)| model.get(key) == Some(value)), "an entry is out of date");
    if kept.is_empty() && gaps[0].space == Space::SERVER && gaps[0].start == [0] && gaps[0].end[0] == 0xFF {
        return model.len();
    }
    for (space, key) in model.keys().filter(|key| !kept.contains_key(key)) {
        let covers = |gap: &Gap| gap.space == *space && (&gap.start..&gap.end).contains(&key);
        assert!(gaps.iter().any(covers), "{space:?} lost {key:?} silently: {gaps:?}");
    }
    model.len() - kept.len()
}

/// Salvages, reads, writes and compacts a damaged store. Gives how it fared.
fn use_damaged(directory: &Path, model: &Model, random: &mut Rng) -> &'static str {
    let (before, lost) = (contents(directory), salvage(directory, model));
    let store = match LmdbStore::open(directory) {
        Ok(store) => store,
        Err(error) => {
            assert!(
                matches!(error, StoreError::Damaged(_)) && error.to_string().contains("salvage"),
                "{error}"
            );
            assert!(contents(directory) == before);
            return if lost == 0 { "refused, and salvaged whole" } else { "refused" };
        }
    };
    let was_rebuilt = contents(directory)[0] != before[0];
    let refused = read_everything(&store, model, random);
    assert!(refused.len() <= 1 && (lost == 0 || !refused.is_empty()), "{refused:?} refused, {lost} lost");
    let mut model = model.clone();
    write_some(&store, &mut model, 100, random);
    store.close().unwrap();
    assert_eq!(read_everything(&store, &model, random), refused);
    drop(store);

    let before = contents(directory);
    match LmdbStore::compact(directory, |_| {}) {
        Ok(()) => assert!(refused.is_empty() && all_entries(directory) == model),
        Err(error) => {
            assert!(matches!(error, StoreError::Damaged(_)) && !refused.is_empty(), "{error}");
            assert!(contents(directory)[0] == before[0]);
            salvage(directory, &model);
        }
    }
    match (was_rebuilt, refused.is_empty()) {
        (true, _) => "rebuilt whole",
        (false, true) => "harmless",
        (false, false) => "one space damaged",
    }
}

#[test]
fn a_flipped_bit_or_a_cut_anywhere_never_gives_a_wrong_answer() {
    let (sound, model) = worn_store();
    let (regions, mut tally) = (Regions::of(sound.path()), BTreeMap::<_, usize>::new());
    assert_eq!(regions.ranges.len(), 16, "{:?}", regions.ranges.keys());
    for round in 0..rounds(48, 2_000) {
        let (copy, mut random) = (copy_of(sound.path()), Rng::with_seed(round as u64));
        let harm = regions.damage(copy.path(), round, &mut random);
        println!("round {round}: {harm:?}");
        *tally.entry((harm.region, use_damaged(copy.path(), &model, &mut random))).or_default() += 1;
    }
    println!("{tally:#?}");
    for expected in
        [("block", "one space damaged"), ("free page", "harmless"), ("child number", "rebuilt whole")]
    {
        assert!(tally.contains_key(&expected));
    }
}

#[test]
fn a_page_of_zeros_anywhere_never_gives_a_wrong_answer() {
    let (sound, model) = worn_store();
    let (regions, mut random) = (Regions::of(sound.path()), Rng::with_seed(5));
    for region in ["meta", "branch", "leaf header", "mark", "free list", "block"] {
        for _ in 0..rounds(2, 30) {
            let page = random.choice(&regions.ranges[region]).unwrap().start / regions.page_bytes;
            let copy = copy_of(sound.path());
            overwrite(copy.path(), page * regions.page_bytes, &vec![0; regions.page_bytes]);
            println!("{region}, page {page}");
            let outcome = use_damaged(copy.path(), &model, &mut random);
            assert!(outcome == "rebuilt whole" || !["branch", "free list"].contains(&region), "{outcome}");
        }
    }
}

/// Each page number with every freed page that starts with the same key or block, and so once stood in its place.
fn old_copies(regions: &Regions, region: &str, number_bytes: usize) -> Vec<(usize, usize)> {
    let identity = |page: usize| {
        let start = page * regions.page_bytes;
        let first = start + regions.number(start + 16, 2);
        let key = match regions.number(start + 10, 2) {
            2 => first + 8..first + 15,
            4 => {
                let count = regions.number(start + 16, 2);
                let label = start
                    + 16
                    + regions
                        .data
                        .get(start + 18 + 2 * count)
                        .map(|_| regions.number(start + 18 + 2 * count, 2))?;
                label + 8..label + 17
            }
            _ => return None,
        };
        regions.data.get(key)
    };
    let free: Vec<_> =
        regions.ranges["free page"].iter().map(|page| page.start / regions.page_bytes).collect();
    let copies = |at: usize| {
        let own = identity(regions.number(at, number_bytes));
        free.iter().filter(move |page| own.is_some() && identity(**page) == own).map(move |page| (at, *page))
    };
    regions.ranges[region].iter().flat_map(|number| copies(number.start)).collect()
}

#[test]
fn a_page_number_that_leads_to_an_old_copy_is_noticed() {
    let (sound, model) = worn_store();
    let (regions, mut random) = (Regions::of(sound.path()), Rng::with_seed(6));
    for (region, number_bytes) in [("child number", 4), ("overflow number", 8)] {
        let mut copies = old_copies(&regions, region, number_bytes);
        let mut noticed_count = 0;
        random.shuffle(&mut copies);
        for (at, page) in copies.into_iter().take(rounds(4, 50)) {
            let copy = copy_of(sound.path());
            let running = LmdbStore::open(copy.path()).unwrap();
            overwrite(copy.path(), at, &page.to_le_bytes()[..number_bytes]);
            for space in SPACES {
                // An old page that has just what the new one has is as good.
                match entries_of(&running, space) {
                    Ok(found) => assert!(found.iter().eq(model.iter().filter(|((own, _), _)| *own == space))),
                    Err(_) => noticed_count += 1,
                }
            }
            drop(running);
            assert_eq!(use_damaged(copy.path(), &model, &mut random), "rebuilt whole");
        }
        assert!(noticed_count > 0);
    }
}

#[test]
fn a_sound_store_is_never_taken_for_a_damaged_one() {
    let (directory, mut model, mut random) = (tempdir().unwrap(), Model::new(), Rng::with_seed(7));
    let file_number = || fs::metadata(directory.path().join(FILES[0])).unwrap().ino();
    drop(LmdbStore::open(directory.path()).unwrap());
    // While it is open, no new file can get its number.
    let (_first_file, first_number) = (File::open(directory.path().join(FILES[0])).unwrap(), file_number());
    for round in 0..rounds(25, 500) {
        let store = LmdbStore::open(directory.path()).unwrap();
        assert_eq!(file_number(), first_number, "rebuilt in round {round}");
        // An old read keeps pages from being used again, so the free lists grow.
        let _held = random.bool().then(|| store.snapshot(Space(1)).unwrap());
        for _ in 0..2 {
            write_some(&store, &mut model, random.choice([1, 10, 900]).unwrap(), &mut random);
            let discarded = Space(random.u32(..8));
            store.discard(discarded).unwrap();
            model.retain(|(space, _), _| *space != discarded);
        }
        assert!(read_everything(&store, &model, &mut random).is_empty());
    }
}

/// The last of the space's blocks that have pages of their own.
fn large_block(regions: &Regions, space: Space) -> Range<usize> {
    let is_it = |(own, block): &&(u32, Range<usize>)| *own == space.0 && block.len() > regions.page_bytes / 2;
    regions.blocks.iter().rfind(is_it).unwrap().1.clone()
}

#[test]
fn writes_into_a_damaged_block_are_kept_and_the_damage_stays_until_the_space_is_discarded() {
    let (directory, mut model) = worn_store();
    let (regions, mut random) = (Regions::of(directory.path()), Rng::with_seed(8));
    let block = large_block(&regions, Space(1));
    // Its header as well, by which LMDB would free it.
    overwrite(directory.path(), block.start - 16, &[0xFF; 512]);

    let store = LmdbStore::open(directory.path()).unwrap();
    write_some(&store, &mut model, 3000, &mut random);
    store.close().unwrap();
    assert_eq!(store.damaged_spaces().len(), 1);
    drop(store);
    let store = LmdbStore::open(directory.path()).unwrap();
    let snapshot = store.snapshot(Space(1)).unwrap();
    for ((_, key), value) in model.iter().filter(|((space, _), _)| *space == Space(1)) {
        assert!(snapshot.get(key).unwrap().unwrap() == &value[..]);
    }
    drop(snapshot);
    assert_eq!(read_everything(&store, &model, &mut random), [Space(1)].into());

    store.discard(Space(1)).unwrap();
    model.retain(|(space, _), _| *space != Space(1));
    assert!(store.damaged_spaces().is_empty());
    assert!(all_entries(copy_of(directory.path()).path()) == model);
    drop(store);
    LmdbStore::compact(directory.path(), |_| {}).unwrap();
    assert!(all_entries(directory.path()) == model);
}

#[test]
fn a_block_that_decays_after_it_was_read_is_neither_backed_up_nor_rewritten() {
    let (directory, mut model) = worn_store();
    let (regions, mut random) = (Regions::of(directory.path()), Rng::with_seed(9));
    let store = LmdbStore::open(directory.path()).unwrap();
    assert!(read_everything(&store, &model, &mut random).is_empty());
    let last_byte = large_block(&regions, Space(2)).end - 1;
    overwrite(directory.path(), last_byte, &[regions.data[last_byte] ^ 1]);

    assert!(matches!(entries_of(&store, Space(2)), Err(StoreError::Damaged(_))));
    write_some(&store, &mut model, 3000, &mut random);
    store.close().unwrap();
    assert_eq!(read_everything(&store, &model, &mut random), [Space(2)].into());
}

#[test]
fn a_free_list_that_decays_under_a_running_store_stops_checkpoints_before_they_do_harm() {
    let (directory, mut model) = worn_store();
    let (regions, mut random) = (Regions::of(directory.path()), Rng::with_seed(10));
    let store = LmdbStore::open(directory.path()).unwrap();
    let list = regions.ranges["free list"].iter().max_by_key(|part| part.len()).unwrap();
    let live_page = large_block(&regions, Space(2)).start / regions.page_bytes;
    overwrite(directory.path(), list.end - 8, &live_page.to_le_bytes());

    put(&store, &[1, 0, 0], b"kept").wait().unwrap();
    model.insert((SPACE, vec![1, 0, 0]), b"kept".to_vec());
    assert!(matches!(store.close(), Err(StoreError::Damaged(_))));
    drop(store);
    assert_eq!(use_damaged(directory.path(), &model, &mut random), "rebuilt whole");
}

#[test]
fn a_data_file_that_is_older_than_its_log_or_empty_is_refused() {
    let (directory, mut model) = worn_store();
    let old = contents(directory.path())[0].clone();
    write_some(&LmdbStore::open(directory.path()).unwrap(), &mut model, 1, &mut Rng::with_seed(1));
    // This erases the frames that could have made up for it.
    LmdbStore::compact(directory.path(), |_| {}).unwrap();
    for data in [&old[..], &[]] {
        fs::write(directory.path().join(FILES[0]), data).unwrap();
        assert!(matches!(LmdbStore::open(directory.path()), Err(StoreError::Damaged(_))));
    }
}

#[test]
fn a_cut_that_takes_only_the_last_commit_loses_nothing_while_the_log_has_it() {
    let (directory, mut model) = worn_store();
    let mut random = Rng::with_seed(2);
    LmdbStore::compact(directory.path(), |_| {}).unwrap();
    let compacted = contents(directory.path())[0].len();
    // Few enough for the checkpoint to take one commit.
    write_some(&LmdbStore::open(directory.path()).unwrap(), &mut model, 12, &mut random);
    fs::write(directory.path().join(FILES[0]), &contents(directory.path())[0][..compacted]).unwrap();
    assert_eq!(use_damaged(directory.path(), &model, &mut random), "rebuilt whole");
}

#[test]
fn salvage_takes_the_log_too_and_owns_up_to_a_lost_commit() {
    let crashed = crashed();
    let whole = all_entries(copy_of(crashed.path()).path());
    assert_eq!((whole.len(), salvage(crashed.path(), &whole)), (4, 0));
    assert_eq!(
        salvage(with_log_changed(crashed.path(), |log| log[2 * FRAME_BYTES - 1] ^= 1).path(), &whole),
        1
    );
}

#[test]
#[ignore = "the child process of the next test"]
fn child() {
    let Ok(fate) = std::env::var("CHILD_FATE") else { return };
    let (directory, model) = worn_store();
    let regions = Regions::of(directory.path());
    let store = LmdbStore::open(directory.path()).unwrap();
    match fate.as_str() {
        "cut" => {
            File::options().write(true).open(directory.path().join(FILES[0])).unwrap().set_len(8192).unwrap()
        }
        // Each says that it has duplicates, for which LMDB has no cursor.
        "flags" => regions.ranges["leaf node"]
            .iter()
            .for_each(|node| overwrite(directory.path(), node.start + 4, &[4])),
        _ => {
            fn recurse(depth: usize) -> usize {
                if depth == 0 { 0 } else { std::hint::black_box([recurse(depth - 1); 64])[0] }
            }
            recurse(usize::MAX);
        }
    }
    read_everything(&store, &model, &mut Rng::with_seed(1));
}

#[test]
fn a_crash_in_the_file_names_its_cause_and_a_stack_overflow_still_does() {
    let last_words = "data.mdb is damaged or cannot be read";
    for (fate, code, words) in
        [("cut", Some(1), last_words), ("flags", Some(1), last_words), ("deep", None, "overflowed its stack")]
    {
        let (mut command, scratch) = (Command::new(std::env::current_exe().unwrap()), tempdir().unwrap());
        command.args(["--exact", "store_decay::child", "--ignored", "--nocapture"]);
        let output = command.env("CHILD_FATE", fate).env("TMPDIR", scratch.path()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == code && said.contains(words), "{fate}: {}, {said}", output.status);
        assert_eq!(said.contains(last_words), code.is_some());
    }
}
