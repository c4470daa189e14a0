//! `telha status`, `tenants`, `events` and `diagnostics`

use indicatif::HumanBytes;
use telha_contracts::v1::*;
use telha_contracts::{Audience, Reason};

use super::{named_ids, print_message, tenant_name};
use crate::cli::Flags;
use crate::cli::output::{Table, escaped, from_server, print_json, print_line, tx_time};
use crate::cli::tenants::TenantsCommand;
use crate::error::{Error, Result};
use crate::transcode::Shape;

const TENANTS_PER_CALL: u32 = 1_000;

/// Say how the server is doing. It exits with 7 if the server or its store is down, 1 if a tenant is damaged, and 5
/// if one is refused for being ahead of the clock
#[derive(clap::Args)]
pub struct Status {}

impl Status {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let status = flags.connect(Audience::Operator).await?.call(GetStatusRequest {}).await?;
        if flags.json {
            print_message(&Shape::of::<GetStatusResponse>(), &status)?;
        } else {
            let GetStatusResponse { calls_answered, calls_failed, calls_in_flight, calls_waiting, .. } =
                status;
            let health = if status.problem.is_empty() { "healthy" } else { "FAILING" };
            let lines = [
                format!("server   {}, up since {}", status.daemon_version, tx_time(status.start_time)),
                format!("store    {}, {health}, {}", status.back_end, HumanBytes(status.store_bytes)),
                format!("tenants  {}", status.tenant_count),
                format!("calls    {calls_answered} answered, {calls_failed} of them failed"),
                format!("now      {calls_in_flight} in progress, {calls_waiting} waiting for a thread"),
                format!("watches  {}", status.open_watches),
                format!("jobs     {} ready, {} leased", status.jobs_ready, status.jobs_leased),
            ];
            lines
                .into_iter()
                .chain(problem_lines(&status))
                .try_for_each(|line| print_line(escaped(&line)))?;
        }
        if !status.problem.is_empty() {
            return Err(Error::new(Reason::StoreUnavailable, status.problem));
        }
        // The worst comes first.
        status.tenant_problems.iter().find(|problem| !problem.is_warning).map_or(Ok(()), |problem| {
            let reason = Reason::from_slug(&problem.reason).unwrap_or(Reason::Internal);
            Err(Error::new(reason, format!("{} needs an operator", subject(problem))))
        })
    }
}

fn subject(problem: &TenantProblem) -> String {
    match tenant_name(&problem.tenant_id, &problem.organization_id) {
        name if name.is_empty() => "the server's own data".into(),
        name => name,
    }
}

fn problem_lines(status: &GetStatusResponse) -> Vec<String> {
    let line = |problem: &TenantProblem| {
        let gravity = if problem.is_warning { "warning" } else { "PROBLEM" };
        format!("{gravity}  {}: {}: {}", subject(problem), problem.reason, problem.message)
    };
    let mut lines: Vec<_> = status.tenant_problems.iter().map(line).collect();
    let GetStatusResponse { tenants_damaged, tenants_ahead, tenants_unchecked, .. } = *status;
    if tenants_damaged + tenants_ahead > lines.len() as u64 {
        lines.push(format!("in all   {tenants_damaged} damaged, {tenants_ahead} ahead of the clock"));
    }
    if tenants_unchecked > 0 {
        lines.push(format!("pending  {tenants_unchecked} tenants are still being compared with the clock"));
    }
    lines
}

/// List the tenants with what they use, or limit, repair or delete the one that --tenant and --org name
#[derive(clap::Args)]
pub struct Tenants {
    #[command(subcommand)]
    command: Option<TenantsCommand>,
}

impl Tenants {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        if let Some(command) = self.command {
            return command.run(flags).await;
        }
        let (client, shape) = (flags.connect(Audience::Operator).await?, Shape::of::<TenantSummary>());
        let (mut table, mut cursor) = (Table::new(["tenant", "records", "size", "last commit"]), None);
        loop {
            let page = client.call(ListTenantsRequest { limit: TENANTS_PER_CALL, cursor }).await?;
            for tenant in &page.tenants {
                if flags.json {
                    print_message(&shape, tenant)?;
                    continue;
                }
                let last_commit = Some(tenant.last_tx_time).filter(|time| *time != 0).map(tx_time);
                let quota = tenant.quota.clone().unwrap_or_default();
                let figures = tenant.usage.as_ref().map(|Usage { records, bytes }| {
                    let size = share(*bytes, quota.max_bytes, |bytes| HumanBytes(bytes).to_string());
                    (share(*records, quota.max_records, |count| count.to_string()), size)
                });
                let (records, size) = figures.unwrap_or_default();
                let mark = if tenant.is_damaged { " (damaged)" } else { "" };
                table.add([
                    tenant_name(&tenant.tenant_id, &tenant.organization_id) + mark,
                    records,
                    size,
                    last_commit.unwrap_or_default(),
                ]);
            }
            cursor = page.next_cursor;
            if cursor.is_none() {
                return if flags.json { Ok(()) } else { table.print() };
            }
        }
    }
}

/// `12 of 100`, or with no limit `12`.
fn share(used: u64, limit: Option<u64>, text: fn(u64) -> String) -> String {
    limit
        .filter(|limit| *limit < u64::MAX)
        .map_or(text(used), |limit| format!("{} of {}", text(used), text(limit)))
}

/// Print what has happened to the server, and who did it: all of it, or what concerns --tenant
#[derive(clap::Args)]
pub struct Events {
    /// How many of the newest to print
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Go on printing new ones
    #[arg(long, short)]
    follow: bool,
}

impl Events {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let (client, shape) = (flags.connect(Audience::Operator).await?, Shape::of::<Event>());
        let print = |event: &Event| {
            if flags.json {
                return print_message(&shape, event);
            }
            let Event { kind, actor, detail, .. } = event;
            let (time, tenant) = (tx_time(event.time), tenant_name(&event.tenant_id, &event.organization_id));
            let rest = [tenant.as_str(), detail, &event.job_id]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>();
            print_line(escaped(format!("{time:27}  {kind:17}  {actor:12}  {}", rest.join(": ")).trim_end()))
        };
        let (tenant_id, organization_id) = named_ids(flags)?;
        let only = tenant_name(&tenant_id, &organization_id);
        let request =
            ListEventsRequest { cursor: None, newest: true, limit: self.limit, tenant_id, organization_id };
        let page = client.call(request).await?;
        page.events.iter().try_for_each(print)?;
        let mut later = client.watch(WatchEventsRequest { after_position: page.position });
        if self.follow {
            let is_wanted = |event: &&Event| {
                only.is_empty() || only == tenant_name(&event.tenant_id, &event.organization_id)
            };
            loop {
                later.next_message().await?.event.iter().filter(is_wanted).try_for_each(print)?;
            }
        }
        Ok(())
    }
}

/// Print a report to attach to a request for help. It holds no secret, and nothing of any tenant's
#[derive(clap::Args)]
pub struct Diagnostics {}

impl Diagnostics {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let export = flags.connect(Audience::Operator).await?.call(ExportDiagnosticsRequest {}).await?;
        let report: serde_json::Value = from_server(&export.report_json)?;
        if flags.json {
            print_json(report)
        } else {
            format!("{report:#}").lines().try_for_each(|line| print_line(escaped(line)))
        }
    }
}
