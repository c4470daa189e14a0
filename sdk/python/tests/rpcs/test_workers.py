import os

import pytest

import telha
from telha import v1

from support import PATIENCE_SECONDS, ingested


def lease(worker, *formats):
    """The next job of the worker's tenant."""
    request = v1.PollJobsRequest(worker_id=worker.identity.worker_id, formats=formats, max_in_flight=100)
    stream = worker.worker.PollJobs(request)
    job = next(job for job in stream if job.tenant_id == worker.identity.tenant)
    stream.cancel()
    assert list(stream) == []
    return job


def submit(worker, job, result):
    request = v1.IngestionResult(
        job_id=job.job_id,
        lease_generation=job.lease_generation,
        success=True,
        result_json=telha.to_json(result),
    )
    return worker.worker.SubmitIngestionResult(request)


@pytest.mark.rpcs("PollJobs", "Heartbeat", "FetchContent", "SubmitIngestionResult")
def test_a_worker_made_of_stubs(client):
    format, content = os.urandom(4).hex(), os.urandom(1_200_000)
    client.ingest(content, name="large", format=format)
    worker = client.with_options(audience="worker", worker_id="by-hand")
    job = lease(worker, format)
    beat = worker.worker.Heartbeat(v1.HeartbeatRequest(worker_id="by-hand", job_ids=[job.job_id]))
    assert beat.extended == [job.job_id]
    pieces = worker.worker.FetchContent(v1.FetchContentRequest(job_id=job.job_id))
    assert b"".join(piece.content for piece in pieces) == content
    (node_id,) = submit(worker, job, {"nodes": [{"labels": ["Blob"]}]}).node_ids
    client.wait(job.job_id, timeout=PATIENCE_SECONDS)
    assert client.records.get(node_id).labels == ["Blob"]


@pytest.mark.rpcs("RunConnector", "PushSource", "RemoveSource")
def test_a_connector_made_of_stubs(client):
    started = client.app.RunConnector(v1.RunConnectorRequest(name="drive"))
    connector = client.with_options(audience="connector", worker_id="drive")
    job = lease(connector)
    assert job.job_id == started.job_id
    head = v1.PushSourceRequest(job_id=job.job_id, source_name="notes", format="json", content=b'{"n"')
    pushed = connector.worker.PushSource(iter([head, v1.PushSourceRequest(content=b": 1}")]))
    client.wait(pushed.job_id, timeout=PATIENCE_SECONDS)
    assert [note.properties for note in client.query({"find": "notes"})] == [{"n": 1}]
    removal = connector.worker.RemoveSource(v1.RemoveSourceRequest(job_id=job.job_id, source_name="notes"))
    client.wait(removal.job_id, timeout=PATIENCE_SECONDS)
    assert list(client.query({"find": "notes"})) == []
    submit(connector, job, {"v": 1, "sync": True})


@pytest.mark.rpcs(
    "ListClarifications", "WatchClarifications", "SubmitClarification", "RespondToClarification"
)
def test_a_question_that_the_bot_leaves_to_the_application(client):
    options = {"label": "Deal", "key": ["id"], "validFrom": "signed", "clarify": True, "ask": ["ana"]}
    ingested(client, b"id,signed\n1,01/02/2020\n", name="deals.csv", options=options)
    listing = client.app.ListClarifications(v1.ListClarificationsRequest())
    (question,) = listing.clarifications
    changes = client.app.WatchClarifications(v1.WatchClarificationsRequest(after_position=listing.position))

    bot = client.with_options(audience="clarify")
    bot.worker.SubmitClarification(v1.SubmitClarificationRequest(job_id=lease(bot).job_id))
    assert question.options == ["day first", "month first"]
    assert client.records.get("Deal/1", at_valid_time="2020-01-15") is None
    client.app.RespondToClarification(
        v1.RespondToClarificationRequest(id=question.id, option=1, answered_by="rui")
    )
    assert client.records.get("Deal/1", at_valid_time="2020-01-15").valid_from.day == 2
    assert (
        next(change for change in changes if change.HasField("clarification")).clarification.answered_by
        == "rui"
    )
    changes.cancel()
