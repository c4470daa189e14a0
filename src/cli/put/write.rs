//! Reads one entry of `telha put`: a record or a relationship, in the form that `--json` prints.

use serde_json::json;
use telha_contracts::v1::{Interval, RecordInput, RelationshipInput, RelationshipStandalone};

use crate::cli::input;
use crate::cli::times::{SpanFlags, optional_to_wire};
use crate::error::{Error, Result, quoted};
use crate::graph::Id;
use crate::ingest::fields::{Fields, Raw, expected, flag, name, text, vectors};
use crate::{limits, time};

const KEYS: [&str; 17] = [
    "id",
    "labels",
    "type",
    "fromId",
    "toId",
    "properties",
    "vectors",
    "validTime",
    "sourceTime",
    "relationships",
    "bytesProperties",
    // What a read adds. It describes the version that was read, and has no part in a new one.
    "txTime",
    "lastTxTime",
    "provenance",
    "deleted",
    "score",
    "related",
];
const FORMS: &str = r#"A record is {"labels": [..], "properties": {..}} with an optional "id", "validTime", "sourceTime", "vectors" and "relationships". A relationship has "type", "fromId" and "toId" in place of "labels". For rows of any other shape, use `telha ingest`."#;

pub enum Write {
    Record(RecordInput),
    Relationship(RelationshipStandalone),
}

/// What the flags say about every entry.
#[derive(Clone, Copy)]
pub struct Defaults {
    pub valid_time: Option<Interval>,
    pub upsert: bool,
}

impl Write {
    pub fn parse(entry: Raw<'_>, defaults: Defaults) -> Result<Self> {
        let fields = Fields::of(entry, &KEYS).map_err(|error| error.guidance(FORMS))?;
        if fields.optional("deleted", flag)? == Some(true) {
            return Err(Error::input("this is a deletion").guidance("Use `telha delete`.").under("deleted"));
        }
        let id = fields.optional("id", id)?;
        let upsert = defaults.upsert && id.is_some();
        let properties_json = properties(&fields)?;
        let valid_time = fields.optional("validTime", interval)?.flatten().or(defaults.valid_time);
        let (source_record_time, source_record_time_before_epoch) =
            optional_to_wire(fields.optional("sourceTime", instant)?);

        let has = |key: &&str| matches!(fields.optional(key, |_| Ok(())), Ok(Some(())));
        match (
            ["labels", "relationships", "vectors"].iter().any(has),
            ["type", "fromId", "toId"].iter().any(has),
        ) {
            (true, false) => Ok(Self::Record(RecordInput {
                labels: fields.list("labels", limits::LABELS_PER_RECORD, name)?,
                relationships: fields.list("relationships", limits::WRITES_PER_CALL - 1, nested)?,
                vectors: fields.optional("vectors", vectors)?.unwrap_or_default(),
                id,
                upsert,
                properties_json,
                valid_time,
                source_record_time,
                source_record_time_before_epoch,
            })),
            (false, true) => Ok(Self::Relationship(RelationshipStandalone {
                r#type: fields.required("type", name)?,
                from_id: fields.required("fromId", self::id)?,
                to_id: fields.required("toId", self::id)?,
                id,
                upsert,
                properties_json,
                valid_time,
                source_record_time,
                source_record_time_before_epoch,
            })),
            (true, true) => {
                Err(Error::input("it has keys of both a record and a relationship").guidance(FORMS))
            }
            (false, false) => Err(Error::input("it has neither \"labels\" nor \"type\"").guidance(FORMS)),
        }
    }

    /// How many of a call's writes it uses.
    pub fn count(&self) -> usize {
        match self {
            Self::Record(record) => 1 + record.relationships.len(),
            Self::Relationship(_) => 1,
        }
    }
}

fn nested(entry: Raw<'_>) -> Result<RelationshipInput> {
    let fields = Fields::of(entry, &["type", "targetId", "properties", "validTime"])?;
    Ok(RelationshipInput {
        r#type: fields.required("type", name)?,
        target_id: fields.required("targetId", id)?,
        properties_json: properties(&fields)?,
        valid_time: fields.optional("validTime", interval)?.flatten(),
    })
}

fn id(value: Raw<'_>) -> Result<String> {
    let id = text(value)?;
    Id::parse(&id).map(|_| id)
}

/// Passes the text on untouched, unless some values were bytes and must be marked as such again.
fn properties(fields: &Fields<'_>) -> Result<Vec<u8>> {
    let object = |value: Raw<'_>| match value.get() {
        json if json.starts_with('{') => Ok(json.to_owned()),
        _ => Err(expected("an object")),
    };
    let json = fields.optional("properties", object)?.unwrap_or_else(|| "{}".into());
    let bytes_names = fields.list("bytesProperties", limits::PROPERTIES_BYTES, text)?;
    if bytes_names.is_empty() {
        return Ok(json.into_bytes());
    }
    let mut properties =
        input::object(Some(&json), "the properties").map_err(|error| error.under("properties"))?;
    for name in bytes_names {
        match properties.get_mut(&name) {
            Some(value) if value.is_string() => *value = json!({"$bytes": value.take()}),
            Some(_) => {
                return Err(Error::input(format!("{} is not a base64 string", quoted(&name)))
                    .under("bytesProperties"));
            }
            None => {}
        }
    }
    Ok(input::encoded(properties))
}

fn interval(value: Raw<'_>) -> Result<Option<Interval>> {
    let bounds = Fields::of(value, &["start", "end"])?;
    SpanFlags {
        valid_from: bounds.optional("start", instant)?,
        valid_until: bounds.optional("end", instant)?,
    }
    .interval()
}

fn instant(value: Raw<'_>) -> Result<i64> {
    time::parse_json(&serde_json::from_str(value.get()).map_err(|_| expected("a time"))?)
}
