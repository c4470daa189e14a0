//! The sockets that the server listens on, and the rules that keep them private.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::{TcpListener, UnixListener, UnixSocket};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::Patience;
use super::room::Room;
use crate::error::{Error, Result, quoted};
use crate::settings::{Settings, TlsSettings, read_text};

const BACKLOG: u32 = 1024;

/// All of a server's sockets. Clients can connect as soon as they are bound, and are answered once it accepts.
pub struct Listeners {
    pub(crate) metrics: Option<TcpEndpoint>,
    pub(crate) http: Option<TcpEndpoint>,
    pub(crate) grpc: Option<TcpEndpoint>,
    pub(crate) unix: UnixEndpoint,
    pub(crate) room: Arc<Room>,
}

impl Listeners {
    pub async fn bind(settings: &Settings) -> Result<Self> {
        Self::bind_with(settings, Patience::STANDARD).await
    }

    pub(crate) async fn bind_with(settings: &Settings, patience: Patience) -> Result<Self> {
        let Settings { metrics, http, grpc, tls, .. } = settings;
        Ok(Self {
            room: Room::open(patience),
            metrics: TcpEndpoint::bind("metrics.addr", metrics.addr.as_deref(), tls, &["http/1.1"]).await?,
            http: TcpEndpoint::bind("http.addr", http.addr.as_deref(), tls, &["h2", "http/1.1"]).await?,
            grpc: TcpEndpoint::bind("grpc.tcp_addr", grpc.tcp_addr.as_deref(), tls, &["h2"]).await?,
            // The socket file comes last, so whoever sees it can use any transport.
            unix: UnixEndpoint::bind(settings)?,
        })
    }

    /// A line for each socket, with its address in the form that clients take.
    pub fn announcements(&self) -> Vec<String> {
        let lines = [
            self.metrics.as_ref().map(|metrics| format!("metrics on {}/metrics", metrics.url())),
            self.http.as_ref().map(|http| format!("REST and MCP on {}", http.url())),
            self.grpc.as_ref().map(|grpc| format!("listening on {}", grpc.url())),
            Some(format!("listening on {}", self.unix.url())),
        ];
        lines.into_iter().flatten().collect()
    }
}

/// A Unix socket, whose file goes when this is dropped.
pub struct UnixEndpoint {
    pub listener: UnixListener,
    pub path: PathBuf,
    /// Keeps two servers that start at once from taking each other's socket for a stale one.
    _lock: File,
}

impl UnixEndpoint {
    pub fn bind(settings: &Settings) -> Result<Self> {
        let path = std::path::absolute(settings.socket_path()?).map_err(Error::internal)?;
        let group = settings.grpc.uds_group.as_deref().map(group_id).transpose()?;
        Self::bind_at(&path, group).map_err(|error| {
            Error::input(format!("cannot listen on {}: {error}", path.display()))
                .guidance("Set grpc.uds_path (or pass --uds-path) to use another place.")
        })
    }

    pub fn url(&self) -> String {
        format!("unix://{}", self.path.display())
    }

    fn bind_at(path: &Path, group: Option<u32>) -> io::Result<Self> {
        let (directory_mode, socket_mode) = if group.is_some() { (0o750, 0o660) } else { (0o700, 0o600) };
        let restrict = |path: &Path, mode| {
            chown(path, None, group)?;
            fs::set_permissions(path, Permissions::from_mode(mode))
        };
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|directory| !directory.exists()).collect();
        for directory in missing.into_iter().rev() {
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            restrict(directory, directory_mode)?;
        }

        let lock =
            File::options().append(true).create(true).mode(0o600).open(path.with_added_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => in_use(),
            fs::TryLockError::Error(error) => error,
        })?;
        remove_if_stale(path)?;

        // The file starts with the umask's mode, but nobody can connect until `listen`.
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        restrict(path, socket_mode)?;
        Ok(Self { listener: socket.listen(BACKLOG)?, path: path.to_owned(), _lock: lock })
    }
}

impl Drop for UnixEndpoint {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn remove_if_stale(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(found) if !found.file_type().is_socket() => Err(io::Error::other("it exists and is not a socket")),
        Ok(_) => match std::os::unix::net::UnixStream::connect(path) {
            Ok(_) => Err(in_use()),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
            Err(error) => Err(error),
        },
    }
}

fn in_use() -> io::Error {
    io::Error::other("another server is listening there")
}

fn group_id(group: &str) -> Result<u32> {
    let id = uzers::get_group_by_name(group).map(|group| group.gid()).or_else(|| group.parse().ok());
    id.ok_or_else(|| Error::input(format!("grpc.uds_group: there is no group {}", quoted(group))))
}

pub struct TcpEndpoint {
    pub listener: TcpListener,
    pub address: SocketAddr,
    pub tls: Option<TlsAcceptor>,
}

impl TcpEndpoint {
    /// Binds the address that `setting` gives, if it is set. `protocols` are those that TLS offers.
    pub async fn bind(
        setting: &str,
        address: Option<&str>,
        tls: &TlsSettings,
        protocols: &[&str],
    ) -> Result<Option<Self>> {
        let Some(text) = address else { return Ok(None) };
        let refuse = |error| {
            Error::input(format!("cannot listen on {}: {error}", quoted(text)))
                .guidance(format!("{setting} is a host and a free port, such as 127.0.0.1:7400."))
        };
        let addresses: Vec<_> = text.to_socket_addrs().map_err(refuse)?.collect();
        let tls = tls_acceptor(tls, protocols)?;
        check_exposure(&addresses, tls.is_some())?;
        let listener = TcpListener::bind(&*addresses).await.map_err(refuse)?;
        Ok(Some(Self { address: listener.local_addr().map_err(refuse)?, listener, tls }))
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }
}

/// Tokens and data may cross a network only under TLS.
fn check_exposure(addresses: &[SocketAddr], has_tls: bool) -> Result<()> {
    match addresses.iter().find(|address| !address.ip().to_canonical().is_loopback()) {
        Some(exposed) if !has_tls => Err(Error::input(format!("{exposed} is not loopback, so it needs TLS"))
            .guidance("Set tls.cert and tls.key, or listen on 127.0.0.1.")),
        _ => Ok(()),
    }
}

fn tls_acceptor(settings: &TlsSettings, protocols: &[&str]) -> Result<Option<TlsAcceptor>> {
    let (Some(chain_path), Some(key_path)) = (&settings.cert, &settings.key) else { return Ok(None) };
    let chain = CertificateDer::pem_slice_iter(read_text(chain_path)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| {
            Error::input(format!("tls.cert: {} holds no PEM certificate", chain_path.display()))
        })?;
    let key = PrivateKeyDer::from_pem_slice(read_text(key_path)?.as_bytes())
        .map_err(|_| Error::input(format!("tls.key: {} holds no PEM private key", key_path.display())))?;
    #[allow(deprecated, reason = "the other provider needs a far larger C build")]
    let provider = Arc::new(crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| Error::input(format!("tls.cert and tls.key cannot be used together: {error}")))?;
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(Some(TlsAcceptor::from(Arc::new(config))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls() {
        let allowed = |address: &str, has_tls| check_exposure(&[address.parse().unwrap()], has_tls).is_ok();
        for address in ["127.0.0.1:1", "127.8.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(allowed(address, false), "{address}");
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(!allowed(address, false) && allowed(address, true), "{address}");
        }
    }
}
