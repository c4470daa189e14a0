//! The one place that reads the wall clock, so that tests can move it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

/// The system's clock plus an offset that all clones share.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    offset_micros: Arc<AtomicI64>,
    latest_commit_micros: Arc<AtomicI64>,
}

impl Clock {
    pub fn system() -> Self {
        Self::default()
    }

    /// Microseconds since the Unix epoch.
    pub fn now_micros(&self) -> i64 {
        let system = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64);
        system + self.offset_micros.load(Ordering::Relaxed)
    }

    /// The same, and remembers it. If the clock later shows less, a tenant may be ahead of it.
    pub fn now_micros_for_commit(&self) -> i64 {
        let now_micros = self.now_micros();
        self.latest_commit_micros.fetch_max(now_micros, Ordering::Relaxed);
        now_micros
    }

    /// The latest time that a commit has been given since this was last asked, or zero.
    pub fn take_latest_commit_micros(&self) -> i64 {
        self.latest_commit_micros.swap(0, Ordering::Relaxed)
    }

    /// Whole seconds since the Unix epoch.
    pub fn now_seconds(&self) -> u64 {
        u64::try_from(self.now_micros() / 1_000_000).unwrap_or(0)
    }

    /// Moves this clock and its clones, forwards or back.
    pub fn shift(&self, micros: i64) {
        self.offset_micros.fetch_add(micros, Ordering::Relaxed);
    }
}
