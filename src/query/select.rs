//! `select`: cuts a row's properties down to the given paths, keeping their nesting.

use std::collections::BTreeMap;

use super::path::Path;
use super::syntax;
use crate::error::Result;
use crate::json::{Json, Kind};

/// A tree of keys.
#[derive(Debug, Default)]
pub struct Selection {
    is_whole: bool,
    members: BTreeMap<Vec<u8>, Selection>,
}

impl Selection {
    pub fn read(json: Json<'_>) -> Result<Self> {
        let mut root = Self::default();
        for path in syntax::one_or_more(json, Path::read)? {
            let leaf = path
                .steps()
                .iter()
                .fold(&mut root, |node, step| node.members.entry(step.key().0.to_vec()).or_default());
            leaf.is_whole = true;
        }
        Ok(root)
    }

    pub fn apply(&self, properties: Json<'_>) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out, properties);
        out
    }

    pub fn keeps_whole(&self, key: Json<'_>) -> bool {
        self.members.get(key.0).is_some_and(|member| member.is_whole)
    }

    fn keeps(&self, value: Json<'_>) -> bool {
        self.is_whole || matches!(value.kind(), Kind::Object | Kind::Array)
    }

    fn write(&self, out: &mut Vec<u8>, value: Json<'_>) {
        if self.is_whole {
            return out.extend_from_slice(value.0);
        }
        let (opening, closing) = if value.kind() == Kind::Array { (b'[', b']') } else { (b'{', b'}') };
        out.push(opening);
        for element in value.elements().filter(|element| self.keeps(*element)) {
            self.write(out, element);
            out.push(b',');
        }
        for (key, member) in value.members() {
            if let Some(inner) = self.members.get(key.0).filter(|inner| inner.keeps(member)) {
                out.extend_from_slice(key.0);
                out.push(b':');
                inner.write(out, member);
                out.push(b',');
            }
        }
        out.pop_if(|last| *last == b',');
        out.push(closing);
    }
}
