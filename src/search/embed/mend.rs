//! Search's part of `telha salvage`. All that search stores is derived from records, so what is damaged is made again.

use foldhash::HashSet;

use super::job::{JOB_KEY, clear_embeddings};
use super::log::{self, Last};
use crate::error::Result;
use crate::graph::codec::Decoder;
use crate::graph::mend::Mending;
use crate::graph::walker::Budget;
use crate::graph::{Kind, Label, Slot, tag, vectors};
use crate::search::subject::Subject;

const SLOTS_PER_ENTRY: usize = 256;

/// Text and vector indexes are built at their next use. Embeddings that are left are kept, and the server asks
/// its endpoint for the rest.
pub fn mend_search(mending: &Mending<'_>) -> Result<()> {
    mending.clear([tag::SAVED_INDEX, tag::SAVED_INDEX_PART, tag::SEARCH_ERASURES])?;
    let labels =
        mending.edit(|transaction| Label::list(transaction, Kind::Record).collect::<Result<Vec<_>>>())?;
    let subjects = Subject::indexes(&labels, |definition| definition.kind.is_embedding())?;
    let defined: HashSet<_> = subjects.iter().filter_map(Subject::definition).map(|index| index.id).collect();

    let mut undefined = HashSet::default();
    mending.retain([tag::EMBEDDED], |_, key| {
        let id = Decoder::key(key).u64()?;
        undefined.extend(Some(id).filter(|id| !defined.contains(id)));
        Ok(!defined.contains(&id))
    })?;
    for id in undefined {
        while !mending.edit(|transaction| clear_embeddings(transaction, id, &mut { Budget::STEP }))? {}
    }
    defined.into_iter().try_for_each(|id| list_embeddings(mending, id))
}

/// An embedding's digest starts with the id of its index.
fn list_embeddings(mending: &Mending<'_>, index_id: u64) -> Result<()> {
    let (mut slots, mut number, mut dimensions) = (Vec::new(), 1, 0);
    mending.each([tag::VECTOR], |transaction, key, values| {
        let mut key = Decoder::key(key);
        let slot = Slot(key.u64()?);
        if key.u64()? == index_id {
            if slots.len() == SLOTS_PER_ENTRY {
                log::append(transaction, index_id, Last { number, dimensions }, &std::mem::take(&mut slots));
                number += 1;
            }
            dimensions = vectors::decode(values).len();
            slots.push(slot);
        }
        Ok(())
    })?;
    mending.edit(|transaction| {
        if !slots.is_empty() {
            log::append(transaction, index_id, Last { number, dimensions }, &slots);
        }
        if mending.lacks(transaction, JOB_KEY)? {
            transaction.put(JOB_KEY, &0u64.to_be_bytes());
        }
        Ok(())
    })
}
