//! Finds where a JSON file has its rows, and how it is laid out.
//!
//! An API's reply is one object with its rows under some key: `{"count": 2, "results": […]}`. If the whole file is such
//! an object, and has just one list of objects, those are the rows.

use serde::de::IgnoredAny;
use serde_json::Value;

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
const NAMES_OF_FAULTS: [&str; 4] = ["errors", "error", "warnings", "failures"];
/// Parts of the names that a reply has beside its rows.
const WORDS_OF_REPLIES: [&str; 17] = [
    "count", "total", "next", "prev", "page", "pagin", "cursor", "token", "more", "offset", "limit", "meta",
    "link", "status", "success", "type", "@odata",
];
const OR_ONE_RECORD: &str = "or give --rows . to load the whole object as one record.";

#[derive(Default)]
pub struct Envelope {
    /// As `--rows` would say it. `None` for an array at the top.
    pub path: Option<String>,
    /// The path is a guess from this file alone.
    pub is_guessed: bool,
    /// It is JSON Lines, where a fault ends with its line.
    pub is_lines: bool,
    /// Why the guess will not do, unless the flags show that the object is the record.
    pub doubt: Option<Error>,
}

impl Envelope {
    pub fn find(decoded: &Decoded<'_>, options: &Options) -> Result<Self> {
        let mut window = decoded.window()?;
        window.fill(SAMPLE_BYTES)?;
        let is_array = window.rest().trim_start().starts_with('[');
        let is_lines = !is_array && is_lines(window.rest(), options.rows.as_deref() == Some(TOP));
        let at = |path: &str| Self {
            path: Some(path.to_owned()),
            is_lines: is_lines && path == TOP,
            ..Self::default()
        };
        let lists = match &options.rows {
            Some(path) => return Ok(at(path)),
            None if is_array => return Ok(Self::default()),
            None => match lists_of_sole_object(&mut window) {
                Ok(Some(lists)) => lists,
                Err(error) if !is_lines => return Err(error),
                _ => return Ok(at(TOP)),
            },
        };
        let filled = Vec::from_iter(lists.iter().filter(|list| !list.is_empty));
        let named = lists.iter().find(|list| is_among(&NAMES_OF_ROWS, &list.path));
        let guess = |list: &List, doubt: Option<Error>| Self { is_guessed: true, doubt, ..at(&list.path) };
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
            (None, []) => {
                let Some(list) = named else { return Ok(at(TOP)) };
                let mut window = decoded.window()?;
                window.fill(SAMPLE_BYTES)?;
                let object = serde_json::from_str::<Value>(&with_nulls(window.rest()));
                let is_reply = object.is_ok_and(|object| is_empty_reply(&object));
                let subject = "the object could be a record, or a reply with no rows: it";
                Ok(guess(list, (!is_reply).then(|| refusal(subject, &[list]))))
            }
            (None, [list]) => {
                let doubt = match named.filter(|_| !is_among(&NAMES_OF_ROWS, &list.path)) {
                    Some(empty) => Some(refusal("the file", &[*list, empty])),
                    None => is_among(&NAMES_OF_FAULTS, &list.path)
                        .then(|| refusal("the file may only report a failure: it", &filled)),
                };
                Ok(guess(list, doubt))
            }
            (None, _) => Err(refusal("the file", &filled)),
        }
    }

    /// For when the flags fit the whole object as well as they fit the rows of its list.
    pub fn rivalry(&self) -> Error {
        let path = quoted(self.path.as_deref().unwrap_or_default());
        Error::input(format!("both the object and its list under {path} have the fields that the flags name"))
            .guidance(format!("Name the list of rows with --rows PATH, {OR_ONE_RECORD}"))
    }
}

/// Goes by the path's last key.
fn is_among(names: &[&str], path: &str) -> bool {
    let last = path.rsplit('.').next().unwrap_or(path);
    names.iter().any(|name| last.eq_ignore_ascii_case(name))
}

/// Whether the object has nothing but empty lists, and what a reply says about its rows.
fn is_empty_reply(object: &Value) -> bool {
    object.as_object().into_iter().flatten().all(|(name, value)| match value {
        Value::Array(items) if items.is_empty() => true,
        Value::Object(_) if is_among(&NAMES_OF_ROWS, name) => is_empty_reply(value),
        _ => WORDS_OF_REPLIES.iter().any(|word| name.to_ascii_lowercase().contains(word)),
    })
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
/// of a list, which have commas. One object below a comment may be a reply. Where the rows are known to be at the top,
/// as in a `.jsonl` file, any one line that is a whole object and is not indented will do.
fn is_lines(head: &str, is_known: bool) -> bool {
    let lines = head.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).take(SAMPLE_LINES);
    let is_object =
        |line: &&str| line.starts_with('{') && serde_json::from_str::<IgnoredAny>(&with_nulls(line)).is_ok();
    if is_known && head.split(['\n', '\r']).any(|line| is_object(&line)) {
        return true;
    }
    let objects = lines.clone().filter(is_object).count();
    objects > usize::from(!is_known && !head.trim_start().starts_with('{')) && objects * 2 >= lines.count()
}
