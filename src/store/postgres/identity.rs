//! Telling whether the database is still the one that this process has been reading.
//!
//! After a failover to a standby that lagged, or a restore of the database, commits are gone that the
//! server has seen, and what it keeps in memory is wrong. So a store stays with the database that it opened,
//! and fails as `Replaced` once it meets another.

use super::connection::{Call, Connection, Failure, column};
use super::sql::Sql;
use crate::store::StoreError;

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// A random number in an unlogged table. PostgreSQL gives a standby none of such a table's rows, and
    /// empties it in every recovery. So the number is drawn anew whenever commits may have been lost.
    pub lineage: u64,
    /// A database that was stopped cleanly may come back from older files.
    started: String,
    /// Changes when the table is emptied and loaded again.
    table_file: u32,
}

impl Identity {
    pub fn of(connection: &mut Connection) -> Result<Self, Failure> {
        let unavailable = |cause: String| StoreError::Unavailable(cause);
        let drawn = getrandom::u64().map_err(|error| unavailable(error.to_string()))?.cast_signed();
        let calls: [Call<'_>; 2] = [(Sql::BeginLineage, &[&drawn]), (Sql::Identity, &[])];
        let answers = connection.call(calls.into_iter()).map_err(|(_, failure)| failure)?;
        let row = answers[1].first().ok_or_else(|| unavailable("PostgreSQL gave no identity".into()))?;
        let lineage = column::<i64>(row, 0)?.cast_unsigned();
        Ok(Self { lineage, started: column(row, 1)?, table_file: column(row, 2)? })
    }
}
