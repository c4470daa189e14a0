//! Lets a connection send the answers that it has before all of its calls are answered.
//!
//! Calls that arrive together are queued ahead of the task that writes. So once a short time slice is used up, the
//! next call yields to that task. Otherwise the client would wait while the server works through them all, and then
//! the server while the client does.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Long enough that a write to the socket is a small share of it.
const SLICE: Duration = Duration::from_micros(200);
/// So that waiting stays cheap among thousands of calls.
const MOST_SLICES_WAITED: usize = 8;

/// When the present slice began.
pub struct TimeSlices(Mutex<Instant>);

impl TimeSlices {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub async fn wait(&self) {
        for _ in 0..MOST_SLICES_WAITED {
            let began = *self.0.lock();
            if began.elapsed() < SLICE {
                return;
            }
            tokio::task::yield_now().await;
            let mut present = self.0.lock();
            if *present == began {
                *present = Instant::now();
                return;
            }
        }
    }
}
