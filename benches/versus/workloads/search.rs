//! What the two kinds of search share: a label of the seeded tenant, and a table of the same rows.

use telha::client::Client;
use telha::contracts::v1::{CreateRecordsRequest, QueryResponse, RecordInput};
use tokio_postgres::Row;
use uuid::Uuid;

use crate::Result;
use crate::peer::{Column, CopyRows, Peer, Raw};

pub const ROWS: u64 = 100_000;
pub const HITS: usize = 10;
const ROWS_PER_CALL: u64 = 1_000;

/// The columns that every searched table starts with.
pub const COLUMNS: &str = "id uuid NOT NULL, valid_from timestamptz NOT NULL DEFAULT now(),
    valid_to timestamptz NOT NULL DEFAULT 'infinity', tx_from timestamptz NOT NULL DEFAULT now(),
    tx_to timestamptz NOT NULL DEFAULT 'infinity', written timestamptz NOT NULL DEFAULT now(),
    labels text[] NOT NULL, properties jsonb NOT NULL";

/// Each kind of row has ids of its own, which end with the row's number.
#[derive(Clone, Copy)]
pub struct Rows {
    pub label: &'static str,
    pub id_prefix: u64,
}

impl Rows {
    fn id(self, number: u64) -> Uuid {
        Uuid::from_u64_pair(self.id_prefix, number)
    }

    fn batches() -> impl Iterator<Item = std::ops::Range<u64>> {
        (0..ROWS).step_by(ROWS_PER_CALL as usize).map(|first| first..first + ROWS_PER_CALL)
    }

    pub async fn load_telha(self, client: &Client, content: impl Fn(u64) -> RecordInput) -> Result<()> {
        for numbers in Self::batches() {
            let record = |number| RecordInput {
                id: Some(self.id(number).to_string()),
                labels: vec![self.label.into()],
                ..content(number)
            };
            client
                .call(CreateRecordsRequest { records: numbers.map(record).collect(), ..Default::default() })
                .await?;
        }
        Ok(())
    }

    /// `content` gives the properties, and the bytes of one more column if `copy` names one.
    pub async fn load_postgres(
        self,
        peer: &Peer,
        copy: &str,
        content: impl Fn(u64) -> (Vec<u8>, Option<Vec<u8>>),
    ) -> Result<()> {
        let batches = Self::batches().map(|numbers| {
            let mut rows = CopyRows::default();
            for number in numbers {
                let (properties, more) = content(number);
                let mut columns =
                    vec![Column::Id(self.id(number)), Column::Labels(self.label), Column::Json(&properties)];
                columns.extend(more.as_deref().map(Column::Binary));
                rows.add(&columns);
            }
            rows
        });
        peer.session(&[copy]).await?.copy(0, batches).await.map(drop)
    }
}

pub fn our_numbers(response: &QueryResponse) -> Result<Vec<u64>> {
    response.records.iter().map(|record| Ok(record.id.parse::<Uuid>()?.as_u64_pair().1)).collect()
}

pub fn their_numbers(rows: &[Row]) -> Result<Vec<u64>> {
    rows.iter().map(|row| Ok(row.try_get::<_, Raw<'_>>(0)?.id()?.as_u64_pair().1)).collect()
}
