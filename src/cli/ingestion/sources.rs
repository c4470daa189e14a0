//! `telha sources`: the files that were loaded, their versions, and what each version changed.

use std::io::{self, IsTerminal, Write};

use serde_json::{Value, json};
use telha_contracts::v1::{
    DeleteSourceRequest, GetSourceContentRequest, GetSourceTextRequest, ListSourcesRequest, Source,
    SourceVersion,
};
use telha_contracts::{Audience, Reason};

use super::lookup::find_source;
use super::{jobs, provenance};
use crate::cli::Flags;
use crate::cli::compare::print_differences;
use crate::cli::input::Object;
use crate::cli::output::{
    Table, escaped, note, output_failed, print_json, print_json_lines, tx_time, with_confirm_flag,
};
use crate::cli::times::CoordinateFlags;
use crate::client::Client;
use crate::error::{Error, Result, quoted};

/// List the files that were ingested; read, compare or withdraw one
#[derive(clap::Args)]
pub struct Sources {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List sources, as `telha sources` alone does
    List {
        /// Deleted ones too
        #[arg(long)]
        all: bool,
    },
    /// List a source's versions
    Show {
        /// Its name or id
        source: String,
    },
    /// Show the passages that a record or relationship came from
    Of {
        /// A UUID, or Label/key
        id: String,
        #[command(flatten)]
        coordinate: CoordinateFlags,
    },
    /// Print the text that provenance points into
    Text {
        #[command(flatten)]
        version: VersionFlags,
        /// The first byte
        #[arg(long, default_value_t = 0)]
        start: u64,
        /// The byte after the last [default: the end]
        #[arg(long)]
        end: Option<u64>,
    },
    /// Write the bytes as they were uploaded, to a file or a pipe
    Content(VersionFlags),
    /// Show what a version added, withdrew and changed, over all valid time
    Diff(VersionFlags),
    /// Withdraw all that a source says; its history stays readable
    Delete {
        /// Its name or id
        source: String,
        /// Without this, only says what would go
        #[arg(long)]
        confirm: bool,
    },
}

#[derive(clap::Args)]
struct VersionFlags {
    /// Its name or id
    source: String,
    /// Which version [default: the live one]
    #[arg(long, value_name = "NUMBER")]
    version: Option<u64>,
}

impl Sources {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let client = &flags.connect(Audience::App).await?;
        match self.action.unwrap_or(Action::List { all: false }) {
            Action::List { all } => list(client, all, flags).await,
            Action::Show { source } => show(client, find_source(client, &source).await?, flags).await,
            Action::Of { id, coordinate } => provenance::show(client, &id, &coordinate, flags).await,
            Action::Text { version: VersionFlags { source, version }, start, end } => {
                // Named outright, so that every page is of one version.
                let Source { id: source_id, live_version, .. } = find_source(client, &source).await?;
                let source_version = version.unwrap_or(live_version);
                print_text(
                    client,
                    GetSourceTextRequest { source_id, source_version, start, end: end.unwrap_or(0) },
                    flags,
                )
                .await
            }
            Action::Content(version) => write_content(client, version).await,
            Action::Diff(version) => diff(client, version, flags).await,
            Action::Delete { source, confirm } => {
                let request =
                    DeleteSourceRequest { source_id: find_source(client, &source).await?.id, confirm };
                jobs::finish(client, &client.call(request).await.map_err(with_confirm_flag)?.job_id, flags)
                    .await
            }
        }
    }
}

async fn list(client: &Client, include_deleted: bool, flags: &Flags) -> Result<()> {
    let mut pages = client.pages(ListSourcesRequest { include_deleted, ..Default::default() });
    let (mut table, mut is_empty) =
        (Table::new([&["name", "connector"][..], &VERSION_HEADER].concat()), true);
    while let Some(page) = pages.next_page().await? {
        is_empty &= page.sources.is_empty();
        if flags.json {
            print_json_lines(page.sources.iter().map(as_json))?;
            continue;
        }
        for source in &page.sources {
            let latest = source.versions.first().map(|version| version_cells(source, version));
            table.add(
                [source.name.clone(), source.connector.clone()]
                    .into_iter()
                    .chain(latest.into_iter().flatten()),
            );
        }
    }
    match (flags.json, is_empty) {
        (true, _) => {}
        (false, true) => note("No sources. `telha ingest FILE` adds one."),
        (false, false) => table.print()?,
    }
    Ok(())
}

/// The versions below `before_version`, newest first, as many as one page holds.
async fn older_versions(client: &Client, source: &Source, before_version: u64) -> Result<Vec<SourceVersion>> {
    let request = ListSourcesRequest { source_id: source.id.clone(), before_version, ..Default::default() };
    Ok(client.call(request).await?.sources.pop().unwrap_or_default().versions)
}

async fn show(client: &Client, mut source: Source, flags: &Flags) -> Result<()> {
    while let Some(oldest) = source.versions.last().map(|oldest| oldest.version).filter(|oldest| *oldest > 1)
    {
        let older = older_versions(client, &source, oldest).await?;
        if older.is_empty() {
            break;
        }
        source.versions.extend(older);
    }
    if flags.json {
        return print_json(as_json(&source));
    }
    let mut table = Table::new(VERSION_HEADER.into_iter().chain(["job"]));
    for version in &source.versions {
        table.add(version_cells(&source, version).into_iter().chain([version.job_id.clone()]));
    }
    note(format_args!("{}, with the id {}", source.name, source.id));
    table.print()
}

const VERSION_HEADER: [&str; 6] = ["version", "state", "format", "size", "set aside", "visible from"];

fn version_cells(source: &Source, version: &SourceVersion) -> [String; 6] {
    let behind_live = format!("not published; {} is live", source.live_version);
    let state = match version.tx_time {
        None if (1..version.version).contains(&source.live_version) && !source.deleted => &behind_live,
        None => "not published",
        Some(_) if version.deleted => "deleted",
        Some(_) if version.version == source.live_version => "live",
        Some(_) => "replaced",
    };
    [
        version.version.to_string(),
        state.to_owned(),
        version.format.clone(),
        indicatif::DecimalBytes(version.size_bytes).to_string(),
        version.set_aside.to_string(),
        version.tx_time.map(tx_time).unwrap_or_default(),
    ]
}

fn as_json(source: &Source) -> Value {
    let version = |version: &SourceVersion| {
        json!({
            "version": version.version,
            "format": version.format,
            "sizeBytes": version.size_bytes,
            "sha256": version.sha256,
            "jobId": version.job_id,
            "createdTime": tx_time(version.created_time),
            "txTime": version.tx_time.map(tx_time),
            "deleted": version.deleted,
            "textBytes": version.text_bytes,
            "setAside": version.set_aside,
        })
    };
    json!({
        "id": source.id,
        "name": source.name,
        "connector": (!source.connector.is_empty()).then_some(&source.connector),
        "latestVersion": source.latest_version,
        "liveVersion": source.live_version,
        "deleted": source.deleted,
        "versions": Vec::from_iter(source.versions.iter().map(version)),
    })
}

/// A pipe gets the text exactly; a terminal gets it with control characters escaped.
async fn print_text(client: &Client, request: GetSourceTextRequest, flags: &Flags) -> Result<()> {
    let mut pages = client.pages(request);
    while let Some(page) = pages.next_page().await? {
        if flags.json {
            print_json(json!({"text": page.text}))?;
        } else if io::stdout().is_terminal() {
            let lines: Vec<_> =
                page.text.split('\n').map(|line| escaped(line.trim_end_matches('\r'))).collect();
            write_bytes(lines.join("\n").as_bytes())?;
        } else {
            write_bytes(page.text.as_bytes())?;
        }
    }
    Ok(())
}

async fn write_content(client: &Client, VersionFlags { source, version }: VersionFlags) -> Result<()> {
    if io::stdout().is_terminal() {
        return Err(Error::input("the bytes may not be text, so they are not written to a terminal")
            .guidance("Send them to a file with >, or use `telha sources text`."));
    }
    let (source_id, source_version) = (find_source(client, &source).await?.id, version.unwrap_or(0));
    let mut pieces = client.stream(GetSourceContentRequest { source_id, source_version }).await?;
    while let Some(piece) = pieces.message().await? {
        write_bytes(&piece.content)?;
    }
    Ok(())
}

fn write_bytes(bytes: &[u8]) -> Result<()> {
    let mut output = io::stdout();
    output.write_all(bytes).and_then(|()| output.flush()).map_err(output_failed)
}

async fn diff(client: &Client, VersionFlags { source, version }: VersionFlags, flags: &Flags) -> Result<()> {
    let source = find_source(client, &source).await?;
    let number = version.unwrap_or(source.live_version.max(1));
    let versions = older_versions(client, &source, number.saturating_add(1)).await?;
    let found = versions.first().filter(|found| found.version == number);
    let Some((found, published)) = found.and_then(|found| Some((found, found.tx_time?))) else {
        let message = format!("{} has no published version {number}", quoted(&source.name));
        return Err(Error::new(Reason::NotFound, message));
    };
    let mut totals = [0; 3];
    // A version is one commit, so the microsecond before it leaves out what others wrote meanwhile. One that
    // changed nothing made no commit.
    for of in ["records", "relationships"].into_iter().filter(|_| found.changes > 0) {
        let comparison = Object::from_iter([
            ("baseline".into(), json!({"atTxTime": published - 1})),
            ("comparison".into(), json!({"atTxTime": published})),
            ("duringValidTime".into(), json!({})),
            ("of".into(), json!(of)),
        ]);
        let (counts, _) = print_differences(client, comparison, flags).await?;
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    if !flags.json {
        let [added, removed, modified] = totals;
        note(format_args!("Version {number}: {added} added, {removed} removed, {modified} modified."));
    }
    Ok(())
}
