//! From a URL to a way of connecting. No message here repeats any part of the URL.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::{StoreError, StoreResult};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

fn refusal(problem: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("the PostgreSQL URL {problem}"))
}

impl Address {
    pub fn parse(url: &str) -> StoreResult<Self> {
        let malformed = || {
            refusal(
                "should look like postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=require, with only known \
                 parameters, and with any of @ / ? % in the password percent-encoded",
            )
        };
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        // With a stray @, part of the password would be taken for a host or database, and be reported as one.
        let is_url = place.starts_with("postgres://") || place.starts_with("postgresql://");
        if !is_url || place.matches('@').count() > 1 || query.contains('@') {
            return Err(malformed());
        }
        // The driver does not know these two as libpq does.
        let (mut mode, mut roots_file, mut others) = (None, None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => {
                    roots_file = Some(percent_decode_str(value).decode_utf8_lossy())
                }
                _ => others.push(parameter),
            }
        }
        let mut config: Config = format!("{place}?{}", others.join("&")).parse().map_err(|_| malformed())?;
        let mode = match mode {
            None if roots_file.is_none() && is_on_this_machine(&config) => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some("prefer") => SslMode::Prefer,
            Some("disable") => SslMode::Disable,
            Some(_) => {
                return Err(refusal(
                    "needs an sslmode of require, verify-full, verify-ca, prefer or disable",
                ));
            }
        };
        // A standby could answer without the latest writes.
        config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_application_name().is_none() {
            config.application_name("telha");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }

        let mut roots = RootCertStore::empty();
        if mode != SslMode::Disable {
            roots.add_parsable_certificates(trusted(roots_file.as_deref())?);
        }
        // The provider that the gRPC side uses. It is marked for having no post-quantum key exchange.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|error| StoreError::Unavailable(error.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

fn trusted(roots_file: Option<&str>) -> StoreResult<Vec<CertificateDer<'static>>> {
    match roots_file {
        None | Some("system") => Ok(rustls_native_certs::load_native_certs().certs),
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| refusal(format_args!("has an sslrootcert that cannot be read: {error}"))),
    }
}

fn is_on_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_unless_the_database_is_local_or_the_url_says_otherwise() {
        for (url, mode) in [
            ("postgres://db.example/telha", SslMode::Require),
            ("postgres://localhost,db.example/telha", SslMode::Require),
            ("postgres://localhost/telha?sslmode=verify-full", SslMode::Require),
            ("postgres://db.example/telha?sslmode=disable&connect_timeout=1", SslMode::Disable),
            ("postgresql://me:p%40ss@[::1]:5433/telha", SslMode::Disable),
            ("postgres:///telha?host=/run/postgresql", SslMode::Disable),
        ] {
            assert_eq!(Address::parse(url).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for url in [
            "postgres://me:a@secret@localhost/telha",
            "postgres://me:a?secret@localhost/telha",
            "postgres://localhost/telha?secret=1",
            "postgres://localhost/telha?sslmode=secret",
            "postgres://me:secret/telha",
            "mysql://me:secret@localhost/telha",
        ] {
            let message = Address::parse(url).err().expect(url).to_string();
            assert!(message.contains("PostgreSQL URL") && !message.contains("secret"), "{message}");
        }
    }
}
