"""The address guard as a pure function, then downloads from servers that these tests start on loopback."""

import gzip
import itertools
import ssl
from ipaddress import ip_address

import pytest

from telha_workers.addresses import Guard, is_public
from telha_workers.fetching import Fetcher
from workers_common import PermanentError

from support import certificate, web_server

PRIVATE = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.255.255.254 168.63.129.16 169.254.0.1 172.16.0.1
    172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1 198.18.0.1 224.0.0.1
    240.0.0.1 255.255.255.255
    :: ::1 ::7f00:1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1 64:ff9b:1::1 2001::1
    2001:db8::1 2002:a00:1::1 3fff::1 fc00::1 fd00::1 fe80::1 fe80::1%1 fec0::1 ff02::1 ff0e::1
"""
PUBLIC = "1.2.3.4 100.128.0.1 172.32.0.1 223.255.255.254 2600::1 2a00::1 ::ffff:1.2.3.4 64:ff9b::102:304"
HTML = {"Content-Type": "text/html"}


def page(_request):
    return 200, HTML, b"<p>Hello</p>"


def fetcher(**options):
    """It allows 127.0.0.1 alone, so other loopback addresses stand for the operator's network."""
    return Fetcher(Guard(["127.0.0.1"]), **options)


def test_only_public_addresses_are_public():
    assert [address for address in PRIVATE.split() if is_public(ip_address(address))] == []
    assert [address for address in PUBLIC.split() if not is_public(ip_address(address))] == []


def test_the_allow_list_adds_networks_and_exact_names():
    guard, inside = Guard(["10.1.0.0/16", "Wiki.Internal"]), ip_address("10.2.0.1")
    assert guard.permits("any", ip_address("10.1.2.3"))
    assert guard.permits("any", ip_address("1.2.3.4"))
    assert guard.permits("wiki.internal.", inside)
    assert not any(guard.permits(host, inside) for host in ("any", "x.wiki.internal", "wiki.internal.x"))
    for entry in ("10.0.0.1/8", "10.0.0", "*.internal", "http://wiki", ""):
        with pytest.raises(ValueError, match=r"network|host bits"):
            Guard([entry])


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
)
def test_loopback_is_refused_however_it_is_spelt(host):
    with web_server(page) as server:
        with pytest.raises(PermanentError, match="not a public address"):
            Fetcher().fetch(f"http://{host}:{server.server_port}/")
        assert server.requests == []


def test_each_redirect_is_checked():
    with (
        web_server(page, "127.0.0.2") as inside,
        web_server(lambda request: (302, {"Location": request.path[1:]}, b"")) as outside,
    ):
        with pytest.raises(PermanentError, match="not a public address"):
            fetcher().fetch(f"{outside.url}/{inside.url}/")
        with pytest.raises(PermanentError, match="not an http"):
            fetcher().fetch(f"{outside.url}/ftp://127.0.0.2:{inside.server_port}/")
        assert (len(outside.requests), inside.requests) == (2, [])


def test_a_name_is_judged_by_all_of_its_present_addresses():
    answers = iter([["127.0.0.1"], ["127.0.0.2"], ["127.0.0.1", "127.0.0.2"]])
    rebinding = fetcher(resolve=lambda _host: next(answers))
    with web_server(page) as server:
        url = f"http://localhost:{server.server_port}/"
        assert rebinding.fetch(url).content == b"<p>Hello</p>"
        for _ in range(2):
            with pytest.raises(PermanentError, match="not a public address"):
                rebinding.fetch(url)
        assert len(server.requests) == 1


def test_the_connection_goes_to_the_address_that_was_checked():
    with web_server(page, "127.0.0.2") as server:
        # A second look-up of this name would lead to 127.0.0.1, and miss the server.
        url = f"http://localhost:{server.server_port}/a?b#c"
        assert Fetcher(Guard(["127.0.0.2"]), resolve=lambda _host: ["127.0.0.2"]).fetch(url).url == url[:-2]
        (request,) = server.requests
        assert (request.headers["Host"], request.path) == (f"localhost:{server.server_port}", "/a?b")


def test_a_certificate_must_match_the_name_not_the_address(tmp_path, monkeypatch):
    files, tls = certificate(tmp_path, "site.invalid"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*files)
    monkeypatch.setenv("SSL_CERT_FILE", str(files[0]))
    pinned = fetcher(resolve=lambda _host: ["127.0.0.1"])
    with web_server(page, tls=tls) as server:
        assert pinned.fetch(f"https://site.invalid:{server.server_port}").content == b"<p>Hello</p>"
        with pytest.raises(PermanentError, match="no secure connection"):
            pinned.fetch(f"https://other.invalid:{server.server_port}")


def test_a_proxy_in_the_environment_is_not_used(monkeypatch):
    with web_server(page) as server, web_server(page) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        fetcher().fetch(server.url)
        assert (len(server.requests), proxy.requests) == (1, [])


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [
        ((302, {"Location": "/again"}, b""), PermanentError, "more than 5 times"),
        ((200, HTML, itertools.repeat(b"x" * 4096)), PermanentError, "larger than the limit of 100000"),
        (
            (200, {**HTML, "Content-Encoding": "gzip"}, gzip.compress(bytes(1 << 24))),
            PermanentError,
            "larger",
        ),
        ((200, {**HTML, "Content-Encoding": "gzip"}, b"plain"), PermanentError, "malformed"),
        ((200, {"Content-Type": "application/pdf"}, b"%PDF"), PermanentError, "application/pdf"),
        ((404, HTML, b""), PermanentError, "404"),
        ((503, HTML, b""), ConnectionError, "503"),
        ((200, {**HTML, "Content-Length": "100"}, b"cut"), ConnectionError, "cannot fetch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_refused_with_its_cause(answer, error, cause):
    with web_server(lambda _: answer) as server, pytest.raises(error, match=cause):
        fetcher(max_bytes=100_000).fetch(server.url)


@pytest.mark.parametrize(
    "url", ["", "page.html", "ftp://a.invalid/", "http://", "http://[", "http://u:p@a.invalid/"]
)
def test_what_is_no_plain_web_url_is_refused_unresolved(url):
    with pytest.raises(PermanentError, match="URL"):
        Fetcher(resolve=pytest.fail).fetch(url)
