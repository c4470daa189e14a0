//! What is left of an id's history once some of its versions are gone.
//!
//! Later versions may have copied from those: another source's withdrawal repeats what lay beneath it, and a
//! write with no vectors keeps the ones that it finds. Each takes instead what it would have found.

use std::num::NonZeroU64;

use foldhash::HashSet;

use crate::error::Result;
use crate::graph::body::KEPT_VECTOR;
use crate::graph::vectors::{Digest, put_references};
use crate::graph::{Body, Gaps, Origin, Piece, Version, Written};
use crate::json::Properties;

#[derive(Default)]
pub(super) struct Survivors<'a> {
    /// Oldest first, and numbered anew.
    pub versions: Vec<Written<'a>>,
    digests: HashSet<Digest>,
    /// The timeline so far without one source, until another writer adds to it.
    beneath: Option<(NonZeroU64, Vec<Piece>)>,
}

impl<'a> Survivors<'a> {
    pub fn keep(&mut self, mut written: Written<'a>) -> Result<()> {
        let body = written.content()?;
        let own_bytes = written.body.len() - body.bytes_from_section(KEPT_VECTOR);
        if own_bytes < written.body.len() && body.vectors().any(|(_, digest)| !self.digests.contains(&digest))
        {
            let (mut own, span) = (written.body[..own_bytes].to_vec(), written.version.span);
            let is_found =
                |earlier: &&Written<'_>| !earlier.version.deleted && earlier.version.span.overlaps(span);
            if let Some(found) = self.versions.iter().rfind(is_found) {
                put_references(&mut own, KEPT_VECTOR, found.content()?.vectors());
            }
            written.body = own.into();
        }
        self.digests.extend(written.content()?.vectors().map(|(_, digest)| digest));
        self.beneath.take_if(|(source, _)| written.version.origin.source() != Some(*source));
        written.version.number = self.versions.len() as u64;
        self.versions.push(written);
        Ok(())
    }

    /// In place of a withdrawal that repeats something erased.
    pub fn withdraw_again(&mut self, source: NonZeroU64, withdrawal: Written<'a>) -> Result<()> {
        let version = Version { origin: Origin::Withdrawal(source), ..withdrawal.version };
        let nothing = Body::encode(withdrawal.content()?.labels(), &Properties::default(), &[]);
        let deletion = |span| {
            Written::new(Version { span, deleted: true, ..version }, nothing.clone().into(), withdrawal.stage)
        };
        if withdrawal.stage.is_some() {
            // Its span is not settled yet. The stage looks at the id again before it publishes.
            return self.keep(deletion(version.span));
        }
        self.beneath.take_if(|(absent, _)| *absent != source);
        let (_, beneath) = self.beneath.get_or_insert_with(|| {
            (source, Piece::all_without(source, self.versions.iter().rev().map(|written| &written.version)))
        });
        let mut gaps = Gaps::new(version.span);
        for Piece { span, version: found } in Vec::from_iter(Piece::within(beneath, version.span)) {
            gaps.take(span, drop);
            let version = Version { span, source_time: found.source_time, deleted: found.deleted, ..version };
            self.keep(Written::new(version, self.versions[found.number as usize].body.clone(), None))?;
        }
        gaps.iter().try_for_each(|span| self.keep(deletion(span)))
    }
}
