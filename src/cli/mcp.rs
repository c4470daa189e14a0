//! `telha mcp`

use telha_contracts::v1::RevertRequest;
use telha_contracts::{Audience, Reason};

use super::Flags;
use super::attribution::ActorFlag;
use crate::error::{Error, Result};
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
        // It replaces whomever the agent names.
        let actor = Some(self.actor.name()).filter(|name| !name.is_empty());
        let client = flags.connect(Audience::App).await?;
        // Only the server knows what a key is for. This preview takes a key that may write, and changes nothing.
        let refusal = if allow_writes || flags.access_key()?.is_some() {
            client.call(RevertRequest::default()).await.err().map(|error| error.reason())
        } else {
            None
        };
        if refusal == Some(Reason::AudienceWrong) {
            return Err(Error::new(
                Reason::AudienceWrong,
                "an access key for `mcp` opens only MCP over HTTP",
            )
            .guidance("Give `telha mcp` a key for `read` or `app`."));
        }
        serve_standard_streams(client, actor, allow_writes && refusal != Some(Reason::ScopeViolation)).await
    }
}
