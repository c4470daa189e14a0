//! The thread that keeps one connection open: it carries hints between servers, and finds out when
//! the database goes away, comes back, or is replaced.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};

use super::connection::{Call, Connection, Failure};
use super::pool::Pool;
use super::sql::{self, Sql};
use crate::store::{NOTICE_BACKLOG, Space};

const PING_PERIOD: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// Hints that come within this time of each other travel together.
const HINT_PAUSE: Duration = Duration::from_millis(10);
/// A notification holds 8,000 bytes.
const SPACES_PER_HINT: usize = 500;

pub struct Monitor {
    pub notices: broadcast::Sender<Space>,
    /// Begins this server's hints, so that it can pass over them when they come back.
    name: String,
    unsent: Mutex<BTreeSet<Space>>,
    stopping: AtomicBool,
    wanted: Notify,
}

impl Monitor {
    pub fn new() -> Self {
        let (unsent, stopping, wanted) = Default::default();
        let name = uuid::Uuid::now_v7().to_string();
        Self { notices: broadcast::Sender::new(NOTICE_BACKLOG), name, unsent, stopping, wanted }
    }

    pub fn notify(&self, space: Space) {
        self.tell_subscribers(space);
        self.unsent.lock().insert(space);
        self.wanted.notify_one();
    }

    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.wanted.notify_one();
    }

    fn tell_subscribers(&self, space: Space) {
        // It fails only when nobody listens.
        let _ = self.notices.send(space);
    }

    pub fn connect(pool: &Pool) -> Result<Connection, Failure> {
        let mut connection = pool.connect(Some(sql::LISTEN))?;
        connection.driver.timeout = PING_TIMEOUT;
        ping(pool, &mut connection)?;
        Ok(connection)
    }

    pub fn run(&self, pool: &Pool, first: Connection) {
        let mut connected = Ok(first);
        loop {
            match connected.and_then(|connection| self.watch(pool, connection)) {
                Ok(()) => return,
                Err(_) if self.stopping.load(Relaxed) || pool.is_replaced() => return,
                // It may be only this connection that was lost; the next attempt tells.
                Err(failure) if failure.passing => pool.drop_idle(),
                Err(failure) => sit_out(pool, failure),
            }
            connected = Self::connect(pool);
            match &connected {
                Ok(_) => {
                    if pool.set_outage(None).is_some() {
                        tracing::info!("the database is back");
                    }
                    // Hints may have been lost both ways.
                    self.notify(Space::SERVER);
                }
                Err(_) if pool.is_replaced() => return,
                Err(failure) => sit_out(pool, failure.clone()),
            }
        }
    }

    /// Returns when the store stops or the connection fails.
    fn watch(&self, pool: &Pool, mut connection: Connection) -> Result<(), Failure> {
        let mut pinged = Instant::now();
        loop {
            let stopping = self.stopping.load(Relaxed);
            let unsent = Vec::from_iter(std::mem::take(&mut *self.unsent.lock()));
            for spaces in unsent.chunks(SPACES_PER_HINT) {
                let hint =
                    spaces.iter().fold(self.name.clone(), |hint, space| hint + " " + &space.0.to_string());
                call(&mut connection, (Sql::Notify, &[&hint]))?;
            }
            if stopping {
                return Ok(());
            }
            if !unsent.is_empty() {
                std::thread::sleep(HINT_PAUSE);
            }
            connection.driver.listen(PING_PERIOD, self.wanted.notified());
            for hint in connection.driver.heard.drain(..).filter(|hint| !hint.starts_with(&self.name)) {
                let spaces = hint.split(' ').skip(1).filter_map(|space| space.parse().ok());
                spaces.for_each(|space| self.tell_subscribers(Space(space)));
            }
            if connection.driver.has_ended() || pinged.elapsed() >= PING_PERIOD {
                ping(pool, &mut connection)?;
                pinged = Instant::now();
            }
        }
    }
}

fn call(connection: &mut Connection, call: Call<'_>) -> Result<(), Failure> {
    connection.call([call].into_iter()).map(drop).map_err(|(_, failure)| failure)
}

/// Also reads the head row of the server's space, which under Citus lies on another node.
fn ping(pool: &Pool, connection: &mut Connection) -> Result<(), Failure> {
    pool.check_identity(connection)?;
    call(connection, (Sql::Get, &[&Space::SERVER.0.cast_signed(), &[&b""[..]].as_slice()]))
}

/// Makes an outage known, and pauses.
fn sit_out(pool: &Pool, failure: Failure) {
    pool.drop_idle();
    if pool.set_outage(Some(failure.error.clone())).is_none() {
        tracing::error!(error = %failure.error, "the database is down; calls fail until it is back");
    }
    std::thread::sleep(RECONNECT_PAUSE);
}
