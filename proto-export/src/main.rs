//! Writes `proto/` from the Rust contract, checks that it is current, and reports how it has changed.

mod changes;
mod files;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use telha_contracts::export::{self, ProtoFile};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Writes the .proto files from the Rust contract.
#[derive(Parser)]
struct Arguments {
    /// Write nothing, and fail if the files are out of date
    #[arg(long)]
    check: bool,
    /// The directory that holds buf.yaml
    #[arg(long, global = true, default_value = "proto")]
    dir: PathBuf,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Lists how the exported files differ from a commit's, breaking changes first
    Diff {
        /// A branch, tag or commit
        #[arg(long, value_name = "GIT_REF")]
        against: String,
    },
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("proto-export: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { check, dir, command }: &Arguments) -> Result<()> {
    // Writing removes the .proto files that it does not know, so be sure of the place first.
    if !dir.join("buf.yaml").is_file() {
        return Err(
            format!("{} has no buf.yaml; run this at the top of the repository", dir.display()).into()
        );
    }
    let (exported, on_disk) = (export::proto_files(), files::in_directory(dir)?);
    export::compile(exported.clone())?;
    let missing: Vec<&ProtoFile> = exported.iter().filter(|file| !on_disk.contains(file)).collect();
    let foreign: Vec<&ProtoFile> =
        on_disk.iter().filter(|file| exported.iter().all(|known| known.path != file.path)).collect();
    let stale: Vec<&str> = missing.iter().chain(&foreign).map(|file| file.path.as_str()).collect();
    let complaint = format!("out of date: {}. Run `cargo run --bin proto-export`", stale.join(", "));

    if *check && !stale.is_empty() {
        return Err(complaint.into());
    }
    if let Some(Command::Diff { against }) = command {
        if !stale.is_empty() {
            eprintln!("warning: {complaint}");
        }
        let before = export::compile(files::in_commit(dir, against)?)?.descriptor_pool();
        let after = export::compile(on_disk)?.descriptor_pool();
        print!("{}", changes::between(&before, &after).report(against));
        return Ok(());
    }
    write(dir, &missing, &foreign)
}

fn write(directory: &Path, missing: &[&ProtoFile], foreign: &[&ProtoFile]) -> Result<()> {
    for file in missing {
        let path = directory.join(&file.path);
        std::fs::create_dir_all(path.parent().unwrap_or(directory))?;
        std::fs::write(&path, &file.text)?;
        println!("wrote {}", path.display());
    }
    for file in foreign {
        let path = directory.join(&file.path);
        std::fs::remove_file(&path)?;
        println!("removed {}", path.display());
    }
    Ok(())
}
