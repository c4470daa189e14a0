//! The operations that both sides are timed on, and what their answers have in common.

mod analysis;
mod jobs;
mod reads;
mod search;
mod text;
mod vector;
mod writes;

use fastrand::Rng;
use serde_json::Value;
use telha::client::Client;
use telha::contracts::v1::{QueryRequest, QueryResponse, RecordVersion};
use tokio_postgres::Row;
use uuid::Uuid;

pub use analysis::{Compare, GroupBy};
pub use jobs::JobCycle;
pub use reads::{Filter, PointRead, TwoHops};
pub use text::Text;
pub use vector::vector;
pub use writes::{BulkLoad, Create, Update};

use crate::Result;
use crate::data::{self, FOREVER, GENERATIONS};
use crate::load::History;
use crate::peer::{Column, Raw};

/// The columns of a [`Record`], from the row `r`.
macro_rules! record_columns {
    () => {
        "r.id, r.labels, r.properties, r.valid_from, r.valid_to, r.written"
    };
}
use record_columns;

/// Whether a row is the answer at valid time `$1` and transaction time `$2`.
macro_rules! visible {
    ($row:literal) => {
        concat!(
            $row,
            ".tx_to > $2 AND ",
            $row,
            ".valid_to > $1 AND ",
            $row,
            ".valid_from <= $1 AND ",
            $row,
            ".tx_from <= $2"
        )
    };
}
use visible;

/// Where a read looks from. A time that is left out is the present.
#[derive(Clone, Copy, Debug, Default)]
pub struct At {
    pub valid_micros: Option<i64>,
    pub tx_micros: Option<i64>,
}

impl At {
    /// Half of the reads are of the present, a quarter of a past date, and a quarter of a past date as
    /// it was known at a past time.
    fn in_turn(history: &History, random: &mut Rng, number: u64) -> Self {
        let valid_micros = (number % 2 == 1).then(|| data::past_micros(random));
        let tx_micros = (number % 4 == 3).then(|| history.end_of(random.usize(..GENERATIONS - 1)));
        Self { valid_micros, tx_micros }
    }

    /// A query with these times after its other `members`.
    pub fn query(self, members: std::fmt::Arguments<'_>) -> QueryRequest {
        let text = match (self.valid_micros, self.tx_micros) {
            (Some(valid), Some(tx)) => format!(r#"{{{members},"atValidTime":{valid},"atTxTime":{tx}}}"#),
            (Some(valid), None) => format!(r#"{{{members},"atValidTime":{valid}}}"#),
            (None, Some(tx)) => format!(r#"{{{members},"atTxTime":{tx}}}"#),
            (None, None) => format!("{{{members}}}"),
        };
        QueryRequest { query_json: text.into() }
    }

    /// `$1` and `$2`
    fn parameters(self) -> [Column<'static>; 2] {
        let now = || std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64);
        [
            Column::Time(self.valid_micros.unwrap_or_else(now)),
            Column::Time(self.tx_micros.unwrap_or(FOREVER - 1)),
        ]
    }
}

/// The answer to a query that must fit in one page.
async fn whole_answer(client: &Client, query: QueryRequest) -> Result<QueryResponse> {
    let page = client.call(query).await?;
    if page.next_cursor.is_some() { Err("an answer did not fit in one page".into()) } else { Ok(page) }
}

/// What both sides return for a record.
#[derive(Debug, PartialEq)]
pub struct Record {
    id: Uuid,
    labels: Vec<String>,
    properties: Value,
    valid_micros: [i64; 2],
    tx_micros: i64,
}

impl Record {
    fn from_telha(record: &RecordVersion) -> Result<Self> {
        let span = record.valid_time.as_ref().ok_or("a record has no span")?;
        Ok(Self {
            id: record.id.parse()?,
            labels: record.labels.clone(),
            properties: serde_json::from_slice(&record.properties_json)?,
            valid_micros: [span.start as i64, span.end.map_or(FOREVER, |end| end as i64)],
            tx_micros: record.tx_time as i64,
        })
    }

    fn from_postgres(row: &Row, first_column: usize) -> Result<Self> {
        let raw = |column| row.try_get::<_, Raw<'_>>(first_column + column);
        Ok(Self {
            id: raw(0)?.id()?,
            labels: row.try_get(first_column + 1)?,
            properties: raw(2)?.json()?,
            valid_micros: [raw(3)?.micros()?, raw(4)?.micros()?],
            tx_micros: raw(5)?.micros()?,
        })
    }
}

/// Puts both answers in one order. Two empty answers would agree, but prove nothing.
fn in_order<T, K: Ord>(mut answers: [Vec<T>; 2], key: impl Fn(&T) -> K) -> Result<[Vec<T>; 2]> {
    answers.iter_mut().for_each(|answer| answer.sort_by_key(&key));
    if answers.iter().all(Vec::is_empty) { Err("both answers are empty".into()) } else { Ok(answers) }
}

fn records(ours: &[RecordVersion], theirs: &[Row]) -> Result<[Vec<Record>; 2]> {
    let ours = ours.iter().map(Record::from_telha).collect::<Result<_>>()?;
    let theirs = theirs.iter().map(|row| Record::from_postgres(row, 0)).collect::<Result<_>>()?;
    in_order([ours, theirs], |record| record.id)
}
