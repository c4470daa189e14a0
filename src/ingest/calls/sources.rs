//! Listing, reading and deleting sources.

use foldhash::HashMap;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use telha_contracts::Reason;
use telha_contracts::v1::{self, *};

use crate::error::{Error, Result, quoted};
use crate::graph::codec::{Decoder, Key, unpack};
use crate::graph::{State, tag};
use crate::ingest::blob::Bytes;
use crate::ingest::release::Releases;
use crate::ingest::source::{Inference, Source, SourceName, Version, releases};
use crate::limits;
use crate::paging::Page;
use crate::store::{Scan, Snapshot};
use crate::tenants::{Call, Replies, ServerStream, TenantHandle, Unary};
use crate::time;

const DOWNLOAD_PIECE_BYTES: u64 = 512 * 1024;
const VERSIONS_PER_SOURCE: usize = 100;
/// Versions with long options are listed fewer at a time, so that a source fits in a page.
const OPTIONS_PER_SOURCE_BYTES: usize = 1 << 20;

impl Unary for ListSourcesRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListSourcesResponse> {
        let tenant = call.tenant().await?;
        let (mut page, after) = Page::begin::<Self>(tenant.space(), self.limit, self.cursor.as_deref())?;
        let list = tenant.read_large(move |snapshot, interrupt| {
            // A repair of the clock may be moving the versions' times.
            State::peek(snapshot)?.check_not_being_repaired()?;
            let has_id = !self.source_id.is_empty();
            let mut scan = match self.name.as_str() {
                _ if has_id => Scan::prefix(Source::with_id(snapshot, &self.source_id)?.name.key()).limit(1),
                "" => Scan::prefix(Key::new(tag::SOURCE_NAME)),
                name => Scan::prefix(stored_spelling(snapshot, SourceName::new(name.to_owned(), "")?)?.key()),
            };
            // A number and not a name, which may be long or private.
            if let Some(number) = after {
                let gone =
                    || Error::new(Reason::CursorInvalid, "the source that the cursor stands at is gone");
                scan = scan.after(&Source::find(snapshot, number)?.ok_or_else(gone)?.name.key());
            }
            let is_chosen = has_id || !self.name.is_empty();
            let with_deleted = self.include_deleted || is_chosen;
            for entry in snapshot.scan(scan) {
                interrupt.check()?;
                let source = Source::get(snapshot, Decoder(&entry?.1).u64()?)?;
                let message = source_message(snapshot, &source, self.before_version, is_chosen)?;
                let is_gone = message.deleted && message.live_version == message.latest_version;
                if !page.offer((with_deleted || !is_gone).then_some(message), source.number)? {
                    break;
                }
            }
            Ok(ListSourcesResponse { sources: page.items, next_cursor: page.next_cursor })
        });
        list.await
    }
}

impl Unary for GetSourceTextRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<GetSourceTextResponse> {
        let tenant = call.tenant().await?;
        let read = tenant.read_large(move |snapshot, _| {
            let version = chosen_version(snapshot, &self.source_id, self.source_version)?;
            let unpublished = || {
                Error::new(Reason::NotFound, format!("version {} has not been published", version.id.version))
            };
            let text = version.published.as_ref().ok_or_else(unpublished)?.text;
            let (start, end) = (self.start, if self.end == 0 { text.length } else { self.end });
            if start > end || end > text.length {
                return Err(Error::input(format!(
                    "bytes {start} to {end} are not a span of a text of {}",
                    text.length
                )));
            }
            let mut window = text.window();
            for offset in [end, start] {
                if !window.is_boundary(snapshot, offset)? {
                    return Err(Error::input(format!("byte {offset} lies inside a character")));
                }
            }
            let part = window.text(snapshot, start, end, limits::PAGE_BYTES)?;
            let next_start = Some(start + part.len() as u64).filter(|next| *next < end);
            Ok(GetSourceTextResponse { text: part, next_start, text_bytes: text.length })
        });
        read.await
    }
}

impl ServerStream for GetSourceContentRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<GetSourceContentResponse>> {
        let tenant = call.tenant().await?;
        let find = move |snapshot: &dyn Snapshot| {
            Ok(chosen_version(snapshot, &self.source_id, self.source_version)?.file()?.content)
        };
        let content = tenant.read_small(find).await?;
        Ok(download(tenant, content, 0).map_ok(|content| GetSourceContentResponse { content }).boxed())
    }
}

/// Reads each piece only when the one before has been taken.
pub(super) fn download(
    tenant: TenantHandle,
    content: Bytes,
    start: u64,
) -> impl Stream<Item = Result<Vec<u8>>> {
    stream::iter((start..content.length).step_by(DOWNLOAD_PIECE_BYTES as usize)).then(move |start| {
        let (tenant, end) = (tenant.clone(), start + DOWNLOAD_PIECE_BYTES);
        async move { tenant.read_large(move |snapshot, _| content.window().read(snapshot, start, end)).await }
    })
}

impl Unary for DeleteSourceRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<DeleteSourceResponse> {
        let attribution = call.attribution(&self.actor, &self.reason)?;
        let (tenant, Self { source_id, confirm, version, .. }) = (call.tenant().await?, self);
        let find = move |snapshot: &dyn Snapshot| {
            let source = Source::with_id(snapshot, &source_id)?;
            if version > 0 && !confirm {
                Version::get(snapshot, source.version_id(version))?;
                releases(snapshot, source.number)?.get_standing(version)?;
            }
            Ok(source)
        };
        let source = tenant.read_small(find).await?;
        if !confirm {
            let name = quoted(&source.name.name);
            return Err(Error::unconfirmed(match version {
                0 => format!("this would withdraw every record and relationship of {name}"),
                _ => format!("this would remove version {version} of {name}, at every valid and source time"),
            }));
        }
        let write = tenant.enqueue(move |transaction, jobs| {
            jobs.check_clock(transaction)?;
            let mut source = Source::get(transaction, source.number)?;
            let added = match version {
                0 => source.add_deletion(transaction, jobs),
                _ => source.add_removal(transaction, jobs, version),
            }?;
            jobs.attribute(transaction, added.job, &attribution).map(|()| added)
        });
        Ok(DeleteSourceResponse { job_id: write.await?.job.to_string() })
    }
}

/// Version 0 stands for the live one, or for the latest while none is.
fn chosen_version(snapshot: &dyn Snapshot, source_id: &str, version: u64) -> Result<Version> {
    let source = Source::with_id(snapshot, source_id)?;
    let version = [version, source.live_version]
        .into_iter()
        .find(|version| *version > 0)
        .unwrap_or(source.latest_version);
    Version::get(snapshot, source.version_id(version))
}

/// The first spelling of a name under which the application or any connector has a source.
fn stored_spelling(snapshot: &dyn Snapshot, name: SourceName) -> Result<SourceName> {
    for spelling in name.spellings() {
        if snapshot.scan(Scan::prefix(spelling.key()).limit(1)).next().transpose()?.is_some() {
            return Ok(spelling);
        }
    }
    Ok(name)
}

fn source_message(
    snapshot: &dyn Snapshot,
    source: &Source,
    before: u64,
    in_full: bool,
) -> Result<v1::Source> {
    let before = source.version_id(if before == 0 { u64::MAX } else { before });
    let releases = if in_full { releases(snapshot, source.number)? } else { Releases::default() };
    let ended = releases.all.iter().filter_map(|one| Some((one.version, one.ended?.1)));
    let ended_by = HashMap::from_iter(ended.chain(releases.reverted));
    let (mut versions, mut options_bytes) = (Vec::new(), 0);
    for entry in snapshot.scan(Version::before(before, VERSIONS_PER_SOURCE)) {
        let stored = unpack(&entry?.1)?;
        let inferred_json = if in_full { Inference::json(snapshot, &stored)? } else { Vec::new() };
        let mut version = SourceVersion { inferred_json, ..version_message(stored) };
        version.options_json.retain(|_| in_full);
        version.ended_by = ended_by.get(&version.version).copied().unwrap_or(0);
        options_bytes += version.options_json.len() + version.inferred_json.len();
        versions.push(version);
        if options_bytes > OPTIONS_PER_SOURCE_BYTES {
            break;
        }
    }
    let deleted = match versions.iter().find(|version| version.version == source.live_version) {
        Some(live) => live.deleted || live.removes > 0 || live.restores.is_some(),
        None => {
            source.live_version > 0
                && Version::get(snapshot, source.version_id(source.live_version))?.file.is_none()
        }
    };
    Ok(v1::Source {
        id: source.id.text(),
        name: source.name.name.clone(),
        connector: source.name.connector.clone(),
        latest_version: source.latest_version,
        live_version: source.live_version,
        deleted,
        versions,
    })
}

fn version_message(version: Version) -> SourceVersion {
    let deleted = version.is_deletion();
    let Version { id, job, file, published, created_apart_micros, removes, restores, .. } = version;
    let date = file.as_ref().and_then(|file| file.reading.terms().date).map(|date| time::to_wire(date.0));
    SourceVersion {
        version: id.version,
        size_bytes: file.as_ref().map_or(0, |file| file.content.length),
        sha256: file.as_ref().map(|file| hex::encode(file.sha256)).unwrap_or_default(),
        job_id: job.to_string(),
        created_time: job.created_micros(created_apart_micros).cast_unsigned(),
        tx_time: published.as_ref().map(|published| published.tx_time.0.cast_unsigned()),
        deleted,
        text_bytes: published.as_ref().map_or(0, |published| published.text.length),
        changes: published.as_ref().map_or(0, |published| published.changes),
        set_aside: published.map_or(0, |published| published.set_aside),
        options_json: file.as_ref().map(|file| file.reading.options_json.clone()).unwrap_or_default(),
        release_time: date.map(|(since_epoch, _)| since_epoch),
        release_time_before_epoch: date.map_or(0, |(_, before_epoch)| before_epoch),
        inferred_json: Vec::new(),
        ended_by: 0,
        removes: removes.unwrap_or(0),
        restores,
        format: file.map(|file| file.reading.format).unwrap_or_default(),
    }
}
