//! Chooses where a query's candidate rows come from: its ids, a walk, one record's relationships, an index, or a scan
//! of its labels. The filter is still tested on each, so the choice never changes which rows match.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::context::Context;
use super::cursor::lapsed;
use super::index::{Definition, Index, IndexScan};
use super::moment::Moment;
use super::request::Query;
use super::walk;
use crate::error::Result;
use crate::graph::adjacency::Direction;
use crate::graph::{Kind, Label, LabelId, Opening, Slot};

/// How many entries of an index are counted to tell whether it narrows a query well.
const PROBE_ENTRIES: usize = 512;

/// A part is worth a thread only if it takes some milliseconds.
const LEAST_SLOTS_PER_PART: u64 = 16_384;
const MOST_PARTS_PER_LABEL: u64 = 256;

pub enum Plan {
    /// In order.
    Ids(Vec<Slot>),
    Reached(Arc<RoaringTreemap>),
    /// The relationships of one record.
    Adjacent {
        record: Slot,
        direction: Direction,
        types: Option<Vec<LabelId>>,
    },
    /// `None` for everything of the query's kind.
    Labels(Option<Vec<LabelId>>),
    /// One of the [`parts`](Self::parts) of a scan by label.
    Part(Vec<LabelId>, Range<Slot>),
    Index(Box<IndexScan>),
}

/// What an earlier page used. Later ones must use the same, as the order depends on it.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Choice {
    index_id: Option<u64>,
}

impl Plan {
    /// `opening` holds the query's labels, and its ids or else its ends.
    pub fn choose(
        context: &Context<'_>,
        query: &Query<'_>,
        opening: Opening,
        moment: Moment,
        earlier: Option<Choice>,
    ) -> Result<Self> {
        let mut slots: Vec<_> = opening.slots.into_iter().flatten().collect();
        if let Some(reach) = &query.reach {
            let mut reached = walk::reach(context, reach, moment)?;
            if query.ids.is_some() {
                reached &= slots.iter().map(|slot| slot.0).collect::<RoaringTreemap>();
            }
            return Ok(Self::Reached(Arc::new(reached)));
        }
        if query.ids.is_some() {
            slots.retain(|slot| slot.kind() == query.criteria.kind);
            slots.sort_unstable();
            slots.dedup();
            return Ok(Self::Ids(slots));
        }
        let labels: Vec<_> = opening.labels.into_iter().flatten().collect();
        let label_ids =
            || query.criteria.labels.as_ref().map(|_| labels.iter().map(|label| label.id).collect());
        if let Some(end) = query.ends.iter().position(Option::is_some) {
            let direction = [Direction::Out, Direction::In][end];
            return Ok(slots.first().map_or(Self::Ids(Vec::new()), |record| Self::Adjacent {
                record: *record,
                direction,
                types: label_ids(),
            }));
        }
        let index = match (&labels[..], earlier) {
            (_, Some(Choice { index_id: None })) => None,
            ([label], None) if query.criteria.label_names().count() == 1 => {
                best(context, usable(query, label)?)?
            }
            (_, None) => None,
            (_, Some(Choice { index_id })) => {
                let usable = labels.first().map_or(Ok(Vec::new()), |label| usable(query, label))?;
                let same = usable.into_iter().find(|scan| Some(scan.index.definition.id) == index_id);
                Some(same.ok_or_else(|| lapsed("the index that it was reading has been dropped"))?)
            }
        };
        Ok(index.map_or_else(|| Self::Labels(label_ids()), |scan| Self::Index(Box::new(scan))))
    }

    /// Plans that together have this one's candidates, each once. None if it cannot be split.
    pub fn parts(&self, context: &Context<'_>, kind: Kind) -> Result<Vec<Self>> {
        let (Self::Labels(Some(labels)), true) = (self, context.may_spread()) else { return Ok(Vec::new()) };
        let mut cuts = vec![Slot(0), Slot(u64::MAX)];
        for label in labels {
            if let Some([Slot(first), Slot(last)]) = context.reader.slots_in_use(kind, label.slots())? {
                let slots = ((last - first) / MOST_PARTS_PER_LABEL).max(LEAST_SLOTS_PER_PART);
                cuts.extend((first + slots..last).step_by(slots as usize).map(Slot));
            }
        }
        cuts.sort_unstable();
        Ok(cuts.array_windows().map(|[start, end]| Self::Part(labels.clone(), *start..*end)).collect())
    }

    /// False if `ids` or `reachableFrom` leave the record out. The criteria cover the rest of a query.
    pub fn admits(&self, slot: Slot) -> bool {
        match self {
            Self::Ids(slots) => slots.binary_search(&slot).is_ok(),
            Self::Reached(slots) => slots.contains(slot.0),
            _ => true,
        }
    }

    pub fn index(&self) -> Option<&IndexScan> {
        if let Self::Index(scan) = self { Some(scan) } else { None }
    }

    pub fn choice(&self) -> Choice {
        Choice { index_id: self.index().map(|scan| scan.index.definition.id) }
    }

    pub fn describe(&self, query: &Query<'_>) -> String {
        let mut words = match self {
            Self::Ids(_) => "lookup by id".to_owned(),
            Self::Reached(_) => "walk from ids".to_owned(),
            Self::Adjacent { .. } => "relationships of one record".to_owned(),
            Self::Labels(Some(_)) | Self::Part(..) => "scan by label".to_owned(),
            Self::Labels(None) => format!("scan of all {}s", query.criteria.kind.name()),
            Self::Index(scan) => format!(
                "index {} on ({})",
                scan.index.definition.name,
                scan.index.definition.fields.join(", ")
            ),
        };
        words.push_str(match self.index() {
            _ if query.aggregate.is_some() => ", then aggregate",
            Some(scan) if scan.is_ordered() => ", in order",
            _ if !query.order.is_empty() => ", then sort",
            _ => "",
        });
        words
    }
}

fn usable(query: &Query<'_>, label: &Label) -> Result<Vec<IndexScan>> {
    let order = if query.aggregate.is_some() { &[] } else { &query.order[..] };
    let mut usable = Vec::new();
    for definition in Definition::all_of(label)?
        .into_iter()
        .filter(|definition| definition.kind.is_value() && definition.building.is_none())
    {
        usable.extend(IndexScan::new(Index::new(definition)?, &query.criteria.filter, order));
    }
    Ok(usable)
}

/// The index with the fewest entries to read, if any has few; else one that gives the order, so that
/// the scan can stop at the end of the page; else the one that the filter pins most.
fn best(context: &Context<'_>, mut usable: Vec<IndexScan>) -> Result<Option<IndexScan>> {
    if usable.len() < 2 {
        return Ok(usable.pop());
    }
    let mut ranked = Vec::new();
    for scan in usable {
        let mut entries = 0;
        context.reader.each_entry(scan.scans(None).into_iter().take(PROBE_ENTRIES), |_, _| {
            entries += 1;
            Ok(entries < PROBE_ENTRIES)
        })?;
        context.spend(entries as u64 / 8)?;
        ranked.push(((entries, !scan.is_ordered(), std::cmp::Reverse(scan.narrowness())), scan));
    }
    Ok(ranked.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, scan)| scan))
}
