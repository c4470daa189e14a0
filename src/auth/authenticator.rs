//! Verifying tokens against a set of root keys that can change while the server runs.
//!
//! A client sends the same token many times, so good signatures are remembered. The memory belongs
//! to the key set and goes with it, and a token's age is judged on every call: neither rotation nor
//! expiry is ever late.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use telha_contracts::token::{self, CLOCK_SKEW_SECONDS, Key, Tenant};
use telha_contracts::{Audience, Reason};
use tokio::sync::Notify;

use super::{Caller, Proof};
use crate::cache::WeightedCache;
use crate::clock::Clock;
use crate::error::{Error, Result};

const REMEMBERED_TOKENS: usize = 16_384;

pub struct Authenticator {
    keys: RwLock<KeySet>,
    keys_replaced: Notify,
    hasher: RandomState,
    token_ttl_seconds: AtomicU64,
    clock: Clock,
}

struct KeySet {
    roots: Vec<Key>,
    /// Found by a keyed hash, so a guess is never compared with a real token byte by byte.
    remembered: WeightedCache<u64, (Box<[u8]>, Caller)>,
}

impl KeySet {
    fn new(roots: Vec<Key>) -> Self {
        Self { roots, remembered: WeightedCache::new(REMEMBERED_TOKENS) }
    }
}

impl Authenticator {
    pub fn new(roots: Vec<Key>, token_ttl: Duration, clock: Clock) -> Self {
        let keys = RwLock::new(KeySet::new(roots));
        Self {
            keys,
            keys_replaced: Notify::new(),
            hasher: RandomState::new(),
            token_ttl_seconds: token_ttl.as_secs().into(),
            clock,
        }
    }

    /// [`verify_with`](Self::verify_with), where no tenant's key has been replaced.
    pub fn verify(&self, token: &[u8]) -> Result<Caller> {
        self.verify_with(token, |_, _| 0)
    }

    /// A remembered token is given whatever its generation, so [`AccessList::check`](super::AccessList::check) must follow.
    #[inline]
    pub fn verify_with(
        &self,
        token: &[u8],
        generation_of: impl FnOnce(&Tenant, Audience) -> u32,
    ) -> Result<Caller> {
        let caller = self.check_signature(token, generation_of)?;
        self.check_age(&caller)?;
        Ok(caller)
    }

    /// From now on only tokens of these keys hold.
    pub fn replace_keys(&self, roots: Vec<Key>) {
        *self.keys.write() = KeySet::new(roots);
        self.keys_replaced.notify_waiters();
    }

    pub fn set_token_ttl(&self, token_ttl: Duration) {
        self.token_ttl_seconds.store(token_ttl.as_secs(), Ordering::Relaxed);
    }

    /// Completes when the root key behind `caller` has been removed, with the error that ends its streams.
    pub async fn revoked(&self, caller: &Caller) -> Error {
        loop {
            let replaced = self.keys_replaced.notified();
            if let Proof::Signed { root, .. } = &caller.0.proof
                && !self.keys.read().roots.contains(root)
            {
                return Error::new(Reason::TokenInvalid, "the key that signed the token has been removed");
            }
            replaced.await;
        }
    }

    /// Completes when the token of `caller` is too old, with the error that ends its watches.
    pub async fn expired(&self, caller: &Caller) -> Error {
        loop {
            if let Err(error) = self.check_age(caller) {
                return error;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn check_signature(
        &self,
        token: &[u8],
        generation_of: impl FnOnce(&Tenant, Audience) -> u32,
    ) -> Result<Caller> {
        let hash = self.hasher.hash_one(token);
        let keys = self.keys.read();
        if let Some((known, caller)) = keys.remembered.get(hash)
            && **known == *token
        {
            return Ok(caller.clone());
        }
        let claims = token::open_with(token, &keys.roots, generation_of).map_err(|error| {
            Error::new(Reason::TokenInvalid, format!("the token is not valid: {error}")).guidance(
                "Sign with this server's root key, or with the key that `telha key` gives for the \
                 same audience and tenant, and for the --generation that `telha access generations` shows.",
            )
        })?;
        drop(keys);

        let caller = Caller::new(claims);
        let mut keys = self.keys.write();
        // The keys may have been replaced between the two locks.
        if caller.is_signed_by_any(&keys.roots) {
            keys.remembered.put(hash, (token.into(), caller.clone()), 1);
        }
        Ok(caller)
    }

    fn check_age(&self, caller: &Caller) -> Result<()> {
        let Proof::Signed { issued_at_seconds, .. } = caller.0.proof else { return Ok(()) };
        let (now_seconds, ttl_seconds) =
            (self.clock.now_seconds(), self.token_ttl_seconds.load(Ordering::Relaxed));
        let distance_seconds = now_seconds.abs_diff(issued_at_seconds);
        let fault = if issued_at_seconds > now_seconds && distance_seconds > CLOCK_SKEW_SECONDS {
            format!("the token is dated {distance_seconds} s in the future")
        } else if distance_seconds > ttl_seconds + CLOCK_SKEW_SECONDS {
            format!("the token is {distance_seconds} s old; tokens last {ttl_seconds} s")
        } else {
            return Ok(());
        };
        Err(Error::new(Reason::TokenExpired, fault)
            .guidance("Sign a new token, with `iat` in Unix seconds, and check the signer's clock."))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use telha_contracts::token::Identity;

    use super::*;

    const OLD: Key = Key::new([1; 32]);
    const NEW: Key = Key::new([2; 32]);

    fn token(key: &Key, issued_at_seconds: u64) -> Vec<u8> {
        Identity::new(Audience::Worker, None, Some("w")).unwrap().sign(key, issued_at_seconds).into_bytes()
    }

    #[test]
    fn a_remembered_token_holds_for_exactly_its_window() {
        let clock = Clock::system();
        let authenticator = Authenticator::new(vec![OLD], Duration::from_secs(300), clock.clone());
        let token = token(&OLD, 1_000_000);
        for (age_seconds, holds) in [(0, true), (-30, true), (-31, false), (330, true), (331, false)] {
            clock.shift((1_000_000 + age_seconds) * 1_000_000 - clock.now_micros());
            let refusal = authenticator.verify(&token).err().map(|error| error.reason());
            assert_eq!(refusal, (!holds).then_some(Reason::TokenExpired), "at {age_seconds} s");
        }
    }

    #[test]
    fn removing_a_key_ends_its_remembered_tokens_and_no_others() {
        let clock = Clock::system();
        let (old, new) = (token(&OLD, clock.now_seconds()), token(&NEW, clock.now_seconds()));
        let authenticator = Authenticator::new(vec![OLD], Duration::from_secs(300), clock);
        let caller = authenticator.verify(&old).unwrap();
        let mut revoked = std::pin::pin!(authenticator.revoked(&caller));
        assert!(authenticator.verify(&new).is_err());

        authenticator.replace_keys(vec![NEW, OLD]);
        assert!(authenticator.verify(&old).is_ok() && authenticator.verify(&new).is_ok());
        assert!(revoked.as_mut().now_or_never().is_none());

        authenticator.replace_keys(vec![NEW]);
        assert_eq!(authenticator.verify(&old).unwrap_err().reason(), Reason::TokenInvalid);
        assert!(authenticator.verify(&new).is_ok());
        assert!(revoked.now_or_never().is_some());
    }

    #[test]
    fn the_memory_of_tokens_is_bounded() {
        let authenticator = Authenticator::new(vec![OLD], Duration::from_secs(300), Clock::system());
        for issued_at_seconds in 0..=REMEMBERED_TOKENS as u64 {
            authenticator.check_signature(&token(&OLD, issued_at_seconds), |_, _| 0).unwrap();
        }
        assert_eq!(authenticator.keys.read().remembered.weight(), REMEMBERED_TOKENS);
    }
}
