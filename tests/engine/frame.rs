//! Opening an engine, and the registry of tenants.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use telha::auth::{Authenticator, Caller};
use telha::clock::Clock;
use telha::contracts::token::{Identity, Key, Tenant};
use telha::contracts::v1::*;
use telha::contracts::{Audience, Reason, Rpc, methods};
use telha::engine::Engine;
use telha::graph::tag;
use telha::settings::Settings;
use telha::store::{LmdbStore, Space, Store, StoreError};
use telha::tenants::{Call, EMPTY_SPACE, Envelope, Spaces};

use crate::store_probe::{Faults, ProbeStore};

/// The only way to a caller is a real token.
pub fn caller(tenant_id: &str, organization_id: &str, audience: Audience) -> Caller {
    let (key, clock) = (Key::new([7; 32]), Clock::system());
    let identity = Identity::fitting(audience, &Tenant::new(tenant_id, organization_id).unwrap(), "tester");
    let token = identity.unwrap().sign(&key, clock.now_seconds());
    Authenticator::new(vec![key], Duration::from_secs(300), clock).verify(token.as_bytes()).unwrap()
}

/// A call that waits for nothing that it need not.
pub fn hurried(caller: &Caller) -> Envelope<'_> {
    Envelope { deadline: Some(tokio::time::Instant::now()), ..caller.into() }
}

pub async fn space_of(engine: &Engine, caller: &Caller) -> Space {
    engine.tenants.of(caller.scope().unwrap()).await.unwrap().space()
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
    let callers = [("a", "b"), ("b", "a"), ("A", "b"), ("a", "b.c"), ("a.b", "c")]
        .map(|(tenant_id, organization_id)| caller(tenant_id, organization_id, Audience::App));
    let registry = Spaces::new(store.clone(), Clock::system());
    for caller in &callers {
        assert_eq!(space_of(&first, caller).await, EMPTY_SPACE);
    }
    assert_eq!(registry.list(Space::SERVER, 10).unwrap(), []);

    probe.set_faults(Faults { conflict: 0.5, ..Faults::default() });
    let register = async |caller: &Caller| {
        let call = Call::authorize(&second.tenants, BatchWriteRequest::METHOD, caller.into())?;
        call.tenant_to_write().await.map(|tenant| tenant.space())
    };
    let racing = callers.iter().flat_map(|caller| [register(caller), register(caller)]);
    let spaces = try_join_all(racing).await.unwrap();
    for (caller, pair) in callers.iter().zip(spaces.chunks(2)) {
        assert_eq!([space_of(&first, caller).await; 2], pair);
        assert_eq!(registry.name_of(pair[0]).unwrap().as_ref(), caller.tenant());
    }
    let listed =
        |after, limit| registry.list(after, limit).unwrap().iter().map(|entry| entry.0.0).collect::<Vec<_>>();
    assert_eq!((listed(Space::SERVER, 2), listed(Space(2), 10)), (vec![1, 2], vec![3, 4, 5]));
    assert_eq!(registry.name_of(Space(6)).unwrap(), None);
}

/// The surfaces refuse these earlier, so only here can the engine's own gate be seen.
#[tokio::test]
async fn the_engine_itself_lets_in_only_whom_the_contract_names() {
    let reads =
        ["Compare", "DescribeLabels", "GetHistory", "GetSourceText", "ListCommits", "ListSources", "Query"];
    for allow_writes in [false, true] {
        let (directory, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        settings.mcp.allow_writes = allow_writes;
        let store = Arc::new(LmdbStore::open(directory.path()).unwrap());
        let engine = Engine::open(store, Clock::system(), settings).unwrap();
        for method in methods() {
            let refusal = |envelope| {
                Call::authorize(&engine.tenants, method, envelope).err().map(|error| error.reason())
            };
            let nobody = Envelope { caller: None, deadline: None, trace_id: None };
            assert_eq!(refusal(nobody), (method.name != "GetAuthScheme").then_some(Reason::TokenMissing));
            let is_tool = reads.contains(&method.name) || allow_writes && method.name == "BatchWrite";
            for audience in Audience::ALL {
                let is_named = method.is_public() || method.audiences.contains(&audience);
                let outcome =
                    Call::authorize(&engine.tenants, method, (&caller("a", "b", audience)).into()).map(drop);
                let expected = if is_named || is_tool && audience == Audience::Mcp {
                    Ok(())
                } else {
                    Err(Reason::ScopeViolation)
                };
                assert_eq!(outcome.map_err(|error| error.reason()), expected, "{audience}: {}", method.name);
            }
        }
        let refused = engine.call(&caller("a", "b", Audience::App), GetStatusRequest {}).await;
        assert_eq!(refused.unwrap_err().reason(), Reason::ScopeViolation);
        engine.close().unwrap();
    }
}
