"""Values survive the trip, and answers arrive whole however they are paged."""

import random
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

import telha
from telha import writes

from support import lose_replies


def test_properties_come_back_exact(client):
    properties = {
        "integers": [2**64 - 1, -(2**63), 2**53 + 1],
        "floats": [1.5777777777770001, 5e-324, 1e22],
        "text": 'é\0"\\\U0001f600',
        "nested": {"none": None, "list": [True, {}]},
        "raw": bytes(range(256)),
        "empty": b"",
    }
    id = client.records.create(["A", "B"], properties).id
    record = client.records.get(uuid.UUID(id))
    assert (record.labels, record.properties) == (["A", "B"], properties)
    assert client.records.patch(id, {"raw": bytearray(b"\xff"), "text": None}).properties["raw"] == b"\xff"
    (selected,) = client.query({"ids": [id], "select": ["integers"]})
    assert selected.properties == {"integers": properties["integers"]}


def test_times_come_back_to_the_microsecond(client):
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    epoch, tick, generator = telha.to_datetime(0), timedelta(microseconds=1), random.Random(7)
    spans = [(first, last), (epoch - tick, epoch), (epoch - 2 * tick, epoch - tick), (epoch, epoch + tick)]
    spans += [
        sorted(first + tick * generator.randrange((last - first) // tick) for _ in "ab") for _ in range(40)
    ]
    now = datetime.now(UTC)
    ids = client.batch(
        records=[
            writes.record("Span", valid_from=start, valid_to=end, source_time=min(start, now))
            for start, end in spans
        ]
    ).record_ids
    for id, (start, end) in zip(ids, spans, strict=True):
        record = client.records.get(id, at_valid_time=end - tick)
        assert (record.valid_from, record.valid_to, record.source_time) == (start, end, min(start, now))
        assert client.records.get(id, at_valid_time=end) is None


def test_every_form_of_a_time_means_the_same():
    lisbon_summer = timezone(timedelta(hours=1))
    forms = [
        date(2024, 7, 1),
        "2024-07-01",
        "2024-07-01T00:00:00Z",
        datetime(2024, 7, 1, 1, tzinfo=lisbon_summer),
    ]
    assert {telha.to_micros(form) for form in [*forms, 1_719_792_000_000_000]} == {1_719_792_000_000_000}


def test_times_in_properties_compare_as_times(client):
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    later = (noon + timedelta(microseconds=1)).astimezone(timezone(timedelta(hours=-5)))
    client.batch(records=[writes.record("Call", {"at": moment}) for moment in (noon, later)])
    (call,) = client.query({"where": {"at": {"$gt": noon}}})
    assert datetime.fromisoformat(call.properties["at"]) == later


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"valid_from": datetime(2024, 1, 1)}, "no time zone"),
        ({"valid_from": "01/02/2024"}, "not a time"),
        ({"valid_from": 1_717_200_000}, "seconds"),
        ({"valid_from": 1.7e15}, "not a time"),
        ({"labels": {"name": "Ana"}}, "not a dict"),
        ({"valid_to": "2030-01-01"}, "needs valid_from"),
        ({"properties": {"x": float("nan")}}, "JSON"),
        ({"properties": {"x": Decimal(1)}}, "Decimal"),
        ({"properties": {"x": [b""]}}, "top-level"),
        ({"properties": {"x": "\ud800"}}, "surrogate"),
        ({"properties": {"x": 2**64}}, "/x"),
    ],
)
def test_what_cannot_be_stored_exactly_is_refused(client, arguments, cause):
    with pytest.raises(telha.InvalidArgumentError, match=cause):
        client.records.create(**{"labels": "Thing", **arguments})
    assert list(client.query({})) == []


def test_cursors_are_followed_lazily_and_limit_counts_rows(start_server, connect):
    client = start_server(TELHA_QUERY_SCAN_BUDGET="300").client(kind=connect)
    commit = client.batch(records=[writes.record("N", {"n": n}) for n in range(1_100)])
    assert sorted(row.properties["n"] for row in client.query({"find": "N"})) == list(range(1_100))
    assert len(list(client.query({"find": "N", "limit": 450}))) == 450
    assert len(list(client.query({"find": "N", "limit": 1_000_000}))) == 1_100
    assert [row.properties for row in client.query({"find": "N", "where": {"n": 1_099}})] == [{"n": 1_099}]
    top = client.query({"find": "N", "orderBy": [{"field": "n", "direction": "desc"}], "limit": 2})
    assert [row.properties["n"] for row in top] == [1_099, 1_098]
    assert [len(page.records) for page in client.query_pages({"find": "N", "limit": 250})] == [250] * 4 + [
        100
    ]
    sides = {"baseline": {"atTxTime": commit.tx_time - timedelta(microseconds=1)}, "comparison": {}}
    assert {difference.id for difference in client.compare(sides)} == set(commit.record_ids)

    sent = lose_replies(client, "Query", lambda _: False)
    next(iter(client.query({"find": "N"})))
    assert len(sent) == 1


def test_a_long_history_arrives_whole(client):
    id = client.records.create("Counter", {"n": 0, "padding": "x" * 500_000}).id
    for n in range(1, 8):
        client.records.patch(id, {"n": n})
    assert [version.properties["n"] for version in client.records.history(id)] == list(range(8))


@pytest.mark.parametrize("query", [{"of": "relationships"}, {"aggregate": {"groupBy": ["n"]}}])
def test_a_query_for_other_rows_is_not_answered_with_nothing(client, query):
    with pytest.raises(telha.InvalidArgumentError, match="not records"):
        list(client.query(query))
