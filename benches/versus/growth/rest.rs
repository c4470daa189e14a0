//! Point reads through REST, beside the same reads through gRPC.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use telha::contracts::headers::TOKEN;
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::{load_of, slowdown};
use crate::load::History;
use crate::measure::{Load, Operation};
use crate::race::Workload;
use crate::report::{Figure, bound};
use crate::workloads::PointRead;
use crate::{Bench, CALLERS, Result, TENANT, cores, data};

/// 80% of gRPC's rate.
const SLOWDOWN: f64 = 1.25;

pub async fn rest_point_read(bench: &Bench) -> Result<Vec<Figure>> {
    let grpc = load_of(PointRead, &bench.server, TENANT, &bench.history).await?;
    let mut figures = Vec::new();
    for (version, is_multiplexed) in [("HTTP/1.1", false), ("HTTP/2", true)] {
        let address = bench.server.http_address();
        let mut connections = Vec::new();
        for _ in 0..if is_multiplexed { cores() } else { CALLERS } {
            connections.push(Connection::open(&address, is_multiplexed).await?);
        }
        let (token, history) = (bench.server.token(TENANT)?.parse()?, bench.history.clone());
        let rest = Load { operation: Arc::new(RestRead { connections, token, history }), callers: CALLERS };
        rest.run(bench.short_round()).await?;
        let what = format!("Time for a point read, in {version} on TCP against gRPC on the socket");
        figures.push(bound(what, slowdown(bench, &grpc, &rest).await?, SLOWDOWN, "×"));
    }
    Ok(figures)
}

struct RestRead {
    connections: Vec<Connection>,
    token: HeaderValue,
    history: History,
}

impl Operation for RestRead {
    async fn perform(&self, caller: usize, number: u64) -> Result<()> {
        let (at, id) = PointRead.question(&self.history, &mut data::random(data::QUESTIONS, number), number);
        let path = match (at.valid_micros, at.tx_micros) {
            (Some(valid), Some(tx)) => format!("/v1/records/{id}?atValidTime={valid}&atTxTime={tx}"),
            (Some(valid), None) => format!("/v1/records/{id}?atValidTime={valid}"),
            (None, _) => format!("/v1/records/{id}"),
        };
        let response = self.connections[caller % self.connections.len()].get(&path, &self.token).await?;
        let (status, body) = (response.status(), response.into_body().collect().await?.to_bytes());
        if status == StatusCode::OK { Ok(()) } else { Err(String::from_utf8_lossy(&body).into()) }
    }
}

enum Connection {
    One(Mutex<http1::SendRequest<Empty<Bytes>>>),
    Two(http2::SendRequest<Empty<Bytes>>),
}

impl Connection {
    async fn open(address: &str, is_multiplexed: bool) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        if is_multiplexed {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            return Ok(Self::Two(sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self::One(sender.into()))
    }

    async fn get(&self, path: &str, token: &HeaderValue) -> Result<Response<Incoming>> {
        let request = Request::builder().header(TOKEN, token);
        Ok(match self {
            Self::One(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request.uri(path).header("host", "localhost").body(Empty::new())?).await?
            }
            Self::Two(sender) => {
                let request = request.uri(format!("http://localhost{path}")).body(Empty::new())?;
                sender.clone().send_request(request).await?
            }
        })
    }
}
