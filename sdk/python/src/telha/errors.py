"""Errors: a class for each status, and a `reason` to decide by."""

from dataclasses import dataclass
from typing import Any, ClassVar

import grpc

from telha import v1
from telha.v1.reasons import Reason


@dataclass(frozen=True, slots=True)
class Quota:
    """The quota that refused a call."""

    dimension: str
    current: int
    limit: int


class TelhaError(Exception):
    """A refusal by the server, a failure to reach it, or input that could not be sent."""

    code: ClassVar[grpc.StatusCode] = grpc.StatusCode.UNKNOWN

    def __init__(
        self,
        message: str,
        *,
        reason: str | None = None,
        pointer: str | None = None,
        guidance: str | None = None,
        request_id: str | None = None,
        quota: Quota | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason or self.code.name.lower()
        """A `Reason`, or the status in lower case if the server gave none, such as `unavailable`."""
        self.pointer = pointer
        """The JSON pointer to the fault, when it lies inside JSON."""
        self.guidance = guidance
        """What the user can do about it."""
        self.request_id = request_id
        """Finds the call in the server's log."""
        self.quota = quota

    def __str__(self) -> str:
        place = f" at {self.pointer}" if self.pointer else ""
        return " ".join(filter(None, [f"{self.message} ({self.reason}{place}).", self.guidance]))


class InvalidArgumentError(TelhaError, ValueError):
    code = grpc.StatusCode.INVALID_ARGUMENT


class UnauthenticatedError(TelhaError):
    code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDeniedError(TelhaError):
    code = grpc.StatusCode.PERMISSION_DENIED


class NotFoundError(TelhaError):
    code = grpc.StatusCode.NOT_FOUND


class AlreadyExistsError(TelhaError):
    code = grpc.StatusCode.ALREADY_EXISTS


class FailedPreconditionError(TelhaError):
    code = grpc.StatusCode.FAILED_PRECONDITION


class AbortedError(TelhaError):
    code = grpc.StatusCode.ABORTED


class ResourceExhaustedError(TelhaError):
    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class UnavailableError(TelhaError):
    code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceededError(TelhaError):
    code = grpc.StatusCode.DEADLINE_EXCEEDED


class CancelledError(TelhaError):
    code = grpc.StatusCode.CANCELLED


class UnimplementedError(TelhaError):
    code = grpc.StatusCode.UNIMPLEMENTED


class InternalError(TelhaError):
    code = grpc.StatusCode.INTERNAL


_CLASSES = {error.code: error for error in TelhaError.__subclasses__()}


class JobError(TelhaError):
    """A job that was waited for failed, or was cancelled."""

    def __init__(self, job: v1.Job) -> None:
        if job.state == v1.JOB_STATE_CANCELLED:
            super().__init__(f"the job {job.id} was cancelled", reason="job_cancelled")
        elif job.needs_confirmation:
            guidance = "Load it with the option `confirm`, or call RetryJob with `confirm`."
            super().__init__(job.failure_reason, reason=Reason.CONFIRMATION_REQUIRED, guidance=guidance)
        else:
            super().__init__(job.failure_reason, reason="job_failed")
        self.args = (job,)
        self.job = job


def invalid_input(message: str, guidance: str | None = None) -> InvalidArgumentError:
    return InvalidArgumentError(message, reason=Reason.INPUT_INVALID, guidance=guidance)


def from_rpc_error(error: grpc.RpcError) -> TelhaError:
    entries: Any = error.trailing_metadata() or ()
    trailers = {
        name: value.decode(errors="replace") if name.endswith("-bin") else value for name, value in entries
    }
    quota = None
    if dimension := trailers.get("telha-quota-dimension"):
        quota = Quota(dimension, int(trailers["telha-quota-current"]), int(trailers["telha-quota-limit"]))
    return _CLASSES.get(error.code(), TelhaError)(
        error.details() or error.code().name,
        reason=trailers.get("telha-reason"),
        pointer=trailers.get("telha-pointer"),
        guidance=trailers.get("telha-guidance-bin"),
        request_id=trailers.get("x-telha-request-id"),
        quota=quota,
    )
