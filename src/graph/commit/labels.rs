//! The labels and relationship types that one commit has looked up or made.

use foldhash::HashMap;

use crate::error::Result;
use crate::graph::{Kind, Label, LabelId, PolicyStamp, Reader, State};
use crate::store::Transaction;

#[derive(Default)]
pub struct Labels {
    /// By kind; `None` for a name that is known not to be stored.
    by_name: [HashMap<String, Option<Label>>; 2],
    made: Vec<(Kind, String)>,
}

impl Labels {
    pub(super) fn new<'n>(looked_up: impl Iterator<Item = ((Kind, &'n str), Option<Label>)>) -> Self {
        let mut labels = Self::default();
        for ((kind, name), label) in looked_up {
            labels.by_name[kind as usize].insert(name.to_owned(), label);
        }
        labels
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&Label> {
        self.by_name[kind as usize].get(name)?.as_ref()
    }

    pub fn iter(&self, kind: Kind) -> impl Iterator<Item = (&str, &Label)> {
        self.by_name[kind as usize].iter().filter_map(|(name, label)| Some((name.as_str(), label.as_ref()?)))
    }

    pub(super) fn policy(&mut self, reader: &Reader<'_>, name: &str) -> Result<Option<PolicyStamp>> {
        let known = &mut self.by_name[Kind::Record as usize];
        if let Some(label) = known.get(name) {
            return Ok(label.as_ref().and_then(|label| label.policy));
        }
        known.insert(name.to_owned(), Label::read(reader.snapshot, Kind::Record, name)?);
        self.policy(reader, name)
    }

    pub(super) fn ensure(
        &mut self,
        reader: &Reader<'_>,
        state: &mut State,
        kind: Kind,
        name: &str,
    ) -> Result<LabelId> {
        let stored = match self.by_name[kind as usize].get(name) {
            Some(Some(label)) => return Ok(label.id),
            Some(None) => None,
            None => Label::read(reader.snapshot, kind, name)?,
        };
        let label = match stored {
            Some(label) => label,
            None => {
                self.made.push((kind, name.to_owned()));
                state.new_label(kind)?
            }
        };
        let id = label.id;
        self.by_name[kind as usize].insert(name.to_owned(), Some(label));
        Ok(id)
    }

    pub(super) fn write_made(&self, transaction: &mut Transaction<'_>) {
        for (kind, name) in &self.made {
            self.get(*kind, name).into_iter().for_each(|label| label.write(transaction, *kind, name));
        }
    }
}
