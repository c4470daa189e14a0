//! The upgrade's steps for indexes. Format 1 keyed numbers as doubles and times as text, and its paths found no name
//! with a dot in it.

use super::{Definition, key_prefix};
use crate::error::Result;
use crate::graph::walker::{self, Budget, LabelWalk};
use crate::graph::{Kind, Label, State, tag};
use crate::store::{Scan, Transaction};

/// Deletes some entries of value indexes. True once none is left.
pub fn clear_entries(
    transaction: &mut Transaction<'_>,
    after: &mut Vec<u8>,
    budget: &mut Budget,
) -> Result<bool> {
    let mut kept = Vec::new();
    for label in Label::list(transaction.base(), Kind::Record) {
        let others = Definition::all_of(&label?.1)?.into_iter().filter(|index| !index.kind.is_value());
        kept.extend(others.map(|index| key_prefix(index.id)));
    }
    for (key, _) in walker::entries(transaction.base(), Scan::prefix([tag::INDEX_ENTRY]), after, budget)? {
        if !kept.iter().any(|prefix| key.starts_with(prefix)) {
            transaction.delete(&key);
        }
    }
    Ok(!budget.is_spent())
}

/// Puts some labels' outdated indexes back to the start of their build, so that no plan uses them, and gives each to
/// `restarted` with its label. True once all labels are done.
pub fn restart_builds(
    transaction: &mut Transaction<'_>,
    from: &mut Vec<u8>,
    budget: &mut Budget,
    mut restarted: impl FnMut(&mut Transaction<'_>, &str, &Definition) -> Result<()>,
) -> Result<bool> {
    let state = State::peek(transaction)?;
    let labels = Label::list_from(transaction.base(), Kind::Record, &String::from_utf8_lossy(from));
    for label in labels.take_while(|_| !state.is_being_deleted()) {
        let (name, mut label) = label?;
        if budget.is_spent() {
            *from = name.into_bytes();
            return Ok(false);
        }
        let mut definitions = Definition::all_of(&label)?;
        budget.spend(1 + definitions.len(), 0);
        for definition in definitions.iter_mut().filter(|definition| is_outdated(definition)) {
            definition.building = (!definition.kind.is_text()).then(|| LabelWalk::new(&state));
            restarted(transaction, &name, definition)?;
        }
        if definitions.iter().any(is_outdated) {
            Definition::store_all(&definitions, &mut label)?;
            label.write(transaction, Kind::Record, &name);
        }
    }
    Ok(true)
}

fn is_outdated(index: &Definition) -> bool {
    index.kind.is_value() || index.fields.iter().any(|field| field.contains(['.', '\\']))
}
