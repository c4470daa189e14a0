"""A source's bytes as a stream of messages."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from telha import v1

_CHUNK_BYTES = 1 << 20

RequestT = TypeVar("RequestT", v1.IngestRequest, v1.PushSourceRequest)


def unpacked_name(name: str) -> str:
    """The name of what is inside a compressed file: `staff.csv` for `staff.csv.gz`."""
    return re.sub(r"\.(gz|gzip|zst|zstd)\Z", "", name, flags=re.IGNORECASE)


class Upload(Generic[RequestT]):
    """Bytes, the file at a path, or a seekable file. Each iteration starts from the first byte, which is
    what lets a broken upload be retried."""

    def __init__(self, head: RequestT, content: bytes | Path | BinaryIO) -> None:
        self.head: RequestT = head
        self._content = io.BytesIO(content) if isinstance(content, bytes) else content
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[RequestT]:
        with ExitStack() as stack:
            content = self._content
            file = stack.enter_context(content.open("rb")) if isinstance(content, Path) else content
            with self._lock:
                # A file that seems empty may be one whose content is made as it is read.
                size_bytes = file.seek(0, io.SEEK_END) or None
            chunks = self._chunks(file)
            first = type(self.head)(content=next(chunks, b""), size_bytes=size_bytes)
            first.MergeFrom(self.head)
            yield first
            for chunk in chunks:
                yield type(self.head)(content=chunk)

    def _chunks(self, file: BinaryIO) -> Iterator[bytes]:
        offset = 0
        while True:
            # The thread of an attempt that broke may still read once more from the same file.
            with self._lock:
                file.seek(offset)
                chunk = file.read(_CHUNK_BYTES)
            if not chunk:
                return
            offset += len(chunk)
            yield chunk
