//! Keeps what a reader inferred of a release, such as its columns' types, for the source's next one.

use std::collections::HashSet;

use super::job::VersionId;
use super::reading::Reading;
use super::version::{Inference, Version};
use crate::error::Result;
use crate::store::Snapshot;

impl Inference {
    /// For the version `id`, as it is published.
    pub fn of(snapshot: &dyn Snapshot, id: VersionId, json: &[u8]) -> Result<Self> {
        if json.is_empty() {
            return Ok(Self::None);
        }
        let last = last_release(snapshot, id)?.map(|last| held(snapshot, &last)).transpose()?.flatten();
        Ok(match last {
            Some((holder, same)) if same == json => Self::AsIn(holder),
            _ => Self::Json(json.to_vec()),
        })
    }

    /// Empty if the version inferred nothing.
    pub fn json(snapshot: &dyn Snapshot, version: &Version) -> Result<Vec<u8>> {
        Ok(held(snapshot, version)?.map(|(_, json)| json).unwrap_or_default())
    }

    /// What the version `id` is held to, if it is read as `reading`.
    pub fn json_before(snapshot: &dyn Snapshot, id: VersionId, reading: &Reading) -> Result<Vec<u8>> {
        let last = if reading.is_fresh { None } else { last_release(snapshot, id)? };
        last.map_or(Ok(Vec::new()), |last| Self::json(snapshot, &last))
    }
}

/// The JSON, and the version that stores it. A salvage may have lost that one.
fn held(snapshot: &dyn Snapshot, version: &Version) -> Result<Option<(u64, Vec<u8>)>> {
    Ok(match version.published.as_ref().map(|published| &published.inferred) {
        Some(Inference::Json(json)) => Some((version.id.version, json.clone())),
        Some(&Inference::AsIn(holder)) if holder < version.id.version => {
            let holder = Version::find(snapshot, VersionId { version: holder, ..version.id })?;
            holder.map(|holder| held(snapshot, &holder)).transpose()?.flatten()
        }
        _ => None,
    })
}

/// The last file to be published before `id`, unless it has been removed or reverted, or the source deleted since.
fn last_release(snapshot: &dyn Snapshot, id: VersionId) -> Result<Option<Version>> {
    let (mut removed, mut restored) = (HashSet::new(), u64::MAX);
    for number in (1..id.version).rev() {
        if number > restored {
            continue;
        }
        let version = Version::find(snapshot, VersionId { version: number, ..id })?;
        let Some(version) = version.filter(|version| version.published.is_some()) else { continue };
        removed.extend(version.removes);
        restored = version.restores.unwrap_or(restored);
        if version.removes.or(version.restores).is_none() && !removed.contains(&number) {
            return Ok(version.file.is_some().then_some(version));
        }
    }
    Ok(None)
}
