//! `aggregate`: metrics over groups of rows.

mod groups;
mod listing;
mod metric;
mod sum;

use metric::Metric;

use super::path::Path;
use super::render::Room;
use super::request::{Order, few};
use super::scan::Scanner;
use super::syntax::{self, Object};
use super::top::{Floor, Top, write_field};
use crate::error::{Error, Result, quoted};
use crate::json::{Json, Kind, write_string};
use crate::limits;

/// A group's fields and metrics, each as canonical JSON.
type Columns = Vec<Vec<u8>>;

pub struct Aggregate {
    /// The names of the group's fields, then of the metrics: the columns of the answer.
    names: Vec<String>,
    group_by: Vec<Path>,
    metrics: Vec<Metric>,
}

impl Aggregate {
    pub fn read(json: Json<'_>) -> Result<Self> {
        let object = Object::read(json, &["groupBy", "metrics"])?;
        let mut aggregate = Self { names: Vec::new(), group_by: Vec::new(), metrics: Vec::new() };
        object.optional("groupBy", |json| {
            few(json, "fields to group by", limits::FIELDS_PER_CLAUSE, |field| {
                aggregate.group_by.push(Path::read(field)?);
                aggregate.name_column(&syntax::text(field)?)
            })
        })?;
        object.optional("metrics", |json| {
            Error::check_limit("the number of metrics", json.members().count(), limits::FIELDS_PER_CLAUSE)?;
            syntax::expect(json, Kind::Object)?.named_members().try_for_each(|(name, metric)| {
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

    pub fn check_order(&self, order: &[Order]) -> Result<()> {
        let Some(stray) = order.iter().position(|order| self.column(&order.field).is_none()) else {
            return Ok(());
        };
        let names: Vec<_> = self.names.iter().map(String::as_str).collect();
        let error = syntax::unknown("column", &order[stray].field, &names)
            .guidance("An aggregate is ordered by its groupBy fields and metrics.");
        Err(error.under("field").under(stray))
    }

    /// Offers every group to a [`Top`], as `item` makes it. Ties go by the group's fields.
    fn top<T>(
        &self,
        scanner: &Scanner<'_, '_>,
        order: &[Order],
        floor: Option<Floor>,
        (limit, most_bytes): (usize, usize),
        item: impl Fn(&Columns) -> (T, usize),
    ) -> Result<Top<T>> {
        let ordering = order.iter().filter_map(|order| Some((self.column(&order.field)?, order.descending)));
        let mut ordering: Vec<_> =
            ordering.chain((0..self.group_by.len()).map(|column| (column, false))).collect();
        // A column that comes again decides nothing, and would only make the keys longer.
        let mut is_used = vec![false; self.names.len()];
        ordering.retain(|(column, _)| !std::mem::replace(&mut is_used[*column], true));
        let each_group = |each: &mut dyn FnMut(&[u8], Columns)| {
            let mut key = Vec::new();
            groups::each(self, scanner, &mut |columns| {
                key.clear();
                ordering.iter().for_each(|(column, descending)| {
                    write_field(&mut key, Json(&columns[*column]), *descending)
                });
                each(&key, columns);
            })
        };
        let floor =
            floor.map(|floor| floor.into_key(|each| each_group(&mut |key, _| each(key)))).transpose()?;
        let mut top = Top::new(floor.unwrap_or_default(), limit, most_bytes);
        each_group(&mut |key, columns| top.offer(key, || item(&columns)))?;
        Ok(top)
    }

    /// One page of groups as a JSON list, and where the next begins.
    pub fn page(
        &self,
        scanner: &Scanner<'_, '_>,
        order: &[Order],
        limit: usize,
        floor: Option<Floor>,
    ) -> Result<(Vec<u8>, Option<Floor>)> {
        let top = self.top(scanner, order, floor, (limit, 2 * limits::PAGE_BYTES), |columns| {
            let object = self.object(columns);
            let bytes = object.len();
            (object, bytes)
        })?;
        let (mut groups, next) = top.finish();
        let mut room = Room::page();
        let fitting = groups.iter().take_while(|(_, object)| room.take(object.len() + 1)).count();
        let next = groups.drain(fitting..).next().or(next).map(|(key, _)| Floor::new(&key));
        let objects: Vec<_> = groups.into_iter().map(|(_, object)| object).collect();
        // Only the first can be larger than a page, and no stock client could receive it.
        check_group_size(objects.first().map_or(0, Vec::len))?;
        Ok(([&b"["[..], &objects.join(&b','), b"]"].concat(), next))
    }

    fn object(&self, columns: &[Vec<u8>]) -> Vec<u8> {
        let mut out = Vec::new();
        for (name, value) in self.names.iter().zip(columns) {
            out.push(if out.is_empty() { b'{' } else { b',' });
            write_string(&mut out, name);
            out.push(b':');
            out.extend_from_slice(value);
        }
        out.push(b'}');
        out
    }
}

/// One large value can fill every column, so this is asked before they are copied.
#[inline]
fn check_group_size(size_bytes: usize) -> Result<()> {
    Error::check_limit("the size in bytes of a group", size_bytes, limits::PAGE_BYTES).map_err(|error| {
        error.guidance("Group by fewer or smaller fields, or ask for fewer metrics.").under("aggregate")
    })
}
