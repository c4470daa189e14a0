//! What an erasure costs.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use telha::contracts::v1::*;
use telha::settings::Settings;
use tokio::time::sleep;

use crate::rig::Rig;

const SOURCES: u64 = 150;

#[tokio::test]
async fn erasing_a_record_reads_no_source_that_has_nothing_to_do_with_it() {
    let (rig, probe) = Rig::probed(Settings::default());
    for number in 0..SOURCES {
        let upload = IngestRequest {
            source_name: number.to_string(),
            format: "csv".into(),
            options_json: r#"{"label": "Person", "key": "key"}"#.into(),
            content: format!("key,age\n{number},30\n").into(),
            ..Default::default()
        };
        rig.engine.upload(&rig.app, stream::iter([Ok(upload)]).boxed()).await.unwrap();
    }
    while rig.properties(serde_json::json!({"limit": SOURCES})).await.len() < SOURCES as usize {
        sleep(Duration::from_millis(10)).await;
    }
    // The least of several, since background work is counted too.
    let mut least_rows = u64::MAX;
    for number in 0..5 {
        let erase = EraseRecordRequest { id: format!("Person/{number}"), confirm: true };
        probe.take_counts();
        let reply = rig.engine.call(&rig.admin, erase).await;
        assert!(reply.unwrap().complete);
        least_rows = least_rows.min(probe.take_counts().rows);
    }
    assert!(least_rows < SOURCES, "{least_rows} rows");
}
