//! A file that is edited and loaded again changes exactly what was edited, whoever else has written.
//!
//! The model knows, for each record and each of a few moments, who has written what, in order. A
//! source that says something new goes on top; one that falls silent is taken out of the pile.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::formats::json_lines;
use crate::harness::Server;

/// The last one lies ahead, and so is the only one that undated rows reach.
const YEARS: [u32; 6] = [2000, 2001, 2002, 2003, 2004, 2100];
const SOURCES: [&str; 2] = ["first.csv", "second.csv"];
const APP: usize = 2;
const SEEDS: u64 = 4;
const STEPS: usize = 14;

#[derive(Clone, Copy, Debug)]
struct Row {
    key: u32,
    value: u32,
    from: u32,
    to: Option<u32>,
}

/// A record's name in the model, and a year.
type Moment = (String, u32);
/// A key and a value.
type Shown = (u64, u64);
/// A year, and what shows before and after.
type Change = (u32, Option<Shown>, Option<Shown>);

struct World<'a> {
    server: &'a Server,
    tenant: String,
    is_keyed: bool,
    is_dated: bool,
    random: Rng,
    files: [Vec<Row>; 2],
    said: [BTreeMap<Moment, Shown>; 2],
    piles: BTreeMap<Moment, Vec<(usize, Shown)>>,
}

impl World<'_> {
    fn cli(&self, arguments: &[&str]) -> Vec<Value> {
        json_lines(self.server, &[arguments, &["--tenant", &self.tenant]].concat())
    }

    fn row(&mut self) -> Row {
        let from = self.random.u32(2000..2005);
        let to = self.random.bool().then(|| self.random.u32(from + 1..2006));
        Row { key: self.random.u32(..5), value: self.random.u32(..3), from, to }
    }

    fn years(&self, row: Row) -> Vec<u32> {
        let is_covered = |year: &u32| match self.is_dated {
            true => row.from <= *year && row.to.is_none_or(|to| *year < to),
            false => *year == 2100,
        };
        YEARS.into_iter().filter(is_covered).collect()
    }

    fn edit(&mut self, source: usize) {
        for _ in 0..self.random.usize(1..5) {
            let (new, mut rows) = (self.row(), std::mem::take(&mut self.files[source]));
            let at = self.random.usize(..rows.len().max(1));
            match self.random.u8(..if rows.is_empty() { 1 } else { 7 }) {
                0 | 1 => rows.insert(at, new),
                2 => drop(rows.remove(at)),
                3 => rows[at].value = new.value,
                4 => (rows[at].from, rows[at].to) = (new.from, new.to),
                5 => rows.push(rows[at]),
                _ => self.random.shuffle(&mut rows),
            }
            let mut keys = BTreeSet::new();
            rows.retain(|row| keys.insert(row.key) || self.is_dated || !self.is_keyed);
            self.files[source] = rows;
        }
    }

    fn line(&self, row: Row) -> String {
        let to = row.to.map(|to| format!("{to}-01-01")).unwrap_or_default();
        let dates = if self.is_dated { format!(",{}-01-01,{to}", row.from) } else { String::new() };
        format!("{},{}{dates}\n", row.key, row.value)
    }

    fn says(&self, source: usize) -> BTreeMap<Moment, Shown> {
        let (mut said, mut seen) = (BTreeMap::new(), BTreeMap::new());
        let mut rows = self.files[source].clone();
        rows.sort_by_key(|row| row.from);
        for row in &rows {
            let occurrence = seen.entry(self.line(*row)).and_modify(|count| *count += 1).or_insert(0);
            let name = match self.is_keyed {
                true => row.key.to_string(),
                false => format!("{source} {occurrence} {}", self.line(*row)),
            };
            said.extend(
                self.years(*row)
                    .into_iter()
                    .map(|year| ((name.clone(), year), (row.key.into(), row.value.into()))),
            );
        }
        said
    }

    /// Gives the number of changes.
    fn ingest(&mut self, source: usize) -> usize {
        let header = if self.is_dated { "key,value,from,to\n" } else { "key,value\n" };
        let text: String = self.files[source].iter().map(|row| self.line(*row)).collect();
        fs::write(self.server.path(SOURCES[source]), format!("{header}{text}")).unwrap();
        let mut arguments = vec!["ingest", SOURCES[source], "--label", "Row"];
        arguments.extend(["--key", "key"].into_iter().filter(|_| self.is_keyed));
        arguments.extend(
            ["--valid-from", "from", "--valid-to", "to", "--corrects"].into_iter().filter(|_| self.is_dated),
        );
        if self.cli(&arguments)[0]["unchanged"] == true {
            return 0;
        }

        let says = self.says(source);
        let said = std::mem::replace(&mut self.said[source], says.clone());
        let mut expected = Vec::new();
        for moment in BTreeSet::from_iter(said.keys().chain(says.keys())) {
            let pile = self.piles.entry(moment.clone()).or_default();
            let before = pile.last().map(|(_, value)| *value);
            match says.get(moment) {
                new if new == said.get(moment) => {}
                Some(value) => pile.push((source, *value)),
                None => pile.retain(|(writer, _)| *writer != source),
            }
            let after = pile.last().map(|(_, value)| *value);
            expected.extend((before != after).then_some((moment.1, before, after)));
        }
        let mut shown: Vec<_> =
            self.cli(&["sources", "diff", SOURCES[source]]).iter().flat_map(changes).collect();
        shown.sort_unstable();
        expected.sort_unstable();
        assert_eq!(shown, expected, "{}: {} is now\n{text}", self.tenant, SOURCES[source]);
        shown.len()
    }

    /// The app overwrites part of one record with a value that no file has.
    fn correct(&mut self, value: u32) {
        let row = Row { value, ..self.row() };
        let (name, id) = if self.is_keyed {
            (row.key.to_string(), json!(format!("Row/{}", row.key)))
        } else {
            // The one record that shows a key and value at some moment is the one that the model means.
            let tops: Vec<_> =
                self.piles.iter().filter_map(|(moment, pile)| Some((moment, pile.last()?.1))).collect();
            let is_alone = |(moment, shown): &&(&Moment, _)| {
                tops.iter().filter(|(other, same)| other.1 == moment.1 && same == shown).count() == 1
            };
            let alone: Vec<_> = tops.iter().filter(is_alone).collect();
            let Some(((name, year), (key, value))) = self.random.choice(alone) else { return };
            let question =
                json!({"where": {"key": key, "value": value}, "atValidTime": format!("{year}-06-01")});
            (name.clone(), self.cli(&["query", &question.to_string()])[0]["id"].clone())
        };
        let mut record = json!({"id": id, "labels": ["Row"], "properties": {"key": row.key, "value": value}});
        if self.is_dated {
            record["validTime"] = json!({"start": format!("{}-01-01", row.from), "end": row.to.map(|to| format!("{to}-01-01"))});
        }
        self.server
            .cli_with_input(&["put", "--tenant", &self.tenant], record.to_string().as_bytes())
            .success();
        for year in self.years(row) {
            self.piles.entry((name.clone(), year)).or_default().push((APP, (row.key.into(), value.into())));
        }
    }
}

/// One entry of a diff, at each year that its span holds.
fn changes(entry: &Value) -> Vec<Change> {
    let modified = &entry["modified"];
    let before = [&entry["removed"], &modified["before"]].into_iter().find(|record| record.is_object());
    let after = [&entry["added"], &modified["after"]].into_iter().find(|record| record.is_object());
    let number = |record: &Value, name: &str| record["properties"][name].as_u64().unwrap();
    let shown =
        |record: Option<&Value>| record.map(|record| (number(record, "key"), number(record, "value")));
    let span = &after.or(before).unwrap()["validTime"];
    let holds = |year: &u32| {
        let moment = format!("{year}-06-01");
        span["start"].as_str().unwrap() <= &*moment && span["end"].as_str().is_none_or(|end| &*moment < end)
    };
    let years: Vec<_> = YEARS.into_iter().filter(holds).collect();
    assert!(!years.is_empty(), "{entry} is no edit");
    years.into_iter().map(|year| (year, shown(before), shown(after))).collect()
}

fn edits_show_exactly(is_keyed: bool, is_dated: bool) {
    let (server, mut changes) = (Server::start(), 0);
    for seed in 0..SEEDS {
        let (tenant, random) = (format!("seed-{seed}"), Rng::with_seed(seed));
        let (files, said, piles) = Default::default();
        let mut world = World { server: &server, tenant, is_keyed, is_dated, random, files, said, piles };
        for step in 0..STEPS {
            match world.random.u8(..4) {
                0 => world.correct(100 + step as u32),
                turn => {
                    let source = usize::from(turn == 1);
                    world.edit(source);
                    changes += world.ingest(source);
                }
            }
        }
    }
    assert!(changes > STEPS);
}

#[test]
fn keyed_and_dated() {
    edits_show_exactly(true, true);
}

#[test]
fn keyed_and_undated() {
    edits_show_exactly(true, false);
}

#[test]
fn unkeyed_and_dated() {
    edits_show_exactly(false, true);
}

#[test]
fn unkeyed_and_undated() {
    edits_show_exactly(false, false);
}

#[test]
fn a_long_series_with_one_source_time_is_thinned_out_and_changed_exactly() {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let path = directory.path().join("series.csv");
    let series = |years: &mut dyn Iterator<Item = u32>, offset: u32| {
        let rows = years.map(|year| format!("a,{},{year}-01-01,{}-01-01\n", year + offset, year + 1));
        fs::write(&path, format!("key,value,from,to\n{}", rows.collect::<String>())).unwrap();
        let times = ["--valid-from", "from", "--valid-to", "to", "--source-time", "2001-01-01"];
        json_lines(&server, &[&["ingest", path.to_str().unwrap(), "--key", "key"], &times[..]].concat());
        let rows = json_lines(&server, &["query", r#"{"duringValidTime": {}, "limit": 10000}"#]);
        Vec::from_iter(rows.iter().map(|row| row["properties"]["value"].as_u64().unwrap()))
    };
    assert_eq!(series(&mut (1000..4000), 0), Vec::from_iter(1000..4000));
    assert_eq!(series(&mut (1000..4000).step_by(2), 0), Vec::from_iter((1000..4000).step_by(2)));
    assert_eq!(series(&mut (1000..4000).step_by(2), 1), Vec::from_iter((1001..4001).step_by(2)));
}
