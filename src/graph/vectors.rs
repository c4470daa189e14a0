//! A record's vectors.
//!
//! A body names each of its vectors by a digest, and the values lie under keys of their own. So a scan
//! does not read them, and versions with the same vector share one copy. A draft's body carries the
//! values at its end, until a commit takes them off.

use foldhash::HashSet;
use sha2::{Digest as _, Sha256};

use super::body::{KEPT_VECTOR, VECTOR, VECTOR_VALUES, put_section};
use super::codec::{Decoder, Key, damaged, put_sized};
use super::{Body, Label, Reader, Slot, keys};
use crate::error::{Error, Result, quoted};
use crate::json::Properties;
use crate::limits;
use crate::store::{Scan, Snapshot, Transaction, Value};

/// Stands for a vector or a text among those of one record.
pub type Digest = [u8; 16];

const SIZE_AT: usize = size_of::<Digest>() - size_of::<u16>();
const _: () = assert!(limits::VECTOR_DIMENSIONS * size_of::<f32>() <= u16::MAX as usize);

pub fn digest(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).first_chunk().copied().unwrap_or_default()
}

/// The checked vectors of one write, in order of name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vectors(Vec<(String, Digest, Vec<u8>)>);

impl Vectors {
    pub fn new<'v>(named: impl ExactSizeIterator<Item = (&'v str, &'v [f32])>) -> Result<Self> {
        Error::check_limit("the number of vectors", named.len(), limits::VECTORS_PER_RECORD)?;
        let mut vectors = Vec::with_capacity(named.len());
        for (name, values) in named {
            Label::check_name("vector's name", name)?;
            check(values).map_err(|error| error.within(format_args!("vector {}", quoted(name))))?;
            let values = encode(values);
            // It ends in the vector's size, so that a body alone tells how much its version takes.
            let mut digest = digest(&values);
            digest[SIZE_AT..].copy_from_slice(&(values.len() as u16).to_be_bytes());
            vectors.push((name.to_owned(), digest, values));
        }
        vectors.sort_unstable();
        match vectors.array_windows().find(|[left, right]| left.0 == right.0) {
            Some([(name, ..), _]) => Err(Error::input(format!("two vectors are named {}", quoted(name)))),
            None => Ok(Self(vectors)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, ..)| name.as_str())
    }

    /// `is_kept` has an answer for each.
    pub(super) fn only(&self, is_kept: &mut impl Iterator<Item = bool>) -> Self {
        Self(self.0.iter().filter(|_| is_kept.next() == Some(true)).cloned().collect())
    }

    /// Adds them to an encoded body, beside those of `earlier` that have other names.
    pub fn add_to(&self, body: &mut Vec<u8>, earlier: Option<Body<'_>>) {
        if self.0.is_empty() {
            return;
        }
        let mut all: Vec<_> = self.0.iter().map(|(name, digest, _)| (name.as_str(), *digest)).collect();
        all.extend(earlier.iter().flat_map(Body::vectors));
        all.sort_by_key(|(name, _)| *name);
        all.dedup_by_key(|(name, _)| *name);
        put_references(body, VECTOR, all);
        for (name, digest, values) in &self.0 {
            body.push(VECTOR_VALUES);
            put_section(body, |out| {
                put_sized(out, name.as_bytes());
                out.extend_from_slice(digest);
                out.extend_from_slice(values);
            });
        }
    }
}

/// Refuses values that have no direction.
pub fn check(values: &[f32]) -> Result<()> {
    Error::check_limit("the number of dimensions", values.len(), limits::VECTOR_DIMENSIONS)?;
    if let Some(position) = values.iter().position(|value| !value.is_finite()) {
        return Err(Error::input(format!("value {position} is not a finite 32-bit number")));
    }
    if values.iter().all(|value| *value == 0.0) {
        return Err(Error::input("it has no value other than zero, so it has no direction"));
    }
    Ok(())
}

pub fn encode(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn decode(stored: &[u8]) -> impl ExactSizeIterator<Item = f32> + Clone {
    stored.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes))
}

pub(super) fn put_references<'n>(
    body: &mut Vec<u8>,
    tag: u8,
    vectors: impl IntoIterator<Item = (&'n str, Digest)>,
) {
    for (name, digest) in vectors {
        body.push(tag);
        put_section(body, |out| out.extend(digest.iter().chain(name.as_bytes())));
    }
}

/// A vector that a draft carries.
pub(super) struct Given<'a> {
    pub name: &'a str,
    pub digest: Digest,
    pub values: &'a [u8],
}

impl<'a> Given<'a> {
    pub fn decode(section: &'a [u8]) -> Result<Self> {
        let mut decoder = Decoder(section);
        Ok(Self { name: decoder.text()?, digest: decoder.array()?, values: decoder.0 })
    }
}

impl<'a> Body<'a> {
    /// The size of the vectors that were written with it. Those that it kept are shared.
    pub(super) fn vector_bytes(&self) -> u64 {
        let sizes = self.extras(VECTOR).filter_map(|section| section.get(SIZE_AT..)?.first_chunk());
        sizes.map(|size| u64::from(u16::from_be_bytes(*size))).sum()
    }

    /// In order of name.
    pub fn vectors(&self) -> impl Iterator<Item = (&'a str, Digest)> + use<'a> {
        self.extras(VECTOR).chain(self.extras(KEPT_VECTOR)).filter_map(|section| {
            let (digest, name) = section.split_first_chunk()?;
            Some((std::str::from_utf8(name).ok()?, *digest))
        })
    }

    /// The same labels, provenance and vectors, with other properties.
    pub fn with_properties(&self, properties: &Properties) -> Result<Vec<u8>> {
        let mut body = Self::encode(self.labels(), properties, &self.provenance()?);
        for tag in [VECTOR, KEPT_VECTOR] {
            for section in self.extras(tag) {
                body.push(tag);
                put_sized(&mut body, section);
            }
        }
        Ok(body)
    }
}

/// What a tenant keeps for each name of a vector.
#[derive(Clone, Copy, Debug)]
pub struct VectorName {
    pub number: u32,
    pub dimensions: usize,
}

impl VectorName {
    pub fn read(snapshot: &dyn Snapshot, name: &str) -> Result<Option<Self>> {
        let Some(stored) = snapshot.get(&keys::vector_name(name))? else { return Ok(None) };
        let mut decoder = Decoder(&stored);
        Ok(Some(Self { number: decoder.u32()?, dimensions: decoder.u32()? as usize }))
    }

    pub fn list(snapshot: &dyn Snapshot) -> impl Iterator<Item = Result<String>> {
        let entries = snapshot.scan(Scan::prefix(keys::vector_name("")));
        entries.map(|entry| Ok(String::from_utf8_lossy(Decoder::key(&entry?.0).0).into_owned()))
    }

    pub(super) fn write(self, transaction: &mut Transaction<'_>, name: &str) {
        let numbers = [self.number, self.dimensions as u32].map(u32::to_be_bytes);
        transaction.put(&keys::vector_name(name), numbers.as_flattened());
    }

    pub fn check_dimensions(self, name: &str, dimensions: usize) -> Result<()> {
        if dimensions == self.dimensions {
            return Ok(());
        }
        let (name, fixed) = (quoted(name), self.dimensions);
        Err(Error::input(format!(
            "the vector has {dimensions} dimensions, and those named {name} have {fixed}"
        ))
        .guidance("The first vector of a name fixes its dimensions. Give each model a name of its own."))
    }
}

pub fn key(slot: Slot, digest: &Digest) -> Key {
    keys::vectors(slot).bytes(digest)
}

impl<'s> Reader<'s> {
    /// The stored values of each vector, in order.
    pub fn vectors(
        &self,
        wanted: impl IntoIterator<Item = (Slot, Digest)>,
    ) -> Result<Vec<Option<Value<'s>>>> {
        self.get_many(&Vec::from_iter(wanted.into_iter().map(|(slot, digest)| key(slot, &digest))))
    }

    /// At least the records that have ever had a vector of this name.
    pub fn vector_holders(&self, name_number: u32) -> impl Iterator<Item = Result<Slot>> + 's {
        let entries = self.snapshot.scan(Scan::prefix(keys::vector_holders(name_number)));
        entries.map(|entry| Decoder::last_word(&entry?.0).u64().map(Slot))
    }
}

/// Deletes the vectors of these records, those made by an embedding index too, unless one of the
/// `surviving` versions names them.
pub fn delete_unused(
    transaction: &mut Transaction<'_>,
    slots: &[Slot],
    surviving: &[(Slot, Body<'_>)],
) -> Result<()> {
    let kept = surviving
        .iter()
        .flat_map(|(slot, body)| body.vectors().map(|(_, digest)| key(*slot, &digest).to_vec()));
    let kept: HashSet<_> = kept.collect();
    let scans = slots.iter().map(|slot| Scan::prefix(keys::vectors(*slot)));
    Reader::new(transaction.base()).each_entry(scans, |_, (key, _)| {
        if !kept.contains(&*key) {
            transaction.delete(&key);
        }
        Ok(true)
    })
}

pub fn missing() -> Error {
    damaged("a vector has no values")
}
