//! Mending what each version of a source keeps in blobs: its file, its text, and its dead letters.
//!
//! A version that is stored as differences from a damaged one loses only the pieces that needed the lost bytes.

use foldhash::HashSet;

use super::questions;
use super::sources::{NO_JOB, find_real, loss};
use crate::error::Result;
use crate::graph::codec::unpack;
use crate::graph::mend::{Loss, Mending, Outcome};
use crate::graph::walker::Budget;
use crate::graph::{account, tag};
use crate::ingest::blob::{Blob, Bytes, Reference, WRITE_BYTES, put_chunks};
use crate::ingest::letters::LetterSet;
use crate::ingest::source::{Source, Version};
use crate::ingest::traces::mentions;
use crate::jobs::Job;
use crate::store::{Snapshot, Transaction};

/// Adds the blobs that the versions still need to `used`.
pub fn mend_each(mending: &Mending<'_>, graph: &Outcome, used: &mut HashSet<Blob>) -> Result<()> {
    unshare_damaged(mending)?;
    mending.each([tag::SOURCE_VERSION], |transaction, _, version| {
        let (mut version, base) = (unpack::<Version>(version)?, transaction.base());
        let (id, source) = (version.id, Source::get(base, version.id.source)?);
        let lose = |what: &str| mending.lose(loss(&source, format!("version {} {what}", id.version)));
        version.damage.lacks_rows |= graph.has_lost;

        if let Some(file) = version.file.as_mut().filter(|file| !file.is_erased) {
            if !holes(mending, base, file.content)?.is_empty() {
                (file.content, version.damage.lacks_file) = (Bytes::empty(), true);
                lose("has lost its file")?;
            }
            used.insert(file.content.blob);
        }
        let Some(published) = &mut version.published else {
            let is_awaited = version.job.number != NO_JOB && id.version == source.latest_version;
            if is_awaited && mending.has_gap([tag::JOB]) && Job::find(base, version.job)?.is_none() {
                lose("has not been published, and has no job: upload it again")?;
            }
            return version.save(transaction);
        };
        used.insert(published.text.blob);
        for (start, end) in blank_holes(mending, transaction, published.text)? {
            version.damage.lacks_rows = true;
            lose(&format!("has lost bytes {start} to {end} of its text, which now read as spaces"))?;
        }
        // A version that was published long before a lost commit had all its pages by then.
        let may_lack_mentions = [mentions::format_1_pages(published.text), published.mentions().chunks()]
            .iter()
            .any(|stream| mending.is_near_damage(stream.prefix()))
            || !holes(mending, base, published.mentions())?.is_empty()
            || (mending.may_lack_commits() && mending.is_near_damage(id.key()));
        if version.file.is_some() && may_lack_mentions {
            version.damage.lacks_mentions = true;
            lose("may have lost track of which rows speak of which id: erasing a record will blank all its text")?;
        }
        if published.moves.is_some() || source.is_rearranged {
            account::note_revised(transaction, id.source)?;
        }
        if let Some(moves) = published.moves {
            used.insert(moves.blob);
            if mending.is_near_damage(moves.blob.prefix()) {
                lose("may have lost the places of rows that it left unchanged: those cite an earlier version")?;
            }
        }
        if let Some(questions) = &mut published.questions {
            questions::mend_listed(mending, transaction, id, questions)?;
            used.extend((questions.unsettled > 0).then_some(questions.spool.blob));
        }
        version.save(transaction)
    })
}

/// Leaves only deltas whose bases are whole, since the others are about to be filled in or dropped. A base always
/// belongs to an earlier version.
fn unshare_damaged(mending: &Mending<'_>) -> Result<()> {
    let (mut streams, mut whole) = (Vec::new(), HashSet::default());
    mending.each([tag::SOURCE_VERSION], |_, _, version| {
        streams.extend(unpack::<Version>(version)?.streams());
        Ok(())
    })?;
    for bytes in streams {
        if bytes.generation > 0 {
            mending.edit(|transaction| bytes.drop_unreadable(transaction))?;
            let is_at_risk = |reference: Reference| !whole.contains(&(reference.blob, bytes.stream));
            let mut after = Vec::new();
            while !mending.edit(|transaction| {
                bytes.unshare(transaction, &mut after, &mut { Budget::STEP }, is_at_risk)
            })? {}
        }
        if mending.edit(|transaction| holes(mending, transaction.base(), bytes))?.is_empty() {
            whole.insert((bytes.blob, bytes.stream));
        }
    }
    Ok(())
}

fn holes(mending: &Mending<'_>, snapshot: &dyn Snapshot, bytes: Bytes) -> Result<Vec<(u64, u64)>> {
    let may_have_any = bytes.generation > 0 || mending.has_gap(bytes.blob.prefix());
    if may_have_any { bytes.holes(snapshot) } else { Ok(Vec::new()) }
}

/// Fills a text's holes with spaces, as erasure would, so that the spans in the rest stay right. Gives the holes,
/// widened to take in the characters that they cut.
fn blank_holes(
    mending: &Mending<'_>,
    transaction: &mut Transaction<'_>,
    text: Bytes,
) -> Result<Vec<(u64, u64)>> {
    const LONGEST_CHARACTER_BYTES: u64 = 4;
    let (base, mut blanked) = (transaction.base(), Vec::new());
    let is_inside_character = |byte: &u8| byte & 0xC0 == 0x80;
    let holes = holes(mending, base, text)?;
    for &(start, end) in &holes {
        for offset in (start..end).step_by(WRITE_BYTES) {
            let spaces = vec![b' '; WRITE_BYTES.min((end - offset) as usize)];
            put_chunks(transaction, &Bytes { length: offset, ..text }.append(&spaces));
        }
    }
    for (start, end) in holes {
        let before = text.window().read(transaction, start.saturating_sub(LONGEST_CHARACTER_BYTES), start)?;
        let after = text.window().read(transaction, end, end + LONGEST_CHARACTER_BYTES)?;
        let cut_before = before.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        let cut_after = after.iter().take_while(|byte| is_inside_character(byte)).count();
        blanked.push((start - cut_before as u64, end + cut_after as u64));
    }
    let mut next = Some(0);
    while let Some(offset) = next {
        next = text.blank(transaction, &blanked, offset)?;
    }
    Ok(blanked)
}

pub fn mend_letters(mending: &Mending<'_>, used: &mut HashSet<Blob>) -> Result<()> {
    if mending.has_gap([tag::LETTER_SET]) {
        mending.lose(Loss::new("dead letters", "those of some jobs may be lost"))?;
    }
    mending.each([tag::LETTER_SET], |transaction, key, set| {
        let (set, base) = (unpack::<LetterSet>(set)?, transaction.base());
        let lose = |count| {
            mending.lose(
                Loss::new("dead letters", format!("{count} of this job's {} are lost", set.count))
                    .of(set.job),
            )
        };
        // They are places in their version's text, and erasure finds them through it.
        if set.version.map(|id| find_real(base, id)).transpose()?.is_some_and(|version| version.is_none()) {
            transaction.delete(key);
            return lose(set.count);
        }
        used.insert(set.blob);
        if mending.has_gap([tag::LEAD]) {
            set.lead_from_every_id(transaction)?;
        }
        if !mending.has_gap(set.blob.prefix()) {
            return Ok(());
        }
        let (stream, mut count) = (set.pages(), 0);
        for number in 0..set.page_count {
            match stream.page(base, number)? {
                Some(page) => count += page.records().count() as u64,
                None => put_chunks(transaction, &[stream.chunk(number, &[])]),
            }
        }
        if count < set.count {
            lose(set.count - count)?;
        }
        LetterSet { count, ..set.clone() }.save(transaction)
    })
}
