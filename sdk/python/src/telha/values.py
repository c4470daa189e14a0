"""Python's values as the contract carries them.

A `datetime` holds microseconds over the years 1 to 9999, exactly as Telha does, so times convert by
integer arithmetic and lose nothing.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from telha import v1
from telha.errors import invalid_input

Time = datetime | date | str | int
"""An aware datetime, a date (midnight UTC), either in ISO form, or microseconds since 1970."""
Id = str | UUID
"""A UUID, or `Label/key`."""
Properties = Mapping[str, Any]
Vectors = Mapping[str, Iterable[float]]
"""For each name, a list of numbers or a NumPy array."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SMALLEST_PLAUSIBLE_MICROS = 10**13
_TIME_FORMS = "Give a datetime with a time zone, a date, RFC 3339 text, or whole microseconds since 1970."


def id_of(name: str) -> str:
    """The UUID that `Label/key` stands for."""
    return str(uuid5(NAMESPACE_URL, f"telha:{name}"))


def to_datetime(micros: int) -> datetime:
    """For the times in the contract's own messages."""
    return _EPOCH + _MICROSECOND * micros


def to_micros(time: Time) -> int:
    """For the times in the contract's own messages. Negative before 1970."""
    if isinstance(time, str):
        try:
            time = date.fromisoformat(time) if len(time) == 10 else datetime.fromisoformat(time)
        except ValueError:
            raise invalid_input(f"{time!r} is not a time", _TIME_FORMS) from None
    if isinstance(time, datetime):
        if time.utcoffset() is None:
            raise invalid_input(f"the time {time} has no time zone", _TIME_FORMS)
        return (time - _EPOCH) // _MICROSECOND
    if isinstance(time, date):
        return (time - _EPOCH.date()) // _MICROSECOND
    if type(time) is not int or abs(time) >= 2**63:
        raise invalid_input(f"{time!r} is not a time", _TIME_FORMS)
    if 0 < abs(time) < _SMALLEST_PLAUSIBLE_MICROS:
        raise invalid_input(f"{time} looks like a year, seconds or milliseconds", _TIME_FORMS)
    return time


def to_numbers(values: Iterable[float]) -> list[float]:
    """Python's own floats, which JSON and protobuf both take."""
    return list(map(float, values))


def to_interval(valid_from: Time | None, valid_to: Time | None) -> v1.Interval | None:
    if valid_from is None:
        if valid_to is not None:
            raise invalid_input("valid_to needs valid_from", "To start now, pass datetime.now(UTC).")
        return None
    start = to_micros(valid_from)
    interval = v1.Interval(start=max(start, 0), start_before_epoch=max(-start, 0))
    if valid_to is not None:
        end = to_micros(valid_to)
        interval.end, interval.end_before_epoch = max(end, 0), max(-end, 0)
    return interval


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        # One zone and one width, so that times stored as text sort as times do.
        return to_datetime(to_micros(value)).isoformat(timespec="microseconds").replace("+00:00", "Z")
    if isinstance(value, date | UUID):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise TypeError("bytes can only be a top-level property of a write")
    raise TypeError(f"a {type(value).__name__} has no form in JSON")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode
_decode = json.JSONDecoder().raw_decode


def to_json(value: object) -> bytes:
    """JSON for a `*_json` field. Dates, times and UUIDs become text."""
    try:
        return _encode(value).encode()
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise invalid_input(f"cannot write JSON: {getattr(error, 'message', error)}") from None


def from_json(encoded: bytes) -> Any:
    """The value in a `*_json` field. An empty field stands for `{}`."""
    return _decode(encoded.decode())[0] if encoded else {}


def properties_json(properties: Properties | None) -> bytes:
    if properties is None:
        return b""
    try:
        return _encode(properties).encode()
    except (TypeError, ValueError, OverflowError, RecursionError):
        # Bytes are rare, so they are looked for only now.
        return to_json({name: _mark_bytes(value) for name, value in properties.items()})


def _mark_bytes(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": base64.b64encode(value).decode()}
    return value
