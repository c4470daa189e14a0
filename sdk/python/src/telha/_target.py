"""Where a client connects, and with which key: what it was told, else the environment, else this
user's own server."""

import ipaddress
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

import grpc

from telha.errors import invalid_input
from telha.tokens import Key

StrPath = str | os.PathLike[str]

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    # Retries follow the contract, not gRPC's own policy.
    ("grpc.enable_retries", 0),
    # By default a channel waits up to two minutes to notice that its server is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.use_local_subchannel_pool", 1),
    # A quiet stream learns of a dead server only by pinging it.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)


@dataclass(frozen=True, slots=True)
class Target:
    address: str
    grpc_name: str
    options: tuple[tuple[str, int | str], ...]
    credentials: grpc.ChannelCredentials | None = None

    def open(self) -> grpc.Channel:
        if self.credentials is None:
            return grpc.insecure_channel(self.grpc_name, self.options)
        return grpc.secure_channel(self.grpc_name, self.credentials, self.options)

    def open_async(self) -> grpc.aio.Channel:
        if self.credentials is None:
            return grpc.aio.insecure_channel(self.grpc_name, self.options)
        return grpc.aio.secure_channel(self.grpc_name, self.credentials, self.options)


def find_target(address: str | None, ca_file: StrPath | None) -> Target:
    address = address or os.environ.get("TELHA_ADDRESS") or f"unix://{_socket_path()}"
    if address.startswith("unix://"):
        path = Path(address.removeprefix("unix://")).absolute()
        # gRPC would send the path as the authority, which HTTP/2 forbids.
        options = (*_CHANNEL_OPTIONS, ("grpc.default_authority", "localhost"))
        return Target(address, f"unix://{quote(str(path))}", options)

    guidance = "Use unix:///path/to/socket, https://host:port, or http://127.0.0.1:port."
    try:
        url = urlsplit(address)
        host, port = url.hostname, url.port or {"http": 80, "https": 443}[url.scheme]
    except (KeyError, ValueError):
        host = None
    if not host or url.scheme not in ("http", "https"):
        raise invalid_input(f"the address {address!r} is not a unix://, https:// or http:// URL", guidance)
    name = f"dns:///[{host}]:{port}" if ":" in host else f"dns:///{host}:{port}"
    if url.scheme == "https":
        return Target(address, name, _CHANNEL_OPTIONS, _trust(ca_file or os.environ.get("TELHA_CA_FILE")))
    if not _is_loopback(host):
        message = f"the address {address!r} would send tokens over the network unencrypted"
        raise invalid_input(message, guidance)
    return Target(address, name, (*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0)))


def find_key(key: Key | str | None, key_file: StrPath | None) -> Key:
    if key is not None:
        return Key(key) if isinstance(key, str) else key
    if path := key_file or os.environ.get("TELHA_KEY_FILE"):
        return Key.read(path)
    if keys := os.environ.get("TELHA_GRPC_TOKEN_KEY"):
        return Key(keys.partition(",")[0])
    data = os.environ.get("TELHA_STORE_DATA_DIR") or user_directory("XDG_DATA_HOME", ".local/share")
    return Key.read(os.environ.get("TELHA_GRPC_TOKEN_KEY_FILE") or Path(data) / "token.key")


def user_directory(variable: str, under_home: str) -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/telha"
    named = Path(os.environ.get(variable, ""))
    return (named if named.is_absolute() else Path.home() / under_home) / "telha"


def _socket_path() -> StrPath:
    return (
        os.environ.get("TELHA_GRPC_UDS_PATH") or user_directory("XDG_RUNTIME_DIR", ".cache") / "daemon.sock"
    )


def _trust(ca_file: StrPath | None) -> grpc.ChannelCredentials:
    try:
        return grpc.ssl_channel_credentials(Path(ca_file).read_bytes() if ca_file else None)
    except OSError as error:
        raise invalid_input(f"cannot read the certificates in {ca_file}: {error.strerror}") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
