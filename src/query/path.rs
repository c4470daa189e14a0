//! Dotted paths into properties, with MongoDB's meaning.
//!
//! A step goes to an object's member. On an array it goes to that member of every object in it, and,
//! if it is a number, to the element at that position too. So a path can reach several values.

use std::borrow::Cow;
use std::sync::Arc;

use crate::error::{Error, Result, quoted};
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

impl Step {
    pub fn key(&self) -> Json<'_> {
        Json(&self.key)
    }
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        Error::check_limit("the length in bytes of a path", text.len(), limits::PATH_BYTES)?;
        if text.is_empty() || text.starts_with('.') || text.ends_with('.') || text.contains("..") {
            return Err(Error::input(format!("the path {} has an empty step", quoted(text))));
        }
        let step = |name: &str| {
            let mut key = Vec::with_capacity(name.len() + 2);
            write_string(&mut key, name);
            let is_plain_number = name == "0" || name.starts_with(|first| matches!(first, '1'..='9'));
            Step { key, position: name.parse().ok().filter(|_| is_plain_number) }
        };
        let path = Self(text.split('.').map(step).collect());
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
        let (value, steps) = self.start(subject);
        descend(value, steps, test)
    }

    /// The one value that sorts and groups: null if missing, and an array of all that a path through
    /// an array reaches.
    #[inline]
    pub fn value<'a>(&self, subject: Subject<'a>) -> Cow<'a, [u8]> {
        let (mut value, mut steps) = self.start(subject);
        while let (Some(parent), [step, rest @ ..]) = (value, steps) {
            if parent.kind() == Kind::Array {
                return gather(parent, steps);
            }
            (value, steps) = (parent.member(step.key()), rest);
        }
        Cow::Borrowed(value.unwrap_or(Json::NULL).0)
    }

    #[inline]
    fn start<'a>(&self, subject: Subject<'a>) -> (Option<Json<'a>>, &[Step]) {
        match (subject, &*self.0) {
            (Subject::Properties(body), [first, rest @ ..]) => (body.member(first.key()), rest),
            (Subject::Properties(body), []) => (Some(body.json()), &[]),
            (Subject::Value(value), steps) => (Some(value), steps),
        }
    }
}

fn descend<'a>(
    value: Option<Json<'a>>,
    steps: &[Step],
    test: &mut impl FnMut(Option<Json<'a>>) -> bool,
) -> bool {
    let (Some(parent), [step, rest @ ..]) = (value, steps) else { return test(value) };
    if parent.kind() != Kind::Array {
        return descend(parent.member(step.key()), rest, test);
    }
    let mut members = parent
        .elements()
        .filter(|element| element.kind() == Kind::Object)
        .map(|object| object.member(step.key()));
    match step.position {
        Some(position) => {
            descend(parent.elements().nth(position), rest, test)
                || members.flatten().any(|member| descend(Some(member), rest, test))
        }
        None => members.any(|member| descend(member, rest, test)),
    }
}

fn gather<'a>(array: Json<'a>, steps: &[Step]) -> Cow<'a, [u8]> {
    // A position names one element, which stands for itself.
    if let (Some(position), [_, rest @ ..]) = (steps[0].position, steps)
        && !array.elements().any(|element| element.member(steps[0].key()).is_some())
    {
        let element = array.elements().nth(position).unwrap_or(Json::NULL);
        return Path(rest.into()).value(Subject::Value(element));
    }
    let mut reached = Vec::new();
    descend(Some(array), steps, &mut |value| {
        reached.extend(value.map(|value| value.0));
        false
    });
    Cow::Owned([&b"["[..], &reached.join(&b','), b"]"].concat())
}
