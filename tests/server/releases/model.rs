//! What releases and direct writes mean, in the plainest way: one key and one moment at a time.
//!
//! Every answer is worked out afresh from the releases that stand, taken in order of date. So the order of arrival
//! cannot matter. It does only for corrections, which are direct writes with no source time: one stays on top until a
//! source's newest release changes that row.

use std::collections::BTreeMap;
use std::ops::Range;

/// One of the [`YEARS`], or of the [`STEPS`] of a run, which come after them.
pub type Time = u32;
pub const YEARS: Range<Time> = 2000..2012;
pub const STEPS: Range<Time> = 3000..3024;
pub const KEYS: Range<u32> = 0..4;
/// The third writer, after two sources.
const APPLICATION: usize = 2;

fn times() -> impl DoubleEndedIterator<Item = Time> {
    YEARS.chain(STEPS)
}

#[derive(Clone, Debug)]
pub struct Row {
    pub key: u32,
    /// `None` for a delete.
    pub value: Option<u32>,
    pub span: Range<Time>,
    /// Its own source time.
    pub date: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct Release {
    pub source: usize,
    /// The step that loads it, if it gives none.
    pub date: Time,
    /// The first time that it speaks of. An extract has one for each key.
    pub floor: Option<Time>,
    pub is_partial: bool,
    pub rows: Vec<Row>,
    /// The keys whose rows cannot be used.
    pub set_aside: Vec<u32>,
}

/// What one source has said of one key, at each valid time and by date.
#[derive(Default)]
struct Said {
    values: BTreeMap<Time, BTreeMap<Time, Option<u32>>>,
    /// The date of its row in the last full extract, or any later one in the partial ones since.
    row_date: Option<Time>,
}

impl Said {
    /// The value, and the date of the statement.
    fn claim(&self, time: Time) -> Option<(u32, Time)> {
        let (date, value) = self.values.get(&time)?.last_key_value()?;
        Some(((*value)?, *date))
    }

    fn add(&mut self, release: &Release, key: u32) {
        let rows = Vec::from_iter(release.rows.iter().filter(|row| row.key == key));
        if release.set_aside.contains(&key) || release.is_partial && rows.is_empty() {
            return;
        }
        let floor = release.floor.unwrap_or_else(|| self.floor_of_extract(release, rows.first().copied()));
        for time in times().filter(|time| *time >= floor) {
            let rows = || rows.iter().filter(|row| row.span.contains(&time));
            self.values
                .entry(time)
                .or_default()
                .extend(rows().filter_map(|row| Some((row.date?, row.value))));
            let value = rows().max_by_key(|row| (row.date, row.span.start)).and_then(|row| row.value);
            if value != self.claim(time).map(|(value, _)| value) {
                self.values.entry(time).or_default().insert(release.date, value);
            }
        }
    }

    fn floor_of_extract(&mut self, release: &Release, row: Option<&Row>) -> Time {
        let (date, earlier_date) = (row.map(|row| row.span.start), self.row_date);
        self.row_date = date.max(earlier_date.filter(|_| release.is_partial));
        if times().all(|time| self.claim(time).is_none()) {
            return 0;
        }
        let Some(last) = self.claim(STEPS.end - 1) else { return release.date };
        let last_change = times().rev().take_while(|time| self.claim(*time) == Some(last)).last();
        date.filter(|_| date > last_change.max(earlier_date)).unwrap_or(release.date)
    }
}

/// A correction of one key at one valid time.
#[derive(Clone, Copy, Debug)]
struct Correction {
    at: (u32, Time),
    value: Option<u32>,
    made: Time,
    /// The date of the statement that lies directly on it, or `Time::MAX`.
    under: Time,
}

/// A writer's change of mind. A source's `None` ends its claim, and the application's is a delete.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Statement {
    date: Time,
    writer: usize,
    value: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    releases: Vec<Release>,
    dated_writes: Vec<Row>,
    /// What those two come to, by key and valid time, earliest first.
    statements: BTreeMap<(u32, Time), Vec<Statement>>,
    corrections: Vec<Correction>,
}

/// The latest of the claims that stand.
fn winner(statements: &[Statement]) -> Option<Statement> {
    let claims = (0..=APPLICATION).filter_map(|writer| statements.iter().rfind(|one| one.writer == writer));
    claims.filter(|one| one.value.is_some() || one.writer == APPLICATION).max_by_key(|one| one.date).copied()
}

impl Model {
    fn work_out(&mut self) {
        self.releases.sort_by_key(|release| release.date);
        for key in KEYS {
            let mut said: [Said; APPLICATION] = Default::default();
            self.releases.iter().for_each(|release| said[release.source].add(release, key));
            for time in times() {
                let mut statements = Vec::new();
                for (writer, said) in said.iter().enumerate() {
                    let values = said.values.get(&time).into_iter().flatten();
                    statements.extend(values.map(|(&date, &value)| Statement { date, writer, value }));
                }
                let written =
                    self.dated_writes.iter().filter(|row| row.key == key && row.span.contains(&time));
                statements.extend(written.map(|row| Statement {
                    date: row.date.unwrap(),
                    writer: APPLICATION,
                    value: row.value,
                }));
                statements.sort_by_key(|one| one.date);
                self.statements.insert((key, time), statements);
            }
        }
    }

    fn statements(&self, at: (u32, Time)) -> &[Statement] {
        self.statements.get(&at).map_or(&[], Vec::as_slice)
    }

    fn known(&self, at: (u32, Time), source_time: Time) -> &[Statement] {
        let statements = self.statements(at);
        &statements[..statements.partition_point(|one| one.date <= source_time)]
    }

    pub fn answer(&self, at: (u32, Time), source_time: Time) -> Option<u32> {
        let correction = self.corrections.iter().rfind(|one| one.at == at && one.made <= source_time);
        match (correction, winner(self.known(at, source_time))) {
            (Some(correction), winner) if winner.is_none_or(|winner| winner.date < correction.under) => {
                correction.value
            }
            (_, winner) => winner?.value,
        }
    }

    /// Each source links a key to the value that it claims for it, whatever others have written over that.
    pub fn links(&self, at: (u32, Time), source_time: Time) -> impl Iterator<Item = u32> {
        let known = self.known(at, source_time);
        (0..APPLICATION).filter_map(|source| known.iter().rfind(|one| one.writer == source)?.value)
    }

    pub fn write(&mut self, row: Row, made: Time) {
        match row.date {
            Some(_) => self.dated_writes.push(row),
            None => self.corrections.extend(
                times().filter(|time| row.span.contains(time)).map(|time| Correction {
                    at: (row.key, time),
                    value: row.value,
                    made,
                    under: Time::MAX,
                }),
            ),
        }
        self.work_out();
        self.settle();
    }

    pub fn load(&mut self, release: Release) {
        let Release { source, date, .. } = release;
        let is_newest = self.releases.iter().all(|other| other.source != source || other.date <= date);
        let before = self.clone();
        // A release with the same date is replaced, but for the keys that keep what they had.
        for replaced in self.releases.iter_mut().filter(|other| other.date == date) {
            replaced.set_aside.extend(KEYS.filter(|key| !release.set_aside.contains(key)));
        }
        self.releases.push(release);
        self.work_out();
        self.hand_on(&before, date);
        for index in (0..self.corrections.len()).filter(|_| is_newest) {
            let Correction { at, under, .. } = self.corrections[index];
            let beneath = self.statements(at).iter().rfind(|one| one.date < under);
            if let Some(news) =
                beneath.filter(|one| one.value.is_some() && !before.statements(at).contains(one))
            {
                self.corrections[index].under = news.date;
            }
        }
        self.settle();
    }

    pub fn remove(&mut self, date: Time) {
        let before = self.clone();
        self.releases.retain(|release| release.date != date);
        self.work_out();
        self.hand_on(&before, date);
        self.settle();
    }

    /// Forgets the write that was made at a step.
    pub fn unwrite(&mut self, made: Time) {
        self.dated_writes.retain(|row| row.value != Some(made));
        self.corrections.retain(|correction| correction.made != made);
        self.work_out();
        self.settle();
    }

    /// A row that a change at `date` has made old news hands what it overrode to the row that it now repeats.
    fn hand_on(&mut self, before: &Self, date: Time) {
        for index in 0..self.corrections.len() {
            let Correction { at, mut under, .. } = self.corrections[index];
            let (old, new, was_under) = (before.statements(at), self.statements(at), under);
            let later_rows =
                old.iter().filter(|one| one.date > date && one.date >= was_under && one.value.is_some());
            for row in later_rows.filter(|row| new.iter().all(|one| one.date != row.date)) {
                let heir = new.iter().rfind(|one| one.writer == row.writer && one.date < row.date);
                under = heir.filter(|heir| heir.value.is_some()).map_or(under, |heir| under.min(heir.date));
            }
            self.corrections[index].under = under;
        }
    }

    /// Puts each correction beneath the next statement. One that a withdrawal uncovers moves up past that.
    fn settle(&mut self) {
        let (mut settled, mut is_moving) = (self.corrections.clone(), true);
        while std::mem::take(&mut is_moving) {
            for index in 0..settled.len() {
                let Correction { at, under, .. } = settled[index];
                let statements = self.statements(at);
                let uncovers = |height: &usize| {
                    let Statement { date, writer, value } = statements[*height];
                    let mut later = settled[index + 1..].iter().filter(|other| other.at == at);
                    (date >= under && writer != APPLICATION && value.is_none())
                        && winner(&statements[..=*height]).is_none_or(|winner| winner.date < under)
                        && later.all(|other| other.under > date)
                };
                let from =
                    (0..statements.len()).find(uncovers).map_or(under, |height| statements[height].date + 1);
                let next = statements.iter().find(|one| one.date >= from);
                settled[index].under = next.map_or(Time::MAX, |one| one.date);
                is_moving |= settled[index].under != under;
            }
        }
        self.corrections = settled;
    }
}
