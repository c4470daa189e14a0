//! Imports point one way: from the surfaces down to the store, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// A module may use its own row and those below it.
const LAYERS: &[&[&str]] = &[
    &["main"],
    &["cli"],
    &["server"],
    &["grpc", "http", "mcp", "client"],
    &["net", "transcode"],
    &["engine"],
    &["operations"],
    &["erasure", "records", "revert"],
    &["schema"],
    &["search"],
    &["query"],
    &["ingest", "backup"],
    &["tenants"],
    &["runtime", "jobs"],
    &["auth", "paging"],
    &["graph"],
    &[
        "store",
        "error",
        "limits",
        "clock",
        "time",
        "interrupt",
        "priority",
        "settings",
        "json",
        "text",
        "cache",
        "cores",
    ],
];

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("give `{module}` a layer"))
}

type Module = Vec<String>;

/// The paths of a `use` tree: `a::{b, c::d as e}` gives `a::b` and `a::c::d as e`.
fn flatten(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.split_once('{') else { return vec![tree.trim().into()] };
    let mut nesting = 0;
    let branches = rest[..rest.rfind('}').unwrap()].split(|character| {
        nesting += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && nesting == 0
    });
    let paths = branches.flat_map(flatten).filter(|path| !path.is_empty());
    paths.map(|path| format!("{}{path}", prefix.trim())).collect()
}

/// Which file uses which. A name that is re-exported counts for the file that defines it.
struct Imports {
    uses: BTreeMap<Module, Vec<Module>>,
    /// Each name that a `use` brings into a module, with the path that it stands for.
    aliases: BTreeMap<Module, Module>,
}

impl Imports {
    fn read(sources: &[(PathBuf, String)]) -> Self {
        let statement = Regex::new(r"(?m)^\s*(pub(?:\(\w+\))? )?use ([^;]+);").unwrap();
        let inline = Regex::new(r"\b[a-z_0-9]+(?:::\w+)+").unwrap();
        let mut imports = Self { uses: BTreeMap::new(), aliases: BTreeMap::new() };
        for (file, code) in sources {
            let parts = file.iter().map(|part| part.to_str().unwrap().to_owned());
            let module: Module = parts.filter(|part| part != "mod" && part != "lib").collect();
            let mut used = Vec::new();
            for found in statement.captures_iter(code) {
                for import in flatten(&found[2]) {
                    let (path, alias) = import.split_once(" as ").unwrap_or((&import, ""));
                    let path = absolute(&module, path);
                    let name = if alias.is_empty() { path.last().cloned() } else { Some(alias.into()) };
                    imports.aliases.insert(module.iter().cloned().chain(name).collect(), path.clone());
                    used.extend(found.get(1).is_none().then_some(path));
                }
            }
            // A visibility names a module, and uses nothing of it.
            let rest = statement.replace_all(code, "").replace("pub(in crate::", "pub(in ");
            used.extend(inline.find_iter(&rest).map(|path| absolute(&module, path.as_str())));
            imports.uses.insert(module, used);
        }
        imports
    }

    /// The file that defines `path`, or `None` if it comes from another crate.
    fn home(&self, path: &[String]) -> Option<Module> {
        let known = (0..=path.len()).rev().find(|length| self.uses.contains_key(&path[..*length]))?;
        let Some(target) = path.get(..=known).and_then(|name| self.aliases.get(name)) else {
            return Some(path[..known].to_vec());
        };
        (!target.starts_with(&path[..=known])).then(|| self.home(&[target, &path[known + 1..]].concat()))?
    }

    fn edges(&self) -> BTreeSet<(Module, Module)> {
        let pairs = self.uses.iter().flat_map(|(user, paths)| {
            paths.iter().filter_map(move |path| Some((user.clone(), self.home(path)?)))
        });
        pairs.filter(|(user, used)| user != used && !user.is_empty() && !used.is_empty()).collect()
    }

    /// The imports that lie on a circle.
    fn circular(&self) -> Vec<String> {
        let edges = self.edges();
        let leads_to = |from: &Module, goal: &Module| {
            let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
            while let Some(next) = pending.pop() {
                let onward =
                    edges.range((next.clone(), Module::new())..).take_while(|(user, _)| user == next);
                pending.extend(onward.map(|(_, used)| used).filter(|used| seen.insert(*used)));
            }
            seen.contains(goal)
        };
        let circular = edges.iter().filter(|(user, used)| leads_to(used, user));
        circular.map(|(user, used)| format!("{} uses {}", user.join("::"), used.join("::"))).collect()
    }
}

fn absolute(module: &[String], path: &str) -> Module {
    path.split("::").fold(module.to_vec(), |mut path, part| {
        match part {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            name => path.push(name.into()),
        }
        path
    })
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
    let edges = Imports::read(&sources()).edges();
    let upward: Vec<_> = edges.iter().filter(|(user, used)| layer(&used[0]) < layer(&user[0])).collect();
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let circular = Imports::read(&sources()).circular();
    assert!(circular.is_empty(), "{circular:#?}");
}

#[test]
fn only_the_clock_reads_the_time_of_day() {
    let readers = sources().into_iter().filter(|(_, code)| code.contains("SystemTime::now"));
    assert_eq!(readers.map(|(path, _)| path).collect::<Vec<_>>(), [Path::new("clock")]);
}

#[test]
fn a_circle_is_seen_however_its_modules_are_named() {
    let files = [
        ("lib", ""),
        ("a/mod", "pub use b::Thing as Renamed;\nuse std::fmt;"),
        ("a/b", "use crate::{c::{self, Other}, \n a::e};"),
        ("a/e", "use super::super::f::Leaf;"),
        ("c", "fn run() { crate::d::run(); }"),
        ("d", "use crate::a;\nfn run() { a::Renamed::new(); }"),
        ("f", "pub struct Leaf;"),
    ];
    let sources = files.map(|(path, code)| (PathBuf::from(path), code.to_owned()));
    assert_eq!(Imports::read(&sources).circular(), ["a::b uses c", "c uses d", "d uses a::b"]);
}
