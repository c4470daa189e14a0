//! Edits the real export in a scratch repository, and asks real buf and the real tool what they make of it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

const TOOL: &str = env!("CARGO_BIN_EXE_proto-export");
const CHECK_BREAKING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/check-breaking");
const CONTRACT: &str = "proto/telha/v1/telha.proto";
const FIELD: &str = "optional string trace_id = 4;";
const FIELD_AND_ANOTHER: &str = "optional string trace_id = 4;\n  bool extra = 99;";

struct Repository(TempDir);

struct Outcome {
    passed: bool,
    text: String,
}

impl Outcome {
    #[track_caller]
    fn passes_with(&self, expected: &str) {
        assert!(
            self.passed && self.text.contains(expected),
            "expected a pass with {expected:?}:\n{}",
            self.text
        );
    }

    #[track_caller]
    fn fails_with(&self, expected: &str) {
        assert!(
            !self.passed && self.text.contains(expected),
            "expected a failure with {expected:?}:\n{}",
            self.text
        );
    }
}

impl Repository {
    /// One commit on main, which holds today's export and is the baseline.
    fn new() -> Self {
        let repository = Self(TempDir::new().unwrap());
        for directory in ["proto", "proto-export"] {
            fs::create_dir(repository.path(directory)).unwrap();
        }
        fs::copy(
            concat!(env!("CARGO_MANIFEST_DIR"), "/../proto/buf.yaml"),
            repository.path("proto/buf.yaml"),
        )
        .unwrap();
        repository.run(TOOL, &[]).passes_with("wrote");
        repository.run("git", &["init", "--initial-branch=main"]).passes_with("");
        repository.commit();
        repository.set_baseline(&repository.run("git", &["rev-parse", "HEAD"]).text);
        repository
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Outcome {
        let mut command = Command::new(program);
        let output =
            command.args(arguments).current_dir(&self.0).env_remove("TELHA_BASE_REF").output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Outcome { passed: output.status.success(), text }
    }

    fn commit(&self) {
        self.run("git", &["add", "proto"]).passes_with("");
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
        self.run("git", &[&identity[..], &["commit", "--no-gpg-sign", "-m", "Change"]].concat())
            .passes_with("");
    }

    fn set_baseline(&self, commit: &str) {
        fs::write(self.path("proto-export/baseline"), commit).unwrap();
    }

    fn edit(self, old: &str, new: &str) -> Self {
        let text = fs::read_to_string(self.path(CONTRACT)).unwrap();
        assert!(text.contains(old), "the export has no {old:?}");
        fs::write(self.path(CONTRACT), text.replacen(old, new, 1)).unwrap();
        self
    }

    fn check_breaking(&self) -> Outcome {
        Command::new("buf").arg("--version").output().expect("buf is on PATH; tests/run installs it");
        self.run(CHECK_BREAKING, &[])
    }

    fn diff(&self) -> Outcome {
        self.run(TOOL, &["diff", "--against", "main"])
    }
}

#[test]
fn renumbering_fails() {
    let repository = Repository::new().edit(FIELD, "optional string trace_id = 99;");
    repository.check_breaking().fails_with("was deleted without reserving the number");
    repository.diff().passes_with(
        "Breaking:\n- telha.v1.QueryResponse: `optional string trace_id = 4` is gone, and not reserved",
    );
}

#[test]
fn retyping_fails() {
    let repository = Repository::new().edit(FIELD, "optional bytes trace_id = 4;");
    repository.check_breaking().fails_with("changed type");
    repository.diff().passes_with("`optional string trace_id = 4` is now `optional bytes trace_id = 4`");
}

#[test]
fn deleting_without_reserving_both_number_and_name_fails() {
    for (left, missing) in [("", "number"), ("reserved 4;", "name"), ("reserved \"trace_id\";", "number")] {
        let repository = Repository::new().edit(FIELD, left);
        repository.check_breaking().fails_with(&format!("was deleted without reserving the {missing}"));
        repository.diff().passes_with("1 breaking, 0 added, 0 retired");
    }
}

#[test]
fn deleting_a_method_fails() {
    let method = "rpc BatchWrite(BatchWriteRequest) returns (BatchWriteResponse)";
    let repository = Repository::new().edit(&format!("{method};"), "");
    repository.check_breaking().fails_with("Previously present RPC \"BatchWrite\"");
    repository.diff().passes_with(&format!("Breaking:\n- telha.v1.AppLayerService: `{method}` is gone"));
}

#[test]
fn a_break_on_main_is_not_hidden_by_a_later_addition() {
    let repository = Repository::new().edit("uint64 scanned = 1;", "string scanned = 1;");
    repository.commit();
    let repository = repository.edit(FIELD, FIELD_AND_ANOTHER);
    repository.commit();
    let outcome = repository.check_breaking();
    outcome.fails_with("breaks nothing since the base,");
    outcome.fails_with("does not pass against the baseline");
}

#[test]
fn a_branch_may_not_break_what_main_added_after_the_baseline() {
    let repository = Repository::new().edit(FIELD, FIELD_AND_ANOTHER);
    repository.commit();
    repository.run("git", &["switch", "--create", "topic"]).passes_with("");
    let repository = repository.edit(FIELD_AND_ANOTHER, FIELD);
    repository.commit();
    repository.check_breaking().fails_with("does not pass against the base,");
}

#[test]
fn adding_passes() {
    let repository = Repository::new().edit(FIELD, FIELD_AND_ANOTHER).edit(
        "service InfoService {",
        "message Ping { bool loud = 1; }\nservice InfoService {\n  rpc Echo(Ping) returns (stream Ping);",
    );
    repository.check_breaking().passes_with("breaks nothing since the baseline");
    repository.diff().passes_with(
        "Since main: 0 breaking, 3 added, 0 retired.\n\nAdded:\n\
         - telha.v1.InfoService: `rpc Echo(Ping) returns (stream Ping)`\n\
         - `message telha.v1.Ping`\n\
         - telha.v1.QueryResponse: `bool extra = 99`\n",
    );
}

#[test]
fn deleting_and_reserving_passes_but_reusing_the_number_fails() {
    let reservation = "reserved 4;\n  reserved \"trace_id\";";
    let repository = Repository::new().edit(FIELD, reservation);
    repository.check_breaking().passes_with("breaks nothing since the baseline");
    repository.diff().passes_with("0 breaking, 0 added, 1 retired");

    repository.commit();
    let repository = repository.edit(reservation, "bool other = 4;");
    repository.check_breaking().fails_with("Previously present reserved");
    repository.diff().passes_with("`bool other = 4` takes a reserved number");
}

#[test]
fn an_unset_baseline_warns_and_a_missing_one_fails() {
    let repository = Repository::new();
    repository.set_baseline("\n");
    repository.check_breaking().passes_with("NO BASELINE IS SET");
    repository.set_baseline("0123456789012345678901234567890123456789\n");
    repository.check_breaking().fails_with("is not in this clone");
}

#[test]
fn check_fails_on_a_stale_export_until_it_is_written_again() {
    let repository = Repository::new();
    repository.run(TOOL, &["--check"]).passes_with("");
    let repository = repository.edit(FIELD, FIELD_AND_ANOTHER);
    fs::write(repository.path("proto/telha/v1/stray.proto"), "").unwrap();
    repository.run(TOOL, &["--check"]).fails_with("out of date: telha/v1/telha.proto, telha/v1/stray.proto");
    repository.run(TOOL, &[]).passes_with("removed proto/telha/v1/stray.proto");
    repository.run(TOOL, &["--check"]).passes_with("");
}

#[test]
fn diff_names_a_reference_that_does_not_exist() {
    Repository::new().run(TOOL, &["diff", "--against", "nowhere"]).fails_with("nowhere");
}
