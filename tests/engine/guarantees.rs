//! The page of guarantees names only tests that exist.

use std::fs;
use std::path::Path;

#[test]
fn each_guarantee_names_a_test_that_runs() {
    let page = include_str!("../../docs/guarantees.md");
    let rows = page.lines().filter(|line| line.starts_with("| ") && !line.starts_with("| Guarantee |"));
    let mut count = 0;
    for row in rows {
        // Each is a link to its file, with the test's name as its text.
        let links: Vec<_> = row.split("[`").skip(1).filter_map(|link| link.split_once("`](")).collect();
        assert!(!links.is_empty(), "no test holds {row}");
        for (name, rest) in links {
            let path =
                Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(rest.split(')').next().unwrap());
            let source =
                fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            let (before, _) =
                source.split_once(&format!("fn {name}(")).unwrap_or_else(|| panic!("no {name}"));
            let attribute =
                before.lines().rfind(|line| line.trim_start().starts_with("#[")).unwrap_or_default();
            assert!(attribute.contains("[test]") || attribute.contains("[tokio::test"), "{name} is not run");
            count += 1;
        }
    }
    assert!(count > 10);
}
