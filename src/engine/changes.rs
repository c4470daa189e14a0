//! The change feed.

use std::sync::Arc;

use futures_util::Stream;
use telha_contracts::Audience;
use telha_contracts::v1::{WatchChangesRequest, WatchChangesResponse};

use super::Engine;
use super::watching::Feed;
use crate::auth::TenantScope;
use crate::error::Result;
use crate::graph::{Reader, tag};
use crate::interrupt::Interrupt;
use crate::query::Changes;
use crate::store::Snapshot;

impl Engine {
    pub async fn watch_changes(
        self: &Arc<Self>,
        scope: &TenantScope,
        request: WatchChangesRequest,
    ) -> Result<impl Stream<Item = Result<WatchChangesResponse>> + use<>> {
        scope.require(&[Audience::App])?;
        self.follow(
            Some(scope.clone()),
            Changes::new(scope.tenant().to_string(), request, self.clock.now_micros())?,
        )
        .await
    }
}

impl Feed for Changes {
    type Message = WatchChangesResponse;

    const SIGNAL: u8 = tag::STATE;

    fn read(&mut self, snapshot: &dyn Snapshot, interrupt: &Interrupt) -> Result<(Vec<Self::Message>, bool)> {
        self.take(&Reader::new(snapshot), interrupt)
    }

    fn quiet(&self) -> Self::Message {
        self.standing()
    }
}
