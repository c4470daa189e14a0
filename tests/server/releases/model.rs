//! What releases and direct writes mean, in the plainest way: one key and one year at a time.
//!
//! Every answer is worked out afresh from the releases that stand, taken in order of date. So the order of arrival
//! cannot matter. It does only for corrections, which are direct writes with no source time: one stays on top until a
//! source's newest release changes that row.

use std::ops::Range;

pub type Year = u32;
pub const YEARS: Range<Year> = 2000..2012;
pub const KEYS: Range<u32> = 0..4;
/// The third writer, after two sources.
const APPLICATION: usize = 2;

#[derive(Clone, Debug)]
pub struct Row {
    pub key: u32,
    /// `None` for a delete.
    pub value: Option<u32>,
    pub years: Range<Year>,
}

#[derive(Clone, Debug)]
pub struct Release {
    pub source: usize,
    pub date: Year,
    /// The first year that it speaks of.
    pub floor: Year,
    pub is_partial: bool,
    pub rows: Vec<Row>,
}

impl Release {
    /// `None` if it is silent, and `Some(None)` if it says that there is nothing.
    fn says(&self, key: u32, year: Year) -> Option<Option<u32>> {
        let rows = || self.rows.iter().filter(|row| row.key == key);
        let latest = rows().filter(|row| row.years.contains(&year)).max_by_key(|row| row.years.start);
        (year >= self.floor && (!self.is_partial || rows().next().is_some())).then(|| latest?.value)
    }
}

/// A correction of one key in one year.
#[derive(Clone, Copy, Debug)]
struct Correction {
    at: (u32, Year),
    value: Option<u32>,
    /// The date of the statement that lies directly on it, or `Year::MAX`.
    under: Year,
}

/// A writer's change of mind. A source's `None` ends its claim, and the application's is a delete.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Statement {
    date: Year,
    writer: usize,
    value: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub releases: Vec<Release>,
    dated_writes: Vec<(Year, Row)>,
    corrections: Vec<Correction>,
}

/// The latest of the claims that stand.
fn winner(statements: &[Statement]) -> Option<Statement> {
    let claims = (0..=APPLICATION).filter_map(|writer| statements.iter().rfind(|one| one.writer == writer));
    claims.filter(|one| one.value.is_some() || one.writer == APPLICATION).max_by_key(|one| one.date).copied()
}

impl Model {
    /// Earliest first.
    fn statements(&self, (key, year): (u32, Year)) -> Vec<Statement> {
        let (mut statements, mut claims) = (Vec::new(), [None; APPLICATION]);
        for date in YEARS {
            for release in self.releases.iter().filter(|release| release.date == date) {
                let Some(value) = release.says(key, year) else { continue };
                if std::mem::replace(&mut claims[release.source], value) != value {
                    statements.push(Statement { date, writer: release.source, value });
                }
            }
            let written = self.dated_writes.iter().filter(|(when, row)| (*when, row.key) == (date, key));
            let written = written.filter(|(_, row)| row.years.contains(&year));
            statements.extend(written.map(|(_, row)| Statement {
                date,
                writer: APPLICATION,
                value: row.value,
            }));
        }
        statements
    }

    /// With no source time, all is known. Corrections are made later than any year.
    pub fn answer(&self, key: u32, year: Year, source_time: Option<Year>) -> Option<u32> {
        let mut statements = self.statements((key, year));
        statements.retain(|one| source_time.is_none_or(|known| one.date <= known));
        let correction = self.corrections.iter().rfind(|one| one.at == (key, year) && source_time.is_none());
        match (correction, winner(&statements)) {
            (Some(correction), winner) if winner.is_none_or(|winner| winner.date < correction.under) => {
                correction.value
            }
            (_, winner) => winner?.value,
        }
    }

    pub fn write(&mut self, row: Row, date: Option<Year>) {
        match date {
            Some(date) => self.dated_writes.push((date, row)),
            None => self.corrections.extend(
                YEARS.filter(|year| row.years.contains(year)).map(|year| Correction {
                    at: (row.key, year),
                    value: row.value,
                    under: Year::MAX,
                }),
            ),
        }
        self.settle();
    }

    pub fn load(&mut self, release: Release) {
        let Release { source, date, .. } = release;
        let is_newest = self.releases.iter().all(|other| other.source != source || other.date <= date);
        let before = self.clone();
        self.releases.retain(|other| other.date != date);
        self.releases.push(release);
        self.hand_on(&before, date);
        for index in (0..self.corrections.len()).filter(|_| is_newest) {
            let Correction { at, under, .. } = self.corrections[index];
            let beneath = self.statements(at).into_iter().rfind(|one| one.date < under);
            let is_news = |one: &Statement| {
                one.date == date && one.value.is_some() && !before.statements(at).contains(one)
            };
            if beneath.is_some_and(|one| is_news(&one)) {
                self.corrections[index].under = date;
            }
        }
        self.settle();
    }

    pub fn remove(&mut self, date: Year) {
        let before = self.clone();
        self.releases.retain(|release| release.date != date);
        self.hand_on(&before, date);
        self.settle();
    }

    /// A row that a change at `date` has made old news hands what it overrode to the row that it now repeats.
    fn hand_on(&mut self, before: &Self, date: Year) {
        for index in 0..self.corrections.len() {
            let Correction { at, under, .. } = self.corrections[index];
            let (old, new) = (before.statements(at), self.statements(at));
            let later_rows =
                old.iter().filter(|one| one.date > date && one.date >= under && one.value.is_some());
            for row in later_rows.filter(|row| !new.contains(row)) {
                let heir = new.iter().rfind(|one| one.writer == row.writer && one.date < row.date).unwrap();
                self.corrections[index].under = under.min(heir.date);
            }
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
                settled[index].under = next.map_or(Year::MAX, |one| one.date);
                is_moving |= settled[index].under != under;
            }
        }
        self.corrections = settled;
    }
}
