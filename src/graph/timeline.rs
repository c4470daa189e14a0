//! The read rule over a span of valid time.
//!
//! An id's *timeline* is the list of [`Piece`]s, each a span in which one version is the answer. It is worked out by
//! *painting*: versions are taken newest first, and each fills the parts of its span that are still empty.

use super::archive::{self, segments_serve};
use super::visible::Search;
use super::{Coordinate, Gaps, Head, Known, Piece, Reader, Row, Version};
use crate::error::Result;
use crate::time::{Span, TxTime};

const SEGMENTS_AT_ONCE: usize = 256;

/// The rule at work on a window of one id. It is offered versions, newest first, until no gap is left.
pub(super) struct Painting {
    window: Span,
    known: Known,
    gaps: Gaps,
    pieces: Vec<Piece>,
}

impl Painting {
    pub fn new(window: Span, known: Known) -> Self {
        Self { window, known, gaps: Gaps::new(window), pieces: Vec::new() }
    }

    /// True once the window is full.
    pub fn offer_all(&mut self, versions: impl Iterator<Item = Result<Version>>) -> Result<bool> {
        for version in versions {
            let version = version?;
            if version.span.overlaps(self.window) && self.known.includes(&version) {
                self.offer(Piece { span: version.span, version });
            }
            if self.gaps.is_empty() {
                break;
            }
        }
        Ok(self.gaps.is_empty())
    }

    fn offer(&mut self, piece: Piece) {
        self.gaps.take(piece.span, |span| self.pieces.push(Piece { span, ..piece }));
    }

    pub fn finish(mut self) -> Vec<Piece> {
        self.pieces.sort_unstable_by_key(|piece| piece.span);
        self.pieces
    }
}

impl<'s> Reader<'s> {
    /// The answers within `window`, earliest first, cut to it.
    pub fn timeline(&self, head: &Head<'_>, window: Span, known: Known) -> Result<Vec<Piece>> {
        let mut painting = Painting::new(window, known);
        self.paint(head, &mut painting)?;
        Ok(painting.finish())
    }

    pub(super) fn paint(&self, head: &Head<'_>, painting: &mut Painting) -> Result<()> {
        if painting.offer_all(self.tail(head))? || head.archive.count == 0 {
            return Ok(());
        }
        if segments_serve(head, painting.known) {
            let gaps: Vec<_> = painting.gaps.iter().collect();
            self.segments_over(head.slot, &gaps)?.into_iter().for_each(|segment| painting.offer(segment));
            return Ok(());
        }
        for entry in self.snapshot.scan(archive::chunks_until(head.slot, painting.known.tx)) {
            if painting.offer_all(self.chunk(&entry?)?)? {
                break;
            }
        }
        Ok(())
    }

    /// Every effective span that overlaps `window` and is no deletion, whole, earliest first. Of a
    /// long timeline it gives the first few hundred, and the rest of the window.
    pub fn live_spans(
        &self,
        head: &Head<'_>,
        whole: Span,
        known: Known,
    ) -> Result<(Vec<Piece>, Option<Span>)> {
        let mut window = whole;
        if head.archive.count > SEGMENTS_AT_ONCE as u64
            && segments_serve(head, known)
            && whole != Span::instant(whole.start)
        {
            let within = archive::segments_ending_within(head.slot, whole.start, whole.end);
            let segments = self.snapshot.scan(within.limit(SEGMENTS_AT_ONCE));
            if let Some(last) = segments.collect::<Result<Vec<_>, _>>()?.get(SEGMENTS_AT_ONCE - 1) {
                window.end = self.segment(last)?.span.end;
            }
        }
        let mut pieces = self.timeline(head, window, known)?;
        pieces.retain(|piece| !piece.version.deleted);
        for piece in &mut pieces {
            if piece.span.start == window.start
                || piece.span.end == window.end && window.closed_end().is_some()
            {
                *piece = self
                    .search_one(head, Coordinate { valid: piece.span.start, known })?
                    .found
                    .unwrap_or(*piece);
            }
        }
        let reached = pieces.last().map_or(window.end, |last| last.span.end.max(window.end));
        Ok((pieces, whole.intersect(Span::starting(reached))))
    }

    /// The runs within `window`, earliest first, in which some version of the id is visible.
    pub fn existence(&self, head: &Head<'_>, window: Span, known: Known) -> Result<Vec<Span>> {
        let mut runs = Vec::<Span>::new();
        for Piece { span, .. } in
            self.timeline(head, window, known)?.into_iter().filter(|piece| !piece.version.deleted)
        {
            match runs.last_mut() {
                Some(run) if run.end == span.start => run.end = span.end,
                _ => runs.push(span),
            }
        }
        Ok(runs)
    }

    /// Rows for pieces of heads, with their bodies.
    pub fn rows(&self, pieces: impl IntoIterator<Item = (Head<'s>, Piece, TxTime)>) -> Result<Vec<Row<'s>>> {
        let mut rows: Vec<_> =
            pieces.into_iter().map(|(head, piece, last_tx)| Row::bodiless(head, piece, last_tx)).collect();
        self.fetch_bodies(&mut rows)?;
        Ok(rows)
    }

    fn search_one(&self, head: &Head<'_>, at: Coordinate) -> Result<Search> {
        let mut search = [Search::new(at)];
        self.search(std::slice::from_ref(head), &mut search)?;
        Ok(search[0])
    }
}
