//! Telha against programs that do one of its jobs and nothing else. Each runs inside a Python process.

mod csv_load;

use std::ffi::OsStr;
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;

pub use csv_load::{csv_load, csv_load_narrow};

use crate::Result;

/// What a command prints, as JSON.
fn json_from<T: DeserializeOwned>(command: &mut Command) -> Result<T> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{} failed: {}", command.get_program().display(), output.status).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Runs a script where the peers are installed.
fn python<T: DeserializeOwned>(script: &str, arguments: &[&OsStr]) -> Result<T> {
    let python =
        std::env::var_os("TELHA_BENCH_PYTHON").ok_or("`benches/run` installs this peer; use that")?;
    json_from(Command::new(python).args(["-c", script]).args(arguments))
}
