"""What reads return: views over the contract's messages, which decode a field only when it is used."""

import base64
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from telha import v1
from telha.values import from_json, to_datetime, to_interval, to_json, to_micros

VersionT = TypeVar("VersionT", v1.RecordVersion, v1.RelationshipVersion)


class LeftOutWarning(UserWarning):
    """A `$sum` or `$avg` met values that are not numbers."""


class Written(NamedTuple):
    """A record that was created."""

    id: str
    tx_time: datetime


@dataclass(frozen=True, slots=True)
class PatchStop:
    """Where a property, a vector or the labels of a patch stopped, because the value changes there."""

    id: str
    property: str | None
    vector: str | None
    labels: bool
    stop_time: datetime


def _stop(stop: v1.PatchStop) -> PatchStop:
    path = stop.property if stop.HasField("property") else None
    time = to_datetime(stop.stop_time - stop.stop_time_before_epoch)
    return PatchStop(stop.id, path, stop.vector or None, stop.labels, time)


class _Ids(NamedTuple):
    record_ids: list[str]
    relationship_ids: list[str]
    tx_time: datetime


class Commit(_Ids):
    """What a batch wrote, in the order that it was given."""

    message: v1.BatchWriteResponse

    @classmethod
    def of(cls, message: v1.BatchWriteResponse) -> "Commit":
        commit = cls(list(message.record_ids), list(message.relationship_ids), to_datetime(message.tx_time))
        commit.message = message
        return commit

    @property
    def stops(self) -> list[PatchStop]:
        return [_stop(stop) for stop in self.message.stops]

    @property
    def records(self) -> "list[Record]":
        """With `return_written`, each as the whole commit left it. So are `updates` and `relationships`."""
        return [Record(record) for record in self.message.written.records]

    @property
    def updates(self) -> "list[Record]":
        return [Record(record) for record in self.message.written.updates]

    @property
    def relationships(self) -> "list[Relationship]":
        return [Relationship(relationship) for relationship in self.message.written.relationships]

    @property
    def truncated(self) -> bool:
        """Those three lists stop short, at about 2 MiB."""
        return self.message.written.truncated


@dataclass(frozen=True, slots=True)
class LogEntry:
    """One commit: who made it, and why."""

    tx_time: datetime
    actor: str
    reason: str
    """Empty if none was given, or if it has been erased."""
    credential: str
    """The audience and the key behind the token, such as `app:root-key`."""
    record_count: int
    relationship_count: int
    ids: list[str]
    """Up to 10 of the ids that it wrote."""
    labels: list[str]
    """The labels and types of those."""
    erasure: bool
    """It erased versions, and wrote none."""

    @classmethod
    def of(cls, commit: v1.CommitSummary) -> Self:
        return cls(
            to_datetime(commit.tx_time),
            commit.actor,
            commit.reason,
            commit.credential,
            commit.record_count,
            commit.relationship_count,
            list(commit.ids),
            list(commit.labels),
            commit.erasure,
        )


@dataclass(frozen=True, slots=True)
class Provenance:
    """The bytes `[start, end)` of a source version's text."""

    source_id: str
    source_version: int
    start: int
    end: int
    locator: dict[str, Any]


class _Version(Generic[VersionT]):
    __slots__ = ("_properties", "message")

    def __init__(self, message: VersionT) -> None:
        self.message: VersionT = message
        self._properties: dict[str, Any] | None = None

    @property
    def id(self) -> str:
        return self.message.id

    @property
    def properties(self) -> dict[str, Any]:
        properties = self._properties
        if properties is None:
            message = self.message
            properties = self._properties = from_json(message.properties_json)
            if names := message.bytes_properties:
                properties |= {
                    name: base64.b64decode(properties[name]) for name in names if name in properties
                }
        return properties

    @property
    def valid_from(self) -> datetime:
        span = self.message.valid_time
        return to_datetime(span.start - span.start_before_epoch)

    @property
    def valid_to(self) -> datetime | None:
        """The first moment at which it is no longer true. None if there is none."""
        span = self.message.valid_time
        is_open = not (span.HasField("end") or span.end_before_epoch)
        return None if is_open else to_datetime(span.end - span.end_before_epoch)

    @property
    def tx_time(self) -> datetime:
        """When this version was committed."""
        return to_datetime(self.message.tx_time)

    @property
    def last_tx_time(self) -> datetime:
        """The id's last write. Pass it as `expected_tx_time` to write only if nobody else has."""
        return to_datetime(self.message.last_tx_time)

    @property
    def source_time(self) -> datetime | None:
        message = self.message
        if message.HasField("source_record_time") or message.source_record_time_before_epoch:
            return to_datetime(message.source_record_time - message.source_record_time_before_epoch)
        return None

    @property
    def deleted(self) -> bool:
        """This version is a deletion. Only history has those."""
        return self.message.deleted

    @property
    def actor(self) -> str:
        """Who made its commit. Only history has this, `reason` and `credential`."""
        return self.message.actor

    @property
    def reason(self) -> str:
        return self.message.reason

    @property
    def credential(self) -> str:
        return self.message.credential

    @property
    def changes(self) -> list[dict[str, Any]] | None:
        """From history `with_changes`: `{path, before?, after?}` against what held at its start before."""
        return from_json(self.message.changes_json) if self.message.changes_json else None

    @property
    def provenance(self) -> list[Provenance]:
        return [
            Provenance(
                span.source_id, span.source_version, span.start, span.end, from_json(span.locator_json)
            )
            for span in self.message.provenance
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Version) and self.message == other.message

    def __hash__(self) -> int:
        return hash((self.message.id, self.message.tx_time))

    def _describe(self, kind: str) -> str:
        state = "deleted" if self.deleted else repr(self.properties)
        span = f"from {self.valid_from.isoformat()}" + (
            f" to {end.isoformat()}" if (end := self.valid_to) else ""
        )
        return f"<{kind} {self.id} {state} {span}>"


class Relationship(_Version[v1.RelationshipVersion]):
    """One version of a relationship."""

    __slots__ = ()

    @property
    def type(self) -> str:
        return self.message.type

    @property
    def from_id(self) -> str:
        return self.message.from_id

    @property
    def to_id(self) -> str:
        return self.message.to_id

    def __repr__(self) -> str:
        return self._describe(f"Relationship {self.type!r}")


class Record(_Version[v1.RecordVersion]):
    """One version of a record."""

    __slots__ = ()

    @property
    def labels(self) -> list[str]:
        return list(self.message.labels)

    @property
    def vectors(self) -> dict[str, list[float]]:
        """Empty unless the query has `withVectors`."""
        return {vector.name: list(vector.values) for vector in self.message.vectors}

    @property
    def related(self) -> "list[Related]":
        """What each entry of the query's `expand` reached from this record, in that order."""
        return []

    @property
    def score(self) -> float | None:
        """Its score in a ranked search."""
        return None

    def __repr__(self) -> str:
        return self._describe(f"Record {self.labels}")


class Patched(Record):
    """A record as a patch left it."""

    __slots__ = ("stops",)

    def __init__(self, response: v1.UpdateRecordResponse) -> None:
        super().__init__(response.record)
        self.stops: list[PatchStop] = [_stop(stop) for stop in response.stops]


@dataclass(frozen=True, slots=True)
class Related:
    """What one walk reached from one record."""

    records: list[Record]
    hops: list[int]
    relationships: list[Relationship]
    truncated: bool


class _Match(Record):
    """A record with walks or a score. Plain ones, of which there may be millions, carry neither."""

    __slots__ = ("_related", "_score")

    def __init__(self, message: v1.RecordVersion, related: list[Related], score: float | None) -> None:
        super().__init__(message)
        self._related, self._score = related, score

    @property
    def related(self) -> list[Related]:
        return self._related

    @property
    def score(self) -> float | None:
        return self._score


class Page:
    """One page of a query's answer."""

    __slots__ = ("_walk_count", "message")

    def __init__(self, message: v1.QueryResponse, walk_count: int) -> None:
        self.message, self._walk_count = message, walk_count

    @property
    def records(self) -> list[Record]:
        page = self.message
        if not (self._walk_count or page.primary_scores):
            return list(map(Record, page.records))
        groups = {(group.record_id, group.expand_index): group for group in page.related}
        return [
            _Match(
                record,
                [_related(groups.get((record.id, walk))) for walk in range(self._walk_count)],
                page.primary_scores[index] if page.primary_scores else None,
            )
            for index, record in enumerate(page.records)
        ]

    @property
    def relationships(self) -> list[Relationship]:
        return list(map(Relationship, self.message.relationships))

    @property
    def aggregates(self) -> list[dict[str, Any]]:
        return from_json(self.message.aggregates_json) or []

    @property
    def left_out(self) -> list[v1.LeftOut]:
        """Each `$sum` or `$avg` that met values which are not numbers, with how many in all groups."""
        return list(self.message.left_out)

    @property
    def coordinate(self) -> dict[str, Any]:
        """The times that were read. Put them in a query to get the same answer again."""
        coordinate: dict[str, Any] = from_json(self.message.coordinate_json)
        return coordinate

    @property
    def next_cursor(self) -> str | None:
        return self.message.next_cursor or None

    @property
    def stats(self) -> v1.ExecStats:
        return self.message.stats


def _related(group: v1.RelatedGroup | None) -> Related:
    group = group or v1.RelatedGroup()
    relationships = list(map(Relationship, group.relationships))
    return Related(list(map(Record, group.records)), list(group.hops), relationships, group.truncated)


class Difference:
    """How one id, over one span, differs between two coordinates."""

    __slots__ = ("_after", "_before", "changes", "kind")

    def __init__(self, kind: Literal["added", "removed", "modified"], entry: dict[str, Any]) -> None:
        self.kind = kind
        self._before = entry if kind == "removed" else entry.get("before")
        self._after = entry if kind == "added" else entry.get("after")
        self.changes: list[dict[str, Any]] = entry.get("changes", [])
        """For a modification, `{path, before?, after?}` for each property that differs."""

    @property
    def id(self) -> str:
        return str((self._after or self._before or {})["id"])

    @property
    def before(self) -> Record | Relationship | None:
        return _from_form(self._before) if self._before else None

    @property
    def after(self) -> Record | Relationship | None:
        return _from_form(self._after) if self._after else None

    def __repr__(self) -> str:
        return f"<Difference {self.kind} {self.id} {self.changes or self.after or self.before!r}>"


@dataclass(frozen=True, slots=True)
class Reverted:
    """What a revert undid, or without `confirm` would undo."""

    tx_time: datetime | None
    """Of the new commit. None without `confirm`, and if there was nothing to undo."""
    records: int
    relationships: int
    sources: list[str]
    """The names of the sources whose releases change. At most 100."""
    differences: list[Difference]
    """Without `confirm`: the first differences."""
    conflicts: list[v1.RevertConflict]
    """Without `confirm`: the first 100 reasons why it would be refused."""
    complete: bool
    """False if a preview met its deadline, and so has seen only a part."""


def _from_form(form: dict[str, Any]) -> Record | Relationship:
    """A version in its JSON form, as Compare sends it."""
    fields: dict[str, Any] = {
        "id": form["id"],
        "properties_json": to_json(form["properties"]),
        "valid_time": to_interval(form["validTime"]["start"], form["validTime"].get("end")),
        "tx_time": to_micros(form["txTime"]),
        "last_tx_time": to_micros(form["lastTxTime"]),
        "bytes_properties": form.get("bytesProperties"),
        "provenance": [
            v1.Provenance(
                source_id=span["sourceId"],
                source_version=span["sourceVersion"],
                start=span["start"],
                end=span["end"],
                locator_json=to_json(span.get("locator") or {}),
            )
            for span in form.get("provenance") or ()
        ],
    }
    if form.get("sourceTime"):
        micros = to_micros(form["sourceTime"])
        fields |= {"source_record_time": max(micros, 0), "source_record_time_before_epoch": max(-micros, 0)}
    if "labels" in form:
        return Record(v1.RecordVersion(labels=form["labels"], **fields))
    ends = {"type": form["type"], "from_id": form["fromId"], "to_id": form["toId"]}
    return Relationship(v1.RelationshipVersion(**ends, **fields))
