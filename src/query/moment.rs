//! The three times of a read: valid time, transaction time and source time.
//!
//! [`Times`] is what the request gave. A [`Moment`] has the defaults filled in, and a cursor pins it, so that every
//! page of an answer reads the same past.

use super::Context;
use super::syntax::Object;
use crate::error::Result;
use crate::graph::{Coordinate, Known, Reader, State, account};
use crate::json::Json;
use crate::json::fields::micros;
use crate::json::forms::write_time;
use crate::time::{SourceTime, Span, TxTime, ValidTime};

pub const TIME_KEYS: &[&str] = &["atValidTime", "atTxTime", "atSourceTime"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    valid: Option<ValidTime>,
    tx: Option<TxTime>,
    source: Option<SourceTime>,
    during: Option<Span>,
}

/// Where in valid time a read looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    At(ValidTime),
    During(Span),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub when: When,
    pub known: Known,
}

/// What a cursor keeps of a moment: the times that have defaults.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Pinned(ValidTime, TxTime);

impl Times {
    /// Reads the three `at…` keys of `object`, beside a `duringValidTime` found there or elsewhere.
    pub fn read(object: &Object<'_>, during: Option<Span>) -> Result<Self> {
        if during.is_some() {
            object.forbid(&["atValidTime"], "cannot be used with duringValidTime")?;
        }
        Ok(Self {
            valid: object.optional("atValidTime", micros)?.map(ValidTime),
            tx: object.optional("atTxTime", micros)?.map(TxTime),
            source: object.optional("atSourceTime", micros)?.map(SourceTime),
            during,
        })
    }

    pub fn read_window(json: Json<'_>) -> Result<Span> {
        let object = Object::of(json, &["start", "end"])?;
        let bound = |key| object.optional(key, micros).map(|time| time.map(ValidTime));
        Span::new(bound("start")?.unwrap_or(ValidTime::MIN), bound("end")?.unwrap_or(ValidTime::MAX))
    }

    /// Refuses the cursor of a read at these times if the history that it was reading is gone.
    fn check_cursor(self, reader: &Reader<'_>, state: &State, Pinned(_, tx): Pinned) -> Result<()> {
        if self.tx != Some(tx) {
            state.account.check_not_salvaged(tx)?;
            return reader.check_issued(state, tx);
        }
        if tx > state.last_tx { Err(account::history_lost(tx)) } else { state.account.check_not_lost(tx) }
    }

    pub fn resolve(self, context: &Context<'_>, state: &State, pinned: Option<Pinned>) -> Result<Moment> {
        if let Some(pinned) = pinned {
            self.check_cursor(&context.reader, state, pinned).map_err(|error| error.under("cursor"))?;
        }
        context.editions.borrow_mut().begin(state);
        let now_micros = context.now_micros;
        let (valid, tx) = pinned.map_or((self.valid, self.tx), |Pinned(valid, tx)| (Some(valid), Some(tx)));
        if valid.is_none() && tx.is_none() && self.during.is_none() {
            state.check_clock(now_micros)?;
        }
        let last_tx = state.last_tx;
        let valid = valid.unwrap_or(ValidTime(tx.map_or(now_micros.max(last_tx.0), |tx| tx.0)));
        Ok(Moment {
            when: self.during.map_or(When::At(valid), When::During),
            known: Known {
                tx: tx.map_or(last_tx, |tx| tx.min(last_tx)),
                source: self.source.unwrap_or(SourceTime::MAX),
            },
        })
    }
}

impl Moment {
    pub fn window(self) -> Span {
        match self.when {
            When::At(valid) => Span::instant(valid),
            When::During(window) => window,
        }
    }

    /// The coordinate at which the window starts.
    pub fn coordinate(self) -> Coordinate {
        Coordinate { valid: self.window().start, known: self.known }
    }

    pub fn pin(self) -> Pinned {
        Pinned(self.window().start, self.known.tx)
    }

    /// An object whose keys can be pasted into the query.
    pub fn to_json(self) -> Vec<u8> {
        let mut out = Vec::with_capacity(96);
        let mut add = |key: &str, micros| {
            out.push(if out.is_empty() { b'{' } else { b',' });
            out.extend_from_slice(key.as_bytes());
            write_time(&mut out, micros);
        };
        if self.known.source != SourceTime::MAX {
            add(r#""atSourceTime":"#, self.known.source.0);
        }
        add(r#""atTxTime":"#, self.known.tx.0);
        if let When::At(valid) = self.when {
            add(r#""atValidTime":"#, valid.0);
        }
        out.push(b'}');
        out
    }
}
