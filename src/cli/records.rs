//! `telha get`, `telha patch` and `telha delete`: one id at a time.

use serde_json::{Value, json};
use telha_contracts::v1::{
    DeleteRecordRequest, GetHistoryRequest, PatchStop, QueryRequest, UpdateRecordRequest,
};
use telha_contracts::{Audience, Reason};

use super::attribution::AttributionFlags;
use super::input::{self, Object};
use super::output::{escaped, from_server, moment, note, print_json, print_line, tx_time};
use super::times::{self, CoordinateFlags, SpanFlags};
use super::version::Version;
use super::{Flags, query};
use crate::error::{Error, Result, quoted};
use crate::graph::Id;
use crate::json::forms::{self, Form};
use crate::query::split_path;
use crate::time;
use crate::transcode::Shape;

/// Show a record or relationship, now or at another time
#[derive(clap::Args)]
pub struct Get {
    /// A UUID, or Label/key
    id: String,
    #[command(flatten)]
    coordinate: CoordinateFlags,
}

/// Change some of a record's properties, each until its value next changes
#[derive(clap::Args)]
pub struct Patch {
    /// A UUID, or Label/key
    id: String,
    /// A JSON merge patch, in which null removes a property [default: standard input, unless there are increments]
    #[arg(value_name = "JSON")]
    patch: Option<String>,
    /// Add to a number, over the whole span. The path is dotted
    #[arg(long, value_name = "PATH=NUMBER", value_parser = input::pair)]
    increment: Vec<(String, String)>,
    #[command(flatten)]
    span: SpanFlags,
    /// Cover later changes of these properties too
    #[arg(long)]
    overwrite_later: bool,
    /// When the source recorded the change
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_negative_numbers = true)]
    source_time: Option<i64>,
    #[command(flatten)]
    guard: Guard,
    #[command(flatten)]
    attribution: AttributionFlags,
}

/// End a record and its relationships, or one relationship; its history stays readable
#[derive(clap::Args)]
#[command(
    mut_arg("valid_from", |flag| flag.help("When it stops being true [default: now]")),
    mut_arg("valid_until", |flag| flag.help("Where the deletion ends [default: never]"))
)]
pub struct Delete {
    /// A UUID, or Label/key
    id: String,
    #[command(flatten)]
    span: SpanFlags,
    /// When the source recorded the deletion
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_negative_numbers = true)]
    source_time: Option<i64>,
    #[command(flatten)]
    guard: Guard,
    #[command(flatten)]
    attribution: AttributionFlags,
}

#[derive(clap::Args)]
struct Guard {
    /// Refuse if the id was written after this time, which is its lastTxTime as you read it
    #[arg(long, value_name = "TIME", value_parser = times::parse)]
    expected_tx_time: Option<i64>,
}

impl Get {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        Id::parse(&self.id)?;
        let client = flags.connect(Audience::App).await?;
        let question = |of: &str| {
            let mut question =
                Object::from_iter([("ids".into(), json!([self.id])), ("of".into(), of.into())]);
            self.coordinate.apply(&mut question);
            question
        };
        for of in ["records", "relationships"] {
            let page = client.call(QueryRequest { query_json: input::encoded(question(of)) }).await?;
            if let Some(record) = page.records.first() {
                return show(forms::record(record), flags);
            }
            if let Some(relationship) = page.relationships.first() {
                return show(forms::relationship(relationship), flags);
            }
        }
        // An id that was never written ends here, with the server's own refusal.
        let first =
            client.call(GetHistoryRequest { id: self.id.clone(), limit: 1, ..Default::default() }).await?;
        let of = if first.versions.is_empty() { "relationships" } else { "records" };
        let hint = query::at_other_times(&client, question(of)).await;
        Err(Error::new(Reason::NotFound, format!("{} is not visible at that time", quoted(&self.id)))
            .guidance(hint.unwrap_or_else(|| "`telha history` lists its versions.".into())))
    }
}

impl Patch {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let (source_record_time, source_record_time_before_epoch) = times::optional_to_wire(self.source_time);
        let patch = self.patch.as_deref().or((!self.increment.is_empty()).then_some("{}"));
        let request = UpdateRecordRequest {
            id: self.id,
            properties_json: input::encoded(input::object(patch, "the patch")?),
            increments_json: increments_json(&self.increment)?,
            valid_time: self.span.interval()?,
            source_record_time,
            source_record_time_before_epoch,
            expected_tx_time: self.guard.on_wire(),
            actor: self.attribution.actor(),
            reason: self.attribution.reason(),
            patch: true,
            overwrite_later: self.overwrite_later,
            ..Default::default()
        };
        let reply = flags.connect(Audience::App).await?.write(request).await?;
        let record = reply.record.unwrap_or_default();
        if flags.json && !reply.stops.is_empty() {
            let (shape, mut line) = (Shape::of::<PatchStop>(), json!(forms::record(&record)));
            let stops = reply.stops.iter().map(|stop| from_server::<Value>(&shape.json(stop)?));
            line["stops"] = stops.collect::<Result<_>>()?;
            return print_json(line);
        }
        show(forms::record(&record), flags)?;
        reply.stops.iter().try_for_each(note_stop)
    }
}

fn increments_json(pairs: &[(String, String)]) -> Result<Vec<u8>> {
    let mut all = Value::Null;
    for (path, amount) in pairs {
        let mut names = split_path(path).into_iter();
        let place = names.try_fold(&mut all, |parent, name| (!parent.is_number()).then(|| &mut parent[name]));
        let place = place.filter(|place| place.is_null());
        let place = place.ok_or_else(|| Error::input(format!("{} is incremented twice", quoted(path))))?;
        let number = amount.strip_prefix('+').unwrap_or(amount).parse();
        *place =
            Value::Number(number.map_err(|_| Error::input(format!("{} is not a number", quoted(amount))))?);
    }
    Ok(if all.is_null() { Vec::new() } else { all.to_string().into() })
}

fn note_stop(stop: &PatchStop) -> Result<()> {
    let vector = stop.vector.as_ref().map(|name| format!("the vector {name}"));
    let part = escaped(&stop.property.clone().or(vector).unwrap_or("the labels".into()));
    let time = moment(time::from_wire(stop.stop_time, stop.stop_time_before_epoch)?);
    note(format_args!(
        "The patch of {part} stops at {time}, where a later change stays. --overwrite-later covers it."
    ));
    Ok(())
}

impl Delete {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let (source_record_time, source_record_time_before_epoch) = times::optional_to_wire(self.source_time);
        let request = DeleteRecordRequest {
            source_record_time,
            source_record_time_before_epoch,
            id: self.id.clone(),
            valid_time: self.span.interval()?,
            expected_tx_time: self.guard.on_wire(),
            actor: self.attribution.actor(),
            reason: self.attribution.reason(),
            ..Default::default()
        };
        let committed = tx_time(flags.connect(Audience::App).await?.write(request).await?.tx_time);
        if flags.json {
            return print_json(json!({"txTime": committed}));
        }
        print_line(format_args!("Deleted {}; committed {committed}.", escaped(&self.id)))
    }
}

impl Guard {
    fn on_wire(&self) -> Option<u64> {
        times::optional_to_wire(self.expected_tx_time).0
    }
}

fn show(form: Form<'_>, flags: &Flags) -> Result<()> {
    if flags.json { print_json(form) } else { Version::of(form)?.print() }
}
