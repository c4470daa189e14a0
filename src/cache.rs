//! A cache with a bound on the total weight of its items. `quick_cache` chooses what to evict.
//!
//! Left to its defaults, that library refuses an item that nearly fills the cache, may evict an item for having
//! grown, and evicts new items before old ones that nobody uses. Ours are costly to make and about to be used, so
//! whatever is put here stays until something else needs its room.

use std::hash::Hash;

use foldhash::fast::RandomState;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

pub struct WeightedCache<K, V>(Cache<K, (V, usize), StatedWeight, RandomState>);

struct StatedWeight;

impl<K, V> Weighter<K, (V, usize)> for StatedWeight {
    fn weight(&self, _: &K, (_, weight): &(V, usize)) -> u64 {
        *weight as u64
    }
}

impl<K: Copy + Eq + Hash, V> WeightedCache<K, V> {
    pub fn new(capacity: usize) -> Self {
        let options = OptionsBuilder::new()
            .weight_capacity(capacity as u64)
            .hot_allocation(1.0)
            .build()
            .expect("the capacity is set");
        Self(Cache::with_options(options, StatedWeight, RandomState::default(), DefaultLifecycle::default()))
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity() as usize
    }

    pub fn weight(&self) -> usize {
        self.0.weight() as usize
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.0.get(&key).map(|(value, _)| value)
    }

    /// Like [`get`](Self::get), but it does not count as a use.
    pub fn peek(&self, key: K) -> Option<&V> {
        self.0.peek(&key).map(|(value, _)| value)
    }

    /// Evicts others to make room. An item heavier than the capacity is dropped, and one of no weight is never evicted.
    pub fn put(&mut self, key: K, value: V, weight: usize) {
        // Room for a new key is made before it enters. The use then keeps it from being the next to go.
        self.0.remove(&key);
        self.0.insert(key, (value, weight));
        self.0.get(&key);
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.0.remove(&key).map(|(_, (value, _))| value)
    }

    pub fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.0.retain(|_, (value, _)| keep(value));
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, (value, _))| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_fits_is_kept_and_the_bound_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        for capacity in [0, 1, 1_000, 2 << 30] {
            let mut cache = WeightedCache::new(capacity);
            for _ in 0..5_000 {
                let weights =
                    [0, capacity, capacity + 1, random.usize(..=capacity), random.usize(..=capacity / 16)];
                let (key, weight) = (random.u8(..20), random.choice(weights).unwrap());
                cache.get(random.u8(..20));
                cache.put(key, weight, weight);
                assert_eq!(cache.peek(key), (weight <= capacity).then_some(&weight));
                assert!(cache.values().sum::<usize>() <= capacity);
            }
        }
    }

    #[test]
    fn abandoned_items_give_way_to_new_ones() {
        let mut cache = WeightedCache::new(100);
        (0..1_000).for_each(|key| cache.put(key, (), 1));
        let kept = (950..1_000).filter(|key| cache.peek(*key).is_some()).count();
        assert!(kept >= 49, "{kept}");
    }
}
