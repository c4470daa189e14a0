//! The name of a source, and the spellings that mean the same.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::graph::codec::Key;
use crate::graph::tag;
use crate::limits;

/// Each connector has names of its own, apart from the application's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceName {
    pub name: String,
    /// Empty for the application.
    pub connector: String,
}

impl SourceName {
    pub fn new(name: String, connector: &str) -> Result<Self> {
        if name.is_empty() || name.contains('\0') {
            return Err(Error::input("a source needs a name, with no U+0000 in it"));
        }
        Error::check_limit("the length in bytes of a source's name", name.len(), limits::NAME_BYTES)?;
        Ok(Self { name, connector: connector.to_owned() })
    }

    /// The names that mean this one, in the order to try them. `./a.csv` is `a.csv`, though 0.1.0 kept the two apart.
    pub fn spellings(&self) -> Vec<Self> {
        let plain = self.plain();
        let dotted = Self { name: format!("./{}", plain.name), ..plain.clone() };
        let mut spellings = vec![self.clone()];
        spellings
            .extend([plain, dotted].into_iter().filter(|other| other != self && self.connector.is_empty()));
        spellings
    }

    pub(super) fn plain(&self) -> Self {
        let mut name = self.name.as_str();
        while let Some(rest) = name.strip_prefix("./").map(|rest| rest.trim_start_matches('/'))
            && !rest.is_empty()
            && self.connector.is_empty()
        {
            name = rest;
        }
        let is_path = self.connector.is_empty() && !name.contains("://");
        let last = name.matches('/').count();
        let is_kept = |(index, part): &(usize, &str)| {
            !is_path || [0, last].contains(index) || !["", "."].contains(part)
        };
        let parts = Vec::from_iter(name.split('/').enumerate().filter(is_kept).map(|(_, part)| part));
        Self { name: parts.join("/"), connector: self.connector.clone() }
    }

    pub fn key(&self) -> Key {
        Key::new(tag::SOURCE_NAME).bytes(self.name.as_bytes()).u8(0).bytes(self.connector.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_was_stored_with_a_dot_is_found_by_either_spelling() {
        let spellings = |name: &str, connector| {
            Vec::from_iter(
                SourceName::new(name.into(), connector).unwrap().spellings().into_iter().map(|one| one.name),
            )
        };
        assert_eq!(spellings("a.csv", ""), ["a.csv", "./a.csv"]);
        assert_eq!(spellings("./a.csv", ""), ["./a.csv", "a.csv"]);
        assert_eq!(spellings(".//./a.csv", ""), [".//./a.csv", "a.csv", "./a.csv"]);
        assert_eq!(spellings("./in/.//a.csv", ""), ["./in/.//a.csv", "in/a.csv", "./in/a.csv"]);
        assert_eq!(spellings("s3://in//a.csv", ""), ["s3://in//a.csv", "./s3://in//a.csv"]);
        assert_eq!(spellings("./a.csv", "folder"), ["./a.csv"]);
    }
}
