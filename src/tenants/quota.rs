//! Holding a tenant to its quota.
//!
//! Records and bytes are counted inside commits. A call's rate cannot wait for the store, so each server keeps a
//! tenant's limit in memory and reads it again once a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use quick_cache::unsync::Cache;
use telha_contracts::token::Tenant;
use telha_contracts::v1;

use crate::error::{Error, Result};
use crate::graph::{Account, Hook, Quota, Usage};
use crate::settings::QuotaSettings;

const FRESH_FOR: Duration = Duration::from_secs(1);
/// A tenant that is forgotten only has its account read again, and its rate measured afresh.
const CALLERS_REMEMBERED: usize = 100_000;

/// The quota of every tenant that has none of its own. Clones share it.
#[derive(Clone, Default)]
pub struct DefaultQuota(Arc<RwLock<Quota>>);

impl DefaultQuota {
    pub fn get(&self) -> Quota {
        *self.0.read()
    }

    pub fn set(&self, settings: &QuotaSettings) {
        let limit = |value| Some(value).filter(|value| *value > 0);
        *self.0.write() = Quota {
            records: limit(settings.max_records),
            bytes: limit(settings.max_bytes),
            calls_per_second: limit(settings.max_calls_per_second),
        };
    }

    /// The quota that holds for the account, and its usage.
    pub fn describe(&self, account: &Account) -> (Option<v1::Quota>, Option<v1::Usage>) {
        let usage = v1::Usage { records: account.usage.records, bytes: account.usage.bytes };
        (Some(quota_message(account.quota.or(self.get()))), Some(usage))
    }
}

pub fn quota_message(quota: Quota) -> v1::Quota {
    v1::Quota {
        max_records: quota.records,
        max_bytes: quota.bytes,
        max_calls_per_second: quota.calls_per_second,
    }
}

impl Hook for DefaultQuota {
    fn admit_usage(&self, account: &Account, more: Usage) -> Result<()> {
        let (quota, usage) = (account.quota.or(self.get()), account.usage);
        let dimensions = [
            ("records", quota.records, usage.records, more.records),
            ("bytes", quota.bytes, usage.bytes, more.bytes),
        ];
        for (dimension, limit, current, more) in dimensions {
            if let Some(limit) = limit.filter(|limit| more > 0 && current.saturating_add(more) > *limit) {
                let message = format!(
                    "{more} more would pass the tenant's quota of {limit} {dimension}; {current} are in use"
                );
                return Err(Error::quota(dimension, current, limit, message).guidance(
                    "Erase records or sources, or have the quota raised. Deleting frees nothing.",
                ));
            }
        }
        Ok(())
    }
}

/// What this server last read of the tenants that have called lately.
pub struct RecentCallers(Mutex<Cache<Tenant, Recent>>);

struct Recent {
    calls_per_second: Option<u64>,
    has_policies: bool,
    read_at: Instant,
    rate: RateLimit,
}

impl Default for RecentCallers {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(CALLERS_REMEMBERED)))
    }
}

impl RecentCallers {
    /// Only a hint.
    pub fn has_policies(&self, tenant: &Tenant) -> bool {
        self.0.lock().get(tenant).is_some_and(|recent| recent.has_policies)
    }

    pub fn remember(&self, tenant: &Tenant, account: &Account) {
        let (mut tenants, now) = (self.0.lock(), Instant::now());
        let rate = tenants.peek(tenant).map_or_else(|| RateLimit::new(now), |recent| recent.rate);
        let (calls_per_second, has_policies) = (account.quota.calls_per_second, account.has_policies);
        tenants.insert(tenant.clone(), Recent { calls_per_second, has_policies, read_at: now, rate });
    }

    /// Whether the caller should read the tenant's account. Others go on with what is known meanwhile.
    pub(super) fn is_due(&self, tenant: &Tenant, now: Instant) -> bool {
        self.0.lock().get_mut(tenant).is_none_or(|mut recent| {
            let is_due = now.duration_since(recent.read_at) >= FRESH_FOR;
            recent.read_at = if is_due { now } else { recent.read_at };
            is_due
        })
    }

    pub(super) fn admit(&self, tenant: &Tenant, default: &DefaultQuota, now: Instant) -> Result<()> {
        let mut tenants = self.0.lock();
        let Some(mut recent) = tenants.get_mut(tenant) else { return Ok(()) };
        let limit = recent.calls_per_second.or_else(|| default.get().calls_per_second);
        limit.map_or(Ok(()), |limit| recent.rate.admit(limit, now))
    }
}

/// One tenant's recent calls, as a bucket that leaks at the allowed rate and holds one second of it.
#[derive(Clone, Copy)]
struct RateLimit {
    level: f64,
    measured_at: Instant,
}

impl RateLimit {
    fn new(now: Instant) -> Self {
        Self { level: 0.0, measured_at: now }
    }

    fn admit(&mut self, per_second: u64, now: Instant) -> Result<()> {
        let limit = per_second as f64;
        let leaked = now.saturating_duration_since(self.measured_at).as_secs_f64() * limit;
        (self.level, self.measured_at) =
            ((self.level.min(limit) - leaked).max(0.0), now.max(self.measured_at));
        if self.level + 1.0 > limit {
            let message = format!("the tenant is over its quota of {per_second} calls a second");
            return Err(Error::quota("rate", self.level.ceil() as u64, per_second, message)
                .guidance("Retry after a pause, or put more writes in each call."));
        }
        self.level += 1.0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_one_second_passes_and_then_the_rate_does() {
        let start = Instant::now();
        let mut rate = RateLimit::new(start);
        let mut admitted_at = |millis| {
            let now = start + Duration::from_millis(millis);
            (0..100).filter(|_| rate.admit(10, now).is_ok()).count()
        };
        assert_eq!([0, 50, 550, 60_000].map(&mut admitted_at), [10, 0, 5, 10]);
    }
}
