//! Group commit: one turn of a space's lane is one database transaction.
//!
//! The writes run in memory, each over the changes of those before it, and then all the changes are sent and
//! committed in one round trip. After a conflict or a lost connection the whole group runs again.

use std::time::{Duration, Instant};

use super::connection::Failure;
use super::pool::Pool;
use super::session::{Purpose, Session};
use crate::store::lanes::{Lane, Threads};
use crate::store::layer::Layered;
use crate::store::{StoreResult, Write, finish};

/// Each may hold a connection.
pub const THREADS: Threads = Threads { light: 2, heavy: 6 };
const ATTEMPTS: usize = 4;
/// A group takes no more writes after this, so that other servers get the space's lock.
const GROUP_TIME: Duration = Duration::from_millis(25);
const GROUP_BYTES: usize = 16 << 20;

/// Each write, and whether it failed by itself.
type Group = Vec<(Box<dyn Write>, StoreResult<()>)>;

pub fn commit_group(pool: &Pool, mut lane: Lane<'_>) {
    let (mut group, mut attempts) = (Group::new(), 0);
    let outcome = loop {
        attempts += 1;
        match attempt(pool, &mut lane, &mut group) {
            Err(failure) if failure.passing && attempts < ATTEMPTS => {}
            outcome => break outcome.map_err(|failure| failure.error),
        }
    };
    for (write, own_outcome) in group {
        finish(write, outcome.clone().and(own_outcome));
    }
}

/// Runs again the writes that are in `group`, then adds queued ones.
fn attempt(pool: &Pool, lane: &mut Lane<'_>, group: &mut Group) -> Result<(), Failure> {
    let mut view = Layered { runs: None, base: Session::new(pool, lane.space(), Purpose::Write) };
    let (mut first_ended, mut bytes) = (None, 0);
    for index in 0.. {
        // Timed from the end of the first write, which has waited for the lock.
        let has_room = bytes < GROUP_BYTES && first_ended.is_none_or(|at: Instant| at.elapsed() < GROUP_TIME);
        if index == group.len() && has_room {
            group.extend(lane.pop().map(|write| (write, Ok(()))));
        }
        let Some((write, own_outcome)) = group.get_mut(index) else { break };
        *own_outcome = lane.attempt(&mut view, &mut **write).map(|weight_bytes| bytes += weight_bytes);
        view.base.failure().map_or(Ok(()), Err)?;
        first_ended.get_or_insert_with(Instant::now);
    }
    view.runs.map_or(Ok(()), |runs| view.base.commit(&runs))
}
