//! What a publication does to the record that a relationship starts from, since a link changes when its row does.

use std::rc::Rc;

use foldhash::HashMap;

use super::before::Before;
use crate::error::Result;
use crate::graph::stack::{self, Statement};
use crate::graph::{Canvas, Commit, Handle, Origin, Version};
use crate::ingest::release::{Kind, Release};
use crate::time::{SourceTime, Span, ValidTime};

/// Empty for a record, and where no extract, history or row's own source time is concerned.
#[derive(Default)]
pub struct StartRecord {
    /// The source has written it.
    pub is_own: bool,
    /// This publication has, beneath a later release.
    pub is_revised: bool,
    /// From when this extract changes it.
    pub changed_at: Option<ValidTime>,
    /// The same for the later extracts, by date, as this publication leaves them.
    later_changes: HashMap<SourceTime, ValidTime>,
    /// For [`links`](super::links): the source's statements about it by date, those of this publication included.
    pub statements: Vec<Version>,
    /// The same, where a history may have taken the place of a row with no start.
    beneath_history: Vec<Version>,
}

/// Those that one step has read. A record may have many links, and a long history.
#[derive(Default)]
pub struct StartRecords {
    by_handle: HashMap<Handle, Rc<StartRecord>>,
    empty: Rc<StartRecord>,
}

impl StartRecords {
    /// Ask only once the step has written all that it will of the record.
    pub fn of(
        &mut self,
        commit: &mut Commit<'_>,
        handle: Handle,
        before: &Before,
    ) -> Result<Rc<StartRecord>> {
        let placing = &before.placing;
        let is_needed = |_: &_| {
            placing.terms.kind == Kind::Extract
                || placing.has_dated_links
                || placing.has_later_extract()
                || placing.has_history() && (commit.entity(handle).head.is_some() || !placing.is_newest())
        };
        let Some([from, _]) = commit.entity(handle).ends.filter(is_needed) else {
            return Ok(self.empty.clone());
        };
        let record = match commit.find(from.id) {
            Some(record) => Some(record),
            None => commit.load_slots(&[from.slot])?.pop(),
        };
        let Some(record) = record else { return Ok(self.empty.clone()) };
        if let Some(known) = self.by_handle.get(&record) {
            return Ok(known.clone());
        }
        let read = Rc::new(StartRecord::read(commit, record, before)?);
        self.by_handle.insert(record, read.clone());
        Ok(read)
    }
}

impl StartRecord {
    fn read(commit: &Commit<'_>, record: Handle, before: &Before) -> Result<Self> {
        let (placing, origin) = (&before.placing, Origin::Source(before.source));
        // An earlier step of the stage had another "now".
        let as_of_now = |one: Version| {
            let start = if one.starts_at_commit() { commit.now() } else { one.span.start };
            Some(Version { tx: commit.tx(), span: Span::new(start, one.span.end).ok()?, ..one })
        };
        let added = Vec::from_iter(commit.unpublished(record)?.into_iter().filter_map(as_of_now));
        let rows = added
            .iter()
            .filter(|one| one.origin == origin && !one.marks.is_restatement && !one.marks.is_echo);
        let changed_at = rows.map(|row| row.span.start).min();

        let has_later_extract = placing.has_later_extract();
        let (mut later_changes, mut statements) = (HashMap::default(), Vec::new());
        if has_later_extract || placing.has_dated_links || placing.has_history() {
            for Statement { version, .. } in
                stack::standing(added.iter().rev().chain(&commit.published(record)?))
            {
                if has_later_extract && version.origin == origin {
                    let start = later_changes.entry(version.recorded_at()).or_insert(version.span.start);
                    *start = version.span.start.min(*start);
                }
                if version.origin.source() == Some(before.source) {
                    statements.push(version);
                }
            }
        }
        statements.sort_by_key(Version::recorded_at);
        Ok(Self {
            is_own: !added.is_empty() || before.known.contains(commit.entity(record).slot.0),
            is_revised: !added.is_empty() && (has_later_extract || placing.has_dated_links),
            changed_at: changed_at.filter(|_| placing.terms.kind == Kind::Extract),
            later_changes,
            beneath_history: if placing.has_history() { statements.clone() } else { Vec::new() },
            statements: if placing.has_dated_links { statements } else { Vec::new() },
        })
    }

    /// Its statements with this date.
    pub fn on(&self, date: SourceTime) -> &[Version] {
        let from_then = &self.statements[self.statements.partition_point(|one| one.recorded_at() < date)..];
        &from_then[..from_then.partition_point(|one| one.recorded_at() == date)]
    }

    /// Where, at this date, it is what a row with no start said. A history spares its links only there.
    pub fn undated_at(&self, date: SourceTime) -> Canvas<()> {
        let mut undated = Canvas::default();
        if self.beneath_history.is_empty() {
            undated.paint(Span::ALL, ());
        }
        for one in self.beneath_history.iter().take_while(|one| one.recorded_at() <= date) {
            match one.marks.is_undated && matches!(one.origin, Origin::Source(_)) {
                true => undated.paint(one.span, ()),
                false => undated.erase(one.span),
            }
        }
        undated
    }

    pub fn changed_in(&self, release: &Release) -> Option<ValidTime> {
        self.later_changes.get(&release.date()).copied()
    }
}
