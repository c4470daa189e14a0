//! `telha erase`

use serde_json::{Value, json};
use telha_contracts::Audience;
use telha_contracts::v1::{EraseReasonRequest, EraseRecordRequest, EraseSourceRequest};

use super::attribution::ActorFlag;
use super::ingestion::lookup::source_id;
use super::output::{
    counted, escaped, from_server, note, plain, print_json, print_line, tx_time, with_confirm_flag,
};
use super::waiting::{Wait, schema_job};
use super::{Flags, times};
use crate::error::Result;

/// Remove a record or a source from all of history, for good
///
/// Unlike `telha delete`, this leaves nothing to read at any time. `telha compact` then clears the
/// data directory of what is left in its free space.
#[derive(clap::Args)]
pub struct Erase {
    /// A record or relationship: a UUID or Label/key
    #[arg(required_unless_present_any = ["source", "reason_of"], conflicts_with = "source")]
    id: Option<String>,
    /// A source, by name or id, with all that it wrote
    #[arg(long)]
    source: Option<String>,
    /// Only the reason of the commit at this transaction time
    #[arg(long, value_name = "TIME", value_parser = times::parse, conflicts_with_all = ["id", "source"])]
    reason_of: Option<i64>,
    #[command(flatten)]
    actor: ActorFlag,
    /// Without this, only says what would go
    #[arg(long)]
    confirm: bool,
    #[command(flatten)]
    wait: Wait,
}

impl Erase {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let (client, confirm) = (flags.connect(Audience::Admin).await?, self.confirm);
        if let Some(micros) = times::optional_to_wire(self.reason_of).0 {
            client.call(EraseReasonRequest { tx_time: micros, confirm }).await.map_err(with_confirm_flag)?;
            return match flags.json {
                true => print_json(json!({"erasedReasonOf": tx_time(micros)})),
                false => print_line(format_args!("Erased the reason given at {}.", tx_time(micros))),
            };
        }
        let actor = self.actor.name();
        let name = self.source.clone().or(self.id).unwrap_or_default();
        let job_id = match self.source {
            Some(name) => {
                let request = EraseSourceRequest { source_id: source_id(name, flags).await?, confirm, actor };
                client.call(request).await.map(|reply| reply.job_id)
            }
            None => client
                .call(EraseRecordRequest { id: name.clone(), confirm, actor })
                .await
                .map(|reply| reply.job_id),
        };
        let job_id = job_id.map_err(with_confirm_flag)?;
        let Some(job) = self.wait.for_job(&job_id, flags, || schema_job(&client, &job_id)).await? else {
            return Ok(());
        };
        let stats: Value = from_server(&job.stats_json)?;
        if flags.json {
            return print_json(json!({"erased": name, "jobId": job_id, "stats": stats}));
        }
        print_line(escaped(&format!("Erased {name}.")))?;
        for pair in stats["duplicates"].as_array().into_iter().flatten() {
            let [one, other, label, index, time] =
                [&pair["ids"][0], &pair["ids"][1], &pair["label"], &pair["index"], &pair["validTime"]]
                    .map(plain);
            print_line(escaped(&format!(
                "{one} and {other} now share the unique index {index} of {label}, at {time}."
            )))?;
        }
        let sources = |key: &str| {
            stats[key].as_u64().filter(|count| *count > 0).map(|count| counted(count as usize, "source"))
        };
        if let Some(sources) = sources("sources") {
            note(format_args!("Its rows are blanked in {sources}, and the uploaded files dropped."));
        }
        if let Some(sources) = sources("sourcesBeingIngested") {
            note(format_args!(
                "{sources} being ingested will be searched after that: telha jobs --kind scrub"
            ));
        }
        Ok(())
    }
}
