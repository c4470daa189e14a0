//! The calls of ingestion. Applications upload and list sources, follow their jobs, and read dead letters and
//! questions. Workers and connectors lease jobs and report on them.

mod clarifications;
mod connectors;
mod dead_letters;
mod jobs;
mod leases;
mod sources;
mod submissions;
mod unpacking;
mod uploads;
mod workers;

pub use jobs::job_message;
