//! `telha put`. One thread reads entries into batches while the previous batch commits. Batches commit
//! in order and each is atomic, so wherever the command stops, what is written is a prefix of the input.

mod write;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::pin::pin;

use indicatif::ProgressBar;
use serde_json::json;
use telha_contracts::v1::BatchWriteRequest;
use telha_contracts::{Audience, Reason};
use tokio::sync::mpsc;

use super::attribution::AttributionFlags;
use super::output::{counted, print_json, print_line, progress_bar, tx_time};
use super::times::SpanFlags;
use super::{Flags, input};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::json::fields;
use crate::json::stream::{Dialect, Piece, each_piece};
use crate::limits;
use crate::text::{Window, decoded};
use write::{Defaults, Write};

/// Leaves room for the framing of a full batch.
const BATCH_BYTES: usize = limits::REQUEST_BYTES - limits::PROPERTIES_BYTES;

/// Write records and relationships from JSON lines
///
/// A record:       {"id": "Person/ada", "labels": ["Person"], "properties": {"name": "Ada"}}
/// A relationship: {"type": "KNOWS", "fromId": "Person/ada", "toId": "Person/bob"}
///
/// An entry whose id exists replaces it over its "validTime": {"start": .., "end": ..}. The flags give
/// the span of entries that have none.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Put {
    /// [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    span: SpanFlags,
    /// Refuse an id that already exists
    #[arg(long)]
    new: bool,
    /// The most writes in one commit
    #[arg(long, value_name = "WRITES", default_value_t = limits::WRITES_PER_CALL as u64)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=limits::WRITES_PER_CALL as u64))]
    batch: u64,
    /// Pass over this many entries, to go on from where an earlier run stopped
    #[arg(long, value_name = "ENTRIES", default_value_t = 0)]
    skip: usize,
    #[command(flatten)]
    attribution: AttributionFlags,
}

/// Where an entry is, for a message.
#[derive(Clone, Copy, Default)]
struct Place {
    line: u64,
    /// Counting from 1.
    number: usize,
    /// Then the line alone would not find it.
    shares_line: bool,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}", self.line)?;
        if self.shares_line { write!(formatter, ", entry {}", self.number) } else { Ok(()) }
    }
}

#[derive(Default)]
struct Batch {
    request: BatchWriteRequest,
    record_places: Vec<Place>,
    relationship_places: Vec<Place>,
    last: Place,
    writes: usize,
    bytes: usize,
}

/// What the server has acknowledged.
#[derive(Default)]
struct Written {
    records: usize,
    relationships: usize,
    commits: usize,
    last: Option<Place>,
    last_id: String,
    tx_time: u64,
    /// The end of a batch that was sent, and neither acknowledged nor refused.
    in_doubt: Option<Place>,
}

impl Put {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let defaults = Defaults { valid_time: self.span.interval()?, upsert: !self.new };
        let client = flags.connect(Audience::App).await?;
        let (source, bar) = self.open()?;
        let (sender, batches) = mpsc::channel(1);
        let text = decoded(bar.wrap_read(source), None);
        let reader = tokio::task::spawn_blocking(move || self.read(text, defaults, &sender));

        let mut written = Written::default();
        let mut outcome = written.commit_all(&client, batches, &bar, flags).await;
        if outcome.is_ok() {
            outcome = reader.await.map_err(Error::internal).flatten();
        }
        bar.finish_and_clear();
        match outcome {
            Ok(()) if flags.json => Ok(()),
            Ok(()) => print_line(written.summary()),
            Err(error) => {
                let advice =
                    error.details().guidance.as_ref().map_or(String::new(), |advice| format!("{advice} "));
                Err(error.guidance(advice + &written.account()))
            }
        }
    }

    fn open(&self) -> Result<(Box<dyn Read + Send>, ProgressBar)> {
        let Some(path) = self.file.as_ref().filter(|path| path.as_os_str() != "-") else {
            return Ok((Box::new(input::standard_input("one JSON record a line")), ProgressBar::hidden()));
        };
        let file = File::open(path)
            .map_err(|error| Error::input(format!("cannot open {}: {error}", path.display())))?;
        let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        Ok((Box::new(file), progress_bar(size)))
    }

    fn read(&self, text: impl Read, defaults: Defaults, batches: &mpsc::Sender<Batch>) -> Result<()> {
        let (actor, reason) = (self.attribution.actor(), self.attribution.reason());
        let send = |mut batch: Batch| {
            (batch.request.actor, batch.request.reason) = (actor.clone(), reason.clone());
            batches.blocking_send(batch).map_err(|_| Error::new(Reason::Cancelled, "stopped"))
        };
        let (mut batch, mut place) = (Batch::default(), Place::default());
        let mut window = Window::new(text, limits::REQUEST_BYTES, "Save it as UTF-8.");
        each_piece(&mut window, Dialect::default(), |piece| {
            let Piece::Row { text, line } = piece else { return Ok(()) };
            place = Place { line, number: place.number + 1, shares_line: line == place.line };
            if place.number <= self.skip {
                return Ok(());
            }
            let write =
                fields::whole(text.as_bytes(), "the entry").and_then(|entry| Write::parse(entry, defaults));
            // The text is longer than its encoding, times aside.
            let (write, bytes) = (write.map_err(|error| error.within(place))?, text.len());
            let overflows =
                batch.writes + write.count() > self.batch as usize || batch.bytes + bytes > BATCH_BYTES;
            if overflows && batch.writes > 0 {
                send(std::mem::take(&mut batch))?;
            }
            batch.add(write, bytes, place);
            // Not left until the next entry, which on a pipe may be long in coming.
            if batch.writes >= self.batch as usize { send(std::mem::take(&mut batch)) } else { Ok(()) }
        })?;
        if batch.writes > 0 { send(batch) } else { Ok(()) }
    }
}

impl Batch {
    fn add(&mut self, write: Write, bytes: usize, place: Place) {
        self.writes += write.count();
        self.bytes += bytes;
        self.last = place;
        match write {
            Write::Record(record) => {
                self.request.records.push(record);
                self.record_places.push(place);
            }
            Write::Relationship(relationship) => {
                self.request.relationships.push(relationship);
                self.relationship_places.push(place);
            }
        }
    }

    /// The server names a write by its position in the request, and points from the top of its
    /// properties. People want its line, and a pointer from the top of what they wrote.
    fn locate(&self, error: Error) -> Error {
        let lists = [("records", &self.record_places), ("relationships", &self.relationship_places)];
        let located = lists.into_iter().find_map(|(list, places)| {
            let (position, rest) = strip_position(&error.details().message, list)?;
            Some((places.get(position)?, rest))
        });
        let Some((place, rest)) = located else { return error };
        let mut details = error.details().clone();
        details.message = format!("{place}: {rest}");
        let nested = strip_position(rest, "relationships")
            .map_or(String::new(), |(position, _)| format!("/relationships/{position}"));
        details.pointer = details.pointer.map(|pointer| format!("{nested}/properties{pointer}"));
        details.into()
    }
}

/// Splits `records[3]: rest` or `records[3].rest` into 3 and the rest.
fn strip_position<'a>(message: &'a str, list: &str) -> Option<(usize, &'a str)> {
    let (position, rest) = message.strip_prefix(list)?.strip_prefix('[')?.split_once(']')?;
    Some((position.parse().ok()?, rest.trim_start_matches([':', '.', ' '])))
}

impl Written {
    async fn commit_all(
        &mut self,
        client: &Client,
        mut batches: mpsc::Receiver<Batch>,
        bar: &ProgressBar,
        flags: &Flags,
    ) -> Result<()> {
        // Heeded between batches only, so that an interruption leaves no commit in doubt.
        let mut interruption = pin!(tokio::signal::ctrl_c());
        loop {
            let batch = tokio::select! {
                biased;
                _ = &mut interruption => return Err(Error::new(Reason::Cancelled, "interrupted")),
                batch = batches.recv() => batch,
            };
            let Some(mut batch) = batch else { return Ok(()) };
            let reply = client.write(std::mem::take(&mut batch.request)).await.map_err(|error| {
                self.in_doubt = may_have_committed(&error).then_some(batch.last);
                batch.locate(error)
            })?;
            self.records += batch.record_places.len();
            self.relationships += batch.writes - batch.record_places.len();
            self.commits += 1;
            self.last = Some(batch.last);
            self.last_id =
                reply.record_ids.iter().chain(&reply.relationship_ids).next().cloned().unwrap_or_default();
            self.tx_time = reply.tx_time;
            bar.set_message(self.amount());
            if flags.json {
                let (records, relationships) = (reply.record_ids, reply.relationship_ids);
                let line = json!({"recordIds": records, "relationshipIds": relationships, "txTime": tx_time(reply.tx_time)});
                bar.suspend(|| print_json(line))?;
            }
        }
    }

    fn amount(&self) -> String {
        let kinds = [(self.records, "record"), (self.relationships, "relationship")];
        Vec::from_iter(
            kinds.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun)),
        )
        .join(" and ")
    }

    fn summary(&self) -> String {
        let (amount, committed) = (self.amount(), tx_time(self.tx_time));
        match (self.records + self.relationships, self.commits) {
            (0, _) => "There was nothing to write.".into(),
            (1, _) => format!("Wrote {amount}, {}; committed {committed}.", self.last_id),
            (_, 1) => format!("Wrote {amount}; committed {committed}."),
            (_, commits) => format!("Wrote {amount} in {commits} commits; the last at {committed}."),
        }
    }

    /// What a run that stopped has left behind.
    fn account(&self) -> String {
        let sure = self.last.map(|last| format!("Written: {}, up to and including {last}.", self.amount()));
        let resume = self
            .last
            .map_or(String::new(), |last| format!(" To go on from there, add --skip {}.", last.number));
        match (sure, self.in_doubt) {
            (None, None) => "Nothing was written.".into(),
            (Some(sure), None) => format!("{sure} Nothing after it was.{resume}"),
            (sure, Some(doubt)) => format!(
                "{} The batch that ends at {doubt} was written whole or not at all; writing it again doubles only \
                 entries that have no id.{resume}",
                sure.as_deref().unwrap_or("No commit was acknowledged.")
            ),
        }
    }
}

fn may_have_committed(error: &Error) -> bool {
    use tonic::Code::{Cancelled, DeadlineExceeded, Internal, Unavailable};
    matches!(error.reason().code(), Cancelled | DeadlineExceeded | Internal | Unavailable)
}
