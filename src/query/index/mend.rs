//! Builds every index of a damaged tenant afresh.

use super::{Definition, build};
use crate::error::Result;
use crate::graph::mend::Mending;
use crate::graph::walker::{Budget, LabelWalk};
use crate::graph::{Kind, Label, State, tag};

pub fn mend_indexes(mending: &Mending<'_>) -> Result<()> {
    mending.clear([tag::INDEX_ENTRY])?;
    let labels =
        mending.edit(|transaction| Label::list(transaction, Kind::Record).collect::<Result<Vec<_>>>())?;
    for (name, mut label) in labels.into_iter().filter(|(_, label)| !label.indexes.is_empty()) {
        let mut definitions = Definition::all_of(&label)?;
        mending.edit(|transaction| {
            let start = LabelWalk::new(&State::read(transaction)?);
            definitions
                .iter_mut()
                .for_each(|index| index.building = (!index.kind.is_text()).then_some(start));
            Definition::store_all(&definitions, &mut label)?;
            label.write(transaction, Kind::Record, &name);
            Ok(())
        })?;
        for definition in definitions {
            while !mending
                .edit(|transaction| build::step(transaction, &name, definition.id, &mut { Budget::STEP }))?
            {
            }
        }
    }
    Ok(())
}
