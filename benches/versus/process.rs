//! What a process uses, as Linux reports it. Elsewhere every figure is zero.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

const TICKS_PER_SECOND: f64 = 100.0;
/// Longer than Telha waits before it takes a pause in the writes as a chance to tidy up.
const REST: Duration = Duration::from_millis(250);
const PARENT: usize = 1;
const OWN_TICKS: Range<usize> = 11..13;
const ENDED_CHILDREN_TICKS: Range<usize> = 13..15;

/// The processor time of these processes and of their children, living or not.
pub fn cpu_seconds(parents: &[u32]) -> f64 {
    let ticks = |pid: u32| {
        let fields = stat(pid)?;
        let is_counted = parents.contains(&pid) || parents.contains(&(fields[PARENT] as u32));
        is_counted.then(|| fields[OWN_TICKS].iter().chain(&fields[ENDED_CHILDREN_TICKS]).sum::<u64>())
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(ticks).sum::<u64>() as f64 / TICKS_PER_SECOND
}

pub fn own_cpu_seconds() -> f64 {
    stat(std::process::id()).map_or(0, |fields| fields[OWN_TICKS].iter().sum()) as f64 / TICKS_PER_SECOND
}

/// The fields that follow the name.
fn stat(pid: u32) -> Option<Vec<u64>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').map(|field| field.parse().unwrap_or(0)).collect())
}

/// Waits out the work that the servers have put off, and gives their processor time.
pub async fn settle(servers: &[u32]) -> f64 {
    let mut before = cpu_seconds(servers);
    loop {
        tokio::time::sleep(REST).await;
        let now = cpu_seconds(servers);
        if now - before < 1.5 / TICKS_PER_SECOND {
            return now;
        }
        before = now;
    }
}

/// Resident memory that no file backs: the heap and the stacks.
pub fn heap_megabytes(pid: u32) -> f64 {
    status(pid, "RssAnon:") * 1024.0 / 1e6
}

pub fn threads_and_files(pid: u32) -> f64 {
    status(pid, "Threads:") + fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count) as f64
}

pub fn directory_megabytes(path: &Path) -> std::io::Result<f64> {
    use std::os::unix::fs::MetadataExt;
    fs::read_dir(path)?.map(|entry| Ok(entry?.metadata()?.blocks() as f64 * 512.0 / 1e6)).sum()
}

fn status(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    value.and_then(|value| value.parse().ok()).unwrap_or(0.0)
}
