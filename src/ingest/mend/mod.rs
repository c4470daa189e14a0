//! Mending the sources of a damaged tenant, after its graph.
//!
//! Much points to a source, a version or a question: jobs, provenance, the next upload. So one that is lost is
//! replaced by a stand-in that holds nothing. Work that was half done starts again from its file.

mod questions;
mod sources;
mod versions;

use foldhash::HashSet;

use super::blob::Blob;
use super::clarification::{Clarification, Standing};
use super::source::{self, Version, VersionId, kind};
use crate::error::Result;
use crate::graph::codec::{Decoder, unpack};
use crate::graph::mend::{Mending, Outcome};
use crate::graph::{account, tag};
use crate::jobs::{Job, JobStatus};
use crate::store::Transaction;

/// Adds the sources' bytes to the tenant's usage. The jobs are to be mended next.
pub fn mend_sources(mending: &Mending<'_>, graph: &Outcome) -> Result<()> {
    sources::restore_lost(mending)?;
    sources::mend_each(mending, graph)?;
    sources::restore_footprints(mending)?;
    questions::restore_position(mending)?;
    let mut used = HashSet::default();
    versions::mend_each(mending, graph, &mut used)?;
    versions::mend_letters(mending, &mut used)?;
    questions::mend_each(mending)?;
    mending.each([tag::JOB], |transaction, _, job| mend_job(mending, transaction, unpack(job)?))?;
    // Erasure could never find what nothing leads to.
    mending.retain([tag::BLOB], |_, key| {
        Ok(used.contains(&Blob(uuid::Uuid::from_bytes(Decoder::key(key).array()?))))
    })?;
    mending.clear([tag::SCRATCH])?;
    mending.edit(|transaction| {
        let bytes = source::stored_bytes(transaction.base())?;
        account::change(transaction, |state| {
            state.account.usage.bytes += bytes;
            Ok(())
        })
    })
}

/// Ends a job that has nothing left to work on, and takes one that was half done back to its start.
fn mend_job(mending: &Mending<'_>, transaction: &mut Transaction<'_>, mut job: Job) -> Result<()> {
    let Some(id) = VersionId::of(&job)?.filter(|_| !job.state.is_finished()) else { return Ok(()) };
    let (base, now_micros) = (transaction.base(), mending.clock.now_micros());
    let version = Version::find(base, id)?;
    let state = match job.kind.as_str() {
        kind::WITHDRAW => return Ok(()),
        kind::CLARIFY => match Clarification::find(base, job.id.number)? {
            Some(Clarification { standing: Standing::Open, .. }) => return Ok(()),
            _ => JobStatus::Cancelled,
        },
        kind::MOVE_SPANS => match version.and_then(|version| version.published?.questions) {
            Some(questions) if questions.unsettled > 0 => return Ok(()),
            _ => JobStatus::Cancelled,
        },
        _ => {
            let has_begun = !std::mem::take(&mut job.progress).is_empty() | job.handed_to.take().is_some();
            match job.state {
                _ if version.is_none_or(|version| version.damage.lacks_file) => {
                    job.failure_reason = "its file was lost when the store was damaged".into();
                    JobStatus::Failed
                }
                _ if !has_begun => return Ok(()),
                JobStatus::Blocked { .. } => job.state,
                _ => JobStatus::Ready { due_micros: job.created_micros(), delayed: false },
            }
        }
    };
    job.force_state(transaction, state, now_micros)
}
