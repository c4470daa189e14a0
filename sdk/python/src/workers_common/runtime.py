"""The loop that every worker runs.

One thread holds the stream that jobs arrive on, and opens it again when it breaks. A few run the
handler. One more extends the leases, so a handler may take as long as it needs.
"""

import argparse
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Generic, NoReturn, TypeVar

from telha import (
    Audience,
    Client,
    InternalError,
    InvalidArgumentError,
    PermissionDeniedError,
    Reason,
    TelhaError,
    UnauthenticatedError,
    UnimplementedError,
    v1,
)
from telha._policy import backoff_seconds
from workers_common import command
from workers_common.jobs import Job, LeaseLostError, PermanentError, log

JobT = TypeVar("JobT", bound=Job)

# A lease's deadline is by the server's clock. These bounds keep a wrong one here from doing harm.
_SHORTEST_BEAT_SECONDS, _LONGEST_BEAT_SECONDS = 0.1, 5.0
_RETRY_BEAT_SECONDS = 0.5
_LAST_WORD_SECONDS = 2.0
_HOPELESS = (UnauthenticatedError, PermissionDeniedError, UnimplementedError, InvalidArgumentError)


@dataclass(frozen=True)
class Worker(Generic[JobT]):
    """A handler, and the jobs that it is for."""

    audience: Audience
    formats: Sequence[str]
    job_type: type[JobT]
    handle: Callable[[JobT], None]
    worker_id: str | None = field(default=None, kw_only=True)

    def start(self, client: Client | None = None, *, concurrency: int = 1) -> "Runtime[JobT]":
        """Works in the background, on the client's connection and key, until it is stopped."""
        worker_id = self.worker_id or command.unique_worker_id()
        client = (client or Client()).with_options(audience=self.audience, worker_id=worker_id)
        return Runtime(self, client, concurrency)

    def main(self, arguments: argparse.Namespace | None = None) -> NoReturn:
        """Runs as a command until SIGINT or SIGTERM. `arguments` come from `workers_common.parser`."""
        command.run(self, arguments or command.parser().parse_args())


class Runtime(Generic[JobT]):
    """A worker at work. As a context manager, it stops on leaving."""

    def __init__(self, worker: Worker[JobT], client: Client, concurrency: int) -> None:
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        self.error: TelhaError | None = None
        """Why it stopped by itself, if it did."""
        self.stopping = threading.Event()
        """Set once it takes no more jobs."""
        self._worker, self._client, self._concurrency = worker, client, concurrency
        self._queue: SimpleQueue[JobT | None] = SimpleQueue()
        self._stream: Any = None
        self._changed = threading.Condition()
        self._held: dict[str, JobT] = {}
        self._next_beat_time = 0.0
        self._has_ended = False
        self._poller = _spawn(self._poll)
        for task in (self._keep_leases, *[self._work] * concurrency):
            _spawn(task)

    def stop(self, grace_seconds: float = 30) -> None:
        """Takes no more jobs and lets those in hand finish. Any left after the grace are handed back."""
        self.stopping.set()
        with self._changed:
            if self._stream is not None:
                self._stream.cancel()
        self._poller.join(_LAST_WORD_SECONDS)
        with self._changed:
            self._changed.wait_for(lambda: not self._held, grace_seconds)
            unfinished, self._held, self._has_ended = list(self._held.values()), {}, True
            self._changed.notify_all()
        for job in unfinished:
            job.lost.set()
            # Without this the job would wait for its lease to run out.
            with suppress(TelhaError):
                report, failure = job._failure("the worker was stopped", permanent=False)
                report(failure, timeout=_LAST_WORD_SECONDS)
        for _ in range(self._concurrency):
            self._queue.put(None)

    def __enter__(self) -> "Runtime[JobT]":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _poll(self) -> None:
        request = v1.PollJobsRequest(
            worker_id=self._client.identity.worker_id,
            formats=self._worker.formats,
            max_in_flight=self._concurrency,
        )
        attempt, last_problem = 0, None
        while not self.stopping.is_set():
            opened_time = time.monotonic()
            try:
                stream = self._client.worker.PollJobs(request)
                with self._changed:
                    self._stream = stream
                    if self.stopping.is_set():
                        return
                for message in stream:
                    self._accept(message)
                    attempt, last_problem = 0, None
            except TelhaError as error:
                if isinstance(error, _HOPELESS) and error.reason != Reason.TOKEN_EXPIRED:
                    self.error = error
                    self.stopping.set()
                    return
                if time.monotonic() - opened_time > _LONGEST_BEAT_SECONDS:
                    attempt, last_problem = 0, None
                if error.reason != last_problem:
                    log.warning("waiting for the server: %s", error)
                last_problem = error.reason
            except Exception as error:
                # A worker that polls no more must not look alive.
                log.exception("cannot take jobs")
                self.error = InternalError(f"cannot take jobs: {error!r}")
                self.stopping.set()
            self.stopping.wait(backoff_seconds(attempt))
            attempt += 1

    def _accept(self, message: v1.JobPayload) -> None:
        job = self._worker.job_type(self._client, message)
        beat_time = _beat_time(message.lease_deadline)
        with self._changed:
            self._next_beat_time = min(self._next_beat_time, beat_time) if self._held else beat_time
            # An earlier lease on this job ran out while its handler was still running.
            if earlier := self._held.get(job.id):
                earlier.lost.set()
            self._held[job.id] = job
            self._changed.notify_all()
        self._queue.put(job)

    def _work(self) -> None:
        while job := self._queue.get():
            try:
                self._attempt(job)
            except LeaseLostError:
                log.warning("job %s: no longer this worker's", job.id)
            except TelhaError as error:
                log.error("job %s: cannot report its failure: %s", job.id, error)
            with self._changed:
                if self._held.get(job.id) is job:
                    del self._held[job.id]
                self._changed.notify_all()

    def _attempt(self, job: JobT) -> None:
        job.check()
        try:
            self._worker.handle(job)
        except LeaseLostError:
            raise
        except (PermanentError, InvalidArgumentError) as error:
            # The server would refuse the same rows again.
            log.warning("job %s: failed for good: %s", job.id, error)
            job._fail(str(error), permanent=True)
        except (Exception, SystemExit) as error:
            log.warning("job %s: attempt %d failed", job.id, job.attempts + 1, exc_info=True)
            job._fail(f"{type(error).__name__}: {error}", permanent=False)
        else:
            log.info("job %s: %s done", job.id, job.kind)

    def _keep_leases(self) -> None:
        while jobs := self._wait_for_beat():
            request = v1.HeartbeatRequest(
                worker_id=self._client.identity.worker_id,
                job_ids=[job.id for job in jobs],
                lease_generations=[job.generation for job in jobs],
            )
            try:
                response = self._client.worker.Heartbeat(request, timeout=_LONGEST_BEAT_SECONDS)
            except TelhaError as error:
                log.warning("cannot extend leases: %s", error)
                beat_time = time.monotonic() + _RETRY_BEAT_SECONDS
            else:
                beat_time = _beat_time(response.lease_deadline)
                for job in jobs:
                    if job.id not in response.extended:
                        job.lost.set()
            with self._changed:
                self._next_beat_time = min(self._next_beat_time, beat_time)

    def _wait_for_beat(self) -> list[JobT]:
        with self._changed:
            while not self._has_ended:
                jobs = [job for job in self._held.values() if not job.lost.is_set()]
                left_seconds = self._next_beat_time - time.monotonic()
                if jobs and left_seconds <= 0:
                    self._next_beat_time = time.monotonic() + _LONGEST_BEAT_SECONDS
                    return jobs
                self._changed.wait(left_seconds if jobs else None)
            return []


def _beat_time(lease_deadline_micros: int) -> float:
    third_seconds = (lease_deadline_micros / 1e6 - time.time()) / 3
    return time.monotonic() + min(max(third_seconds, _SHORTEST_BEAT_SECONDS), _LONGEST_BEAT_SECONDS)


def _spawn(task: Callable[[], None]) -> threading.Thread:
    # A handler that never returns must not keep the process from exiting.
    thread = threading.Thread(target=task, name=f"telha{task.__name__}", daemon=True)
    thread.start()
    return thread
