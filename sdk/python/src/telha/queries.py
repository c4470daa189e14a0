"""The query language as types, so that a checker catches a misspelt key before the server does."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

from telha.values import Id, Time

Names = str | Sequence[str]
Filter = Mapping[str, Any]
"""MongoDB's operators over dotted paths, such as `{"age": {"$gte": 30}}`."""


class Coordinate(TypedDict, total=False):
    atValidTime: Time
    atTxTime: Time
    atSourceTime: Time


class Period(TypedDict, total=False):
    start: Time
    end: Time


class _Walk(TypedDict, total=False):
    type: Names
    edgeWhere: Filter
    direction: Literal["out", "in", "both"]
    depth: int


class Reach(_Walk, total=False):
    ids: Required[Sequence[Id]]
    minDepth: int


class Expansion(_Walk, total=False):
    find: Names
    where: Filter
    select: Sequence[str]
    limit: int
    edges: bool


class Order(TypedDict, total=False):
    field: Required[str]
    direction: Literal["asc", "desc"]


class Aggregation(TypedDict, total=False):
    groupBy: Sequence[str]
    metrics: Mapping[str, Mapping[str, Any]]


class TextSearch(TypedDict):
    query: str


class VectorSearch(TypedDict, total=False):
    name: str
    near: Iterable[float]
    text: str
    """In place of `near`: the server embeds it."""
    exact: bool


class _Selection(TypedDict, total=False):
    find: Names
    where: Filter
    of: Literal["records", "relationships"]
    duringValidTime: Period
    limit: int
    cursor: str


class Query(Coordinate, _Selection, total=False):
    ids: Sequence[Id]
    reachableFrom: Reach
    fromId: Id
    toId: Id
    expand: Sequence[Expansion]
    orderBy: Sequence[Order]
    select: Sequence[str]
    aggregate: Aggregation
    text: TextSearch
    vector: VectorSearch
    withVectors: bool


class Comparison(_Selection):
    baseline: Coordinate
    comparison: Coordinate
