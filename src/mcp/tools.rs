//! What each tool does: a call or two of the contract, with the reply in the JSON that REST gives.

use std::sync::LazyLock;

use prost::Message;
use serde_json::{Map, Value, json};
use telha_contracts::Reason;
use telha_contracts::v1::*;

use super::catalog::{HISTORY, LABELS_PAGING, LOG, Name, WRITE};
use super::fit::size_bytes;
use crate::auth::Caller;
use crate::client::Client;
use crate::engine::{Engine, Part};
use crate::error::{Error, Result, quoted};
use crate::json::canonicalize;
use crate::json::fields::{self, Fields, expected};
use crate::limits::{self, MCP_PASSAGES, MCP_RESULT_BYTES};
use crate::tenants::Unary;
use crate::transcode::{Reader, Shape};

type Object = Map<String, Value>;

static LABELS: LazyLock<Shape> = LazyLock::new(Shape::of::<DescribeLabelsResponse>);
static ANSWER: LazyLock<Shape> =
    LazyLock::new(|| Shape::of::<QueryResponse>().keeping(|key| key != "traceId"));
static VERSIONS: LazyLock<Shape> = LazyLock::new(Shape::of::<GetHistoryResponse>);
static COMMITS: LazyLock<Shape> = LazyLock::new(Shape::of::<ListCommitsResponse>);
static WRITTEN: LazyLock<Shape> = LazyLock::new(Shape::of::<BatchWriteResponse>);

/// The lists of a reply that hold its rows.
const ROWS: [&str; 11] = [
    "labels",
    "relationshipTypes",
    "records",
    "relationships",
    "aggregates",
    "versions",
    "relationshipVersions",
    "commits",
    "added",
    "removed",
    "modified",
];

#[derive(Clone, Copy)]
pub enum Backend<'a> {
    Engine(&'a Engine, &'a Caller),
    Client(&'a Client),
}

impl Backend<'_> {
    pub async fn run(self, name: Name, arguments: &[u8]) -> Result<Value> {
        match name {
            Name::DescribeLabels => {
                self.page(
                    name,
                    checked(name, arguments).map_err(|error| error.input_of(Reason::QueryInvalid))?,
                )
                .await
            }
            Name::Query => self.page(name, object(arguments, Reason::QueryInvalid)?).await,
            Name::Search => self.page(name, search_query(checked(name, arguments)?)?).await,
            Name::History | Name::Log => self.page(name, object(arguments, Reason::InputInvalid)?).await,
            Name::Compare => self.page(name, object(arguments, Reason::QueryInvalid)?).await,
            Name::ShowSource => self.show_source(checked(name, arguments)?).await,
            Name::Write => {
                let request: BatchWriteRequest = read(&WRITE, arguments)?;
                let written = match self {
                    Self::Client(client) => client.write(request).await?,
                    Self::Engine(..) => self.call(request).await?,
                };
                reply(&WRITTEN, &written)
            }
        }
    }

    async fn call<R: Unary<Feature: Part> + Clone>(self, request: R) -> Result<R::Response> {
        match self {
            Self::Engine(engine, caller) => engine.call(caller, request).await,
            Self::Client(client) => client.call(request).await,
        }
    }

    /// Asks again for fewer rows until they fit. Dropping rows afterwards would leave the cursor past them.
    async fn page(self, name: Name, mut arguments: Object) -> Result<Value> {
        let limit = arguments.entry("limit").or_insert(Value::Null);
        if limit.is_null() {
            *limit = name.default_rows().into();
        }
        let mut notes = Vec::new();
        loop {
            let mut page = self.ask(name, arguments.clone()).await?;
            let rows: usize = ROWS.iter().filter_map(|key| page[key].as_array()).map(Vec::len).sum();
            if page["nextCursor"].is_string() {
                notes.push(
                    "There may be more: call again with the same arguments and this nextCursor as `cursor`."
                        .into(),
                );
            }
            if !notes.is_empty() {
                page["note"] = notes.join(" ").into();
            }
            let size = size_bytes(&page);
            if size <= MCP_RESULT_BYTES || rows <= 1 || arguments["limit"] == 1 {
                return Ok(page);
            }
            let asked = arguments["limit"].as_u64().map_or(rows, |limit| rows.min(limit as usize));
            let fewer = (asked * MCP_RESULT_BYTES * 9 / 10 / size).max(1);
            arguments["limit"] = fewer.into();
            notes = vec![format!("The limit was cut to {fewer}, so that the result fits.")];
        }
    }

    async fn ask(self, name: Name, mut arguments: Object) -> Result<Value> {
        let json = |object: Object| Value::from(object).to_string().into_bytes();
        match name {
            Name::DescribeLabels => {
                let paging =
                    LABELS_PAGING.members.iter().filter_map(|member| arguments.remove_entry(member.key));
                let paged: DescribeLabelsRequest = read(&LABELS_PAGING, &json(paging.collect()))?;
                reply(
                    &LABELS,
                    &self.call(DescribeLabelsRequest { coordinate_json: json(arguments), ..paged }).await?,
                )
            }
            Name::History => {
                reply(&VERSIONS, &self.call(read::<GetHistoryRequest>(&HISTORY, &json(arguments))?).await?)
            }
            Name::Log => {
                reply(&COMMITS, &self.call(read::<ListCommitsRequest>(&LOG, &json(arguments))?).await?)
            }
            Name::Compare => {
                parsed(&self.call(CompareRequest { compare_json: json(arguments) }).await?.delta_json)
            }
            _ => reply(&ANSWER, &self.call(QueryRequest { query_json: json(arguments) }).await?),
        }
    }

    async fn show_source(self, mut query: Object) -> Result<Value> {
        let id = take_text(&mut query, "id", None)?;
        query.insert("ids".into(), json!([id]));
        let mut provenance = None;
        for of in ["records", "relationships"] {
            query.insert("of".into(), of.into());
            let found =
                self.call(QueryRequest { query_json: Value::from(query.clone()).to_string().into() }).await?;
            let of_records = found.records.into_iter().map(|record| record.provenance);
            provenance =
                of_records.chain(found.relationships.into_iter().map(|found| found.provenance)).next();
            if provenance.is_some() {
                break;
            }
        }
        let provenance = provenance.ok_or_else(|| {
            Error::new(
                Reason::NotFound,
                format!("nothing with the id {} is visible at that time", quoted(&id)),
            )
        })?;

        let mut passages = Vec::new();
        for passage in provenance.iter().take(MCP_PASSAGES) {
            passages.push(self.passage(passage).await?);
        }
        let mut shown = json!({"passages": passages});
        match provenance.len() {
            0 => shown["note"] = "This version was written directly, not ingested. An earlier one may have a source: see history.".into(),
            1..=MCP_PASSAGES => {}
            all => shown["cut"] = format!("These are the first {MCP_PASSAGES} of {all} passages.").into(),
        }
        Ok(shown)
    }

    async fn passage(self, passage: &Provenance) -> Result<Value> {
        let Provenance { source_id, source_version, start, end, locator_json } = passage.clone();
        let listed =
            self.call(ListSourcesRequest { source_id: source_id.clone(), ..Default::default() }).await?;
        let mut shown = json!({
            "sourceName": listed.sources.first().map(|source| &source.name),
            "sourceId": source_id,
            "sourceVersion": source_version,
            "start": start,
            "end": end,
            "text": "",
        });
        if !locator_json.is_empty() {
            shown["locator"] = parsed(&locator_json)?;
        }
        // An end of 0 would ask for the whole text.
        if end > start {
            shown["text"] =
                self.call(GetSourceTextRequest { source_id, source_version, start, end }).await?.text.into();
        }
        Ok(shown)
    }
}

fn search_query(mut query: Object) -> Result<Object> {
    let words = take_text(&mut query, "query", None)?;
    let (text, vector) =
        (("text".into(), json!({"query": words})), ("vector".into(), json!({"text": words})));
    match take_text(&mut query, "by", Some("words"))?.as_str() {
        "words" => query.extend([text]),
        "meaning" => query.extend([vector]),
        "both" => query.extend([text, vector]),
        _ => return Err(expected("words, meaning or both").under("by")),
    }
    Ok(query)
}

fn take_text(arguments: &mut Object, key: &str, default: Option<&str>) -> Result<String> {
    let value = arguments.remove(key).filter(|value| !value.is_null()).or(default.map(Value::from));
    value
        .as_ref()
        .and_then(Value::as_str)
        .map(String::from)
        .ok_or_else(|| expected("a string").within(key).under(key))
}

/// Arguments that hold only the keys in the tool's schema.
fn checked(name: Name, arguments: &[u8]) -> Result<Object> {
    let schema = name.schema();
    let keys =
        Vec::from_iter(schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str));
    Fields::of(fields::whole(arguments, "the arguments")?, &keys)?;
    object(arguments, Reason::InputInvalid)
}

fn object(arguments: &[u8], reason: Reason) -> Result<Object> {
    let strict = canonicalize(arguments, "the arguments", limits::QUERY_BYTES)
        .map_err(|error| error.input_of(reason))?;
    serde_json::from_slice(&strict).map_err(|_| expected("an object").input_of(reason))
}

fn read<M: Message + Default>(shape: &Shape, arguments: &[u8]) -> Result<M> {
    let mut reader = Reader::default();
    reader.object(shape, arguments, "the arguments")?;
    reader.finish()
}

fn reply(shape: &Shape, message: &impl Message) -> Result<Value> {
    parsed(&shape.json(message)?)
}

fn parsed(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(Error::internal)
}
