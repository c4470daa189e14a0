//! Random releases of two sources in random order, against the [model](super::model).

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;
use telha::contracts::Reason;

use super::Tenant;
use super::model::{KEYS, Model, Release, Row, YEARS, Year};
use crate::harness::Server;

const STEPS: u32 = 30;
/// With this many rows that never change, a file is staged.
const FILLER_ROWS: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Snapshot,
    Series,
    ConstantStart,
}

/// A valid time and a source time.
type Probe = (Year, Option<Year>);

struct Run {
    tenant: Tenant,
    model: Model,
    random: Rng,
    kinds: [Kind; 2],
    is_staged: bool,
    /// Of the releases that stand, by date.
    versions: BTreeMap<Year, u64>,
    /// What was done, to be printed with a failure.
    log: String,
}

fn day(year: Year) -> String {
    format!("{year}-01-01")
}

impl Run {
    /// No two writers share a date, since their order of arrival would then decide.
    fn date(&mut self, writer: usize) -> Year {
        YEARS.start + 3 * self.random.u32(..4) + writer as u32
    }

    fn years(&mut self) -> std::ops::Range<Year> {
        let start = self.random.u32(YEARS);
        start..if self.random.bool() { Year::MAX } else { start + self.random.u32(1..6) }
    }

    async fn load(&mut self) {
        let source = self.random.usize(..2);
        let (kind, date, is_partial) = (self.kinds[source], self.date(source), self.random.u8(..6) == 0);
        let (floor, mut options) = match kind {
            Kind::Snapshot => (date, json!({"asOf": day(date)})),
            Kind::Series => (0, json!({"asOf": day(date), "validFrom": "from", "validTo": "to"})),
            Kind::ConstantStart => {
                let start = self.random.u32(YEARS);
                (start, json!({"sourceTime": day(date), "validFrom": day(start)}))
            }
        };
        options["partial"] = is_partial.into();
        let mut rows = Vec::new();
        for key in KEYS {
            for _ in 0..if kind == Kind::Series { self.random.u8(..4) } else { self.random.u8(..4).min(1) } {
                let years = if kind == Kind::Series { self.years() } else { floor..Year::MAX };
                rows.push(Row { key, value: Some(self.random.u32(..2) + 10 * source as u32), years });
            }
        }
        self.random.shuffle(&mut rows);
        let filler = (0..if self.is_staged { FILLER_ROWS } else { 0 }).map(|key| Row {
            key: 100 + key,
            value: Some(0),
            years: YEARS.start..Year::MAX,
        });
        let mut text = String::from("id,v,from,to\n");
        for Row { key, value, years } in rows.iter().cloned().chain(filler) {
            let to = if years.end == Year::MAX { String::new() } else { day(years.end) };
            let dates = if kind == Kind::Series { format!("{},{to}", day(years.start)) } else { ",".into() };
            text += &format!("{key},{},{dates}\n", value.unwrap());
        }
        let release = Release { source, date, floor, is_partial, rows };
        self.log += &format!("{release:?}\n");
        let loaded = self.tenant.load(&format!("source-{source}"), &text, options).await;
        self.versions.insert(date, loaded["version"].as_u64().unwrap());
        self.model.load(release);
    }

    async fn remove(&mut self) {
        let Some(date) = self.random.choice(self.versions.keys().copied()) else { return };
        self.log += &format!("remove {date}\n");
        let source = format!("source-{}", (date - YEARS.start) % 3);
        self.tenant.delete_source(&source, self.versions.remove(&date).unwrap()).await.unwrap();
        self.model.remove(date);
    }

    async fn write(&mut self, step: u32) {
        let value = (self.random.u8(..4) > 0).then_some(100 + step);
        let row = Row { key: self.random.u32(KEYS), value, years: self.years() };
        let date = self.random.bool().then(|| self.date(2));
        self.log += &format!("write {row:?} dated {date:?}\n");
        let (key, from) = (row.key.to_string(), day(row.years.start));
        let (to, dated) = ((row.years.end < Year::MAX).then(|| day(row.years.end)), date.map(day));
        match self.tenant.write(&key, value, Some((&from, to.as_deref())), dated.as_deref()).await {
            Err(error) if error.reason() == Reason::NotFound && value.is_none() => {}
            written => written.map(|_| self.model.write(row, date)).unwrap(),
        }
    }

    async fn check(&self, (year, known): Probe, then: Option<&(u64, Model)>) {
        let mut query = json!({"atValidTime": format!("{year}-06-01"), "where": {"id": {"$lt": 100}}});
        known.into_iter().for_each(|known| query["atSourceTime"] = format!("{known}-06-01").into());
        then.into_iter().for_each(|(tx, _)| query["atTxTime"] = (*tx).into());
        let model = then.map_or(&self.model, |(_, model)| model);
        let expected = KEYS.filter_map(|key| Some(format!("{key}={}", model.answer(key, year, known)?)));
        let expected = Vec::from_iter(expected).join(" ");
        assert_eq!(self.tenant.rows(query.clone()).await, expected, "{query} after\n{}", self.log);
    }
}

/// `TELHA_TEST_SEEDS` makes a longer run.
async fn explore(kinds: [Kind; 2]) {
    let server = Server::start();
    let times = || YEARS.flat_map(|year| YEARS.map(Some).chain([None]).map(move |known| (year, known)));
    let probes: Vec<Probe> = times().collect();
    for seed in 0..std::env::var("TELHA_TEST_SEEDS").map_or(2, |count| count.parse().unwrap()) {
        let mut run = Run {
            tenant: Tenant::of(&server, &format!("seed-{seed}")).await,
            model: Model::default(),
            random: Rng::with_seed(seed * 9 + kinds[0] as u64 * 3 + kinds[1] as u64),
            kinds,
            is_staged: seed % 4 == 1,
            versions: BTreeMap::new(),
            log: format!("seed {seed}\n"),
        };
        let mut past = Vec::new();
        for step in 0..STEPS {
            match run.random.u8(..10) {
                0..6 => run.load().await,
                6 => run.remove().await,
                _ => run.write(step).await,
            }
            let some = run.random.choose_multiple(probes.iter().copied(), 8);
            for probe in YEARS.map(|year| (year, None)).chain(some) {
                run.check(probe, None).await;
            }
            past.push((run.tenant.mark_time().await, run.model.clone()));
        }
        for probe in &probes {
            run.check(*probe, None).await;
            let then = run.random.usize(..past.len());
            run.check(*probe, Some(&past[then])).await;
        }
    }
    super::verify(server).await;
}

#[tokio::test]
async fn snapshots_agree_with_the_model() {
    explore([Kind::Snapshot; 2]).await;
}

#[tokio::test]
async fn revised_series_agree_with_the_model() {
    explore([Kind::Series; 2]).await;
}

#[tokio::test]
async fn constant_starts_beside_snapshots_agree_with_the_model() {
    explore([Kind::ConstantStart, Kind::Snapshot]).await;
}
