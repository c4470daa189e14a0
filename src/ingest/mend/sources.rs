//! Mending the entries that a source has once: its record, its name, and the list of the ids that it speaks of.

use std::collections::BTreeMap;

use roaring::RoaringTreemap;

use super::versions::stand_in;
use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, Key, unpack};
use crate::graph::mend::{Loss, Mending, Outcome, last_number};
use crate::graph::numbered::Numbered;
use crate::graph::{Body, Id, Kind, Piece, Position, tag};
use crate::ingest::apply::restore_ledger;
use crate::ingest::clarification::Clarification;
use crate::ingest::source::{Source, SourceName, Version, VersionId};
use crate::ingest::untraced;
use crate::jobs::Job;
use crate::store::Snapshot;
use crate::time::TxTime;

/// What other entries say of a source whose record is lost.
#[derive(Default)]
struct Traces {
    name: Option<SourceName>,
    id: Option<Id>,
    latest_version: u64,
    live_version: u64,
}

struct Search<'m, 'a> {
    mending: &'m Mending<'a>,
    lost: BTreeMap<u64, Traces>,
}

impl Search<'_, '_> {
    /// Gives the traces of the version's source, unless that has its record.
    fn note(
        &mut self,
        snapshot: &dyn Snapshot,
        id: VersionId,
        is_published: bool,
    ) -> Result<Option<&mut Traces>> {
        if !self.mending.lacks(snapshot, &Key::new(tag::SOURCE).u64(id.source))? {
            return Ok(None);
        }
        let traces = self.lost.entry(id.source).or_default();
        traces.latest_version = traces.latest_version.max(id.version);
        traces.live_version = traces.live_version.max(if is_published { id.version } else { 0 });
        Ok(Some(traces))
    }

    fn run(&mut self) -> Result<()> {
        let (mending, any_version) = (self.mending, |source| VersionId { source, version: 0 });
        mending.each([tag::SOURCE_NAME], |transaction, key, number| {
            if let Some(traces) = self.note(transaction, any_version(Decoder(number).u64()?), false)? {
                let both = String::from_utf8_lossy(&key[1..]);
                let (name, connector) = both.split_once('\0').unwrap_or_default();
                traces.name = Some(SourceName::new(name.into(), connector)?);
            }
            Ok(())
        })?;
        mending.each([tag::SOURCE_VERSION], |transaction, _, version| {
            let Version { id, published, .. } = unpack(version)?;
            self.note(transaction, id, published.is_some()).map(drop)
        })?;
        mending.each([tag::CLARIFICATION], |transaction, _, clarification| {
            self.note(transaction, unpack::<Clarification>(clarification)?.version, true).map(drop)
        })?;
        mending.each([tag::JOB], |transaction, _, job| {
            let id = VersionId::of(&unpack::<Job>(job)?)?;
            id.map_or(Ok(()), |id| self.note(transaction, id, false).map(drop))
        })?;
        for kind in [Kind::Record, Kind::Relationship] {
            mending.each_head(kind, |_, reader, head| {
                for version in reader.history(head, Position::FIRST, TxTime::MAX, usize::MAX)? {
                    let Some(source) = version.origin.source() else { continue };
                    self.note(reader.snapshot, any_version(source.get()), false)?;
                    for span in Body::decode(&reader.bodies([(head, version.number)])?[0])?.provenance()? {
                        let Ok((_, source)) = Numbered::Source.parse(&span.source_id.text()) else {
                            continue;
                        };
                        let cited = VersionId { source, version: span.source_version };
                        self.note(reader.snapshot, cited, true)?
                            .into_iter()
                            .for_each(|traces| traces.id = Some(span.source_id));
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Makes the lost records of sources again, from all that points to them.
pub fn restore_lost(mending: &Mending<'_>) -> Result<()> {
    let mut search = Search { mending, lost: BTreeMap::new() };
    if mending.has_gap([tag::SOURCE]) {
        search.run()?;
    }
    let may_lack_names = mending.has_gap([tag::SOURCE_NAME]);
    if may_lack_names && mending.has_gap([tag::SOURCE]) {
        mending.lose(Loss::new(
            "source",
            "whole sources may be lost, with their names: check the list of them",
        ))?;
    }
    mending.edit(|transaction| {
        for (number, Traces { name, id, latest_version, live_version }) in search.lost {
            let new_id = Id(Numbered::Source.uuid(getrandom::u32().map_err(Error::internal)?, number));
            let (name, detail) = match name {
                Some(name) => (name, id.is_none().then_some("its id is lost, and this is its new one")),
                None if may_lack_names => (
                    SourceName::new(format!("salvaged-{}", id.unwrap_or(new_id)), "")?,
                    Some("its name is lost, and this is its new one"),
                ),
                // Only its erasure takes a source's name away.
                None => (SourceName { name: String::new(), connector: String::new() }, None),
            };
            let mut source = Source { number, name, latest_version, live_version, id: id.unwrap_or(new_id) };
            source.latest_version += u64::from(source.is_erased());
            source.save(transaction)?;
            detail.map_or(Ok(()), |detail| mending.lose(loss(&source, detail)))?;
        }
        if mending.lacks(transaction, &[tag::SOURCE_LAST_NUMBER])? {
            let last = last_number(transaction, tag::SOURCE)?;
            transaction.put(&[tag::SOURCE_LAST_NUMBER], &last.to_be_bytes());
        }
        Ok(())
    })
}

pub fn loss(source: &Source, detail: impl Into<String>) -> Loss {
    Loss::new("source", detail).of(source.id).named(&source.name.name)
}

/// Gives each source its name's entry, and a version for each number that it has used.
pub fn mend_each(mending: &Mending<'_>, graph: &Outcome) -> Result<()> {
    // The graph no longer leads back to every source that speaks of an id.
    let is_untraced = graph.has_lost || graph.has_swept || mending.has_gap([tag::SOURCE_UNTRACED]);
    mending.clear(is_untraced.then_some(tag::SOURCE_UNTRACED))?;
    mending.each([tag::SOURCE], |transaction, _, source| {
        let source: Source = unpack(source)?;
        untraced::add(transaction, is_untraced.then_some(source.number));
        if source.is_erased() {
            return Ok(());
        }
        transaction.put(&source.name.key(), &source.number.to_be_bytes());
        for id in (1..=source.latest_version).map(|version| source.version_id(version)) {
            if mending.lacks(transaction.base(), &id.key())? {
                stand_in(mending.space, id).save(transaction)?;
                let detail =
                    format!("version {} has lost its file and its text; its records are kept", id.version);
                mending.lose(loss(&source, detail))?;
            }
        }
        Ok(())
    })
}

/// A source speaks of the ids in which something that it wrote still stands.
pub fn restore_ledgers(mending: &Mending<'_>) -> Result<()> {
    if !mending.has_gap([tag::SOURCE_SLOTS]) {
        return Ok(());
    }
    let mut ledgers = BTreeMap::<u64, RoaringTreemap>::new();
    for kind in [Kind::Record, Kind::Relationship] {
        mending.each_head(kind, |_, reader, head| {
            let history = reader.history(head, Position::FIRST, TxTime::MAX, usize::MAX)?;
            for Piece { span, version } in Piece::all_standing(history.iter().rev()) {
                // Withdrawing a row with no date leaves its past standing.
                let has_ended = version.marks.is_undated && span.end != version.span.end;
                if let Some(source) = version.origin.source().filter(|_| !has_ended)
                    && mending.lacks(reader.snapshot, &Key::new(tag::SOURCE_SLOTS).u64(source.get()))?
                {
                    ledgers.entry(source.get()).or_default().insert(head.slot.0);
                }
            }
            Ok(())
        })?;
    }
    mending.edit(|transaction| {
        ledgers.into_iter().try_for_each(|(source, said)| restore_ledger(transaction, source, said))
    })
}
