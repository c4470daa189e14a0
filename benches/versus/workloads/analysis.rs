//! Large reads, by one caller.

use fastrand::Rng;
use serde::Deserialize;
use serde_json::Value;
use telha::client::Client;
use telha::contracts::v1::{CompareRequest, CompareResponse, QueryResponse};
use telha::time::parse_text;
use tokio_postgres::Row;

use super::{At, Record, in_order, visible, whole_answer};
use crate::data::{FOREVER, GENERATIONS, LABEL};
use crate::load::History;
use crate::peer::{Column, Session};
use crate::race::Workload;
use crate::{Bench, Result};

/// The head count and payroll of each of 100 cities. Neither side has an index that helps.
pub struct GroupBy;

#[derive(Debug, PartialEq, Deserialize)]
pub struct Group {
    city: String,
    people: i64,
    payroll: i64,
}

impl Workload for GroupBy {
    const TARGET: f64 = 3.0;
    const CALLERS: usize = 1;
    const STATEMENTS: &[&str] = &[concat!(
        "SELECT r.properties ->> 'city', count(*), sum((r.properties ->> 'salary')::integer) FROM records r WHERE ",
        visible!("r"),
        " GROUP BY 1"
    )];
    const PLANS: &[&str] = &[
        "SET plan_cache_mode = force_custom_plan; SET enable_seqscan = off; SET enable_bitmapscan = off",
        "SET plan_cache_mode = force_custom_plan; SET enable_seqscan = off; SET enable_indexscan = off",
        "SET plan_cache_mode = force_custom_plan; SET enable_bitmapscan = off; SET enable_indexscan = off",
    ];
    type Question = At;
    type Ours = QueryResponse;
    type Theirs = Vec<Row>;
    type Answer = Vec<Group>;

    async fn prepare(_: &Bench) -> Result<Self> {
        Ok(Self)
    }

    fn question(&self, history: &History, random: &mut Rng, number: u64) -> At {
        At::in_turn(history, random, number)
    }

    async fn telha(&self, client: &Client, at: &At) -> Result<QueryResponse> {
        let aggregate =
            r#"{"groupBy":["city"],"metrics":{"people":{"$count":{}},"payroll":{"$sum":"salary"}}}"#;
        let query = at.query(format_args!(r#""find":"{LABEL}","aggregate":{aggregate},"limit":1000"#));
        whole_answer(client, query).await
    }

    async fn postgres(&self, session: &Session, at: &At) -> Result<Vec<Row>> {
        let [valid, tx] = at.parameters();
        session.run(0, &[&valid, &tx]).await
    }

    async fn answers(
        &self,
        (_, ours): (&Client, QueryResponse),
        (_, theirs): (&Session, Vec<Row>),
    ) -> Result<[Vec<Group>; 2]> {
        let group = |row: &Row| {
            Ok(Group { city: row.try_get(0)?, people: row.try_get(1)?, payroll: row.try_get(2)? })
        };
        let theirs = theirs.iter().map(group).collect::<Result<_>>()?;
        in_order([serde_json::from_slice(&ours.aggregates_json)?, theirs], |group: &Group| group.city.clone())
    }
}

/// What the last generation changed in the present: 1,000 records, each before and after.
/// Telha also lists the properties that differ, which PostgreSQL is spared.
pub struct Compare;

impl Workload for Compare {
    const TARGET: f64 = 3.0;
    const CALLERS: usize = 1;
    const STATEMENTS: &[&str] = &["
        SELECT b.id, b.labels, b.properties, b.valid_from, b.valid_to, b.written,
               a.id, a.labels, a.properties, a.valid_from, a.valid_to, a.written
        FROM (SELECT * FROM records WHERE tx_to > $2 AND tx_to <= $3
                  AND tx_from <= $2 AND valid_from <= $1 AND valid_to > $1) b
        FULL JOIN (SELECT * FROM records WHERE tx_from > $2 AND tx_from <= $3
                  AND (tx_to > $3 AND valid_from <= $1 AND valid_to > $1) IS TRUE) a USING (id)
        WHERE a.properties IS DISTINCT FROM b.properties OR a.labels IS DISTINCT FROM b.labels"];
    /// A valid time, and the two transaction times.
    type Question = [i64; 3];
    type Ours = CompareResponse;
    type Theirs = Vec<Row>;
    type Answer = Vec<[Record; 2]>;

    async fn prepare(_: &Bench) -> Result<Self> {
        Ok(Self)
    }

    fn question(&self, history: &History, _: &mut Rng, _: u64) -> [i64; 3] {
        let [before, after] = [2, 1].map(|back| history.end_of(GENERATIONS - back));
        [after, before, after]
    }

    async fn telha(&self, client: &Client, [valid, before, after]: &[i64; 3]) -> Result<CompareResponse> {
        let [baseline, comparison] =
            [before, after].map(|tx| format!(r#"{{"atValidTime":{valid},"atTxTime":{tx}}}"#));
        let text =
            format!(r#"{{"find":"{LABEL}","baseline":{baseline},"comparison":{comparison},"limit":10000}}"#);
        Ok(client.call(CompareRequest { compare_json: text.into() }).await?)
    }

    async fn postgres(&self, session: &Session, times: &[i64; 3]) -> Result<Vec<Row>> {
        let [valid, before, after] = times.map(Column::Time);
        session.run(0, &[&valid, &before, &after]).await
    }

    async fn answers(
        &self,
        (_, ours): (&Client, CompareResponse),
        (_, theirs): (&Session, Vec<Row>),
    ) -> Result<[Self::Answer; 2]> {
        let delta: Value = serde_json::from_slice(&ours.delta_json)?;
        let modified = delta["modified"].as_array().ok_or("there is no list of what was modified")?;
        let ours =
            modified.iter().map(|entry| Ok([from_json(&entry["before"])?, from_json(&entry["after"])?]));
        let theirs =
            theirs.iter().map(|row| Ok([Record::from_postgres(row, 0)?, Record::from_postgres(row, 6)?]));
        in_order([ours.collect::<Result<_>>()?, theirs.collect::<Result<_>>()?], |[before, _]| before.id)
    }
}

fn from_json(record: &Value) -> Result<Record> {
    let micros = |time: &Value| time.as_str().map_or(Ok(FOREVER), parse_text);
    Ok(Record {
        id: Deserialize::deserialize(&record["id"])?,
        labels: Deserialize::deserialize(&record["labels"])?,
        properties: record["properties"].clone(),
        valid_micros: [micros(&record["validTime"]["start"])?, micros(&record["validTime"]["end"])?],
        tx_micros: micros(&record["txTime"])?,
    })
}
