//! Where a client connects, and as whom.

use std::env;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use telha_contracts::Audience;
use telha_contracts::token::Key;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::auth::keys;
use crate::error::{Error, Result, quoted};
use crate::limits;
use crate::settings::{Settings, read_text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The default finds the server and key of this user on this machine.
#[derive(Clone, Debug)]
pub struct Options {
    /// `unix:///path`, `https://host:port` or, on loopback, `http://host:port`.
    /// Otherwise `TELHA_ADDRESS`, or else the local socket.
    pub address: Option<String>,
    /// A root or narrow key. Otherwise the first in `TELHA_KEY_FILE`, or else the local server's.
    pub key: Option<Key>,
    /// The certificates to trust. Otherwise those in `TELHA_CA_FILE`, or else the system's.
    pub ca_file: Option<PathBuf>,
    /// The local server's settings. Otherwise they are read from the environment.
    pub settings: Option<Settings>,
    pub audience: Audience,
    pub tenant_id: String,
    pub organization_id: String,
    /// For the audiences that name a worker.
    pub worker_id: String,
    /// The `sub` of its tokens, which is then the actor of all that it commits.
    pub subject: Option<String>,
    /// For each attempt at a unary call.
    pub deadline: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            address: None,
            key: None,
            ca_file: None,
            settings: None,
            audience: Audience::App,
            tenant_id: "default".into(),
            organization_id: "default".into(),
            worker_id: "telha".into(),
            subject: None,
            deadline: Duration::from_secs(30),
        }
    }
}

impl Options {
    /// The key that a client with these options signs with.
    pub fn find_key(&self) -> Result<Key> {
        let mut keys = match (&self.key, variable("TELHA_KEY_FILE")) {
            (Some(key), _) => return Ok(key.clone()),
            (None, Some(path)) => keys::read_file(&path)?,
            (None, None) => keys::load(&self.local_settings()?)?,
        };
        Ok(keys.swap_remove(0))
    }

    pub(super) fn find_address(&self) -> Result<String> {
        match self.address.clone().or_else(|| env::var("TELHA_ADDRESS").ok().filter(|text| !text.is_empty()))
        {
            Some(address) => Ok(address),
            None => Ok(format!("unix://{}", self.local_settings()?.socket_path()?.display())),
        }
    }

    pub(super) fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let refuse = |problem: &str| {
            Error::input(format!("the address {} {problem}", quoted(address)))
                .guidance("Use unix:///path/to/socket, https://host:port, or http://127.0.0.1:port.")
        };
        let endpoint = Endpoint::from_shared(address.to_owned())
            .map_err(|_| refuse("is not a URL"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(2 * limits::STREAM_WINDOW_BYTES)
            .initial_connection_window_size(limits::CONNECTION_WINDOW_BYTES)
            .max_frame_size(limits::FRAME_BYTES)
            .http2_keep_alive_interval(limits::PING_INTERVAL)
            .keep_alive_timeout(limits::PING_TIMEOUT);
        if socket_path(address).is_some() {
            return Ok(endpoint);
        }
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        match endpoint.uri().scheme_str() {
            Some("https") => endpoint
                .tls_config(self.trust()?.domain_name(host))
                .map_err(|error| Error::input(format!("cannot set up TLS: {}", root_cause(&error)))),
            Some("http") if is_loopback(&host) => Ok(endpoint),
            Some("http") => Err(refuse("would send tokens over the network unencrypted")),
            _ => Err(refuse("does not start with unix://, https:// or http://")),
        }
    }

    fn trust(&self) -> Result<ClientTlsConfig> {
        let config = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        Ok(match self.ca_file.clone().or_else(|| variable("TELHA_CA_FILE")) {
            Some(path) => config.ca_certificate(Certificate::from_pem(read_text(&path)?)),
            None => config.with_native_roots(),
        })
    }

    fn local_settings(&self) -> Result<Settings> {
        self.settings.clone().map_or_else(|| Settings::load(None), Ok)
    }
}

/// The path in an address that names a Unix socket.
pub(super) fn socket_path(address: &str) -> Option<&str> {
    address.strip_prefix("unix://").or(address.strip_prefix("unix:"))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// tonic's own text is "transport error", whatever happened.
pub(super) fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    error.source().map_or(error, root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_stays_on_this_machine() {
        let is_accepted = |address| Options::default().endpoint(address).is_ok();
        for address in ["unix:///tmp/a b.sock", "http://localhost:1", "http://127.0.0.1:1", "http://[::1]:1"]
        {
            assert!(is_accepted(address), "{address}");
        }
        for address in ["http://192.0.2.1:1", "http://localhost.invalid:1", "127.0.0.1:1", "/tmp/socket", ""]
        {
            assert!(!is_accepted(address), "{address}");
        }
    }
}
