//! Changes the stored ids of jobs, when a tenant is restored into another space than it was backed up from.
//!
//! A job's id holds the number of its space, and is the only stored thing that does. Apart from the job's own
//! record, only ingestion stores one. This lists every place.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::clarification::{Clarification, Standing};
use super::letters::LetterSet;
use super::scratch::Owner;
use super::source::{Version, kind};
use super::traces::Scrub;
use crate::error::Result;
use crate::graph::codec::{pack, pack_by_position, unpack};
use crate::graph::tag;
use crate::jobs::{Job, JobId};
use crate::store::Space;

/// Gives a stored value as it must be in the new space.
type Renumbering = fn(&[u8], Space) -> Result<Vec<u8>>;

pub const RENUMBERINGS: [(u8, Renumbering); 6] = [
    (tag::JOB, |stored, space| {
        let mut job: Job = unpack(stored)?;
        job.id.space = space;
        if job.kind == kind::SCRUB {
            job.payload = repack(&job.payload, |scrub: &mut Scrub| scrub.until.space = space)?;
        }
        pack_by_position(&job)
    }),
    (tag::SOURCE_VERSION, |stored, space| {
        let mut version: Version = unpack(stored)?;
        version.job.space = space;
        pack_by_position(&version)
    }),
    (tag::LETTER_SET, |stored, space| repack(stored, |set: &mut LetterSet| set.job.space = space)),
    (tag::SCRATCH, |stored, space| {
        repack(stored, |owner: &mut Owner| {
            if let Owner::Lease { job, .. } = owner {
                job.space = space;
            }
        })
    }),
    (tag::CLARIFICATION, |stored, space| {
        repack(stored, |Clarification { id, standing, .. }| move_question(id, standing, space))
    }),
    (tag::CLARIFICATION_CHANGE, |stored, space| {
        repack(stored, |(id, standing): &mut (JobId, Standing)| move_question(id, standing, space))
    }),
];

fn repack<T: Serialize + DeserializeOwned>(stored: &[u8], change: impl FnOnce(&mut T)) -> Result<Vec<u8>> {
    let mut value = unpack(stored)?;
    change(&mut value);
    pack(&value)
}

fn move_question(id: &mut JobId, standing: &mut Standing, space: Space) {
    id.space = space;
    if let Standing::Answered { moving_job, .. } = standing {
        moving_job.space = space;
    }
}
