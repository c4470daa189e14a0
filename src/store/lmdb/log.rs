//! The write-ahead log: two files, used in turn.
//!
//! Changes are appended in numbered *frames*. Each is flushed before the next is written, so only the
//! last can be torn. While the tree takes in one file's frames, new ones go to the other, from its start.
//! Old frames need no erasing: their numbers say that the tree has them.
//!
//! A large group of writes is spread over consecutive frames in *pieces*, so that other spaces' writes can
//! be flushed in between. It is replayed only if its last piece is there.
//!
//! A log at rest keeps the header of the frame that comes next. A tree that has lost its last commits
//! is then noticed, even after their frames are gone.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};

use super::mark::Mark;
use crate::limits::KEY_BYTES;
use crate::store::run::{Run, Runs};
use crate::store::{Space, StoreError, StoreResult, change};

pub const FILE_NAMES: [&str; 2] = ["log-0", "log-1"];
/// `salt | sequence | payload length | payload checksum, header checksum`.
const HEADER_BYTES: usize = 32;
const CHECKED_HEADER_BYTES: usize = 28;
/// In place of the length, in the header of a frame that has not been begun.
const AT_REST: u64 = u64::MAX;
/// In place of a group's length, before a piece of one.
const PIECE_MARKER: u32 = u32::MAX;
/// Files grow by zeros ahead of small frames. Flushing those then has no file size to record.
const GROWTH_BYTES: usize = 256 << 10;
const IDLE_FILE_BYTES: u64 = 1 << 20;
const KEPT_BUFFER_BYTES: usize = 4 << 20;

struct LogFile {
    file: File,
    length: u64,
}

pub struct Log {
    files: [LogFile; 2],
    current: usize,
    /// Where in the current file the next frame goes.
    end: u64,
    salt: [u8; 8],
    last_sequence: u64,
    frame: Vec<u8>,
    /// What is left of a group whose first piece is in `frame`.
    following_bytes: usize,
}

/// How much of a damaged store's log could be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readable {
    All,
    /// Its last frame is torn, or it has none at all. Nothing says whether what is gone was acknowledged.
    AllButTheEnd,
    /// An acknowledged commit may be missing, with later ones in its place.
    Some,
}

pub enum AppendError {
    /// The frame is not in the log, and the log can go on.
    NotWritten(StoreError),
    /// Nothing is known of what the disk holds. A second flush could succeed without writing it.
    Broken(io::Error),
}

impl Log {
    /// Makes the files for a new tree.
    pub fn create(directory: &Path) -> StoreResult<()> {
        for name in FILE_NAMES {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(directory.join(name))?;
            if file.metadata()?.len() > 0 {
                return Err(StoreError::Damaged(format!(
                    "{name} has writes, but the data file is missing or empty; restore a backup"
                )));
            }
        }
        Ok(File::open(directory)?.sync_all()?)
    }

    /// Gives `replay` each write that the tree may lack, in order.
    pub fn recover(directory: &Path, mark: Mark, replay: impl FnMut(Space, Run)) -> StoreResult<Self> {
        let open = |name: &str| {
            let opened = OpenOptions::new().read(true).write(true).open(directory.join(name));
            let mut file =
                opened.map_err(|error| StoreError::Damaged(format!("cannot open {name}: {error}")))?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            StoreResult::Ok((LogFile { file, length: bytes.len() as u64 }, bytes))
        };
        let ((first, first_bytes), (second, second_bytes)) = (open(FILE_NAMES[0])?, open(FILE_NAMES[1])?);
        let (files, Mark { salt, applied_sequence, begun_sequence, .. }) = ([first, second], mark);
        let mut log = Self {
            files,
            current: 0,
            end: 0,
            salt,
            last_sequence: applied_sequence,
            frame: Vec::new(),
            following_bytes: 0,
        };

        let Frames { whole, highest_sequence, .. } =
            Frames::find([&first_bytes, &second_bytes], salt, applied_sequence);
        let mut decoder = Decoder { replay, unfinished: None };
        while let Some((_, _, frame)) = whole.get(&(log.last_sequence + 1)) {
            decoder.decode(log.last_sequence + 1, frame)?;
            log.last_sequence += 1;
        }
        // A frame is begun only when the one before is on disk, so that one was acknowledged.
        if highest_sequence > log.last_sequence + 1 || begun_sequence > log.last_sequence {
            let lost = log.last_sequence + 1;
            let message = format!(
                "commit {lost} was acknowledged, but is in neither the log nor the tree; restore a backup, or run `telha salvage`"
            );
            return Err(StoreError::Damaged(message));
        }
        if let Some(&(file, start, frame)) = whole.get(&log.last_sequence) {
            // It may be only in the system's cache, even marked clean there after a failed flush.
            log.files[file].file.write_all_at(frame, start as u64)?;
            log.files[file].file.sync_data()?;
            (log.current, log.end) = (file, (start + frame.len()) as u64);
        }
        Ok(log)
    }

    /// The salt of the first sound header that a file starts with.
    pub fn salt(directory: &Path) -> Option<[u8; 8]> {
        FILE_NAMES.into_iter().find_map(|name| {
            let mut header = [0; HEADER_BYTES];
            File::open(directory.join(name)).ok()?.read_exact(&mut header).ok()?;
            Header::decode(&header).and(header.first_chunk().copied())
        })
    }

    /// Gives `replay` each readable write that the tree may lack, in order, and changes nothing.
    pub fn salvage(directory: &Path, mark: Option<Mark>, replay: impl FnMut(Space, Run)) -> Readable {
        let files = FILE_NAMES.map(|name| std::fs::read(directory.join(name)).ok());
        let Some(salt) = mark.map(|mark| mark.salt).or_else(|| Self::salt(directory)) else {
            return Readable::Some;
        };
        let Mark { applied_sequence, begun_sequence, .. } = mark.unwrap_or_default();
        let Frames { mut whole, highest_sequence, last_begun_sequence } = Frames::find(
            files.each_ref().map(|bytes| bytes.as_deref().unwrap_or_default()),
            salt,
            applied_sequence,
        );
        let torn = u64::from(highest_sequence > applied_sequence && !whole.contains_key(&highest_sequence));
        let last = (highest_sequence - torn).max(begun_sequence);
        // A frame before a lost one could undo what the tree has of the lost one.
        let may_be_in_tree = if mark.is_some() { begun_sequence } else { last };
        let lost =
            (applied_sequence + 1..=may_be_in_tree).rev().find(|sequence| !whole.contains_key(sequence));
        let whole = whole.split_off(&lost.unwrap_or(0));
        let mut decoder = Decoder { replay, unfinished: None };
        let decoded =
            whole.iter().filter(|(sequence, (_, _, frame))| decoder.decode(**sequence, frame).is_ok());
        let first = if mark.is_some() { applied_sequence } else { lost.unwrap_or(0) };
        // In layout 1, compacting left the files empty.
        let keeps_header = last > 0 && mark.is_none_or(|mark| mark.layout_version != 1);
        if decoded.count() as u64 != last - first || files.iter().any(Option::is_none) {
            Readable::Some
        } else if last_begun_sequence > last || (keeps_header && Self::salt(directory).is_none()) {
            Readable::AllButTheEnd
        } else {
            Readable::All
        }
    }

    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    /// Adds to the next frame a range of a group's encoded changes. If that is not all of them, the rest must
    /// follow in the next frames, and no other group may be in pieces meanwhile.
    pub fn add(&mut self, space: Space, runs: &Runs, range: Range<usize>) {
        let [start, length, total] =
            [range.start, range.len(), runs.encoded_bytes()].map(|bytes| bytes as u32);
        let numbers: &[u32] =
            if length == total { &[space.0, length] } else { &[space.0, PIECE_MARKER, start, total, length] };
        if start == 0 {
            self.following_bytes += (total - length) as usize;
        }
        self.frame.resize(self.frame.len().max(HEADER_BYTES), 0);
        self.frame.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        let mut run_start = 0;
        for changes in runs.encoded() {
            let within = |offset: usize| offset.saturating_sub(run_start).min(changes.len());
            self.frame.extend_from_slice(&changes[within(range.start)..within(range.end)]);
            run_start += changes.len();
        }
    }

    /// Puts what was added on disk, as one frame.
    pub fn append(&mut self) -> Result<(), AppendError> {
        let appended = self.write_frame();
        self.frame.clear();
        self.frame.shrink_to(KEPT_BUFFER_BYTES);
        self.following_bytes = 0;
        appended
    }

    fn write_frame(&mut self) -> Result<(), AppendError> {
        let (header, payload) = self.frame.split_at_mut(HEADER_BYTES);
        let (payload_bytes, checksum) = (payload.len() as u64, crc32fast::hash(payload));
        Header { sequence: self.last_sequence + 1, payload_bytes, checksum }.encode(self.salt, header);

        let LogFile { file, length } = &mut self.files[self.current];
        let frame_end = self.end + self.frame.len() as u64;
        if frame_end > *length && self.frame.len() < GROWTH_BYTES / 4 {
            self.frame.resize(GROWTH_BYTES, 0);
        }
        // A group that cannot fit must fail now, and not after its pieces have taken the last of the disk.
        let group_end = frame_end + self.following_bytes as u64;
        let reserved = if self.following_bytes > 0 { reserve(file, *length..group_end) } else { Ok(()) };
        if let Err(error) = reserved.and_then(|()| Ok(file.write_all_at(&self.frame, self.end)?)) {
            // The frame itself may be whole, so its removal has to reach the disk.
            file.set_len(self.end).and_then(|()| file.sync_data()).map_err(AppendError::Broken)?;
            *length = self.end;
            return Err(AppendError::NotWritten(error));
        }
        *length = (self.end + self.frame.len() as u64).max(group_end).max(*length);
        file.sync_data().map_err(AppendError::Broken)?;
        (self.end, self.last_sequence) = (frame_end, self.last_sequence + 1);
        Ok(())
    }

    /// Moves to the other file. The tree must hold all of that file's frames.
    pub fn switch(&mut self) {
        (self.current, self.end) = (1 - self.current, 0);
    }

    /// Counts a change that went straight into the tree as a frame. The tree must hold every frame.
    pub fn skip(&mut self) {
        self.last_sequence += 1;
    }

    /// Gives back the space that a burst took. The tree must hold every frame.
    pub fn trim(&mut self) -> StoreResult<()> {
        self.rest(IDLE_FILE_BYTES)
    }

    /// Leaves nothing of what was written. The tree must hold every frame.
    pub fn erase(&mut self) -> StoreResult<()> {
        self.current = 0;
        self.rest(HEADER_BYTES as u64)?;
        self.files[1].file.set_len(0)?;
        Ok(self.files.iter().try_for_each(|file| file.file.sync_all())?)
    }

    fn rest(&mut self, kept_bytes: u64) -> StoreResult<()> {
        self.end = 0;
        let mut header = [0; HEADER_BYTES];
        Header { sequence: self.last_sequence + 1, payload_bytes: AT_REST, checksum: 0 }
            .encode(self.salt, &mut header);
        let LogFile { file, length } = &mut self.files[self.current];
        // No write depends on it, so it is not flushed, and a full disk may refuse it.
        if file.write_all_at(&header, 0).is_ok() {
            *length = (*length).max(HEADER_BYTES as u64);
        }
        for LogFile { file, length } in self.files.iter_mut().filter(|file| file.length > kept_bytes) {
            file.set_len(kept_bytes)?;
            *length = kept_bytes;
        }
        Ok(())
    }
}

/// Fails only if the disk is full. A file system that cannot reserve space says so when it is written.
fn reserve(file: &File, range: Range<u64>) -> StoreResult<()> {
    if range.is_empty() {
        return Ok(());
    }
    let reserved = fallocate(file, FallocateFlags::empty(), range.start, range.end - range.start);
    match reserved.map_err(|error| io::Error::from(error).into()) {
        Err(StoreError::DiskFull) => Err(StoreError::DiskFull),
        _ => Ok(()),
    }
}

/// The frames that the two files hold after a given one.
struct Frames<'a> {
    /// By their numbers, each with its file and its place there.
    whole: BTreeMap<u64, (usize, usize, &'a [u8])>,
    /// Of any header, whether or not its frame is whole.
    highest_sequence: u64,
    /// Likewise, but for the header of a log at rest.
    last_begun_sequence: u64,
}

impl<'a> Frames<'a> {
    fn find(files: [&'a [u8]; 2], salt: [u8; 8], after_sequence: u64) -> Self {
        let (mut whole, mut highest_sequence, mut last_begun_sequence) = (BTreeMap::new(), after_sequence, 0);
        for (file, bytes) in files.into_iter().enumerate() {
            for start in memchr::memmem::find_iter(bytes, &salt) {
                let header =
                    Header::decode(&bytes[start..]).filter(|header| header.sequence > after_sequence);
                let Some(header) = header else { continue };
                highest_sequence = highest_sequence.max(header.sequence);
                if header.payload_bytes != AT_REST {
                    last_begun_sequence = last_begun_sequence.max(header.sequence);
                }
                whole.extend(
                    header.whole_frame(&bytes[start..]).map(|frame| (header.sequence, (file, start, frame))),
                );
            }
        }
        Self { whole, highest_sequence, last_begun_sequence }
    }
}

struct Header {
    sequence: u64,
    payload_bytes: u64,
    checksum: u32,
}

impl Header {
    /// The salt is random and never leaves the store, so no stored value can pass for a header.
    fn encode(&self, salt: [u8; 8], out: &mut [u8]) {
        out[..8].copy_from_slice(&salt);
        out[8..16].copy_from_slice(&self.sequence.to_le_bytes());
        out[16..24].copy_from_slice(&self.payload_bytes.to_le_bytes());
        out[24..28].copy_from_slice(&self.checksum.to_le_bytes());
        let (checked, checksum) = out.split_at_mut(CHECKED_HEADER_BYTES);
        checksum.copy_from_slice(&crc32fast::hash(checked).to_le_bytes());
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (checked, checksum) = bytes.get(..HEADER_BYTES)?.split_at(CHECKED_HEADER_BYTES);
        let (&[_salt, sequence, payload_bytes], payload_checksum) = checked.as_chunks() else { return None };
        (checksum == crc32fast::hash(checked).to_le_bytes()).then_some(Self {
            sequence: u64::from_le_bytes(sequence),
            payload_bytes: u64::from_le_bytes(payload_bytes),
            checksum: u32::from_le_bytes(payload_checksum.try_into().ok()?),
        })
    }

    /// The frame that `bytes` start with, unless it is torn.
    fn whole_frame<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let frame = bytes.get(..HEADER_BYTES.checked_add(self.payload_bytes.try_into().ok()?)?)?;
        (crc32fast::hash(&frame[HEADER_BYTES..]) == self.checksum).then_some(frame)
    }
}

/// Turns frames back into groups of writes, joining those that were logged in pieces.
struct Decoder<R> {
    replay: R,
    /// The pieces so far, with the number of the frame that has the next.
    unfinished: Option<(u64, Vec<u8>)>,
}

impl<R: FnMut(Space, Run)> Decoder<R> {
    fn decode(&mut self, sequence: u64, frame: &[u8]) -> StoreResult<()> {
        let mut payload = &frame[HEADER_BYTES..];
        while !payload.is_empty() {
            let malformed = || StoreError::Damaged("a write in the log is malformed".into());
            self.take_group(sequence, &mut payload).ok_or_else(malformed)?;
        }
        Ok(())
    }

    /// A whole group is `space | length | changes`, and a piece is `space | marker | start | total | length | bytes`.
    fn take_group(&mut self, sequence: u64, payload: &mut &[u8]) -> Option<()> {
        let mut number = || payload.split_off(..4)?.try_into().ok().map(u32::from_le_bytes);
        let (space, length) = (Space(number()?), number()?);
        if length != PIECE_MARKER {
            return self.replay_group(space, payload.split_off(..length as usize)?.to_vec());
        }
        let [start, total, length] = [number()?, number()?, number()?].map(|bytes| bytes as usize);
        let piece = payload.split_off(..length).filter(|_| start + length <= total)?;
        let mut changes = match self.unfinished.take() {
            // A group that was left unfinished was never acknowledged.
            _ if start == 0 => Vec::new(),
            Some((next, changes)) if next == sequence && changes.len() == start => changes,
            // Salvage meets this when the frame before is lost.
            _ => return Some(()),
        };
        changes.extend_from_slice(piece);
        if changes.len() == total {
            return self.replay_group(space, changes);
        }
        self.unfinished = Some((sequence + 1, changes));
        Some(())
    }

    fn replay_group(&mut self, space: Space, changes: Vec<u8>) -> Option<()> {
        let are_keys_valid = change::all(&changes).all(|(_, (key, _))| (1..=KEY_BYTES).contains(&key.len()));
        are_keys_valid.then(|| (self.replay)(space, Run::sort(changes)))
    }
}
