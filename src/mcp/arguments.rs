//! Gets a tool's arguments past the protocol library unchanged.
//!
//! The library reads a message into a tree, which would keep only the last of a repeated key, and cannot pass every
//! number on. So arguments are put in a string beforehand, and reach Telha's own parser as they were written.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

const AS_WRITTEN: &str = "$asWritten";

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    params: Parameters<'a>,
}

#[derive(Deserialize)]
struct Parameters<'a> {
    #[serde(borrow)]
    arguments: &'a RawValue,
}

pub fn preserved(message: Bytes) -> Bytes {
    let Ok(Message { params: Parameters { arguments } }) = serde_json::from_slice(&message) else {
        return message;
    };
    let written = arguments.get();
    if !written.starts_with('{') {
        return message;
    }
    let start = written.as_ptr().addr() - message.as_ptr().addr();
    let quoted = json!({AS_WRITTEN: written}).to_string();
    [&message[..start], quoted.as_bytes(), &message[start + written.len()..]].concat().into()
}

pub fn text(mut arguments: Map<String, Value>) -> String {
    match arguments.remove(AS_WRITTEN) {
        Some(Value::String(written)) => written,
        _ => Value::Object(arguments).to_string(),
    }
}
