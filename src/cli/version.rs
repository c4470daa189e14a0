//! A record or a relationship as people see it. It is read from the JSON form, which every reply can be
//! put in, so tables and `--json` cannot disagree.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::input::Object;
use super::output::{escaped, from_server, moment, plain, print_line};
use crate::error::Result;
use crate::json::forms::Form;
use crate::time::{self, Span, ValidTime};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub id: String,
    #[serde(default)]
    labels: Vec<String>,
    r#type: Option<String>,
    pub from_id: Option<String>,
    pub to_id: Option<String>,
    #[serde(default)]
    pub properties: Object,
    #[serde(deserialize_with = "span")]
    pub valid_time: Span,
    /// Empty for a row of a file.
    #[serde(default)]
    pub tx_time: String,
    last_tx_time: Option<String>,
    source_time: Option<String>,
    #[serde(default)]
    pub deleted: bool,
    #[serde(default)]
    provenance: Vec<Value>,
    /// Only history has these two.
    #[serde(default)]
    pub actor: String,
    #[serde(default)]
    pub reason: String,
}

impl Version {
    pub fn of(form: Form<'_>) -> Result<Self> {
        from_server(&form.to_json())
    }

    /// Its labels, or its type.
    pub fn kind(&self) -> String {
        self.r#type.clone().unwrap_or_else(|| self.labels.join(", "))
    }

    /// One line that says which it is.
    pub fn title(&self) -> String {
        match (&self.from_id, &self.to_id) {
            (Some(from), Some(to)) => format!("{} {} ({from} → {to})", self.kind(), self.id),
            _ => format!("{} {}", self.kind(), self.id),
        }
    }

    /// Shows all of it, a property to a line.
    pub fn print(&self) -> Result<()> {
        let mut lines = vec![console::style(escaped(&self.title())).bold().to_string()];
        lines.extend(self.properties.iter().map(|(name, value)| escaped(&format!("  {name}: {value}"))));
        let mut facts =
            vec![format!("valid {}", span_text(self.valid_time)), format!("committed {}", self.tx_time)];
        let later_write = self.last_tx_time.as_ref().filter(|last| **last != self.tx_time);
        facts.extend(later_write.map(|time| format!("last written {time}")));
        facts.extend(self.source_time.as_ref().map(|time| format!("recorded at its source {time}")));
        facts.extend(self.provenance.iter().map(|passage| format!("from {}", plain(passage))));
        lines.extend(facts.iter().map(|fact| console::style(escaped(fact)).dim().to_string()));
        print_line(lines.join("\n"))
    }
}

/// `from 2020-01-01 until 2021-01-01`
pub fn span_text(span: Span) -> String {
    match span.closed_end() {
        Some(end) if span.start == ValidTime::MIN => format!("until {}", moment(end.0)),
        Some(end) => format!("from {} until {}", moment(span.start.0), moment(end.0)),
        None => format!("from {} on", moment(span.start.0)),
    }
}

/// The span as two cells of a table.
pub fn span_cells(span: Span) -> [String; 2] {
    [moment(span.start.0), span.closed_end().map_or(String::new(), |end| moment(end.0))]
}

fn span<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    #[derive(Deserialize)]
    struct Bounds {
        start: Option<String>,
        end: Option<String>,
    }
    let Bounds { start, end } = Bounds::deserialize(deserializer)?;
    let read = |text: String| time::parse_text(&text).map(ValidTime).map_err(serde::de::Error::custom);
    Ok(Span { start: start.map_or(Ok(ValidTime::MIN), read)?, end: end.map_or(Ok(ValidTime::MAX), read)? })
}
