//! Showing and comparing settings without giving a secret away.

use toml::{Table, Value};

use super::Settings;
use super::sources::parse_toml;
use crate::error::{Error, Result};

const HIDDEN: &str = "<hidden>";

/// Any URL can hold a password.
fn is_secret(key: &str) -> bool {
    key == "token_key" || key.ends_with("url")
}

fn entries(table: &mut Table) -> impl Iterator<Item = (&String, &mut Table)> {
    table.iter_mut().filter_map(|(name, section)| Some((name, section.as_table_mut()?)))
}

impl Settings {
    /// The settings that have a value, as in a file, with a placeholder for each secret.
    pub fn without_secrets(&self) -> Result<Table> {
        let mut table = Table::try_from(self).map_err(Error::internal)?;
        for (_, section) in entries(&mut table) {
            section
                .retain(|key, value| !is_secret(key) || value.as_array().is_none_or(|list| !list.is_empty()));
            section
                .iter_mut()
                .filter(|(key, _)| is_secret(key))
                .for_each(|(_, value)| *value = HIDDEN.into());
        }
        Ok(table)
    }

    /// The keys, such as `log.level`, whose values differ.
    pub fn differences(&self, other: &Self) -> Result<Vec<String>> {
        let [own, other] =
            [self, other].map(|settings| serde_json::to_value(settings).map_err(Error::internal));
        let (own, other, mut keys) = (own?, other?, Vec::new());
        for (name, section) in own.as_object().into_iter().flatten() {
            let differing =
                section.as_object().into_iter().flatten().filter(|(key, value)| other[name][key] != **value);
            keys.extend(differing.map(|(key, _)| format!("{name}.{key}")));
        }
        Ok(keys)
    }
}

/// A settings file with its placeholders filled from an older one. A text with none is left as it was written.
pub fn with_secrets_of(text: &str, old_text: impl FnOnce() -> Result<String>) -> Result<String> {
    let is_placeholder = |key: &str, value: &Value| is_secret(key) && value.as_str() == Some(HIDDEN);
    let mut table: Table = parse_toml(text)?;
    if !entries(&mut table).any(|(_, section)| section.iter().any(|(key, value)| is_placeholder(key, value)))
    {
        return Ok(text.into());
    }
    let old: Table =
        parse_toml(&old_text()?).map_err(|error| error.within("the file that holds the secrets"))?;
    for (name, section) in entries(&mut table) {
        section.retain(|key, value| {
            !is_placeholder(key, value)
                || old
                    .get(name)
                    .and_then(|section| section.get(key))
                    .map(|secret| value.clone_from(secret))
                    .is_some()
        });
    }
    toml::to_string(&table).map_err(Error::internal)
}
