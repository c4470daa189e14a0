//! Text that commands read: from an argument, a file or standard input.

use std::io::{self, IsTerminal, Read};

use serde_json::{Map, Value};

use crate::error::{Error, Result, quoted};
use crate::json::canonicalize;
use crate::limits;
use crate::text::decoded;

pub type Object = Map<String, Value>;

/// Tells a person that the program is waiting for them.
pub fn standard_input(what: &str) -> io::Stdin {
    if io::stdin().is_terminal() {
        super::output::note(format_args!("Type {what}, then Ctrl-D."));
    }
    io::stdin()
}

/// A JSON object, from standard input when the argument is absent or `-`.
pub fn object(argument: Option<&str>, what: &str) -> Result<Object> {
    let mut text = Vec::new();
    match argument {
        None | Some("-") => {
            let mut bounded = decoded(standard_input(what), None).take(limits::REQUEST_BYTES as u64 + 1);
            bounded
                .read_to_end(&mut text)
                .map_err(|error| Error::input(format!("cannot read {what}: {error}")))?;
            Error::check_limit(&format!("the size in bytes of {what}"), text.len(), limits::REQUEST_BYTES)?;
        }
        Some(json) => text.extend(json.as_bytes()),
    }
    // The strict parser goes first, since a tree would hide a repeated key and round a huge integer.
    serde_json::from_slice(&canonicalize(&text, what, limits::REQUEST_BYTES)?)
        .map_err(|_| Error::input(format!("{what} must be a JSON object")))
}

/// JSON that is given on the command line, in a file, or on standard input.
pub fn json_text(argument: &str, what: &str) -> Result<Vec<u8>> {
    let unreadable = |error| Error::input(format!("cannot read {what} from {}: {error}", quoted(argument)));
    let source: Box<dyn Read> = match argument {
        _ if argument.trim_start().starts_with(['{', '[']) => return Ok(argument.into()),
        "-" => Box::new(standard_input(what)),
        path => Box::new(std::fs::File::open(path).map_err(unreadable)?),
    };
    let mut text = Vec::new();
    decoded(source, None).take(limits::QUERY_BYTES as u64).read_to_end(&mut text).map_err(unreadable)?;
    Ok(text)
}

/// The value of a flag such as `--set`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn encoded(object: Object) -> Vec<u8> {
    Value::Object(object).to_string().into_bytes()
}
