//! `telha token`

use telha_contracts::Audience;

use super::Flags;
use super::output::print_line;
use crate::clock::Clock;
use crate::error::Result;

/// Print a signed token, for tools such as grpcurl
///
/// It lasts five minutes, unless the server sets grpc.token_ttl.
#[derive(clap::Args)]
pub struct Token {
    /// One of app, read, mcp, admin, worker, clarify, connector, operator
    #[arg(long, alias = "aud", default_value = "app")]
    audience: Audience,
    /// The name of a worker, connector or operator
    #[arg(long, alias = "wid", value_name = "ID")]
    worker_id: Option<String>,
    /// Whom it is for. Its commits have this actor, whatever their requests say
    #[arg(long, visible_alias = "sub", value_name = "NAME")]
    subject: Option<String>,
}

impl Token {
    pub fn run(self, flags: &Flags) -> Result<()> {
        let identity = flags
            .identity(self.audience, self.worker_id.as_deref())?
            .with_subject(self.subject.as_deref())?;
        let token = identity.sign(&flags.signing_key()?, Clock::system().now_seconds());
        if flags.json { print_line(serde_json::json!({"token": token})) } else { print_line(token) }
    }
}
