//! The one read rule: at a coordinate, the visible version is the last written, among those known,
//! whose span contains the valid time.

use super::archive::{self, segments_serve};
use super::codec::damaged;
use super::{Body, Coordinate, Head, Piece, Reader, Version, keys};
use crate::error::Result;
use crate::store::{Scan, Value};
use crate::time::{Span, TxTime};

/// A version as a read returns it.
#[derive(Clone, Debug)]
pub struct Row<'s> {
    pub head: Head<'s>,
    pub version: Version,
    /// The effective span: the widest one in which this version is the answer.
    pub span: Span,
    /// The id's last write by the time of the read, over any span.
    pub last_tx: TxTime,
    /// `None` when the head holds the body.
    earlier_body: Option<Value<'s>>,
}

impl<'s> Row<'s> {
    /// A row whose body is still to be fetched by [`Reader::fetch_bodies`].
    #[inline]
    pub(super) fn bodiless(head: Head<'s>, piece: Piece, last_tx: TxTime) -> Self {
        Self { head, version: piece.version, span: piece.span, last_tx, earlier_body: None }
    }

    /// The memory that it holds when read from a remote store.
    pub fn size_bytes(&self) -> usize {
        self.head.size_bytes() + self.earlier_body.as_ref().map_or(0, |body| body.len())
    }

    #[inline(always)]
    pub fn body(&self) -> Result<Body<'_>> {
        Body::decode(self.encoded_body())
    }

    #[inline(always)]
    pub fn encoded_body(&self) -> &[u8] {
        self.earlier_body.as_deref().unwrap_or(self.head.last_body())
    }
}

/// The rule at work on one id. It is offered versions, newest first, until it has the answer.
#[derive(Clone, Copy)]
pub(super) struct Search {
    at: Coordinate,
    /// The span around the valid time that no newer version touches.
    around: Span,
    pub last_tx: TxTime,
    pub found: Option<Piece>,
}

impl Search {
    #[inline]
    pub fn new(at: Coordinate) -> Self {
        Self { at, around: Span::ALL, last_tx: TxTime::MIN, found: None }
    }

    /// True once the answer is found.
    #[inline(always)]
    pub fn offer_all(&mut self, versions: impl Iterator<Item = Result<Version>>) -> Result<bool> {
        for version in versions {
            let version = version?;
            if self.offer(version.span, version) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn offer(&mut self, span: Span, version: Version) -> bool {
        if version.tx <= self.at.known.tx {
            self.last_tx = self.last_tx.max(version.tx);
        }
        // A span that was to start at a stage's commit is empty if that came after its end.
        if !self.at.known.includes(&version) || span.start >= span.end {
            return false;
        }
        if span.end <= self.at.valid {
            self.around.start = self.around.start.max(span.end);
        } else if span.start > self.at.valid {
            self.around.end = self.around.end.min(span.start);
        } else {
            self.found = span.intersect(self.around).map(|span| Piece { span, version });
        }
        self.found.is_some()
    }

    /// The answer, unless it is a deletion.
    #[inline]
    pub fn live(&self) -> Option<Piece> {
        self.found.filter(|piece| !piece.version.deleted)
    }
}

impl<'s> Reader<'s> {
    /// The row of each head that has one at `at`, in order. A relationship's ends are not looked at.
    pub fn visible(&self, heads: Vec<Head<'s>>, at: Coordinate) -> Result<Vec<Row<'s>>> {
        let mut rows = Vec::with_capacity(heads.len());
        let row =
            |head, search: Search| search.live().map(|piece| Row::bodiless(head, piece, search.last_tx));
        if heads.iter().all(|head| head.archive.count == 0) {
            for head in heads {
                let mut search = Search::new(at);
                search.offer_all(self.tail(&head))?;
                rows.extend(row(head, search));
            }
        } else {
            let mut searches = vec![Search::new(at); heads.len()];
            self.search(&heads, &mut searches)?;
            rows.extend(heads.into_iter().zip(searches).filter_map(|(head, search)| row(head, search)));
        }
        self.fetch_bodies(&mut rows)?;
        Ok(rows)
    }

    /// Like [`visible`](Self::visible), with a coordinate for each head. The answers keep their positions.
    pub fn visible_each(
        &self,
        wanted: impl Iterator<Item = Option<(Head<'s>, Coordinate)>>,
    ) -> Result<Vec<Option<Row<'s>>>> {
        let (mut answers, mut positions, mut heads, mut searches) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for wanted in wanted {
            if let Some((head, at)) = wanted {
                positions.push(answers.len());
                heads.push(head);
                searches.push(Search::new(at));
            }
            answers.push(None);
        }
        self.search(&heads, &mut searches)?;
        let found =
            positions.into_iter().zip(heads).zip(searches).filter_map(|((position, head), search)| {
                Some((position, Row::bodiless(head, search.live()?, search.last_tx)))
            });
        let (positions, mut rows): (Vec<_>, Vec<_>) = found.unzip();
        self.fetch_bodies(&mut rows)?;
        positions.into_iter().zip(rows).for_each(|(position, row)| answers[position] = Some(row));
        Ok(answers)
    }

    /// Finishes each search with its head's versions. Archives are read for all heads at once.
    pub(super) fn search(&self, heads: &[Head<'_>], searches: &mut [Search]) -> Result<()> {
        let mut unfinished = Vec::<(usize, Scan)>::new();
        for (index, (head, search)) in heads.iter().zip(searches.iter_mut()).enumerate() {
            if !search.offer_all(self.tail(head))? && head.archive.count > 0 {
                let scan = match segments_serve(head, search.at.known) {
                    true => archive::segments_after(head.slot, search.at.valid),
                    false => archive::chunks_until(head.slot, search.at.known.tx),
                };
                unfinished.push((index, scan.limit(1)));
            }
        }
        while !unfinished.is_empty() {
            let found = self.snapshot.scan_many(unfinished.iter().map(|(_, scan)| scan.clone()).collect())?;
            'searches: for ((index, scan), entries) in std::mem::take(&mut unfinished).into_iter().zip(found)
            {
                let (head, search) = (&heads[index], &mut searches[index]);
                for entry in &entries {
                    if segments_serve(head, search.at.known) {
                        let segment = self.segment(entry)?;
                        search.last_tx = search.last_tx.max(head.archive.last_tx);
                        search.offer(segment.span, segment.version);
                        continue 'searches;
                    }
                    if search.offer_all(self.chunk(entry)?)? {
                        continue 'searches;
                    }
                }
                if let Some((last_key, _)) = entries.last().filter(|_| entries.len() == scan.limit) {
                    let limit = (scan.limit * 4).min(MOST_CHUNKS_AT_ONCE);
                    unfinished.push((index, scan.after(last_key).limit(limit)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn fetch_bodies(&self, rows: &mut [Row<'s>]) -> Result<()> {
        let is_earlier = |row: &Row<'_>| row.version.number + 1 != row.head.count;
        let wanted: Vec<_> = rows
            .iter()
            .filter(|row| is_earlier(row))
            .map(|row| keys::body(row.head.slot, row.version.number))
            .collect();
        for (body, row) in
            self.get_many(&wanted)?.into_iter().zip(rows.iter_mut().filter(|row| is_earlier(row)))
        {
            row.earlier_body = Some(body.ok_or_else(|| damaged("a version has no body"))?);
        }
        Ok(())
    }
}

const MOST_CHUNKS_AT_ONCE: usize = 256;
