//! MCP over standard input and output, one message a line.

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::{Home, Tools, arguments};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::limits;

const PIPE_BYTES: usize = 64 * 1024;

/// Returns when the input ends.
pub async fn serve_standard_streams(client: Client, actor: Option<String>, allow_writes: bool) -> Result<()> {
    let (messages, pipe) = io::duplex(PIPE_BYTES);
    let serve = async {
        match (Tools { home: Home::Command(client, actor), allow_writes })
            .serve((messages, io::stdout()))
            .await
        {
            Ok(running) => running.waiting().await.map(drop).map_err(Error::internal),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::input(format!("the client did not open an MCP session: {error}"))),
        }
    };
    tokio::select! {
        outcome = serve => outcome,
        Err(error) = pass_on_input(pipe) => Err(error),
    }
}

async fn pass_on_input(mut pipe: impl AsyncWrite + Unpin) -> Result<()> {
    let broken = |error| Error::input(format!("cannot read the input: {error}"));
    let mut input = BufReader::new(io::stdin());
    loop {
        let mut line = Vec::new();
        let mut bounded = (&mut input).take(limits::REQUEST_BYTES as u64 + 1);
        if bounded.read_until(b'\n', &mut line).await.map_err(broken)? == 0 {
            return Ok(());
        }
        Error::check_limit("the size in bytes of a message so far", line.len(), limits::REQUEST_BYTES)?;
        // The other end closes only when the session is over.
        if pipe.write_all(&arguments::preserved(line.into())).await.is_err() {
            return Ok(());
        }
    }
}
