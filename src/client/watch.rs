//! Lossless streams that resume by themselves.

use std::time::Duration;

use telha_contracts::v1::{WatchChangesRequest, WatchEventsRequest};
use telha_contracts::{Reason, Rpc};
use tokio::time::{sleep, timeout};
use tonic::Streaming;

use super::{Client, is_passing};
use crate::error::{Error, Result};
use crate::limits;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A request for a stream that can go on from any of its messages.
pub trait Resumable: Rpc + Clone {
    fn resume_after(&mut self, response: &Self::Response);
}

impl Resumable for WatchChangesRequest {
    fn resume_after(&mut self, response: &Self::Response) {
        (self.after_tx_time, self.after_position) = (None, Some(response.position.clone()));
    }
}

impl Resumable for WatchEventsRequest {
    fn resume_after(&mut self, response: &Self::Response) {
        self.after_position = response.position;
    }
}

/// Gives each message once and in order, through restarts, broken connections and expired tokens.
pub struct Watch<R: Resumable> {
    client: Client,
    request: R,
    stream: Option<Streaming<R::Response>>,
}

impl Client {
    pub fn watch<R: Resumable>(&self, request: R) -> Watch<R> {
        Watch { client: self.clone(), request, stream: None }
    }
}

impl<R: Resumable> Watch<R> {
    /// Waits for as long as the server is away. It fails only for what resuming cannot mend.
    pub async fn next_message(&mut self) -> Result<R::Response> {
        let mut pause = FIRST_PAUSE;
        loop {
            let was_open = self.stream.is_some();
            // Even a quiet stream speaks, so a silent one has lost its server.
            match timeout(3 * limits::WATCH_QUIET, self.receive()).await {
                Ok(Ok(Some(response))) => {
                    self.request.resume_after(&response);
                    return Ok(response);
                }
                // A token that is refused as soon as it is signed will be refused again.
                Ok(Err(error)) if !can_resume(&error, was_open || self.stream.is_some()) => {
                    return Err(error);
                }
                _ => self.stream = None,
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn receive(&mut self) -> Result<Option<R::Response>> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            closed => closed.insert(self.client.stream(self.request.clone()).await?),
        };
        Ok(stream.message().await?)
    }
}

fn can_resume(error: &Error, was_open: bool) -> bool {
    is_passing(error) || was_open && matches!(error.reason(), Reason::ConsumerTooSlow | Reason::TokenExpired)
}
