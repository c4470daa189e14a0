//! What is left of one id's history.
//!
//! Leaving a lost version out would uncover the one beneath it, and a read would give that older value as the
//! answer. So a deletion takes its place: over its own span if its times are known, and otherwise over all that
//! came before it. Every read then gives what it gave before, or nothing.

use super::Mending;
use crate::error::Result;
use crate::graph::body::{KEPT_VECTOR, VECTOR};
use crate::graph::codec::{Decoder, put_sized};
use crate::graph::{Body, Head, Marks, Origin, Reader, Slot, StageId, Version, Written, keys, vectors};
use crate::json::Properties;
use crate::store::{Scan, Value};
use crate::time::{Span, TxTime, ValidTime};

#[derive(Default)]
pub struct History<'s> {
    /// Oldest first, and numbered anew.
    pub versions: Vec<Written<'s>>,
    pub kept_count: u64,
    pub lost_count: u64,
    /// Of the versions that were kept, how many have lost a vector.
    pub lost_vector_count: u64,
    /// Those of the stage that was open. Its job writes them again, so they are no loss.
    pub unpublished: Vec<Value<'s>>,
}

/// What is known of when a version was written and true.
#[derive(Clone, Copy)]
enum Times {
    Known(Version),
    Unpublished,
    Lost,
}

impl<'s> History<'s> {
    /// `label` is for the deletions that stand in for lost versions.
    pub fn read(
        mending: &Mending<'_>,
        reader: &Reader<'s>,
        (slot, head): (Slot, Option<&Head<'s>>),
        label: &str,
        open_stage: Option<StageId>,
    ) -> Result<Self> {
        let mut history = Self::default();
        let nothing = || Value::from(nothing(label));
        // The versions from here on are not yet under a deletion.
        let mut exposed = 0;
        for (number, times) in (0..).zip(read_times(mending, reader, slot, head, open_stage)?) {
            let body = match head.filter(|head| number + 1 == head.count) {
                Some(head) => Some(head.detach_last_body()),
                None => reader.snapshot.get(&keys::body(slot, number))?,
            };
            match (times, body) {
                (Times::Unpublished, body) => history.unpublished.extend(body),
                (Times::Known(version), Some(body)) => {
                    let trimmed = without_lost_vectors(mending, reader, slot, &body)?;
                    history.kept_count += 1;
                    history.lost_vector_count += u64::from(trimmed.is_some());
                    history.push(version, trimmed.map_or(body, Value::from));
                }
                (Times::Known(version), None) => {
                    history.lost_count += 1;
                    history.push(deletion(version), nothing());
                }
                (Times::Lost, _) => {
                    history.lost_count += 1;
                    if let Some(cover) =
                        history.versions[exposed..].iter().map(|kept| kept.version).reduce(hull)
                    {
                        history.push(deletion(hull(cover, cover)), nothing());
                        exposed = history.versions.len();
                    }
                }
            }
        }
        Ok(history)
    }

    pub fn is_lossy(&self) -> bool {
        self.lost_count + self.lost_vector_count > 0
    }

    /// Makes it a single deletion. The id then stays known, so that it can be erased, and its relationships
    /// show again once it is written again.
    pub fn become_placeholder(&mut self, tx: TxTime, label: &str) {
        let (span, marks) = (Span::starting(ValidTime(tx.0)), Marks::stated(None));
        let version =
            Version { number: 0, tx, span, source_time: None, deleted: true, origin: Origin::Direct, marks };
        self.versions = vec![Written::new(version, nothing(label).into(), None)];
    }

    fn push(&mut self, mut version: Version, body: Value<'s>) {
        // What it restated may be lost, and an older version would then be taken for that.
        version.marks.is_restatement &= self.lost_count == 0;
        self.versions.push(Written::new(
            Version { number: self.versions.len() as u64, ..version },
            body,
            None,
        ));
    }
}

fn nothing(label: &str) -> Vec<u8> {
    Body::encode([label], &Properties::default(), &[])
}

/// Its source no longer says anything there, so the source's next version states its rows again.
fn deletion(version: Version) -> Version {
    Version {
        deleted: true,
        origin: version.origin.source().map_or(Origin::Direct, Origin::Withdrawal),
        ..version
    }
}

/// A version written with `later`, which every read sees that could see either.
fn hull(earlier: Version, later: Version) -> Version {
    let (start, end) = (earlier.span.start.min(later.span.start), earlier.span.end.max(later.span.end));
    Version {
        span: Span { start, end },
        source_time: Some(earlier.recorded_at().min(later.recorded_at())),
        ..later
    }
}

/// By number. The segments repeat the times of many archived versions, and so stand in for a lost archive.
fn read_times(
    mending: &Mending<'_>,
    reader: &Reader<'_>,
    slot: Slot,
    head: Option<&Head<'_>>,
    open_stage: Option<StageId>,
) -> Result<Vec<Times>> {
    let mut archived = Vec::new();
    if head.is_none_or(|head| head.archive.count > 0) {
        for entry in reader.snapshot.scan(Scan::prefix(keys::archives(slot))) {
            reader.chunk(&entry?)?.try_for_each(|version| version.map(|version| archived.push(version)))?;
        }
        for entry in reader.snapshot.scan(Scan::prefix(keys::segments(slot))) {
            archived.push(reader.segment(&entry?)?.version);
        }
    }
    // If commits are lost, the archive can be ahead of its head.
    archived.retain(|version| head.is_none_or(|head| version.number < head.archive.count));
    // A lost head held at least one more version.
    let least_count = archived.iter().map(|version| version.number + 2).max().unwrap_or(1);
    let mut times = vec![Times::Lost; head.map_or(least_count, |head| head.count) as usize];
    archived.into_iter().for_each(|version| times[version.number as usize] = Times::Known(version));

    let mut tail = Decoder(head.map_or(&[], Head::tail));
    for (number, times) in times.iter_mut().enumerate().rev() {
        if tail.is_empty() {
            break;
        }
        let mut may_be_published = false;
        let version = Version::decode(&mut tail, number as u64, |stage| {
            may_be_published = Some(stage) != open_stage && mending.is_in_gap(&stage.time_key());
            reader.published_at(stage)
        })?;
        *times = match (version.is_published(), may_be_published) {
            (true, _) => Times::Known(version),
            (false, true) => Times::Lost,
            (false, false) => Times::Unpublished,
        };
    }
    Ok(times)
}

/// `None` if it has all its vectors.
fn without_lost_vectors(
    mending: &Mending<'_>,
    reader: &Reader<'_>,
    slot: Slot,
    stored: &[u8],
) -> Result<Option<Vec<u8>>> {
    let (body, mut lost) = (Body::decode(stored)?, Vec::new());
    for (_, digest) in body.vectors() {
        if mending.lacks(reader.snapshot, &vectors::key(slot, &digest))? {
            lost.push(digest);
        }
    }
    if lost.is_empty() {
        return Ok(None);
    }
    let mut trimmed = Body::encode(body.labels(), &body.properties(), &body.provenance()?);
    for tag in [VECTOR, KEPT_VECTOR] {
        for section in
            body.extras(tag).filter(|section| !lost.iter().any(|digest| section.starts_with(digest)))
        {
            trimmed.push(tag);
            put_sized(&mut trimmed, section);
        }
    }
    Ok(Some(trimmed))
}
