//! One connection, driven by the thread that is using it.
//!
//! The store's runtime only watches sockets and timers. A caller writes its statements itself, all
//! at once, and sleeps until the answers are in: a batch costs one round trip and one wake-up.

use std::error::Error as _;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use tokio::runtime::Handle;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{FromSql, ToSql};
use tokio_postgres::{AsyncMessage, Client, Row, Socket, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;
use super::sql::{self, Sql};
use crate::store::{StoreError, StoreResult};

/// Longer than a frozen server can keep a space locked.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

pub type Call<'a> = (Sql, &'a [&'a (dyn ToSql + Sync)]);
type Wire = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

#[derive(Clone, Debug)]
pub struct Failure {
    pub error: StoreError,
    /// The database said no. Otherwise the statement may or may not have run.
    pub refused: bool,
    /// A conflict or a lost connection, which another attempt may not meet.
    pub passing: bool,
    /// A table or a column is not as the statement expects.
    pub misfit: bool,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { error, refused: false, passing: false, misfit: false }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let unavailable = |cause: &str| StoreError::Unavailable(format!("PostgreSQL: {cause}"));
        // The error's detail is left out, since it can quote stored data.
        let Some(refusal) = error.as_db_error() else {
            let cause = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
            return Self { error: unavailable(&cause), refused: false, passing: true, misfit: false };
        };
        let code = refusal.code();
        let error = if *code == SqlState::DISK_FULL {
            StoreError::DiskFull
        } else if [SqlState::DATA_CORRUPTED, SqlState::INDEX_CORRUPTED].contains(code) {
            StoreError::Damaged(format!("PostgreSQL: {}", refusal.message()))
        } else {
            unavailable(refusal.message())
        };
        // Connection faults, a session that timed out, conflicts, and shutdowns.
        let passing = ["08", "25P03", "40", "57P"].iter().any(|class| code.code().starts_with(class));
        let misfit =
            [SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_COLUMN, SqlState::SYNTAX_ERROR].contains(code);
        Self { error, refused: true, passing, misfit }
    }
}

pub fn column<'r, T: FromSql<'r>>(row: &'r Row, index: usize) -> StoreResult<T> {
    row.try_get(index).map_err(|error| StoreError::Damaged(format!("the table telha_entries: {error}")))
}

fn silence() -> Failure {
    StoreError::Unavailable("PostgreSQL did not answer in time".into()).into()
}

pub struct Connection {
    client: Client,
    statements: Vec<Statement>,
    pub driver: Driver,
}

pub struct Driver {
    /// `None` once the connection has ended.
    wire: Option<Wire>,
    runtime: Handle,
    pub timeout: Duration,
    /// The payloads of notifications, on a connection that listens.
    pub heard: Vec<String>,
}

impl Connection {
    /// Runs `first` before anything is prepared.
    pub fn open(address: &Address, runtime: &Handle, first: Option<&str>) -> Result<Self, Failure> {
        let connected = block_on(runtime, OPEN_TIMEOUT, address.config.connect(address.tls.clone()));
        let (client, wire) = connected.ok_or_else(silence)??;
        let mut driver =
            Driver { wire: Some(wire), runtime: runtime.clone(), timeout: ANSWER_TIMEOUT, heard: Vec::new() };
        let statements = driver.wait(async {
            client.batch_execute(sql::SET_UP_SESSION).await?;
            if let Some(first) = first {
                client.batch_execute(first).await?;
            }
            try_join_all(sql::TEXTS.iter().map(|text| client.prepare(text))).await
        })??;
        Ok(Self { client, statements, driver })
    }

    /// Sends the calls together, and gives each one's rows. A failure comes with its call's position.
    pub fn call<'a>(
        &mut self,
        calls: impl Iterator<Item = Call<'a>>,
    ) -> Result<Vec<Vec<Row>>, (usize, Failure)> {
        let send =
            |(sql, parameters): Call<'a>| self.client.query(&self.statements[sql as usize], parameters);
        let answers = self.driver.wait(join_all(calls.map(send))).map_err(|failure| (0, failure))?;
        let number = |(position, answer): (usize, Result<_, _>)| {
            answer.map_err(|error| (position, Failure::from(error)))
        };
        answers.into_iter().enumerate().map(number).collect()
    }

    /// Sends a statement without waiting. Its answer is passed over when the connection is next used.
    pub fn send(&mut self, sql: Sql) {
        let mut context = Context::from_waker(Waker::noop());
        let _ = pin!(self.client.execute(&self.statements[sql as usize], &[])).poll(&mut context);
        self.driver.drive(&mut context);
    }
}

impl Driver {
    fn wait<T>(&mut self, future: impl Future<Output = T>) -> Result<T, Failure> {
        let (mut future, runtime) = (pin!(future), self.runtime.clone());
        let timeout = self.timeout;
        let driven = poll_fn(|context| {
            if let Poll::Ready(output) = future.as_mut().poll(context) {
                return Poll::Ready(output);
            }
            self.drive(context);
            Poll::Pending
        });
        block_on(&runtime, timeout, driven).ok_or_else(silence)
    }

    /// Waits until a notification comes, the connection ends, `other` is ready or the time is up.
    pub fn listen(&mut self, time: Duration, other: impl Future) {
        let (mut other, runtime) = (pin!(other), self.runtime.clone());
        let news = poll_fn(|context| {
            self.drive(context);
            if self.wire.is_none() || !self.heard.is_empty() {
                return Poll::Ready(());
            }
            other.as_mut().poll(context).map(drop)
        });
        block_on(&runtime, time, news);
    }

    pub fn has_ended(&self) -> bool {
        self.wire.is_none()
    }

    /// Moves bytes both ways. Dropping a wire that has ended fails the calls that wait on it.
    fn drive(&mut self, context: &mut Context<'_>) {
        while let Some(wire) = &mut self.wire
            && let Poll::Ready(message) = wire.poll_message(context)
        {
            match message {
                Some(Ok(AsyncMessage::Notification(notification))) => {
                    self.heard.push(notification.payload().into())
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => self.wire = None,
            }
        }
    }
}

/// Unlike the runtime's own, this may be called on any thread. `None` when the time is up.
pub fn block_on<T>(runtime: &Handle, time: Duration, future: impl Future<Output = T>) -> Option<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (_entered, deadline) = (runtime.enter(), Instant::now() + time);
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(tokio::task::unconstrained(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        thread::park_timeout(deadline.checked_duration_since(Instant::now())?);
    }
}
