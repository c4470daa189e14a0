//! Compares a source's new rows for one id with what it said before, and writes only the difference.
//!
//! What a source says of an id is its *claim*. No table holds it: each version names the source that wrote it, so the
//! claim is the read rule applied to that source's versions alone. Rows are compared with the claim and not with what
//! a query shows, so an unchanged row never overwrites another writer's correction.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::num::NonZeroU64;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::region::Region;
use crate::error::Result;
use crate::graph::walker::Budget;
use crate::graph::{Addition, Body, Commit, Draft, Gaps, Handle, Known, Marks, Origin, Piece, Version};
use crate::time::{SourceTime, Span, ValidTime};

const BODIES_AT_ONCE: usize = 256;

/// A row, and the span that it has in this commit.
pub type Statement<'a> = (&'a Draft, Span);

/// One source at work on one id.
pub struct Claim<'c, 'a> {
    commit: &'c mut Commit<'a>,
    handle: Handle,
    source: NonZeroU64,
    /// The id's published versions, newest first.
    history: Vec<Version>,
    /// The id's timeline without this source, once a withdrawal has needed it.
    beneath: Option<Vec<Piece>>,
}

impl<'c, 'a> Claim<'c, 'a> {
    pub fn read(commit: &'c mut Commit<'a>, handle: Handle, source: NonZeroU64) -> Result<Self> {
        let mut history = Vec::new();
        if let Some(head) = &commit.entity(handle).head {
            commit.reader.each_version_until(head, Known::LATEST.tx, |version| {
                history.push(version);
                true
            })?;
        }
        Ok(Self { commit, handle, source, history, beneath: None })
    }

    /// Makes the claim that of `statements`, of which the later win. True if that wrote anything.
    pub fn replace(mut self, statements: &[Statement<'a>]) -> Result<bool> {
        let claimed = self.pieces();
        if claimed.is_empty() {
            statements.iter().try_for_each(|(draft, span)| self.state(draft, *span))?;
            return Ok(!statements.is_empty());
        }

        let (mut unsaid, mut changes) = (Gaps::new(Span::ALL), vec![Region::default(); statements.len()]);
        let mut tops = changes.clone();
        for (index, (draft, span)) in statements.iter().enumerate().rev() {
            unsaid.take(*span, |part| tops[index].add(part));
            for top in tops[index].spans() {
                self.differing(draft.source_time, &draft.body, top, &claimed)?
                    .iter()
                    .for_each(|part| changes[index].add(part));
            }
        }
        if statements.iter().all(|(draft, _)| draft.source_time.is_none()) {
            self.widen(&tops, &mut changes)?;
        } else if statements.len() > 1 {
            self.add_hidden_news(statements, &mut changes)?;
        }

        let mut withdrawn = Region::default();
        self.revocable(&claimed).for_each(|span| unsaid.take(span, |part| withdrawn.add(part)));
        // In a stage "now" moves on to the publishing, so a withdrawal that ends now goes on beneath
        // what starts then.
        let now = self.commit.now();
        if withdrawn.spans().any(|span| span.end == now) {
            changes
                .iter()
                .flat_map(Region::spans)
                .filter(|span| span.start == now)
                .for_each(|span| withdrawn.add(span));
        }
        withdrawn.spans().try_for_each(|span| self.withdraw(span))?;
        for ((draft, _), change) in statements.iter().zip(&changes) {
            change.spans().try_for_each(|span| self.state(draft, span))?;
        }
        Ok(!self.commit.entity(self.handle).added.is_empty())
    }

    /// Withdraws the claim from the valid time `from` on. Gives the time to go on from if the budget ends first.
    pub fn withdraw_all(mut self, from: ValidTime, budget: &mut Budget) -> Result<Option<ValidTime>> {
        let mut withdrawn = Region::default();
        self.revocable(&self.pieces()).for_each(|span| withdrawn.add(span));
        let mut added_count = 0;
        for Span { mut start, end } in withdrawn.within(Span::starting(from)) {
            while start < end {
                if added_count > 0 && budget.is_spent() {
                    return Ok(Some(start));
                }
                let beneath =
                    self.beneath.get_or_insert_with(|| Piece::all_without(self.source, &self.history));
                let part_end =
                    Piece::within(beneath, Span { start, end }).next().map_or(end, |first| first.span.end);
                self.withdraw(Span { start, end: part_end })?;
                let added = &self.commit.entity(self.handle).added;
                added[added_count..].iter().for_each(|added| budget.spend_versions(1, added.body.len()));
                (start, added_count) = (part_end, added.len());
            }
        }
        Ok(None)
    }

    /// The parts of a claim that the source can take back. A row with no date was true for as long as it said so.
    fn revocable<'p>(&self, claimed: &'p [Piece]) -> impl Iterator<Item = Span> + use<'p> {
        let from_now = Span::starting(self.commit.now());
        claimed.iter().filter_map(move |Piece { span, version }| {
            if version.marks.is_undated { span.intersect(from_now) } else { Some(*span) }
        })
    }

    /// The spans that the source has spoken of and not withdrawn, earliest first.
    fn pieces(&self) -> Vec<Piece> {
        let own = self.history.iter().filter(|version| version.origin.source() == Some(self.source));
        let mut pieces = Piece::all_standing(own);
        pieces.sort_unstable_by_key(|piece| piece.span);
        pieces
    }

    /// The parts of `span` in which the claim is not what a row says.
    fn differing(
        &self,
        source_time: Option<SourceTime>,
        body: &[u8],
        span: Span,
        claimed: &[Piece],
    ) -> Result<Gaps> {
        let mut differing = Gaps::new(span);
        for piece in Piece::within(claimed, span) {
            for version in
                std::iter::successors(Some(piece.version), |version| self.restated_by(version, piece.span))
            {
                if self.says(&version, source_time, body)? {
                    differing.take(piece.span, drop);
                    break;
                }
            }
        }
        Ok(differing)
    }

    /// The version that this one repeats within `span`, if it is a restatement. A row is no news in its shape
    /// before a migration or after, and so must not cover what has been written since.
    fn restated_by(&self, version: &Version, span: Span) -> Option<Version> {
        version.marks.is_restatement.then_some(())?;
        let earlier = &self.history[self.history.partition_point(|other| other.tx >= version.tx)..];
        earlier.iter().find(|other| other.origin == version.origin && other.span.overlaps(span)).copied()
    }

    fn says(&self, version: &Version, source_time: Option<SourceTime>, body: &[u8]) -> Result<bool> {
        Ok(version.source_time == source_time
            && Body::decode(body)?
                .says_the_same(&Body::decode(&self.commit.body(self.handle, version.number)?)?))
    }

    /// The valid times at which a read shows this source's version, and not another writer's.
    fn on_top(&self) -> Result<Region> {
        let mut region = Region::default();
        let pieces = self.commit.timeline(self.handle, Span::ALL)?.into_iter();
        pieces
            .filter(|piece| piece.version.origin == Origin::Source(self.source))
            .for_each(|piece| region.add(piece.span));
        Ok(region)
    }

    /// A row whose span has grown is written whole, except over another writer's value. Were only the
    /// new part written, reads would go on giving the old date as its start.
    fn widen(&self, tops: &[Region], changes: &mut [Region]) -> Result<()> {
        let mut changed =
            tops.iter().zip(changes).filter(|(_, change)| change.spans().next().is_some()).peekable();
        if changed.peek().is_some() {
            let on_top = self.on_top()?;
            changed.for_each(|(top, change)| {
                top.spans().flat_map(|span| on_top.within(span)).for_each(|part| change.add(part))
            });
        }
        Ok(())
    }

    /// The parts of each staged row that may still be written, now that others have written too. None
    /// may have a source time, so each part is either news or from [`widen`](Self::widen).
    pub fn narrow<'r>(&self, rows: impl Iterator<Item = (Span, &'r [u8])>) -> Result<Vec<Region>> {
        let (claimed, on_top) = (self.pieces(), self.on_top()?);
        let parts = rows.map(|(span, body)| {
            let mut parts = Region::default();
            self.differing(None, body, span, &claimed)?
                .iter()
                .chain(on_top.within(span))
                .for_each(|part| parts.add(part));
            Ok(parts)
        });
        parts.collect()
    }

    /// A row that later rows hide still shows at its own source time. So a new one is written, and
    /// those later rows again over it, except where that would cover another writer's value.
    fn add_hidden_news(&self, statements: &[Statement<'a>], changes: &mut [Region]) -> Result<()> {
        let mut writable = self.on_top()?;
        changes.iter().flat_map(Region::spans).for_each(|span| writable.add(span));
        let stated = self.stated_with_source_times()?;

        let mut rewritten = Region::default();
        for ((draft, span), change) in statements.iter().zip(changes) {
            let mut is_new = draft.source_time.is_some();
            if is_new && let Some(alike) = stated.get(&fingerprint(draft.source_time, &draft.body)?) {
                let later = &alike[alike.partition_point(|version| version.span.start < span.start)..];
                for version in later.iter().take_while(|version| version.span.start < span.end) {
                    if self.says(version, draft.source_time, &draft.body)? {
                        is_new = false;
                        break;
                    }
                }
            }
            if is_new {
                writable.within(*span).for_each(|part| rewritten.add(part));
            }
            rewritten.within(*span).for_each(|part| change.add(part));
        }
        Ok(())
    }

    /// The source's versions that have a source time, by fingerprint, earliest start first.
    fn stated_with_source_times(&self) -> Result<HashMap<u64, Vec<Version>>> {
        let is_wanted = |version: &&Version| {
            version.origin == Origin::Source(self.source) && version.source_time.is_some()
        };
        let versions: Vec<_> = self.history.iter().filter(is_wanted).collect();
        let mut stated = HashMap::<_, Vec<Version>>::default();
        for versions in versions.chunks(BODIES_AT_ONCE) {
            let bodies = self.commit.bodies(self.handle, versions.iter().map(|version| version.number))?;
            for (version, body) in versions.iter().zip(bodies) {
                stated.entry(fingerprint(version.source_time, &body)?).or_default().push(**version);
            }
        }
        stated.values_mut().for_each(|versions| versions.sort_by_key(|version| version.span.start));
        Ok(stated)
    }

    fn state(&mut self, draft: &'a Draft, span: Span) -> Result<()> {
        let (origin, body) = (Origin::Source(self.source), Cow::Borrowed(&draft.body[..]));
        let (source_time, marks) = (draft.source_time, Marks::stated(draft.validity.start));
        self.commit.append(self.handle, Addition { span, source_time, deleted: false, origin, marks, body })
    }

    /// Makes `span` read as if the source had never written it.
    pub fn withdraw(&mut self, span: Span) -> Result<()> {
        let beneath = self.beneath.get_or_insert_with(|| Piece::all_without(self.source, &self.history));
        let (mut gaps, origin) = (Gaps::new(span), Origin::Withdrawal(self.source));
        for Piece { span, version } in Piece::within(beneath, span) {
            gaps.take(span, drop);
            let body = self.commit.body(self.handle, version.number)?;
            let (Version { source_time, deleted, .. }, marks) = (version, self.commit.marks_of_removal(span));
            self.commit.append(self.handle, Addition { span, source_time, deleted, origin, marks, body })?;
        }
        gaps.iter().try_for_each(|span| self.commit.append_deletion(self.handle, span, origin))
    }
}

/// Equal for rows that say the same at the same source time, and seldom for others.
fn fingerprint(source_time: Option<SourceTime>, body: &[u8]) -> Result<u64> {
    let (body, hasher) = (Body::decode(body)?, FixedState::default());
    let labels = body.labels().fold(0, |labels, label| labels ^ hasher.hash_one(label));
    Ok(hasher.hash_one((source_time, labels, body.json().0)))
}
