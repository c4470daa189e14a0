//! What a request's headers say of its body: how it is packed, and what it is.
//!
//! Whatever would change the meaning of the bytes is honoured or refused, never passed over. The media type itself
//! says little, since `curl -d` calls everything a form.

use encoding_rs::{Encoding, UTF_8};
use http::header::{CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName};
use telha_contracts::Reason;

use crate::error::{Error, Result, quoted};
use crate::ingest::formats::Format;

pub const JSON: &str = "application/json";
/// How much of an upload is looked at before any is stored.
pub const OPENING_BYTES: usize = 1024;
const CONTENT_TRANSFER_ENCODING: HeaderName = HeaderName::from_static("content-transfer-encoding");
const GZIP_MAGIC: &[u8] = b"\x1F\x8B\x08";
const SEND_IT_BARE: &str = "Send the content itself as the body: `curl --data-binary @FILE`.";

#[derive(Clone, Copy, Default)]
pub struct Media {
    pub is_gzipped: bool,
    is_called_form: bool,
    is_called_text: bool,
    /// Unless it is UTF-8, or ASCII.
    charset: Option<&'static Encoding>,
    is_called_utf8: bool,
}

impl Media {
    pub fn of(headers: &HeaderMap) -> Result<Self> {
        if headers.contains_key(CONTENT_RANGE) {
            return Err(unsupported(
                "a body cannot be sent in parts, with Content-Range",
                "Send all of it at once.",
            ));
        }
        let mut media = Self { is_gzipped: is_gzipped(headers)?, ..Self::default() };
        let types = headers.get_all(CONTENT_TYPE).iter().filter(|value| *value != JSON);
        for text in types.map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()) {
            if text.starts_with("multipart/") {
                return Err(unsupported(
                    "a multipart body, such as `curl -F` sends, is not read",
                    SEND_IT_BARE,
                ));
            }
            media.is_called_form |= text.starts_with("application/x-www-form-urlencoded");
            media.is_called_text |= text.starts_with("text/");
            if text.contains("charset") {
                let charset = charset(&text)?;
                media.is_called_utf8 |= charset == Some(UTF_8);
                media.charset = charset.filter(|charset| *charset != UTF_8).or(media.charset);
            }
        }
        Ok(media)
    }

    pub fn check_json(self, body: &[u8]) -> Result<()> {
        // Libraries name a legacy charset by default, and around ASCII that is harmless.
        if let Some(charset) =
            self.charset.filter(|charset| !charset.is_ascii_compatible() || !body.is_ascii())
        {
            let message = format!("the body is declared to be {}, and JSON is UTF-8", charset.name());
            return Err(unsupported(message, "Send UTF-8, with `Content-Type: application/json`."));
        }
        if body.starts_with(GZIP_MAGIC) {
            return Err(unsupported(
                "the content is gzipped",
                "Pack it once, and send `Content-Encoding: gzip`.",
            ));
        }
        self.check_wrapping(body, "Send JSON: `curl -d '{…}'`.")
    }

    /// Checks the first [`OPENING_BYTES`] of an upload, or all of a shorter one.
    pub fn check_upload(self, opening: &[u8]) -> Result<()> {
        let guidance =
            format!("{SEND_IT_BARE} If this is the content, add `Content-Type: application/octet-stream`.");
        self.check_wrapping(opening, &guidance)
    }

    fn check_wrapping(self, body: &[u8], instead_of_form: &str) -> Result<()> {
        if self.is_called_form && is_form(body) {
            return Err(unsupported("a form-encoded body is not read", instead_of_form));
        }
        Ok(())
    }

    /// Makes a declared charset the `encoding` among an upload's options.
    pub fn apply_charset(self, format: &str, options_json: &mut Vec<u8>) -> Result<()> {
        if Format::named(format).is_some_and(|format| !format.has_encoding()) {
            return Ok(());
        }
        let is_utf8_text = self.is_called_utf8 && Format::named(format).is_some();
        let Some(charset) = self.charset.or(is_utf8_text.then_some(UTF_8)) else { return Ok(()) };
        let name = charset.name();
        if Format::named(format).is_none() {
            let message = format!("the format {} cannot be told that its text is {name}", quoted(format));
            return if self.is_called_text { Err(unsupported(message, "Send UTF-8.")) } else { Ok(()) };
        }
        let given = if options_json.is_empty() { b"{}" } else { options_json.trim_ascii() };
        // The engine says what is wrong with options that are no object.
        let Ok(serde_json::Value::Object(options)) = serde_json::from_slice(given) else { return Ok(()) };
        match options.get("encoding").map(|label| Encoding::for_label(label.as_str()?.as_bytes())) {
            // Libraries name UTF-8 by default.
            Some(stated) if stated == Some(charset) || charset == UTF_8 => {}
            Some(_) => {
                let message = format!("the body is declared to be {name}, and options.encoding differs");
                return Err(unsupported(message, "Leave one of them out."));
            }
            None => {
                // UTF-8 is found unaided, once the encoding that the source remembers is forgotten.
                let encoding = serde_json::json!((charset != UTF_8).then_some(name));
                let opening =
                    format!(r#"{{"encoding":{encoding}{}"#, if options.is_empty() { "" } else { "," });
                *options_json = [opening.as_bytes(), &given[1..]].concat();
            }
        }
        Ok(())
    }
}

fn is_gzipped(headers: &HeaderMap) -> Result<bool> {
    let mut is_gzipped = false;
    for name in [CONTENT_ENCODING, TRANSFER_ENCODING, CONTENT_TRANSFER_ENCODING] {
        for coding in
            headers.get_all(&name).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','))
        {
            match &*coding.trim_ascii().to_ascii_lowercase() {
                b"" | b"identity" => {}
                b"chunked" if name == TRANSFER_ENCODING => {}
                b"binary" | b"8bit" | b"7bit" if name == CONTENT_TRANSFER_ENCODING => {}
                b"gzip" | b"x-gzip" if !is_gzipped => is_gzipped = true,
                other => {
                    let message = format!("{name}: {} is not read", quoted(&String::from_utf8_lossy(other)));
                    return Err(unsupported(
                        message,
                        "Send the body as it is, or once packed, with `Content-Encoding: gzip`.",
                    ));
                }
            }
        }
    }
    Ok(is_gzipped)
}

fn charset(media_type: &str) -> Result<Option<&'static Encoding>> {
    let unknown = || unsupported(format!("the charset in {} is unknown", quoted(media_type)), "Send UTF-8.");
    let label = media_type.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="));
    match label.map(|label| label.trim_matches('"')) {
        // `file --mime` gives the last for whatever is not text.
        None | Some("us-ascii" | "ascii" | "binary") => Ok(None),
        Some(label) => Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown).map(Some),
    }
}

/// Whether it has only what form encoding leaves, and an escape, a `+` or a `name=value` to show for it.
fn is_form(body: &[u8]) -> bool {
    let is_left = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~*!'()+%&=".contains(byte);
    let is_telling = |three: &[u8]| match three {
        [b'%', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        [name, b'=', value] => *name != b'=' && *value != b'=',
        [before, b'+', after] => before.is_ascii_alphanumeric() && after.is_ascii_alphanumeric(),
        _ => false,
    };
    body.iter().all(is_left) && body.windows(3).any(is_telling)
}

#[cold]
fn unsupported(message: impl Into<String>, guidance: &str) -> Error {
    Error::new(Reason::MediaUnsupported, message).guidance(guidance)
}
