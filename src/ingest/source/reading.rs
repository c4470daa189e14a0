//! How an uploaded file is to be read: its format and options.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result, quoted};
use crate::ingest::formats::Format;
use crate::ingest::release::Terms;
use crate::json::canonicalize;
use crate::limits;

/// Raise it when the built-in readers of tables come to give other rows for the same file.
const READERS_EDITION: u32 = 1;

/// How a file is to be read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub format: String,
    /// A canonical JSON object.
    #[serde(with = "serde_bytes")]
    pub options_json: Vec<u8>,
    /// The worker may raise questions.
    pub may_clarify: bool,
    /// The worker fetches the content, so equal bytes here say nothing.
    pub has_url: bool,
    /// Of the file's name, in lower case.
    #[serde(default)]
    pub extension: Option<String>,
    /// It is to be loaded even if it looks like an accident.
    #[serde(default = "was_never_asked")]
    pub is_confirmed: bool,
    /// Its columns are not held to the types of earlier releases.
    #[serde(default)]
    pub is_fresh: bool,
    /// The [`READERS_EDITION`] of the server that took it.
    #[serde(default)]
    pub readers_edition: u32,
}

/// An upload that format 1 accepted must still finish.
fn was_never_asked() -> bool {
    true
}

impl Reading {
    pub fn new(format: &str, options: &serde_json::Map<String, Value>) -> Result<Self> {
        let options_json = serde_json::to_vec(options).map_err(Error::internal)?;
        Ok(Self {
            format: format_name(format)?,
            options_json: canonicalize(&options_json, "the options", limits::OPTIONS_BYTES)?,
            may_clarify: options.get("clarify").is_some_and(|clarify| clarify == true),
            has_url: options.contains_key("url"),
            readers_edition: READERS_EDITION,
            ..Self::default()
        })
    }

    /// Whether the same bytes are sure to give the same rows when they are read as `next`.
    pub(super) fn reads_like(&self, next: &Self) -> bool {
        (&self.format, &self.options_json) == (&next.format, &next.options_json)
            && !self.has_url
            && (self.readers_edition == next.readers_edition
                || !Format::named(&self.format).is_some_and(Format::is_table))
            && (self.is_fresh || !next.is_fresh)
    }

    pub fn terms(&self) -> Terms {
        Terms::read(&self.format, &self.options_json)
    }
}

/// A format's name as it stands in a job's kind.
pub fn format_name(text: &str) -> Result<String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    Error::check_limit("the length in bytes of the format", text.len(), limits::FORMAT_BYTES)?;
    if text.is_empty() || !text.bytes().all(is_allowed) {
        let rule =
            format!("A format is 1 to {} of a-z, 0-9, '.', '_' and '-', such as csv.", limits::FORMAT_BYTES);
        return Err(Error::input(format!("{} is not a format", quoted(text))).guidance(rule));
    }
    Ok(text.to_ascii_lowercase())
}
