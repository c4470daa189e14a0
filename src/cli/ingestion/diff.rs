//! `telha sources diff`: what differs between two versions of a source.
//!
//! Two tables are downloaded and compared row by row, and two documents line by line. That shows what the files
//! themselves say, whatever order they were loaded in and whatever others have written. Given one version of a
//! table, it shows instead what that version's commit changed in the store.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use console::{Color, style};
use serde_json::json;
use similar::TextDiff;
use telha_contracts::Reason;
use telha_contracts::v1::{GetSourceTextRequest, Source, SourceVersion};
use tempfile::NamedTempFile;

use super::lookup::{find_source, release_time, with_all_versions};
use crate::cli::Flags;
use crate::cli::compare::{print_differences, print_entries};
use crate::cli::input::Object;
use crate::cli::output::{escaped, note, print_json, print_lines};
use crate::client::Client;
use crate::error::{Error, Result, quoted};
use crate::ingest::formats::{self, Edition, Format};
use crate::text::unreadable;

const DOCUMENT_FORMATS: [&str; 3] = ["text", "pdf", "web"];
/// After this long the text diff settles for more lines than it needs. It is still correct.
const SEARCH_FOR_SHORTEST: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Diff {
    /// Its name or id
    source: String,
    /// Show what this version changed [default: the live one]
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["from", "to"])]
    version: Option<u64>,
    /// The version to compare from [default: the release before --to, by date]
    #[arg(long, value_name = "NUMBER")]
    from: Option<u64>,
    /// The version to compare to [default: the live one]
    #[arg(long, value_name = "NUMBER")]
    to: Option<u64>,
}

impl Diff {
    pub async fn run(self, client: &Client, flags: &Flags) -> Result<()> {
        let source = &with_all_versions(client, find_source(client, &self.source).await?).await?;
        let new = published(source, self.to.or(self.version).unwrap_or(source.live_version.max(1)))?;
        let shows_text = DOCUMENT_FORMATS.contains(&&*new.format) && !flags.json;
        if self.from.or(self.to).is_none() && !shows_text {
            return print_commit(client, new, flags).await;
        }
        let old = self.from.map(|number| published(source, number)).transpose()?;
        if let Some(removal) = old.into_iter().chain([new]).find(|version| version.removes > 0) {
            let (number, removed) = (removal.version, removal.removes);
            return Err(Error::input(format!("version {number} has no file: it removed version {removed}"))
                .guidance(format!("--version {number} shows what that changed.")));
        }
        if let Some(revert) = old.into_iter().chain([new]).find(|version| version.restores.is_some()) {
            return Err(Error::input(format!("version {} has no file: it is a revert", revert.version))
                .guidance(format!("--version {} shows what that changed.", revert.version)));
        }
        let versions = [old.or_else(|| preceding(source, new)), Some(new)];
        let files =
            [download(client, source, versions[0]).await?, download(client, source, versions[1]).await?];
        let title = match versions[0] {
            Some(old) => format!("From version {} to {}", old.version, new.version),
            None => format!("Version {}", new.version),
        };
        let is_table = |version: &SourceVersion| Format::named(&version.format).is_some_and(Format::is_table);
        if is_table(new) && versions.iter().flatten().all(|version| version.deleted || is_table(version)) {
            match print_rows(source, versions[0].filter(|old| !old.deleted), new, &files, flags) {
                // Erasure blanks rows, which can leave JSON unreadable.
                Err(error) if error.reason() == Reason::InputInvalid => {
                    note(format_args!("The rows cannot be read again, so the texts are compared: {error}"))
                }
                counts => return counts.map(|counts| note_counts(&title, counts, flags)),
            }
        }
        print_texts(source, versions, &files, flags)
    }
}

fn published(source: &Source, number: u64) -> Result<&SourceVersion> {
    let found = source.versions.iter().find(|version| version.version == number && version.tx_time.is_some());
    found.ok_or_else(|| {
        Error::new(Reason::NotFound, format!("{} has no published version {number}", quoted(&source.name)))
            .guidance("`telha sources show` lists its versions.")
    })
}

/// The release that `version` followed by date, or replaced.
fn preceding<'a>(source: &'a Source, version: &SourceVersion) -> Option<&'a SourceVersion> {
    let place =
        |of: &SourceVersion| Some((release_time(of).or(of.tx_time.map(u64::cast_signed))?, of.version));
    let stands = |other: &&SourceVersion| {
        other.tx_time.is_some()
            && other.removes == 0
            && other.restores.is_none()
            && [0, version.version].contains(&other.ended_by)
    };
    let earlier = source.versions.iter().filter(stands).filter(|other| place(other) < place(version));
    earlier.max_by_key(|other| place(other))
}

/// The version's text, which unlike its file is in UTF-8 and outlasts the erasure of a record. Empty for no version.
async fn download(
    client: &Client,
    source: &Source,
    version: Option<&SourceVersion>,
) -> Result<NamedTempFile> {
    let failed = |error| Error::internal(format_args!("a temporary file failed: {error}"));
    let mut file = NamedTempFile::new().map_err(failed)?;
    if let Some(&SourceVersion { version: source_version, .. }) = version {
        let source_id = source.id.clone();
        let mut pages = client.pages(GetSourceTextRequest { source_id, source_version, start: 0, end: 0 });
        while let Some(page) = pages.next_page().await? {
            file.write_all(page.text.as_bytes()).map_err(failed)?;
        }
    }
    Ok(file)
}

fn print_rows(
    source: &Source,
    old: Option<&SourceVersion>,
    new: &SourceVersion,
    files: &[NamedTempFile; 2],
    flags: &Flags,
) -> Result<[usize; 3]> {
    let opener =
        |side: usize| move || Ok(Box::new(File::open(&files[side]).map_err(unreadable)?) as Box<dyn Read>);
    let (openers, scratch_directory) = ([opener(0), opener(1)], &std::env::temp_dir());
    let edition = |version: &SourceVersion, side: usize| {
        let (name, connector) = (&source.name, &source.connector);
        let file = formats::Source { name, connector, open: &openers[side], scratch_directory };
        Edition::of_text(file, &version.format, &version.options_json, &version.inferred_json)
    };
    let (old, new) = (old.map(|old| edition(old, 0)).transpose()?, edition(new, 1)?);
    print_entries(formats::differences(old.as_ref(), &new, usize::MAX)?, flags)
}

fn print_texts(
    source: &Source,
    versions: [Option<&SourceVersion>; 2],
    files: &[NamedTempFile; 2],
    flags: &Flags,
) -> Result<()> {
    let read = |file| std::fs::read_to_string(file).map_err(unreadable);
    let texts = [read(&files[0])?, read(&files[1])?];
    // Split here, so that a change of line ends alone is no difference.
    let [old, new] = texts.each_ref().map(|text| Vec::from_iter(text.lines()));
    let diff = TextDiff::configure().timeout(SEARCH_FOR_SHORTEST).diff_slices(&old, &new);
    let [from, to] = versions.map(|version| version.map(|version| version.version));
    let title = |number: Option<u64>| {
        number.map_or_else(|| "nothing".to_owned(), |number| format!("{}, version {number}", source.name))
    };
    let unified =
        diff.unified_diff().header(&title(from), &title(to)).missing_newline_hint(false).to_string();
    if flags.json {
        return print_json(json!({"from": from, "to": to, "diff": unified}));
    } else if unified.is_empty() {
        note("The texts are the same.");
    }
    let shown = |line: &str| {
        let text = style(Vec::from_iter(line.split('\t').map(escaped)).join("\t"));
        match line.as_bytes() {
            [b'+', ..] => text.fg(Color::Green),
            [b'-', ..] => text.fg(Color::Red),
            [b'@', ..] => text.dim(),
            _ => text,
        }
        .to_string()
    };
    print_lines(&Vec::from_iter(unified.lines().map(shown)))
}

async fn print_commit(client: &Client, version: &SourceVersion, flags: &Flags) -> Result<()> {
    let (mut totals, published) = ([0; 3], version.tx_time());
    // A version is one commit, so the microsecond before it leaves out what others wrote meanwhile.
    for of in ["records", "relationships"].into_iter().filter(|_| version.changes > 0) {
        let comparison = Object::from_iter([
            ("baseline".into(), json!({"atTxTime": published - 1})),
            ("comparison".into(), json!({"atTxTime": published})),
            ("duringValidTime".into(), json!({})),
            ("of".into(), json!(of)),
        ]);
        let (counts, _) = print_differences(client, comparison, flags).await?;
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    note_counts(&format!("Version {}", version.version), totals, flags);
    Ok(())
}

fn note_counts(title: &str, [added, removed, modified]: [usize; 3], flags: &Flags) {
    if !flags.json {
        note(format_args!("{title}: {added} added, {removed} removed, {modified} modified."));
    }
}
