//! Finds where a JSON file has its rows, and how it is laid out.
//!
//! An API's reply is one object with its rows under some key: `{"count": 2, "results": […]}`. If the whole file is such
//! an object, and has just one list of objects, those are the rows.

use serde::de::IgnoredAny;

use super::options::{Options, TOP};
use super::source::Decoded;
use crate::error::{Error, Result, quoted};
use crate::json::stream::{List, lists_of_sole_object};
use crate::json::with_nulls;

const SAMPLE_BYTES: usize = 4 << 20;
const SAMPLE_LINES: usize = 100;
const LISTS_SHOWN: usize = 8;
/// An empty list shows no rows, so only its name tells a reply with none from a record with no tags.
const NAMES_OF_ROWS: [&str; 9] =
    ["results", "data", "items", "rows", "records", "value", "features", "hits", "entries"];
const OR_ONE_RECORD: &str = "or give --rows . to load the whole object as one record.";

pub struct Envelope {
    /// As `--rows` would say it. `None` for an array at the top.
    pub path: Option<String>,
    /// The path is a guess from this file alone.
    pub is_guessed: bool,
    /// It is JSON Lines, where a fault ends with its line.
    pub is_lines: bool,
}

impl Envelope {
    pub fn find(decoded: &Decoded<'_>, options: &Options) -> Result<Self> {
        let mut window = decoded.window()?;
        window.fill(SAMPLE_BYTES)?;
        let is_array = window.rest().trim_start().starts_with('[');
        let is_lines = !is_array && is_lines(window.rest(), options.rows.is_some());
        let at = |path: &str| Self {
            path: Some(path.to_owned()),
            is_guessed: false,
            is_lines: is_lines && path == TOP,
        };
        let lists = match &options.rows {
            Some(path) => return Ok(at(path)),
            None if is_array => return Ok(Self { path: None, is_guessed: false, is_lines }),
            None => match lists_of_sole_object(&mut window) {
                Ok(Some(lists)) => lists,
                Err(error) if !is_lines => return Err(error),
                _ => return Ok(at(TOP)),
            },
        };
        let filled = Vec::from_iter(lists.iter().filter(|list| !list.is_empty));
        let is_named = |list: &&List| {
            NAMES_OF_ROWS
                .iter()
                .any(|name| list.path.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case(name)))
        };
        let guess = |list: &List| Self { is_guessed: true, ..at(&list.path) };
        match (options.earlier.rows.as_deref(), &filled[..]) {
            (Some(TOP), []) => Ok(at(TOP)),
            (Some(TOP), _) => {
                Err(refusal("earlier loads took each object for a record, but this one", &filled))
            }
            (Some(kept), _) if lists.iter().any(|list| list.path == kept) => Ok(at(kept)),
            (Some(kept), _) => Err(refusal(
                &format!("earlier loads had their rows under {}, but this file", quoted(kept)),
                &filled,
            )),
            (None, []) => Ok(lists.iter().find(is_named).map_or_else(|| at(TOP), guess)),
            (None, [list]) => Ok(guess(list)),
            (None, _) => Err(refusal("the file", &filled)),
        }
    }
}

/// Adds to the error of a path that leads nowhere what the file does have.
pub fn with_paths(error: Error, decoded: &Decoded<'_>) -> Error {
    match decoded.window().and_then(|mut window| lists_of_sole_object(&mut window)) {
        Ok(Some(lists)) if !lists.is_empty() => {
            error.guidance(format!("Give --rows one of {}, {OR_ONE_RECORD}", shown(&Vec::from_iter(&lists))))
        }
        _ => error.guidance(
            "Give --rows the keys that lead to the list, as in data.items, or . if there are none.",
        ),
    }
}

fn refusal(subject: &str, lists: &[&List]) -> Error {
    let has = match lists {
        [] => "no list of objects".to_owned(),
        [_] => format!("a list of objects under {}", shown(lists)),
        _ => format!("lists of objects under {}", shown(lists)),
    };
    Error::input(format!("{subject} has {has}"))
        .guidance(format!("Name the list of rows with --rows PATH, {OR_ONE_RECORD}"))
}

fn shown(lists: &[&List]) -> String {
    let mut paths = Vec::from_iter(lists.iter().take(LISTS_SHOWN).map(|list| quoted(&list.path)));
    paths.extend((lists.len() > LISTS_SHOWN).then(|| "…".to_owned()));
    paths.join(", ")
}

/// Whether at least half of the first lines are whole objects. Those of an indented file are not, nor are the elements
/// of a list, which have commas. One object below a comment may be a reply, unless the rows are known to be at the top.
fn is_lines(head: &str, is_known: bool) -> bool {
    let lines = head.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).take(SAMPLE_LINES);
    let is_object =
        |line: &&str| line.starts_with('{') && serde_json::from_str::<IgnoredAny>(&with_nulls(line)).is_ok();
    let objects = lines.clone().filter(is_object).count();
    objects > usize::from(!is_known && !head.trim_start().starts_with('{')) && objects * 2 >= lines.count()
}
