"""Values survive the trip, and answers arrive whole however they are paged."""

import random
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import telha
from telha import writes

from support import lose_replies


def test_properties_come_back_exact(client):
    properties = {
        "integers": [10**38 - 1, -(2**63), 2**53 + 1],
        "decimals": [
            Decimal("1234567890123456.78"),
            Decimal("-1.000000000000000001"),
            Decimal("1.2345e-323"),
        ],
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


def test_decimals_are_exact_and_come_back_as_floats_where_that_loses_nothing(client):
    amounts = [0.1, Decimal("0.20"), Decimal("1234567890123456.78"), "n/a"]
    commit = client.batch(records=[writes.record("Sale", {"amount": amount}) for amount in amounts])
    total = {"aggregate": {"metrics": {"total": {"$sum": "amount"}}}}
    (small,) = client.aggregate({**total, "where": {"amount": {"$lt": amounts[2]}}})
    assert repr(small) == "{'total': 0.3}"
    with pytest.warns(telha.LeftOutWarning, match="'total' left out values of type string: 1"):
        assert list(client.aggregate(total)) == [{"total": Decimal("1234567890123457.08")}]

    client.records.patch(commit.record_ids[2], {"amount": Decimal("1234567890123456.79")})
    (changed,) = client.compare({"baseline": {"atTxTime": commit.tx_time}, "comparison": {}})
    assert changed.after.properties["amount"] - changed.changes[0]["before"] == Decimal("0.01")


def test_numpy_and_pandas_scalars_are_taken(client):
    given_and_stored = [
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.1), 0.1),
        (np.float32(2), 2.0),
        (np.float64(0.1), 0.1),
        (np.bool_(True), True),
        (np.array([[1, 2]], np.int8), [[1, 2]]),
        (np.datetime64("2024-03"), "2024-03-01"),
        (np.datetime64("2024-03-05T08:15", "ns"), "2024-03-05T08:15:00.000000Z"),
        (np.datetime64("1969-03-05T08:15:00.000000001"), "1969-03-05T08:15:00.000000001Z"),
        (pd.Timestamp("1969-03-05T09:15:00.000000001+01:00"), "1969-03-05T08:15:00.000000001Z"),
        *((missing, None) for missing in (pd.NA, pd.NaT, np.datetime64("NaT", "s"))),
    ]
    given, stored = map(list, zip(*given_and_stored, strict=True))
    for _ in range(2):
        client.records.create("Row", {"values": given}, valid_from=np.datetime64("2020-01-01"))
    (row,) = client.query({"where": {"values": np.float32(0.1)}, "limit": np.int64(1)})
    assert (repr(row.properties["values"]), row.valid_from.year) == (repr(stored), 2020)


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
        ({"properties": {"x": Decimal("NaN")}}, "NaN"),
        ({"properties": {"x": Decimal(0.1)}}, "55 digits"),  # noqa: RUF032
        ({"properties": {"x": np.float32("inf")}}, "Infinity"),
        ({"properties": {"x": np.timedelta64(1, "D")}}, "timedelta64"),
        ({"properties": {"x": pd.Timestamp("2024-01-01")}}, "no time zone"),
        ({"valid_from": pd.NaT}, "not a time"),
        ({"properties": {"x": [b""]}}, "top-level"),
        ({"properties": {"x": "\ud800"}}, "surrogate"),
        ({"properties": {"x": 10**38}}, "/x"),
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
