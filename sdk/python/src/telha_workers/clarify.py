"""Asks people the questions that sources raise, through a webhook or at the terminal."""

import hmac
import http.client
import os
import select
import signal
import sys
import termios
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from telha import from_json, to_json
from workers_common import Question, at_least, clarifier, escaped, parser
from workers_common.jobs import log

_REPLY_BYTES = 1 << 16
_CHECK_SECONDS = 0.25


@dataclass(frozen=True)
class Webhook:
    """Posts each question, and takes `{"option": N}` from the reply. `null` or 204 is no answer."""

    url: str
    secret: bytes | None = field(default=None, repr=False)
    patience_seconds: float = 600

    def ask(self, question: Question) -> int | None:
        body = to_json(
            {
                "id": question.id,
                "tenant": question.tenant,
                "organization": question.organization,
                "source": question.source_name,
                "person": question.person,
                "question": question.text,
                "options": question.options,
                "records": question.record_count,
            }
        )
        give_up_time, pause = time.monotonic() + self.patience_seconds, 0.1
        # A failure would pass the question to the next person, though this one never saw it.
        while (left_seconds := give_up_time - time.monotonic()) > 0:
            try:
                return _chosen(self._post(body, left_seconds), len(question.options))
            except TimeoutError:
                break
            except (OSError, http.client.HTTPException) as error:
                log.warning("the webhook is unavailable: %s", error)
                question.lost.wait(min(pause, left_seconds))
                question.check()
                pause = min(pause * 2, 30)
        return None

    def _post(self, body: bytes, seconds: float) -> bytes:
        url, headers = urlsplit(self.url), {"Content-Type": "application/json"}
        if self.secret:
            headers["Telha-Signature"] = "sha256=" + hmac.digest(self.secret, body, "sha256").hex()
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with closing(kind(url.netloc, timeout=seconds)) as connection:
            connection.request(
                "POST", url._replace(scheme="", netloc="", fragment="").geturl() or "/", body, headers
            )
            response = connection.getresponse()
            if response.status not in (200, 204):
                is_passing = response.status >= 500 or response.status == 429
                raise (ConnectionError if is_passing else ValueError)(
                    f"the webhook answers HTTP {response.status}"
                )
            return response.read(_REPLY_BYTES)


def _chosen(reply: bytes, option_count: int) -> int | None:
    if not reply.strip():
        return None
    try:
        option = from_json(reply.strip())["option"]
    except (ValueError, TypeError, KeyError):
        option = -1
    if option is None or (type(option) is int and 0 <= option < option_count):
        return option
    raise ValueError(f'the webhook must reply {{"option": N}}, with N from 0 to {option_count - 1}, or null')


@dataclass(frozen=True)
class Terminal:
    patience_seconds: float = 600

    def ask(self, question: Question) -> int | None:
        if sys.stdin.isatty():
            # What was typed for a question that has gone must not answer this one.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        person = f", for {question.person}" if question.person else ""
        lines = [
            f"{question.source_name} (tenant {question.tenant}, {question.record_count} records){person}:",
            question.text,
            *(f"  {number}. {label}" for number, label in enumerate(question.options, 1)),
        ]
        print("", *map(escaped, lines), sep="\n")
        numbers = [str(number) for number in range(1, len(question.options) + 1)]
        give_up_time = time.monotonic() + self.patience_seconds
        while True:
            print(f"Choose 1 to {numbers[-1]}, or press Enter to pass: ", end="", flush=True)
            if not (answer := _read_line(question, give_up_time)):
                return None
            if answer in numbers:
                return numbers.index(answer)


def _read_line(question: Question, give_up_time: float) -> str | None:
    line = b""
    while not line.endswith(b"\n"):
        question.check()
        if time.monotonic() >= give_up_time:
            return None
        if select.select([sys.stdin], [], [], _CHECK_SECONDS)[0]:
            if not (byte := os.read(sys.stdin.fileno(), 1)):
                # Nobody is there. Going on would pass every waiting question unseen.
                os.kill(os.getpid(), signal.SIGTERM)
                question.lost.wait()
            line += byte
    return line.decode(errors="replace").strip()


def main() -> None:
    flags = parser(__doc__)
    # A person may take minutes, so a stop does not wait for one.
    flags.set_defaults(grace=0)
    add = flags.add_argument
    add("--webhook", metavar="URL", help="post questions there, in place of asking at the terminal")
    add("--secret-file", type=Path, metavar="FILE", help="sign each post with this file's secret")
    add(
        "--patience", type=at_least(0.1), default=600, metavar="SECONDS", help="for one person (default: 600)"
    )
    arguments = flags.parse_args()
    if arguments.webhook is None:
        if arguments.concurrency > 1:
            flags.error("a terminal asks one question at a time; --concurrency needs --webhook")
        clarifier(Terminal(arguments.patience).ask).main(arguments)
    try:
        url = urlsplit(arguments.webhook)
        if url.scheme not in ("http", "https") or not url.hostname or url.username or url.port == 0:
            flags.error("--webhook takes an http:// or https:// URL, with no user name")
        secret = arguments.secret_file.read_bytes().strip() if arguments.secret_file else None
    except (OSError, ValueError) as error:
        flags.error(str(error))
    if secret == b"":
        flags.error(f"{arguments.secret_file} is empty")
    clarifier(Webhook(arguments.webhook, secret, arguments.patience).ask).main(arguments)
