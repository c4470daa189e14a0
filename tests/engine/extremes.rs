//! Unusual requests get a right answer or a clear refusal, for a bounded amount of work.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::StreamExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::error::Signal;
use telha::interrupt::Interrupt;
use telha::json::SORT_KEY_FORMAT;
use telha::query::search::{Outcome, Ranker, Ranking, Search};
use telha::query::{self, Context, Scanner};
use telha::settings::Settings;
use telha::time::format_micros;

use crate::rig::Rig;

const DAY_MICROS: u64 = 86_400_000_000;

fn days(first: u64, end: Option<u64>) -> Option<Interval> {
    Some(Interval { start: first * DAY_MICROS, end: end.map(|end| end * DAY_MICROS), ..Default::default() })
}

fn record(id: &str, labels: &[&str], valid_time: Option<Interval>) -> RecordInput {
    let labels = labels.iter().map(|label| label.to_string()).collect();
    RecordInput { id: Some(id.into()), labels, valid_time, upsert: true, ..Default::default() }
}

fn link(from_id: String, to_id: String, valid_time: Option<Interval>) -> RelationshipStandalone {
    RelationshipStandalone { r#type: "TO".into(), from_id, to_id, valid_time, ..Default::default() }
}

struct NoSearch;

impl Ranker for NoSearch {
    fn rank(&self, _: &Scanner<'_, '_>, _: &Search, _: usize) -> telha::Result<Outcome<Ranking>> {
        unreachable!("these queries do not search")
    }
}

async fn refusal(rig: &Rig, query: Value) -> Reason {
    rig.page(&query).await.unwrap_err().reason()
}

#[tokio::test]
async fn a_page_of_two_labels_does_not_read_every_record_that_has_both() {
    let (rig, probe) = Rig::probed(Settings::default());
    let both = (0..3_000).map(|number| record(&format!("A/{number}"), &["A", "B"], None));
    let others = [record("C/0", &["C", "B"], None), record("B/0", &["B", "A"], None)];
    rig.write(BatchWriteRequest { records: both.chain(others).collect(), ..Default::default() }).await;
    let mut least_rows = u64::MAX;
    // The least of a few, since background upkeep reads the store too.
    for _ in 0..3 {
        probe.take_counts();
        assert_eq!(rig.page(&json!({"find": ["A", "B"], "limit": 10})).await.unwrap().records.len(), 10);
        least_rows = least_rows.min(probe.take_counts().rows);
    }
    assert!(least_rows < 500, "{least_rows}");
    assert_eq!(rig.properties(json!({"find": ["A", "B"], "limit": 700})).await.len(), 3_002);
}

#[tokio::test]
async fn a_path_that_could_fork_without_end_is_refused() {
    let (rig, _) = Rig::probed(Settings::default());
    rig.load("T", [json!({"a": (0..8).fold(json!(1), |inner, _| json!([{"0": inner}]))})]).await;
    let path = |numbers| format!("a{}", ".0".repeat(numbers));
    assert_eq!(rig.properties(json!({"where": {path(8): 1}})).await.len(), 1);
    assert_eq!(refusal(&rig, json!({"where": {path(9): 1}})).await, Reason::LimitExceeded);
    assert_eq!(rig.try_index("T", &[&path(9)]).await.unwrap_err().reason(), Reason::LimitExceeded);
}

#[tokio::test]
async fn a_short_query_that_goes_through_a_row_many_times_is_not_brief() {
    let (rig, probe) = Rig::probed(Settings::default());
    rig.load("T", [json!({"a": vec![1; 50_000]})]).await;
    let space = rig.space().await;
    let (settings, interrupt) = (Settings::default().query, Interrupt::default());
    let inline = |query: &Value| {
        let snapshot = telha::store::Store::snapshot(&*probe, space).unwrap();
        let context = Context::new(space, &*snapshot, &settings, &interrupt, &rig.clock).inline();
        query::query(&context, query.to_string().as_bytes(), &NoSearch)
            .map(drop)
            .map_err(|error| error.details().signal)
    };
    assert_eq!(inline(&json!({"where": {"a": 2}})), Ok(()));
    let metrics: Value = (0..40).map(|number| (format!("m{number}"), json!({"$sum": "b"}))).collect();
    for query in [
        json!({"where": {"a": {"$all": vec![1; 100]}}}),
        json!({"where": {"a": "x".repeat(3_000)}}),
        json!({"orderBy": vec![json!({"field": "b"}); 40]}),
        json!({"aggregate": {"metrics": metrics}}),
    ] {
        assert_eq!(inline(&query), Err(Some(Signal::NeedsPool)), "{query}");
        rig.page(&query).await.unwrap();
    }
}

#[tokio::test]
async fn a_group_that_no_client_could_receive_is_refused() {
    let (rig, _) = Rig::probed(Settings::default());
    rig.load("T", [json!({"text": "x".repeat(1_000_000)})]).await;
    let maxima = |count| {
        let metrics: Value =
            (0..count).map(|number| (format!("m{number}"), json!({"$max": "text"}))).collect();
        json!({"aggregate": {"metrics": metrics}})
    };
    assert!(rig.page(&maxima(3)).await.unwrap().aggregates_json.len() > 3_000_000);
    assert_eq!(refusal(&rig, maxima(5)).await, Reason::LimitExceeded);
}

#[tokio::test]
async fn walks_that_outgrow_memory_together_go_on_to_later_pages_whole() {
    let mut settings = Settings::default();
    settings.query.memory_bytes = 100_000;
    let (rig, _) = Rig::probed(settings);
    rig.load("Root", (0..20).map(|_| json!({}))).await;
    rig.load("T", (0..=300).map(|number| json!({"n": number}))).await;
    let to_hub = (0..20).map(|root| link(format!("Root/{root}"), "T/0".into(), None));
    let from_hub = (1..=300).map(|leaf| link("T/0".into(), format!("T/{leaf}"), None));
    rig.write(BatchWriteRequest { relationships: to_hub.chain(from_hub).collect(), ..Default::default() })
        .await;

    let pages = rig.pages(json!({"find": "Root", "expand": [{"depth": 2, "where": {"n": 300}}]})).await;
    assert!(pages.len() > 1);
    let groups = pages.iter().flat_map(|page| &page.related);
    assert_eq!(
        Vec::from_iter(groups.map(|group| (&group.hops[..], group.truncated))),
        [(&[2][..], false); 20]
    );
}

#[tokio::test]
async fn times_that_are_no_times_break_nothing() {
    let (rig, _) = Rig::probed(Settings::default());
    rig.load("T", [json!({}), json!({})]).await;
    for time in [json!({"$serde_json::private::RawValue": 1}), json!([]), json!(true), json!(1e300)] {
        assert_eq!(refusal(&rig, json!({"atValidTime": time})).await, Reason::QueryInvalid, "{time}");
    }

    // A cursor whose valid time has been set to the largest number, and its digest made again.
    let cursor = rig.page(&json!({"limit": 1})).await.unwrap().next_cursor.unwrap();
    let mut state = URL_SAFE_NO_PAD.decode(cursor).unwrap();
    state.truncate(state.len() - 12);
    state[3..11].copy_from_slice(&i64::MAX.to_be_bytes());
    let space = rig.space().await;
    let digest = Sha256::new_with_prefix(space.0.to_be_bytes())
        .chain_update([SORT_KEY_FORMAT])
        .chain_update(&state)
        .finalize();
    state.extend_from_slice(&digest[..12]);
    assert_eq!(rig.page(&json!({"cursor": URL_SAFE_NO_PAD.encode(state)})).await.unwrap().records, []);
}

#[tokio::test]
async fn many_deletions_of_one_record_end_its_relationships_where_they_are_live() {
    let (rig, _) = Rig::probed(Settings::default());
    let records = ["T/0", "T/1"].map(|id| record(id, &["T"], days(0, None))).into();
    let relationships = vec![link("T/0".into(), "T/1".into(), days(1_000, Some(2_000)))];
    let batch = BatchWriteRequest { records, relationships, ..Default::default() };
    let id = rig.engine.call(&rig.app, batch).await.unwrap().relationship_ids.remove(0);
    // Every other day, twice over.
    let delete = |day| DeleteRecordRequest {
        id: "T/0".into(),
        valid_time: days(day, Some(day + 1)),
        ..Default::default()
    };
    let deletes = (0..3_000).step_by(2).cycle().take(3_000).map(delete).collect();
    rig.write(BatchWriteRequest { deletes, ..Default::default() }).await;

    let request = GetHistoryRequest { id, limit: 10_000, ..Default::default() };
    let history = rig.engine.call(&rig.app, request).await.unwrap().relationship_versions;
    assert_eq!(
        Vec::from_iter(history[1..].iter().map(|version| (version.deleted, version.valid_time))),
        Vec::from_iter((1_000..2_000).step_by(2).map(|day| (true, days(day, Some(day + 1)))))
    );
    let query = json!({"of": "relationships", "atValidTime": format_micros(1_001 * DAY_MICROS as i64)});
    assert_eq!(rig.page(&query).await.unwrap().relationships[0].valid_time, days(1_001, Some(1_002)));
}

#[tokio::test]
async fn a_patch_counts_for_each_span_that_it_goes_through_even_if_it_adds_nothing() {
    let (rig, _) = Rig::probed(Settings::default());
    let records = (0..300).map(|day| record("T/0", &["T"], days(day, Some(day + 1)))).collect();
    rig.write(BatchWriteRequest { records, ..Default::default() }).await;
    let properties_json = json!({"x".repeat(1_000_000): null}).to_string().into();
    let (id, valid_time) = ("T/0".into(), days(0, None));
    let patch = UpdateRecordRequest { id, properties_json, valid_time, patch: true, ..Default::default() };
    assert_eq!(rig.engine.call(&rig.app, patch).await.unwrap_err().reason(), Reason::LimitExceeded);
}

#[tokio::test]
async fn rows_that_lose_their_dates_in_a_staged_version_leave_no_sliver_of_the_old_value() {
    let (rig, _) = Rig::probed(Settings::default());
    for (value, valid_from) in
        [("old", json!({"validFrom": "2020-01-01"})), ("new", json!({"corrects": true}))]
    {
        let rows: String = (0..300).map(|row| format!("{row},{value}\n")).collect();
        let mut options = json!({"label": "Row", "key": ["id"], "columns": ["id", "value"]});
        options.as_object_mut().unwrap().extend(valid_from.as_object().unwrap().clone());
        let (source_name, format, options_json) = ("rows".into(), "csv".into(), options.to_string().into());
        let file =
            IngestRequest { source_name, format, options_json, content: rows.into(), ..Default::default() };
        let job_id =
            rig.engine.upload(&rig.app, futures_util::stream::iter([Ok(file)]).boxed()).await.unwrap().job_id;
        loop {
            let job = rig
                .engine
                .call(&rig.app, GetJobRequest { job_id: job_id.clone() })
                .await
                .unwrap()
                .job
                .unwrap();
            assert_eq!(job.failure_reason, "");
            if job.state() == JobState::Succeeded {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }
    assert_eq!(
        rig.properties(json!({"ids": ["Row/7"], "duringValidTime": {}})).await,
        [json!({"id": 7, "value": "new"})]
    );
}
