//! From when the rows of an extract hold.
//!
//! The past stays, so a row holds from its own date only if that follows both its last change and the date that it
//! had before. Otherwise it holds from the load, as does a row that returns.

use super::before::Scope;
use super::claimed::Claimed;
use crate::graph::stack::Statement;
use crate::time::{Span, ValidTime};

/// One extract, as it concerns one id.
#[derive(Clone, Copy)]
pub struct Extract {
    pub load: ValidTime,
    /// The id's date in the extract before, if that is among the [row dates](super::row_dates).
    pub earlier_date: Option<ValidTime>,
    /// A relationship changes when the record that it starts from does.
    pub record_changed_at: Option<ValidTime>,
}

impl Extract {
    /// The time that it speaks of, and its rows within that. They come earliest first.
    pub fn cut<'b>(self, claimed: &Claimed<'b>, rows: &[Statement<'b>]) -> (Scope, Vec<Statement<'b>>) {
        let Self { load, earlier_date, record_changed_at } = self;
        let from = match (claimed.last(), rows.last()) {
            (None, _) if record_changed_at != Some(load) => ValidTime::MIN,
            (Some(last), Some(latest)) if record_changed_at.is_none() => {
                let known = earlier_date.max(Some(last.span().start));
                let later = rows.iter().map(|row| row.span().start).find(|start| Some(*start) > known);
                later.filter(|_| !claimed.has_left()).unwrap_or(load.min(latest.span().end))
            }
            _ => record_changed_at.unwrap_or(load),
        };
        let from_then = |row: &Statement<'b>| {
            let mut row = row.over(row.span().intersect(Span::starting(from))?);
            row.version.marks.is_undated |= row.span().start == load;
            Some(row)
        };
        (Scope::starting(from), rows.iter().filter_map(from_then).collect())
    }
}

/// The date of an id's latest row, unless `claimed`, which includes that row, shows it as its last start.
pub fn hidden_date(claimed: &Claimed<'_>, rows: &[Statement<'_>]) -> Option<ValidTime> {
    let date = rows.last().filter(|row| !row.version.marks.is_undated)?.span().start;
    (claimed.last()?.span().start != date).then_some(date)
}
