//! The fields of a JSON row that flags name: `id`, or `address.city` for one that is nested.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::de::{self, MapAccess};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::numbers;
use super::options::is_same_name;
use crate::json::{Json, Kind, Number, canonicalize, with_nulls, write_string};
use crate::limits;

const NAMES_LISTED: usize = 100;
/// Each try may read the rest of a broken row.
const MENTIONS_TRIED: usize = 32;

pub type Members<'a> = Vec<(Cow<'a, str>, Json<'a>)>;

pub struct Field<'a> {
    /// The names that lead to it, as the row spells them.
    pub path: SmallVec<[Cow<'a, str>; 2]>,
    pub value: Json<'a>,
}

/// A name that has dots in it is found before a nested one. `\.` is a dot that never nests.
pub fn find<'a>(members: &Members<'a>, wanted: &str) -> Option<Field<'a>> {
    let member = |name: &str| {
        let name =
            if name.contains('\\') { Cow::Owned(name.replace("\\.", ".")) } else { Cow::Borrowed(name) };
        members.iter().find(|(own, _)| *own == name).or_else(|| {
            let mut alike = members.iter().filter(|(own, _)| is_same_name(own, &name));
            alike.next().filter(|_| alike.next().is_none())
        })
    };
    if let Some((name, value)) = member(wanted) {
        return Some(Field { path: [name.clone()].into_iter().collect(), value: *value });
    }
    let mut dots = wanted.match_indices('.').map(|(at, _)| at).filter(|at| !wanted[..*at].ends_with('\\'));
    dots.find_map(|dot| {
        let (name, parent) = member(&wanted[..dot])?;
        let mut field = find(&parent.named_members().collect(), &wanted[dot + 1..])?;
        field.path.insert(0, name.clone());
        Some(field)
    })
}

/// Adds the object's names, and then the nested ones, for a message that lists them.
pub fn list_names(object: Json<'_>, prefix: &str, names: &mut BTreeSet<String>) {
    if names.len() >= NAMES_LISTED {
        return;
    }
    names.extend(object.named_members().map(|(name, _)| format!("{prefix}{name}")));
    for (name, value) in object.named_members().filter(|(_, value)| value.kind() == Kind::Object) {
        list_names(value, &format!("{prefix}{name}."), names);
    }
}

/// Appends the object less the fields that `paths` lead to.
pub fn write_without(object: Json<'_>, paths: &[&[Cow<'_, str>]], out: &mut Vec<u8>) {
    out.push(b'{');
    for (name, value) in object.named_members() {
        let below = paths.iter().filter(|path| path[0] == name).map(|path| &path[1..]);
        let below = SmallVec::<[_; 3]>::from_iter(below);
        if below.iter().any(|path| path.is_empty()) {
            continue;
        }
        write_string(out, &name);
        out.push(b':');
        if below.is_empty() {
            out.extend_from_slice(value.0)
        } else {
            write_without(value, &below, out)
        }
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

/// A value as a CSV cell would hold it; nothing for a list or an object.
pub fn scalar_text(value: Json<'_>) -> Option<Cow<'_, str>> {
    Some(match (value.kind(), value.as_number()) {
        (Kind::Object | Kind::Array, _) => return None,
        (Kind::Null, _) => Cow::Borrowed(""),
        (Kind::String, _) => match value.as_str()? {
            Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
            Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
        },
        (_, Some(number @ Number::Decimal { .. }))
            if let Number::Integer(whole) = numbers::simplest(number) =>
        {
            Cow::Owned(whole.to_string())
        }
        _ => String::from_utf8_lossy(value.0),
    })
}

/// What can be made out of a row that cannot be used.
pub struct Salvage<'a> {
    text: Cow<'a, str>,
    start: Stretch,
}

impl<'a> Salvage<'a> {
    pub fn of(text: &'a str) -> Self {
        let text = with_nulls(text);
        Self { start: Stretch::read(&text), text }
    }

    /// A field's text. If it does not come before the fault, the row is read again from each later mention of its name.
    pub fn cell(&self, wanted: &str) -> Option<String> {
        self.start.cell(wanted).or_else(|| {
            let last = wanted.rsplit('.').next().unwrap_or(wanted);
            let is_mention = |name: &str| {
                is_same_name(name, wanted) || wanted.split('.').any(|part| is_same_name(name, part))
            };
            let fault = self.start.fault?;
            let mentions =
                self.text.match_indices(':').filter(|(colon, _)| *colon >= fault).filter_map(|(colon, _)| {
                    let (before, name) = self.text[..colon].trim_end().strip_suffix('"')?.rsplit_once('"')?;
                    is_mention(name).then_some(before.len())
                });
            let stretches = Vec::from_iter(
                mentions.take(MENTIONS_TRIED).map(|at| Stretch::read(&format!("{{{}", &self.text[at..]))),
            );
            // The `id` of a nested object is not the row's, but it may be the end of `user.id`.
            let own = stretches
                .iter()
                .filter(|stretch| !stretch.is_nested)
                .find_map(|stretch| stretch.cell(wanted));
            own.or_else(|| {
                let mut nested = stretches.iter().filter(|stretch| stretch.is_nested && last != wanted);
                nested.find_map(|stretch| stretch.cell(last))
            })
        })
    }
}

/// An object's sound members up to any fault in its syntax, each as canonical JSON.
#[derive(Default)]
struct Stretch {
    members: Vec<(String, Vec<u8>)>,
    /// The offset of the fault.
    fault: Option<usize>,
    /// It ends, and an object or a list around it goes on.
    is_nested: bool,
}

impl Stretch {
    fn read(text: &str) -> Self {
        let (mut stretch, mut parser) = (Self::default(), serde_json::Deserializer::from_str(text));
        let outcome = de::Deserializer::deserialize_map(&mut parser, &mut stretch);
        let is_closed = outcome.is_ok();
        let error = outcome.and_then(|()| parser.end()).err().filter(|error| error.line() == 1);
        stretch.fault = error.map(|error| error.column().saturating_sub(1));
        let next = stretch.fault.and_then(|fault| text.as_bytes().get(fault));
        stretch.is_nested = is_closed && matches!(next, Some(b',' | b'}' | b']'));
        stretch
    }

    fn cell(&self, wanted: &str) -> Option<String> {
        let members = self.members.iter().map(|(name, json)| (Cow::Borrowed(&**name), Json(json))).collect();
        scalar_text(find(&members, wanted)?.value).map(Cow::into_owned)
    }
}

impl<'de> de::Visitor<'de> for &mut Stretch {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            let value = canonicalize(value.get().as_bytes(), "the field", limits::PROPERTIES_BYTES);
            self.members.extend(value.map(|value| (name, value)));
        }
        Ok(())
    }
}
