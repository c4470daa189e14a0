//! The record of who did what to the server and its tenants, and when. It lies in the server's space,
//! so it outlives a tenant.

use std::sync::Arc;

use prost::Message;
use telha_contracts::Audience;
use telha_contracts::token::Tenant;
use telha_contracts::v1::{Event, ListEventsRequest, ListEventsResponse};

use super::Engine;
use super::paging::{Page, parse_cursor};
use super::tenants::Tenants;
use crate::auth::ServiceIdentity;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::codec::{Key, damaged};
use crate::graph::tag;
use crate::jobs::Running;
use crate::store::{Pending, Scan, Space, Store, StoreResult};

const KEPT_EVENTS: u64 = 100_000;
/// A job that runs again finds its event among this many, and does not record another.
const RECENT_EVENTS: usize = 256;

#[derive(Clone)]
pub struct Events {
    pub(super) store: Arc<dyn Store>,
    pub(super) clock: Clock,
    pub(super) tenants: Tenants,
}

fn key(position: u64) -> Key {
    Key::new(tag::EVENT).u64(position)
}

fn decode(entry: StoreResult<crate::store::Entry<'_>>) -> Result<Event> {
    Event::decode(&entry?.1[..]).map_err(damaged)
}

pub(super) fn event(kind: &str, tenant: &Tenant, actor: String) -> Event {
    let (tenant_id, organization_id) = (tenant.tenant_id().into(), tenant.organization_id().into());
    Event { kind: kind.into(), tenant_id, organization_id, actor, ..Event::default() }
}

pub(super) fn actor(service: &ServiceIdentity) -> String {
    format!("{}:{}", service.audience().as_str(), service.worker_id())
}

impl Events {
    /// Fills in the position and the time.
    pub fn record(&self, event: Event) -> Pending<(), Error> {
        let time = self.clock.now_micros().cast_unsigned();
        self.store.write(Space::SERVER, move |transaction| {
            let count = if event.job_id.is_empty() { 1 } else { RECENT_EVENTS };
            let recent = transaction.base().scan(Scan::prefix([tag::EVENT]).reversed().limit(count));
            let recent: Vec<Event> = recent.map(decode).collect::<Result<_>>()?;
            let is_same = |old: &Event| old.job_id == event.job_id && old.kind == event.kind;
            if event.job_id.is_empty() || !recent.iter().any(is_same) {
                let position = recent.first().map_or(1, |last| last.position + 1);
                transaction.put(&key(position), &Event { position, time, ..event.clone() }.encode_to_vec());
                transaction.delete(&key(position.saturating_sub(KEPT_EVENTS)));
            }
            Ok(())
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
    pub async fn list_events(
        &self,
        operator: &ServiceIdentity,
        request: ListEventsRequest,
    ) -> Result<ListEventsResponse> {
        operator.require(&[Audience::Operator])?;
        let after = parse_cursor(request.cursor.as_deref(), str::parse::<u64>)?.unwrap_or(0);
        let mut page = Page::new(request.limit)?;
        self.read_large(Space::SERVER, move |snapshot, _| {
            for event in snapshot.scan(Scan::prefix([tag::EVENT]).after(&key(after))).map(decode) {
                let event = event?;
                let position = event.position;
                if !page.offer(Some(event), || position.to_string()) {
                    break;
                }
            }
            Ok(ListEventsResponse { events: page.items, next_cursor: page.next_cursor })
        })
        .await
    }
}
