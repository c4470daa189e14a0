//! What the gRPC and HTTP surfaces share: sockets, the threads that serve connections, the bounds on what
//! clients can make the server hold, the token gate, and request ids.

pub mod connections;
pub mod exchange;
pub mod gate;
mod ledger;
pub mod listen;
pub mod room;
pub mod trace;
pub mod unix;

use std::time::Duration;

use telha_contracts::Reason;

use crate::error::Error;
use crate::limits;

/// How long a peer may be silent. Tests shorten it.
#[derive(Clone, Copy)]
pub struct Patience {
    pub upload_idle: Duration,
    pub ping_interval: Duration,
    pub ping_timeout: Duration,
    pub stranger_idle: Duration,
    pub reply_stall: Duration,
    /// How often the last two are checked.
    pub sweep: Duration,
}

impl Patience {
    pub const STANDARD: Self = Self {
        upload_idle: limits::UPLOAD_IDLE,
        ping_interval: limits::PING_INTERVAL,
        ping_timeout: limits::PING_TIMEOUT,
        stranger_idle: limits::STRANGER_IDLE,
        reply_stall: limits::REPLY_STALL,
        sweep: Duration::from_secs(1),
    };
}

#[cold]
pub fn deadline_exceeded(allowed: Duration) -> Error {
    Error::new(Reason::DeadlineExceeded, format!("the call did not finish within {allowed:.0?}")).guidance(
        "Ask for less at once, or allow more time (at most grpc.max_deadline). A write may still have \
         been committed: retry it with the same idempotency key.",
    )
}
