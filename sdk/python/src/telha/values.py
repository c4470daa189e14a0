"""Python's values as the contract carries them.

A `datetime` holds microseconds over the years 1 to 9999, exactly as Telha does, so times convert by
integer arithmetic and lose nothing.
"""

import base64
import json
import re
import secrets
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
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
# The encoder takes no number as text, so a decimal goes through it as a string that no caller could guess.
_DECIMAL_MARK = secrets.token_hex(12)
_MARKED_DECIMAL = re.compile(f'"{_DECIMAL_MARK}([^"]*)"')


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
    if type(time) not in (datetime, int):
        if _is_missing(time):
            raise invalid_input(f"{time!r} is not a time", _TIME_FORMS)
        if _is_numpy(time, "datetime64", "integer"):
            return to_micros(_from_numpy(time))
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


def _is_numpy(value: object, *kinds: str) -> bool:
    """NumPy and pandas are never imported here. A caller who has their values has done that."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and any(isinstance(value, getattr(numpy, kind)) for kind in kinds)


def _is_missing(value: object) -> bool:
    if _is_numpy(value, "datetime64"):
        return value != value
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def _from_numpy(value: Any) -> Any:
    numpy = sys.modules["numpy"]
    match value.dtype.kind:
        case _ if isinstance(value, numpy.ndarray):
            return list(value) if value.ndim else value[()]
        case "b" | "i" | "u":
            return value.item()
        case "f":
            # Its shortest digits. As a double, float32(0.1) would be 0.10000000149011612.
            return Decimal(numpy.format_float_scientific(value, trim="0"))
        case "M" if numpy.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D"):
            return str(value.astype("datetime64[D]"))
        case "M":
            has_nanoseconds = value.astype("datetime64[us]") != value
            return str(numpy.datetime_as_string(value, "ns" if has_nanoseconds else "us", "UTC"))
    return value


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError(f"{value} is not a number that JSON has")
        return f"{_DECIMAL_MARK}{value}"
    if _is_missing(value):
        return None
    if isinstance(value, datetime):
        text = to_datetime(to_micros(value)).isoformat(timespec="microseconds").removesuffix("+00:00")
        # A pandas Timestamp has them.
        nanoseconds = getattr(value, "nanosecond", 0)
        return f"{text}{nanoseconds:03}Z" if nanoseconds else f"{text}Z"
    if isinstance(value, date | UUID):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise TypeError("bytes can only be a top-level property of a write")
    if _is_numpy(value, "generic", "ndarray") and (plain := _from_numpy(value)) is not value:
        return plain
    raise TypeError(f"a {type(value).__name__} has no form in JSON")


def _number(text: str) -> float | Decimal:
    """A float if that prints as the same decimal, as any of up to 15 digits does."""
    number = float(text)
    if (len(text) <= 16 and "e" not in text) or (printed := repr(number)) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(printed) == exact else exact


_write = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode
_decode = json.JSONDecoder(parse_float=_number).raw_decode


def _encode(value: object) -> bytes:
    text = _write(value)
    return (_MARKED_DECIMAL.sub(r"\1", text) if _DECIMAL_MARK in text else text).encode()


def to_json(value: object) -> bytes:
    """JSON for a `*_json` field. A `Decimal` keeps its digits. Dates, times and UUIDs become text."""
    try:
        return _encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise invalid_input(f"cannot write JSON: {getattr(error, 'message', error)}") from None


def from_json(encoded: bytes) -> Any:
    """The value in a `*_json` field, where empty stands for `{}`. What a float would round is a `Decimal`."""
    return _decode(encoded.decode())[0] if encoded else {}


def properties_json(properties: Properties | None) -> bytes:
    if properties is None:
        return b""
    try:
        return _encode(properties)
    except (TypeError, ValueError, OverflowError, RecursionError):
        # Bytes are rare, so they are looked for only now.
        return to_json({name: _mark_bytes(value) for name, value in properties.items()})


def _mark_bytes(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": base64.b64encode(value).decode()}
    return value
