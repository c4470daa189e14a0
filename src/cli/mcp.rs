//! `telha mcp`

use super::Flags;
use super::attribution::ActorFlag;
use crate::client::{Client, Options};
use crate::error::Result;
use crate::mcp::serve_standard_streams;

/// Give an agent tools for one tenant's records, by MCP on standard input and output
///
/// It needs a running `telha serve`, and signs and renews its own tokens.
#[derive(clap::Args)]
pub struct Mcp {
    /// Also offer the tool that writes [default: the setting mcp.allow_writes]
    #[arg(long)]
    allow_writes: bool,
    #[command(flatten)]
    actor: ActorFlag,
}

impl Mcp {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let allow_writes = self.allow_writes || flags.settings()?.mcp.allow_writes;
        // In the token, so that the agent cannot name another.
        let subject = Some(self.actor.name()).filter(|name| !name.is_empty());
        serve_standard_streams(Client::connect(Options { subject, ..flags.options()? }).await?, allow_writes)
            .await
    }
}
