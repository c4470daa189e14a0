"""Keeps a tenant's sources in step with the files in a folder. Start it off with `telha connector run`."""

import argparse
import hashlib
import json
import os
import sqlite3
import stat
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any

from telha import InvalidArgumentError
from telha._target import user_directory
from telha.uploads import unpacked_name
from workers_common import Next, SyncJob, at_least, connector, parser
from workers_common.jobs import log

# Hidden files, and the lock files of office programs.
_IGNORED_PREFIXES = (".", "~$")
# A smaller loss of files needs no confirming, whatever share of the folder it is.
_MOST_FILES_LOST_UNASKED = 10
_FORMATS = {
    "csv": ("csv", "tsv", "tab", "psv", "dat"),
    "json": ("json", "jsonl", "ndjson"),
    "text": ("txt", "text", "md", "markdown"),
    "excel": ("xlsx", "xlsm", "xlsb", "xls", "ods"),
    "parquet": ("parquet", "pq"),
    "pdf": ("pdf",),
    "web": ("html", "htm"),
}


def format_of(name: str) -> str | None:
    """The format that a file's extension stands for."""
    extension = PurePath(unpacked_name(name)).suffix.lower().removeprefix(".")
    return next((format for format, extensions in _FORMATS.items() if extension in extensions), None)


class Ledger:
    """Which files the server may have, and how each looked when it was sent.

    A name is entered before its upload and leaves after its removal, so no crash can strand a source.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._database = sqlite3.connect(path, isolation_level=None)
        self._database.executescript(
            "PRAGMA journal_mode = WAL;"
            "CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, signature TEXT) WITHOUT ROWID;"
            "CREATE TABLE IF NOT EXISTS last_pass (only INTEGER PRIMARY KEY, mark TEXT);"
        )

    def signatures(self, mark: object) -> dict[str, str | None]:
        """They hold only if the server remembers the same last pass. After a restore, or in a new
        chain, every file is offered again and the server skips those that it has."""
        if self._database.execute("SELECT mark FROM last_pass").fetchone() != (mark,):
            self._database.execute("UPDATE files SET signature = NULL")
        return dict(self._database.execute("SELECT name, signature FROM files"))

    def enter(self, name: str, signature: str | None) -> None:
        self._database.execute("REPLACE INTO files VALUES (?, ?)", (name, signature))

    def forget(self, name: str) -> None:
        self._database.execute("DELETE FROM files WHERE name = ?", (name,))

    def end_pass(self) -> str:
        mark = os.urandom(8).hex()
        self._database.execute("REPLACE INTO last_pass VALUES (1, ?)", (mark,))
        return mark

    def close(self) -> None:
        self._database.close()


@dataclass(frozen=True)
class Folder:
    root: Path
    ledger_path: Path
    options: Sequence[tuple[str, dict[str, Any]]] = ()
    """For each pattern, ingestion options for the names that match it. Later ones win."""
    interval_seconds: int = 30
    settle_seconds: float = 2
    confirmed: threading.Event = field(default_factory=threading.Event)
    """Lets the next pass withdraw files even if their loss looks like an accident."""

    def sync(self, job: SyncJob) -> Next:
        counts: Counter[str] = Counter()
        unreadable: list[str] = []
        with closing(Ledger(self.ledger_path)) as ledger:
            known = ledger.signatures(job.payload.get("pass") if isinstance(job.payload, dict) else None)
            count_before = len(known)
            for name, entry in self._files(unreadable):
                job.check()
                counts[self._offer(job, ledger, name, entry, known.pop(name, None))] += 1
            # What cannot be seen is not known to be gone.
            gone = [name for name in known if not name.startswith(tuple(unreadable))]
            count_now = counts.total() - counts["skipped"] + len(known) - len(gone)
            is_empty = not counts and not unreadable
            if gone and not self.confirmed.is_set() and (why := _accident(count_before, count_now, is_empty)):
                note = f"{why}, so nothing was withdrawn. If that is meant, restart with --confirm."
                log.warning("%s: %s", self.root, note)
                job.stats["notes"], counts["missing"], gone = [note], len(gone), []
            for name in gone:
                # A name that the server refuses never became a source.
                with suppress(InvalidArgumentError):
                    job.remove(name)
                ledger.forget(name)
                counts["removed"] += 1
            self.confirmed.clear()
            job.stats |= counts + Counter(unreadable=len(unreadable))
            return Next({"pass": ledger.end_pass()}, self.interval_seconds)

    def _files(self, unreadable: list[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Links are not followed, since they can lead to files that were never meant to be shared."""
        folders = [""]
        while folders:
            prefix = folders.pop()
            try:
                entries = sorted(os.scandir(self.root / prefix), key=lambda entry: entry.name)
            except OSError as error:
                if not prefix:
                    raise
                log.warning("cannot list %s: %s", prefix, error.strerror)
                unreadable.append(prefix)
                continue
            for entry in entries:
                if entry.name.startswith(_IGNORED_PREFIXES):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{prefix}{entry.name}/")
                elif entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name, entry

    def _offer(
        self, job: SyncJob, ledger: Ledger, name: str, entry: os.DirEntry[str], sent: str | None
    ) -> str:
        """Returns what became of the file, for the job's figures."""
        # A name that is not UTF-8 does not survive encoding.
        if not (format := format_of(name)) or name.encode(errors="replace").decode() != name:
            return "skipped"
        options = {
            key: value
            for glob, given in self.options
            if fnmatchcase(name, glob)
            for key, value in given.items()
        }
        try:
            seen = entry.stat(follow_symlinks=False)
            signature = json.dumps([seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns, seen.st_ino, options])
            if signature == sent:
                return "unchanged"
            # A refusal may come only after a long upload, so it stands for the rest of the hour.
            refusal = f"{signature} refused in hour {time.time() // 3600}"
            if refusal == sent:
                return "refused"
            # Half of a file that is being written would withdraw the other half's records.
            if 0 <= time.time() - seen.st_ctime < self.settle_seconds:
                return "waiting"
            with open(entry.path, "rb", opener=_open_plain_file) as file:
                ledger.enter(name, None)
                outcome = "unchanged" if job.push(name, format, file, options).unchanged else "pushed"
        except OSError as error:
            log.warning("cannot read %s: %s", name, error)
            return "unreadable"
        except InvalidArgumentError as error:
            log.warning("%s was refused: %s", name, error)
            ledger.enter(name, refusal)
            return "refused"
        ledger.enter(name, signature)
        return outcome


def _accident(count_before: int, count_now: int, is_empty: bool) -> str | None:
    """Why a loss of files looks like one, such as a share that is not mounted."""
    lost = count_before - count_now
    if is_empty:
        return "the folder is empty"
    if lost > _MOST_FILES_LOST_UNASKED and lost * 2 > count_before:
        return f"the folder has {count_now} files, and had {count_before}"
    return None


def _open_plain_file(path: str, flags: int) -> int:
    """The file may have been swapped for a link or a pipe since the folder was listed."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("it is no longer a file")
    return descriptor


def _pattern_options(text: str) -> tuple[str, dict[str, Any]]:
    glob, _, given = text.partition("=")
    try:
        if isinstance(options := json.loads(given), dict):
            return glob, options
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("""write it as PATTERN=JSON, such as '*.csv={"key": ["id"]}'""")


def main() -> None:
    flags = parser(__doc__)
    flags.set_defaults(worker_id="folder")
    add = flags.add_argument
    add("folder", type=Path)
    add(
        "--options",
        type=_pattern_options,
        action="append",
        default=[],
        metavar="PATTERN=JSON",
        help="ingestion options for the files that match",
    )
    add("--interval", type=at_least(1), default=30, metavar="SECONDS", help="between passes (default: 30)")
    add(
        "--settle",
        type=at_least(0.0),
        default=2,
        metavar="SECONDS",
        help="that a file must lie still (default: 2)",
    )
    add("--state", type=Path, metavar="FILE", help="what has been sent (default: under ~/.local/state/telha)")
    add("--confirm", action="store_true", help="let the first pass withdraw most or all of the files")
    arguments = flags.parse_args()
    if not arguments.folder.is_dir():
        flags.error(f"{arguments.folder} is not a folder")
    address = arguments.address or os.environ.get("TELHA_ADDRESS")
    owner = json.dumps([address, arguments.tenant, arguments.org, arguments.worker_id]).encode()
    state = (
        user_directory("XDG_STATE_HOME", ".local/state")
        / f"folder-{hashlib.sha256(owner).hexdigest()[:16]}.sqlite"
    )
    folder = Folder(
        arguments.folder, arguments.state or state, arguments.options, arguments.interval, arguments.settle
    )
    if arguments.confirm:
        folder.confirmed.set()
    connector(arguments.worker_id)(folder.sync).main(arguments)
