//! Brings the rows of each id together, in bounded memory, however they lie in the file.
//!
//! Most ids come once, and their rows pass straight through. The others are gathered by reading the
//! spool again, a share of the ids at a time.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use roaring::RoaringBitmap;

use crate::error::Result;
use crate::graph::Draft;

const GATHERED_BYTES: usize = 64 << 20;
/// A step holds up the tenant's other writes, so it is kept to a few milliseconds.
const ROWS_PER_STEP: usize = 2_000;
const BYTES_PER_STEP: usize = 2 << 20;

/// Gives `step` all rows, in batches that each hold every row of their ids, together.
pub fn each_step(
    pages: impl Iterator<Item = Result<Vec<Draft>>> + Clone,
    mut step: impl FnMut(Vec<Draft>) -> Result<()>,
) -> Result<()> {
    // Two ids with one fingerprint only take the longer way.
    let fingerprint = |row: &Draft| FixedState::default().hash_one(row.id) as u32;
    let (mut seen, mut repeated) = (RoaringBitmap::new(), RoaringBitmap::new());
    for page in pages.clone() {
        repeated.extend(page?.iter().map(fingerprint).filter(|fingerprint| !seen.insert(*fingerprint)));
    }
    drop(seen);

    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    let mut add = |rows: &mut dyn Iterator<Item = Draft>, is_last: bool| -> Result<()> {
        batch.extend(rows.inspect(|row| batch_bytes += size_bytes(row)));
        if batch.len() >= ROWS_PER_STEP || batch_bytes >= BYTES_PER_STEP || is_last && !batch.is_empty() {
            batch_bytes = 0;
            step(std::mem::take(&mut batch))?;
        }
        Ok(())
    };
    let mut repeated_bytes = 0;
    for page in pages.clone() {
        for row in page? {
            match repeated.contains(fingerprint(&row)) {
                true => repeated_bytes += size_bytes(&row),
                false => add(&mut std::iter::once(row), false)?,
            }
        }
    }
    let shares = repeated_bytes.div_ceil(GATHERED_BYTES) as u32;
    for share in 0..shares {
        let mut gathered = Vec::new();
        for page in pages.clone() {
            let is_shared = |fingerprint| fingerprint % shares == share && repeated.contains(fingerprint);
            gathered.extend(page?.into_iter().filter(|row| is_shared(fingerprint(row))));
        }
        gather(&mut gathered);
        let mut rows = gathered.into_iter().peekable();
        while let Some(id) = rows.peek().map(|row| row.id) {
            add(&mut std::iter::from_fn(|| rows.next_if(|row| row.id == id)), false)?;
        }
    }
    add(&mut std::iter::empty(), true)
}

/// Moves each row up to the first of its id, and otherwise keeps their order.
pub fn gather(rows: &mut [impl std::borrow::Borrow<Draft>]) {
    let mut ranks = HashMap::default();
    rows.sort_by_cached_key(|row| {
        let next = ranks.len();
        *ranks.entry(row.borrow().id).or_insert(next)
    });
}

fn size_bytes(row: &Draft) -> usize {
    size_of::<Draft>() + row.body.len()
}
