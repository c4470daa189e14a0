//! `telha config`

use std::path::PathBuf;

use telha_contracts::Audience;
use telha_contracts::v1::*;

use super::print_message;
use crate::cli::Flags;
use crate::cli::output::{counted, escaped, note, print_line};
use crate::error::Result;
use crate::settings::read_text;
use crate::transcode::Shape;

/// Show and change a running server's settings
#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Print the settings as a file, with secrets hidden
    Export,
    /// Replace the server's settings file, and reload. A hidden secret keeps its value
    Import {
        /// The new settings, in TOML
        file: PathBuf,
    },
    /// Read the settings file and the root keys again, as SIGHUP does
    Reload,
}

impl ConfigCommand {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let client = flags.connect(Audience::Operator).await?;
        let change = match self {
            Self::Import { file } => {
                client.call(ImportConfigurationRequest { toml: read_text(&file)? }).await?.change
            }
            Self::Reload => client.call(ReloadConfigurationRequest {}).await?.change,
            Self::Export => {
                let export = client.call(ExportConfigurationRequest {}).await?;
                if flags.json {
                    return print_message(&Shape::of::<ExportConfigurationResponse>(), &export);
                }
                export.toml.lines().try_for_each(|line| print_line(escaped(line)))?;
                export
                    .needs_restart
                    .iter()
                    .for_each(|key| note(format_args!("{key} takes effect at the next start")));
                return Ok(());
            }
        };
        let change = change.unwrap_or_default();
        if flags.json {
            return print_message(&Shape::of::<ConfigurationChange>(), &change);
        }
        print_line(format_args!("{} in use", counted(change.root_key_count as usize, "root key")))?;
        change.applied.iter().try_for_each(|key| print_line(escaped(&format!("{key} is now in effect"))))?;
        let waiting = |key| print_line(escaped(&format!("{key} takes effect at the next start")));
        change.needs_restart.iter().try_for_each(waiting)
    }
}
