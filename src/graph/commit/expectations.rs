//! What a call takes for granted about ids, whether or not it writes them.

use telha_contracts::Reason;

use super::{Commit, Handle};
use crate::error::{Error, Result};
use crate::graph::{Id, Known, keys, tag};
use crate::store::Scan;
use crate::time::{Span, TxTime};

#[derive(Clone, Copy, Debug)]
pub enum Expectation {
    /// It exists, and nobody has written it after this time.
    Unchanged(Id, TxTime),
    /// A read of the present would not find it.
    Absent(Id),
}

impl Commit<'_> {
    /// Call it before anything is written.
    pub(in crate::graph) fn expect(&self, expectation: Expectation) -> Result<()> {
        let fault = match expectation {
            Expectation::Unchanged(id, since) => {
                self.check_not_written_after(id, since)?;
                let exists = self.find(id).is_some_and(|handle| self.entity(handle).last_published.is_some());
                (!exists)
                    .then(|| format!("{id} was expected to be as it was at {since}, but nothing has that id"))
            }
            Expectation::Absent(id) => {
                self.check_clock()?;
                let shows = self.find(id).map_or(Ok(false), |handle| self.shows_now(handle))?;
                shows.then(|| format!("{id} was expected to be absent"))
            }
        };
        fault.map_or(Ok(()), |fault| {
            Err(Error::new(Reason::VersionConflict, fault).guidance("Read it again, and decide anew."))
        })
    }

    /// An id that does not exist passes.
    pub(in crate::graph) fn check_not_written_after(&self, id: Id, expected: TxTime) -> Result<()> {
        self.state.account.check_not_lost(expected)?;
        self.state.check_not_vacated(expected, self.clock_micros)?;
        match self.find(id).and_then(|handle| self.entity(handle).last_published) {
            Some(last) if last.tx > expected => Err(Error::new(
                Reason::VersionConflict,
                format!("{id} was written at {}, after the expected {expected}", last.tx),
            )
            .guidance("Read it again, and retry with its last_tx_time.")),
            // An erasure moves the last time back. Whoever has read the id since then gives exactly that time.
            Some(last) if last.tx < expected && self.is_erased_from_after(id, expected)? => Err(Error::new(
                Reason::VersionConflict,
                format!("versions of {id} were erased after the expected {expected}"),
            )
            .guidance("Read it again, and retry with its last_tx_time.")),
            _ => Ok(()),
        }
    }

    fn is_erased_from_after(&self, id: Id, tx: TxTime) -> Result<bool> {
        if self.state.last_tx <= tx {
            return Ok(false);
        }
        for entry in self.reader.snapshot.scan(Scan::prefix([tag::ERASED]).after(&keys::erased(tx))) {
            let (_, ids) = entry?;
            if ids.as_chunks().0.binary_search(id.as_bytes()).is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn shows_now(&self, handle: Handle) -> Result<bool> {
        let entity = self.entity(handle);
        let ends = self.reader.heads(&Vec::from_iter(entity.ends.iter().flatten().map(|end| end.slot)))?;
        for head in entity.head.iter().chain(&ends) {
            if self.reader.existence(head, Span::instant(self.now()), Known::LATEST)?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
