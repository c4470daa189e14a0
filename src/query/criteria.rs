//! Which rows a read asks for: records or relationships, of which labels, and passing which filter.
//!
//! A query, each of its walks, and Compare all have criteria. They are tested on every candidate, however it was found.

use super::filter::{Filter, Patterns};
use super::path::Subject;
use super::syntax::{self, Object};
use crate::error::Result;
use crate::graph::{Body, Kind};
use crate::interrupt::Interrupt;
use crate::json::fields;

/// `of`, `find` and `where`.
pub struct Criteria {
    pub kind: Kind,
    /// Sorted. `None` for any.
    pub labels: Option<Vec<String>>,
    pub filter: Filter,
}

impl Criteria {
    pub fn read(object: &Object<'_>, patterns: &mut Patterns) -> Result<Self> {
        let kinds = [("records", Kind::Record), ("relationships", Kind::Relationship)];
        let kind = object.optional("of", |json| fields::choice(json, &kinds))?.unwrap_or(Kind::Record);
        Self::read_keys(object, kind, ["find", "where"], patterns)
    }

    pub(super) fn read_keys(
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
