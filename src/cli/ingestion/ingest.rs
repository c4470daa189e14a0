//! `telha ingest`: uploads files one after another, and waits to say what each one changed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use telha_contracts::v1::{IngestRequest, IngestResponse, JobState, StreamDeadLettersRequest};
use telha_contracts::{Audience, Reason};
use tokio::sync::{mpsc, oneshot};

use super::jobs;
use super::reading::{Dates, Mapping, Reading, as_flags, as_url};
use crate::cli::attribution::AttributionFlags;
use crate::cli::compare::print_entries;
use crate::cli::output::{
    counted, describe, escaped, from_server, note, optional_json, place, plain, print_json, print_line,
    progress_bar, shortened,
};
use crate::cli::{Flags, input};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::limits;
use crate::text::unreadable;

const PIECE_BYTES: u64 = 512 * 1024;
const ROWS_SHOWN: usize = 5;

/// Load CSV, Excel, Parquet, JSON, text and other files; a file loaded again is its source's next release
///
/// A source remembers its flags, apart from constant dates, --partial, --corrects and --confirm.
///
/// Example: telha ingest staff.csv --key id --valid-from hired --link REPORTS_TO=staff:manager
#[derive(clap::Args)]
pub struct Ingest {
    /// Files, - for standard input, or the URLs of web pages
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The source's name; the same name again is its next version [default: the path as given]
    #[arg(long)]
    name: Option<String>,
    /// Return once the files are uploaded
    #[arg(long)]
    no_wait: bool,
    /// Print the counts and the first differences, and write nothing
    #[arg(long, conflicts_with = "no_wait")]
    dry_run: bool,
    /// Load a file that looks like an accident, such as one that has lost most of its rows
    #[arg(long)]
    confirm: bool,
    /// Forget the flags and the columns' types of the source's earlier loads
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    attribution: AttributionFlags,
    #[command(flatten)]
    dates: Dates,
    #[command(flatten)]
    mapping: Mapping,
    #[command(flatten)]
    reading: Reading,
}

impl Ingest {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        if self.name.is_some() && self.files.len() > 1 {
            return Err(Error::input("--name is for one file: under one name, each would replace the last"));
        }
        let client = flags.connect(Audience::App).await?;
        let mut reasons = Vec::new();
        for file in &self.files {
            match self.ingest(&client, file, flags).await {
                Ok(()) => {}
                // Only a fault of the file itself leaves hope for the next.
                Err(error) if self.files.len() == 1 || !is_fault_of_file(error.reason()) => {
                    return Err(error);
                }
                Err(error) => {
                    let _ = writeln!(io::stderr(), "{}", describe(&error, flags.json));
                    reasons.push(error.reason());
                }
            }
        }
        let Some(reason) = reasons.first() else { return Ok(()) };
        Err(Error::new(
            *reason,
            format!("{} of {} files did not load in full", reasons.len(), self.files.len()),
        ))
    }

    async fn ingest(&self, client: &Client, file: &Path, flags: &Flags) -> Result<()> {
        let is_standard_input = file == Path::new("-");
        let name = match &self.name {
            Some(name) => name,
            None if is_standard_input => return Err(Error::input("standard input needs a --name")),
            None => file.to_str().ok_or_else(|| Error::input("a path that is not Unicode needs a --name"))?,
        };
        let mut options = self.reading.options(&self.dates, &self.mapping, file);
        let switches = [("dryRun", self.dry_run), ("confirm", self.confirm), ("fresh", self.fresh)];
        options.extend(
            switches.into_iter().filter(|(_, is_on)| *is_on).map(|(key, _)| (key.into(), json!(true))),
        );
        let file_name = file.file_name().filter(|_| self.name.is_some() && !is_standard_input);
        let first = IngestRequest {
            source_name: name.to_owned(),
            file_name: file_name.unwrap_or_default().to_string_lossy().into(),
            format: self.reading.format(file).to_owned(),
            options_json: input::encoded(options),
            actor: self.attribution.actor(),
            reason: self.attribution.reason(),
            ..Default::default()
        };

        let loaded = async {
            let (content, size_bytes): (Box<dyn Read + Send>, _) = match as_url(file) {
                Some(_) => (Box::new(io::empty()), None),
                None if is_standard_input => (Box::new(input::standard_input("the content")), None),
                None => open(file).map(|(file, size_bytes)| (Box::new(file) as _, size_bytes))?,
            };
            let receipt = upload(client, IngestRequest { size_bytes, ..first }, content).await?;
            if !receipt.remembered_json.is_empty() && !flags.json {
                let remembered = shortened(as_flags(&from_server(&receipt.remembered_json)?), 300);
                note(format_args!("note: with {remembered} as before; --fresh forgets that"));
            }
            if self.dry_run {
                return report_dry_run(name, &receipt, flags);
            }
            self.report(client, name, &receipt, size_bytes, flags).await
        };
        loaded.await.map_err(|error| error.within(name))
    }

    async fn report(
        &self,
        client: &Client,
        name: &str,
        receipt: &IngestResponse,
        size_bytes: Option<u64>,
        flags: &Flags,
    ) -> Result<()> {
        let job = match self.no_wait {
            true => None,
            // The job of a version that is long live has been forgotten.
            false => match jobs::wait(client, &receipt.job_id, size_bytes).await {
                Err(error) if receipt.unchanged && error.reason() == Reason::NotFound => None,
                job => Some(job?),
            },
        };
        let version = receipt.source_version;
        if flags.json {
            print_json(json!({
                "name": name,
                "sourceId": receipt.source_id,
                "version": version,
                "unchanged": receipt.unchanged,
                "remembered": optional_json(&receipt.remembered_json),
                "job": job.as_ref().map_or_else(|| json!({"id": receipt.job_id}), jobs::as_json),
            }))?;
        }
        job.as_ref().map(jobs::require_success).transpose()?;
        let stats = job.as_ref().map(|job| optional_json(&job.stats_json)).unwrap_or_default();
        let set_aside = stats["setAside"].as_u64().unwrap_or(0) as usize;
        if !flags.json {
            print_line(escaped(&match job.as_ref().filter(|job| job.state() == JobState::Succeeded) {
                _ if receipt.unchanged && set_aside == 0 => {
                    format!("{name}: unchanged since version {version}")
                }
                Some(job) => format!("{name}, version {version}: {}", jobs::summary(job)),
                None => format!("{name}, version {version}: queued as job {}", receipt.job_id),
            }))?;
            if !receipt.unchanged {
                jobs::print_remarks(&stats);
            }
        }
        if set_aside == 0 {
            return Ok(());
        }
        if !flags.json {
            show_set_aside(client, &receipt.job_id).await?;
        }
        Err(Error::input(format!("set {} aside and loaded the rest", counted(set_aside, "row")))
            .guidance(format!("`telha schema dead-letters --job {}` lists them.", receipt.job_id)))
    }
}

fn is_fault_of_file(reason: Reason) -> bool {
    reason == Reason::ConfirmationRequired || reason.exit_code() == Reason::InputInvalid.exit_code()
}

/// Fails if the load would, with the same exit code.
fn report_dry_run(name: &str, receipt: &IngestResponse, flags: &Flags) -> Result<()> {
    let preview: Value = from_server(&receipt.preview_json)?;
    let list = |key: &str| preview[key].as_array().into_iter().flatten();
    if flags.json {
        let remembered = optional_json(&receipt.remembered_json);
        print_json(json!({"name": name, "dryRun": true, "remembered": remembered, "preview": preview}))?;
    } else {
        print_line(escaped(&format!("{name}, dry run: {}", jobs::counts(&preview))))?;
        print_entries(list("differences").cloned().map(Ok), flags)?;
        if preview["hasMoreDifferences"] == true {
            note("Those are only the first differences.");
        }
        jobs::print_remarks(&preview);
        for row in list("setAsideRows") {
            let place = if row["row"].is_null() { "line" } else { "row" };
            note(format_args!("{place} {}: {}", row[place], plain(&row["reason"])));
        }
        note("Nothing was written.");
    }
    match (preview["refusal"].as_str(), preview["setAside"].as_u64().unwrap_or(0)) {
        (Some(refusal), _) => {
            Err(Error::new(Reason::ConfirmationRequired, refusal).guidance("The load would need --confirm."))
        }
        (None, 0) => Ok(()),
        (None, rows) => Err(Error::input(format!("it would set {} aside", counted(rows as usize, "row")))),
    }
}

/// The file, and its size unless it is a pipe or, like those of `/proc`, claims to have none.
fn open(path: &Path) -> Result<(File, Option<u64>)> {
    let file = File::open(path).map_err(unreadable)?;
    let metadata = file.metadata().map_err(unreadable)?;
    if metadata.is_dir() {
        return Err(Error::input("it is a directory").guidance("Name the files in it, as in data/*.csv."));
    }
    Error::check_limit("its size in bytes", metadata.len() as usize, limits::SOURCE_BYTES)?;
    Ok((file, Some(metadata.len()).filter(|bytes| metadata.is_file() && *bytes > 0)))
}

async fn upload(
    client: &Client,
    first: IngestRequest,
    mut content: Box<dyn Read + Send>,
) -> Result<IngestResponse> {
    let bar =
        progress_bar(first.size_bytes).with_message(format!("uploading {}", escaped(&first.source_name)));
    let (sender, mut receiver) = mpsc::channel(2);
    let (report_failure, failure) = oneshot::channel();
    let progress = bar.downgrade();
    std::thread::spawn(move || {
        loop {
            let mut piece = Vec::new();
            match content.by_ref().take(PIECE_BYTES).read_to_end(&mut piece) {
                Ok(0) => return,
                Ok(length) => progress.upgrade().iter().for_each(|bar| bar.inc(length as u64)),
                Err(error) => return drop((report_failure.send(error), sender.blocking_send(None))),
            }
            if sender.blocking_send(Some(piece)).is_err() {
                return;
            }
        }
    });
    // After a failed read the stream must never end: the server would take half a file for all of it.
    let pieces = stream::poll_fn(move |context| receiver.poll_recv(context)).then(|piece| async {
        match piece {
            Some(content) => IngestRequest { content, ..Default::default() },
            None => std::future::pending().await,
        }
    });
    tokio::select! {
        receipt = client.upload(stream::iter([first]).chain(pieces)) => receipt,
        Ok(error) = failure => Err(unreadable(error)),
    }
}

async fn show_set_aside(client: &Client, job_id: &str) -> Result<()> {
    let request = StreamDeadLettersRequest { job_id: job_id.to_owned(), ..Default::default() };
    let mut letters = client.stream(request).await?.take(ROWS_SHOWN);
    while let Some(reply) = letters.next().await {
        let letter = reply?.dead_letter.unwrap_or_default();
        let place = Some(place(&letter.locator_json)).filter(|place| !place.is_empty());
        note(format_args!("{}: {}", place.unwrap_or_else(|| shortened(letter.text, 40)), letter.reason));
    }
    Ok(())
}
