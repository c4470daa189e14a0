//! Ids for things that a space numbers itself, such as jobs and sources.
//!
//! Such an id is a version 8 UUID that holds a prefix and the number, so it needs no table. A job's prefix is
//! its space, by which a worker's call finds it. A source's is random, and stays wherever it is restored.

use telha_contracts::Reason;
use uuid::Uuid;

use crate::error::{Error, Result, quoted};

const VERSION_BITS: u64 = 0x8000;
const VARIANT_BIT: u64 = 1 << 63;

#[derive(Clone, Copy, Debug)]
pub enum Numbered {
    Job = 1,
    Source = 2,
}

impl Numbered {
    pub fn uuid(self, prefix: u32, number: u64) -> Uuid {
        Uuid::from_u64_pair(u64::from(prefix) << 32 | VERSION_BITS | self as u64, number | VARIANT_BIT)
    }

    /// The number in an id that is known to be of this kind.
    pub fn number(uuid: Uuid) -> u64 {
        uuid.as_u64_pair().1 & !VARIANT_BIT
    }

    pub fn parse(self, text: &str) -> Result<(u32, u64)> {
        let not_an_id = |_| Error::input(format!("{} is not the id of a {}", quoted(text), self.noun()));
        let uuid = Uuid::try_parse(text).map_err(not_an_id)?;
        let (prefix, number) = ((uuid.as_u64_pair().0 >> 32) as u32, Self::number(uuid));
        if self.uuid(prefix, number) == uuid { Ok((prefix, number)) } else { Err(self.no_such(uuid)) }
    }

    pub fn not_found(self, prefix: u32, number: u64) -> Error {
        self.no_such(self.uuid(prefix, number))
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
