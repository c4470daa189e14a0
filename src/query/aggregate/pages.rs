//! Sorts an aggregate's groups, and picks those of one page.
//!
//! That takes a pass over all the rows. For a long answer the rows of the coming groups are therefore listed once,
//! and later pages read only their own.

use foldhash::HashMap;

use super::groups::{self, check_group_size};
use super::tally::Tally;
use super::{Aggregate, Omissions};
use crate::error::Result;
use crate::json::{Json, write_sort_key, write_string};
use crate::limits;
use crate::query::held::List;
use crate::query::moment::When;
use crate::query::path::Subject;
use crate::query::render::Room;
use crate::query::scan::Scanner;
use crate::query::top::{Floor, Order, Top, write_field};

/// A group's fields and metrics, each as canonical JSON.
type Columns = Vec<Vec<u8>>;

impl Aggregate {
    /// Offers every group to a [`Top`], as `item` makes it. Ties go by the group's fields.
    fn top<T>(
        &self,
        scanner: &Scanner<'_, '_>,
        order: &[Order],
        floor: Option<Floor>,
        (limit, most_bytes): (usize, usize),
        item: impl Fn(&Columns) -> (T, usize),
    ) -> Result<(Top<T>, Vec<Tally>)> {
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
        let floor = floor
            .map(|floor| floor.into_key(|each| each_group(&mut |key, _| each(key)).map(drop)))
            .transpose()?;
        let mut top = Top::new(floor.unwrap_or_default(), limit, most_bytes);
        let tallies = each_group(&mut |key, columns| top.offer(key, || item(&columns)))?;
        Ok((top, tallies))
    }

    /// One page of groups as a JSON list, where the next begins, and what was left out of the rows that it read.
    pub fn page(
        &self,
        scanner: &Scanner<'_, '_>,
        order: &[Order],
        limit: usize,
        floor: Option<Floor>,
    ) -> Result<(Vec<u8>, Option<Floor>, Omissions)> {
        let (top, tallies) = self.top(scanner, order, floor, (limit, 2 * limits::PAGE_BYTES), |columns| {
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
        let omissions = tallies.into_iter().enumerate().filter(|(_, tally)| !tally.is_complete()).collect();
        Ok(([&b"["[..], &objects.join(&b','), b"]"].concat(), next, omissions))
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

    /// The first groups from `floor` on: `most` of them, or as many as fit in memory.
    pub fn list(
        &self,
        scanner: &Scanner<'_, '_>,
        order: &[Order],
        most: usize,
        floor: Option<Floor>,
    ) -> Result<List> {
        // A record's other spans would bring parts of other groups into the page.
        if matches!(scanner.moment.when, When::During(_)) {
            return Ok(List::new(false));
        }
        let most_bytes = scanner.context.settings.memory_bytes;
        let (top, _) = self.top(scanner, order, floor, (most, most_bytes), |columns| {
            let mut key = Vec::new();
            columns[..self.group_by.len()].iter().for_each(|field| write_sort_key(&mut key, Json(field)));
            let bytes = key.len() + List::SORTING_BYTES;
            (key, bytes)
        })?;
        let (groups, next) = top.finish();
        let has_every_group = next.is_none();
        let ranks: HashMap<_, _> = groups.into_iter().chain(next).map(|(_, key)| key).zip(0..).collect();

        let (mut rows, mut kept_groups, mut key) = (Vec::new(), ranks.len(), Vec::new());
        scanner.scan_all(&mut |row| {
            let subject = Subject::Properties(row.body()?);
            key.clear();
            self.group_by.iter().for_each(|path| write_sort_key(&mut key, Json(&path.value(subject))));
            rows.extend(
                ranks.get(&key).filter(|rank| **rank < kept_groups).map(|rank| (*rank, row.head.slot)),
            );
            while rows.len() * List::SORTING_BYTES > most_bytes {
                kept_groups /= 2;
                rows.retain(|(rank, _)| *rank < kept_groups);
            }
            Ok(())
        })?;
        rows.sort_unstable();
        let mut list = List::new(has_every_group && kept_groups == ranks.len());
        for group in rows.chunk_by(|left, right| left.0 == right.0) {
            list.push(group.iter().map(|(_, slot)| *slot));
        }
        Ok(list)
    }
}
