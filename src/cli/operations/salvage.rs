//! `telha salvage`

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use telha_contracts::Reason;
use telha_contracts::token::Tenant;

use super::tenant_name;
use crate::auth::keys::KEY_FILE_NAME;
use crate::cli::Flags;
use crate::cli::output::{ShareBar, counted, escaped, note, print_json, print_line};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::mend::Loss;
use crate::operations::{Salvaged, mend};
use crate::store::{LmdbStore, Store, StoreError};
use crate::tenants::registry::ids_of;

/// The list names ids and sources, so it stays outside the data directory, where erasure would not reach it.
const LOSSES_EXTENSION: &str = "losses.jsonl";

/// Copy all that is sound in a damaged data directory to a new one, and list what is not
///
/// The server must be stopped. The damaged directory is left as it is. Exits with 0 if nothing was lost.
#[derive(clap::Args)]
pub struct Salvage {
    /// A directory that does not exist yet, on a disk with room for the data
    new_directory: PathBuf,
}

/// One line of the list of losses.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    tenant_id: String,
    organization_id: String,
    #[serde(flatten)]
    loss: Loss,
}

impl Salvage {
    pub fn run(self, flags: &Flags) -> Result<()> {
        let (old, new) = (damaged_directory(flags)?, &self.new_directory);
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::StorageFull => Error::from(StoreError::DiskFull).within(new.display()),
            _ => Error::input(format!("cannot write {}: {error}", new.display())),
        };
        let list = new.with_added_extension(LOSSES_EXTENSION);
        if let Some(taken) = [new, &list].into_iter().find(|path| path.symlink_metadata().is_ok()) {
            return Err(Error::new(Reason::AlreadyExists, format!("{} exists already", taken.display()))
                .guidance("Choose a new name."));
        }
        // The store gets its name only once it is mended, so no server starts on one that has holes.
        let parent = new.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        if parent.canonicalize().map_err(failed)?.starts_with(old.canonicalize().map_err(failed)?) {
            return Err(Error::input("the new directory must lie outside the damaged one"));
        }
        let work = tempfile::Builder::new().prefix(".telha-salvage-").tempdir_in(parent).map_err(failed)?;
        let draft = work.path().join("unfinished");
        let (salvaged, loss_count) = tokio::task::block_in_place(|| salvage(&old, &draft, &failed))?;
        if old.join(KEY_FILE_NAME).exists() {
            fs::copy(old.join(KEY_FILE_NAME), draft.join(KEY_FILE_NAME)).map_err(failed)?;
            File::open(draft.join(KEY_FILE_NAME)).and_then(|key| key.sync_all()).map_err(failed)?;
        }
        let sync = |directory: &Path| File::open(directory)?.sync_all();
        if loss_count > 0 {
            fs::rename(draft.with_added_extension(LOSSES_EXTENSION), &list).map_err(failed)?;
        }
        sync(&draft).and_then(|()| fs::rename(&draft, new)).and_then(|()| sync(parent)).map_err(failed)?;
        drop(work);

        let listed = (loss_count > 0).then(|| File::open(&list)).transpose().map_err(failed)?;
        for line in listed.into_iter().flat_map(|file| BufReader::new(file).lines()) {
            let line: Line = serde_json::from_str(&line.map_err(failed)?).map_err(Error::internal)?;
            if flags.json { print_json(line) } else { print_line(escaped(&line.text())) }?;
        }
        if !flags.json {
            let Salvaged { tenant_count, mended } = salvaged;
            let (tenants, new) = (counted(tenant_count, "tenant"), new.display());
            print_line(escaped(&format!(
                "salvaged {tenants} into {new}, of which {} had damage",
                mended.len()
            )))?;
        }
        if loss_count == 0 {
            note("Nothing was lost. Start the server on the new directory.");
            return Ok(());
        }
        let message = format!("not everything could be salvaged: see {}", list.display());
        Err(Error::new(Reason::HistoryLost, message)
            .guidance("The new directory is ready for the server, and holds all the rest."))
    }
}

fn damaged_directory(flags: &Flags) -> Result<PathBuf> {
    let settings = flags.settings()?;
    if settings.store.postgres_url.is_some() {
        return Err(Error::input("this store is on PostgreSQL, and salvage is for a data directory only")
            .guidance("Mend the database with its own tools, or restore the damaged tenant from a backup."));
    }
    if flags.address.is_some() || flags.names_tenant() {
        return Err(Error::input(
            "this command copies a whole data directory, so it takes no --address or --tenant",
        )
        .guidance("Run it where the server runs, with the server's --config or --data-dir."));
    }
    let directory = settings.data_dir()?;
    if !directory.join("data.mdb").exists() {
        return Err(Error::new(Reason::NotFound, format!("there is no store in {}", directory.display()))
            .guidance("Give the server's --config or --data-dir."));
    }
    Ok(directory)
}

/// Leaves the list of losses beside `new`, and gives their number.
fn salvage(old: &Path, new: &Path, failed: &dyn Fn(io::Error) -> Error) -> Result<(Salvaged, u64)> {
    let bar = ShareBar::new("copying");
    let holes = LmdbStore::salvage(old, new, |share| bar.set(share)).map_err(|error| match error {
        StoreError::Unavailable(_) => Error::from(error).guidance("Stop the server first."),
        _ => error.into(),
    })?;
    let store = LmdbStore::open(new)?;
    let list = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(new.with_added_extension(LOSSES_EXTENSION));
    let (mut list, mut count) = (BufWriter::new(list.map_err(failed)?), 0);
    let mut report = |tenant: Option<&Tenant>, loss| {
        let (tenant_id, organization_id) = ids_of(tenant);
        let line =
            serde_json::to_string(&Line { tenant_id, organization_id, loss }).map_err(Error::internal)?;
        count += 1;
        writeln!(list, "{line}").map_err(failed)
    };
    let mut shown = None;
    let salvaged = mend(
        &store,
        &Clock::system(),
        &store.salvaged_spaces(),
        holes,
        &mut report,
        &mut |tenant, share| {
            if shown.as_ref() != Some(tenant) {
                bar.0.set_message(format!("mending {}", shown.insert(tenant.clone())));
            }
            bar.set(share);
        },
    )?;
    store.close()?;
    list.flush().and_then(|()| list.get_ref().sync_all()).map_err(failed)?;
    Ok((salvaged, count))
}

impl Line {
    fn text(&self) -> String {
        let Loss { kind, id, name, detail } = &self.loss;
        let owner = match self.tenant_id.is_empty() {
            true => "the server".into(),
            false => tenant_name(&self.tenant_id, &self.organization_id),
        };
        let id = if id.is_empty() { String::new() } else { format!(" {id}") };
        let name = if name.is_empty() { String::new() } else { format!(" ({name})") };
        format!("{owner}: {kind}{id}{name}: {detail}")
    }
}
