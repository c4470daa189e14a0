//! JSON Schemas, for the OpenAPI document and for MCP's tools. A message's follows from its shape. The query
//! language is not made of messages, so its schema is written here, and a test holds it to the parser's keys.

use serde_json::{Value, json};

use super::shape::key_of;
use super::{Kind, Member, Shape};
use crate::limits;

impl Shape {
    /// A request may hold nothing else. A reply may, once the server is newer.
    pub fn schema(&self, is_request: bool) -> Value {
        let members = self.members.iter().map(|member| (member.key.to_owned(), member.schema(is_request)));
        let mut schema = json!({"type": "object", "title": self.name, "description": prose(self.doc)});
        schema["properties"] = Value::Object(members.collect());
        if is_request {
            schema["required"] = self
                .members
                .iter()
                .filter(|member| member.is_required && member.excused_by.is_none())
                .map(|member| member.key)
                .collect();
            schema["additionalProperties"] = false.into();
        }
        schema
    }
}

impl Member {
    pub fn schema(&self, is_request: bool) -> Value {
        let mut one = match &self.kind {
            Kind::Text => json!({"type": "string"}),
            Kind::Flag => json!({"type": "boolean"}),
            Kind::Count { max } => json!({"type": "integer", "minimum": 0, "maximum": max}),
            Kind::Double => json!({"type": "number"}),
            Kind::Vectors => json!({"type": "object", "additionalProperties": numbers()}),
            Kind::Time { .. } => time(is_request),
            Kind::Span => span(is_request),
            Kind::Json if matches!(self.key, "aggregates" | "changes") => list(json!({"type": "object"})),
            Kind::Json => json!({"type": "object"}),
            Kind::Choice(choices) => {
                json!({"type": "string", "enum": Vec::from_iter(choices.iter().map(|(word, _)| word))})
            }
            Kind::Message(shape) => shape.schema(is_request),
        };
        // The form of a version has these as null when it lacks them.
        if !is_request && matches!(self.key, "sourceTime" | "locator") {
            one["type"] = json!([one["type"], "null"]);
        }
        described(if self.is_list { list(one) } else { one }, &prose(self.doc))
    }
}

/// The contract's comments speak of the wire. This respells them for JSON.
pub fn prose(doc: &str) -> String {
    let words = Vec::from_iter(doc.split_whitespace()).join(" ").replace(", in microseconds since 1970", "");
    let is_field = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let parts = words.split('`').enumerate();
    Vec::from_iter(
        parts.map(|(at, text)| if at % 2 == 1 && is_field(text) { key_of(text) } else { text.into() }),
    )
    .join("`")
}

pub fn time(is_request: bool) -> Value {
    if is_request {
        json!({"type": ["string", "integer"], "examples": ["2024-03-01", "2024-03-01T12:00:00Z"]})
    } else {
        json!({"type": "string", "format": "date-time"})
    }
}

pub fn span(is_request: bool) -> Value {
    let mut end = time(is_request);
    end["type"] = if is_request { json!(["string", "integer", "null"]) } else { json!(["string", "null"]) };
    object(json!({"start": time(is_request), "end": end}))
}

/// An object that takes these members and no others.
pub fn object(members: Value) -> Value {
    json!({"type": "object", "properties": members, "additionalProperties": false})
}

pub fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub fn described(mut schema: Value, description: &str) -> Value {
    schema["description"] = description.into();
    schema
}

/// The object `schema`, with more members.
pub fn extended(mut schema: Value, members: Value) -> Value {
    if let (Some(all), Value::Object(members)) = (schema["properties"].as_object_mut(), members) {
        all.extend(members);
    }
    schema
}

pub fn text(description: &str) -> Value {
    described(json!({"type": "string"}), description)
}

fn texts(description: &str) -> Value {
    described(list(json!({"type": "string"})), description)
}

fn numbers() -> Value {
    list(json!({"type": "number"}))
}

fn names(description: &str) -> Value {
    described(json!({"anyOf": [{"type": "string"}, list(json!({"type": "string"}))]}), description)
}

fn count(minimum: usize, maximum: usize, description: &str) -> Value {
    described(json!({"type": "integer", "minimum": minimum, "maximum": maximum}), description)
}

pub fn filter() -> Value {
    json!({
        "type": "object",
        "description": "A MongoDB filter on properties, with dotted paths (which also find names that have dots): $eq $ne $gt $gte $lt $lte $in $nin $exists \
                        $all $size $elemMatch $regex $options $not $and $or $nor.",
        "examples": [{"age": {"$gte": 30}}],
    })
}

pub fn coordinate() -> Value {
    object(json!({
        "atValidTime": described(time(true), "What was true in the world then. Default: atTxTime if given, else now."),
        "atTxTime": described(time(true), "As far as the store knew then. Default: its last commit."),
        "atSourceTime": described(time(true), "As far as the sources had recorded then."),
    }))
}

/// What a query and a comparison share.
fn selection() -> Value {
    json!({
        "find": names("A label, or any of several. For relationships, their type."),
        "of": {"type": "string", "enum": ["records", "relationships"], "default": "records"},
        "where": filter(),
        "duringValidTime": described(span(true), "In place of atValidTime: every span that overlaps this one, a row each. {} is all time."),
        "limit": count(1, limits::PAGE_ROWS, "The most rows in one page."),
        "cursor": text("The nextCursor of the page before, with all else the same."),
    })
}

fn walk() -> Value {
    object(json!({
        "type": names("Follow only relationships of these types."),
        "edgeWhere": described(filter(), "Follow only relationships whose properties pass this filter."),
        "direction": {"type": "string", "enum": ["out", "in", "both"], "default": "out"},
        "depth": count(1, limits::HOPS, "The most hops. Default: 1."),
    }))
}

pub fn query() -> Value {
    let select = texts("Return only these property paths.");
    let reach = json!({"ids": texts("Where the walk starts."), "minDepth": count(0, limits::HOPS, "The fewest hops.")});
    let expand = json!({
        "find": names("Return only records with one of these labels."),
        "where": described(filter(), "Return only records that pass this filter."),
        "select": select,
        "limit": count(1, limits::PAGE_ROWS, "The most records from one start."),
        "edges": described(json!({"type": "boolean"}), "Also return the relationships walked."),
    });
    let order = object(
        json!({"field": {"type": "string"}, "direction": {"type": "string", "enum": ["asc", "desc"]}}),
    );
    let metrics = json!({
        "type": "object",
        "description": "By name: {\"$count\": {}}, or one of $sum $avg $min $max $countDistinct with a property path.",
        "examples": [{"people": {"$count": {}}, "meanAge": {"$avg": "age"}}],
    });
    let vector = object(json!({
        "name": text("Which of the records' vectors, or which embedding index."),
        "near": numbers(),
        "text": text("In place of `near`: text for the server to embed."),
        "exact": described(json!({"type": "boolean"}), "Use no approximation."),
    }));
    let members = json!({
        "text": described(object(json!({"query": text("The words.")})), "Rank by a text index. `limit` is how many of the best."),
        "vector": described(vector, "Rank by cosine similarity. With `text`, the two rankings are fused."),
        "withVectors": described(json!({"type": "boolean"}), "Also return the records' vectors."),
        "ids": texts("Only these: UUIDs, or the Label/key that a record was written as."),
        "fromId": text("Only relationships that leave this record."),
        "toId": text("Only relationships that reach this record."),
        "reachableFrom": described(extended(walk(), reach), "Only the records that this walk reaches."),
        "expand": described(list(extended(walk(), expand)), "Walks from each result. What they reach is in `related`."),
        "orderBy": list(order),
        "select": select,
        "aggregate": object(json!({"groupBy": texts("Property paths."), "metrics": metrics})),
    });
    extended(extended(coordinate(), selection()), members)
}

pub fn comparison() -> Value {
    let sides = json!({
        "baseline": described(coordinate(), "The earlier side."),
        "comparison": described(coordinate(), "The later side. {} is now."),
    });
    let mut schema = extended(object(selection()), sides);
    schema["required"] = json!(["baseline", "comparison"]);
    schema
}
