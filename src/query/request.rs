//! A query, read and checked.

use super::aggregate::Aggregate;
use super::cursor::Paging;
use super::filter::{Filter, Patterns};
use super::moment::Times;
use super::path::{Path, Subject};
use super::search::Search;
use super::select::Selection;
use super::syntax::{self, Object};
use crate::error::{Error, Result};
use crate::graph::adjacency::Direction;
use crate::graph::{Body, Id, Kind};
use crate::interrupt::Interrupt;
use crate::json::Json;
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

/// `of`, `find` and `where`.
pub struct Criteria {
    pub kind: Kind,
    /// Sorted. `None` for any.
    pub labels: Option<Vec<String>>,
    pub filter: Filter,
}

pub struct Order {
    pub field: String,
    pub path: Path,
    pub descending: bool,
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

impl<'a> Query<'a> {
    pub fn read(json: Json<'a>) -> Result<Self> {
        let object = Object::read(json, KEYS)?;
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
                few(json, "fields to order by", limits::FIELDS_PER_CLAUSE, Order::read)
            })?
            .unwrap_or_default();
        let aggregate = object.optional("aggregate", Aggregate::read)?;
        if let Some(aggregate) = &aggregate {
            object
                .forbid(&["expand", "select"], "cannot be used with aggregate, which returns no records")?;
            aggregate.check_order(&order).map_err(|error| error.under("orderBy"))?;
        }
        let expansions = object.optional("expand", |json| {
            few(json, "walks", limits::WALKS_PER_QUERY, |json| Expansion::read(json, patterns))
        })?;
        Ok(Self {
            ids: object.optional("ids", |json| syntax::one_or_more(json, syntax::id))?,
            ends: [object.optional("fromId", syntax::id)?, object.optional("toId", syntax::id)?],
            reach: object.optional("reachableFrom", |json| Reach::read(json, patterns))?,
            times: Times::read(&object, during)?,
            expansions: expansions.unwrap_or_default(),
            selection: object.optional("select", Selection::read)?,
            with_vectors: object.optional("withVectors", syntax::boolean)?.unwrap_or(false),
            search: Search::read(&object)?,
            paging: Paging::read(json, &object)?,
            criteria,
            order,
            aggregate,
        })
    }
}

/// Like [`syntax::one_or_more`], with a limit.
pub fn few<'a, T>(
    json: Json<'a>,
    what: &str,
    most: usize,
    read: impl FnMut(Json<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    match json.elements().count() {
        count if count > most => Err(Error::limit(&format!("the number of {what}"), count, most)),
        _ => syntax::one_or_more(json, read),
    }
}

impl Criteria {
    pub fn read(object: &Object<'_>, patterns: &mut Patterns) -> Result<Self> {
        let kinds = [("records", Kind::Record), ("relationships", Kind::Relationship)];
        let kind = object.optional("of", |json| syntax::choice(json, &kinds))?.unwrap_or(Kind::Record);
        Self::read_keys(object, kind, ["find", "where"], patterns)
    }

    fn read_keys(
        object: &Object<'_>,
        kind: Kind,
        [labels, filter]: [&str; 2],
        patterns: &mut Patterns,
    ) -> Result<Self> {
        let filter = object.optional(filter, |json| Filter::read(json, patterns))?.unwrap_or_default();
        Ok(Self { kind, labels: object.optional(labels, syntax::names)?, filter })
    }

    pub fn label_names(&self) -> impl Iterator<Item = (Kind, &str)> {
        self.labels.iter().flatten().map(|name| (self.kind, name.as_str()))
    }

    #[inline]
    pub fn accept(&self, body: Body<'_>, interrupt: &Interrupt) -> Result<bool> {
        let is_listed = |labels: &Vec<String>| {
            body.labels()
                .any(|label| labels.binary_search_by(|name| name.as_bytes().iter().cmp(label)).is_ok())
        };
        let accepted = self.labels.as_ref().is_none_or(is_listed)
            && (self.filter.accepts_everything()
                || self.filter.matches(Subject::Properties(body), interrupt));
        interrupt.check().map(|()| accepted)
    }
}

impl Order {
    fn read(json: Json<'_>) -> Result<Self> {
        let object = Object::read(json, &["field", "direction"])?;
        let descending =
            object.optional("direction", |json| syntax::choice(json, &[("asc", false), ("desc", true)]))?;
        Ok(Self {
            field: object.required("field", syntax::text)?.into_owned(),
            path: object.required("field", Path::read)?,
            descending: descending.unwrap_or(false),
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
                .optional("direction", |json| syntax::choice(json, &directions))?
                .unwrap_or(directions[0].1),
            depth: object
                .optional("depth", |json| syntax::count(json, "the depth", 1, limits::HOPS))?
                .unwrap_or(1) as u32,
        })
    }
}

impl Reach {
    fn read(json: Json<'_>, patterns: &mut Patterns) -> Result<Self> {
        let object = Object::read(json, &["ids", "type", "edgeWhere", "direction", "depth", "minDepth"])?;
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
        let object = Object::read(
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
            returns_edges: object.optional("edges", syntax::boolean)?.unwrap_or(false),
        })
    }
}
