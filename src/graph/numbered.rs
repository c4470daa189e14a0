//! Ids for things that a space numbers itself, such as jobs and sources.
//!
//! Such an id is a version 8 UUID that holds the space and the number. So it needs no table, and one
//! from another tenant can never be taken for one's own.

use telha_contracts::Reason;
use uuid::Uuid;

use crate::error::{Error, Result, quoted};
use crate::store::Space;

const VERSION_BITS: u64 = 0x8000;
const VARIANT_BIT: u64 = 1 << 63;

#[derive(Clone, Copy, Debug)]
pub enum Numbered {
    Job = 1,
    Source = 2,
}

impl Numbered {
    pub fn uuid(self, space: Space, number: u64) -> Uuid {
        Uuid::from_u64_pair(u64::from(space.0) << 32 | VERSION_BITS | self as u64, number | VARIANT_BIT)
    }

    pub fn parse(self, text: &str) -> Result<(Space, u64)> {
        let not_an_id = |_| Error::input(format!("{} is not the id of a {}", quoted(text), self.noun()));
        let uuid = Uuid::try_parse(text).map_err(not_an_id)?;
        let (high, low) = uuid.as_u64_pair();
        let (space, number) = (Space((high >> 32) as u32), low & !VARIANT_BIT);
        if self.uuid(space, number) == uuid { Ok((space, number)) } else { Err(self.no_such(uuid)) }
    }

    /// Another space's id is answered like one that never was.
    pub fn parse_within(self, text: &str, space: Space) -> Result<u64> {
        match self.parse(text)? {
            (own, number) if own == space => Ok(number),
            (other, number) => Err(self.not_found(other, number)),
        }
    }

    pub fn not_found(self, space: Space, number: u64) -> Error {
        self.no_such(self.uuid(space, number))
    }

    fn no_such(self, uuid: Uuid) -> Error {
        Error::new(Reason::NotFound, format!("there is no {} {uuid}", self.noun()))
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Source => "source",
        }
    }
}
