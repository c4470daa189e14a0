"""For mypy alone: what a user's checker sees. An ignore that is not needed is an error."""

from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import assert_type

import telha
from telha import v1


def blocking(client: telha.Client) -> None:
    assert_type(client.records.create("A", {"n": 1}, valid_from="2020-01-01"), telha.Written)
    assert_type(client.records.patch("A/1", {"n": 2}), telha.Patched)
    assert_type(client.records.delete("A/1"), datetime)
    assert_type(client.query({"find": "A", "orderBy": [{"field": "n"}]}), Iterator[telha.Record])
    assert_type(client.app.GetJob(v1.GetJobRequest()).job, v1.Job)
    client.query({"wehre": {}})  # type: ignore[typeddict-unknown-key]
    client.records.patch("A/1", {}, valid_form="2020-01-01")  # type: ignore[call-arg]
    client.app.GetJob(v1.ListJobsRequest())  # type: ignore[arg-type]


async def with_asyncio(client: telha.AsyncClient) -> None:
    assert_type(await client.records.get("A/1"), telha.Record | None)
    assert_type(client.compare({"baseline": {}, "comparison": {}}), AsyncIterator[telha.Difference])
    assert_type((await client.app.GetJob(v1.GetJobRequest())).job, v1.Job)
