//! What only the PostgreSQL back end has: several stores on one table, outages, and TLS.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use telha::store::{PostgresStore, Snapshot, Space, Store, StoreError, StoreResult};

use crate::postgres::{Cluster, Schema, execute};
use crate::store_conformance::{SPACE, get, increment, put};

const END_CONNECTIONS: &str =
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'telha'";

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn stores_that_start_together_share_one_counter() {
    let Some(schema) = Schema::fresh() else { return };
    let count = || {
        let store = PostgresStore::open(&schema.url).unwrap();
        let pairs =
            [(); 25].map(|()| [increment(&store), increment(&store)].map(|write| write.wait().unwrap()));
        pairs.into_iter().flatten()
    };
    let mut counts: Vec<u64> = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(count)).into_iter().flat_map(|store| store.join().unwrap()).collect()
    });
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=150));
}

#[test]
fn no_transaction_is_left_open() {
    let Some(schema) = Schema::fresh() else { return };
    let name = uuid::Uuid::now_v7();
    let store: &dyn Store = &PostgresStore::open(&format!("{}&application_name={name}", schema.url)).unwrap();
    let none_is_open = format!(
        "DO $$ BEGIN ASSERT NOT EXISTS (
            SELECT FROM pg_stat_activity WHERE application_name = '{name}' AND state <> 'idle'); END $$"
    );
    let snapshot = store.snapshot(SPACE).unwrap();
    snapshot.get(b"k").unwrap();
    store.write(SPACE, |transaction| transaction.get(b"k").map(drop)).wait().unwrap();
    assert!(execute(&schema.url, &none_is_open).is_err());
    drop(snapshot);
    wait_until("every connection is idle", || execute(&schema.url, &none_is_open).is_ok());
}

#[test]
fn a_hint_reaches_the_other_stores() {
    let Some(schema) = Schema::fresh() else { return };
    let [here, there] = [(); 2].map(|()| PostgresStore::open(&schema.url).unwrap());
    let (mut notices, mut heard) = (there.subscribe(), Vec::new());
    let spaces: Vec<_> = (u32::MAX - 999..=u32::MAX).map(Space).collect();
    spaces.iter().for_each(|space| here.notify(*space));
    wait_until("every hint is heard", || {
        heard.extend(std::iter::from_fn(|| notices.try_recv().ok()));
        heard == spaces
    });
}

#[test]
fn an_outage_is_reported_and_a_store_never_follows_its_database_through_a_restart() {
    let Some(cluster) = Cluster::start() else { return };
    let store = PostgresStore::open(&cluster.url).unwrap();
    let mut notices = store.subscribe();

    // Connections that die while idle cost no call anything.
    let read = || store.snapshot(SPACE)?.get(b"count").map(drop);
    execute(&cluster.url, END_CONNECTIONS).unwrap();
    read().unwrap();
    execute(&cluster.url, END_CONNECTIONS).unwrap();
    assert_eq!(increment(&store).wait().unwrap(), 1);
    assert_eq!(notices.blocking_recv().unwrap(), Space::SERVER);
    assert_eq!(PostgresStore::open(&cluster.url).unwrap().lineage(), store.lineage());

    cluster.crash();
    assert!(matches!(read(), Err(StoreError::Unavailable(_))));
    assert!(matches!(increment(&store).wait(), Err(StoreError::Unavailable(_))));
    wait_until("health fails", || store.health().is_err());

    cluster.restart();
    wait_until("the store gives up", || matches!(store.health(), Err(StoreError::Replaced)));
    assert!(matches!(read(), Err(StoreError::Replaced)));
    assert!(matches!(put(&store, b"k", b"v").wait(), Err(StoreError::Replaced)));
    let reopened = PostgresStore::open(&cluster.url).unwrap();
    assert_eq!(increment(&reopened).wait().unwrap(), 2);
    assert_ne!(reopened.lineage(), store.lineage());
}

#[test]
fn a_write_runs_again_after_a_conflict_but_never_after_a_commit_in_doubt() {
    let Some(cluster) = Cluster::start() else { return };
    let store: Arc<dyn Store> = Arc::new(PostgresStore::open(&cluster.url).unwrap());
    let faults = "
        CREATE SEQUENCE attempts;
        CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.key = 'conflict' AND nextval('attempts') = 1 THEN RAISE serialization_failure; END IF;
            IF NEW.key = 'doubt' THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10); END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER early AFTER INSERT ON telha_entries
            FOR EACH ROW WHEN (NEW.key = 'conflict') EXECUTE FUNCTION fault();
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON telha_entries INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.key = 'doubt') EXECUTE FUNCTION fault();";
    execute(&cluster.url, faults).unwrap();
    let write = |key: &'static [u8]| {
        let runs = Arc::new(AtomicU64::new(0));
        let counter = runs.clone();
        let write = store.write(SPACE, move |transaction| {
            transaction.put(key, &[counter.fetch_add(1, Relaxed) as u8]);
            StoreResult::Ok(())
        });
        (write.wait(), runs.load(Relaxed))
    };
    assert!(matches!(write(b"conflict"), (Ok(()), 2)));
    assert_eq!(get(&*store, b"conflict").unwrap(), [1]);
    assert!(matches!(write(b"doubt"), (Err(StoreError::OutcomeUnknown), 1)));
}

#[test]
fn tls_checks_the_certificate_and_no_error_shows_the_password() {
    let directory = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (certificate, key) = (directory.path().join("server.crt"), directory.path().join("server.key"));
    std::fs::write(&certificate, identity.cert.pem()).unwrap();
    std::fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    std::fs::set_permissions(&key, std::fs::Permissions::from_mode(0o600)).unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let options =
        format!("-h 127.0.0.1 -p {port} --ssl=on --ssl-cert-file=../server.crt --ssl-key-file=../server.key");
    let Some(cluster) = Cluster::start_in(directory, &options) else { return };
    let local = format!("{}&port={port}", cluster.url);
    execute(&local, "ALTER ROLE telha PASSWORD 'secret@1'").unwrap();

    let open = |password: &str, host: &str, tls: &str| {
        PostgresStore::open(&format!(
            "postgres://telha:{password}@{host}:{port}/postgres?hostaddr=127.0.0.1&{tls}"
        ))
    };
    let trusting = format!("sslmode=verify-full&sslrootcert={}", certificate.display());
    let store = open("secret%401", "localhost", &format!("{trusting}&channel_binding=require")).unwrap();
    assert_eq!(increment(&store).wait().unwrap(), 1);

    for (refused, cause) in [
        (open("secret%401", "localhost", "sslmode=require"), "certificate"),
        (open("secret%401", "127.0.0.1", &trusting), "certificate"),
        (open("secret2", "localhost", &trusting), "password authentication failed"),
    ] {
        let message = refused.err().unwrap().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
}
