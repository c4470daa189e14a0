//! `telha schema index`

use std::time::Instant;

use serde_json::{Value, json};
use telha_contracts::v1::{
    CreateIndexRequest, DropIndexRequest, Index, IndexKind, JobState, ListIndexesRequest,
};
use telha_contracts::{Audience, Reason};

use super::Flags;
use super::output::{Table, escaped, note, print_json, print_json_lines, print_line, progress_bar};
use super::waiting::{pause, schema_job};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::limits;

/// Create, drop and list indexes: of values, for speed, and of text and embeddings, for search
#[derive(clap::Subcommand)]
pub enum IndexCommand {
    /// Build an index over all of a label's history, and wait until it is ready
    Create {
        label: String,
        /// Dotted property paths, most significant first
        #[arg(required = true)]
        fields: Vec<String>,
        #[arg(long, value_enum, default_value = "value")]
        kind: Kind,
        /// Let no two records hold the same values at one valid time
        #[arg(long)]
        unique: bool,
        /// For a text index: the language by which words are stemmed, or "none" [default: english]
        #[arg(long)]
        language: Option<String>,
        /// [default: made from the fields, or the kind]
        #[arg(long)]
        name: Option<String>,
        /// Return at once; the server goes on building
        #[arg(long)]
        no_wait: bool,
    },
    /// Remove an index
    Drop {
        label: String,
        /// As `list` shows it
        name: String,
    },
    /// List indexes, and how far each is built
    List {
        /// Only this label's
        label: Option<String>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// Speeds up filters and sorts
    Value,
    /// Search by words
    Text,
    /// Search by meaning, through the server's embedding endpoint
    Embedding,
}

impl IndexCommand {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        match self {
            Self::Create { label, fields, kind, unique, language, name, no_wait } => {
                let client = flags.connect(Audience::Admin).await?;
                let request = CreateIndexRequest {
                    label,
                    fields,
                    unique,
                    name: name.unwrap_or_default(),
                    kind: match kind {
                        Kind::Value => IndexKind::Value,
                        Kind::Text => IndexKind::Text,
                        Kind::Embedding => IndexKind::Embedding,
                    }
                    .into(),
                    language: language.unwrap_or_default(),
                };
                let reply = client.call(request).await?;
                let index = reply.index.unwrap_or_default();
                show(&[if no_wait { index } else { built(&client, index, &reply.job_id).await? }], flags)
            }
            Self::Drop { label, name } => {
                let request = DropIndexRequest { label: label.clone(), name: name.clone() };
                flags.connect(Audience::Admin).await?.call(request).await?;
                if flags.json {
                    return print_json(json!({"label": label, "name": name, "dropped": true}));
                }
                print_line(escaped(&format!("Dropped the index {name} of {label}.")))
            }
            Self::List { label } => {
                show(&list(&flags.connect_to_read().await?, label.unwrap_or_default()).await?, flags)
            }
        }
    }
}

async fn list(client: &Client, label: String) -> Result<Vec<Index>> {
    let request = ListIndexesRequest { label, limit: limits::PAGE_ROWS as u32, cursor: None };
    let (mut pages, mut indexes) = (client.pages(request), Vec::new());
    while let Some(page) = pages.next_page().await? {
        indexes.extend(page.indexes);
    }
    Ok(indexes)
}

async fn built(client: &Client, mut index: Index, job_id: &str) -> Result<Index> {
    let (bar, started) = (progress_bar(None), Instant::now());
    while !index.ready {
        bar.set_message(format!("{} records to go", index.pending));
        pause(started).await;
        let job = if job_id.is_empty() { None } else { schema_job(client, job_id).await? };
        let listed =
            list(client, index.label.clone()).await?.into_iter().find(|listed| listed.name == index.name);
        let is_ready = listed.as_ref().is_some_and(|listed| listed.ready);
        match (job, listed) {
            (Some(job), _) if !is_ready && matches!(job.state(), JobState::Failed | JobState::Cancelled) => {
                let message = format!("the job {job_id} stopped building the index: {}", job.failure_reason);
                return Err(Error::new(super::waiting::failure(&job, Reason::StateConflict), message));
            }
            (_, Some(listed)) => index = listed,
            // The job's end will say why.
            (Some(job), None) if job.finished_time == 0 => {}
            (_, None) => {
                return Err(Error::new(Reason::NotFound, "the index was dropped before it was ready"));
            }
        }
    }
    Ok(index)
}

fn show(indexes: &[Index], flags: &Flags) -> Result<()> {
    if flags.json {
        return print_json_lines(indexes.iter().map(as_json));
    }
    if indexes.is_empty() {
        note("No indexes.");
        return Ok(());
    }
    let mut table = Table::new(["label", "name", "kind", "fields", "state"]);
    for index in indexes {
        let state = if index.ready { "ready".into() } else { format!("building, {} to go", index.pending) };
        let kind = match if index.unique { "unique" } else { &index.language } {
            "" => kind(index),
            detail => format!("{}, {detail}", kind(index)),
        };
        table.add([&index.label, &index.name, &kind, &index.fields.join(", "), &state]);
    }
    table.print()
}

fn as_json(index: &Index) -> Value {
    let Index { label, name, fields, ready, pending, .. } = index;
    let mut json = json!({"label": label, "name": name, "kind": kind(index), "fields": fields, "ready": ready, "pending": pending});
    if !index.language.is_empty() {
        json["language"] = index.language.as_str().into();
    }
    if index.unique {
        json["unique"] = true.into();
    }
    json
}

fn kind(index: &Index) -> String {
    format!("{:?}", index.kind()).to_lowercase()
}
