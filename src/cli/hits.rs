//! The hits of `telha query --text`, each with the place that it came from.

use std::collections::HashMap;

use serde_json::Value;
use telha_contracts::v1::{Provenance, QueryResponse};

use super::ingestion::lookup::find_source;
use super::output::{counted, escaped, place, plain, print_line, shortened};
use super::version::Version;
use crate::client::Client;
use crate::error::Result;
use crate::json::forms;

const SHOWN_CHARACTERS: usize = 600;

#[derive(Default)]
pub struct Hits {
    printed: usize,
    source_names: HashMap<String, String>,
}

impl Hits {
    pub async fn print(&mut self, client: &Client, page: &QueryResponse) -> Result<()> {
        for (record, score) in page.records.iter().zip(&page.primary_scores) {
            let version = Version::of(forms::record(record))?;
            let origin = match record.provenance.first() {
                Some(passage) => self.origin(client, passage).await?,
                None => version.title(),
            };
            self.printed += 1;
            print_line(
                console::style(escaped(&format!("{}. {origin}  (score {score:.3})", self.printed))).bold(),
            )?;
            print_line(format_args!("   {}", escaped(&content(&version))))?;
            for walk in page.related.iter().filter(|walk| walk.record_id == record.id) {
                for (reached, hops) in walk.records.iter().zip(&walk.hops) {
                    let (reached, hops) =
                        (Version::of(forms::record(reached))?, counted(*hops as usize, "hop"));
                    print_line(escaped(&format!("   ↳ {hops}, {}: {}", reached.kind(), content(&reached))))?;
                }
                if walk.truncated {
                    print_line("   ↳ and more, past the walk's limit")?;
                }
            }
        }
        Ok(())
    }

    async fn origin(&mut self, client: &Client, passage: &Provenance) -> Result<String> {
        if !self.source_names.contains_key(&passage.source_id) {
            self.source_names
                .insert(passage.source_id.clone(), find_source(client, &passage.source_id).await?.name);
        }
        let (name, place) = (&self.source_names[&passage.source_id], place(&passage.locator_json));
        Ok(if place.is_empty() { name.clone() } else { format!("{name}, {place}") })
    }
}

/// Its text, or else its properties, on one line.
fn content(version: &Version) -> String {
    let all = || {
        Vec::from_iter(version.properties.iter().map(|(name, value)| format!("{name}: {}", plain(value))))
            .join(", ")
    };
    let text = version.properties.get("text").and_then(Value::as_str).map_or_else(all, str::to_owned);
    shortened(Vec::from_iter(text.split_whitespace()).join(" "), SHOWN_CHARACTERS)
}
