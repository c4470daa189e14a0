//! Random releases of two sources in random order, against the [model](super::model).

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::{BatchWriteRequest, JobState, QueryRequest, RecordInput, RevertRequest};
use telha::graph::Id;
use telha::time::interval;

use super::model::{KEYS, Model, Release, Row, STEPS, Time, YEARS};
use super::{Tenant, micros};
use crate::harness::Server;

/// With this many rows that never change, a file is staged.
const FILLER_ROWS: u32 = 300;
/// Each source has half of them.
const VALUES: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Snapshot,
    /// With no date, a full history.
    Series,
    ConstantStart,
    Extract,
    /// Each row has a source time of its own.
    Feed,
}

/// What the model must do to forget one commit.
#[derive(Clone, Copy, Debug)]
enum Undoing {
    Load { date: Time },
    Write { made: Time },
}

/// What a run must know of its past beyond the model.
#[derive(Clone, Default)]
struct Standing {
    /// The source and version of the releases that stand, by date.
    versions: BTreeMap<Time, (usize, u64)>,
    /// The commits that the model can forget.
    commits: Vec<(u64, Undoing)>,
}

struct Run {
    tenant: Tenant,
    model: Model,
    random: Rng,
    /// Those that each source chooses from.
    kinds: [&'static [Kind]; 2],
    is_staged: bool,
    /// Each row links to its value. Nothing is then deleted directly, which would end the links too.
    has_links: bool,
    standing: Standing,
    /// For each step that is done, a transaction time after it and how things were then.
    past: Vec<(u64, Model, Standing)>,
    /// What was done, to be printed with a failure.
    log: String,
}

fn day(year: Time) -> String {
    format!("{year}-01-01")
}

impl Run {
    fn step(&self) -> Time {
        STEPS.start + self.past.len() as Time
    }

    /// No two writers share a date, since their order of arrival would then decide.
    fn date(&mut self, writer: usize) -> Time {
        YEARS.start + 3 * self.random.u32(..4) + writer as u32
    }

    /// Nor do a release and a row of one source.
    fn date_for(&mut self, kind: Kind, source: usize) -> Time {
        let is_mixed = self.kinds[source].len() > 1 && self.kinds[source].contains(&Kind::Feed);
        loop {
            let date = self.date(source);
            if !is_mixed || date.is_multiple_of(2) == (kind == Kind::Feed) {
                return date;
            }
        }
    }

    fn span(&mut self) -> std::ops::Range<Time> {
        let start = self.random.u32(YEARS);
        start..if self.random.bool() { Time::MAX } else { start + self.random.u32(1..6) }
    }

    fn rows(&mut self, kind: Kind, source: usize, start: Time) -> Vec<Row> {
        let mut rows = Vec::<Row>::new();
        for key in KEYS {
            let most = if matches!(kind, Kind::Series | Kind::Feed) { 3 } else { 1 };
            for _ in 0..self.random.u8(..4).min(most) {
                let date = (kind == Kind::Feed).then(|| self.date_for(kind, source));
                let span = match kind {
                    Kind::Series => self.span(),
                    Kind::Extract => self.random.u32(YEARS)..Time::MAX,
                    _ => start..Time::MAX,
                };
                let edition = date.map_or(0, |date| (date - YEARS.start) / 3);
                let value = Some(self.random.u32(..2) + 2 * edition + VALUES / 2 * source as u32);
                if date.is_none() || rows.iter().all(|row| (row.key, row.date) != (key, date)) {
                    rows.push(Row { key, value, span, date });
                }
            }
        }
        self.random.shuffle(&mut rows);
        rows
    }

    fn file(&self, kind: Kind, release: &Release) -> String {
        let from = |time| {
            if matches!(kind, Kind::Snapshot | Kind::ConstantStart) { String::new() } else { day(time) }
        };
        let mut text = String::from("id,v,from,to\n");
        for Row { key, value, span, date } in &release.rows {
            let to = if span.end == Time::MAX { String::new() } else { day(span.end) };
            text += &format!("{key},{},{},{to}\n", value.unwrap(), from(date.unwrap_or(span.start)));
        }
        // These end before they start.
        let value = VALUES / 2 * release.source as u32;
        text.extend(release.set_aside.iter().map(|key| format!("{key},{value},{},1990-01-01\n", from(2000))));
        let filler = 0..if self.is_staged { FILLER_ROWS } else { 0 };
        text.extend(filler.map(|key| format!("{},,{},\n", 100 + key, from(2000))));
        text
    }

    async fn load(&mut self) {
        let source = self.random.usize(..2);
        let kind = *self.random.choice(self.kinds[source]).unwrap();
        let is_dated = !matches!(kind, Kind::Extract | Kind::Feed) && self.random.u8(..4) > 0;
        let date = if is_dated { self.date_for(kind, source) } else { self.step() };
        let (given, start) = (if is_dated { day(date) } else { "now".into() }, self.random.u32(YEARS));
        let (start, mut options) = match kind {
            Kind::Snapshot => (date, json!({"asOf": given})),
            Kind::Series => (0, json!({"asOf": given, "validFrom": "from"})),
            Kind::ConstantStart => (start, json!({"asOf": given, "validFrom": day(start)})),
            Kind::Extract => (0, json!({"asOf": "from"})),
            Kind::Feed => (YEARS.start, json!({"sourceTime": "from", "validFrom": day(YEARS.start)})),
        };
        let is_partial = self.random.u8(..5) == 0;
        let corrects = self.kinds[source] == [kind] && kind != Kind::Extract && self.random.u8(..8) == 0;
        (options["partial"], options["corrects"], options["validTo"]) =
            (is_partial.into(), corrects.into(), "to".into());
        options["links"] = if self.has_links { json!(["IN=Team:v"]) } else { Value::Null };

        let (mut rows, set_aside) =
            (self.rows(kind, source, start), Vec::from_iter(KEYS.filter(|_| self.random.u8(..10) == 0)));
        rows.retain(|row| !set_aside.contains(&row.key));
        let floor = (kind != Kind::Extract).then_some(if corrects { 0 } else { start });
        let release = Release { source, date, floor, is_partial, rows, set_aside };
        let (name, text) = (format!("source-{source}"), self.file(kind, &release));
        let job = self.tenant.try_load(&name, &text, options).await.unwrap();
        if job.state() == JobState::Failed {
            let may_be_an_extract =
                kind == Kind::Series && !is_dated && job.failure_reason.contains("--corrects");
            return assert!(may_be_an_extract, "{} of {release:?}", job.failure_reason);
        }
        self.log += &format!("{}: {kind:?} {release:?}\n", self.step());
        self.forget_load(date);
        if self.standing.versions.insert(date, (source, job.source_version)).is_none() {
            self.standing.commits.push((job.tx_time, Undoing::Load { date }));
        }
        self.model.load(release);
    }

    async fn remove(&mut self) {
        let Some(date) = self.random.choice(self.standing.versions.keys().copied()) else { return };
        self.log += &format!("{}: remove {date}\n", self.step());
        let (source, version) = self.standing.versions.remove(&date).unwrap();
        self.forget_load(date);
        self.tenant.delete_source(&format!("source-{source}"), version).await.unwrap();
        self.model.remove(date);
    }

    async fn write(&mut self) {
        let value = (self.random.u8(..4) > 0 || self.has_links).then_some(self.step());
        let date = self.random.bool().then(|| self.date(2));
        let row = Row { key: self.random.u32(KEYS), value, span: self.span(), date };
        self.log += &format!("{}: write {row:?}\n", self.step());
        let (key, from) = (row.key.to_string(), day(row.span.start));
        let (to, dated) = ((row.span.end < Time::MAX).then(|| day(row.span.end)), date.map(day));
        match self.tenant.write(&key, value, Some((&from, to.as_deref())), dated.as_deref()).await {
            Err(error) if error.reason() == Reason::NotFound && value.is_none() => {}
            written => written.map(|_| self.model.write(row, self.step())).unwrap(),
        }
        if value.is_some() {
            let tx_time = self.tenant.history(&key).await.pop().unwrap().tx_time;
            self.standing.commits.push((tx_time, Undoing::Write { made: self.step() }));
        }
    }

    fn forget_load(&mut self, gone: Time) {
        self.standing
            .commits
            .retain(|(_, undoing)| !matches!(undoing, Undoing::Load { date } if *date == gone));
    }

    /// Goes back to an earlier step, or undoes one commit unless that is a conflict.
    async fn revert(&mut self) {
        let request = RevertRequest { confirm: true, ..Default::default() };
        if self.random.bool() {
            let position = self.random.usize(self.past.len().saturating_sub(8)..self.past.len());
            self.log += &format!("{}: back to {}\n", self.step(), STEPS.start + position as Time);
            let (tx_time, model, standing) = self.past[position].clone();
            self.tenant.0.0.call(RevertRequest { to_tx_time: Some(tx_time), ..request }).await.unwrap();
            return (self.model, self.standing) = (model, standing);
        }
        let Some(position) = self.random.choice(0..self.standing.commits.len()) else { return };
        let (tx_time, undoing) = self.standing.commits[position];
        if let Err(error) = self.tenant.0.0.call(RevertRequest { tx_time: Some(tx_time), ..request }).await {
            return assert_eq!(error.reason(), Reason::StateConflict);
        }
        self.log += &format!("{}: undo {undoing:?}\n", self.step());
        self.standing.commits.remove(position);
        match undoing {
            Undoing::Write { made } => self.model.unwrite(made),
            Undoing::Load { date } => {
                self.standing.versions.remove(&date);
                self.model.remove(date);
            }
        }
    }

    async fn add_teams(&self) {
        let team = |value| RecordInput {
            id: Some(format!("Team/{value}")),
            labels: vec!["Team".into()],
            properties_json: b"{}".into(),
            valid_time: Some(interval(Some(micros("1980-01-01")), None)),
            source_record_time: Some(micros("1980-01-01") as u64),
            ..Default::default()
        };
        let records = (0..VALUES).map(team).collect();
        self.tenant.0.0.call(BatchWriteRequest { records, ..Default::default() }).await.unwrap();
    }

    /// A year, or a step up to `last`.
    fn time(&mut self, last: Time) -> Time {
        if self.random.bool() { self.random.u32(YEARS) } else { self.random.u32(STEPS.start..=last) }
    }

    /// Reads as of the step `then`.
    async fn check(&self, valid: Time, known: Time, then: Time) {
        let step = |step: Time| &self.past[(step - STEPS.start) as usize];
        let moment =
            |time| if time < STEPS.start { json!(format!("{time}-06-01")) } else { json!(step(time).0) };
        let (mut query, model) =
            (json!({"atValidTime": moment(valid), "atTxTime": moment(then)}), &step(then).1);
        if known < then {
            query["atSourceTime"] = moment(known);
        }
        let place = || format!("valid at {valid}, known at {known}, as of {then}, after\n{}", self.log);
        if self.has_links {
            let mut query = query.clone();
            (query["of"], query["find"]) = ("relationships".into(), "IN".into());
            let read =
                self.tenant.0.0.call(QueryRequest { query_json: query.to_string().into() }).await.unwrap();
            let number = |label: &str, id: &str| {
                (0..VALUES).find(|key| Id::named(&format!("{label}/{key}")).text() == id)
            };
            let ends = read
                .relationships
                .iter()
                .map(|link| number("Row", &link.from_id).zip(number("Team", &link.to_id)));
            let mut links = Vec::from_iter(ends.map(Option::unwrap));
            links.sort_unstable();
            let expected =
                KEYS.flat_map(|key| model.links((key, valid), known).map(move |value| (key, value)));
            assert_eq!(links, Vec::from_iter(expected), "links {}", place());
        }
        query["where"] = json!({"id": {"$lt": 100}});
        let expected = KEYS.filter_map(|key| Some(format!("{key}={}", model.answer((key, valid), known)?)));
        assert_eq!(self.tenant.rows(query).await, Vec::from_iter(expected).join(" "), "{}", place());
    }
}

/// `TELHA_TEST_SEEDS` makes a longer run.
async fn explore(kinds: [&'static [Kind]; 2]) {
    explore_with(kinds, false).await;
}

async fn explore_with(kinds: [&'static [Kind]; 2], has_reverts: bool) {
    let server = Server::start();
    for seed in 0..std::env::var("TELHA_TEST_SEEDS").map_or(2, |count| count.parse().unwrap()) {
        let mut run = Run {
            tenant: Tenant::of(&server, &format!("seed-{seed}")).await,
            model: Model::default(),
            random: Rng::with_seed(kinds.concat().iter().fold(seed, |seed, kind| seed * 5 + *kind as u64)),
            kinds,
            is_staged: seed % 4 == 1,
            has_links: seed % 3 != 2 && seed % 8 != 0,
            standing: Standing::default(),
            past: Vec::new(),
            log: format!("seed {seed}\n"),
        };
        run.add_teams().await;
        for step in STEPS {
            match run.random.u8(..10) {
                _ if has_reverts && step > STEPS.start + 3 && run.random.u8(..3) == 0 => run.revert().await,
                0..6 => run.load().await,
                6..8 if run.random.u8(..4) > 0 => run.remove().await,
                _ => run.write().await,
            }
            run.past.push((run.tenant.mark_time().await, run.model.clone(), run.standing.clone()));
            for valid in YEARS.chain([step]) {
                run.check(valid, step, step).await;
            }
            for _ in 0..6 {
                let (valid, known) = (run.time(step), run.time(step));
                run.check(valid, known, step).await;
            }
        }
        for _ in 0..40 {
            let then = run.random.u32(STEPS);
            let (valid, known) = (run.time(then), run.time(then));
            run.check(valid, known, then).await;
            run.check(valid, known, STEPS.end - 1).await;
        }
    }
    super::verify(server).await;
}

#[tokio::test]
async fn snapshots_agree_with_the_model() {
    explore([&[Kind::Snapshot]; 2]).await;
}

#[tokio::test]
async fn revised_series_and_full_histories_agree_with_the_model() {
    explore([&[Kind::Series]; 2]).await;
}

#[tokio::test]
async fn constant_starts_beside_snapshots_agree_with_the_model() {
    explore([&[Kind::ConstantStart], &[Kind::Snapshot]]).await;
}

#[tokio::test]
async fn extracts_agree_with_the_model() {
    explore([&[Kind::Extract], &[Kind::Extract, Kind::Snapshot]]).await;
}

#[tokio::test]
async fn rows_with_source_times_of_their_own_agree_with_the_model() {
    explore([&[Kind::Feed]; 2]).await;
}

#[tokio::test]
async fn such_rows_among_snapshots_agree_with_the_model() {
    explore([&[Kind::Feed, Kind::Snapshot], &[Kind::Feed]]).await;
}

#[tokio::test]
async fn reverts_among_dated_releases_agree_with_the_model() {
    explore_with([&[Kind::Snapshot], &[Kind::ConstantStart]], true).await;
    explore_with([&[Kind::Series]; 2], true).await;
}

#[tokio::test]
async fn reverts_among_extracts_and_feeds_agree_with_the_model() {
    explore_with([&[Kind::Extract], &[Kind::Extract, Kind::Snapshot]], true).await;
    explore_with([&[Kind::Feed]; 2], true).await;
}
