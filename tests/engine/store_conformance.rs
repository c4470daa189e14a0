//! What the storage trait promises, checked on every back end.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fastrand::Rng;
use telha::limits::KEY_BYTES;
use telha::store::{
    LmdbStore, Pending, PostgresStore, Scan, Snapshot, Space, Store, StoreError, StoreResult,
};

/// A place that holds a store, and outlives it.
trait Place {
    fn open(&self) -> Arc<dyn Store>;
}

impl Place for tempfile::TempDir {
    fn open(&self) -> Arc<dyn Store> {
        Arc::new(LmdbStore::open(self.path()).unwrap())
    }
}

#[cfg(target_os = "linux")]
impl Place for crate::machine::Disk {
    fn open(&self) -> Arc<dyn Store> {
        Arc::new(LmdbStore::open(&self.store()).unwrap())
    }
}

impl Place for crate::postgres::Schema {
    fn open(&self) -> Arc<dyn Store> {
        Arc::new(PostgresStore::open(&self.url).unwrap())
    }
}

macro_rules! conformance {
    ($($test:ident),* $(,)?) => {
        mod lmdb {
            $(#[test] fn $test() { super::$test(&tempfile::tempdir().unwrap()) })*
        }
        mod postgres {
            $(#[test] fn $test() { crate::postgres::Schema::fresh().inspect(|schema| super::$test(schema)); })*
        }
    };
}

conformance!(
    random_writes_and_reads_match_a_model,
    a_snapshot_does_not_move,
    a_failed_write_leaves_nothing_and_harms_no_other,
    keys_up_to_the_limit_are_kept_and_others_refused,
    concurrent_increments_are_all_counted,
    five_hundred_reads_at_once_are_answered,
    closing_finishes_queued_writes_and_refuses_later_ones,
    a_dropped_write_that_has_not_run_is_cancelled,
    subscribers_hear_of_a_space,
    large_values_and_long_scans_come_back_whole,
    a_discarded_space_is_empty_and_the_others_stay,
    a_blocked_write_holds_up_its_own_space_and_no_other,
    more_heavy_lanes_than_threads_hold_up_no_light_one,
    first_writes_that_are_known_to_be_large_hold_up_no_light_one,
    each_space_runs_its_writes_in_the_order_queued,
    a_write_that_only_read_waits_until_what_it_read_is_durable,
);

pub const SPACE: Space = Space(1);

type Model = BTreeMap<Vec<u8>, Vec<u8>>;
pub type Rows = Vec<(Vec<u8>, Vec<u8>)>;

pub fn put(store: &dyn Store, key: &[u8], value: &[u8]) -> Pending<(), StoreError> {
    put_in(store, SPACE, key, value)
}

pub fn put_in(store: &dyn Store, space: Space, key: &[u8], value: &[u8]) -> Pending<(), StoreError> {
    let (key, value) = (key.to_vec(), value.to_vec());
    store.write(space, move |transaction| {
        transaction.put(&key, &value);
        Ok(())
    })
}

/// Queues a write that changes nothing, and blocks its lane until the sender is dropped.
pub fn block(store: &dyn Store, space: Space) -> (mpsc::Sender<()>, Pending<(), StoreError>) {
    let (release, released) = mpsc::channel();
    (release, store.write(space, move |_| released.recv().or(Ok(()))))
}

/// Fails, where waiting would hang.
pub fn answered<T: Send + 'static>(write: Pending<T, StoreError>) -> StoreResult<T> {
    let (answer, outcome) = mpsc::channel();
    std::thread::spawn(move || answer.send(write.wait()));
    outcome.recv_timeout(Duration::from_secs(60)).expect("the write is held up")
}

pub fn get(store: &dyn Store, key: &[u8]) -> Option<Vec<u8>> {
    store.snapshot(SPACE).unwrap().get(key).unwrap().map(Vec::from)
}

pub fn rows(snapshot: &dyn Snapshot, scan: Scan) -> Rows {
    snapshot.scan(scan).map(|entry| entry.map(|(key, value)| (key.into(), value.into())).unwrap()).collect()
}

/// Few letters, so that keys repeat and are prefixes of each other; some share a long start.
fn random_key(random: &mut Rng) -> Vec<u8> {
    let mut key = vec![random.choice([0, 1, 2, 0xFF]).unwrap()];
    key.resize(random.choice([1, 1, 15, 40]).unwrap(), 0);
    key.extend((0..random.usize(..5)).map(|_| random.choice([0, 1, 7, 0x80, 0xFF]).unwrap()));
    key
}

fn random_scan(random: &mut Rng) -> Scan {
    let (start, mut end) = (random_key(random), random_key(random));
    if random.u8(..4) > 0 {
        end[0] = start[0];
    }
    let limit = random.choice([0, 1, 3, 50, usize::MAX]).unwrap();
    Scan { start, end, reverse: random.bool(), limit }
}

fn expected(model: &Model, scan: &Scan) -> Rows {
    let within =
        model.range(scan.start.clone()..).take_while(|(key, _)| **key < scan.end && key[0] == scan.start[0]);
    let mut rows: Vec<_> = within.collect();
    if scan.reverse {
        rows.reverse();
    }
    rows.into_iter().take(scan.limit).map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn check_reads(snapshot: &dyn Snapshot, model: &Model, random: &mut Rng) {
    let mut keys: Vec<_> = (0..random.usize(..50)).map(|_| random_key(random)).collect();
    if random.bool() {
        keys.sort();
    }
    let values = snapshot.get_many(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap();
    assert!(values.iter().map(Option::as_deref).eq(keys.iter().map(|key| model.get(key).map(Vec::as_slice))));
    let key = random_key(random);
    assert_eq!(snapshot.get(&key).unwrap().as_deref(), model.get(&key).map(Vec::as_slice));

    let scans: Vec<_> = (0..random.usize(..5)).map(|_| random_scan(random)).collect();
    let batched = snapshot.scan_many(scans.clone()).unwrap();
    assert_eq!(batched.len(), scans.len());
    for (scan, batched) in scans.into_iter().zip(batched) {
        let wanted = expected(model, &scan);
        let batched: Rows = batched.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        assert!(batched == wanted, "in a batch: {scan:?}");
        assert!(rows(snapshot, scan.clone()) == wanted, "{scan:?}");
    }
}

/// Queues a random write that checks its own reads, and makes the same changes to the model.
fn random_write(
    store: &dyn Store,
    space: Space,
    model: &mut Model,
    random: &mut Rng,
) -> Pending<(), StoreError> {
    let (before, seed, delete_share) =
        (model.clone(), random.u64(..), random.choice([0.1, 0.3, 0.9]).unwrap());
    let mut changes = Vec::new();
    for _ in 0..random.choice([1, 5, 30, 400]).unwrap() {
        let length = random.choice([0, 3, 3, 20, 20, 300, 300, 1500, 5000]).unwrap();
        changes
            .push((random_key(random), (random.f64() > delete_share).then(|| vec![random.u8(..); length])));
    }
    let apply = |model: &mut Model, (key, value): &(Vec<u8>, Option<Vec<u8>>)| match value {
        Some(value) => model.insert(key.clone(), value.clone()),
        None => model.remove(key),
    };
    changes.iter().for_each(|change| drop(apply(model, change)));
    store.write(space, move |transaction| {
        let (mut model, mut random) = (before.clone(), Rng::with_seed(seed));
        for change in &changes {
            apply(&mut model, change);
            match change {
                (key, Some(value)) => transaction.put(key, value),
                (key, None) => transaction.delete(key),
            }
            if random.usize(..changes.len()) == 0 {
                check_reads(transaction, &model, &mut random);
            }
        }
        check_reads(transaction.base(), &before, &mut random);
        Ok(())
    })
}

fn random_writes_and_reads_match_a_model(place: &dyn Place) {
    let mut random = Rng::with_seed(1);
    let mut models = [0, 1, 256, u32::MAX].map(|space| (Space(space), Model::new()));
    // Reopening moves what was written into the back end's settled form.
    for _ in 0..12 {
        let store = place.open();
        for _ in 0..6 {
            let mut pending = Vec::new();
            for _ in 0..random.usize(1..12) {
                let (space, model) = &mut models[random.usize(..4)];
                pending.push(random_write(&*store, *space, model, &mut random));
            }
            pending.into_iter().for_each(|write| write.wait().unwrap());
            for (space, model) in &models {
                check_reads(&*store.snapshot(*space).unwrap(), model, &mut random);
            }
        }
        for ((space, model), first) in models.iter().flat_map(|model| [0, 1, 2].map(|first| (model, first))) {
            let all = Scan::prefix([first]);
            assert!(rows(&*store.snapshot(*space).unwrap(), all.clone()) == expected(model, &all));
        }
        store.close().unwrap();
    }
}

fn a_snapshot_does_not_move(place: &dyn Place) {
    let store = place.open();
    put(&*store, b"k1", b"old").wait().unwrap();
    let snapshot = store.snapshot(SPACE).unwrap();
    assert_eq!(snapshot.get(b"k1").unwrap().unwrap(), &b"old"[..]);
    put(&*store, b"k1", b"new").wait().unwrap();
    put(&*store, b"k2", b"new").wait().unwrap();
    // Long enough for a checkpoint.
    std::thread::sleep(Duration::from_millis(400));
    assert_eq!(rows(&*snapshot, Scan::prefix(b"k")), [(b"k1".to_vec(), b"old".to_vec())]);
    assert_eq!(get(&*store, b"k1").unwrap(), b"new");
}

fn a_failed_write_leaves_nothing_and_harms_no_other(place: &dyn Place) {
    let store = place.open();
    let before = put(&*store, b"k1", b"");
    let refused = store.write(SPACE, |transaction| {
        transaction.put(b"k2", b"");
        StoreResult::<()>::Err(StoreError::Damaged("on purpose".into()))
    });
    let panicked = store.write(SPACE, |transaction| -> StoreResult<()> {
        transaction.put(b"k3", b"");
        panic!("on purpose")
    });
    put(&*store, b"k4", b"").wait().unwrap();
    before.wait().unwrap();
    assert!(matches!(refused.wait(), Err(StoreError::Damaged(_))));
    assert!(matches!(panicked.wait(), Err(StoreError::Panicked)));
    let keys = rows(&*store.snapshot(SPACE).unwrap(), Scan::prefix(b"k"));
    assert!(keys.iter().map(|(key, _)| key).eq([b"k1", b"k4"]));
}

fn keys_up_to_the_limit_are_kept_and_others_refused(place: &dyn Place) {
    let (store, longest) = (place.open(), [9; KEY_BYTES]);
    put(&*store, &longest, b"kept").wait().unwrap();
    for length in [0, KEY_BYTES + 1, 70_000] {
        let key = vec![9; length];
        assert!(matches!(put(&*store, &key, b"").wait(), Err(StoreError::KeyLength(told)) if told == length));
    }
    drop(store);
    let store = place.open();
    assert_eq!(get(&*store, &longest).unwrap(), b"kept");
    assert_eq!((get(&*store, b""), get(&*store, &[9; 5000])), (None, None));
    let snapshot = store.snapshot(SPACE).unwrap();
    assert_eq!(rows(&*snapshot, Scan::range([9], [9; 5000]).reversed()).len(), 1);
    assert_eq!(rows(&*snapshot, Scan::prefix([9]).after(&longest)), []);
}

pub fn increment(store: &dyn Store) -> Pending<u64, StoreError> {
    increment_in(store, SPACE)
}

fn increment_in(store: &dyn Store, space: Space) -> Pending<u64, StoreError> {
    store.write(space, |transaction| {
        let count =
            transaction.get(b"count")?.map_or(0, |count| u64::from_le_bytes(count[..].try_into().unwrap()));
        transaction.put(b"count", &(count + 1).to_le_bytes());
        Ok(count + 1)
    })
}

fn concurrent_increments_are_all_counted(place: &dyn Place) {
    let store = place.open();
    let count_and_read_back = || {
        let count = increment(&*store).wait().unwrap();
        assert!(u64::from_le_bytes(get(&*store, b"count").unwrap().try_into().unwrap()) >= count);
        count
    };
    let mut counts: Vec<u64> = std::thread::scope(|scope| {
        let callers = [(); 8].map(|()| scope.spawn(|| [(); 50].map(|()| count_and_read_back())));
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=400));
}

fn five_hundred_reads_at_once_are_answered(place: &dyn Place) {
    let store = place.open();
    put(&*store, b"k", b"v").wait().unwrap();
    let all_open = std::sync::Barrier::new(500);
    std::thread::scope(|scope| {
        for _ in 0..500 {
            scope.spawn(|| {
                let snapshot = store.snapshot(SPACE);
                all_open.wait();
                assert_eq!(snapshot.unwrap().get(b"k").unwrap().unwrap(), &b"v"[..]);
            });
        }
    });
}

fn closing_finishes_queued_writes_and_refuses_later_ones(place: &dyn Place) {
    let store = place.open();
    let queued: Vec<_> = (0..100).map(|_| increment(&*store)).collect();
    store.close().unwrap();
    assert!(queued.into_iter().map(|write| write.wait().unwrap()).eq(1..=100));
    assert!(matches!(increment(&*store).wait(), Err(StoreError::Closed)));
    drop(store);
    assert_eq!(increment(&*place.open()).wait().unwrap(), 101);
}

fn a_dropped_write_that_has_not_run_is_cancelled(place: &dyn Place) {
    let store = place.open();
    let (release, blocking) = block(&*store, SPACE);
    drop((increment(&*store), release));
    blocking.wait().unwrap();
    assert_eq!(increment(&*store).wait().unwrap(), 1);
}

fn subscribers_hear_of_a_space(place: &dyn Place) {
    let store = place.open();
    store.health().unwrap();
    let mut notices = store.subscribe();
    store.notify(Space(42));
    assert_eq!(notices.blocking_recv().unwrap(), Space(42));
}

fn large_values_and_long_scans_come_back_whole(place: &dyn Place) {
    let entry = |number: u32| {
        let length = if number.is_multiple_of(2000) { 3 << 20 } else { 10 };
        ([&[5][..], &number.to_be_bytes()].concat(), vec![number as u8; length])
    };
    let mut all: Rows = (0..10_000).map(entry).collect();
    for parity in 0..2 {
        let store = place.open();
        let write = store.write(SPACE, move |transaction| {
            (parity..10_000).step_by(2).map(entry).for_each(|(key, value)| transaction.put(&key, &value));
            StoreResult::Ok(())
        });
        write.wait().unwrap();
    }
    let store = place.open();
    let snapshot = store.snapshot(SPACE).unwrap();
    assert!(rows(&*snapshot, Scan::prefix([5])) == all);
    all.reverse();
    assert!(rows(&*snapshot, Scan::prefix([5]).reversed().limit(9000)) == all[..9000]);
}

fn a_discarded_space_is_empty_and_the_others_stay(place: &dyn Place) {
    let store = place.open();
    for (space, count) in [(Space(0), 1), (SPACE, 12_000_u16), (Space(2), 1)] {
        let write = store.write(space, move |transaction| {
            (0..count).for_each(|number| transaction.put(&number.to_be_bytes(), b"v"));
            StoreResult::Ok(())
        });
        write.wait().unwrap();
    }
    store.discard(SPACE).unwrap();
    put(&*store, b"again", b"").wait().unwrap();
    drop(store);
    let store = place.open();
    let count = |space| telha::store::every_entry(&*store.snapshot(Space(space)).unwrap()).unwrap().count();
    assert_eq!([0, 1, 2].map(count), [1, 1, 1]);
}

fn a_blocked_write_holds_up_its_own_space_and_no_other(place: &dyn Place) {
    let store = place.open();
    let (release, _blocking) = block(&*store, SPACE);
    let behind = increment(&*store);
    for count in 1..=20 {
        assert_eq!(answered(increment_in(&*store, Space(2))).unwrap(), count);
    }
    assert_eq!(get(&*store, b"count"), None);
    drop(release);
    assert_eq!(answered(behind).unwrap(), 1);
}

fn more_heavy_lanes_than_threads_hold_up_no_light_one(place: &dyn Place) {
    let store = place.open();
    let make_heavy_and_block = |space| {
        let (start, _starting) = block(&*store, space);
        let large = store.write(space, |transaction| {
            transaction.put(b"large", &[0; 100_000]);
            // Long enough to end the turn.
            std::thread::sleep(Duration::from_millis(30));
            StoreResult::Ok(())
        });
        let blocked = block(&*store, space);
        drop(start);
        answered(large).unwrap();
        blocked
    };
    let more_than_threads = 2 * std::thread::available_parallelism().unwrap().get() as u32 + 8;
    let blocked: Vec<_> = (2..2 + more_than_threads).map(Space).map(make_heavy_and_block).collect();
    assert_eq!(answered(increment(&*store)).unwrap(), 1);
    let (releases, writes): (Vec<_>, Vec<_>) = blocked.into_iter().unzip();
    drop(releases);
    writes.into_iter().for_each(|write| answered(write).unwrap());
}

fn first_writes_that_are_known_to_be_large_hold_up_no_light_one(place: &dyn Place) {
    let store = place.open();
    let block_as_large = |space| {
        let (release, released) = mpsc::channel::<()>();
        (release, store.write_sized(space, 1 << 20, move |_| released.recv().or(Ok(()))))
    };
    let more_than_threads = 2 * std::thread::available_parallelism().unwrap().get() as u32 + 8;
    let (releases, writes): (Vec<_>, Vec<_>) =
        (2..2 + more_than_threads).map(Space).map(block_as_large).unzip();
    assert_eq!(answered(increment(&*store)).unwrap(), 1);
    drop(releases);
    writes.into_iter().for_each(|write| answered(write).unwrap());
}

/// Large writes move a lane between the light and the heavy threads, and are logged in pieces.
fn each_space_runs_its_writes_in_the_order_queued(place: &dyn Place) {
    let (store, mut random) = (place.open(), Rng::with_seed(3));
    let (mut counts, mut fillers, mut last_fillers) = ([(); 5].map(|()| Vec::new()), Vec::new(), [(0, 0); 5]);
    for number in 0..1_500_u32 {
        let space = random.usize(..counts.len());
        counts[space].push(increment_in(&*store, Space(space as u32)));
        if number % 50 == 0 {
            let (byte, length) = (random.u8(..), random.choice([10, 100_000, 3 << 20]).unwrap());
            fillers.push(put_in(&*store, Space(space as u32), b"filler", &vec![byte; length]));
            last_fillers[space] = (byte, length);
        }
    }
    fillers.into_iter().for_each(|write| write.wait().unwrap());
    for (space, (writes, (byte, length))) in counts.into_iter().zip(last_fillers).enumerate() {
        let queued = writes.len() as u64;
        assert!(writes.into_iter().map(|write| write.wait().unwrap()).eq(1..=queued));
        let snapshot = store.snapshot(Space(space as u32)).unwrap();
        assert_eq!(snapshot.get(b"count").unwrap().unwrap(), &queued.to_le_bytes()[..]);
        assert!(snapshot.get(b"filler").unwrap().unwrap_or_default() == vec![byte; length]);
    }
}

fn a_write_that_only_read_waits_until_what_it_read_is_durable(place: &dyn Place) {
    let store = place.open();
    for key in [b"k1", b"k2", b"k3"] {
        let _large = put(&*store, key, &vec![1; 9 << 20]);
        let saw_it = store.write(SPACE, |transaction| StoreResult::Ok(transaction.get(key)?.is_some()));
        assert!(saw_it.wait().unwrap() && get(&*store, key).is_some());
    }
}

/// The place must refuse a value of 12 MiB.
fn writes_that_built_on_a_refused_one_fail_with_it(place: &dyn Place) {
    let store = place.open();
    assert_eq!(increment(&*store).wait().unwrap(), 1);
    let (mut stacked_count, mut kept) = (0, 0_u32);
    // Whether a write runs before the refusal is known is a race, which it nearly always wins.
    while stacked_count < 6 {
        let (release, _blocking) = block(&*store, SPACE);
        let refused = put(&*store, b"large", &vec![1; 12 << 20]);
        let later = [true, false, true].map(|changes_something| {
            let (saw, seen) = mpsc::channel();
            let write = store.write(SPACE, move |transaction| {
                saw.send(transaction.get(b"large")?.is_some()).unwrap();
                if changes_something {
                    transaction.put(&[b"kept", &kept.to_be_bytes()[..]].concat(), b"");
                }
                StoreResult::Ok(changes_something)
            });
            kept += 1;
            (write, seen, kept - 1)
        });
        drop(release);
        assert!(refused.wait().is_err());
        for (write, seen, number) in later {
            let outcome = write.wait();
            let was_stacked = seen.try_iter().last().unwrap();
            assert_eq!(outcome.is_err(), was_stacked);
            let is_stored = get(&*store, &[b"kept", &number.to_be_bytes()[..]].concat()).is_some();
            assert_eq!(is_stored, outcome.unwrap_or(false));
            stacked_count += u32::from(was_stacked);
        }
        assert!(kept < 600, "no write ever ran on top of the refused one");
    }
    assert_eq!(increment(&*store).wait().unwrap(), 2);
    let before = rows(&*store.snapshot(SPACE).unwrap(), Scan::prefix(b"kept"));
    drop(store);
    let store = place.open();
    assert_eq!((get(&*store, b"large"), increment(&*store).wait().unwrap()), (None, 3));
    assert_eq!(rows(&*store.snapshot(SPACE).unwrap(), Scan::prefix(b"kept")), before);
}

#[cfg(target_os = "linux")]
#[test]
fn writes_that_built_on_one_that_the_disk_refused_fail_with_it() {
    use crate::machine::Disk;

    if Disk::is_possible() {
        let disk = Disk::new("64M");
        disk.fill(8 << 20);
        writes_that_built_on_a_refused_one_fail_with_it(&disk);
    }
}

#[test]
fn writes_that_built_on_one_that_postgresql_refused_fail_with_it() {
    let Some(schema) = crate::postgres::Schema::fresh() else { return };
    drop(schema.open());
    crate::postgres::execute(&schema.url, "ALTER TABLE telha_entries ADD CHECK (length(value) < 1000000)")
        .unwrap();
    writes_that_built_on_a_refused_one_fail_with_it(&schema);
}

/// Keys that are read again and again are found by their first eleven bytes, and by where their blocks
/// lay at the last checkpoint.
#[test]
fn repeated_reads_follow_the_tree_through_checkpoints() {
    let (directory, random) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(11));
    let store = directory.open();
    let key_near_the_edge = |random: &mut Rng| -> Vec<u8> {
        let start = std::iter::repeat_n(random.u8(1..3), random.choice([1, 7]).unwrap());
        start.chain((0..random.usize(..8)).map(|_| random.choice([0, 1, 0xFF]).unwrap())).collect()
    };
    let (mut models, mut snapshots) = ([Model::new(), Model::new()], Vec::new());
    for round in 0..3u8 {
        for (space, model) in [Space(1), Space(2)].into_iter().zip(&mut models) {
            let changes: Rows = (0..800)
                .map(|_| (key_near_the_edge(random), vec![round + space.0 as u8 * 16; random.usize(..1_500)]))
                .collect();
            model.extend(changes.clone());
            let write = store.write(space, move |transaction| -> StoreResult<()> {
                changes.iter().for_each(|(key, value)| transaction.put(key, value));
                Ok(())
            });
            write.wait().unwrap();
        }
        // The file grows with each checkpoint, as the older snapshots keep their pages.
        let size = || std::fs::metadata(directory.path().join("data.mdb")).unwrap().len();
        let (before, deadline) = (size(), std::time::Instant::now() + Duration::from_secs(30));
        while size() == before && std::time::Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        std::thread::sleep(Duration::from_millis(200));

        snapshots.extend(
            [1, 2].map(|space| store.snapshot(Space(space)).unwrap()).into_iter().zip(models.clone()),
        );
        for (snapshot, model) in snapshots.iter().rev().cycle().take(40 * snapshots.len()) {
            let keys: Vec<_> = (0..50).map(|_| key_near_the_edge(random)).collect();
            let values = snapshot.get_many(&Vec::from_iter(keys.iter().map(Vec::as_slice))).unwrap();
            for (key, value) in keys.iter().zip(values) {
                assert!(value.as_deref() == model.get(key).map(Vec::as_slice), "{key:?}");
            }
            let scan = Scan::range(&keys[0], [0xFF]).limit(8);
            assert!(rows(&**snapshot, scan.clone()) == expected(model, &scan), "{scan:?}");
        }
    }
}

/// One entry in a hundred grows a little, which touches a quarter of the blocks.
#[test]
fn scattered_changes_grow_the_file_by_far_less_than_the_blocks_that_they_touch() {
    const ENTRIES: u32 = 100_000;
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(12));
    // Closing the store leaves everything in the tree.
    let write_and_measure = |entries: Vec<(u32, usize)>| {
        let store = directory.open();
        let write = store.write(Space(1), move |transaction| -> StoreResult<()> {
            entries.iter().for_each(|(key, length)| transaction.put(&key.to_be_bytes(), &vec![7; *length]));
            Ok(())
        });
        write.wait().and_then(|()| store.close()).unwrap();
        std::fs::metadata(directory.path().join("data.mdb")).unwrap().len()
    };
    let before = write_and_measure(Vec::from_iter((0..ENTRIES).map(|key| (key, 118))));
    let after = write_and_measure(Vec::from_iter((0..ENTRIES / 100).map(|_| (random.u32(..ENTRIES), 140))));
    assert!(after - before < before / 16, "{before} bytes grew to {after}");
}
