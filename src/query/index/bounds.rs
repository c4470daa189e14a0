//! Turns a query's filter and order into the key ranges to read from one index: exact values for its leading fields,
//! then a range or an order on the next.

use std::cmp::Ordering;
use std::ops::Range;

use super::{Component, Index, OVERFLOW, combine};
use crate::graph::Body;
use crate::graph::codec::Key;
use crate::json::{Json, Kind, rank};
use crate::query::filter::{Comparison, Filter, Test};
use crate::query::path::Path;
use crate::query::top::Order;
use crate::store::{Scan, prefix_end};

/// Beyond this many combinations of listed values, later fields are left to the filter.
const MOST_COMBINED_POINTS: usize = 1_024;

pub struct IndexScan {
    pub index: Index,
    /// For each leading field, the components that it may have, in order.
    points: Vec<Vec<Component>>,
    /// The same for the next field, as ranges. `None` if any will do.
    ranges: Option<Vec<Range<Component>>>,
    /// How many of the fields after `points` are the first of the query's order.
    ordering_fields: usize,
    reverse: bool,
}

impl IndexScan {
    /// `None` if the index helps with neither the filter nor the order.
    pub fn new(index: Index, filter: &Filter, order: &[Order]) -> Option<Self> {
        let mut points = Vec::<Vec<Component>>::new();
        for path in &index.paths {
            let combined: usize = points.iter().map(Vec::len).product();
            match listed_values(&index, path, filter) {
                Some(field)
                    if points.is_empty()
                        || field.len() == 1
                        || combined * field.len() <= MOST_COMBINED_POINTS =>
                {
                    points.push(field)
                }
                _ => break,
            }
        }
        let reverse = order.first().is_some_and(|first| first.descending);
        let rest = &index.paths[points.len()..];
        let ordering_fields = match points.iter().all(|field| field.len() == 1) {
            true => rest
                .iter()
                .zip(order)
                .take_while(|(path, order)| **path == order.path && order.descending == reverse)
                .count(),
            false => 0,
        };
        let ranges = rest.first().and_then(|path| compared_values(&index, path, filter, ordering_fields > 0));
        let scan = Self { points, ranges, ordering_fields, reverse: reverse && ordering_fields > 0, index };
        (scan.narrowness() > 0 || scan.is_ordered()).then_some(scan)
    }

    /// A guess at how much the filter narrows the scan; zero for not at all.
    pub fn narrowness(&self) -> usize {
        2 * self.points.len() + usize::from(self.ranges.is_some())
    }

    pub fn is_ordered(&self) -> bool {
        self.ordering_fields > 0
    }

    /// The scans to make, from `resume` on: an entry's key, or in an ordered scan a tie group.
    pub fn scans(&self, resume: Option<&[u8]>) -> Vec<Scan> {
        let mut scans = Vec::new();
        for prefix in combine(&self.index.prefix, &self.points) {
            let within = |range: &Range<Component>| {
                Scan::range(prefix.clone().bytes(&range.start), prefix.clone().bytes(&range.end))
            };
            match &self.ranges {
                Some(ranges) => scans.extend(ranges.iter().map(within)),
                None if self.points.is_empty() => scans.push(within(&(vec![OVERFLOW + 1]..vec![u8::MAX]))),
                None => scans.push(Scan::prefix(&prefix)),
            }
        }
        let overflow = (self.index.paths.len() > 1).then(|| Scan::prefix(self.overflow_prefix()));
        let (always, resumable) = if self.is_ordered() { (overflow, None) } else { (None, overflow) };
        let mut scans: Vec<_> = resumable.into_iter().chain(scans).collect();
        for scan in &mut scans {
            scan.reverse = self.reverse;
            match resume {
                Some(resume) if self.reverse => scan.end = scan.end.clone().min(prefix_end(resume)),
                Some(resume) if resume > &scan.start[..] => scan.start = resume.to_vec(),
                _ => {}
            }
        }
        scans.retain(|scan| scan.start < scan.end);
        if self.reverse {
            scans.reverse();
        }
        always.into_iter().chain(scans).collect()
    }

    fn overflow_prefix(&self) -> Key {
        self.index.prefix.clone().u8(OVERFLOW)
    }

    /// Overflow entries come first, in no useful order.
    pub fn is_overflow(&self, key: &[u8]) -> bool {
        key.get(self.index.prefix.len()) == Some(&OVERFLOW)
    }

    /// A record can have many entries in the scan, through arrays and past versions. Its version is
    /// returned at one of them only: the one with the least component allowed in each field.
    pub fn is_designated(&self, key: &[u8], body: Body<'_>) -> bool {
        if matches!((&self.points[..], self.index.paths.len()), ([only], 1) if only.len() == 1) {
            return true;
        }
        let Some(fields) = self.index.fields(body) else { return self.is_overflow(key) };
        let mut rest = &key[self.index.prefix.len()..];
        fields.iter().enumerate().all(|(position, components)| {
            let designated = match position.checked_sub(self.points.len()) {
                None => {
                    components.iter().find(|component| self.points[position].binary_search(component).is_ok())
                }
                Some(beyond) if beyond < self.ordering_fields && components.len() > 1 => {
                    components.iter().find(|component| **component == [rank(Kind::Array)])
                }
                Some(0) => components.iter().find(|component| {
                    self.ranges
                        .as_ref()
                        .is_none_or(|ranges| ranges.iter().any(|range| range.contains(*component)))
                }),
                Some(_) => components.first(),
            };
            designated
                .and_then(|component| rest.strip_prefix(&component[..]))
                .map(|after| rest = after)
                .is_some()
        })
    }

    /// The start of the keys that the index cannot order against this version's.
    pub fn tie_group(&self, body: Body<'_>) -> Vec<u8> {
        let mut group = self.index.prefix.to_vec();
        self.points.iter().flatten().for_each(|component| group.extend_from_slice(component));
        for path in &self.index.paths[self.points.len()..][..self.ordering_fields] {
            let component = self.index.whole_component(path, body);
            group.extend(component.iter().take(self.index.kept_bytes()));
            if component.len() > self.index.kept_bytes() || component == [rank(Kind::Array)] {
                break;
            }
        }
        group
    }
}

/// The shortest list of values that the filter requires of `path`.
fn listed_values(index: &Index, path: &Path, filter: &Filter) -> Option<Vec<Component>> {
    let mut shortest = None::<&Vec<Vec<u8>>>;
    each_test(path, filter, &mut |test, _| match test {
        Test::OneOf(operands) if shortest.is_none_or(|shortest| operands.len() < shortest.len()) => {
            shortest = Some(operands)
        }
        _ => {}
    });
    let mut components: Vec<_> = shortest?.iter().map(|operand| index.component(Json(operand))).collect();
    components.sort_unstable();
    components.dedup();
    Some(components)
}

/// The ranges that the filter's comparisons leave for `path`.
fn compared_values(
    index: &Index,
    path: &Path,
    filter: &Filter,
    is_ordering: bool,
) -> Option<Vec<Range<Component>>> {
    let (mut common, mut tests) = (None::<Range<Component>>, Vec::new());
    each_test(path, filter, &mut |test, whole_test| {
        let Test::Compares(comparison) = test else { return };
        let Some(range) = range_of(index, comparison) else { return };
        common = Some(match common.take() {
            Some(common) => common.start.max(range.start)..common.end.min(range.end),
            None => range,
        });
        tests.push(std::ptr::from_ref(whole_test));
    });
    // Separate tests can be met by separate elements of an array, none of them in the common range.
    // And an array sorts as a whole. In both cases the arrays' own entries are read too.
    tests.dedup();
    let arrays =
        (tests.len() > 1 || is_ordering).then(|| vec![rank(Kind::Array)]..vec![rank(Kind::Array) + 1]);
    Some(std::iter::once(common?).chain(arrays).collect())
}

fn range_of(index: &Index, Comparison { operand, side, or_equal }: &Comparison) -> Option<Range<Component>> {
    let kind = Some(Json(operand).kind()).filter(|kind| matches!(kind, Kind::Number | Kind::String))?;
    let mut component = index.component(Json(operand));
    // Values that agree in the bytes kept lie in no order, so all of them are read.
    let includes_equal = *or_equal || component.len() > index.kept_bytes();
    component.truncate(index.kept_bytes());
    let bound =
        if includes_equal == (*side == Ordering::Greater) { component } else { prefix_end(&component) };
    Some(if *side == Ordering::Greater { bound..vec![rank(kind) + 1] } else { vec![rank(kind)]..bound })
}

/// Gives the required tests on `path`, each with the outermost test that it is part of.
fn each_test<'f>(path: &Path, filter: &'f Filter, each: &mut impl FnMut(&'f Test, &'f Test)) {
    filter.each_required(&mut |tested, test| match test {
        _ if tested != path => {}
        Test::HasElement(element) => element.each_required(&mut |_, inner| each(inner, test)),
        _ => each(test, test),
    });
}
