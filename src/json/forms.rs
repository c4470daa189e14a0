//! Records and relationships as JSON, the same on every surface.

use serde::Serialize;
use serde_json::value::RawValue;
use telha_contracts::v1::{Interval, Provenance, RecordVersion, RelationshipVersion};

use crate::time::format_micros;

/// A record or a relationship, ready to serialize.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Form<'a> {
    id: &'a str,
    #[serde(flatten)]
    subject: Subject<'a>,
    properties: &'a RawValue,
    valid_time: Option<SpanForm>,
    tx_time: String,
    last_tx_time: String,
    source_time: Option<String>,
    provenance: Vec<ProvenanceForm<'a>>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    bytes_properties: &'a [String],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Subject<'a> {
    Record { labels: &'a [String] },
    Relationship { r#type: &'a str, from_id: &'a str, to_id: &'a str },
}

#[derive(Serialize)]
pub struct SpanForm {
    start: String,
    end: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ProvenanceForm<'a> {
    source_id: &'a str,
    source_version: u64,
    start: u64,
    end: u64,
    locator: &'a RawValue,
}

/// The two messages share these fields by name only.
macro_rules! form {
    ($version:ident, $subject:expr) => {
        Form {
            id: &$version.id,
            subject: $subject,
            properties: inline(&$version.properties_json),
            valid_time: $version.valid_time.as_ref().map(span),
            tx_time: time($version.tx_time, 0),
            last_tx_time: time($version.last_tx_time, 0),
            source_time: $version
                .source_record_time
                .map(|since| time(since, $version.source_record_time_before_epoch)),
            provenance: $version.provenance.iter().map(provenance).collect(),
            bytes_properties: &$version.bytes_properties,
            deleted: $version.deleted,
        }
    };
}

pub fn record(record: &RecordVersion) -> Form<'_> {
    form!(record, Subject::Record { labels: &record.labels })
}

pub fn relationship(relationship: &RelationshipVersion) -> Form<'_> {
    let RelationshipVersion { r#type, from_id, to_id, .. } = relationship;
    form!(relationship, Subject::Relationship { r#type, from_id, to_id })
}

pub fn span(interval: &Interval) -> SpanForm {
    SpanForm {
        start: time(interval.start, interval.start_before_epoch),
        end: interval.end.map(|end| time(end, interval.end_before_epoch)),
    }
}

/// A `_json` field as it stands; null if it is empty.
pub fn inline(json: &[u8]) -> &RawValue {
    serde_json::from_slice(json).unwrap_or(RawValue::NULL)
}

fn time(since_epoch: u64, before_epoch: u64) -> String {
    format_micros(since_epoch.wrapping_sub(before_epoch).cast_signed())
}

fn provenance(span: &Provenance) -> ProvenanceForm<'_> {
    let Provenance { source_id, source_version, start, end, locator_json } = span;
    ProvenanceForm {
        source_id,
        source_version: *source_version,
        start: *start,
        end: *end,
        locator: inline(locator_json),
    }
}
