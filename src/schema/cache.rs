//! The compiled policies that a server keeps, within a bound on their size and on how long they lie unused.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::Validator;
use crate::graph::PolicyStamp;
use crate::limits;

const EXPECTED_POLICIES: usize = 1_024;

struct Kept {
    validator: Arc<Validator>,
    is_used: AtomicBool,
}

#[derive(Clone)]
struct BySize;

impl Weighter<PolicyStamp, Arc<Kept>> for BySize {
    /// A huge policy counts for less than its size. Otherwise it would be compiled again for every record.
    fn weight(&self, _: &PolicyStamp, kept: &Arc<Kept>) -> u64 {
        kept.validator.size_bytes.min(limits::COMPILED_POLICIES_BYTES / 4) as u64
    }
}

pub struct ValidatorCache(Cache<PolicyStamp, Arc<Kept>, BySize>);

impl Default for ValidatorCache {
    fn default() -> Self {
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(EXPECTED_POLICIES)
            .weight_capacity(limits::COMPILED_POLICIES_BYTES as u64)
            .build()
            .expect("both capacities are set");
        Self(Cache::with_options(options, BySize, DefaultHashBuilder::default(), DefaultLifecycle::default()))
    }
}

impl ValidatorCache {
    pub fn get(&self, stamp: PolicyStamp) -> Option<Arc<Validator>> {
        let kept = self.0.get(&stamp)?;
        kept.is_used.store(true, Relaxed);
        Some(kept.validator.clone())
    }

    pub fn keep(&self, validator: Arc<Validator>) {
        self.0.insert(validator.stamp, Arc::new(Kept { validator, is_used: AtomicBool::new(true) }));
    }

    /// Drops those that have not been used since the last call.
    pub fn drop_unused(&self) {
        self.0.retain(|_, kept| kept.is_used.swap(false, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::Policy;

    fn compiled(schema: &str) -> Arc<Validator> {
        Arc::new(Policy::new("Thing".into(), schema.as_bytes(), None).unwrap().compile().unwrap())
    }

    #[test]
    fn patterns_count_towards_the_bound_and_an_unused_policy_goes() {
        let (cache, small) = (ValidatorCache::default(), compiled(r#"{"pattern": "^\\w{1,64}$"}"#));
        let pattern = compiled(r#"{"pattern": "\\p{L}{20}"}"#);
        assert!(small.size_bytes < 50_000 && pattern.size_bytes > 500_000, "{}", pattern.size_bytes);
        cache.keep(small.clone());
        cache.keep(pattern.clone());
        cache.drop_unused();
        cache.get(small.stamp).unwrap();
        cache.drop_unused();
        assert!(cache.get(small.stamp).is_some() && cache.get(pattern.stamp).is_none());

        for _ in 0..20 {
            let mut large = Arc::into_inner(compiled("{}")).unwrap();
            large.size_bytes = limits::COMPILED_POLICIES_BYTES / 8;
            cache.keep(large.into());
        }
        assert!((4..=9).contains(&cache.0.len()), "{}", cache.0.len());
    }
}
