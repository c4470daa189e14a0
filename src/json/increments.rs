//! Numbers that a patch adds to what is stored. They are nested as a patch is.

use telha_contracts::Reason;

use super::patch::{beside, is_leaf};
use super::{Json, Kind, Number, Properties};
use crate::error::{Error, Result};
use crate::limits;

/// Refuses what is no number, and a property that the patch sets too.
pub fn check(increments: Json<'_>, patch: Option<Json<'_>>) -> Result<()> {
    for ((key, amount), set) in beside(increments, patch) {
        let checked = match amount.kind() {
            _ if set.is_some_and(|set| is_leaf(set) || is_leaf(amount)) => {
                Err(Error::input("a property cannot be both set and incremented"))
            }
            Kind::Number => Ok(()),
            Kind::Object if !is_leaf(amount) => check(amount, set),
            other => Err(Error::input(format!("an increment must be a number, not {}", other.name()))),
        };
        checked.map_err(|error| error.under(key.as_str().unwrap_or_default()))?;
    }
    Ok(())
}

/// The patch that sets each sum. A missing or null property counts as 0.
pub fn sums(increments: Json<'_>, stored: Json<'_>) -> Result<Properties> {
    let mut json = Vec::new();
    write_sums(&mut json, increments, Some(stored))?;
    Ok(Properties::from_canonical(json, Vec::new()))
}

fn write_sums(out: &mut Vec<u8>, amount: Json<'_>, stored: Option<Json<'_>>) -> Result<()> {
    let stored = stored.filter(|stored| *stored != Json::NULL);
    if let Some(other) = stored.map(Json::kind).filter(|kind| *kind != amount.kind()) {
        let message = format!(
            "an increment needs a stored {}, but meets a stored {}",
            amount.kind().name(),
            other.name()
        );
        return Err(Error::new(Reason::StateConflict, message));
    }
    if let Some(amount) = amount.as_number() {
        let start = out.len();
        let sum = stored.and_then(Json::as_number).map_or(Some(amount), |stored| stored.checked_add(amount));
        sum.into_iter().for_each(|sum| sum.write(out));
        return Number::parse(&out[start..]).map(drop).map_err(|_| {
            Error::input(format!("the sum cannot be kept exactly in {} digits", limits::NUMBER_DIGITS))
        });
    }
    out.push(b'{');
    for ((key, amount), stored) in beside(amount, stored) {
        out.extend_from_slice(key.0);
        out.push(b':');
        write_sums(out, amount, stored).map_err(|error| error.under(key.as_str().unwrap_or_default()))?;
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
    Ok(())
}
