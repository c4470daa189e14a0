//! Putting a backup into a store that no server is using.
//!
//! The file is read twice: once to check it and the target, and only then to copy it. A mark in the server's
//! space covers the copying, so a store that was left half restored serves nobody until that is run again.

use std::fs::File;
use std::io::{BufReader, Seek};

use serde::{Deserialize, Serialize};
use telha_contracts::Reason;
use telha_contracts::token::Tenant;

use super::verify::check_backup;
use crate::backup::{Item, Reader, Section};
use crate::clock::Clock;
use crate::engine::events::{append, detailed};
use crate::engine::{FORMAT_VERSION, claim_format, tenants};
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, pack, unpack};
use crate::graph::{State, account, tag};
use crate::jobs;
use crate::store::{Pending, Scan, Snapshot, Space, Store, Transaction, every_entry};
use crate::time::{TxTime, format_micros};

const DELETIONS_PER_WRITE: usize = 10_000;
/// A space with any of these has a tenant's data in it.
const SIGNS_OF_USE: [u8; 3] = [tag::LABEL, tag::RECORD_HEAD, tag::SOURCE];
/// The rest of the server's space is made anew from the tenants that are restored.
const COPIED_FOR_THE_SERVER: [u8; 2] = [tag::EVENT, tag::EVENT_EXTENT];

#[derive(Debug)]
pub struct Restored {
    pub tenants: usize,
    pub taken_micros: i64,
}

/// What a restore in progress has begun to overwrite.
#[derive(Serialize, Deserialize)]
struct Mark {
    spaces: Vec<Space>,
    /// No transaction time after this has been used, by the target or by the store that was backed up.
    used_until: TxTime,
}

impl Mark {
    fn read(snapshot: &dyn Snapshot) -> Result<Option<Self>> {
        snapshot.get(&[tag::RESTORING])?.map(|stored| unpack(&stored)).transpose()
    }
}

pub fn refuse_half_restored(store: &dyn Store) -> Result<()> {
    match Mark::read(&*store.snapshot(Space::SERVER)?)? {
        Some(_) => Err(Error::new(Reason::StateConflict, "a restore into this store was cut off")
            .guidance("Run the same `telha restore` again.")),
        None => Ok(()),
    }
}

/// Restores all that the file holds, or `only` one tenant. `progress` is told the share that is done. Blocks.
pub fn restore(
    store: &dyn Store,
    clock: &Clock,
    mut file: File,
    only: Option<&Tenant>,
    progress: &mut dyn FnMut(f64),
) -> Result<Restored> {
    const CHECKING_SHARE: f64 = 0.1;
    let unreadable =
        |error| Error::input(format!("the backup must be a file that can be read twice: {error}"));
    let size = file.metadata().map_err(unreadable)?.len().max(1) as f64;
    file.rewind().map_err(unreadable)?;
    let (header, sections) =
        check_backup(&file, &mut |offset| progress(offset as f64 / size * CHECKING_SHARE))?;
    if header.format_version > FORMAT_VERSION {
        return Err(
            Error::input("the backup was made by a newer Telha").guidance("Restore it with that version.")
        );
    }
    let mut tenants = Vec::new();
    for Section { space, tenant } in &sections {
        let tenant =
            tenant.as_ref().map(|(tenant, organization)| Tenant::new(tenant, organization)).transpose()?;
        tenants.extend(
            tenant.filter(|tenant| only.is_none_or(|only| only == tenant)).map(|tenant| (*space, tenant)),
        );
    }
    if let (Some(only), true) = (only, tenants.is_empty()) {
        return Err(Error::new(Reason::NotFound, format!("the backup has no tenant {only}")));
    }
    let is_whole = only.is_none() && sections.iter().any(|section| section.tenant.is_none());

    claim_format(store)?;
    let used_until = TxTime(clock.now_micros().max(header.taken_micros));
    let used_until = claim(store, &tenants, is_whole, used_until)?;
    file.rewind().map_err(unreadable)?;
    let (mut reader, _) = Reader::open(BufReader::new(file))?;
    let (mut target, mut last_write) = (None, None::<Pending<(), Error>>);
    while let Some(item) = reader.next_item()? {
        match (item, target) {
            (Item::Section(Section { space, tenant }), _) => {
                let is_listed = || tenants.binary_search_by_key(&space, |(space, _)| *space).is_ok();
                target = Some(space).filter(|_| if tenant.is_some() { is_listed() } else { is_whole });
                target.map_or(Ok(()), |space| clear(store, space))?;
            }
            (Item::Entries(batch), Some(space)) => {
                let write = store.write(space, move |transaction| {
                    for entry in batch.entries() {
                        let (key, value) = entry?;
                        if is_restored(space, key) {
                            transaction.put(key, value);
                        }
                    }
                    Ok(())
                });
                // The next frame is read while this one commits.
                last_write.replace(write).map_or(Ok(()), Pending::wait)?;
            }
            (Item::Entries(_), None) => {}
        }
        progress(CHECKING_SHARE + reader.offset as f64 / size * (1.0 - CHECKING_SHARE));
    }
    last_write.map_or(Ok(()), Pending::wait)?;

    let now_micros = clock.now_micros();
    let until = used_until.max(TxTime(now_micros));
    let skip = |(space, _): &(Space, Tenant)| {
        store.write(*space, move |transaction| {
            skip_source_numbers(transaction, until)?;
            account::resume_after(transaction, until)
        })
    };
    tenants.iter().map(skip).collect::<Vec<_>>().into_iter().try_for_each(Pending::wait)?;

    let restored = Restored { tenants: tenants.len(), taken_micros: header.taken_micros };
    let detail =
        format!("from a backup of {}; tenants: {}", format_micros(header.taken_micros), tenants.len());
    let subject = tenants.first().filter(|_| !is_whole).map(|(_, tenant)| tenant);
    let mut event = detailed("backup_restored", subject, super::SERVER_ACTOR, &detail);
    event.time = now_micros.cast_unsigned();
    let finish = store.write(Space::SERVER, move |transaction| {
        tenants.iter().for_each(|(space, _)| jobs::leave_hint(transaction, *space, now_micros));
        transaction.delete(&[tag::RESTORING]);
        append(transaction, &event)
    });
    finish.wait().map(|()| restored)
}

/// A client may hold the id of a source made since the backup, and must not find or delete another under it.
/// One number is left out for each millisecond that there has been.
fn skip_source_numbers(transaction: &mut Transaction<'_>, until: TxTime) -> Result<()> {
    const KEY: &[u8] = &[tag::SOURCE_LAST_NUMBER];
    let last = transaction.get(KEY)?.map_or(Ok(0), |last| Decoder(&last).u64())?;
    transaction.put(KEY, &last.max(until.0.cast_unsigned() / 1_000).to_be_bytes());
    Ok(())
}

fn is_restored(space: Space, key: &[u8]) -> bool {
    space != Space::SERVER || key.first().is_some_and(|tag| COPIED_FOR_THE_SERVER.contains(tag))
}

/// Refuses a target that is occupied. Otherwise registers the tenants, under the mark, and gives a time after
/// which none of their spaces has had a commit.
fn claim(
    store: &dyn Store,
    tenants: &[(Space, Tenant)],
    is_whole: bool,
    mut used_until: TxTime,
) -> Result<TxTime> {
    let spaces: Vec<_> = tenants.iter().map(|(space, _)| *space).collect();
    let server = store.snapshot(Space::SERVER)?;
    let (mark, has_tenants) = (Mark::read(&*server)?, server.get(&[tag::NEXT_SPACE])?.is_some());
    drop(server);
    match mark {
        Some(mark) if mark.spaces == spaces => used_until = used_until.max(mark.used_until),
        Some(_) => return refuse_half_restored(store).map(|()| used_until),
        None if is_whole && has_tenants => {
            return Err(Error::new(Reason::AlreadyExists, "the store already has tenants").guidance(
                "Restore into an empty data directory or database, or choose one tenant with --tenant.",
            ));
        }
        None => {
            for (space, tenant) in tenants {
                tenants::check_place(&*store.snapshot(Space::SERVER)?, tenant, *space)?;
                let snapshot = store.snapshot(*space)?;
                let signs =
                    snapshot.scan_many(SIGNS_OF_USE.map(|tag| Scan::prefix([tag]).limit(1)).into())?;
                if signs.iter().any(|found| !found.is_empty()) {
                    return Err(Error::new(
                        Reason::AlreadyExists,
                        format!("the tenant {tenant} has data here"),
                    )
                    .guidance("Delete the tenant first, or restore into another store."));
                }
                used_until = used_until.max(State::peek(&*snapshot)?.last_tx);
            }
        }
    }
    let (tenants, mark) = (tenants.to_vec(), pack(&Mark { spaces, used_until })?);
    let claim = store.write(Space::SERVER, move |transaction| -> Result<()> {
        transaction.put(&[tag::RESTORING], &mark);
        tenants.iter().try_for_each(|(space, tenant)| tenants::enter(transaction, tenant, *space))
    });
    claim.wait().map(|()| used_until)
}

/// Removes what a deleted tenant, or a restore that was cut off, has left.
fn clear(store: &dyn Store, space: Space) -> Result<()> {
    loop {
        let step = store.write(space, move |transaction| -> Result<usize> {
            let mut deleted = 0;
            for entry in every_entry(transaction.base())? {
                let (key, _) = entry?;
                if is_restored(space, &key) {
                    transaction.delete(&key);
                    deleted += 1;
                }
                if deleted == DELETIONS_PER_WRITE {
                    break;
                }
            }
            Ok(deleted)
        });
        if step.wait()? < DELETIONS_PER_WRITE {
            return Ok(());
        }
    }
}
