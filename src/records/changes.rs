//! The change feed: a tenant's commits as a stream that can be resumed.

use telha_contracts::v1::{WatchChangesRequest, WatchChangesResponse};

use crate::error::Result;
use crate::graph::{COMMIT_SIGNAL, Reader};
use crate::interrupt::Interrupt;
use crate::query::Changes;
use crate::store::Snapshot;
use crate::tenants::{Call, Feed, Replies, ServerStream};

impl ServerStream for WatchChangesRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<WatchChangesResponse>> {
        let scope = call.scope()?;
        let changes = Changes::new(scope.tenant().to_string(), self, call.runtime().clock.now_micros())?;
        call.tenants.follow(Some(scope), changes).await
    }
}

impl Feed for Changes {
    type Message = WatchChangesResponse;

    const SIGNAL: u8 = COMMIT_SIGNAL;

    fn read(&mut self, snapshot: &dyn Snapshot, interrupt: &Interrupt) -> Result<(Vec<Self::Message>, bool)> {
        self.take(&Reader::new(snapshot), interrupt)
    }

    fn quiet(&self) -> Self::Message {
        self.standing()
    }
}
