//! The value of an index entry: outer bounds on when the record had the entry's values.
//!
//! Without them a search for open tickets would read every ticket that was ever open.

use crate::error::Result;
use crate::graph::codec::{Decoder, put_i64, put_varint};
use crate::graph::{StageId, Written};
use crate::query::moment::Moment;
use crate::time::{SourceTime, Span, TxTime, ValidTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hull {
    /// No version with these values starts earlier.
    start: ValidTime,
    /// None of them is visible from here on, once `end_known_since` is committed.
    end: ValidTime,
    end_known_since: TxTime,
    /// The stage that alone has written these values, and whose undoing removes the entry.
    stage: Option<StageId>,
}

/// What a version does to an entry.
#[derive(Clone, Copy, Debug)]
pub(super) enum Effect {
    Holds(Span, Option<StageId>),
    /// A version with other values covers the span.
    Covered(Span, TxTime),
    Undone(Option<StageId>),
}

impl Effect {
    pub fn holds(Written { version, stage, .. }: &Written<'_>) -> Self {
        let start_is_unknown = stage.is_some() && version.starts_at_commit();
        Self::Holds(
            Span {
                start: if start_is_unknown { ValidTime::MIN } else { version.span.start },
                ..version.span
            },
            *stage,
        )
    }

    pub fn apply(self, hull: Option<Hull>) -> Option<Hull> {
        match (self, hull) {
            (Self::Holds(Span { start, end }, stage), None) => {
                Some(Hull { start, end, end_known_since: TxTime::MIN, stage })
            }
            (Self::Holds(span, stage), Some(hull)) => Some(Hull {
                start: hull.start.min(span.start),
                end: hull.end.max(span.end),
                stage: stage.filter(|_| stage == hull.stage),
                ..hull
            }),
            (Self::Covered(span, tx), Some(hull)) if span.start < hull.end && hull.end <= span.end => {
                // A build may come to an old version after a commit has narrowed the entry.
                Some(Hull { end: span.start, end_known_since: tx.max(hull.end_known_since), ..hull })
            }
            (Self::Undone(stage), Some(hull)) if hull.stage == stage => None,
            _ => hull,
        }
    }
}

const ENDS: u8 = 1;
const STAGED: u8 = 2;

impl Hull {
    /// The part of the moment's window that may show the entry's values.
    #[inline]
    pub fn within(self, moment: Moment) -> Option<Span> {
        // A source time can hide the version that covers these values.
        let end_is_known = moment.known.tx >= self.end_known_since && moment.known.source == SourceTime::MAX;
        Span { start: self.start, end: if end_is_known { self.end } else { ValidTime::MAX } }
            .intersect(moment.window())
    }

    /// Where the values may show to a read of all that is known. It can be empty.
    pub(super) fn latest(self) -> Span {
        Span { start: self.start, end: self.end }
    }

    pub(super) fn reaches(self, start: ValidTime, end: ValidTime) -> bool {
        self.start <= start && end <= self.end
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        let ends = self.end != ValidTime::MAX;
        out.push(if ends { ENDS } else { 0 } | if self.stage.is_some() { STAGED } else { 0 });
        put_i64(out, self.start.0);
        if ends {
            put_i64(out, self.end.0);
            put_i64(out, self.end_known_since.0);
        }
        self.stage.into_iter().for_each(|stage| put_varint(out, stage.0));
    }

    #[inline]
    pub fn decode(stored: &[u8]) -> Result<Self> {
        let mut decoder = Decoder(stored);
        let (flags, start) = (decoder.u8()?, ValidTime(decoder.i64()?));
        let (end, end_known_since) = match flags & ENDS {
            0 => (ValidTime::MAX, TxTime::MIN),
            _ => (ValidTime(decoder.i64()?), TxTime(decoder.i64()?)),
        };
        let stage = if flags & STAGED == 0 { None } else { Some(StageId(decoder.varint()?)) };
        Ok(Self { start, end, end_known_since, stage })
    }
}
