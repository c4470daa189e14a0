"""Workers that turn a source's bytes into records."""

import base64
import hashlib
import io
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import IO, Any, TextIO

from telha import Client, TelhaError, v1
from workers_common.jobs import Job, PermanentError
from workers_common.rows import Chain, Row, Span
from workers_common.runtime import Worker

Handler = Callable[["IngestJob"], Iterable[Row] | None]
_IN_MEMORY_BYTES = 8 << 20


class IngestJob(Job):
    """One version of a source, to be read."""

    def __init__(self, client: Client, message: v1.JobPayload) -> None:
        super().__init__(client, message)
        self.format = self.kind.removeprefix("ingest:")
        self.source_id: str = self.payload["sourceId"]
        self.name: str = self.payload["name"]
        self.connector: str = self.payload.get("connector", "")
        self.size_bytes: int = self.payload["size"]
        self.options: dict[str, Any] = self.payload.get("options") or {}
        self._chain = Chain(self._submit)
        self._files = ExitStack()

    def read(self) -> bytes:
        """The source's bytes."""
        with self.file() as file:
            return file.read()

    def file(self) -> IO[bytes]:
        """The source's bytes as a seekable file, which is closed when the job ends."""
        file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._files.enter_context(file)
        self.copy_to(file)
        file.seek(0)
        return file

    def text_file(self, encoding: str = "utf-8-sig") -> TextIO:
        """The source as text, with its line ends as they are."""
        return self._files.enter_context(io.TextIOWrapper(self.file(), encoding, newline=""))

    def copy_to(self, file: IO[bytes]) -> None:
        """Writes the source's bytes to a file. A download that breaks goes on from where it was."""
        if "contentBase64" in self.payload:
            file.write(base64.b64decode(self.payload["contentBase64"]))
            return
        request = v1.FetchContentRequest(job_id=self.id, lease_generation=self.generation)
        digest, attempt = hashlib.sha256(), 0
        while True:
            self.check()
            try:
                for piece in self._service.FetchContent(request):
                    digest.update(piece.content)
                    request.start += file.write(piece.content)
                break
            except TelhaError as error:
                self._pause_or_raise(error, attempt)
                attempt += 1
        if digest.hexdigest() != self.payload["sha256"]:
            raise OSError("the source arrived damaged")

    def write(self, text: str, locator: Mapping[str, Any] | None = None) -> Span:
        """Appends to the text that provenance points into, and returns where it went."""
        self.check()
        return self._chain.write(text, locator)

    @property
    def text_bytes(self) -> int:
        """How much text has been written."""
        return self._chain.text_bytes

    def _run(self, handler: Handler) -> None:
        with self._files:
            try:
                for row in handler(self) or ():
                    self.check()
                    self._chain.add(row)
            except UnicodeDecodeError as error:
                raise PermanentError(f"the source is not valid {error.encoding}: {error.reason}") from error
        self._chain.finish(self.stats)


def worker(format: str, *more_formats: str) -> Callable[[Handler], Worker[IngestJob]]:
    """Makes a worker of a function that returns rows, or a generator that yields them.

    Nothing that it gives is visible until it ends, and then all of it is.
    """
    return lambda handler: Worker("worker", (format, *more_formats), IngestJob, lambda job: job._run(handler))
