//! Answers ListCommits: the commit log, newest first, with who made each commit and why.
//!
//! An id's versions name its commits. Every other filter is tried on each commit in turn, and a page that has looked
//! at many ends early, with a cursor.

use std::collections::BTreeSet;
use std::ops::Range;

use roaring::RoaringTreemap;
use telha_contracts::v1::{CommitSummary, ListCommitsRequest, ListCommitsResponse};

use super::context::{BATCH_ROWS, Context};
use crate::error::{Error, Result};
use crate::graph::{Attribution, Body, Head, Id, Kind, Label, Logged, Reader, Slot, not_found};
use crate::limits;
use crate::paging::Page;
use crate::time::{self, TxTime};

const FEWEST_AT_ONCE: usize = 16;

pub fn commits(context: &Context<'_>, request: &ListCommitsRequest) -> Result<ListCommitsResponse> {
    let ListCommitsRequest { id, label, actor, since_tx_time, until_tx_time, limit, cursor } = request;
    Error::check_limit("the length in bytes of the actor", actor.len(), limits::ACTOR_BYTES)?;
    let (mut page, after) =
        Page::<_, TxTime>::begin::<ListCommitsRequest>(context.space, *limit, cursor.as_deref())?;
    let (reader, id) = (&context.reader, (!id.is_empty()).then(|| Id::parse(id)).transpose()?);
    let state = reader.open([], [])?.state;
    after.map_or(Ok(()), |after| state.account.check_not_lost(after))?;
    let head = id.map(|id| reader.head_of(id)?.ok_or_else(|| not_found(id))).transpose()?;
    let labelled = (!label.is_empty()).then(|| Labelled::read(reader, label)).transpose()?;
    let bound = |micros: &Option<u64>| time::optional_from_wire(*micros, 0).map(|micros| micros.map(TxTime));
    let since = bound(since_tx_time)?.unwrap_or(TxTime(0));
    let ends = [bound(until_tx_time)?, after.map(|after| TxTime(after.0.saturating_sub(1)))];
    let mut until = ends.into_iter().flatten().fold(state.last_tx, TxTime::min);

    let at_once = (page.limit + 1).clamp(FEWEST_AT_ONCE, BATCH_ROWS);
    let is_actors = |attribution: &Attribution| actor.is_empty() || attribution.actor == *actor;
    let is_listed = |commit: &Logged| match &labelled {
        Some(labelled) => labelled.is_among(&commit.slots),
        None => !(commit.slots.is_empty() && commit.attribution.is_empty()),
    };
    'page: while since <= until {
        context.interrupt.check()?;
        let times = match &head {
            Some(head) => times_of(reader, head, since, until, at_once)?,
            None => reader.commit_times(since, until, at_once)?,
        };
        for (tx, commit) in times.iter().zip(reader.commits_at(&times, is_actors)?) {
            let summary = commit.filter(is_listed).map(|commit| summary(reader, commit)).transpose()?;
            if !page.offer(summary, *tx)? {
                break 'page;
            }
        }
        let Some(oldest) = times.last() else { break };
        until = TxTime(oldest.0 - 1);
    }
    Ok(ListCommitsResponse { commits: page.items, next_cursor: page.next_cursor })
}

/// The times of the last `limit` commits from `since` to `until` that wrote an id, newest first.
fn times_of(
    reader: &Reader<'_>,
    head: &Head<'_>,
    since: TxTime,
    until: TxTime,
    limit: usize,
) -> Result<Vec<TxTime>> {
    let mut times = Vec::new();
    reader.each_version_until(head, until, |version| {
        if version.tx >= since && times.last() != Some(&version.tx) {
            times.push(version.tx);
        }
        version.tx >= since && times.len() < limit
    })?;
    Ok(times)
}

/// The slots that have ever had a name as their label or type.
#[derive(Default)]
struct Labelled {
    homes: Vec<Range<Slot>>,
    guests: RoaringTreemap,
}

impl Labelled {
    fn read(reader: &Reader<'_>, name: &str) -> Result<Self> {
        Label::check_name("label", name)?;
        let mut labelled = Self::default();
        for kind in [Kind::Record, Kind::Relationship] {
            if let Some(label) = Label::read(reader.snapshot, kind, name)? {
                labelled.homes.push(label.id.slots());
                labelled.guests |= reader.guests_of(label.id)?;
            }
        }
        Ok(labelled)
    }

    fn is_among(&self, slots: &RoaringTreemap) -> bool {
        self.homes.iter().any(|home| count_below(slots, home.end) > count_below(slots, home.start))
            || !self.guests.is_disjoint(slots)
    }
}

fn count_below(slots: &RoaringTreemap, end: Slot) -> u64 {
    end.0.checked_sub(1).map_or(0, |last| slots.rank(last))
}

fn summary(reader: &Reader<'_>, Logged { tx, slots, erased, attribution }: Logged) -> Result<CommitSummary> {
    let first = Vec::from_iter(slots.iter().take(limits::IDS_LISTED_PER_COMMIT).map(Slot));
    let (heads, mut written) = (reader.heads(&first)?, Vec::new());
    for head in &heads {
        written.extend(reader.last_version(head, tx)?.map(|version| (head, version.number)));
    }
    let (bodies, mut labels) = (reader.bodies(written.iter().copied())?, BTreeSet::new());
    for body in &bodies {
        labels.extend(Body::decode(body)?.label_names());
    }
    let record_count = count_below(&slots, Kind::Relationship.slots().start);
    let Attribution { actor, reason, credential } = attribution;
    Ok(CommitSummary {
        tx_time: time::to_wire(tx.0).0,
        actor,
        reason,
        credential,
        record_count,
        relationship_count: slots.len() - record_count,
        ids: written.iter().map(|(head, _)| head.id().text()).collect(),
        labels: labels.into_iter().map(str::to_owned).collect(),
        erasure: !erased.is_empty(),
    })
}
