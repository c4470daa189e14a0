import pytest

import telha


@pytest.mark.rpcs("Revert")
def test_commits_are_undone(client):
    first = client.records.create("Policy", {"premium": 100}, id="Policy/1")
    wrong = client.records.patch(first.id, {"premium": 1000})
    later = client.records.patch(first.id, {"premium": 110, "holder": "Ana"})

    [conflict] = client.revert(wrong.tx_time).conflicts
    assert (conflict.id, conflict.properties) == (first.id, ["premium"])
    assert telha.to_datetime(conflict.tx_time) == later.tx_time
    with pytest.raises(telha.FailedPreconditionError):
        client.revert(wrong.tx_time, confirm=True)

    preview = client.revert(to=first.tx_time, labels="Policy")
    assert (preview.tx_time, preview.records) == (None, 1)
    assert preview.differences[-1].after.properties == {"premium": 100}
    done = client.revert(to=first.tx_time, confirm=True, actor="ana", reason="a typo")
    record = client.records.get(first.id)
    assert (record.properties, record.tx_time) == ({"premium": 100}, done.tx_time)
    [last] = client.log(limit=1)
    assert (last.tx_time, last.actor, last.reason) == (done.tx_time, "ana", "a typo")
