//! Puts the same history into both sides. Telha goes first, since it chooses the transaction times.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use telha::client::Client;
use telha::contracts::Audience;
use telha::contracts::v1::*;
use telha::graph::Id;

use crate::Result;
use crate::data::{self, Data, FOREVER, GENERATIONS, INDEXED, LABEL, LINK_TYPE};
use crate::peer::{Column, CopyRows, Peer};

const RECORDS_PER_COMMIT: u64 = 1_000;
const COMMITS_AT_ONCE: usize = 4;

/// When each part of the data was committed.
#[derive(Clone)]
pub struct History {
    pub data: Data,
    /// By generation, then by batch of records.
    versions: Vec<Vec<i64>>,
    links: Vec<i64>,
    ends: Vec<i64>,
    pub load_time: Duration,
}

impl History {
    /// The transaction time by which a generation, and every link, had been written.
    pub fn end_of(&self, generation: usize) -> i64 {
        self.ends[generation]
    }
}

pub fn interval(start_micros: i64, end_micros: i64) -> Option<Interval> {
    let end = (end_micros != FOREVER).then_some(end_micros as u64);
    Some(Interval { start: start_micros as u64, end, ..Default::default() })
}

pub fn record_input(data: Data, record: u64) -> RecordInput {
    RecordInput {
        labels: vec![LABEL.into()],
        properties_json: data.properties(record, 0),
        ..Default::default()
    }
}

pub async fn declare_indexes(client: &Client) -> Result<()> {
    let admin = client.with_audience(Audience::Admin)?;
    for field in INDEXED {
        let fields = vec![field.into()];
        admin.call(CreateIndexRequest { label: LABEL.into(), fields, ..Default::default() }).await?;
    }
    while !admin.call(ListIndexesRequest::default()).await?.indexes.iter().all(|index| index.ready) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

pub async fn into_telha(client: &Client, data: Data) -> Result<History> {
    declare_indexes(client).await?;
    let started = Instant::now();
    let first = commit_each(client, data, |record, batch| {
        batch.records.push(RecordInput {
            id: Some(data::id(record).to_string()),
            valid_time: interval(data::start_micros(record, 0), FOREVER),
            ..record_input(data, record)
        });
    });
    let mut versions = vec![first.await?];
    let links = commit_each(client, data, |record, batch| {
        batch.relationships.extend(data.links(record).iter().map(|link| RelationshipStandalone {
            id: Some(link_id(record, link.to).to_string()),
            r#type: LINK_TYPE.into(),
            from_id: data::id(record).to_string(),
            to_id: data::id(link.to).to_string(),
            valid_time: interval(link.start_micros, link.end_micros),
            ..Default::default()
        }));
    });
    let links = links.await?;
    for generation in 1..GENERATIONS {
        let later = commit_each(client, data, |record, batch| {
            batch.updates.extend(data.has_version(record, generation).then(|| UpdateRecordRequest {
                id: data::id(record).to_string(),
                properties_json: data.properties(record, generation),
                valid_time: interval(data::start_micros(record, generation), FOREVER),
                ..Default::default()
            }));
        });
        versions.push(later.await?);
    }
    let ends = versions.iter().filter_map(|times| times.iter().chain(&links).copied().max()).collect();
    Ok(History { data, versions, links, ends, load_time: started.elapsed() })
}

/// Makes a commit for each batch of records, and gives their times.
async fn commit_each(
    client: &Client,
    data: Data,
    add: impl Fn(u64, &mut BatchWriteRequest),
) -> Result<Vec<i64>> {
    let commit = async |records: Range<u64>| {
        let mut batch = BatchWriteRequest::default();
        records.for_each(|record| add(record, &mut batch));
        Ok(client.call(batch).await?.tx_time as i64)
    };
    stream::iter(batches(data)).map(commit).buffered(COMMITS_AT_ONCE).try_collect().await
}

fn batches(data: Data) -> impl Iterator<Item = Range<u64>> {
    (0..data.records / RECORDS_PER_COMMIT).map(|n| n * RECORDS_PER_COMMIT..(n + 1) * RECORDS_PER_COMMIT)
}

fn link_id(from: u64, to: u64) -> uuid::Uuid {
    Id::of_link(LINK_TYPE, Id(data::id(from)), Id(data::id(to))).0
}

/// Leaves the tables at their best: each record's rows together, fresh indexes, all frozen.
pub async fn into_postgres(peer: &Peer, history: &History) -> Result<()> {
    peer.execute(include_str!("peer_tables.sql")).await?;
    let session = peer
        .session(&[
            "COPY records FROM STDIN (FORMAT binary)",
            "COPY links (id, from_id, to_id, valid_from, valid_to, tx_from, type) FROM STDIN (FORMAT binary)",
        ])
        .await?;
    for (statement, add) in [add_rectangles, add_links].into_iter().enumerate() {
        let rows = |records: Range<u64>| {
            let mut rows = CopyRows::default();
            records.for_each(|record| add(&mut rows, history, record));
            rows
        };
        session.copy(statement, batches(history.data).map(rows)).await?;
    }
    peer.execute("VACUUM (FREEZE)").await?;
    peer.execute(include_str!("peer_indexes.sql")).await?;
    peer.execute("ANALYZE records, links").await?;
    peer.warm_up().await
}

/// A version is one row until the next is written, and from then on another that ends where that starts.
fn add_rectangles(rows: &mut CopyRows, history: &History, record: u64) {
    let data = history.data;
    let written = |generation: usize| history.versions[generation][(record / RECORDS_PER_COMMIT) as usize];
    let mut generations =
        (0..GENERATIONS).filter(|generation| data.has_version(record, *generation)).peekable();
    while let Some(generation) = generations.next() {
        let properties = data.properties(record, generation);
        let mut add = |valid_to, tx_from, tx_to| {
            rows.add(&[
                Column::Id(data::id(record)),
                Column::Time(data::start_micros(record, generation)),
                Column::Time(valid_to),
                Column::Time(tx_from),
                Column::Time(tx_to),
                Column::Time(written(generation)),
                Column::Labels(LABEL),
                Column::Json(&properties),
            ]);
        };
        let next = generations.peek().copied();
        add(FOREVER, written(generation), next.map_or(FOREVER, written));
        if let Some(next) = next {
            add(data::start_micros(record, next), written(next), FOREVER);
        }
    }
}

fn add_links(rows: &mut CopyRows, history: &History, record: u64) {
    for link in history.data.links(record) {
        rows.add(&[
            Column::Id(link_id(record, link.to)),
            Column::Id(data::id(record)),
            Column::Id(data::id(link.to)),
            Column::Time(link.start_micros),
            Column::Time(link.end_micros),
            Column::Time(history.links[(record / RECORDS_PER_COMMIT) as usize]),
            Column::Text(LINK_TYPE),
        ]);
    }
}
