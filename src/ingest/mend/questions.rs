//! Mending clarifications. One that is lost, or can no longer be carried out, is left as withdrawn.

use super::sources::find_real;
use crate::error::Result;
use crate::graph::codec::unpack;
use crate::graph::mend::{Loss, Mending, last_number};
use crate::graph::tag;
use crate::ingest::clarification::{Clarification, Question, Standing};
use crate::ingest::source::{Questions, VersionId};
use crate::ingest::spool::Spooled;
use crate::ingest::traces::REDACTED;
use crate::jobs::JobId;
use crate::store::Transaction;

const LOST_TEXT: &str = "(lost)";

/// Makes the last position that of the last change, so that it can be watched from and the next comes after it.
pub fn restore_position(mending: &Mending<'_>) -> Result<()> {
    mending.edit(|transaction| {
        match last_number(transaction, tag::CLARIFICATION_CHANGE)? {
            0 => transaction.delete(&[tag::CLARIFICATION_LAST_POSITION]),
            last => transaction.put(&[tag::CLARIFICATION_LAST_POSITION], &last.to_be_bytes()),
        }
        Ok(())
    })
}

fn leave_stand_in(
    mending: &Mending<'_>,
    transaction: &mut Transaction<'_>,
    id: JobId,
    version: VersionId,
) -> Result<()> {
    let question = Question {
        key: None,
        text: LOST_TEXT.into(),
        options: Vec::new(),
        ranking: Vec::new(),
        node_count: 0,
    };
    Clarification { id, version, question, presumed: None, standing: Standing::Withdrawn }
        .save_at(transaction, mending.clock.now_micros())?;
    mending
        .lose(Loss::new("clarification", "it is lost, with any answer; its records keep their spans").of(id))
}

/// The questions of one version.
pub fn mend_listed(
    mending: &Mending<'_>,
    transaction: &mut Transaction<'_>,
    version: VersionId,
    questions: &mut Questions,
) -> Result<()> {
    let (spool, mut has_rows) = (questions.spool, true);
    if questions.unsettled > 0 && mending.has_gap(spool.blob.prefix()) {
        for part in [Spooled::Nodes, Spooled::Edges, Spooled::Letters, Spooled::IdHashes] {
            for number in 0..spool.page_count(part) {
                has_rows &= !mending.lacks(transaction.base(), &spool.stream(part).prefix().u64(number))?;
            }
        }
    }
    for &number in &questions.numbers {
        let id = JobId { space: mending.space, number };
        match Clarification::find(transaction, number)? {
            None => leave_stand_in(mending, transaction, id, version)?,
            Some(found) if !has_rows && found.standing != Standing::Withdrawn => {
                let standing =
                    if found.standing == Standing::Open { Standing::Withdrawn } else { found.standing };
                Clarification { standing, ..found }.save_at(transaction, mending.clock.now_micros())?;
                let detail = "its rows are lost, so no answer moves its records now: upload the source again";
                mending.lose(Loss::new("clarification", detail).of(id))?;
            }
            Some(_) => {}
        }
    }
    if !has_rows {
        questions.unsettled = 0;
    }
    Ok(())
}

pub fn mend_each(mending: &Mending<'_>) -> Result<()> {
    // A watcher would pass over the lost changes. With none of the old positions left, it is told.
    let is_log_lost = mending.has_gap([tag::CLARIFICATION_CHANGE]);
    if is_log_lost {
        let detail = "any earlier states of clarifications are lost, so their watchers must list them again";
        mending.lose(Loss::new("clarification", detail))?;
    }
    mending.each([tag::CLARIFICATION_CHANGE], |transaction, key, change| {
        let (id, _): (JobId, Standing) = unpack(change)?;
        if is_log_lost || Clarification::find(transaction.base(), id.number)?.is_none() {
            transaction.delete(key);
        }
        Ok(())
    })?;
    mending.each([tag::CLARIFICATION], |transaction, _, stored| {
        let found: Clarification = unpack(stored)?;
        let is_blank =
            [REDACTED, LOST_TEXT].contains(&&*found.question.text) && found.standing != Standing::Open;
        // Erasure finds a question through its version, and the wording may quote a record.
        if !is_blank && find_real(transaction.base(), found.version)?.is_none() {
            return leave_stand_in(mending, transaction, found.id, found.version);
        }
        if is_log_lost { found.save_at(transaction, mending.clock.now_micros()) } else { Ok(()) }
    })?;
    restore_position(mending)
}
