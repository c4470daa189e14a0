//! The connection pool. Connections are opened when first needed, and kept for the next caller. Each new one
//! must reach the same database as the first.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;

use super::address::Address;
use super::connection::{Connection, Failure};
use super::identity::Identity;
use crate::store::{StoreError, StoreResult};

/// Writers have connections beyond these, so reads cannot starve them.
const READERS: usize = 16;
const READER_PATIENCE: Duration = Duration::from_secs(30);

pub struct Pool {
    address: Address,
    runtime: Handle,
    /// Of the database that every connection must reach.
    pub identity: Identity,
    /// Set for good once a connection has reached another.
    is_replaced: AtomicBool,
    idle: Mutex<Vec<Connection>>,
    /// Why the database cannot be reached. While this is set, calls fail at once.
    outage: Mutex<Option<StoreError>>,
    readers: Mutex<usize>,
    reader_left: Condvar,
}

/// The right to hold a connection for reading.
pub struct ReaderPermit<'a>(&'a Pool);

impl Pool {
    pub fn open(address: Address, runtime: Handle, set_up: &str) -> Result<Self, Failure> {
        let mut first = Connection::open(&address, &runtime, Some(set_up))?;
        let (identity, idle) = (Identity::of(&mut first)?, Mutex::new(vec![first]));
        let (is_replaced, outage, readers, reader_left) = Default::default();
        Ok(Self { address, runtime, identity, is_replaced, idle, outage, readers, reader_left })
    }

    /// A new connection, which has run `first`.
    pub fn connect(&self, first: Option<&str>) -> Result<Connection, Failure> {
        let opened = Connection::open(&self.address, &self.runtime, first);
        let mut connection = opened.map_err(|failure| self.explain(failure))?;
        self.check_identity(&mut connection).map(|()| connection)
    }

    pub fn check_identity(&self, connection: &mut Connection) -> Result<(), Failure> {
        let found = Identity::of(connection).map_err(|failure| self.explain(failure))?;
        if found == self.identity { Ok(()) } else { Err(self.note_replaced()) }
    }

    /// The statements once fitted the tables. If they no longer do, the database is from before an upgrade.
    fn explain(&self, failure: Failure) -> Failure {
        if failure.misfit { self.note_replaced() } else { failure }
    }

    fn note_replaced(&self) -> Failure {
        self.is_replaced.store(true, SeqCst);
        StoreError::Replaced.into()
    }

    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(SeqCst)
    }

    pub fn health(&self) -> StoreResult<()> {
        if self.is_replaced() {
            return Err(StoreError::Replaced);
        }
        self.outage.lock().clone().map_or(Ok(()), Err)
    }

    /// Gives the outage that was known before.
    pub fn set_outage(&self, outage: Option<StoreError>) -> Option<StoreError> {
        std::mem::replace(&mut self.outage.lock(), outage)
    }

    pub fn reader_permit(&self) -> StoreResult<ReaderPermit<'_>> {
        let (mut readers, deadline) = (self.readers.lock(), Instant::now() + READER_PATIENCE);
        if self
            .reader_left
            .wait_while_until(&mut readers, |readers| *readers == READERS, deadline)
            .timed_out()
        {
            return Err(StoreError::Unavailable(format!(
                "all {READERS} connections for reading stayed busy"
            )));
        }
        *readers += 1;
        Ok(ReaderPermit(self))
    }

    pub fn take(&self) -> Result<Connection, Failure> {
        self.health()?;
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| self.connect(None), Ok)
    }

    pub fn give_back(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }

    /// When one connection is lost, the idle ones most likely are too.
    pub fn drop_idle(&self) {
        self.idle.lock().clear();
    }
}

impl Drop for ReaderPermit<'_> {
    fn drop(&mut self) {
        *self.0.readers.lock() -= 1;
        self.0.reader_left.notify_one();
    }
}
