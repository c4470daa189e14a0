//! Background jobs while the store refuses their writes.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use telha::contracts::v1::*;
use telha::settings::Settings;
use telha::store::StoreError;
use tokio::time::{sleep, timeout};

use crate::rig::Rig;

#[tokio::test]
async fn a_job_that_meets_a_full_disk_loses_no_attempt() {
    let (rig, probe) = Rig::probed(Settings::default());
    *probe.held.lock() = Some(Vec::new());
    let (source_name, format, content) = ("people".into(), "csv".into(), "name,age\nAna,30\n".into());
    let upload = IngestRequest { source_name, format, content, ..Default::default() };
    let job_id = rig.engine.upload(&rig.app, stream::iter([Ok(upload)]).boxed()).await.unwrap().job_id;
    let outcome = async {
        // Its result is refused, and then the write that says so.
        let mut refusals = 0;
        while refusals < 2 {
            let held = probe.held.lock().as_mut().unwrap().pop();
            refusals += held.into_iter().map(|(_, write)| write.finish(Err(StoreError::DiskFull))).count();
            sleep(Duration::from_millis(1)).await;
        }
        let late = probe.held.lock().take();
        late.into_iter().flatten().for_each(|(space, write)| probe.inner.submit(space, write));
        loop {
            let request = GetJobRequest { job_id: job_id.clone() };
            match rig.engine.call(&rig.app, request).await.unwrap().job.unwrap() {
                job if job.finished_time > 0 => return (job.state(), job.attempts),
                _ => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    assert_eq!(timeout(Duration::from_secs(60), outcome).await.unwrap(), (JobState::Succeeded, 0));
}
