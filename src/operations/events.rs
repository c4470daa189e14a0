//! Listing and watching the record of what was done to the server and its tenants.

use telha_contracts::Reason;
use telha_contracts::v1::*;

use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::paging::Page;
use crate::store::{Snapshot, Space};
use crate::tenants::registry::{chosen_tenant, ids_of};
use crate::tenants::{Call, Feed, Replies, ServerStream, Unary, events};

const EVENTS_PER_READ: usize = 64;

impl Unary for ListEventsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListEventsResponse> {
        let (mut page, after) = Page::begin::<Self>(Space::SERVER, self.limit, self.cursor.as_deref())?;
        if self.newest && after.is_some() {
            return Err(Error::input("give newest or a cursor, not both"));
        }
        let wanted =
            chosen_tenant(&self.tenant_id, &self.organization_id)?.map(|tenant| ids_of(Some(&tenant)));
        let is_wanted = move |event: &Event| {
            wanted.as_ref().is_none_or(|ids| (&ids.0, &ids.1) == (&event.tenant_id, &event.organization_id))
        };
        let list = move |snapshot: &dyn Snapshot, _: &Interrupt| {
            let position = events::last_position(snapshot)?;
            if self.newest {
                let events = events::newest(snapshot, page.limit, is_wanted)?;
                return Ok(ListEventsResponse { events, next_cursor: None, position });
            }
            for event in events::since(snapshot, after.unwrap_or(0), usize::MAX) {
                let event = event?;
                let position = event.position;
                if !page.offer(Some(event).filter(&is_wanted), position)? {
                    break;
                }
            }
            Ok(ListEventsResponse { events: page.items, next_cursor: page.next_cursor, position })
        };
        call.tenants.server().read_large(list).await
    }
}

impl ServerStream for WatchEventsRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<WatchEventsResponse>> {
        call.tenants.follow(None, EventsAfter(self.after_position)).await
    }
}

struct EventsAfter(u64);

impl Feed for EventsAfter {
    type Message = WatchEventsResponse;

    const SIGNAL: u8 = events::SIGNAL;

    fn read(&mut self, snapshot: &dyn Snapshot, _: &Interrupt) -> Result<(Vec<Self::Message>, bool)> {
        if !events::can_resume_from(snapshot, self.0)? {
            let message = format!("position {} is not among the events that are kept", self.0);
            return Err(Error::new(Reason::HistoryLost, message)
                .guidance("List the events again, and watch from that listing's position."));
        }
        let mut messages = Vec::new();
        for event in events::since(snapshot, self.0, EVENTS_PER_READ) {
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
