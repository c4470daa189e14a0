//! The worker inside the server, which reads the formats of `ingest.builtin_formats`.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, mpsc};

use super::Ingestion;
use crate::error::{Error, Result, quoted};
use crate::ingest::assignment::Assignment;
use crate::ingest::formats::{self, Format, Options, Source};
use crate::ingest::submission::Submission;
use crate::interrupt::Interrupt;
use crate::jobs::RunnerBuilder;
use crate::runtime::Runtime;
use crate::settings::Settings;

/// A smaller source is a batch or two, and not worth a thread.
const OVERLAP_BYTES: u64 = 1 << 20;

pub fn register_builtin_worker(
    runner: &mut RunnerBuilder,
    ingestion: &Arc<Ingestion>,
    runtime: &Runtime,
) -> Result<()> {
    let names = &runtime.settings.ingest.builtin_formats;
    if let Some(unknown) = names.iter().find(|name| Format::named(name).is_none()) {
        let message = format!("ingest.builtin_formats names {}, which is not built in", quoted(unknown));
        return Err(
            Error::input(message).guidance("The built-in formats are csv, json, text, excel and parquet.")
        );
    }
    for format in
        Format::ALL.into_iter().filter_map(|format| builtin_format(&runtime.settings, format.name()))
    {
        let scratch = runtime.scratch_directory();
        ingestion.read_in_core(runner, format.name(), move |work| ingest(format, work, &scratch));
    }
    Ok(())
}

/// The format of this name, unless it is left to outside workers.
pub(super) fn builtin_format(settings: &Settings, name: &str) -> Option<Format> {
    Format::named(name).filter(|_| settings.ingest.builtin_formats.iter().any(|listed| listed == name))
}

fn ingest(format: Format, work: &Assignment<'_>, scratch_directory: &Path) -> Result<()> {
    if work.file.content.length < OVERLAP_BYTES {
        return parse(format, work, scratch_directory, &mut |submission| work.submit(submission));
    }
    // The next batch is parsed while this one is submitted.
    let (sender, batches) = mpsc::sync_channel(1);
    std::thread::scope(|threads| {
        let committer = threads.spawn(|| work.submit_all(batches));
        let parsed =
            parse(format, work, scratch_directory, &mut |batch| sender.send(batch).map_err(Error::internal));
        drop(sender);
        // If both failed, the parser did so only for want of the committer.
        committer.join().map_err(|_| Error::internal("committing a batch panicked"))?.and(parsed)
    })
}

fn parse(
    format: Format,
    work: &Assignment<'_>,
    scratch_directory: &Path,
    submit: &mut dyn FnMut(Submission) -> Result<()>,
) -> Result<()> {
    let reading = &work.file.reading;
    let mut options = Options::parse(format, &reading.options_json)?
        .following(reading.extension.as_deref(), &work.inferred_json)?;
    options.encoding = options.encoding.or(work.file.is_ascii.then_some(encoding_rs::UTF_8));
    let open = || Ok(Box::new(Interruptible(work.content(), work.interrupt().clone())) as Box<dyn Read>);
    let (name, connector) = (&work.name.name, &work.name.connector);
    formats::read(&Source { name, connector, open: &open, scratch_directory }, &options, submit)
}

/// Stops the passes that submit nothing, and so would not otherwise hear of a cancellation.
pub struct Interruptible<R>(pub R, pub Interrupt);

impl<R: Read> Read for Interruptible<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other)?;
        self.0.read(buffer)
    }
}
