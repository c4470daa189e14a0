//! Stopping blocking work that nobody waits for.
//!
//! A thread cannot be cancelled from outside, so long loops check a flag. Whoever gave up on the
//! result (a deadline, a caller who left, a shutdown) raises it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use telha_contracts::Reason;

use crate::error::{Error, Result};

/// A flag that all clones share. Checking it costs one load.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails with [`Reason::Cancelled`] once raised.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_raised() { Err(cancelled()) } else { Ok(()) }
    }
}

#[cold]
fn cancelled() -> Error {
    Error::new(Reason::Cancelled, "the call was cancelled")
}
