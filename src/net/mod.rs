//! What the gRPC and HTTP surfaces share: sockets, the threads that serve connections, the token gate,
//! and request ids.

pub mod connections;
pub mod gate;
pub mod listen;
pub mod trace;
pub mod unix;

use std::time::Duration;

use telha_contracts::Reason;

use crate::error::Error;

#[cold]
pub fn deadline_exceeded(allowed: Duration) -> Error {
    Error::new(Reason::DeadlineExceeded, format!("the call did not finish within {allowed:.0?}")).guidance(
        "Ask for less at once, or allow more time (at most grpc.max_deadline). A write may still have \
         been committed: retry it with the same idempotency key.",
    )
}

#[cold]
pub fn upload_idle(limit: Duration) -> Error {
    Error::new(Reason::DeadlineExceeded, format!("the client sent nothing for {limit:?}"))
}
