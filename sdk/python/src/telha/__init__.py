"""The client of Telha, a bitemporal store of records and relationships.

with telha.Client() as client:
    client.records.create("Person", {"name": "Ana"}, id="Person/ana", valid_from="2021-05-01")
    for person in client.query({"find": "Person", "atValidTime": "2022-01-01"}):
        print(person.properties)
"""

from telha import v1, writes
from telha.changes import Changes
from telha.client import AsyncClient, Client
from telha.errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    JobError,
    NotFoundError,
    PermissionDeniedError,
    Quota,
    ResourceExhaustedError,
    TelhaError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from telha.queries import Comparison, Coordinate, Query
from telha.results import (
    Commit,
    Difference,
    LeftOutWarning,
    LogEntry,
    Page,
    Patched,
    PatchStop,
    Provenance,
    Record,
    Related,
    Relationship,
    Reverted,
    Written,
)
from telha.tokens import Audience, Identity, Key
from telha.v1.reasons import Reason
from telha.values import Time, from_json, id_of, to_datetime, to_json, to_micros

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "AsyncClient",
    "Audience",
    "CancelledError",
    "Changes",
    "Client",
    "Commit",
    "Comparison",
    "Coordinate",
    "DeadlineExceededError",
    "Difference",
    "FailedPreconditionError",
    "Identity",
    "InternalError",
    "InvalidArgumentError",
    "JobError",
    "Key",
    "LeftOutWarning",
    "LogEntry",
    "NotFoundError",
    "Page",
    "PatchStop",
    "Patched",
    "PermissionDeniedError",
    "Provenance",
    "Query",
    "Quota",
    "Reason",
    "Record",
    "Related",
    "Relationship",
    "ResourceExhaustedError",
    "Reverted",
    "TelhaError",
    "Time",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "Written",
    "from_json",
    "id_of",
    "to_datetime",
    "to_json",
    "to_micros",
    "v1",
    "writes",
]
