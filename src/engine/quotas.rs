//! Setting quotas, and holding each tenant to its rate of calls.
//!
//! Storage is counted inside commits. A call's rate cannot wait for the store, so each server keeps
//! a tenant's limit in memory and reads it again once a second.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use telha_contracts::token::Tenant;
use telha_contracts::v1::{self, *};
use telha_contracts::{Audience, Method};

use super::Engine;
use super::events::{actor, event};
use super::tenants::EMPTY_SPACE;
use crate::auth::{Caller, ServiceIdentity, TenantScope};
use crate::error::Result;
use crate::graph::{self, Account, State, account};
use crate::schema::RateLimit;
use crate::store::Space;

const FRESH_FOR: Duration = Duration::from_secs(1);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10);

/// The tenants that have called lately.
#[derive(Default)]
pub struct Callers(Mutex<HashMap<Tenant, Recent>>);

struct Recent {
    calls_per_second: Option<u64>,
    has_policies: bool,
    read_at: Instant,
    rate: RateLimit,
}

impl Callers {
    /// Only a hint.
    pub(super) fn has_policies(&self, tenant: &Tenant) -> bool {
        self.0.lock().get(tenant).is_some_and(|recent| recent.has_policies)
    }

    pub(super) fn remember(&self, tenant: &Tenant, account: &Account) {
        let (mut tenants, now) = (self.0.lock(), Instant::now());
        if tenants.len() == tenants.capacity() && !tenants.contains_key(tenant) {
            tenants.retain(|_, recent| now.duration_since(recent.read_at) < FORGOTTEN_AFTER);
            let count = tenants.len();
            tenants.reserve(count);
        }
        let rate = tenants.remove(tenant).map_or_else(|| RateLimit::new(now), |recent| recent.rate);
        let (calls_per_second, has_policies) = (account.quota.calls_per_second, account.has_policies);
        tenants.insert(tenant.clone(), Recent { calls_per_second, has_policies, read_at: now, rate });
    }

    /// Whether the caller should read the tenant's account. Others go on with what is known meanwhile.
    fn is_due(&self, tenant: &Tenant, now: Instant) -> bool {
        self.0.lock().get_mut(tenant).is_none_or(|recent| {
            let is_due = now.duration_since(recent.read_at) >= FRESH_FOR;
            recent.read_at = if is_due { now } else { recent.read_at };
            is_due
        })
    }
}

impl Engine {
    /// Counts a call against its tenant's rate. Every surface asks this before it reads the request.
    pub async fn admit_call(&self, method: &Method, caller: &Caller) -> Result<()> {
        // Workers answer to leases, and a client must always be able to ask what it is talking to.
        let is_counted = matches!(caller.audience(), Audience::App | Audience::Mcp | Audience::Admin)
            && !method.path.starts_with("/telha.v1.InfoService/");
        if is_counted { self.count_call(caller.scope()?).await } else { Ok(()) }
    }

    pub async fn count_call(&self, scope: &TenantScope) -> Result<()> {
        let now = Instant::now();
        if self.callers.is_due(scope.tenant(), now) {
            let read = async { self.account(self.readable_space(scope).await?).await };
            // If the store is away, the call itself will say so.
            if let Ok(account) = Box::pin(read).await {
                self.callers.remember(scope.tenant(), &account);
            }
        }
        let mut tenants = self.callers.0.lock();
        let Some(recent) = tenants.get_mut(scope.tenant()) else { return Ok(()) };
        let limit = recent.calls_per_second.or_else(|| self.default_quota.get().calls_per_second);
        limit.map_or(Ok(()), |limit| recent.rate.admit(limit, now))
    }

    pub async fn set_quota(
        &self,
        operator: &ServiceIdentity,
        request: SetQuotaRequest,
    ) -> Result<SetQuotaResponse> {
        operator.require(&[Audience::Operator])?;
        let tenant = Tenant::new(&request.tenant_id, &request.organization_id)?;
        let (records, bytes, calls_per_second) =
            (request.max_records, request.max_bytes, request.max_calls_per_second);
        let set = self.store.write(self.register(&tenant).await?, move |transaction| {
            account::change(transaction, |state| {
                state.account.quota = graph::Quota { records, bytes, calls_per_second };
                Ok(state.account.clone())
            })
        });
        let account = set.await?;
        self.callers.remember(&tenant, &account);
        self.events.record(event("quota_set", &tenant, actor(operator))).await?;
        let (quota, usage) = self.quota_and_usage(&account);
        Ok(SetQuotaResponse { quota, usage })
    }

    pub async fn get_quota(
        &self,
        operator: &ServiceIdentity,
        request: GetQuotaRequest,
    ) -> Result<GetQuotaResponse> {
        operator.require(&[Audience::Operator])?;
        let space = self.space_of(&Tenant::new(&request.tenant_id, &request.organization_id)?).await?;
        let account = self.account(space.unwrap_or(EMPTY_SPACE)).await?;
        let (quota, usage) = self.quota_and_usage(&account);
        Ok(GetQuotaResponse { quota, usage, own: Some(quota_message(account.quota)) })
    }

    pub async fn get_schema_capabilities(
        &self,
        scope: &TenantScope,
        _: GetSchemaCapabilitiesRequest,
    ) -> Result<GetSchemaCapabilitiesResponse> {
        scope.require(&[Audience::App, Audience::Admin])?;
        let (quota, usage) = self.quota_and_usage(&self.account(self.readable_space(scope).await?).await?);
        let allowed =
            SCHEMA_SERVICE.methods.iter().filter(|method| method.audiences.contains(&scope.audience()));
        Ok(GetSchemaCapabilitiesResponse {
            methods: allowed.map(|method| method.name.into()).collect(),
            usage,
            quota,
        })
    }

    pub(super) async fn account(&self, space: Space) -> Result<Account> {
        let state = self.read_small(space, State::peek).await?;
        // So status hears at once of a tenant in use that another server has put ahead of the clock.
        self.problems.note(space, &state);
        Ok(state.account)
    }

    pub(super) fn quota_and_usage(&self, account: &Account) -> (Option<v1::Quota>, Option<v1::Usage>) {
        let usage = v1::Usage { records: account.usage.records, bytes: account.usage.bytes };
        (Some(quota_message(account.quota.or(self.default_quota.get()))), Some(usage))
    }
}

fn quota_message(quota: graph::Quota) -> v1::Quota {
    v1::Quota {
        max_records: quota.records,
        max_bytes: quota.bytes,
        max_calls_per_second: quota.calls_per_second,
    }
}
