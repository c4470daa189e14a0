//! The kinds of value that only queries have. The rest of a query is read by [`crate::json::fields`].

use crate::error::{Error, Result};
use crate::graph::{Id, Label};
use crate::json::fields::{Fields, bounded_list, expect, string};
use crate::json::{Json, Kind};

/// An object of a query, whose keys have been checked.
pub type Object<'a> = Fields<'a, Json<'a>>;

/// A list, or its one element alone.
pub fn one_or_more<'a, T>(json: Json<'a>, read: impl FnMut(Json<'a>) -> Result<T>) -> Result<Vec<T>> {
    few(json, "elements", usize::MAX, read)
}

/// Like [`one_or_more`], with a limit.
pub fn few<'a, T>(
    json: Json<'a>,
    what: &str,
    most: usize,
    mut read: impl FnMut(Json<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    if json.kind() == Kind::Array { bounded_list(json, what, most, read) } else { Ok(vec![read(json)?]) }
}

/// A whole number from `least` to `most`.
pub fn count(json: Json<'_>, what: &str, least: usize, most: usize) -> Result<usize> {
    let number = expect(json, Kind::Number)?.as_number();
    let whole =
        number.and_then(|number| number.as_whole().or((number.to_f64() >= 1e38).then_some(i128::MAX)));
    match whole.filter(|whole| *whole >= least as i128) {
        Some(whole) if whole > most as i128 => Err(Error::limit(what, whole, most)),
        Some(whole) => Ok(whole as usize),
        None => Err(Error::input(format!("{what} must be a whole number of at least {least}"))),
    }
}

pub fn id(json: Json<'_>) -> Result<Id> {
    Id::parse(&string(json)?)
}

/// Labels or relationship types, sorted and distinct.
pub fn names(json: Json<'_>) -> Result<Vec<String>> {
    let mut names = one_or_more(json, |name| {
        let name = string(name)?;
        Label::check_name("label or type", &name).map(|()| name.into_owned())
    })?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}
