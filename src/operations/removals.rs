//! Which erasures and deletions are still under way. Compacting before they end would keep what they remove.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::tenant_deletion::DELETE_TENANT;
use crate::clock::Clock;
use crate::erasure;
use crate::error::Result;
use crate::jobs::{JobStatus, jobs_before};
use crate::schema::CLEAR_INDEX;
use crate::store::{Space, Store};
use crate::tenants::Spaces;

/// Describes each job that has yet to finish removing something, in a store that no server has open.
pub fn unfinished_removals(store: Arc<dyn Store>) -> Result<Vec<String>> {
    let kinds = [&erasure::JOB_KINDS[..], &[DELETE_TENANT, CLEAR_INDEX]].concat();
    let mut unfinished = Vec::new();
    for (space, tenant) in Spaces::new(store.clone(), Clock::system()).list(Space::SERVER, usize::MAX)? {
        // Newest first, since a job that has succeeded makes up for earlier tries at the same work.
        let mut done = BTreeSet::new();
        for job in jobs_before(&*store.snapshot(space)?, None) {
            let job = job?;
            let Some(kind) = kinds.iter().find(|kind| **kind == job.kind) else { continue };
            let (work, makes_up) = erasure::work_of(&job)?;
            if job.state == JobStatus::Succeeded {
                done.extend(makes_up.then_some((kind, work)));
            } else if !done.contains(&(kind, work)) {
                unfinished.push(format!("{} job {} of {tenant}", job.kind, job.id));
            }
        }
    }
    Ok(unfinished)
}
