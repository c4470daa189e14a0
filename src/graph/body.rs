//! A version's content: labels, properties, provenance, and the names of its vectors.
//!
//! Properties stay canonical JSON, so a response copies them as they lie. In front of them stands the
//! length of each top-level member, so a filter hops to its field without parsing the others.

use super::Id;
use super::codec::{Decoder, damaged, put_sized, put_varint};
use crate::error::Result;
use crate::json::{Json, Properties, string_length};

/// The bytes of a source version's text that a fact came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provenance {
    pub source_id: Id,
    pub source_version: u64,
    pub start: u64,
    pub end: u64,
    pub locator_json: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Body<'a> {
    labels: &'a [u8],
    member_lengths: &'a [u8],
    json: &'a [u8],
    /// Sections that most bodies lack, each a tag and sized bytes.
    extras: &'a [u8],
}

const BYTES_NAME: u8 = 1;
const PROVENANCE: u8 = 2;
pub(super) const VECTOR: u8 = 3;
/// A vector that the write did not give, and took over from the version before.
pub(super) const KEPT_VECTOR: u8 = 4;
/// Only in drafts.
pub(super) const VECTOR_VALUES: u8 = 5;

impl<'a> Body<'a> {
    /// A relationship's one label is its type.
    pub fn encode(
        labels: impl IntoIterator<Item = impl AsRef<[u8]>>,
        properties: &Properties,
        provenance: &[Provenance],
    ) -> Vec<u8> {
        let json = properties.json();
        let mut out = Vec::with_capacity(json.0.len() + 48 + 48 * provenance.len());
        put_section(&mut out, |out| labels.into_iter().for_each(|label| put_sized(out, label.as_ref())));
        put_section(&mut out, |out| {
            json.members().for_each(|(key, value)| put_varint(out, (key.0.len() + 1 + value.0.len()) as u64));
        });
        put_sized(&mut out, json.0);
        for name in properties.bytes_names() {
            out.push(BYTES_NAME);
            put_sized(&mut out, name.as_bytes());
        }
        for span in provenance {
            out.push(PROVENANCE);
            put_section(&mut out, |out| {
                out.extend_from_slice(span.source_id.as_bytes());
                [span.source_version, span.start, span.end]
                    .into_iter()
                    .for_each(|number| put_varint(out, number));
                out.extend_from_slice(&span.locator_json);
            });
        }
        out
    }

    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut decoder = Decoder(bytes);
        Ok(Self {
            labels: decoder.sized()?,
            member_lengths: decoder.sized()?,
            json: decoder.sized()?,
            extras: decoder.0,
        })
    }

    /// Each label's UTF-8, in the order written.
    #[inline]
    pub fn labels(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut decoder = Decoder(self.labels);
        std::iter::from_fn(move || if decoder.is_empty() { None } else { decoder.sized().ok() })
    }

    pub fn label_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.labels().filter_map(|label| std::str::from_utf8(label).ok())
    }

    #[inline]
    pub fn has_label(&self, name: &str) -> bool {
        self.labels().any(|label| label == name.as_bytes())
    }

    pub fn has_same_labels(&self, other: &Body<'_>) -> bool {
        self.labels == other.labels
            || self.labels().count() == other.labels().count()
                && self.label_names().all(|name| other.has_label(name))
    }

    /// Whether it says the same as an `earlier` one, wherever it came from. With no vectors, it says
    /// nothing about them.
    pub fn says_the_same(&self, earlier: &Body<'_>) -> bool {
        self.json == earlier.json
            && self.has_same_labels(earlier)
            && self.extras(BYTES_NAME).eq(earlier.extras(BYTES_NAME))
            && (self.vectors().next().is_none() || self.vectors().eq(earlier.vectors()))
    }

    /// Whether a read could not tell them apart.
    pub(super) fn equals(&self, other: &Body<'_>) -> bool {
        self.says_the_same(other)
            && self.vectors().eq(other.vectors())
            && self.extras(PROVENANCE).eq(other.extras(PROVENANCE))
    }

    /// Whether it was encoded from just these labels, in this order, and these properties.
    #[inline]
    pub fn is_made_of(&self, labels: &[impl AsRef<str>], properties: &Properties) -> bool {
        self.json == properties.json().0
            && self.labels().eq(labels.iter().map(|label| label.as_ref().as_bytes()))
            && self.extras(BYTES_NAME).eq(properties.bytes_names().iter().map(String::as_bytes))
    }

    pub fn json(&self) -> Json<'a> {
        Json(self.json)
    }

    /// The top-level member under `key`, a canonical JSON string.
    #[inline]
    pub fn member(&self, key: Json<'_>) -> Option<Json<'a>> {
        // Keys are too short to be worth a call to `memcmp`. One that ends early differs at its quote.
        let member = self.member_texts().find(|member| {
            member.get(1) == key.0.get(1) && member.iter().zip(key.0).all(|(ours, wanted)| ours == wanted)
        })?;
        member.get(key.0.len() + 1..).map(Json)
    }

    /// Its members, but for those that `other` spells the same in the same place. No value is read through.
    pub fn members_unlike(&self, other: &Self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> + use<'a> {
        let mut others = other.member_texts();
        self.member_texts().filter(move |member| others.next() != Some(member)).map(split_member)
    }

    /// The top-level keys and values. No value is read through.
    pub fn members(&self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> + use<'a> {
        self.member_texts().map(split_member)
    }

    #[inline]
    fn member_texts(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (mut lengths, mut rest) = (Decoder(self.member_lengths), self.json);
        std::iter::from_fn(move || {
            let length = if lengths.is_empty() { None } else { lengths.varint().ok() }?;
            // A brace or a comma comes first.
            let (member, after) = rest.get(1..)?.split_at_checked(length as usize)?;
            rest = after;
            Some(member)
        })
    }

    pub fn properties(&self) -> Properties {
        Properties::from_canonical(self.json.to_vec(), self.bytes_names())
    }

    pub fn bytes_names(&self) -> Vec<String> {
        self.extras(BYTES_NAME).map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    pub fn provenance(&self) -> Result<Vec<Provenance>> {
        let decode = |bytes| {
            let mut decoder = Decoder(bytes);
            Ok(Provenance {
                source_id: Id::from_bytes(decoder.array()?),
                source_version: decoder.varint()?,
                start: decoder.varint()?,
                end: decoder.varint()?,
                locator_json: decoder.0.to_vec(),
            })
        };
        self.extras(PROVENANCE).map(decode).collect()
    }

    /// The source version and the start of its first [`Provenance`], without copying any.
    #[inline]
    pub fn first_place(&self) -> Result<Option<[u64; 2]>> {
        let Some(mut first) = self.extras(PROVENANCE).next().map(Decoder) else { return Ok(None) };
        first.bytes(size_of::<Id>())?;
        Ok(Some([first.varint()?, first.varint()?]))
    }

    pub(super) fn first_label(&self) -> Result<&'a str> {
        self.label_names().next().ok_or_else(|| damaged("a version has no label"))
    }

    pub(super) fn extras(&self, wanted: u8) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        sections(self.extras).filter_map(move |(tag, bytes)| (tag == wanted).then_some(bytes))
    }

    /// How many of the body's bytes are those of its first section with `tag`, or come after it.
    pub(super) fn bytes_from_section(&self, tag: u8) -> usize {
        let mut rest = Decoder(self.extras);
        while rest.0.first().is_some_and(|first| *first != tag) && rest.u8().is_ok() && rest.sized().is_ok() {
        }
        rest.0.len()
    }
}

#[inline]
fn split_member(member: &[u8]) -> (Json<'_>, Json<'_>) {
    let (key, rest) = member.split_at(string_length(member));
    (Json(key), Json(rest.get(1..).unwrap_or_default()))
}

pub(super) fn sections(bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut decoder = Decoder(bytes);
    std::iter::from_fn(move || Some((*decoder.0.split_off_first()?, decoder.sized().ok()?)))
}

/// Appends what `write` appends, behind its length.
pub(super) fn put_section(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    let length = out.len() - start;
    put_varint(out, length as u64);
    let prefix = out.len() - start - length;
    out[start..].rotate_right(prefix);
}
