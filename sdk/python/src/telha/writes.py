"""Writes as values, for `batch`. Each function returns the contract's own message."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from telha import v1
from telha.errors import invalid_input
from telha.values import Id, Properties, Time, Vectors, properties_json, to_interval, to_micros, to_numbers

_Sourced = TypeVar(
    "_Sourced", v1.RecordInput, v1.UpdateRecordRequest, v1.RelationshipStandalone, v1.DeleteRecordRequest
)


def record(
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
) -> v1.RecordInput:
    """A new record, true from the commit on unless a span is given.

    With `upsert`, an id that exists has whatever the span holds replaced.
    """
    message = v1.RecordInput(labels=_names(labels), properties_json=properties_json(properties))
    if id is not None:
        message.id = str(id)
    if upsert:
        message.upsert = True
    if links is not None:
        message.relationships.extend(links)
    if vectors is not None:
        message.vectors.extend(_named(vectors))
    return _dated(message, valid_from, valid_to, source_time)


def link(
    type: str,
    target_id: Id,
    properties: Properties | None = None,
    *,
    valid_from: Time | None = None,
    valid_to: Time | None = None,
) -> v1.RelationshipInput:
    """One of a record's `links`. It takes the record's span, and writing it again does not double it."""
    return v1.RelationshipInput(
        type=type,
        target_id=str(target_id),
        properties_json=properties_json(properties),
        valid_time=to_interval(valid_from, valid_to),
    )


def relationship(
    type: str,
    from_id: Id,
    to_id: Id,
    properties: Properties | None = None,
    *,
    id: Id | None = None,
    valid_from: Time | None = None,
    valid_to: Time | None = None,
    source_time: Time | None = None,
    upsert: bool = False,
) -> v1.RelationshipStandalone:
    """A relationship between two records, which must exist or be made in the same batch."""
    message = v1.RelationshipStandalone(
        type=type,
        from_id=str(from_id),
        to_id=str(to_id),
        properties_json=properties_json(properties),
        id=None if id is None else str(id),
        upsert=upsert,
    )
    return _dated(message, valid_from, valid_to, source_time)


def patch(
    id: Id,
    changes: Properties | None = None,
    *,
    increments: Properties | None = None,
    labels: str | Sequence[str] = (),
    vectors: Vectors | None = None,
    valid_from: Time | None = None,
    valid_to: Time | None = None,
    source_time: Time | None = None,
    expected_tx_time: Time | None = None,
    overwrite_later: bool = False,
    idempotency_key: str | None = None,
    actor: str = "",
    reason: str = "",
) -> v1.UpdateRecordRequest:
    """Changes some properties, from the commit on unless a span is given. None removes a property.

    With no `valid_to`, each holds until its value next changes, unless `overwrite_later` is set.
    `increments` are numbers to add over the whole span, nested as the properties are.
    """
    message = v1.UpdateRecordRequest(
        id=str(id),
        labels=_names(labels),
        properties_json=properties_json(changes),
        vectors=None if vectors is None else _named(vectors),
        increments_json=b"" if increments is None else properties_json(increments),
        patch=True,
        overwrite_later=overwrite_later,
        expected_tx_time=_tx_micros(expected_tx_time),
        idempotency_key=idempotency_key or "",
        actor=actor,
        reason=reason,
    )
    return _dated(message, valid_from, valid_to, source_time)


def update(
    id: Id,
    properties: Properties,
    *,
    labels: str | Sequence[str] = (),
    vectors: Vectors | None = None,
    valid_from: Time | None = None,
    valid_to: Time | None = None,
    source_time: Time | None = None,
    expected_tx_time: Time | None = None,
    revive: bool = False,
    idempotency_key: str | None = None,
    actor: str = "",
    reason: str = "",
) -> v1.UpdateRecordRequest:
    """Replaces all properties over a span. With none given, it corrects the version visible now.

    `revive` lets the span cover a deletion.
    """
    message = patch(
        id,
        properties,
        labels=labels,
        vectors=vectors,
        expected_tx_time=expected_tx_time,
        idempotency_key=idempotency_key,
        actor=actor,
        reason=reason,
    )
    message.patch, message.revive = False, revive
    return _dated(message, valid_from, valid_to, source_time)


def delete(
    id: Id,
    *,
    valid_from: Time | None = None,
    valid_to: Time | None = None,
    source_time: Time | None = None,
    expected_tx_time: Time | None = None,
    idempotency_key: str | None = None,
    actor: str = "",
    reason: str = "",
) -> v1.DeleteRecordRequest:
    """Ends a record and its relationships, or one relationship, from the commit on or over a span."""
    message = v1.DeleteRecordRequest(
        id=str(id),
        expected_tx_time=_tx_micros(expected_tx_time),
        idempotency_key=idempotency_key or "",
        actor=actor,
        reason=reason,
    )
    return _dated(message, valid_from, valid_to, source_time)


def unchanged(id: Id, since: Time) -> v1.Expectation:
    """For a batch's `expect`: the id was not written after `since`, which is its `last_tx_time` as read."""
    return v1.Expectation(id=str(id), expected_tx_time=_tx_micros(since))


def absent(id: Id) -> v1.Expectation:
    """For a batch's `expect`: the id is not visible now."""
    return v1.Expectation(id=str(id), absent=True)


def _names(names: str | Sequence[str]) -> Sequence[str]:
    if isinstance(names, str):
        return (names,)
    # protobuf would take a dict's keys for the labels, and the values would be lost.
    if isinstance(names, Mapping):
        raise invalid_input("labels are names, not a dict", "Pass the label first, then the properties.")
    return names


def _named(vectors: Vectors) -> list[v1.NamedVector]:
    if not isinstance(vectors, Mapping):
        raise invalid_input("vectors need names", 'Pass a dict, such as {"embedding": [0.1, 0.2]}.')
    return [v1.NamedVector(name=name, values=to_numbers(values)) for name, values in vectors.items()]


def _tx_micros(time: Time | None) -> int | None:
    if time is None:
        return None
    if (micros := to_micros(time)) < 0:
        raise invalid_input(f"nothing was committed at {time}, which is before 1970")
    return micros


def _dated(
    message: _Sourced, valid_from: Time | None, valid_to: Time | None, source_time: Time | None
) -> _Sourced:
    if (interval := to_interval(valid_from, valid_to)) is not None:
        message.valid_time.CopyFrom(interval)
    if source_time is not None:
        micros = to_micros(source_time)
        message.source_record_time, message.source_record_time_before_epoch = max(micros, 0), max(-micros, 0)
    return message
