"""The real binary, commands beside it, and an asyncio client that tests can drive like a blocking one."""

import asyncio
import inspect
import io
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterable
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

import telha
from telha import v1

ROOT = Path(__file__).resolve().parents[3]
BINARY = ROOT / os.environ.get("TELHA_BINARY", "target/debug/telha")
# Only keeps a broken test from hanging.
PATIENCE_SECONDS = 60


class Server:
    """`telha serve` in a home of its own, on PostgreSQL if TELHA_TEST_POSTGRES_URL is set."""

    def __init__(self, home, **variables):
        self.home, self.process = home, None
        self.key = telha.Key(os.urandom(32).hex())
        data = home / ".local/share/telha"
        data.mkdir(parents=True)
        (home / "telha.toml").touch()
        (data / "token.key").write_text(self.key.hex() + "\n")
        # With this alone, a client must find the socket and the key by itself.
        self.environment = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        self.variables = {
            "TELHA_GRPC_TOKEN_KEY_FILE": str(data / "token.key"),
            "TELHA_GRPC_TCP_ADDR": "127.0.0.1:0",
            "TELHA_JOBS_RETRY_BACKOFF": "10ms",
            **variables,
        }
        self._database, self._schema = (
            os.environ.get("TELHA_TEST_POSTGRES_URL"),
            f"test_{os.urandom(8).hex()}",
        )
        if self._database:
            self._sql(f"CREATE SCHEMA {self._schema}")
            options = f"{'&' if '?' in self._database else '?'}options=-csearch_path%3D{self._schema}"
            self.variables["TELHA_STORE_POSTGRES_URL"] = self._database + options
        self.start()

    def start(self):
        """On the same data and socket. The TCP port changes."""
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(
                [BINARY, "serve", "--config", self.home / "telha.toml"],
                env=self.environment | self.variables,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.addresses = {}
        for line in self.process.stdout:
            address = line.strip().removeprefix("listening on ")
            self.addresses["unix" if address.startswith("unix:") else "tcp"] = address
            if "unix" in self.addresses:
                return
        raise AssertionError(f"the server did not start: {(self.home / 'log').read_text()}")

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def client(self, transport="unix", kind=telha.Client, **options):
        """In a tenant of its own, unless one is named."""
        return kind(self.addresses[transport], **{"key": self.key, "tenant": os.urandom(8).hex(), **options})

    @contextmanager
    def command(self, program, *arguments, **options):
        """Runs a worker's command, then stops it as an operator would."""
        with subprocess.Popen(
            [Path(sys.executable).parent / program, *map(str, arguments)],
            env=self.environment,
            text=True,
            **options,
        ) as process:
            try:
                yield process
                process.send_signal(signal.SIGTERM)
                assert process.wait(PATIENCE_SECONDS) == 0
            finally:
                process.kill()

    def _sql(self, statement):
        psql = Path(os.environ.get("TELHA_TEST_POSTGRES_BIN", ""), "psql")
        subprocess.run([psql, self._database, "--command", statement], check=True, capture_output=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        if self._database:
            self._sql(f"DROP SCHEMA {self._schema} CASCADE")


class Driven:
    """Something of the asyncio client's, called on its loop and waited for."""

    def __init__(self, loop, target):
        self._loop, self._target = loop, target

    def __getattr__(self, name):
        value = getattr(self._target, name)
        has_calls = callable(value) or name == "records" or type(value).__name__.endswith("Stub")
        return Driven(self._loop, value) if has_calls else value

    def __call__(self, *arguments, **options):
        async def call():
            result = self._target(*arguments, **options)
            return await result if inspect.isawaitable(result) else result

        result = asyncio.run_coroutine_threadsafe(call(), self._loop).result(PATIENCE_SECONDS)
        return Driven(self._loop, result) if isinstance(result, telha.AsyncClient | AsyncIterable) else result

    def __iter__(self):
        return self

    def __next__(self):
        if (item := Driven(self._loop, anext)(self._target, None)) is None:
            raise StopIteration
        return item


def lose_replies(client, method_name, should_lose):
    """Lets calls reach the server, but fails those for which `should_lose(number)` holds as a broken
    connection would. Returns the list of requests sent."""
    raw, sent = client._connection.raw, []
    (path,) = (path for path in raw if path.endswith(f"/{method_name}"))
    call = raw[path]

    def lossy(request, **options):
        response = call(request, **options)
        sent.append(request)
        if should_lose(len(sent)):
            raise broken_connection()
        return response

    raw[path] = lossy
    return sent


def broken_connection():
    return grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, grpc.aio.Metadata(), grpc.aio.Metadata(), "lost")


@contextmanager
def web_server(respond, host="127.0.0.1", tls=None):
    """An HTTP server on loopback. `respond(request)` gives a status, headers, and bytes or chunks."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.requests.append(self)
            status, headers, body = respond(self)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

        do_GET = do_POST = answer  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests, server.url = [], f"http://{host}:{server.server_port}"
        # Clients hang up on purpose.
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def certificate(directory, name):
    """A self-signed certificate for a host name, and its key."""
    files = directory / "certificate.pem", directory / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += [
        "-subj",
        f"/CN={name}",
        "-addext",
        f"subjectAltName=DNS:{name}",
        "-out",
        files[0],
        "-keyout",
        files[1],
    ]
    subprocess.run(command, check=True, capture_output=True)
    return files


def pdf(*pages, **encryption):
    writer = pypdf.PdfWriter()
    font = {
        "/Type": "/Font",
        "/Subtype": "/Type1",
        "/BaseFont": "/Helvetica",
        "/Encoding": "/WinAnsiEncoding",
    }
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    for text in pages:
        page, content = writer.add_blank_page(600, 800), DecodedStreamObject()
        content.set_data(b"BT /F 12 Tf 50 700 Td (%s) Tj ET" % text.encode("cp1252"))
        page.replace_contents(content)
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    writer.add_metadata({"/Title": "Relatório"})
    if encryption:
        writer.encrypt(**encryption)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def eventually(ask):
    give_up_time = time.monotonic() + PATIENCE_SECONDS
    while not (answer := ask()):
        assert time.monotonic() < give_up_time, "gave up waiting"
        time.sleep(0.01)
    return answer


def data_file(name):
    """A public file that is not kept in the repository."""
    if not (directory := os.environ.get("TELHA_TEST_DATA")):
        pytest.skip(f"needs {name} under TELHA_TEST_DATA")
    return Path(directory, name)


def ingested(client, content, **options):
    """The job, once it has succeeded."""
    return client.wait(client.ingest(content, **options).job_id, timeout=PATIENCE_SECONDS)


def failed(client, content, **options):
    """The job, once it has failed."""
    with pytest.raises(telha.JobError) as caught:
        ingested(client, content, **options)
    assert caught.value.job.state == v1.JOB_STATE_FAILED
    return caught.value.job


def job_of(client, job_id):
    return client.app.GetJob(v1.GetJobRequest(job_id=job_id)).job


def source_text(client, record):
    """The text that a record's provenance points to."""
    (span,) = record.provenance
    request = v1.GetSourceTextRequest(
        source_id=span.source_id, source_version=span.source_version, start=span.start, end=span.end
    )
    return client.app.GetSourceText(request).text


def passages_of(client, name):
    """A document and its passages in order, each checked against its provenance."""
    (document,) = client.query(
        {"ids": [f"Document/{name}"], "expand": [{"type": "HAS_PASSAGE", "limit": 10_000}]}
    )
    passages = sorted(document.related[0].records, key=lambda passage: passage.provenance[0].start)
    texts = [passage.properties["text"] for passage in passages]
    assert texts
    assert [source_text(client, passage) for passage in passages] == texts
    assert source_text(client, document) == "\n\n".join(texts)
    return document, passages
