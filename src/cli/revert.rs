//! `telha revert`

use serde_json::{Value, json};
use telha_contracts::v1::{GetJobRequest, RevertRequest, RevertResponse};
use telha_contracts::{Audience, Reason};

use super::attribution::AttributionFlags;
use super::compare::print_entries;
use super::ingestion::lookup::find_source;
use super::output::{
    counted, escaped, from_server, note, optional_json, print_json, print_line, tx_time, with_confirm_flag,
};
use super::waiting::Wait;
use super::{Flags, times};
use crate::client::Client;
use crate::error::{Error, Result};

/// Undo one commit, or all since a time, as a new commit
///
/// Undoing one commit keeps later edits to other properties, and is refused if the same ones were
/// written again. History keeps both the mistake and its undoing.
#[derive(clap::Args)]
#[command(
    override_usage = "telha revert [OPTIONS] <TXTIME>\n       telha revert [OPTIONS] --to <TXTIME> [LABEL]..."
)]
pub struct Revert {
    /// The commit's transaction time. With --to, the labels and relationship types to undo [default: all]
    #[arg(value_name = "TXTIME | LABEL", required_unless_present = "to")]
    arguments: Vec<String>,
    /// Undo every commit after this time: a date, RFC 3339 or microseconds
    #[arg(long, value_name = "TXTIME", value_parser = times::parse)]
    to: Option<i64>,
    /// Without this, only shows what would change
    #[arg(long)]
    confirm: bool,
    #[command(flatten)]
    attribution: AttributionFlags,
    #[command(flatten)]
    wait: Wait,
}

impl Revert {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let (request, client) = (self.request()?, flags.connect(Audience::App).await?);
        let mut reply = client.write(request).await?;
        if !self.confirm {
            return preview(&client, reply, flags).await;
        }
        if !reply.complete {
            let job_id = reply.job_id.clone();
            let read = || async { Ok(client.call(GetJobRequest { job_id: job_id.clone() }).await?.job) };
            let Some(job) = self.wait.for_job(&job_id, flags, read).await? else { return Ok(()) };
            let stats: Value = from_server(&job.stats_json)?;
            [reply.records, reply.relationships] =
                ["records", "relationships"].map(|key| stats[key].as_u64().unwrap_or(0));
            for id in stats["sources"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                reply.sources.push(find_source(&client, id).await?.name);
            }
            (reply.tx_time, reply.complete) = (Some(job.tx_time), true);
        }
        match reply.tx_time {
            _ if flags.json => print_json(as_json(&reply)),
            None => print_line("Nothing to revert."),
            Some(tx) => {
                print_line(escaped(&format!("Reverted {}. Committed at {}.", summary(&reply), tx_time(tx))))
            }
        }
    }

    fn request(&self) -> Result<RevertRequest> {
        let wire =
            |micros: i64| u64::try_from(micros).map_err(|_| Error::input("no commit is older than 1970"));
        let (actor, reason) = (self.attribution.actor(), self.attribution.reason());
        let request = RevertRequest { confirm: self.confirm, actor, reason, ..Default::default() };
        Ok(match (self.to, &self.arguments[..]) {
            (Some(to), labels) => {
                RevertRequest { to_tx_time: Some(wire(to)?), labels: labels.to_vec(), ..request }
            }
            (None, [time]) => {
                RevertRequest { tx_time: Some(wire(times::parse(time).map_err(Error::input)?)?), ..request }
            }
            (None, _) => {
                return Err(Error::input("one commit is undone at a time, and whole").guidance(
                    "To undo all since a time, perhaps for some labels: telha revert --to TXTIME LABEL",
                ));
            }
        })
    }
}

async fn preview(client: &Client, reply: RevertResponse, flags: &Flags) -> Result<()> {
    if flags.json {
        let conflicts = reply.conflicts.iter().map(|one| {
            json!({"id": one.id, "properties": one.properties, "txTime": one.tx_time.map(tx_time), "message": one.message})
        });
        let mut all = as_json(&reply);
        (all["delta"], all["conflicts"]) = (optional_json(&reply.delta_json), conflicts.collect());
        all["conflictCount"] = reply.conflict_count.into();
        print_json(all)?;
    } else {
        let delta = optional_json(&reply.delta_json);
        let entries = ["added", "removed", "modified"].into_iter().flat_map(|kind| {
            delta[kind].as_array().into_iter().flatten().map(move |entry| Ok(json!({kind: entry})))
        });
        let shown: usize = print_entries(entries, flags)?.iter().sum();
        if (shown as u64) < reply.records + reply.relationships {
            note(
                "Only the first differences are shown, and none that only a read at a source time would see.",
            );
        }
        for conflict in &reply.conflicts {
            let mut message = conflict.message.clone();
            if conflict.tx_time.is_none() {
                message = message.replace(&conflict.id, &find_source(client, &conflict.id).await?.name);
            }
            print_line(escaped(&format!("! {message}")))?;
        }
    }
    let at_least = if reply.complete { "" } else { "at least " };
    if reply.conflict_count > 0 {
        let message =
            format!("the revert has {at_least}{}", counted(reply.conflict_count as usize, "conflict"));
        return Err(Error::new(Reason::StateConflict, message)
            .guidance("Revert the later commits first, or undo all since a time with --to."));
    }
    if reply.complete && reply.records + reply.relationships == 0 && reply.sources.is_empty() {
        return if flags.json { Ok(()) } else { print_line("Nothing to revert.") };
    }
    Err(with_confirm_flag(Error::unconfirmed(format!("this would revert {at_least}{}", summary(&reply)))))
}

/// Such as `2 records and 1 relationship, with the releases of staff.csv`.
fn summary(reply: &RevertResponse) -> String {
    let [records, relationships] = [(reply.records, "record"), (reply.relationships, "relationship")]
        .map(|(count, noun)| counted(count as usize, noun));
    match &reply.sources[..] {
        [] => format!("{records} and {relationships}"),
        [_, _, _, _, ..] => format!("{records} and {relationships}, with the releases of several sources"),
        names => format!("{records} and {relationships}, with the releases of {}", names.join(", ")),
    }
}

fn as_json(reply: &RevertResponse) -> Value {
    json!({
        "txTime": reply.tx_time.map(tx_time),
        "jobId": (!reply.job_id.is_empty()).then_some(&reply.job_id),
        "complete": reply.complete,
        "records": reply.records,
        "relationships": reply.relationships,
        "sources": reply.sources,
    })
}
