//! Turns a binary file into text, in a child process with capped memory and time.
//!
//! A valid workbook of 2 KB can ask its library for gigabytes, and a failed allocation ends a process. So the server
//! runs itself again for each such file. The child's standard input is the file. Its standard output is a scratch file
//! with a [`Summary`] on the first line and the text below, which the server reads while it grows, and as often as it needs.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use telha_contracts::Reason;

use super::ledger::scratch_failed;
use super::source::Source;
use crate::error::{Error, Result};
use crate::limits;
use crate::text::unreadable;

/// The hidden subcommand that leads to [`serve`].
pub const CHILD_COMMAND: &str = "convert-file";
const PIECE_BYTES: usize = 256 * 1024;
const PAUSE: Duration = Duration::from_millis(1);
const COMPLAINT_BYTES: usize = 64 * 1024;

#[derive(Serialize, Deserialize)]
pub enum Task {
    Sheet(SheetTask),
    Parquet,
}

#[derive(Serialize, Deserialize)]
pub struct SheetTask {
    pub name: Option<String>,
    pub has_header: bool,
    pub header_row: Option<u64>,
    /// Unless the reader is to find it.
    pub has_decimal_comma: Option<bool>,
}

/// What the child knows before the text.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub sheet: Option<String>,
    pub rows: Option<u64>,
    pub note: Option<String>,
}

/// An error on its way through the child's standard error.
#[derive(Serialize, Deserialize)]
struct Complaint {
    reason: String,
    message: String,
    guidance: Option<String>,
}

/// The server's side. Dropping it ends the child.
pub struct Conversion<'a> {
    child: RefCell<Child>,
    /// Read to its end already. A read still fails once the job is cancelled.
    content: RefCell<Box<dyn Read + 'a>>,
    output: File,
    complaints: File,
    text_start: u64,
    pub summary: Summary,
}

impl<'a> Conversion<'a> {
    pub fn start(source: &Source<'a>, task: &Task) -> Result<Self> {
        let scratch = || tempfile::tempfile_in(source.scratch_directory).map_err(scratch_failed);
        let (mut input, output, complaints) = (scratch()?, scratch()?, scratch()?);
        let (mut content, mut piece) = ((source.open)()?, vec![0; PIECE_BYTES]);
        while let length @ 1.. = content.read(&mut piece).map_err(unreadable)? {
            input.write_all(&piece[..length]).map_err(scratch_failed)?;
        }
        let mut spawn = || {
            input.rewind()?;
            // On Linux this is the running program even after an upgrade has replaced its file.
            let program =
                if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
            Command::new(program)
                .args([CHILD_COMMAND, &serde_json::to_string(task)?])
                .env_clear()
                // The allocator would reserve the whole cap at once.
                .env("MIMALLOC_ARENA_RESERVE", "32MiB")
                .stdin(input.try_clone()?)
                .stdout(output.try_clone()?)
                .stderr(complaints.try_clone()?)
                .spawn()
        };
        let child =
            spawn().map_err(|error| Error::internal(format_args!("cannot start a reader: {error}")))?;
        let (child, content) = (child.into(), content.into());
        let mut conversion =
            Self { child, content, output, complaints, text_start: 0, summary: Summary::default() };
        let mut line = String::new();
        BufReader::new(conversion.text()).read_line(&mut line).map_err(unreadable)?;
        conversion.text_start = line.len() as u64;
        conversion.summary = serde_json::from_str(&line).map_err(Error::internal)?;
        Ok(conversion)
    }

    /// From the start. It ends only when the child has succeeded.
    pub fn text(&self) -> impl Read {
        Follower { conversion: self, at: self.text_start }
    }

    fn has_succeeded(&self) -> Result<bool> {
        self.content.borrow_mut().read(&mut [0]).map_err(unreadable)?;
        match self.child.borrow_mut().try_wait().map_err(Error::internal)? {
            Some(status) if !status.success() => Err(self.failure(status)),
            status => Ok(status.is_some()),
        }
    }

    fn failure(&self, status: ExitStatus) -> Error {
        let mut said = vec![0; COMPLAINT_BYTES];
        let length = self.complaints.read_at(&mut said, 0).unwrap_or(0);
        let said = String::from_utf8_lossy(&said[..length]);
        if let Ok(Complaint { reason, message, guidance }) = serde_json::from_str(&said) {
            let error = Error::new(Reason::from_slug(&reason).unwrap_or(Reason::Internal), message);
            return guidance.into_iter().fold(error, Error::guidance);
        }
        let over = |what: &str, limit: u64| {
            Error::limit(
                &format!("the {what} that it takes to read the file"),
                format_args!("over {limit}"),
                limit,
            )
            .guidance("Unless the file is damaged, split it, or save it as CSV.")
        };
        match status.signal() {
            Some(libc::SIGABRT) if said.contains("memory allocation") => {
                over("memory in bytes", limits::CONVERSION_MEMORY_BYTES)
            }
            Some(libc::SIGXCPU) => over("processor time in seconds", limits::CONVERSION_SECONDS),
            Some(libc::SIGABRT | libc::SIGSEGV) => damaged("its reader crashed"),
            // Somebody stopped it, so the job is tried again.
            _ => Error::internal(format_args!("a reader ended with {status}: {said}")),
        }
    }
}

impl Drop for Conversion<'_> {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

struct Follower<'c, 'a> {
    conversion: &'c Conversion<'a>,
    at: u64,
}

impl Read for Follower<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let outcome = self.conversion.has_succeeded();
            let read = self.conversion.output.read_at(buffer, self.at);
            let length = read.map_err(|error| io::Error::other(scratch_failed(error)))?;
            // The summary is given even after a failure, since it names the sheet that failed.
            let is_summary = self.at == 0 && length > 0;
            if is_summary || outcome.map_err(io::Error::other)? || length > 0 || buffer.is_empty() {
                self.at += length as u64;
                return Ok(length);
            }
            std::thread::sleep(PAUSE);
        }
    }
}

/// Where the child writes.
pub struct Sink {
    file: BufWriter<File>,
    size_bytes: usize,
    /// It may change until the first text is written.
    pub summary: Option<Summary>,
}

impl Sink {
    pub fn new(file: File) -> Self {
        Self { file: BufWriter::with_capacity(PIECE_BYTES, file), size_bytes: 0, summary: None }
    }

    fn write_summary(&mut self) -> Result<()> {
        let Some(summary) = self.summary.take() else { return Ok(()) };
        let line = serde_json::to_string(&summary).map_err(Error::internal)?;
        writeln!(self.file, "{line}").and_then(|()| self.file.flush()).map_err(scratch_failed)
    }

    pub fn write(&mut self, text: &[u8]) -> Result<()> {
        self.write_summary()?;
        self.size_bytes += text.len();
        Error::check_limit(
            "the size in bytes of the table as text so far",
            self.size_bytes,
            limits::SOURCE_BYTES,
        )?;
        self.file.write_all(text).map_err(scratch_failed)
    }
}

/// The child's side. It ends the process.
pub fn serve(task: &str, convert: impl FnOnce(Task, File, &mut Sink) -> Result<()>) -> ! {
    std::panic::set_hook(Box::new(|panic| {
        complain(&damaged(panic.payload_as_str().unwrap_or("its reader failed")))
    }));
    let run = || {
        confine().map_err(Error::internal)?;
        let own =
            |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from).map_err(Error::internal);
        let mut sink = Sink::new(own(&io::stdout())?);
        let outcome =
            convert(serde_json::from_str(task).map_err(Error::internal)?, own(&io::stdin())?, &mut sink);
        outcome.and(sink.write_summary())?;
        sink.file.flush().map_err(scratch_failed)
    };
    match run() {
        Ok(()) => std::process::exit(0),
        Err(error) => complain(&error),
    }
}

fn confine() -> io::Result<()> {
    let lower = |resource: Resource, most: u64| {
        let Rlimit { current, maximum } = getrlimit(resource);
        setrlimit(
            resource,
            Rlimit { current: Some(current.map_or(most, |current| current.min(most))), maximum },
        )
    };
    // A core dump would be a copy of the file that no erasure finds.
    lower(Resource::Core, 0)?;
    lower(Resource::Cpu, limits::CONVERSION_SECONDS)?;
    #[cfg(target_os = "linux")]
    {
        lower(Resource::Data, limits::CONVERSION_MEMORY_BYTES)?;
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    }
    Ok(())
}

fn complain(error: &Error) -> ! {
    let (message, guidance) = (error.to_string(), error.details().guidance.clone());
    let _ = serde_json::to_writer(
        io::stderr(),
        &Complaint { reason: error.reason().slug().into(), message, guidance },
    );
    std::process::exit(1)
}

/// For what a library says of a file.
pub fn damaged(why: impl Display) -> Error {
    let why: String = why.to_string().chars().take(300).collect();
    Error::input(format!("the file is damaged, or cannot be read: {}", why.escape_debug()))
        .guidance("Check that it was copied whole, or save it again.")
}
