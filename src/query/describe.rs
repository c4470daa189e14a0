//! Answers DescribeLabels: each label's count, and the paths and types of its properties. No schema is stored for
//! that, so it reads every visible row.

use std::collections::BTreeSet;

use foldhash::HashMap;
use sha2::Digest;
use telha_contracts::v1::{
    DescribeLabelsRequest, DescribeLabelsResponse, FieldDescription, LabelDescription,
};

use super::context::Context;
use super::criteria::Criteria;
use super::filter::Filter;
use super::moment::{Moment, Pinned, TIME_KEYS, Times};
use super::path::write_step;
use super::plan::Plan;
use super::render::{Room, listed_bytes};
use super::scan::Scanner;
use super::syntax::Object;
use crate::error::{Error, Result};
use crate::graph::{self, Label, LabelId, State};
use crate::json::{Json, Kind};
use crate::{limits, paging};

const KINDS: [graph::Kind; 2] = [graph::Kind::Record, graph::Kind::Relationship];

/// Joins the names of a field, since they may have dots in them. UTF-8 never uses it.
const BETWEEN_NAMES: u8 = 0xFF;

/// The times, and where the next page starts: a position in [`KINDS`], and a name.
type Resumption = (Pinned, (usize, String));

#[derive(Default)]
struct Summary {
    count: u64,
    fields: HashMap<Vec<u8>, Field>,
    fields_truncated: bool,
}

#[derive(Default)]
struct Field {
    kinds: BTreeSet<Kind>,
    count: u64,
    /// The row that was last counted, since an array of objects can show a path many times.
    last_row: u64,
}

pub fn describe(context: &Context<'_>, request: &DescribeLabelsRequest) -> Result<DescribeLabelsResponse> {
    Error::check_limit("limit", request.limit as usize, limits::PAGE_ROWS)?;
    let limit = if request.limit == 0 { limits::DEFAULT_PAGE_ROWS } else { request.limit as usize };
    let text = if request.coordinate_json.is_empty() { b"{}" } else { &request.coordinate_json[..] };
    let (times, subject) = super::with_request(text, |json| {
        let subject = paging::subject(context.space).chain_update("labels").chain_update(json.0);
        Ok((Times::read(&Object::of(json, TIME_KEYS)?, None)?, subject))
    })?;
    let given = request.cursor.as_deref().filter(|given| !given.is_empty());
    let (pinned, start) =
        given.map(|given| paging::open::<Resumption>(subject.clone(), given)).transpose()?.unzip();
    let state = State::read(context.reader.snapshot)?;
    let (moment, start) = (times.resolve(context, &state, pinned)?, start.unwrap_or_default());

    let (mut lists, mut room, mut next_cursor) = ([Vec::new(), Vec::new()], Room::page(), None);
    'kinds: for (position, kind) in KINDS.into_iter().enumerate().skip(start.0) {
        let first = if position == start.0 { &start.1[..] } else { "" };
        for label in Label::list_from(context.reader.snapshot, kind, first) {
            let (name, label) = label?;
            let is_full = lists[0].len() + lists[1].len() == limit;
            match (!is_full).then(|| describe_label(context, kind, &name, label.id, moment)).transpose()? {
                Some(description) if description.count == 0 => {}
                Some(description) if room.take(listed_bytes(&description)) => {
                    lists[position].push(description)
                }
                _ => {
                    next_cursor = Some(paging::seal(subject, &(moment.pin(), (position, name)))?);
                    break 'kinds;
                }
            }
        }
    }
    let [labels, relationship_types] = lists;
    Ok(DescribeLabelsResponse { labels, relationship_types, coordinate_json: moment.to_json(), next_cursor })
}

fn describe_label(
    context: &Context<'_>,
    kind: graph::Kind,
    name: &str,
    id: LabelId,
    moment: Moment,
) -> Result<LabelDescription> {
    context.spend(1)?;
    let criteria = Criteria { kind, labels: Some(vec![name.to_owned()]), filter: Filter::default() };
    let (plan, mut summary, mut path) = (Plan::Labels(Some(vec![id])), Summary::default(), Vec::new());
    Scanner { context, plan: &plan, criteria: &criteria, ends: [None; 2], moment }.scan_all(&mut |row| {
        summary.count += 1;
        summary.note_members(&mut path, row.body()?.json());
        Ok(())
    })?;
    Ok(summary.finish(name.to_owned()))
}

impl Summary {
    fn note_members(&mut self, path: &mut Vec<u8>, object: Json<'_>) {
        let parent_length = path.len();
        for (key, value) in object.members() {
            path.extend_from_slice(&key.as_utf8().unwrap_or_default());
            if self.note(path, value.kind()) {
                path.push(BETWEEN_NAMES);
                std::iter::once(value)
                    .chain(value.elements())
                    .for_each(|inner| self.note_members(path, inner));
            }
            path.truncate(parent_length);
        }
    }

    /// False if there is no room for the field.
    fn note(&mut self, path: &[u8], kind: Kind) -> bool {
        let is_full = self.fields.len() == limits::FIELDS_DESCRIBED_PER_LABEL;
        let field = match self.fields.get_mut(path) {
            Some(field) => field,
            None if !is_full && path.len() <= limits::PATH_BYTES => {
                self.fields.entry(path.to_vec()).or_default()
            }
            None => {
                self.fields_truncated = true;
                return false;
            }
        };
        field.kinds.insert(kind);
        field.count += u64::from(std::mem::replace(&mut field.last_row, self.count) != self.count);
        true
    }

    fn finish(self, name: String) -> LabelDescription {
        let mut fields_by_path = HashMap::<String, usize>::default();
        self.fields.keys().for_each(|names| *fields_by_path.entry(path_of(names, false)).or_default() += 1);
        let describe = |(names, field): (Vec<u8>, Field)| FieldDescription {
            path: path_of(&names, fields_by_path[&path_of(&names, false)] > 1),
            types: field.kinds.iter().map(|kind| kind.name().to_owned()).collect(),
            count: field.count,
        };
        let mut fields: Vec<_> = self.fields.into_iter().map(describe).collect();
        fields.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        LabelDescription { name, count: self.count, fields, fields_truncated: self.fields_truncated }
    }
}

fn path_of(names: &[u8], is_tied: bool) -> String {
    let (mut path, mut names) = (String::new(), names.split(|byte| *byte == BETWEEN_NAMES).peekable());
    while let Some(name) = names.next() {
        write_step(&mut path, &String::from_utf8_lossy(name), is_tied, names.peek().is_some());
    }
    path
}
