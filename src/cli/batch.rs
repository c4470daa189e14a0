//! `telha batch`

use serde_json::value::RawValue;
use telha_contracts::Audience;
use telha_contracts::v1::{BatchWriteRequest, BatchWriteResponse};

use super::attribution::AttributionFlags;
use super::output::{from_server, print_json};
use super::{Flags, input};
use crate::error::Result;
use crate::transcode::{Reader, Shape};

/// Make writes of any kind in one commit, if what they expect still holds
#[derive(clap::Args)]
pub struct Batch {
    /// An object with any of records, updates, relationships, deletes, expect and returnWritten, as REST takes it
    /// [default: standard input]
    #[arg(value_name = "JSON")]
    batch: Option<String>,
    #[command(flatten)]
    attribution: AttributionFlags,
}

impl Batch {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let (json, mut reader) =
            (input::encoded(input::object(self.batch.as_deref(), "the batch")?), Reader::default());
        reader.object(&Shape::of::<BatchWriteRequest>(), &json, "the batch")?;
        let mut request: BatchWriteRequest = reader.finish()?;
        self.attribution.lay_over(&mut request.actor, &mut request.reason);
        let reply = flags.connect(Audience::App).await?.write(request).await?;
        print_json(from_server::<&RawValue>(&Shape::of::<BatchWriteResponse>().json(&reply)?)?)
    }
}
