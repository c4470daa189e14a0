//! One salary, three writes, and what each pair of times then reads.
//!
//! Start `telha serve`, then run `cargo run --example salary`. It writes to the tenant `example`.

use telha::Result;
use telha::client::{Client, Options};
use telha::contracts::v1::{
    CreateRecordsRequest, DeleteRecordRequest, Interval, QueryRequest, RecordInput, UpdateRecordRequest,
};
use telha::time::{format_micros, parse_text};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(Options { tenant_id: "example".into(), ..Options::default() }).await?;
    salary_table(&client).await?.iter().for_each(|line| println!("{line}"));
    Ok(())
}

pub async fn salary_table(client: &Client) -> Result<Vec<String>> {
    // t1: Ada earns 6000 from 2020 on.
    let ada = RecordInput {
        labels: vec!["Employee".into()],
        properties_json: r#"{"salary": 6000}"#.into(),
        valid_time: span("2020-01-01", None)?,
        ..Default::default()
    };
    let created = client.write(CreateRecordsRequest { records: vec![ada], ..Default::default() }).await?;
    let (id, t1) = (&created.ids[0], created.tx_time);

    // t2: it turns out that she earned 6500 during 2021.
    let correction = UpdateRecordRequest {
        id: id.clone(),
        properties_json: r#"{"salary": 6500}"#.into(),
        valid_time: span("2021-01-01", Some("2022-01-01"))?,
        ..Default::default()
    };
    let t2 = client.write(correction).await?.record.unwrap_or_default().tx_time;

    // t3: she left at the start of 2024.
    let departure =
        DeleteRecordRequest { id: id.clone(), valid_time: span("2024-01-01", None)?, ..Default::default() };
    let t3 = client.write(departure).await?.tx_time;

    let mut table = Vec::new();
    for (valid_time, name, tx_time) in [
        ("2020-06-01", "t1", t1),
        ("2021-06-01", "t1", t1),
        ("2021-06-01", "t2", t2),
        ("2023-01-01", "t2", t2),
        ("2023-01-01", "t3", t3),
        ("2025-01-01", "t3", t3),
    ] {
        let query = serde_json::json!({"ids": [id], "atValidTime": valid_time, "atTxTime": tx_time});
        let page = client.call(QueryRequest { query_json: query.to_string().into() }).await?;
        let answer = page.records.first().map_or("nothing".into(), |record| {
            let Interval { start, end, .. } = record.valid_time.unwrap_or_default();
            let properties = String::from_utf8_lossy(&record.properties_json);
            format!("{properties} over [{}, {})", year(start), end.map_or("∞".into(), year))
        });
        table.push(format!("on {valid_time}, as known at {name}: {answer}"));
    }
    Ok(table)
}

/// For dates since 1970. Earlier ones go in the `before_epoch` fields.
fn span(start: &str, end: Option<&str>) -> Result<Option<Interval>> {
    let micros = |date| parse_text(date).map(i64::cast_unsigned);
    Ok(Some(Interval { start: micros(start)?, end: end.map(micros).transpose()?, ..Default::default() }))
}

fn year(micros: u64) -> String {
    format_micros(micros.cast_signed())[..4].to_owned()
}
