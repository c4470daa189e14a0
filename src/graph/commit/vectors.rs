//! Vectors in a commit: their names are checked, their values stored apart, and a write that gives
//! none keeps those that it finds.

use std::borrow::Cow;

use foldhash::HashSet;

use super::{Addition, BODIES_AT_ONCE, Commit, Entity, Handle};
use crate::error::Result;
use crate::graph::body::{KEPT_VECTOR, VECTOR_VALUES, sections};
use crate::graph::vectors::{self, Given, VectorName, put_references};
use crate::graph::{Body, Known, Origin, Position, Reader, keys};
use crate::store::{Transaction, Value};
use crate::time::{Span, ValidTime};

impl<'a> Commit<'a> {
    /// Refuses a vector whose dimensions are not those of its name.
    #[inline]
    pub(super) fn admit_vectors(&mut self, body: Body<'_>) -> Result<()> {
        for section in body.extras(VECTOR_VALUES) {
            let Given { name, values, .. } = Given::decode(section)?;
            let dimensions = vectors::decode(values).len();
            if !self.vector_names.contains_key(name) {
                let stored = VectorName::read(self.reader.snapshot, name)?;
                let new = VectorName { number: self.state.vector_names, dimensions };
                self.state.vector_names += u32::from(stored.is_none());
                self.vector_names.insert(name.to_owned(), (stored.unwrap_or(new), stored.is_none()));
            }
            self.vector_names[name].0.check_dimensions(name, dimensions)?;
        }
        Ok(())
    }

    /// Where the vectors to keep change within the span, each part becomes a version.
    pub(super) fn append_with_vectors(&mut self, handle: Handle, mut addition: Addition<'a>) -> Result<()> {
        if addition.deleted || matches!(addition.origin, Origin::Withdrawal(_)) {
            return self.push(handle, addition);
        }
        // A staged version that is written again must keep what is there now.
        split_off(&mut addition.body, KEPT_VECTOR)?;
        let values = split_off(&mut addition.body, VECTOR_VALUES)?;
        self.added_bytes += values.len();
        self.entities[handle.0].vector_values.extend((!values.is_empty()).then_some(values));
        if self.entity(handle).next_number() == 0 || Body::decode(&addition.body)?.vectors().next().is_some()
        {
            return self.push(handle, addition);
        }
        let runs = self.vectors_to_keep(handle, addition.span)?;
        for (index, (start, references)) in runs.iter().enumerate() {
            let end = runs.get(index + 1).map_or(addition.span.end, |(next_start, _)| *next_start);
            let body = [&addition.body[..], references].concat().into();
            self.push(handle, Addition { span: Span { start: *start, end }, body, ..addition })?;
        }
        Ok(())
    }

    /// The start of each run of `span` with the same vectors, and the sections that name them. A span
    /// that holds nothing takes those of the last version.
    fn vectors_to_keep(&self, handle: Handle, span: Span) -> Result<Vec<(ValidTime, Vec<u8>)>> {
        let live = self.timeline(handle, span)?.into_iter().filter(|piece| !piece.version.deleted);
        let mut parts: Vec<_> = live.map(|piece| (piece.span.start, piece.version.number)).collect();
        match parts.first_mut() {
            Some((start, _)) => *start = span.start,
            None => parts.push((span.start, self.entity(handle).next_number() - 1)),
        }
        let mut runs = Vec::<(_, Vec<u8>)>::new();
        for parts in parts.chunks(BODIES_AT_ONCE) {
            let bodies = self.bodies(handle, parts.iter().map(|(_, number)| *number))?;
            for ((start, _), body) in parts.iter().zip(bodies) {
                let mut references = Vec::new();
                put_references(&mut references, KEPT_VECTOR, Body::decode(&body)?.vectors());
                if runs.last().is_none_or(|(_, last)| *last != references) {
                    runs.push((*start, references));
                }
            }
        }
        Ok(runs)
    }

    pub(super) fn write_vectors(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        for (text, (name, _)) in self.vector_names.iter().filter(|(_, (_, is_new))| *is_new) {
            name.write(transaction, text);
        }
        for entity in &self.entities {
            if !entity.discarded.is_empty() {
                delete_discarded(transaction, &self.reader, entity)?;
            }
            for (_, section) in entity.vector_values.iter().flat_map(|values| sections(values)) {
                let Given { name, digest, values } = Given::decode(section)?;
                let (name, _) = self.vector_names.get(name).ok_or_else(vectors::missing)?;
                transaction.put(&vectors::key(entity.slot, &digest), values);
                transaction.put(&keys::vector_holders(name.number).u64(entity.slot.0), &[]);
            }
        }
        // An embedding index may have been quicker than the undoing of a stage.
        let gone = self.entities.iter().filter(|entity| entity.next_number() == 0 && entity.ends.is_none());
        vectors::delete_unused(transaction, &Vec::from_iter(gone.map(|entity| entity.slot)), &[])
    }
}

/// Takes off a body's sections from the first with `tag` on.
fn split_off<'a>(body: &mut Value<'a>, tag: u8) -> Result<Value<'a>> {
    let kept = body.len() - Body::decode(body)?.bytes_from_section(tag);
    Ok(match body {
        Cow::Borrowed(bytes) => Cow::Borrowed(bytes.split_off(kept..).unwrap_or_default()),
        Cow::Owned(bytes) => Cow::Owned(bytes.split_off(kept)),
    })
}

/// Deletes the vectors that only discarded versions had.
fn delete_discarded(
    transaction: &mut Transaction<'_>,
    reader: &Reader<'_>,
    entity: &Entity<'_>,
) -> Result<()> {
    let mut unused = HashSet::default();
    // A restatement has those of the version that it repeats.
    for discarded in entity.discarded.iter().filter(|gone| !gone.version.marks.is_restatement) {
        unused.extend(discarded.content()?.vectors().map(|(_, digest)| digest));
    }
    let Some(head) = entity.head.as_ref().filter(|_| !unused.is_empty()) else { return Ok(()) };
    let mut keep = |body: &[u8]| -> Result<()> {
        Body::decode(body)?.vectors().for_each(|(_, digest)| _ = unused.remove(&digest));
        Ok(())
    };
    entity.added.iter().try_for_each(|added| keep(&added.body))?;
    for versions in
        reader.history(head, Position::FIRST, Known::LATEST.tx, usize::MAX)?.chunks(BODIES_AT_ONCE)
    {
        let bodies = reader.bodies(versions.iter().map(|version| (head, version.number)))?;
        bodies.iter().try_for_each(|body| keep(body))?;
    }
    unused.iter().for_each(|digest| transaction.delete(&vectors::key(entity.slot, digest)));
    Ok(())
}
