//! The sources that the graph may not lead back to.
//!
//! Erasure must find every source whose text speaks of an id. Each version in the graph names the source that
//! wrote it, so the id and its relationships tell most of them. Listed here are the rest: those that have set
//! a row aside, or whose relationship went when another source was erased.

use crate::error::Result;
use crate::graph::codec::{Decoder, Key};
use crate::graph::tag;
use crate::store::{Scan, Snapshot, Transaction};

fn key(source: u64) -> Key {
    Key::new(tag::SOURCE_UNTRACED).u64(source)
}

pub fn add(transaction: &mut Transaction<'_>, sources: impl IntoIterator<Item = u64>) {
    sources.into_iter().for_each(|source| transaction.put(&key(source), &[]));
}

pub fn remove(transaction: &mut Transaction<'_>, source: u64) {
    transaction.delete(&key(source));
}

pub fn list(snapshot: &dyn Snapshot) -> Result<Vec<u64>> {
    snapshot.scan(Scan::prefix([tag::SOURCE_UNTRACED])).map(|entry| Decoder::key(&entry?.0).u64()).collect()
}
