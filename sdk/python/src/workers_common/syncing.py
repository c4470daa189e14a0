"""Connectors: workers that keep a tenant's sources in step with somewhere else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

from telha import to_json, v1
from telha.uploads import Upload
from workers_common.jobs import Job
from workers_common.runtime import Worker


@dataclass(frozen=True, slots=True)
class Next:
    """The connector's next job."""

    payload: Mapping[str, Any]
    delay_seconds: int = 0


Handler = Callable[["SyncJob"], Next | None]


class SyncJob(Job):
    """One pass of a connector. `payload` is what the last pass handed on."""

    def push(
        self, name: str, format: str, content: bytes | BinaryIO, options: Mapping[str, Any] | None = None
    ) -> v1.PushSourceResponse:
        """Uploads bytes, or a seekable file from its start, as the next version of a source."""
        head = v1.PushSourceRequest(
            job_id=self.id,
            lease_generation=self.generation,
            source_name=name,
            format=format,
            options_json=to_json(options or {}),
        )
        return self._persist(self._service.PushSource, Upload(head, content))

    def remove(self, name: str) -> v1.RemoveSourceResponse:
        """Withdraws all that one of this connector's sources said."""
        request = v1.RemoveSourceRequest(job_id=self.id, lease_generation=self.generation, source_name=name)
        return self._persist(self._service.RemoveSource, request)

    def _run(self, handler: Handler) -> None:
        following = handler(self)
        result = {"v": 1, "sync": True, "stats": self.stats}
        if following is not None:
            result |= {"nextPayload": following.payload, "delaySecs": following.delay_seconds}
        self._submit(to_json(result))


def connector(name: str) -> Callable[[Handler], Worker[SyncJob]]:
    """Makes a connector of a function that does one pass. Returning None ends the chain of passes."""
    return lambda handler: Worker("connector", (), SyncJob, lambda job: job._run(handler), worker_id=name)
