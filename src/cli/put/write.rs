//! Reads one entry of `telha put`: a record or a relationship, as REST takes it or as `--json` prints it.

use std::sync::LazyLock;

use serde_json::json;
use telha_contracts::v1::{Interval, RecordInput, RelationshipStandalone};

use crate::cli::input;
use crate::error::{Error, Result, quoted};
use crate::graph::Id;
use crate::json::fields::{Fields, Raw, flag, text};
use crate::transcode::{Reader, Shape};
use crate::{limits, time};

/// What a read adds. It describes the version that was read.
const READ_KEYS: [&str; 13] = [
    "bytesProperties",
    "txTime",
    "lastTxTime",
    "provenance",
    "deleted",
    "score",
    "related",
    "stops",
    "actor",
    "reason",
    "credential",
    "changes",
    "changesTruncated",
];
const FORMS: &str = r#"A record is {"labels": [..], "properties": {..}} with an optional "id", "validTime", "sourceTime", "vectors" and "relationships". A relationship has "type", "fromId" and "toId" in place of "labels". For rows of any other shape, use `telha ingest`."#;

// `--new` alone decides whether an entry is an upsert.
static RECORD: LazyLock<Shape> = LazyLock::new(|| Shape::of::<RecordInput>().keeping(|key| key != "upsert"));
static RELATIONSHIP: LazyLock<Shape> =
    LazyLock::new(|| Shape::of::<RelationshipStandalone>().keeping(|key| key != "upsert"));
static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let of_records = RECORD.members.iter().map(|member| member.key);
    of_records.chain(own_keys(&RELATIONSHIP, &RECORD)).chain(READ_KEYS).collect()
});
static TELLING_KEYS: LazyLock<[Vec<&str>; 2]> = LazyLock::new(|| {
    [own_keys(&RECORD, &RELATIONSHIP).collect(), own_keys(&RELATIONSHIP, &RECORD).collect()]
});

fn own_keys(shape: &Shape, other: &Shape) -> impl Iterator<Item = &'static str> {
    shape.members.iter().map(|member| member.key).filter(|key| other.member(key).is_none())
}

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
        // The server would refuse these too, but could not point to them.
        for key in ["id", "fromId", "toId"] {
            fields.optional(key, |value| Id::parse(&text(value)?))?;
        }
        let mut write = match TELLING_KEYS.each_ref().map(|keys| keys.iter().any(|key| fields.has(key))) {
            [true, false] => Self::Record(Reader::message(&RECORD, &fields)?),
            [false, true] => Self::Relationship(Reader::message(&RELATIONSHIP, &fields)?),
            [true, true] => {
                return Err(Error::input("it has keys of both a record and a relationship").guidance(FORMS));
            }
            [false, false] => {
                return Err(Error::input("it has neither \"labels\" nor \"type\"").guidance(FORMS));
            }
        };
        let (Self::Record(RecordInput { id, upsert, valid_time, properties_json, .. })
        | Self::Relationship(RelationshipStandalone { id, upsert, valid_time, properties_json, .. })) =
            &mut write;
        *upsert = defaults.upsert && id.is_some();
        *valid_time = valid_time.filter(|span| *span != time::interval(None, None)).or(defaults.valid_time);
        mark_bytes(properties_json, fields.list("bytesProperties", limits::PROPERTIES_BYTES, text)?)?;
        Ok(write)
    }

    /// How many of a call's writes it uses.
    pub fn count(&self) -> usize {
        match self {
            Self::Record(record) => 1 + record.relationships.len(),
            Self::Relationship(_) => 1,
        }
    }
}

/// A read gives bytes as plain base64 text, and names them apart.
fn mark_bytes(properties_json: &mut Vec<u8>, names: Vec<String>) -> Result<()> {
    if names.is_empty() || properties_json.is_empty() {
        return Ok(());
    }
    let mut properties = input::object(Some(&String::from_utf8_lossy(properties_json)), "the properties")
        .map_err(|error| error.under("properties"))?;
    for name in names {
        match properties.get_mut(&name) {
            Some(value) if value.is_string() => *value = json!({"$bytes": value.take()}),
            Some(_) => {
                return Err(Error::input(format!("{} is not a base64 string", quoted(&name)))
                    .under("bytesProperties"));
            }
            None => {}
        }
    }
    *properties_json = input::encoded(properties);
    Ok(())
}
