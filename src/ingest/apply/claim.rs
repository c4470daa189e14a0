//! What one release means for one id.
//!
//! What a source says of an id is its *claim*. No table holds it: each version names the source that wrote it, so the
//! claim is what that source's statements in the id's [stack](crate::graph::stack) add up to. A release's rows are
//! compared with the claim as it stood before the release's date, and the difference becomes the release's layer. They
//! are not compared with what a query shows, so an unchanged row never overwrites another writer's value.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::before::{Before, Scope, Stamp};
use super::claimed::{Claimed, layer_at};
use super::extract::{Extract, hidden_date};
use super::grouping::key_of;
use super::row_dates::RowDate;
use super::start_record::StartRecord;
use crate::error::{Error, Result};
use crate::graph::stack::{self, Rewrite, Statement};
use crate::graph::{Body, Canvas, Commit, Draft, Gaps, Handle, Marks, Origin, Slot, Version};
use crate::ingest::finish::Change;
use crate::ingest::moves::Move;
use crate::ingest::release::{Intent, Kind, Release};
use crate::store::Value;
use crate::time::{SourceTime, Span, TxTime, ValidTime};

/// The bodies of a claim with more statements are fetched this many at a time.
const BODIES_AT_ONCE: u64 = 32;

/// What a release has to say of an id.
#[derive(Clone, Copy)]
pub enum Saying<'r, 'b> {
    /// These rows, of which the later win. With none, the id has left the file.
    Rows(&'r [Statement<'b>]),
    Nothing,
}

/// What is to be done about one id.
#[derive(Default)]
pub struct Revision<'b> {
    /// How its values differ from the release before.
    pub change: Option<Change>,
    pub rewrite: Rewrite<'b>,
    pub row_dates: Vec<RowDate>,
}

/// One source at work on one id.
pub struct Claim<'c, 'a, 'b> {
    pub(super) commit: &'c Commit<'a>,
    pub(super) handle: Handle,
    pub(super) before: &'c Before,
    pub(super) record: Rc<StartRecord>,
    /// For a link: its rows that a row with a later source time covers.
    pub(super) superseded: Vec<Statement<'b>>,
    /// For a link: what this release says, and each later one that was worked out again, by date.
    pub(super) said: HashMap<SourceTime, Claimed<'b>>,
    /// The id's published versions, newest first.
    pub(super) history: Vec<Version>,
    /// The same by span and first commit, once the original of a restatement has been looked for.
    alike: OnceCell<Vec<Version>>,
    stack: Vec<Statement<'b>>,
    /// The source's part of the stack.
    pub(super) own: Vec<Statement<'b>>,
    pub(super) edits: Vec<Statement<'b>>,
    pub(super) row_dates: Vec<RowDate>,
    fetched: RefCell<HashMap<u64, Value<'a>>>,
    /// From each stored version that one of the release's rows was found to equal.
    moves: RefCell<Vec<Move>>,
}

impl<'c, 'a, 'b> Claim<'c, 'a, 'b> {
    pub fn read(
        commit: &'c Commit<'a>,
        handle: Handle,
        before: &'c Before,
        record: Rc<StartRecord>,
    ) -> Result<Self> {
        let history = commit.published(handle)?;
        let stack = stack::standing(&history);
        let own =
            stack.iter().filter(|one| one.version.origin.source() == Some(before.source)).copied().collect();
        Ok(Self {
            commit,
            handle,
            before,
            record,
            superseded: Vec::new(),
            said: HashMap::default(),
            history,
            alike: OnceCell::new(),
            stack,
            own,
            edits: Vec::new(),
            row_dates: Vec::new(),
            fetched: RefCell::default(),
            moves: RefCell::default(),
        })
    }

    /// Refuses a full history whose first row looks like the latest row of an extract. Taken for a correction, it
    /// would wipe out the time before it.
    pub fn check_first_start(&self, rows: &[Statement<'b>], draft: &Draft) -> Result<()> {
        let first_row = Claimed::of(rows).parts.after(ValidTime::MIN).next();
        let claim = Claimed::of(&self.own);
        let first_claimed = claim.parts.after(ValidTime::MIN).next();
        let (Some((new, row)), Some((old, claimed))) = (first_row, first_claimed) else { return Ok(()) };
        let is_plain = |one: &Statement<'_>| !one.version.marks.is_undated;
        if old.start >= new.start
            || !is_plain(&claimed)
            || !rows.iter().all(|row| is_plain(row) && row.version.source_time.is_none())
        {
            return Ok(());
        }
        let mut wiped = claim.all().take_while(|part| part.span().start < new.start);
        if wiped.try_fold(true, |is_same, part| Ok::<_, Error>(is_same && self.says(&part, &row)?))? {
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

    /// Works out what to write. Adds to `moves` where the rows lie that need no new version.
    pub fn revise(mut self, saying: Saying<'_, 'b>, moves: &mut Vec<Move>) -> Result<Revision<'b>> {
        let (before, stamp) = (self.before, self.before.stamp(self.commit.tx()));
        if let (Saying::Rows([row]), None) = (saying, self.record.changed_at)
            && self.record.statements.is_empty()
            && self.plainly_repeats(row, stamp)?
        {
            moves.append(self.moves.get_mut());
            return Ok(Revision { change: Some(Change::Unchanged), ..Revision::default() });
        }
        self.retract(|version| before.is_deleted(version));
        let needs_old = !(before.is_newest() && self.record.statements.is_empty());
        let old = if needs_old { self.own.clone() } else { Vec::new() };
        let replaced = before.placing.replaced.map(|_| {
            let mut replaced = self.beneath(stamp);
            replaced.add(&self.layer(stamp));
            replaced
        });
        self.take_back()?;

        let (change, wanted) = match saying {
            Saying::Rows(rows) => self.state(rows, replaced.as_ref(), stamp)?,
            Saying::Nothing => {
                self.replace_layer(&self.layer(stamp), &[], &[], stamp)?;
                let replaced = replaced.filter(|_| !self.edits.is_empty());
                (replaced.map(|replaced| self.undoing(&replaced, stamp)).transpose()?.flatten(), Vec::new())
            }
        };
        // What the later releases are compared with is no row of this one.
        moves.append(self.moves.get_mut());
        if self.has_unsettled_later_releases() {
            self.restore_later_releases(&old, &wanted, stamp)?;
        }
        self.follow_record(&old, saying, stamp)?;
        let edits = std::mem::take(&mut self.edits);
        Ok(Revision { change, rewrite: self.plan(edits), row_dates: self.row_dates })
    }

    pub(super) fn slot(&self) -> Slot {
        self.commit.entity(self.handle).slot
    }

    /// Another release's row may have this one's date as its own source time.
    fn layer(&self, stamp: Stamp) -> Vec<Statement<'b>> {
        self.own
            .iter()
            .filter(|one| stamp.is_on(one) && !self.before.is_own_dated(&one.version))
            .copied()
            .collect()
    }

    /// Only format 1 and source times ahead of the clock put anything of the source's above its newest release.
    fn is_beneath(&self, one: &Statement<'_>, stamp: Stamp) -> bool {
        if self.before.is_newest() {
            return !stamp.is_on(one);
        }
        // A later release's row may have an earlier source time, but was not there to be compared with.
        let is_later = |release: &Release| release.date() > stamp.date();
        let release = self.before.releases_from(one.version.first_tx()).first();
        one.version.recorded_at() < stamp.date()
            && !(self.before.is_own_dated(&one.version) && release.is_some_and(is_later))
    }

    /// The claim that the release is compared with.
    fn beneath(&self, stamp: Stamp) -> Claimed<'b> {
        Claimed::of(self.own.iter().filter(|one| self.is_beneath(one, stamp)))
    }

    /// Makes the release's layer say `rows`. Gives how they differ from the claim that is `replaced`, or else from the
    /// one beneath, and the layer.
    fn state(
        &mut self,
        rows: &[Statement<'b>],
        replaced: Option<&Claimed<'b>>,
        stamp: Stamp,
    ) -> Result<(Option<Change>, Vec<Statement<'b>>)> {
        let (terms, layer, mut beneath) = (self.before.placing.terms, self.layer(stamp), self.beneath(stamp));
        let is_extract = terms.kind == Kind::Extract && !terms.corrects;
        let (scope, cut) = if is_extract {
            // The past stays as it is, but its rows may have moved.
            Claimed::of(rows).all().try_for_each(|row| self.differing(&beneath, &row).map(drop))?;
            let earlier_date = self.before.row_dates.earlier(self.slot());
            Extract {
                load: ValidTime(stamp.date().0),
                earlier_date,
                record_changed_at: self.record.changed_at,
            }
            .cut(&beneath, rows)
        } else {
            (self.before.scope(stamp), rows.to_vec())
        };
        let tops = Vec::from_iter(Claimed::of(&cut).all());
        let mut with_own_dates = None;
        if self.state_own_dates(&cut, stamp)? {
            let stated = self.edits.iter().filter(|edit| edit.given.is_some());
            let mut all =
                Vec::from_iter(self.own.iter().filter(|one| self.is_beneath(one, stamp)).chain(stated));
            all.sort_by_key(|one| one.rank);
            with_own_dates = Some(Claimed::of(all));
        }
        let wanted = self.difference(with_own_dates.as_ref().unwrap_or(&beneath), &tops, scope, stamp)?;
        let baseline = replaced.unwrap_or(&beneath);
        let differs = match (replaced, with_own_dates) {
            (None, None) => !wanted.is_empty(),
            (None, Some(_)) => {
                // This is only for the count: a stored row with another date is not one that the file repeats.
                let moves = self.moves.take();
                let difference = self.difference(baseline, &tops, scope, stamp)?;
                self.moves.replace(moves);
                !difference.is_empty()
            }
            (Some(_), _) => !self.difference(baseline, &tops, scope, stamp)?.is_empty(),
        };
        let change = match (differs, rows.is_empty()) {
            (false, true) => None,
            (false, false) => Some(Change::Unchanged),
            (true, true) => Some(Change::Withdrawn),
            (true, false) if baseline.within(scope).next().is_none() => Some(Change::Added),
            (true, false) => Some(Change::Changed),
        };
        self.replace_layer(&layer, &wanted, &tops, stamp)?;
        if is_extract && !self.record.is_own {
            beneath.add(&wanted);
            let (slot, date) = (self.slot(), hidden_date(&beneath, rows));
            self.row_dates.extend(date.is_some().then_some(RowDate { version: None, slot, date }));
        }
        Ok((change, wanted))
    }

    /// How the id changes at the date of a release whose word is taken back.
    fn undoing(&self, replaced: &Claimed<'b>, stamp: Stamp) -> Result<Option<Change>> {
        let scope = match self.before.placing.terms.kind {
            Kind::Extract => Scope::starting(ValidTime(stamp.date().0)),
            _ => self.before.scope(stamp),
        };
        let left = Vec::from_iter(self.beneath(stamp).within(scope));
        Ok(match (replaced.within(scope).next(), left.is_empty()) {
            (None, false) => Some(Change::Added),
            (Some(_), true) => Some(Change::Withdrawn),
            (None, true) => (self.before.placing.intent == Intent::Removal).then_some(Change::Changed),
            (Some(_), false) => {
                (!self.difference(replaced, &left, scope, stamp)?.is_empty()).then_some(Change::Changed)
            }
        })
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
            let is_row = !edit.is_withdrawal() && !edit.version.marks.is_echo;
            edit.overrides = (is_row && edit.version.marks.first_tx == stamp.first_tx).then_some(TxTime::MAX);
        }
        // A later release's row that is no news any more has still overridden what it did.
        for edit in edits.iter_mut().filter(|edit| edit.version.marks.is_retraction) {
            let is_void = self.before.is_deleted(&edit.version) || self.before.is_taken_back(&edit.version);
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

    pub(super) fn retract(&mut self, is_void: impl Fn(&Version) -> bool) {
        self.edits.extend(self.own.extract_if(.., |one| is_void(&one.version)).map(Statement::retraction));
    }

    /// A row with a source time of its own is a statement of that date, unless it has been made before. True if any is.
    fn state_own_dates(&mut self, rows: &[Statement<'b>], stamp: Stamp) -> Result<bool> {
        let rows = rows.iter().chain(&self.superseded);
        let mut dated = Vec::from_iter(rows.filter(|row| !stamp.is_on(row)).copied());
        if dated.is_empty() {
            return Ok(false);
        }
        dated.sort_by_key(|one| one.version.recorded_at());
        let (mut by_date, edit_count) = (self.own.clone(), self.edits.len());
        by_date.sort_by_key(|one| one.version.recorded_at());
        for rows in dated.chunk_by(|left, right| left.version.recorded_at() == right.version.recorded_at()) {
            let layer = Claimed::of(layer_at(&by_date, rows[0].version.recorded_at()));
            for row in Claimed::of(rows).all() {
                // Were a row to count as repeating a longer one, all of that would outlast its own release.
                let has_other_span = layer.parts.within(row.span()).any(|(_, one)| one.span() != row.span());
                if has_other_span || !self.differing(&layer, &row)?.is_empty() {
                    self.edits.push(row);
                }
            }
        }
        Ok(self.edits.len() > edit_count)
    }

    /// The layer that turns a claim into `rows` within `scope`. The rows must not overlap, and come earliest first.
    pub(super) fn difference(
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
        for part in self.spoken_of(claimed, scope, stamp) {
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

    /// The parts of a claim that a release speaks of, earliest first. A link is spared only along with its record.
    pub(super) fn spoken_of(&self, claimed: &Claimed<'b>, scope: Scope, stamp: Stamp) -> Vec<Statement<'b>> {
        let (mut parts, mut undated) = (Vec::new(), None);
        for (span, part) in claimed.parts.within(Span::starting(scope.from)) {
            let spared = Span { start: span.start, end: span.end.min(scope.over(&part.version).start) };
            if spared.start >= spared.end {
                parts.push(part.over(span));
                continue;
            }
            let undated = undated.get_or_insert_with(|| self.record.undated_at(stamp.date()));
            let mut spoken = Gaps::new(span);
            undated.within(spared).for_each(|(span, ())| spoken.take(span, drop));
            parts.extend(spoken.iter().map(|span| part.over(span)));
        }
        parts
    }

    /// The parts of a row's span in which a claim is not what the row says.
    fn differing(&self, claimed: &Claimed<'b>, row: &Statement<'b>) -> Result<Gaps> {
        let mut differing = Gaps::new(row.span());
        for (span, part) in claimed.parts.within(row.span()) {
            if self.says(&part.over(span), row)? {
                differing.take(span, drop);
            }
        }
        Ok(differing)
    }

    /// Edits a layer until it is `wanted`, and leaves alone what it has already. `rows` are all of its release's.
    pub(super) fn replace_layer(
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

    /// Whether a part of the claim says what a row does. A row is no news in its shape before a migration or after,
    /// and so must not cover what has been written since.
    fn says(&self, part: &Statement<'b>, row: &Statement<'b>) -> Result<bool> {
        let stored_row = row.given.is_none().then(|| self.body(row.version.number)).transpose()?;
        // A row with an earlier source time of its own is another statement, and must not keep this one standing.
        let is_earlier = !self.before.stamp(self.commit.tx()).is_on(row)
            && part.version.source_time.is_some_and(|stored| row.version.recorded_at() < stored);
        let row = Body::decode(row.given.or(stored_row.as_deref()).unwrap_or_default())?;
        if let Some(given) = part.given {
            return Ok(row.says_the_same(&Body::decode(given)?));
        }
        let mut restored = None;
        for version in
            std::iter::successors(Some(part.version), |version| self.restated_by(version, part.span()))
        {
            let stored = self.body(version.number)?;
            // The shapes that a revert has undone are news again.
            if restored.as_ref().is_some_and(|restored| *restored != stored) {
                continue;
            }
            restored = version.marks.is_restored.then(|| stored.clone());
            let stored = Body::decode(&stored)?;
            if row.says_the_same(&stored) {
                if stored_row.is_none() && !is_earlier {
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

    pub(super) fn body(&self, number: u64) -> Result<Value<'a>> {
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
