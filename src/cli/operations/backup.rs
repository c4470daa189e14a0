//! `telha backup`, `restore` and `verify`

use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use indicatif::HumanBytes;
use serde_json::json;
use telha_contracts::v1::BackupRequest;
use telha_contracts::{Audience, Reason};

use super::{named_ids, named_tenant};
use crate::cli::output::{ShareBar, Table, counted, note, print_json, print_json_lines, progress_bar};
use crate::cli::serve::open_store;
use crate::cli::{Flags, escaped, output_failed, print_line};
use crate::clock::Clock;
use crate::engine::operations::{check_backup, restore, verify};
use crate::error::{Error, Result};
use crate::graph::codec::damaged;
use crate::store::{LmdbStore, Store, StoreError};
use crate::time::format_micros;

/// Copy a running server's data to a file: everything, or the tenant that --tenant names
#[derive(clap::Args)]
pub struct Backup {
    /// A file that does not exist yet, or - for standard output
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        if self.file == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(Error::input("a backup is not text").guidance("Name a file, or use a pipe."));
            }
            download(flags, |bytes| io::stdout().write_all(bytes).map_err(output_failed)).await?;
            return io::stdout().flush().map_err(output_failed);
        }
        let (path, started) = (self.file.display(), Instant::now());
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                Error::new(Reason::AlreadyExists, format!("{path} exists already"))
                    .guidance("Choose a new name.")
            }
            io::ErrorKind::StorageFull => Error::from(StoreError::DiskFull).within(&path),
            _ => Error::input(format!("cannot write {path}: {error}")),
        };
        if self.file.symlink_metadata().is_ok() {
            return Err(failed(io::ErrorKind::AlreadyExists.into()));
        }
        // The file gets its name only once it is whole, on disk, and has been read back.
        let directory =
            self.file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let mut draft =
            tempfile::Builder::new().prefix(".telha-backup-").tempfile_in(directory).map_err(failed)?;
        let (tenants, bytes) = tokio::select! {
            downloaded = download(flags, |bytes| draft.write_all(bytes).map_err(failed)) => downloaded?,
            _ = tokio::signal::ctrl_c() => return Err(Error::new(Reason::Cancelled, "the backup was interrupted")),
        };
        draft.as_file().sync_all().and_then(|()| draft.rewind()).map_err(failed)?;
        check_file(draft.as_file())?;
        draft.persist_noclobber(&self.file).map_err(|refusal| failed(refusal.error))?;
        File::open(directory).and_then(|directory| directory.sync_all()).map_err(failed)?;

        let elapsed = started.elapsed();
        if flags.json {
            return print_json(json!({"tenants": tenants, "bytes": bytes, "seconds": elapsed.as_secs_f64()}));
        }
        let what = counted(tenants as usize, "tenant");
        print_line(escaped(&format!("backed up {what} to {path}: {} in {elapsed:.1?}", HumanBytes(bytes))))
    }
}

/// Gives how many tenants and bytes there were.
async fn download(flags: &Flags, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<(u64, u64)> {
    let (tenant_id, organization_id) = named_ids(flags)?;
    let client = flags.connect(Audience::Operator).await?;
    let mut pieces = client.stream(BackupRequest { tenant_id, organization_id }).await?;
    let (bar, mut tenants, mut bytes) = (progress_bar(None), 0, 0);
    while let Some(piece) = pieces.message().await? {
        write(&piece.content)?;
        (tenants, bytes) = (piece.tenant_count, bytes + piece.content.len() as u64);
        bar.set_message(format!("{} of {tenants} tenants, {}", piece.tenants_done, HumanBytes(bytes)));
    }
    Ok((tenants, bytes))
}

/// Gives when the backup was taken, and its tenants.
fn check_file(file: &File) -> Result<(i64, Vec<String>)> {
    let bar = progress_bar(file.metadata().ok().map(|metadata| metadata.len())).with_message("checking");
    let (header, sections) = check_backup(file, &mut |offset| bar.set_position(offset))?;
    let names =
        sections.into_iter().filter_map(|section| section.tenant).map(|ids| format!("{}/{}", ids.0, ids.1));
    Ok((header.taken_micros, names.collect()))
}

fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))
}

/// Opens the store that the server would, and closes it again whatever `work` comes to.
fn with_store<T>(flags: &Flags, work: impl FnOnce(&Arc<dyn Store>) -> Result<T>) -> Result<T> {
    if flags.address.is_some() {
        return Err(Error::input("this command opens the store itself, so --address means nothing to it")
            .guidance("Run it where the server runs, with the server's --config or --data-dir."));
    }
    tokio::task::block_in_place(|| {
        let store = open_store(&flags.settings()?).map_err(|error| match error.reason() {
            Reason::StoreUnavailable => {
                error.guidance("This command opens the store itself. Stop the server first.")
            }
            _ => error,
        })?;
        let outcome = work(&store);
        let closed = store.close();
        outcome.and_then(|outcome| Ok(closed.map(|()| outcome)?))
    })
}

/// Put a backup into an empty store, with the server stopped; or only the tenant that --tenant names
#[derive(clap::Args)]
pub struct Restore {
    /// Made by `telha backup`, from either back end
    file: PathBuf,
}

impl Restore {
    pub fn run(self, flags: &Flags) -> Result<()> {
        let (file, only, started) = (open(&self.file)?, named_tenant(flags)?, Instant::now());
        let restored = with_store(flags, |store| {
            let bar = ShareBar::new("restoring");
            restore(&**store, &Clock::system(), file, only.as_ref(), &mut |share| bar.set(share))
        })?;
        let (taken, elapsed) = (format_micros(restored.taken_micros), started.elapsed());
        if flags.json {
            return print_json(
                json!({"tenants": restored.tenants, "backupTime": taken, "seconds": elapsed.as_secs_f64()}),
            );
        }
        print_line(format_args!(
            "restored {} as of {taken}, in {elapsed:.1?}",
            counted(restored.tenants, "tenant")
        ))
    }
}

/// Check every index and counter against the versions, with the server stopped; or check a backup file
#[derive(clap::Args)]
pub struct Verify {
    /// A backup, whose checksums are to be checked in place of the store
    file: Option<PathBuf>,
}

impl Verify {
    pub fn run(self, flags: &Flags) -> Result<()> {
        if let Some(path) = &self.file {
            let (taken_micros, tenants) = check_file(&open(path)?)?;
            let taken = format_micros(taken_micros);
            if flags.json {
                return print_json(json!({"backupTime": taken, "tenants": tenants}));
            }
            return print_line(format_args!(
                "the backup is whole: {} as of {taken}",
                counted(tenants.len(), "tenant")
            ));
        }
        // Opening would make an empty store, and find it sound.
        let settings = flags.settings()?;
        if settings.store.postgres_url.is_none() && LmdbStore::size_bytes(&settings.data_dir()?).is_none() {
            return Err(Error::new(
                Reason::NotFound,
                format!("there is no store in {}", settings.data_dir()?.display()),
            )
            .guidance("Give the server's --config or --data-dir."));
        }
        let (only, started) = (named_tenant(flags)?, Instant::now());
        let report = with_store(flags, |store| {
            let bar = ShareBar::new("checking");
            verify(store.clone(), only.as_ref(), &mut |tenant, share| {
                bar.0.set_message(tenant.to_string());
                bar.set(share);
            })
        })?;

        if flags.json {
            print_json_lines(report.iter().map(|(tenant, found)| {
                json!({
                    "tenantId": tenant.tenant_id(),
                    "organizationId": tenant.organization_id(),
                    "ids": found.ids,
                    "versions": found.versions,
                    "isRemoving": found.is_removing,
                    "faultCount": found.fault_count,
                    "faults": found.faults,
                })
            }))?;
        } else {
            let mut table = Table::new(["tenant", "ids", "versions", "faults"]);
            for (tenant, found) in &report {
                let counts = [found.ids, found.versions, found.fault_count].map(|count| count.to_string());
                table.add([tenant.to_string()].into_iter().chain(counts));
            }
            table.print()?;
            for (tenant, found) in &report {
                if found.is_removing {
                    note(format_args!(
                        "{tenant} was checked only in part: start the server, and let its erasure or repair end"
                    ));
                }
                found
                    .faults
                    .iter()
                    .try_for_each(|fault| print_line(escaped(&format!("{tenant}: {fault}"))))?;
            }
            note(format_args!("checked in {:.1?}", started.elapsed()));
        }
        match report.iter().map(|(_, found)| found.fault_count as usize).sum() {
            0 => Ok(()),
            count => {
                Err(damaged(counted(count, "fault"))
                    .guidance("Keep a copy of this store, and restore a backup."))
            }
        }
    }
}
