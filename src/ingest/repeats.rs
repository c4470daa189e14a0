//! Rows that a new release repeats from the graph.
//!
//! Most rows of a revised file are stored already. Spooling them whole, and comparing them again in the tenant's lane,
//! would make a small change cost as much as the first load. So each submission is compared with a snapshot as it
//! arrives, and a row that equals a stored version of its source is spooled as a [`Repeat`] of a few bytes.
//!
//! Publishing [turns a repeat back](restore) into the row that it stands for, unless that is plainly no news. So none of
//! this decides what a release means: a doubtful row only takes the longer way.

use std::ops::Range;

use foldhash::HashMap;
use roaring::RoaringTreemap;

use super::moves::{Citation, Coder, Differences, Move, Spans};
use super::release::{Kind, Terms};
use super::rows::Batch;
use super::submission::{Submission, Times};
use crate::error::{Error, Result};
use crate::graph::codec::Decoder;
use crate::graph::{
    Body, Coordinate, Draft, Head, Hooks, Id, Known, Origin, Reader, Row, Slot, Validity, Version,
    passed_policies,
};
use crate::store::Value;
use crate::time::{SourceTime, TxTime, ValidTime};

/// Starts a spooled record that holds several repeats. No draft starts with it.
const RUN_MARK: u8 = 0xFF;
/// Bounds the heads and bodies that are held at once.
const ROWS_AT_ONCE: usize = 1_024;
/// In versions. The rows of a longer one take the longer way.
const LONGEST_HISTORY: u8 = 63;

#[derive(Clone, Debug)]
pub struct Repeat {
    pub moved: Move,
    /// Of the stored version. Erasing another source numbers an id's versions anew, so this is only a hint.
    number: u64,
    /// Of that version, or 0 if it is the id's first.
    checksum: u32,
    times: Times,
    /// If its id has no other row, the release changes nothing about that id.
    is_no_news_alone: bool,
    /// How many versions its id has, if it has its version's very times, and otherwise 0. If each of those versions has
    /// such a row and the id has no other, the release changes nothing about it either.
    one_of: u8,
}

/// Goes through all rows of a release, to find the ids of which it plainly says nothing new.
#[derive(Default)]
pub struct Census {
    /// What is known of each slot, as the flags below. Neighbouring slots share an entry.
    flags: HashMap<u64, [u8; SLOTS_PER_ENTRY as usize]>,
    /// By slot: a bit for each version that has had no row yet.
    awaited: HashMap<u64, u64>,
}

const SLOTS_PER_ENTRY: u64 = 32;
const SEEN: u8 = 1;
const SEVERAL: u8 = 1 << 1;
const REPEATED: u8 = 1 << 2;
const NO_NEWS_ALONE: u8 = 1 << 3;
/// Each of its versions has had a row.
const COMPLETE: u8 = 1 << 4;
/// It has a row that is not exactly one of its versions.
const INEXACT: u8 = 1 << 5;

impl Census {
    pub fn count_whole_row(&mut self, slot: Slot) {
        self.count(slot.0, INEXACT);
    }

    pub fn count_repeat(&mut self, repeat: &Repeat) {
        let slot = repeat.moved.from.slot;
        let mut flags = REPEATED | if repeat.is_no_news_alone { NO_NEWS_ALONE } else { 0 };
        match repeat.one_of {
            0 => flags |= INEXACT,
            1 => {}
            count => {
                let awaited = self.awaited.entry(slot).or_insert((1 << count.min(LONGEST_HISTORY)) - 1);
                *awaited &= !(1 << repeat.number.min(LONGEST_HISTORY.into()));
                if *awaited == 0 {
                    self.awaited.remove(&slot);
                    flags |= COMPLETE;
                }
            }
        }
        self.count(slot, flags);
    }

    fn count(&mut self, slot: u64, more: u8) {
        let flags =
            &mut self.flags.entry(slot / SLOTS_PER_ENTRY).or_default()[(slot % SLOTS_PER_ENTRY) as usize];
        *flags |= more | if *flags & SEEN == 0 { SEEN } else { SEVERAL };
    }

    /// The slots that have a repeat, those that are no news, and those that have a repeat among several rows.
    pub fn finish(self) -> [RoaringTreemap; 3] {
        let mut entries = Vec::from_iter(self.flags);
        entries.sort_unstable_by_key(|(number, _)| *number);
        let slots_where = |is_wanted: fn(u8) -> bool| {
            let slots = entries.iter().flat_map(|(number, flags)| (number * SLOTS_PER_ENTRY..).zip(flags));
            let mut wanted = slots.filter(|(_, flags)| is_wanted(**flags)).map(|(slot, _)| slot).peekable();
            let mut set = RoaringTreemap::new();
            while let Some(first) = wanted.next() {
                let count = (first + 1..).map_while(|next| wanted.next_if_eq(&next)).count() as u64;
                set.insert_range(first..=first + count);
            }
            set
        };
        [
            slots_where(|flags| flags & REPEATED == REPEATED),
            slots_where(|flags| {
                flags & (NO_NEWS_ALONE | SEVERAL) == NO_NEWS_ALONE || flags & (COMPLETE | INEXACT) == COMPLETE
            }),
            slots_where(|flags| flags & (SEVERAL | REPEATED) == SEVERAL | REPEATED),
        ]
    }
}

/// Compares the rows of one release with the graph.
pub struct Comparer<'a, 's> {
    pub reader: &'a Reader<'s>,
    /// `None` if the tenant has none.
    pub policies: Option<&'a Hooks>,
    pub origin: Origin,
    pub terms: Terms,
    pub now: TxTime,
}

impl Comparer<'_, '_> {
    /// One answer for each node, and for each edge. The batch needs no bodies.
    pub fn compare(&self, submission: &Submission, batch: &Batch) -> Result<[Vec<Option<Repeat>>; 2]> {
        let place =
            |indexes: &[u32]| indexes.iter().map(|index| submission.spans[*index as usize].clone()).collect();
        let nodes = self.compare_rows(&batch.nodes, |index, stored| {
            let node = &submission.nodes[index];
            // A row with vectors could not be restored without reading them back.
            (node.vectors.is_empty() && stored.is_made_of(submission.labels_of(node), &node.properties))
                .then(|| place(&node.spans))
        })?;
        let edges = self.compare_rows(&batch.edges, |index, stored| {
            let edge = &submission.edges[index];
            (!edge.is_superseded && stored.is_made_of(&[&edge.relationship_type], &edge.properties))
                .then(|| place(&edge.spans))
        })?;
        Ok([nodes, edges])
    }

    /// `place_if_same` gives the spans of the row at a position, if it says what a stored body does.
    fn compare_rows(
        &self,
        rows: &[Draft],
        place_if_same: impl Fn(usize, &Body<'_>) -> Option<Spans>,
    ) -> Result<Vec<Option<Repeat>>> {
        let mut repeats = Vec::with_capacity(rows.len());
        for rows in rows.chunks(ROWS_AT_ONCE) {
            let heads = heads_of(self.reader, rows)?.into_iter().zip(rows);
            let wanted = heads.map(|(head, row)| Some((head?, self.probe(row))));
            let (stored, first) = (self.reader.visible_each(wanted)?, repeats.len());
            for (row, stored) in rows.iter().zip(&stored) {
                let place = |body: &Body<'_>| place_if_same(repeats.len(), body);
                let repeat = stored.as_ref().map(|stored| self.repeat(row, stored, place));
                repeats.push(repeat.transpose()?.flatten());
            }
            let repeated = stored
                .iter()
                .zip(&repeats[first..])
                .filter_map(|(stored, repeat)| repeat.as_ref().and(stored.as_ref()));
            let records = repeated.filter(|stored| stored.head.ends().is_none()).map(Row::encoded_body);
            // A row that a policy now refuses must reach the commit that sets it aside.
            if self
                .policies
                .is_some_and(|hooks| passed_policies(self.reader.snapshot, hooks, records).is_none())
            {
                for repeat in repeats[first..].iter_mut().flatten() {
                    (repeat.is_no_news_alone, repeat.one_of) = (false, 0);
                }
            }
        }
        Ok(repeats)
    }

    /// Where the stored version of a row would show.
    fn probe(&self, row: &Draft) -> Coordinate {
        let valid = row.validity.start.unwrap_or(ValidTime(self.end_of(row).0.saturating_sub(1)));
        Coordinate { valid, known: Known::LATEST }
    }

    fn end_of(&self, row: &Draft) -> ValidTime {
        row.validity.end.or(self.terms.valid_to).unwrap_or(ValidTime::MAX)
    }

    fn repeat(
        &self,
        row: &Draft,
        stored: &Row<'_>,
        place_if_same: impl FnOnce(&Body<'_>) -> Option<Spans>,
    ) -> Result<Option<Repeat>> {
        let old = stored.body()?;
        let is_own = stored.version.origin == self.origin
            && row.ends == stored.head.ends().map(|ends| ends.map(|end| end.id))
            && row.kind() == stored.head.slot.kind();
        let Some(to) = place_if_same(&old).filter(|to| is_own && !to.is_empty()) else { return Ok(None) };
        let Some(from) = Citation::of(stored.head.slot, &old)?.filter(|from| from.version > 0) else {
            return Ok(None);
        };
        let is_alike = self.has_the_same_times(row, &stored.version);
        let is_exact = is_alike && row.validity.start == Some(stored.version.span.start);
        Ok(Some(Repeat {
            moved: Move { from, to },
            number: stored.version.number,
            // The first stays the first whatever is erased, and most are, so the spool is spared these bytes.
            checksum: if stored.version.number == 0 { 0 } else { checksum(&old) },
            times: Times { start: row.validity.start, end: row.validity.end, source: row.source_time },
            is_no_news_alone: is_alike && self.is_last_word(stored)?,
            one_of: u8::try_from(stored.head.count)
                .ok()
                .filter(|count| is_exact && *count <= LONGEST_HISTORY)
                .unwrap_or(0),
        }))
    }

    /// Whether a stored version holds wherever the release would have this row hold.
    fn has_the_same_times(&self, row: &Draft, version: &Version) -> bool {
        let date = self.terms.date.unwrap_or(SourceTime(self.now.0));
        let starts_alike = match (self.terms.kind, row.validity.start) {
            (Kind::From(start), own) if own.is_none_or(|own| own == start) => version.span.start <= start,
            (_, Some(start)) => version.span.start == start && !version.marks.is_undated,
            (Kind::Extract, None) => false,
            (_, None) => version.span.start.0 <= date.0,
        };
        let is_recorded_alike = match row.source_time.filter(|own| *own != date) {
            Some(own) => version.source_time == Some(own) && own < date,
            None => version.recorded_at() < date,
        };
        starts_alike && is_recorded_alike && version.span.end == self.end_of(row)
    }

    /// Whether a version is all that its source claims of the times that the release speaks of.
    fn is_last_word(&self, Row { head, version, .. }: &Row<'_>) -> Result<bool> {
        let is_last = version.number + 1 == head.count;
        if !is_last
            || head.count == 1
            || self.terms.kind != Kind::History && version.span.end == ValidTime::MAX
        {
            return Ok(is_last);
        }
        let mut covers_all = head.count <= LONGEST_HISTORY.into();
        self.reader.each_version_until(head, Known::LATEST.tx, |other| {
            covers_all &= other.origin != self.origin || version.span.covers(other.span);
            covers_all
        })?;
        Ok(covers_all)
    }
}

/// The head of each row's id. A revised file mostly keeps the order of its first load, which is that of the slots. So only
/// a sample of the ids is looked up, and the heads that lie between those are scanned.
fn heads_of<'s>(reader: &Reader<'s>, rows: &[Draft]) -> Result<Vec<Option<Head<'s>>>> {
    const ROWS_PER_SAMPLE: usize = 32;
    let sample = rows.iter().step_by(ROWS_PER_SAMPLE).chain(rows.last()).map(|row| row.id);
    let mut ranges = Vec::<Range<Slot>>::new();
    for &[from, to] in Vec::from_iter(reader.slots(sample)?.into_iter().flatten()).array_windows() {
        if to.0.wrapping_sub(from.0) <= 2 * ROWS_PER_SAMPLE as u64 {
            let start = ranges.pop_if(|last| last.end == from.next()).map_or(from, |last| last.start);
            ranges.push(start..to.next());
        }
    }
    let scanned = reader.heads_within(&ranges)?;
    let by_id = HashMap::from_iter(scanned.iter().map(|head| (head.id().0.as_u128(), head)));
    let mut heads = Vec::from_iter(rows.iter().map(|row| by_id.get(&row.id.0.as_u128()).copied().cloned()));

    let slots =
        reader.slots(rows.iter().zip(&heads).filter(|(_, head)| head.is_none()).map(|(row, _)| row.id))?;
    let others = Heads::read(reader, slots.iter().flatten().copied())?;
    for (head, slot) in heads.iter_mut().filter(|head| head.is_none()).zip(slots) {
        *head = slot.and_then(|slot| others.get(slot)).cloned();
    }
    Ok(heads)
}

/// The heads of some slots, each read once.
struct Heads<'s>(Vec<Head<'s>>);

impl<'s> Heads<'s> {
    fn read(reader: &Reader<'s>, slots: impl Iterator<Item = Slot>) -> Result<Self> {
        let mut slots = Vec::from_iter(slots);
        slots.sort_unstable();
        slots.dedup();
        reader.heads(&slots).map(Self)
    }

    fn get(&self, slot: Slot) -> Option<&Head<'s>> {
        self.0.binary_search_by_key(&slot, |head| head.slot).ok().map(|found| &self.0[found])
    }
}

/// Appends repeats that follow each other in the file, as one record of the spool.
pub fn encode_run<'r>(record: &mut Vec<u8>, repeats: impl Iterator<Item = &'r Repeat>) {
    let (mut moves, mut rest) = (Coder::default(), Differences::<6>::default());
    record.push(RUN_MARK);
    for Repeat { moved, number, checksum, times, is_no_news_alone, one_of } in repeats {
        moves.put(record, moved);
        let times =
            [times.start.map(|time| time.0), times.end.map(|time| time.0), times.source.map(|time| time.0)];
        let [start, end, source] = times.map(|time| time.unwrap_or(i64::MIN).cast_unsigned());
        let has_times = times.iter().fold(0, |bits, time| bits << 1 | u64::from(time.is_some()));
        rest.put(
            record,
            [
                *number,
                u64::from(*checksum),
                u64::from(*one_of) << 4 | has_times << 1 | u64::from(*is_no_news_alone),
                start,
                end,
                source,
            ],
        );
    }
}

/// `None` for a record that is a draft.
pub fn decode_run(record: &[u8]) -> Option<impl Iterator<Item = Result<Repeat>>> {
    let mut record = Decoder(record.strip_prefix(&[RUN_MARK])?);
    let (mut moves, mut rest) = (Coder::default(), Differences::<6>::default());
    let mut decode = move |record: &mut Decoder<'_>| {
        let (moved, [number, checksum, flags, start, end, source]) =
            (moves.take(record)?, rest.take(record)?);
        let time = |bit: u8, time: u64| (flags >> bit & 1 == 1).then_some(time.cast_signed());
        let (start, end) = (time(3, start).map(ValidTime), time(2, end).map(ValidTime));
        let times = Times { start, end, source: time(1, source).map(SourceTime) };
        Ok(Repeat {
            moved,
            number,
            checksum: checksum as u32,
            times,
            is_no_news_alone: flags & 1 == 1,
            one_of: (flags >> 4) as u8,
        })
    };
    Some(std::iter::from_fn(move || (!record.is_empty()).then(|| decode(&mut record))))
}

/// The rows that some repeats of a version stand for, in order. One whose id has been erased since gives none.
pub fn restore(
    reader: &Reader<'_>,
    source_id: Id,
    version: u64,
    repeats: &[Repeat],
) -> Result<Vec<Option<Draft>>> {
    let mut drafts = Vec::with_capacity(repeats.len());
    for repeats in repeats.chunks(ROWS_AT_ONCE) {
        let heads = Heads::read(reader, repeats.iter().map(|repeat| Slot(repeat.moved.from.slot)))?;
        let head_of = |repeat: &Repeat| heads.get(Slot(repeat.moved.from.slot));
        let hint = |repeat: &Repeat| head_of(repeat).map(|head| (head, repeat.number.min(head.count - 1)));
        let mut hinted = reader.bodies(repeats.iter().filter_map(hint))?.into_iter();
        for repeat in repeats {
            let found = head_of(repeat).and_then(|head| Some((head, hinted.next()?)));
            let draft = found.map(|(head, hinted)| repeat.restore(reader, head, hinted, source_id, version));
            drafts.push(draft.transpose()?.flatten());
        }
    }
    Ok(drafts)
}

impl Repeat {
    fn restore<'s>(
        &self,
        reader: &Reader<'s>,
        head: &Head<'s>,
        hinted: Value<'s>,
        source_id: Id,
        version: u64,
    ) -> Result<Option<Draft>> {
        let others =
            (0..head.count).rev().map(|number| Ok::<_, Error>(reader.bodies([(head, number)])?.remove(0)));
        for body in std::iter::once(Ok(hinted)).chain(others) {
            let body = body?;
            let body = Body::decode(&body)?;
            if (self.number == 0 || checksum(&body) == self.checksum)
                && Citation::of(head.slot, &body)? == Some(self.moved.from)
            {
                return Ok(Some(Draft {
                    id: head.id(),
                    ends: head.ends().map(|ends| ends.map(|end| end.id)),
                    validity: Validity { start: self.times.start, end: self.times.end },
                    source_time: self.times.source,
                    is_superseded: false,
                    body: Body::encode(
                        body.labels(),
                        &body.properties(),
                        &self.moved.provenance(source_id, version),
                    ),
                }));
            }
        }
        Ok(None)
    }
}

/// Tells apart the few versions of an id that have the same citation, such as a row and a patch of it.
fn checksum(body: &Body<'_>) -> u32 {
    body.labels().fold(crc32fast::hash(body.json().0), |sum, label| sum ^ crc32fast::hash(label))
}
