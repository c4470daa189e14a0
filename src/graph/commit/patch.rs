//! What a patch writes.
//!
//! It is merged into each live piece of the timeline within its span. With no end, each of its [`Part`]s holds only
//! until the stored value next changes, so a change that was made for a later time stays. Pieces that it leaves as they
//! were gain no version, and neighbours that it makes equal become one [`Run`].

use std::borrow::Cow;

use smallvec::SmallVec;
use telha_contracts::Reason;

use super::operations::{deleted, direct};
use super::{Addition, BODIES_AT_ONCE, Commit, Handle, Update, cost_bytes};
use crate::error::{Error, Result};
use crate::graph::body::KEPT_VECTOR;
use crate::graph::vectors::{Vectors, put_references};
use crate::graph::{Body, Gaps, Marks, Part, Piece, Stops, Version};
use crate::json::{Properties, increments, patch};
use crate::store::Value;
use crate::time::{SourceTime, Span, ValidTime};

/// What is left of a patch, as it goes through later and later pieces.
struct Rest<'u> {
    update: &'u Update,
    properties: Cow<'u, Properties>,
    labels: &'u [String],
    vectors: Cow<'u, Vectors>,
    /// Every part, with whether it still holds. It is listed at the second piece, which most patches never meet.
    parts: Vec<(Part, bool)>,
    stops: Stops,
}

impl<'u> Rest<'u> {
    fn new(update: &'u Update) -> Self {
        let (properties, vectors) = (Cow::Borrowed(&update.properties), Cow::Borrowed(&update.vectors));
        Self { update, properties, labels: &update.labels, vectors, parts: Vec::new(), stops: Vec::new() }
    }

    /// Drops the parts whose stored value at `time` is not what it was at first. False if none is left.
    fn reach(&mut self, time: ValidTime, first: Body<'_>, stored: Body<'_>) -> bool {
        let Update { properties, labels, vectors, .. } = self.update;
        let (mut count, earlier_stops) = (0, self.stops.len());
        let mut judge = |part: Part, has_changed: bool| {
            if count == self.parts.len() {
                self.parts.push((part, true));
            }
            if has_changed && std::mem::take(&mut self.parts[count].1) {
                self.stops.push((part, time));
            }
            count += 1;
        };
        let mut leaves = 0..;
        patch::compare_leaves(properties.json(), [first.json(), stored.json()], &mut |differ| {
            judge(Part::Property(leaves.next().unwrap_or_default()), differ);
        });
        for (number, name) in (0..).zip(vectors.names()) {
            let digest =
                |body: Body<'_>| body.vectors().find(|(other, _)| *other == name).map(|found| found.1);
            judge(Part::Vector(number), digest(first) != digest(stored));
        }
        if !labels.is_empty() {
            judge(Part::Labels, !first.has_same_labels(&stored));
        }
        if self.stops.len() > earlier_stops {
            let mut holds = self.parts.iter().map(|(_, holds)| *holds);
            self.properties = Cow::Owned(patch::with_leaves(properties, &mut holds));
            self.vectors = Cow::Owned(vectors.only(&mut holds));
            self.labels = if holds.next() == Some(true) { labels } else { &[] };
        }
        self.stops.len() < self.parts.len() || self.update.increments.is_some()
    }

    fn apply(&self, old: Body<'_>) -> Result<Vec<u8>> {
        patch::refuse_paths(self.properties.json(), old.json())?;
        let mut properties = old.properties().patched(&self.properties)?;
        if let Some(amounts) = &self.update.increments {
            patch::refuse_paths(amounts.json(), old.json())?;
            properties = properties.patched(&increments::sums(amounts.json(), old.json())?)?;
        }
        // The fields that stay still came from where they came from.
        let provenance = old.provenance()?;
        let mut body = match self.labels {
            [] => Body::encode(old.labels(), &properties, &provenance),
            labels => Body::encode(labels, &properties, &provenance),
        };
        match self.vectors.is_empty() {
            true => put_references(&mut body, KEPT_VECTOR, old.vectors()),
            false => self.vectors.add_to(&mut body, Some(old)),
        }
        Ok(body)
    }
}

/// Neighbouring pieces that are equal once they are patched.
struct Run<'a> {
    span: Span,
    body: Value<'a>,
    /// Where the patch changes something.
    changed: SmallVec<[Span; 1]>,
    /// It has a piece that stays as it was, whose writer and date the patch must not take over.
    has_unchanged: bool,
}

impl<'a> Run<'a> {
    /// Gives `next` back if it is no part of this run.
    fn join(&mut self, next: Self) -> Result<Option<Self>> {
        if self.span.end != next.span.start || !Body::decode(&self.body)?.equals(&Body::decode(&next.body)?) {
            return Ok(Some(next));
        }
        self.span.end = next.span.end;
        self.has_unchanged |= next.has_unchanged;
        for span in next.changed {
            match self.changed.last_mut() {
                Some(last) if last.end == span.start => last.end = span.end,
                _ => self.changed.push(span),
            }
        }
        Ok(None)
    }
}

impl<'a> Commit<'a> {
    /// Gives the live spans that it went through, and where its parts stopped.
    pub(super) fn patch(&mut self, handle: Handle, update: &Update) -> Result<(Vec<Span>, Stops)> {
        let window = self.span(update.validity.unwrap_or_default())?;
        // A microsecond more on each side finds the neighbours.
        let (start, end) = (window.start.0.saturating_sub(1), window.end.0.saturating_add(1));
        let pieces = self.timeline(handle, Span { start: ValidTime(start), end: ValidTime(end) })?;
        self.charge(pieces.len().saturating_sub(1) * size_of::<Piece>())?;
        let live = SmallVec::<[_; 2]>::from_iter(pieces.iter().filter(|piece| !piece.version.deleted));

        let keeps_later = window.closed_end().is_none() && !update.overwrite_later;
        let (mut rest, mut reached, mut spans) = (Rest::new(update), window, Vec::new());
        let (mut first, mut run) = (None::<Value<'a>>, None::<Run<'a>>);
        'pieces: for some in live.chunks(BODIES_AT_ONCE) {
            let bodies = self.bodies(handle, some.iter().map(|piece| piece.version.number))?;
            for (piece, stored) in some.iter().zip(bodies) {
                let old = Body::decode(&stored)?;
                if let Some(first) = &first
                    && !rest.reach(piece.span.start, Body::decode(first)?, old)
                {
                    reached.end = piece.span.start;
                }
                let inside = piece.span.intersect(reached);
                if inside.is_some() && keeps_later && first.is_none() && live.len() > 1 {
                    first = Some(stored.clone());
                }
                spans.extend(inside);
                let next = match inside.zip(self.patched(&rest, old, inside.is_some())?) {
                    Some((span, body)) => {
                        Some(Run { span, body: body.into(), changed: [span].into(), has_unchanged: false })
                    }
                    None => self.unchanged(update, piece, stored),
                };
                let ended = match (&mut run, next) {
                    (Some(current), Some(next)) => current.join(next)?.and_then(|next| run.replace(next)),
                    (_, next) => std::mem::replace(&mut run, next),
                };
                ended.map_or(Ok(()), |ended| self.append_run(handle, update, window, ended))?;
                if reached != window {
                    break 'pieces;
                }
            }
        }
        let within = || pieces.iter().filter(|piece| piece.span.overlaps(reached));
        if let Some(date) = update.source_time {
            for piece in within().filter(|piece| piece.version.is_dated_after(date)) {
                let later = match piece.span.intersect(reached).filter(|_| piece.version.marks.is_echo) {
                    Some(span) => self.dated_after_beneath_echoes(handle, span, date)?,
                    None => Some(piece.version),
                };
                if let Some(later) = later {
                    return Err(hidden_by(update, date, later));
                }
            }
        }
        if spans.is_empty() {
            let nothing = || {
                let message = format!("{} has nothing to patch from {} on", update.id, window.start);
                Error::new(Reason::StateConflict, message)
            };
            return Err(within()
                .next()
                .map_or_else(nothing, |deletion| deleted(update.id, deletion.span.start.max(window.start)))
                .guidance("Give a valid time in which the record holds, or write it whole."));
        }
        run.map_or(Ok(()), |run| self.append_run(handle, update, window, run))?;
        Ok((spans, rest.stops))
    }

    /// A version dated after `date` that would show within `span` but for echoes, which say nothing.
    fn dated_after_beneath_echoes(
        &self,
        handle: Handle,
        span: Span,
        date: SourceTime,
    ) -> Result<Option<Version>> {
        let added = self.entity(handle).added.iter().rev().map(|added| added.version);
        let (mut gaps, mut later) = (Gaps::new(span), None);
        for version in added.chain(self.published(handle)?).filter(|version| !version.marks.is_echo) {
            gaps.take(version.span, |_| {
                if version.is_dated_after(date) {
                    later = Some(version);
                }
            });
            if later.is_some() || gaps.is_empty() {
                break;
            }
        }
        Ok(later)
    }

    /// A piece's new body, if it lies within the patch and changes.
    fn patched(&mut self, rest: &Rest<'_>, old: Body<'_>, is_within: bool) -> Result<Option<Vec<u8>>> {
        if !is_within {
            return Ok(None);
        }
        let body = rest.apply(old)?;
        let is_changed = !Body::decode(&body)?.equals(&old);
        // The work on a piece counts even if it adds no bytes.
        let unwritten_bytes = if is_changed { 0 } else { cost_bytes(&body) };
        self.charge(unwritten_bytes + rest.update.properties.json().0.len().saturating_sub(body.len()))?;
        Ok(is_changed.then_some(body))
    }

    /// `None` if it is dated after the patch. Joining it would show it at a source time that did not know it.
    fn unchanged(&self, update: &Update, piece: &Piece, body: Value<'a>) -> Option<Run<'a>> {
        let Piece { span, version } = *piece;
        (version.recorded_at() <= update.source_time.unwrap_or(SourceTime(self.tx.0))).then(|| Run {
            span,
            body,
            changed: SmallVec::new(),
            has_unchanged: true,
        })
    }

    /// Among pieces that stay as they were the changes are written apart, and an echo joins them. Those pieces keep
    /// their dates, and a source can still withdraw or correct its own.
    fn append_run(&mut self, handle: Handle, update: &Update, window: Span, run: Run<'a>) -> Result<()> {
        let Run { mut span, body, changed, has_unchanged } = run;
        if changed.is_empty() {
            return Ok(());
        }
        if span.start < window.start {
            span.start = self.answer(handle, span.start)?.map_or(span.start, |piece| piece.span.start);
        }
        if span.end > window.end {
            span.end = self.answer(handle, window.end)?.map_or(span.end, |piece| piece.span.end);
        }
        self.admit_vectors(Body::decode(&body)?)?;
        let marks = Marks::stated(update.validity.and_then(|validity| validity.start));
        let addition = |span, body| direct(span, update.source_time, marks, body);
        for span in changed.into_iter().filter(|_| has_unchanged) {
            self.append_direct(handle, addition(span, body.clone()))?;
        }
        let marks = Marks { is_echo: has_unchanged, ..marks };
        self.append_direct(handle, Addition { marks, ..addition(span, body) })
    }
}

fn hidden_by(update: &Update, date: SourceTime, later: Version) -> Error {
    let message =
        format!("{} has a version dated {}, after the patch's {date}", update.id, later.recorded_at());
    Error::new(Reason::StateConflict, message).guidance(
        "That version would hide the patch. Write the record whole with this source time, or patch it with none.",
    )
}
