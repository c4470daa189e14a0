//! The bodies of requests and replies.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{Stream, stream};
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Version};
use http_body::Body as _;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use telha_contracts::Reason;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::limits;
use crate::net::upload_idle;

/// Ours, or MCP's.
pub type Response = http::Response<Either<Full<Bytes>, BoxBody<Bytes, Infallible>>>;

pub const JSON: &str = "application/json";

pub fn reply(media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub struct Body {
    frames: Incoming,
    version: Version,
}

impl Body {
    pub fn new(frames: Incoming, version: Version) -> Self {
        Self { frames, version }
    }

    /// The least that is still to come, which is all of it if the client has said.
    pub fn announced_bytes(&self) -> usize {
        self.frames.size_hint().lower().try_into().unwrap_or(usize::MAX)
    }

    /// Without the byte-order mark that an editor may have put in a file.
    pub async fn whole(mut self) -> Result<Bytes> {
        let mut bytes = Vec::new();
        loop {
            let size = bytes.len().saturating_add(self.announced_bytes());
            if size > limits::REQUEST_BYTES {
                let message =
                    format!("the request has {size} bytes or more; the limit is {}", limits::REQUEST_BYTES);
                return Err(Error::new(Reason::MessageTooLarge, message));
            }
            match self.piece().await? {
                Some(piece) => bytes.extend_from_slice(&piece),
                None => break,
            }
        }
        let mark_bytes = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        Ok(Bytes::from(bytes).slice(mark_bytes..))
    }

    /// Fails if the client falls silent or breaks off.
    pub fn pieces(self) -> impl Stream<Item = Result<Bytes>> {
        stream::try_unfold(self, async |mut body| {
            let piece = timeout(limits::UPLOAD_IDLE, body.piece()).await;
            Ok(piece.map_err(|_| upload_idle(limits::UPLOAD_IDLE))??.map(|piece| (piece, body)))
        })
    }

    async fn piece(&mut self) -> Result<Option<Bytes>> {
        match self.frames.frame().await {
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            // hyper takes some resets of an HTTP/2 stream for a good end.
            None if self.version != Version::HTTP_2 || self.frames.is_end_stream() => Ok(None),
            None | Some(Err(_)) => Err(Error::new(Reason::Cancelled, "the request's body broke off")),
        }
    }
}
