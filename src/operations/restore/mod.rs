//! Putting a backup's tenants into a store, which on PostgreSQL may be serving others meanwhile.
//!
//! The file is read twice: once to check it, and only then to copy it. Its tenants are found by name, and the
//! numbers of their spaces are only a preference. From before the first byte is copied until one last write,
//! each is a [`Target`] that nobody else can read or write.

mod target;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufReader, Seek};

use telha_contracts::Reason;
use telha_contracts::token::Tenant;
use telha_contracts::v1::Event;

use self::target::{Survey, Target};
use crate::backup::{Contents, Item, Reader, check_backup};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::graph::account;
use crate::ingest::RENUMBERINGS;
use crate::operations::access::adopt_generations;
use crate::operations::upgrade::{self, upgrade_store};
use crate::store::{OWNER_KEY, Pending, Space, Store};
use crate::tenants::events::{self, SERVER_ACTOR};
use crate::tenants::owner::{Stamp, UpgradeProgress};
use crate::tenants::registry::{self, RestoreMark};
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

impl RestoreOptions {
    fn is_whole(&self) -> bool {
        self.only.is_none() && self.rename.is_none()
    }
}

#[derive(Debug)]
pub struct Restored {
    pub tenant_count: usize,
    /// Those that were wanted, but could not be read when the backup was taken.
    pub left_out: Vec<Tenant>,
    /// Those that had access keys then which the store does not have now.
    pub lacking_access_keys: BTreeSet<Tenant>,
    /// The generations that were raised to the backup's, and the access keys that went with them.
    pub access_changes: Vec<Event>,
    pub taken_micros: i64,
}

/// A backup that has been read through and found sound, and what is to be done with it. Making one needs no
/// store, since even opening a store may upgrade it.
pub struct Restore {
    file: File,
    size_bytes: u64,
    contents: Contents,
    /// The backup's spaces that are to be restored, each with the name that it is to have.
    chosen: Vec<(Space, Tenant)>,
    options: RestoreOptions,
}

impl Restore {
    /// Here and below, `progress` is told the share of the whole restore that is done. Both block.
    pub fn check(mut file: File, options: RestoreOptions, progress: &mut dyn FnMut(f64)) -> Result<Self> {
        let unreadable =
            |error| Error::input(format!("the backup must be a file that can be read twice: {error}"));
        let size_bytes = file.metadata().map_err(unreadable)?.len().max(1);
        file.rewind().map_err(unreadable)?;
        let contents =
            check_backup(&file, &mut |read| progress(read as f64 / size_bytes as f64 * CHECKING_SHARE))?;
        if upgrade::is_from_the_future(contents.header.format_version, contents.header.upgrade_steps) {
            return Err(Error::input("the backup was made by a newer Telha")
                .guidance("Restore it with that version."));
        }
        file.rewind().map_err(unreadable)?;
        Ok(Self { chosen: choose(&contents, &options)?, file, size_bytes, contents, options })
    }

    pub fn run(self, store: &dyn Store, clock: &Clock, progress: &mut dyn FnMut(f64)) -> Result<Restored> {
        upgrade_store(store)?;
        let taken_micros = self.contents.header.taken_micros;
        let survey = |(space, tenant)| Ok((Some(space), Survey::of(store, tenant, self.options.replace)?));
        let surveys = self.chosen.iter().cloned().map(survey).collect::<Result<_>>()?;
        // A key is derived from its tenant's name, so a generation never passes to another.
        let mut grants = self.contents.header.grants.clone();
        if !self.options.is_whole() {
            grants.retain(|grants| self.chosen.iter().any(|(_, name)| *name == grants.tenant));
        }
        let (lacking_access_keys, access_changes) = adopt_generations(store, clock, grants)?;
        let targets = mark(store, surveys, TxTime(clock.now_micros().max(taken_micros)))?;
        self.fill(store, clock, targets, progress).map_err(|error| {
            error.guidance("The restore is unfinished. Run it again, or give it up with --abandon.")
        })?;
        let left_out = if self.options.only.is_none() { self.contents.left_out } else { Vec::new() };
        Ok(Restored {
            tenant_count: self.chosen.len(),
            left_out,
            lacking_access_keys,
            access_changes,
            taken_micros,
        })
    }

    fn fill(
        &self,
        store: &dyn Store,
        clock: &Clock,
        mut targets: Vec<Target>,
        progress: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let (header, options) = (&self.contents.header, &self.options);
        targets.iter_mut().try_for_each(|target| target.take(store))?;
        let with_events = self.contents.has_events && options.is_whole();
        let by_old_space: HashMap<_, _> = self.chosen.iter().map(|(space, _)| *space).zip(&targets).collect();
        copy(store, &self.file, &by_old_space, with_events, &mut |read| {
            progress(CHECKING_SHARE + read as f64 / self.size_bytes as f64 * (1.0 - CHECKING_SHARE));
        })?;
        for (old_space, target) in by_old_space {
            adapt(store, target, old_space, header.upgrade_steps)?;
        }
        resume(store, clock, &targets)?;
        let detail =
            format!("from a backup of {}; tenants: {}", format_micros(header.taken_micros), targets.len());
        release(store, clock, targets, "backup_restored", &detail)
    }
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
    for target in &mut targets {
        if target.survey.is_overwritten {
            target.take(store)?;
            resume(store, clock, std::slice::from_ref(target))?;
        } else {
            target.spare(store)?;
        }
    }
    release(store, clock, targets, "restore_abandoned", &format!("tenants: {}", marked.len()))?;
    Ok(marked)
}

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
    file: &File,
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
fn adapt(store: &dyn Store, target: &Target, old_space: Space, steps_done: u32) -> Result<()> {
    let mut reached = UpgradeProgress { steps_done, after: Vec::new() };
    while reached != UpgradeProgress::COMPLETE {
        let step =
            target.write(store, move |transaction| upgrade::advance(transaction, reached.clone(), old_space));
        reached = step.wait()?;
    }
    let space = target.space;
    for (tag, renumber) in RENUMBERINGS.into_iter().filter(|_| space != old_space) {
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
