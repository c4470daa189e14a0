//! Where keys come from: a setting, a file, or the first start of a server.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use telha_contracts::token::Key;

use crate::error::{Error, Result};
use crate::settings::{Settings, read_text};

/// The root keys that the settings lead to, at least one. The first signs; all verify.
pub fn load(settings: &Settings) -> Result<Vec<Key>> {
    if !settings.grpc.token_key.is_empty() {
        return Ok(settings.grpc.token_key.clone());
    }
    match &settings.grpc.token_key_file {
        Some(path) => read_file(path),
        None => read_file(&generated_path(settings)?).map_err(|error| {
            error.guidance(
                "`telha serve` makes this key when it first starts. To use another, set TELHA_KEY_FILE.",
            )
        }),
    }
}

/// Like [`load`], but makes a key in the data directory if none is set and none is there.
/// The caller holds that directory's lock.
pub fn load_or_generate(settings: &Settings) -> Result<Vec<Key>> {
    if settings.grpc.token_key.is_empty() && settings.grpc.token_key_file.is_none() {
        let path = generated_path(settings)?;
        if !path.exists() {
            write_file(&path, &generate()?)
                .map_err(|error| Error::input(format!("cannot write {}: {error}", path.display())))?;
            tracing::info!("made a root key in {}", path.display());
        }
    }
    load(settings)
}

pub fn generate() -> Result<Key> {
    random_bytes().map(Key::new)
}

pub fn random_bytes() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(Error::internal)?;
    Ok(bytes)
}

/// Reads one key a line, at least one. Empty lines are skipped.
pub fn read_file(path: &Path) -> Result<Vec<Key>> {
    let text = read_text(path)?;
    let keys = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
        .map(|(number, line)| {
            line.parse().map_err(|error| Error::input(format!("{}: line {number}: {error}", path.display())))
        })
        .collect::<Result<Vec<Key>>>()?;
    if keys.is_empty() {
        return Err(Error::input(format!("{} holds no key", path.display())));
    }
    Ok(keys)
}

/// Of the root key that a server makes in its data directory.
pub const KEY_FILE_NAME: &str = "token.key";

fn generated_path(settings: &Settings) -> Result<PathBuf> {
    Ok(settings.data_dir()?.join(KEY_FILE_NAME))
}

/// The file appears whole or not at all, and only its owner can ever read it.
fn write_file(path: &Path, key: &Key) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{}", key.to_hex())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}
