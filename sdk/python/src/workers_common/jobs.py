"""A leased job, and the two ways in which work on it ends early."""

import logging
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from telha import Client, DeadlineExceededError, Reason, TelhaError, from_json, v1
from telha._policy import backoff_seconds, is_passing

T = TypeVar("T")
log = logging.getLogger("telha.worker")


class PermanentError(Exception):
    """The job would fail again, so it is not retried. The message is shown to the job's owner.

    Any other exception from a handler is taken for a passing failure, and the job is retried.
    """


class LeaseLostError(Exception):
    """The job was cancelled, or is no longer this worker's. Let it pass: there is nothing to report."""


class Job:
    """What all kinds of job have."""

    def __init__(self, client: Client, message: v1.JobPayload) -> None:
        self.id = message.job_id
        self.kind = message.kind
        self.tenant = message.tenant_id
        self.organization = message.organization_id
        self.attempts = message.attempts
        """How many earlier attempts failed."""
        self.generation = message.lease_generation
        self.payload: Any = from_json(message.payload_json)
        self.stats: dict[str, Any] = {}
        """Figures to show with the job once it has succeeded."""
        self.lost = threading.Event()
        """Set when the lease is gone. Long work that yields nothing can `check` it, or wait on it."""
        self._service = client.worker

    def check(self) -> None:
        if self.lost.is_set():
            raise LeaseLostError

    def _fail(self, reason: str, *, permanent: bool) -> None:
        self._persist(*self._failure(reason, permanent=permanent))

    def _failure(self, reason: str, *, permanent: bool) -> tuple[Callable[..., Any], object]:
        """The call that ends the lease with a failure, and its request."""
        return self._service.SubmitIngestionResult, v1.IngestionResult(
            job_id=self.id,
            lease_generation=self.generation,
            failure_reason=reason[:4096].encode(errors="replace").decode(),
            permanent=permanent,
        )

    def _submit(self, result_json: bytes) -> v1.SubmitResponse:
        result = v1.IngestionResult(
            job_id=self.id, lease_generation=self.generation, success=True, result_json=result_json
        )
        return self._persist(self._service.SubmitIngestionResult, result)

    def _persist(self, call: Callable[[Any], T], request: object) -> T:
        """Sends the same request until the server answers it. A lease outlives a server's restart, and
        the server knows a repeat, so a lost reply costs nothing."""
        attempt = 0
        while True:
            self.check()
            try:
                return call(request)
            except TelhaError as error:
                self._pause_or_raise(error, attempt)
                attempt += 1

    def _pause_or_raise(self, error: TelhaError, attempt: int) -> None:
        if error.reason == Reason.LEASE_CONFLICT:
            self.lost.set()
            raise LeaseLostError from error
        if not (is_passing(error) or isinstance(error, DeadlineExceededError)):
            raise error
        log.warning("job %s: trying again after: %s", self.id, error)
        self.lost.wait(backoff_seconds(attempt))
