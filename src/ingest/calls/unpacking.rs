//! Unpacks an upload that is compressed, as it arrives.

use std::io;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use crate::error::{Error, Result};
use crate::ingest::formats::{MAGIC_BYTES, Unpacker, is_known_format};
use crate::limits;
use crate::tenants::TenantHandle;

const STEP_BYTES: usize = 1 << 20;

type Pieces<'a> = BoxStream<'a, Result<Vec<u8>>>;

/// The upload's pieces, unpacked if need be. A format of the user's own is left alone, as it may well be a packed one.
pub(super) async fn unpacked<'a>(
    tenant: &'a TenantHandle,
    format: &str,
    pieces: Pieces<'a>,
) -> Result<Pieces<'a>> {
    if !is_known_format(format) {
        return Ok(pieces);
    }
    let (mut rest, mut opening) = (pieces.fuse(), Vec::new());
    while opening.len() < MAGIC_BYTES
        && let Some(piece) = rest.try_next().await?
    {
        opening.extend(piece);
    }
    let unpacker = Unpacker::for_opening(&opening).map_err(Error::internal)?;
    let pieces = stream::iter([Ok(opening)]).chain(rest).boxed();
    if unpacker.is_none() {
        return Ok(pieces);
    }
    let step = move |(unpacker, mut pieces, size_bytes): (Option<Unpacker>, Pieces<'a>, usize)| async move {
        let Some(mut unpacker) = unpacker else { return Ok(None) };
        let mut has_ended = false;
        if unpacker.packed.is_empty() {
            let piece = pieces.try_next().await?;
            (has_ended, unpacker.packed) = (piece.is_none(), piece.unwrap_or_default().into());
        }
        let unpack = move |_: &_| match has_ended {
            true => Ok((unpacker.finish().map_err(damaged)?, None)),
            false => Ok((unpacker.unpack_some(STEP_BYTES).map_err(damaged)?, Some(unpacker))),
        };
        let (piece, unpacker) = tenant.run(unpack).await?;
        let size_bytes = size_bytes + piece.len();
        Error::check_limit(
            "the unpacked size in bytes of the source so far",
            size_bytes,
            limits::SOURCE_BYTES,
        )?;
        Ok(Some((piece, (unpacker, pieces, size_bytes))))
    };
    Ok(stream::try_unfold((unpacker, pieces, 0), step).boxed())
}

fn damaged(error: io::Error) -> Error {
    Error::input(format!("the file is compressed, and cannot be unpacked: {error}"))
        .guidance("Nothing was stored. It may be cut off or corrupt; `gzip -t` or `zstd -t` would tell.")
}
