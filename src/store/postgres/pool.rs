//! Connections, opened when first needed and kept for the next caller.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;

use super::address::Address;
use super::connection::{Connection, Failure};
use crate::store::{StoreError, StoreResult};

/// Writers have connections beyond these, so reads cannot starve them.
const READERS: usize = 16;
const READER_PATIENCE: Duration = Duration::from_secs(30);

pub struct Pool {
    pub address: Address,
    pub runtime: Handle,
    idle: Mutex<Vec<Connection>>,
    /// Why the database cannot be reached. While this is set, calls fail at once.
    outage: Mutex<Option<StoreError>>,
    readers: Mutex<usize>,
    reader_left: Condvar,
}

/// The right to hold a connection for reading.
pub struct ReaderTurn<'a>(&'a Pool);

impl Pool {
    pub fn new(address: Address, runtime: Handle) -> Self {
        let (idle, outage, readers, reader_left) = Default::default();
        Self { address, runtime, idle, outage, readers, reader_left }
    }

    pub fn health(&self) -> StoreResult<()> {
        self.outage.lock().clone().map_or(Ok(()), Err)
    }

    /// Gives the outage that was known before.
    pub fn set_outage(&self, outage: Option<StoreError>) -> Option<StoreError> {
        std::mem::replace(&mut self.outage.lock(), outage)
    }

    pub fn reader_turn(&self) -> StoreResult<ReaderTurn<'_>> {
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
        Ok(ReaderTurn(self))
    }

    pub fn take(&self) -> Result<Connection, Failure> {
        self.health()?;
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| Connection::open(&self.address, &self.runtime, None), Ok)
    }

    pub fn give_back(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }

    /// When one connection is lost, the idle ones most likely are too.
    pub fn drop_idle(&self) {
        self.idle.lock().clear();
    }
}

impl Drop for ReaderTurn<'_> {
    fn drop(&mut self) {
        *self.0.readers.lock() -= 1;
        self.0.reader_left.notify_one();
    }
}
