//! What erasure must know of a file that was read and then refused.
//!
//! Its bytes are kept, so that its job can be retried with no second upload. It has no text and no list of mentions, so
//! the ids in it are noted with its version, and it is dropped when one of them is erased, or at once if one was.

use telha_contracts::Reason;

use super::footprint;
use super::publication::Publication;
use super::source::Version;
use super::spool::Spooled;
use super::traces::Scrub;
use super::traces::leads::{self, Holder, Ids};
use crate::error::{Error, Result};
use crate::graph::{Draft, Id, Reader};

/// Whether a publication that ends so has failed for good.
pub fn is_refusal(error: &Error) -> bool {
    use Reason::{ConfirmationRequired, InputInvalid, LimitExceeded};
    matches!(error.reason(), ConfirmationRequired | InputInvalid | LimitExceeded) || error.is_against_a_rule()
}

pub fn leave_traces(publication: &Publication<'_>) -> Result<()> {
    let (target, running) = (publication.target, publication.running);
    let snapshot = || publication.ingestion.store.snapshot(target.space);
    // An id that the source has written leads erasure to it anyway, and then all of its files go.
    let written = footprint::ever_written(&*snapshot()?, target.source)?;
    let (mut ids, mut erased) = (Ids::default(), None);
    let mut note = |rows: Vec<(Id, Option<[Id; 2]>)>| {
        let snapshot = snapshot()?;
        let (reader, mut strangers) = (Reader::new(&*snapshot), Vec::new());
        for ((id, ends), slot) in rows.iter().zip(reader.slots(rows.iter().map(|(id, _)| *id))?) {
            if !slot.is_some_and(|slot| written.contains(slot.0)) {
                strangers.extend(ends.iter().flatten().chain([id]).copied());
            }
        }
        erased = erased.or(reader.open([], strangers.iter().copied())?.erased.first().copied());
        ids.extend(strangers);
        Ok::<_, Error>(())
    };
    for rows in publication.drafts(Spooled::Nodes).chain(publication.drafts(Spooled::Edges)) {
        note(rows?.iter().map(|Draft { id, ends, .. }| (*id, *ends)).collect())?;
    }
    for kept in publication.kept() {
        note(kept?.into_iter().map(|id| (id, None)).collect())?;
    }
    let jobs = running.writer();
    running.write(move |transaction, job| {
        leads::add(transaction, Holder::Source(target.source), &ids)?;
        let version = Version { refused_ids: ids.clone(), ..Version::get(transaction, target.version_id())? };
        version.save(transaction)?;
        version.set_unread(transaction, false);
        let scrub = Scrub { source: target.source, id: erased, until: job.id };
        erased.map_or(Ok(()), |_| scrub.enqueue(transaction, &jobs).map(drop))
    })
}
