//! One database transaction on one space: a reader's snapshot, or what a group of writes builds on.
//!
//! It begins with its first read, in the same round trip. A writer's begins by locking the space's
//! head row, so the writes of a space take turns across all servers.

use std::cell::RefCell;

use foldhash::HashMap;
use tokio_postgres::Row;

use super::connection::{Call, Connection, Failure, column};
use super::pool::{Pool, ReaderPermit};
use super::sql::Sql;
use crate::store::run::Runs;
use crate::store::{Entries, Entry, OWNER_KEY, Scan, Snapshot, Space, StoreError, StoreResult, Value};

const FIRST_BATCH_ROWS: usize = 128;
const BATCH_GROWTH: usize = 4;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    Write,
}

pub struct Session<'a> {
    pool: &'a Pool,
    /// As the table has it.
    space: i32,
    purpose: Purpose,
    phase: RefCell<Phase<'a>>,
    /// The owner, and the few keys that the writes of a group all tend to ask for.
    remembered: RefCell<HashMap<Vec<u8>, Option<Value<'static>>>>,
}

enum Phase<'a> {
    Unbegun,
    Open {
        connection: Box<Connection>,
        _permit: Option<ReaderPermit<'a>>,
    },
    /// The connection is dropped, which rolls the transaction back.
    Failed(Failure),
}

impl<'a> Session<'a> {
    pub fn new(pool: &'a Pool, space: Space, purpose: Purpose) -> Self {
        let (phase, remembered) = (RefCell::new(Phase::Unbegun), RefCell::default());
        Self { pool, space: space.0.cast_signed(), purpose, phase, remembered }
    }

    pub fn failure(&self) -> Option<Failure> {
        if let Phase::Failed(failure) = &*self.phase.borrow() { Some(failure.clone()) } else { None }
    }

    /// One round trip.
    fn call(&self, calls: &[Call<'_>]) -> Result<Vec<Vec<Row>>, Failure> {
        let mut phase = self.phase.borrow_mut();
        let answers = match &mut *phase {
            Phase::Failed(failure) => Err(failure.clone()),
            Phase::Open { connection, .. } => {
                connection.call(calls.iter().copied()).map_err(|(_, failure)| failure)
            }
            // Nothing has been read yet, so a connection that died while idle can be replaced.
            Phase::Unbegun => self.begin(calls, &mut phase).or_else(|failure| {
                if !failure.passing {
                    return Err(failure);
                }
                self.pool.drop_idle();
                self.begin(calls, &mut phase)
            }),
        };
        answers.inspect_err(|failure| *phase = Phase::Failed(failure.clone()))
    }

    fn begin(&self, calls: &[Call<'_>], phase: &mut Phase<'a>) -> Result<Vec<Vec<Row>>, Failure> {
        let (opening, permit): (&[Call<'_>], _) = match self.purpose {
            Purpose::Read => (&[(Sql::BeginRead, &[])], Some(self.pool.reader_permit()?)),
            Purpose::Write => {
                (&[(Sql::BeginWrite, &[]), (Sql::LimitIdleTime, &[]), (Sql::LockSpace, &[&self.space])], None)
            }
        };
        let mut connection = Box::new(self.pool.take()?);
        let mut answers =
            connection.call(opening.iter().chain(calls).copied()).map_err(|(_, failure)| failure)?;
        *phase = Phase::Open { connection, _permit: permit };
        Ok(answers.split_off(opening.len()))
    }

    fn read(&self, calls: &[Call<'_>]) -> StoreResult<impl Iterator<Item = Row> + use<>> {
        Ok(self.call(calls).map_err(|failure| failure.error)?.into_iter().flatten())
    }

    pub fn table_bytes(&self) -> StoreResult<u64> {
        let size = self.read(&[(Sql::Size, &[])])?.next().and_then(|row| row.try_get::<_, i64>(0).ok());
        size.map(i64::cast_unsigned).ok_or_else(|| StoreError::Unavailable("the table has no size".into()))
    }

    /// Writes the changes and commits, in one round trip.
    pub fn commit(&self, changes: &Runs) -> Result<(), Failure> {
        let (mut keys, mut values, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
        for (key, value) in changes.changes() {
            if value.is_some() { &mut keys } else { &mut deleted }.push(key);
            values.extend(value);
        }
        // Beginning apart from the commit keeps a dead idle connection from leaving it in doubt.
        self.call(&[])?;
        let Phase::Open { mut connection, .. } = self.phase.replace(Phase::Unbegun) else {
            return Err(StoreError::Closed.into());
        };
        let (put, delete): (Call<'_>, Call<'_>) =
            ((Sql::Put, &[&self.space, &keys, &values]), (Sql::Delete, &[&self.space, &deleted]));
        let writes = [(!keys.is_empty()).then_some(put), (!deleted.is_empty()).then_some(delete)];
        match connection.call(writes.into_iter().flatten().chain([(Sql::Commit, &[][..])])) {
            Ok(_) => {
                self.pool.give_back(*connection);
                Ok(())
            }
            Err((position, failure)) if failure.refused && position < writes.iter().flatten().count() => {
                Err(failure)
            }
            Err((_, failure)) => {
                tracing::warn!(error = %failure.error, "a commit was not answered");
                Err(StoreError::OutcomeUnknown.into())
            }
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Phase::Open { mut connection, _permit } = self.phase.replace(Phase::Unbegun) {
            connection.send(Sql::Rollback);
            self.pool.give_back(*connection);
        }
    }
}

fn entry(row: &Row) -> StoreResult<Entry<'static>> {
    Ok((Value::Owned(column(row, 0)?), Value::Owned(column(row, 1)?)))
}

fn bigint(number: usize) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

impl Snapshot for Session<'_> {
    fn get(&self, key: &[u8]) -> StoreResult<Option<Value<'_>>> {
        if let Some(value) = self.remembered.borrow().get(key) {
            return Ok(value.clone());
        }
        let value = self.get_many(&[key])?.pop().flatten();
        if self.purpose == Purpose::Write {
            let copy = value.as_ref().map(|value| value.to_vec().into());
            self.remembered.borrow_mut().insert(key.to_vec(), copy);
        }
        Ok(value)
    }

    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        // The empty key is the head row's, not an entry's.
        let mut wanted: Vec<&[u8]> = keys.iter().copied().filter(|key| !key.is_empty()).collect();
        if wanted.is_empty() {
            return Ok(vec![None; keys.len()]);
        }
        let wants_owner = !self.remembered.borrow().contains_key(OWNER_KEY);
        wanted.extend(wants_owner.then_some(OWNER_KEY));
        let rows: Vec<_> = self.read(&[(Sql::Get, &[&self.space, &wanted])])?.collect();
        let found = rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?)));
        let found: HashMap<&[u8], &[u8]> = found.collect::<StoreResult<_>>()?;
        let value_of = |key: &[u8]| found.get(key).map(|value| value.to_vec().into());
        if wants_owner {
            self.remembered.borrow_mut().insert(OWNER_KEY.to_vec(), value_of(OWNER_KEY));
        }
        Ok(keys.iter().map(|key| value_of(key)).collect())
    }

    fn scan(&self, scan: Scan) -> Entries<'_> {
        // A caller that names a modest limit most likely wants all of it.
        let batch_rows = if scan.limit <= BATCH_ROWS { scan.limit } else { FIRST_BATCH_ROWS };
        Box::new(Prefetch { session: self, rest: scan.confined(), batch_rows, batch: Vec::new().into_iter() })
    }

    fn scan_many(&self, scans: Vec<Scan>) -> StoreResult<Vec<Vec<Entry<'_>>>> {
        let scans: Vec<_> = scans.into_iter().map(Scan::confined).collect();
        let (mut forward, mut backward) = (ScanColumns::default(), ScanColumns::default());
        for (number, scan) in scans.iter().enumerate().filter(|(_, scan)| !scan.is_empty()) {
            let columns: &mut ScanColumns<'_> = if scan.reverse { &mut backward } else { &mut forward };
            columns.extend([(&scan.start[..], &scan.end[..], bigint(scan.limit), bigint(number))]);
        }
        let calls: [Call<'_>; 2] = [
            (Sql::ScanMany, &[&self.space, &forward.0, &forward.1, &forward.2, &forward.3]),
            (Sql::ScanManyBack, &[&self.space, &backward.0, &backward.1, &backward.2, &backward.3]),
        ];
        let needed = &calls[usize::from(forward.0.is_empty())..2 - usize::from(backward.0.is_empty())];
        let mut found = vec![Vec::new(); scans.len()];
        if !needed.is_empty() {
            for row in self.read(needed)? {
                found[column::<i64>(&row, 2)? as usize].push(entry(&row)?);
            }
        }
        // SQL promises no order here. The rows do come in order, and then this only checks.
        for (scan, entries) in scans.iter().zip(&mut found) {
            entries.sort_by(|a, b| if scan.reverse { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) });
        }
        Ok(found)
    }
}

/// The starts, ends, limits and numbers of several scans.
type ScanColumns<'a> = (Vec<&'a [u8]>, Vec<&'a [u8]>, Vec<i64>, Vec<i64>);

/// A scan that fetches ahead: little at first, since many stop early, then more each time.
struct Prefetch<'s, 'a> {
    session: &'s Session<'a>,
    rest: Scan,
    batch_rows: usize,
    batch: std::vec::IntoIter<Entry<'s>>,
}

impl Prefetch<'_, '_> {
    fn fetch(&mut self) -> StoreResult<()> {
        // Whatever fails below, the scan ends.
        let rest = std::mem::replace(&mut self.rest, Scan::range([], []));
        let (sql, rows) =
            (if rest.reverse { Sql::ScanBack } else { Sql::Scan }, self.batch_rows.min(rest.limit));
        let call: Call<'_> =
            (sql, &[&self.session.space, &rest.start, &rest.end, &bigint(rows), &bigint(BATCH_BYTES)]);
        let batch = self.session.read(&[call])?.map(|row| entry(&row)).collect::<StoreResult<Vec<_>>>()?;
        let is_full =
            batch.len() == rows || batch.iter().map(|(_, value)| value.len()).sum::<usize>() >= BATCH_BYTES;
        if is_full && let Some((last, _)) = batch.last() {
            let limit = rest.limit - batch.len();
            self.rest = rest.after(last).limit(limit);
        }
        self.batch_rows = BATCH_ROWS.min(batch.len() * BATCH_GROWTH);
        self.batch = batch.into_iter();
        Ok(())
    }
}

impl<'s> Iterator for Prefetch<'s, '_> {
    type Item = StoreResult<Entry<'s>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.batch.len() == 0
            && !self.rest.is_empty()
            && let Err(error) = self.fetch()
        {
            return Some(Err(error));
        }
        self.batch.next().map(Ok)
    }
}
