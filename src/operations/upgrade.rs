//! Bringing stores and backups of earlier releases up to today's format.
//!
//! The upgrade is a list of numbered [`STEPS`], and a change to what is stored appends one. Each tenant's space
//! records how far it has come in the same transaction as the work, so a crash at any point loses nothing.
//! The server's space records the steps that every tenant has had, so a later start reads one key.

use std::collections::BTreeMap;

use roaring::RoaringTreemap;
use serde::Deserialize;
use telha_contracts::Reason;
use telha_contracts::token::Tenant;

use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, damaged, pack_by_position, unpack};
use crate::graph::numbered::Numbered;
use crate::graph::walker::{self, Budget};
use crate::graph::{Id, Slot, account, format_1, tag};
use crate::ingest::footprint;
use crate::ingest::letters::LetterSet;
use crate::ingest::source::Source;
use crate::ingest::source::list_unread_files;
use crate::ingest::traces::leads;
use crate::query::index::upgrade::clear_entries;
use crate::schema::rebuild_indexes;
use crate::store::{Scan, Snapshot, Space, Store, StoreResult, Transaction};
use crate::tenants::owner::{Owner, Stamp, UPGRADE_STEP_COUNT, UpgradeProgress};
use crate::tenants::registry::{self, RestoreMark};
use crate::time::TxTime;

/// Rises with each release that an older server would misread.
pub const FORMAT_VERSION: u32 = 2;

/// Does some of a step's work after the key given, and says where to go on unless that was all. The space is
/// the number that the data had when it was written, which differs from its own after some restores.
type Step = fn(&mut Transaction<'_>, Space, &[u8]) -> Result<Option<Vec<u8>>>;

/// Never reorder or remove one. Before the first, a space of format 1 is given its owner.
const STEPS: [Step; UPGRADE_STEP_COUNT] = [
    // Format 2
    store_source_ids,
    |transaction, _, _| account::log_last_commit(transaction).map(|()| None),
    mark_versions,
    |transaction, _, after| walk(after, |after, budget| leads::upgrade(transaction, after, budget)),
    lead_to_letters,
    // The marks on ids that were written beneath staged versions. The commit log tells the same.
    |transaction, _, after| {
        walk(after, |after, budget| walker::delete(transaction, Scan::prefix([0x1E]), after, budget))
    },
    |transaction, _, after| walk(after, |after, budget| clear_entries(transaction, after, budget)),
    |transaction, space, after| walk(after, |from, budget| rebuild_indexes(transaction, space, from, budget)),
    |transaction, _, after| walk(after, |after, budget| list_unread_files(transaction, after, budget)),
];

const STEPS_KEY: &[u8] = &[tag::UPGRADE_STEPS];
const TENANTS_AT_ONCE: usize = 256;

/// Whether data that has had so many steps of that format comes from a later release.
pub fn is_from_the_future(format_version: u32, steps_done: u32) -> bool {
    format_version > FORMAT_VERSION || steps_done > UpgradeProgress::COMPLETE.steps_done
}

/// Whether a server has ever opened the store.
pub(super) fn has_format(server: &dyn Snapshot) -> Result<bool> {
    Ok(server.get(&[tag::FORMAT_VERSION])?.is_some())
}

/// Whether every tenant is known to have had every step.
pub fn is_upgraded(server: &dyn Snapshot) -> Result<bool> {
    Ok(server.get(STEPS_KEY)?.as_deref() == Some(&UpgradeProgress::COMPLETE.steps_done.to_be_bytes()))
}

/// Marks a new store with this format, upgrades an older one, and refuses a newer one. Blocks.
pub fn upgrade_store(store: &dyn Store) -> Result<()> {
    let all_steps = UpgradeProgress::COMPLETE.steps_done;
    if upgrade_server_space(store)? < all_steps && upgrade_tenants(store)? {
        let finish = store.write(Space::SERVER, move |server| {
            server.put(STEPS_KEY, &all_steps.to_be_bytes());
            Ok::<_, Error>(())
        });
        finish.wait()?;
    }
    Ok(())
}

/// It comes first, so that no older server starts on a store that is half upgraded. Gives the number of steps that
/// every tenant has had.
pub(super) fn upgrade_server_space(store: &dyn Store) -> Result<u32> {
    let claim = store.write(Space::SERVER, move |server| -> Result<u32> {
        let number = |key| server.get(key)?.map(|stored| Decoder(&stored).u32()).transpose();
        let (format, steps_done) = (number(&[tag::FORMAT_VERSION])?, number(STEPS_KEY)?.unwrap_or(0));
        if let Some(newer) = format.filter(|format| is_from_the_future(*format, steps_done)) {
            let message = format!(
                "the store has format {newer}, and this version of Telha reads up to {FORMAT_VERSION}"
            );
            return Err(Error::new(Reason::StoreUnavailable, message)
                .guidance("A newer Telha has written to this store. Update this server."));
        }
        if format != Some(FORMAT_VERSION) {
            server.put(&[tag::FORMAT_VERSION], &FORMAT_VERSION.to_be_bytes());
            split_restore_mark(server)?;
        }
        Ok(steps_done)
    });
    claim.wait()
}

/// False if a tenant was too damaged. It is refused while the others are served, and tried at the next start.
fn upgrade_tenants(store: &dyn Store) -> Result<bool> {
    let restoring = RestoreMark::overwritten_spaces(store)?;
    let server = store.snapshot(Space::SERVER)?;
    let mut tenants = registry::list(&*server, Space::SERVER).collect::<StoreResult<Vec<_>>>()?;
    drop(server);
    tenants.retain(|(space, _)| restoring.binary_search(space).is_err());
    if !tenants.is_empty() {
        tracing::info!(tenants = tenants.len(), "upgrading the store to format {FORMAT_VERSION}");
    }
    let (lineage, mut is_complete) = (store.lineage(), true);
    let begin = |(space, tenant): (Space, Tenant)| {
        let name = tenant.clone();
        let write = store.write(space, move |transaction| {
            let mut owner = match Owner::read(transaction)? {
                Some(owner) if owner.is(&name) => owner,
                Some(_) => return Err(damaged("the tenant's space names another owner")),
                None => Owner { upgrade: UpgradeProgress::default(), ..Owner::new(&name, lineage)? },
            };
            owner.upgrade = advance(transaction, owner.upgrade, space)?;
            owner.write(transaction).map(|()| owner.upgrade == UpgradeProgress::COMPLETE)
        });
        (space, tenant, write)
    };
    while !tenants.is_empty() {
        let batch = tenants.split_off(tenants.len().saturating_sub(TENANTS_AT_ONCE));
        for (space, tenant, write) in batch.into_iter().map(begin).collect::<Vec<_>>() {
            match write.wait() {
                Ok(true) => {}
                Ok(false) => tenants.push((space, tenant)),
                Err(error) if error.reason() == Reason::DataDamaged => {
                    tracing::error!(%tenant, %error, "a tenant cannot be upgraded");
                    is_complete = false;
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(is_complete)
}

/// Takes a space a transaction's worth further.
pub(super) fn advance(
    transaction: &mut Transaction<'_>,
    from: UpgradeProgress,
    written_in: Space,
) -> Result<UpgradeProgress> {
    let UpgradeProgress { mut steps_done, mut after } = from;
    while let Some(step) = STEPS.get(steps_done as usize) {
        match step(transaction, written_in, &std::mem::take(&mut after))? {
            None => steps_done += 1,
            Some(after) => return Ok(UpgradeProgress { steps_done, after }),
        }
    }
    Ok(UpgradeProgress::COMPLETE)
}

/// Replaces the values of some entries of one kind, and says where to go on.
pub(super) fn rewrite(
    transaction: &mut Transaction<'_>,
    tag: u8,
    after: &[u8],
    change: impl Fn(&[u8]) -> Result<Vec<u8>>,
) -> Result<Option<Vec<u8>>> {
    walk(after, |after, budget| {
        let mut changed = Vec::new();
        for (key, value) in walker::entries(transaction, Scan::prefix([tag]), after, budget)? {
            changed.push((key.into_owned(), change(&value)?));
        }
        changed.iter().for_each(|(key, value)| transaction.put(key, value));
        Ok(!budget.is_spent())
    })
}

/// Format 1 worked a source's id out from the number of its space.
fn store_source_ids(
    transaction: &mut Transaction<'_>,
    space: Space,
    after: &[u8],
) -> Result<Option<Vec<u8>>> {
    rewrite(transaction, tag::SOURCE, after, |stored| {
        let source: Source = unpack(stored)?;
        // A salvage that finds no record of how far the upgrade had come runs it again.
        if source.id != Id::default() {
            return Ok(stored.to_vec());
        }
        pack_by_position(&Source { id: Id(Numbered::Source.uuid(space.0, source.number)), ..source })
    })
}

/// Takes a step of the walker's kind, whose place is a key.
fn walk(
    after: &[u8],
    step: impl FnOnce(&mut Vec<u8>, &mut Budget) -> Result<bool>,
) -> Result<Option<Vec<u8>>> {
    let mut after = after.to_vec();
    Ok((!step(&mut after, &mut { Budget::STEP })?).then_some(after))
}

/// Also lists all that each source has written, where format 1 listed only the slots of its live version. Only
/// ingestion reads the marks of old versions, so a tenant with no source is spared the walk.
fn mark_versions(transaction: &mut Transaction<'_>, _: Space, after: &[u8]) -> Result<Option<Vec<u8>>> {
    if transaction.scan(Scan::prefix([tag::SOURCE]).limit(1)).next().transpose()?.is_none() {
        return Ok(None);
    }
    let mut written = BTreeMap::<u64, RoaringTreemap>::new();
    let note = &mut |source, slot: Slot| _ = written.entry(source).or_default().insert(slot.0);
    let next = format_1::mark_versions(transaction, after, note)?;
    written.into_iter().try_for_each(|(source, slots)| footprint::add_former(transaction, source, slots))?;
    Ok(next)
}

/// Format 1 kept no leads to the dead letters of migrations, and read them all.
fn lead_to_letters(transaction: &mut Transaction<'_>, _: Space, after: &[u8]) -> Result<Option<Vec<u8>>> {
    walk(after, |after, budget| {
        for (_, set) in walker::entries(transaction.base(), Scan::prefix([tag::LETTER_SET]), after, budget)? {
            unpack::<LetterSet>(&set)?.lead_from_every_id(transaction)?;
        }
        Ok(!budget.is_spent())
    })
}

/// Format 1 had one mark for all the spaces of a restore that was cut off.
fn split_restore_mark(server: &mut Transaction<'_>) -> Result<()> {
    #[derive(Deserialize)]
    struct Mark {
        spaces: Vec<Space>,
        used_until: TxTime,
    }
    let Some(stored) = server.base().get(&[tag::RESTORING])? else { return Ok(()) };
    let Mark { spaces, used_until } = unpack(&stored)?;
    server.delete(&[tag::RESTORING]);
    let stamp = Stamp::draw()?;
    let mark = RestoreMark { stamp, first: stamp, used_until };
    spaces.into_iter().try_for_each(|space| mark.write(server, space))
}
