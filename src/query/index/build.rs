//! Makes and removes indexes, in short steps that can be taken up again after a crash.
//!
//! From the moment that an index is defined, commits keep it. The build covers the records that are
//! older, writing each one's entries afresh from its whole history, which may take several steps. A unique
//! index is then [checked](Check) for duplicates.

use telha_contracts::Reason;

use super::hook::index_histories;
use super::{Definition, Duplicates, Index, IndexKind, Unique, UniqueIndexes, key_prefix};
use crate::error::{Error, Result, quoted};
use crate::graph::walker::{self, Budget, LabelWalk};
use crate::graph::{Kind, Label, Reader, State, take_serial};
use crate::interrupt::Interrupt;
use crate::limits;
use crate::query::path::Path;
use crate::store::{Scan, Snapshot, Transaction};

/// As many as an error's message holds.
const DUPLICATES_PER_REFUSAL: usize = 4;

/// Checks what a user gave, and gives the index's name.
pub fn check(label: &str, name: &str, fields: &[String], kind: &IndexKind) -> Result<String> {
    Label::check_name("label", label)?;
    if fields.is_empty() {
        return Err(Error::input("an index needs at least one field"));
    }
    Error::check_limit("the number of fields", fields.len(), limits::FIELDS_PER_INDEX)?;
    for (position, field) in fields.iter().enumerate() {
        Path::parse(field)?;
        if fields[..position].contains(field) {
            return Err(Error::input(format!("the field {} is repeated", quoted(field))));
        }
    }
    let name = match kind {
        _ if !name.is_empty() => name.to_owned(),
        IndexKind::Value => fields.join("_"),
        IndexKind::Text { .. } => "text".to_owned(),
        IndexKind::Embedding { .. } => "embedding".to_owned(),
    };
    Label::check_name("name of an index", &name).map(|()| name)
}

/// Defines an index and takes the first step. Asking again is harmless.
pub fn create(
    transaction: &mut Transaction<'_>,
    label_name: &str,
    name: &str,
    fields: &[String],
    kind: &IndexKind,
    is_unique: bool,
) -> Result<Definition> {
    let label = Label::ensure(transaction, Kind::Record, label_name)?;
    let mut definitions = Definition::all_of(&label)?;
    let named = definitions.iter().find(|definition| definition.name == name);
    match named.or_else(|| definitions.iter().find(|other| kind.is_text() && other.kind.is_text())) {
        Some(same)
            if same.name == name
                && same.fields == fields
                && (&same.kind, same.is_unique) == (kind, is_unique) =>
        {
            return Ok(same.clone());
        }
        Some(text) if kind.is_text() && text.kind.is_text() => {
            let message = format!("{} has a text index already, {}", quoted(label_name), quoted(&text.name));
            return Err(Error::new(Reason::AlreadyExists, message)
                .guidance("A label has one text index. Drop that one, and make one with all the fields."));
        }
        Some(other) if other.fields == fields && other.kind == *kind => {
            let how = if other.is_unique { "unique" } else { "not unique" };
            let message =
                format!("the index {} of {} exists, but is {how}", quoted(name), quoted(label_name));
            return Err(Error::new(Reason::AlreadyExists, message)
                .guidance("Give this one another name, or drop that one first."));
        }
        Some(_) => {
            return Err(Error::new(
                Reason::AlreadyExists,
                format!(
                    "{} has an index {} on other fields, or of another kind",
                    quoted(label_name),
                    quoted(name)
                ),
            )
            .guidance("Give this one another name, or drop that one first."));
        }
        None => Error::check_limit(
            "the number of indexes on the label",
            definitions.len() + 1,
            limits::INDEXES_PER_LABEL,
        )?,
    }
    let id = take_serial(transaction)?;
    let walk = LabelWalk::new(&State::read(transaction)?);
    let building = (!kind.is_text()).then_some(walk);
    definitions.push(Definition {
        id,
        name: name.to_owned(),
        fields: fields.to_vec(),
        kind: kind.clone(),
        building,
        is_unique,
        is_unchecked: is_unique,
    });
    let position = definitions.len() - 1;
    let mut definition =
        advance(transaction, label_name, label, definitions, position, &mut { Budget::STEP })?;
    if is_unique && definition.building.is_none() {
        let (mut check, index) = (Check::default(), Index::new(definition.clone())?);
        if check.step(transaction, label_name, id, &mut { Budget::STEP })? {
            definition.is_unchecked = !check.found.is_empty();
            // A job's report has room for more.
            if (1..=DUPLICATES_PER_REFUSAL).contains(&check.found.0.len()) {
                let unique = Unique { label: label_name, index: &index };
                return Err(unique.failure(&Reader::new(transaction), &check.found, true)?);
            }
        }
    }
    Ok(definition)
}

/// The search of a unique index for duplicates, once it is built.
#[derive(Clone, Default)]
pub struct Check {
    after: Vec<u8>,
    found: Duplicates,
}

impl Check {
    /// True once it is over. The index is then ready, unless there is a [`failure`](Self::failure).
    pub fn step(
        &mut self,
        transaction: &mut Transaction<'_>,
        label_name: &str,
        id: u64,
        budget: &mut Budget,
    ) -> Result<bool> {
        let Some(mut label) = Label::read(transaction, Kind::Record, label_name)? else { return Ok(true) };
        let mut definitions = Definition::all_of(&label)?;
        let Some(definition) = definitions.iter_mut().find(|one| one.id == id && one.is_unchecked) else {
            return Ok(true);
        };
        // It waits while the graph is closed.
        State::read(transaction)?;
        let unique = Unique { label: label_name, index: &Index::new(definition.clone())? };
        let is_over = unique.check_some(transaction, &mut self.after, &mut self.found, budget)?;
        if is_over && self.found.is_empty() {
            definition.is_unchecked = false;
            Definition::store_all(&definitions, &mut label)?;
            label.write(transaction, Kind::Record, label_name);
        }
        Ok(is_over)
    }

    /// Why the index cannot be unique, if it is still there.
    pub fn failure(&self, snapshot: &dyn Snapshot, id: u64) -> Result<Option<Error>> {
        if self.found.is_empty() {
            return Ok(None);
        }
        let indexes = UniqueIndexes::read(snapshot)?;
        let unique = indexes.iter().find(|unique| unique.index.definition.id == id);
        unique.map(|unique| unique.failure(&Reader::new(snapshot), &self.found, false)).transpose()
    }
}

/// Takes away a unique index that cannot be built, unless it has gone or is ready. Its entries are still to be cleared.
pub fn give_up(transaction: &mut Transaction<'_>, label_name: &str, id: u64) -> Result<bool> {
    let label = Label::read(transaction, Kind::Record, label_name)?;
    let definitions = label.as_ref().map_or(Ok(Vec::new()), Definition::all_of)?;
    let Some(failed) = definitions.iter().find(|one| one.id == id && one.is_unchecked) else {
        return Ok(false);
    };
    remove(transaction, label_name, &failed.name).map(|_| true)
}

/// Indexes some more records. True once the index is ready, or has been dropped.
pub fn step(
    transaction: &mut Transaction<'_>,
    label_name: &str,
    id: u64,
    budget: &mut Budget,
) -> Result<bool> {
    let Some(label) = Label::read(transaction, Kind::Record, label_name)? else { return Ok(true) };
    let definitions = Definition::all_of(&label)?;
    let Some(position) = definitions.iter().position(|definition| definition.id == id) else {
        return Ok(true);
    };
    Ok(advance(transaction, label_name, label, definitions, position, budget)?.building.is_none())
}

fn advance(
    transaction: &mut Transaction<'_>,
    label_name: &str,
    mut label: Label,
    mut definitions: Vec<Definition>,
    position: usize,
    budget: &mut Budget,
) -> Result<Definition> {
    let definition = &mut definitions[position];
    if let Some(mut walk) = definition.building {
        // It waits while the graph is closed.
        State::read(transaction)?;
        let (reader, index) = (Reader::new(transaction.base()), Index::new(definition.clone())?);
        let (heads, mut place) = (walk.heads(&reader, label.id), walk.place());
        let is_ready =
            index_histories(transaction, &reader, (label_name, &index), heads, &mut place, budget)?;
        walk.move_to(place);
        definition.building = (!is_ready).then_some(walk);
    }
    Definition::store_all(&definitions, &mut label)?;
    label.write(transaction, Kind::Record, label_name);
    Ok(definitions.swap_remove(position))
}

/// How many records the index has still to take in.
pub fn pending(
    reader: &Reader<'_>,
    label: &Label,
    definition: &Definition,
    interrupt: &Interrupt,
) -> Result<u64> {
    let mut pending = 0;
    if definition.kind.is_embedding() {
        for entry in reader.snapshot.scan(definition.entries()) {
            interrupt.check().and(entry.map_err(Error::from))?;
            pending += 1;
        }
    }
    for head in definition.building.into_iter().flat_map(|walk| walk.heads(reader, label.id)) {
        interrupt.check().and(head)?;
        pending += 1;
    }
    Ok(pending)
}

/// Takes away the definition, and gives it, as its entries are still to be cleared. An
/// empty `label_name` stands for the one label that has an index of this name.
pub fn remove(transaction: &mut Transaction<'_>, label_name: &str, name: &str) -> Result<Definition> {
    let mut found = Vec::new();
    for (label_name, label) in labels(&Reader::new(transaction.base()), label_name)? {
        let definitions = Definition::all_of(&label)?;
        let position = definitions.iter().position(|definition| definition.name == name);
        found.extend(position.map(|position| (label_name, label, definitions, position)));
    }
    if found.len() > 1 {
        return Err(Error::input(format!("{} labels have an index {}", found.len(), quoted(name)))
            .guidance("Name the label too."));
    }
    let (label_name, mut label, mut definitions, position) = found
        .pop()
        .ok_or_else(|| Error::new(Reason::NotFound, format!("there is no index {}", quoted(name))))?;
    let removed = definitions.remove(position);
    Definition::store_all(&definitions, &mut label)?;
    label.write(transaction, Kind::Record, &label_name);
    Ok(removed)
}

/// The record label of this name, or all of them for an empty name.
fn labels(reader: &Reader<'_>, name: &str) -> Result<Vec<(String, Label)>> {
    if name.is_empty() {
        return Label::list(reader.snapshot, Kind::Record).collect();
    }
    Label::check_name("label", name)?;
    Ok(Label::read(reader.snapshot, Kind::Record, name)?
        .map(|label| (name.to_owned(), label))
        .into_iter()
        .collect())
}

/// Deletes some entries of a removed index. True once none is left.
pub fn clear_step(
    transaction: &mut Transaction<'_>,
    id: u64,
    after: &mut Vec<u8>,
    budget: &mut Budget,
) -> Result<bool> {
    walker::delete(transaction, Scan::prefix(key_prefix(id)), after, budget)
}
