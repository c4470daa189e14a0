//! Reads that an index serves.

use fastrand::Rng;
use telha::client::Client;
use telha::contracts::v1::QueryResponse;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{At, Record, in_order, record_columns, records, visible, whole_answer};
use crate::data::{self, LABEL, LINK_TYPE};
use crate::load::History;
use crate::peer::{Column, Session};
use crate::race::Workload;
use crate::{Bench, Result};

/// One record by id.
pub struct PointRead;

pub const RECORD_BY_ID: &str =
    concat!("SELECT ", record_columns!(), " FROM records r WHERE r.id = $3 AND ", visible!("r"), " LIMIT 1");

impl Workload for PointRead {
    const TARGET: f64 = 2.0;
    const IS_SMALL: bool = true;
    const STATEMENTS: &[&str] = &[RECORD_BY_ID];
    type Question = (At, Uuid);
    type Ours = QueryResponse;
    type Theirs = Vec<Row>;
    type Answer = Vec<Record>;

    async fn prepare(_: &Bench) -> Result<Self> {
        Ok(Self)
    }

    fn question(&self, history: &History, random: &mut Rng, number: u64) -> (At, Uuid) {
        (At::in_turn(history, random, number), data::id(history.data.any_record(random)))
    }

    async fn telha(&self, client: &Client, (at, id): &(At, Uuid)) -> Result<QueryResponse> {
        let query = at.query(format_args!(r#""ids":["{id}"]"#));
        whole_answer(client, query).await
    }

    async fn postgres(&self, session: &Session, (at, id): &(At, Uuid)) -> Result<Vec<Row>> {
        let [valid, tx] = at.parameters();
        session.run(0, &[&valid, &tx, &Column::Id(*id)]).await
    }

    async fn answers(
        &self,
        (_, ours): (&Client, QueryResponse),
        (_, theirs): (&Session, Vec<Row>),
    ) -> Result<[Vec<Record>; 2]> {
        records(&ours.records, &theirs)
    }
}

/// Everyone in a team: about 100 records.
pub struct Filter;

impl Workload for Filter {
    const TARGET: f64 = 2.0;
    const STATEMENTS: &[&str] = &[concat!(
        "SELECT ",
        record_columns!(),
        " FROM records r WHERE r.properties ->> 'team' = $3 AND ",
        visible!("r")
    )];
    type Question = (At, String);
    type Ours = QueryResponse;
    type Theirs = Vec<Row>;
    type Answer = Vec<Record>;

    async fn prepare(_: &Bench) -> Result<Self> {
        Ok(Self)
    }

    fn question(&self, history: &History, random: &mut Rng, number: u64) -> (At, String) {
        (At::in_turn(history, random, number), history.data.any_team(random))
    }

    async fn telha(&self, client: &Client, (at, team): &(At, String)) -> Result<QueryResponse> {
        let query = at.query(format_args!(r#""find":"{LABEL}","where":{{"team":"{team}"}},"limit":10000"#));
        whole_answer(client, query).await
    }

    async fn postgres(&self, session: &Session, (at, team): &(At, String)) -> Result<Vec<Row>> {
        let [valid, tx] = at.parameters();
        session.run(0, &[&valid, &tx, team]).await
    }

    async fn answers(
        &self,
        (_, ours): (&Client, QueryResponse),
        (_, theirs): (&Session, Vec<Row>),
    ) -> Result<[Vec<Record>; 2]> {
        records(&ours.records, &theirs)
    }
}

/// A record, and all within two relationships of it: about 110, each once, with its distance.
pub struct TwoHops;

impl Workload for TwoHops {
    const TARGET: f64 = 4.0;
    const STATEMENTS: &[&str] = &[concat!(
        "WITH start AS MATERIALIZED (SELECT ",
        record_columns!(),
        " FROM records r
             WHERE r.id = $3 AND ",
        visible!("r"),
        " LIMIT 1),
         near AS MATERIALIZED (SELECT ",
        record_columns!(),
        " FROM records r
             WHERE r.id = ANY (ARRAY(SELECT l.to_id FROM links l
                 WHERE l.from_id = (SELECT id FROM start) AND l.type = $4 AND l.to_id <> $3 AND ",
        visible!("l"),
        "))
             AND ",
        visible!("r"),
        ")
         SELECT *, 0 FROM start
         UNION ALL SELECT *, 1 FROM near
         UNION ALL SELECT ",
        record_columns!(),
        ", 2 FROM records r
             WHERE r.id = ANY (ARRAY(SELECT l.to_id FROM links l
                 WHERE l.from_id = ANY (ARRAY(SELECT id FROM near)) AND l.type = $4 AND ",
        visible!("l"),
        "
                 AND l.to_id <> $3 AND l.to_id <> ALL (ARRAY(SELECT id FROM near))))
             AND ",
        visible!("r")
    )];
    type Question = (At, Uuid);
    type Ours = QueryResponse;
    type Theirs = Vec<Row>;
    type Answer = Vec<(u32, Record)>;

    async fn prepare(_: &Bench) -> Result<Self> {
        Ok(Self)
    }

    fn question(&self, history: &History, random: &mut Rng, number: u64) -> (At, Uuid) {
        (At::in_turn(history, random, number), data::id(history.data.any_linked_record(random)))
    }

    async fn telha(&self, client: &Client, (at, id): &(At, Uuid)) -> Result<QueryResponse> {
        let query = at.query(format_args!(r#""ids":["{id}"],"expand":[{{"type":"{LINK_TYPE}","depth":2}}]"#));
        whole_answer(client, query).await
    }

    async fn postgres(&self, session: &Session, (at, id): &(At, Uuid)) -> Result<Vec<Row>> {
        let [valid, tx] = at.parameters();
        session.run(0, &[&valid, &tx, &Column::Id(*id), &LINK_TYPE]).await
    }

    async fn answers(
        &self,
        (_, ours): (&Client, QueryResponse),
        (_, theirs): (&Session, Vec<Row>),
    ) -> Result<[Self::Answer; 2]> {
        let reached = ours.related.iter().flat_map(|group| group.hops.iter().copied().zip(&group.records));
        let ours = ours.records.iter().map(|start| (0, start)).chain(reached);
        let ours = ours.map(|(hops, record)| Ok((hops, Record::from_telha(record)?)));
        let theirs =
            theirs.iter().map(|row| Ok((row.try_get::<_, i32>(6)? as u32, Record::from_postgres(row, 0)?)));
        in_order([ours.collect::<Result<_>>()?, theirs.collect::<Result<_>>()?], |(_, record)| record.id)
    }
}
