//! Plain HTTP and MCP clients, which send exactly what they are given.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use telha::contracts::Audience;
use tokio::net::TcpStream;

use crate::harness::Server;

pub fn start(variables: &[(&str, &str)]) -> Server {
    Server::start_with(&[&[("TELHA_HTTP_ADDR", "127.0.0.1:0")], variables].concat())
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Reply {
    #[track_caller]
    pub fn success(self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json
    }

    #[track_caller]
    pub fn refusal(&self) -> (u16, &str) {
        assert_eq!(self.headers["content-type"], "application/problem+json", "{self:?}");
        (self.status, self.json["reason"].as_str().unwrap())
    }
}

#[derive(Clone)]
pub struct Web {
    address: String,
    headers: Vec<(&'static str, String)>,
}

impl Web {
    pub fn anonymous(server: &Server) -> Self {
        Self { address: server.http_url().replace("http://", ""), headers: Vec::new() }
    }

    pub fn new(server: &Server, tenant_id: &str, audience: Audience) -> Self {
        Self::anonymous(server)
            .with("authorization", &format!("Bearer {}", server.token(tenant_id, audience)))
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut web = self.clone();
        web.headers.push((name, value.into()));
        web
    }

    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.address).await.unwrap()
    }

    /// The text of a request up to its body, for a test that sends that by hand.
    pub fn head(&self, line: &str) -> String {
        let headers =
            String::from_iter(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        format!("{line} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n")
    }

    /// `line` is a method and a path.
    pub async fn send(&self, line: &str, body: impl ToString) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(path).header("host", &self.address);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await)).await.unwrap();
        tokio::spawn(connection);
        let request = request.body(Full::new(Bytes::from(body.to_string()))).unwrap();
        let (parts, body) = sender.send_request(request).await.unwrap().into_parts();
        let json = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
        Reply { status: parts.status.as_u16(), headers: parts.headers, json }
    }

    pub async fn mcp(&self, method: &str, params: impl ToString) -> Reply {
        let web = self
            .with("content-type", "application/json")
            .with("accept", "application/json, text/event-stream");
        web.send("POST /mcp", rpc(1, method, params)).await
    }

    pub async fn tool(&self, name: &str, arguments: impl ToString) -> Result<Value, Value> {
        tool_outcome(&self.mcp("tools/call", tool_call(name, arguments)).await.success())
    }
}

pub fn rpc(id: u32, method: &str, params: impl ToString) -> String {
    format!(r#"{{"jsonrpc": "2.0", "id": {id}, "method": "{method}", "params": {}}}"#, params.to_string())
}

pub fn tool_call(name: &str, arguments: impl ToString) -> String {
    format!(r#"{{"name": "{name}", "arguments": {}}}"#, arguments.to_string())
}

/// The tool's JSON, or its error.
pub fn tool_outcome(reply: &Value) -> Result<Value, Value> {
    let text = reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply}"));
    let json: Value = serde_json::from_str(text).unwrap();
    if reply["result"]["isError"] == true { Err(json["error"].clone()) } else { Ok(json) }
}
