//! Undoing one commit, against the plainest model: a list of edits, replayed without it.
//!
//! Backfills and migrations restate the history in between. The model knows nothing of backfills, and of a migration
//! only the new name, since neither may make a conflict.

use fastrand::Rng;
use serde_json::{Value, json};
use telha::contracts::Reason;
use telha::contracts::v1::*;

use super::{record, seeds, undo, verify};
use crate::governing::Tenant;
use crate::harness::Server;
use crate::searching::{during, year};

const ID: &str = "Policy/1";
const YEARS: std::ops::Range<i16> = 2020..2026;
/// Migrations rename the first.
const PATHS: [&str; 5] = ["name", "premium", "holder", "address.city", "address.street"];

struct Edit {
    tx_time: u64,
    /// The position of a path and its new value, or `None` for a delete.
    sets: Option<(usize, u64)>,
    /// Those in which it found the record.
    years: Vec<i16>,
    reverted_at: Option<u64>,
}

#[derive(Default)]
struct Model {
    edits: Vec<Edit>,
    renamings: usize,
}

impl Model {
    fn values(&self, valid: i16, known: u64) -> Option<[u64; PATHS.len()]> {
        let counts =
            |edit: &&Edit| edit.reverted_at.is_none() && edit.tx_time <= known && edit.years.contains(&valid);
        self.edits.iter().filter(counts).try_fold([0; PATHS.len()], |mut values, edit| {
            let (path, value) = edit.sets?;
            values[path] = value;
            Some(values)
        })
    }

    fn json(&self, values: impl IntoIterator<Item = (usize, u64)>) -> Value {
        let mut json = json!({});
        for (path, value) in values {
            let path = if path == 0 { format!("name{}", self.renamings) } else { PATHS[path].into() };
            *path.split('.').fold(&mut json, |json, step| &mut json[step]) = value.into();
        }
        json
    }

    /// The first later edit of the same property at the same valid time.
    fn conflict(&self, position: usize) -> Option<&Edit> {
        let edit = &self.edits[position];
        self.edits[position + 1..].iter().find(|later| {
            later.reverted_at.is_none()
                && later.sets.zip(edit.sets).is_some_and(|(later, own)| later.0 == own.0)
                && later.years.iter().any(|year| edit.years.contains(year))
        })
    }
}

#[tokio::test]
async fn undoing_one_commit_keeps_later_edits_and_refuses_only_true_conflicts() {
    let server = Server::start();
    let (mut conflict_count, mut undone_count) = (0, 0);
    for seed in seeds(6) {
        let (tenant, mut random) = (Tenant::of(&server, &format!("seed-{seed}")).await, Rng::with_seed(seed));
        let (mut model, mut log) = (Model::default(), format!("seed {seed}\n"));
        tenant.set_policy("Policy", json!({})).await.unwrap();
        let dated = |properties, date| RecordInput {
            source_record_time: Some(year(date)),
            ..record(ID, properties, 2000, None)
        };
        tenant.write(vec![dated(model.json((0..PATHS.len()).map(|path| (path, 0))), 2019)]).await.unwrap();
        for step in 1..40 {
            let start = random.i16(YEARS);
            let end = random.i16(start + 1..=YEARS.end);
            let years = Vec::from_iter((start..end).filter(|valid| model.values(*valid, u64::MAX).is_some()));
            match random.u8(..20) {
                0..11 if !years.is_empty() => {
                    let sets = (random.u8(..10) > 0).then(|| (random.usize(..PATHS.len()), step));
                    let (tx_time, years) = match sets {
                        Some(sets) => (
                            tenant.patch_during(ID, model.json([sets]), during(start, Some(end))).await,
                            years,
                        ),
                        None => {
                            (tenant.delete_during(ID, during(start, Some(end))).await, (start..end).collect())
                        }
                    };
                    log += &format!("{}: {sets:?} in {years:?}\n", model.edits.len());
                    model.edits.push(Edit { tx_time: tx_time.unwrap(), sets, years, reverted_at: None });
                }
                11 => drop(
                    tenant.write(vec![dated(json!({"old": step}), random.i16(2000..2019))]).await.unwrap(),
                ),
                12 => {
                    let options = json!({"label": "Policy", "key": "id", "asOf": format!("{}-01-01", random.i16(2000..2019))});
                    tenant.load_csv("archive", &format!("id,old\n1,{step}\n"), options).await;
                }
                13 => {
                    log += "rename\n";
                    model.renamings += 1;
                    let [from, to] =
                        [model.renamings - 1, model.renamings].map(|number| format!("name{number}"));
                    tenant.rename_property("Policy", &from, &to).await;
                }
                _ if model.edits.is_empty() => {}
                _ => {
                    let position = random.usize(..model.edits.len());
                    let Edit { tx_time, reverted_at, .. } = model.edits[position];
                    log += &format!("{} {position}\n", if reverted_at.is_some() { "redo" } else { "undo" });
                    let request = undo(reverted_at.unwrap_or(tx_time));
                    let preview =
                        tenant.revert(RevertRequest { confirm: false, ..request.clone() }).await.unwrap();
                    let outcome = tenant.revert(request).await;
                    assert_eq!(preview.conflicts.is_empty(), outcome.is_ok(), "{outcome:?} after\n{log}");
                    // An edit that comes back can also conflict with what has changed beneath it.
                    if reverted_at.is_none() || model.conflict(position).is_some() {
                        let expected = model.conflict(position);
                        assert_eq!(outcome.is_err(), expected.is_some(), "{outcome:?} after\n{log}");
                    }
                    match outcome {
                        Ok(reply) => {
                            assert_eq!(reply.records, 1, "after\n{log}");
                            model.edits[position].reverted_at =
                                reply.tx_time.filter(|_| reverted_at.is_none());
                            undone_count += 1;
                        }
                        Err(error) => {
                            assert_eq!(error.reason(), Reason::StateConflict);
                            log += "  refused\n";
                            conflict_count += 1;
                        }
                    }
                    let earlier = random.choice(&model.edits).unwrap().tx_time;
                    for (valid, known) in YEARS.flat_map(|valid| [(valid, earlier), (valid, u64::MAX)]) {
                        let times = if known == earlier { json!({"atSourceTime": known}) } else { json!({}) };
                        let expected = model
                            .values(valid, known)
                            .map(|values| model.json(values.into_iter().enumerate()));
                        assert_eq!(
                            tenant.in_year(ID, valid, times).await,
                            expected.unwrap_or_default(),
                            "{valid} at {known} after\n{log}"
                        );
                    }
                }
            }
        }
    }
    assert!(conflict_count > 5 && undone_count > 20, "{conflict_count} and {undone_count}");
    verify(server);
}
