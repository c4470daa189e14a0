//! `telha backup`, `restore` and `verify`

use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use indicatif::HumanBytes;
use serde_json::json;
use telha_contracts::token::Tenant;
use telha_contracts::v1::BackupRequest;
use telha_contracts::{Audience, Reason};

use super::{named_ids, named_tenant, tenant_name};
use crate::backup::{Contents, check_backup};
use crate::cli::Flags;
use crate::cli::output::{
    ShareBar, Table, counted, escaped, note, output_failed, print_json, print_json_lines, print_line,
    progress_bar,
};
use crate::cli::serve::open_store;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::codec::damaged;
use crate::operations::{self, Report, RestoreOptions, abandon_restore, verify};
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
            let got = download(flags, |bytes| io::stdout().write_all(bytes).map_err(output_failed)).await?;
            return io::stdout().flush().map_err(output_failed).and(got.ending);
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
        let Download { bytes, ending } = tokio::select! {
            downloaded = download(flags, |bytes| draft.write_all(bytes).map_err(failed)) => downloaded?,
            _ = tokio::signal::ctrl_c() => return Err(Error::new(Reason::Cancelled, "the backup was interrupted")),
        };
        draft.as_file().sync_all().and_then(|()| draft.rewind()).map_err(failed)?;
        let Contents { tenants, left_out, .. } = check_file(draft.as_file())?;
        draft.persist_noclobber(&self.file).map_err(|refusal| failed(refusal.error))?;
        File::open(directory).and_then(|directory| directory.sync_all()).map_err(failed)?;

        let (count, elapsed) = (tenants.len(), started.elapsed());
        if flags.json {
            let seconds = elapsed.as_secs_f64();
            print_json(
                json!({"tenants": count, "leftOut": names(&left_out), "bytes": bytes, "seconds": seconds}),
            )?;
        } else {
            let (what, size) = (counted(count, "tenant"), HumanBytes(bytes));
            print_line(escaped(&format!("backed up {what} to {path}: {size} in {elapsed:.1?}")))?;
        }
        ending
    }
}

struct Download {
    bytes: u64,
    /// An error if the file is sound but lacks some tenants.
    ending: Result<()>,
}

async fn download(flags: &Flags, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<Download> {
    let (tenant_id, organization_id) = named_ids(flags)?;
    let client = flags.connect(Audience::Operator).await?;
    let mut pieces = client.stream(BackupRequest { tenant_id, organization_id }).await?;
    let (bar, mut bytes) = (progress_bar(None), 0);
    while let Some(piece) = pieces.message().await? {
        write(&piece.content)?;
        bytes += piece.content.len() as u64;
        bar.set_message(format!(
            "{} of {} tenants, {}",
            piece.tenants_done,
            piece.tenant_count,
            HumanBytes(bytes)
        ));
        if !piece.left_out.is_empty() {
            bar.finish_and_clear();
            for problem in &piece.left_out {
                let name = tenant_name(&problem.tenant_id, &problem.organization_id);
                let name = if name.is_empty() { "the server's events" } else { &name };
                note(escaped(&format!("left out {name}: {}", problem.message)));
            }
            return Ok(Download { bytes, ending: pieces.message().await.map(drop).map_err(Error::from) });
        }
    }
    Ok(Download { bytes, ending: Ok(()) })
}

fn check_file(file: &File) -> Result<Contents> {
    let bar = progress_bar(file.metadata().ok().map(|metadata| metadata.len())).with_message("checking");
    check_backup(file, &mut |offset| bar.set_position(offset))
}

fn names<'t>(tenants: impl IntoIterator<Item = &'t Tenant>) -> Vec<String> {
    tenants.into_iter().map(Tenant::to_string).collect()
}

/// A backup that lacks a tenant is never called whole.
fn refuse_incomplete(left_out: &[Tenant]) -> Result<()> {
    if left_out.is_empty() {
        return Ok(());
    }
    let message =
        format!("the backup lacks {}, which could not be read when it was taken", names(left_out).join(", "));
    Err(Error::new(Reason::DataDamaged, message)
        .guidance("Restore those from an earlier backup, with --tenant."))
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
        let settings = flags.settings()?;
        let store = open_store(&settings).map_err(|error| match error.reason() {
            Reason::StoreUnavailable if settings.store.postgres_url.is_none() => {
                error.guidance("This command opens the store itself. Stop the server first.")
            }
            _ => error,
        })?;
        let outcome = work(&store);
        let closed = store.close();
        outcome.and_then(|outcome| Ok(closed.map(|()| outcome)?))
    })
}

/// Put a backup's tenants into the store, or only the one that --tenant names
///
/// A server on its own disk must be stopped first. Servers on PostgreSQL may go on running.
#[derive(clap::Args)]
pub struct Restore {
    /// Made by `telha backup`, from either back end
    #[arg(required_unless_present = "abandon")]
    file: Option<PathBuf>,
    /// Restore one tenant under another name
    #[arg(long = "as", value_name = "TENANT[/ORG]")]
    rename: Option<String>,
    /// Throw away what the tenants have in the store now
    #[arg(long)]
    replace: bool,
    /// Give up a restore that was cut off, and remove what it had copied
    #[arg(long, conflicts_with_all = ["file", "rename", "replace"])]
    abandon: bool,
}

impl Restore {
    pub fn run(self, flags: &Flags) -> Result<()> {
        let (only, clock, started) = (named_tenant(flags)?, Clock::system(), Instant::now());
        let Some(path) = &self.file else {
            require_store(flags)?;
            let tenants =
                names(&with_store(flags, |store| abandon_restore(&**store, &clock, only.as_ref()))?);
            if flags.json {
                return print_json(json!({"abandoned": tenants}));
            }
            return print_line(escaped(&format!("abandoned the restore of {}", tenants.join(", "))));
        };
        let rename = self.rename.map(|name| match name.split_once('/') {
            Some((tenant_id, organization_id)) => (tenant_id.into(), Some(organization_id.into())),
            None => (name, None),
        });
        let (options, bar) =
            (RestoreOptions { only, rename, replace: self.replace }, ShareBar::new("restoring"));
        let restore = operations::Restore::check(open(path)?, options, &mut |share| bar.set(share))?;
        let restored = with_store(flags, |store| restore.run(&**store, &clock, &mut |share| bar.set(share)))?;
        drop(bar);
        let (count, taken, elapsed) =
            (restored.tenant_count, format_micros(restored.taken_micros), started.elapsed());
        if flags.json {
            print_json(json!({"tenants": count, "backupTime": taken, "seconds": elapsed.as_secs_f64()}))?;
        } else {
            print_line(format_args!(
                "restored {} as of {taken}, in {elapsed:.1?}",
                counted(count, "tenant")
            ))?;
        }
        for change in &restored.access_changes {
            let what = match change.kind.as_str() {
                "access_key_revoked" => "revoked an access key that the replaced key had made",
                _ => "replaced a derived key, as the backup has a later one",
            };
            note(format_args!(
                "In {}/{}, {what}: {}.",
                change.tenant_id, change.organization_id, change.detail
            ));
        }
        if !restored.lacking_access_keys.is_empty() {
            note(format_args!(
                "A restore brings back no access key. Make those that are still needed again, for {}.",
                names(&restored.lacking_access_keys).join(", ")
            ));
        }
        refuse_incomplete(&restored.left_out)
    }
}

/// Opening would make an empty store, and find it sound.
fn require_store(flags: &Flags) -> Result<()> {
    let settings = flags.settings()?;
    if settings.store.postgres_url.is_none() && LmdbStore::size_bytes(&settings.data_dir()?).is_none() {
        return Err(Error::new(
            Reason::NotFound,
            format!("there is no store in {}", settings.data_dir()?.display()),
        )
        .guidance("Give the server's --config or --data-dir."));
    }
    Ok(())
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
            let Contents { header, tenants, left_out, lacks_events, .. } = check_file(&open(path)?)?;
            refuse_incomplete(&left_out)?;
            if lacks_events {
                return Err(Error::new(
                    Reason::DataDamaged,
                    "the backup has every tenant, but lacks the server's events",
                ));
            }
            let (taken, tenants) =
                (format_micros(header.taken_micros), names(tenants.iter().map(|(_, name)| name)));
            if flags.json {
                return print_json(json!({"backupTime": taken, "tenants": tenants}));
            }
            return print_line(format_args!(
                "the backup is whole: {} as of {taken}",
                counted(tenants.len(), "tenant")
            ));
        }
        require_store(flags)?;
        let (only, started) = (named_tenant(flags)?, Instant::now());
        let Report { tenants: report, server_fault } = with_store(flags, |store| {
            let bar = ShareBar::new("checking");
            verify(store.clone(), &Clock::system(), only.as_ref(), &mut |tenant, share| {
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
        server_fault.iter().for_each(|fault| note(escaped(&format!("the server's own data: {fault}"))));
        let count: usize = report.iter().map(|(_, found)| found.fault_count as usize).sum();
        match count + usize::from(server_fault.is_some()) {
            0 => Ok(()),
            count => Err(damaged(counted(count, "fault")).guidance(
                "Keep a copy of this store. Then restore those tenants with `telha restore --replace`, or run \
                 `telha salvage`.",
            )),
        }
    }
}
