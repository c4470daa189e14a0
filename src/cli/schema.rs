//! `telha schema`: what a tenant's data looks like, and what is kept about it.

use serde_json::{Value, json};
use telha_contracts::v1::{DescribeLabelsRequest, GetSchemaCapabilitiesRequest, LabelDescription};

use super::input::{self, Object};
use super::output::{Table, from_server, note, print_json};
use super::times::{self, CoordinateFlags};
use super::{Flags, indexes, ingestion, migrations, policies, tenants};
use crate::error::Result;

const LABELS_PER_PAGE: u32 = 1_000;

/// Describe and manage the shape of a tenant's data
#[derive(clap::Subcommand)]
pub enum SchemaCommand {
    /// List the labels and relationship types in use, with their counts and fields
    Labels(CoordinateFlags),
    #[command(subcommand)]
    Index(indexes::IndexCommand),
    #[command(subcommand)]
    Policy(policies::PolicyCommand),
    Check(migrations::Check),
    Remediate(migrations::Remediate),
    Migrate(migrations::Migrate),
    DeadLetters(ingestion::DeadLetters),
    /// Show how much the tenant stores, and its limits
    Usage,
}

impl SchemaCommand {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        match self {
            Self::Labels(coordinate) => labels(&coordinate, flags).await,
            Self::Index(command) => command.run(flags).await,
            Self::Policy(command) => command.run(flags).await,
            Self::Check(command) => command.run(flags).await,
            Self::Remediate(command) => command.run(flags).await,
            Self::Migrate(command) => command.run(flags).await,
            Self::DeadLetters(command) => command.run(flags).await,
            Self::Usage => {
                let reply = flags.connect_to_read().await?.call(GetSchemaCapabilitiesRequest {}).await?;
                tenants::show_quota(reply.quota, reply.usage, flags)
            }
        }
    }
}

async fn labels(coordinate: &CoordinateFlags, flags: &Flags) -> Result<()> {
    let mut times = Object::new();
    coordinate.apply(&mut times);
    let request = DescribeLabelsRequest {
        coordinate_json: input::encoded(times),
        limit: LABELS_PER_PAGE,
        cursor: None,
    };
    let mut pages = flags.connect_to_read().await?.pages(request);
    let mut reply = pages.next_page().await?.unwrap_or_default();
    while let Some(page) = pages.next_page().await? {
        reply.labels.extend(page.labels);
        reply.relationship_types.extend(page.relationship_types);
    }
    if flags.json {
        return print_json(json!({
            "labels": Vec::from_iter(reply.labels.iter().map(as_json)),
            "relationshipTypes": Vec::from_iter(reply.relationship_types.iter().map(as_json)),
            "coordinate": from_server::<Value>(&reply.coordinate_json)?,
        }));
    }
    for (heading, descriptions) in [("label", &reply.labels), ("relationship", &reply.relationship_types)] {
        let mut table = Table::new([heading, "field", "count", "types"]);
        for description in descriptions {
            table.add([&description.name, "", &description.count.to_string()]);
            for field in &description.fields {
                table.add(["", &field.path, &field.count.to_string(), &field.types.join(", ")]);
            }
            if description.fields_truncated {
                table.add(["", "and more"]);
            }
        }
        if !descriptions.is_empty() {
            table.print()?;
        }
    }
    let nothing = if reply.labels.is_empty() { "No records. " } else { "" };
    note(format_args!("{nothing}Read {}", times::as_flags(&reply.coordinate_json)?));
    Ok(())
}

fn as_json(description: &LabelDescription) -> Value {
    let fields = description.fields.iter();
    let fields = fields.map(|field| json!({"path": field.path, "types": field.types, "count": field.count}));
    json!({
        "name": description.name,
        "count": description.count,
        "fields": Vec::from_iter(fields),
        "fieldsTruncated": description.fields_truncated,
    })
}
