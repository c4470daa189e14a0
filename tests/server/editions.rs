//! A revised file costs what has changed, every version of it reads back exactly, and a record's place is that in the
//! version that is live at the times asked about.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use telha::Result;
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};

use crate::formats::json_lines;
use crate::harness::Server;
use crate::web::{self, Web};
use crate::working::{App, Worker, parsed, reason};

/// A table whose rows do not compress to nothing.
pub struct Table {
    random: Rng,
    pub rows: Vec<String>,
    next_key: u64,
}

impl Table {
    pub fn of_bytes(bytes: usize, words: usize) -> Self {
        let (mut table, mut size) = (Self { random: Rng::with_seed(18), rows: Vec::new(), next_key: 0 }, 0);
        while size < bytes {
            let row = table.new_row(words);
            size += row.len() + 1;
            table.rows.push(row);
        }
        table
    }

    fn row(&mut self, key: &str, words: usize) -> String {
        let mut word = || String::from_iter((0..self.random.usize(3..10)).map(|_| self.random.lowercase()));
        format!("{key},x{}", Vec::from_iter((0..words).map(|_| word())).join(" "))
    }

    fn new_row(&mut self, words: usize) -> String {
        self.next_key += 1;
        self.row(&self.next_key.to_string(), words)
    }

    /// Changes, inserts or removes one row in a hundred, anywhere.
    pub fn revise(&mut self) {
        for _ in 0..self.rows.len() / 100 {
            let at = self.random.usize(..self.rows.len());
            let (key, words) = (key_of(&self.rows[at]).to_owned(), self.rows[at].split(' ').count());
            match self.random.u8(..5) {
                0 => drop(self.rows.remove(at)),
                1 => {
                    let row = self.new_row(words);
                    self.rows.insert(at, row);
                }
                _ => self.rows[at] = self.row(&key, words),
            }
        }
    }

    pub fn csv(&self) -> String {
        format!("id,note\n{}\n", self.rows.join("\n"))
    }
}

fn key_of(row: &str) -> &str {
    row.split(',').next().unwrap()
}

/// Gives the source's id and the finished job.
pub async fn load(app: &App, file: &str, options: Value) -> (String, Job) {
    let added = app.upload("t.csv", "csv", options, file.as_bytes()).await.unwrap();
    let job =
        app.job_when(&added.job_id, |job| !matches!(job.state(), JobState::Queued | JobState::Leased)).await;
    assert_eq!(job.state(), JobState::Succeeded, "{job:?}");
    (added.source_id, job)
}

pub async fn text(app: &App, source_id: &str, source_version: u64) -> String {
    let request = GetSourceTextRequest { source_id: source_id.into(), source_version, start: 0, end: 0 };
    let (mut pages, mut text) = (app.0.pages(request), String::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        text += &page.text;
    }
    text
}

pub async fn content(app: &App, source_id: &str, source_version: u64) -> Result<Vec<u8>> {
    let pieces =
        app.0.stream(GetSourceContentRequest { source_id: source_id.into(), source_version }).await?;
    Ok(pieces.map_ok(|piece| piece.content).try_concat().await?)
}

/// All of the store's entries, as a backup has them.
fn stored_bytes(server: &Server) -> usize {
    let path = server.path("measure.backup");
    server.cli(&["backup", path.to_str().unwrap()]).success();
    let bytes = fs::metadata(&path).unwrap().len() as usize;
    fs::remove_file(path).map(|()| bytes).unwrap()
}

/// Every row must be cited at its own bytes and line of `file`.
async fn check_places(app: &App, mut query: Value, file: &str, version: u64) {
    query["limit"] = 10_000.into();
    let records = app.records(query).await.unwrap();
    let lines = Vec::from_iter(file.lines());
    assert_eq!(records.len(), lines.len() - 1);
    for record in records {
        let (values, [place]) = (parsed(&record.properties_json), &record.provenance[..]) else { panic!() };
        let row = format!("{},{}", values["id"], values["note"].as_str().unwrap());
        let line = parsed(&place.locator_json)["line"].as_u64().unwrap() as usize;
        let cited = (place.source_version, &file[place.start as usize..place.end as usize], lines[line - 1]);
        assert_eq!(cited, (version, &*row, &*row));
    }
}

#[tokio::test]
async fn reloading_12_mib_with_one_row_in_a_hundred_changed_stores_under_a_quarter_of_it() {
    let server = Server::start();
    let (app, mut table) = (App::of(&server, "default").await, Table::of_bytes(12 << 20, 24));
    let (source, _) = load(&app, &table.csv(), json!({"key": "id"})).await;
    // The first load's spool is collected in the background, and must not hide what the second adds.
    let before = settled_bytes(&server);

    table.revise();
    let file = table.csv();
    let stats = parsed(&load(&app, &file, json!({"key": "id"})).await.1.stats_json);
    let added = stored_bytes(&server) - before;
    assert!(added < file.len() / 4, "{added} bytes were added: {stats}");
    assert!(stats["unchanged"].as_u64().unwrap() as usize > table.rows.len() * 99 / 100, "{stats}");
    assert!(
        text(&app, &source, 2).await == file && content(&app, &source, 2).await.unwrap() == file.as_bytes()
    );
}

/// An erasure ends by collecting all scratch.
fn settled_bytes(server: &Server) -> usize {
    let id = format!("Spare/{}", fastrand::u64(..));
    server.cli_with_input(&["put"], json!({"id": id, "labels": ["Spare"]}).to_string().as_bytes()).success();
    server.cli(&["erase", &id, "--confirm"]).success();
    stored_bytes(server)
}

#[tokio::test]
async fn every_version_reads_back_and_is_cited_at_its_own_time_until_a_record_is_erased_from_all() {
    let mut server = Server::start();
    let (app, mut table) = (App::of(&server, "default").await, Table::of_bytes(400_000, 40));
    let (mut files, mut times, mut source) = (Vec::new(), Vec::new(), String::new());
    let doomed = table.rows[700].clone();
    let mut before = 0;
    for version in 1..=18 {
        match version {
            // Too much at once for a search nearby to find the rest.
            6 => drop(table.rows.drain(20..320)),
            9 => table
                .rows
                .splice(0..0, Table::of_bytes(90_000, 40).rows.iter().map(|row| format!("9000{row}9")))
                .for_each(drop),
            _ => table.revise(),
        }
        if !table.rows.contains(&doomed) {
            table.rows.retain(|row| key_of(row) != key_of(&doomed));
            table.rows.push(doomed.clone());
        }
        let job;
        (source, job) = load(&app, &table.csv(), json!({"key": "id"})).await;
        files.push(table.csv());
        times.push(job.tx_time);
        before = if version == 1 { settled_bytes(&server) } else { before };
    }
    let added = settled_bytes(&server) - before;
    assert!(added < 17 * files[0].len() / 4, "{added}");
    for (version, (file, time)) in (1..).zip(files.iter().zip(&times)) {
        assert!(text(&app, &source, version).await == *file, "{version}");
        assert!(content(&app, &source, version).await.unwrap() == file.as_bytes(), "{version}");
        check_places(&app, json!({"find": "t", "atTxTime": time}), file, version).await;
    }

    server.cli(&["erase", &format!("t/{}", key_of(&doomed)), "--confirm"]).success();
    for (version, file) in (1..).zip(&files) {
        let blanked = file.replace(&doomed, &" ".repeat(doomed.len()));
        assert!(text(&app, &source, version).await == blanked, "{version}");
        assert_eq!(reason(content(&app, &source, version).await), Reason::Erased);
    }
    table.rows.retain(|row| *row != doomed);
    for version in 19..=20 {
        table.revise();
        load(&app, &table.csv(), json!({"key": "id"})).await;
        assert!(content(&app, &source, version).await.unwrap() == table.csv().as_bytes());
        check_places(&app, json!({"find": "t"}), &table.csv(), version).await;
    }
    server.kill();
    server.offline(&["verify"]).success();

    server.restart();
    server.cli(&["erase", "--source", "t.csv", "--confirm"]).success();
    assert!(stored_bytes(&server) < before / 10);
}

/// Each line of a text is a note, on a page of its own.
fn notes(lines: &[String], earlier_bytes: usize, seq: u32, partial: bool) -> Value {
    let (mut spans, mut nodes, mut start) = (Vec::new(), Vec::new(), earlier_bytes);
    for (index, line) in lines.iter().enumerate() {
        let locator = json!({"page": start / 1000, "heading": &line[..12]});
        spans.push(json!({"start": start, "end": start + line.len(), "locator": locator}));
        nodes.push(json!({"id": format!("Note/{}", key_of(line)), "labels": ["Note"], "properties": {"line": line}, "spans": [index]}));
        start += line.len() + 1;
    }
    json!({"seq": seq, "partial": partial, "text": lines.join("\n") + "\n", "spans": spans, "nodes": nodes})
}

#[tokio::test]
async fn an_erasure_spares_a_workers_text_that_is_arriving_as_differences_and_reaches_its_locators() {
    let mut server = Server::start();
    let (app, worker) = (App::of(&server, "default").await, Worker::of(&server).await);
    let old = Table::of_bytes(150_000, 30).rows;
    let source = app.ingest("a", &old.join("\n")).await;
    worker.submit(&worker.lease().await, &notes(&old, 0, 0, false)).await.unwrap();
    app.succeeded(&source.job_id).await;

    let new = &old[3..];
    let (first, second) = new.split_at(300);
    let added = app.ingest("a", &new.join("\n")).await;
    let job = worker.lease().await;
    worker.submit(&job, &notes(first, 0, 0, true)).await.unwrap();
    // This row is in the old version alone, and lies in what the new one is based on.
    server.cli(&["erase", &format!("Note/{}", key_of(&old[2])), "--confirm", "--no-wait"]).success();
    while content(&app, &source.source_id, 1).await.is_ok()
        || text(&app, &source.source_id, 1).await.contains(&old[2])
    {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert!(content(&app, &source.source_id, 2).await.unwrap() == new.join("\n").as_bytes());
    worker.submit(&job, &notes(second, first.join("\n").len() + 1, 1, false)).await.unwrap();
    app.succeeded(&added.job_id).await;

    let whole = new.join("\n") + "\n";
    assert!(text(&app, &source.source_id, 2).await == whole);
    for record in app.records(json!({"find": "Note", "limit": 10_000})).await.unwrap() {
        let (line, place) = (parsed(&record.properties_json)["line"].clone(), &record.provenance[0]);
        assert_eq!(
            (place.source_version, &whole[place.start as usize..place.end as usize]),
            (2, line.as_str().unwrap())
        );
        assert_eq!(parsed(&place.locator_json)["page"], place.start / 1000);
    }

    // The locator of this one is kept with the new version's moves, and quotes it.
    let doomed = &new[100];
    server.cli(&["erase", &format!("Note/{}", key_of(doomed)), "--confirm"]).success();
    assert!(text(&app, &source.source_id, 2).await == whole.replace(doomed, &" ".repeat(doomed.len())));
    server.kill();
    server.offline(&["verify"]).success();
    if server.is_on_lmdb() {
        assert_eq!(crate::erasure::tags_with(&server, &doomed[..12]), [0; 0]);
    }
}

#[tokio::test]
async fn every_interface_cites_the_line_that_a_passage_has_now_and_the_past_stays() {
    let server = web::start(&[]);
    let ingest =
        |text: &str| server.cli_with_input(&["ingest", "-", "--name", "lease.md"], text.as_bytes()).success();
    let run = |command: &str, query: Value| json_lines(&server, &[command, &query.to_string()]);
    let place = |record: &Value| {
        json!([record["provenance"][0]["sourceVersion"], record["provenance"][0]["locator"]["line"]])
    };
    ingest("Notice is ninety days.\n");
    let passage = run("query", json!({"find": "Passage"})).remove(0);
    let (id, then) = (passage["id"].as_str().unwrap(), &passage["txTime"]);
    ingest("Pets are banned.\n\nRent is due monthly.\n\nNotice is ninety days.\n");

    let now = run("query", json!({"ids": [id]})).remove(0);
    assert_eq!((place(&now), &now["txTime"]), (json!([2, 5]), then));
    assert_eq!(run("query", json!({"ids": [id], "atTxTime": then})), std::slice::from_ref(&passage));
    assert_eq!(place(&json_lines(&server, &["query", "--text", "notice"])[0]), json!([2, 5]));
    let shown = json_lines(&server, &["sources", "of", id]).remove(0);
    assert_eq!((&shown["locator"]["line"], &shown["text"]), (&json!(5), &json!("Notice is ninety days.")));
    assert_eq!(
        place(&json_lines(&server, &["history", id])[0]),
        json!([1, 1]),
        "a history is as it was written"
    );

    let agent = Web::new(&server, "default", Audience::Mcp);
    let shown = &agent.tool("show_source", &json!({"id": id})).await.unwrap()["passages"][0];
    assert_eq!((&shown["locator"]["line"], &shown["text"]), (&json!(5), &json!("Notice is ninety days.")));

    let app = App::of(&server, "default").await;
    let walk = json!({"find": "Document", "expand": [{"direction": "out", "edges": true}]});
    let group =
        app.0.call(QueryRequest { query_json: walk.to_string().into() }).await.unwrap().related.remove(0);
    let places = group.records.iter().map(|record| &record.provenance[0]);
    let places = places.chain(group.relationships.iter().map(|link| &link.provenance[0]));
    let mut lines = Vec::from_iter(places.map(|place| (place.source_version, place.start)));
    lines.sort_unstable();
    assert_eq!(lines, [(2, 0), (2, 0), (2, 18), (2, 18), (2, 40), (2, 40)]);

    let compare = json!({"find": "Passage", "baseline": {"atTxTime": "2000-01-01"}, "comparison": {}});
    let delta = parsed(
        &app.0.call(CompareRequest { compare_json: compare.to_string().into() }).await.unwrap().delta_json,
    );
    assert_eq!(
        delta["added"].as_array().unwrap().iter().find(|added| added["id"] == id).map(place),
        Some(json!([2, 5]))
    );

    // A patch keeps its row's provenance, and a version that only moves rows leaves the past alone too.
    let patched = json_lines(&server, &["patch", id, r#"{"checked": true}"#]).remove(0);
    assert_eq!(place(&patched), json!([2, 5]));
    ingest("Rent is due monthly.\n\nNotice is ninety days.\n\nPets are banned.\n");
    assert_eq!(place(&run("query", json!({"ids": [id]}))[0]), json!([3, 3]));
    assert_eq!(place(&run("query", json!({"ids": [id], "atTxTime": patched["txTime"]}))[0]), json!([2, 5]));
}

#[tokio::test]
async fn dated_releases_in_any_order_are_each_cited_at_their_own_dates() {
    let server = Server::start();
    let mut table = Table::of_bytes(40_000, 8);
    let files = [(); 4].map(|()| {
        (0..5).for_each(|_| table.revise());
        table.csv()
    });
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [0, 3, 1, 2], [1, 3, 0, 2]] {
        let app = App::of(&server, &format!("t{}", order.map(|year| year.to_string()).concat())).await;
        for year in order {
            load(&app, &files[year], json!({"key": "id", "asOf": format!("202{year}-01-01")})).await;
        }
        for (version, year) in (1..).zip(order) {
            for time in ["atValidTime", "atSourceTime"] {
                check_places(
                    &app,
                    json!({"find": "t", time: format!("202{year}-06-01")}),
                    &files[year],
                    version,
                )
                .await;
            }
        }
    }
}

/// With `clarify` no row is spooled as a repeat, so that tenant shows what the long way gives.
#[tokio::test]
async fn rows_that_are_passed_over_as_repeats_give_what_comparing_them_would() {
    let server = Server::start();
    let kinds = [
        json!({}),
        json!({"asOf": "DATE"}),
        json!({"validFrom": "2015-01-01"}),
        json!({"validFrom": "day", "corrects": true}),
        json!({"validFrom": "day", "validTo": "until"}),
        json!({"validFrom": "day", "asOf": "DATE"}),
        json!({"asOf": "day", "confirm": true}),
        json!({"sourceTime": "day", "validFrom": "2015-01-01"}),
    ];
    for (seed, kind) in (0..).zip(kinds) {
        let apps =
            [App::of(&server, &format!("short{seed}")).await, App::of(&server, &format!("long{seed}")).await];
        let (mut random, is_dated) = (Rng::with_seed(seed), kind.to_string().contains("day"));
        // Key, value, start, end. With dates, a key may have several rows.
        let row = |random: &mut Rng, key: u32| {
            [key, random.u32(..3), random.u32(2001..2010), random.u32(2010..2013)]
        };
        let mut rows =
            Vec::from_iter((0..200).map(|key| row(&mut random, if is_dated { key % 150 } else { key })));
        for year in [2020, 2022, 2023, 2021, 2023] {
            let lines = rows
                .iter()
                .map(|[key, value, from, to]| format!("{key},{value},{from}-01-01,{to}-01-01,{}\n", key / 2));
            let file = format!("id,v,day,until,boss\n{}", String::from_iter(lines));
            let mut options = parsed(kind.to_string().replace("DATE", &format!("{year}-01-01")).as_bytes());
            (options["key"], options["links"]) = ("id".into(), json!(["BOSS=t:boss"]));
            let mut results = Vec::new();
            for (app, is_long) in apps.iter().zip([false, true]) {
                options["clarify"] = is_long.into();
                let added = app.upload("t.csv", "csv", options.clone(), file.as_bytes()).await.unwrap();
                let job = app
                    .job_when(&added.job_id, |job| {
                        matches!(job.state(), JobState::Succeeded | JobState::Failed)
                    })
                    .await;
                results.push((
                    job.state(),
                    String::from_utf8(job.stats_json.clone()).unwrap(),
                    answers(app).await,
                ));
            }
            assert!(year > 2020 || results[0].0 == JobState::Succeeded, "{kind}");
            assert_eq!((results[0].0, &results[0].1), (results[1].0, &results[1].1), "{kind} in {year}");
            assert_eq!(results[0].2.len(), results[1].2.len(), "{kind} in {year}");
            for (short, long) in results[0].2.iter().zip(&results[1].2) {
                assert_eq!(short, long, "{kind} in {year}");
            }
            for _ in 0..20 {
                let at = random.usize(..rows.len());
                match random.u8(..5) {
                    0 => drop(rows.remove(at)),
                    1 if is_dated => rows.insert(0, row(&mut random, rows[at][0])),
                    2 => rows[at][2] -= 1,
                    3 => rows[at][3] += 1,
                    _ => rows[at][1] += 1,
                }
            }
        }
    }
}

/// The values and places of all records and relationships, at several times.
async fn answers(app: &App) -> BTreeMap<String, String> {
    let mut answers = BTreeMap::new();
    for of in ["records", "relationships"] {
        for (valid, source) in
            [(2005, 2100), (2011, 2100), (2021, 2100), (2100, 2100), (2009, 2021), (2100, 2021)]
        {
            let query = json!({"of": of, "limit": 1000, "atValidTime": format!("{valid}-06-01"), "atSourceTime": format!("{source}-06-01")});
            let page = app.0.call(QueryRequest { query_json: query.to_string().into() }).await.unwrap();
            let records = page.records.into_iter().map(|one| (one.id, one.properties_json, one.provenance));
            let links =
                page.relationships.into_iter().map(|one| (one.id, one.properties_json, one.provenance));
            for (id, values, places) in records.chain(links) {
                let places =
                    Vec::from_iter(places.iter().map(|place| (place.source_version, place.start, place.end)));
                answers
                    .insert(format!("{id} at {valid}, {source}"), format!("{} {places:?}", parsed(&values)));
            }
        }
    }
    answers
}
