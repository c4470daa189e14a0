//! The flags of `telha ingest` that say how a file is to be read, and their form as a job's options.

use std::path::Path;

use clap::Args;
use serde_json::{Value, json};

use crate::cli::input::{Object, pair};
use crate::cli::output::plain;
use crate::ingest::formats::format_of_extension;
use crate::json::canonicalize;

#[derive(clap::Args)]
#[command(next_help_heading = "When the file is true")]
pub struct Dates {
    /// The date of this release; or for an extract, the column that says when each row last changed [default: now]
    #[arg(long, value_name = "DATE|COLUMN|now")]
    as_of: Option<String>,
    /// When each row starts to be true: a column, or one date for all [default: --as-of]
    #[arg(long, value_name = "COLUMN|DATE")]
    valid_from: Option<String>,
    /// When each row stops being true; an empty cell or infinity means never
    #[arg(long, visible_alias = "valid-until", value_name = "COLUMN|DATE")]
    valid_to: Option<String>,
    /// How long each row holds from its start, such as 1y, 3mo or 1d
    #[arg(long, value_name = "PERIOD", conflicts_with = "valid_to")]
    valid_for: Option<String>,
    /// When the source recorded each row
    #[arg(long, value_name = "COLUMN|DATE")]
    source_time: Option<String>,
    /// The file has only some of the rows, so those that it lacks stay
    #[arg(long)]
    partial: bool,
    /// The dates that were loaded before were wrong
    #[arg(long)]
    corrects: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What the rows become")]
pub struct Mapping {
    /// The records' label [default: the file's name without its extension]
    #[arg(long)]
    label: Option<String>,
    /// The columns that identify a row, whose id is then Label/value
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    key: Vec<String>,
    /// Add a property to every record
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Relate each row to the record Label/<the column's value>
    #[arg(long, value_name = "TYPE=Label:COLUMN")]
    link: Vec<String>,
    /// Make each row a relationship of this type, in place of a record
    #[arg(long = "type", value_name = "TYPE", requires_all = ["from", "to"], conflicts_with = "link")]
    relationship_type: Option<String>,
    /// Where each relationship starts
    #[arg(long, value_name = "Label:COLUMN", requires = "relationship_type")]
    from: Option<String>,
    /// Where each relationship ends
    #[arg(long, value_name = "Label:COLUMN", requires = "relationship_type")]
    to: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "How the file is read")]
pub struct Reading {
    /// csv, excel, parquet, json, text, or a worker's format such as pdf [default: by the extension]
    #[arg(long)]
    format: Option<String>,
    /// A workbook's sheet, by name or by number from 1 [default: the only one with data]
    #[arg(long)]
    sheet: Option<String>,
    /// The columns' names, for a file with no header
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    columns: Vec<String>,
    /// The line that names the columns [default: found]
    #[arg(long, value_name = "LINE")]
    header_line: Option<u64>,
    /// Take the cells that a row lacks at its end as empty, rather than set the row aside
    #[arg(long)]
    short_rows: bool,
    /// Take quoted cells of several lines as they are, even where those lines look like rows
    #[arg(long)]
    multiline: bool,
    /// Where a JSON file has its rows, such as data.items; . for the object itself [default: found]
    #[arg(long, value_name = "PATH")]
    rows: Option<String>,
    /// Treat a cell of this text as empty, in any column
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// What separates cells: a character, or tab [default: found]
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<String>,
    /// The decimal mark: point or comma [default: found]
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// How 01/02/03 is read: dmy, mdy or ymd [default: found]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<String>,
    /// A column's type: text, number, boolean, date, year, excel-date, unix-seconds or unix-millis
    #[arg(long, value_name = "COLUMN=TYPE", value_parser = types, allow_hyphen_values = true)]
    types: Vec<Object>,
    /// Such as utf-8 or windows-1252 [default: found]
    #[arg(long)]
    encoding: Option<String>,
    /// If the valid times could be day first or month first, load a guess and raise a question
    #[arg(long)]
    clarify: bool,
    /// Who the question is put to, in order
    #[arg(long, value_name = "WHO", value_delimiter = ',', requires = "clarify")]
    ask: Vec<String>,
    /// An option for an outside worker
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    option: Vec<(String, String)>,
}

/// JSON if it is a string, list or object, or would be printed back the same; so `1.10` stays text.
fn values(pairs: &[(String, String)]) -> Object {
    let value = |text: &String| {
        let json = serde_json::from_str::<Value>(text).ok();
        let is_kept =
            || canonicalize(text.as_bytes(), "", text.len()).is_ok_and(|kept| kept == text.as_bytes());
        json.filter(|json| !json.is_number() || is_kept()).unwrap_or_else(|| json!(text))
    };
    pairs.iter().map(|(name, text)| (name.clone(), value(text))).collect()
}

/// `A=text,B=number`. A column's name may have commas and `=` in it, and a type's has neither.
fn types(text: &str) -> Result<Object, &'static str> {
    let is_word = |name: &str| name.trim().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let (mut types, mut start) = (Object::new(), 0);
    for end in text.match_indices(',').map(|(comma, _)| comma).chain([text.len()]) {
        let pair =
            text[start..end].rsplit_once('=').filter(|(column, name)| !column.is_empty() && is_word(name));
        if let Some((column, name)) = pair {
            types.insert(column.to_owned(), name.trim().into());
            start = end + 1;
        }
    }
    if start > text.len() { Ok(types) } else { Err("write it as COLUMN=TYPE") }
}

pub fn as_url(file: &Path) -> Option<&str> {
    file.to_str().filter(|text| text.starts_with("http://") || text.starts_with("https://"))
}

impl Reading {
    /// Empty where the server is to find it.
    pub fn format(&self, file: &Path) -> &str {
        match &self.format {
            Some(format) => format_of_extension(format).unwrap_or(format),
            None => as_url(file).map_or("", |_| "web"),
        }
    }

    pub fn options(&self, dates: &Dates, mapping: &Mapping, file: &Path) -> Object {
        let relationship = mapping.relationship_type.as_ref();
        let mut options = values(&self.option);
        let known = [
            ("label", json!(mapping.label)),
            ("key", json!(mapping.key)),
            ("asOf", json!(dates.as_of)),
            ("validFrom", json!(dates.valid_from)),
            ("validTo", json!(dates.valid_to)),
            ("validFor", json!(dates.valid_for)),
            ("sourceTime", json!(dates.source_time)),
            ("partial", json!(dates.partial.then_some(true))),
            ("corrects", json!(dates.corrects.then_some(true))),
            ("properties", json!(values(&mapping.set))),
            ("links", json!(mapping.link)),
            (
                "relationship",
                json!(relationship.map(|name| json!({"type": name, "from": mapping.from, "to": mapping.to}))),
            ),
            ("sheet", json!(self.sheet)),
            ("columns", json!(self.columns)),
            ("headerLine", json!(self.header_line)),
            ("shortRows", json!(self.short_rows.then_some(true))),
            ("multiline", json!(self.multiline.then_some(true))),
            ("rows", json!(self.rows)),
            ("null", json!(self.null)),
            ("delimiter", json!(self.delimiter)),
            ("decimal", json!(self.decimal)),
            ("dateOrder", json!(self.date_order)),
            ("types", self.types.iter().flatten().map(|(column, name)| (column, name.clone())).collect()),
            ("encoding", json!(self.encoding)),
            ("clarify", json!(self.clarify.then_some(true))),
            ("ask", json!(self.ask)),
            ("url", json!(as_url(file))),
        ];
        let is_given = |value: &Value| ![json!(null), json!([]), json!({})].contains(value);
        options.extend(
            known.into_iter().filter(|(_, value)| is_given(value)).map(|(key, value)| (key.into(), value)),
        );
        options
    }
}

/// Options as the flags that would give them, to be read by a person.
pub fn as_flags(options: &Object) -> String {
    let word = |text: String| if text.is_empty() || text.contains(' ') { format!("'{text}'") } else { text };
    let command = Dates::augment_args(Mapping::augment_args(Reading::augment_args(clap::Command::new(""))));
    let is_flag = |name: &str| command.get_arguments().any(|argument| argument.get_long() == Some(name));
    let flags = |(key, value): (&String, &Value)| {
        let kebab = |letter: char| {
            letter.is_ascii_uppercase().then_some('-').into_iter().chain([letter.to_ascii_lowercase()])
        };
        let flag = match key.as_str() {
            "properties" => "set".to_owned(),
            "links" => "link".to_owned(),
            _ => key.chars().flat_map(kebab).collect(),
        };
        let with = |text: String| format!("--{flag} {}", word(text));
        match (key.as_str(), value) {
            ("url", _) => Vec::new(),
            ("relationship", _) => {
                ["type", "from", "to"].map(|part| format!("--{part} {}", word(plain(&value[part])))).to_vec()
            }
            _ if !is_flag(&flag) => vec![format!("--option {}", word(format!("{key}={}", plain(value))))],
            ("links" | "null", Value::Array(items)) => items.iter().map(plain).map(with).collect(),
            (_, Value::Array(items)) => vec![with(Vec::from_iter(items.iter().map(plain)).join(","))],
            (_, Value::Object(pairs)) => {
                pairs.iter().map(|(name, value)| with(format!("{name}={}", plain(value)))).collect()
            }
            (_, Value::Bool(is_set)) => Vec::from_iter(is_set.then(|| format!("--{flag}"))),
            _ => vec![with(plain(value))],
        }
    };
    Vec::from_iter(options.iter().flat_map(flags)).join(" ")
}
