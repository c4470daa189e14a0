//! What a source remembers from one load to the next.
//!
//! A file that is loaded again without its `--key` would give every row another id, and so withdraw them all. To
//! prevent that, an upload's options are laid over those of the release before it by date, and the result is stored with
//! the new version. Options that describe one release only, such as its date, are never taken over.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value};

use super::formats::{Format, Period, constant_time, folded_name, format_of_extension, unpacked_name};
use super::source::{File, Reading, Source, SourceName, Version};
use crate::error::{Error, Result, quoted};
use crate::jobs::Job;
use crate::json::canonicalize;
use crate::limits;
use crate::store::Snapshot;
use crate::time::{self, SourceTime};

type Object = Map<String, Value>;

/// Each takes a column, which is remembered, or a constant, which is not.
const TIMES: [&str; 4] = ["asOf", "validFrom", "validTo", "sourceTime"];
const ONE_RELEASE_ONLY: [&str; 3] = ["partial", "corrects", "url"];
/// Those that still apply when a table goes from CSV to JSON, or a document from text to PDF.
const FOR_OTHER_FORMATS: [&str; 10] = [
    "label",
    "properties",
    "key",
    "links",
    "relationship",
    "asOf",
    "validFrom",
    "validTo",
    "validFor",
    "sourceTime",
];

/// An upload's first message.
pub struct Asked {
    pub name: SourceName,
    /// Empty if it is the source's name.
    pub file_name: String,
    /// Empty if it is to be found.
    pub format: String,
    pub options_json: Vec<u8>,
}

/// How an upload is to be loaded.
pub struct Load {
    /// As the source has it already, if it exists.
    pub name: SourceName,
    pub reading: Reading,
    /// The options that came from the last release.
    pub remembered: Object,
    pub is_dry_run: bool,
}

impl Asked {
    pub fn complete(self, snapshot: &dyn Snapshot) -> Result<Load> {
        let mut options = object(&self.options_json)?;
        let is_fresh = take_flag(&mut options, "fresh")?;
        let is_confirmed = take_flag(&mut options, "confirm")?;
        let is_dry_run = take_flag(&mut options, "dryRun")?;

        let (name, source) = self.name.find(snapshot)?;
        let date = ["asOf", "sourceTime"].into_iter().find_map(|key| constant(&options, key).ok()?);
        let read = |source| Earlier::read(snapshot, &source, date.map_or(SourceTime::MAX, SourceTime));
        let Earlier { last: last_to_arrive, nearest: last } =
            source.map(read).transpose()?.unwrap_or_default();
        let options_of =
            |reading: &Option<Reading>| reading.as_ref().map(|one| object(&one.options_json)).transpose();
        let date_of_last = options_of(&last_to_arrive)?.as_ref().and_then(release_date).cloned();
        let last_options = options_of(&last)?;
        let (last, last_options) = last.zip(last_options).filter(|_| !is_fresh).unzip();

        let file_name = if self.file_name.is_empty() { &name.name } else { &self.file_name };
        let extension = extension_of(file_name);
        let format = match self.format.as_str() {
            "" => find_format(&name.name, extension.as_deref(), last.as_ref())?,
            format if format_of_extension(format) == Some(Format::Excel.name()) => {
                Format::Excel.name().into()
            }
            format => format.to_ascii_lowercase(),
        };
        let mut remembered = last_options.unwrap_or_default();
        if !is_confirmed {
            check_sheet(&remembered, &options)?;
        }
        let last_types = remembered.get("types").cloned();
        match &last {
            Some(last) => keep_lasting(&mut remembered, &options, [&last.format, &format]),
            None if is_table(&format) && !self.file_name.is_empty() => label_by_file(&mut options, file_name),
            None => {}
        }
        options.extend(remembered.clone());
        if last.as_ref().is_some_and(|last| last.format == format && is_table(&format)) {
            remembered
                .extend(keep_other_types(last_types, &mut options).map(|types| ("types".into(), types)));
        }
        options.retain(|_, value| !value.is_null());
        respell_dates(&mut options)?;
        end_period(&mut options)?;

        if let Some(date) = date_of_last
            && !["asOf", "sourceTime"].iter().any(|key| options.contains_key(*key))
        {
            let date = date.as_str().map_or_else(|| date.to_string(), str::to_owned);
            let message = format!("this load has no date, but the source's last one was as of {date}");
            return Err(Error::input(message).guidance("Add --as-of DATE, or --as-of now for today."));
        }
        let reading = Reading::new(&format, &options)?;
        let is_fresh = last.is_none() && is_table(&format);
        Ok(Load {
            name,
            reading: Reading { extension, is_confirmed, is_fresh, ..reading },
            remembered,
            is_dry_run,
        })
    }
}

/// Empty text stands for `{}`.
fn object(json: &[u8]) -> Result<Object> {
    if json.is_empty() {
        return Ok(Object::new());
    }
    serde_json::from_slice(&canonicalize(json, "the options", limits::OPTIONS_BYTES)?)
        .map_err(|_| Error::input("the options must be a JSON object").at_root())
}

fn take_flag(options: &mut Object, key: &str) -> Result<bool> {
    match options.remove(key) {
        None | Some(Value::Null) => Ok(false),
        Some(value) => value.as_bool().ok_or_else(|| Error::input("expected true or false").under(key)),
    }
}

/// The readings of earlier uploads that bear on a new one.
#[derive(Default)]
struct Earlier {
    /// The last to arrive.
    last: Option<Reading>,
    /// The last by date that is not later than the new one, or else the first.
    nearest: Option<Reading>,
}

impl Earlier {
    /// Only uploads that are published or on their way count. One that failed, or was removed or reverted, is
    /// forgotten, and so is all that came before the source was deleted.
    fn read(snapshot: &dyn Snapshot, source: &Source, date: SourceTime) -> Result<Self> {
        let (mut removed, mut restored, mut found) = (HashSet::new(), u64::MAX, Vec::new());
        for number in (1..=source.latest_version).rev() {
            if number > restored {
                continue;
            }
            let version = Version::get(snapshot, source.version_id(number))?;
            let is_on_its_way = |job: Job| !job.state.is_finished();
            if version.published.is_none() && !Job::find(snapshot, version.job)?.is_some_and(is_on_its_way) {
                continue;
            }
            removed.extend(version.removes);
            restored = version.restores.unwrap_or(restored);
            if version.removes.or(version.restores).is_some() || removed.contains(&number) {
                continue;
            }
            let published_date = version.release().map(|release| release.date());
            let Some(File { reading, .. }) = version.file else { break };
            let its_date = published_date.or(reading.terms().date).unwrap_or(SourceTime::MAX);
            found.push((its_date, reading));
            // Nothing that came before the live release is dated after it.
            if number == source.live_version && its_date <= date {
                break;
            }
        }
        let nearest = found.iter().min_by_key(|(other, _)| (*other > date, other.0.abs_diff(date.0)));
        let reading = |(_, reading): &(_, Reading)| reading.clone();
        Ok(Self { last: found.first().map(reading), nearest: nearest.map(reading) })
    }
}

/// A file with the same extension as the last is read as that was, even if it is a `.txt` with `--format csv`.
fn find_format(source_name: &str, extension: Option<&str>, last: Option<&Reading>) -> Result<String> {
    let is_alike = |last: &&Reading| {
        last.extension.clone().or_else(|| extension_of(source_name)).as_deref() == extension
    };
    let last_format = |last: &Reading| last.format.clone();
    let by_extension = |extension: &str| format_of_extension(extension).map(str::to_owned);
    let format = (last.filter(is_alike).map(last_format))
        .or_else(|| by_extension(extension?))
        .or_else(|| last.map(last_format))
        .or_else(|| by_extension(&extension_of(source_name)?));
    // A version that was lost to damage has no format.
    format.filter(|format| !format.is_empty()).ok_or_else(|| {
        Error::input(format!("the name {} does not tell its format", quoted(source_name)))
            .guidance("Give --format csv, json, excel or parquet.")
    })
}

/// People load a workbook's sheets one after another, and do not expect each to replace the last.
fn check_sheet(last: &Object, given: &Object) -> Result<()> {
    let sheet = |options: &Object| match options.get("sheet")? {
        Value::Null => None,
        sheet => Some(sheet.as_str().map_or_else(|| sheet.to_string(), str::to_owned)),
    };
    match (sheet(last), sheet(given)) {
        (Some(last), Some(given)) if last.to_lowercase() != given.to_lowercase() => {
            let (last, given) = (quoted(&last), quoted(&given));
            Err(Error::unconfirmed(format!(
                "the sheet {given} would replace this source's rows from the sheet {last}"
            ))
            .guidance(
                "To keep both, give it its own --name and --label. If it is the next release, add --confirm.",
            ))
        }
        _ => Ok(()),
    }
}

fn extension_of(name: &str) -> Option<String> {
    let extension = Path::new(unpacked_name(name)).extension()?.to_str()?;
    (extension.len() <= limits::FORMAT_BYTES).then(|| extension.to_ascii_lowercase())
}

fn is_table(format: &str) -> bool {
    Format::named(format).is_some_and(Format::is_table)
}

/// With no label, a reader takes it from the source's name, which here is not the file's.
fn label_by_file(options: &mut Object, file_name: &str) {
    let stem = Path::new(unpacked_name(file_name)).file_stem().and_then(|stem| stem.to_str());
    if !options.contains_key("relationship") {
        options.entry("label").or_insert(stem.into());
    }
}

/// Leaves those of the last release's options that hold for this one too.
fn keep_lasting(last: &mut Object, given: &Object, [last_format, format]: [&str; 2]) {
    let constants = Vec::from_iter(TIMES.into_iter().filter(|key| is_constant(last, key)));
    let is_given = |key: &str| given.get(key).is_some_and(|value| !value.is_null());
    let has_rows_as_of = is_given("asOf") && !is_constant(given, "asOf");
    let was_relationship = last.contains_key("relationship");
    last.retain(|key, _| {
        let key = key.as_str();
        // Two ways to say one thing cannot both apply, so the new one takes the other's place.
        let is_displaced = match key {
            "asOf" => is_given("validFrom") || is_given("sourceTime"),
            "validFrom" => has_rows_as_of,
            "sourceTime" => is_given("asOf"),
            "validTo" => is_given("validFor"),
            "validFor" => is_given("validTo"),
            "links" => is_given("relationship"),
            "relationship" => is_given("links"),
            "label" => is_given("relationship") && !was_relationship,
            _ => false,
        };
        let suits_format = format == last_format
            || (is_table(format) == is_table(last_format) && FOR_OTHER_FORMATS.contains(&key));
        let is_lasting = !constants.contains(&key) && !ONE_RELEASE_ONLY.contains(&key);
        is_lasting && suits_format && !is_displaced && !given.contains_key(key)
    });
}

/// `--types` speaks only of the columns that it names. Gives the last release's types of the others, if there are any.
fn keep_other_types(last: Option<Value>, options: &mut Object) -> Option<Value> {
    let (Value::Object(mut last), Value::Object(given)) = (last?, options.get_mut("types")?) else {
        return None;
    };
    let named: HashSet<_> = given.keys().map(|column| folded_name(column)).collect();
    last.retain(|column, _| !named.contains(&folded_name(column)));
    given.extend(last.clone());
    (!last.is_empty()).then(|| last.into())
}

/// What the option says, if that is one time for the whole file. `None` if it is absent or names a column.
fn constant(options: &Object, key: &str) -> Result<Option<i64>> {
    let text = match options.get(key) {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(micros)) => micros.to_string(),
        _ => return Ok(None),
    };
    constant_time(&text, options.get("dateOrder").and_then(Value::as_str)).map_err(|error| error.under(key))
}

fn is_word(options: &Object, key: &str, word: &str) -> bool {
    options.get(key).and_then(Value::as_str).is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
}

fn is_constant(options: &Object, key: &str) -> bool {
    // A date that could be read in two ways is no column either.
    !matches!(constant(options, key), Ok(None))
        || (key == "asOf" && is_word(options, key, "now"))
        || (key == "validTo" && is_word(options, key, "infinity"))
}

fn release_date(options: &Object) -> Option<&Value> {
    ["asOf", "sourceTime"].into_iter().find(|key| is_constant(options, key)).and_then(|key| options.get(key))
}

/// People write `31 Jan 2020`. Workers, and the rest of the server, need only read what JSON requests may hold.
fn respell_dates(options: &mut Object) -> Result<()> {
    if is_word(options, "asOf", "now") {
        options.insert("asOf".into(), "now".into());
    }
    if is_word(options, "validTo", "infinity") {
        options.remove("validTo");
    }
    for key in TIMES {
        if let Some(micros) = constant(options, key)?.filter(|_| time::parse_json(&options[key]).is_err()) {
            options.insert(key.into(), time::format_micros(micros).into());
        }
    }
    Ok(())
}

/// Where all rows start at one time, `validFor` gives them one end, which a worker then need not work out.
fn end_period(options: &mut Object) -> Result<()> {
    let Some(period) = options.get("validFor") else { return Ok(()) };
    let refuse = |message: &str| Error::input(message).under("validFor");
    let period = period.as_str().ok_or_else(|| refuse("expected a string"))?;
    let period = Period::parse(period).map_err(|error| error.under("validFor"))?;
    if options.contains_key("validTo") {
        return Err(refuse("--valid-for and --valid-to both say when a row ends"));
    }
    let start = if options.contains_key("validFrom") { "validFrom" } else { "asOf" };
    if !options.contains_key(start) || is_word(options, "asOf", "now") && start == "asOf" {
        return Err(
            refuse("--valid-for needs a start").guidance("Give --valid-from, or --as-of with a date.")
        );
    }
    let end = constant(options, start)?.and_then(|start| period.end(start));
    options.extend(end.map(|end| ("validTo".into(), time::format_micros(end).into())));
    Ok(())
}
