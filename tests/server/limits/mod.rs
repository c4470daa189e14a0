//! Each limit is tried at its edge and far past it, on a server whose memory is capped.

mod ingestion;
mod queries;
mod schemas;
mod writes;

use std::cell::RefCell;
use std::time::Duration;

use prost::Message;
use serde_json::{Value, json};
use telha::client::{Client, Options};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason, Rpc};
use telha::{Error, Result};

use crate::harness::{Server, binary};

/// For the heap and the threads' stacks together. The store's mapped file does not count.
const MEMORY_BYTES: usize = 512 << 20;
/// The limits on what one call may come to write allow for more.
const MEMORY_FOR_COMMITS_BYTES: usize = 3 << 30;
/// What a stock gRPC client takes.
const MESSAGE_BYTES: usize = 4 << 20;

struct Trial {
    server: Server,
    app: Client,
    admin: Client,
    faults: RefCell<Vec<String>>,
}

impl Trial {
    async fn start(memory_bytes: usize) -> Self {
        let mut server = Server::stopped();
        server.set("TELHA_HTTP_ADDR", "127.0.0.1:0");
        server.set("TELHA_GRPC_MAX_DEADLINE", "600s");
        server.set("TELHA_GRPC_TOKEN_TTL", "3600s");
        server.set("TELHA_JOBS_LEASE", "600s");
        // The allocator would set aside a gigabyte at once, and each core adds threads.
        server.set("MIMALLOC_ARENA_RESERVE", "32MiB");
        let stacks_bytes = std::thread::available_parallelism().unwrap().get() * (16 << 20);
        let script = format!(r#"ulimit -d {} && exec "$0" serve"#, (memory_bytes + stacks_bytes) / 1024);
        server.restart_as(server.command("sh").args(["-c", &script]).arg(binary()));
        let app = Client::connect(Options { deadline: Duration::from_secs(600), ..server.options() })
            .await
            .unwrap();
        let admin = app.with_audience(Audience::Admin).unwrap();
        Self { server, app, admin, faults: RefCell::default() }
    }

    /// `limit` is taken. One more is refused, and so is `far`.
    async fn edge<T>(&self, what: &str, limit: usize, far: usize, attempt: impl AsyncFn(usize) -> Result<T>) {
        self.sides(what, limit, limit, &[limit + 1, far], attempt).await;
    }

    /// For a limit on something that `attempt` controls only roughly.
    async fn sides<T>(
        &self,
        what: &str,
        limit: usize,
        under: usize,
        over: &[usize],
        attempt: impl AsyncFn(usize) -> Result<T>,
    ) {
        let fault = |fault: String| self.faults.borrow_mut().push(format!("{what}: {fault}"));
        if let Err(error) = attempt(under).await {
            fault(format!("{under} was refused: {error:?}"));
        }
        for size in over {
            match attempt(*size).await {
                Ok(_) => fault(format!("{size} was taken")),
                Err(error) if names_the_limit(&error, limit) => {}
                Err(error) => fault(format!("{size} was refused without the limit {limit}: {error:?}")),
            }
        }
        let written = self.create(vec![record("Health", json!({}))]).await;
        let id =
            written.unwrap_or_else(|error| panic!("after {what}: {error}\n{:#?}", self.faults)).ids.remove(0);
        assert_eq!(self.ask(json!({"ids": [id]})).await.unwrap().records.len(), 1, "after {what}");
    }

    async fn create(&self, records: Vec<RecordInput>) -> Result<CreateRecordsResponse> {
        call(&self.app, CreateRecordsRequest { records, ..Default::default() }).await
    }

    async fn ask(&self, query: impl ToString) -> Result<QueryResponse> {
        call(&self.app, QueryRequest { query_json: query.to_string().into() }).await
    }

    fn finish(self) {
        assert!(self.faults.borrow().is_empty(), "{:#?}", self.faults.borrow());
        assert!(!self.server.log().contains("ERROR"));
    }
}

fn names_the_limit(error: &Error, limit: usize) -> bool {
    let said = format!("{error} {}", error.details().guidance.as_deref().unwrap_or_default());
    let mut numbers = said.split(|letter: char| !letter.is_ascii_digit());
    matches!(error.reason(), Reason::LimitExceeded | Reason::MessageTooLarge)
        && numbers.any(|number| number == limit.to_string())
}

/// Refuses an answer that a stock client would.
async fn call<R: Rpc + Clone>(client: &Client, request: R) -> Result<R::Response> {
    let response = client.call(request).await?;
    let size_bytes = response.encoded_len();
    if size_bytes < MESSAGE_BYTES {
        Ok(response)
    } else {
        Err(Error::internal(format!("an answer of {size_bytes} bytes")))
    }
}

fn record(label: &str, properties: impl ToString) -> RecordInput {
    RecordInput {
        labels: vec![label.into()],
        properties_json: properties.to_string().into(),
        ..Default::default()
    }
}

fn letters(count: usize) -> String {
    "x".repeat(count)
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("n{number}")).collect()
}

/// A JSON list of one value many times.
fn list(count: usize, value: impl ToString) -> String {
    format!("[{}]", vec![value.to_string(); count].join(","))
}

/// A canonical JSON object of exactly this size.
fn object_of(size_bytes: usize) -> String {
    format!(r#"{{"title":"{}"}}"#, letters(size_bytes - r#"{"title":""}"#.len()))
}

fn nested(depth: usize, opening: &str, inmost: &str) -> String {
    [opening.repeat(depth), inmost.into(), "}".repeat(depth)].concat()
}

/// A refusal by REST, as the client would give it.
fn refusal_in(problem: &Value) -> Error {
    let reason = Reason::ALL.iter().find(|reason| problem["reason"] == reason.slug());
    Error::new(reason.copied().unwrap_or(Reason::Internal), problem.to_string())
}
