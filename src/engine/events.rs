//! The record of who did what to the server and its tenants, and when. It lies in the server's space,
//! so it outlives a tenant.

use std::sync::Arc;

use futures_util::Stream;
use prost::Message;
use serde::{Deserialize, Serialize};
use telha_contracts::token::Tenant;
use telha_contracts::v1::*;
use telha_contracts::{Audience, Reason};

use super::Engine;
use super::operations::{chosen_tenant, ids_of};
use super::paging::{Page, parse_cursor};
use super::tenants::Tenants;
use super::watching::Feed;
use crate::auth::ServiceIdentity;
use crate::clock::Clock;
use crate::error::{Error, Result, shortened};
use crate::graph::codec::{Decoder, Key, damaged, pack, unpack};
use crate::graph::tag;
use crate::interrupt::Interrupt;
use crate::jobs::Running;
use crate::limits;
use crate::store::{Pending, Scan, Snapshot, Space, Store, Transaction};

/// The actor of what no call asked for.
pub const SERVER_ACTOR: &str = "server";
const EVENTS_PER_READ: usize = 64;
/// A job that runs again finds its event among this many, and does not record another.
const RECENT_EVENTS: usize = 256;
/// A store that is away must not hold up a reload or a shutdown.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Clone)]
pub struct Events {
    pub(super) store: Arc<dyn Store>,
    pub(super) clock: Clock,
    pub(super) tenants: Tenants,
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

pub(super) fn event(kind: &str, tenant: &Tenant, actor: String) -> Event {
    let (tenant_id, organization_id) = (tenant.tenant_id().into(), tenant.organization_id().into());
    Event { kind: kind.into(), tenant_id, organization_id, actor, ..Event::default() }
}

pub(super) fn actor(service: &ServiceIdentity) -> String {
    format!("{}:{}", service.audience().as_str(), service.worker_id())
}

/// An event that concerns one tenant or none, with a detail that holds no tenant's data.
pub(super) fn detailed(kind: &str, tenant: Option<&Tenant>, actor: &str, detail: &str) -> Event {
    let (tenant_id, organization_id) = ids_of(tenant);
    let (kind, actor, detail) = (kind.into(), actor.into(), shortened(detail));
    Event { kind, tenant_id, organization_id, actor, detail, ..Event::default() }
}

pub(super) fn append(transaction: &mut Transaction<'_>, event: &Event) -> Result<()> {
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
pub(super) fn merge<'e>(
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

/// Works the extent out again, from the events that a damaged store has left.
pub(super) fn recount(transaction: &mut Transaction<'_>) -> Result<()> {
    let mut extent = Extent { count: 0, ..Extent::read(transaction)? };
    for entry in transaction.base().scan(after(0)) {
        (extent.count, extent.last) = (extent.count + 1, extent.last.max(Decoder::key(&entry?.0).u64()?));
    }
    transaction.put(&[tag::EVENT_EXTENT], &pack(&extent)?);
    Ok(())
}

/// The newest events that pass the test, oldest first.
pub(super) fn newest(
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
    /// Fills in the position and the time.
    pub fn record(&self, event: Event) -> Pending<(), Error> {
        let event = Event { time: self.clock.now_micros().cast_unsigned(), ..event };
        let Event { kind, actor, tenant_id, organization_id, detail, .. } = &event;
        tracing::info!(actor, tenant_id, organization_id, detail, "{kind}");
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
    pub(super) fn record_job(&self, running: &Running, kind: &str, actor: String) -> Result<()> {
        let tenant =
            self.tenants.name_of(running.space())?.ok_or_else(|| damaged("a space has no tenant"))?;
        self.record(Event { job_id: running.job.id.to_string(), ..event(kind, &tenant, actor) }).wait()
    }
}

impl Engine {
    /// For what has happened whether or not the store can take the event. The log has it either way.
    pub async fn record_event(&self, kind: &str, actor: &str, tenant: Option<&Tenant>, detail: &str) {
        let stored =
            tokio::time::timeout(PATIENCE, self.events.record(detailed(kind, tenant, actor, detail)));
        if !matches!(stored.await, Ok(Ok(()))) {
            tracing::warn!(kind, "could not store an event");
        }
    }

    pub async fn list_events(
        &self,
        operator: &ServiceIdentity,
        request: ListEventsRequest,
    ) -> Result<ListEventsResponse> {
        operator.require(&[Audience::Operator])?;
        let start = parse_cursor(request.cursor.as_deref(), str::parse::<u64>)?;
        if request.newest && start.is_some() {
            return Err(Error::input("give newest or a cursor, not both"));
        }
        let wanted =
            chosen_tenant(&request.tenant_id, &request.organization_id)?.map(|tenant| ids_of(Some(&tenant)));
        let is_wanted = move |event: &Event| {
            wanted.as_ref().is_none_or(|ids| (&ids.0, &ids.1) == (&event.tenant_id, &event.organization_id))
        };
        let mut page = Page::new(request.limit)?;
        self.read_large(Space::SERVER, move |snapshot, _| {
            let position = Extent::read(snapshot)?.last;
            if request.newest {
                let events = newest(snapshot, page.limit, is_wanted)?;
                return Ok(ListEventsResponse { events, next_cursor: None, position });
            }
            for event in events(snapshot, after(start.unwrap_or(0))) {
                let event = event?;
                let position = event.position;
                if !page.offer(Some(event).filter(&is_wanted), || position.to_string()) {
                    break;
                }
            }
            Ok(ListEventsResponse { events: page.items, next_cursor: page.next_cursor, position })
        })
        .await
    }

    pub async fn watch_events(
        self: &Arc<Self>,
        operator: &ServiceIdentity,
        request: WatchEventsRequest,
    ) -> Result<impl Stream<Item = Result<WatchEventsResponse>> + use<>> {
        operator.require(&[Audience::Operator])?;
        self.follow(None, After(request.after_position)).await
    }
}

/// The events after a position.
struct After(u64);

impl Feed for After {
    type Message = WatchEventsResponse;

    const SIGNAL: u8 = tag::EVENT_EXTENT;

    fn read(&mut self, snapshot: &dyn Snapshot, _: &Interrupt) -> Result<(Vec<Self::Message>, bool)> {
        if self.0 != 0 && snapshot.get(&key(self.0))?.is_none() && self.0 != Extent::read(snapshot)?.forgotten
        {
            let message = format!("position {} is not among the events that are kept", self.0);
            return Err(Error::new(Reason::HistoryLost, message)
                .guidance("List the events again, and watch from that listing's position."));
        }
        let mut messages = Vec::new();
        for event in events(snapshot, after(self.0).limit(EVENTS_PER_READ)) {
            let event = event?;
            self.0 = event.position;
            messages.push(WatchEventsResponse { position: self.0, event: Some(event) });
        }
        let is_all = messages.len() < EVENTS_PER_READ;
        Ok((messages, is_all))
    }

    fn quiet(&self) -> Self::Message {
        WatchEventsResponse { position: self.0, event: None }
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
        let first =
            |position| After(position).read(&*snapshot, &Interrupt::default()).map(|read| read.0[0].position);
        assert_eq!([first(0).unwrap(), first(2).unwrap(), first(3).unwrap()], [3, 3, 4]);
        assert_eq!(first(1).unwrap_err().reason(), Reason::HistoryLost);
    }
}
