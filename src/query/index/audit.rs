//! Checks value indexes: each version has its entries, no entry lacks a version, and no hull hides an answer.

use super::{Definition, Hull, Index};
use crate::error::Result;
use crate::graph::codec::Key;
use crate::graph::{Audit, Auditor, Body, Gaps, Head, Kind, Label, Slot, Version};
use crate::time::{Span, ValidTime};

pub struct IndexAuditor {
    /// Those that are ready, with their labels.
    indexes: Vec<(String, Index)>,
    /// Of the id in hand: each entry, with the number of a version that has it.
    entries: Vec<(Key, u64)>,
    slot: Slot,
}

impl IndexAuditor {
    pub fn new(audit: &mut Audit<'_>) -> Result<Self> {
        let mut indexes = Vec::new();
        for label in Label::list(audit.reader.snapshot, Kind::Record) {
            let (name, label) = label?;
            for definition in Definition::all_of(&label)?
                .into_iter()
                .filter(|index| index.kind.is_value() && index.building.is_none())
            {
                let index = Index::new(definition)?;
                audit.own(index.prefix.clone(), "entry of a value index");
                indexes.push((name.clone(), index));
            }
        }
        Ok(Self { indexes, entries: Vec::new(), slot: Slot(0) })
    }
}

impl Auditor for IndexAuditor {
    fn version(&mut self, head: &Head<'_>, version: &Version, body: Body<'_>) -> Result<()> {
        // An id that could not be read to its end leaves entries behind.
        if std::mem::replace(&mut self.slot, head.slot) != head.slot {
            self.entries.clear();
        }
        if head.slot.kind() == Kind::Record && !version.deleted {
            for (_, index) in self.indexes.iter().filter(|(label, _)| body.has_label(label)) {
                self.entries.extend(index.keys(body, head.slot).into_iter().map(|key| (key, version.number)));
            }
        }
        Ok(())
    }

    fn finish_id(&mut self, audit: &mut Audit<'_>, versions: &[Version]) -> Result<()> {
        let mut entries = std::mem::take(&mut self.entries);
        if entries.is_empty() {
            return Ok(());
        }
        // The part of each published version that a hull must cover: from its start to where it is last seen.
        let (mut gaps, mut needs) =
            (Gaps::new(Span::ALL), vec![(ValidTime::MAX, ValidTime::MIN); versions.len()]);
        for version in versions.iter().rev().filter(|version| version.is_published()) {
            let (start, end) = &mut needs[version.number as usize];
            *start = version.span.start;
            gaps.take(version.span, |seen| *end = seen.end);
        }
        entries.sort_unstable();
        for same in entries.chunk_by(|left, right| left.0 == right.0) {
            let needs = same.iter().map(|(_, number)| needs[*number as usize]);
            let (start, end) = needs.fold((ValidTime::MAX, ValidTime::MIN), |hull, (start, end)| {
                (hull.0.min(start), hull.1.max(end))
            });
            let covers = move |stored: &[u8]| Hull::decode(stored).is_ok_and(|hull| hull.reaches(start, end));
            audit.expect(same[0].0.clone(), covers)?;
        }
        Ok(())
    }
}
