"""A source's bytes as a stream of messages."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import PurePath
from typing import BinaryIO, Generic, TypeVar

from telha import v1

_CHUNK_BYTES = 1 << 20
_FORMATS = {
    "csv": ("csv", "tsv", "tab", "psv", "dat"),
    "json": ("json", "jsonl", "ndjson"),
    "text": ("txt", "text", "md", "markdown"),
    "pdf": ("pdf",),
    "web": ("html", "htm"),
}

RequestT = TypeVar("RequestT", v1.IngestRequest, v1.PushSourceRequest)


def format_of(name: str) -> str | None:
    """The format that a file's extension stands for."""
    extension = PurePath(name).suffix.lower().removeprefix(".")
    return next((format for format, extensions in _FORMATS.items() if extension in extensions), None)


class Upload(Generic[RequestT]):
    """Each iteration opens the content afresh, which is what lets a broken upload be retried."""

    def __init__(self, head: RequestT, open_content: Callable[[], AbstractContextManager[BinaryIO]]) -> None:
        self.head: RequestT = head
        self._open_content = open_content

    def __iter__(self) -> Iterator[RequestT]:
        with self._open_content() as content:
            first = type(self.head)(content=content.read(_CHUNK_BYTES))
            first.MergeFrom(self.head)
            yield first
            while chunk := content.read(_CHUNK_BYTES):
                yield type(self.head)(content=chunk)
