//! `telha schema dead-letters`: jobs that failed, and rows that were set aside.

use serde_json::{Value, json};
use telha_contracts::Audience;
use telha_contracts::v1::{
    ClearDeadLettersRequest, CountDeadLettersRequest, DeadLetter, StreamDeadLettersRequest,
};

use super::lookup;
use crate::cli::Flags;
use crate::cli::output::{
    counted, escaped, note, optional_json, place, print_json, print_line, shortened, with_confirm_flag,
};
use crate::error::Result;

const TEXT_CHARACTERS: usize = 200;

/// List the jobs that failed and the rows that were set aside; count or clear them
#[derive(clap::Args)]
pub struct DeadLetters {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only this source's, by name or id
    #[arg(long, global = true)]
    source: Option<String>,
    /// Only this job's
    #[arg(long, global = true, value_name = "ID")]
    job: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, as `telha schema dead-letters` alone does
    List,
    /// Print how many there are
    Count,
    /// Forget them
    Clear {
        /// Without this, only says what would go
        #[arg(long)]
        confirm: bool,
    },
}

impl DeadLetters {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let source_id = match self.source {
            Some(name) => lookup::source_id(name, flags).await?,
            None => String::new(),
        };
        let job_id = self.job.unwrap_or_default();
        match self.action.unwrap_or(Action::List) {
            Action::List => list(StreamDeadLettersRequest { source_id, job_id }, flags).await,
            Action::Count => {
                let reply = flags
                    .connect_to_read()
                    .await?
                    .call(CountDeadLettersRequest { source_id, job_id })
                    .await?;
                if flags.json {
                    return print_json(json!({"count": reply.count, "failedJobs": reply.failed_jobs}));
                }
                print_line(reply.count)
            }
            Action::Clear { confirm } => {
                let (client, request) = (
                    flags.connect(Audience::Admin).await?,
                    ClearDeadLettersRequest { source_id, job_id, confirm },
                );
                let cleared = client.call(request).await.map_err(with_confirm_flag)?.cleared;
                if flags.json {
                    return print_json(json!({"cleared": cleared}));
                }
                print_line(format_args!("Cleared {}.", counted(cleared as usize, "dead letter")))
            }
        }
    }
}

async fn list(request: StreamDeadLettersRequest, flags: &Flags) -> Result<()> {
    let mut letters = flags.connect_to_read().await?.stream(request).await?;
    let mut count = 0;
    while let Some(reply) = letters.message().await? {
        let letter = reply.dead_letter.unwrap_or_default();
        count += 1;
        if flags.json { print_json(as_json(&letter)) } else { print(letter) }?;
    }
    if !flags.json {
        note(format_args!("{}.", counted(count, "dead letter")));
    }
    Ok(())
}

fn print(letter: DeadLetter) -> Result<()> {
    let place = if letter.whole_job {
        format!("{} job {}", letter.job_kind, letter.job_id)
    } else if letter.source_id.is_empty() {
        letter.ids.join(", ")
    } else {
        place(&letter.locator_json)
    };
    let title: Vec<_> = [letter.source_name, place].into_iter().filter(|part| !part.is_empty()).collect();
    print_line(escaped(&format!("{}: {}", title.join(", "), letter.reason)))?;
    if letter.text.is_empty() {
        return Ok(());
    }
    print_line(format_args!("  {}", console::style(escaped(&shortened(letter.text, TEXT_CHARACTERS))).dim()))
}

fn as_json(letter: &DeadLetter) -> Value {
    json!({
        "jobId": letter.job_id,
        "jobKind": letter.job_kind,
        "wholeJob": letter.whole_job,
        "reason": letter.reason,
        "sourceId": letter.source_id,
        "sourceName": letter.source_name,
        "sourceVersion": letter.source_version,
        "ids": letter.ids,
        "start": letter.start,
        "end": letter.end,
        "locator": optional_json(&letter.locator_json),
        "text": letter.text,
    })
}
