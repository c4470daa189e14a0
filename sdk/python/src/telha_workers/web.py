"""Reads web pages, saved or by URL: a Document with the title, and Passages of the main text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from telha_workers.addresses import Guard
from telha_workers.documents import Document
from telha_workers.isolation import isolated, preload, require_extra
from workers_common import IngestJob, PermanentError, Row, Worker, at_least, parser, worker

if TYPE_CHECKING:
    from telha_workers.fetching import Download, Fetcher

_PARSE_SECONDS = 120


def web_worker(fetcher: Fetcher) -> Worker[IngestJob]:
    @worker("web")
    def read(job: IngestJob) -> Iterator[Row]:
        document = Document(job, ["url"])
        url, content_type = job.options.get("url"), None
        if url is not None and not isinstance(url, str):
            raise PermanentError("the option 'url' must be text")
        if job.size_bytes > fetcher.max_bytes:
            raise PermanentError(f"the page is {job.size_bytes} bytes, over the limit of {fetcher.max_bytes}")
        if job.size_bytes or url is None:
            content = job.read()
        else:
            too_slow = TimeoutError(f"the page took more than {fetcher.timeout_seconds:g} s to download")
            (page,) = isolated(job, partial(_download, fetcher, url), fetcher.timeout_seconds, too_slow)
            url, content_type, content = page.url, page.content_type, page.content

        too_complex = PermanentError(f"the page took more than {_PARSE_SECONDS} s to read")
        ((title, paragraphs),) = isolated(
            job, partial(_extract, content, content_type), _PARSE_SECONDS, too_complex
        )
        for number, paragraph in enumerate(paragraphs, 1):
            yield from document.add(paragraph, {"paragraph": number})
        if not document.passage_count:
            raise PermanentError("the page holds no text; if scripts build it, save it from a browser")
        yield document.finish({"title": title, "url": url})

    return read


def _download(fetcher: Fetcher, url: str) -> list[Download]:
    return [fetcher.fetch(url)]


def _extract(content: bytes, content_type: str | None) -> list[tuple[str, list[str]]]:
    # Only children need the parser loaded.
    from telha_workers import articles

    return [articles.extract(content, content_type)]


def main() -> None:
    flags = parser(__doc__)
    add = flags.add_argument
    add("--allow", action="append", default=[], metavar="HOST|CIDR", help="may be fetched though not public")
    add("--max-bytes", type=at_least(1), default=10 << 20, metavar="N", help="of one page (default: 10 MiB)")
    add("--max-redirects", type=at_least(0), default=5, metavar="N", help="default: 5")
    add("--timeout", type=at_least(0.1), default=30, metavar="SECONDS", help="for one download (default: 30)")
    arguments = flags.parse_args()
    require_extra("web", "trafilatura", "urllib3", "w3lib")
    preload(__name__, "telha_workers.articles", "telha_workers.fetching")
    from telha_workers.fetching import Fetcher

    try:
        guard = Guard(arguments.allow)
    except ValueError as error:
        flags.error(f"--allow takes a host name, an address or a network: {error}")
    web_worker(Fetcher(guard, arguments.max_bytes, arguments.max_redirects, arguments.timeout)).main(
        arguments
    )
