//! Mends the entries that each source has: its record, its name, its footprint and its leads.
//!
//! A lost record is rebuilt from the entries that refer to it, and a lost version is replaced by an empty stand-in.

use std::collections::BTreeMap;

use roaring::RoaringTreemap;

use crate::error::{Error, Result};
use crate::graph::codec::{Decoder, Key, unpack};
use crate::graph::mend::{Loss, Mending, Outcome, last_number};
use crate::graph::numbered::Numbered;
use crate::graph::stack::{self, Claims};
use crate::graph::{Body, Id, Kind, Position, tag};
use crate::ingest::blob::Bytes;
use crate::ingest::clarification::Clarification;
use crate::ingest::footprint::{self, Footprint};
use crate::ingest::source::{Damage, File, Reading, Source, SourceName, Version, VersionId, releases};
use crate::ingest::traces::leads::{self, Holder, Ids};
use crate::jobs::{Job, JobId};
use crate::store::{Snapshot, Space};
use crate::time::Span;
use crate::time::TxTime;

/// No real version has a job of this number.
pub const NO_JOB: u64 = 0;

fn stand_in(space: Space, id: VersionId) -> Version {
    let reading = Reading { options_json: b"{}".into(), ..Reading::default() };
    Version {
        id,
        job: JobId { space, number: NO_JOB },
        file: Some(File {
            reading,
            content: Bytes::empty(),
            sha256: [0; 32],
            is_erased: false,
            is_ascii: false,
        }),
        published: None,
        created_apart_micros: None,
        damage: Damage { lacks_file: true, ..Damage::default() },
        removes: None,
        refused_ids: Ids::default(),
        restores: None,
    }
}

/// `None` for a stand-in too.
pub fn find_real(snapshot: &dyn Snapshot, id: VersionId) -> Result<Option<Version>> {
    Ok(Version::find(snapshot, id)?.filter(|version| version.job.number != NO_JOB))
}

/// What other entries say of a source whose record is lost.
#[derive(Default)]
struct Remains {
    name: Option<SourceName>,
    id: Option<Id>,
    latest_version: u64,
    live_version: u64,
}

struct Search<'m, 'a> {
    mending: &'m Mending<'a>,
    lost: BTreeMap<u64, Remains>,
}

impl Search<'_, '_> {
    /// Gives the remains of the version's source, unless that has its record.
    fn note(
        &mut self,
        snapshot: &dyn Snapshot,
        id: VersionId,
        is_published: bool,
    ) -> Result<Option<&mut Remains>> {
        if !self.mending.lacks(snapshot, &Key::new(tag::SOURCE).u64(id.source))? {
            return Ok(None);
        }
        let remains = self.lost.entry(id.source).or_default();
        remains.latest_version = remains.latest_version.max(id.version);
        remains.live_version = remains.live_version.max(if is_published { id.version } else { 0 });
        Ok(Some(remains))
    }

    fn run(&mut self) -> Result<()> {
        let (mending, any_version) = (self.mending, |source| VersionId { source, version: 0 });
        mending.each([tag::SOURCE_NAME], |transaction, key, number| {
            if let Some(remains) = self.note(transaction, any_version(Decoder(number).u64()?), false)? {
                let both = String::from_utf8_lossy(&key[1..]);
                let (name, connector) = both.split_once('\0').unwrap_or_default();
                remains.name = Some(SourceName::new(name.into(), connector)?);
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
                            .for_each(|remains| remains.id = Some(span.source_id));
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
        for (number, Remains { name, id, latest_version, live_version }) in search.lost {
            let new_id = Id(Numbered::Source.uuid(getrandom::u32().map_err(Error::internal)?, number));
            let (name, detail) = match name {
                Some(name) => (name, id.is_none().then_some("its id is lost, and this is its new one")),
                None if may_lack_names => (
                    SourceName::new(format!("salvaged-{}", id.unwrap_or(new_id)), "")?,
                    Some("its name is lost, and this is its new one"),
                ),
                // It has no name because it was erased.
                None => (SourceName { name: String::new(), connector: String::new() }, None),
            };
            // The last one to be published may have been a backfill or a removal.
            let newest = releases(transaction, number)?.standing().next_back().map(|release| release.version);
            let (last_loaded, live_version) = (Some(live_version), newest.unwrap_or(live_version));
            let mut source = Source {
                number,
                name,
                latest_version,
                live_version,
                id: id.unwrap_or(new_id),
                last_loaded,
                is_rearranged: true,
                kept_open: newest,
            };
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
    let has_lost_leads = mending.has_gap([tag::LEAD]);
    let may_mention_any = graph.has_lost || graph.has_swept || has_lost_leads;
    mending.clear(has_lost_leads.then_some(tag::LEAD))?;
    mending.each([tag::SOURCE], |transaction, _, source| {
        let source: Source = unpack(source)?;
        if may_mention_any {
            leads::add(transaction, Holder::Source(source.number), &Ids::every())?;
        }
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

/// Makes each source's footprint agree with the graph. One that is lost is taken to have held the ids in which
/// something that the source wrote still stands.
pub fn restore_footprints(mending: &Mending<'_>) -> Result<()> {
    // Footprints of format 1 have just been completed from the damaged graph, so holes there count too.
    if ![tag::SOURCE_SLOTS, tag::SOURCE, tag::RECORD_HEAD, tag::ARCHIVE]
        .iter()
        .any(|tag| mending.has_gap([*tag]))
    {
        return Ok(());
    }
    // By source: the slots that it has written, and those of them that it still speaks of.
    let mut found = BTreeMap::<u64, [RoaringTreemap; 2]>::new();
    for kind in [Kind::Record, Kind::Relationship] {
        mending.each_head(kind, |_, reader, head| {
            let history = reader.history(head, Position::FIRST, TxTime::MAX, usize::MAX)?;
            for source in history.iter().filter_map(|version| version.origin.source()) {
                found.entry(source.get()).or_default()[0].insert(head.slot.0);
            }
            let stack = stack::standing(history.iter().rev());
            for (span, position) in Claims::default().rise(&stack).all(Span::ALL) {
                let version = stack[position].version;
                // Withdrawing a row with no date leaves its past standing.
                let has_ended = version.marks.is_undated && span.end != version.span.end;
                if let Some(source) = version.origin.source().filter(|_| !has_ended) {
                    found.entry(source.get()).or_default()[1].insert(head.slot.0);
                }
            }
            Ok(())
        })?;
    }
    mending.edit(|transaction| {
        for (source, [written, said]) in found {
            if mending.lacks(transaction, &footprint::key(source))? {
                Footprint { said, ..Footprint::default() }.save(
                    transaction,
                    source,
                    &Footprint::default(),
                )?;
            }
            let missing = written - footprint::ever_written(transaction, source)?;
            footprint::add_former(transaction, source, missing)?;
        }
        Ok(())
    })
}
