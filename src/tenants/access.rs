//! Knowing which of the tenants' keys hold, without reading the store for a call.
//!
//! From the first call that needs it, one task reads twice a second what has changed, which is usually nothing. A
//! call goes by that list while it is recent. It waits for a new reading only if the list is old, or does not know its
//! key, which another server may just have made. All who wait share one reading, so a flood of bad tokens keeps a
//! single read in flight. A token of a root or audience key meets none of this.

use std::future::pending;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use telha_contracts::Reason;
use telha_contracts::token::AccessKey;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::auth::grants::Grants;
use crate::auth::{AccessList, Authenticator, Caller};
use crate::error::{Error, Result};
use crate::limits;
use crate::runtime::Runtime;
use crate::store::{Space, Store};

/// Between readings, and between a stream's looks at the list. With `ACCESS_TRUSTED_FOR` it stays under five seconds.
const PERIOD: Duration = Duration::from_millis(500);
/// How long a call waits for a reading.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Access {
    store: Arc<dyn Store>,
    runtime: Arc<Runtime>,
    known: RwLock<Known>,
    /// When the latest reading began, and how it ended.
    readings: watch::Sender<Option<(Instant, Result<()>)>>,
    reading_wanted: Arc<Notify>,
    reader: Once,
}

#[derive(Default)]
struct Known {
    list: AccessList,
    /// When the last reading that succeeded began.
    as_of: Option<Instant>,
}

impl Known {
    fn is_recent(&self) -> bool {
        self.as_of.is_some_and(|as_of| as_of.elapsed() < limits::ACCESS_TRUSTED_FOR)
    }
}

impl Access {
    pub(super) fn new(store: Arc<dyn Store>, runtime: Arc<Runtime>) -> Arc<Self> {
        let (known, reading_wanted) = Default::default();
        let readings = watch::Sender::new(None);
        Arc::new(Self { store, runtime, known, readings, reading_wanted, reader: Once::new() })
    }

    /// Who a signed token or an access key speaks for.
    #[inline]
    pub async fn identify(self: &Arc<Self>, authenticator: &Authenticator, token: &[u8]) -> Result<Caller> {
        match self.judge(authenticator, token) {
            Ok((caller, true)) => return Ok(caller),
            Err(error) if error.reason() != Reason::TokenInvalid => return Err(error),
            // Nobody else writes to a local store, and our own changes are read before they are acknowledged.
            _ if self.store.is_local() && self.known.read().is_recent() => {}
            _ => Box::pin(self.catch_up()).await?,
        }
        self.judge(authenticator, token).map(|(caller, _)| caller)
    }

    /// Also says whether the verdict can be relied on.
    #[inline]
    fn judge(&self, authenticator: &Authenticator, token: &[u8]) -> Result<(Caller, bool)> {
        let caller = if token.starts_with(AccessKey::PREFIX.as_bytes()) {
            self.known.read().list.holder_of(token)?
        } else {
            authenticator
                .verify_with(token, |tenant, audience| self.known.read().list.generation(tenant, audience))?
        };
        let is_sure = !caller.has_tenant_key() || self.check(&caller)?;
        Ok((caller, is_sure))
    }

    /// Fails if the caller's key no longer holds, and otherwise says whether that is recent knowledge.
    fn check(&self, caller: &Caller) -> Result<bool> {
        let known = self.known.read();
        known.list.check(caller, &self.runtime.clock).map(|()| known.is_recent())
    }

    /// Completes when the tenant's key behind `caller` no longer holds, or may not, with the error that ends its streams.
    pub async fn withdrawn(&self, caller: &Caller) -> Error {
        if !caller.has_tenant_key() {
            return pending().await;
        }
        loop {
            match self.check(caller) {
                Ok(true) => sleep(PERIOD).await,
                // Nobody else writes to a local store, so a pause of the server leaves its list right.
                Ok(false) if self.store.is_local() && !self.is_failing() => sleep(PERIOD).await,
                Ok(false) => return unconfirmed(),
                Err(error) => return error,
            }
        }
    }

    /// Whether the latest reading failed.
    fn is_failing(&self) -> bool {
        matches!(*self.readings.borrow(), Some((_, Err(_))))
    }

    /// Returns once the list has every change that was committed before this was called.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let (asked, mut readings) = (Instant::now(), self.readings.subscribe());
        self.reader.call_once(|| {
            tokio::spawn(keep_reading(Arc::downgrade(self), self.reading_wanted.clone()));
        });
        self.reading_wanted.notify_one();
        let later = readings.wait_for(|reading| reading.as_ref().is_some_and(|(began, _)| *began >= asked));
        let reading = timeout(PATIENCE, later).await.ok().and_then(|reading| reading.ok()?.clone());
        reading.map_or_else(|| Err(unconfirmed()), |(_, outcome)| outcome)
    }

    async fn read_changes(&self, began: Instant) -> Result<()> {
        let (store, after) = (self.store.clone(), self.known.read().list.revision);
        let read = move || Grants::changed_after(&*store.snapshot(Space::SERVER)?, after);
        let changed = match self.store.is_local() {
            true => read()?,
            false => self.runtime.pool.run(Space::SERVER, move |_| read()).await?,
        };
        let mut known = self.known.write();
        changed.into_iter().for_each(|grants| known.list.learn(grants));
        known.as_of = Some(began);
        Ok(())
    }
}

/// Runs for as long as the engine is open.
async fn keep_reading(access: Weak<Access>, wanted: Arc<Notify>) {
    while let Some(access) = access.upgrade() {
        let began = Instant::now();
        let outcome = access.read_changes(began).await;
        if let Err(error) = &outcome
            && !access.is_failing()
        {
            tracing::warn!(%error, "cannot read the list of access keys and generations");
        }
        access.readings.send_replace(Some((began, outcome)));
        drop(access);
        let _ = timeout(PERIOD, wanted.notified()).await;
    }
}

#[cold]
fn unconfirmed() -> Error {
    Error::new(Reason::StoreUnavailable, "the store has not said in time whether the key still holds")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use telha_contracts::Audience;
    use telha_contracts::token::{Identity, Key, Tenant};

    use super::*;
    use crate::auth::grants::{Digest, StoredKey};
    use crate::clock::Clock;
    use crate::settings::Settings;
    use crate::store::LmdbStore;

    /// Only the reader's task touches the store, so a call that never yields has read nothing.
    #[tokio::test]
    async fn a_call_waits_for_the_store_only_if_a_tenants_key_meets_an_old_list() {
        let (directory, clock) = (tempfile::tempdir().unwrap(), Clock::system());
        let store: Arc<dyn Store> = Arc::new(LmdbStore::open(directory.path()).unwrap());
        let (root, tenant, secret) =
            (Key::new([1; 32]), Tenant::new("t", "o").unwrap(), AccessKey::new([2; 32]));
        let identity = Identity::new(Audience::App, Some(tenant.clone()), None).unwrap();
        let key = StoredKey {
            digest: Digest::of(secret.secret().as_bytes()),
            audience: Audience::Read,
            created_micros: 0,
            expires_micros: None,
            created_by: String::new(),
            created_with: String::new(),
            is_from_tenant_key: false,
        };
        let write = store.write(Space::SERVER, move |server| {
            let mut grants = Grants::read(server, &tenant)?;
            grants.keys.insert("bi".into(), key.clone());
            grants.write(server)
        });
        write.await.unwrap();
        let runtime = Runtime::start(&*store, clock.clone(), Settings::default()).unwrap();
        let access = Access::new(store, Arc::new(runtime));
        let sign = |key: &Key| identity.sign(key, clock.now_seconds());
        let tokens = [sign(&root), sign(&root.for_identity(&identity)), secret.secret().into()];
        let authenticator = Authenticator::new(vec![root], Duration::from_secs(3_600), clock.clone());
        let at_once = |token: &String| {
            access.identify(&authenticator, token.as_bytes()).now_or_never().map(Result::unwrap)
        };
        let admitted_at_once = || tokens.each_ref().map(|token| at_once(token).is_some());

        assert_eq!(admitted_at_once(), [true, false, false]);
        access.catch_up().await.unwrap();
        access.known.write().as_of = Some(Instant::now() + PATIENCE);
        assert_eq!(admitted_at_once(), [true; 3]);

        let holder = at_once(&tokens[2]).unwrap();
        assert!(access.withdrawn(&holder).now_or_never().is_none());
        access.known.write().as_of = Some(Instant::now() - limits::ACCESS_TRUSTED_FOR);
        assert_eq!(admitted_at_once(), [true, false, false]);
        assert!(access.withdrawn(&holder).now_or_never().is_none());
        access.readings.send_replace(Some((Instant::now(), Err(unconfirmed()))));
        assert_eq!(access.withdrawn(&holder).await.reason(), Reason::StoreUnavailable);
        assert!(limits::ACCESS_TRUSTED_FOR + PERIOD < Duration::from_secs(5));
    }
}
