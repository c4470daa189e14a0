"""Parsers and downloads run in a child process, with bounded time and memory.

They work on strangers' files. In the worker's own process, one that hangs would hold its lease for
ever, and one that crashes would take other tenants' jobs with it.
"""

import importlib.util
import multiprocessing
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from workers_common import Job, PermanentError

T = TypeVar("T")

_MEMORY_BYTES = 2 << 30
_CHECK_SECONDS = 0.25
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGABRT, signal.SIGTRAP, signal.SIGFPE)
# Forking a process that runs gRPC's threads is unsafe, so children come from one that does not.
_context = multiprocessing.get_context("forkserver")


def require_extra(extra: str, *modules: str) -> None:
    """Exits with advice unless these modules are installed."""
    if not all(map(importlib.util.find_spec, modules)):
        sys.exit(f"error: the {extra} worker needs more packages. Install 'telha[{extra}]'.")


def preload(*modules: str) -> None:
    """Has children start with these modules loaded."""
    _context.set_forkserver_preload(list(modules))


def isolated(
    job: Job, produce: Callable[[], Iterable[T]], seconds: float, too_slow: Exception
) -> Iterator[T]:
    """What `produce` yields in a child. Raises `too_slow` once it has been waited for that long in all."""
    receiver, sender = _context.Pipe(duplex=False)
    child = _context.Process(target=_serve, args=(produce, sender, seconds), daemon=True)
    with sender:
        child.start()
    try:
        while True:
            started = time.monotonic()
            is_ready = receiver.poll(min(seconds, _CHECK_SECONDS))
            job.check()
            if is_ready:
                kind, value = receiver.recv()
            if (seconds := seconds - (time.monotonic() - started)) <= 0:
                raise too_slow
            if not is_ready:
                continue
            if kind == "end":
                return
            if kind == "error":
                raise value
            yield value
    except EOFError:
        child.join()
        if -(child.exitcode or 0) in _CRASHES:
            raise PermanentError("the file crashed its parser") from None
        raise ChildProcessError(f"the parser ended with the code {child.exitcode}") from None
    finally:
        receiver.close()
        child.kill()
        child.join()


def _serve(produce: Callable[[], Iterable[Any]], sender: Connection, seconds: float) -> None:
    # Ctrl-C reaches the whole process group, but the worker wants to finish its jobs.
    os.setsid()
    # The limit on processor time ends a child whose worker was killed.
    for kind, most in ((resource.RLIMIT_DATA, _MEMORY_BYTES), (resource.RLIMIT_CPU, int(seconds) + 5)):
        hard = resource.getrlimit(kind)[1]
        if sys.platform == "linux" and (hard == resource.RLIM_INFINITY or most < hard):
            resource.setrlimit(kind, (most, most))
    try:
        for value in produce():
            sender.send(("value", value))
        sender.send(("end", None))
    except MemoryError:
        sender.send(("error", PermanentError(f"the file needs more than {_MEMORY_BYTES >> 30} GiB to read")))
    except (PermanentError, ConnectionError) as error:
        sender.send(("error", error))
    except Exception as error:
        # A library's own exceptions do not all survive pickling.
        sender.send(("error", RuntimeError(f"{type(error).__name__}: {error}")))
