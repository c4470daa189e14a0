//! Checks all that is derived from versions against the versions themselves.
//!
//! An [`Audit`] is told which entries must exist, mostly by running the code that writes them into a scratch
//! transaction. It looks those up, and counts them: if a range then holds more, the rest are strays.

mod ids;

use std::collections::BTreeMap;

use super::codec::{Decoder, Key};
use super::{Body, Head, Reader, Usage, Version};
use crate::error::Result;
use crate::store::{Entries, Scan, Snapshot, StoreResult, Transaction, Value};

const FAULTS_DESCRIBED: usize = 100;
const LOOKUPS_AT_ONCE: usize = 8_192;

/// What an audit found.
#[derive(Debug, Default)]
pub struct Findings {
    pub ids: u64,
    pub versions: u64,
    /// An erasure, the tenant's deletion or a repair of its clock is half done, so some checks were left out.
    pub is_removing: bool,
    pub fault_count: u64,
    /// The first few, in words that hold no stored value.
    pub faults: Vec<String>,
}

type Test = Box<dyn FnOnce(&[u8]) -> bool>;

pub struct Audit<'s> {
    pub reader: Reader<'s>,
    findings: Findings,
    /// The usage that the tenant's counters claim, and the bytes that have been found.
    claimed: Option<Usage>,
    pub stored_bytes: u64,
    lookups: Vec<(Key, &'static str, Test)>,
    /// For each prefix that must hold nothing else: what lies there, and how many have been expected.
    ranges: BTreeMap<Key, (&'static str, u64)>,
}

/// A layer above the graph that derives entries of its own from versions.
pub trait Auditor {
    /// Is given each version of an id in turn, oldest first.
    fn version(&mut self, head: &Head<'_>, version: &Version, body: Body<'_>) -> Result<()>;

    /// Follows the last of them.
    fn finish_id(&mut self, audit: &mut Audit<'_>, versions: &[Version]) -> Result<()>;
}

impl<'s> Audit<'s> {
    pub fn new(snapshot: &'s dyn Snapshot) -> Self {
        let (findings, lookups, ranges) = Default::default();
        Self { reader: Reader::new(snapshot), findings, claimed: None, stored_bytes: 0, lookups, ranges }
    }

    pub fn fault(&mut self, fault: impl std::fmt::Display) {
        self.findings.fault_count += 1;
        if self.findings.faults.len() < FAULTS_DESCRIBED {
            self.findings.faults.push(fault.to_string());
        }
    }

    /// Turns the failure to decode something into a fault, so that the audit goes on.
    pub fn survive(&mut self, what: impl std::fmt::Display, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if error.reason() == telha_contracts::Reason::DataDamaged => {
                self.fault(error.within(what))
            }
            other => return other,
        }
        Ok(())
    }

    /// Nothing may lie under `prefix` but what is expected.
    pub fn own(&mut self, prefix: Key, what: &'static str) {
        self.ranges.insert(prefix, (what, 0));
    }

    /// Expects entries that are checked in another way.
    fn count(&mut self, tag: u8, more: u64) {
        self.ranges.entry(Key::new(tag)).and_modify(|(_, count)| *count += more);
    }

    /// An entry must exist, and its value pass the test. Each is to be expected once.
    pub fn expect(&mut self, key: Key, test: impl FnOnce(&[u8]) -> bool + 'static) -> Result<()> {
        let range = self.ranges.range_mut(..=&key).next_back().filter(|(prefix, _)| key.starts_with(prefix));
        let what = range.map_or("entry for a label", |(_, (what, count))| {
            *count += 1;
            *what
        });
        self.lookups.push((key, what, Box::new(test)));
        if self.lookups.len() >= LOOKUPS_AT_ONCE { self.look_up() } else { Ok(()) }
    }

    /// Exactly what `write` writes into an empty space must be stored.
    fn expect_written(&mut self, write: impl FnOnce(&mut Transaction<'_>) -> Result<()>) -> Result<()> {
        let mut scratch = Transaction::new(&Nothing);
        write(&mut scratch)?;
        scratch.puts().try_for_each(|(key, value)| {
            let value = value.to_vec();
            self.expect(Key::new(key[0]).bytes(&key[1..]), move |stored| stored == value)
        })
    }

    fn look_up(&mut self) -> Result<()> {
        let mut lookups = std::mem::take(&mut self.lookups);
        lookups.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        let wanted: Vec<_> = lookups.iter().map(|(key, ..)| key.clone()).collect();
        for ((key, what, test), stored) in lookups.into_iter().zip(self.reader.get_many(&wanted)?) {
            // The middle of a key can hold a stored value.
            let name = || format!("{:02x}…{}", key[0], hex::encode(Decoder::last_word(&key).0));
            match stored {
                Some(stored) if test(&stored) => {}
                Some(_) => self.fault(format_args!("the {what} {} is wrong", name())),
                None => {
                    self.fault(format_args!("the {what} {} is missing", name()));
                    let range = self.ranges.iter_mut().find(|(prefix, _)| key.starts_with(prefix));
                    range.into_iter().for_each(|(_, (_, count))| *count -= 1);
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Findings> {
        self.look_up()?;
        if self.findings.is_removing {
            return Ok(self.findings);
        }
        let found = Usage { records: self.findings.ids, bytes: self.stored_bytes };
        if let Some(claimed) = self.claimed.filter(|claimed| *claimed != found) {
            let text = |usage: Usage| format!("{} ids in {} bytes", usage.records, usage.bytes);
            self.fault(format_args!("the usage is counted as {}, but is {}", text(claimed), text(found)));
        }
        for (prefix, (what, expected)) in std::mem::take(&mut self.ranges) {
            let stored = self
                .reader
                .snapshot
                .scan(Scan::prefix(&prefix))
                .try_fold(0, |count, entry| entry.map(|_| count + 1))?;
            if stored > expected {
                self.fault(format_args!("{} of the kind \"{what}\" belong to nothing", stored - expected));
            }
        }
        Ok(self.findings)
    }
}

/// An empty space.
struct Nothing;

impl Snapshot for Nothing {
    fn get_many(&self, keys: &[&[u8]]) -> StoreResult<Vec<Option<Value<'_>>>> {
        Ok(vec![None; keys.len()])
    }

    fn scan(&self, _: Scan) -> Entries<'_> {
        Box::new(std::iter::empty())
    }
}
