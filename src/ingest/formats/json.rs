//! JSON as rows: the elements of an array, those of a list under some key, or one object after another, as in JSON Lines.
//!
//! Values keep the types that the file gives them. Only the fields that hold times are read further.

use std::borrow::Cow;
use std::collections::BTreeSet;

use telha_contracts::Reason;

use super::columns::Tally;
use super::envelope::{Envelope, with_paths};
use super::fields::{self, Members, Salvage, scalar_text};
use super::judge::Judge;
use super::options::{Declared, Options, TOP, is_same_name};
use super::output::Output;
use super::rows::{self, Dating, Mapper, NamedCells, Row};
use super::source::{Decoded, Source};
use super::survey::find_column;
use crate::error::{Error, Result, quoted};
use crate::json::stream::{Dialect, Piece, each_piece};
use crate::json::{Bytes, Properties, PropertiesBuilder, with_nulls};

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
    let mut envelope = Envelope::find(decoded, options)?;
    let mut survey = Survey::take(decoded, options, &envelope)?;
    // Flags that name the object's own fields, and not those of its list, show that the object is the record.
    if envelope.is_guessed && !options.named.is_empty() {
        let whole = Envelope { path: Some(TOP.to_owned()), ..Envelope::default() };
        if let Ok(of_whole) = Survey::take(decoded, options, &whole)
            && !of_whole.is_found.contains(&false)
        {
            if !survey.is_found.contains(&false) {
                return Err(envelope.rivalry());
            }
            (envelope, survey) = (whole, of_whole);
        }
    }
    if let Some(doubt) = envelope.doubt.take() {
        return Err(doubt);
    }
    survey.check_names(options)?;
    if let Some(path) = envelope.path.as_deref().filter(|_| envelope.is_guessed) {
        output.note(format!(
            "the rows are those under {}; --rows . loads the whole object as one",
            quoted(path)
        ));
    }
    let Survey { rows, tallies, .. } = survey;
    let mut judge = Judge::new(options, &tallies, true);
    let dating = Dating::new(options, &mut judge, rows, |named| (&tallies[named], declared[named]))?;
    judge.inferred.rows.clone_from(&envelope.path);
    judge.finish(output)?;
    rows::submit(source, options, &dating, output, |mapper, output| {
        each_piece(&mut decoded.window()?, dialect(&envelope), |piece| match piece {
            Piece::Between(text) => output.text(text),
            Piece::Row { text, line } => add_row(text, line, object(text), options, mapper, output),
            Piece::Broken { text, line, why } => add_row(text, line, Err(why), options, mapper, output),
        })
    })
}

fn dialect(envelope: &Envelope) -> Dialect<'_> {
    let path = envelope.path.as_deref().filter(|path| *path != TOP);
    Dialect { path, allows_non_finite: true, is_lines: envelope.is_lines }
}

/// What a first pass over the rows found.
struct Survey {
    rows: u64,
    /// These two are by the options' named fields. Only times are tallied.
    tallies: Vec<Tally>,
    is_found: Vec<bool>,
    /// Some of the names that the rows do have.
    names: BTreeSet<String>,
}

impl Survey {
    fn take(decoded: &Decoded<'_>, options: &Options, envelope: &Envelope) -> Result<Self> {
        let (mut rows, mut tallies) = (0, vec![Tally::default(); options.named.len()]);
        let (mut is_found, mut names) = (vec![false; options.named.len()], BTreeSet::new());
        let mut is_blank = true;
        let cut = each_piece(&mut decoded.window()?, dialect(envelope), |piece| {
            is_blank = is_blank && matches!(piece, Piece::Between(text) if text.trim().is_empty());
            let Piece::Row { text, line } = piece else { return Ok(()) };
            rows += 1;
            let is_needed =
                options.named.iter().zip(&is_found).any(|(named, is_found)| named.is_time || !is_found);
            let Some(Ok(row)) = is_needed.then(|| object(text)) else { return Ok(()) };
            if is_found.contains(&false) {
                fields::list_names(row.json(), "", &mut names);
            }
            let members: Members<'_> = row.json().named_members().collect();
            for (index, named) in options.named.iter().enumerate() {
                let Some(field) = fields::find(&members, &named.name) else { continue };
                is_found[index] = true;
                let text = scalar_text(field.value).unwrap_or_default();
                if named.is_time && !text.is_empty() {
                    tallies[index].observe_date(&text, line, options.date_order);
                }
            }
            Ok(())
        });
        cut.map_err(|error| match error.reason() {
            Reason::LimitExceeded => error.guidance("If the rows lie under a key, name it with --rows."),
            Reason::NotFound => with_paths(Error::input(error.to_string()), decoded),
            _ => error,
        })?;
        if is_blank {
            return Err(Error::input("the file is empty"));
        }
        Ok(Self { rows, tallies, is_found, names })
    }

    /// Makes sure that each named field exists.
    fn check_names(&self, options: &Options) -> Result<()> {
        let missing = options.named.iter().zip(&self.is_found).find(|(_, is_found)| !**is_found);
        if let Some((named, _)) = missing.filter(|_| !self.names.is_empty()) {
            find_column(&Vec::from_iter(self.names.clone()), &named.name, named.flag)?;
        }
        Ok(())
    }
}

fn object(text: &str) -> Result<Properties> {
    if !text.starts_with('{') {
        return Err(Error::input("the row is not an object"));
    }
    let parse = |text: &str| Properties::parse(text.as_bytes(), Bytes::Plain);
    parse(text).or_else(|_| parse(&with_nulls(text))).map_err(|error| match error.details().pointer.clone() {
        Some(pointer) if !pointer.is_empty() => error.within(format_args!("at {}", quoted(&pointer))),
        _ => error,
    })
}

fn add_row(
    text: &str,
    line: u64,
    row: Result<Properties>,
    options: &Options,
    mapper: &mut Mapper<'_>,
    output: &mut Output<'_>,
) -> Result<()> {
    let span = output.row(text, text.len(), line)?;
    let row = match row {
        Ok(row) => row,
        Err(why) => {
            // The row's key, if it can be made out, spares its record from being withdrawn, and leads erasure to its text.
            let salvage = Salvage::of(text);
            let cell = |name: &str| salvage.cell(name).map(Cow::Owned);
            let named = options.named.iter().map(|wanted| cell(&wanted.name).unwrap_or_default()).collect();
            return mapper.add(Row { span, named, properties: Err(why), content: &[] }, output);
        }
    };
    let (timeless, mut named): (_, NamedCells<'_>);
    named = options.named.iter().map(|_| Cow::Borrowed("")).collect();
    let members: Members<'_> = row.json().named_members().collect();
    let (mut times, mut fault) = (Vec::new(), None);
    for (cell, wanted) in named.iter_mut().zip(&options.named) {
        let Some(field) = fields::find(&members, &wanted.name) else { continue };
        times.extend(wanted.is_time.then_some(field.path));
        match scalar_text(field.value) {
            Some(text) => *cell = text,
            None => {
                fault = Some(Error::input(format!(
                    "the field {} holds more than one value",
                    quoted(&wanted.name)
                )))
            }
        }
    }
    timeless = (!times.is_empty()).then(|| {
        let mut json = Vec::with_capacity(row.json().0.len());
        fields::write_without(row.json(), &Vec::from_iter(times.iter().map(|path| &path[..])), &mut json);
        Properties::from_canonical(json, Vec::new())
    });
    let own = timeless.as_ref().unwrap_or(&row);
    let properties = fault.map_or_else(|| with_constants(own, &options.constants), Err);
    mapper.add(Row { span, named, properties, content: own.json().0 }, output)
}

fn with_constants(own: &Properties, constants: &Properties) -> Result<Properties> {
    if constants.json().members().next().is_none() {
        return Ok(own.clone());
    }
    let mut members: Members<'_> =
        own.json().named_members().chain(constants.json().named_members()).collect();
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
