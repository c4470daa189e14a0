//! Turns the rows of a table, CSV or JSON, into records and relationships.
//!
//! Every row gets an id that the next version of the source will give it again: `Label/key`, or else a
//! digest of the source's name and the row's own values. That is what lets a version replace the one
//! before it row by row.

use std::borrow::Cow;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use smallvec::{SmallVec, smallvec};
use unicode_normalization::UnicodeNormalization;

use super::columns::{ColumnType, Tally};
use super::dates::{DateStyle, Order, infinity};
use super::judge::{Judge, TimeStyle};
use super::ledger::{Occurrences, Versions};
use super::markers::is_marker;
use super::options::{Declared, Options, Target, TimeSource};
use super::output::Output;
use super::source::Source;
use crate::error::{Error, Result, quoted};
use crate::graph::Id;
use crate::ingest::submission::{Ambiguity, Choice, Edge, End, Times};
use crate::json::Properties;
use crate::time::{EARLIEST_MICROS, LATEST_MICROS, SourceTime, Span, ValidTime};

/// Stands for the commit, which is where a span with no start begins.
const UNDATED: ValidTime = ValidTime(LATEST_MICROS + 1);

/// A row's text in each column that the options name; empty where it has none.
pub type NamedCells<'a> = SmallVec<[Cow<'a, str>; 6]>;

pub struct Row<'a> {
    pub span: u32,
    pub named: NamedCells<'a>,
    /// Or why the row cannot be used.
    pub properties: Result<Properties>,
    /// The row's values apart from its times. Needed only where there is no key.
    pub content: &'a [u8],
}

/// What a survey of the whole table found out about its rows and their times.
pub struct Dating {
    styles: [TimeStyle; 3],
    /// No fewer than the rows whose ids will be counted.
    counted_rows: u64,
}

impl Dating {
    /// `column` gives the tally and the declared type of one of the options' named columns.
    pub fn new<'a>(
        options: &Options,
        judge: &mut Judge<'_>,
        rows: u64,
        column: impl Fn(usize) -> (&'a Tally, Option<Declared>),
    ) -> Result<Self> {
        let mut dating = Self { styles: [TimeStyle::Known(DateStyle::Year); 3], counted_rows: rows };
        // An answer moves a record and its links, but not a row that is a relationship.
        let is_movable = options.relationship.is_none() && options.times[0] != TimeSource::None;
        for (role, source) in options.times.into_iter().enumerate() {
            let TimeSource::Column(named) = source else { continue };
            let (tally, declared) = column(named);
            let may_ask = options.clarify && is_movable && role < 2;
            dating.styles[role] = judge.time_column(&options.named[named].name, tally, declared, may_ask)?;
            if role != 1 && !options.key.is_empty() && !options.clarify {
                dating.counted_rows = dating.counted_rows.min(rows.saturating_sub(tally.filled));
            }
        }
        Ok(dating)
    }

    /// The type of a time column, for when it is part of the key too.
    pub fn column_type(&self, options: &Options, is_wanted: impl Fn(usize) -> bool) -> ColumnType {
        let known = options.times.into_iter().zip(self.styles).find_map(|role| match role {
            (TimeSource::Column(named), TimeStyle::Known(style)) if is_wanted(named) => Some(style),
            _ => None,
        });
        known.map_or(ColumnType::Text, ColumnType::Date)
    }
}

pub struct Mapper<'a> {
    options: &'a Options,
    connector: &'a str,
    source_name: &'a str,
    label: String,
    styles: [TimeStyle; 3],
    occurrences: Occurrences<'a>,
    /// Only where rows with links may be versions of one record.
    versions: Option<Versions<'a>>,
    /// The first date that could be read in two ways.
    doubtful_date: Option<String>,
    name: String,
}

/// Runs `pass` over the table's rows, twice if a rehearsal is needed.
pub fn submit<'a>(
    source: &'a Source<'_>,
    options: &'a Options,
    dating: &Dating,
    output: &mut Output<'_>,
    pass: impl Fn(&mut Mapper<'a>, &mut Output<'_>) -> Result<()>,
) -> Result<()> {
    let is_dated = [0, 2].iter().any(|role| matches!(options.times[*role], TimeSource::Column(_)));
    let has_versioned_links = is_dated && !options.key.is_empty() && !options.links.is_empty();
    let label = match &options.relationship {
        Some((relationship_type, _)) if options.label.is_none() => relationship_type.to_string(),
        _ => options.label_for(source.name),
    };
    let mut mapper = Mapper {
        options,
        connector: source.connector,
        source_name: source.name,
        label,
        styles: dating.styles,
        occurrences: Occurrences::new(dating.counted_rows, source.scratch_directory),
        versions: has_versioned_links.then(|| Versions::new(source.scratch_directory)),
        doubtful_date: None,
        name: String::new(),
    };
    if has_versioned_links || matches!(mapper.occurrences, Occurrences::Rehearsed(_)) {
        pass(&mut mapper, &mut Output::new(&mut |_| Ok(())))?;
        mapper.occurrences.settle()?;
        mapper.versions.as_mut().map(Versions::settle).transpose()?;
    }
    pass(&mut mapper, output)
}

/// A row that is fit to be written.
struct Usable {
    properties: Properties,
    times: Times,
    /// The times if the month comes first, where that is still to be asked.
    other_times: Times,
    ends: Option<[Id; 2]>,
}

impl Mapper<'_> {
    pub fn add(&mut self, row: Row<'_>, output: &mut Output<'_>) -> Result<()> {
        let Row { span, named, properties, content } = row;
        self.note_spellings(&named, output);
        let key = self.key(&named);
        let usable =
            properties.and_then(|properties| key.clone().and_then(|_| self.check(properties, &named)));
        let key = key.ok().flatten();
        let Usable { properties, times, other_times, ends } = match usable {
            Ok(usable) => usable,
            Err(why) => {
                let links = key.into_iter().flat_map(|id| self.links(id, &named)).map(|(id, ..)| id);
                output.set_aside(span, &why, links.chain(key).collect());
                return Ok(());
            }
        };
        // Exports have such rows where a record changed twice in one day. They say nothing, but are submitted all
        // the same, so that erasure can find their text.
        let is_empty = times.is_empty();
        if is_empty && key.is_none() && ends.is_none() {
            return Ok(());
        }
        let is_own = |role: usize| matches!(self.options.times[role], TimeSource::Column(_));
        let is_version = (is_own(0) && times.start.is_some()) || (is_own(2) && times.source.is_some());
        let id = match key {
            Some(id) if is_version || is_empty || self.occurrences.earlier(id)? == 0 => id,
            Some(id) => {
                let values: Vec<_> =
                    self.options.key.iter().map(|column| quoted(&named[*column])).take(4).collect();
                let why =
                    format!("an earlier row has the same key, {}, and neither has a date", values.join(", "));
                output.set_aside_repeat(span, why, id);
                return Ok(());
            }
            None => {
                let own = |role: usize, time: Option<i64>| {
                    time.filter(|_| is_own(role)).unwrap_or(i64::MIN).to_le_bytes()
                };
                let Times { start, end, source } = times;
                let times = [
                    own(0, start.map(|time| time.0)),
                    own(1, end.map(|time| time.0)),
                    own(2, source.map(|time| time.0)),
                ];
                unkeyed_id(
                    &mut self.occurrences,
                    [self.connector, self.source_name],
                    &[times.as_flattened(), content],
                )?
            }
        };

        if let (Some((relationship_type, _)), Some(ends)) = (&self.options.relationship, ends) {
            let (relationship_type, [from, to]) = (relationship_type.clone(), ends.map(End::Id));
            output.edge(Edge {
                id: Some(id),
                relationship_type,
                from,
                to,
                properties,
                times,
                is_superseded: false,
                spans: smallvec![span],
            });
            return Ok(());
        }
        let node = output.node(id, &self.label, properties, times, span);
        if times != other_times {
            self.ask(node, [times, other_times], &named, output);
        }
        if !self.options.links.is_empty() {
            let links = self.links(id, &named);
            let pieces = if is_empty {
                smallvec![(times, false)]
            } else {
                self.refuse_doubtful_versions(id, &named)?;
                self.link_times(id, times, &named, !links.is_empty())?
            };
            for (link, relationship_type, to) in links {
                for &(times, is_superseded) in &pieces {
                    let (relationship_type, properties) = (relationship_type.clone(), Properties::default());
                    let (from, to, spans) = (End::Node(node), End::Id(to), smallvec![span]);
                    output.edge(Edge {
                        id: Some(link),
                        relationship_type,
                        from,
                        to,
                        properties,
                        times,
                        is_superseded,
                        spans,
                    });
                }
            }
        }
        Ok(())
    }

    /// For [`spellings`](crate::ingest::spellings): the ids that the row names, beside those of their other spellings.
    fn note_spellings(&mut self, named: &NamedCells<'_>, output: &mut Output<'_>) {
        if named.iter().all(|cell| cell.is_ascii()) {
            return;
        }
        let forms: [fn(&str) -> String; 2] = [|text| text.nfc().collect(), |text| text.nfd().collect()];
        for form in forms {
            let other = NamedCells::from_iter(named.iter().map(|cell| form(cell).into()));
            if other != *named {
                let pairs = self.ids_named_in(named).into_iter().zip(self.ids_named_in(&other));
                output.batch.spellings.extend(pairs.filter(|(id, other)| id != other).map(<[Id; 2]>::from));
            }
        }
    }

    fn ids_named_in(&mut self, named: &NamedCells<'_>) -> SmallVec<[Id; 4]> {
        let (Options { links, relationship, .. }, key) = (self.options, self.key(named).ok().flatten());
        let targets = links.iter().map(|(_, to)| to).chain(relationship.iter().flat_map(|(_, ends)| ends));
        targets.filter_map(|target| target_id(&mut self.name, target, named)).chain(key).collect()
    }

    fn key(&mut self, named: &NamedCells<'_>) -> Result<Option<Id>> {
        if let Some(empty) = self.options.key.iter().find(|column| named[**column].is_empty()) {
            return Err(self.empty(*empty, "key"));
        }
        let values = self.options.key.iter().map(|column| &*named[*column]);
        Ok((!self.options.key.is_empty()).then(|| named_id(&mut self.name, &self.label, values)))
    }

    fn empty(&self, column: usize, role: &str) -> Error {
        Error::input(format!("the {role} column {} is empty", quoted(&self.options.named[column].name)))
    }

    fn check(&mut self, properties: Properties, named: &NamedCells<'_>) -> Result<Usable> {
        let ends = match &self.options.relationship {
            Some((_, [from, to])) => Some([
                target_id(&mut self.name, from, named).ok_or_else(|| self.empty(from.column, "from"))?,
                target_id(&mut self.name, to, named).ok_or_else(|| self.empty(to.column, "to"))?,
            ]),
            None => None,
        };
        let day_first = self.times(named, Order::DayMonthYear);
        let is_asked = self.styles.contains(&TimeStyle::Asked);
        let month_first = if is_asked { self.times(named, Order::MonthDayYear) } else { day_first.clone() };
        // A reading under which the row would end before it starts is no reading, and an answer needs a start.
        let times = day_first.or(month_first.clone())?;
        let other_times = month_first
            .ok()
            .filter(|other| other.start.is_some() && !other.is_empty() && !times.is_empty())
            .unwrap_or(times);
        Ok(Usable { properties, times, other_times, ends })
    }

    fn times(&self, named: &NamedCells<'_>, guess: Order) -> Result<Times> {
        let read = |role: usize| match self.options.times[role] {
            TimeSource::Constant(micros) => Ok(Some(micros)),
            TimeSource::Column(column) if !named[column].is_empty() && !is_marker(&named[column]) => {
                let style = match self.styles[role] {
                    TimeStyle::Known(style) => style,
                    TimeStyle::Asked => DateStyle::Found(guess),
                };
                let misfit =
                    || ColumnType::Date(style).misfit(&self.options.named[column].name, &named[column]);
                match (role, infinity(&named[column])) {
                    (0, Some(-1)) => Ok(Some(EARLIEST_MICROS)),
                    (1, Some(1)) => Ok(None),
                    _ => style.read(&named[column]).map(|moment| Some(moment.micros())).ok_or_else(misfit),
                }
            }
            _ => Ok(None),
        };
        let (start, source) = (read(0)?, read(2)?.map(SourceTime));
        let end = match (self.options.period, self.options.times[0]) {
            (Some(period), TimeSource::Column(column)) => {
                period.end(start.ok_or_else(|| self.empty(column, "start"))?)
            }
            _ => read(1)?,
        };
        Times::new(start.map(ValidTime), end.map(ValidTime), source)
    }

    /// The id, type and far end of each link that the row has a value for.
    fn links(&mut self, from: Id, named: &NamedCells<'_>) -> SmallVec<[(Id, Arc<str>, Id); 2]> {
        let link = |(relationship_type, target): &(Arc<str>, Target)| {
            let to = target_id(&mut self.name, target, named)?;
            Some((Id::of_link(relationship_type, from, to), relationship_type.clone(), to))
        };
        self.options.links.iter().filter_map(link).collect()
    }

    /// Where one version's links end depends on when the next begins, and an answer could not mend that.
    fn refuse_doubtful_versions(&mut self, id: Id, named: &NamedCells<'_>) -> Result<()> {
        let is_doubtful = self.versions.is_some() && self.styles.contains(&TimeStyle::Asked);
        if is_doubtful && self.occurrences.earlier(Id::derived(&[b"telha-asked:", id.as_bytes()]))? > 0 {
            let key = quoted(&named[self.options.key[0]]);
            let message = format!(
                "the key {key} has several rows with links, whose dates could be day first or month first"
            );
            return Err(Error::input(message).guidance("Set --date-order dmy or --date-order mdy."));
        }
        Ok(())
    }

    /// A row's links hold only while the row does: whoever moves to another team leaves the first. With each span comes
    /// whether it is [superseded](Edge::is_superseded).
    fn link_times(
        &mut self,
        id: Id,
        times: Times,
        named: &NamedCells<'_>,
        has_links: bool,
    ) -> Result<SmallVec<[(Times, bool); 1]>> {
        let span = Span::new(times.start.unwrap_or(UNDATED), times.end.unwrap_or(ValidTime::MAX));
        let (Some(versions), Ok(span)) = (&mut self.versions, span) else {
            return Ok(smallvec![(times, false)]);
        };
        let pieces = versions.pieces(id, span, times.source)?;
        if has_links && pieces.iter().any(|(piece, _)| piece.end == UNDATED) {
            let key = quoted(&named[self.options.key[0]]);
            let message = format!(
                "the key {key} has a row with no start among dated ones, so when its links change is unknown"
            );
            return Err(Error::input(message).guidance("Give that row its date."));
        }
        let dated = |time: ValidTime| (time < UNDATED).then_some(time);
        let with_times = |(piece, is_superseded): &(Span, bool)| {
            (Times { start: dated(piece.start), end: dated(piece.end), ..times }, *is_superseded)
        };
        Ok(pieces.iter().map(with_times).collect())
    }

    /// All the doubtful dates of a file are one question.
    fn ask(&mut self, node: u32, readings: [Times; 2], named: &NamedCells<'_>, output: &mut Output<'_>) {
        let example = self.doubtful_date.get_or_insert_with(|| {
            let role = usize::from(readings[0].start == readings[1].start);
            let TimeSource::Column(column) = self.options.times[role] else { return String::new() };
            format!("{} in column {}", quoted(&named[column]), quoted(&self.options.named[column].name))
        });
        if output.batch.ambiguities.is_empty() {
            let choice = |label: &str| Choice { label: label.to_owned(), valid_times: Vec::new() };
            output.batch.ambiguities.push(Ambiguity {
                key: Some("dateOrder".to_owned()),
                question: format!(
                    "In {}, does the day or the month come first in {example}?",
                    quoted(self.source_name)
                ),
                nodes: Vec::new(),
                options: vec![choice("day first"), choice("month first")],
                ranking: self.options.ask.clone(),
            });
        }
        let ambiguity = &mut output.batch.ambiguities[0];
        ambiguity.nodes.push(node);
        for (choice, reading) in ambiguity.options.iter_mut().zip(readings) {
            choice.valid_times.extend(reading.span());
        }
    }
}

fn target_id(name: &mut String, target: &Target, named: &NamedCells<'_>) -> Option<Id> {
    let value = &*named[target.column];
    (!value.is_empty()).then(|| named_id(name, &target.label, [value]))
}

/// The id of `label/value/value…`. `name` is room to spell that in.
fn named_id<'a>(name: &mut String, label: &str, values: impl IntoIterator<Item = &'a str>) -> Id {
    label.clone_into(name);
    for value in values {
        name.push('/');
        if value.bytes().any(|byte| byte == b'%' || byte == b'/') {
            name.push_str(&value.replace('%', "%25").replace('/', "%2F"));
        } else {
            name.push_str(value);
        }
    }
    Id::named(name)
}

/// Equal rows are told apart by how many came before. `source` is its connector and its name.
pub fn unkeyed_id(occurrences: &mut Occurrences<'_>, source: [&str; 2], content: &[&[u8]]) -> Result<Id> {
    let mut digest = Sha256::new();
    for name in source {
        digest.update((name.len() as u32).to_le_bytes());
        digest.update(name);
    }
    content.iter().for_each(|part| digest.update(part));
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest.finalize()[..16]);
    let first = Id(uuid::Builder::from_custom_bytes(bytes).into_uuid());
    Ok(match occurrences.earlier(first)? {
        0 => first,
        earlier => Id::derived(&[b"telha-repeat:", first.as_bytes(), &earlier.to_le_bytes()]),
    })
}
