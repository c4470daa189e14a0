"""Turns the steps of an operation into a method of the blocking client, or of the asyncio one."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from telha._operations import Rows, Steps
from telha._policy import METHOD_OF_REQUEST
from telha.uploads import Upload

P = ParamSpec("P")
T = TypeVar("T")


def _take(interceptor: Any, step: Any, sleep: Callable[[float], Any]) -> Any:
    """With asyncio, what this returns is to be awaited."""
    if method := METHOD_OF_REQUEST.get(type(step)):
        return interceptor.call_unary_unary(method, step)
    if isinstance(step, Upload):
        return interceptor.call_stream_unary(METHOD_OF_REQUEST[type(step.head)], step)
    return sleep(step)


def blocking(operation: Callable[P, Steps[T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(operation)
    def method(self: Any, /, *arguments: P.args, **options: P.kwargs) -> T:
        steps, response = operation(*arguments, **options), None
        while True:
            try:
                step = steps.send(response)
            except StopIteration as end:
                result: T = end.value
                return result
            response = _take(self._interceptor, step, time.sleep)

    return method


def awaitable(operation: Callable[P, Steps[T]]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: Any, /, *arguments: P.args, **options: P.kwargs) -> T:
        steps, response = operation(*arguments, **options), None
        while True:
            try:
                step = steps.send(response)
            except StopIteration as end:
                result: T = end.value
                return result
            response = await _take(self._interceptor, step, asyncio.sleep)

    return method


def iterable(operation: Callable[P, Rows[T]]) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @wraps(operation)
    def method(self: Any, /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        steps = operation(*arguments, **options)
        # Each request is followed by the rows of its response.
        for request in steps:
            rows: Any = steps.send(_take(self._interceptor, request, time.sleep))
            yield from rows

    return method


def async_iterable(operation: Callable[P, Rows[T]]) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    @wraps(operation)
    async def method(self: Any, /, *arguments: P.args, **options: P.kwargs) -> AsyncIterator[T]:
        steps = operation(*arguments, **options)
        for request in steps:
            rows: Any = steps.send(await _take(self._interceptor, request, asyncio.sleep))
            for row in rows:
                yield row

    return method
