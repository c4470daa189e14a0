//! The command line. `serve` is the server; the other commands are built on the client.
//!
//! A command returns an [`Error`], and its reason alone decides the exit code.

mod access;
mod attribution;
mod batch;
mod compact;
mod compare;
mod erase;
mod flags;
mod history;
mod hits;
mod indexes;
mod ingestion;
mod input;
mod key;
mod log;
mod logging;
mod mcp;
mod migrations;
mod operations;
mod output;
mod policies;
mod put;
mod query;
mod records;
mod revert;
mod rows;
mod schema;
mod serve;
mod tenants;
mod times;
mod token;
mod version;
mod waiting;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::error::{Error, Result};
use crate::ingest::formats;
use flags::Flags;
use output::describe;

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
    Batch(batch::Batch),
    Revert(revert::Revert),
    History(history::History),
    Log(log::Log),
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
    #[command(subcommand)]
    Access(access::AccessCommand),
    /// Print a script that completes commands and flags in a shell
    Completions {
        shell: Shell,
    },
    /// What a server runs to read a workbook or Parquet
    #[command(name = formats::CHILD_COMMAND, hide = true)]
    Convert {
        task: String,
    },
}

impl Command {
    async fn run(self, flags: &Flags) -> Result<()> {
        match self {
            Self::Serve(command) => command.run(flags).await,
            Self::Put(command) => command.run(flags).await,
            Self::Patch(command) => command.run(flags).await,
            Self::Get(command) => command.run(flags).await,
            Self::Delete(command) => command.run(flags).await,
            Self::Batch(command) => command.run(flags).await,
            Self::Revert(command) => command.run(flags).await,
            Self::History(command) => command.run(flags).await,
            Self::Log(command) => command.run(flags).await,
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
            Self::Access(command) => command.run(flags).await,
            Self::Convert { task } => formats::convert_standard_input(&task),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "telha", &mut script);
                output::print_line(String::from_utf8_lossy(&script).trim_end())
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_and_flags_do_not_clash() {
        Arguments::command().debug_assert();
    }
}
