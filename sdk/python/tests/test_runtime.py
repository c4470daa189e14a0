"""What the worker runtime does for a handler."""

import os
import threading
from datetime import UTC, datetime

import pytest

import telha
from telha import v1
from workers_common import Ambiguity, Edge, Node, PermanentError, SetAside, clarifier, rows, worker

from support import (
    PATIENCE_SECONDS,
    broken_connection,
    eventually,
    failed,
    ingested,
    job_of,
    lose_replies,
    source_text,
)


@pytest.fixture
def format():
    return os.urandom(4).hex()


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(rows, "BATCH_ROWS", 3)


def chained_lines(job):
    previous = None
    for number, line in enumerate(job.text_file(), 1):
        node = Node("Line", {"n": number, "text": line}, spans=[job.write(line, {"line": number})])
        yield node
        if previous:
            yield Edge("AFTER", node, previous)
        previous = node
    job.stats["lines"] = number


def assert_chained(client, lines):
    found = list(client.query({"find": "Line", "orderBy": [{"field": "n"}], "expand": [{"type": "AFTER"}]}))
    assert (
        [source_text(client, line) for line in found] == [line.properties["text"] for line in found] == lines
    )
    assert [[before.id for before in line.related[0].records] for line in found[1:]] == [
        [line.id] for line in found[:-1]
    ]
    assert len({line.tx_time for line in found}) == 1


LINES = [f"línea {n} \U0001f600\r\n" for n in range(8)]


def test_batches_keep_byte_offsets_and_edges_though_every_reply_is_lost_once(client, format, small_batches):
    sent = lose_replies(client, "SubmitIngestionResult", lambda number: number % 2)
    with worker(format)(chained_lines).start(client):
        job = ingested(client, "".join(LINES).encode(), name="poem", format=format)
    assert sent[::2] == sent[1::2]
    assert len(sent) > 6
    assert (job.attempts, telha.from_json(job.stats_json)["lines"]) == (0, 8)
    assert_chained(client, LINES)


def test_a_function_may_return_rows_or_nothing(client, format):
    @worker(format)
    def read(job):
        if content := job.read().decode():
            return [Node("Word", {"text": content}), SetAside("too short", job.write(content))]
        return None

    with read.start(client):
        ingested(client, b"hi", name="word", format=format)
        assert [word.properties for word in client.query({"find": "Word"})] == [{"text": "hi"}]
        (letter,) = client.schema.StreamDeadLetters(v1.StreamDeadLettersRequest())
        assert (letter.dead_letter.reason, letter.dead_letter.text) == ("too short", "hi")
        ingested(client, b"", name="word", format=format)
    assert list(client.query({"find": "Word"})) == []


def test_a_large_source_resumes_its_download_and_its_text_is_split(client, format):
    content = ("é" * 2_200_000).encode()
    (path,) = (path for path in client._connection.raw if path.endswith("FetchContent"))
    fetch, starts = client._connection.raw[path], []

    class Breaking:
        def __init__(self, request, **options):
            starts.append(v1.FetchContentRequest.FromString(request).start)
            self.call, self.pieces_left = fetch(request, **options), 1 if len(starts) == 1 else 1000
            self.cancel = self.call.cancel

        def __next__(self):
            self.pieces_left -= 1
            if self.pieces_left < 0:
                raise broken_connection()
            return next(self.call)

    client._connection.raw[path] = Breaking
    with worker(format)(lambda job: [Node("All", spans=[job.write(job.read().decode())])]).start(client):
        job = ingested(client, content, name="large", format=format)
    assert starts[0] == 0 < starts[1]
    (record,) = client.query({"find": "All"})
    assert (job.attempts, record.provenance[0].end) == (0, len(content))


def test_a_passing_failure_is_retried_from_a_clean_chain(client, format, small_batches):
    @worker(format)
    def flaky(job):
        yield from chained_lines(job)
        if job.attempts < 2:
            raise ConnectionError("not now")

    with flaky.start(client):
        assert ingested(client, "".join(LINES).encode(), name="poem", format=format).attempts == 2
    assert_chained(client, LINES)


def refuse(job):
    raise PermanentError("not my kind of file \ud800")


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (refuse, "not my kind of file"),
        (chained_lines, "not valid utf-8"),
        (lambda job: [Node([])], "/nodes/0/labels"),
        (lambda job: [Node("A", {"x": object()})], "JSON"),
        (lambda job: [Edge("TO", Node("A"), "B/1")], "has not been yielded"),
        (lambda job: [{"labels": ["A"]}], "not a Node"),
    ],
)
def test_what_would_fail_again_fails_once(client, format, handler, cause):
    with worker(format)(handler).start(client):
        job = failed(client, b"\xff", name="bad", format=format)
    assert job.attempts == 1
    assert cause in job.failure_reason


class Gate:
    """A handler that stops half way until it is let through."""

    def __init__(self):
        self.jobs, self.opened = [], threading.Event()

    def __call__(self, job):
        for count, row in enumerate(chained_lines(job)):
            if count == 7:
                self.jobs.append(job)
                assert self.opened.wait(PATIENCE_SECONDS)
            yield row

    def reach(self, client, format, name="poem"):
        count = len(self.jobs)
        job_id = client.ingest("".join(LINES).encode(), name=name, format=format).job_id
        eventually(lambda: len(self.jobs) > count)
        return job_id


def test_heartbeats_hold_a_lease_and_tell_of_a_cancellation(start_server):
    client, gate = start_server(TELHA_JOBS_LEASE="1s").client(), Gate()
    beats = lose_replies(client, "Heartbeat", lambda _: False)
    with worker("slow")(gate).start(client, concurrency=2):
        kept, cancelled = gate.reach(client, "slow"), gate.reach(client, "slow", "other")
        client.app.CancelJob(v1.CancelJobRequest(job_id=cancelled))
        assert gate.jobs[1].lost.wait(PATIENCE_SECONDS)
        eventually(lambda: len(beats) > 4)
        gate.opened.set()
        assert client.wait(kept, timeout=PATIENCE_SECONDS).attempts == 0
    assert_chained(client, LINES)


def test_a_chain_and_its_worker_outlast_a_crash_of_the_server(start_server, small_batches):
    server, gate = start_server(), Gate()
    client = server.client()
    with worker("slow")(gate).start(client):
        job_id = gate.reach(client, "slow")
        assert job_of(client, job_id).text_bytes > 0
        server.kill()
        gate.opened.set()
        server.start()
        assert client.wait(job_id, timeout=PATIENCE_SECONDS).attempts == 0
        assert_chained(client, LINES)
        ingested(client, b"again\n", name="poem", format="slow")


def test_a_stop_finishes_the_job_in_hand_and_takes_no_other(client, format):
    gate = Gate()
    runtime = worker(format)(gate).start(client)
    in_hand = gate.reach(client, format)
    waiting = client.ingest(b"later\n", name="later", format=format).job_id
    threading.Timer(0.2, gate.opened.set).start()
    runtime.stop()
    assert job_of(client, in_hand).state == v1.JOB_STATE_SUCCEEDED
    assert job_of(client, waiting).state == v1.JOB_STATE_QUEUED


def test_a_stop_hands_back_what_outlasts_the_grace(client, format):
    gate = Gate()
    runtime = worker(format)(gate).start(client)
    job_id = gate.reach(client, format)
    runtime.stop(0)
    gate.opened.set()
    job = job_of(client, job_id)
    assert (job.state, job.failure_reason) == (v1.JOB_STATE_QUEUED, "the worker was stopped")


def test_a_worker_with_the_wrong_key_gives_up(server, format):
    runtime = worker(format)(refuse).start(server.client(key=telha.Key("0" * 64)))
    assert runtime.stopping.wait(PATIENCE_SECONDS)
    runtime.stop()
    assert runtime.error.reason == telha.Reason.TOKEN_INVALID


def test_one_question_covers_nodes_of_several_batches(start_server, small_batches):
    @worker("dates")
    def read(job):
        for day in range(2, 9):
            readings = {"day first": (f"2020-01-0{day}", None), "month first": (f"2020-0{day}-01", None)}
            ambiguity = Ambiguity("Which comes first?", readings, ["ana", "rui"], key="order")
            yield Node("Deal", {"n": day}, valid_from=readings["day first"][0], ambiguity=ambiguity)

    asked = []

    @clarifier
    def ask(question):
        asked.append((question.person, question.record_count))
        return question.options.index("month first") if question.person == "rui" else None

    client = start_server().client()
    with read.start(client), ask.start(client):
        ingested(client, b"", name="deals", format="dates", options={"clarify": True})
        wanted = {datetime(2020, month, 1, tzinfo=UTC) for month in range(2, 9)}
        eventually(lambda: {deal.valid_from for deal in client.query({"find": "Deal"})} == wanted)
    assert asked == [("ana", 7), ("rui", 7)]
