import os
from datetime import date

import pytest

import telha
from telha import v1

from support import PATIENCE_SECONDS, ingested, job_of, source_text


@pytest.mark.rpcs("Ingest", "GetJob", "ListSources", "GetSourceText", "GetSourceContent", "DeleteSource")
def test_a_source_through_its_life(client, tmp_path):
    content = "name,city\nAna,São Paulo\n".encode()
    (tmp_path / "People.CSV").write_bytes(content)
    options = {"label": "Person", "key": ["name"]}
    job = ingested(client, tmp_path / "People.CSV", name="people", options=options)
    ana = client.records.get("Person/Ana")
    assert (source_text(client, ana).strip(), ana.provenance[0].locator) == ("Ana,São Paulo", {"line": 2})
    assert client.ingest(content, name="people", format="csv", options=options).unchanged

    (source,) = client.app.ListSources(v1.ListSourcesRequest()).sources
    assert (source.id, source.name, source.live_version) == (job.source_id, "people", 1)
    pieces = client.app.GetSourceContent(v1.GetSourceContentRequest(source_id=source.id))
    assert b"".join(piece.content for piece in pieces) == content
    deletion = client.app.DeleteSource(v1.DeleteSourceRequest(source_id=source.id, confirm=True))
    client.wait(deletion.job_id, timeout=PATIENCE_SECONDS)
    assert client.records.get("Person/Ana") is None

    sides = {"baseline": {"atTxTime": job.tx_time}, "comparison": {}}
    assert [difference.before.provenance for difference in client.compare(sides)] == [ana.provenance]


def test_a_release_is_previewed_refused_and_confirmed(client, tmp_path):
    path = tmp_path / "staff.txt"
    path.write_text("id,pay\n1,10\n2,20\n")
    ingested(client, path, name="staff", format="csv", options={"key": "id", "asOf": date(2020, 1, 1)})
    path.write_text("id,pay\n1,1")
    with pytest.raises(telha.InvalidArgumentError, match="has no date"):
        client.ingest(path, name="staff")

    dry_run = client.ingest(path, name="staff", options={"asOf": "now", "dryRun": True})
    preview = telha.from_json(dry_run.preview_json)
    assert (dry_run.job_id, telha.from_json(dry_run.remembered_json)["key"]) == ("", "id")
    assert (preview["changed"], preview["withdrawn"], "cut off" in preview["refusal"]) == (1, 1, True)

    job_id = client.ingest(path, name="staff", options={"asOf": "now"}).job_id
    with pytest.raises(telha.JobError) as refusal:
        client.wait(job_id, timeout=PATIENCE_SECONDS)
    assert refusal.value.reason == telha.Reason.CONFIRMATION_REQUIRED
    assert client.records.get("staff/2") is not None
    client.app.RetryJob(v1.RetryJobRequest(job_id=job_id, confirm=True))
    client.wait(job_id, timeout=PATIENCE_SECONDS)
    assert client.records.get("staff/2") is None


def test_rows_are_read_under_a_key_that_the_source_remembers(client):
    reply = b'{"teams": [{"id": 9}], "users": [{"user": {"id": 1}, "n": %d}]}'
    ingested(client, reply % 1, name="reply.json", options={"rows": "users", "key": "user.id"})
    ingested(client, reply % 2, name="reply.json")
    assert client.records.get("reply/1").properties["n"] == 2


def test_a_deletion_takes_a_source_time(client):
    client.records.create("Person", id="Person/ana", valid_from="2020-01-01", source_time="2020-01-01")
    client.records.delete("Person/ana", valid_from="2020-01-01", source_time="2021-01-01")
    assert client.records.get("Person/ana", at_source_time="2020-06-01") is not None
    assert client.records.get("Person/ana", at_source_time="2021-06-01") is None


@pytest.mark.rpcs("ListJobs", "CancelJob", "RetryJob", "GetSchemaJob")
def test_a_job_that_no_worker_takes(client):
    job_id = client.ingest(b"?", name="odd", format=os.urandom(4).hex()).job_id
    assert [job.id for job in client.app.ListJobs(v1.ListJobsRequest(kind="ingest:")).jobs] == [job_id]
    with pytest.raises(telha.DeadlineExceededError, match="Is a worker running"):
        client.wait(job_id, timeout=0.01)
    client.app.CancelJob(v1.CancelJobRequest(job_id=job_id))
    with pytest.raises(telha.JobError, match="cancelled"):
        client.wait(job_id)
    assert client.app.RetryJob(v1.RetryJobRequest(job_id=job_id)).job.state == v1.JOB_STATE_QUEUED
    assert client.schema.GetSchemaJob(v1.GetSchemaJobRequest(job_id=job_id)).job == job_of(client, job_id)


@pytest.mark.rpcs("CountDeadLetters", "StreamDeadLetters", "ClearDeadLetters")
def test_dead_letters(client):
    ingested(client, b"id,name\n1,Ana\n,Rui\n", name="people.csv", options={"key": ["id"]})
    assert client.schema.CountDeadLetters(v1.CountDeadLettersRequest()).count == 1
    (letter,) = client.schema.StreamDeadLetters(v1.StreamDeadLettersRequest())
    assert letter.dead_letter.text.strip() == ",Rui"
    admin = client.with_options(audience="admin")
    assert admin.schema.ClearDeadLetters(v1.ClearDeadLettersRequest(confirm=True)).cleared == 1
