//! Reads a query's JSON into a [`Query`], and refuses keys that cannot be used together. Nothing here reads the store.

use super::aggregate::Aggregate;
use super::criteria::Criteria;
use super::cursor::Paging;
use super::filter::Patterns;
use super::moment::Times;
use super::select::Selection;
use super::syntax::{self, Object};
use super::top::Order;
use crate::error::{Error, Result};
use crate::graph::adjacency::Direction;
use crate::graph::{Id, Kind, Label, vectors};
use crate::json::{self, Json, fields};
use crate::limits;

const KEYS: &[&str] = &[
    "find",
    "ids",
    "where",
    "atValidTime",
    "atTxTime",
    "atSourceTime",
    "duringValidTime",
    "limit",
    "cursor",
    "orderBy",
    "select",
    "expand",
    "reachableFrom",
    "aggregate",
    "of",
    "fromId",
    "toId",
    "text",
    "vector",
    "withVectors",
];

pub struct Query<'a> {
    pub criteria: Criteria,
    pub ids: Option<Vec<Id>>,
    /// The `from` and `to` that a relationship must have.
    pub ends: [Option<Id>; 2],
    pub reach: Option<Reach>,
    pub times: Times,
    pub expansions: Vec<Expansion>,
    pub order: Vec<Order>,
    pub selection: Option<Selection>,
    pub with_vectors: bool,
    pub aggregate: Option<Aggregate>,
    pub search: Option<Search>,
    pub paging: Paging<'a>,
}

/// Which relationships to follow, and how far.
pub struct Walk {
    pub edges: Criteria,
    pub directions: &'static [Direction],
    pub depth: u32,
}

pub struct Reach {
    pub ids: Vec<Id>,
    pub walk: Walk,
    pub min_depth: u32,
}

pub struct Expansion {
    pub walk: Walk,
    pub criteria: Criteria,
    pub selection: Option<Selection>,
    pub limit: usize,
    pub returns_edges: bool,
}

/// `text` and `vector`. At least one is given.
pub struct Search {
    pub text: Option<String>,
    pub vector: Option<VectorSearch>,
}

pub struct VectorSearch {
    pub name: Option<String>,
    pub target: Target,
    pub exact: bool,
}

pub enum Target {
    Near(Vec<f32>),
    /// To be embedded first.
    Text(String),
}

impl<'a> Query<'a> {
    pub fn read(json: Json<'a>) -> Result<Self> {
        let object = Object::of(json, KEYS)?;
        let patterns = &mut Patterns::default();
        let criteria = Criteria::read(&object, patterns)?;
        match criteria.kind {
            Kind::Record => object.forbid(&["fromId", "toId"], r#"needs "of": "relationships""#)?,
            Kind::Relationship => {
                object.forbid(&["expand", "reachableFrom"], "starts from records, not relationships")?;
                object.forbid(&["text", "vector", "withVectors"], "is for records, not relationships")?;
            }
        }
        let during = object.optional("duringValidTime", Times::read_window)?;
        if during.is_some() {
            object.forbid(
                &["expand", "reachableFrom"],
                "needs one valid time, so it cannot be used with duringValidTime",
            )?;
        }
        let order = object
            .optional("orderBy", |json| {
                syntax::few(json, "fields to order by", limits::FIELDS_PER_CLAUSE, Order::read)
            })?
            .unwrap_or_default();
        let aggregate = object.optional("aggregate", Aggregate::read)?;
        if let Some(aggregate) = &aggregate {
            object
                .forbid(&["expand", "select"], "cannot be used with aggregate, which returns no records")?;
            aggregate.check_order(&order).map_err(|error| error.under("orderBy"))?;
        }
        let expansions = object.optional("expand", |json| {
            syntax::few(json, "walks", limits::WALKS_PER_QUERY, |json| Expansion::read(json, patterns))
        })?;
        Ok(Self {
            ids: object.optional("ids", |json| syntax::one_or_more(json, syntax::id))?,
            ends: [object.optional("fromId", syntax::id)?, object.optional("toId", syntax::id)?],
            reach: object.optional("reachableFrom", |json| Reach::read(json, patterns))?,
            times: Times::read(&object, during)?,
            expansions: expansions.unwrap_or_default(),
            selection: object.optional("select", Selection::read)?,
            with_vectors: object.optional("withVectors", fields::flag)?.unwrap_or(false),
            search: Search::read(&object)?,
            paging: Paging::read(json, &object)?,
            criteria,
            order,
            aggregate,
        })
    }
}

impl Walk {
    fn read(object: &Object<'_>, patterns: &mut Patterns) -> Result<Self> {
        let directions: [(_, &'static [_]); 3] = [
            ("out", &[Direction::Out]),
            ("in", &[Direction::In]),
            ("both", &[Direction::Out, Direction::In]),
        ];
        Ok(Self {
            edges: Criteria::read_keys(object, Kind::Relationship, ["type", "edgeWhere"], patterns)?,
            directions: object
                .optional("direction", |json| fields::choice(json, &directions))?
                .unwrap_or(directions[0].1),
            depth: object
                .optional("depth", |json| syntax::count(json, "the depth", 1, limits::HOPS))?
                .unwrap_or(1) as u32,
        })
    }
}

impl Reach {
    fn read(json: Json<'_>, patterns: &mut Patterns) -> Result<Self> {
        let object = Object::of(json, &["ids", "type", "edgeWhere", "direction", "depth", "minDepth"])?;
        let walk = Walk::read(&object, patterns)?;
        let min_depth = object
            .optional("minDepth", |json| syntax::count(json, "minDepth", 0, limits::HOPS))?
            .unwrap_or(1) as u32;
        if min_depth > walk.depth {
            return Err(Error::input(format!("minDepth is {min_depth}, beyond the depth of {}", walk.depth))
                .under("minDepth"));
        }
        Ok(Self {
            ids: object.required("ids", |json| syntax::one_or_more(json, syntax::id))?,
            walk,
            min_depth,
        })
    }
}

impl Expansion {
    fn read(json: Json<'_>, patterns: &mut Patterns) -> Result<Self> {
        let object = Object::of(
            json,
            &["type", "edgeWhere", "direction", "depth", "find", "where", "select", "limit", "edges"],
        )?;
        let limit =
            object.optional("limit", |json| syntax::count(json, "the limit", 1, limits::PAGE_ROWS))?;
        Ok(Self {
            walk: Walk::read(&object, patterns)?,
            criteria: Criteria::read(&object, patterns)?,
            selection: object.optional("select", Selection::read)?,
            limit: limit.unwrap_or(limits::DEFAULT_WALK_ROWS),
            returns_edges: object.optional("edges", fields::flag)?.unwrap_or(false),
        })
    }
}

impl Search {
    fn read(query: &Object<'_>) -> Result<Option<Self>> {
        let text = query.optional("text", |json| Object::of(json, &["query"])?.required("query", words))?;
        let vector = query.optional("vector", VectorSearch::read)?;
        if text.is_none() && vector.is_none() {
            return Ok(None);
        }
        query.forbid(&["orderBy", "aggregate"], "cannot be used with a search, which orders by score")?;
        query.forbid(&["duringValidTime"], "cannot be used with a search, which needs one valid time")?;
        Ok(Some(Self { text, vector }))
    }
}

impl VectorSearch {
    fn read(json: Json<'_>) -> Result<Self> {
        let object = Object::of(json, &["name", "near", "text", "exact"])?;
        let target = match (object.optional("near", values)?, object.optional("text", words)?) {
            (Some(near), None) => Target::Near(near),
            (None, Some(text)) => Target::Text(text),
            _ => return Err(Error::input("a vector search needs either near or text")),
        };
        let name = object.optional("name", |json| {
            let name = fields::string(json)?.into_owned();
            Label::check_name("vector's name", &name).map(|()| name)
        })?;
        Ok(Self { name, target, exact: object.optional("exact", fields::flag)?.unwrap_or(false) })
    }
}

fn words(json: Json<'_>) -> Result<String> {
    let text = fields::string(json)?;
    Error::check_limit("the length in bytes of the text", text.len(), limits::SEARCH_TEXT_BYTES)?;
    if text.trim().is_empty() { Err(Error::input("the text is empty")) } else { Ok(text.into_owned()) }
}

fn values(json: Json<'_>) -> Result<Vec<f32>> {
    let values = fields::list(json, |value| {
        let text = std::str::from_utf8(fields::expect(value, json::Kind::Number)?.0).ok();
        Ok(text.and_then(|text| text.parse().ok()).unwrap_or(f32::NAN))
    })?;
    vectors::check(&values).map(|()| values)
}
