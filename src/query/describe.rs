//! Answers DescribeLabels, by reading all that is visible.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use telha_contracts::v1::{DescribeLabelsResponse, FieldDescription, LabelDescription};

use super::context::Context;
use super::filter::Filter;
use super::moment::{Moment, TIME_KEYS, Times};
use super::plan::Plan;
use super::request::Criteria;
use super::scan::Scanner;
use super::syntax::Object;
use crate::error::Result;
use crate::graph::{self, State};
use crate::json::{Json, Kind};
use crate::limits;

const FIELD_OVERHEAD_BYTES: usize = 64;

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

pub fn describe(context: &Context<'_>, coordinate_json: &[u8]) -> Result<DescribeLabelsResponse> {
    let text = if coordinate_json.is_empty() { b"{}" } else { coordinate_json };
    let times = super::with_request(text, |json| Times::read(&Object::read(json, TIME_KEYS)?, None))?;
    let moment = times.resolve(State::read(context.reader.snapshot)?.last_tx, context.now_micros, None);
    let mut bytes_left = limits::PAGE_BYTES / 2;
    Ok(DescribeLabelsResponse {
        labels: describe_kind(context, graph::Kind::Record, moment, &mut bytes_left)?,
        relationship_types: describe_kind(context, graph::Kind::Relationship, moment, &mut bytes_left)?,
        coordinate_json: moment.to_json(),
    })
}

/// `bytes_left` is the room for fields in the response.
fn describe_kind(
    context: &Context<'_>,
    kind: graph::Kind,
    moment: Moment,
    bytes_left: &mut usize,
) -> Result<Vec<LabelDescription>> {
    let mut summaries = BTreeMap::<String, Summary>::new();
    let criteria = Criteria { kind, labels: None, filter: Filter::default() };
    let mut path = Vec::new();
    Scanner { context, plan: &Plan::Labels(None), criteria: &criteria, ends: [None; 2], moment }.scan_all(
        &mut |row| {
            let body = row.body()?;
            for name in body.label_names() {
                let summary = match summaries.get_mut(name) {
                    Some(summary) => summary,
                    None => summaries.entry(name.to_owned()).or_default(),
                };
                summary.count += 1;
                summary.note_members(&mut path, body.json(), bytes_left);
            }
            Ok(())
        },
    )?;
    Ok(summaries.into_iter().map(|(name, summary)| summary.finish(name)).collect())
}

impl Summary {
    fn note_members(&mut self, path: &mut Vec<u8>, object: Json<'_>, bytes_left: &mut usize) {
        let parent_length = path.len();
        for (key, value) in object.members() {
            path.extend_from_slice(&key.as_utf8().unwrap_or_default());
            if self.note(path, value.kind(), bytes_left) {
                path.push(b'.');
                std::iter::once(value)
                    .chain(value.elements())
                    .for_each(|inner| self.note_members(path, inner, bytes_left));
            }
            path.truncate(parent_length);
        }
    }

    /// False if there is no room for the field.
    fn note(&mut self, path: &[u8], kind: Kind, bytes_left: &mut usize) -> bool {
        let is_full = self.fields.len() == limits::FIELDS_DESCRIBED_PER_LABEL;
        let field =
            match (self.fields.get_mut(path), bytes_left.checked_sub(path.len() + FIELD_OVERHEAD_BYTES)) {
                (Some(field), _) => field,
                (None, Some(left)) if !is_full && path.len() <= limits::PATH_BYTES => {
                    *bytes_left = left;
                    self.fields.entry(path.to_vec()).or_default()
                }
                (None, _) => {
                    self.fields_truncated = true;
                    return false;
                }
            };
        field.kinds.insert(kind);
        field.count += u64::from(std::mem::replace(&mut field.last_row, self.count) != self.count);
        true
    }

    fn finish(self, name: String) -> LabelDescription {
        let describe = |(path, field): (Vec<u8>, Field)| FieldDescription {
            path: String::from_utf8_lossy(&path).into_owned(),
            types: field.kinds.iter().map(|kind| kind.name().to_owned()).collect(),
            count: field.count,
        };
        let mut fields: Vec<_> = self.fields.into_iter().map(describe).collect();
        fields.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        LabelDescription { name, count: self.count, fields, fields_truncated: self.fields_truncated }
    }
}
