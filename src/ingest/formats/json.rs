//! JSON as rows: the elements of an array, one object, or one value after another, as in JSON Lines.
//!
//! Values keep the types that the file gives them. Only the fields that hold times are read further.

use std::borrow::Cow;
use std::collections::BTreeSet;

use telha_contracts::Reason;

use super::columns::{Judge, Tally};
use super::numbers;
use super::options::{Declared, Options, is_same_name};
use super::output::Output;
use super::rows::{self, Dating, Mapper, NamedCells, Row};
use super::source::{Decoded, Source};
use super::survey::find_column;
use crate::error::{Error, Result, quoted};
use crate::json::stream::{Piece, each_piece};
use crate::json::{Bytes, Json, Kind, Number, Properties, PropertiesBuilder};

const NAMES_REMEMBERED: usize = 100;

pub fn read(
    source: &Source<'_>,
    decoded: &Decoded<'_>,
    options: &Options,
    output: &mut Output<'_>,
) -> Result<()> {
    let mut declared = vec![None; options.named.len()];
    for (name, field_type) in &options.types {
        let time = options.named.iter().position(|named| named.is_time && is_same_name(&named.name, name));
        match (time, field_type) {
            (Some(time), Declared::Date | Declared::Counted(_)) => declared[time] = Some(*field_type),
            _ => {
                return Err(Error::input(format!(
                    "--types names {}, but in JSON only times take a type",
                    quoted(name)
                )));
            }
        }
    }
    let (rows, tallies) = survey(decoded, options)?;
    let mut judge = Judge::new(options, &tallies, true);
    let dating = Dating::new(options, &mut judge, rows, |named| (&tallies[named], declared[named]))?;
    judge.notes.into_iter().for_each(|note| output.note(note));
    rows::submit(source, options, &dating, output, |mapper, output| {
        each_piece(&mut decoded.window()?, |piece| match piece {
            Piece::Between(text) => output.text(text),
            Piece::Row { text, line } => add_row(text, line, options, mapper, output),
        })
    })
}

/// Counts the rows, tallies their times, and makes sure that each named field exists.
fn survey(decoded: &Decoded<'_>, options: &Options) -> Result<(u64, Vec<Tally>)> {
    let (mut rows, mut tallies) = (0, vec![Tally::default(); options.named.len()]);
    let (mut is_found, mut names) = (vec![false; options.named.len()], BTreeSet::new());
    let mut has_array = false;
    let cut = each_piece(&mut decoded.window()?, |piece| {
        has_array |= matches!(piece, Piece::Between("["));
        let Piece::Row { text, line } = piece else { return Ok(()) };
        rows += 1;
        let is_needed =
            options.named.iter().zip(&is_found).any(|(named, is_found)| named.is_time || !is_found);
        let Some(Ok(row)) = is_needed.then(|| object(text)) else { return Ok(()) };
        let members: Members<'_> = row.json().named_members().collect();
        if names.len() < NAMES_REMEMBERED && is_found.contains(&false) {
            names.extend(members.iter().map(|(name, _)| name.to_string()));
        }
        for (index, named) in options.named.iter().enumerate() {
            let Some(member) = find_member(&members, &named.name) else { continue };
            is_found[index] = true;
            let text = scalar_text(members[member].1).unwrap_or_default();
            if named.is_time && !text.is_empty() {
                tallies[index].observe_date(&text, line, options.date_order);
            }
        }
        Ok(())
    });
    cut.map_err(|error| match error.reason() {
        Reason::LimitExceeded => {
            error.guidance("A row is an element of the array at the top of the file, or a value on its own.")
        }
        _ => error,
    })?;
    if rows == 0 && !has_array {
        return Err(Error::input("the file is empty"));
    }
    let missing = options.named.iter().zip(is_found).find(|(_, is_found)| !is_found);
    if let Some((named, _)) = missing.filter(|_| !names.is_empty()) {
        find_column(&Vec::from_iter(names), &named.name, named.flag)?;
    }
    Ok((rows, tallies))
}

type Members<'a> = Vec<(Cow<'a, str>, Json<'a>)>;

fn object(text: &str) -> Result<Properties> {
    if !text.starts_with('{') {
        return Err(Error::input("the row is not an object"));
    }
    Properties::parse(text.as_bytes(), Bytes::Plain).map_err(|error| match error.details().pointer.clone() {
        Some(pointer) if !pointer.is_empty() => error.within(format_args!("at {}", quoted(&pointer))),
        _ => error,
    })
}

fn find_member(members: &Members<'_>, wanted: &str) -> Option<usize> {
    let exact = members.iter().position(|(name, _)| name == wanted);
    exact.or_else(|| {
        let mut alike = (0..members.len()).filter(|member| is_same_name(&members[*member].0, wanted));
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// A value as a CSV cell would hold it; nothing for a list or an object.
fn scalar_text(value: Json<'_>) -> Option<Cow<'_, str>> {
    Some(match (value.kind(), value.as_number()) {
        (Kind::Object | Kind::Array, _) => return None,
        (Kind::Null, _) => Cow::Borrowed(""),
        (Kind::String, _) => match value.as_str()? {
            Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
            Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
        },
        (_, Some(number)) if let Number::Integer(whole) = numbers::simplest(number) => {
            Cow::Owned(whole.to_string())
        }
        _ => String::from_utf8_lossy(value.0),
    })
}

fn add_row(
    text: &str,
    line: u64,
    options: &Options,
    mapper: &mut Mapper<'_>,
    output: &mut Output<'_>,
) -> Result<()> {
    let span = output.row(text, text.len(), line)?;
    let row = match object(text) {
        Ok(row) => row,
        Err(why) => {
            // The row's key, if it can be made out, spares its record from being withdrawn.
            let lenient: serde_json::Map<_, _> = serde_json::from_str(text).unwrap_or_default();
            let cell = |name: &str| {
                let json = lenient.get(name).map(ToString::to_string).unwrap_or_default();
                Cow::Owned(scalar_text(Json(json.as_bytes())).unwrap_or_default().into_owned())
            };
            let named = options.named.iter().map(|wanted| cell(&wanted.name)).collect();
            return mapper.add(Row { span, named, properties: Err(why), content: &[] }, output);
        }
    };
    let mut named: NamedCells<'_> = options.named.iter().map(|_| Cow::Borrowed("")).collect();
    let mut members: Members<'_> = row.json().named_members().collect();
    let (mut times, mut fault) = (Vec::new(), None);
    for (cell, wanted) in named.iter_mut().zip(&options.named) {
        let Some(member) = find_member(&members, &wanted.name) else { continue };
        times.extend(wanted.is_time.then(|| members[member].0.clone()));
        match scalar_text(members[member].1) {
            Some(text) => *cell = text,
            None => {
                fault = Some(Error::input(format!(
                    "the field {} holds more than one value",
                    quoted(&wanted.name)
                )))
            }
        }
    }
    members.retain(|(name, _)| !times.contains(name));
    let own = if times.is_empty() { row.clone() } else { build(&members)? };
    let properties = fault.map_or_else(|| with_constants(&own, members, &options.constants), Err);
    mapper.add(Row { span, named, properties, content: own.json().0 }, output)
}

fn with_constants<'a>(
    own: &Properties,
    mut members: Members<'a>,
    constants: &'a Properties,
) -> Result<Properties> {
    let own_count = members.len();
    members.extend(constants.json().named_members());
    if members.len() == own_count {
        return Ok(own.clone());
    }
    members.sort_by(|one, other| one.0.cmp(&other.0));
    match members.array_windows().find(|[one, other]| one.0 == other.0) {
        Some([(name, _), _]) => {
            Err(Error::input(format!("--set names {}, which the row has too", quoted(name))))
        }
        None => build(&members),
    }
}

fn build(members: &Members<'_>) -> Result<Properties> {
    let mut builder = PropertiesBuilder::default();
    members.iter().for_each(|(name, value)| builder.member(name).extend_from_slice(value.0));
    builder.finish()
}
