//! Who made a commit, and why.
//!
//! The texts lie at the front of the commit's entry in the log, so they cost a write no key, and a query no read.
//!
//! A reason may name a person, so erasure must find it. A version's transaction time leads to the reason of the
//! commit that wrote it. A reason that spells out an id also leaves a *mention*, which leads from that id to it.

use serde::{Deserialize, Serialize};

use super::codec::{Decoder, Key, damaged, put_sized, put_varint};
use super::{Id, Reader, keys};
use crate::error::Result;
use crate::store::{Scan, Transaction};
use crate::time::TxTime;

/// Opens an entry that has an attribution. One without starts with a varint, and this is none that we write.
const MARK: [u8; 2] = [0x80, 0];
const UUID_BYTES: usize = 36;
const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];
const REASONS_AT_ONCE: usize = 256;

/// Get one from `Call::attribution`. Give it to [`Commit::attribute`](super::Commit::attribute), or for a job's
/// commits to `JobWriter::attribute`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribution {
    pub actor: String,
    pub reason: String,
    pub credential: String,
}

impl Attribution {
    /// Nothing is known, as of a commit from before these were recorded.
    pub fn is_empty(&self) -> bool {
        self.credential.is_empty()
    }

    /// Whether the reason spells out an id.
    pub fn names(&self, id: Id) -> bool {
        mentions(self.reason.as_bytes(), TxTime(0)).contains(&keys::reason_mentions(id).i64(0))
    }

    pub fn names_any(&self) -> bool {
        !mentions(self.reason.as_bytes(), TxTime(0)).is_empty()
    }

    /// The front of a log entry, with room for the rest of a small one.
    pub(super) fn encode(&self) -> Vec<u8> {
        let texts = [&self.actor, &self.reason, &self.credential].map(|text| text.as_bytes());
        let mut out = Vec::with_capacity(32 + texts.iter().map(|text| text.len()).sum::<usize>());
        put_texts(&mut out, texts);
        out
    }
}

fn put_texts(out: &mut Vec<u8>, texts: [&[u8]; 3]) {
    if texts.iter().any(|text| !text.is_empty()) {
        out.extend_from_slice(&MARK);
        texts.into_iter().for_each(|text| put_sized(out, text));
    }
}

/// A commit's entry in the log, read in place.
#[derive(Clone, Copy)]
pub(super) struct LogEntry<'a> {
    /// The actor, the reason and the credential.
    texts: [&'a [u8]; 3],
    /// The number of the stage that it published, or zero.
    pub stage: u64,
    pub slots: Decoder<'a>,
}

impl<'a> LogEntry<'a> {
    pub const EMPTY: Self = Self { texts: [&[]; 3], stage: 0, slots: Decoder(&[]) };

    #[inline]
    pub fn decode(stored: &'a [u8]) -> Result<Self> {
        let (texts, mut rest) = match stored.strip_prefix(&MARK).map(Decoder) {
            Some(mut rest) => ([rest.sized()?, rest.sized()?, rest.sized()?], rest),
            None => (Self::EMPTY.texts, Decoder(stored)),
        };
        Ok(Self { texts, stage: rest.varint()?, slots: rest })
    }

    pub fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        put_texts(&mut out, self.texts);
        put_varint(&mut out, self.stage);
        out.extend_from_slice(self.slots.0);
        out
    }

    pub fn with_slots(self, encoded: &'a [u8]) -> Self {
        Self { slots: Decoder(encoded), ..self }
    }

    pub fn attribution(self) -> Result<Attribution> {
        let [actor, reason, credential] = self
            .texts
            .map(|text| String::from_utf8(text.to_vec()).map_err(|_| damaged("a text is not UTF-8")));
        Ok(Attribution { actor: actor?, reason: reason?, credential: credential? })
    }

    /// The keys of the mentions that it has, as the commit at `tx`.
    pub fn mentions(self, tx: TxTime) -> Vec<Key> {
        mentions(self.texts[1], tx)
    }
}

/// A key for each distinct word or quoted run of a reason that can be read as an id.
pub(super) fn mentions(reason: &[u8], tx: TxTime) -> Vec<Key> {
    if memchr::memchr2(b'/', b'-', reason).is_none() {
        return Vec::new();
    }
    let parts_words = |letter: char| letter.is_whitespace() || ",;=()[]{}<>\"'`“”‘’".contains(letter);
    let text = str::from_utf8(reason).unwrap_or_default();
    let quoted = QUOTES.into_iter().flat_map(|(open, close)| {
        let rests = text.match_indices(open).map(move |(start, mark)| &text[start + mark.len()..]);
        rests.filter_map(move |rest| rest.split_once(close).map(|(run, _)| run))
    });
    let ids = text
        .split(parts_words)
        .map(|word| word.trim_end_matches(['.', ':', '!', '?']))
        .chain(quoted)
        .filter(|word| word.contains('/') || word.len() == UUID_BYTES)
        .filter_map(|word| Id::parse(word).ok());
    let mut keys = Vec::from_iter(ids.map(|id| keys::reason_mentions(id).i64(tx.0)));
    keys.sort_unstable();
    keys.dedup();
    keys
}

impl Reader<'_> {
    /// Of the commits at these times, in order.
    pub fn attributions(&self, times: impl IntoIterator<Item = TxTime>) -> Result<Vec<Attribution>> {
        let times = Vec::from_iter(times);
        let runs = || times.chunk_by(|left, right| left == right);
        let stored = self.get_many(&Vec::from_iter(runs().map(|run| keys::log(run[0]))))?;
        let mut attributions = Vec::with_capacity(times.len());
        for (run, stored) in runs().zip(stored) {
            let entry = stored.as_deref().map_or(Ok(LogEntry::EMPTY), LogEntry::decode)?;
            attributions.extend(std::iter::repeat_n(entry.attribution()?, run.len()));
        }
        Ok(attributions)
    }

    /// The commits whose reasons spell out an id that the erasure at `tx` removed, other than `except`.
    pub fn commits_naming_removed(&self, tx: TxTime, except: Option<Id>) -> Result<Vec<TxTime>> {
        let Some(stored) = self.snapshot.get(&keys::erased(tx))? else { return Ok(Vec::new()) };
        let ids = stored.as_chunks::<16>().0.iter().map(|bytes| Id::from_bytes(*bytes));
        let (ids, mut named) = (Vec::from_iter(ids.filter(|id| Some(*id) != except)), Vec::new());
        self.each_entry(ids.iter().map(|id| Scan::prefix(keys::reason_mentions(*id))), |index, (key, _)| {
            named.push((ids[index], TxTime(Decoder::last_word(&key).i64()?)));
            Ok(true)
        })?;
        let mut times = Vec::new();
        for run in named.chunk_by(|left, right| left.0 == right.0) {
            // An id may have lost only some of its versions.
            if self.head_of(run[0].0)?.is_none() {
                times.extend(run.iter().map(|(_, time)| *time));
            }
        }
        Ok(times)
    }
}

/// Removes the reasons of the commits at these times. Who made them stays.
pub fn erase_reasons(
    transaction: &mut Transaction<'_>,
    times: impl IntoIterator<Item = TxTime>,
) -> Result<()> {
    let (reader, times) = (Reader::new(transaction.base()), Vec::from_iter(times));
    for times in times.chunks(REASONS_AT_ONCE) {
        let wanted = Vec::from_iter(times.iter().copied().map(keys::log));
        for (tx, stored) in times.iter().zip(reader.get_many(&wanted)?) {
            let entry = stored.as_deref().map_or(Ok(LogEntry::EMPTY), LogEntry::decode)?;
            if let [actor, [_, ..], credential] = entry.texts {
                entry.mentions(*tx).iter().for_each(|key| transaction.delete(key));
                transaction
                    .put(&keys::log(*tx), &LogEntry { texts: [actor, &[], credential], ..entry }.encode());
            }
        }
    }
    Ok(())
}

/// Removes some of the reasons that spell out an id. True once none is left.
pub fn erase_reasons_naming(transaction: &mut Transaction<'_>, id: Id) -> Result<bool> {
    let mut times = Vec::new();
    for entry in transaction.base().scan(Scan::prefix(keys::reason_mentions(id)).limit(REASONS_AT_ONCE)) {
        let (key, _) = entry?;
        transaction.delete(&key);
        times.push(TxTime(Decoder::last_word(&key).i64()?));
    }
    let is_all = times.len() < REASONS_AT_ONCE;
    erase_reasons(transaction, times).map(|()| is_all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_found_among_punctuation() {
        let uuid = Id::named("Team/core").text().to_uppercase();
        let reason = format!("Moved from (Person/ana), as Person/rui's note on {uuid} says; see Person/ana.");
        let mut expected = ["Person/ana", "Person/rui", "Team/core"]
            .map(|name| keys::reason_mentions(Id::named(name)).i64(7));
        expected.sort_unstable();
        assert!(mentions(reason.as_bytes(), TxTime(7)) == expected);
        assert!(mentions(b"a follow-up / nothing more", TxTime(7)).is_empty());
    }

    #[test]
    fn a_quoted_key_may_have_spaces() {
        for reason in
            [r#"it's for "Person/Ana Silva"."#, "Rui's word: 'Person/Ana Silva'", "“Person/Ana Silva”"]
        {
            let attribution = Attribution { reason: reason.into(), ..Attribution::default() };
            assert!(attribution.names(Id::named("Person/Ana Silva")), "{reason}");
            assert!(!attribution.names(Id::named("Person/rui")), "{reason}");
        }
    }
}
