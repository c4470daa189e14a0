//! A version's times, who wrote it, and whether it is a deletion. Its content is a [`Body`](super::Body), kept apart
//! so that finding the visible version touches few bytes.

use std::num::NonZeroU64;

use super::StageId;
use super::codec::{Decoder, put_i64, put_varint};
use crate::error::Result;
use crate::time::{SourceTime, Span, TxTime, ValidTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// Its place among the versions of its id, from zero.
    pub number: u64,
    /// [`TxTime::MAX`] when read from a stage that is not yet published, which hides it from every read.
    pub tx: TxTime,
    /// As written.
    pub span: Span,
    pub source_time: Option<SourceTime>,
    pub deleted: bool,
    pub origin: Origin,
    pub marks: Marks,
}

/// What only the writer of a version knows. Times cannot tell it later, since a date that a user gives may
/// equal a transaction time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Its writer gave no start, so it holds from the commit that first wrote it, or from its release's date.
    pub is_undated: bool,
    /// It is no new statement. It repeats what its writer last said of its span, perhaps in a new shape, as the
    /// versions of a migration do, and those that a backfill has gone beneath.
    pub is_restatement: bool,
    /// It is a restatement by a revert, so the shapes between it and the one that it repeats were undone.
    pub is_restored: bool,
    /// It is a deletion that takes back what its writer had said of its span at its date.
    pub is_retraction: bool,
    /// It says nothing. It joins equal versions beneath it, so that reads give their whole span.
    pub is_echo: bool,
    /// For a restatement, the commit that first wrote what it repeats. Those of format 1 do not know it. For a version
    /// that is added to a release later, the release's commit.
    pub first_tx: Option<TxTime>,
}

impl Marks {
    /// For a new statement, with the start that its writer gave.
    pub fn stated(start: Option<ValidTime>) -> Self {
        Self { is_undated: start.is_none(), ..Self::default() }
    }
}

/// Who wrote a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Direct,
    /// The source with this number says so.
    Source(NonZeroU64),
    /// The source with this number no longer says anything here; the version shows what lay beneath.
    Withdrawal(NonZeroU64),
}

impl Origin {
    pub fn source(self) -> Option<NonZeroU64> {
        match self {
            Self::Direct => None,
            Self::Source(source) | Self::Withdrawal(source) => Some(source),
        }
    }
}

/// A span in which one version is the answer. That version may be a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub span: Span,
    pub version: Version,
}

/// What was known: the versions committed by `tx`, and recorded at their source by `source`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    pub tx: TxTime,
    pub source: SourceTime,
}

impl Known {
    /// All that has been committed.
    pub const LATEST: Self = Self::at(TxTime(i64::MAX - 1));

    pub const fn at(tx: TxTime) -> Self {
        Self { tx, source: SourceTime::MAX }
    }

    #[inline]
    pub fn includes(self, version: &Version) -> bool {
        version.tx <= self.tx && version.recorded_at() <= self.source
    }
}

/// The point from which a read looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coordinate {
    pub valid: ValidTime,
    pub known: Known,
}

const DELETED: u8 = 1;
const STAGED: u8 = 1 << 1;
const STARTS_AT_COMMIT: u8 = 1 << 2;
const ENDS: u8 = 1 << 3;
const HAS_SOURCE_TIME: u8 = 1 << 4;
const FROM_SOURCE: u8 = 1 << 5;
const WITHDRAWAL: u8 = 1 << 6;
/// A byte of marks ends the version. `STARTS_AT_COMMIT` says by itself that it is undated, so few need one.
const HAS_MARKS: u8 = 1 << 7;

const UNDATED: u8 = 1;
const RESTATEMENT: u8 = 1 << 1;
/// That time follows the marks.
const HAS_FIRST_TX: u8 = 1 << 2;
const RETRACTION: u8 = 1 << 3;
const ECHO: u8 = 1 << 4;
const RESTORED: u8 = 1 << 7;

impl Version {
    pub fn is_published(&self) -> bool {
        self.tx != TxTime::MAX
    }

    /// The earliest source time at which a read can find it.
    #[inline]
    pub fn recorded_at(&self) -> SourceTime {
        self.source_time.unwrap_or(SourceTime(self.first_tx().0))
    }

    /// Whether it would lie above a write with this source time.
    pub(super) fn is_dated_after(&self, date: SourceTime) -> bool {
        self.recorded_at() > date && !self.marks.is_retraction
    }

    /// The commit that first wrote it, or wrote what it restates.
    #[inline]
    pub fn first_tx(&self) -> TxTime {
        self.marks.first_tx.unwrap_or(self.tx)
    }

    /// Whether it is a direct write with no source time.
    pub fn is_correction(&self) -> bool {
        self.origin == Origin::Direct && self.source_time.is_none()
    }

    pub fn marks_of_restatement(&self) -> Marks {
        Marks { is_restatement: true, is_restored: false, first_tx: Some(self.first_tx()), ..self.marks }
    }

    /// Whether it holds "from the commit on". In a stage that start moves to the publishing time.
    pub fn starts_at_commit(&self) -> bool {
        self.marks.is_undated && self.span.start.0 == self.tx.0
    }

    /// With a `stage`, that number is stored in place of the transaction time.
    pub(super) fn encode(&self, out: &mut Vec<u8>, stage: Option<StageId>) {
        let flag = |flag, set| if set { flag } else { 0 };
        let (origin, source) = match self.origin {
            Origin::Direct => (0, None),
            Origin::Source(source) => (FROM_SOURCE, Some(source)),
            Origin::Withdrawal(source) => (WITHDRAWAL, Some(source)),
        };
        let start = (!self.starts_at_commit()).then_some(self.span.start.0);
        let end = self.span.closed_end().map(|end| end.0);
        let source_time = self.source_time.map(|time| time.0);
        let marks = flag(UNDATED, self.marks.is_undated && start.is_some())
            | flag(RESTATEMENT, self.marks.is_restatement)
            | flag(RETRACTION, self.marks.is_retraction)
            | flag(RESTORED, self.marks.is_restored)
            | flag(ECHO, self.marks.is_echo)
            | flag(HAS_FIRST_TX, self.marks.first_tx.is_some());
        out.push(
            origin
                | flag(HAS_MARKS, marks != 0)
                | flag(DELETED, self.deleted)
                | flag(STAGED, stage.is_some())
                | flag(STARTS_AT_COMMIT, start.is_none())
                | flag(ENDS, end.is_some())
                | flag(HAS_SOURCE_TIME, source_time.is_some()),
        );
        match stage {
            Some(stage) => put_varint(out, stage.0),
            None => put_i64(out, self.tx.0),
        }
        [start, end, source_time].into_iter().flatten().for_each(|micros| put_i64(out, micros));
        source.into_iter().for_each(|source| put_varint(out, source.get()));
        out.extend((marks != 0).then_some(marks));
        self.marks.first_tx.into_iter().for_each(|tx| put_i64(out, tx.0));
    }

    #[inline(always)]
    pub(super) fn decode(
        decoder: &mut Decoder<'_>,
        number: u64,
        published_at: impl FnOnce(StageId) -> Result<TxTime>,
    ) -> Result<Self> {
        let flags = decoder.u8()?;
        let has = |flag| flags & flag != 0;
        let tx = if has(STAGED) { published_at(StageId(decoder.varint()?))? } else { TxTime(decoder.i64()?) };
        let start = ValidTime(if has(STARTS_AT_COMMIT) { tx.0 } else { decoder.i64()? });
        let end = if has(ENDS) { ValidTime(decoder.i64()?) } else { ValidTime::MAX };
        let source_time = if has(HAS_SOURCE_TIME) { Some(SourceTime(decoder.i64()?)) } else { None };
        let source = if has(FROM_SOURCE | WITHDRAWAL) { NonZeroU64::new(decoder.varint()?) } else { None };
        let origin =
            source.map_or(Origin::Direct, if has(WITHDRAWAL) { Origin::Withdrawal } else { Origin::Source });
        let marks = if has(HAS_MARKS) { decoder.u8()? } else { 0 };
        let marks = Marks {
            is_undated: has(STARTS_AT_COMMIT) || marks & UNDATED != 0,
            is_restatement: marks & RESTATEMENT != 0,
            is_retraction: marks & RETRACTION != 0,
            is_restored: marks & RESTORED != 0,
            is_echo: marks & ECHO != 0,
            first_tx: if marks & HAS_FIRST_TX != 0 { Some(TxTime(decoder.i64()?)) } else { None },
        };
        Ok(Self { number, tx, span: Span { start, end }, source_time, deleted: has(DELETED), origin, marks })
    }
}
