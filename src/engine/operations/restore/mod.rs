//! Putting a backup's tenants into a store, which on PostgreSQL may be serving others meanwhile.
//!
//! The file is read twice: once to check it, and only then to copy it. Its tenants are found by name, and the
//! numbers of their spaces are only a preference. From before the first byte is copied until one last write,
//! each is a [`Target`] that nobody else can read or write.

mod renumber;
mod target;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Seek};

use telha_contracts::Reason;
use telha_contracts::token::Tenant;

use self::target::{Survey, Target};
use super::SERVER_ACTOR;
use crate::backup::{Contents, Item, Reader, check_backup};
use crate::clock::Clock;
use crate::engine::events;
use crate::engine::tenants::owner::{Owner, Stamp};
use crate::engine::tenants::registry::{self, RestoreMark};
use crate::engine::upgrade::{self, Progress, upgrade_store};
use crate::error::{Error, Result};
use crate::graph::account;
use crate::graph::codec::damaged;
use crate::store::{OWNER_KEY, Pending, Space, Store};
use crate::time::{TxTime, format_micros};

const CHECKING_SHARE: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub struct RestoreOptions {
    /// Only this tenant of the backup.
    pub only: Option<Tenant>,
    /// Another `tenant_id` for the one tenant that is restored, and perhaps another `organization_id`.
    pub rename: Option<(String, Option<String>)>,
    /// Throws away what the tenants have in the store.
    pub replace: bool,
}

#[derive(Debug)]
pub struct Restored {
    pub tenants: Vec<Tenant>,
    /// Those that were wanted, but could not be read when the backup was taken.
    pub left_out: Vec<Tenant>,
    pub taken_micros: i64,
}

/// `progress` is told the share that is done. Blocks.
pub fn restore(
    store: &dyn Store,
    clock: &Clock,
    mut file: File,
    options: &RestoreOptions,
    progress: &mut dyn FnMut(f64),
) -> Result<Restored> {
    let unreadable =
        |error| Error::input(format!("the backup must be a file that can be read twice: {error}"));
    let size = file.metadata().map_err(unreadable)?.len().max(1) as f64;
    file.rewind().map_err(unreadable)?;
    let contents = check_backup(&file, &mut |offset| progress(offset as f64 / size * CHECKING_SHARE))?;
    let header = &contents.header;
    if upgrade::is_from_the_future(header.format_version, header.upgrade_steps) {
        return Err(
            Error::input("the backup was made by a newer Telha").guidance("Restore it with that version.")
        );
    }
    let chosen = choose(&contents, options)?;

    upgrade_store(store)?;
    let survey = |(space, tenant)| Ok((Some(space), Survey::of(store, tenant, options.replace)?));
    let surveys = chosen.iter().cloned().map(survey).collect::<Result<_>>()?;
    let mut targets = mark(store, surveys, TxTime(clock.now_micros().max(header.taken_micros)))?;
    for target in &mut targets {
        let upgrade = Progress { steps_done: header.upgrade_steps, after: Vec::new() };
        target.take(store, Owner { upgrade, ..Owner::new(target.tenant(), store.lineage())? })?;
    }

    let is_whole = contents.has_events && options.only.is_none() && options.rename.is_none();
    let by_old_space: HashMap<_, _> = chosen.iter().map(|(space, _)| *space).zip(&targets).collect();
    file.rewind().map_err(unreadable)?;
    copy(store, file, &by_old_space, is_whole, &mut |offset| {
        progress(CHECKING_SHARE + offset as f64 / size * (1.0 - CHECKING_SHARE));
    })?;
    by_old_space.iter().try_for_each(|(old_space, target)| adapt(store, target, *old_space))?;

    let tenants = Vec::from_iter(chosen.into_iter().map(|(_, tenant)| tenant));
    let detail =
        format!("from a backup of {}; tenants: {}", format_micros(header.taken_micros), tenants.len());
    resume(store, clock, &targets)?;
    release(store, clock, targets, "backup_restored", &detail)?;
    let left_out = if options.only.is_none() { contents.left_out.clone() } else { Vec::new() };
    Ok(Restored { tenants, left_out, taken_micros: header.taken_micros })
}

/// Gives up the restores that were cut off, or `only` one tenant's. A tenant that one had begun to overwrite
/// is left empty, as if deleted. Gives the tenants. Blocks.
pub fn abandon_restore(store: &dyn Store, clock: &Clock, only: Option<&Tenant>) -> Result<Vec<Tenant>> {
    upgrade_store(store)?;
    let (server, mut marked) = (store.snapshot(Space::SERVER)?, Vec::new());
    for space in RestoreMark::spaces(&*server)? {
        marked
            .extend(registry::name_of(&*server, space)?.filter(|name| only.is_none_or(|only| only == name)));
    }
    drop(server);
    if marked.is_empty() {
        return Err(Error::new(Reason::NotFound, "there is no unfinished restore to abandon"));
    }
    let surveys = marked.iter().map(|tenant| Ok((None, Survey::of(store, tenant.clone(), true)?)));
    let mut targets = mark(store, surveys.collect::<Result<_>>()?, TxTime(clock.now_micros()))?;
    for target in targets.iter_mut().filter(|target| target.survey.is_overwritten) {
        target.take(store, Owner::new(target.tenant(), store.lineage())?)?;
        resume(store, clock, std::slice::from_ref(target))?;
    }
    release(store, clock, targets, "restore_abandoned", &format!("tenants: {}", marked.len()))?;
    Ok(marked)
}

/// The spaces of the backup that are to be restored, each with the name that it is to have.
fn choose(contents: &Contents, options: &RestoreOptions) -> Result<Vec<(Space, Tenant)>> {
    let mut chosen = contents.tenants.clone();
    if let Some(only) = &options.only {
        chosen.retain(|(_, tenant)| tenant == only);
        if contents.left_out.contains(only) {
            let message = format!("the backup lacks {only}, which could not be read when it was taken");
            return Err(Error::new(Reason::NotFound, message).guidance("Use an earlier backup."));
        } else if chosen.is_empty() {
            return Err(Error::new(Reason::NotFound, format!("the backup has no tenant {only}")));
        }
    }
    match (&options.rename, &mut chosen[..]) {
        (None, _) => {}
        (Some((tenant_id, organization_id)), [(_, tenant)]) => {
            *tenant = Tenant::new(tenant_id, organization_id.as_deref().unwrap_or(tenant.organization_id()))?;
        }
        (Some(_), all) => {
            return Err(Error::input(format!("--as names one tenant, and the backup has {}", all.len()))
                .guidance("Choose one with --tenant."));
        }
    }
    Ok(chosen)
}

/// Marks all the tenants in one write, each in the space beside it if that can be.
fn mark(store: &dyn Store, surveys: Vec<(Option<Space>, Survey)>, used_until: TxTime) -> Result<Vec<Target>> {
    let stamp = Stamp::draw()?;
    let write = store.write(Space::SERVER, move |server| {
        // Those that can keep their numbers go first, so that no other is given one of them.
        for (wanted, survey) in &surveys {
            if let Some(wanted) = *wanted
                && registry::name_of(server, wanted)?.is_none()
            {
                survey.mark(server, Some(wanted), stamp, used_until)?;
            }
        }
        surveys.iter().map(|(_, survey)| survey.mark(server, None, stamp, used_until)).collect()
    });
    write.wait()
}

/// `progress` is told how many bytes have been read.
fn copy(
    store: &dyn Store,
    file: File,
    by_old_space: &HashMap<Space, &Target>,
    with_events: bool,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    let (mut reader, _) = Reader::open(BufReader::new(file))?;
    let (mut space, mut last_write) = (None, None::<Pending<(), Error>>);
    while let Some(item) = reader.next_item()? {
        let write = match (item, space.and_then(|space| by_old_space.get(&space))) {
            (Item::Section(section), _) => {
                space = Some(section.space);
                None
            }
            (Item::Entries(batch), Some(target)) => Some(target.write(store, move |transaction| {
                for entry in batch.entries() {
                    let (key, value) = entry?;
                    if key != OWNER_KEY {
                        transaction.put(key, value);
                    }
                }
                Ok(())
            })),
            (Item::Entries(batch), None) if with_events && space == Some(Space::SERVER) => {
                Some(store.write(Space::SERVER, move |server| events::merge(server, batch.entries())))
            }
            _ => None,
        };
        // The next frame is read while this one commits.
        write.and_then(|write| last_write.replace(write)).map_or(Ok(()), Pending::wait)?;
        progress(reader.offset);
    }
    last_write.map_or(Ok(()), Pending::wait)
}

/// Brings what was copied up to today's format, and to the space that it is now in.
fn adapt(store: &dyn Store, target: &Target, old_space: Space) -> Result<()> {
    let upgrade = || {
        target.write(store, move |transaction| {
            let owner = Owner::read(transaction)?.ok_or_else(|| damaged("a space has no owner"))?;
            upgrade::advance(transaction, owner, old_space)
        })
    };
    while !upgrade().wait()? {}
    let space = target.space;
    for (tag, renumber) in renumber::RENUMBERINGS.into_iter().filter(|_| space != old_space) {
        let mut next = Some(Vec::new());
        while let Some(after) = next {
            let step = target.write(store, move |transaction| {
                upgrade::rewrite(transaction, tag, &after, |stored| renumber(stored, space))
            });
            next = step.wait()?;
        }
    }
    Ok(())
}

/// Gives up the transaction times that were used since the backup.
fn resume(store: &dyn Store, clock: &Clock, targets: &[Target]) -> Result<()> {
    let resume = |target: &Target| {
        let until = target.mark.used_until.max(TxTime(clock.now_micros()));
        target.write(store, move |transaction| account::resume_after(transaction, until))
    };
    targets.iter().map(resume).collect::<Vec<_>>().into_iter().try_for_each(Pending::wait)
}

/// Opens all the tenants at once, and records the event.
fn release(store: &dyn Store, clock: &Clock, targets: Vec<Target>, kind: &str, detail: &str) -> Result<()> {
    let now_micros = clock.now_micros();
    let subject = targets.first().filter(|_| targets.len() == 1).map(Target::tenant);
    let mut event = events::detailed(kind, subject, SERVER_ACTOR, detail);
    event.time = now_micros.cast_unsigned();
    let write = store.write(Space::SERVER, move |server| {
        targets.iter().try_for_each(|target| target.release(server, now_micros))?;
        events::append(server, &event)
    });
    write.wait().map(|()| store.notify(Space::SERVER))
}
