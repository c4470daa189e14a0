//! What one release means for one id.
//!
//! What a source says of an id is its *claim*. No table holds it: each version names the source that wrote it, so the
//! claim is what that source's statements in the id's [stack](crate::graph::stack) add up to. A release's rows are
//! compared with the claim as it stood before the release's date, and the difference becomes the release's layer. They
//! are not compared with what a query shows, so an unchanged row never overwrites another writer's value.
//!
//! A backfill changes what the later releases were compared with. What each of those said is the old claim at its
//! date, so their layers are worked out again from that, and no file is read a second time.

use std::cell::{OnceCell, RefCell};

use foldhash::HashMap;

use super::before::{Before, Scope, Stamp};
use super::grouping::key_of;
use crate::error::{Error, Result};
use crate::graph::stack::{self, Rewrite, Statement};
use crate::graph::{Body, Canvas, Commit, Draft, Gaps, Handle, Marks, Origin, Version};
use crate::ingest::finish::Change;
use crate::ingest::moves::Move;
use crate::ingest::release::Kind;
use crate::store::Value;
use crate::time::{SourceTime, Span, TxTime, ValidTime};

/// The bodies of a claim with more statements are fetched this many at a time.
const BODIES_AT_ONCE: u64 = 32;

/// What a release has to say of an id.
pub enum Saying<'r, 'b> {
    /// These rows, of which the later win. With none, the id has left the file. An extract's relationship changes
    /// when the record that it starts from does, and that time is given.
    Rows(&'r [Statement<'b>], Option<ValidTime>),
    Nothing,
}

/// The statement that holds in each span of a source's claim.
#[derive(Clone, Default)]
struct Claimed<'b>(Canvas<Statement<'b>>);

impl<'b> Claimed<'b> {
    fn of(statements: &[Statement<'b>]) -> Self {
        let mut claimed = Self::default();
        claimed.add(statements);
        claimed
    }

    fn add(&mut self, statements: &[Statement<'b>]) {
        for statement in statements {
            match statement.is_withdrawal() {
                true => self.0.erase(statement.span()),
                false => self.0.paint(statement.span(), *statement),
            }
        }
    }

    /// The parts that a release with this scope speaks of, earliest first.
    fn within(&self, scope: Scope) -> impl Iterator<Item = Statement<'b>> {
        let parts = self.0.within(Span::starting(scope.from));
        parts.filter_map(move |(span, part)| Some(part.over(span.intersect(scope.over(&part.version))?)))
    }

    fn last(&self) -> Option<Span> {
        self.0.last_by(ValidTime::MAX).map(|(span, _)| span)
    }
}

/// One source at work on one id.
pub struct Claim<'c, 'a, 'b> {
    commit: &'c Commit<'a>,
    handle: Handle,
    before: &'c Before,
    /// The id's published versions, newest first.
    history: Vec<Version>,
    /// The same by span and first commit, once the original of a restatement has been looked for.
    alike: OnceCell<Vec<Version>>,
    stack: Vec<Statement<'b>>,
    /// The source's part of the stack.
    own: Vec<Statement<'b>>,
    edits: Vec<Statement<'b>>,
    fetched: RefCell<HashMap<u64, Value<'a>>>,
    /// From each stored version that one of the release's rows was found to equal.
    moves: RefCell<Vec<Move>>,
}

impl<'c, 'a, 'b> Claim<'c, 'a, 'b> {
    pub fn read(commit: &'c Commit<'a>, handle: Handle, before: &'c Before) -> Result<Self> {
        let history = commit.published(handle)?;
        let stack = stack::standing(&history);
        let own =
            stack.iter().filter(|one| one.version.origin.source() == Some(before.source)).copied().collect();
        Ok(Self {
            commit,
            handle,
            before,
            history,
            alike: OnceCell::new(),
            stack,
            own,
            edits: Vec::new(),
            fetched: RefCell::default(),
            moves: RefCell::default(),
        })
    }

    /// Refuses a full history whose first row looks like the latest row of an extract. Taken for a correction, it
    /// would wipe out the time before it.
    pub fn check_first_start(&self, rows: &[Statement<'b>], draft: &Draft) -> Result<()> {
        let first_row = Claimed::of(rows).0.after(ValidTime::MIN).next();
        let first_claimed = Claimed::of(&self.own).0.after(ValidTime::MIN).next();
        let (Some((new, row)), Some((old, claimed))) = (first_row, first_claimed) else { return Ok(()) };
        let is_plain = |one: &Statement<'_>| !one.version.marks.is_undated;
        if old.start >= new.start
            || !is_plain(&claimed)
            || !rows.iter().all(|row| is_plain(row) && row.version.source_time.is_none())
            || self.says(&claimed, &row)?
        {
            return Ok(());
        }
        let message = format!(
            "{} began at {} before, and now begins at {} with other values",
            key_of(draft),
            old.start,
            new.start
        );
        Err(Error::input(message).guidance(
            "If the file holds only each record's latest state, give its date column as --as-of in place of \
             --valid-from, and the past stays. If the old dates were wrong, add --corrects.",
        ))
    }

    /// Works out what to write, and how the id's values differ from the release before. Adds to `moves` where the
    /// rows lie that need no new version.
    pub fn revise(
        mut self,
        saying: Saying<'_, 'b>,
        moves: &mut Vec<Move>,
    ) -> Result<(Option<Change>, Rewrite<'b>)> {
        let (before, stamp) = (self.before, self.before.stamp(self.commit.tx()));
        if let Saying::Rows([row], None) = saying
            && self.plainly_repeats(row, stamp)?
        {
            moves.append(self.moves.get_mut());
            return Ok((Some(Change::Unchanged), Rewrite::default()));
        }
        self.retract(|version| before.is_deleted(version));
        let old = if before.is_newest() { Vec::new() } else { self.own.clone() };
        self.retract(|version| before.is_removed(version));
        let (is_earlier, is_newest) =
            (|one: &Statement<'_>| one.version.recorded_at() < stamp.date(), before.is_newest());
        // Only format 1 and source times ahead of the clock put anything of the source's above its newest release.
        let is_beneath = |one: &Statement<'_>| is_earlier(one) || is_newest && !stamp.is_on(one);
        let layer = Vec::from_iter(self.own.iter().filter(|one| stamp.is_on(one)).copied());
        let mut claimed =
            Claimed::of(&Vec::from_iter(self.own.iter().filter(|one| is_beneath(one)).copied()));

        let (mut change, mut wanted) = (None, Vec::new());
        if let Saying::Rows(rows, changed_at) = saying {
            let is_missing = rows.is_empty();
            let (scope, rows) = match before.placing.terms.kind {
                Kind::Extract if !before.placing.terms.corrects => {
                    // The past stays as it is, but its rows may have moved.
                    for (span, row) in Claimed::of(rows).0.within(Span::ALL) {
                        self.differing(&claimed, &row.over(span))?;
                    }
                    self.extract(&claimed, rows, changed_at)
                }
                _ => (before.scope(stamp), rows.to_vec()),
            };
            let tops =
                Vec::from_iter(Claimed::of(&rows).0.within(Span::ALL).map(|(span, row)| row.over(span)));
            let (mut baseline, mut is_baseline) = (claimed.clone(), layer.is_empty());
            baseline.add(&layer);
            if self.state_own_dates(&rows, stamp)? {
                let mut beneath = Vec::from_iter(self.own.iter().filter(|one| is_beneath(one)).copied());
                beneath.extend(self.edits.iter().filter(|edit| !edit.version.marks.is_retraction));
                beneath.sort_by_key(|one| one.rank);
                (claimed, is_baseline) = (Claimed::of(&beneath), false);
            }
            wanted = self.difference(&claimed, &tops, scope, stamp)?;
            let differs = match is_baseline {
                true => !wanted.is_empty(),
                false => !self.difference(&baseline, &tops, scope, stamp)?.is_empty(),
            };
            change = match (differs, is_missing) {
                (false, true) => None,
                (false, false) => Some(Change::Unchanged),
                (true, true) => Some(Change::Withdrawn),
                (true, false) if baseline.within(scope).next().is_none() => Some(Change::Added),
                (true, false) => Some(Change::Changed),
            };
            self.replace_layer(&layer, &wanted, &tops, stamp)?;
        } else {
            self.replace_layer(&layer, &[], &[], stamp)?;
        }

        if !self.edits.is_empty() && !is_newest {
            claimed.add(&wanted);
            self.restore_later_releases(&old, &mut claimed, stamp)?;
        }
        if change.is_none() && !self.edits.is_empty() && matches!(saying, Saying::Nothing) {
            change = Some(if claimed.0.is_empty() { Change::Withdrawn } else { Change::Changed });
        }
        moves.append(self.moves.get_mut());
        let edits = std::mem::take(&mut self.edits);
        Ok((change, self.plan(edits)))
    }

    /// Puts edits in their places. The newest release goes above all of its source's, and overrides corrections.
    pub fn plan(&self, mut edits: Vec<Statement<'b>>) -> Rewrite<'b> {
        if edits.is_empty() {
            return Rewrite::default();
        }
        let stamp = self.before.stamp(self.commit.tx());
        let highest = self.own.iter().rfind(|one| !self.before.is_deleted(&one.version)).map(|one| one.rank);
        for edit in edits.iter_mut().filter(|_| self.before.is_newest()) {
            edit.rank = highest.filter(|_| stamp.is_on(edit)).map_or(edit.rank, |rank| rank.max(edit.rank));
            edit.overrides = (!edit.is_withdrawal() && !edit.version.marks.is_echo).then_some(TxTime::MAX);
        }
        // A later release's row that is no news any more has still overridden what it did.
        for edit in edits.iter_mut().filter(|edit| edit.version.marks.is_retraction) {
            let is_void = self.before.is_deleted(&edit.version) || self.before.is_removed(&edit.version);
            edit.overrides = (edit.version.recorded_at() > stamp.date() && !is_void).then_some(TxTime::MAX);
        }
        Rewrite::plan(&self.stack, &edits)
    }

    /// Most rows of most releases say what the source's last statement does, of all the time that is in question.
    fn plainly_repeats(&self, row: &Statement<'b>, stamp: Stamp) -> Result<bool> {
        let Some(last) = self.own.last().filter(|last| !last.is_withdrawal()) else { return Ok(false) };
        let is_all = row.span() == Span::starting(self.before.scope(stamp).from)
            || self.own.len() == 1 && row.span() == last.span();
        let is_plain = self.before.placing.is_plain() && stamp.is_on(row);
        Ok(is_plain && is_all && last.span().covers(row.span()) && self.says(&last.over(row.span()), row)?)
    }

    fn retract(&mut self, is_void: impl Fn(&Version) -> bool) {
        self.edits.extend(self.own.extract_if(.., |one| is_void(&one.version)).map(Statement::retraction));
    }

    /// From when an extract speaks of this id, and its rows from then on. The past stays, so a row holds from its own
    /// date only if that follows the last change.
    fn extract(
        &self,
        claimed: &Claimed<'b>,
        rows: &[Statement<'b>],
        changed_at: Option<ValidTime>,
    ) -> (Scope, Vec<Statement<'b>>) {
        let load = ValidTime(self.before.stamp(self.commit.tx()).date().0);
        let from = match (claimed.last(), rows.last()) {
            (None, _) if changed_at != Some(load) => ValidTime::MIN,
            (Some(last), Some(latest)) if changed_at.is_none() => {
                let has_left = self
                    .own
                    .iter()
                    .any(|one| one.is_withdrawal() && one.version.recorded_at().0 == last.end.0);
                let mut later = rows.iter().map(|row| row.span().start).filter(|start| *start > last.start);
                later.next().filter(|_| !has_left).unwrap_or(load.min(latest.span().end))
            }
            _ => changed_at.unwrap_or(load),
        };
        let from_then = |row: &Statement<'b>| {
            let mut row = row.over(row.span().intersect(Span::starting(from))?);
            row.version.marks.is_undated |= row.span().start == load;
            Some(row)
        };
        (Scope::starting(from), rows.iter().filter_map(from_then).collect())
    }

    /// A row with a source time of its own is a statement of that date, unless it has been made before. True if any is.
    fn state_own_dates(&mut self, rows: &[Statement<'b>], stamp: Stamp) -> Result<bool> {
        let dated = Vec::from_iter(rows.iter().filter(|row| !stamp.is_on(row)).copied());
        if dated.is_empty() {
            return Ok(false);
        }
        let (mut by_date, edit_count) = (self.own.clone(), self.edits.len());
        by_date.sort_by_key(|one| one.version.recorded_at());
        for rows in dated.chunk_by(|left, right| left.version.recorded_at() == right.version.recorded_at()) {
            let layer = Claimed::of(layer_at(&by_date, rows[0].version.recorded_at()));
            for (span, row) in Claimed::of(rows).0.within(Span::ALL) {
                if !self.differing(&layer, &row.over(span))?.is_empty() {
                    self.edits.push(row.over(span));
                }
            }
        }
        Ok(self.edits.len() > edit_count)
    }

    /// The layer that turns a claim into `rows` within `scope`. The rows must not overlap, and come earliest first.
    fn difference(
        &self,
        claimed: &Claimed<'b>,
        rows: &[Statement<'b>],
        scope: Scope,
        stamp: Stamp,
    ) -> Result<Vec<Statement<'b>>> {
        let (source, mut unsaid, mut changed) = (self.before.source, Gaps::new(Span::ALL), Vec::new());
        for row in rows {
            unsaid.take(row.span(), drop);
            let stated = stamp.on(*row, Origin::Source(source));
            changed.extend(self.differing(claimed, row)?.iter().map(|span| stated.over(span)));
        }
        let (now, mut layer) = (self.commit.now(), Vec::<Statement<'b>>::new());
        for part in claimed.within(scope) {
            unsaid.take(part.span(), |span| match layer.last_mut() {
                Some(last) if last.span().end == span.start => last.version.span.end = span.end,
                _ => {
                    let mut withdrawal = stamp.on(part.over(span), Origin::Withdrawal(source));
                    withdrawal.version.marks.is_undated = span.start == now;
                    layer.push(withdrawal);
                }
            });
        }
        // In a stage "now" moves on to the publishing, so a withdrawal that ends now goes on beneath what starts then.
        if let Some(withdrawal) = layer.iter_mut().find(|one| one.span().end == now)
            && let Some(row) = changed.iter().find(|row| row.span().start == now)
        {
            withdrawal.version.span.end = row.span().end;
        }
        layer.append(&mut changed);
        Ok(layer)
    }

    /// The parts of a row's span in which a claim is not what the row says.
    fn differing(&self, claimed: &Claimed<'b>, row: &Statement<'b>) -> Result<Gaps> {
        let mut differing = Gaps::new(row.span());
        for (span, part) in claimed.0.within(row.span()) {
            if self.says(&part.over(span), row)? {
                differing.take(span, drop);
            }
        }
        Ok(differing)
    }

    /// Edits a layer until it is `wanted`, and leaves alone what it has already. `rows` are all of its release's.
    fn replace_layer(
        &mut self,
        layer: &[Statement<'b>],
        wanted: &[Statement<'b>],
        rows: &[Statement<'b>],
        stamp: Stamp,
    ) -> Result<()> {
        let (mut unwanted, first_edit) = (Canvas::default(), self.edits.len());
        layer.iter().for_each(|old| unwanted.paint(old.span(), *old));
        for new in wanted {
            let mut missing = Gaps::new(new.span());
            for (span, old) in unwanted.within(new.span()) {
                if old.is_withdrawal() == new.is_withdrawal()
                    && (new.is_withdrawal() || self.says(&old.over(span), new)?)
                {
                    missing.take(span, drop);
                }
            }
            unwanted.erase(new.span());
            self.edits.extend(missing.iter().map(|span| new.over(span)));
        }
        self.edits.extend(unwanted.within(Span::ALL).map(|(span, old)| old.over(span).retraction()));
        self.echo_grown_rows(first_edit, rows, stamp);
        Ok(())
    }

    /// Were only the new part of a grown row written, reads would go on giving the old date as its start.
    fn echo_grown_rows(&mut self, first_edit: usize, rows: &[Statement<'b>], stamp: Stamp) {
        let changed = self.edits[first_edit..].iter().filter(|edit| !edit.is_withdrawal());
        let row_of = |edit: &Statement<'b>| {
            let row = rows[rows.partition_point(|row| row.span().end <= edit.span().start)];
            (row.span() != edit.span()).then(|| stamp.on(row, edit.version.origin))
        };
        let mut grown = Vec::from_iter(changed.filter_map(row_of));
        grown.dedup_by_key(|row| row.span());
        grown.iter_mut().for_each(|row| row.version.marks.is_echo = true);
        self.edits.append(&mut grown);
    }

    /// Makes each later release true again. `old` is the source's part of the stack as it was, and `claimed` its new
    /// claim at the date of `stamp`.
    fn restore_later_releases(
        &mut self,
        old: &[Statement<'b>],
        claimed: &mut Claimed<'b>,
        stamp: Stamp,
    ) -> Result<()> {
        let (earlier, mut above): (Vec<_>, Vec<_>) =
            old.iter().partition(|one| one.version.recorded_at() <= stamp.date());
        above.sort_by_key(|one: &Statement<'b>| one.version.recorded_at());
        let (mut was_claimed, mut above) = (Claimed::of(&earlier), &above[..]);
        // Where the two claims may differ.
        let mut doubt = Canvas::default();
        self.edits.iter().for_each(|edit| doubt.paint(edit.span(), ()));

        let (before, slot) = (self.before, self.commit.entity(self.handle).slot);
        for release in &before.placing.later {
            let (between, rest) =
                above.split_at(above.partition_point(|one| one.version.recorded_at() < release.date()));
            let layer = layer_at(rest, release.date());
            above = &rest[layer.len()..];
            was_claimed.add(between);
            was_claimed.add(layer);
            claimed
                .add(&Vec::from_iter(between.iter().filter(|one| !before.is_removed(&one.version)).copied()));

            let stamp = Stamp::of(release, self.commit.tx());
            let scope = match release.terms.kind {
                Kind::Extract if !release.terms.corrects => {
                    extract_scope(&was_claimed, layer, release.date())
                }
                _ => Scope::of(release.terms, release.date()),
            };
            if !doubt.touches(Span::starting(scope.from)) || before.is_silent(release, slot) {
                claimed.add(layer);
                continue;
            }
            let rows = Vec::from_iter(was_claimed.within(scope));
            let wanted = self.difference(claimed, &rows, scope, stamp)?;
            self.replace_layer(layer, &wanted, &rows, stamp)?;
            claimed.add(&wanted);
            doubt.erase(Span::starting(scope.from));
        }
        Ok(())
    }

    /// Whether a part of the claim says what a row does. A row is no news in its shape before a migration or after,
    /// and so must not cover what has been written since.
    fn says(&self, part: &Statement<'b>, row: &Statement<'b>) -> Result<bool> {
        let stored_row = row.given.is_none().then(|| self.body(row.version.number)).transpose()?;
        let row = Body::decode(row.given.or(stored_row.as_deref()).unwrap_or_default())?;
        if let Some(given) = part.given {
            return Ok(row.says_the_same(&Body::decode(given)?));
        }
        for version in
            std::iter::successors(Some(part.version), |version| self.restated_by(version, part.span()))
        {
            let stored = self.body(version.number)?;
            let stored = Body::decode(&stored)?;
            if row.says_the_same(&stored) {
                if stored_row.is_none() {
                    self.moves.borrow_mut().extend(Move::between(
                        self.commit.entity(self.handle).slot,
                        &stored,
                        &row,
                    )?);
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The version that this one repeats within `span`, if it is a restatement.
    fn restated_by(&self, version: &Version, span: Span) -> Option<Version> {
        let Marks { is_restatement: true, first_tx, .. } = version.marks else { return None };
        let is_original = |other: &&Version| {
            other.tx < version.tx
                && (other.origin, other.source_time) == (version.origin, version.source_time)
        };
        if first_tx.is_none() {
            // Format 1 restated parts of versions, and did not say which.
            return self.history.iter().filter(is_original).find(|other| other.span.overlaps(span)).copied();
        }
        // A part of the claim may be less than its version.
        let version = self.history.get(self.history.len().checked_sub(version.number as usize + 1)?)?;
        let key = |version: &Version| (version.span, version.first_tx());
        let alike = self.alike.get_or_init(|| {
            let mut alike = self.history.clone();
            alike.sort_by_key(key);
            alike
        });
        let from_first = &alike[alike.partition_point(|other| key(other) < key(version))..];
        from_first.iter().take_while(|other| key(other) == key(version)).find(is_original).copied()
    }

    fn body(&self, number: u64) -> Result<Value<'a>> {
        if self.own.len() as u64 <= BODIES_AT_ONCE {
            return self.commit.body(self.handle, number);
        }
        let mut fetched = self.fetched.borrow_mut();
        if !fetched.contains_key(&number) {
            let numbers = number..(number + BODIES_AT_ONCE).min(self.history.len() as u64);
            *fetched = numbers.clone().zip(self.commit.bodies(self.handle, numbers)?).collect();
        }
        Ok(fetched.get(&number).cloned().unwrap_or_default())
    }
}

/// Of statements in order of date.
fn layer_at<'s, 'b>(statements: &'s [Statement<'b>], date: SourceTime) -> &'s [Statement<'b>] {
    let from_then = &statements[statements.partition_point(|one| one.version.recorded_at() < date)..];
    &from_then[..from_then.partition_point(|one| one.version.recorded_at() == date)]
}

/// What a published extract spoke of: from its change on, or else from the last change before it.
fn extract_scope(claimed: &Claimed<'_>, layer: &[Statement<'_>], date: SourceTime) -> Scope {
    let standing = claimed.last().filter(|last| last.end.0 > date.0).map(|last| last.start);
    Scope::starting(layer.iter().map(|one| one.span().start).min().or(standing).unwrap_or(ValidTime(date.0)))
}
