//! An index from an id to the sources and dead letters that mention it without having written it.
//!
//! A source does so in a row that was set aside, and in a relationship that went when its other end was erased.
//! Like any index it only proposes candidates. A holder of very many such ids is listed once, under a value that
//! stands for every id, so that no transaction has to write a lead for each.
//!
//! A file that nothing has read to its end may mention any id, so it is listed as *unread* until it is read or dropped.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::graph::codec::{Decoder, Key, pack_by_position, unpack};
use crate::graph::walker::{self, Budget};
use crate::graph::{Audit, Id, tag};
use crate::store::{Scan, Snapshot, Transaction};

const IDS_PER_HOLDER: usize = 1_000;

// The second byte of a key
/// Format 1 listed sources by number alone, and a number starts with this byte.
const FORMAT_1: u8 = 0;
const BY_ID: u8 = 1;
const BY_HOLDER: u8 = 2;
const UNREAD: u8 = 3;

/// A 64-bit hash of an id. It is stored, so the hash must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub(in crate::ingest) u64);

const EVERY_ID: Fingerprint = Fingerprint(0);

impl From<Id> for Fingerprint {
    fn from(id: Id) -> Self {
        Self(id.folded())
    }
}

/// Something that mentions ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Source(u64),
    /// The dead letters of the job with this number, which has no source. A migration is one.
    Letters(u64),
}

impl Holder {
    fn after(self, key: Key) -> Key {
        match self {
            Self::Source(number) => key.u8(0).u64(number),
            Self::Letters(number) => key.u8(1).u64(number),
        }
    }

    fn decode(mut bytes: Decoder<'_>) -> Result<Self> {
        Ok(if bytes.u8()? == 0 { Self::Source(bytes.u64()?) } else { Self::Letters(bytes.u64()?) })
    }
}

/// A set of ids that stands for every id once it grows too large.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ids(BTreeSet<Fingerprint>);

impl Ids {
    pub fn every() -> Self {
        Self([EVERY_ID].into())
    }

    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|id| self.insert(*id));
    }

    pub fn may_contain(&self, id: Fingerprint) -> bool {
        self.0.contains(&id) || self.0.contains(&EVERY_ID)
    }

    fn insert(&mut self, id: Fingerprint) {
        let is_new = !self.0.contains(&EVERY_ID) && self.0.insert(id);
        if is_new && (id == EVERY_ID || self.0.len() > IDS_PER_HOLDER) {
            *self = Self::every();
        }
    }
}

impl Extend<Id> for Ids {
    fn extend<T: IntoIterator<Item = Id>>(&mut self, ids: T) {
        ids.into_iter().for_each(|id| self.insert(id.into()));
    }
}

fn by_id(id: Fingerprint) -> Key {
    Key::new(tag::LEAD).u8(BY_ID).u64(id.0)
}

fn by_holder(holder: Holder) -> Key {
    holder.after(Key::new(tag::LEAD).u8(BY_HOLDER))
}

fn listed(snapshot: &dyn Snapshot, holder: Holder) -> Result<Ids> {
    snapshot.get(&by_holder(holder))?.map_or(Ok(Ids::default()), |stored| unpack(&stored))
}

pub fn add(transaction: &mut Transaction<'_>, holder: Holder, ids: &Ids) -> Result<()> {
    if ids.0.is_empty() {
        return Ok(());
    }
    let old = listed(transaction, holder)?;
    let mut new = old.clone();
    new.absorb(ids);
    if new.0 != old.0 {
        old.0.difference(&new.0).for_each(|id| transaction.delete(&holder.after(by_id(*id))));
        new.0.difference(&old.0).for_each(|id| transaction.put(&holder.after(by_id(*id)), &[]));
        transaction.put(&by_holder(holder), &pack_by_position(&new)?);
    }
    Ok(())
}

pub fn remove(transaction: &mut Transaction<'_>, holder: Holder) -> Result<()> {
    listed(transaction, holder)?.0.iter().for_each(|id| transaction.delete(&holder.after(by_id(*id))));
    transaction.delete(&by_holder(holder));
    Ok(())
}

pub fn set_unread(transaction: &mut Transaction<'_>, source: u64, version: u64, is_unread: bool) {
    let key = Key::new(tag::LEAD).u8(UNREAD).u64(source).u64(version);
    if is_unread { transaction.put(&key, &[]) } else { transaction.delete(&key) }
}

/// The sources that have an unread file.
pub fn with_unread_files(snapshot: &dyn Snapshot) -> Result<BTreeSet<u64>> {
    let prefix = [tag::LEAD, UNREAD];
    snapshot.scan(Scan::prefix(prefix)).map(|entry| Decoder(&entry?.0[prefix.len()..]).u64()).collect()
}

/// Every holder that mentions `id` without having written it, and perhaps others.
pub fn holders(snapshot: &dyn Snapshot, id: Id) -> Result<BTreeSet<Holder>> {
    let prefix_bytes = by_id(EVERY_ID).len();
    let found = snapshot.scan_many([id.into(), EVERY_ID].map(|id| Scan::prefix(by_id(id))).into())?;
    found.iter().flatten().map(|(key, _)| Holder::decode(Decoder(&key[prefix_bytes..]))).collect()
}

/// Checks that ids lead to exactly the holders that list them.
pub fn audit(audit: &mut Audit<'_>) -> Result<()> {
    let lists = Key::new(tag::LEAD).u8(BY_HOLDER);
    audit.own(Key::new(tag::LEAD).u8(BY_ID), "entry for a mention");
    for entry in audit.reader.snapshot.scan(Scan::prefix(&lists)) {
        let (key, ids) = entry?;
        let holder = Holder::decode(Decoder(&key[lists.len()..]))?;
        for id in unpack::<Ids>(&ids)?.0 {
            audit.expect(holder.after(by_id(id)), <[u8]>::is_empty)?;
        }
    }
    Ok(())
}

/// Format 1 listed such sources without their ids, so each gets a lead from every id. True once none is left.
pub fn upgrade(transaction: &mut Transaction<'_>, after: &mut Vec<u8>, budget: &mut Budget) -> Result<bool> {
    for (key, _) in walker::entries(transaction.base(), Scan::prefix([tag::LEAD, FORMAT_1]), after, budget)? {
        transaction.delete(&key);
        add(transaction, Holder::Source(Decoder::key(&key).u64()?), &Ids::every())?;
    }
    Ok(!budget.is_spent())
}
