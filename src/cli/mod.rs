//! The command line. `serve` is the server; the other commands are built on the client.
//!
//! A command returns an [`Error`], and its reason alone decides the exit code.

mod compact;
mod compare;
mod completions;
mod erase;
mod flags;
mod history;
mod hits;
mod indexes;
mod ingestion;
mod input;
mod key;
mod logging;
mod mcp;
mod migrations;
mod operations;
mod output;
mod policies;
mod put;
mod query;
mod records;
mod rows;
mod schema;
mod serve;
mod tenants;
mod times;
mod token;
mod version;
mod waiting;
mod watch;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::{Error, Result};
use flags::Flags;

/// A store of records and relationships that knows when each fact was true, and when it was known.
#[derive(Parser)]
#[command(name = "telha", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Put(put::Put),
    Patch(records::Patch),
    Get(records::Get),
    Delete(records::Delete),
    History(history::History),
    Query(query::Query),
    Compare(compare::Compare),
    Watch(watch::Watch),
    Ingest(Box<ingestion::Ingest>),
    Sources(ingestion::Sources),
    Jobs(ingestion::Jobs),
    Clarifications(ingestion::Clarifications),
    #[command(subcommand)]
    Connector(ingestion::ConnectorCommand),
    #[command(subcommand)]
    Schema(schema::SchemaCommand),
    Erase(erase::Erase),
    Status(operations::Status),
    Top(operations::Top),
    Events(operations::Events),
    Tenants(operations::Tenants),
    #[command(subcommand)]
    Config(operations::ConfigCommand),
    Diagnostics(operations::Diagnostics),
    Backup(operations::Backup),
    Restore(operations::Restore),
    Verify(operations::Verify),
    Salvage(operations::Salvage),
    Compact(compact::Compact),
    Mcp(mcp::Mcp),
    Token(token::Token),
    Key(key::Key),
    Completions(completions::Completions),
}

impl Command {
    async fn run(self, flags: &Flags) -> Result<()> {
        match self {
            Self::Serve(command) => command.run(flags).await,
            Self::Put(command) => command.run(flags).await,
            Self::Patch(command) => command.run(flags).await,
            Self::Get(command) => command.run(flags).await,
            Self::Delete(command) => command.run(flags).await,
            Self::History(command) => command.run(flags).await,
            Self::Query(command) => command.run(flags).await,
            Self::Compare(command) => command.run(flags).await,
            Self::Ingest(command) => command.run(flags).await,
            Self::Sources(command) => command.run(flags).await,
            Self::Jobs(command) => command.run(flags).await,
            Self::Clarifications(command) => command.run(flags).await,
            Self::Connector(command) => command.run(flags).await,
            Self::Schema(command) => command.run(flags).await,
            Self::Erase(command) => command.run(flags).await,
            Self::Tenants(command) => command.run(flags).await,
            Self::Watch(command) => command.run(flags).await,
            Self::Status(command) => command.run(flags).await,
            Self::Top(command) => command.run(flags).await,
            Self::Events(command) => command.run(flags).await,
            Self::Config(command) => command.run(flags).await,
            Self::Diagnostics(command) => command.run(flags).await,
            Self::Backup(command) => command.run(flags).await,
            Self::Restore(command) => command.run(flags),
            Self::Verify(command) => command.run(flags),
            Self::Salvage(command) => command.run(flags),
            Self::Compact(command) => command.run(flags),
            Self::Mcp(command) => command.run(flags).await,
            Self::Token(command) => command.run(flags),
            Self::Key(command) => command.run(flags),
            Self::Completions(command) => command.run(),
        }
    }
}

pub fn main() -> ExitCode {
    let Arguments { command, flags } = Arguments::parse();
    // The server answers calls on threads of its own, so this runtime has little to do.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let outcome = runtime.map_err(Error::internal).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(&flags));
        // A thread may still be waiting for standard input.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{}", describe(&error, flags.json));
            ExitCode::from(error.reason().exit_code())
        }
    }
}

fn describe(error: &Error, as_json: bool) -> String {
    let details = error.details();
    if as_json {
        let (reason, message) = (details.reason.slug(), &details.message);
        let (pointer, guidance) = (&details.pointer, &details.guidance);
        let error = serde_json::json!({"reason": reason, "message": message, "pointer": pointer, "guidance": guidance});
        return serde_json::json!({"error": error}).to_string();
    }
    let mut text = format!("error: {} ({})", escaped(&details.message), details.reason);
    if let Some(pointer) = details.pointer.as_deref().filter(|pointer| !pointer.is_empty()) {
        text += &format!("\n   at: {}", escaped(pointer));
    }
    if let Some(guidance) = &details.guidance {
        text += &format!("\n hint: {}", escaped(guidance));
    }
    text
}

/// Text that cannot move the cursor, recolour or reorder what a terminal shows.
fn escaped(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe_on_terminal(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

fn is_unsafe_on_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Writes a line to standard output. If the reader has gone, as `head` does, the program ends quietly.
fn print_line(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").map_err(output_failed)
}

fn output_failed(error: io::Error) -> Error {
    const KILLED_BY_SIGPIPE: i32 = 141;
    match error.kind() {
        io::ErrorKind::BrokenPipe => std::process::exit(KILLED_BY_SIGPIPE),
        _ => Error::internal(format_args!("cannot write the output: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_and_flags_do_not_clash() {
        <Arguments as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn an_error_cannot_drive_the_terminal() {
        let error = Error::input("é\u{1b}[2J").under("a\nb").guidance("\u{202E}x");
        assert_eq!(
            describe(&error, false),
            "error: é\\u{1b}[2J (input_invalid)\n   at: /a\\nb\n hint: \\u{202e}x"
        );
    }
}
