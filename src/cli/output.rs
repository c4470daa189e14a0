//! What commands print. Results go to standard output and remarks to standard error, so a pipe gets
//! only the results. Stored text is escaped on its way to either.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use comfy_table::presets;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;
use telha_contracts::Reason;

use crate::error::{Error, Result};
use crate::time;

/// An error as it is printed.
pub fn describe(error: &Error, as_json: bool) -> String {
    let details = error.details();
    if as_json {
        let (reason, message) = (details.reason.slug(), &details.message);
        let (pointer, guidance) = (&details.pointer, &details.guidance);
        let error = serde_json::json!({"reason": reason, "message": message, "pointer": pointer, "guidance": guidance});
        return serde_json::json!({"error": error}).to_string();
    }
    let mut text = format!("error: {} ({})", escaped(&details.message), details.reason);
    if let Some(pointer) = details.pointer.as_deref().filter(|pointer| !pointer.is_empty()) {
        text += &format!("\n   at: {}", escaped(pointer));
    }
    if let Some(guidance) = &details.guidance {
        text += &format!("\n hint: {}", escaped(guidance));
    }
    text
}

/// Text that cannot move the cursor, recolour or reorder what a terminal shows.
pub fn escaped(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe_on_terminal(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

fn is_unsafe_on_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Writes a line to standard output. If the reader has gone, as `head` does, the program ends quietly.
pub fn print_line(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").map_err(output_failed)
}

pub fn output_failed(error: io::Error) -> Error {
    const KILLED_BY_SIGPIPE: i32 = 141;
    match error.kind() {
        io::ErrorKind::BrokenPipe => std::process::exit(KILLED_BY_SIGPIPE),
        _ => Error::internal(format_args!("cannot write the output: {error}")),
    }
}

/// Aligned columns under a header.
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(header: impl IntoIterator<Item: Display>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(cells(header));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        Self(table)
    }

    pub fn add(&mut self, row: impl IntoIterator<Item: Display>) {
        self.0.add_row(cells(row));
    }

    pub fn print(&self) -> Result<()> {
        let text = self.0.trim_fmt();
        let (header, rows) = text.split_once('\n').unwrap_or((&text, ""));
        print_line(format!("{}\n{rows}", console::style(header).bold()).trim_end())
    }
}

fn cells(row: impl IntoIterator<Item: Display>) -> Vec<String> {
    row.into_iter().map(|cell| escaped(&cell.to_string())).collect()
}

/// Prints one line of JSON for each item, in one write.
pub fn print_json_lines(items: impl IntoIterator<Item: Serialize>) -> Result<()> {
    let mut lines = Vec::new();
    for item in items {
        serde_json::to_writer(&mut lines, &item).map_err(Error::internal)?;
        lines.push(b'\n');
    }
    print_json_text(&lines)
}

/// JSON lets some control characters stand in a string. Escaped, they mean the same.
pub fn print_json_text(lines: &[u8]) -> Result<()> {
    let (text, mut output) = (str::from_utf8(lines).map_err(Error::internal)?, BufWriter::new(io::stdout()));
    let mut written = 0;
    // Each of those characters starts with one of these bytes.
    for start in memchr::memchr3_iter(0x7f, 0xc2, 0xe2, lines) {
        if let Some(character) = text[start..].chars().next().filter(|found| is_unsafe_on_terminal(*found)) {
            write!(output, "{}\\u{:04x}", &text[written..start], u32::from(character))
                .map_err(output_failed)?;
            written = start + character.len_utf8();
        }
    }
    output.write_all(&lines[written..]).and_then(|()| output.flush()).map_err(output_failed)
}

/// Prints lines that are escaped already, in one write.
pub fn print_lines(lines: &[String]) -> Result<()> {
    if lines.is_empty() { Ok(()) } else { print_line(lines.join("\n")) }
}

pub fn print_json(item: impl Serialize) -> Result<()> {
    print_json_lines([item])
}

/// A remark for the person at the terminal.
pub fn note(remark: impl Display) {
    let remark = escaped(&remark.to_string());
    let _ = writeln!(io::stderr(), "{}", console::style(remark).for_stderr().dim());
}

/// A time as people read it: midnight UTC is just its date. Either form is accepted back.
pub fn moment(micros: i64) -> String {
    let text = time::format_micros(micros);
    text.strip_suffix("T00:00:00Z").unwrap_or(&text).to_owned()
}

/// A transaction time from the wire, as RFC 3339.
pub fn tx_time(micros: u64) -> String {
    time::format_micros(micros.cast_signed())
}

/// `1 record`, `2 records`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A value for a table: a string without its quotes, anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn shortened(mut text: String, characters: usize) -> String {
    if let Some((cut, _)) = text.char_indices().nth(characters) {
        text.replace_range(cut.., "…");
    }
    text
}

/// Shows only at a terminal, and clears itself when dropped. With no total it shows just its message.
pub fn progress_bar(total: Option<u64>) -> ProgressBar {
    let template = if total.is_some() { "{bar:30} {percent:>3}%  {msg}" } else { "{spinner} {msg}" };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total.unwrap_or(0)).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A bar for work that reports the share of it that is done.
pub struct ShareBar(pub ProgressBar);

impl ShareBar {
    const STEPS: u64 = 1_000;

    pub fn new(message: &'static str) -> Self {
        Self(progress_bar(Some(Self::STEPS)).with_message(message))
    }

    pub fn set(&self, share: f64) {
        self.0.set_position((share * Self::STEPS as f64) as u64);
    }
}

/// Reads JSON that the server sent.
pub fn from_server<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| Error::internal(format_args!("the server's reply: {error}")))
}

/// JSON that the server may have left out, as null if so.
pub fn optional_json(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

/// Where a person would look: `line 7`, `page 2`.
pub fn place(locator_json: &[u8]) -> String {
    let locator = optional_json(locator_json);
    let parts =
        locator.as_object().into_iter().flatten().map(|(name, value)| format!("{name} {}", plain(value)));
    parts.collect::<Vec<_>>().join(", ")
}

/// The server asks for a field; here that is a flag.
pub fn with_confirm_flag(error: Error) -> Error {
    if error.reason() == Reason::ConfirmationRequired {
        error.guidance("Add --confirm to go ahead.")
    } else {
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_cannot_drive_the_terminal() {
        let error = Error::input("é\u{1b}[2J").under("a\nb").guidance("\u{202E}x");
        assert_eq!(
            describe(&error, false),
            "error: é\\u{1b}[2J (input_invalid)\n   at: /a\\nb\n hint: \\u{202e}x"
        );
    }
}
