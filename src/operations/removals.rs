//! Which erasures and deletions are still under way. Compacting before they end would keep what they remove.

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
        for job in jobs_before(&*store.snapshot(space)?, None) {
            let job = job?;
            if kinds.contains(&job.kind.as_str()) && job.state != JobStatus::Succeeded {
                unfinished.push(format!("{} job {} of {tenant}", job.kind, job.id));
            }
        }
    }
    Ok(unfinished)
}
