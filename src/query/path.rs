//! Dotted paths into properties, with MongoDB's meaning.
//!
//! A step goes to an object's member. On an array it goes to that member of every object in it, and,
//! if it is a number, to the element at that position too. So a path can reach several values.
//!
//! A name can have dots in it, and then takes several steps at once. In each object the path goes through the
//! shortest name that leads to a value, so nesting wins a tie. `\.` is a dot that ends no step, and names the other.

use std::borrow::Cow;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::graph::Body;
use crate::json::{Json, Kind, fields, write_string};
use crate::limits;

/// Where a path starts.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Properties(Body<'a>),
    Value(Json<'a>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path(Arc<[Step]>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    /// As a canonical JSON string, the way that it lies in stored properties.
    key: Vec<u8>,
    position: Option<usize>,
}

/// A member that a path can go through, and the steps that are left after it.
pub struct Way<'a, 'p> {
    pub key: Json<'a>,
    value: Json<'a>,
    pub rest: &'p [Step],
}

/// A value, unless it is missing, and the steps to take from it.
type Progress<'a, 'p> = (Option<Json<'a>>, &'p [Step]);

/// The names of a path's steps. Backslashes are special only before a dot, or before a dollar sign that would start the
/// path. There each pair stands for one, and one left over makes the character part of the name.
pub fn split_path(text: &str) -> Vec<String> {
    let (mut names, mut name, mut backslashes) = (Vec::new(), String::new(), 0);
    for (at, character) in text.char_indices() {
        if character == '.' || character == '$' && at == backslashes {
            name.truncate(name.len() - backslashes.div_ceil(2));
        }
        if character == '.' && backslashes % 2 == 0 {
            names.push(std::mem::take(&mut name));
        } else {
            name.push(character);
        }
        backslashes = if character == '\\' { backslashes + 1 } else { 0 };
    }
    names.push(name);
    names
}

/// Appends a name to a path, and a dot if it `is_parent`. Its own dots need escaping only if it `is_tied` with nesting.
pub fn write_step(path: &mut String, name: &str, is_tied: bool, is_parent: bool) {
    let mut backslashes = 0;
    for (at, character) in name.char_indices().chain(is_parent.then_some((name.len(), '.'))) {
        if character == '.' || character == '$' && path.len() == backslashes {
            let is_escaped = character == '.' && is_tied && at < name.len();
            path.extend(std::iter::repeat_n('\\', backslashes + usize::from(is_escaped)));
        }
        path.push(character);
        backslashes = if character == '\\' { backslashes + 1 } else { 0 };
    }
}

impl Step {
    pub fn key(&self) -> Json<'_> {
        Json(&self.key)
    }
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        Error::check_limit("the length in bytes of a path", text.len(), limits::PATH_BYTES)?;
        let step = |name: String| {
            let mut key = Vec::with_capacity(name.len() + 2);
            write_string(&mut key, &name);
            let is_plain_number = name == "0" || name.starts_with(|first| matches!(first, '1'..='9'));
            Step { key, position: name.parse().ok().filter(|_| is_plain_number) }
        };
        let path = Self(split_path(text).into_iter().map(step).collect());
        Error::check_limit("the count of numbers in a path", path.numbers(), limits::NUMBERS_PER_PATH)?;
        Ok(path)
    }

    /// How many of its steps are numbers.
    pub fn numbers(&self) -> usize {
        self.0.iter().filter(|step| step.position.is_some()).count()
    }

    pub fn read(json: Json<'_>) -> Result<Self> {
        Self::parse(&fields::string(json)?)
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    /// Whether `test` holds for any value reached. It gets `None` where a member is missing.
    #[inline]
    pub fn any<'a>(&self, subject: Subject<'a>, test: &mut impl FnMut(Option<Json<'a>>) -> bool) -> bool {
        descend(self.start(subject), test)
    }

    /// The one value that sorts and groups: null if missing, and an array of all that a path through
    /// an array reaches.
    #[inline]
    pub fn value<'a>(&self, subject: Subject<'a>) -> Cow<'a, [u8]> {
        whole_value(self.start(subject))
    }

    #[inline]
    fn start<'a>(&self, subject: Subject<'a>) -> Progress<'a, '_> {
        let (body, first, rest) = match (subject, &*self.0) {
            (Subject::Properties(body), [first, rest @ ..]) => (body, first, rest),
            (Subject::Properties(body), []) => return (Some(body.json()), &[]),
            (Subject::Value(value), steps) => return (Some(value), steps),
        };
        let plain = body.member(first.key());
        if rest.is_empty() {
            return (plain, rest);
        }
        // Where plain nesting leads to a value, no other name need be looked at.
        match plain.and_then(|value| rest.iter().try_fold(value, |parent, step| parent.member(step.key()))) {
            Some(value) => (Some(value), &[]),
            None => detour(plain, body.members(), &self.0).map_or((plain, rest), Way::progress),
        }
    }
}

impl<'a, 'p> Way<'a, 'p> {
    fn progress(self) -> Progress<'a, 'p> {
        (Some(self.value), self.rest)
    }
}

/// The member with dots in its name that the steps go through, if `plain`, the first step's own, leads to no value.
pub fn detour<'a, 'p>(
    plain: Option<Json<'a>>,
    members: impl Iterator<Item = (Json<'a>, Json<'a>)>,
    steps: &'p [Step],
) -> Option<Way<'a, 'p>> {
    let way = dotted_ways(members, steps).find(|way| reaches(way.value, way.rest))?;
    plain.is_none_or(|plain| !reaches(plain, &steps[1..])).then_some(way)
}

/// The members whose names are two or more of the first steps, shortest first.
fn dotted_ways<'a, 'p>(
    members: impl Iterator<Item = (Json<'a>, Json<'a>)>,
    steps: &'p [Step],
) -> impl Iterator<Item = Way<'a, 'p>> {
    members.take_while(|_| steps.len() > 1).filter_map(move |(key, value)| {
        let mut unmatched = key.0.get(1..)?;
        for (taken, step) in steps.iter().enumerate() {
            match unmatched.strip_prefix(&step.key[1..step.key.len() - 1])? {
                b"\"" if taken > 0 => return Some(Way { key, value, rest: &steps[taken + 1..] }),
                rest => unmatched = rest.strip_prefix(b".")?,
            }
        }
        None
    })
}

/// Whether the steps lead to a value in any way.
fn reaches(value: Json<'_>, steps: &[Step]) -> bool {
    let [step, rest @ ..] = steps else { return true };
    let by_position = step.position.and_then(|position| value.elements().nth(position));
    by_position.or_else(|| value.member(step.key())).is_some_and(|inner| reaches(inner, rest))
        || dotted_ways(value.members(), steps).any(|way| reaches(way.value, way.rest))
        || objects(value).any(|object| reaches(object, steps))
}

fn objects(array: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    array.elements().filter(|element| element.kind() == Kind::Object)
}

/// Goes into one member of an object. There must be a step.
#[inline]
fn enter<'a, 'p>(object: Json<'a>, steps: &'p [Step]) -> Progress<'a, 'p> {
    match (object.member(steps[0].key()), &steps[1..]) {
        (plain, []) => (plain, &[]),
        (plain, rest) => detour(plain, object.members(), steps).map_or((plain, rest), Way::progress),
    }
}

fn descend<'a>((value, steps): Progress<'a, '_>, test: &mut impl FnMut(Option<Json<'a>>) -> bool) -> bool {
    let (Some(parent), [step, rest @ ..]) = (value, steps) else { return test(value) };
    if parent.kind() != Kind::Array {
        return descend(enter(parent, steps), test);
    }
    let mut members = objects(parent).map(|object| enter(object, steps));
    match step.position {
        Some(position) => {
            descend((parent.elements().nth(position), rest), test)
                || members.any(|member| member.0.is_some() && descend(member, test))
        }
        None => members.any(|member| descend(member, test)),
    }
}

#[inline]
fn whole_value<'a>(mut progress: Progress<'a, '_>) -> Cow<'a, [u8]> {
    while let (Some(parent), steps @ [_, ..]) = progress {
        if parent.kind() == Kind::Array {
            return gather(parent, steps);
        }
        progress = enter(parent, steps);
    }
    Cow::Borrowed(progress.0.unwrap_or(Json::NULL).0)
}

fn gather<'a>(array: Json<'a>, steps: &[Step]) -> Cow<'a, [u8]> {
    // A position names one element, which stands for itself.
    if let (Some(position), [_, rest @ ..]) = (steps[0].position, steps)
        && !objects(array).any(|object| enter(object, steps).0.is_some())
    {
        return whole_value((array.elements().nth(position), rest));
    }
    let mut reached = Vec::new();
    descend((Some(array), steps), &mut |value| {
        reached.extend(value.map(|value| value.0));
        false
    });
    Cow::Owned([&b"["[..], &reached.join(&b','), b"]"].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::{Bytes, Properties};

    fn found(path: &str, properties: &str) -> String {
        let properties = Properties::parse(properties.as_bytes(), Bytes::Plain).unwrap();
        let (body, path) = (Body::encode(["A"], &properties, &[]), Path::parse(path).unwrap());
        let value = path.value(Subject::Properties(Body::decode(&body).unwrap()));
        assert_eq!(value, path.value(Subject::Value(properties.json())));
        String::from_utf8(value.into_owned()).unwrap()
    }

    #[test]
    fn a_path_finds_names_with_dots_and_nesting_wins_a_tie() {
        for (path, properties, value) in [
            ("Sepal.Length", r#"{"Sepal.Length":1,"Sepal.Lengths":2}"#, "1"),
            ("Amt.", r#"{"Amt":1,"Amt.":2}"#, "2"),
            ("..a", r#"{"..a":1}"#, "1"),
            ("", r#"{"":1}"#, "1"),
            ("a.b", r#"{"a":{"b":null},"a.b":2}"#, "null"),
            (r"a\.b", r#"{"a":{"b":1},"a.b":2}"#, "2"),
            (r"a\.b", r#"{"a":{"b":1}}"#, "null"),
            ("a.b", r#"{"a":{"c":1},"a.b":2}"#, "2"),
            ("a.b", r#"{"a":[{"c":1}],"a.b":2}"#, "2"),
            ("a.b", r#"{"a":[{"b":1}],"a.b":2}"#, "[1]"),
            ("a.b.c", r#"{"a.b":{"c":1},"a.b.c":2}"#, "1"),
            ("a.b.c", r#"{"a":{"b.c":1},"a.b":{"c":2}}"#, "1"),
            ("a.b.c", r#"{"a":[{"b.c":1},{"b":{"c":2}},{}]}"#, "[1,2]"),
            ("a.0.5", r#"{"a":{"0.5":1}}"#, "1"),
            ("a.b.1", r#"{"a.b":[1,2]}"#, "2"),
            (r"C:\dir", r#"{"C:\\dir":1}"#, "1"),
            (r"a\\.b", r#"{"a\\":{"b":1},"a.b":2}"#, "1"),
            (r"\$ net", r#"{"$ net":1}"#, "1"),
        ] {
            assert_eq!(found(path, properties), value, "{path} in {properties}");
        }
    }

    #[test]
    fn any_names_can_be_written_as_a_path() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let mut name = |_| {
                String::from_iter((0..random.u8(..4)).filter_map(|_| random.choice(['a', '.', '\\', '$'])))
            };
            let names = [0, 1, 2].map(&mut name);
            let written = |is_tied| {
                let mut path = String::new();
                names.iter().enumerate().for_each(|(at, name)| write_step(&mut path, name, is_tied, at < 2));
                path
            };
            assert_eq!(split_path(&written(true)), names);
            assert_eq!(split_path(&written(false)).join("."), names.join("."));
        }
    }
}
