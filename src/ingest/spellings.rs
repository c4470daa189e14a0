//! Keys that Unicode spells in two ways.
//!
//! `é` is one code point or two, and saving a file with another program can change which. An id is a hash of its key,
//! and stored ids must stay, so keys cannot be normalized. Instead a row whose id is not stored takes the id of its
//! key's other spelling, if that is.

use foldhash::HashMap;

use super::submission::{End, Submission};
use crate::error::Result;
use crate::graph::{Id, Reader};
use crate::store::Snapshot;

/// Gives the rows of a built-in reader the ids that their keys are stored under.
pub fn use_stored(snapshot: &dyn Snapshot, submission: &mut Submission) -> Result<()> {
    let Submission { spellings, nodes, edges, set_aside, .. } = submission;
    if spellings.is_empty() {
        return Ok(());
    }
    let found = Reader::new(snapshot).open([], spellings.iter().flatten().copied())?;
    let erased = foldhash::HashSet::from_iter(found.erased);
    let mut stored = HashMap::default();
    for (ids, slots) in spellings.iter().zip(found.slots.chunks(2)) {
        let is_known = |side: usize| slots[side].is_some() || erased.contains(&ids[side]);
        stored.extend((!is_known(0) && is_known(1)).then_some((ids[0], ids[1])));
    }
    if stored.is_empty() {
        return Ok(());
    }
    let respelled = |id: Id| stored.get(&id).copied().unwrap_or(id);
    for edge in edges {
        let id_of = |end| match end {
            End::Node(position) => nodes[position as usize].id.unwrap_or_default(),
            End::Id(id) => id,
        };
        let link = |[from, to]: [Id; 2]| Id::of_link(&edge.relationship_type, from, to);
        let ends = [edge.from, edge.to].map(id_of);
        edge.id = edge.id.map(|id| if id == link(ends) { link(ends.map(respelled)) } else { respelled(id) });
        for end in [&mut edge.from, &mut edge.to] {
            if let End::Id(id) = end {
                *id = respelled(*id);
            }
        }
    }
    let of_rows = set_aside.iter_mut().flat_map(|row| row.ids.iter_mut().chain(&mut row.repeats));
    nodes.iter_mut().flat_map(|node| &mut node.id).chain(of_rows).for_each(|id| *id = respelled(*id));
    Ok(())
}
