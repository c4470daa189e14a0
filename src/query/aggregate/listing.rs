//! Lists the rows of each group, so that a later page reads only its own.

use foldhash::HashMap;

use super::Aggregate;
use crate::error::Result;
use crate::json::{Json, write_sort_key};
use crate::query::held::List;
use crate::query::moment::When;
use crate::query::path::Subject;
use crate::query::request::Order;
use crate::query::scan::Scanner;
use crate::query::top::Floor;

impl Aggregate {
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
        let top = self.top(scanner, order, floor, (most, most_bytes), |columns| {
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
