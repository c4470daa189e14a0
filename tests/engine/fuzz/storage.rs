use std::fs;
use std::io::Write;
use std::sync::Arc;

use futures_util::TryStreamExt;
use serde_json::json;
use telha::backup::{Item, Reader};
use telha::clock::Clock;
use telha::contracts::Audience;
use telha::contracts::v1::BackupRequest;
use telha::operations::{Restore, verify};
use telha::settings::Settings;
use telha::store::{LmdbStore, Scan, Store, StoreError, StoreResult};

use super::Tally;
use crate::frame::caller;
use crate::long::rounds;
use crate::mutator::Mutator;
use crate::rig::Rig;
use crate::store_conformance::{SPACE, rows};
use crate::store_recovery::{COMMITS, FRAME_BYTES, crashed, with_log_changed};

const LOG_BYTES: usize = FRAME_BYTES * COMMITS as usize;

fn recovered(directory: &std::path::Path) -> StoreResult<Vec<(Vec<u8>, Vec<u8>)>> {
    Ok(rows(&*LmdbStore::open(directory)?.snapshot(SPACE)?, Scan::prefix([1])))
}

#[test]
fn a_damaged_log_is_refused_or_gives_a_true_prefix_with_every_whole_commit_before_the_damage() {
    let crashed = crashed();
    let log = fs::read(crashed.path().join("log-0")).unwrap()[..LOG_BYTES].to_vec();
    let whole = recovered(with_log_changed(crashed.path(), |_| {}).path()).unwrap();
    let (mut mutator, mut tally) = (Mutator::new(15), Tally::default());
    for _ in 0..rounds(100, 3_000) {
        let damaged = mutator.bytes(&[&log]);
        let sound_commits =
            damaged.iter().zip(&log).take_while(|(left, right)| left == right).count() / FRAME_BYTES;
        let survives = |frame: &[u8]| damaged.windows(FRAME_BYTES).any(|window| window == frame);
        let last_survivor = log.chunks(FRAME_BYTES).rposition(survives).map_or(0, |last| last + 1);
        match tally.count(recovered(with_log_changed(crashed.path(), |log| log.clone_from(&damaged)).path()))
        {
            Ok(found) => assert!(whole.starts_with(&found) && found.len() == last_survivor, "{damaged:?}"),
            Err(error) => {
                assert!(matches!(error, StoreError::Damaged(_)) && sound_commits < 3, "{error}: {damaged:?}")
            }
        }
    }
    tally.assert_mixed();
}

/// The checksums are made again, so that the damage reaches what reads the writes.
#[test]
fn a_frame_of_any_bytes_is_refused_or_leaves_a_store_that_works() {
    let crashed = crashed();
    let (mut mutator, mut tally) = (Mutator::new(16), Tally::default());
    for _ in 0..rounds(100, 3_000) {
        let directory = with_log_changed(crashed.path(), |log| {
            let start = LOG_BYTES - FRAME_BYTES;
            // Its value is left short, so that more of the damage falls on lengths.
            let mut write = log[start + 32..start + 50].to_vec();
            (write[4], write[10]) = (10, 3);
            let payload = mutator.bytes(&[write.repeat(2)]);
            log.truncate(start + 16);
            log.extend(
                (payload.len() as u64)
                    .to_le_bytes()
                    .into_iter()
                    .chain(crc32fast::hash(&payload).to_le_bytes()),
            );
            log.extend(crc32fast::hash(&log[start..]).to_le_bytes().into_iter().chain(payload));
        });
        match tally.count(recovered(directory.path())) {
            Ok(found) => assert_eq!(recovered(directory.path()).unwrap(), found),
            Err(error) => assert!(matches!(error, StoreError::Damaged(_)), "{error}"),
        }
    }
    tally.assert_mixed();
}

fn backup() -> Vec<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (rig, _) = Rig::probed(Settings::default());
        rig.try_index("T", &["n"]).await.unwrap();
        for version in 0..20 {
            rig.load("T", [json!({"n": version}), json!({"n": [1, "a"]})]).await;
        }
        let pieces = rig
            .engine
            .stream(&caller("any", "org", Audience::Operator), BackupRequest::default())
            .await
            .unwrap();
        pieces.map_ok(|piece| piece.content).try_concat().await.unwrap()
    })
}

/// What the reader gives out, and whether it found the file whole.
fn given_out(file: &[u8]) -> (Vec<String>, telha::Result<()>) {
    let mut given = Vec::new();
    let outcome = Reader::open(file).and_then(|(mut reader, header)| {
        given.push(format!("{header:?}"));
        while let Some(item) = reader.next_item()? {
            given.push(match item {
                Item::LeftOut => continue,
                Item::Section(section) => format!("{section:?}"),
                Item::Entries(batch) => {
                    let mut digest = crc32fast::Hasher::new();
                    batch.entries().try_for_each(|entry| {
                        entry.map(|(key, value)| digest.update(&[key, b":", value].concat()))
                    })?;
                    digest.finalize().to_string()
                }
            });
        }
        Ok(())
    });
    (given, outcome)
}

#[test]
fn a_damaged_backup_is_refused_having_given_out_a_true_prefix() {
    let (file, mut mutator, mut tally) = (backup(), Mutator::new(17), Tally::default());
    let (whole, outcome) = given_out(&file);
    assert!(outcome.is_ok() && whole.len() == 5, "{whole:?}");
    for _ in 0..rounds(3_000, 200_000) {
        let damaged = mutator.bytes(&[&file]);
        let (given, outcome) = given_out(&damaged);
        assert!(whole.starts_with(&given));
        assert_eq!(
            tally.count(outcome).err().map(|error| error.reason().slug()),
            (damaged != file).then_some("input_invalid")
        );
    }
    tally.assert_mixed();
}

/// The checksums are made again, as they are when damaged data is backed up.
#[test]
fn a_backup_of_any_frames_is_refused_or_restored_and_can_then_be_verified() {
    let (file, mut frames) = (backup(), Vec::new());
    let (first_line, mut rest) = file.split_at(16);
    while let Some((&[kind, length @ ..], after)) = rest.split_first_chunk::<5>() {
        let (payload, after) = after.split_at(u32::from_be_bytes(length) as usize);
        let unpacked = if kind == 3 {
            lz4_flex::block::decompress_size_prepended(payload).unwrap()
        } else {
            payload.into()
        };
        frames.push((kind, unpacked));
        rest = &after[4..];
    }
    let (mut mutator, mut tally, mut faults_found) = (Mutator::new(18), Tally::default(), 0);
    for round in 0..2_000 {
        // Few changes both restore and leave a fault, and which do depends on every byte of the file.
        if round >= rounds(80, 2_000) && faults_found > 0 {
            break;
        }
        // Mostly the tenant's entries.
        let chosen =
            if mutator.random.bool() { frames.len() - 2 } else { mutator.random.usize(..frames.len()) };
        let (mut forged, mut checksum) = (tempfile::tempfile().unwrap(), crc32fast::Hasher::new());
        forged.write_all(first_line).unwrap();
        for (number, (kind, payload)) in frames.iter().enumerate() {
            let payload = if number == chosen { mutator.bytes(&[payload]) } else { payload.clone() };
            let payload = if *kind == 3 { lz4_flex::block::compress_prepend_size(&payload) } else { payload };
            let frame = [&[*kind][..], &(payload.len() as u32).to_be_bytes(), &payload].concat();
            checksum.update(&frame);
            forged.write_all(&[&frame[..], &checksum.clone().finalize().to_be_bytes()].concat()).unwrap();
        }
        let directory = tempfile::tempdir().unwrap();
        let store: Arc<dyn Store> = Arc::new(LmdbStore::open(directory.path()).unwrap());
        if tally
            .count(
                Restore::check(forged, Default::default(), &mut drop)
                    .and_then(|restore| restore.run(&*store, &Clock::system(), &mut drop)),
            )
            .is_ok()
        {
            let report = verify(store, &Clock::system(), None, &mut |_, _| {}).unwrap().tenants;
            faults_found += usize::from(report.iter().any(|(_, findings)| !findings.faults.is_empty()));
        }
    }
    tally.assert_mixed();
    assert!(faults_found > 0);
}
