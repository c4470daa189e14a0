//! `select`: cuts a row's properties down to the given paths, keeping their nesting.

use std::collections::BTreeMap;

use super::context::Context;
use super::path::{Path, Step, detour};
use super::syntax;
use crate::error::{Error, Result};
use crate::json::{Json, Kind};
use crate::limits;

/// A tree of keys.
#[derive(Debug, Default)]
pub struct Selection {
    is_whole: bool,
    members: BTreeMap<Vec<u8>, Selection>,
    /// The paths that go on from here, each with how many steps it has left.
    paths: Vec<(Path, usize)>,
    /// Whether one of them has several, which could be one name with dots in it.
    may_join_steps: bool,
}

impl Selection {
    pub fn read(json: Json<'_>) -> Result<Self> {
        let mut root = Self::default();
        let paths = syntax::one_or_more(json, Path::read)?;
        let steps = paths.iter().map(|path| path.steps().len()).sum();
        Error::check_limit("the number of steps in the paths to select", steps, limits::STEPS_PER_SELECT)?;
        paths.iter().for_each(|path| root.add(path, path.steps()));
        Ok(root)
    }

    fn add(&mut self, path: &Path, steps: &[Step]) {
        let [step, rest @ ..] = steps else {
            self.is_whole = true;
            return;
        };
        self.paths.push((path.clone(), steps.len()));
        self.may_join_steps |= !rest.is_empty();
        self.members.entry(step.key().0.to_vec()).or_default().add(path, rest);
    }

    pub fn apply(&self, properties: Json<'_>, context: Option<&Context<'_>>) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.write(&mut out, properties, context).map(|()| out)
    }

    /// The tree for one object, with the names that the paths find in it.
    fn fitted(&self, object: Json<'_>, context: Option<&Context<'_>>) -> Result<Self> {
        let mut fitted = Self::default();
        for (path, left) in &self.paths {
            let steps = &path.steps()[path.steps().len() - left..];
            let mut way = None;
            if steps.len() > 1 {
                context.map_or(Ok(()), |context| context.spend_bytes(object.0.len()))?;
                way = detour(object.member(steps[0].key()), object.members(), steps);
            }
            let (key, rest) = way.map_or((steps[0].key(), &steps[1..]), |way| (way.key, way.rest));
            fitted.members.entry(key.0.to_vec()).or_default().add(path, rest);
        }
        Ok(fitted)
    }

    fn keeps(&self, value: Json<'_>) -> bool {
        self.is_whole || matches!(value.kind(), Kind::Object | Kind::Array)
    }

    fn write(&self, out: &mut Vec<u8>, value: Json<'_>, context: Option<&Context<'_>>) -> Result<()> {
        if self.is_whole {
            out.extend_from_slice(value.0);
            return Ok(());
        }
        if self.may_join_steps && value.members().any(|(key, _)| key.0.contains(&b'.')) {
            return self.fitted(value, context)?.write(out, value, context);
        }
        let (opening, closing) = if value.kind() == Kind::Array { (b'[', b']') } else { (b'{', b'}') };
        out.push(opening);
        for element in value.elements().filter(|element| self.keeps(*element)) {
            self.write(out, element, context)?;
            out.push(b',');
        }
        for (key, member) in value.members() {
            if let Some(inner) = self.members.get(key.0).filter(|inner| inner.keeps(member)) {
                out.extend_from_slice(key.0);
                out.push(b':');
                inner.write(out, member, context)?;
                out.push(b',');
            }
        }
        out.pop_if(|last| *last == b',');
        out.push(closing);
        Ok(())
    }
}
