//! Names the parts of a call's patches that stopped at a later change.

use telha_contracts::v1::PatchStop;

use crate::graph::{Outcome, Part, Stop, Writes};
use crate::json::{Json, patch};
use crate::time::to_wire;
use crate::{limits, query};

pub fn name(writes: &Writes, outcome: &Outcome) -> Vec<PatchStop> {
    let mut named = Vec::new();
    for stops in outcome.updated.stops.chunk_by(|left, right| left.update == right.update) {
        let Some((update, _)) = writes.updates.get(stops[0].update) else { continue };
        let first = named.len();
        named.extend(stops.iter().map(|&Stop { part, time, .. }| {
            let (stop_time, stop_time_before_epoch) = to_wire(time.0);
            let vector =
                if let Part::Vector(number) = part { update.vectors.names().nth(number) } else { None };
            PatchStop {
                id: update.id.text(),
                property: None,
                vector: vector.map(str::to_owned),
                labels: (part == Part::Labels).then_some(true),
                stop_time,
                stop_time_before_epoch,
            }
        }));
        let places = foldhash::HashMap::from_iter((first..).zip(stops).filter_map(|(place, stop)| {
            if let Part::Property(number) = stop.part { Some((number, place)) } else { None }
        }));
        let mut number = 0;
        patch::each_leaf(update.properties.json(), &mut |keys, _| {
            places.get(&number).into_iter().for_each(|place| named[*place].property = Some(path(keys)));
            number += 1;
        });
    }
    named
}

fn path(keys: &[Json<'_>]) -> String {
    let mut path = String::new();
    for (depth, key) in keys.iter().enumerate() {
        let name = key.as_str().unwrap_or_default();
        let name = &name[..name.floor_char_boundary(limits::PATH_BYTES)];
        query::write_step(&mut path, name, true, depth + 1 < keys.len());
    }
    path.truncate(path.floor_char_boundary(limits::PATH_BYTES));
    path
}
