import pytest

import telha
from telha import v1, writes


def story(client, **filters):
    return [f"{entry.actor}: {entry.reason}" for entry in client.log(**filters)]


@pytest.mark.rpcs("ListCommits")
def test_every_write_says_who_and_why(client):
    id, time = client.records.create("Person", {"n": 1}, actor="rui", reason="create")
    client.with_options(subject="eva").records.patch(id, {"n": 2}, actor="rui", reason="patch")
    client.records.update(id, {"n": 3}, actor="rui", reason="update")
    client.batch(records=[writes.record("Team")], actor="rui", reason="batch")
    client.wait(client.ingest(b"a,b\n1,2\n", name="a.csv", actor="rui", reason="load").job_id)
    client.records.delete(id, actor="rui", reason="delete")

    told = ["rui: delete", "rui: load", "rui: batch", "rui: update", "eva: patch", "rui: create"]
    assert story(client) == told
    assert story(client, id=id, actor="rui", limit=2) == ["rui: delete", "rui: update"]
    assert story(client, label="Person", since=time, until=time) == ["rui: create"]
    patch = list(client.records.history(id, newest_first=True, with_changes=True))[-2]
    assert (patch.actor, patch.changes) == ("eva", [{"path": "n", "before": 1, "after": 2}])
    change = next(iter(client.watch()))
    assert (change.actor, change.reason, change.credential) == ("rui", "create", "app:root-key")


@pytest.mark.rpcs("EraseReason")
def test_a_reason_is_erased(client):
    time = client.records.create("Person", actor="rui", reason="private").tx_time
    request = v1.EraseReasonRequest(tx_time=telha.to_micros(time), confirm=True)
    client.with_options(audience="admin").schema.EraseReason(request)
    assert story(client) == ["rui: "]
