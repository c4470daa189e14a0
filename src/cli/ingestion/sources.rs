//! `telha sources`: the files that were loaded, their versions, and what each version changed.

use std::io::{self, IsTerminal, Write};

use serde_json::{Value, json};
use telha_contracts::Audience;
use telha_contracts::v1::{
    DeleteSourceRequest, GetSourceContentRequest, GetSourceTextRequest, ListSourcesRequest, Source,
    SourceVersion,
};

use super::diff::Diff;
use super::lookup::{find_source, release_time, with_all_versions};
use super::reading::as_flags;
use super::{jobs, provenance};
use crate::cli::Flags;
use crate::cli::attribution::AttributionFlags;
use crate::cli::output::{
    Table, escaped, moment, note, optional_json, output_failed, plain, print_json, print_json_lines,
    print_line, shortened, tx_time, with_confirm_flag,
};
use crate::cli::times::CoordinateFlags;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::time::format_micros;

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
    /// Show what a version changed, or what differs between two
    Diff(Diff),
    /// Withdraw all that a source says, or remove one release; earlier transaction times stay readable
    Delete {
        /// Its name or id
        source: String,
        /// Remove only this release, as if it had never been loaded
        #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u64).range(1..))]
        version: Option<u64>,
        /// Without this, only says what would go
        #[arg(long)]
        confirm: bool,
        #[command(flatten)]
        attribution: AttributionFlags,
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
            Action::Diff(diff) => diff.run(client, flags).await,
            Action::Delete { source, version, confirm, attribution } => {
                delete(client, find_source(client, &source).await?, version, confirm, &attribution, flags)
                    .await
            }
        }
    }
}

async fn delete(
    client: &Client,
    source: Source,
    version: Option<u64>,
    confirm: bool,
    attribution: &AttributionFlags,
    flags: &Flags,
) -> Result<()> {
    let request = DeleteSourceRequest {
        source_id: source.id.clone(),
        confirm,
        version: version.unwrap_or(0),
        actor: attribution.actor(),
        reason: attribution.reason(),
    };
    let job_id = client.call(request).await.map_err(with_confirm_flag)?.job_id;
    let Some(removed) = version.filter(|_| !flags.json) else {
        return jobs::finish(client, &job_id, flags).await;
    };
    let job = jobs::wait(client, &job_id, None).await?;
    jobs::require_success(&job)?;
    let (name, counts) = (&source.name, jobs::summary(&job));
    print_line(escaped(&format!("{name}: version {removed} is removed. At its date that leaves {counts}")))?;
    let source = with_all_versions(client, source).await?;
    if let Some(SourceVersion { version, .. }) = source.versions.iter().find(|old| old.ended_by == removed) {
        note(format_args!(
            "note: version {version}, which it replaced, does not come back; `telha sources content` has its file"
        ));
    }
    Ok(())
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
            // The latest version if it waits or has failed, and else the live one, which a backfill is not.
            let is_telling = |version: &&SourceVersion| {
                version.version == source.live_version
                    || (version.version == source.latest_version && version.tx_time.is_none())
            };
            let shown = source.versions.iter().find(is_telling).or(source.versions.first());
            let cells = shown.map(|version| version_cells(source, version));
            table.add(
                [source.name.clone(), source.connector.clone()]
                    .into_iter()
                    .chain(cells.into_iter().flatten()),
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

async fn show(client: &Client, source: Source, flags: &Flags) -> Result<()> {
    let source = with_all_versions(client, source).await?;
    if flags.json {
        return print_json(as_json(&source));
    }
    let mut table = Table::new(VERSION_HEADER.into_iter().chain(["job"]));
    for version in &source.versions {
        table.add(version_cells(&source, version).into_iter().chain([version.job_id.clone()]));
    }
    note(format_args!("{}, with the id {}", source.name, source.id));
    let live = source.versions.iter().find(|version| version.version == source.live_version);
    if let Some(Value::Object(options)) = live.map(|live| optional_json(&live.options_json))
        && !options.is_empty()
    {
        note(format_args!("Version {} was loaded with {}", source.live_version, as_flags(&options)));
    }
    if let Some(Value::Object(types)) = live.map(|live| optional_json(&live.inferred_json)["types"].clone()) {
        let types = Vec::from_iter(types.iter().map(|(column, name)| format!("{column}={}", plain(name))));
        note(format_args!("Its columns' types are {}", shortened(types.join(", "), 1_000)));
    }
    table.print()
}

const VERSION_HEADER: [&str; 7] =
    ["version", "state", "as of", "format", "size", "set aside", "visible from"];

fn version_cells(source: &Source, version: &SourceVersion) -> [String; 7] {
    let is_behind_live = (1..version.version).contains(&source.live_version) && !source.deleted;
    let ended_by = source.versions.iter().find(|other| other.version == version.ended_by);
    let state = match (version.tx_time, ended_by) {
        (None, _) if is_behind_live => format!("not published; {} is live", source.live_version),
        (None, _) => "not published".into(),
        (_, Some(by)) if by.restores.is_some() => format!("reverted by {}", by.version),
        _ if version.restores == Some(0) => "reverts all".into(),
        _ if version.restores.is_some() => format!("reverts to {}", version.restores()),
        _ if version.removes > 0 => format!("removes {}", version.removes),
        _ if version.deleted => "deleted".into(),
        (_, Some(by)) if by.deleted => format!("withdrawn by {}", by.version),
        (_, Some(by)) if by.removes > 0 => format!("removed by {}", by.version),
        (_, Some(by)) => format!("replaced by {}", by.version),
        _ if version.version == source.live_version => "live".into(),
        _ => "earlier".into(),
    };
    [
        version.version.to_string(),
        state,
        release_time(version).map(moment).unwrap_or_default(),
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
            "releaseTime": release_time(version).map(format_micros),
            "removes": (version.removes > 0).then_some(version.removes),
            "restores": version.restores,
            "endedBy": (version.ended_by > 0).then_some(version.ended_by),
            "options": optional_json(&version.options_json),
            "inferred": optional_json(&version.inferred_json),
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
