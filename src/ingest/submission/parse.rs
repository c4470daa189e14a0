//! Reads a submission, or a connector's report, from a worker's JSON.

use telha_contracts::Reason;

use super::{
    Ambiguity, Choice, Edge, End, Locator, Node, SetAside, SpanIndexes, Stats, Submission, SyncResult,
    TextSpan, Times,
};
use crate::error::{Error, Result};
use crate::graph::Id;
use crate::graph::vectors::Vectors;
use crate::json::fields::{self, Fields, Raw, count, flag, micros, name, text};
use crate::json::{Bytes, Properties, canonicalize};
use crate::limits;
use crate::time::{SourceTime, ValidTime};

impl Submission {
    /// Checks all that one submission can show. Whether its spans fit the text so far, and whether the
    /// job allows ambiguities, is for the holder of the chain to check.
    pub fn parse(json: &[u8]) -> Result<Self> {
        fields::whole(json, "the submission").and_then(submission).map_err(invalid)
    }
}

impl SyncResult {
    pub fn parse(json: &[u8]) -> Result<Self> {
        fields::whole(json, "the sync result").and_then(sync_result).map_err(invalid)
    }
}

fn invalid(error: Error) -> Error {
    error.input_of(Reason::SubmissionInvalid).at_root()
}

fn submission(object: Raw<'_>) -> Result<Submission> {
    const KEYS: [&str; 9] =
        ["seq", "partial", "text", "spans", "nodes", "edges", "setAside", "ambiguities", "stats"];
    let fields = Fields::of(object, &KEYS)?;
    let spans = fields.list("spans", limits::SPANS_PER_SUBMISSION, text_span)?;
    let mut labels = Vec::new();
    let nodes =
        fields.list("nodes", limits::WRITES_PER_CALL, |value| node(value, spans.len(), &mut labels))?;
    let edges =
        fields.list("edges", limits::WRITES_PER_CALL, |value| edge(value, spans.len(), nodes.len()))?;
    Error::check_limit("the number of nodes and edges", nodes.len() + edges.len(), limits::WRITES_PER_CALL)?;
    Ok(Submission {
        spellings: Vec::new(),
        seq: fields.optional("seq", count)?.unwrap_or(0),
        partial: fields.optional("partial", flag)?.unwrap_or(false),
        text: fields.optional("text", text)?.unwrap_or_default(),
        set_aside: fields.list("setAside", limits::WRITES_PER_CALL, |value| set_aside(value, spans.len()))?,
        ambiguities: fields
            .list("ambiguities", limits::AMBIGUITIES_PER_SUBMISSION, |value| ambiguity(value, nodes.len()))?,
        stats: fields.optional("stats", stats)?.unwrap_or_default(),
        spans,
        labels,
        nodes,
        edges,
        inferred_json: Vec::new(),
    })
}

fn sync_result(object: Raw<'_>) -> Result<SyncResult> {
    let fields = Fields::of(object, &["v", "sync", "nextPayload", "delaySecs", "stats"])?;
    let exactly = |wanted: &'static str| {
        move |value: Raw<'_>| if value.get() == wanted { Ok(()) } else { Err(fields::expected(wanted)) }
    };
    fields.required("sync", exactly("true"))?;
    fields.required("v", exactly("1"))?;
    let payload =
        |value: Raw<'_>| canonicalize(value.get().as_bytes(), "the payload", limits::SYNC_PAYLOAD_BYTES);
    Ok(SyncResult {
        next_payload: fields.optional("nextPayload", payload)?,
        delay_seconds: fields.optional("delaySecs", count)?.unwrap_or(0),
        stats: fields.optional("stats", stats)?.unwrap_or_default(),
    })
}

fn text_span(object: Raw<'_>) -> Result<TextSpan> {
    let fields = Fields::of(object, &["start", "end", "locator"])?;
    let (start, end) = (fields.required("start", count)?, fields.required("end", count)?);
    if start > end {
        return Err(Error::input(format!("the span starts at byte {start}, after its end at {end}")));
    }
    let locator =
        fields.optional("locator", |value| small_object(value, "the locator", limits::LOCATOR_BYTES))?;
    Ok(TextSpan { start, end, locator: locator.map_or(Locator::None, Locator::of) })
}

fn node(object: Raw<'_>, span_count: usize, all_labels: &mut Vec<Vec<String>>) -> Result<Node> {
    let fields =
        Fields::of(object, &["id", "labels", "properties", "vectors", "spans", "validTime", "sourceTime"])?;
    let labels = fields.list("labels", limits::LABELS_PER_RECORD, name)?;
    if labels.is_empty() {
        return Err(Error::input("a node needs at least one label").under("labels"));
    }
    if all_labels.last() != Some(&labels) {
        all_labels.push(labels);
    }
    Ok(Node {
        id: fields.optional("id", id)?,
        labels: all_labels.len() as u32 - 1,
        vectors: fields.optional("vectors", vectors)?.unwrap_or_default(),
        properties: properties(&fields)?,
        times: times(&fields)?,
        spans: span_indexes(&fields, span_count)?,
    })
}

fn vectors(object: Raw<'_>) -> Result<Vectors> {
    let named = fields::vectors(object)?;
    Vectors::new(named.iter().map(|vector| (vector.name.as_str(), &vector.values[..])))
}

fn edge(object: Raw<'_>, span_count: usize, node_count: usize) -> Result<Edge> {
    const KEYS: [&str; 10] =
        ["id", "type", "from", "to", "fromId", "toId", "properties", "spans", "validTime", "sourceTime"];
    let fields = Fields::of(object, &KEYS)?;
    let end = |by_index: &str, by_id: &str| {
        let node = fields.optional(by_index, |value| index(value, "nodes", node_count))?;
        match (node, fields.optional(by_id, id)?) {
            (Some(node), None) => Ok(End::Node(node)),
            (None, Some(id)) => Ok(End::Id(id)),
            _ => Err(Error::input(format!("an edge needs either {by_index:?} or {by_id:?}")).under(by_index)),
        }
    };
    Ok(Edge {
        is_superseded: false,
        id: fields.optional("id", id)?,
        relationship_type: fields.required("type", name)?.into(),
        from: end("from", "fromId")?,
        to: end("to", "toId")?,
        properties: properties(&fields)?,
        times: times(&fields)?,
        spans: span_indexes(&fields, span_count)?,
    })
}

fn set_aside(object: Raw<'_>, span_count: usize) -> Result<SetAside> {
    let fields = Fields::of(object, &["reason", "span", "ids"])?;
    Ok(SetAside {
        repeats: None,
        reason: fields.required("reason", sentence)?,
        span: fields.required("span", |value| index(value, "spans", span_count))?,
        ids: fields.list("ids", limits::IDS_PER_ROW, id)?,
    })
}

fn ambiguity(object: Raw<'_>, node_count: usize) -> Result<Ambiguity> {
    let fields = Fields::of(object, &["key", "question", "nodes", "options", "ranking"])?;
    let nodes = fields.list("nodes", limits::WRITES_PER_CALL, |value| index(value, "nodes", node_count))?;
    if nodes.is_empty() {
        return Err(Error::input("an ambiguity needs at least one node").under("nodes"));
    }
    let options = fields.list("options", limits::CHOICES_PER_QUESTION, |value| choice(value, nodes.len()))?;
    if options.len() < 2 {
        return Err(Error::input("an ambiguity needs at least two options").under("options"));
    }
    Ok(Ambiguity {
        key: fields.optional("key", name)?,
        question: fields.required("question", sentence)?,
        ranking: fields.list("ranking", limits::PEOPLE_PER_QUESTION, name)?,
        nodes,
        options,
    })
}

fn choice(object: Raw<'_>, node_count: usize) -> Result<Choice> {
    let fields = Fields::of(object, &["label", "validTimes"])?;
    let valid_times = fields.list("validTimes", limits::WRITES_PER_CALL, |value| {
        valid_time(value)?.span().ok_or_else(|| Error::input("an option's span needs a start").under("start"))
    })?;
    if valid_times.len() != node_count {
        let message = format!("there are {} spans for {node_count} nodes", valid_times.len());
        return Err(Error::input(message).under("validTimes"));
    }
    Ok(Choice { label: fields.required("label", name)?, valid_times })
}

fn properties(fields: &Fields<'_>) -> Result<Properties> {
    let parsed =
        fields.optional("properties", |value| Properties::parse(value.get().as_bytes(), Bytes::Plain));
    parsed.map(Option::unwrap_or_default)
}

fn times(fields: &Fields<'_>) -> Result<Times> {
    let source = fields.optional("sourceTime", micros)?.map(SourceTime);
    Ok(Times { source, ..fields.optional("validTime", valid_time)?.unwrap_or_default() })
}

fn valid_time(object: Raw<'_>) -> Result<Times> {
    let fields = Fields::of(object, &["start", "end"])?;
    let (start, end) = (fields.optional("start", micros)?, fields.optional("end", micros)?);
    Times::new(start.map(ValidTime), end.map(ValidTime), None)
}

fn span_indexes(fields: &Fields<'_>, span_count: usize) -> Result<SpanIndexes> {
    fields.list("spans", limits::SPANS_PER_RECORD, |value| index(value, "spans", span_count)).map(Into::into)
}

fn index(value: Raw<'_>, list: &str, length: usize) -> Result<u32> {
    let index: u32 = count(value)?;
    if index as usize >= length {
        return Err(Error::input(format!("index {index} lies past this submission's {length} {list}")));
    }
    Ok(index)
}

fn id(value: Raw<'_>) -> Result<Id> {
    Id::parse(&text(value)?)
}

fn sentence(value: Raw<'_>) -> Result<String> {
    let sentence = text(value)?;
    Error::check_limit("the length in bytes of the text", sentence.len(), limits::SENTENCE_BYTES)?;
    Ok(sentence)
}

fn stats(value: Raw<'_>) -> Result<Stats> {
    serde_json::from_slice(&small_object(value, "the stats", limits::STATS_BYTES)?).map_err(Error::internal)
}

fn small_object(value: Raw<'_>, what: &str, max_bytes: usize) -> Result<Vec<u8>> {
    if !value.get().starts_with('{') {
        return Err(fields::expected("an object"));
    }
    canonicalize(value.get().as_bytes(), what, max_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(json: &str) -> (Reason, String) {
        let error = Submission::parse(json.as_bytes()).unwrap_err();
        (error.reason(), error.details().pointer.clone().unwrap())
    }

    #[test]
    fn reads_every_part() {
        let json = br#"{"seq": 2, "partial": true, "text": "Ana", "stats": {"pages": 1},
            "spans": [{"start": 0, "end": 3, "locator": {"page": 1}}],
            "nodes": [{"id": "Person/ana", "labels": ["Person"], "properties": {"b": 1, "a": 2}, "spans": [0],
                       "validTime": {"start": "1970-01-02"}, "sourceTime": "1969-12-31"}],
            "edges": [{"type": "WORKS_AT", "from": 0, "toId": "Company/acme"}],
            "setAside": [{"reason": "smudged", "span": 0, "ids": ["Person/bo"]}]}"#;
        let submission = Submission::parse(json).unwrap();
        assert_eq!((submission.seq, submission.partial, &*submission.text), (2, true, "Ana"));
        assert_eq!(submission.spans[0].locator.to_json(), br#"{"page":1}"#);
        let (node, day) = (&submission.nodes[0], 86_400_000_000);
        assert_eq!(node.id, Some(Id::named("Person/ana")));
        assert_eq!(node.properties.json().0, br#"{"a":2,"b":1}"#);
        assert_eq!(
            node.times,
            Times { start: Some(ValidTime(day)), end: None, source: Some(SourceTime(-day)) }
        );
        let edge = &submission.edges[0];
        assert_eq!((edge.from, edge.to), (End::Node(0), End::Id(Id::named("Company/acme"))));
        assert_eq!(submission.set_aside[0].ids, [Id::named("Person/bo")]);
        assert_eq!(Submission::parse(b"{}").unwrap(), Submission::default());
    }

    #[test]
    fn points_at_each_fault() {
        let one_time = r#"{"label":"x","validTimes":[{"start":"2020-01-01"}]}"#;
        let ambiguous = format!(
            r#"{{"nodes":[{{"labels":["A"]}}],"ambiguities":[{{"question":"?","nodes":[0],
                "options":[{one_time},{{"label":"y","validTimes":[]}}]}}]}}"#
        );
        for (json, pointer) in [
            ("[", ""),
            ("[]", ""),
            (r#"{"v":1,"sync":true}"#, "/v"),
            (r#"{"seq":0,"seq":1}"#, "/seq"),
            (r#"{"seq":-1}"#, "/seq"),
            (r#"{"spans":[{"start":2,"end":1}]}"#, "/spans/0"),
            (r#"{"nodes":[{}]}"#, "/nodes/0/labels"),
            (r#"{"nodes":[{"labels":["A"],"spans":[0]}]}"#, "/nodes/0/spans/0"),
            (r#"{"nodes":[{"labels":["A"],"properties":{"a":1,"a":2}}]}"#, "/nodes/0/properties/a"),
            (r#"{"nodes":[{"labels":["A"],"validTime":{"start":2020}}]}"#, "/nodes/0/validTime/start"),
            (r#"{"edges":[{"type":"T","from":0,"toId":"A/b"}]}"#, "/edges/0/from"),
            (r#"{"edges":[{"type":"T","fromId":"A/b"}]}"#, "/edges/0/to"),
            (&ambiguous, "/ambiguities/0/options/1/validTimes"),
        ] {
            assert_eq!(refusal(json), (Reason::SubmissionInvalid, pointer.to_owned()), "{json}");
        }
    }

    #[test]
    fn refuses_too_many_nodes() {
        let json = format!(r#"{{"nodes":[{}0]}}"#, "0,".repeat(limits::WRITES_PER_CALL));
        assert_eq!(refusal(&json), (Reason::LimitExceeded, "/nodes".to_owned()));
    }

    #[test]
    fn a_sync_result_says_that_it_is_one() {
        let result =
            SyncResult::parse(br#"{"v":1,"sync":true,"nextPayload":{"b":1, "a":2},"delaySecs":5}"#).unwrap();
        assert_eq!((result.next_payload.unwrap(), result.delay_seconds), (br#"{"a":2,"b":1}"#.to_vec(), 5));
        for json in ["{}", r#"{"v":2,"sync":true}"#, r#"{"v":1,"sync":false}"#, r#"{"nodes":[]}"#] {
            assert_eq!(SyncResult::parse(json.as_bytes()).unwrap_err().reason(), Reason::SubmissionInvalid);
        }
    }
}
