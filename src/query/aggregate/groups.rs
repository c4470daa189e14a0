//! Hash aggregation in bounded memory.
//!
//! If the groups do not fit, they are partitioned by hash and the rows are read once for each partition. A pass keeps
//! the groups in one range of hashes, its *stretch*, and halves that whenever memory runs out. Each distinct value of
//! `$countDistinct` has a hash within its group's, so a single huge group can be split too.
//!
//! Most aggregates are far smaller than that. So a long scan is first tried in parts, on several cores.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::Aggregate;
use super::metric::{Accumulator, prefer_spelling};
use super::tally::Tally;
use crate::error::{Error, Result};
use crate::graph::Body;
use crate::json::{Json, write_sort_key};
use crate::limits;
use crate::query::path::Subject;
use crate::query::scan::Scanner;

const GROUP_OVERHEAD_BYTES: usize = 128;

struct Group {
    hash: u64,
    fields: Vec<Vec<u8>>,
    accumulators: Vec<Accumulator>,
}

struct Pass<'a> {
    aggregate: &'a Aggregate,
    hasher: RandomState,
    /// A group's hash is the upper half of a place, and a distinct value's the lower.
    stretch: RangeInclusive<u128>,
    groups: HashMap<Vec<u8>, Group>,
    bytes: usize,
    key: Vec<u8>,
}

/// Gives each group's columns as canonical JSON, in no order, and then each metric's tally of all groups.
pub fn each(
    aggregate: &Aggregate,
    scanner: &Scanner<'_, '_>,
    each: &mut dyn FnMut(Vec<Vec<u8>>),
) -> Result<Vec<Tally>> {
    let mut tallies = vec![Tally::default(); aggregate.metrics.len()];
    let mut gathered = gather_in_parts(aggregate, scanner)?;
    let mut pass = Pass::new(aggregate);
    loop {
        match gathered.take() {
            Some(whole) => pass = whole,
            None => scanner.scan_all(&mut |row| {
                let body = row.body()?;
                scanner.context.spend_passes(body, || aggregate.names.len())?;
                pass.add(body)?;
                if pass.bytes > scanner.context.settings.memory_bytes {
                    pass.narrow();
                }
                Ok(())
            })?,
        }
        for (_, group) in pass.groups.extract_if(|_, group| places(group.hash).end() <= pass.stretch.end()) {
            tallies.iter_mut().zip(&group.accumulators).for_each(|(all, metric)| all.join(metric.tally()));
            let metrics = group.accumulators.into_iter().map(Accumulator::finish);
            let columns = group.fields.into_iter().map(Ok).chain(metrics).collect::<Result<Vec<_>>>()?;
            check_group_size(columns.iter().map(Vec::len).sum())?;
            each(columns);
        }
        let Some(next) = pass.stretch.end().checked_add(1) else { return Ok(tallies) };
        pass.groups.values_mut().flat_map(|group| &mut group.accumulators).for_each(Accumulator::end_pass);
        (pass.stretch, pass.bytes) = (next..=u128::MAX, 0);
    }
}

/// One pass over the whole line; `None` if the scan is short, or the groups outgrow memory.
fn gather_in_parts<'a>(aggregate: &'a Aggregate, scanner: &Scanner<'_, '_>) -> Result<Option<Pass<'a>>> {
    let Scanner { context, plan, criteria, ends, moment } = *scanner;
    let parts = plan.parts(context, criteria.kind)?;
    if parts.len() < 2 {
        return Ok(None);
    }
    let (next_part, is_too_large) = (AtomicUsize::new(0), AtomicBool::new(false));
    let passes = context.spread(parts.len(), |context, threads| {
        let (mut pass, most_bytes) = (Pass::new(aggregate), context.settings.memory_bytes / threads);
        while let Some(plan) =
            parts.get(next_part.fetch_add(1, Relaxed)).filter(|_| !is_too_large.load(Relaxed))
        {
            Scanner { context, plan, criteria, ends, moment }.scan_all(&mut |row| {
                if pass.bytes > most_bytes {
                    is_too_large.store(true, Relaxed);
                } else {
                    pass.add(row.body()?)?;
                }
                Ok(())
            })?;
        }
        Ok(pass)
    })?;
    Ok(if is_too_large.into_inner() { None } else { passes.into_iter().reduce(Pass::joined) })
}

fn places(hash: u64) -> RangeInclusive<u128> {
    u128::from(hash) << 64..=u128::from(hash) << 64 | u128::from(u64::MAX)
}

/// The part of a group's places that lies in the stretch, as hashes of distinct values.
fn share(stretch: &RangeInclusive<u128>, hash: u64) -> Option<RangeInclusive<u64>> {
    let (first, last) = places(hash).into_inner();
    let (first, last) = (first.max(*stretch.start()), last.min(*stretch.end()));
    (first <= last).then_some(first as u64..=last as u64)
}

impl Group {
    fn new(aggregate: &Aggregate, hash: u64, fields: Vec<Vec<u8>>) -> Self {
        Self { hash, fields, accumulators: aggregate.metrics.iter().map(|metric| metric.start()).collect() }
    }

    fn bytes(&self) -> usize {
        let fields: usize = self.fields.iter().map(|field| 2 * field.len() + size_of_val(field)).sum();
        GROUP_OVERHEAD_BYTES + fields + self.accumulators.iter().map(Accumulator::bytes).sum::<usize>()
    }
}

impl<'a> Pass<'a> {
    fn new(aggregate: &'a Aggregate) -> Self {
        let (hasher, mut groups) = (RandomState::default(), HashMap::default());
        if aggregate.group_by.is_empty() {
            // With no fields there is one group, even of no rows.
            groups.insert(Vec::new(), Group::new(aggregate, 0, Vec::new()));
        }
        Self { aggregate, hasher, stretch: 0..=u128::MAX, groups, bytes: 0, key: Vec::new() }
    }

    /// Both must have kept the whole line.
    fn joined(mut self, other: Self) -> Self {
        for (key, more) in other.groups {
            let Some(group) = self.groups.get_mut(&key) else {
                self.groups.insert(key, more);
                continue;
            };
            group
                .fields
                .iter_mut()
                .zip(&more.fields)
                .for_each(|(field, other)| prefer_spelling(field, other));
            group.accumulators.iter_mut().zip(more.accumulators).for_each(|(kept, more)| kept.join(more));
        }
        self
    }

    #[inline]
    fn add(&mut self, body: Body<'_>) -> Result<()> {
        let Aggregate { group_by, metrics, .. } = self.aggregate;
        let subject = Subject::Properties(body);
        let mut values = smallvec::SmallVec::<[_; 2]>::new();
        let mut size_bytes = 0;
        self.key.clear();
        for path in group_by {
            let value = path.value(subject);
            size_bytes += value.len();
            check_group_size(size_bytes)?;
            write_sort_key(&mut self.key, Json(&value));
            values.push(value);
        }

        let group = match self.groups.get_mut(&self.key) {
            Some(group) => group,
            None => {
                let hash = self.hasher.hash_one(&self.key);
                if share(&self.stretch, hash).is_none() {
                    return Ok(());
                }
                let group =
                    Group::new(self.aggregate, hash, values.iter().map(|value| value.to_vec()).collect());
                self.bytes += group.bytes();
                self.groups.entry(self.key.clone()).or_insert(group)
            }
        };
        let Some(share) = share(&self.stretch, group.hash) else { return Ok(()) };
        group.fields.iter_mut().zip(&values).for_each(|(field, value)| prefer_spelling(field, value));
        for (metric, accumulator) in metrics.iter().zip(&mut group.accumulators) {
            self.bytes += accumulator.add(metric, subject, &share);
        }
        Ok(())
    }

    fn narrow(&mut self) {
        let mut hashes: Vec<_> = self.groups.values().map(|group| group.hash).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let end = match hashes[..] {
            [] => return,
            [only]
                if self
                    .groups
                    .values()
                    .flat_map(|group| &group.accumulators)
                    .any(Accumulator::can_shrink) =>
            {
                let Some(share) = share(&self.stretch, only) else { return };
                places(only).start() | u128::from(share.start().midpoint(*share.end()))
            }
            [_] => *self.stretch.end(),
            _ => *places(hashes[hashes.len() / 2 - 1]).end(),
        };
        self.stretch = *self.stretch.start()..=end;
        self.groups.retain(|_, group| {
            let share = share(&self.stretch, group.hash);
            share
                .inspect(|share| {
                    group.accumulators.iter_mut().for_each(|accumulator| accumulator.keep(share))
                })
                .is_some()
        });
        self.bytes = self.groups.values().map(Group::bytes).sum();
    }
}

/// One large value can fill every column, so this is asked before they are copied.
#[inline]
pub fn check_group_size(size_bytes: usize) -> Result<()> {
    Error::check_limit("the size in bytes of a group", size_bytes, limits::PAGE_BYTES).map_err(|error| {
        error.guidance("Group by fewer or smaller fields, or ask for fewer metrics.").under("aggregate")
    })
}
