//! `telha connector`

use serde_json::json;
use telha_contracts::Audience;
use telha_contracts::v1::RunConnectorRequest;

use crate::cli::Flags;
use crate::cli::output::{escaped, print_json, print_line};
use crate::error::Result;

/// Keep an outside system's files in sync
#[derive(clap::Subcommand)]
pub enum ConnectorCommand {
    /// Start a connector's chain of sync jobs; `telha jobs cancel` stops it
    Run {
        /// The worker id in the connector's token
        name: String,
        /// The first job's payload, as the connector understands it
        #[arg(long, value_name = "JSON")]
        payload: Option<String>,
    },
}

impl ConnectorCommand {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let Self::Run { name, payload } = self;
        let request =
            RunConnectorRequest { name: name.clone(), payload_json: payload.unwrap_or_default().into() };
        let reply = flags.connect(Audience::App).await?.call(request).await?;
        if flags.json {
            return print_json(json!({"jobId": reply.job_id, "alreadyRunning": reply.already_running}));
        }
        let state = if reply.already_running { "was running already" } else { "is queued" };
        print_line(escaped(&format!("sync:{name} {state}, as job {}.", reply.job_id)))
    }
}
