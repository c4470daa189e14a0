"""The change feed, as a stream that resumes by itself."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from telha import v1
from telha._policy import backoff_seconds, is_passing
from telha.errors import TelhaError
from telha.results import Record, Relationship
from telha.v1.reasons import Reason
from telha.values import Time, to_datetime, to_micros


@dataclass(frozen=True, slots=True)
class Changes:
    """A commit, or a part of one. With nothing in it, it only tells how far the stream has come."""

    tx_time: datetime
    position: str
    """Store it together with the effect of these changes, and pass it as `after_position` to go on."""
    erased_ids: list[str]
    """Forget every version of these, before applying the rest."""
    records: list[Record]
    """The versions written, deletions too, with their spans as written."""
    relationships: list[Relationship]
    more: bool
    """The commit goes on in the next item."""
    caught_up: bool
    """Nothing later had been committed."""
    actor: str = ""
    """Who made the commit."""
    reason: str = ""
    credential: str = ""


class _Progress:
    """Where a watch has come to, and whether a failure ends it."""

    def __init__(self, labels: str | Sequence[str], after: Time | None, after_position: str | None) -> None:
        self.request = v1.WatchChangesRequest(
            labels=[labels] if isinstance(labels, str) else labels,
            after_tx_time=None if after is None else max(to_micros(after), 0),
            after_position=after_position,
        )
        self._has_begun, self._failures = False, 0

    def take(self, response: v1.WatchChangesResponse) -> Changes:
        self.request.ClearField("after_tx_time")
        self.request.after_position = response.position
        self._has_begun, self._failures = True, 0
        return Changes(
            to_datetime(response.tx_time),
            response.position,
            list(response.erased_ids),
            [*map(Record, response.records)],
            [*map(Relationship, response.relationships)],
            response.more,
            response.caught_up,
            response.actor,
            response.reason,
            response.credential,
        )

    def pause_after(self, error: TelhaError) -> float:
        """Raises the error unless resuming can mend it. A token that is refused when new stays refused."""
        was_cut_off = self._failures == 0 and error.reason in (Reason.CONSUMER_TOO_SLOW, Reason.TOKEN_EXPIRED)
        if not (self._has_begun and (is_passing(error) or was_cut_off)):
            raise error
        self._failures += 1
        return backoff_seconds(self._failures - 1)


def watch(
    client: Any,
    /,
    labels: str | Sequence[str] = (),
    *,
    after: Time | None = None,
    after_position: str | None = None,
) -> Generator[Changes, None, None]:
    """Every commit in order, from the first on, or from after a transaction time or a position.

    It never ends. Once begun, it rides out restarts, broken connections and expired tokens, with no gap
    or repeat. `labels` keeps the ids that have one of these labels or types, before or after the change.
    """
    progress = _Progress(labels, after, after_position)
    while True:
        try:
            stream = client.app.WatchChanges(progress.request)
            try:
                yield from map(progress.take, stream)
            finally:
                stream.cancel()
        except TelhaError as error:
            time.sleep(progress.pause_after(error))


async def async_watch(
    client: Any,
    /,
    labels: str | Sequence[str] = (),
    *,
    after: Time | None = None,
    after_position: str | None = None,
) -> AsyncGenerator[Changes, None]:
    """As `Client.watch`."""
    progress = _Progress(labels, after, after_position)
    while True:
        stream = client.app.WatchChanges(progress.request)
        try:
            async for response in stream:
                yield progress.take(response)
        except TelhaError as error:
            await asyncio.sleep(progress.pause_after(error))
        finally:
            stream.cancel()
