//! The record of who did what to the server and its tenants, and when. It lies in the server's space,
//! so it outlives a tenant.

use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};
use telha_contracts::token::Tenant;
use telha_contracts::v1::Event;

use super::registry::ids_of;
use super::spaces::Spaces;
use crate::clock::Clock;
use crate::error::{Error, Result, shortened};
use crate::graph::codec::{Decoder, Key, damaged, pack, unpack};
use crate::graph::mend::{Loss, Mending};
use crate::graph::tag;
use crate::jobs::Running;
use crate::limits;
use crate::store::{Pending, Scan, Snapshot, Space, Store, Transaction};

/// The actor of what no call asked for.
pub const SERVER_ACTOR: &str = "server";
/// The whole of the key that every new event rewrites.
pub const SIGNAL: u8 = tag::EVENT_EXTENT;
/// A job that runs again finds its event among this many, and does not record another.
const RECENT_EVENTS: usize = 256;
/// A store that is away must not hold up a reload or a shutdown.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

pub struct Events {
    store: Arc<dyn Store>,
    clock: Clock,
    spaces: Spaces,
}

#[derive(Default, Serialize, Deserialize)]
struct Extent {
    count: usize,
    last: u64,
    /// The position of the last event that was dropped to make room.
    forgotten: u64,
}

impl Extent {
    fn read(snapshot: &dyn Snapshot) -> Result<Self> {
        snapshot.get(&[tag::EVENT_EXTENT])?.map_or(Ok(Self::default()), |stored| unpack(&stored))
    }
}

fn key(position: u64) -> Key {
    Key::new(tag::EVENT).u64(position)
}

fn events(snapshot: &dyn Snapshot, scan: Scan) -> impl Iterator<Item = Result<Event>> {
    snapshot.scan(scan).map(|entry| Event::decode(&*entry?.1).map_err(damaged))
}

fn after(position: u64) -> Scan {
    Scan::prefix([tag::EVENT]).after(&key(position))
}

/// Up to `limit` events after a position, oldest first.
pub fn since(snapshot: &dyn Snapshot, position: u64, limit: usize) -> impl Iterator<Item = Result<Event>> {
    events(snapshot, after(position).limit(limit))
}

pub fn last_position(snapshot: &dyn Snapshot) -> Result<u64> {
    Ok(Extent::read(snapshot)?.last)
}

/// Whether all the events after this position are still kept.
pub fn can_resume_from(snapshot: &dyn Snapshot, position: u64) -> Result<bool> {
    Ok(position == 0
        || snapshot.get(&key(position))?.is_some()
        || position == Extent::read(snapshot)?.forgotten)
}

/// An event that concerns one tenant or none, with a detail that holds no tenant's data.
pub fn detailed(kind: &str, tenant: Option<&Tenant>, actor: &str, detail: &str) -> Event {
    let (tenant_id, organization_id) = ids_of(tenant);
    let (kind, actor, detail) = (kind.into(), actor.into(), shortened(detail));
    Event { kind, tenant_id, organization_id, actor, detail, ..Event::default() }
}

pub fn log(Event { kind, actor, tenant_id, organization_id, detail, .. }: &Event) {
    tracing::info!(actor, tenant_id, organization_id, detail, "{kind}");
}

pub fn append(transaction: &mut Transaction<'_>, event: &Event) -> Result<()> {
    let mut extent = Extent::read(transaction)?;
    if extent.count < limits::EVENTS_KEPT {
        extent.count += 1;
    } else if let Some((oldest, _)) =
        transaction.base().scan(after(extent.forgotten).limit(1)).next().transpose()?
    {
        extent.forgotten = Decoder::key(&oldest).u64()?;
        transaction.delete(&oldest);
    }
    // A time rather than a count, so that no position means two things after a restore.
    extent.last = (extent.last + 1).max(event.time);
    transaction.put(&key(extent.last), &Event { position: extent.last, ..event.clone() }.encode_to_vec());
    transaction.put(&[tag::EVENT_EXTENT], &pack(&extent)?);
    Ok(())
}

/// Adds the events among a backup's entries of the server's space to those that the store has.
pub fn merge<'e>(
    transaction: &mut Transaction<'_>,
    entries: impl Iterator<Item = Result<(&'e [u8], &'e [u8])>>,
) -> Result<()> {
    let (mut extent, mut entries) = (Extent::read(transaction)?, entries.collect::<Result<Vec<_>>>()?);
    entries.retain(|(stored, _)| stored.first() == Some(&tag::EVENT) && *stored > &key(extent.forgotten)[..]);
    let present = transaction.base().get_many(&Vec::from_iter(entries.iter().map(|(key, _)| *key)))?;
    for ((key, event), _) in entries.into_iter().zip(present).filter(|(_, present)| present.is_none()) {
        transaction.put(key, event);
        (extent.count, extent.last) = (extent.count + 1, extent.last.max(Decoder::key(key).u64()?));
    }
    transaction.put(&[tag::EVENT_EXTENT], &pack(&extent)?);
    Ok(())
}

/// Their part of `telha salvage`: reports a gap among the events, and counts those that are left.
pub fn mend(mending: &Mending<'_>) -> Result<()> {
    if mending.has_gap([tag::EVENT]) {
        mending.lose(Loss::new("events", "some may be lost"))?;
    }
    mending.edit(recount)
}

fn recount(transaction: &mut Transaction<'_>) -> Result<()> {
    let mut extent = Extent { count: 0, ..Extent::read(transaction)? };
    for entry in transaction.base().scan(after(0)) {
        (extent.count, extent.last) = (extent.count + 1, extent.last.max(Decoder::key(&entry?.0).u64()?));
    }
    transaction.put(&[tag::EVENT_EXTENT], &pack(&extent)?);
    Ok(())
}

/// The newest events that pass the test, oldest first.
pub fn newest(
    snapshot: &dyn Snapshot,
    limit: usize,
    is_wanted: impl Fn(&Event) -> bool,
) -> Result<Vec<Event>> {
    let (mut found, mut bytes) = (Vec::new(), 0);
    for event in events(snapshot, after(0).reversed()) {
        if found.len() >= limit || bytes >= limits::PAGE_BYTES {
            break;
        }
        if let Some(event) = Some(event?).filter(&is_wanted) {
            bytes += event.encoded_len();
            found.push(event);
        }
    }
    found.reverse();
    Ok(found)
}

impl Events {
    pub(super) fn new(store: Arc<dyn Store>, clock: Clock, spaces: Spaces) -> Self {
        Self { store, clock, spaces }
    }

    /// Fills in the position and the time.
    pub fn record(&self, event: Event) -> Pending<(), Error> {
        let event = Event { time: self.clock.now_micros().cast_unsigned(), ..event };
        log(&event);
        self.store.write(Space::SERVER, move |transaction| {
            if !event.job_id.is_empty() {
                for old in events(transaction.base(), after(0).reversed().limit(RECENT_EVENTS)) {
                    if old.map(|old| old.job_id == event.job_id && old.kind == event.kind)? {
                        return Ok(());
                    }
                }
            }
            append(transaction, &event)
        })
    }

    /// An event cannot share a commit with a tenant's data. So the job that does the work records it
    /// first, which no crash can skip.
    pub fn record_job(&self, running: &Running, kind: &str, actor: &str, detail: &str) -> Result<()> {
        let tenant = self.spaces.name_of(running.space())?.ok_or_else(|| damaged("a space has no tenant"))?;
        let event = detailed(kind, Some(&tenant), actor, detail);
        self.record(Event { job_id: running.job.id.to_string(), ..event }).wait()
    }

    /// For what has happened whether or not the store can take the event. The log has it either way.
    pub async fn announce(&self, kind: &str, actor: &str, tenant: Option<&Tenant>, detail: &str) {
        let stored = tokio::time::timeout(PATIENCE, self.record(detailed(kind, tenant, actor, detail)));
        if !matches!(stored.await, Ok(Ok(()))) {
            tracing::warn!(kind, "could not store an event");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{LmdbStore, Store};

    #[test]
    fn the_oldest_events_make_room_and_a_watcher_that_missed_them_is_told() {
        let directory = tempfile::tempdir().unwrap();
        let store: &dyn Store = &LmdbStore::open(directory.path()).unwrap();
        let record = |_| store.write(Space::SERVER, |transaction| append(transaction, &Event::default()));
        let pending: Vec<_> = (0..limits::EVENTS_KEPT + 2).map(record).collect();
        pending.into_iter().for_each(|pending| pending.wait().unwrap());

        let snapshot = store.snapshot(Space::SERVER).unwrap();
        assert_eq!(events(&*snapshot, after(0)).count(), limits::EVENTS_KEPT);
        let first = |position| since(&*snapshot, position, 1).next().unwrap().unwrap().position;
        assert_eq!([0, 2, 3].map(first), [3, 3, 4]);
        let can_resume = |position| can_resume_from(&*snapshot, position).unwrap();
        assert_eq!([0, 1, 2, 3].map(can_resume), [true, false, true, true]);
    }
}
