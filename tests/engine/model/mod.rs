//! Random histories and queries, checked against a naive model of the manual.

mod answers;
mod generate;
mod reverts;
mod timelines;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::json::forms;
use telha::settings::Settings;
use telha::store::{LmdbStore, Store};

use self::timelines::Model;
use crate::rig::Rig;
use crate::store_probe::{Faults, ProbeStore};

const INDEXES: &[&[&str]] =
    &[&["n"], &["s"], &["tags"], &["o.k"], &[r"o\.k"], &["s", "n"], &["tags", "o.k"], &["n", "s", "tags"]];

struct Run {
    rig: Rig,
    /// Beneath the faults.
    stored: Arc<dyn Store>,
    model: Model,
    random: Rng,
    seed: u64,
    /// How often each plan and each refusal came up, to show that the run reached them.
    seen: BTreeMap<String, usize>,
}

impl Run {
    /// The seed also chooses the store and the budgets.
    fn new(seed: u64) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let stored: Arc<dyn Store> = Arc::new(LmdbStore::open(directory.path()).unwrap());
        let probe = (seed % 2 == 1).then(|| ProbeStore::new(stored.clone(), seed));
        let store = probe.clone().map_or(stored.clone(), |probe| probe);
        let mut settings = Settings::default();
        if seed.is_multiple_of(3) {
            (settings.query.scan_budget, settings.query.memory_bytes) = (3, 700);
        }
        let rig = Rig::over(store, settings, directory);
        probe.inspect(|probe| probe.set_faults(Faults { conflict: 0.3, unknown: 0.2 }));
        Self {
            rig,
            stored,
            model: Model::default(),
            random: Rng::with_seed(seed),
            seed,
            seen: BTreeMap::new(),
        }
    }

    async fn write(&mut self) {
        if self.random.u8(..20) == 0 {
            self.rig.clock.shift(self.random.i64(-3..=3) * 60_000_000);
        }
        let soon = self.rig.clock.now_micros().max(self.model.last_tx() + 1);
        let mut batches = std::iter::repeat_with(|| match self.random.u8(..6) {
            0 => generate::patches(&mut self.random),
            _ => generate::batch(&mut self.random, &self.model),
        });
        let batch =
            batches.find(|batch| self.model.clone().apply(batch, soon) != Err(timelines::BACKDATED)).unwrap();
        self.commit(batch).await;
    }

    async fn commit(&mut self, batch: BatchWriteRequest) {
        let outcome = until_known(async || self.rig.engine.call(&self.rig.app, batch.clone()).await).await;
        let tx = outcome
            .as_ref()
            .map_or(self.rig.clock.now_micros().max(self.model.last_tx() + 1), |done| done.tx_time as i64);
        assert!(tx > self.model.last_tx(), "seed {}: transaction time must rise", self.seed);
        let outcome = outcome.map(drop).map_err(|error| error.reason());
        assert_eq!(outcome, self.model.apply(&batch, tx), "seed {}: {batch:?}", self.seed);
        *self.seen.entry(format!("{outcome:?}")).or_default() += 1;
    }

    async fn index(&mut self, indexes: &[&[&str]]) {
        for (label, fields) in
            ["A", "B"].into_iter().flat_map(|label| indexes.iter().map(move |fields| (label, fields)))
        {
            until_known(async || self.rig.try_index(label, fields).await).await.unwrap();
        }
    }

    async fn make_unique(&mut self) {
        let (label, name, fields) = ("A".into(), "unique".into(), vec!["s".into()]);
        let request = CreateIndexRequest { label, name, fields, unique: true, ..Default::default() };
        until_known(async || self.rig.engine.call(&self.rig.admin, request.clone()).await).await.unwrap();
        self.model.is_unique = true;
    }

    async fn check_histories(&mut self) {
        for (id, entity) in &self.model.entities {
            let mut request =
                GetHistoryRequest { id: id.clone(), limit: self.random.u32(1..20), ..Default::default() };
            let mut versions = Vec::new();
            loop {
                let page = self.rig.engine.call(&self.rig.app, request.clone()).await.unwrap();
                versions.extend(rows(&page.versions, &page.relationship_versions));
                request.cursor = page.next_cursor;
                if request.cursor.is_none() {
                    break;
                }
            }
            assert_eq!(versions, answers::history(id, entity), "seed {}: history of {id}", self.seed);
        }
    }

    async fn check_query(&mut self) {
        let query = generate::query(&mut self.random, &self.model);
        let request = QueryRequest { query_json: query.to_string().into() };
        if query.get("aggregate").is_some()
            && let Err(refusal) = self.rig.engine.call(&self.rig.app, request).await
        {
            return self.check_refused_sum(query, &refusal).await;
        }
        let pages = self.rig.pages(query.clone()).await;
        let plan = &pages[0].stats.as_ref().unwrap().plan;
        for word in ["index", "in order", "then sort", "aggregate", "walk", "of one record"] {
            *self.seen.entry(word.into()).or_default() += usize::from(plan.contains(word));
        }
        let mut found = Vec::new();
        for page in &pages {
            if page.stats.as_ref().unwrap().plan.starts_with("listed") {
                let what = if page.aggregates_json.is_empty() { "listed rows" } else { "listed groups" };
                *self.seen.entry(what.into()).or_default() += 1;
            }
            let mut listed = rows(&page.records, &page.relationships);
            for group in &page.related {
                let reached = group.records.iter().zip(&group.hops).map(|(record, hops)| (*hops, &record.id));
                assert!(group.hops.is_sorted() && !group.truncated);
                let row = listed.iter_mut().find(|row| row["id"] == group.record_id).unwrap();
                row["reached"] = json!(reached.collect::<std::collections::BTreeSet<_>>());
                row["edges"] = json!(sorted(rows(&[], &group.relationships)));
            }
            listed.extend(serde_json::from_slice::<Vec<Value>>(&page.aggregates_json).unwrap_or_default());
            assert!(listed.len() as u64 <= query["limit"].as_u64().unwrap());
            found.extend(listed);
        }
        let coordinate: Value = serde_json::from_slice(&pages[0].coordinate_json).unwrap();
        let mut expected =
            answers::query(&self.model, &query, answers::moment(&self.model, &query, &query, &coordinate));
        let [numbers, others] = answers::take_tally(&mut expected);
        assert!(numbers > 0 || others == 0, "seed {}: {query} summed no number", self.seed);
        for page in &pages {
            let left_out = page.left_out.iter().map(|metric| metric.count).sum::<u64>();
            assert_eq!(left_out, others, "seed {}: {query}", self.seed);
        }
        *self.seen.entry("left out".into()).or_default() += others as usize;
        if query.get("orderBy").is_none() && query.get("aggregate").is_none() {
            (found, expected) = (sorted(found), sorted(expected));
        }
        *self.seen.entry("rows".into()).or_default() += found.len();
        assert!(
            answers::compare_values(&json!(found), &json!(expected)).is_eq(),
            "seed {}: {query} by {plan}\n{found:#?}\n{expected:#?}",
            self.seed
        );
    }

    async fn check_refused_sum(&self, query: Value, refusal: &telha::Error) {
        let mut counting = query.clone();
        counting["aggregate"]["metrics"]["sum"] = json!({"$count": {}});
        let coordinate = serde_json::from_slice(&self.rig.pages(counting).await[0].coordinate_json).unwrap();
        let moment = answers::moment(&self.model, &query, &query, &coordinate);
        let [numbers, others] = answers::take_tally(&mut answers::query(&self.model, &query, moment));
        let is_due = numbers == 0 && refusal.to_string().contains(&format!("only {others} value"));
        assert!(is_due, "seed {}: {query}: {refusal}", self.seed);
    }

    async fn check_compare(&mut self) {
        let mut request = generate::comparison(&mut self.random, &self.model);
        let (mut found, mut stats) = (BTreeMap::<_, Vec<Value>>::new(), None);
        loop {
            let compare_json = request.to_string().into();
            let page = self.rig.engine.call(&self.rig.app, CompareRequest { compare_json }).await.unwrap();
            let page: Value = serde_json::from_slice(&page.delta_json).unwrap();
            for list in ["added", "removed", "modified"] {
                found.entry(list).or_default().extend(page[list].as_array().unwrap().iter().cloned());
            }
            stats.get_or_insert(page["stats"].clone());
            request["cursor"] = page["nextCursor"].clone();
            if request["cursor"].is_null() {
                break;
            }
        }
        let sides = ["baseline", "comparison"].map(|side| {
            answers::moment(&self.model, &request, &request[side], &stats.as_ref().unwrap()[side])
        });
        for (list, entries) in &found {
            *self.seen.entry(list.to_string()).or_default() += entries.len();
        }
        answers::check_delta(&self.model, &request, sides, &found, &format!("seed {}: {request}", self.seed));
    }
}

async fn until_known<T>(call: impl AsyncFn() -> telha::Result<T>) -> telha::Result<T> {
    loop {
        match call().await {
            Err(error) if error.reason() == Reason::StoreUnavailable => {}
            outcome => return outcome,
        }
    }
}

fn rows(records: &[RecordVersion], relationships: &[RelationshipVersion]) -> Vec<Value> {
    records
        .iter()
        .map(forms::record)
        .chain(relationships.iter().map(forms::relationship))
        .map(|form| json!(form))
        .collect()
}

fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_cached_key(|row| format!("{}{}", row["id"], row["validTime"]));
    rows
}

/// `TELHA_TEST_SEEDS` makes a longer run.
async fn explore(indexes: &[&[&str]], wanted: &[&str]) {
    let mut seen = BTreeMap::<String, usize>::new();
    for seed in 0..std::env::var("TELHA_TEST_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        let mut run = Run::new(seed);
        let (early, late) = indexes.split_at(if seed % 4 < 2 { 0 } else { indexes.len() });
        run.index(early).await;
        if !indexes.is_empty() && seed % 3 > 0 {
            run.make_unique().await;
        }
        for round in 0..3 {
            for step in 1..=90 {
                run.write().await;
                if step % 9 == 0 {
                    run.revert().await;
                }
            }
            if round == 1 {
                run.index(late).await;
            }
            for _ in 0..50 {
                run.check_query().await;
            }
            for _ in 0..12 {
                run.check_compare().await;
            }
        }
        run.check_histories().await;
        let longest = run.model.entities.values().map(|entity| entity.versions.len()).max();
        assert!(longest > Some(33), "seed {seed}: some history must reach the archive twice");
        seen.extend(run.model.met.iter().map(|case| (case.to_string(), 1)));
        run.seen.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
    }
    let always = [
        "Ok(())",
        "Err(AlreadyExists)",
        "Err(NotFound)",
        "Err(RecordDeleted)",
        "Err(VersionConflict)",
        "a part stopped",
        "an idle patch",
        "a join",
        "all since undone",
        "one undone",
        "one undone beneath later edits",
        "undoing: Err(StateConflict)",
        "rows",
        "then sort",
        "aggregate",
        "walk",
        "of one record",
        "listed rows",
        "listed groups",
        "left out",
        "added",
        "removed",
        "modified",
    ];
    for what in always.iter().chain(wanted) {
        assert!(seen.get(*what) > Some(&0), "the run never met {what}: {seen:?}");
    }
}

#[tokio::test]
async fn the_engine_agrees_with_the_model_without_indexes() {
    explore(&[], &[]).await;
}

#[tokio::test]
async fn the_engine_agrees_with_the_model_with_indexes() {
    explore(INDEXES, &["index", "in order", "Err(UniqueViolation)", "undoing: Err(UniqueViolation)"]).await;
}
