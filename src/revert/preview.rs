//! What a revert would do. Its steps are taken on snapshots and thrown away, so nothing is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use telha_contracts::v1::RevertResponse;
use tokio::time::Instant;

use super::plan::{Order, Plan};
use super::step::{Stats, Step, Tally};
use crate::error::{Error, Result, Signal};
use crate::graph::walker::{Budget, Place, Walker};
use crate::graph::{Hooks, State};
use crate::limits;
use crate::query::{self, Context};
use crate::store::Transaction;
use crate::tenants::Tenants;

const DIFFERENCES_SHOWN: usize = 20;
/// A few long histories take more than a step.
const STEPS_FOR_DIFFERENCES: usize = 16;
/// Beside more than this, another page of Compare might not fit the reply.
const FIRST_PAGE_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct Delta {
    added: Vec<Box<RawValue>>,
    removed: Vec<Box<RawValue>>,
    modified: Vec<Box<RawValue>>,
}

/// It stops at `until` with what it has seen.
pub fn preview(
    tenants: &Tenants,
    walker: Walker<'_>,
    order: &Order,
    until: Instant,
) -> Result<RevertResponse> {
    loop {
        match attempt(tenants, walker, order, until) {
            // One of its sources has changed meanwhile.
            Err(error) if error.is(Signal::MustWait) && Instant::now() < until => {}
            outcome => return outcome,
        }
    }
}

fn attempt(tenants: &Tenants, walker: Walker<'_>, order: &Order, until: Instant) -> Result<RevertResponse> {
    let (clock, has_time) = (&tenants.runtime.clock, || Instant::now() < until);
    let plan = Plan::read(walker, clock, order.clone(), has_time)?;
    let (mut tally, mut is_all) = (Tally::default(), false);
    walker.read(Place::default(), |snapshot, place, budget| {
        let is_first = *place == Place::default();
        let mut step = Step::begin(snapshot, (clock, &tenants.hooks), None, &plan, &mut tally)?;
        is_all = step.walk(&plan.slots, place, budget)?;
        // Hooks can judge only the whole.
        if is_first && is_all && plan.is_whole && step.tally.conflicts.is_empty() {
            step.write(&mut Transaction::new(snapshot))?;
        }
        Ok(is_all || !has_time())
    })?;
    let remedies = tally.remedies(&*walker.store.snapshot(walker.space)?, walker.space, &plan)?;
    let Stats { records, relationships, .. } = tally.stats(&remedies);
    let names = remedies.into_iter().take(limits::EXAMPLES_PER_REPORT).map(|(source, _)| source.name.name);
    Ok(RevertResponse {
        complete: is_all && plan.is_whole,
        records,
        relationships,
        sources: names.collect(),
        delta_json: differences(
            tenants,
            walker,
            &plan,
            tally.changed.iter().take(DIFFERENCES_SHOWN).collect(),
        )?,
        conflicts: tally.conflicts,
        conflict_count: tally.conflict_count,
        ..Default::default()
    })
}

/// Reverts these ids in a transaction that is never committed, and asks Compare what that did.
fn differences(tenants: &Tenants, walker: Walker<'_>, plan: &Plan, slots: RoaringTreemap) -> Result<Vec<u8>> {
    let (runtime, snapshot) = (&tenants.runtime, &*walker.store.snapshot(walker.space)?);
    let (no_hooks, mut tally): (Hooks, _) = (Arc::new([]), Tally::default());
    let mut step = Step::begin(snapshot, (&runtime.clock, &no_hooks), None, plan, &mut tally)?;
    step.commit.is_sample = true;
    let mut lists = BTreeMap::from(["added", "removed", "modified"].map(|name| (name, Vec::new())));
    if !slots.is_empty()
        && step.walk(&slots, &mut Place::default(), &mut Budget::STEP.times(STEPS_FOR_DIFFERENCES))?
    {
        let mut reverted = Transaction::new(snapshot);
        step.write(&mut reverted)?;
        let [baseline, comparison] = [State::read(snapshot)?, State::read(&reverted)?]
            .map(|state| json!({"atTxTime": state.last_tx.0}));
        for kind in ["records", "relationships"] {
            let limit = DIFFERENCES_SHOWN - lists.values().map(Vec::len).sum::<usize>();
            if limit == 0 {
                break;
            }
            let question = json!({"baseline": baseline, "comparison": comparison, "duringValidTime": {}, "of": kind, "limit": limit});
            let context = Context::new(
                walker.space,
                &reverted,
                &runtime.settings.query,
                walker.interrupt,
                &runtime.clock,
            );
            let page = query::compare(&context, question.to_string().as_bytes())?;
            let Delta { added, removed, modified } =
                serde_json::from_slice(&page).map_err(Error::internal)?;
            for (name, entries) in [("added", added), ("removed", removed), ("modified", modified)] {
                lists.entry(name).or_default().extend(entries);
            }
            if page.len() > FIRST_PAGE_BYTES {
                break;
            }
        }
    }
    serde_json::to_vec(&lists).map_err(Error::internal)
}
