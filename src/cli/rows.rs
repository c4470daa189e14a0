//! A query's rows as a table with a column for each property. A long answer is printed as several
//! tables, so that memory stays bounded.

use std::collections::BTreeSet;

use serde_json::Value;

use super::input::Object;
use super::output::{Table, note, plain, shortened};
use super::version::{Version, span_cells};
use crate::error::Result;

const TABLE_ROWS: usize = 10_000;
const PROPERTY_COLUMNS: usize = 16;
const CELL_CHARACTERS: usize = 40;
const BEFORE_PROPERTIES: [&str; 6] = ["id", "score", "labels", "type", "from", "to"];
const AFTER_PROPERTIES: [&str; 2] = ["valid from", "until"];

pub struct Rows {
    /// The properties that the query names, which come first and in its order.
    leading: Vec<String>,
    waiting: Vec<Row>,
}

#[derive(Default)]
struct Row {
    before: [String; BEFORE_PROPERTIES.len()],
    properties: Vec<(String, String)>,
    after: [String; AFTER_PROPERTIES.len()],
}

impl Rows {
    pub fn for_query(query: &Object) -> Self {
        let named = query.get("aggregate").map_or(query.get("select"), |aggregate| aggregate.get("groupBy"));
        let leading = named.and_then(Value::as_array).into_iter().flatten().map(plain).collect();
        Self { leading, waiting: Vec::new() }
    }

    /// `reached_by` is empty for a result, and says how a walk came to any other row.
    pub fn add(&mut self, version: Version, reached_by: &str, score: Option<f64>) {
        let kind = version.kind();
        let Version { id, from_id, to_id, properties, valid_time, .. } = version;
        let id = if reached_by.is_empty() { id } else { format!("↳ {reached_by} {id}") };
        let score = score.map_or(String::new(), |score| format!("{score:.4}"));
        let (labels, r#type) = if from_id.is_some() { (String::new(), kind) } else { (kind, String::new()) };
        let before = [id, score, labels, r#type, from_id.unwrap_or_default(), to_id.unwrap_or_default()];
        self.waiting.push(Row { before, properties: cells(properties), after: span_cells(valid_time) });
    }

    /// Marks a walk that had more to return.
    pub fn add_cut(&mut self) {
        let mut row = Row::default();
        row.before[0] = "↳ and more, past the walk's limit".into();
        self.waiting.push(row);
    }

    pub fn add_group(&mut self, group: Object) {
        self.waiting.push(Row { properties: cells(group), ..Row::default() });
    }

    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.waiting.len() >= TABLE_ROWS { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.waiting);
        if rows.is_empty() {
            return Ok(());
        }
        let mut others: BTreeSet<&str> =
            rows.iter().flat_map(|row| &row.properties).map(|(name, _)| &**name).collect();
        let mut names: Vec<&str> =
            self.leading.iter().map(String::as_str).filter(|name| others.remove(name)).collect();
        names.extend(others);
        let hidden = names.split_off(names.len().min(PROPERTY_COLUMNS)).len();

        // Of the fixed columns, show those that some row fills.
        let before = Vec::from_iter(
            (0..BEFORE_PROPERTIES.len()).filter(|&at| rows.iter().any(|row| !row.before[at].is_empty())),
        );
        let after = Vec::from_iter(
            (0..AFTER_PROPERTIES.len()).filter(|&at| rows.iter().any(|row| !row.after[at].is_empty())),
        );
        let header = before.iter().map(|&at| BEFORE_PROPERTIES[at]).chain(names.iter().copied());
        let mut table = Table::new(header.chain(after.iter().map(|&at| AFTER_PROPERTIES[at])));
        for row in &rows {
            let cell =
                |name: &&str| row.properties.iter().find(|(key, _)| key == name).map_or("", |(_, cell)| cell);
            let leading = before.iter().map(|&at| &*row.before[at]);
            table.add(leading.chain(names.iter().map(cell)).chain(after.iter().map(|&at| &*row.after[at])));
        }
        table.print()?;
        if hidden > 0 {
            note(format_args!("Properties left out of the table: {hidden}. Use \"select\" or --json."));
        }
        Ok(())
    }
}

fn cells(properties: Object) -> Vec<(String, String)> {
    // Part of a number would read as another number.
    let cell =
        |value: Value| shortened(plain(&value), if value.is_number() { usize::MAX } else { CELL_CHARACTERS });
    properties.into_iter().map(|(name, value)| (name, cell(value))).collect()
}
