//! The properties of a table's full row: its columns and the constants of `--set`, in the order that they are stored.

use std::borrow::Cow;

use super::options::Options;
use crate::error::{Error, Result, quoted};
use crate::json::{Json, PropertiesBuilder, write_string};

pub struct Member<'a> {
    pub name: Cow<'a, str>,
    /// The name as JSON, so that it is not escaped again for every row.
    key: Vec<u8>,
    pub value: Origin<'a>,
}

pub enum Origin<'a> {
    Constant(Json<'a>),
    Column(usize),
}

/// `columns` are those that become properties, by position.
pub fn members<'a>(
    options: &'a Options,
    columns: impl Iterator<Item = (usize, &'a str)>,
) -> Result<Vec<Member<'a>>> {
    let constants =
        options.constants.json().named_members().map(|(name, json)| (name, Origin::Constant(json)));
    let all = constants.chain(columns.map(|(at, name)| (name.into(), Origin::Column(at))));
    let mut members = Vec::from_iter(all.map(|(name, value)| {
        let mut key = Vec::new();
        write_string(&mut key, &name);
        Member { name, key, value }
    }));
    members.sort_by(|one, other| one.name.cmp(&other.name));
    match members.array_windows().find(|[one, other]| one.name == other.name) {
        Some([Member { name, value: Origin::Constant(_), .. }, _]) => {
            Err(Error::input(format!("--set names {}, which is also a column", quoted(name))))
        }
        Some([one, _]) => Err(Error::input(format!("two columns have the name {}", quoted(&one.name)))),
        None => Ok(members),
    }
}

impl Member<'_> {
    /// Gives the place to write its value.
    #[inline]
    pub fn begin<'b>(&self, builder: &'b mut PropertiesBuilder) -> &'b mut Vec<u8> {
        builder.spelled_member(Json(&self.key))
    }
}
