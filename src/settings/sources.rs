//! Reading settings from the file and the environment.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::Settings;
use crate::error::{Error, Result};

impl Settings {
    /// The defaults, overridden by the file if there is one, overridden by the environment.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Self::read(&file.map(read_text).transpose()?.unwrap_or_default(), file)
    }

    /// Like [`load`](Self::load), as if the file held `text`.
    pub fn read(text: &str, file: Option<&Path>) -> Result<Self> {
        let from_file: Self = parse_toml(text)
            .map_err(|error| file.into_iter().fold(error, |error, path| error.within(path.display())))?;
        let variable = |name: &str| std::env::var_os(name).map(|text| text.to_string_lossy().into_owned());
        let mut settings = from_file.overridden(variable)?;
        settings.config_path = file.map(|path| std::path::absolute(path).unwrap_or_else(|_| path.into()));
        settings.validate()?;
        Ok(settings)
    }

    /// Goes through the settings as a tree, where each value shows what type its variable has.
    fn overridden(self, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut tree = serde_json::to_value(&self).map_err(Error::internal)?;
        let mut settings = self;
        for (section, keys) in tree.clone().as_object().into_iter().flatten() {
            for (key, current) in keys.as_object().into_iter().flatten() {
                let name = format!("TELHA_{section}_{key}").to_uppercase();
                let Some(text) = variable(&name).filter(|text| !text.is_empty()) else { continue };
                tree[section][key] = match current {
                    Value::Array(_) => {
                        text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
                    }
                    Value::Number(_) | Value::Bool(_) => text.parse().unwrap_or(Value::String(text)),
                    _ => Value::String(text),
                };
                settings =
                    Self::deserialize(&tree).map_err(|error| Error::input(format!("{name}: {error}")))?;
            }
        }
        Ok(settings)
    }
}

pub(super) fn parse_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        // The parser's own rendering quotes the line, and a parser's message a value: either may be a key.
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let message = without_keys(error.message());
        Error::input(format!("line {}: {message}", before.matches('\n').count() + 1))
    })
}

fn without_keys(message: &str) -> String {
    let is_key =
        |part: &str| part.len() >= 32 && part.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b',');
    message.split('"').map(|part| if is_key(part) { "…" } else { part }).collect::<Vec<_>>().join("\"")
}

/// Reads a small file that a person may have saved from any editor.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path)
        .map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn with_variables(file: &str, variables: &[(&str, &str)]) -> Result<Settings> {
        let find = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        parse_toml::<Settings>(file)?.overridden(find)
    }

    #[test]
    fn a_variable_overrides_the_file_which_overrides_the_default() {
        let keys = format!("{}, {}", "aa".repeat(32), "BB".repeat(32));
        let settings = with_variables(
            "[grpc]\nmax_deadline = '1m 30s'\ntoken_ttl = '1h'\ntcp_addr = '127.0.0.1:1'",
            &[
                ("TELHA_GRPC_TOKEN_TTL", "250ms"),
                ("TELHA_GRPC_TOKEN_KEY", &keys),
                ("TELHA_GRPC_TCP_ADDR", ""),
                ("TELHA_GRPC_UDS_GROUP", "100"),
                ("TELHA_QUERY_SCAN_BUDGET", "7"),
            ],
        )
        .unwrap();
        assert_eq!(settings.grpc.max_deadline, Duration::from_secs(90));
        assert_eq!(settings.grpc.token_ttl, Duration::from_millis(250));
        assert_eq!(settings.grpc.token_key[1].to_hex(), "bb".repeat(32));
        assert_eq!(settings.grpc.tcp_addr.as_deref(), Some("127.0.0.1:1"));
        assert_eq!(settings.grpc.uds_group.as_deref(), Some("100"));
        assert_eq!(settings.grpc.credential_scheme, "Bearer");
        assert_eq!(settings.query.scan_budget, 7);
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        let refusal = |file, variables| with_variables(file, variables).unwrap_err().to_string();
        assert!(refusal("[grpc]\n\ntcp_adr = ''", &[]).starts_with("line 3: unknown field `tcp_adr`"));
        assert!(refusal("[grcp]", &[]).contains("`grcp`"));
        assert!(refusal("[grpc]\nmax_deadline = 30", &[]).contains("\"30s\""));
        assert!(refusal("[grpc]\nmax_deadline = '0s'", &[]).contains("above zero"));
        assert!(refusal("", &[("TELHA_QUERY_SCAN_BUDGET", "many")]).starts_with("TELHA_QUERY_SCAN_BUDGET: "));
    }

    #[test]
    fn no_message_repeats_a_key() {
        let key = "ab".repeat(32);
        for file in [format!("[grpc]\ntoken_key = '{key}'"), format!("[grpc]\ntoken_key = ['{key}0']")] {
            assert!(!parse_toml::<Settings>(&file).unwrap_err().to_string().contains(&key));
        }
        assert!(!format!("{:?}", with_variables("", &[("TELHA_GRPC_TOKEN_KEY", &key)])).contains("abab"));
    }

    #[test]
    fn the_manual_lists_every_setting() {
        let manual = read_text(&Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/settings.md")).unwrap();
        for (section, keys) in serde_json::to_value(Settings::default()).unwrap().as_object().unwrap() {
            for key in keys.as_object().unwrap().keys() {
                assert!(
                    manual.contains(&format!("`{section}.{key}`")),
                    "docs/settings.md lacks {section}.{key}"
                );
            }
        }
    }
}
