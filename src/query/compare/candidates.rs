//! Finds the ids that can differ between two moments, without scanning the rest.
//!
//! An id can differ only if one of its versions was committed, starts or ends, or was recorded at its source between
//! the two. The commit log and the indexes of times list those.

use roaring::RoaringTreemap;

use crate::error::Result;
use crate::graph::adjacency::{self, Direction, Link};
use crate::graph::{Kind, Slot};
use crate::query::context::{BATCH_ROWS, Context};
use crate::query::moment::{Moment, When};

/// The slots of `kind`, from `first` on.
pub fn find(context: &Context<'_>, kind: Kind, sides: [Moment; 2], first: Slot) -> Result<RoaringTreemap> {
    let (reader, mut changed) = (&context.reader, RoaringTreemap::new());
    let mut note = |slots: &[Slot]| {
        let matters =
            |slot: &&Slot| if slot.kind() == kind { **slot >= first } else { kind == Kind::Relationship };
        changed.extend(slots.iter().filter(matters).map(|slot| slot.0));
        context.spend(slots.len() as u64)
    };
    if let Some([earlier, later]) = apart(sides.map(|side| side.known.tx)) {
        reader.written_between(earlier, later, &mut note)?;
    }
    if let Some([earlier, later]) = apart(sides.map(|side| side.window().start)) {
        reader.bounded_between(earlier, later, &mut note)?;
    }
    if let Some([earlier, later]) = apart(sides.map(|side| side.known.source)) {
        reader.recorded_between(earlier, later, &mut note)?;
    }
    if kind == Kind::Record {
        return Ok(changed);
    }

    // A relationship also comes and goes with its ends.
    let mut records = changed.clone();
    records.remove_range(Kind::Relationship.slots().start.0..);
    changed -= &records;
    let mut records = records.iter().map(Slot).peekable();
    while records.peek().is_some() {
        let slots: Vec<_> = records.by_ref().take(BATCH_ROWS).collect();
        let mut scans = Vec::new();
        for head in reader.heads(&slots)? {
            context.spend(head.count)?;
            let [before, after] = sides.map(|side| reader.existence(&head, side.window(), side.known));
            let (before, after) = (before?, after?);
            if if matches!(sides[0].when, When::At(_)) {
                before.len() != after.len()
            } else {
                before != after
            } {
                let all = Kind::Relationship.slots();
                scans.extend(
                    [Direction::Out, Direction::In].map(|direction| {
                        adjacency::scan(head.slot, direction, all.start.max(first)..all.end)
                    }),
                );
            }
        }
        reader.each_entry(scans, |_, entry| {
            changed.insert(Link::decode(&entry)?.relationship.0);
            context.spend(1).map(|()| true)
        })?;
    }
    Ok(changed)
}

fn apart<T: Ord>(mut times: [T; 2]) -> Option<[T; 2]> {
    times.sort_unstable();
    (times[0] != times[1]).then_some(times)
}
