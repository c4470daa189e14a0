//! A job's options, checked before any of its source is read.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;

use super::compression::unpacked_name;
use super::dates::{DateStyle, Moment, Order, Period};
use super::inferred::Inferred;
use super::numbers::Mark;
use crate::error::{Error, Result, quoted};
use crate::json::fields::{self, Fields, Raw};
use crate::json::{Bytes, Properties};
use crate::limits;

const ANY_FORMAT: [&str; 13] = [
    "label",
    "properties",
    "asOf",
    "validFrom",
    "validTo",
    "validFor",
    "sourceTime",
    "partial",
    "corrects",
    "dateOrder",
    "encoding",
    "clarify",
    "ask",
];
const ORDERS: [(&str, Order); 3] =
    [("dmy", Order::DayMonthYear), ("mdy", Order::MonthDayYear), ("ymd", Order::YearMonthDay)];
const ROWS_ONLY: [&str; 4] = ["key", "links", "relationship", "types"];
const CSV_ONLY: [&str; 7] =
    ["columns", "headerLine", "shortRows", "multiline", "null", "delimiter", "decimal"];
const JSON_ONLY: [&str; 1] = ["rows"];
/// The path of rows that lie under no key.
pub(super) const TOP: &str = ".";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    Text,
    Excel,
    Parquet,
}

impl Format {
    pub const ALL: [Self; 5] = [Self::Csv, Self::Json, Self::Text, Self::Excel, Self::Parquet];

    pub fn name(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Text => "text",
            Self::Excel => "excel",
            Self::Parquet => "parquet",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name)
    }

    pub fn is_table(self) -> bool {
        self != Self::Text
    }

    pub fn has_encoding(self) -> bool {
        !matches!(self, Self::Excel | Self::Parquet)
    }
}

/// Whether the server reads it, or one of the workers that come with it.
pub fn is_known_format(name: &str) -> bool {
    Format::named(name).is_some() || matches!(name, "pdf" | "web")
}

/// The format, built in or a worker's, that a file's extension stands for.
pub fn format_of_extension(extension: &str) -> Option<&'static str> {
    Some(match extension.to_ascii_lowercase().as_str() {
        "csv" | "tsv" | "tab" | "psv" | "dat" => "csv",
        "json" | "jsonl" | "ndjson" => "json",
        "txt" | "text" | "md" | "markdown" => "text",
        "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" => "excel",
        "parquet" | "pq" => "parquet",
        "pdf" => "pdf",
        "html" | "htm" => "web",
        _ => return None,
    })
}

#[derive(Debug)]
pub struct Options {
    pub(super) format: Format,
    pub(super) label: Option<String>,
    pub(super) constants: Properties,
    /// The columns that the options below refer to by position, as the user spelled them.
    pub(super) named: Vec<Named>,
    pub(super) key: Vec<usize>,
    /// Valid from, valid to, and source time.
    pub(super) times: [TimeSource; 3],
    /// How long a row holds from its start.
    pub(super) period: Option<Period>,
    pub(super) is_partial: bool,
    pub(super) links: Vec<(Arc<str>, Target)>,
    pub(super) relationship: Option<(Arc<str>, [Target; 2])>,
    pub(super) types: Vec<(String, Declared)>,
    pub(super) columns: Option<Vec<String>>,
    pub(super) sheet: Option<String>,
    pub(super) header_line: Option<u64>,
    pub(super) allows_short_rows: bool,
    /// No quote is taken for a stray one. Only CSV has such.
    pub(super) is_multiline: bool,
    /// The path to a JSON file's rows.
    pub(super) rows: Option<String>,
    pub(super) nulls: Vec<String>,
    pub(super) delimiter: Option<u8>,
    pub(super) decimal: Option<Mark>,
    pub(super) date_order: Option<Order>,
    pub encoding: Option<&'static Encoding>,
    pub(super) clarify: bool,
    pub(super) ask: Vec<String>,
    /// From the source's last release.
    pub(super) earlier: Inferred,
}

#[derive(Debug)]
pub(super) struct Named {
    pub name: String,
    pub flag: &'static str,
    pub is_time: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeSource {
    None,
    Constant(i64),
    Column(usize),
}

/// The record `label/<the column's value>`.
#[derive(Debug)]
pub(super) struct Target {
    pub label: String,
    pub column: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Declared {
    Text,
    Boolean,
    Number,
    Date,
    /// A date written as a plain number.
    Counted(DateStyle),
}

impl Options {
    /// Empty text stands for `{}`.
    pub fn parse(format: Format, json: &[u8]) -> Result<Self> {
        let object = fields::whole(if json.is_empty() { b"{}" } else { json }, "the options object");
        object.and_then(|object| Self::read(format, object)).map_err(Error::at_root)
    }

    /// For an upload, given its file's extension and what its source's last release inferred.
    pub fn following(mut self, extension: Option<&str>, inferred_json: &[u8]) -> Result<Self> {
        // JSON Lines may have just one line, which is a row whatever lists it holds.
        if matches!(extension, Some("jsonl" | "ndjson")) {
            self.rows.get_or_insert_with(|| TOP.to_owned());
        }
        Ok(Self { earlier: Inferred::parse(inferred_json)?, ..self })
    }

    fn read(format: Format, object: Raw<'_>) -> Result<Self> {
        let fields =
            Fields::of(object, &[&ANY_FORMAT[..], &ROWS_ONLY, &CSV_ONLY, &JSON_ONLY, &["sheet"]].concat())?;
        let mut foreign = match format {
            Format::Csv => JSON_ONLY.to_vec(),
            Format::Json => CSV_ONLY.to_vec(),
            Format::Text => [&ROWS_ONLY[..], &CSV_ONLY, &JSON_ONLY].concat(),
            Format::Excel => vec!["delimiter", "encoding", "multiline", "rows"],
            Format::Parquet => {
                vec!["columns", "headerLine", "shortRows", "delimiter", "encoding", "multiline", "rows"]
            }
        };
        foreign.extend((format != Format::Excel).then_some("sheet"));
        fields.forbid(&foreign, &format!("does not apply to the format {}", format.name()))?;
        let marks = [("point", Mark::Point), ("comma", Mark::Comma), (".", Mark::Point), (",", Mark::Comma)];
        let constants =
            fields.optional("properties", |value| Properties::parse(value.get().as_bytes(), Bytes::Plain))?;
        let mut options = Self {
            format,
            label: fields.optional("label", fields::name)?,
            constants: constants.unwrap_or_default(),
            named: Vec::new(),
            key: Vec::new(),
            times: [TimeSource::None; 3],
            period: fields.optional("validFor", |value| Period::parse(&fields::text(value)?))?,
            is_partial: fields.optional("partial", fields::flag)?.unwrap_or(false),
            links: Vec::new(),
            relationship: None,
            types: fields.optional("types", types)?.unwrap_or_default(),
            columns: fields.optional("columns", columns)?,
            sheet: fields.optional("sheet", sheet)?,
            header_line: fields.optional("headerLine", header_line)?,
            allows_short_rows: fields.optional("shortRows", fields::flag)?.unwrap_or(false),
            is_multiline: fields.optional("multiline", fields::flag)?.unwrap_or(format != Format::Csv),
            rows: fields.optional("rows", rows)?,
            nulls: fields.optional("null", texts)?.unwrap_or_default(),
            delimiter: fields.optional("delimiter", delimiter)?,
            decimal: fields.optional("decimal", |value| one_of(&fields::text(value)?, &marks))?,
            date_order: fields.optional("dateOrder", |value| one_of(&fields::text(value)?, &ORDERS))?,
            encoding: fields.optional("encoding", encoding)?,
            clarify: fields.optional("clarify", fields::flag)?.unwrap_or(false),
            ask: fields.list("ask", limits::PEOPLE_PER_QUESTION, fields::name)?,
            earlier: Inferred::default(),
        };
        if format == Format::Excel {
            // As a sheet's cells are written out.
            options.delimiter = Some(b',');
        }
        for name in fields.optional("key", texts)?.unwrap_or_default() {
            let column = options.name_column(&name, "--key", false);
            options.key.push(column);
        }
        let times =
            [("validFrom", "--valid-from"), ("validTo", "--valid-to"), ("sourceTime", "--source-time")];
        for (role, (key, flag)) in times.into_iter().enumerate() {
            options.times[role] =
                fields.optional(key, |value| options.time(value, flag))?.unwrap_or(TimeSource::None);
        }
        let is_now = |value: Raw<'_>| Ok(fields::text(value).is_ok_and(|text| text == "now"));
        if fields.optional("asOf", is_now)? == Some(false)
            && let Some(column @ TimeSource::Column(_)) =
                fields.optional("asOf", |value| options.time(value, "--as-of"))?
        {
            options.times[0] = column;
        }
        options.links =
            fields.list("links", limits::IDS_PER_ROW - 1, |value| options.link(&fields::text(value)?))?;
        options.relationship = fields.optional("relationship", |value| options.relationship(value))?;
        if options.relationship.is_some() && !options.links.is_empty() {
            return Err(Error::input("a row that is a relationship cannot have links").under("links"));
        }
        if let [TimeSource::Constant(start), TimeSource::Constant(end), _] = options.times
            && start >= end
        {
            return Err(Error::input("validFrom must come before validTo").under("validTo"));
        }
        Ok(options)
    }

    /// The label of a source's rows: the one given, or the stem of its name.
    pub(super) fn label_for(&self, source_name: &str) -> String {
        let stem = || {
            Path::new(unpacked_name(source_name))
                .file_stem()
                .and_then(|stem| stem.to_str())
                .unwrap_or(source_name)
        };
        self.label
            .clone()
            .unwrap_or_else(|| stem()[..stem().floor_char_boundary(limits::NAME_BYTES)].to_owned())
    }

    fn name_column(&mut self, name: &str, flag: &'static str, is_time: bool) -> usize {
        self.named.push(Named { name: name.to_owned(), flag, is_time });
        self.named.len() - 1
    }

    fn time(&mut self, value: Raw<'_>, flag: &'static str) -> Result<TimeSource> {
        let text = fields::text(value)
            .or_else(|error| value.get().parse::<i64>().map(|micros| micros.to_string()).or(Err(error)))?;
        match read_constant(&text, self.date_order)? {
            Some(micros) => Ok(TimeSource::Constant(micros)),
            None if self.format == Format::Text => {
                Err(Error::input(format!("{} is not a date", quoted(&text))))
            }
            None => Ok(TimeSource::Column(self.name_column(&text, flag, true))),
        }
    }

    fn link(&mut self, text: &str) -> Result<(Arc<str>, Target)> {
        let (relationship_type, target) = split_name(text, '=', "TYPE=Label:COLUMN")?;
        Ok((relationship_type.into(), self.target(target, "--link")?))
    }

    fn relationship(&mut self, object: Raw<'_>) -> Result<(Arc<str>, [Target; 2])> {
        let fields = Fields::of(object, &["type", "from", "to"])?;
        let from = fields.required("from", |value| self.target(&fields::text(value)?, "--from"))?;
        let to = fields.required("to", |value| self.target(&fields::text(value)?, "--to"))?;
        Ok((fields.required("type", fields::name)?.into(), [from, to]))
    }

    fn target(&mut self, text: &str, flag: &'static str) -> Result<Target> {
        let (label, column) = split_name(text, ':', "Label:COLUMN")?;
        Ok(Target { label: label.to_owned(), column: self.name_column(column, flag, false) })
    }
}

/// The time that an option's text spells, given the option `dateOrder`. `None` if it can only be a column's name.
pub fn constant_time(text: &str, date_order: Option<&str>) -> Result<Option<i64>> {
    read_constant(text, date_order.and_then(|order| one_of(order, &ORDERS).ok()))
}

fn read_constant(text: &str, order: Option<Order>) -> Result<Option<i64>> {
    let readings = match order {
        Some(order) => [DateStyle::Stated(order); 2],
        None => [Order::DayMonthYear, Order::MonthDayYear].map(DateStyle::Found),
    };
    match readings.map(|style| style.read(text.trim())) {
        [Some(one), Some(other)] if one != other => {
            Err(Error::input(format!("{} could be day first or month first", quoted(text)))
                .guidance("Write it as year-month-day, or set --date-order."))
        }
        [one, other] => Ok(one.or(other).map(Moment::micros)),
    }
}

/// Column names match whatever their letter case, padding, and way of joining words.
pub fn is_same_name(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

/// What all the names that match have in common.
pub fn folded_name(name: &str) -> String {
    letters(name).collect()
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    let is_gap = |letter: &char| letter.is_whitespace() || matches!(letter, '_' | '-');
    name.chars().filter(move |letter| !is_gap(letter)).flat_map(char::to_lowercase)
}

fn split_name<'a>(text: &'a str, separator: char, form: &str) -> Result<(&'a str, &'a str)> {
    let parts = text.split_once(separator).map(|(name, rest)| (name.trim(), rest));
    let (name, rest) = parts
        .filter(|(name, rest)| !name.is_empty() && !rest.is_empty())
        .ok_or_else(|| Error::input(format!("{} is not of the form {form}", quoted(text))))?;
    Error::check_limit("the length in bytes of a name", name.len(), limits::NAME_BYTES)?;
    Ok((name, rest))
}

/// People type these as flags, so letter case does not matter.
fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, choice)| *choice);
    chosen
        .ok_or_else(|| fields::unknown("value", text, &Vec::from_iter(choices.iter().map(|(name, _)| *name))))
}

/// One string, or a list of them.
fn texts(value: Raw<'_>) -> Result<Vec<String>> {
    let list = fields::text(value).map(|text| vec![text]).or_else(|_| serde_json::from_str(value.get()));
    let list: Vec<String> = list.map_err(|_| fields::expected("a string or a list of strings"))?;
    Error::check_limit("the length of the list", list.len(), limits::COLUMNS)?;
    Ok(list)
}

fn columns(value: Raw<'_>) -> Result<Vec<String>> {
    let names: Vec<_> = texts(value)?.iter().map(|name| name.trim().to_owned()).collect();
    let mut seen = HashSet::new();
    match names.iter().find(|name| name.is_empty() || !seen.insert(*name)) {
        Some(name) => Err(Error::input(format!("the column name {} is empty or repeated", quoted(name)))),
        None if names.is_empty() => Err(fields::expected("at least one name")),
        None => Ok(names),
    }
}

fn types(value: Raw<'_>) -> Result<Vec<(String, Declared)>> {
    const TYPES: [(&str, Declared); 9] = [
        ("text", Declared::Text),
        ("string", Declared::Text),
        ("number", Declared::Number),
        ("boolean", Declared::Boolean),
        ("date", Declared::Date),
        ("year", Declared::Counted(DateStyle::Year)),
        ("excel-date", Declared::Counted(DateStyle::Serial)),
        ("unix-seconds", Declared::Counted(DateStyle::UnixSeconds)),
        ("unix-millis", Declared::Counted(DateStyle::UnixMilliseconds)),
    ];
    let named: BTreeMap<String, String> = serde_json::from_str(value.get())
        .map_err(|_| fields::expected("an object of column names and types"))?;
    Error::check_limit("the number of types", named.len(), limits::COLUMNS)?;
    let declare = |(column, name): (String, String)| {
        let declared = one_of(&name, &TYPES).map_err(|error| error.under(&column))?;
        Ok((column, declared))
    };
    named.into_iter().map(declare).collect()
}

/// Also takes a path as jq and JSONPath write it: `.data.items[]`, `$.data.items[*]`.
fn rows(value: Raw<'_>) -> Result<String> {
    let text = fields::text(value)?;
    Error::check_limit("the length in bytes of a path", text.len(), limits::PATH_BYTES)?;
    let path = text.replace("[*]", "").replace("[]", "");
    let path = path.strip_prefix("$.").or(path.strip_prefix('.')).unwrap_or(&path);
    Ok(if matches!(path, "" | "$") { TOP } else { path }.to_owned())
}

/// A name, or a number from 1.
fn sheet(value: Raw<'_>) -> Result<String> {
    fields::count::<u32>(value).map(|number| number.to_string()).or_else(|_| fields::name(value))
}

fn header_line(value: Raw<'_>) -> Result<u64> {
    fields::count(value)
        .ok()
        .filter(|line| *line > 0)
        .ok_or_else(|| fields::expected("a line number, from 1"))
}

fn delimiter(value: Raw<'_>) -> Result<u8> {
    match fields::text(value)?.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(*byte),
        _ => Err(fields::expected("one ASCII character other than a quote or a line end, or \"tab\"")),
    }
}

fn encoding(value: Raw<'_>) -> Result<&'static Encoding> {
    let label = fields::text(value)?;
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::input(format!("{} is not an encoding", quoted(&label)))
            .guidance("Try utf-8, utf-16le or windows-1252.")
    })
}
