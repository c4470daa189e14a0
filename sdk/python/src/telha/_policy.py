"""What every call gets, blocking or not: a token, a deadline, an idempotency key, and retries where
the contract says that a repeat is safe. Nothing here does I/O."""

import os
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message

from telha import v1
from telha._target import Target
from telha.errors import TelhaError, UnavailableError, UnimplementedError, from_rpc_error
from telha.v1.reasons import Reason
from telha.v1.telha_pb2 import DESCRIPTOR

PROTOCOL_MAJOR = int(DESCRIPTOR.package.removeprefix("telha.v"))
DEFAULT_TIMEOUT_SECONDS = 30.0
# A server that has never answered is more likely absent than restarting.
_FIRST_CONTACT_ATTEMPTS = 5
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0

Metadata = Iterable[tuple[str, str | bytes]]
ChannelT = TypeVar("ChannelT")


@dataclass(frozen=True, slots=True)
class Method:
    path: str
    kind: str
    """The name of the channel's method that makes such a call, such as `unary_stream`."""
    request_type: Any
    decode: Callable[[bytes], Any]
    is_keyed: bool
    is_repeatable: bool

    def encode(self, request: Any) -> bytes:
        if type(request) is not self.request_type:
            raise TypeError(f"{self.path} takes {self.request_type.__name__}, not {type(request).__name__}")
        encoded: bytes = request.SerializeToString()
        if self.is_keyed and not request.idempotency_key:
            # Joined encodings merge. The caller's message stays without a key, and so can be reused.
            encoded += self.request_type(idempotency_key=os.urandom(16).hex()).SerializeToString()
        return encoded


def _describe(method: MethodDescriptor) -> Method:
    is_keyed = "idempotency_key" in method.input_type.fields_by_name
    sides = (method.client_streaming, method.server_streaming)
    return Method(
        path=f"/{method.containing_service.full_name}/{method.name}",
        kind="_".join("stream" if is_stream else "unary" for is_stream in sides),
        request_type=message_factory.GetMessageClass(method.input_type),
        decode=message_factory.GetMessageClass(method.output_type).FromString,
        is_keyed=is_keyed,
        is_repeatable=is_keyed or method.GetOptions().idempotency_level != MethodOptions.IDEMPOTENCY_UNKNOWN,
    )


METHODS = {
    method.path: method
    for service in DESCRIPTOR.services_by_name.values()
    for method in map(_describe, service.methods)
}
METHOD_OF_REQUEST: dict[type[Message], Method] = {method.request_type: method for method in METHODS.values()}
SERVER_INFO = METHOD_OF_REQUEST[v1.GetServerInfoRequest]


class Connection(Generic[ChannelT]):
    """One channel, shared by the clients that differ only in identity or timeout."""

    def __init__(self, target: Target, channel: ChannelT) -> None:
        self.address, self.channel = target.address, channel
        # When a server refuses an upload part way, grpc.aio replaces its status with INTERNAL. So
        # uploads always go by a blocking channel, which connects only if it is used.
        self.upload_channel = channel if isinstance(channel, grpc.Channel) else target.open()
        self.server: v1.ServerInfo | None = None
        self.raw = {path: self._callable(method) for path, method in METHODS.items()}

    def _callable(self, method: Method) -> Any:
        is_upload = method.kind == "stream_unary"
        make = getattr(self.upload_channel if is_upload else self.channel, method.kind)
        call = make(method.path, None, method.decode, _registered_method=True)
        return call.future if is_upload else call

    def accept(self, server: v1.ServerInfo) -> v1.ServerInfo:
        if server.protocol_major != PROTOCOL_MAJOR:
            older = "the server" if server.protocol_major < PROTOCOL_MAJOR else "this client"
            raise UnimplementedError(
                f"the server ({server.daemon_version}) speaks version {server.protocol_major} of the "
                f"protocol, and this client version {PROTOCOL_MAJOR}",
                guidance=f"Update {older}.",
            )
        self.server = server
        return server

    def explain_first_contact(self, error: TelhaError) -> None:
        if isinstance(error, UnimplementedError):
            error.message = f"the server does not speak version {PROTOCOL_MAJOR} of Telha's protocol"
            error.guidance = "Check the address. If the server is a newer Telha, update this client."
        elif isinstance(error, UnavailableError) and error.request_id is None:
            error.message = f"cannot reach a server at {self.address}: {error.message}"
            error.guidance = "Start one with `telha serve`, or set TELHA_ADDRESS."


def is_passing(error: TelhaError) -> bool:
    """The server was out of reach, stopping or overloaded, and may soon answer."""
    return isinstance(error, UnavailableError) and error.reason != Reason.CAPABILITY_UNAVAILABLE


def backoff_seconds(attempt: int) -> float:
    """Doubles from attempt 0 on, with jitter so that clients do not return all at once."""
    longest: float = min(_FIRST_PAUSE_SECONDS * 2 ** min(attempt, 16), _LONGEST_PAUSE_SECONDS)
    return longest * random.uniform(0.5, 1)


class Attempts:
    """The attempts at one call. They share its deadline, if it has one."""

    __slots__ = ("_connection", "_count", "_give_up_time", "is_repeatable", "timeout")

    def __init__(
        self, connection: Connection[Any], is_repeatable: bool, timeout: float | None, patience_seconds: float
    ) -> None:
        self._connection, self.is_repeatable, self.timeout = connection, is_repeatable, timeout
        self._count = 0
        self._give_up_time = time.monotonic() + (patience_seconds if timeout is None else timeout)

    def pause_after(self, failure: grpc.RpcError) -> float:
        """How long to pause before the next attempt. Raises the error if there is to be none."""
        error, pause = from_rpc_error(failure), backoff_seconds(self._count)
        self._count += 1
        if self._connection.server is None:
            self._connection.explain_first_contact(error)
            self.is_repeatable &= self._count < _FIRST_CONTACT_ATTEMPTS
        left = self._give_up_time - time.monotonic() - pause
        if not (self.is_repeatable and is_passing(error) and left > _FIRST_PAUSE_SECONDS):
            raise error from None
        if self.timeout is not None:
            self.timeout = left
        return pause
