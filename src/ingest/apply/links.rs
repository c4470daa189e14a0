//! Keeping a link in step with its record, where rows have source times of their own.
//!
//! A link is an id by itself, and a file has rows for it only while its record points that way. So when a row that was
//! recorded in June names another team, nothing in the file says that the old link ended in June. The record's statements do.
//! They are gone through by date, and wherever the link would not then be what the row had, it gets a statement with
//! the same date. That statement belongs to the same release as the record's, and is removed with it.

use std::collections::BTreeMap;

use super::before::Stamp;
use super::claim::{Claim, Saying};
use super::claimed::Claimed;
use crate::error::Result;
use crate::graph::stack::Statement;
use crate::graph::{Canvas, Gaps, Origin, Version};
use crate::ingest::release::{Intent, Release};
use crate::time::{SourceTime, Span};

/// All that bears on a link at one date.
#[derive(Default)]
struct Day<'b> {
    /// Its statements before this publication.
    old: Vec<Statement<'b>>,
    /// Those that have not been taken back.
    kept: Canvas<Statement<'b>>,
    /// What the publication would write, were it not for the record.
    edits: Vec<Statement<'b>>,
    /// The rows with this source time: the file's, or after a removal those of the other releases.
    rows: Claimed<'b>,
}

/// A link's claim in three forms, as the days are gone through.
#[derive(Default)]
struct Walk<'b> {
    old: Claimed<'b>,
    /// With the publication's edits as they came.
    plain: Claimed<'b>,
    /// In step with the record.
    new: Claimed<'b>,
}

impl<'b> Claim<'_, '_, 'b> {
    /// Completes the edits. `old` is the source's part of the stack as it was.
    pub(super) fn follow_record(
        &mut self,
        old: &[Statement<'b>],
        saying: Saying<'_, 'b>,
        stamp: Stamp,
    ) -> Result<()> {
        let (record, placing) = (self.record.clone(), &self.before.placing);
        if record.statements.is_empty() || !matches!(placing.intent, Intent::Load | Intent::Removal) {
            return Ok(());
        }
        let rows = match saying {
            Saying::Rows(rows) => {
                self.said.insert(stamp.date(), Claimed::of(rows));
                rows
            }
            Saying::Nothing => &[],
        };
        let mut days = self.days(old, rows, stamp);
        // A row's source time may lie a little ahead of the newest release, which goes above it all the same.
        let own_day = days.remove_entry(&stamp.date()).unwrap_or((stamp.date(), Day::default()));
        let above = if placing.is_newest() { BTreeMap::new() } else { days.split_off(&stamp.date()) };
        let (mut walk, no_rows) = (Walk::default(), Claimed::default());
        let mut others = record.statements.iter().filter(|one| one.recorded_at() != stamp.date()).peekable();
        for (date, day) in days.into_iter().chain([own_day]).chain(above) {
            let is_last = date == stamp.date() && placing.is_newest();
            while let Some(statement) = others.next_if(|one| is_last || one.recorded_at() <= date) {
                if statement.recorded_at() != date {
                    self.follow(statement, &no_rows, &mut walk, stamp)?;
                }
            }
            self.take_in(&day, &mut walk);
            record
                .on(date)
                .iter()
                .try_for_each(|statement| self.follow(statement, &day.rows, &mut walk, stamp))?;
        }
        others.try_for_each(|statement| self.follow(statement, &no_rows, &mut walk, stamp))?;

        // A link can also come or go with the options, while its record stays as it is. The newest file has the last word.
        let newest = placing.later.last().map(|release| Stamp::of(release, self.commit.tx()));
        if let Some(newest) = newest.or((placing.intent == Intent::Load).then_some(stamp)) {
            self.make_true(&mut walk.new, &walk.plain.parts, Span::ALL, newest);
        }
        Ok(())
    }

    /// Takes the edits away, but for the retractions.
    fn days(
        &mut self,
        old: &[Statement<'b>],
        rows: &[Statement<'b>],
        stamp: Stamp,
    ) -> BTreeMap<SourceTime, Day<'b>> {
        let (mut days, date) =
            (BTreeMap::<_, Day<'b>>::new(), |one: &Statement<'b>| one.version.recorded_at());
        let is_removal = self.before.placing.intent == Intent::Removal;
        if is_removal {
            // All of a link's rows look alike, so another release seems to repeat those whose record's rows it lacks.
            let is_stray = |one: &Statement<'b>| {
                one.version.tx == self.commit.tx()
                    && self.before.is_own_dated(&one.version)
                    && self.record.on(date(one)).is_empty()
            };
            self.own.retain(|one| !is_stray(one));
            self.edits.retain(|one| !is_stray(one));
        }
        old.iter().for_each(|one| days.entry(date(one)).or_default().old.push(*one));
        self.own.iter().for_each(|one| days.entry(date(one)).or_default().kept.paint(one.span(), *one));
        for edit in std::mem::take(&mut self.edits) {
            let day = days.entry(date(&edit)).or_default();
            if edit.version.marks.is_retraction {
                day.kept.erase(edit.span());
                self.edits.push(edit);
            } else {
                day.edits.push(edit);
            }
        }
        let rows = rows.iter().chain(&self.superseded).chain(self.own.iter().filter(|_| is_removal));
        for row in rows.filter(|row| !stamp.is_on(row)) {
            days.entry(date(row)).or_default().rows.add(std::slice::from_ref(row));
        }
        days
    }

    /// Puts a day's edits back, less the withdrawals of what has ended already.
    fn take_in(&mut self, day: &Day<'b>, walk: &mut Walk<'b>) {
        let kept = Vec::from_iter(day.kept.within(Span::ALL).map(|(span, one)| one.over(span)));
        walk.old.add(&day.old);
        walk.plain.add(&kept);
        walk.new.add(&kept);
        for edit in &day.edits {
            let first = self.edits.len();
            if edit.is_withdrawal() {
                let mut parts = Vec::<Span>::new();
                for (span, _) in walk.new.parts.within(edit.span()) {
                    let start = parts.pop_if(|last| last.end == span.start).unwrap_or(span).start;
                    parts.push(Span { start, ..span });
                }
                for span in parts {
                    let mut withdrawal = edit.over(span);
                    withdrawal.version.marks.is_undated = span.start == self.commit.now();
                    self.edits.push(withdrawal);
                }
            } else {
                self.edits.push(*edit);
            }
            if !edit.version.marks.is_echo {
                walk.plain.add(std::slice::from_ref(edit));
                walk.new.add(&self.edits[first..]);
            }
        }
    }

    /// Makes the link what the row of one of the record's statements had. `rows` have that statement's date.
    fn follow(
        &mut self,
        statement: &Version,
        rows: &Claimed<'b>,
        walk: &mut Walk<'b>,
        stamp: Stamp,
    ) -> Result<()> {
        let (span, date, now) = (statement.span, statement.recorded_at(), self.commit.tx());
        if ![&walk.old, &walk.plain, &walk.new].iter().any(|claim| claim.parts.touches(span)) {
            return Ok(());
        }
        let (before, is_new) = (self.before, statement.tx == now && !statement.marks.is_restatement);
        let is_removal = before.placing.intent == Intent::Removal;
        let is_later_release = before.placing.later.binary_search_by_key(&date, Release::date).is_ok();
        let is_own_dated = before.is_own_dated(statement);
        let known = if !is_own_dated && (date == stamp.date() || is_later_release && (is_new || is_removal)) {
            Some(self.said.get(&date).unwrap_or(&walk.plain))
        } else {
            Some(&walk.old).filter(|_| !(is_new || is_own_dated && is_removal))
        };
        let mut wanted = Canvas::default();
        known
            .iter()
            .flat_map(|claim| claim.parts.within(span))
            .for_each(|(span, part)| wanted.paint(span, part));
        // Several releases may have had a row with this date. The record has gone back to that of one.
        let release = before.releases_from(statement.first_tx()).first().filter(|_| is_removal && is_new);
        for (span, row) in rows.parts.within(span).filter(|_| !is_removal || known.is_none()) {
            let other = release.filter(|release| release.tx != row.version.first_tx());
            if other.map_or(Ok(true), |release| self.is_repeated_by(release, &row.version))? {
                wanted.paint(span, row);
            }
        }
        self.make_true(&mut walk.new, &wanted, span, Stamp::of_version(statement, now));
        Ok(())
    }

    /// Adds the edits by which the link holds just where it is `wanted`, within `window`. A link has no properties to compare.
    fn make_true(
        &mut self,
        claim: &mut Claimed<'b>,
        wanted: &Canvas<Statement<'b>>,
        window: Span,
        stamp: Stamp,
    ) {
        let (source, now, first) = (self.before.source, self.commit.now(), self.edits.len());
        for (has, lacks, origin) in [
            (&claim.parts, wanted, Origin::Withdrawal(source)),
            (wanted, &claim.parts, Origin::Source(source)),
        ] {
            for (span, part) in has.within(window) {
                let mut only = Gaps::new(span);
                lacks.within(span).for_each(|(span, _)| only.take(span, drop));
                for span in only.iter() {
                    let mut edit = stamp.on(part.over(span), origin);
                    let marks = &mut edit.version.marks;
                    marks.is_undated =
                        span.start == now || marks.is_undated && origin == Origin::Source(source);
                    self.edits.push(edit);
                }
            }
        }
        claim.add(&self.edits[first..]);
    }
}
