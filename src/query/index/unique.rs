//! Unique indexes: at no valid time do two records hold the same values, as known at the latest source time.
//!
//! They store nothing more than a plain one. A *value* here is an entry's key without its slot, so one short scan finds
//! all who have ever held it. Nearly always that is nobody else, and only otherwise are timelines read.

use foldhash::HashMap;
use telha_contracts::Reason;

use super::duplicates::{Duplicates, Holding};
use super::{Definition, Hull, Index, Keys, OVERFLOW, combine};
use crate::error::{Error, Result, quoted};
use crate::graph::codec::{Decoder, Key};
use crate::graph::stage::suspects;
use crate::graph::walker::{self, Budget, Place};
use crate::graph::{Body, Entity, Gaps, Head, Kind, Known, Label, Piece, Reader, Slot, Trial, Written};
use crate::json::{self, rank};
use crate::limits;
use crate::store::{Entry, Scan, Snapshot, Transaction};
use crate::time::{Span, TxTime, ValidTime};

/// A value with more holders than this is not told apart from a duplicate by a quick look.
const HOLDERS_AT_A_GLANCE: usize = 4;
const RECORDS_AT_ONCE: usize = 256;
/// So many share one scan of each of their values.
const HOLDINGS_AT_ONCE: usize = 1 << 16;

/// A unique index, and the label that it is on.
#[derive(Clone, Copy)]
pub struct Unique<'a> {
    pub label: &'a str,
    pub index: &'a Index,
}

/// A record, and some pieces of its timeline.
type Shown<'s> = (Head<'s>, Vec<Piece>);

/// The holdings of one value in order of start, each with the latest end so far.
struct SameValue<'h>(Vec<(&'h Holding, ValidTime)>);

impl<'h> SameValue<'h> {
    /// In order of value.
    fn all(holdings: &'h [Holding]) -> Vec<Self> {
        let mut sorted = Vec::from_iter(holdings.iter().map(|one| (one, one.span.end)));
        sorted.sort_by(|(left, _), (right, _)| {
            (&left.value, left.span.start).cmp(&(&right.value, right.span.start))
        });
        let groups = sorted.chunk_by_mut(|left, right| left.0.value == right.0.value).map(|same| {
            let mut latest = same[0].1;
            for (_, end) in same.iter_mut() {
                latest = latest.max(*end);
                *end = latest;
            }
            Self(same.to_vec())
        });
        groups.collect()
    }

    fn value(&self) -> &'h Key {
        &self.0[0].0.value
    }

    /// Those of other records than `slot` that overlap `span`, each with the overlap.
    fn overlapping(&self, slot: Slot, span: Span) -> impl Iterator<Item = (&'h Holding, Span)> {
        let first = self.0.partition_point(|(_, latest)| *latest <= span.start);
        let near =
            self.0[first..].iter().map(|(one, _)| *one).take_while(move |one| one.span.start < span.end);
        near.filter(move |one| one.slot != slot).filter_map(move |one| Some((one, one.span.intersect(span)?)))
    }
}

fn holder((key, stored): &Entry<'_>) -> Result<(Slot, Span)> {
    Ok((Slot(Decoder::last_word(key).u64()?), Hull::decode(stored)?.latest()))
}

fn value_of(key: &[u8]) -> &[u8] {
    &key[..key.len().saturating_sub(size_of::<Slot>())]
}

fn shown<'s>(reader: &Reader<'_>, head: Head<'s>, window: Span) -> Result<Shown<'s>> {
    reader.timeline(&head, window, Known::LATEST).map(|pieces| (head, pieces))
}

fn has_staged(reader: &Reader<'_>, head: &Head<'_>) -> Result<bool> {
    Ok(reader.last_version(head, TxTime::MAX)?.is_some_and(|last| !last.is_published()))
}

impl Unique<'_> {
    /// In order. Nulls and missing fields give none, and a list gives its elements.
    fn values(self, body: Body<'_>) -> Keys {
        let (index, is) = (self.index, |component: &[u8], kind| component == [rank(kind)]);
        if !body.has_label(self.label) {
            return Keys::new();
        }
        let (mut only, mut has_list) = (index.prefix.clone(), false);
        for component in index.paths.iter().map(|path| index.whole_component(path, body)) {
            if is(&component, json::Kind::Null) {
                return Keys::new();
            }
            has_list |= is(&component, json::Kind::Array);
            only = only.bytes(&component);
        }
        if !has_list {
            return [only].into();
        }
        let Some(mut fields) = index.fields(body) else { return [self.overflow()].into() };
        for field in &mut fields {
            field.retain(|one| !is(one, json::Kind::Null) && !is(one, json::Kind::Array));
        }
        combine(&index.prefix, &fields).into()
    }

    fn overflow(self) -> Key {
        self.index.prefix.clone().u8(OVERFLOW)
    }

    /// Names the records of a commit that take a value which another may hold. `stored` is as before the commit.
    pub(super) fn suspect(
        self,
        stored: &dyn Snapshot,
        changed: &[Entity<'_>],
        suspects: &mut Vec<Slot>,
    ) -> Result<()> {
        let values = |written: &Written<'_>| match written.version.deleted {
            true => Ok(Keys::new()),
            false => written.content().map(|body| self.values(body)),
        };
        let mut claims = Vec::new();
        for entity in changed.iter().filter(|entity| entity.slot.kind() == Kind::Record) {
            let held =
                entity.previous.as_ref().map(|last| values(last).map(|held| (last.version.span, held)));
            let held = held.transpose()?;
            // The others were staged earlier, and are only put back on top.
            for added in entity.added.iter().filter(|added| added.version.is_published()) {
                let span = added.version.span;
                let kept =
                    held.as_ref().filter(|(last, _)| last.covers(span)).map_or(&[][..], |(_, held)| held);
                let new = values(added)?.into_iter().filter(|value| kept.binary_search(value).is_err());
                claims.extend(new.map(|value| (value, entity.slot, span)));
            }
        }
        if claims.is_empty() {
            return Ok(());
        }
        claims.sort_unstable();
        let (groups, overflow) = (|| claims.chunk_by(|left, right| left.0 == right.0), self.overflow());
        let scans = groups().map(|same| Scan::prefix(&same[0].0).limit(HOLDERS_AT_A_GLANCE + 1));
        for (same, entries) in groups().zip(stored.scan_many(scans.collect())?) {
            let (value, slot, _) = &same[0];
            let mut is_contested =
                entries.len() > HOLDERS_AT_A_GLANCE || same[same.len() - 1].1 != *slot || *value == overflow;
            for entry in &entries {
                let (other, hull) = holder(entry)?;
                is_contested |= other != *slot && same.iter().any(|(.., span)| span.overlaps(hull));
            }
            suspects.extend(same.iter().filter(|_| is_contested).map(|(_, slot, _)| *slot));
        }
        Ok(())
    }

    /// Refuses a commit that gives one of these records a value while another holds it. A duplicate that was there
    /// before, as after an erasure, is no reason to refuse a write.
    fn judge(self, trial: &Trial<'_, '_>, suspects: &[Slot], staged: &mut Vec<Slot>) -> Result<()> {
        let (mut found, mut gathered) = (Duplicates::default(), Vec::new());
        let mut chunks = suspects.chunks(RECORDS_AT_ONCE).peekable();
        while let Some(slots) = chunks.next() {
            let written = trial
                .after
                .heads(slots)?
                .into_iter()
                .map(|head| trial.written(&head).map(|pieces| (head, pieces)));
            gathered.extend(self.holdings(&trial.after, &written.collect::<Result<Vec<_>>>()?)?);
            if gathered.len() < HOLDINGS_AT_ONCE && chunks.peek().is_some() {
                continue;
            }
            let ours = std::mem::take(&mut gathered);
            self.refuse_overflow(&ours)?;
            self.meet_rivals(&trial.after, &ours, staged, |ours, theirs, span| {
                let mut new = Gaps::new(span);
                let before =
                    trial.before.heads(&[ours.slot])?.into_iter().map(|head| shown(trial.before, head, span));
                let held = self.holdings(trial.before, &before.collect::<Result<Vec<_>>>()?)?;
                held.iter()
                    .filter(|held| held.value == ours.value)
                    .for_each(|held| new.take(held.span, drop));
                new.iter().take(1).for_each(|span| found.add(ours, theirs, span.start));
                Ok(!found.is_full())
            })?;
            if found.is_full() {
                break;
            }
        }
        if found.is_empty() {
            return Ok(());
        }
        let listed = found.describe(&trial.after, None, limits::ERROR_TEXT_BYTES / 2)?;
        Err(self.refusal("would share", &listed))
    }

    fn refusal(self, verb: &str, listed: &str) -> Error {
        let (name, label) = (quoted(&self.index.definition.name), quoted(self.label));
        let message = format!("records of {label} {verb} the values of the unique index {name}: {listed}");
        Error::new(Reason::UniqueViolation, message).guidance(
            "Change or delete one record of each pair, over the time in which both hold the values.",
        )
    }

    /// Why the index cannot be built. `with_values` is for a refusal that is not stored, where erasure cannot reach it.
    pub fn failure(self, reader: &Reader<'_>, found: &Duplicates, with_values: bool) -> Result<Error> {
        let listed = found.describe(
            reader,
            with_values.then_some(&self.index.paths[..]),
            limits::FAILURE_REASON_BYTES * 3 / 4,
        )?;
        Ok(self.refusal("share", &listed))
    }

    fn refuse_overflow(self, holdings: &[Holding]) -> Result<()> {
        let overflow = self.overflow();
        let Some(Holding { id, .. }) = holdings.iter().find(|one| one.value == overflow) else {
            return Ok(());
        };
        let name = quoted(&self.index.definition.name);
        let message = format!("the lists of {id} have too many combinations for the unique index {name}");
        Err(Error::new(Reason::LimitExceeded, message).guidance("Let only one of its fields be a long list."))
    }

    /// In order of value. Neighbouring pieces with one value are joined.
    fn holdings<'s>(self, reader: &Reader<'s>, records: &[Shown<'s>]) -> Result<Vec<Holding>> {
        let pieces =
            || records.iter().flat_map(|(head, pieces)| pieces.iter().map(move |piece| (head, piece)));
        let live = || pieces().filter(|(_, piece)| !piece.version.deleted);
        let bodies = walker::bodies(reader, live().map(|(head, piece)| (head, piece.version.number)));
        let mut holdings = Vec::new();
        for ((head, piece), body) in live().zip(bodies) {
            let (slot, id, span, number) = (head.slot, head.id(), piece.span, piece.version.number);
            let values = self.values(Body::decode(&body?)?).into_iter();
            holdings.extend(values.map(|value| Holding { value, slot, span, id, number }));
        }
        holdings.sort_unstable_by(|left, right| {
            (&left.value, left.slot, left.span).cmp(&(&right.value, right.slot, right.span))
        });
        holdings.dedup_by(|next, last| {
            let continues =
                (&last.value, last.slot, last.span.end) == (&next.value, next.slot, next.span.start);
            last.span.end = if continues { next.span.end } else { last.span.end };
            continues
        });
        Ok(holdings)
    }

    /// Gives each of `ours` with each holding of another record that overlaps it, for as long as `each` returns true.
    /// The records that may come to overlap it through the open stage are added to `staged`.
    fn meet_rivals(
        self,
        reader: &Reader<'_>,
        ours: &[Holding],
        staged: &mut Vec<Slot>,
        mut each: impl FnMut(&Holding, &Holding, Span) -> Result<bool>,
    ) -> Result<()> {
        let groups = SameValue::all(ours);
        let mut meet = |windows: HashMap<Slot, Span>| {
            let (mut slots, mut rivals) = (Vec::from_iter(windows.keys().copied()), Vec::new());
            slots.sort_unstable();
            for head in reader.heads(&slots)? {
                let slot = head.slot;
                staged.extend(has_staged(reader, &head)?.then_some(slot));
                rivals.push(shown(reader, head, windows[&slot])?);
            }
            for theirs in self.holdings(reader, &rivals)? {
                let Ok(group) = groups.binary_search_by(|same| same.value().cmp(&theirs.value)) else {
                    continue;
                };
                for (ours, span) in groups[group].overlapping(theirs.slot, theirs.span) {
                    if !each(ours, &theirs, span)? {
                        return Ok(false);
                    }
                }
            }
            Ok(true)
        };
        let mut windows = HashMap::<Slot, Span>::default();
        reader.each_entry(groups.iter().map(|same| Scan::prefix(same.value())), |group, entry| {
            let (slot, hull) = holder(&entry)?;
            for (_, span) in groups[group].overlapping(slot, hull) {
                windows.entry(slot).and_modify(|window| *window = window.around(span)).or_insert(span);
            }
            if windows.len() < RECORDS_AT_ONCE { Ok(true) } else { meet(std::mem::take(&mut windows)) }
        })?;
        meet(windows).map(drop)
    }

    /// Adds the duplicates that these records have at any time, and gives what they hold.
    fn survey(
        self,
        reader: &Reader<'_>,
        slots: &[Slot],
        found: &mut Duplicates,
        staged: &mut Vec<Slot>,
    ) -> Result<Vec<Holding>> {
        let mut ours = Vec::new();
        for slots in slots.chunks(RECORDS_AT_ONCE) {
            let mut records = Vec::new();
            for head in reader.heads(slots)? {
                staged.extend(has_staged(reader, &head)?.then_some(head.slot));
                records.push(shown(reader, head, Span::ALL)?);
            }
            ours.extend(self.holdings(reader, &records)?);
        }
        self.meet_rivals(reader, &ours, staged, |ours, theirs, span| {
            found.add(ours, theirs, span.start);
            Ok(!found.is_full())
        })?;
        Ok(ours)
    }

    /// Looks for duplicates among the entries that follow `after`, once all are built. True if no more need be looked at.
    pub fn check_some(
        self,
        transaction: &mut Transaction<'_>,
        after: &mut Vec<u8>,
        found: &mut Duplicates,
        budget: &mut Budget,
    ) -> Result<bool> {
        let (reader, overflow, before) = (Reader::new(transaction), self.overflow(), after.clone());
        let entries = walker::entries(reader.snapshot, self.index.definition.entries(), after, budget)?;
        let (mut last, mut slots, mut staged) = (value_of(&before), Vec::new(), Vec::new());
        for entry in &entries {
            let value = value_of(&entry.0);
            if std::mem::replace(&mut last, value) == value || *value == *overflow {
                slots.push(holder(entry)?.0);
            }
        }
        // A record is listed once for each value that it shares.
        slots.sort_unstable();
        slots.dedup();
        if !found.is_full() {
            self.refuse_overflow(&self.survey(&reader, &slots, found, &mut staged)?)?;
        }
        drop(entries);
        suspects::note(transaction, &staged);
        Ok(!budget.is_spent() || found.is_full())
    }
}

/// A tenant's unique indexes, with their labels.
pub struct UniqueIndexes(Vec<(String, Index)>);

impl UniqueIndexes {
    pub fn read(snapshot: &dyn Snapshot) -> Result<Self> {
        let mut all = Vec::new();
        for label in Label::list(snapshot, Kind::Record) {
            let (name, label) = label?;
            for definition in Definition::all_of(&label)?.into_iter().filter(|index| index.is_unique) {
                all.push((name.clone(), Index::new(definition)?));
            }
        }
        Ok(Self(all))
    }

    pub fn iter(&self) -> impl Iterator<Item = Unique<'_>> {
        self.0.iter().map(|(label, index)| Unique { label, index })
    }

    pub(super) fn judge(
        &self,
        trial: &Trial<'_, '_>,
        suspects: &[Slot],
        staged: &mut Vec<Slot>,
    ) -> Result<()> {
        self.iter().try_for_each(|unique| unique.judge(trial, suspects, staged))
    }

    /// Adds the duplicates of some of these records to `found`, which has a list for each index, as a step of [`walker::ids`].
    pub fn survey_some(
        &self,
        transaction: &mut Transaction<'_>,
        slots: impl Iterator<Item = Slot>,
        place: &mut Place,
        found: &mut Vec<Duplicates>,
        budget: &mut Budget,
    ) -> Result<bool> {
        let (reader, mut met, mut staged) = (Reader::new(transaction.base()), Vec::new(), Vec::new());
        let records = slots.take_while(|slot| slot.kind() == Kind::Record);
        let is_all = walker::ids(walker::heads(&reader, records), place, budget, |head, _, budget| {
            budget.spend_versions(head.count as usize, 0);
            met.push(head.slot);
            Ok(None)
        })?;
        found.resize_with(self.0.len(), Duplicates::default);
        for (unique, found) in self.iter().zip(found) {
            unique.survey(&reader, &met, found, &mut staged)?;
        }
        suspects::note(transaction, &staged);
        Ok(is_all)
    }
}
