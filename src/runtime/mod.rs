//! What every call runs on, whichever tenant or feature it is for: the settings, the clock, the threads for
//! blocking work, and the counts of calls and streams in progress.

pub mod load;
mod pool;
mod streams;

use std::path::PathBuf;

pub use load::{InFlight, Load};
pub use pool::Pool;
pub use streams::{OpenStream, Outlet, Streams};

use crate::clock::Clock;
use crate::error::Result;
use crate::settings::Settings;
use crate::store::Store;

pub struct Runtime {
    /// As they were at the start.
    pub settings: Settings,
    pub clock: Clock,
    pub pool: Pool,
    pub load: Load,
    pub streams: Streams,
    pub started_at_micros: i64,
}

impl Runtime {
    pub fn start(store: &dyn Store, clock: Clock, settings: Settings) -> Result<Self> {
        Ok(Self {
            pool: Pool::for_store(store)?,
            load: Load::new(settings.grpc.max_calls_in_flight),
            streams: Streams::default(),
            started_at_micros: clock.now_micros(),
            clock,
            settings,
        })
    }

    /// Where large temporary files go. The system's own directory is often held in memory, but a server on
    /// PostgreSQL has no other.
    pub fn scratch_directory(&self) -> PathBuf {
        self.settings
            .data_dir()
            .ok()
            .filter(|directory| directory.is_dir())
            .unwrap_or_else(std::env::temp_dir)
    }
}
