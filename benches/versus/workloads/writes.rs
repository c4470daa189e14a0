//! Writes, into the tables that hold the seeded data and its two indexes.

use fastrand::Rng;
use serde_json::Value;
use telha::client::Client;
use telha::contracts::v1::{CreateRecordsRequest, UpdateRecordRequest};
use uuid::Uuid;

use super::reads::RECORD_BY_ID;
use super::{At, PointRead, Record, record_columns};
use crate::data::{self, Data, LABEL};
use crate::load::{History, record_input};
use crate::peer::{Column, CopyRows, Raw, Session};
use crate::race::Workload;
use crate::{Bench, Result};

/// What a record says. The ids and times of new versions differ between the sides.
pub type Content = (Vec<String>, Value);

pub async fn read_back(
    client: &Client,
    session: &Session,
    at: At,
    [ours, theirs]: [Uuid; 2],
) -> Result<[Record; 2]> {
    let ours = PointRead.telha(client, &(at, ours)).await?;
    let theirs = PointRead.postgres(session, &(at, theirs)).await?;
    Ok([
        Record::from_telha(ours.records.first().ok_or("Telha does not show a write")?)?,
        Record::from_postgres(theirs.first().ok_or("PostgreSQL does not show a write")?, 0)?,
    ])
}

pub async fn contents(client: &Client, session: &Session, ids: [Uuid; 2]) -> Result<[Content; 2]> {
    Ok(read_back(client, session, At::default(), ids).await?.map(|record| (record.labels, record.properties)))
}

/// One new record a call, under an id that the server makes.
pub struct Create<const CALLERS: usize>;

impl<const CALLERS: usize> Workload for Create<CALLERS> {
    /// A lone caller waits for one flush on either side.
    const TARGET: f64 = if CALLERS == 1 { 1.0 } else { 2.0 };
    const CALLERS: usize = CALLERS;
    const WRITES: bool = true;
    const STATEMENTS: &[&str] =
        &[RECORD_BY_ID, "INSERT INTO records (labels, properties) VALUES ($1, $2) RETURNING id, written"];
    type Question = (Data, u64);
    type Ours = String;
    type Theirs = Uuid;
    type Answer = Content;

    async fn prepare(_: &Bench) -> Result<Self> {
        Ok(Self)
    }

    fn question(&self, history: &History, _: &mut Rng, number: u64) -> (Data, u64) {
        (history.data, history.data.records + number)
    }

    async fn telha(&self, client: &Client, &(data, record): &(Data, u64)) -> Result<String> {
        let request =
            CreateRecordsRequest { records: vec![record_input(data, record)], ..Default::default() };
        Ok(client.call(request).await?.ids.pop().ok_or("no id came back")?)
    }

    async fn postgres(&self, session: &Session, &(data, record): &(Data, u64)) -> Result<Uuid> {
        let rows =
            session.run(1, &[&Column::Labels(LABEL), &Column::Json(&data.properties(record, 0))]).await?;
        rows[0].try_get::<_, Raw<'_>>(0)?.id()
    }

    async fn answers(&self, ours: (&Client, String), theirs: (&Session, Uuid)) -> Result<[Content; 2]> {
        contents(ours.0, theirs.0, [ours.1.parse()?, theirs.1]).await
    }
}

/// A new salary from now on. The call returns the record.
pub struct Update;

impl Workload for Update {
    const TARGET: f64 = 3.0;
    const WRITES: bool = true;
    const STATEMENTS: &[&str] = &[
        RECORD_BY_ID,
        concat!(
            "WITH closed AS (UPDATE records SET tx_to = now()
                 WHERE id = $1 AND tx_to = 'infinity' AND valid_to > now() AND tx_from < now() RETURNING *)
             INSERT INTO records AS r (id, valid_from, valid_to, written, labels, properties)
             SELECT id, greatest(valid_from, now()), valid_to, now(), labels, properties || $2 FROM closed
             UNION ALL SELECT id, valid_from, now(), written, labels, properties FROM closed WHERE valid_from < now()
             RETURNING ",
            record_columns!()
        ),
    ];
    /// The id, and the patch.
    type Question = (Uuid, String);
    type Ours = ();
    type Theirs = Uuid;
    /// What the record says now, and what it says of a moment ago.
    type Answer = [Content; 2];

    async fn prepare(_: &Bench) -> Result<Self> {
        Ok(Self)
    }

    fn question(&self, history: &History, random: &mut Rng, _: u64) -> (Uuid, String) {
        (
            data::id(history.data.any_record(random)),
            format!(r#"{{"salary":{}}}"#, random.u32(20_000..200_000)),
        )
    }

    async fn telha(&self, client: &Client, (id, patch): &(Uuid, String)) -> Result<()> {
        let (id, properties_json) = (id.to_string(), patch.as_bytes().into());
        client.call(UpdateRecordRequest { id, properties_json, patch: true, ..Default::default() }).await?;
        Ok(())
    }

    async fn postgres(&self, session: &Session, (id, patch): &(Uuid, String)) -> Result<Uuid> {
        // Nothing is closed when another update of the record commits first.
        while session.run(1, &[&Column::Id(*id), &Column::Json(patch.as_bytes())]).await?.is_empty() {}
        Ok(*id)
    }

    async fn answers(
        &self,
        (client, ()): (&Client, ()),
        (session, id): (&Session, Uuid),
    ) -> Result<[Self::Answer; 2]> {
        let [ours, theirs] = read_back(client, session, At::default(), [id, id]).await?;
        let before = At { valid_micros: Some(ours.valid_micros[0] - 1), tx_micros: None };
        let [ours_before, theirs_before] = read_back(client, session, before, [id, id]).await?;
        let content = |record: Record| (record.labels, record.properties);
        Ok([[ours, ours_before].map(content), [theirs, theirs_before].map(content)])
    }
}

/// 1,000 new records a call. `COPY` returns no ids, so PostgreSQL's client makes them.
pub struct BulkLoad;

const RECORDS_PER_CALL: u64 = 1_000;

impl Workload for BulkLoad {
    const TARGET: f64 = 2.0;
    const CALLERS: usize = 4;
    const UNITS: f64 = RECORDS_PER_CALL as f64;
    const WRITES: bool = true;
    const STATEMENTS: &[&str] =
        &[RECORD_BY_ID, "COPY records (id, labels, properties) FROM STDIN (FORMAT binary)"];
    /// The number of the first record.
    type Question = (Data, u64);
    type Ours = Vec<String>;
    type Theirs = Vec<Uuid>;
    type Answer = Vec<Content>;

    async fn prepare(_: &Bench) -> Result<Self> {
        Ok(Self)
    }

    fn question(&self, history: &History, _: &mut Rng, number: u64) -> (Data, u64) {
        (history.data, history.data.records + number % 100_000 * RECORDS_PER_CALL)
    }

    async fn telha(&self, client: &Client, &(data, first): &(Data, u64)) -> Result<Vec<String>> {
        let records = (first..first + RECORDS_PER_CALL).map(|record| record_input(data, record)).collect();
        Ok(client.call(CreateRecordsRequest { records, ..Default::default() }).await?.ids)
    }

    async fn postgres(&self, session: &Session, &(data, first): &(Data, u64)) -> Result<Vec<Uuid>> {
        let ids: Vec<_> = (0..RECORDS_PER_CALL).map(|_| Uuid::now_v7()).collect();
        let mut rows = CopyRows::default();
        for (record, id) in (first..).zip(&ids) {
            rows.add(&[Column::Id(*id), Column::Labels(LABEL), Column::Json(&data.properties(record, 0))]);
        }
        session.copy(1, [rows].into_iter()).await?;
        Ok(ids)
    }

    async fn answers(
        &self,
        (client, ours): (&Client, Vec<String>),
        (session, theirs): (&Session, Vec<Uuid>),
    ) -> Result<[Vec<Content>; 2]> {
        let mut answers = [Vec::new(), Vec::new()];
        for (index, theirs) in theirs.into_iter().enumerate().step_by(37) {
            let ids = [ours.get(index).ok_or("too few ids came back")?.parse()?, theirs];
            answers
                .iter_mut()
                .zip(contents(client, session, ids).await?)
                .for_each(|(all, one)| all.push(one));
        }
        Ok(answers)
    }
}
