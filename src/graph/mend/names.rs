//! The numbers of labels, types and vectors. Versions spell their names out, so lost ones can be made again.

use foldhash::HashMap;

use super::{Loss, Mending};
use crate::error::Result;
use crate::graph::vectors::{self, VectorName};
use crate::graph::{Body, Kind, Label, LabelId, Slot, State, keys};
use crate::store::{Snapshot, Transaction};

#[derive(Default)]
pub struct Names {
    labels: [HashMap<String, LabelId>; 2],
    by_number: HashMap<LabelId, String>,
    vectors: HashMap<String, u32>,
}

impl Names {
    /// Also raises the state's counters above all that it finds.
    pub fn read(snapshot: &dyn Snapshot, state: &mut State) -> Result<Self> {
        let mut names = Self::default();
        for kind in [Kind::Record, Kind::Relationship] {
            for label in Label::list(snapshot, kind) {
                let (name, Label { id, .. }) = label?;
                state.next_label = state.next_label.max(id.number() + 1);
                names.by_number.insert(id, name.clone());
                names.labels[kind as usize].insert(name, id);
            }
        }
        for name in VectorName::list(snapshot) {
            let name = name?;
            let number = VectorName::read(snapshot, &name)?.map_or(0, |stored| stored.number);
            state.vector_names = state.vector_names.max(number + 1);
            names.vectors.insert(name, number);
        }
        Ok(names)
    }

    pub fn labels(&self, kind: Kind) -> impl Iterator<Item = (&String, &LabelId)> {
        self.labels[kind as usize].iter()
    }

    /// The label under which a slot lies.
    pub fn home_of(&self, slot: Slot) -> Option<&str> {
        self.by_number.get(&slot.home()).map(String::as_str)
    }

    /// Gives a lost label the number of a slot that has it, if that number has lost its name too.
    pub fn reunite(
        &mut self,
        mending: &Mending<'_>,
        transaction: &mut Transaction<'_>,
        slot: Slot,
        name: &str,
    ) -> Result<()> {
        if self.home_of(slot).is_some() || self.labels[slot.kind() as usize].contains_key(name) {
            return Ok(());
        }
        self.remake(mending, transaction, slot.kind(), name, slot.home())
    }

    /// Writes the entries that lead from a version's labels and vectors to its slot.
    pub fn list(
        &mut self,
        mending: &Mending<'_>,
        transaction: &mut Transaction<'_>,
        state: &mut State,
        slot: Slot,
        body: Body<'_>,
    ) -> Result<()> {
        let kind = slot.kind();
        for name in body.label_names() {
            if !self.labels[kind as usize].contains_key(name) {
                self.remake(mending, transaction, kind, name, state.new_label(kind)?.id)?;
            }
            let label = self.labels[kind as usize][name];
            if label != slot.home() {
                transaction.put(&keys::member(label, slot), &[]);
            }
        }
        for (name, digest) in body.vectors() {
            if !self.vectors.contains_key(name) {
                let values =
                    transaction.base().get(&vectors::key(slot, &digest))?.ok_or_else(vectors::missing)?;
                let (number, dimensions) = (state.vector_names, vectors::decode(&values).len());
                VectorName { number, dimensions }.write(transaction, name);
                self.vectors.insert(name.to_owned(), number);
                state.vector_names += 1;
            }
            transaction.put(&keys::vector_holders(self.vectors[name]).u64(slot.0), &[]);
        }
        Ok(())
    }

    fn remake(
        &mut self,
        mending: &Mending<'_>,
        transaction: &mut Transaction<'_>,
        kind: Kind,
        name: &str,
        id: LabelId,
    ) -> Result<()> {
        Label { id, policy: None, indexes: Vec::new() }.write(transaction, kind, name);
        self.labels[kind as usize].insert(name.to_owned(), id);
        self.by_number.insert(id, name.to_owned());
        if kind == Kind::Record {
            mending.lose(
                Loss::new("index", "any indexes of this label are lost: create them again").named(name),
            )?;
        }
        Ok(())
    }
}
