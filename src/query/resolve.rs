//! Applies the read rule to a batch of ids: given their heads, finds the version of each that a moment shows.
//!
//! Over a window of valid time an id gives a row for each span. A relationship shows only while both its ends do.

use std::collections::btree_map::Entry;
use std::rc::Rc;

use super::context::{BATCH_ROWS, Context};
use super::moment::{Moment, When};
use crate::error::Result;
use crate::graph::{Head, Kind, Known, Piece, Row};
use crate::time::Span;

const LONG_HISTORY_VERSIONS: u64 = 256;

/// Receives a row with the index of its head, and says whether to go on.
pub type RowSink<'a, 's> = &'a mut dyn FnMut(usize, Row<'s>) -> Result<bool>;

impl<'s> Context<'s> {
    /// Gives the rows of `heads`, which are all of one kind, in order. False if `sink` stopped it.
    pub fn resolve(&self, heads: Vec<Head<'s>>, moment: Moment, sink: RowSink<'_, 's>) -> Result<bool> {
        self.resolve_within(heads, moment, &|_| Span::ALL, sink)
    }

    /// Likewise, but may leave out the rows of a head that lie outside the `bounds` of its index.
    pub fn resolve_within(
        &self,
        heads: Vec<Head<'s>>,
        moment: Moment,
        bounds: &dyn Fn(usize) -> Span,
        sink: RowSink<'_, 's>,
    ) -> Result<bool> {
        let is_relationship = heads.first().is_some_and(|head| head.slot.kind() == Kind::Relationship);
        if is_relationship || matches!(moment.when, When::During(_)) {
            return self.resolve_spans(&heads, moment, bounds, sink);
        }
        let slots: smallvec::SmallVec<[_; 4]> = heads.iter().map(|head| head.slot).collect();
        let mut index = 0;
        for row in self.visible(heads, moment)? {
            index += slots[index..].iter().take_while(|slot| **slot != row.head.slot).count();
            if !sink(index, row)? {
                return Ok(false);
            }
            index += 1;
        }
        Ok(true)
    }

    pub fn resolve_all(&self, heads: Vec<Head<'s>>, moment: Moment) -> Result<Vec<Row<'s>>> {
        let mut rows = Vec::with_capacity(heads.len());
        self.resolve(heads, moment, &mut |_, row| {
            rows.push(row);
            Ok(true)
        })?;
        Ok(rows)
    }

    /// The rows at the moment's coordinate. A relationship's ends are not looked at.
    pub fn visible(&self, heads: Vec<Head<'s>>, moment: Moment) -> Result<Vec<Row<'s>>> {
        self.spend(heads.iter().map(|head| head.search_cost(moment.known)).sum())?;
        let rows = self.reader.visible(heads, moment.coordinate())?;
        self.spend_bytes(rows.iter().map(Row::size_bytes).sum())?;
        Ok(rows)
    }

    fn resolve_spans(
        &self,
        heads: &[Head<'s>],
        moment: Moment,
        bounds: &dyn Fn(usize) -> Span,
        sink: RowSink<'_, 's>,
    ) -> Result<bool> {
        let mut end_slots: Vec<_> =
            heads.iter().filter_map(Head::ends).flatten().map(|end| end.slot).collect();
        end_slots.sort_unstable();
        end_slots.dedup();
        let ends = self.reader.heads(&end_slots)?;

        let mut waiting = Vec::new();
        let mut deliver = |waiting: &mut Vec<(usize, Piece, _)>| -> Result<bool> {
            let rows = self.reader.rows(
                waiting.iter().map(|(index, piece, last_tx)| (heads[*index].clone(), *piece, *last_tx)),
            )?;
            self.spend_bytes(rows.iter().map(Row::size_bytes).sum())?;
            waiting
                .drain(..)
                .zip(rows)
                .try_fold(true, |goes_on, ((index, ..), row)| Ok(goes_on && sink(index, row)?))
        };
        for (index, head) in heads.iter().enumerate() {
            self.spend(head.count)?;
            let Some(last) = self.reader.last_version(head, moment.known.tx)? else { continue };
            let mut rest = moment.window().intersect(bounds(index));
            while let Some(window) = rest {
                let mut pieces;
                (pieces, rest) = self.reader.live_spans(head, window, moment.known)?;
                for end in head.ends().into_iter().flatten() {
                    let end =
                        ends.binary_search_by_key(&end.slot, |head| head.slot).ok().map(|found| &ends[found]);
                    pieces = self.while_visible(pieces, end, moment)?;
                }
                for piece in pieces {
                    waiting.push((index, piece, last.tx));
                    if waiting.len() == BATCH_ROWS && !deliver(&mut waiting)? {
                        return Ok(false);
                    }
                }
            }
        }
        deliver(&mut waiting)
    }

    /// Cuts a relationship's pieces to the runs in which one of its ends is visible.
    fn while_visible(
        &self,
        pieces: Vec<Piece>,
        end: Option<&Head<'s>>,
        moment: Moment,
    ) -> Result<Vec<Piece>> {
        let (Some(end), Some(first), Some(last)) = (end, pieces.first(), pieces.last()) else {
            return Ok(Vec::new());
        };
        let runs = self.existence(end, Span { start: first.span.start, end: last.span.end }, moment.known)?;
        let cut = |piece: Piece| {
            let later_runs = &runs[runs.partition_point(|run| run.end <= piece.span.start)..];
            later_runs
                .iter()
                .map_while(move |run| run.intersect(piece.span))
                .map(move |span| Piece { span, ..piece })
        };
        Ok(pieces.into_iter().flat_map(cut).filter(|piece| piece.span.overlaps(moment.window())).collect())
    }

    /// A record with a long history may be an end of many relationships, so it is gone through once.
    fn existence(&self, record: &Head<'s>, window: Span, known: Known) -> Result<Rc<[Span]>> {
        let read = |window| {
            self.spend(record.count).and_then(|()| self.reader.existence(record, window, known)).map(Rc::from)
        };
        if record.count < LONG_HISTORY_VERSIONS {
            return read(window);
        }
        Ok(match self.long_existences.borrow_mut().entry((record.slot, known.tx, known.source)) {
            Entry::Occupied(runs) => runs.get().clone(),
            Entry::Vacant(unknown) => unknown.insert(read(Span::ALL)?).clone(),
        })
    }
}
