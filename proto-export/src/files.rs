//! Reads the `.proto` files under a directory, as they are now or as a commit has them.

use std::path::{Path, PathBuf};
use std::process::Command;

use telha_contracts::export::ProtoFile;

use crate::Result;

pub fn in_directory(root: &Path) -> Result<Vec<ProtoFile>> {
    let mut files = Vec::new();
    let mut directories = vec![PathBuf::new()];
    while let Some(directory) = directories.pop() {
        for entry in std::fs::read_dir(root.join(&directory))? {
            let entry = entry?;
            let path = directory.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                directories.push(path);
            } else if path.extension().is_some_and(|extension| extension == "proto") {
                let text = std::fs::read_to_string(entry.path())?;
                files.push(ProtoFile { path: path.display().to_string(), text });
            }
        }
    }
    Ok(files)
}

pub fn in_commit(root: &Path, reference: &str) -> Result<Vec<ProtoFile>> {
    git(root, &["ls-tree", "-r", "-z", "--name-only", "--end-of-options", reference])?
        .split('\0')
        .filter(|path| path.ends_with(".proto"))
        .map(|path| {
            let text = git(root, &["show", "--end-of-options", &format!("{reference}:./{path}")])?;
            Ok(ProtoFile { path: path.to_owned(), text })
        })
        .collect()
}

fn git(directory: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new("git").current_dir(directory).args(arguments).output()?;
    if !output.status.success() {
        return Err(format!("git: {}", String::from_utf8_lossy(&output.stderr).trim()).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
