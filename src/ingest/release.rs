//! Releases: what an uploaded file means, and where it stands among the others of its source.
//!
//! A published file is a *release*. Its [`Terms`] say what kind of file it is and when it became known. They are read
//! from the upload's options by the server, so they hold for every format, whatever the worker knows of dates.
//!
//! Releases are ordered by date, and not by arrival. One with no date is dated at its commit. A release *stands* until
//! another with the same date replaces it, it is removed, or its source is deleted.

use serde_json::{Map, Value};
use telha_contracts::Reason;

use super::formats::Format;
use super::moves::Table;
use crate::error::{Error, Result, quoted};
use crate::graph::Coordinate;
use crate::time::{self, SourceTime, TxTime, ValidTime};

/// Which valid times a file speaks of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// The whole state from the release's date on.
    Snapshot,
    /// The whole state from this time on.
    From(ValidTime),
    /// All time, in rows with spans of their own. A row with no start is as in a snapshot. With a date, this is a
    /// revised series.
    #[default]
    History,
    /// The latest state of each record, with the time at which it last changed.
    Extract,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub kind: Kind,
    /// When it became known, if the upload says.
    pub date: Option<SourceTime>,
    /// The upload says that it became known as it was loaded.
    pub is_as_of_now: bool,
    /// The end of the rows that have none.
    pub valid_to: Option<ValidTime>,
    /// An id that it lacks keeps what it had.
    pub is_partial: bool,
    /// The earlier releases had their dates wrong, so this one speaks of all time.
    pub corrects: bool,
    /// An outside worker reads it, and may find dates in the file without being told where.
    pub has_outside_worker: bool,
    /// It is a table whose rows have links, and source times of their own.
    pub has_dated_links: bool,
}

/// The value of an option that gives a time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Given {
    Nothing,
    Now,
    Constant(i64),
    Column,
}

impl Given {
    fn of(options: &Map<String, Value>, key: &str) -> Self {
        match options.get(key) {
            None | Some(Value::Null) => Self::Nothing,
            Some(Value::String(text)) if key == "asOf" && text.eq_ignore_ascii_case("now") => Self::Now,
            Some(value) => time::parse_json(value).map_or(Self::Column, Self::Constant),
        }
    }

    fn constant(self) -> Option<i64> {
        if let Self::Constant(micros) = self { Some(micros) } else { None }
    }
}

impl Terms {
    /// For options that are stored, and so may be older than [`check`](Self::check).
    pub fn read(format: &str, options_json: &[u8]) -> Self {
        let options = serde_json::from_slice(options_json).unwrap_or_default();
        let [as_of, source_time, valid_from, valid_to] =
            ["asOf", "sourceTime", "validFrom", "validTo"].map(|key| Given::of(&options, key));
        let has_outside_worker = Format::named(format).is_none();
        let kind = match valid_from {
            Given::Constant(start) => Kind::From(ValidTime(start)),
            Given::Nothing if as_of == Given::Column => Kind::Extract,
            Given::Nothing if !has_outside_worker => Kind::Snapshot,
            _ => Kind::History,
        };
        let is_set = |key| options.get(key) == Some(&Value::Bool(true));
        Self {
            kind,
            date: as_of.constant().or(source_time.constant()).map(SourceTime),
            is_as_of_now: as_of == Given::Now,
            valid_to: valid_to.constant().map(ValidTime),
            is_partial: is_set("partial"),
            corrects: is_set("corrects"),
            has_outside_worker,
            has_dated_links: source_time == Given::Column
                && !has_outside_worker
                && options
                    .get("links")
                    .is_some_and(|links| !links.is_null() && *links != Value::Array(Vec::new())),
        }
    }

    /// Refuses the options of an upload if they contradict each other, or date it in the future.
    pub fn check(format: &str, options_json: &[u8], now_micros: i64) -> Result<()> {
        let options: Map<String, Value> = serde_json::from_slice(options_json).unwrap_or_default();
        let refuse = |key, message: &str| Error::input(message).under(key).at_root();
        for key in ["partial", "corrects"] {
            if options.get(key).is_some_and(|value| !value.is_boolean() && !value.is_null()) {
                return Err(refuse(key, "expected true or false"));
            }
        }
        let is_given = |key| Given::of(&options, key) != Given::Nothing;
        if is_given("asOf") && is_given("sourceTime") {
            return Err(refuse("asOf", "--as-of and --source-time both say when the file became known")
                .guidance("Give one of them. With --source-time, --valid-from says when the rows hold."));
        }
        if Given::of(&options, "asOf") == Given::Column {
            let Some(column) = options["asOf"].as_str() else {
                return Err(refuse("asOf", "expected a date, a column's name or \"now\""));
            };
            // A worker that knows nothing of columns would not notice a mistyped date.
            if column.get(..5).is_some_and(|start| start.trim_start_matches(char::is_numeric) == "-") {
                return time::parse_text(column).map(drop).map_err(|error| error.under("asOf").at_root());
            }
            if is_given("validFrom") {
                let message = format!("with --valid-from, --as-of takes a date, and not {}", quoted(column));
                return Err(refuse("asOf", &message));
            }
        }
        Self::read(format, options_json).date.map_or(Ok(()), |date| date.check_not_ahead(now_micros))
    }

    /// The first valid time that a release with these terms speaks of, if it is dated `date`.
    pub fn floor(&self, date: SourceTime) -> ValidTime {
        match self.kind {
            Kind::Snapshot if !self.corrects => ValidTime(date.0),
            Kind::From(start) if !self.corrects => start,
            _ => ValidTime::MIN,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// Its number among the source's versions.
    pub version: u64,
    pub terms: Terms,
    /// When it was published.
    pub tx: TxTime,
    /// When it ceased to stand, and the version that did that.
    pub ended: Option<(TxTime, u64)>,
    /// Where it has the rows that it left unchanged.
    pub moves: Option<Table>,
}

impl Release {
    pub fn date(&self) -> SourceTime {
        self.terms.date.unwrap_or(SourceTime(self.tx.0))
    }

    pub fn floor(&self) -> ValidTime {
        self.terms.floor(self.date())
    }
}

/// All that a source has published.
#[derive(Clone, Debug, Default)]
pub struct Releases {
    /// By date, and then by arrival.
    pub all: Vec<Release>,
    /// When the whole source was last deleted.
    pub deleted_at: Option<TxTime>,
    /// The versions that no longer count at all, each with the one that reverted it.
    pub reverted: Vec<(u64, u64)>,
}

impl Releases {
    /// The methods that build the list are called in the order of publishing.
    pub(super) fn add(&mut self, new: Release) {
        let position = self.all.partition_point(|old| old.date() <= new.date());
        let same_date = self.all[..position].iter_mut().rev().take_while(|old| old.date() == new.date());
        for old in same_date.filter(|_| new.terms.date.is_some()) {
            old.ended.get_or_insert((new.tx, new.version));
        }
        self.all.insert(position, new);
    }

    /// Ends one release, or all of them.
    pub(super) fn end(&mut self, removed: Option<u64>, tx: TxTime, by: u64) {
        for old in self.all.iter_mut().filter(|old| removed.is_none_or(|version| version == old.version)) {
            old.ended.get_or_insert((tx, by));
        }
        self.deleted_at = if removed.is_none() { Some(tx) } else { self.deleted_at };
    }

    /// Oldest first.
    pub fn standing(&self) -> impl DoubleEndedIterator<Item = &Release> {
        self.all.iter().filter(|release| release.ended.is_none())
    }

    /// The last one that stands and is dated before `date`.
    pub fn preceding(&self, date: SourceTime) -> Option<&Release> {
        self.standing().rfind(|release| release.date() < date)
    }

    /// The version whose word counts at these times: the newest then known that speaks of the valid time.
    pub fn live_at(&self, Coordinate { valid, known }: Coordinate) -> Option<u64> {
        let dated_by_then = &self.all[..self.all.partition_point(|release| release.date() <= known.source)];
        let stood = |one: &&Release| one.tx <= known.tx && one.ended.is_none_or(|(tx, _)| tx > known.tx);
        dated_by_then.iter().filter(stood).rfind(|one| one.floor() <= valid).map(|one| one.version)
    }

    pub fn get_standing(&self, version: u64) -> Result<Release> {
        let refuse = |why: String| Err(Error::new(Reason::StateConflict, format!("version {version} {why}")));
        match self.all.iter().find(|release| release.version == version) {
            Some(Release { ended: Some((_, by)), .. }) => {
                refuse(format!("has been replaced or removed already, by version {by}"))
            }
            Some(release) => Ok(*release),
            None => refuse(
                "is no release: it is a load that failed, is waiting or was reverted, or a deletion".into(),
            ),
        }
    }

    /// For an answer or a removal, which takes the place of a release.
    pub(super) fn place_over(&self, version: u64, intent: Intent) -> Result<Placing> {
        let release = self.get_standing(version)?;
        Ok(Placing { intent, replaced: Some(release), ..self.place(release.terms, release.date()) })
    }

    /// Where a release dated `date` goes.
    pub(super) fn place(&self, terms: Terms, date: SourceTime) -> Placing {
        Placing {
            intent: Intent::Load,
            terms,
            preceding: self.preceding(date).copied(),
            replaced: self.standing().find(|release| release.date() == date).copied(),
            later: self.standing().filter(|release| release.date() > date).copied().collect(),
            deleted_at: self.deleted_at.filter(|tx| date.0 <= tx.0),
            has_dated_links: terms.has_dated_links || self.standing().any(|one| one.terms.has_dated_links),
        }
    }
}

/// What a publication does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
    #[default]
    Load,
    /// Replaces some rows of a release, as the answer to a question says.
    Answer,
    /// Replaces a release with nothing.
    Removal,
    /// Withdraws all that the source says.
    Deletion,
}

/// Where a publication goes among the releases that stand.
#[derive(Clone, Debug, Default)]
pub struct Placing {
    pub intent: Intent,
    pub terms: Terms,
    pub preceding: Option<Release>,
    /// It has the same date.
    pub replaced: Option<Release>,
    /// Oldest first. With any, the new one is a *backfill*.
    pub later: Vec<Release>,
    /// A deletion of the source that is dated later. The source then starts afresh.
    pub deleted_at: Option<TxTime>,
    /// It, or a release that it may go beneath, has [such rows](Terms::has_dated_links).
    pub has_dated_links: bool,
}

impl Placing {
    /// For a source that has published nothing.
    pub fn first(terms: Terms) -> Self {
        Self { terms, has_dated_links: terms.has_dated_links, ..Self::default() }
    }

    pub fn is_newest(&self) -> bool {
        self.later.is_empty()
    }

    pub fn has_later_extract(&self) -> bool {
        self.later.iter().any(|release| release.terms.kind == Kind::Extract)
    }

    /// Whether it, or a release that it goes beneath, is a history that the server read.
    pub fn has_history(&self) -> bool {
        let is_history = |terms: &Terms| terms.kind == Kind::History && !terms.has_outside_worker;
        self.intent != Intent::Deletion
            && (is_history(&self.terms) || self.later.iter().any(|release| is_history(&release.terms)))
    }

    /// The release that its counts are against.
    pub fn baseline(&self) -> Option<Release> {
        self.replaced.or(self.preceding)
    }

    /// Whether it simply follows the newest release, and speaks of no earlier time than that one did.
    pub fn is_plain(&self) -> bool {
        let floor = self.terms.floor(self.terms.date.unwrap_or(SourceTime::MAX));
        // An extract or a partial file leaves claims behind in the time that it spoke of.
        let follows = |before: Release| {
            before.floor() <= floor
                && (before.terms.kind != Kind::Extract || self.terms.kind == Kind::Extract)
                && (!before.terms.is_partial || self.terms.is_partial)
        };
        self.is_newest()
            && self.replaced.is_none()
            && self.deleted_at.is_none()
            && !self.terms.corrects
            && self.intent == Intent::Load
            && self.preceding.is_none_or(follows)
    }
}
