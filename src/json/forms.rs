//! Writes a record or relationship as JSON, the same on every surface.
//!
//! Compare writes thousands of them in one call, so the text is put together by hand, and stored properties are copied
//! without being parsed.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use telha_contracts::v1::{Interval, Provenance, RecordVersion, RelationshipVersion};

use super::Json;
use super::canonical::write_serialized;
use crate::time::write_micros;

/// A record or a relationship, ready to write or to serialize.
pub enum Form<'a> {
    Record(&'a RecordVersion),
    Relationship(&'a RelationshipVersion),
}

pub fn record(record: &RecordVersion) -> Form<'_> {
    Form::Record(record)
}

pub fn relationship(relationship: &RelationshipVersion) -> Form<'_> {
    Form::Relationship(relationship)
}

/// The two messages share these fields by name only.
macro_rules! write_version {
    ($out:ident, $version:ident, [$(($key:literal, $subject:expr)),+]) => {{
        write_serialized(after($out, r#"{"id":"#), &$version.id);
        $(write_serialized(after($out, concat!(",\"", $key, "\":")), $subject);)+
        write_inline(after($out, r#","properties":"#), &$version.properties_json);
        write_or_null(after($out, r#","validTime":"#), $version.valid_time.as_ref(), write_span);
        write_time(after($out, r#","txTime":"#), micros($version.tx_time, 0));
        write_time(after($out, r#","lastTxTime":"#), micros($version.last_tx_time, 0));
        let source_time =
            $version.source_record_time.map(|since| micros(since, $version.source_record_time_before_epoch));
        write_or_null(after($out, r#","sourceTime":"#), source_time, write_time);
        write_provenance(after($out, r#","provenance":"#), &$version.provenance);
        if !$version.bytes_properties.is_empty() {
            write_serialized(after($out, r#","bytesProperties":"#), &$version.bytes_properties);
        }
        if !$version.credential.is_empty() {
            write_serialized(after($out, r#","actor":"#), &$version.actor);
            write_serialized(after($out, r#","reason":"#), &$version.reason);
            write_serialized(after($out, r#","credential":"#), &$version.credential);
        }
        if !$version.changes_json.is_empty() {
            write_inline(after($out, r#","changes":"#), &$version.changes_json);
            after($out, if $version.changes_truncated { r#","changesTruncated":true"# } else { "" });
        }
        after($out, if $version.deleted { r#","deleted":true}"# } else { "}" });
    }};
}

impl Form<'_> {
    pub fn to_json(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(512);
        self.write(&mut out);
        out
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Record(record) if record.vectors.is_empty() => {
                write_version!(out, record, [("labels", &record.labels)])
            }
            Self::Record(record) => {
                let vectors =
                    BTreeMap::from_iter(record.vectors.iter().map(|vector| (&vector.name, &vector.values)));
                write_version!(out, record, [("labels", &record.labels), ("vectors", &vectors)])
            }
            Self::Relationship(link) => {
                write_version!(
                    out,
                    link,
                    [("type", &link.r#type), ("fromId", &link.from_id), ("toId", &link.to_id)]
                )
            }
        }
    }
}

impl Serialize for Form<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        inline(&self.to_json()).serialize(serializer)
    }
}

/// A `_json` field as it stands; null if it is empty.
pub fn inline(json: &[u8]) -> &RawValue {
    serde_json::from_slice(json).unwrap_or(RawValue::NULL)
}

/// Appends `text`, and gives the buffer for the value that follows it.
#[inline]
pub fn after<'a>(out: &'a mut Vec<u8>, text: &str) -> &'a mut Vec<u8> {
    out.extend_from_slice(text.as_bytes());
    out
}

pub fn write_span(out: &mut Vec<u8>, span: &Interval) {
    write_time(after(out, r#"{"start":"#), micros(span.start, span.start_before_epoch));
    write_or_null(
        after(out, r#","end":"#),
        span.end.map(|end| micros(end, span.end_before_epoch)),
        write_time,
    );
    out.push(b'}');
}

pub fn write_time(out: &mut Vec<u8>, micros: i64) {
    write_micros(after(out, "\""), micros);
    out.push(b'"');
}

fn write_provenance(out: &mut Vec<u8>, spans: &[Provenance]) {
    out.push(b'[');
    for span in spans {
        write_serialized(after(out, r#"{"sourceId":"#), &span.source_id);
        write_serialized(after(out, r#","sourceVersion":"#), span.source_version);
        write_serialized(after(out, r#","start":"#), span.start);
        write_serialized(after(out, r#","end":"#), span.end);
        write_inline(after(out, r#","locator":"#), &span.locator_json);
        after(out, "},");
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}

fn write_inline(out: &mut Vec<u8>, json: &[u8]) {
    out.extend_from_slice(if json.is_empty() { Json::NULL.0 } else { json });
}

fn write_or_null<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    match value {
        Some(value) => write(out, value),
        None => out.extend_from_slice(Json::NULL.0),
    }
}

fn micros(since_epoch: u64, before_epoch: u64) -> i64 {
    since_epoch.wrapping_sub(before_epoch).cast_signed()
}
