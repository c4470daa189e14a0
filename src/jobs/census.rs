//! Counts jobs for the server's status, and checks for `telha verify` that each is in the index that its state calls for.

use super::housekeeping::unless_unreadable;
use super::job::{Job, JobId};
use super::queue::Queue;
use crate::error::Result;
use crate::graph::codec::{Decoder, Key};
use crate::graph::{Audit, tag};
use crate::interrupt::Interrupt;
use crate::store::{Scan, Space};

/// A tenant's longer queue counts as this long, so that counting stays quick.
const MOST_COUNTED: usize = 100_000;

impl Queue {
    /// How many jobs are ready, and how many leased, in the whole store. Those that are damaged are left out.
    pub fn depth(&self, interrupt: &Interrupt) -> Result<[u64; 2]> {
        let mut depth = [0; 2];
        for space in self.busy_spaces()? {
            interrupt.check()?;
            self.count(space, &mut depth).or_else(|error| unless_unreadable(space, error))?;
        }
        Ok(depth)
    }

    fn count(&self, space: Space, depth: &mut [u64; 2]) -> Result<()> {
        let snapshot = self.store.snapshot(space)?;
        for (count, tag) in depth.iter_mut().zip([tag::JOB_READY, tag::JOB_LEASED]) {
            snapshot
                .scan(Scan::prefix([tag]).limit(MOST_COUNTED))
                .try_for_each(|entry| entry.map(|_| *count += 1))?;
        }
        Ok(())
    }
}

pub fn audit(audit: &mut Audit<'_>, space: Space) -> Result<()> {
    for tag in [tag::JOB_READY, tag::JOB_LEASED, tag::JOB_FAILED] {
        audit.own(Key::new(tag), "entry of the job queue");
    }
    for entry in audit.reader.snapshot.scan(Scan::prefix([tag::JOB])) {
        let (key, stored) = entry?;
        let filed = Job::decode(JobId { space, number: Decoder::key(&key).u64()? }, &stored)
            .and_then(|job| job.index_key().map_or(Ok(()), |key| audit.expect(key, |_| true)));
        audit.survive("a job", filed)?;
    }
    Ok(())
}
