"""Downloads one page for a tenant, within bounds.

Each hop's host is resolved once, every address is checked, and the connection is made to one of those
addresses. A second look-up could be given another answer. For the same reason no proxy is used.
"""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urljoin

import urllib3
from urllib3.util import Url

from telha_workers.addresses import Guard
from workers_common import PermanentError

_HTML = ("text/html", "application/xhtml+xml")
_HEADERS = {"User-Agent": "telha-web-worker", "Accept": ", ".join(_HTML), "Accept-Encoding": "gzip"}
_PASSING_STATUSES = (408, 425, 429)
_CONNECT_SECONDS = 5


def resolve(host: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


@dataclass(frozen=True, slots=True)
class Download:
    url: str
    """Where the redirects ended."""
    content_type: str | None
    content: bytes


@dataclass(frozen=True)
class Fetcher:
    """Raises `PermanentError` for what would be refused again, and `ConnectionError` for the rest."""

    guard: Guard = field(default_factory=Guard)
    max_bytes: int = 10 << 20
    max_redirects: int = 5
    timeout_seconds: float = 30
    """For each read. The worker bounds the whole download by the same figure."""
    resolve: Callable[[str], list[str]] = resolve

    def fetch(self, location: str) -> Download:
        for _ in range(self.max_redirects + 1):
            url = _parse(location)
            try:
                with self._request(url) as response:
                    if not (target := response.get_redirect_location()):
                        return Download(url.url, response.headers.get("Content-Type"), self._read(response))
                location = urljoin(url.url, target)
            except urllib3.exceptions.SSLError as error:
                raise PermanentError(f"no secure connection to {url.host}: {error}") from None
            except (urllib3.exceptions.DecodeError, ValueError) as error:
                raise PermanentError(f"the answer of {url.host} is malformed: {error}") from None
            except (urllib3.exceptions.HTTPError, socket.gaierror) as error:
                raise ConnectionError(f"cannot fetch from {url.host}: {error}") from None
        raise PermanentError(f"the URL redirects more than {self.max_redirects} times")

    def _request(self, url: Url) -> urllib3.BaseHTTPResponse:
        host = (url.host or "").strip("[]")
        addresses = self.resolve(host)
        if not addresses or not all(self.guard.permits(host, ip_address(address)) for address in addresses):
            raise PermanentError(f"{url.host} is not a public address, and the worker does not allow it")
        for address in addresses[:-1]:
            try:
                return self._request_at(address, host, url)
            except urllib3.exceptions.ConnectTimeoutError:
                continue
        return self._request_at(addresses[-1], host, url)

    def _request_at(self, address: str, host: str, url: Url) -> urllib3.BaseHTTPResponse:
        pool = urllib3.HTTPConnectionPool(address, url.port or 80)
        if url.scheme == "https":
            pool = urllib3.HTTPSConnectionPool(address, url.port or 443, server_hostname=host)
        return pool.urlopen(
            "GET",
            url.request_uri,
            headers={**_HEADERS, "Host": url.netloc or host},
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=self.timeout_seconds),
            retries=False,
            redirect=False,
            preload_content=False,
        )

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        if response.status != 200:
            is_passing = response.status >= 500 or response.status in _PASSING_STATUSES
            raise (ConnectionError if is_passing else PermanentError)(
                f"the URL answers HTTP {response.status}"
            )
        media_type = response.headers.get("Content-Type", _HTML[0]).partition(";")[0].strip().lower()
        if media_type not in _HTML:
            raise PermanentError(
                f"the URL holds {media_type[:100]}, not HTML; download it and ingest the file"
            )
        content = bytearray()
        # The count is of decoded bytes, so a small compressed answer cannot fill the memory.
        for chunk in response.stream(1 << 16):
            content += chunk
            if len(content) > self.max_bytes:
                raise PermanentError(f"the page is larger than the limit of {self.max_bytes} bytes")
        return bytes(content)


def _parse(location: str) -> Url:
    try:
        url = urllib3.util.parse_url(location.strip())
        (url.host or "").encode("idna")
    except ValueError:
        url = Url()
    if url.scheme not in ("http", "https") or not url.host:
        raise PermanentError(f"{location[:200]!r} is not an http:// or https:// URL")
    if url.auth is not None:
        raise PermanentError(
            "a URL may not hold a user name or password, which would be stored with the page"
        )
    return url._replace(fragment=None)
