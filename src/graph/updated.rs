//! What a call's updates came to, for its reply. Parts are numbered and not named, so that nothing here is content.

use super::codec::{Decoder, put_i64, put_varint};
use crate::error::Result;
use crate::limits;
use crate::time::{TxTime, ValidTime};

/// One of the things that a patch sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// By its place among the patch's [leaves](crate::json::patch).
    Property(usize),
    /// By its place among the patch's vectors, in order of name.
    Vector(usize),
    Labels,
}

/// The parts of one patch that have stopped, each with the time of the change that stopped it.
pub type Stops = Vec<(Part, ValidTime)>;

/// A part of a patch holds only until `time`, when its stored value changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    /// The patch's place among the call's updates.
    pub update: usize,
    pub part: Part,
    pub time: ValidTime,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Updated {
    /// For each update that does not show at the commit's own time, in order: its place, and when it shows.
    elsewhere: Vec<(usize, ValidTime)>,
    /// In order of update.
    pub stops: Vec<Stop>,
}

impl Updated {
    /// `elsewhere` is a time at which the update shows, unless it shows now.
    pub(super) fn note(&mut self, update: usize, elsewhere: Option<ValidTime>, stops: Stops) {
        self.elsewhere.extend(elsewhere.map(|time| (update, time)));
        let room = limits::STOPS_PER_REPLY - self.stops.len();
        self.stops.extend(stops.into_iter().take(room).map(|(part, time)| Stop { update, part, time }));
    }

    /// A valid time at which an update of the commit at `tx` shows.
    pub fn shows_at(&self, update: usize, tx: TxTime) -> ValidTime {
        let found = self.elsewhere.binary_search_by_key(&update, |(update, _)| *update);
        found.map_or(ValidTime(tx.0), |index| self.elsewhere[index].1)
    }

    /// Appends all but when the first update shows, which has a place of its own in an outcome.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let shown =
            self.elsewhere.iter().filter(|(update, _)| *update > 0).map(|&(update, time)| (update, 0, time));
        let stops = self.stops.iter().map(|&Stop { update, part, time }| match part {
            Part::Labels => (update, 1, time),
            Part::Property(number) => (update, 2 + 2 * number, time),
            Part::Vector(number) => (update, 3 + 2 * number, time),
        });
        for (update, kind, time) in shown.chain(stops) {
            [update, kind].into_iter().for_each(|number| put_varint(out, number as u64));
            put_i64(out, time.0);
        }
    }

    pub(super) fn decode(mut decoder: Decoder<'_>, first_shows_at: ValidTime, tx: TxTime) -> Result<Self> {
        let mut updated = Self::default();
        updated.elsewhere.extend((first_shows_at.0 != tx.0).then_some((0, first_shows_at)));
        while !decoder.is_empty() {
            let (update, kind) = (decoder.varint()? as usize, decoder.varint()? as usize);
            let time = ValidTime(decoder.i64()?);
            let part = match kind {
                0 => {
                    updated.elsewhere.push((update, time));
                    continue;
                }
                1 => Part::Labels,
                _ if kind.is_multiple_of(2) => Part::Property(kind / 2 - 1),
                _ => Part::Vector(kind / 2 - 1),
            };
            updated.stops.push(Stop { update, part, time });
        }
        Ok(updated)
    }
}
