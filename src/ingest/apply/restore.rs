//! Making the later releases true again, after a backfill or a removal beneath them.
//!
//! What each of those said of an id is the old claim at its date. So its layer is worked out again from that and the
//! new claim, just as if it were loaded now, and no file is read a second time.

use super::before::{Scope, Stamp};
use super::claim::Claim;
use super::claimed::{Claimed, layer_at};
use super::extract::{Extract, hidden_date};
use super::row_dates::RowDate;
use crate::error::Result;
use crate::graph::stack::Statement;
use crate::graph::{Body, Canvas, Marks, Origin, Version};
use crate::ingest::moves::{Citation, Finder};
use crate::ingest::release::{Kind, Release};
use crate::time::{SourceTime, Span, ValidTime};

/// A row with a source time of its own, and the date of the first release that has it.
type OwnDated<'b> = (SourceTime, Statement<'b>);

/// A source's claim, as its releases are gone through in order.
struct Replay<'b> {
    claimed: Claimed<'b>,
    /// These may go beneath earlier layers, so with any the claim is added up afresh for each release.
    own_dated: Vec<OwnDated<'b>>,
    layers: Vec<Statement<'b>>,
}

impl<'b> Replay<'b> {
    fn new(own_dated: Vec<OwnDated<'b>>, layers: Vec<Statement<'b>>) -> Self {
        Self { claimed: Claimed::of(&layers), own_dated, layers }
    }

    fn add(&mut self, layer: &[Statement<'b>]) {
        self.claimed.add(layer);
        self.layers.extend(layer);
    }

    fn reach(&mut self, date: SourceTime) {
        if !self.own_dated.is_empty() {
            let known = self.own_dated.iter().filter(|(since, _)| *since <= date).map(|(_, row)| row);
            let mut all = Vec::from_iter(known.chain(&self.layers));
            all.sort_by_key(|one| one.version.recorded_at());
            self.claimed = Claimed::of(all);
        }
    }
}

impl<'b> Claim<'_, '_, 'b> {
    /// Whether the later releases may have to be written otherwise.
    pub(super) fn has_unsettled_later_releases(&self) -> bool {
        !self.before.is_newest()
            && (!self.edits.is_empty()
                || self.record.is_revised
                || self.before.row_dates.mention(self.slot())
                || self.history.iter().any(|version| self.before.is_taken_back(version)))
    }

    /// `old` is the source's part of the stack as it was, and `layer` the new one at the date of `stamp`.
    pub(super) fn restore_later_releases(
        &mut self,
        old: &[Statement<'b>],
        layer: &[Statement<'b>],
        stamp: Stamp,
    ) -> Result<()> {
        let (before, slot) = (self.before, self.slot());
        let is_in_layer = |one: &&Statement<'b>| !before.is_own_dated(&one.version);
        let (earlier, mut above): (Vec<_>, Vec<_>) =
            old.iter().filter(is_in_layer).partition(|one| one.version.recorded_at() <= stamp.date());
        above.sort_by_key(|one: &Statement<'b>| one.version.recorded_at());
        let beneath = earlier.iter().filter(|one| !stamp.is_on(one) && !before.is_taken_back(&one.version));
        let mut new = Replay::new(self.own_dated(true)?, beneath.chain(layer).copied().collect());
        let stated = self.edits.iter().filter(|edit| edit.given.is_some() && !stamp.is_on(edit));
        new.own_dated.extend(stated.map(|edit| (stamp.date(), *edit)));
        let (mut was, mut above) = (Replay::new(self.own_dated(false)?, earlier), &above[..]);

        // Where the two claims may differ.
        let mut doubt = Canvas::default();
        self.edits.iter().for_each(|edit| doubt.paint(edit.span(), ()));
        let mut earlier_date = before.row_dates.earlier(slot);
        for release in &before.placing.later {
            let (between, rest) =
                above.split_at(above.partition_point(|one| one.version.recorded_at() < release.date()));
            let layer = layer_at(rest, release.date());
            above = &rest[layer.len()..];
            was.add(between);
            was.add(layer);
            new.add(&Vec::from_iter(
                between.iter().filter(|one| !before.is_taken_back(&one.version)).copied(),
            ));

            let is_extract = release.terms.kind == Kind::Extract;
            let Some(speaker) = before.speaker(release, self.commit.entity(self.handle)) else {
                new.add(layer);
                if is_extract && !release.terms.is_partial {
                    self.note_date(release, earlier_date);
                }
                continue;
            };
            let (stamp, scope) =
                (Stamp::of(release, self.commit.tx()), Scope::of(speaker.terms, release.date()));
            if !(is_extract || doubt.touches(Span::starting(scope.from)) || !was.own_dated.is_empty()) {
                new.add(layer);
                continue;
            }
            was.reach(release.date());
            new.reach(release.date());
            let (mut given, load) = (Vec::new(), ValidTime(release.date().0));
            let (scope, rows) = if is_extract && !release.terms.corrects {
                let record_changed_at = self.record.changed_in(release);
                given = self.rows_of_extract(release, &was.claimed, layer, record_changed_at)?;
                Extract { load, earlier_date, record_changed_at }.cut(&new.claimed, &given)
            } else {
                (scope, self.spoken_of(&was.claimed, scope, stamp))
            };
            let (wanted, first_edit) =
                (self.difference(&new.claimed, &rows, scope, stamp)?, self.edits.len());
            self.replace_layer(layer, &wanted, &rows, stamp)?;
            new.add(&wanted);
            if !self.record.statements.is_empty() {
                self.said.insert(release.date(), new.claimed.clone());
            }
            if is_extract {
                let date = hidden_date(&new.claimed, &given).filter(|_| !self.record.is_own);
                self.note_date(release, date);
                earlier_date = date.max(earlier_date.filter(|_| release.terms.is_partial));
                self.edits[first_edit..].iter().for_each(|edit| doubt.paint(edit.span(), ()));
            } else if speaker.terms.kind != Kind::History {
                doubt.erase(Span::starting(scope.from));
            } else {
                // It has spoken of rows with no start only from its own date on.
                let spared = |claim: &Replay<'b>| claim.claimed.all().any(|one| one.version.marks.is_undated);
                doubt.erase(Span::starting(if spared(&was) || spared(&new) { load } else { scope.from }));
            }
        }
        Ok(())
    }

    fn note_date(&mut self, release: &Release, date: Option<ValidTime>) {
        if self.before.row_dates.of(release.version, self.slot()) != date {
            self.row_dates.push(RowDate { version: Some(release.version), slot: self.slot(), date });
        }
    }

    /// The rows that a published extract gave, from its `layer` and what was `claimed` with that.
    fn rows_of_extract(
        &self,
        release: &Release,
        claimed: &Claimed<'b>,
        layer: &[Statement<'b>],
        record_changed_at: Option<ValidTime>,
    ) -> Result<Vec<Statement<'b>>> {
        let Some(last) = claimed.last().filter(|_| !claimed.has_left()) else { return Ok(Vec::new()) };
        let (span, mut rows) = (last.span(), Vec::from_iter(Claimed::of(layer).all()));
        // A row that has ended leaves no trace when it leaves the file.
        if span.end.0 <= release.date().0
            && rows.is_empty()
            && !self.is_repeated_by(release, &last.version)?
        {
            return Ok(Vec::new());
        }
        let listed = self.before.row_dates.of(release.version, self.slot());
        let start = record_changed_at.filter(|_| rows.len() < 2).or(listed).unwrap_or(span.start);
        let mut latest = last.over(Span { start, ..span });
        latest.version.marks.is_undated &= start == span.start;
        rows.retain(|row| row.span().end <= start);
        rows.extend((start < span.end).then_some(latest));
        Ok(rows)
    }

    /// Whether a release has a row that it found to equal this stored version.
    pub(super) fn is_repeated_by(&self, release: &Release, version: &Version) -> Result<bool> {
        let Some(moves) = release.moves else { return Ok(false) };
        let body = self.body(version.number)?;
        let Some(citation) = Citation::of(self.slot(), &Body::decode(&body)?)? else { return Ok(false) };
        Ok(Finder::default().find(self.commit.reader.snapshot, moves, citation)?.is_some())
    }

    /// The stored rows with source times of their own, those that are covered too, in order of their releases. Each is
    /// a statement of the first release that stands and has it, be that `after` this publication or before.
    fn own_dated(&self, after: bool) -> Result<Vec<OwnDated<'b>>> {
        let (before, mut rows) = (self.before, Vec::new());
        let stands = |release: &&Release| {
            release.ended.is_none()
                && !(after && before.placing.replaced.is_some_and(|one| one.tx == release.tx))
        };
        for version in self.history.iter().rev().filter(|version| before.is_own_dated(version)) {
            for release in before.releases_from(version.first_tx()).iter().filter(stands) {
                let is_row = version.origin == Origin::Source(before.source);
                if release.tx == version.first_tx() || is_row && self.is_repeated_by(release, version)? {
                    let marks = Marks { first_tx: Some(release.tx), is_restatement: false, ..version.marks };
                    let version = Version { tx: self.commit.tx(), marks, ..*version };
                    rows.push((release.date(), Statement::new(version, None)));
                    break;
                }
            }
        }
        rows.sort_by_key(|(since, _)| *since);
        Ok(rows)
    }

    /// Takes back what a release that is removed or replaced has stated. Where that was a row with a source time of its
    /// own, what the other releases say with that source time takes its place.
    pub(super) fn take_back(&mut self) -> Result<()> {
        let (before, first_edit) = (self.before, self.edits.len());
        let is_own_dated = |one: &Statement<'b>| before.is_own_dated(&one.version);
        let has_own_dated =
            self.own.iter().any(|one| before.is_taken_back(&one.version) && is_own_dated(one));
        self.retract(|version| before.is_taken_back(version));
        if !has_own_dated {
            return Ok(());
        }
        let mut others = Vec::from_iter(self.own_dated(true)?.into_iter().map(|(_, row)| row));
        others.sort_by_key(|row| row.version.recorded_at());
        let mut revived = Vec::new();
        for gone in &self.edits[first_edit..] {
            let layer = Claimed::of(layer_at(&others, gone.version.recorded_at()));
            revived.extend(layer.parts.within(gone.span()).map(|(span, row)| row.over(span)));
        }
        self.own.extend(&revived);
        self.own.sort_by_key(|one| one.rank);
        self.edits.extend(revived);
        Ok(())
    }
}
