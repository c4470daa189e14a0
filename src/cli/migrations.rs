//! `telha schema check`, `remediate` and `migrate`

use serde_json::{Value, json};
use telha_contracts::v1::{CheckComplianceRequest, Job, MigrateSchemaRequest, RemediateRequest};
use telha_contracts::{Audience, Reason};

use super::attribution::AttributionFlags;
use super::output::{Table, counted, from_server, note, plain, print_json, print_line, tx_time};
use super::policies::Rules;
use super::waiting::{Wait, schema_job};
use super::{Flags, input};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::limits;

/// Report the stored records that break a label's policy, or one to try; fails if there are any
#[derive(clap::Args)]
pub struct Check {
    label: String,
    #[command(flatten)]
    rules: Rules,
}

/// Edit every record of a label in one commit; those that still break its policy go to dead letters
#[derive(clap::Args)]
pub struct Remediate {
    label: String,
    #[command(flatten)]
    edits: Edits,
}

/// Edit every record of a label and move it to a new policy, in one commit
#[derive(clap::Args)]
pub struct Migrate {
    label: String,
    #[command(flatten)]
    rules: Rules,
    /// The new policy's version [default: the next]
    #[arg(long, value_name = "NUMBER")]
    to_version: Option<u64>,
    #[command(flatten)]
    edits: Edits,
}

/// They apply in this order: `--steps`, then every rename, conversion, default and removal.
#[derive(clap::Args)]
struct Edits {
    /// A JSON array of steps, to apply first: the JSON itself, a file, or - for standard input
    #[arg(long)]
    steps: Option<String>,
    /// Move a property. Paths are dotted
    #[arg(long, value_name = "FROM=TO", value_parser = input::pair)]
    rename: Vec<(String, String)>,
    /// Then change a value's type: to string, number, integer or boolean
    #[arg(long, value_name = "PATH=TYPE", value_parser = input::pair)]
    convert: Vec<(String, String)>,
    /// Then fill in a property that is missing or null. A value that is not JSON is text
    #[arg(long, value_name = "PATH=VALUE", value_parser = input::pair)]
    set_default: Vec<(String, String)>,
    /// Then take a property out
    #[arg(long, value_name = "PATH")]
    remove: Vec<String>,
    /// Only report what would change, and what would still fail
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    attribution: AttributionFlags,
    #[command(flatten)]
    wait: Wait,
}

impl Edits {
    fn steps_json(&self) -> Result<Vec<u8>> {
        let mut steps = Vec::<Value>::new();
        if let Some(argument) = &self.steps {
            let json = crate::json::canonicalize(
                &input::json_text(argument, "the steps")?,
                "the steps",
                limits::SCHEMA_BYTES,
            )?;
            steps =
                serde_json::from_slice(&json).map_err(|_| Error::input("the steps must be a JSON array"))?;
        }
        let value = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        steps.extend(self.rename.iter().map(|(from, to)| json!({"rename": {"from": from, "to": to}})));
        steps.extend(self.convert.iter().map(|(path, to)| json!({"convert": {"path": path, "to": to}})));
        let default =
            |(path, text): &(String, String)| json!({"setDefault": {"path": path, "value": value(text)}});
        steps.extend(self.set_default.iter().map(default));
        steps.extend(self.remove.iter().map(|path| json!({"remove": {"path": path}})));
        Ok(Value::from(steps).to_string().into_bytes())
    }

    async fn finish(&self, client: &Client, job_id: &str, flags: &Flags) -> Result<()> {
        let Some(job) = self.wait.for_job(job_id, flags, || schema_job(client, job_id)).await? else {
            return Ok(());
        };
        report(&job, Some(if self.dry_run { "would change" } else { "changed" }), flags).map(drop)
    }
}

impl Check {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let (json_schema, max_bytes) = (self.rules.schema()?, self.rules.max_bytes);
        let client = flags.connect_to_read().await?;
        let job_id =
            client.call(CheckComplianceRequest { label: self.label, json_schema, max_bytes }).await?.job_id;
        let job = Wait::default().for_job(&job_id, flags, || schema_job(&client, &job_id)).await?;
        match report(&job.unwrap_or_default(), None, flags)? {
            0 => Ok(()),
            _ => Err(Error::new(Reason::PolicyViolation, "some records break the policy")
                .guidance("`telha schema remediate` edits them all at once.")),
        }
    }
}

impl Remediate {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let Self { label, edits } = self;
        let request = RemediateRequest {
            label,
            steps_json: edits.steps_json()?,
            dry_run: edits.dry_run,
            actor: edits.attribution.actor(),
            reason: edits.attribution.reason(),
        };
        let client = flags.connect(Audience::Admin).await?;
        edits.finish(&client, &client.call(request).await?.job_id, flags).await
    }
}

impl Migrate {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let Self { label, rules, to_version, edits } = self;
        let request = MigrateSchemaRequest {
            label,
            json_schema: rules.schema()?,
            max_bytes: rules.max_bytes,
            steps_json: edits.steps_json()?,
            version: to_version,
            dry_run: edits.dry_run,
            actor: edits.attribution.actor(),
            reason: edits.attribution.reason(),
        };
        let client = flags.connect(Audience::Admin).await?;
        edits.finish(&client, &client.call(request).await?.job_id, flags).await
    }
}

/// Gives the number of records that break the policy.
fn report(job: &Job, changed: Option<&str>, flags: &Flags) -> Result<u64> {
    let mut stats: Value = from_server(&job.stats_json)?;
    let [examined, changed_count, failing] =
        ["examined", "changed", "failing"].map(|key| stats[key].as_u64().unwrap_or(0));
    if flags.json {
        stats["jobId"] = job.id.as_str().into();
        stats["txTime"] = (job.tx_time > 0).then(|| tx_time(job.tx_time)).into();
        return print_json(stats).map(|()| failing);
    }
    if let Some(examples) = stats["examples"].as_array().filter(|examples| !examples.is_empty()) {
        let mut table = Table::new(["id", "at", "fault"]);
        examples
            .iter()
            .for_each(|example| table.add(["id", "pointer", "reason"].map(|key| plain(&example[key]))));
        table.print()?;
    }
    let changed = changed.map(|words| format!("{changed_count} {words}, ")).unwrap_or_default();
    print_line(format_args!(
        "{} examined: {changed}{failing} failing.",
        counted(examined as usize, "record")
    ))?;
    if job.tx_time > 0 {
        note(format_args!("Visible from {}.", tx_time(job.tx_time)));
        if failing > 0 {
            note(format_args!(
                "Those that fail are as they were: telha schema dead-letters --job {}",
                job.id
            ));
        }
    }
    Ok(failing)
}
