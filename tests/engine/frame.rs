//! Opening an engine, and the registry of tenants.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use telha::auth::{Authenticator, Caller, TenantScope};
use telha::clock::Clock;
use telha::contracts::Audience;
use telha::contracts::token::{Identity, Key, Tenant};
use telha::engine::Engine;
use telha::engine::tenants::{EMPTY_SPACE, Tenants};
use telha::graph::tag;
use telha::settings::Settings;
use telha::store::{LmdbStore, Space, Store, StoreError};

use crate::store_probe::{Faults, ProbeStore};

/// The only way to a caller, or to its scope, is a real token.
pub fn caller(tenant_id: &str, organization_id: &str, audience: Audience) -> Caller {
    let (key, clock) = (Key::new([7; 32]), Clock::system());
    let identity = Identity::fitting(audience, &Tenant::new(tenant_id, organization_id).unwrap(), "tester");
    let token = identity.unwrap().sign(&key, clock.now_seconds());
    Authenticator::new(vec![key], Duration::from_secs(300), clock).verify(token.as_bytes()).unwrap()
}

pub fn scope(tenant_id: &str, organization_id: &str, audience: Audience) -> TenantScope {
    caller(tenant_id, organization_id, audience).scope().unwrap().clone()
}

fn open(store: &Arc<dyn Store>) -> telha::Result<Arc<Engine>> {
    Engine::open(store.clone(), Clock::system(), Settings::default())
}

#[tokio::test]
async fn a_store_of_a_newer_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let store: Arc<dyn Store> = Arc::new(LmdbStore::open(directory.path()).unwrap());
    open(&store).unwrap();
    open(&store).unwrap();
    let mark_newer = store.write(Space::SERVER, |transaction| {
        transaction.put(&[tag::FORMAT_VERSION], &999_u32.to_be_bytes());
        Ok::<_, StoreError>(())
    });
    mark_newer.await.unwrap();
    assert!(open(&store).err().unwrap().to_string().contains("format 999"));
}

#[tokio::test]
async fn only_a_write_registers_a_tenant_and_every_server_then_agrees_on_its_space() {
    let directory = tempfile::tempdir().unwrap();
    let probe = ProbeStore::new(Arc::new(LmdbStore::open(directory.path()).unwrap()), 1);
    let store: Arc<dyn Store> = probe.clone();
    let (first, second) = (open(&store).unwrap(), open(&store).unwrap());
    let scopes = [("a", "b"), ("b", "a"), ("A", "b"), ("a", "b.c"), ("a.b", "c")]
        .map(|(tenant_id, organization_id)| scope(tenant_id, organization_id, Audience::App));
    let registry = Tenants::new(store.clone(), Clock::system());
    for scope in &scopes {
        assert_eq!(first.readable_space(scope).await.unwrap(), EMPTY_SPACE);
    }
    assert_eq!(registry.list(Space::SERVER, 10).unwrap(), []);

    probe.set_faults(Faults { conflict: 0.5, ..Faults::default() });
    let racing = scopes.iter().flat_map(|scope| [second.writable_space(scope), second.writable_space(scope)]);
    let spaces = try_join_all(racing).await.unwrap();
    for (scope, pair) in scopes.iter().zip(spaces.chunks(2)) {
        assert_eq!([first.readable_space(scope).await.unwrap(); 2], pair);
        assert_eq!(registry.name_of(pair[0]).unwrap().as_ref(), Some(scope.tenant()));
    }
    let listed =
        |after, limit| registry.list(after, limit).unwrap().iter().map(|entry| entry.0.0).collect::<Vec<_>>();
    assert_eq!((listed(Space::SERVER, 2), listed(Space(2), 10)), (vec![1, 2], vec![3, 4, 5]));
    assert_eq!(registry.name_of(Space(6)).unwrap(), None);
}
