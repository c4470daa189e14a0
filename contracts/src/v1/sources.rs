//! Sources: named files, their versions, and the text that provenance points into.

use prost::Message;

use crate::Proto;

/// One message of an upload.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct IngestRequest {
    /// The same name again is the source's next version. `./a.csv` is `a.csv`. First message only.
    #[prost(string, tag = 1)]
    pub source_name: String,
    /// Up to 64 of `a-z0-9._-`, such as `csv`. The job's kind is `ingest:<format>`. Empty: the last version's if the
    /// file has the same extension, and else what its extension stands for. First message only.
    #[prost(string, tag = 2)]
    pub format: String,
    /// A JSON object, or nothing. It dates the release (`asOf`, `validFrom`, `validTo`, `validFor`, `sourceTime`,
    /// `partial`, `corrects`) and says how the format's worker reads it. Options that are left out are those of
    /// the last version, except for constant dates, `partial` and `corrects`; null drops one, and `"fresh": true`
    /// all. `"confirm": true` allows a release that looks like an accident, and `"dryRun": true` only reports what
    /// would change. A table's columns keep the last version's types unless `types` names them, and `rows` says where
    /// a JSON file has its rows. First message only.
    #[prost(bytes, tag = 3)]
    pub options_json: Vec<u8>,
    /// The next bytes of the source. Any message.
    #[prost(bytes, tag = 4)]
    pub content: Vec<u8>,
    /// The length of all of the content. An upload of any other length is refused. Set it whenever you know it:
    /// some clients end a cancelled stream as if it were whole. First message only.
    #[prost(uint64, optional, tag = 5)]
    pub size_bytes: Option<u64>,
    /// The file's own name, if the source has another. It then gives the default format and label. First message only.
    #[prost(string, tag = 6)]
    pub file_name: String,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place. First message only.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased. First message only.
    #[prost(string, tag = 31)]
    pub reason: String,
}

/// The upload is stored.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct IngestResponse {
    /// The job that ingests it. When `unchanged`, that of the existing version, which may be past keeping.
    #[prost(string, tag = 1)]
    pub job_id: String,
    /// A UUID, the same for every version.
    #[prost(string, tag = 2)]
    pub source_id: String,
    /// The bytes, format and options equal the latest version's, and that one is pending, or is live with no
    /// row set aside. Nothing was queued.
    #[prost(bool, tag = 3)]
    pub unchanged: bool,
    /// The version, counted from 1.
    #[prost(uint64, tag = 4)]
    pub source_version: u64,
    /// A JSON object of the options that were taken over from the last version. Empty if none were.
    #[prost(bytes, tag = 5)]
    pub remembered_json: Vec<u8>,
    /// Only after a dry run, which stores nothing and so has no job or version. A JSON object with the counts that
    /// a job's `stats_json` would hold, the first `differences`, and a `refusal` if the load would need `confirm`.
    #[prost(bytes, tag = 6)]
    pub preview_json: Vec<u8>,
}

/// A named file and its versions.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct Source {
    /// A UUID.
    #[prost(string, tag = 1)]
    pub id: String,
    /// Unique among the application's sources, or among one connector's.
    #[prost(string, tag = 2)]
    pub name: String,
    /// The connector that pushed it. Empty for the application's own.
    #[prost(string, tag = 3)]
    pub connector: String,
    /// The last version, whether or not it has been published.
    #[prost(uint64, tag = 4)]
    pub latest_version: u64,
    /// The release with the latest date, or the source's deletion. 0 before any is published.
    #[prost(uint64, tag = 5)]
    pub live_version: u64,
    /// The live version is a deletion.
    #[prost(bool, tag = 6)]
    pub deleted: bool,
    /// Newest first, and at most 100.
    #[prost(message, repeated, tag = 7)]
    pub versions: Vec<SourceVersion>,
}

/// One upload of a source, or its deletion.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct SourceVersion {
    /// Counted from 1.
    #[prost(uint64, tag = 1)]
    pub version: u64,
    /// Empty for a deletion.
    #[prost(string, tag = 2)]
    pub format: String,
    /// Of the bytes uploaded.
    #[prost(uint64, tag = 3)]
    pub size_bytes: u64,
    /// Of the bytes uploaded, in hex.
    #[prost(string, tag = 4)]
    pub sha256: String,
    /// The job that publishes it.
    #[prost(string, tag = 5)]
    pub job_id: String,
    /// When it was uploaded, in microseconds since 1970.
    #[prost(uint64, tag = 6)]
    pub created_time: u64,
    /// The transaction time from which it is visible. Absent if it has not been published.
    #[prost(uint64, optional, tag = 7)]
    pub tx_time: Option<u64>,
    /// It withdraws all that the source said.
    #[prost(bool, tag = 8)]
    pub deleted: bool,
    /// The length of its text, once published.
    #[prost(uint64, tag = 9)]
    pub text_bytes: u64,
    /// How many of its rows went to dead letters.
    #[prost(uint64, tag = 10)]
    pub set_aside: u64,
    /// How many records and relationships it added, changed or withdrew.
    #[prost(uint64, tag = 11)]
    pub changes: u64,
    /// The date that orders it among the source's releases, in microseconds since 1970. Absent if it was given
    /// none, and then its `tx_time` is its date.
    #[prost(uint64, optional, tag = 12)]
    pub release_time: Option<u64>,
    /// How far before 1970 `release_time` is.
    #[prost(uint64, tag = 13)]
    pub release_time_before_epoch: u64,
    /// The options that it is read with, remembered ones included. Only when a name or id is asked for.
    #[prost(bytes, tag = 14)]
    pub options_json: Vec<u8>,
    /// The later version that took it out of the history, by having the same date, or by deleting or reverting it. 0
    /// if none did. Only when a name or id is asked for.
    #[prost(uint64, tag = 15)]
    pub ended_by: u64,
    /// If it is the removal of one release, that release's version.
    #[prost(uint64, tag = 16)]
    pub removes: u64,
    /// What the server inferred of a table, and holds the next version to: `types`, `currencies`, decimal `marks` and
    /// date `orders` by column, and for JSON the path of the `rows`. A JSON object, or nothing. Only when a name or id is
    /// asked for.
    #[prost(bytes, tag = 17)]
    pub inferred_json: Vec<u8>,
    /// If it is a revert, the version that the source went back to, or 0 for before its first. The versions between
    /// the two no longer count.
    #[prost(uint64, optional, tag = 50)]
    pub restores: Option<u64>,
}

/// Which sources to list.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListSourcesRequest {
    /// Only those of this name.
    #[prost(string, tag = 1)]
    pub name: String,
    /// Only this one.
    #[prost(string, tag = 2)]
    pub source_id: String,
    /// Deleted ones too. They always are when a name or id is given.
    #[prost(bool, tag = 3)]
    pub include_deleted: bool,
    /// List only versions below this, to reach past the newest 100. 0: from the latest.
    #[prost(uint64, tag = 4)]
    pub before_version: u64,
    /// The most sources to return. 0 means 100.
    #[prost(uint32, tag = 5)]
    pub limit: u32,
    /// The `next_cursor` of the page before.
    #[prost(string, optional, tag = 6)]
    pub cursor: Option<String>,
}

/// A page of sources.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct ListSourcesResponse {
    /// In order of name.
    #[prost(message, repeated, tag = 1)]
    pub sources: Vec<Source>,
    /// Present when there may be more, even after a short page.
    #[prost(string, optional, tag = 2)]
    pub next_cursor: Option<String>,
}

/// A span of a source version's text, as a record's provenance gives it.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetSourceTextRequest {
    /// The source.
    #[prost(string, tag = 1)]
    pub source_id: String,
    /// The version. 0: the live one.
    #[prost(uint64, tag = 2)]
    pub source_version: u64,
    /// The first byte of the UTF-8 text.
    #[prost(uint64, tag = 3)]
    pub start: u64,
    /// The byte after the last. 0: to the end of the text.
    #[prost(uint64, tag = 4)]
    pub end: u64,
}

/// The text.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetSourceTextResponse {
    /// The span, or as much of it as fits in 3 MiB.
    #[prost(string, tag = 1)]
    pub text: String,
    /// Present when the span was cut: ask again from here.
    #[prost(uint64, optional, tag = 2)]
    pub next_start: Option<u64>,
    /// The length of the version's whole text.
    #[prost(uint64, tag = 3)]
    pub text_bytes: u64,
}

/// A source version whose original bytes are wanted.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetSourceContentRequest {
    /// The source.
    #[prost(string, tag = 1)]
    pub source_id: String,
    /// The version. 0: the live one, or the latest if none is.
    #[prost(uint64, tag = 2)]
    pub source_version: u64,
}

/// One piece of the bytes.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct GetSourceContentResponse {
    /// The next bytes, in order.
    #[prost(bytes, tag = 1)]
    pub content: Vec<u8>,
}

/// A source to withdraw.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeleteSourceRequest {
    /// Its id.
    #[prost(string, tag = 1)]
    pub source_id: String,
    /// Without it the call is FAILED_PRECONDITION and says what would go.
    #[prost(bool, tag = 2)]
    pub confirm: bool,
    /// Remove only this release, at every source time. 0: withdraw the whole source.
    #[prost(uint64, tag = 3)]
    pub version: u64,
    /// Who asks for this, in up to 255 bytes. A token's `sub` takes its place.
    #[prost(string, tag = 30)]
    pub actor: String,
    /// Why, in up to 2,000 bytes. The commit keeps it until something that it wrote is erased.
    #[prost(string, tag = 31)]
    pub reason: String,
}

/// The withdrawal is queued.
#[derive(Clone, PartialEq, Message, Proto)]
pub struct DeleteSourceResponse {
    /// The job that publishes it.
    #[prost(string, tag = 1)]
    pub job_id: String,
}
