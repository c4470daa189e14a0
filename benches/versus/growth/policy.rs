//! What a policy costs the writes that it judges.

use serde_json::json;
use telha::contracts::Audience;
use telha::contracts::v1::SetPolicyRequest;

use super::{load_of, slowdown};
use crate::data::LABEL;
use crate::report::{Figure, bound};
use crate::workloads::BulkLoad;
use crate::{Bench, Result, TENANT, load};

/// `bulk_load` into two tenants of one server in turn. One has a rule for each of its ten fields.
pub async fn policy(bench: &Bench) -> Result<Vec<Figure>> {
    const GOVERNED: &str = "governed";
    let text = json!({"type": "string", "minLength": 1, "maxLength": 200});
    let schema = json!({
        "type": "object",
        "required": ["name", "email", "age", "city"],
        "properties": {
            "name": text,
            "email": {"type": "string", "pattern": "^[^@]+@[^@]+$"},
            "age": {"type": "integer", "minimum": 0, "maximum": 150},
            "city": text,
            "team": text,
            "salary": {"type": "number", "minimum": 0},
            "rating": {"type": "number", "minimum": 0, "maximum": 1},
            "active": {"type": "boolean"},
            "hired": {"type": "string", "format": "date"},
            "note": text,
        },
    });
    let server = bench.empty_server().await?;
    let request = SetPolicyRequest {
        label: LABEL.into(),
        json_schema: schema.to_string().into(),
        max_bytes: Some(4_096),
        ..Default::default()
    };
    server.connect(GOVERNED).await?.with_audience(Audience::Admin)?.call(request).await?;
    let mut loads = Vec::new();
    for tenant in [TENANT, GOVERNED] {
        load::declare_indexes(&server.connect(tenant).await?).await?;
        loads.push(load_of(BulkLoad, &server, tenant, &bench.history).await?);
    }
    let ratio = slowdown(bench, &loads[0], &loads[1]).await?;
    Ok(vec![bound("Time of `bulk_load` under a policy over that with none", ratio, 1.25, "×")])
}
