//! `telha serve`

use std::fs::DirBuilder;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use futures_util::future::{FutureExt, OptionFuture};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Flags;
use crate::auth::{Authenticator, keys};
use crate::clock::Clock;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::grpc::Server;
use crate::http;
use crate::settings::{LogLevel, Settings};
use crate::store::{LmdbStore, PostgresStore, Store};

/// Run the server
///
/// SIGTERM or Ctrl-C stops it once the calls in progress are answered. SIGHUP reloads the root keys.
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
        let mut settings = flags.settings()?;
        settings.grpc.tcp_addr = self.tcp_addr.or(settings.grpc.tcp_addr);
        settings.http.addr = self.http_addr.or(settings.http.addr);
        start_logging(settings.log.level);

        let store = open_store(&settings)?;
        let outcome = serve(store.clone(), settings, flags).await;
        outcome.and(store.close().map_err(Error::from))
    }
}

async fn serve(store: Arc<dyn Store>, settings: Settings, flags: &Flags) -> Result<()> {
    let listen_for = |kind| signal(kind).map_err(Error::internal);
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    let mut hang_up = listen_for(SignalKind::hangup())?;

    let clock = Clock::system();
    let roots = keys::load_or_generate(&settings)?;
    let authenticator = Arc::new(Authenticator::new(roots, settings.grpc.token_ttl, clock.clone()));
    let engine = Engine::open(store, clock, settings)?;
    let http = http::Server::bind(engine.clone(), authenticator.clone()).await?;
    let server = Server::bind(engine.clone(), authenticator.clone()).await?;
    let http_line = http.iter().map(|http| format!("REST and MCP on {}", http.url()));
    for line in http_line.chain(server.addresses().iter().map(|address| format!("listening on {address}"))) {
        // Serving goes on even if nobody reads this.
        let _ = writeln!(io::stdout(), "{line}");
    }

    let told_to_stop = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hang_up.recv() => reload_keys(flags, &authenticator),
            }
        }
        tracing::info!("stopping");
    };
    let told_to_stop = told_to_stop.shared();
    let http = OptionFuture::from(http.map(|http| http.run(told_to_stop.clone())));
    tokio::join!(server.run(told_to_stop), http);
    engine.close()
}

fn open_store(settings: &Settings) -> Result<Arc<dyn Store>> {
    if let Some(url) = &settings.store.postgres_url {
        // A key that each server made for itself would be refused by the others.
        if settings.grpc.token_key.is_empty() && settings.grpc.token_key_file.is_none() {
            return Err(Error::input("store.postgres_url needs a root key that all the servers share")
                .guidance(
                    "Make one with `telha key --new`, and set grpc.token_key_file or grpc.token_key.",
                ));
        }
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

fn reload_keys(flags: &Flags, authenticator: &Authenticator) {
    match flags.settings().and_then(|settings| keys::load(&settings)) {
        Ok(roots) => {
            let count = roots.len();
            authenticator.replace_keys(roots);
            tracing::info!("reloaded the root keys: {count} in use");
        }
        Err(error) => tracing::error!("kept the old root keys: {error}"),
    }
}

/// Ignoring `--key-file` would start a server with a key other than the one the user meant.
fn refuse_client_flags(flags: &Flags) -> Result<()> {
    let misplaced = [
        (flags.address.is_some(), "--address", "Use --tcp-addr or --uds-path."),
        (flags.key_file.is_some(), "--key-file", "Set grpc.token_key_file, or TELHA_GRPC_TOKEN_KEY_FILE."),
        (flags.ca_file.is_some(), "--ca-file", "Set tls.cert and tls.key."),
        (flags.timeout.is_some(), "--timeout", "Set grpc.max_deadline."),
        (flags.names_tenant(), "--tenant or --org", "One server serves every tenant."),
    ];
    match misplaced.into_iter().find(|(is_given, ..)| *is_given) {
        Some((_, flag, guidance)) => Err(Error::input(format!("{flag} is for clients")).guidance(guidance)),
        None => Ok(()),
    }
}

fn start_logging(level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    // Libraries may log headers, and so tokens, at their chattier levels.
    let targets = Targets::new().with_default(level.min(Level::WARN)).with_target("telha", level);
    tracing_subscriber::registry().with(lines).with(targets).init();
}
