"""The one interceptor, which stands between the generated stubs and the channel.

gRPC's own interceptors cost a good part of a local call, and in asyncio a task each. So this is a
channel instead: a stub asks it for a callable per method, and gets one that follows `_policy`.
"""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, Self

import grpc

from telha import v1
from telha._policy import METHODS, SERVER_INFO, Attempts, ChannelT, Connection, Metadata, Method
from telha.tokens import TokenSource


class _Interceptor(Generic[ChannelT]):
    def __init__(self, connection: Connection[ChannelT], signer: TokenSource, timeout_seconds: float) -> None:
        self.connection, self.signer, self.timeout_seconds = connection, signer, timeout_seconds

    def _callable(self, path: str, **_codecs: object) -> Any:
        method = METHODS[path]
        return partial(getattr(self, f"call_{method.kind}"), method)

    unary_unary = unary_stream = stream_unary = _callable

    def attempts(self, method: Method, timeout: float | None, request: object) -> Attempts:
        # What an iterator has given cannot be sent again.
        is_spent = method.kind == "stream_unary" and isinstance(request, Iterator | AsyncIterator)
        if timeout is None and method.kind == "unary_unary":
            timeout = self.timeout_seconds
        return Attempts(self.connection, method.is_repeatable and not is_spent, timeout, self.timeout_seconds)

    def start(self, method: Method, request: object, attempts: Attempts, metadata: Metadata | None) -> Any:
        signed = self.signer.metadata()
        call = self.connection.raw[method.path]
        return call(request, timeout=attempts.timeout, metadata=(*signed, *metadata) if metadata else signed)

    @contextmanager
    def upload(
        self, method: Method, requests: Iterable[Any], attempts: Attempts, metadata: Metadata | None
    ) -> Iterator[Any]:
        """A future of the response. If `requests` raises, the call is broken off and that is raised."""
        started: SimpleQueue[Any] = SimpleQueue()
        failures: list[Exception] = []

        def encoded() -> Iterator[bytes]:
            # This runs on a thread of gRPC's, which would log an exception and hide it from the caller.
            try:
                yield from map(method.encode, requests)
            except Exception as failure:
                failures.append(failure)
                started.get().cancel()

        call = self.start(method, encoded(), attempts, metadata)
        started.put(call)
        try:
            yield call
        except grpc.FutureCancelledError:
            raise failures[0] from None
        finally:
            call.cancel()


class Interceptor(_Interceptor[grpc.Channel]):
    def server_info(self) -> v1.ServerInfo:
        return self.connection.server or self.connection.accept(
            self.call_unary_unary(SERVER_INFO, v1.GetServerInfoRequest())
        )

    def call_unary_unary(
        self, method: Method, request: Any, timeout: float | None = None, metadata: Metadata | None = None
    ) -> Any:
        if self.connection.server is None and method is not SERVER_INFO:
            self.server_info()
        encoded, attempts = method.encode(request), self.attempts(method, timeout, request)
        while True:
            try:
                return self.start(method, encoded, attempts, metadata)
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))

    def call_unary_stream(
        self, method: Method, request: Any, timeout: float | None = None, metadata: Metadata | None = None
    ) -> "Stream":
        self.server_info()
        return Stream(self, method, request, timeout, metadata)

    def call_stream_unary(
        self,
        method: Method,
        requests: Iterable[Any],
        timeout: float | None = None,
        metadata: Metadata | None = None,
    ) -> Any:
        self.server_info()
        attempts = self.attempts(method, timeout, requests)
        while True:
            try:
                with self.upload(method, requests, attempts, metadata) as call:
                    return call.result()
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))


class AsyncInterceptor(_Interceptor[grpc.aio.Channel]):
    async def server_info(self) -> v1.ServerInfo:
        return self.connection.server or self.connection.accept(
            await self.call_unary_unary(SERVER_INFO, v1.GetServerInfoRequest())
        )

    async def call_unary_unary(
        self, method: Method, request: Any, timeout: float | None = None, metadata: Metadata | None = None
    ) -> Any:
        if self.connection.server is None and method is not SERVER_INFO:
            await self.server_info()
        encoded, attempts = method.encode(request), self.attempts(method, timeout, request)
        while True:
            try:
                return await self.start(method, encoded, attempts, metadata)
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))

    def call_unary_stream(
        self, method: Method, request: Any, timeout: float | None = None, metadata: Metadata | None = None
    ) -> "AsyncStream":
        return AsyncStream(self, method, request, timeout, metadata)

    async def call_stream_unary(
        self,
        method: Method,
        requests: Iterable[Any] | AsyncIterable[Any],
        timeout: float | None = None,
        metadata: Metadata | None = None,
    ) -> Any:
        await self.server_info()
        attempts = self.attempts(method, timeout, requests)
        loop = asyncio.get_running_loop()
        while True:
            pulled = _pull(requests, loop) if isinstance(requests, AsyncIterable) else requests
            try:
                with self.upload(method, pulled, attempts, metadata) as call:
                    await _ended(call)
                    return call.result()
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))


def _pull(requests: AsyncIterable[Any], loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
    """For another thread than the loop's."""
    iterator = aiter(requests)

    async def following() -> Any:
        return await anext(iterator, None)

    while (request := asyncio.run_coroutine_threadsafe(following(), loop).result()) is not None:
        yield request


def _ended(call: Any) -> "asyncio.Future[None]":
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()
    call.add_done_callback(lambda _: ended.set_result(None))
    return asyncio.wrap_future(ended)


class _Stream:
    """A server's stream. It is opened again only until its first message, so nothing comes twice."""

    def __init__(
        self, interceptor: Any, method: Method, request: Any, timeout: float | None, metadata: Metadata | None
    ) -> None:
        self._interceptor = interceptor
        self._attempts: Attempts = interceptor.attempts(method, timeout, request)
        self._open = partial(interceptor.start, method, method.encode(request), self._attempts, metadata)
        self._call: Any = None
        self._is_cancelled = False

    def cancel(self) -> bool:
        """Ends the stream. Whoever is reading it sees a clean end."""
        self._is_cancelled = True
        return self._call is not None and self._call.cancel()

    def _current_call(self) -> Any:
        if self._call is None:
            self._call = self._open()
            if self._is_cancelled:
                self._call.cancel()
        return self._call

    def _pause_after(self, failure: grpc.RpcError) -> float:
        pause = self._attempts.pause_after(failure)
        self._call = None
        return pause

    def __del__(self) -> None:
        if getattr(self, "_call", None) is not None:
            self._call.cancel()


class Stream(_Stream):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while not self._is_cancelled:
            try:
                message = next(self._current_call())
            except grpc.RpcError as failure:
                if not self._is_cancelled:
                    time.sleep(self._pause_after(failure))
            else:
                self._attempts.is_repeatable = False
                return message
        raise StopIteration


class AsyncStream(_Stream):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        await self._interceptor.server_info()
        while not self._is_cancelled:
            try:
                message = await self._current_call().read()
            except grpc.RpcError as failure:
                await asyncio.sleep(self._pause_after(failure))
            except asyncio.CancelledError:
                # gRPC reports its own cancellation as the task's.
                task = asyncio.current_task()
                if not self._is_cancelled or (task and task.cancelling()):
                    raise
            else:
                self._attempts.is_repeatable = False
                if message is grpc.aio.EOF:
                    break
                return message
        raise StopAsyncIteration
