//! Holding a tenant to its quota.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::RwLock;

use crate::error::{Error, Result};
use crate::graph::{Account, Hook, Quota, Usage};
use crate::settings::QuotaSettings;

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

/// One tenant's recent calls, as a bucket that leaks at the allowed rate and holds one second of it.
pub struct RateLimit {
    level: f64,
    measured_at: Instant,
}

impl RateLimit {
    pub fn new(now: Instant) -> Self {
        Self { level: 0.0, measured_at: now }
    }

    pub fn admit(&mut self, per_second: u64, now: Instant) -> Result<()> {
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
    use std::time::Duration;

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
