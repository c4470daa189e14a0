//! Taking in a source's bytes, from an application or a connector.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};
use serde_json::Value;
use telha_contracts::v1::{IngestRequest, IngestResponse};

use super::unpacking::unpacked;
use crate::error::{Error, Result, quoted};
use crate::graph::{Attribution, Usage};
use crate::ingest::apply::dry_run::DryRun;
use crate::ingest::blob::WRITE_BYTES;
use crate::ingest::builtin::builtin_format;
use crate::ingest::memory::{Asked, Load};
use crate::ingest::release::Terms;
use crate::ingest::scratch_file::ScratchFile;
use crate::ingest::source::{Added, Reading, SourceName};
use crate::ingest::upload::{Packer, Upload};
use crate::ingest::{Ingestion, formats};
use crate::interrupt::Interrupt;
use crate::jobs::Claim;
use crate::limits;
use crate::tenants::{Call, ClientStream, Requests, TenantHandle};

/// Up to this much is quicker to handle on the spot than to send to another thread.
pub(super) const INLINE_BYTES: usize = 16 * 1024;
/// However slow an upload is, it shows this often that it is alive.
const UPLOAD_SIGN_OF_LIFE: Duration = Duration::from_secs(60);

impl ClientStream for IngestRequest {
    type Feature = Arc<Ingestion>;

    async fn serve(
        mut requests: Requests<'_, Self>,
        ingestion: &Arc<Ingestion>,
        call: Call<'_>,
    ) -> Result<IngestResponse> {
        let first = requests.try_next().await?.ok_or_else(empty_upload)?;
        let attribution = call.attribution(&first.actor, &first.reason)?;
        let IngestRequest { source_name, file_name, format, options_json, .. } = first;
        let asked = Asked { name: SourceName::new(source_name, "")?, file_name, format, options_json };
        let tenant = call.tenant().await?;
        let Load { name, reading, remembered, is_dry_run } = load(ingestion, call, &tenant, asked).await?;
        let remembered_json =
            (!remembered.is_empty()).then(|| Value::from(remembered).to_string().into_bytes());
        let reply =
            IngestResponse { remembered_json: remembered_json.unwrap_or_default(), ..Default::default() };
        let rest = requests.map(|request| {
            let mut request = request?;
            later_content(std::mem::take(&mut request.content), &request)
        });
        let pieces = checked_content(first.size_bytes, first.content, rest)?.boxed();
        let mut pieces = unpacked(&tenant, &reading.format, pieces).await?.fuse();
        if is_dry_run {
            let preview_json = dry_run(ingestion, call, name, reading, pieces).await?;
            return Ok(IngestResponse { preview_json, ..reply });
        }
        // A new tenant is registered only once there is something to store.
        let (mut opening, is_new) = (Vec::new(), call.tenant().await?.is_new());
        while is_new
            && opening.len() < WRITE_BYTES
            && let Some(piece) = pieces.try_next().await?
        {
            opening.extend(piece);
        }
        let (tenant, pieces) = (call.tenant_to_write().await?, stream::iter([Ok(opening)]).chain(pieces));
        let added = upload(ingestion, &tenant, name, reading, None, attribution, pieces).await?;
        Ok(IngestResponse {
            job_id: added.job.to_string(),
            source_id: added.source_id.text(),
            unchanged: added.unchanged,
            source_version: added.id.version,
            ..reply
        })
    }
}

/// Works out how an upload is to be read, and checks that, before any of it is stored.
pub(super) async fn load(
    ingestion: &Ingestion,
    call: Call<'_>,
    tenant: &TenantHandle,
    asked: Asked,
) -> Result<Load> {
    let load = tenant.read_small(|snapshot| asked.complete(snapshot)).await?;
    Terms::check(&load.reading.format, &load.reading.options_json, ingestion.clock.now_micros())?;
    let builtin = builtin_format(&call.runtime().settings, &load.reading.format);
    builtin.map(|format| formats::Options::parse(format, &load.reading.options_json)).transpose()?;
    Ok(load)
}

/// Keeps the upload in a temporary file, and so out of the store.
async fn dry_run(
    ingestion: &Arc<Ingestion>,
    call: Call<'_>,
    name: SourceName,
    reading: Reading,
    mut pieces: impl Stream<Item = Result<Vec<u8>>> + Unpin,
) -> Result<Vec<u8>> {
    let Some(format) = builtin_format(&call.runtime().settings, &reading.format) else {
        let message = format!(
            "a dry run queues no job, and the format {} needs one for its worker",
            quoted(&reading.format)
        );
        return Err(Error::input(message).guidance(
            "Load it, and see `telha sources diff`. `telha sources delete --version` takes it out again.",
        ));
    };
    let (tenant, scratch_directory) = (call.tenant().await?, call.runtime().scratch_directory());
    let (account, mut file) = (tenant.account().await?, ScratchFile::new(&scratch_directory)?);
    while let Some(piece) = pieces.try_next().await? {
        account.admit(&ingestion.hooks, Usage { records: 0, bytes: file.length + piece.len() as u64 })?;
        file = tenant.run(move |_| file.append(&piece).map(|_| file)).await?;
    }
    let (ingestion, space) = (ingestion.clone(), tenant.space());
    let preview = move |interrupt: &Interrupt| {
        let upload =
            DryRun { ingestion: &ingestion, space, interrupt, scratch_directory: &scratch_directory };
        upload.preview(&name, format, &reading, &file)
    };
    tenant.run(preview).await
}

pub(super) async fn upload(
    ingestion: &Arc<Ingestion>,
    tenant: &TenantHandle,
    name: SourceName,
    reading: Reading,
    claim: Option<Claim>,
    attribution: Attribution,
    pieces: impl Stream<Item = Result<Vec<u8>>>,
) -> Result<Added> {
    let mut pieces = pin!(pieces);
    let mut upload = Upload::new(ingestion.clone(), tenant.space());
    let mut packer = upload.packer(name);
    let (mut buffer, mut stored_at) = (Vec::new(), Instant::now());
    while let Some(piece) = pieces.try_next().await? {
        let mut piece = piece.as_slice();
        loop {
            let (taken, left) = piece.split_at(piece.len().min(WRITE_BYTES - buffer.len()));
            buffer.extend_from_slice(taken);
            piece = left;
            if buffer.len() < WRITE_BYTES && stored_at.elapsed() < UPLOAD_SIGN_OF_LIFE {
                break;
            }
            packer = pack(tenant, packer, std::mem::take(&mut buffer)).await?;
            upload.store(&mut packer).await?;
            stored_at = Instant::now();
        }
    }
    upload.finish(pack(tenant, packer, buffer).await?, reading, claim, attribution).await
}

async fn pack(tenant: &TenantHandle, packer: Packer, bytes: Vec<u8>) -> Result<Packer> {
    if packer.is_quick(&bytes) {
        return packer.pack(&bytes);
    }
    tenant.run(move |_| packer.pack(&bytes)).await
}

pub(super) fn empty_upload() -> Error {
    Error::input("the upload has no message")
}

/// The content of a message after the first, whose other fields are the `rest`.
pub(super) fn later_content(content: Vec<u8>, rest: &impl prost::Message) -> Result<Vec<u8>> {
    if rest.encoded_len() > 0 {
        return Err(Error::input("only an upload's first message may set more than content")
            .guidance("Send each source in a call of its own."));
    }
    Ok(content)
}

/// The pieces of an upload, which fail once they are too long, or end short of the size that was declared.
pub(super) fn checked_content(
    declared_bytes: Option<u64>,
    first: Vec<u8>,
    rest: impl Stream<Item = Result<Vec<u8>>>,
) -> Result<impl Stream<Item = Result<Vec<u8>>>> {
    let declared_bytes = declared_bytes.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    Error::check_limit("the size in bytes of the source", declared_bytes.unwrap_or(0), limits::SOURCE_BYTES)?;
    let mut size_bytes = 0;
    let mut check = move |piece: Option<Vec<u8>>| {
        size_bytes += piece.as_ref().map_or(0, Vec::len);
        Error::check_limit("the size in bytes of the source so far", size_bytes, limits::SOURCE_BYTES)?;
        let fault = match declared_bytes {
            Some(all) if size_bytes > all => format!("the upload goes on past its declared {all} bytes"),
            Some(all) if size_bytes < all && piece.is_none() => {
                format!("the upload ended after {size_bytes} of its declared {all} bytes")
            }
            _ => return Ok(piece),
        };
        Err(Error::input(fault).guidance("Nothing was stored. If the file was changing, upload it again."))
    };
    let pieces = stream::iter([Ok(first)]).chain(rest).map_ok(Some).chain(stream::iter([Ok(None)]));
    Ok(pieces.try_filter_map(move |piece| future::ready(check(piece))))
}
