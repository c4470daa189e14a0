//! What the tenants say, and what they remember of the answers.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};
use telha::contracts::Audience;

use super::{BYSTANDER, MARKERS, NUMBERED_ID};
use crate::searching::{with, year};
use crate::working::{FORMAT, doubtful};

/// Every worker, connector and operator.
pub const WORKER: &str = "drive";
/// What was learned last is the most likely still to hold.
const RECENT: usize = 4;

pub struct Actor {
    pub tenant: [&'static str; 2],
    pub marker: &'static str,
    /// By kind, oldest first.
    learned: BTreeMap<String, Vec<String>>,
    numbered_ids: BTreeSet<String>,
}

impl Actor {
    pub fn new(tenant: [&'static str; 2], marker: &'static str) -> Self {
        Self { tenant, marker, learned: BTreeMap::new(), numbered_ids: BTreeSet::new() }
    }

    pub fn knows(&self, id: &str) -> bool {
        self.numbered_ids.contains(id)
    }

    pub fn learn(&mut self, message: &Value, topic: &str, audience: Audience) {
        self.learn_under("", message, topic, audience);
    }

    fn learn_under(&mut self, key: &str, value: &Value, topic: &str, audience: Audience) {
        let text = match value {
            Value::Array(items) => {
                return items.iter().for_each(|item| self.learn_under(key, item, topic, audience));
            }
            Value::Object(members) => {
                if let Some(time) = value["txTime"].as_str().filter(|_| value["reason"].as_str() > Some("")) {
                    self.learned.entry("commit".into()).or_default().push(time.into());
                }
                return members
                    .iter()
                    .for_each(|(key, member)| self.learn_under(key, member, topic, audience));
            }
            Value::String(text) if !text.is_empty() => text,
            _ => return,
        };
        let is_numbered = NUMBERED_ID.is_match(text.as_bytes()) && text.len() == 36;
        let kind = match key {
            "nextCursor" | "position" => format!("cursor of {topic}"),
            "jobId" if topic == "PollJobs" => format!("lease of {audience:?}"),
            "jobId" if topic == "RunConnector" => "waiting job".into(),
            "id" if topic.ends_with("ancelJob") => "cancelled job".into(),
            "clarificationId" => "question".into(),
            "id" if topic.contains("Clarifications") => "question".into(),
            "jobId" if audience == Audience::Operator => "operator's job".into(),
            _ if is_numbered && text.contains("-8002-") => "source".into(),
            _ if is_numbered => "job".into(),
            "id" | "ids" | "recordIds" | "relationshipIds" | "nodeIds" => "record".into(),
            _ => return,
        };
        self.numbered_ids.extend(is_numbered.then(|| text.clone()));
        self.learned.entry(kind).or_default().push(text.clone());
    }
}

/// Makes up one request.
pub struct Values<'a> {
    random: &'a mut Rng,
    actors: &'a [Actor],
    actor: usize,
    pub audience: Audience,
    /// In lower case, with no surface.
    call: String,
    format: &'static str,
    /// What a cursor in the answer belongs to.
    pub topic: String,
    /// The ids and cursors in the request that another tenant was given.
    pub borrowed: Vec<String>,
}

impl<'a> Values<'a> {
    pub fn new(
        random: &'a mut Rng,
        actors: &'a [Actor],
        actor: usize,
        audience: Audience,
        name: &str,
    ) -> Self {
        // The bystander leaves no job for a worker to change later.
        let formats =
            if actor == BYSTANDER { &["csv", "text"][..] } else { &["csv", "text", FORMAT, FORMAT] };
        let (call, format) =
            (name.rsplit(' ').next().unwrap().to_lowercase(), formats[random.usize(..formats.len())]);
        Self { random, actors, actor, audience, call, format, topic: name.into(), borrowed: Vec::new() }
    }

    pub fn own(&self) -> &'a Actor {
        &self.actors[self.actor]
    }

    pub fn request(&mut self, keys: &[String]) -> Value {
        match &*self.call {
            "query" | "snapshot" if keys.len() > 1 => self.query(),
            "compare" if keys.len() > 1 => self.comparison(),
            _ => keys
                .iter()
                .map(|key| (key.clone(), self.of(key)))
                .filter(|(_, value)| !value.is_null())
                .collect(),
        }
    }

    /// Null leaves the key out.
    pub fn of(&mut self, key: &str) -> Value {
        let (marker, call) = (self.own().marker, self.call.clone());
        match (key, &*call) {
            ("id", "respondtoclarification") => self.id("question"),
            ("id", "show_source") => self.any(&["Item/k0", "Item/k1", "Document/file0"]),
            ("id" | "label" | "actor", "listcommits" | "log") => Value::Null,
            ("id", _) => self.record_id(),
            ("txTime", "revert") => Value::Null,
            ("txTime", _) => self.learned("commit", false).map(|time| telha::time::parse_text(&time).unwrap()).into(),
            ("jobId", _) if self.audience == Audience::Operator => self.id("operator's job"),
            ("jobId", _) if [Audience::Worker, Audience::Clarify, Audience::Connector].contains(&self.audience) => self.lease(),
            ("jobIds", _) => json!([self.lease()]),
            ("jobId", _) if call.contains("deadletters") => self.seldom(|values| values.id("job")),
            ("jobId", "canceljob") if self.random.bool() => self.id("waiting job"),
            ("jobId", "retryjob") if self.random.bool() => self.id("cancelled job"),
            ("jobId", _) => self.id("job"),
            ("sourceId", _) if call.contains("deadletters") || call == "listsources" => self.seldom(|values| values.id("source")),
            ("sourceId", _) => self.id("source"),
            ("afterPosition", "watchchanges") | ("cursor", _) => self.cursor(),
            ("tenantId", _) => self.own().tenant[0].into(),
            ("organizationId", _) => self.own().tenant[1].into(),
            ("workerId", _) | ("name", "runconnector") => WORKER.into(),
            // Operators see these names in events, as they see the tenants' own.
            ("name", "createaccesskey" | "revokeaccesskey") => format!("{}{}", self.own().tenant.join("."), self.random.u8(..3)).into(),
            ("audience", _) => self.any(&["read", "app", "mcp"]),
            ("generation", _) => 1.into(),
            ("maxInFlight", _) => 2.into(),
            ("toTxTime", _) => year(2020).into(),
            ("labels", "revert") => self.seldom(|_| json!(["Item"])),
            ("confirm", "deletetenant" | "revert") => (self.random.u8(..8) == 0).into(),
            ("confirm" | "success", _) => (self.random.u8(..4) > 0).into(),
            ("patch" | "dryRun" | "includeDeleted" | "newest" | "permanent", _) => self.random.bool().into(),
            ("maxRecords", _) if self.random.u8(..10) == 0 => 5.into(),
            ("limit", _) => self.any(&[1, 2, 50]),
            ("idempotencyKey", _) => self.seldom(|values| format!("key{}", values.random.u8(..20)).into()),

            ("records", _) => (0..4).map(|_| self.record()).collect(),
            ("relationships", "createrelationships") => json!([self.relationship()]),
            ("relationships", _) => self.seldom(|values| json!([values.relationship()])),
            ("updates", _) => self.seldom(|values| json!([{"id": values.record_id(), "patch": true, "properties": values.of("properties")}])),
            ("deletes", _) => self.seldom(|values| json!([{"id": values.record_id()}])),
            ("expect", _) => self.seldom(|values| json!([{"id": values.record_id(), "absent": true}])),
            ("returnWritten", _) => self.random.bool().into(),
            ("labels", _) => json!(["Item", format!("Own{marker}")]),
            ("properties" | "payload", _) => json!({"text": self.text(), "n": self.random.u8(..3), marker: true}),
            // Its bytes spell the marker.
            ("vectors", _) => json!({"v": Vec::from_iter(marker.as_bytes().as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)))}),
            ("query", "search") => "cat".into(),
            ("by", _) => self.any(&["words", "meaning", "both"]),
            ("query", _) => self.query(),
            ("compare", _) => self.comparison(),

            ("label", _) => self.any(&["Item".into(), "Item".into(), format!("Own{marker}")]),
            ("kind", "createindex") => self.any(&["value", "text", "embedding"]),
            ("fields", _) => json!(["text", marker]),
            ("name", "createindex" | "dropindex") => self.any(&["shared", "common", marker]),
            ("jsonSchema", _) => json!({"title": marker, "properties": {"n": {"enum": [0, 1, 2, marker]}}}),
            ("steps", _) => json!([{"setDefault": {"path": "n", "value": self.any(&[marker.into(), self.own().marker.to_uppercase()])}}]),

            ("sourceName", _) => self.any(&["file0", "file1", marker]),
            ("format", _) => self.format.into(),
            ("options", _) if self.format == "csv" => json!({"label": "Item", "key": "id"}),
            ("options", _) if self.format == FORMAT => json!({"clarify": true, "for": marker}),
            // The last row has no key, and so is set aside.
            ("content", _) => format!("id,text,n\nk0,{},1\nk1,{},2\n,{marker},0\n", self.text(), self.text()).into(),
            ("result", _) if self.audience == Audience::Connector => {
                json!({"v": 1, "sync": true, "nextPayload": {"at": marker}, "stats": {marker: 1}})
            }
            ("result", _) => {
                let mut submission = with(doubtful(marker, &[marker]), json!({"text": self.text(), "stats": {marker: 1}}));
                submission["ambiguities"][0]["question"] = self.text();
                submission
            }
            ("failureReason" | "answeredBy" | "actor" | "reason", _) => self.text(),
            ("option", _) => self.random.u8(..2).into(),
            ("toml", _) => "[nonsense".into(),
            _ => Value::Null,
        }
    }

    fn any<T: Clone + Into<Value>>(&mut self, choices: &[T]) -> Value {
        choices[self.random.usize(..choices.len())].clone().into()
    }

    fn seldom(&mut self, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.random.u8(..4) == 0 && self.actor != BYSTANDER { make(self) } else { Value::Null }
    }

    fn text(&mut self) -> Value {
        format!("cat {} {}", self.own().marker, self.random.u16(..)).into()
    }

    /// Something that this tenant was given or, a third of the time if it `may_borrow`, that another was.
    fn learned(&mut self, kind: &str, may_borrow: bool) -> Option<String> {
        let other = (self.actor + self.random.usize(1..MARKERS.len())) % MARKERS.len();
        let from = if may_borrow && self.random.u8(..3) == 0 { other } else { self.actor };
        let all = self.actors[from].learned.get(kind)?;
        let first = if self.random.u8(..4) == 0 { 0 } else { all.len().saturating_sub(RECENT) };
        let chosen = all[self.random.usize(first..all.len())].clone();
        self.borrowed.extend((from != self.actor).then(|| chosen.clone()));
        Some(chosen)
    }

    /// Workers and operators are trusted with every tenant's jobs.
    fn id(&mut self, kind: &str) -> Value {
        let may_borrow = telha::contracts::token::names_tenant(self.audience);
        self.learned(kind, may_borrow).unwrap_or_else(|| "7d444840-9dc0-11d1-b245-5ffdce74fad2".into()).into()
    }

    fn lease(&mut self) -> Value {
        let kind =
            if self.random.u8(..8) == 0 { "job".into() } else { format!("lease of {:?}", self.audience) };
        self.id(&kind)
    }

    fn cursor(&mut self) -> Value {
        let kind = format!("cursor of {}", self.topic);
        self.random.bool().then(|| self.learned(&kind, true)).flatten().into()
    }

    fn record_id(&mut self) -> Value {
        if self.random.u8(..4) == 0 {
            self.id("record")
        } else {
            format!("Item/{}", self.random.u8(..8)).into()
        }
    }

    fn record(&mut self) -> Value {
        let id = (self.random.u8(..4) > 0).then(|| format!("Item/{}", self.random.u8(..8)));
        let record = json!({"id": id, "upsert": self.random.u8(..16) > 0, "validTime": {"start": year(self.random.i16(2020..2024))}});
        with(
            record,
            json!({"labels": self.of("labels"), "properties": self.of("properties"), "vectors": self.of("vectors")}),
        )
    }

    fn relationship(&mut self) -> Value {
        let kind = self.any(&["LINK".into(), format!("OWN{}", self.own().marker)]);
        json!({"type": kind, "fromId": self.record_id(), "toId": self.record_id(), "properties": self.of("properties")})
    }

    fn query(&mut self) -> Value {
        let walk = json!({"direction": "both", "depth": 2});
        let queries = [
            json!({}),
            json!({"of": "relationships"}),
            json!({"find": "Item", "withVectors": true, "expand": [with(walk.clone(), json!({"edges": true}))]}),
            json!({"find": "Item", "where": {"text": {"$gte": "cat"}}, "orderBy": [{"field": "text"}]}),
            json!({"aggregate": {"groupBy": ["text"], "metrics": {"n": {"$count": {}}}}}),
            json!({"reachableFrom": with(walk, json!({"ids": ["Item/0", "Item/1", "Document/file0"]}))}),
            json!({"text": {"query": "cat"}}),
            json!({"vector": {"name": "v", "near": [1, 2]}, "withVectors": true}),
            json!({"vector": {"text": "cat"}}),
            json!({"ids": [self.record_id()]}),
        ];
        let number = self.random.usize(..queries.len());
        self.topic = format!("query {number}");
        let paging = json!({"atValidTime": "2200-01-01", "limit": self.of("limit"), "cursor": self.cursor()});
        with(queries[number].clone(), paging)
    }

    fn comparison(&mut self) -> Value {
        self.topic = "comparison".into();
        let sides = json!({"baseline": {"atTxTime": "2020-01-01"}, "comparison": {}, "duringValidTime": {}});
        with(sides, json!({"limit": self.of("limit"), "cursor": self.cursor()}))
    }
}
