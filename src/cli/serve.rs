//! `telha serve`

use std::fs::DirBuilder;
use std::future::pending;
use std::io::{self, Write};
use std::mem::replace;
use std::os::unix::fs::DirBuilderExt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::{Flags, logging};
use crate::auth::{Authenticator, keys};
use crate::clock::Clock;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::operations::{Configuration, LiveSettings};
use crate::server::{Listeners, Server};
use crate::settings::{LogLevel, Settings};
use crate::store::{LmdbStore, PostgresStore, Store};
use crate::tenants::events::SERVER_ACTOR;

const OUTDATED_LOOK_PERIOD: Duration = Duration::from_millis(20);
const REOPENING_PAUSE: Duration = Duration::from_secs(1);

/// Run the server
///
/// SIGTERM or Ctrl-C stops it once the calls in progress are answered. SIGHUP reloads the settings.
#[derive(clap::Args)]
pub struct Serve {
    /// Also listen on TCP. An address other than loopback needs TLS
    #[arg(long, value_name = "HOST:PORT")]
    tcp_addr: Option<String>,
    /// Also serve REST and MCP. An address other than loopback needs TLS
    #[arg(long, value_name = "HOST:PORT")]
    http_addr: Option<String>,
}

impl Serve {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        refuse_client_flags(flags)?;
        let (data_dir, uds_path) = (flags.data_dir.clone(), flags.uds_path.clone());
        let apply_flags = move |Settings { store, grpc, http, .. }: &mut Settings| {
            store.data_dir = data_dir.clone().or(store.data_dir.take());
            grpc.uds_path = uds_path.clone().or(grpc.uds_path.take());
            grpc.tcp_addr = self.tcp_addr.clone().or(grpc.tcp_addr.take());
            http.addr = self.http_addr.clone().or(http.addr.take());
        };
        let mut settings = flags.settings()?;
        apply_flags(&mut settings);
        let set_log_level = logging::start(&settings.log);

        // A key that each server made for itself would be refused by the others.
        if settings.store.postgres_url.is_some()
            && settings.grpc.token_key.is_empty()
            && settings.grpc.token_key_file.is_none()
        {
            return Err(Error::input("store.postgres_url needs a root key that all the servers share")
                .guidance(
                    "Make one with `telha key --new`, and set grpc.token_key_file or grpc.token_key.",
                ));
        }
        let store = open_store(&settings)?;
        let outcome = serve(store.clone(), settings, Box::new(apply_flags), set_log_level).await;
        outcome.and(store.close().map_err(Error::from))
    }
}

async fn serve(
    store: Arc<dyn Store>,
    settings: Settings,
    apply_flags: Box<dyn Fn(&mut Settings) + Send + Sync>,
    set_log_level: Box<dyn Fn(LogLevel) + Send + Sync>,
) -> Result<()> {
    let listen_for = |kind| signal(kind).map_err(Error::internal);
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    let mut hang_up = listen_for(SignalKind::hangup())?;

    let clock = Clock::system();
    let roots = keys::load_or_generate(&settings)?;
    let authenticator = Arc::new(Authenticator::new(roots, settings.grpc.token_ttl, clock.clone()));
    let mut engine = Engine::open(store, clock, settings)?;
    let latest = engine.runtime.settings.clone().into();
    let configuration =
        Arc::new(Configuration { authenticator: authenticator.clone(), apply_flags, set_log_level, latest });
    engine.part::<Arc<LiveSettings>>().allow_changes(configuration.clone());
    let listeners = Listeners::bind(&engine.runtime.settings).await?;
    let mut server = Server::new(&listeners, engine.clone(), authenticator.clone()).await?;
    engine
        .tenants
        .events
        .announce("server_started", SERVER_ACTOR, None, concat!("version ", env!("CARGO_PKG_VERSION")))
        .await;
    for line in listeners.announcements() {
        // Serving goes on even if nobody reads this.
        let _ = writeln!(io::stdout(), "{line}");
    }

    let mut retiring = JoinSet::new();
    loop {
        let stop_or_successor = async {
            let mut successor = pin!(successor_of(&engine));
            loop {
                tokio::select! {
                    _ = terminate.recv() => return None,
                    _ = interrupt.recv() => return None,
                    _ = hang_up.recv() => {
                        if let Err(error) = engine.part::<Arc<LiveSettings>>().reload(SERVER_ACTOR, None).await {
                            tracing::error!("could not reload: {error}");
                        }
                    }
                    successor = &mut successor => return Some(successor),
                }
            }
        };
        let Some(successor) = server.accept(&listeners, stop_or_successor).await else { break };
        successor.part::<Arc<LiveSettings>>().allow_changes(configuration.clone());
        let new_server = Server::new(&listeners, successor.clone(), authenticator.clone()).await?;
        let (old_server, old_engine) = (replace(&mut server, new_server), replace(&mut engine, successor));
        retiring.spawn(async move {
            old_server.drain().await;
            let _ = spawn_blocking(move || old_engine.close()).await;
        });
        engine.tenants.events.announce("store_reopened", SERVER_ACTOR, None, "").await;
    }
    tracing::info!("stopping");
    drop(listeners);
    tokio::join!(server.drain(), retiring.join_all());
    engine.tenants.events.announce("server_stopped", SERVER_ACTOR, None, "").await;
    engine.close()
}

/// Waits until the database has been changed under `engine`, and gives an engine that remembers nothing of it.
async fn successor_of(engine: &Engine) -> Arc<Engine> {
    let Some(url) = &engine.runtime.settings.store.postgres_url else { return pending().await };
    while !engine.is_outdated() {
        sleep(OUTDATED_LOOK_PERIOD).await;
    }
    tracing::warn!("the database was restarted, replaced or restored; forgetting all that was known of it");
    loop {
        let (url, settings, clock) =
            (url.0.clone(), engine.runtime.settings.clone(), engine.runtime.clock.clone());
        let opened =
            spawn_blocking(move || Engine::open(Arc::new(PostgresStore::reopen(&url)?), clock, settings))
                .await;
        match opened.unwrap_or_else(|panic| Err(Error::internal(panic))) {
            Ok(successor) => return successor,
            Err(error) => tracing::error!(%error, "could not open the store again"),
        }
        sleep(REOPENING_PAUSE).await;
    }
}

pub(super) fn open_store(settings: &Settings) -> Result<Arc<dyn Store>> {
    if let Some(url) = &settings.store.postgres_url {
        let store = PostgresStore::open(&url.0)?;
        tracing::info!("data is in PostgreSQL");
        return Ok(Arc::new(store));
    }
    let directory = settings.data_dir()?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&directory);
    created.map_err(|error| Error::input(format!("cannot create {}: {error}", directory.display())))?;
    let store = LmdbStore::open(&directory)?;
    tracing::info!("data is in {}", directory.display());
    Ok(Arc::new(store))
}

/// Ignoring `--key-file` would start a server with a key other than the one the user meant.
fn refuse_client_flags(flags: &Flags) -> Result<()> {
    let misplaced = [
        (flags.address.is_some(), "--address", "Use --tcp-addr or --uds-path."),
        (flags.key_file.is_some(), "--key-file", "Set grpc.token_key_file, or TELHA_GRPC_TOKEN_KEY_FILE."),
        (flags.access_key_file.is_some(), "--access-key-file", "The server needs a root key."),
        (flags.ca_file.is_some(), "--ca-file", "Set tls.cert and tls.key."),
        (flags.timeout.is_some(), "--timeout", "Set grpc.max_deadline."),
        (flags.names_tenant(), "--tenant or --org", "One server serves every tenant."),
    ];
    match misplaced.into_iter().find(|(is_given, ..)| *is_given) {
        Some((_, flag, guidance)) => Err(Error::input(format!("{flag} is for clients")).guidance(guidance)),
        None => Ok(()),
    }
}
