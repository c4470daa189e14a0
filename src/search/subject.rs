//! A *subject* is what one search index covers: a label's text index, its embedding index, or all vectors of one name.
//! This file finds the subjects that a query means, and the text or vector that a version gives each.

use telha_contracts::Reason;

use crate::error::{Error, Result, quoted};
use crate::graph::codec::pack_by_position;
use crate::graph::vectors::{Digest, VectorName, digest};
use crate::graph::{Body, Kind, Label, LabelId, Reader, Slot};
use crate::limits;
use crate::query::index::{Definition, Fingerprint, Index, IndexKind, fingerprint};
use crate::store::Snapshot;

const PASSAGE: &str = "Passage";
const DEFAULT_VECTOR_NAME: &str = "embedding";
pub const MAKE_EMBEDDING_INDEX: &str = "Make one: telha schema index create LABEL FIELD --kind embedding";

pub enum Subject {
    /// The vectors that writes have given under one name.
    Vectors(String, VectorName),
    /// A text index or an embedding index.
    Fields { label: String, label_id: LabelId, index: Index },
}

/// The text index that a label has until it is given another.
pub fn built_in_index(label: &str) -> Option<Definition> {
    (label == PASSAGE).then(|| Definition {
        id: 0,
        name: "text".into(),
        fields: vec!["text".into()],
        kind: IndexKind::Text { language: super::text::DEFAULT_LANGUAGE.into() },
        building: None,
        is_unique: false,
        is_unchecked: false,
    })
}

/// A label's indexes of every kind.
pub fn definitions(name: &str, label: &Label) -> Result<Vec<Definition>> {
    let mut definitions = Definition::all_of(label)?;
    if !definitions.iter().any(|definition| definition.kind.is_text()) {
        definitions.extend(built_in_index(name));
    }
    Ok(definitions)
}

pub fn identity_of(definition: &Definition) -> Result<Digest> {
    pack_by_position(&(definition.id, &definition.fields, &definition.kind)).map(|packed| digest(&packed))
}

/// How an index knows a text. An embedding is stored under this digest, like any vector.
pub fn text_digest(index_id: u64, text: Fingerprint) -> Digest {
    (u128::from(index_id) << 64 | u128::from(u64::from_be_bytes(text))).to_be_bytes()
}

impl Subject {
    /// The indexes of these labels that `is_wanted` accepts.
    pub fn indexes(labels: &[(String, Label)], is_wanted: impl Fn(&Definition) -> bool) -> Result<Vec<Self>> {
        let mut subjects = Vec::new();
        for (name, label) in labels {
            for definition in definitions(name, label)?.into_iter().filter(&is_wanted) {
                let index = Index::new(definition)?;
                subjects.push(Self::Fields { label: name.clone(), label_id: label.id, index });
            }
        }
        Ok(subjects)
    }

    /// `named` is the query's `find`, and `labels` those of them that exist, or else all.
    pub fn for_text(named: Option<&[String]>, labels: &[(String, Label)]) -> Result<Vec<Self>> {
        let subjects = Self::indexes(labels, |definition| definition.kind.is_text())?;
        let is_indexed = |name: &str| name == PASSAGE || covers(&subjects, name);
        let lack = match named {
            Some(named) => named
                .iter()
                .find(|name| !is_indexed(name))
                .map(|name| format!("{} has no text index", quoted(name))),
            None => {
                (subjects.is_empty() && !labels.is_empty()).then(|| "no label has a text index".to_owned())
            }
        };
        match lack {
            Some(lack) => Err(Error::new(Reason::IndexRequired, lack)
                .guidance("Make one: telha schema index create LABEL FIELD --kind text")),
            None => few(subjects),
        }
    }

    /// The embedding indexes of this name, or else the vectors. With no name, the only ones there are.
    pub fn for_vector(
        snapshot: &dyn Snapshot,
        name: Option<&str>,
        named: Option<&[String]>,
        labels: &[(String, Label)],
    ) -> Result<Vec<Self>> {
        let mut subjects = Self::indexes(labels, |definition| {
            definition.kind.is_embedding() && name.is_none_or(|name| name == definition.name)
        })?;
        let names = match name {
            Some(name) => vec![name.to_owned()],
            None if subjects.is_empty() && VectorName::read(snapshot, DEFAULT_VECTOR_NAME)?.is_some() => {
                Vec::new()
            }
            None if subjects.is_empty() => {
                VectorName::list(snapshot).take(limits::VECTORS_PER_RECORD).collect::<Result<_>>()?
            }
            None => subjects.iter().map(|subject| subject.name().to_owned()).collect(),
        };
        let name = match names.split_first() {
            Some((first, rest)) if rest.iter().all(|other| other == first) => first,
            Some(_) if !names.iter().any(|name| name == DEFAULT_VECTOR_NAME) => {
                let names: Vec<_> = names.iter().map(|name| quoted(name)).collect();
                return Err(Error::input("name is missing, and there are vectors of several names")
                    .guidance(format!("Choose one, such as {}.", names.join(" or ")))
                    .under("name"));
            }
            _ => DEFAULT_VECTOR_NAME,
        };
        subjects.retain(|subject| subject.name() == name);
        if subjects.is_empty() {
            subjects.extend(
                VectorName::read(snapshot, name)?.map(|stored| Self::Vectors(name.to_owned(), stored)),
            );
        } else if let Some(lacking) = named.into_iter().flatten().find(|label| !covers(&subjects, label)) {
            let message = format!("{} has no embedding index named {}", quoted(lacking), quoted(name));
            return Err(Error::new(Reason::IndexRequired, message).guidance(MAKE_EMBEDDING_INDEX));
        }
        few(subjects)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Vectors(name, _) => name,
            Self::Fields { index, .. } => &index.definition.name,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Vectors(name, _) => format!("vectors {name}"),
            Self::Fields { label, index, .. } => format!("index {} of {label}", index.definition.name),
        }
    }

    pub fn definition(&self) -> Option<&Definition> {
        if let Self::Fields { index, .. } = self { Some(&index.definition) } else { None }
    }

    /// `None` unless it is a text index.
    pub fn language(&self) -> Option<&str> {
        if let IndexKind::Text { language } = &self.definition()?.kind { Some(language) } else { None }
    }

    /// Tells it from the tenant's other subjects.
    pub fn identity(&self) -> Result<Digest> {
        match self {
            Self::Vectors(name, _) => pack_by_position(name).map(|packed| digest(&packed)),
            Self::Fields { index, .. } => identity_of(&index.definition),
        }
    }

    /// A tenant that is deleted and made again can give an old identity to something else.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Vectors(_, own), Self::Vectors(_, other)) => own.number == other.number,
            (Self::Fields { label, label_id, .. }, Self::Fields { label: name, label_id: id, .. }) => {
                (label, label_id) == (name, id)
            }
            _ => false,
        }
    }

    pub fn is_still_defined(&self, snapshot: &dyn Snapshot) -> Result<bool> {
        match self {
            Self::Vectors(name, _) => Ok(VectorName::read(snapshot, name)?.is_some()),
            Self::Fields { label: name, index, .. } => {
                let Some(label) = Label::read(snapshot, Kind::Record, name)? else { return Ok(false) };
                Ok(definitions(name, &label)?.iter().any(|definition| definition.id == index.definition.id))
            }
        }
    }

    pub fn text(&self, body: Body<'_>) -> Option<String> {
        match self {
            Self::Fields { label, index, .. } if body.has_label(label) => index.text(body),
            _ => None,
        }
    }

    /// What a version gives the index, if anything: a digest, and the text if there is one.
    pub fn content(&self, body: Body<'_>) -> Option<(Digest, String)> {
        match self {
            Self::Vectors(wanted, _) => {
                body.vectors().find(|(name, _)| name == wanted).map(|(_, digest)| (digest, String::new()))
            }
            Self::Fields { index, .. } => {
                self.text(body).map(|text| (text_digest(index.definition.id, fingerprint(&text)), text))
            }
        }
    }

    /// Gives at least the records that have ever given the index anything.
    pub fn each_record(&self, reader: &Reader<'_>, mut each: impl FnMut(Slot) -> Result<()>) -> Result<()> {
        match self {
            Self::Vectors(_, name) => reader.vector_holders(name.number).try_for_each(|slot| each(slot?)),
            Self::Fields { label_id, .. } => {
                let mut members = reader.members(Kind::Record, Some(&[*label_id]), Kind::Record.slots());
                while let Some(head) = members.next_head()? {
                    each(head.slot)?;
                }
                Ok(())
            }
        }
    }
}

fn covers(subjects: &[Subject], name: &str) -> bool {
    subjects.iter().any(|subject| matches!(subject, Subject::Fields { label, .. } if label == name))
}

fn few(subjects: Vec<Subject>) -> Result<Vec<Subject>> {
    Error::check_limit("the number of indexes to search", subjects.len(), limits::INDEXES_PER_SEARCH)
        .map_err(|error| error.guidance("Name fewer labels with find."))?;
    Ok(subjects)
}
