//! `telha sources of`: the very bytes that a record came from.

use serde_json::json;
use telha_contracts::Reason;
use telha_contracts::v1::{GetSourceTextRequest, Provenance, QueryRequest};

use super::lookup::find_source;
use crate::cli::Flags;
use crate::cli::input::{self, Object};
use crate::cli::output::{escaped, note, optional_json, place, print_json, print_line};
use crate::cli::times::CoordinateFlags;
use crate::client::Client;
use crate::error::{Error, Result, quoted};
use crate::graph::Id;

pub async fn show(client: &Client, id: &str, coordinate: &CoordinateFlags, flags: &Flags) -> Result<()> {
    Id::parse(id)?;
    for of in ["records", "relationships"] {
        let mut question = Object::from_iter([("ids".into(), json!([id])), ("of".into(), of.into())]);
        coordinate.apply(&mut question);
        let mut page = client.call(QueryRequest { query_json: input::encoded(question) }).await?;
        let of_record = page.records.pop().map(|record| record.provenance);
        let Some(passages) =
            of_record.or(page.relationships.pop().map(|relationship| relationship.provenance))
        else {
            continue;
        };
        if passages.is_empty() {
            note("This version was written directly, not from a source.");
        }
        for passage in passages {
            show_passage(client, passage, flags).await?;
        }
        return Ok(());
    }
    Err(Error::new(Reason::NotFound, format!("{} is not visible at that time", quoted(id)))
        .guidance("`telha history` lists its versions, and --at chooses a time."))
}

async fn show_passage(client: &Client, passage: Provenance, flags: &Flags) -> Result<()> {
    let Provenance { source_id, source_version, start, end, locator_json } = passage;
    let name = find_source(client, &source_id).await?.name;
    let mut pages =
        client.pages(GetSourceTextRequest { source_id: source_id.clone(), source_version, start, end });
    let mut text = String::new();
    // An end of 0 would ask for the whole text.
    while start < end
        && let Some(page) = pages.next_page().await?
    {
        text += &page.text;
    }
    if flags.json {
        return print_json(json!({
            "sourceId": source_id,
            "sourceName": name,
            "sourceVersion": source_version,
            "start": start,
            "end": end,
            "locator": optional_json(&locator_json),
            "text": text,
        }));
    }
    let facts =
        [name, format!("version {source_version}"), place(&locator_json), format!("bytes {start} to {end}")];
    let facts: Vec<_> = facts.iter().filter(|fact| !fact.is_empty()).map(|fact| escaped(fact)).collect();
    print_line(console::style(facts.join(", ")).bold())?;
    text.lines().try_for_each(|line| print_line(format_args!("  {}", escaped(line))))
}
