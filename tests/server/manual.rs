//! What the manual says that only Rust can check. `tests/manual` runs its code blocks.

use telha::contracts::Reason;

use crate::harness::Server;

#[expect(dead_code, reason = "its `main` finds the developer's own server")]
#[path = "../../examples/salary.rs"]
mod salary;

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
