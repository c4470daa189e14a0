//! `telha tenants`: what an operator does to one tenant, which `--tenant` and `--org` name.

use serde_json::{Value, json};
use telha_contracts::Audience;
use telha_contracts::v1::{
    DeleteTenantRequest, GetAdminJobRequest, GetQuotaRequest, Quota, RepairClockRequest, SetQuotaRequest,
    Usage,
};

use super::Flags;
use super::output::{Table, from_server, note, print_json, print_line, with_confirm_flag};
use super::waiting::Wait;
use crate::client::Options;
use crate::error::{Error, Result};

/// Limit, repair or delete the tenant that --tenant and --org name
#[derive(clap::Subcommand)]
pub enum TenantsCommand {
    /// Show a tenant's usage and limits, or change some. A limit is a number, `none` or `default`
    Quota {
        /// Of records and relationships together
        #[arg(long, value_name = "LIMIT", value_parser = limit)]
        max_records: Option<Limit>,
        /// Of all versions and sources
        #[arg(long, value_name = "LIMIT", value_parser = limit)]
        max_bytes: Option<Limit>,
        /// On each server
        #[arg(long, value_name = "LIMIT", value_parser = limit)]
        max_calls_per_second: Option<Limit>,
    },
    /// Move the commits that a tenant made under a clock that was ahead back to the present
    RepairClock {
        /// Without this, only says what would move
        #[arg(long)]
        confirm: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Remove all that a tenant has, for good
    Delete {
        /// Without this, only says what would go
        #[arg(long)]
        confirm: bool,
        #[command(flatten)]
        wait: Wait,
    },
}

/// As the wire has it.
#[derive(Clone, Copy)]
pub struct Limit(Option<u64>);

fn limit(text: &str) -> Result<Limit, &'static str> {
    match text {
        "default" => Ok(Limit(None)),
        "none" => Ok(Limit(Some(u64::MAX))),
        _ => {
            text.parse().map(|number| Limit(Some(number))).map_err(|_| "give a whole number, none or default")
        }
    }
}

impl TenantsCommand {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let Options { tenant_id, organization_id, .. } = flags.options()?;
        let client = flags.connect(Audience::Operator).await?;
        let name = format!("{tenant_id}/{organization_id}");
        let job_of =
            async |job_id: &str| Ok(client.call(GetAdminJobRequest { job_id: job_id.into() }).await?.job);
        match self {
            Self::Quota { max_records, max_bytes, max_calls_per_second } => {
                let request = GetQuotaRequest {
                    tenant_id: tenant_id.clone(),
                    organization_id: organization_id.clone(),
                };
                let old = client.call(request).await?;
                if max_records.or(max_bytes).or(max_calls_per_second).is_none() {
                    return show_quota(old.quota, old.usage, flags);
                }
                let (own, keep) =
                    (old.own.unwrap_or_default(), |new: Option<Limit>, old| new.map_or(old, |new| new.0));
                let request = SetQuotaRequest {
                    tenant_id,
                    organization_id,
                    max_records: keep(max_records, own.max_records),
                    max_bytes: keep(max_bytes, own.max_bytes),
                    max_calls_per_second: keep(max_calls_per_second, own.max_calls_per_second),
                };
                let new = client.call(request).await?;
                show_quota(new.quota, new.usage, flags)
            }
            Self::RepairClock { confirm, wait } => {
                let request = RepairClockRequest { tenant_id, organization_id, confirm };
                let job_id = client.call(request).await.map_err(with_confirm_flag)?.job_id;
                if job_id.is_empty() {
                    return match flags.json {
                        true => print_json(json!({"repaired": name, "commits": 0, "ids": 0, "toCheck": 0})),
                        false => {
                            print_line(format_args!("{name} is not ahead of the clock, so nothing moves."))
                        }
                    };
                }
                let Some(job) = wait.for_job(&job_id, flags, || job_of(&job_id)).await? else {
                    return Ok(());
                };
                let stats: Value = from_server(&job.stats_json)?;
                let (commits, ids, to_check) = (&stats["commits"], &stats["total"], &stats["toCheck"]);
                if to_check != 0 {
                    note(format_args!(
                        "Some writes may have been meant for other dates (ids: {to_check}). Check those in `telha schema dead-letters`."
                    ));
                }
                match flags.json {
                    true => print_json(
                        json!({"repaired": name, "commits": commits, "ids": ids, "toCheck": to_check, "jobId": job_id}),
                    ),
                    false => print_line(format_args!(
                        "Moved {name} back to the present (commits: {commits}, ids: {ids})."
                    )),
                }
            }
            Self::Delete { confirm, wait } => {
                if flags.tenant.is_none() {
                    return Err(Error::input(
                        "name the tenant to delete with --tenant, even if it is `default`",
                    ));
                }
                let request = DeleteTenantRequest { tenant_id, organization_id, confirm };
                let job_id = client.call(request).await.map_err(with_confirm_flag)?.job_id;
                match wait.for_job(&job_id, flags, || job_of(&job_id)).await? {
                    Some(_) if flags.json => print_json(json!({"deleted": name, "jobId": job_id})),
                    Some(_) => print_line(format_args!("Deleted {name}.")),
                    None => Ok(()),
                }
            }
        }
    }
}

pub fn show_quota(quota: Option<Quota>, usage: Option<Usage>, flags: &Flags) -> Result<()> {
    let (quota, usage) = (quota.unwrap_or_default(), usage.unwrap_or_default());
    let [records, bytes, rate] = [quota.max_records, quota.max_bytes, quota.max_calls_per_second]
        .map(|limit| limit.filter(|limit| *limit < u64::MAX));
    if flags.json {
        return print_json(json!({
            "usage": {"records": usage.records, "bytes": usage.bytes},
            "quota": {"maxRecords": records, "maxBytes": bytes, "maxCallsPerSecond": rate},
        }));
    }
    let mut table = Table::new(["quota", "used", "limit"]);
    let rows = [
        ("records", Some(usage.records), records),
        ("bytes", Some(usage.bytes), bytes),
        ("calls a second", None, rate),
    ];
    for (name, used, limit) in rows {
        let text =
            |number: Option<u64>, absent: &str| number.map_or(absent.to_owned(), |number| number.to_string());
        table.add([name.to_owned(), text(used, ""), text(limit, "none")]);
    }
    table.print()
}
