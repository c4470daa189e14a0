from datetime import UTC, date, datetime

import pytest

import telha
from telha import writes


def year(number):
    return datetime(number, 1, 1, tzinfo=UTC)


@pytest.mark.rpcs("CreateRecords", "UpdateRecord", "DeleteRecord", "GetHistory", "Query")
def test_a_record_through_its_life(client):
    records = client.records
    first = records.create(
        "Person", {"name": "Ana", "salary": 6000}, id="Person/ana", valid_from=date(2020, 1, 1)
    )
    assert first.id == telha.id_of("Person/ana")
    raised = records.patch(first.id, {"salary": 6500}, valid_from=year(2021), valid_to=year(2022))
    assert raised.properties == {"name": "Ana", "salary": 6500}
    ended = records.delete("Person/ana", valid_from="2024-01-01")

    def seen(valid_year, tx_time=None):
        record = records.get("Person/ana", at_valid_time=year(valid_year), at_tx_time=tx_time)
        return record and (record.properties["salary"], record.valid_from, record.valid_to)

    assert seen(2021, first.tx_time) == (6000, year(2020), None)
    assert seen(2021) == (6500, year(2021), year(2022))
    assert seen(2023) == (6000, year(2022), year(2024))
    assert seen(2025) is None

    with pytest.raises(telha.AbortedError) as caught:
        records.update(
            first.id, {}, valid_from=year(2019), valid_to=year(2020), expected_tx_time=first.tx_time
        )
    assert caught.value.reason == telha.Reason.VERSION_CONFLICT
    back = records.update(
        first.id, {"name": "Ana"}, labels="Alumna", valid_from=year(2025), revive=True, expected_tx_time=ended
    )
    assert (back.labels, back.properties) == (["Alumna"], {"name": "Ana"})
    assert [(version.tx_time, version.deleted) for version in records.history(first.id)] == [
        (first.tx_time, False),
        (raised.tx_time, False),
        (ended, True),
        (back.tx_time, False),
    ]


@pytest.mark.rpcs("BatchWrite")
def test_a_batch_and_the_walks_over_it(client):
    client.batch(records=[writes.record("Team", {"size": 1}, id=f"Team/{name}") for name in ("old", "core")])
    commit = client.batch(
        records=[
            writes.record("Person", {"name": "Ana"}, id="Person/ana", links=[writes.link("IN", "Team/core")]),
            writes.record("Person", {"name": "Rui"}, id="Person/rui"),
        ],
        updates=[writes.patch("Team/core", {"size": 2})],
        relationships=[
            writes.relationship("KNOWS", "Person/ana", "Person/rui", {"since": 2019}, id="Knows/1")
        ],
        deletes=[writes.delete("Team/old")],
    )
    assert commit.record_ids == [telha.id_of("Person/ana"), telha.id_of("Person/rui")]

    walks = [{"type": "IN"}, {"type": "KNOWS", "edges": True}]
    ana, rui = client.query({"find": "Person", "orderBy": [{"field": "name"}], "expand": walks})
    assert [team.properties for team in ana.related[0].records] == [{"size": 2}]
    assert (ana.related[1].records, ana.related[1].hops) == ([rui], [1])
    assert [walk.records for walk in rui.related] == [[], []]
    (knows,) = client.relationships({"find": "KNOWS"})
    assert (knows.type, knows.from_id, knows.to_id) == ("KNOWS", ana.id, rui.id)
    assert (knows.properties, knows.tx_time) == ({"since": 2019}, commit.tx_time)
    assert ana.related[1].relationships == [knows]
    assert [version.type for version in client.records.history("Knows/1")] == ["KNOWS"]
    assert list(client.aggregate({"find": "Team", "aggregate": {"metrics": {"n": {"$count": {}}}}})) == [
        {"n": 1}
    ]


@pytest.mark.rpcs("Snapshot", "Compare")
def test_the_past_and_what_changed_since(client):
    before = client.batch(
        records=[writes.record("Part", {"n": n, "raw": b"\0"}, id=f"Part/{n}") for n in (1, 2)]
    )
    after = client.batch(
        records=[
            writes.record("Part", {"n": 3}, id="Part/3", valid_from="1960-01-01", source_time="1961-01-01")
        ],
        updates=[writes.patch("Part/1", {"n": 10})],
        deletes=[writes.delete("Part/2")],
    )
    past = client.snapshot({"find": "Part", "atTxTime": before.tx_time})
    assert sorted(part.properties["n"] for part in past) == [1, 2]

    sides = {"baseline": {"atTxTime": before.tx_time}, "comparison": {"atTxTime": after.tx_time}}
    added, modified, removed = sorted(client.compare(sides), key=lambda difference: difference.kind)
    assert (added.id, added.before, added.after) == (after.record_ids[0], None, client.records.get("Part/3"))
    assert (removed.before.properties, removed.after) == ({"n": 2, "raw": b"\0"}, None)
    assert modified.changes == [{"path": "n", "before": 1, "after": 10}]
    assert (modified.before.tx_time, modified.after.tx_time) == (before.tx_time, after.tx_time)


@pytest.mark.rpcs("UpdateRecord", "BatchWrite")
def test_a_patch_keeps_later_changes(client):
    records = client.records
    id = records.create("Policy", {"n": 1}, valid_from=year(1960)).id
    assert records.patch(id, {"n": 3}, valid_from=year(1966)).stops == []
    stops = [telha.PatchStop(id, "n", None, False, year(1966))]
    assert records.patch(id, {"n": 2}, valid_from=year(1963)).stops == stops
    assert client.batch(updates=[writes.patch(id, {"n": 4}, valid_from=year(1963))]).stops == stops
    assert records.get(id).properties == {"n": 3}
    records.patch(id, {"n": 5}, valid_from=year(1963), overwrite_later=True)
    assert records.get(id).properties == {"n": 5}


@pytest.mark.rpcs("BatchWrite", "SetPolicy")
def test_a_batch_expects_increments_and_returns(client):
    admin = client.with_options(audience="admin")
    admin.schema.SetPolicy(telha.v1.SetPolicyRequest(label="Invoice", append_only=True))
    id, read_at = client.records.create("Counter")
    assert client.records.patch(id, increments={"n": 1}).properties == {"n": 1}
    with pytest.raises(telha.AbortedError):
        client.batch(expect=[writes.unchanged(id, read_at)])
    commit = client.batch(
        expect=[writes.absent("Invoice/1")],
        records=[writes.record("Invoice", id="Invoice/1", links=[writes.link("FROM", id)])],
        updates=[writes.patch(id, increments={"n": 1})],
        return_written=True,
    )
    assert (commit.updates[0].properties, commit.records[0].labels) == ({"n": 2}, ["Invoice"])
    assert (commit.relationships[0].to_id, commit.truncated) == (id, False)
    with pytest.raises(telha.InvalidArgumentError, match="append-only"):
        client.records.delete("Invoice/1")
