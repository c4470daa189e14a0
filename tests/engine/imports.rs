//! Imports point one way: from the surfaces down to the store.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// A module may use its own row and those below it.
const LAYERS: &[&[&str]] = &[
    &["main", "lib"],
    &["cli"],
    &["server"],
    &["grpc", "http", "mcp", "client"],
    &["net", "transcode"],
    &["engine"],
    &["auth"],
    &["ingest", "backup"],
    &["schema"],
    &["search"],
    &["query"],
    &["jobs"],
    &["graph"],
    &[
        "store",
        "error",
        "Error",
        "Result",
        "contracts",
        "limits",
        "clock",
        "time",
        "interrupt",
        "priority",
        "settings",
        "json",
    ],
];

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("give `{module}` a layer"))
}

/// The top-level modules that `code` names. `depth` is how many `super`s lead from it to the crate's root.
fn used_modules(code: &str, depth: usize) -> Vec<String> {
    let from_root = Regex::new(&format!(r"(?:\bcrate::|(?:\bsuper::){{{depth},}})(\w+|\{{[^;]*)")).unwrap();
    let mut modules = Vec::new();
    for found in from_root.captures_iter(code) {
        let mut nesting = 0;
        let outermost = found[1].strip_prefix('{').unwrap_or(&found[1]).split(|character| {
            nesting += i32::from(character == '{') - i32::from(character == '}');
            character == ',' && nesting == 0
        });
        let first_word = |path: &str| {
            path.trim().split(|c: char| c != '_' && !c.is_alphanumeric()).next().map(String::from)
        };
        modules.extend(outermost.filter_map(first_word).filter(|word| !word.is_empty()));
    }
    modules
}

/// Each file under `src`, without its comments and unit tests.
fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut sources) = (vec![root.clone()], Vec::new());
    let not_product = Regex::new(r"(?m)^\s*//.*|#\[cfg\(test\)\]\nmod \w+ \{(?s:.*)").unwrap();
    while let Some(path) = pending.pop() {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        } else if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let code = not_product.replace_all(&fs::read_to_string(&path).unwrap(), "").into_owned();
            sources.push((path.strip_prefix(&root).unwrap().with_extension(""), code));
        }
    }
    sources
}

#[test]
fn no_module_uses_one_above_it() {
    let mut faults = Vec::new();
    for (path, code) in sources() {
        let own_layer = layer(path.iter().next().unwrap().to_str().unwrap());
        let depth = path.iter().filter(|part| *part != "mod").count();
        let upward = used_modules(&code, depth).into_iter().filter(|module| layer(module) < own_layer);
        faults.extend(upward.map(|module| format!("{} uses {module}", path.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn only_the_clock_reads_the_time_of_day() {
    let readers = sources().into_iter().filter(|(_, code)| code.contains("SystemTime::now"));
    assert_eq!(readers.map(|(path, _)| path).collect::<Vec<_>>(), [Path::new("clock")]);
}

#[test]
fn every_way_to_name_a_module_is_seen() {
    let code = "use crate::{auth::{A, B}, graph, \n query::C,}; crate::engine::f(); use super::super::cli; super::near();";
    assert_eq!(used_modules(code, 2), ["auth", "graph", "query", "engine", "cli"]);
}
