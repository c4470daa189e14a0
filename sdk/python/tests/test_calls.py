"""Finding the server, errors, deadlines and retries."""

import asyncio
import io
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import telha
from telha import v1
from telha._target import find_target
from telha.uploads import Upload
from telha.v1 import telha_pb2_grpc as stubs

from support import certificate, lose_replies

Code = grpc.StatusCode


class Mock(stubs.InfoServiceServicer, stubs.AppLayerServiceServicer):
    """For what the real server cannot be made to do on demand. It refuses each call with the next of
    `refusals`, and answers once they run out."""

    def __init__(self):
        self.major, self.refusals, self.calls = 1, [], []

    def GetServerInfo(self, request, context):  # noqa: N802
        return v1.ServerInfo(protocol_major=self.major)

    def _answer(self, request, context, response):
        self.calls.append((request, context.time_remaining()))
        if self.refusals:
            code, trailers = self.refusals.pop(0)
            context.set_trailing_metadata(list(trailers.items()))
            context.abort(code, "refused")
        return response

    def CreateRecords(self, request, context):  # noqa: N802
        return self._answer(request, context, v1.CreateRecordsResponse(ids=["id"]))

    def RetryJob(self, request, context):  # noqa: N802
        return self._answer(request, context, v1.RetryJobResponse())

    def Ingest(self, requests, context):  # noqa: N802
        return self._answer(b"".join(request.content for request in requests), context, v1.IngestResponse())

    def GetSourceContent(self, request, context):  # noqa: N802
        yield self._answer(request, context, v1.GetSourceContentResponse(content=b"first"))
        context.abort(Code.UNAVAILABLE, "broken")


OVERLOADED = (Code.UNAVAILABLE, {"telha-reason": "overloaded"})


@pytest.fixture
def mock(connect):
    mock, server = Mock(), grpc.server(ThreadPoolExecutor(2))
    stubs.add_InfoServiceServicer_to_server(mock, server)
    stubs.add_AppLayerServiceServicer_to_server(mock, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    mock.client = connect(f"http://127.0.0.1:{port}", key="0" * 64)
    yield mock
    server.stop(0)


def test_a_write_is_retried_under_one_key_and_one_deadline(mock):
    mock.refusals = [OVERLOADED] * 2
    request = v1.CreateRecordsRequest()
    mock.client.app.CreateRecords(request)
    mock.client.app.CreateRecords(request)
    keys = [request.idempotency_key for request, _ in mock.calls]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert all(keys)
    assert request.idempotency_key == ""
    assert all(0 < left_seconds < 31 for _, left_seconds in mock.calls)

    mock.refusals = [OVERLOADED] * 1000
    with pytest.raises((telha.UnavailableError, telha.DeadlineExceededError)):
        mock.client.with_options(timeout=0.3).records.create("Thing")


def test_what_is_unsafe_or_hopeless_is_not_retried(mock):
    mock.refusals = [OVERLOADED, (Code.UNAVAILABLE, {"telha-reason": "capability_unavailable"}), OVERLOADED]
    with pytest.raises(telha.UnavailableError):
        mock.client.app.RetryJob(v1.RetryJobRequest())
    with pytest.raises(telha.UnavailableError):
        mock.client.records.create("Thing")
    with pytest.raises(telha.UnavailableError):
        mock.client.app.Ingest(iter([v1.IngestRequest(content=b"spent")]))
    assert len(mock.calls) == 3


def test_an_upload_starts_again_from_its_first_byte(mock):
    mock.refusals, content = [OVERLOADED], bytes(range(256)) * 9_000
    mock.client.ingest(content, name="data.csv")
    assert [received for received, _ in mock.calls] == [content, content]


def test_two_attempts_at_an_upload_do_not_share_a_position():
    content = os.urandom(3 << 20)
    upload = Upload(v1.IngestRequest(), io.BytesIO(content))
    broken, retried = iter(upload), iter(upload)
    pieces = [piece for pair in zip(broken, retried, strict=True) for piece in pair]
    assert b"".join(piece.content for piece in pieces[1::2]) == content


def test_a_file_that_shrinks_while_it_is_sent_is_refused(client):
    class Shrinking(io.BytesIO):
        def read(self, size=-1):
            self.truncate(4)
            return super().read(size)

    head = v1.IngestRequest(source_name="cut.csv", format="csv")
    with pytest.raises(telha.InvalidArgumentError, match="after 4 of its declared 6 bytes"):
        client.app.Ingest(Upload(head, Shrinking(b"a\n1\n2\n")))


def test_a_stream_is_opened_again_only_before_its_first_message(mock):
    mock.refusals = [OVERLOADED]
    stream = mock.client.app.GetSourceContent(v1.GetSourceContentRequest())
    assert next(stream).content == b"first"
    with pytest.raises(telha.UnavailableError, match="broken"):
        next(stream)
    assert len(mock.calls) == 2


def test_a_quota_refusal_and_a_reason_from_a_newer_server(mock):
    quota = {"telha-quota-dimension": "records", "telha-quota-current": "7", "telha-quota-limit": "5"}
    mock.refusals = [(Code.RESOURCE_EXHAUSTED, {"telha-reason": "brand_new", **quota})]
    with pytest.raises(telha.ResourceExhaustedError) as caught:
        mock.client.records.create("Thing")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.quota) == ("brand_new", telha.Quota("records", 7, 5))


@pytest.mark.parametrize(("major", "advice"), [(0, "Update the server."), (2, "Update this client.")])
def test_another_major_version_says_which_side_to_update(mock, major, advice):
    mock.major = major
    with pytest.raises(telha.UnimplementedError) as caught:
        mock.client.records.create("Thing")
    assert (caught.value.guidance, mock.calls) == (advice, [])


def test_an_error_carries_all_that_the_server_said(server, connect):
    request = v1.QueryRequest(query_json=b'{"wehre": {}}')
    with pytest.raises(telha.InvalidArgumentError) as caught:
        server.client(kind=connect).app.Query(request, metadata=[("x-telha-request-id", "mine")])
    error = caught.value
    assert (error.reason, error.pointer, error.request_id) == (telha.Reason.QUERY_INVALID, "/wehre", "mine")
    assert "where" in error.guidance


def test_a_write_whose_reply_is_lost_happens_once(client):
    sent = lose_replies(client, "CreateRecords", lambda number: number < 3)
    written = client.records.create("Thing")
    assert len(sent) == 3
    assert [thing.id for thing in client.query({"find": "Thing"})] == [written.id]


def test_a_call_outlasts_a_restart(start_server, connect):
    server = start_server()
    client = server.client(kind=connect)
    id = client.records.create("Thing", {"n": 1}).id
    server.kill()
    restart = threading.Timer(0.2, server.start)
    restart.start()
    assert client.records.patch(id, {"n": 2}).properties == {"n": 2}
    restart.join()


def test_an_upload_that_fails_here_or_there_says_why_and_leaves_nothing(server, connect, tmp_path):
    def failing():
        yield v1.IngestRequest(source_name="half.csv", format="csv", content=b"a\n1\n")
        raise OSError("the disk went away")

    client = server.client(kind=connect)
    with pytest.raises(OSError, match="went away"):
        client.app.Ingest(failing())
    with pytest.raises(FileNotFoundError):
        client.ingest(tmp_path / "missing.csv")
    for _ in range(5):
        with pytest.raises(telha.InvalidArgumentError, match="format"):
            client.ingest(bytes(20 << 20), name="large", format="Not A Format")
    assert not client.app.ListSources(v1.ListSourcesRequest()).sources


def test_an_upload_from_an_async_generator(server):
    async def pieces():
        yield v1.IngestRequest(source_name="a.csv", format="csv", content=b"a\n")
        yield v1.IngestRequest(content=b"1\n")

    async def upload():
        async with server.client(kind=telha.AsyncClient) as client:
            await client.wait((await client.app.Ingest(pieces())).job_id)
            return [row.properties async for row in client.query({"find": "a"})]

    assert asyncio.run(upload()) == [{"a": 1}]


def test_cancelling_a_task_cancels_its_read_of_a_stream(server):
    async def watch():
        async with server.client(kind=telha.AsyncClient) as client, asyncio.timeout(0.1):
            async for _ in client.app.WatchClarifications(v1.WatchClarificationsRequest()):
                pass

    with pytest.raises(TimeoutError):
        asyncio.run(watch())


def test_the_environment_leads_to_the_server(server, monkeypatch, tmp_path):
    (tmp_path / "key").write_text(server.key.hex())
    monkeypatch.setenv("TELHA_KEY_FILE", str(tmp_path / "key"))
    monkeypatch.setenv("TELHA_ADDRESS", server.addresses["tcp"])
    with telha.Client() as client:
        assert (client.address, client.server_info().protocol_major) == (server.addresses["tcp"], 1)


def test_an_absent_server_is_named(tmp_path, connect):
    client = connect(f"unix://{tmp_path}/no socket", key="0" * 64)
    with pytest.raises(telha.UnavailableError, match=r"no socket.*telha serve"):
        client.records.get("Thing/1")


def test_tls_trusts_only_the_certificates_given(start_server, connect, tmp_path):
    certificate_file, key_file = certificate(tmp_path, "localhost")
    server = start_server(TELHA_TLS_CERT=str(certificate_file), TELHA_TLS_KEY=str(key_file))
    address = server.addresses["tcp"].replace("127.0.0.1", "localhost")
    assert connect(address, key=server.key, ca_file=certificate_file).server_info().protocol_major == 1
    with pytest.raises(telha.UnavailableError):
        connect(address, key=server.key).server_info()


@pytest.mark.parametrize(
    "address", ["http://192.0.2.1:1", "http://localhost.invalid", "127.0.0.1:1", "http://[", "/s"]
)
def test_a_bad_or_unencrypted_address_is_refused_before_any_connection(address):
    with pytest.raises(telha.InvalidArgumentError, match="address"):
        find_target(address, None)
