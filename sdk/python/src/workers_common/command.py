"""A worker as a command: its flags, its log, its signals and its exit code."""

from __future__ import annotations

import argparse
import logging
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from telha import Client, TelhaError
from telha.v1 import errors_pb2
from workers_common.jobs import log

if TYPE_CHECKING:
    from workers_common.runtime import Worker

NumberT = TypeVar("NumberT", int, float)


def parser(description: str | None = None) -> argparse.ArgumentParser:
    """The flags that every worker has. Add your own, and pass the result to `Worker.main`."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument_group("common options").add_argument
    add("--address", help="unix:///path or a URL (default: $TELHA_ADDRESS, or the local socket)")
    add("--key-file", metavar="FILE", help="default: $TELHA_KEY_FILE, or the local server's key")
    add("--ca-file", metavar="FILE", help="the certificates to trust (default: $TELHA_CA_FILE)")
    add("--worker-id", metavar="ID", help="a connector's name; for other workers, made up unless given")
    add("--tenant", default="default", help="a connector's tenant (default: default)")
    add("--org", default="default", help="that tenant's organization (default: default)")
    add("--concurrency", type=at_least(1), default=1, metavar="N", help="jobs at once (default: 1)")
    add(
        "--grace",
        type=at_least(0.0),
        default=30,
        metavar="SECONDS",
        help="to finish in when stopped (default: 30)",
    )
    return parser


def at_least(least: NumberT) -> Callable[[str], NumberT]:
    """A type of flag: a finite number, whole if `least` is."""

    def number(text: str) -> NumberT:
        value = type(least)(text)
        if not least <= value < 1e9:
            raise argparse.ArgumentTypeError(f"must be at least {least}, and below a billion")
        return value

    return number


def unique_worker_id() -> str:
    host = re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname())[:40]
    return f"{host}:{os.getpid()}:{os.urandom(3).hex()}"


def escaped(text: str) -> str:
    """Someone else's text, made safe for a terminal or a log."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class _EscapingFormatter(logging.Formatter):
    """An exception's message may quote a source."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(escaped, super().format(record).split("\n")))


def run(worker: Worker[Any], arguments: argparse.Namespace) -> NoReturn:
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        client = Client(
            arguments.address,
            key_file=arguments.key_file,
            ca_file=arguments.ca_file,
            tenant=arguments.tenant,
            organization=arguments.org,
        )
        worker = replace(worker, worker_id=arguments.worker_id or worker.worker_id)
        runtime = worker.start(client, concurrency=arguments.concurrency)
    except TelhaError as error:
        _exit_with(error)
    try:
        log.info("waiting for %s jobs from %s", ", ".join(worker.formats) or worker.audience, client.address)
        runtime.stopping.wait()
    except KeyboardInterrupt:
        pass
    try:
        log.info("stopping once the jobs in hand are done; signal again to hand them back")
        runtime.stop(arguments.grace)
    except KeyboardInterrupt:
        runtime.stop(0)
    if runtime.error:
        _exit_with(runtime.error)
    sys.exit(0)


def _exit_with(error: TelhaError) -> NoReturn:
    """With the code that the contract gives the reason, as the command line does."""
    print(f"error: {escaped(str(error))}", file=sys.stderr)
    reason = errors_pb2.ErrorReason.DESCRIPTOR.values_by_name.get(f"ERROR_REASON_{error.reason.upper()}")
    options: Any = reason and reason.GetOptions()
    sys.exit(options.Extensions[errors_pb2.exit_code] if reason else 1)
