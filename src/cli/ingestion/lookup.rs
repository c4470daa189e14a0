//! Finds the source that a person names, for the commands that take either its name or its id.

use telha_contracts::v1::{ListSourcesRequest, Source, SourceVersion};
use telha_contracts::{Audience, Reason};

use crate::cli::Flags;
use crate::client::Client;
use crate::error::{Error, Result, quoted};

/// An administrator's key cannot look a name up, but can give an id.
pub async fn source_id(name_or_id: String, flags: &Flags) -> Result<String> {
    if uuid::Uuid::try_parse(&name_or_id).is_ok() {
        return Ok(name_or_id);
    }
    Ok(find_source(&flags.connect(Audience::App).await?, &name_or_id).await?.id)
}

/// By name, the application's own before a connector's; or by id.
pub async fn find_source(client: &Client, name: &str) -> Result<Source> {
    let mut found =
        client.call(ListSourcesRequest { name: name.to_owned(), ..Default::default() }).await?.sources;
    if found.is_empty() && uuid::Uuid::try_parse(name).is_ok() {
        found = client
            .call(ListSourcesRequest { source_id: name.to_owned(), ..Default::default() })
            .await?
            .sources;
    }
    found.sort_by_key(|source| !source.connector.is_empty());
    match &found[..] {
        [first, rest @ ..] if !name.is_empty() && (rest.is_empty() || first.connector.is_empty()) => {
            Ok(found.remove(0))
        }
        [_, _, ..] if !name.is_empty() => {
            Err(Error::input(format!("several connectors have a source named {}", quoted(name)))
                .guidance("Give its id, which `telha sources --json` shows."))
        }
        _ => Err(Error::new(Reason::NotFound, format!("there is no source named {}", quoted(name)))
            .guidance("`telha sources` lists them. A name is the path as it was given to `telha ingest`.")),
    }
}

/// A listing gives only the newest versions. This adds the rest.
pub async fn with_all_versions(client: &Client, mut source: Source) -> Result<Source> {
    while let Some(before_version @ 2..) = source.versions.last().map(|oldest| oldest.version) {
        let request =
            ListSourcesRequest { source_id: source.id.clone(), before_version, ..Default::default() };
        let older = client.call(request).await?.sources.pop().unwrap_or_default().versions;
        if older.is_empty() {
            break;
        }
        source.versions.extend(older);
    }
    Ok(source)
}

/// The date that a version was given, in microseconds.
pub fn release_time(version: &SourceVersion) -> Option<i64> {
    version.release_time.map(|since| since.wrapping_sub(version.release_time_before_epoch).cast_signed())
}
