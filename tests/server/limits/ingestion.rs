use std::cell::Cell;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use telha::limits::*;

use super::*;
use crate::long::{is_long, rounds};
use crate::working::{App, FORMAT, Worker, next, parsed, result};

const MIB: usize = 1 << 20;

/// `tests/run` goes through both back ends. These tests are slow, and what they try comes before the store.
fn is_left_to_lmdb() -> bool {
    std::env::var_os("TELHA_TEST_POSTGRES_URL").is_some() && !is_long()
}

/// A job's failure, or else the first row that it set aside, as an error.
async fn loaded(app: &App, name: &str, format: &str, options: Value, content: &[u8]) -> Result<()> {
    let job_id = app.upload(name, format, options, content).await?.job_id;
    let job = loop {
        let job = app.job(&job_id).await;
        if job.finished_time > 0 {
            break job;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    };
    let mut letters = app.0.stream(StreamDeadLettersRequest { job_id, ..Default::default() }).await?;
    assert!(job.attempts <= 1, "{job:?}");
    letters
        .message()
        .await?
        .map_or(Ok(()), |letter| Err(Error::new(Reason::LimitExceeded, letter.dead_letter.unwrap().reason)))
}

#[tokio::test]
async fn of_files() {
    if is_left_to_lmdb() {
        return;
    }
    let trial = Trial::start(MEMORY_BYTES).await;
    let app = App(trial.app.clone());
    trial
        .edge("a source's name", NAME_BYTES, 15 * MIB, async |bytes| {
            app.upload(&letters(bytes), FORMAT, json!({}), b"").await
        })
        .await;
    trial
        .edge("a format", FORMAT_BYTES, 15 * MIB, async |bytes| {
            app.upload("a", &letters(bytes), json!({}), b"").await
        })
        .await;
    trial
        .edge("options", OPTIONS_BYTES, 15 * MIB, async |bytes| {
            // The upload adds it.
            let options = object_of(bytes - r#","confirm":true"#.len());
            app.upload("a", FORMAT, parsed(options.as_bytes()), b"").await
        })
        .await;
    let declared = async |bytes| {
        let first = IngestRequest {
            source_name: "a".into(),
            format: FORMAT.into(),
            size_bytes: Some(bytes as u64),
            ..Default::default()
        };
        trial.app.upload(stream::iter([first])).await
    };
    trial.sides("a declared size", SOURCE_BYTES, 0, &[SOURCE_BYTES + 1, usize::MAX], declared).await;
    let app = &app;
    let queued = async |count| {
        try_join_all((0..count).map(|version| async move {
            app.upload("line", FORMAT, json!({"v": [count, version]}), b"").await
        }))
        .await
    };
    trial.sides("waiting versions", JOBS_PER_LANE, JOBS_PER_LANE, &[1], queued).await;

    let csv = async |text: String| loaded(app, "table", "csv", json!({}), text.as_bytes()).await;
    trial
        .edge("columns", COLUMNS, 100_000, async |count| {
            csv(format!("{}\n{}1\n", names(count).join(","), "1,".repeat(count - 1))).await
        })
        .await;
    trial
        .edge("a column's name", COLUMN_NAME_BYTES, MIB / 2, async |bytes| {
            csv(format!("a,{}\n1,2\n", letters(bytes))).await
        })
        .await;
    trial
        .edge("a row's properties", PROPERTIES_BYTES, 2 * MIB, async |bytes| {
            csv(format!("title\nx\n{}\n", letters(bytes - 12))).await
        })
        .await;
    let far = rounds(2 * ROW_BYTES + MIB, 600 * MIB);
    trial
        .sides("a row", ROW_BYTES, rounds(MIB, ROW_BYTES - 10), &[far], async |bytes| {
            csv(format!("a,b\n1,2\n3,4{}\n", " ".repeat(bytes))).await
        })
        .await;
    let json = async |bytes| {
        loaded(app, "objects", "json", json!({}), format!("[{{\"a\": 1{}}}]", " ".repeat(bytes)).as_bytes())
            .await
    };
    trial.sides("a JSON row", ROW_BYTES, rounds(MIB, ROW_BYTES - 10), &[far], json).await;
    trial.finish();
}

#[tokio::test]
async fn of_workers() {
    if is_left_to_lmdb() {
        return;
    }
    let trial = Trial::start(MEMORY_BYTES).await;
    let (app, worker) = (App(trial.app.clone()), Worker::of(&trial.server).await);
    let poll = async |formats, max_in_flight| {
        worker.client.stream(PollJobsRequest { worker_id: worker.id.clone(), formats, max_in_flight }).await
    };
    trial
        .edge("leases", LEASES_PER_STREAM, u32::MAX as usize, async |count| {
            poll(names(1), count as u32).await
        })
        .await;
    trial.edge("formats", FORMATS_PER_STREAM, 400_000, async |count| poll(names(count), 1).await).await;
    let heartbeat = async |count| {
        let job_ids = vec!["00000001-0000-8001-8000-000000000001".into(); count];
        call(&worker.client, HeartbeatRequest { worker_id: worker.id.clone(), job_ids, ..Default::default() })
            .await
    };
    trial.edge("a heartbeat", LEASES_PER_STREAM, 400_000, heartbeat).await;

    let (leases, sources) = (tokio::sync::Mutex::new(worker.poll(&[FORMAT], 1_000).await), Cell::new(0));
    let lease = async || {
        app.upload(&sources.replace(sources.get() + 1).to_string(), FORMAT, json!({"clarify": true}), b"x")
            .await
            .unwrap();
        result(&next(&mut *leases.lock().await).await, &json!({}))
    };
    let failure = async |bytes| {
        call(
            &worker.client,
            IngestionResult {
                success: false,
                permanent: true,
                failure_reason: letters(bytes),
                ..lease().await
            },
        )
        .await
    };
    trial
        .sides(
            "a worker's request",
            WORKER_REQUEST_BYTES,
            WORKER_REQUEST_BYTES - 100,
            &[3 * WORKER_REQUEST_BYTES],
            failure,
        )
        .await;

    // The members of a submission, after one span and unless they bring their own.
    let submit = async |members: String| {
        let span = if members.starts_with(r#""spans""#) { "" } else { r#""spans":[{"start":0,"end":0}],"# };
        call(
            &worker.client,
            IngestionResult { result_json: format!("{{{span}{members}}}").into(), ..lease().await },
        )
        .await
    };
    let node = r#"{"labels":["A"]}"#;
    trial
        .edge("nodes", WRITES_PER_CALL, 300_000, async |count| {
            submit(format!(r#""nodes":{}"#, list(count, node))).await
        })
        .await;
    trial
        .edge("spans", SPANS_PER_SUBMISSION, 300_000, async |count| {
            submit(format!(r#""spans":{}"#, list(count, r#"{"start":0,"end":0}"#))).await
        })
        .await;
    trial
        .edge("a record's spans", SPANS_PER_RECORD, 500_000, async |count| {
            submit(format!(r#""nodes":[{{"labels":["A"],"spans":{}}}]"#, list(count, 0))).await
        })
        .await;
    trial
        .edge("a locator", LOCATOR_BYTES, 8 * MIB, async |bytes| {
            submit(format!(r#""spans":[{{"start":0,"end":0,"locator":{}}}]"#, object_of(bytes))).await
        })
        .await;
    let located = async |nodes, spans| {
        let node = format!(r#"{{"labels":["A"],"spans":{}}}"#, list(spans, 0));
        let span = format!(r#"{{"start":0,"end":0,"locator":{}}}"#, object_of(LOCATOR_BYTES));
        submit(format!(r#""spans":[{span}],"nodes":{}"#, list(nodes, node))).await
    };
    trial
        .sides(
            "a record's locators",
            LOCATORS_PER_RECORD_BYTES,
            256,
            &[257, SPANS_PER_RECORD],
            async |count| located(1, count).await,
        )
        .await;
    trial
        .sides("all records' locators", WORKER_REQUEST_BYTES, rounds(10, 235), &[1_000], async |count| {
            located(count, 256).await
        })
        .await;
    trial
        .edge("stats", STATS_BYTES, 8 * MIB, async |bytes| {
            submit(format!(r#""stats":{}"#, object_of(bytes))).await
        })
        .await;
    let set_aside = async |bytes, ids| {
        submit(format!(
            r#""setAside":[{{"span":0,"reason":"{}","ids":{}}}]"#,
            letters(bytes),
            list(ids, r#""A/1""#)
        ))
        .await
    };
    trial.edge("a reason", SENTENCE_BYTES, 8 * MIB, async |bytes| set_aside(bytes, 1).await).await;
    trial.edge("a row's ids", IDS_PER_ROW, 300_000, async |count| set_aside(1, count).await).await;

    let questions = async |count, bytes, options, people| {
        let option = |label| json!({"label": label, "validTimes": [{"start": "2020-01-01"}]});
        let options = Vec::from_iter(names(options).into_iter().map(option));
        let question = |node| json!({"question": letters(bytes), "nodes": [node], "options": options, "ranking": names(people)});
        submit(format!(
            r#""nodes":{},"ambiguities":{}"#,
            list(count, node),
            Value::from_iter((0..count).map(question))
        ))
        .await
    };
    trial
        .edge("questions", QUESTIONS_PER_VERSION, 10_000, async |count| questions(count, 1, 2, 0).await)
        .await;
    trial
        .sides("the questions' size", QUESTIONS_BYTES, 480, &[1_000], async |count| {
            questions(count, SENTENCE_BYTES, 2, 0).await
        })
        .await;
    trial.edge("choices", CHOICES_PER_QUESTION, 20_000, async |count| questions(1, 1, count, 0).await).await;
    trial.edge("people", PEOPLE_PER_QUESTION, 100_000, async |count| questions(1, 1, 2, count).await).await;

    let run = async |bytes| {
        call(&trial.app, RunConnectorRequest { name: "drive".into(), payload_json: object_of(bytes).into() })
            .await
    };
    trial.edge("a connector's payload", SYNC_PAYLOAD_BYTES, 15 * MIB, run).await;
    trial.finish();
}

/// These take a gigabyte of disk, and so are tried only in the long form.
#[tokio::test]
async fn of_whole_sources() {
    if !is_long() {
        return;
    }
    let trial = Trial::start(MEMORY_BYTES).await;
    let streamed = async |bytes: usize| {
        let first =
            IngestRequest { source_name: "large".into(), format: FORMAT.into(), ..Default::default() };
        let piece = move |start: usize| IngestRequest {
            content: vec![0; MIB.min(bytes - start)],
            ..Default::default()
        };
        trial.app.upload(stream::iter([first]).chain(stream::iter((0..bytes).step_by(MIB).map(piece)))).await
    };
    trial.sides("a source", SOURCE_BYTES, SOURCE_BYTES, &[1 << 50], streamed).await;
    trial.finish();

    let trial = Trial::start(MEMORY_FOR_COMMITS_BYTES).await;
    let history = async |rows: usize| {
        let row = |number| format!("m{rows},{},{}\n", 1_600_000_000 + number, letters(20_000));
        let options = json!({"key": "id", "validFrom": "at", "types": {"at": "unix-seconds"}});
        let file = String::from_iter(["id,at,value\n".into()].into_iter().chain((0..rows).map(row)));
        let outcome =
            loaded(&App(trial.app.clone()), &format!("meter{rows}"), "csv", options, file.as_bytes()).await;
        outcome.inspect_err(|error| {
            assert!(error.to_string().starts_with("too many rows have the key of line "), "{error}")
        })
    };
    trial.sides("rows under one key", COMMIT_BYTES, 13_000, &[20_000], history).await;
    trial.finish();
}
