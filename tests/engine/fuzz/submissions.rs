use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason};
use telha::ingest::submission::Submission;
use telha::operations::verify;
use telha::settings::Settings;

use super::Tally;
use crate::frame::caller;
use crate::long::rounds;
use crate::mutator::Mutator;
use crate::rig::Rig;

fn samples() -> [Value; 2] {
    let option = |label: &str, start: &str| json!({"label": label, "validTimes": [{"start": start}]});
    [
        json!({
            "text": "Rui é da Acme.", "stats": {"pages": 1}, "seq": 0,
            "spans": [{"start": 0, "end": 6, "locator": {"page": 1}}, {"start": 7, "end": 15}],
            "nodes": [
                {"id": "Person/rui", "labels": ["Person"], "properties": {"name": "Rui"}, "spans": [0], "sourceTime": "2021-01-01"},
                {"labels": ["Company", "Client"], "properties": {"tags": [1, {"a": null}]}, "vectors": {"v": [1, 0.5]}},
            ],
            "edges": [{"type": "AT", "from": 0, "to": 1, "validTime": {"start": "2021-05-01", "end": "2022-01-01"}, "spans": [0, 1]}],
            "setAside": [{"reason": "smudged", "span": 1, "ids": ["Person/bo"]}],
        }),
        json!({
            "nodes": [{"id": "Person/bo", "labels": ["Person"], "validTime": {"start": "2020-04-03"}}],
            "edges": [{"id": "KNOWS/1", "type": "KNOWS", "fromId": "Person/bo", "toId": "Person/rui", "properties": {"w": 1}}],
            "ambiguities": [{"key": "k", "question": "?", "nodes": [0], "ranking": ["ana"],
                "options": [option("April", "2020-04-03"), option("March", "2020-03-04")]}],
        }),
    ]
}

#[test]
fn a_submission_holds_what_serde_json_reads_in_it() {
    let (samples, mut mutator, mut tally) = (samples(), Mutator::new(13), Tally::default());
    let texts = samples.each_ref().map(Value::to_string);
    for round in 0..rounds(4_000, 200_000) {
        let text =
            if round % 2 == 0 { mutator.bytes(&texts) } else { mutator.json(&samples).to_string().into() };
        let shown = String::from_utf8_lossy(&text);
        let submission = match tally.count(Submission::parse(&text)) {
            Ok(submission) => submission,
            Err(error) => {
                assert!(
                    matches!(error.reason(), Reason::SubmissionInvalid | Reason::LimitExceeded),
                    "{error:?}: {shown}"
                );
                assert!(error.details().pointer.is_some(), "{shown}");
                continue;
            }
        };
        let given: Value = serde_json::from_slice(&text).unwrap();
        let Submission { nodes, edges, spans, set_aside, ambiguities, .. } = &submission;
        assert_eq!(
            [nodes.len(), edges.len(), spans.len(), set_aside.len(), ambiguities.len()],
            ["nodes", "edges", "spans", "setAside", "ambiguities"]
                .map(|list| given[list].as_array().map_or(0, Vec::len)),
        );
        assert_eq!(submission.text, given["text"].as_str().unwrap_or_default());
        for (number, node) in nodes.iter().enumerate() {
            let given = &given["nodes"][number];
            let properties = if given["properties"].is_null() { &json!({}) } else { &given["properties"] };
            assert!(
                node.properties.json().0 == properties.to_string().as_bytes()
                    && json!(submission.labels_of(node)) == given["labels"],
                "{shown}"
            );
            assert!(node.spans.iter().all(|span| (*span as usize) < spans.len()), "{shown}");
        }
    }
    tally.assert_mixed();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_submission_is_refused_whole_or_published_and_leaves_a_sound_store() {
    let ((rig, store), worker) =
        (Rig::probed(Settings::default()), caller("tenant", "org", Audience::Worker));
    let poll = PollJobsRequest { worker_id: "tester".into(), ..Default::default() };
    let mut leases = Box::pin(rig.engine.stream(&worker, poll).await.unwrap());
    let last_commit =
        async || rig.page(&json!({"limit": 1, "atValidTime": "2030-01-01"})).await.unwrap().coordinate_json;
    let (samples, mut mutator, mut tally) = (samples(), Mutator::new(14), Tally::default());
    for version in 0..rounds(60, 3_000) {
        let (source_name, format, content) =
            (format!("{}", version % 3), "notes".into(), version.to_string().into());
        let upload = IngestRequest {
            source_name,
            format,
            content,
            options_json: r#"{"clarify": true, "confirm": true}"#.into(),
            ..Default::default()
        };
        rig.engine.upload(&rig.app, stream::iter([Ok(upload)]).boxed()).await.unwrap();
        let (job_id, before) = (leases.next().await.unwrap().unwrap().job_id, last_commit().await);
        let (submission, node_ids) = loop {
            let submission = mutator.json(&samples);
            if submission["partial"] == true {
                continue;
            }
            let result = IngestionResult {
                job_id: job_id.clone(),
                success: true,
                result_json: submission.to_string().into(),
                ..Default::default()
            };
            match tally.count(rig.engine.call(&worker, result).await) {
                Ok(reply) => break (submission, reply.node_ids),
                Err(error) => {
                    let reasons =
                        [Reason::SubmissionInvalid, Reason::LimitExceeded, Reason::SequenceConflict];
                    assert!(reasons.contains(&error.reason()), "{error:?}: {submission}");
                    assert_eq!(last_commit().await, before, "{submission}");
                }
            }
        };
        let job = rig.engine.call(&rig.app, GetJobRequest { job_id }).await.unwrap().job.unwrap();
        assert_eq!(
            (job.state(), node_ids.len()),
            (JobState::Succeeded, submission["nodes"].as_array().map_or(0, Vec::len)),
            "{submission}"
        );
        let stats: Value = serde_json::from_slice(&job.stats_json).unwrap();
        for id in node_ids {
            let history =
                rig.engine.call(&rig.app, GetHistoryRequest { id, limit: 1, ..Default::default() }).await;
            assert!(history.is_ok() || stats["setAside"].as_u64() > Some(0), "{submission}");
        }
    }
    tally.assert_mixed();
    let report =
        tokio::task::block_in_place(|| verify(store, &telha::clock::Clock::system(), None, &mut |_, _| {}))
            .unwrap();
    assert_eq!(report.tenants[0].1.faults, [""; 0]);
}
