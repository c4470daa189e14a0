//! Picks the rows of one page, in the order of the scan or sorted.

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::held::List;
use super::index::IndexScan;
use super::path::Subject;
use super::request::Query;
use super::scan::{Collector, Ending, Place, Scanner};
use super::top::{Floor, Order, Top, write_field};
use crate::error::{Error, Result};
use crate::graph::Row;
use crate::json::Json;
use crate::limits;
use crate::store::Value;

/// Where a page begins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Start {
    pub place: Option<Place>,
    pub floor: Option<Floor>,
}

/// A row with its index entry, or, in a sorted page, its sort key.
pub type Picked<'s> = (Value<'s>, Row<'s>);

pub struct Page<'s> {
    pub rows: Vec<Picked<'s>>,
    pub next: Option<Start>,
    /// The scan budget ended it.
    pub partial: bool,
}

impl<'s> Scanner<'_, 's> {
    pub fn page(&self, query: &Query<'_>, start: Start) -> Result<Page<'s>> {
        // A selection can make large rows small.
        let most_bytes = match query.selection {
            Some(_) => self.context.settings.memory_bytes,
            None => self.context.settings.memory_bytes.min(2 * limits::PAGE_BYTES),
        };
        if query.order.is_empty() {
            self.first_rows(query, start, most_bytes)
        } else {
            self.least_rows(query, start, most_bytes)
        }
    }

    /// The start of a page whose first row is this one.
    pub fn start_at(&self, query: &Query<'_>, (key, row): &Picked<'s>) -> Result<Start> {
        if query.order.is_empty() && query.search.is_none() {
            return Ok(Start { place: Some(Place::of(row, key)), floor: None });
        }
        let body = row.body()?;
        let place = self.ordered_index().map(|index| Place::before(index.tie_group(body)));
        Ok(Start { place, floor: Some(Floor::new(key)) })
    }

    fn ordered_index(&self) -> Option<&IndexScan> {
        self.plan.index().filter(|index| index.is_ordered())
    }

    fn first_rows(&self, query: &Query<'_>, start: Start, bytes_left: usize) -> Result<Page<'s>> {
        let mut first = First { rows: Vec::new(), next: None, limit: query.paging.limit, bytes_left };
        let (place, partial) =
            match self.scan(start.place.as_ref(), self.context.settings.scan_budget, &mut first)? {
                Ending::Exhausted | Ending::Stopped => (first.next, false),
                Ending::Satisfied(place) => (Some(place), false),
                Ending::BudgetSpent(place) => (Some(place), true),
            };
        Ok(Page {
            rows: first.rows,
            next: place.map(|place| Start { place: Some(place), floor: None }),
            partial,
        })
    }

    /// The first rows from `start` on: `most` of them, or as many as can be sorted in memory.
    pub fn list(&self, order: &[Order], start: Start, most: usize) -> Result<List> {
        let room = (most, self.context.settings.memory_bytes);
        let (rows, next) =
            self.least(order, start, room, |row| (row.head.slot, List::SORTING_BYTES))?.finish();
        let mut list = List::new(next.is_none());
        rows.into_iter().chain(next).for_each(|(_, slot)| list.push([slot]));
        Ok(list)
    }

    /// `item` gives what is kept of a row, and its size in bytes.
    fn least<T>(
        &self,
        order: &[Order],
        start: Start,
        (limit, most_bytes): (usize, usize),
        item: impl Fn(Row<'s>) -> (T, usize),
    ) -> Result<Top<T>> {
        let mut key = Vec::new();
        let find_floor = |floor: Floor| {
            floor.into_key(|each| {
                self.scan_all(&mut |row| write_key(&mut key, order, row).map(|()| each(&key)))
            })
        };
        let floor = start.floor.map(find_floor).transpose()?.unwrap_or_default();
        let mut least = Least {
            context: self.context,
            top: Top::new(floor, limit, most_bytes),
            item,
            order,
            key,
            index: self.ordered_index(),
            missing: limit + 1,
            last_group: Vec::new(),
        };
        self.scan(start.place.as_ref(), u64::MAX, &mut least)?;
        Ok(least.top)
    }

    fn least_rows(&self, query: &Query<'_>, start: Start, most_bytes: usize) -> Result<Page<'s>> {
        let sized = |row: Row<'s>| {
            let bytes = row.size_bytes();
            (row, bytes)
        };
        let (rows, next) = self.least(&query.order, start, (query.paging.limit, most_bytes), sized)?.finish();
        Ok(Page {
            rows: rows.into_iter().map(|(key, row)| (key.into(), row)).collect(),
            next: next.map(|(key, row)| self.start_at(query, &(key.into(), row))).transpose()?,
            partial: false,
        })
    }
}

struct First<'s> {
    rows: Vec<Picked<'s>>,
    next: Option<Place>,
    limit: usize,
    bytes_left: usize,
}

impl<'s> Collector<'s> for First<'s> {
    fn wanted(&self, _: &[u8]) -> usize {
        if self.bytes_left == 0 && !self.rows.is_empty() { 0 } else { self.limit - self.rows.len() }
    }

    fn collect(&mut self, row: Row<'s>, entry: &Value<'s>) -> Result<bool> {
        if self.wanted(entry) == 0 {
            self.next = Some(Place::of(&row, entry));
            return Ok(false);
        }
        self.bytes_left = self.bytes_left.saturating_sub(row.size_bytes());
        self.rows.push((entry.clone(), row));
        Ok(true)
    }
}

/// Sorts whatever it is given. An index that gives the order only lets it stop early: at the end of
/// the group of ties in which the page became full.
struct Least<'a, 's, T, F> {
    context: &'a Context<'s>,
    top: Top<T>,
    item: F,
    order: &'a [Order],
    key: Vec<u8>,
    index: Option<&'a IndexScan>,
    /// How many more rows the index must give, in order, to fill the page.
    missing: usize,
    last_group: Vec<u8>,
}

impl<'s, T, F: Fn(Row<'s>) -> (T, usize)> Collector<'s> for Least<'_, 's, T, F> {
    fn wanted(&self, next: &[u8]) -> usize {
        match self.index {
            None => usize::MAX,
            Some(_) if self.missing == 0 => usize::from(next.starts_with(&self.last_group)),
            Some(_) => self.missing,
        }
    }

    fn collect(&mut self, row: Row<'s>, entry: &Value<'s>) -> Result<bool> {
        if self.wanted(entry) == 0 {
            return Ok(false);
        }
        if self.order.len() > 1 {
            self.context.spend_passes(row.body()?, || self.order.len())?;
        }
        write_key(&mut self.key, self.order, &row)?;
        if let Some(index) = self.index.filter(|index| !index.is_overflow(entry))
            && self.missing > 0
            && !self.top.is_below_floor(&self.key)
        {
            self.missing -= 1;
            if self.missing == 0 {
                self.last_group = index.tie_group(row.body()?);
            }
        }
        self.top.offer(&self.key, || (self.item)(row));
        Ok(true)
    }
}

fn write_key(key: &mut Vec<u8>, order: &[Order], row: &Row<'_>) -> Result<()> {
    let subject = Subject::Properties(row.body()?);
    key.clear();
    let mut size_bytes = 0;
    for order in order {
        let value = order.path.value(subject);
        size_bytes += value.len();
        Error::check_limit("the size in bytes of a row's values to sort by", size_bytes, limits::PAGE_BYTES)
            .map_err(|error| {
                error.guidance("Sort by fields that do not hold one another.").under("orderBy")
            })?;
        write_field(key, Json(&value), order.descending);
    }
    key.extend_from_slice(row.head.id().as_bytes());
    crate::graph::codec::put_i64(key, row.span.start.0);
    Ok(())
}
