//! A JSON merge patch as a list of the properties that it sets.
//!
//! Those are its *leaves*: the values that are no object with members. They are numbered in the order of the text.

use foldhash::HashSet;

use super::{Json, Kind, Properties, pair_members, write_sort_key};
use crate::error::{Error, Result, quoted};

/// MongoDB's, which a merge patch would store as properties.
const OPERATORS: [&str; 15] = [
    "$inc",
    "$set",
    "$unset",
    "$mul",
    "$push",
    "$pull",
    "$addToSet",
    "$max",
    "$min",
    "$rename",
    "$setOnInsert",
    "$pop",
    "$pullAll",
    "$currentDate",
    "$bit",
];

pub(super) fn is_leaf(value: Json<'_>) -> bool {
    value.kind() != Kind::Object || value.0 == b"{}"
}

/// Gives each leaf with the keys that lead to it.
pub fn each_leaf<'a>(patch: Json<'a>, each: &mut impl FnMut(&[Json<'a>], Json<'a>)) {
    fn descend<'a>(object: Json<'a>, keys: &mut Vec<Json<'a>>, each: &mut impl FnMut(&[Json<'a>], Json<'a>)) {
        for (key, value) in object.members() {
            keys.push(key);
            if is_leaf(value) {
                each(keys, value)
            } else {
                descend(value, keys, each)
            }
            keys.pop();
        }
    }
    descend(patch, &mut Vec::new(), each);
}

/// Each member of a patch, with what the target has under its key.
pub(super) fn beside<'a>(
    patch: Json<'a>,
    target: Option<Json<'a>>,
) -> impl Iterator<Item = ((Json<'a>, Json<'a>), Option<Json<'a>>)> {
    let pairs = pair_members(patch.members(), target.unwrap_or(Json::NULL).members());
    patch.members().zip(pairs.filter_map(|(_, [change, stored])| change.map(|_| stored)))
}

/// Tells for each leaf of the patch whether two objects differ there, or in a value that is in the way of its path.
pub fn compare_leaves(patch: Json<'_>, sides: [Json<'_>; 2], each: &mut impl FnMut(bool)) {
    fn descend(patch: Json<'_>, sides: [Option<Json<'_>>; 2], differ: bool, each: &mut impl FnMut(bool)) {
        let in_the_way = sides.map(|side| side.filter(|value| value.kind() != Kind::Object));
        let differ = differ || !are_equal(in_the_way);
        for (((_, change), left), (_, right)) in beside(patch, sides[0]).zip(beside(patch, sides[1])) {
            match is_leaf(change) {
                true => each(differ || !are_equal([left, right])),
                false => descend(change, [left, right], differ, each),
            }
        }
    }
    descend(patch, sides.map(Some), false, each);
}

fn are_equal([left, right]: [Option<Json<'_>>; 2]) -> bool {
    let sort_key = |value| {
        let mut key = Vec::new();
        write_sort_key(&mut key, value);
        key
    };
    left == right || left.map(sort_key) == right.map(sort_key)
}

/// The patch with only some of its leaves. `is_kept` has an answer for each.
pub fn with_leaves(patch: &Properties, is_kept: &mut impl Iterator<Item = bool>) -> Properties {
    /// False if none was kept.
    fn write(out: &mut Vec<u8>, object: Json<'_>, is_kept: &mut impl Iterator<Item = bool>) -> bool {
        out.push(b'{');
        for (key, value) in object.members() {
            let start = out.len();
            out.extend_from_slice(key.0);
            out.push(b':');
            let stays = if is_leaf(value) {
                out.extend_from_slice(value.0);
                is_kept.next() == Some(true)
            } else {
                write(out, value, is_kept)
            };
            if stays { out.push(b',') } else { out.truncate(start) }
        }
        let has_members = out.pop_if(|last| *last == b',').is_some();
        out.push(b'}');
        has_members
    }
    let (mut json, mut bytes_names) = (Vec::new(), patch.bytes_names().to_vec());
    write(&mut json, patch.json(), is_kept);
    if !bytes_names.is_empty() {
        let kept = HashSet::from_iter(Json(&json).named_members().map(|(name, _)| name));
        bytes_names.retain(|name| kept.contains(name.as_str()));
    }
    Properties::from_canonical(json, bytes_names)
}

/// Refuses what was meant as an operator. A null passes, so that one which was stored can be removed.
pub fn refuse_operators(patch: Json<'_>) -> Result<()> {
    if !patch.0.contains(&b'$') {
        return Ok(());
    }
    for (name, value) in patch.named_members() {
        if value != Json::NULL && OPERATORS.contains(&&*name) {
            let guidance = match &*name {
                "$inc" => r#"To add to a number, give the patch `increments`, such as {"count": 1}."#,
                _ => r#"Give the new values themselves, such as {"city": "Porto"}. Null removes a property."#,
            };
            let error =
                Error::input(format!("a patch has no operators, and would store {name} as a property"));
            return Err(error.guidance(guidance).under(name));
        }
        refuse_operators(value).map_err(|error| error.under(name))?;
    }
    Ok(())
}

/// Refuses a name with a dot that was meant as a path into one of the target's objects. A name that the target has passes.
pub fn refuse_paths(patch: Json<'_>, target: Json<'_>) -> Result<()> {
    if !patch.0.contains(&b'.') {
        return Ok(());
    }
    let mut objects = None;
    for ((key, change), stored) in beside(patch, Some(target)) {
        let name = key.as_str().unwrap_or_default();
        if let Some(stored) = stored {
            refuse_paths(change, stored).map_err(|error| error.under(&name))?;
        } else if let Some((parent, rest)) = name.split_once('.') {
            let objects = objects.get_or_insert_with(|| {
                let members = target.named_members().filter(|(_, value)| value.kind() == Kind::Object);
                HashSet::from_iter(members.map(|(name, _)| name))
            });
            if objects.contains(parent) {
                let [whole, parent, rest] = [&name, parent, rest].map(quoted);
                let error =
                    Error::input(format!("{whole} would be stored beside the object {parent}, not in it"));
                return Err(error.guidance(format!("Nest it: {{{parent}: {{{rest}: …}}}}.")).under(&name));
            }
        }
    }
    Ok(())
}
