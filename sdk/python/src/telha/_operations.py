"""The client's operations, written once for both clients.

Each is a generator that does no I/O. It yields a request and is sent the response; it yields a float
to pause that many seconds, and a list to hand rows to its caller. `client` runs these steps, blocking
or with asyncio.
"""

import os
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from datetime import datetime
from functools import wraps
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from google.protobuf.message import Message

from telha import v1, writes
from telha._frames import Frame, to_parquet
from telha.errors import DeadlineExceededError, JobError, invalid_input
from telha.queries import Comparison, Query
from telha.results import (
    Commit,
    Difference,
    LeftOutWarning,
    LogEntry,
    Page,
    Patched,
    Record,
    Relationship,
    Reverted,
    Written,
)
from telha.uploads import Upload, unpacked_name
from telha.values import Id, Properties, Time, Vectors, from_json, to_datetime, to_json, to_micros, to_numbers

P = ParamSpec("P")
T = TypeVar("T")
Step = Message | Upload[Any] | float
Steps = Generator[Step, Any, T]
Rows = Generator[Message | list[T], Any, None]

_PAGE_ROWS, _LARGEST_PAGE_ROWS = 1_000, 10_000
_KINDS: tuple[Literal["added", "removed", "modified"], ...] = ("added", "removed", "modified")


def create(
    labels: str | Sequence[str],
    properties: Properties | None = None,
    *,
    id: Id | None = None,
    valid_from: Time | None = None,
    valid_to: Time | None = None,
    source_time: Time | None = None,
    upsert: bool = False,
    links: Iterable[v1.RelationshipInput] | None = None,
    vectors: Vectors | None = None,
    idempotency_key: str | None = None,
    actor: str = "",
    reason: str = "",
) -> Steps[Written]:
    """Writes a record, true from the commit on unless a span is given.

    With `upsert`, an id that exists has whatever the span holds replaced.
    """
    record = writes.record(
        labels,
        properties,
        id=id,
        valid_from=valid_from,
        valid_to=valid_to,
        source_time=source_time,
        upsert=upsert,
        links=links,
        vectors=vectors,
    )
    response = yield v1.CreateRecordsRequest(
        records=(record,), idempotency_key=idempotency_key or "", actor=actor, reason=reason
    )
    return Written(response.ids[0], to_datetime(response.tx_time))


def _alone(write: Callable[P, Message], result: Callable[[Any], T]) -> Callable[P, Steps[T]]:
    @wraps(write)
    def steps(*arguments: P.args, **options: P.kwargs) -> Steps[T]:
        return result((yield write(*arguments, **options)))

    return steps


def _updated(response: v1.UpdateRecordResponse) -> Record:
    return Record(response.record)


def _deleted(response: v1.DeleteRecordResponse) -> datetime:
    return to_datetime(response.tx_time)


patch = _alone(writes.patch, Patched)
update = _alone(writes.update, _updated)
delete = _alone(writes.delete, _deleted)


def batch(
    *,
    records: Iterable[v1.RecordInput] = (),
    updates: Iterable[v1.UpdateRecordRequest] = (),
    relationships: Iterable[v1.RelationshipStandalone] = (),
    deletes: Iterable[v1.DeleteRecordRequest] = (),
    expect: Iterable[v1.Expectation] = (),
    return_written: bool = False,
    idempotency_key: str | None = None,
    actor: str = "",
    reason: str = "",
) -> Steps[Commit]:
    """Applies writes from `telha.writes` as one commit: records, updates, relationships, then deletes."""
    response = yield v1.BatchWriteRequest(
        records=records,
        updates=updates,
        relationships=relationships,
        deletes=deletes,
        expect=expect,
        return_written=return_written,
        idempotency_key=idempotency_key or "",
        actor=actor,
        reason=reason,
    )
    return Commit.of(response)


def revert(
    tx_time: Time | None = None,
    *,
    to: Time | None = None,
    labels: str | Sequence[str] = (),
    confirm: bool = False,
    idempotency_key: str | None = None,
    actor: str = "",
    reason: str = "",
) -> Steps[Reverted]:
    """Undoes the commit at `tx_time`, or every commit after `to`, as a new commit, and waits for that.

    With `to`, `labels` keeps it to some labels and relationship types. Without `confirm` it only says what
    would change.
    """
    reply: v1.RevertResponse = yield v1.RevertRequest(
        tx_time=None if tx_time is None else max(to_micros(tx_time), 0),
        to_tx_time=None if to is None else max(to_micros(to), 0),
        labels=[labels] if isinstance(labels, str) else labels,
        confirm=confirm,
        actor=actor,
        reason=reason,
        idempotency_key=idempotency_key or "",
    )
    if reply.job_id and not reply.complete:
        job = yield from wait(reply.job_id)
        stats = from_json(job.stats_json)
        reply = v1.RevertResponse(
            tx_time=job.tx_time, complete=True, records=stats["records"], relationships=stats["relationships"]
        )
        for source_id in stats["sources"]:
            reply.sources.append((yield v1.ListSourcesRequest(source_id=source_id)).sources[0].name)
    return Reverted(
        to_datetime(reply.tx_time) if reply.HasField("tx_time") else None,
        reply.records,
        reply.relationships,
        list(reply.sources),
        _differences(from_json(reply.delta_json)) if reply.delta_json else [],
        list(reply.conflicts),
        reply.complete,
    )


def get(
    id: Id,
    *,
    at_valid_time: Time | None = None,
    at_tx_time: Time | None = None,
    at_source_time: Time | None = None,
) -> Steps[Record | None]:
    """The record as it is now, or at the times given. None if it is not visible there."""
    body: dict[str, Any] = {"ids": (id,)}
    if at_valid_time is not None:
        body["atValidTime"] = at_valid_time
    if at_tx_time is not None:
        body["atTxTime"] = at_tx_time
    if at_source_time is not None:
        body["atSourceTime"] = at_source_time
    while True:
        response = yield v1.QueryRequest(query_json=to_json(body))
        if records := response.records:
            return Record(records[0])
        if not response.next_cursor:
            return None
        body["cursor"] = response.next_cursor


def history(id: Id, *, newest_first: bool = False, with_changes: bool = False) -> Rows[Record | Relationship]:
    """Every version of a record or relationship, with its span as written, and who wrote it and why."""
    request = v1.GetHistoryRequest(
        id=str(id), limit=_PAGE_ROWS, newest_first=newest_first, with_changes=with_changes
    )
    while True:
        response = yield request
        yield [*map(Record, response.versions), *map(Relationship, response.relationship_versions)]
        if not response.next_cursor:
            return
        request.cursor = response.next_cursor


def log(
    *,
    id: Id | None = None,
    label: str | None = None,
    actor: str | None = None,
    since: Time | None = None,
    until: Time | None = None,
    limit: int | None = None,
) -> Rows[LogEntry]:
    """The commits that pass every filter, newest first, or the first `limit`. Both times are included."""
    request = v1.ListCommitsRequest(
        id=str(id or ""),
        label=label or "",
        actor=actor or "",
        since_tx_time=None if since is None else max(to_micros(since), 0),
        until_tx_time=None if until is None else max(to_micros(until), 0),
    )
    while limit is None or limit > 0:
        request.limit = min(limit or _PAGE_ROWS, _PAGE_ROWS)
        response = yield request
        yield [*map(LogEntry.of, response.commits)]
        if not response.next_cursor:
            return
        request.cursor = response.next_cursor
        limit = None if limit is None else limit - len(response.commits)


def query(query: Query) -> Rows[Record]:
    """Every matching record, or the first `limit`. Pages are fetched as they are needed."""
    return _rows(_of_records(query), _page, lambda page: page.records)


def snapshot(query: Query) -> Rows[Record]:
    """`query`, for reading the past: it is refused unless it names a time."""
    return _rows(_of_records(query), _snapshot_page, lambda page: page.records)


def relationships(query: Query) -> Rows[Relationship]:
    """Every matching relationship, or the first `limit`. `find` names types."""
    if "aggregate" in query:
        raise invalid_input("this query returns groups, not relationships", "Use `aggregate`.")
    return _rows({**query, "of": "relationships"}, _page, lambda page: page.relationships)


def aggregate(query: Query) -> Rows[dict[str, Any]]:
    """A dict for each group of the query's `aggregate`. It warns if a sum or an average left values out."""
    if "aggregate" not in query:
        raise invalid_input('the query has no "aggregate"')
    return _rows(query, _warning_page, lambda page: page.aggregates)


def query_pages(query: Query) -> Rows[Page]:
    """Any query, page by page, with the cursor, coordinate and cost. Here `limit` is a page's size."""
    body = dict(query)
    while True:
        page, cursor = yield from _page(body)
        yield [page]
        if not cursor:
            return
        body["cursor"] = cursor


def compare(comparison: Comparison) -> Rows[Difference]:
    """Every difference between the answers at two coordinates, or the first `limit`."""
    return _rows(comparison, _delta, _differences)


def _of_records(query: Query) -> Query:
    if isinstance(query, str | bytes):
        raise TypeError("a query is a dict, not JSON text")
    if "aggregate" in query:
        raise invalid_input("this query returns groups, not records", "Use `aggregate`.")
    if query.get("of") == "relationships":
        raise invalid_input("this query returns relationships, not records", "Use `relationships`.")
    return query


PageT = TypeVar("PageT")
Fetch = Generator[Message, Any, tuple[PageT, str | None]]


def _query_json(body: dict[str, Any]) -> bytes:
    vector = body.get("vector")
    if isinstance(vector, Mapping) and isinstance(vector.get("near"), Iterable):
        body["vector"] = {**vector, "near": to_numbers(vector["near"])}
    return to_json(body)


def _page(body: dict[str, Any]) -> Fetch[Page]:
    response = yield v1.QueryRequest(query_json=_query_json(body))
    return Page(response, len(body.get("expand") or ())), response.next_cursor


def _warning_page(body: dict[str, Any]) -> Fetch[Page]:
    page, cursor = yield from _page(body)
    # Every page says the same.
    for omission in () if body.get("cursor") else page.left_out:
        types = " or ".join(omission.types)
        warning = LeftOutWarning(f"{omission.metric!r} left out values of type {types}: {omission.count}")
        warnings.warn(warning, stacklevel=1)
    return page, cursor


def _snapshot_page(body: dict[str, Any]) -> Fetch[Page]:
    response = (yield v1.SnapshotRequest(query_json=_query_json(body))).result
    return Page(response, len(body.get("expand") or ())), response.next_cursor


def _delta(body: dict[str, Any]) -> Fetch[dict[str, Any]]:
    delta = from_json((yield v1.CompareRequest(compare_json=to_json(body))).delta_json)
    return delta, delta.get("nextCursor")


def _differences(delta: dict[str, Any]) -> list[Difference]:
    return [Difference(kind, entry) for kind in _KINDS for entry in delta[kind]]


def _rows(
    question: Mapping[str, Any],
    fetch: Callable[[dict[str, Any]], Fetch[PageT]],
    rows_of: Callable[[PageT], list[T]],
) -> Rows[T]:
    """To the server `limit` is the size of a page; to the caller it is the number of rows wanted."""
    body, wanted = dict(question), None
    # In a ranking, `limit` is part of the question. What is no count is for the server to refuse.
    if "vector" not in body and "text" not in body:
        if "limit" not in body:
            body["limit"] = _PAGE_ROWS
        elif isinstance(body["limit"], Integral):
            wanted, body["limit"] = int(body["limit"]), min(int(body["limit"]), _LARGEST_PAGE_ROWS)
    while True:
        page, cursor = yield from fetch(body)
        rows = rows_of(page)
        if wanted is not None:
            del rows[wanted:]
            wanted -= len(rows)
        yield rows
        if not cursor or wanted == 0:
            return
        body["cursor"] = cursor


def ingest(
    content: bytes | str | os.PathLike[str] | Frame,
    *,
    name: str | None = None,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
    actor: str = "",
    reason: str = "",
) -> Steps[v1.IngestResponse]:
    """Uploads bytes, the file at a path, or a data frame, as the next version of the source `name`.

    The name defaults to the path, and the format to the last version's or what the extension stands for.
    `options` such as `key` are remembered; `asOf`, `confirm` and `dryRun` hold for this load alone. `wait`
    for the job to see the records.
    """
    path = os.fspath(content) if isinstance(content, str | os.PathLike) else None
    if not (name := name or path):
        raise invalid_input("a source given as bytes or as a frame needs a name")
    if not isinstance(content, bytes | str | os.PathLike):
        if format not in (None, "parquet"):
            raise invalid_input("a frame is sent as Parquet, so it takes no other format")
        content, format = to_parquet(content), "parquet"
    head = v1.IngestRequest(
        source_name=name, format=format or "", options_json=to_json(options or {}), actor=actor, reason=reason
    )
    if path and path != name and (suffix := Path(unpacked_name(path)).suffix):
        # The file tells the format, but the default label is the source's name.
        head.file_name = Path(unpacked_name(name)).stem + suffix
    response: v1.IngestResponse = yield Upload(head, content if isinstance(content, bytes) else Path(content))
    return response


def wait(job_id: str, *, timeout: float | None = None) -> Steps[v1.Job]:
    """The job, once it has succeeded. Raises `JobError` if it fails or is cancelled."""
    started = time.monotonic()
    while True:
        job: v1.Job = (yield v1.GetJobRequest(job_id=job_id)).job
        if job.state == v1.JOB_STATE_SUCCEEDED:
            return job
        if job.state in (v1.JOB_STATE_FAILED, v1.JOB_STATE_CANCELLED):
            raise JobError(job)
        if timeout is not None and time.monotonic() - started >= timeout:
            is_unclaimed = job.state == v1.JOB_STATE_QUEUED and not job.attempts
            guidance = f"Is a worker running for {job.kind}?" if is_unclaimed else None
            raise DeadlineExceededError(
                f"the job {job_id} has not ended after {timeout} s", guidance=guidance
            )
        # Waiting this way adds at most an eighth to the job's time.
        yield min(max((time.monotonic() - started) / 8, 0.002), 0.5)
