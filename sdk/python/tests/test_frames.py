"""`ingest` with data frames, and with files that are not plain text."""

import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import telha

COLUMNS = {
    "id": [1, 2],
    "code": ["007", "12"],
    "pay": [Decimal("0.10"), None],
    "score": [float("nan"), 2.5],
    "hired": [date(2021, 5, 1), date(2019, 1, 31)],
    "seen": [datetime(2024, 3, 5, 8, 15, tzinfo=UTC), None],
    "tags": [["a", "b"], []],
    "home": [{"city": "Porto"}, None],
}
ROWS = [
    {
        "id": 1,
        "code": "007",
        "pay": 0.1,
        "hired": "2021-05-01",
        "seen": "2024-03-05T08:15:00Z",
        "tags": ["a", "b"],
        "home": {"city": "Porto"},
    },
    {"id": 2, "code": "12", "score": 2.5, "hired": "2019-01-31", "tags": []},
]


def load(client, content, **arguments):
    client.wait(client.ingest(content, name="staff", **arguments).job_id)
    return sorted((dict(record.properties) for record in client.query({"find": "staff"})), key=str)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_frame_keeps_its_types(client, make):
    assert load(client, make(COLUMNS), options={"key": "id"}) == ROWS
    assert client.ingest(make(COLUMNS), name="staff").unchanged


def test_an_index_is_a_column_unless_it_only_numbers_the_rows(client):
    frame = pd.DataFrame({"id": [1, 2, 3], "n": [5, 6, 7]})
    assert load(client, frame[frame.n != 6]) == [{"id": 1, "n": 5}, {"id": 3, "n": 7}]
    assert load(client, frame.set_index("id")[:1]) == [{"id": 1, "n": 5}]
    assert load(client, pd.DataFrame({"n": [5]}, index=["ana"])) == [{"index": "ana", "n": 5}]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (pd.DataFrame({"n": [1]}), {}, "needs a name"),
        (pd.DataFrame({"n": [1]}), {"name": "a", "format": "csv"}, "as Parquet"),
        (pd.DataFrame({"mixed": [1, "a"]}), {"name": "a"}, "column mixed"),
        (pl.LazyFrame({"n": [1]}), {"name": "a"}, "collect it first"),
        ([{"n": 1}], {"name": "a"}, "not list"),
    ],
)
def test_what_cannot_be_loaded_is_refused(client, content, arguments, message):
    with pytest.raises(telha.InvalidArgumentError, match=message):
        client.ingest(content, **arguments)


def test_a_compressed_file_tells_its_format_under_another_name(client, tmp_path):
    (path := tmp_path / "export.csv.gz").write_bytes(gzip.compress(b"id\n1\n"))
    assert load(client, path) == [{"id": 1}]
