//! Entity tags, and the preconditions that use them. Only `/v1/records/{id}` has a tag.
//!
//! A tag is `"<lastTxTime>/<digest of the record as sent>"`. `If-Match` asks whether anybody has written since, so
//! it compares the time, and becomes the write's `expected_tx_time`. `If-None-Match` asks whether the answer is the
//! same, so it compares the whole tag: as valid time passes, the answer can change with no write.

use http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::json;
use sha2::{Digest, Sha256};
use telha_contracts::Reason;
use telha_contracts::v1::{DeleteRecordRequest, GetHistoryRequest, QueryRequest, UpdateRecordRequest};

use super::body::{Response, reply};
use super::media::JSON;
use super::request::{IDEMPOTENCY_HEADER, RestCall};
use crate::engine::Part;
use crate::error::{Error, Result, quoted};
use crate::tenants::Unary;
use crate::time::{format_micros, parse_text};

const DIGEST_BYTES: usize = 12;

/// The value of `If-Match` or `If-None-Match`.
enum Wanted<'a> {
    Any,
    Tags(Vec<Tag<'a>>),
}

struct Tag<'a> {
    is_weak: bool,
    /// Without its quotes.
    text: &'a str,
}

impl<'a> Wanted<'a> {
    fn of(headers: &'a HeaderMap, name: HeaderName) -> Result<Option<Self>> {
        let malformed = || {
            Error::input(format!("{name} is neither * nor a list of tags"))
                .guidance("Send the ETag as it came, with its double quotes.")
        };
        let (lines, mut tags) = (Vec::from_iter(headers.get_all(&name)), Vec::new());
        match lines[..] {
            [] => return Ok(None),
            [line] if line == "*" => return Ok(Some(Self::Any)),
            _ => {}
        }
        for line in lines {
            let mut rest = line.to_str().map_err(|_| malformed())?;
            while let list = rest.trim_start_matches([',', ' ', '\t'])
                && !list.is_empty()
            {
                let quoted = list.strip_prefix("W/").unwrap_or(list).strip_prefix('"');
                let (text, after) = quoted.and_then(|quoted| quoted.split_once('"')).ok_or_else(malformed)?;
                tags.push(Tag { is_weak: list.starts_with("W/"), text });
                rest = after;
            }
        }
        if tags.is_empty() { Err(malformed()) } else { Ok(Some(Self::Tags(tags))) }
    }

    /// The latest of its times that is not after `last_tx_time`. A weak tag has none, as HTTP lays down.
    fn time_up_to(&self, last_tx_time: u64) -> Option<u64> {
        let Self::Tags(tags) = self else { return Some(last_tx_time) };
        let time = |tag: &Tag<'_>| parse_text(tag.text.split('/').next()?).ok()?.try_into().ok();
        tags.iter().filter(|tag| !tag.is_weak).filter_map(time).filter(|time| *time <= last_tx_time).max()
    }
}

/// Refuses a precondition that would otherwise be passed over. Where there is no tag, a full answer is the right
/// one to `If-None-Match` and `If-Modified-Since`.
pub fn refuse_unheeded(Parts { method, headers, .. }: &Parts, is_tagged: bool) -> Result<()> {
    let has_match = headers.contains_key(IF_MATCH);
    let name = if has_match && !is_tagged {
        IF_MATCH
    } else if !has_match && headers.contains_key(IF_UNMODIFIED_SINCE) {
        // A date has only whole seconds, and two writes can share one.
        IF_UNMODIFIED_SINCE
    } else if headers.get(IF_NONE_MATCH).is_some_and(|tags| !method.is_safe() || !is_tagged && tags == "*") {
        IF_NONE_MATCH
    } else {
        return Ok(());
    };
    Err(Error::input(format!("this call cannot honour {name}")).guidance(
        "/v1/records/{id} takes If-Match, and on GET If-None-Match. In a batch, use expectedTxTime.",
    ))
}

/// Whether the error is that of an `If-Match` that does not hold.
pub fn has_failed(headers: &HeaderMap, error: &Error) -> bool {
    matches!(error.reason(), Reason::VersionConflict | Reason::HistoryLost) && headers.contains_key(IF_MATCH)
}

/// `record_json` is absent after a deletion.
pub fn tag(last_tx_time: u64, record_json: Option<&[u8]>) -> String {
    let digest = record_json.map(|json| format!("/{}", hex::encode(&Sha256::digest(json)[..DIGEST_BYTES])));
    format!("\"{}{}\"", time_text(last_tx_time), digest.unwrap_or_default())
}

pub fn tagged(mut response: Response, tag: String) -> Result<Response> {
    response.headers_mut().insert(ETAG, tag.try_into().map_err(Error::internal)?);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    Ok(response)
}

/// The answer to a read of one record.
pub fn read(headers: &HeaderMap, last_tx_time: u64, record_json: Vec<u8>) -> Result<Response> {
    if Wanted::of(headers, IF_MATCH)?
        .is_some_and(|wanted| wanted.time_up_to(last_tx_time) != Some(last_tx_time))
    {
        return Err(stale(last_tx_time));
    }
    let tag = tag(last_tx_time, Some(&record_json));
    let is_known = Wanted::of(headers, IF_NONE_MATCH)?.is_some_and(|wanted| match wanted {
        Wanted::Any => true,
        Wanted::Tags(tags) => tags.iter().any(|known| known.text == tag.trim_matches('"')),
    });
    if !is_known {
        return tagged(reply(JSON, record_json), tag);
    }
    let mut response = reply(JSON, "");
    *response.status_mut() = StatusCode::NOT_MODIFIED;
    response.headers_mut().remove(CONTENT_TYPE);
    tagged(response, tag)
}

/// A write to the id in the path.
pub trait Guarded: Unary<Feature: Part> + Clone {
    fn expected_tx_time(&mut self) -> &mut Option<u64>;
}

impl Guarded for UpdateRecordRequest {
    fn expected_tx_time(&mut self) -> &mut Option<u64> {
        &mut self.expected_tx_time
    }
}

impl Guarded for DeleteRecordRequest {
    fn expected_tx_time(&mut self) -> &mut Option<u64> {
        &mut self.expected_tx_time
    }
}

/// Makes the write if `If-Match` holds at its commit.
pub async fn write<R: Guarded>(call: RestCall<'_>, mut request: R) -> Result<R::Response> {
    let Some(wanted) = Wanted::of(&call.parts.headers, IF_MATCH)? else {
        return call.serve(request).await;
    };
    let (id, stated, is_any) =
        (call.path_value()?, *request.expected_tx_time(), matches!(wanted, Wanted::Any));
    // A repeat would expect another time, and so be another request.
    if is_any && call.parts.headers.contains_key(IDEMPOTENCY_HEADER) {
        return Err(
            Error::input("If-Match: * cannot go with an Idempotency-Key").guidance("Send the ETag instead.")
        );
    }
    loop {
        let (last_tx_time, kind) = last_write(call, &id).await?;
        if is_any && !is_visible(call, &id, kind).await? {
            let message = format!("If-Match is *, and {} is not visible now", quoted(&id));
            return Err(Error::new(Reason::VersionConflict, message));
        }
        // An earlier time is left for the commit to refuse, since this may be the repeat of a write that was made.
        let expected = wanted.time_up_to(last_tx_time).ok_or_else(|| stale(last_tx_time))?;
        if !is_any && stated.is_some_and(|stated| stated != expected) {
            return Err(Error::input("If-Match and expectedTxTime differ").guidance("Send one of them."));
        }
        let expected = expected.min(stated.unwrap_or(u64::MAX));
        *request.expected_tx_time() = Some(expected);
        match call.serve(request.clone()).await {
            // Somebody wrote in between, which `*` allows.
            Err(error) if is_any && expected == last_tx_time && error.reason() == Reason::VersionConflict => {
            }
            outcome => return outcome,
        }
    }
}

/// Its time, and what a query calls the id's kind.
async fn last_write(call: RestCall<'_>, id: &str) -> Result<(u64, &'static str)> {
    let request = GetHistoryRequest { id: id.into(), limit: 1, ..Default::default() };
    let history = call.serve(request).await?;
    let of_record = history.versions.first().map(|version| (version.last_tx_time, "records"));
    let of_link =
        history.relationship_versions.first().map(|version| (version.last_tx_time, "relationships"));
    of_record.or(of_link).ok_or_else(|| Error::internal("an id has an empty history"))
}

async fn is_visible(call: RestCall<'_>, id: &str, kind: &str) -> Result<bool> {
    let query_json = json!({"of": kind, "ids": [id]}).to_string().into();
    let found = call.serve(QueryRequest { query_json }).await?;
    Ok(!found.records.is_empty() || !found.relationships.is_empty())
}

#[cold]
fn stale(last_tx_time: u64) -> Error {
    let message =
        format!("no strong tag in If-Match is that of the last write, at {}", time_text(last_tx_time));
    Error::new(Reason::VersionConflict, message).guidance("Read it again, and retry with its ETag.")
}

fn time_text(tx_time: u64) -> String {
    format_micros(tx_time.cast_signed())
}
