//! Refuses a release that looks like an accident, unless it was confirmed.
//!
//! A file that was cut off, or an old copy that was sent again, is well formed and so would load. What gives it away
//! is how it compares with the release before it. That is known only when its rows have been applied, so the check is
//! made in the transaction that would publish it, and a refusal leaves nothing behind.

use telha_contracts::Reason;

use super::blob::Bytes;
use super::release::{Kind, Placing, Release};
use super::source::{Published, Version, VersionId, releases};
use super::submission::Extent;
use crate::error::{Error, Result};
use crate::store::Snapshot;

/// A smaller loss needs no confirming, whatever share of the file it is.
const MOST_ROWS_LOST_UNASKED: u64 = 10;

/// A release that is about to be published.
pub struct Candidate<'a> {
    pub placing: &'a Placing,
    pub extent: Extent,
    /// How many ids it has that its baseline lacks, the reverse, and how many both have.
    pub added: u64,
    pub withdrawn: u64,
    pub shared: u64,
}

impl Candidate<'_> {
    /// `ends_its_line` tells that of the new text. It is seldom needed, and so not read beforehand.
    pub fn check(
        &self,
        snapshot: &dyn Snapshot,
        source: u64,
        ends_its_line: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        let (terms, Some(release)) = (self.placing.terms, self.placing.baseline()) else { return Ok(()) };
        let version = release.version;
        let Some(baseline) = Version::get(snapshot, VersionId { source, version })?.published else {
            return Ok(());
        };
        let refuse = |why: String| {
            let error = Error::new(Reason::ConfirmationRequired, why);
            Err(error.guidance("Nothing was loaded. If that is meant, add --confirm."))
        };
        // Ids stand in for rows where the baseline's own rows are unknown, or were only some of the source's.
        let (before, now) = match baseline.extent.filter(|_| !release.terms.is_partial) {
            Some(extent) => (extent.rows(), self.extent.rows()),
            None => (self.shared + self.withdrawn, self.shared + self.added),
        };
        let lost = if terms.is_partial { 0 } else { before.saturating_sub(now) };
        if lost > MOST_ROWS_LOST_UNASKED && lost * 2 > before {
            return refuse(format!("the file has lost {lost} of the {before} rows of version {version}"));
        }
        let since_whole = since_last_whole(snapshot, source, release, baseline)?;
        if let Some((Release { version, .. }, whole)) = since_whole.last()
            && lost + self.withdrawn > 0
            && ends_a_line(snapshot, whole.text)?
            && !ends_its_line()?
        {
            return refuse(format!(
                "the file may be cut off: it lacks rows of version {version}, and unlike that stops in mid-line"
            ));
        }
        let extracts = since_whole.iter().filter(|(release, _)| release.terms.kind == Kind::Extract);
        let starts = extracts
            .filter_map(|(release, published)| Some((published.extent?.latest_start?, release.version)));
        if terms.kind == Kind::Extract
            && let Some(latest) = self.extent.latest_start
            && let Some((earlier, version)) = starts.max()
            && latest < earlier
        {
            return refuse(format!(
                "the extract is older than version {version}: its latest change is at {latest}, not {earlier} or later"
            ));
        }
        Ok(())
    }
}

/// The baseline and, if that is partial, the releases before it back to one that is not. Newest first.
fn since_last_whole(
    snapshot: &dyn Snapshot,
    source: u64,
    baseline: Release,
    published: Published,
) -> Result<Vec<(Release, Published)>> {
    let mut found = vec![(baseline, published)];
    if baseline.terms.is_partial {
        for release in releases(snapshot, source)?.standing().rev().filter(|one| one.date() < baseline.date())
        {
            let version = Version::get(snapshot, VersionId { source, version: release.version })?;
            found.extend(version.published.map(|published| (*release, published)));
            if !release.terms.is_partial {
                break;
            }
        }
    }
    Ok(found)
}

pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The text is used, and not the file, since it is UTF-8 whatever the file's encoding.
pub fn ends_a_line(snapshot: &dyn Snapshot, text: Bytes) -> Result<bool> {
    Ok(text
        .window()
        .read(snapshot, text.length.saturating_sub(1), text.length)?
        .pop()
        .is_some_and(is_line_end))
}
