//! Garbage collection of blobs, so that unfinished work leaves nothing behind.
//!
//! A blob that takes several transactions to write is listed here, with its owner, by the first of them. The
//! transaction that puts it to use takes it off the list. Whatever is still listed when its owner is gone, through
//! a crash or otherwise, is deleted in the background. Listing a blob with no owner is also the way to delete it.

use serde::{Deserialize, Serialize};

use super::blob::Blob;
use crate::clock::Clock;
use crate::error::Result;
use crate::graph::codec::{Decoder, Key, pack, unpack};
use crate::graph::tag;
use crate::graph::walker::{self, Budget, Walker};
use crate::jobs::{Job, JobId};
use crate::limits;
use crate::store::{Scan, Snapshot, Transaction};

/// An upload that has not been heard of for this long died with its server.
const UPLOAD_LIFE_MICROS: i64 = 600_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    Upload {
        heard_micros: i64,
    },
    /// A worker's lease, or the server's own work on the job until that ends.
    Lease {
        job: JobId,
        generation: u64,
    },
    Nobody,
}

impl Owner {
    pub fn lease(job: &Job) -> Self {
        Self::Lease { job: job.id, generation: job.generation }
    }

    fn is_gone(self, snapshot: &dyn Snapshot, now_micros: i64) -> Result<bool> {
        Ok(match self {
            Self::Upload { heard_micros } => {
                // One that was last heard of far in the future wrote under a clock that has been set since.
                !(-limits::CLOCK_LEAD_REFUSED_MICROS..=UPLOAD_LIFE_MICROS)
                    .contains(&(now_micros - heard_micros))
            }
            Self::Lease { job, generation } => !Job::find(snapshot, job)?.is_some_and(|job| {
                let is_leased = job.generation == generation && job.lease_deadline_micros().is_some();
                is_leased || (job.is_internal() && !job.state.is_finished())
            }),
            Self::Nobody => true,
        })
    }
}

fn key(blob: Blob) -> Key {
    Key::new(tag::SCRATCH).bytes(blob.0.as_bytes())
}

pub fn owner(snapshot: &dyn Snapshot, blob: Blob) -> Result<Option<Owner>> {
    snapshot.get(&key(blob))?.map(|owner| unpack(&owner)).transpose()
}

pub fn list(transaction: &mut Transaction<'_>, blob: Blob, owner: Owner) -> Result<()> {
    transaction.put(&key(blob), &pack(&owner)?);
    Ok(())
}

pub fn keep(transaction: &mut Transaction<'_>, blob: Blob) {
    transaction.delete(&key(blob));
}

pub fn discard(transaction: &mut Transaction<'_>, blob: Blob) -> Result<()> {
    list(transaction, blob, Owner::Nobody)
}

/// Deletes the blobs whose owners are gone.
pub fn collect(walker: Walker<'_>, clock: &Clock) -> Result<()> {
    let step = |after: &mut Vec<u8>| {
        let (snapshot, mut budget) = (walker.store.snapshot(walker.space)?, Budget::STEP);
        let mut orphans = Vec::new();
        for (key, owner) in walker::entries(&*snapshot, Scan::prefix([tag::SCRATCH]), after, &mut budget)? {
            if unpack::<Owner>(&owner)?.is_gone(&*snapshot, clock.now_micros())? {
                orphans.push(Blob(uuid::Uuid::from_bytes(Decoder::key(&key).array()?)));
            }
        }
        drop(snapshot);
        if !orphans.is_empty() {
            let clock = clock.clone();
            walker.write(0, move |transaction, done, budget| {
                while let Some(blob) = orphans.get(*done)
                    && delete_some(transaction, *blob, clock.now_micros(), budget)?
                {
                    *done += 1;
                }
                Ok(*done == orphans.len())
            })?;
        }
        Ok(!budget.is_spent())
    };
    walker.repeat(Vec::new(), step).map(drop)
}

/// True if the blob needs no more work.
fn delete_some(
    transaction: &mut Transaction<'_>,
    blob: Blob,
    now_micros: i64,
    budget: &mut Budget,
) -> Result<bool> {
    // On a remote store each blob takes several round trips.
    budget.spend_versions(10, 0);
    match owner(transaction.base(), blob)? {
        Some(owner) if owner.is_gone(transaction.base(), now_micros)? => {}
        _ => return Ok(true),
    }
    if !walker::delete(transaction, Scan::prefix(blob.prefix()), &mut Vec::new(), budget)? {
        // An upload that wakes up must find that it has lost its chunks.
        return discard(transaction, blob).map(|()| false);
    }
    transaction.delete(&key(blob));
    Ok(true)
}
