"""What an ingestion handler yields, and how it is packed into a chain of submissions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from telha import v1
from telha.errors import invalid_input
from telha.values import Id, Properties, Time, Vectors, to_json, to_numbers

# Well below the server's limits, so that one submission is a short commit.
BATCH_ROWS = 4_000
BATCH_BYTES = 2 << 20
_BATCH_SPANS = 50_000
_BATCH_AMBIGUITIES = 1_000


@dataclass(frozen=True, slots=True)
class Span:
    """The bytes `[start, end)` of the source's text, and where a person would look for them."""

    start: int
    end: int
    locator: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Ambiguity:
    """A question about when a node was true. Nodes whose questions share a `key` are asked about once."""

    question: str
    options: Mapping[str, tuple[Time, Time | None]]
    """For the label of each possible answer, the node's `valid_from` and `valid_to`."""
    ranking: Sequence[str] = ()
    """Who to ask, in order."""
    key: str | None = None


@dataclass(slots=True, eq=False)
class _Fact:
    _: KW_ONLY
    id: Id | None = None
    """With an id the write is an upsert. Without, it is known by its source and content."""
    spans: Sequence[Span] = ()
    valid_from: Time | None = None
    valid_to: Time | None = None
    source_time: Time | None = None


@dataclass(slots=True, eq=False)
class Node(_Fact):
    """A record. If it has no id, it gets one when its batch is submitted."""

    labels: str | Sequence[str]
    properties: Properties | None = None
    vectors: Vectors | None = field(default=None, kw_only=True)
    ambiguity: Ambiguity | None = field(default=None, kw_only=True)
    """Only for a job whose options have `clarify`. The node's own times are the guess."""


@dataclass(slots=True, eq=False)
class Edge(_Fact):
    """A relationship. Each end is an id, or a node that has one or has been yielded."""

    type: str
    start: Node | Id
    end: Node | Id
    properties: Properties | None = None


@dataclass(frozen=True, slots=True)
class SetAside:
    """A row that could not be used. It goes to dead letters, and its `ids` keep what they had."""

    reason: str
    span: Span
    ids: Sequence[Id] = ()


Row = Node | Edge | SetAside


class Chain:
    """Gathers text and rows, and submits them whenever there is a batch of them.

    A row is encoded as it arrives, so that its size is known and the handler may reuse its dicts.
    """

    def __init__(self, submit: Callable[[bytes], v1.SubmitResponse]) -> None:
        self._submit = submit
        self._seq = 0
        self.text_bytes = 0
        self._start_batch()

    def write(self, text: str, locator: Mapping[str, Any] | None) -> Span:
        start = self.text_bytes
        for offset in range(0, len(text), BATCH_BYTES):
            self._make_room()
            # Half of a surrogate pair has no form in UTF-8. Parsers of broken files do produce them.
            piece = text[offset : offset + BATCH_BYTES].encode(errors="replace")
            self._text.append(piece)
            self._size_bytes += len(piece)
            self.text_bytes += len(piece)
        return Span(start, self.text_bytes, locator)

    def add(self, row: Row) -> None:
        self._make_room()
        match row:
            case Node():
                labels = [row.labels] if isinstance(row.labels, str) else row.labels
                node: dict[str, Any] = {"labels": labels}
                if row.vectors is not None:
                    node["vectors"] = {name: to_numbers(values) for name, values in row.vectors.items()}
                index = self._append("nodes", self._fact(row, node))
                self._nodes[row] = index
                if row.ambiguity:
                    self._ask(row.ambiguity, index)
            case Edge():
                ends = {**self._end("from", row.start), **self._end("to", row.end)}
                self._append("edges", self._fact(row, {"type": row.type, **ends}))
            case SetAside():
                entry = {"reason": row.reason, "span": self._span(row.span), "ids": list(row.ids)}
                self._append("setAside", entry)
            case _:
                raise invalid_input(f"a handler gave a {type(row).__name__}, not a Node, Edge or SetAside")
        self._row_count += 1

    def finish(self, stats: Mapping[str, Any]) -> None:
        """Sends the last submission, even an empty one, which is what publishes the chain."""
        self._send({"stats": stats})

    def _start_batch(self) -> None:
        self._text: list[bytes] = []
        self._lists: dict[str, list[bytes]] = {"spans": [], "nodes": [], "edges": [], "setAside": []}
        self._nodes: dict[Node, int] = {}
        self._ambiguities: dict[str | int, dict[str, Any]] = {}
        self._row_count = self._size_bytes = 0

    def _make_room(self) -> None:
        if (
            self._row_count >= BATCH_ROWS
            or self._size_bytes >= BATCH_BYTES
            or len(self._lists["spans"]) >= _BATCH_SPANS
            or len(self._ambiguities) >= _BATCH_AMBIGUITIES
        ):
            self._send({"partial": True})

    def _send(self, head: dict[str, Any]) -> None:
        head |= {"seq": self._seq, "text": b"".join(self._text).decode()}
        if self._ambiguities:
            head["ambiguities"] = list(self._ambiguities.values())
        lists = (
            b',"%s":[%s]' % (name.encode(), b",".join(rows)) for name, rows in self._lists.items() if rows
        )
        response = self._submit(b"".join([to_json(head).removesuffix(b"}"), *lists, b"}"]))
        for node, index in self._nodes.items():
            node.id = node.id or response.node_ids[index]
        self._seq += 1
        self._start_batch()

    def _append(self, name: str, entry: dict[str, Any]) -> int:
        encoded, entries = to_json(entry), self._lists[name]
        self._size_bytes += len(encoded)
        entries.append(encoded)
        return len(entries) - 1

    def _span(self, span: Span) -> int:
        entry: dict[str, Any] = {"start": span.start, "end": span.end}
        if span.locator:
            entry["locator"] = span.locator
        return self._append("spans", entry)

    def _fact(self, row: Node | Edge, entry: dict[str, Any]) -> dict[str, Any]:
        optional = {
            "id": row.id,
            "properties": row.properties,
            "spans": [self._span(span) for span in row.spans] or None,
            "validTime": _period(row.valid_from, row.valid_to) or None,
            "sourceTime": row.source_time,
        }
        return entry | {key: value for key, value in optional.items() if value is not None}

    def _end(self, side: str, end: Node | Id) -> dict[str, Any]:
        if not isinstance(end, Node):
            return {f"{side}Id": end}
        if end in self._nodes:
            return {side: self._nodes[end]}
        if end.id is None:
            raise invalid_input("an edge names a node that has no id and has not been yielded")
        return {f"{side}Id": end.id}

    def _ask(self, ambiguity: Ambiguity, node_index: int) -> None:
        options: list[dict[str, Any]] = [{"label": label, "validTimes": []} for label in ambiguity.options]
        first = {
            "question": ambiguity.question,
            "ranking": list(ambiguity.ranking),
            "nodes": [],
            "options": options,
        }
        if ambiguity.key is not None:
            first["key"] = ambiguity.key
        entry = self._ambiguities.setdefault(node_index if ambiguity.key is None else ambiguity.key, first)
        if {option["label"] for option in entry["options"]} != set(ambiguity.options):
            raise invalid_input(f"the ambiguities with the key {ambiguity.key!r} differ in their options")
        entry["nodes"].append(node_index)
        for option in entry["options"]:
            option["validTimes"].append(_period(*ambiguity.options[option["label"]]))


def _period(start: Time | None, end: Time | None) -> dict[str, Time]:
    return {key: time for key, time in (("start", start), ("end", end)) if time is not None}
