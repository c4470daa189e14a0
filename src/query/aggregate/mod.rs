//! `aggregate`: metrics over groups of rows.
//!
//! This file reads the request. `groups` scans the rows and forms every group, and `pages` sorts the groups and
//! picks those of one page.

mod groups;
mod metric;
mod pages;
mod sum;
mod tally;

use metric::Metric;
use tally::Tally;
use telha_contracts::v1::LeftOut;

use super::path::Path;
use super::syntax::{self, Object};
use super::top::Order;
use crate::error::{Error, Result, quoted};
use crate::json::{Json, Kind, fields};
use crate::limits;

/// The metrics that left values out, by position.
pub type Omissions = Vec<(usize, Tally)>;

pub struct Aggregate {
    /// The names of the group's fields, then of the metrics: the columns of the answer.
    names: Vec<String>,
    group_by: Vec<Path>,
    metrics: Vec<Metric>,
}

impl Aggregate {
    pub fn read(json: Json<'_>) -> Result<Self> {
        let object = Object::of(json, &["groupBy", "metrics"])?;
        let mut aggregate = Self { names: Vec::new(), group_by: Vec::new(), metrics: Vec::new() };
        object.optional("groupBy", |json| {
            syntax::few(json, "fields to group by", limits::FIELDS_PER_CLAUSE, |field| {
                aggregate.group_by.push(Path::read(field)?);
                aggregate.name_column(&fields::string(field)?)
            })
        })?;
        object.optional("metrics", |json| {
            Error::check_limit("the number of metrics", json.members().count(), limits::FIELDS_PER_CLAUSE)?;
            fields::expect(json, Kind::Object)?.named_members().try_for_each(|(name, metric)| {
                aggregate.metrics.push(Metric::read(metric).map_err(|error| error.under(&name))?);
                aggregate.name_column(&name).map_err(|error| error.under(&name))
            })
        })?;
        if aggregate.names.is_empty() {
            return Err(Error::input("aggregate needs groupBy, metrics or both"));
        }
        Ok(aggregate)
    }

    fn name_column(&mut self, name: &str) -> Result<()> {
        Error::check_limit("the length in bytes of a name", name.len(), limits::PATH_BYTES)?;
        if self.column(name).is_some() {
            return Err(Error::input(format!("{} names two columns of the answer", quoted(name))));
        }
        self.names.push(name.to_owned());
        Ok(())
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|column| column == name)
    }

    /// Refuses a metric that left out all it met.
    pub fn check_omissions(&self, omissions: &Omissions) -> Result<()> {
        self.named(omissions).try_for_each(|(name, tally)| tally.check(name))
    }

    pub fn report(&self, omissions: &Omissions) -> Vec<LeftOut> {
        self.named(omissions).map(|(name, tally)| tally.report(name)).collect()
    }

    fn named<'a>(&'a self, omissions: &'a Omissions) -> impl Iterator<Item = (&'a String, Tally)> {
        let names = &self.names[self.group_by.len()..];
        omissions.iter().filter_map(move |(metric, tally)| Some((names.get(*metric)?, *tally)))
    }

    pub fn check_order(&self, order: &[Order]) -> Result<()> {
        let Some(stray) = order.iter().position(|order| self.column(&order.field).is_none()) else {
            return Ok(());
        };
        let names: Vec<_> = self.names.iter().map(String::as_str).collect();
        let error = fields::unknown("column", &order[stray].field, &names)
            .guidance("An aggregate is ordered by its groupBy fields and metrics.");
        Err(error.under("field").under(stray))
    }
}
