//! What the manual and the examples say is run, or checked against the code.

use std::path::Path;

use telha::contracts::Reason;

use crate::harness::{Output, Server};

#[expect(dead_code, reason = "its `main` finds the developer's own server")]
#[path = "../../examples/salary.rs"]
mod salary;

/// Runs the page's `sh` blocks in one shell. Each line of a `text` block must be in what the block
/// before it printed.
fn run_page(markdown: &str, server: &Server) {
    const SEPARATOR: &str = "--- next block ---";
    let (mut script, mut expectations) = (String::new(), Vec::new());
    for block in markdown.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => {
                script += &format!("{commands}echo '{SEPARATOR}'\n");
                expectations.push("");
            }
            ("text", shown) => *expectations.last_mut().unwrap() = shown,
            // Commands that start a server or the tests themselves.
            ("console", _) => {}
            (language, _) => panic!("a block of {language:?}"),
        }
    }
    let binaries = Path::new(env!("CARGO_BIN_EXE_telha")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let printed = Output::of(server.command("sh").env("PATH", path).args(["-euc", &script]), b"").success();
    assert!(expectations.iter().any(|shown| !shown.is_empty()));
    for (printed, shown) in printed.split(SEPARATOR).zip(expectations) {
        shown.lines().for_each(|line| assert!(printed.contains(line), "no {line:?} in:\n{printed}"));
    }
}

#[test]
fn the_grpcurl_recipes_work_on_both_transports() {
    for transport in 0..2 {
        let mut server = Server::start();
        let address = server.addresses()[transport].replace("http://", "");
        // On Linux the recipe finds the socket by itself.
        if transport == 1 || !cfg!(target_os = "linux") {
            server.set("TELHA_ADDRESS", &address);
        }
        run_page(include_str!("../../proto/README.md"), &server);
    }
}

#[test]
fn the_first_session_on_the_command_line_works() {
    let session = include_str!("../../docs/cli.md").split("\n## ").nth(1).unwrap();
    run_page(session, &Server::start());
}

#[test]
fn the_page_on_search_prints_what_it_shows() {
    run_page(include_str!("../../docs/search.md"), &Server::start());
}

#[test]
fn the_page_of_errors_lists_exactly_the_reasons() {
    let (_, table) = include_str!("../../docs/errors.md").split_once("| Meaning |\n").unwrap();
    let row = |reason: &Reason| {
        let meaning = Vec::from_iter(reason.doc().split_whitespace()).join(" ");
        let (status, http, exit) = (reason.code_name(), reason.http_status(), reason.exit_code());
        format!("| `{reason}` | {status} | {http} | {exit} | {meaning} |")
    };
    assert_eq!(Vec::from_iter(table.lines().skip(1)), Vec::from_iter(Reason::ALL.iter().map(row)));
}

#[tokio::test]
async fn the_salary_example_reads_each_pair_of_times() {
    let server = Server::start();
    assert_eq!(
        salary::salary_table(&server.client().await).await.unwrap(),
        [
            r#"on 2020-06-01, as known at t1: {"salary":6000} over [2020, ∞)"#,
            r#"on 2021-06-01, as known at t1: {"salary":6000} over [2020, ∞)"#,
            r#"on 2021-06-01, as known at t2: {"salary":6500} over [2021, 2022)"#,
            r#"on 2023-01-01, as known at t2: {"salary":6000} over [2022, ∞)"#,
            r#"on 2023-01-01, as known at t3: {"salary":6000} over [2022, 2024)"#,
            "on 2025-01-01, as known at t3: nothing",
        ]
    );
}

#[test]
fn the_readme_and_the_pages_with_sessions_print_what_they_show() {
    for page in [
        include_str!("../../README.md"),
        include_str!("../../docs/data.md"),
        include_str!("../../docs/queries.md"),
        include_str!("../../docs/governance.md"),
    ] {
        run_page(page, &Server::start());
    }
}
