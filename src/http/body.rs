//! The bodies of requests and replies.

use std::convert::Infallible;
use std::future::poll_fn;

use bytes::Bytes;
use futures_util::{Stream, stream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use http_body::Body as _;
use http_body_util::combinators::BoxBody;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use telha_contracts::Reason;

use super::media::{Media, OPENING_BYTES};
use crate::error::{Error, Result};
use crate::ingest::blob::WRITE_BYTES;
use crate::ingest::formats::Unpacker;
use crate::limits;
use crate::net::exchange::{Exchange, Inflow, Outflow, Wait};

/// About this much is unpacked before the thread's other connections get a turn.
const UNPACKED_PIECE_BYTES: usize = 64 * 1024;

/// Ours, or MCP's.
type Content = Either<Full<Bytes>, BoxBody<Bytes, Infallible>>;
pub type Response = http::Response<Content>;

pub fn reply(media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// HEAD gets the headers that GET would.
pub fn send(mut response: Response, method: &Method, exchange: Exchange) -> http::Response<Outflow<Content>> {
    if method == Method::HEAD && response.status() != StatusCode::NOT_MODIFIED {
        let size = std::mem::replace(response.body_mut(), Either::Left(Full::default())).size_hint().exact();
        response.headers_mut().extend(size.map(|size| (CONTENT_LENGTH, size.into())));
    }
    // A reply with no body holds nothing while it goes unread.
    if exchange.admit_anonymous().is_err() {
        response = Response::new(Either::Left(Full::default()));
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    response.map(|content| exchange.send(content))
}

/// A request's body, unpacked.
pub struct Body {
    pub media: Media,
    inflow: Inflow,
    gzip: Option<Box<Unpacker>>,
    is_upload: bool,
    /// Limits apply before unpacking and after.
    received_bytes: usize,
    given_bytes: usize,
}

impl Body {
    pub fn new(frames: Incoming, head: &Parts, is_upload: bool, exchange: &Exchange) -> Result<Self> {
        let wait = if is_upload { Wait::ForEachPiece } else { Wait::Deadline };
        let inflow = exchange.receive(frames, head.version, wait);
        let mut body = Self {
            media: Media::default(),
            inflow,
            gzip: None,
            is_upload,
            received_bytes: 0,
            given_bytes: 0,
        };
        // Some clients send the same headers with every request, body or none.
        if is_upload || !body.inflow.is_over() {
            body.media = Media::of(&head.headers)?;
        }
        body.gzip = body.media.is_gzipped.then(|| Box::new(Unpacker::gzip()));
        body.check_size().map(|()| body)
    }

    /// JSON, without the byte-order mark that an editor may have put in a file.
    pub async fn whole(mut self) -> Result<Bytes> {
        let bytes = self.at_least(usize::MAX).await?;
        self.media.check_json(&bytes)?;
        let mark =
            encoding_rs::Encoding::for_bom(&bytes).filter(|(encoding, _)| *encoding == encoding_rs::UTF_8);
        Ok(Bytes::from(bytes).slice(mark.map_or(0, |(_, length)| length)..))
    }

    /// The content of an upload. The stream fails, and does not end, if that is cut short.
    pub fn pieces(self) -> impl Stream<Item = Result<Vec<u8>>> {
        stream::try_unfold((self, true), move |(mut body, is_first)| async move {
            let piece = body.at_least(if is_first { OPENING_BYTES } else { 1 }).await?;
            if is_first {
                body.media.check_upload(&piece[..piece.len().min(OPENING_BYTES)])?;
            }
            Ok((!piece.is_empty()).then_some((piece, (body, false))))
        })
    }

    /// Fewer only at the end.
    async fn at_least(&mut self, wanted_bytes: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < wanted_bytes
            && let Some(piece) = self.piece().await?
        {
            self.given_bytes += piece.len();
            self.check_size()?;
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    async fn piece(&mut self) -> Result<Option<Bytes>> {
        let kept_bytes = if self.is_upload { self.given_bytes.min(WRITE_BYTES) } else { self.given_bytes };
        if let Some(gzip) = self.gzip.as_mut().filter(|gzip| !gzip.packed.is_empty()) {
            self.inflow.hold(kept_bytes)?;
            tokio::task::yield_now().await;
            return unpack_some(gzip);
        }
        let piece = poll_fn(|context| self.inflow.poll_piece(context, kept_bytes)).await?;
        self.received_bytes += piece.as_ref().map_or(0, Bytes::len);
        match (&mut self.gzip, piece) {
            (Some(gzip), Some(packed)) => {
                gzip.packed = packed;
                unpack_some(gzip)
            }
            // Only the checksum at its end shows that a gzip stream is whole.
            (gzip, piece) => match gzip.take() {
                Some(gzip) => Ok(Some(gzip.finish().map_err(not_gzip)?.into())),
                None => Ok(piece),
            },
        }
    }

    fn check_size(&self) -> Result<()> {
        let size = self.received_bytes.saturating_add(self.inflow.announced_bytes()).max(self.given_bytes);
        if self.is_upload {
            return Error::check_limit("the size in bytes of the source", size, limits::SOURCE_BYTES);
        }
        if size > limits::REQUEST_BYTES {
            let message =
                format!("the request has {size} bytes or more; the limit is {}", limits::REQUEST_BYTES);
            return Err(Error::new(Reason::MessageTooLarge, message));
        }
        Ok(())
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.inflow.discard_rest();
    }
}

fn unpack_some(gzip: &mut Unpacker) -> Result<Option<Bytes>> {
    Ok(Some(gzip.unpack_some(UNPACKED_PIECE_BYTES).map_err(not_gzip)?.into()))
}

#[cold]
fn not_gzip(error: std::io::Error) -> Error {
    Error::input(format!("the body is declared to be gzip, and is cut off or corrupt: {error}"))
        .guidance("Nothing was stored.")
}
