//! What is left of an id's history once some of its versions are gone.
//!
//! Later versions may have copied from those: another source's withdrawal repeats what lay beneath it, and a
//! write with no vectors keeps the ones that it finds. Each takes instead what it would have found.

use std::num::NonZeroU64;

use foldhash::HashSet;

use crate::error::Result;
use crate::graph::body::KEPT_VECTOR;
use crate::graph::stack::{self, Claims, Statement};
use crate::graph::vectors::{Digest, put_references};
use crate::graph::{Body, Version, Written};
use crate::json::Properties;
use crate::time::SourceTime;

#[derive(Default)]
pub(super) struct Survivors<'a> {
    /// Oldest first, and numbered anew.
    pub versions: Vec<Written<'a>>,
    digests: HashSet<Digest>,
    /// What lies beneath one source's withdrawals of one date, until another writer adds to it.
    beneath: Option<(NonZeroU64, SourceTime, Vec<Statement<'static>>, Claims)>,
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
        self.beneath.take_if(|(source, ..)| written.version.origin.source() != Some(*source));
        written.version.number = self.versions.len() as u64;
        self.versions.push(written);
        Ok(())
    }

    /// In place of a withdrawal that repeats something erased. It uncovers nothing that is dated after `known`.
    pub fn withdraw_again(
        &mut self,
        source: NonZeroU64,
        withdrawal: Written<'a>,
        known: SourceTime,
    ) -> Result<()> {
        let nothing = Body::encode(withdrawal.content()?.labels(), &Properties::default(), &[]);
        self.beneath.take_if(|(other, date, ..)| (*other, *date) != (source, known));
        let (_, _, stack, claims) = self.beneath.get_or_insert_with(|| {
            let history = self.versions.iter().rev().map(|written| &written.version);
            let beneath =
                history.filter(|one| one.origin.source() != Some(source) && one.recorded_at() <= known);
            (source, known, stack::standing(beneath), Claims::default())
        });
        // The span of a staged one is not settled yet. The stage looks at the id again before it publishes.
        let shown = claims.rise(stack).shown(withdrawal.version.span, |_| withdrawal.stage.is_none());
        for Statement { version, .. } in
            stack::show_through(Statement::new(withdrawal.version, None), shown, stack)
        {
            let Version { deleted, number, .. } = version;
            let body =
                if deleted { nothing.clone().into() } else { self.versions[number as usize].body.clone() };
            self.keep(Written::new(version, body, withdrawal.stage))?;
        }
        Ok(())
    }
}
