"""Reads PDFs: a Document for each, and Passages that say which page they are on."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from telha_workers.documents import Document
from telha_workers.isolation import isolated, preload, require_extra
from workers_common import IngestJob, PermanentError, Row, Worker, at_least, parser, worker

# Readers look this far from each end of a file for its marks.
_MARK_BYTES = 1024
# PDFium puts U+FFFE or U+0002 where it joined a word that was hyphenated at the end of a line.
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0e-\x1f\u00ad\ufffe\uffff]")
_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "ﬅ": "st", "ﬆ": "st"})


def pdf_worker(timeout_seconds: float = 300) -> Worker[IngestJob]:
    @worker("pdf")
    def read(job: IngestJob) -> Iterator[Row]:
        document = Document(job)
        too_slow = PermanentError(f"the PDF took more than {timeout_seconds:g} s to read")
        with tempfile.NamedTemporaryFile(suffix=".pdf") as file:
            job.copy_to(file)
            file.flush()
            pieces = isolated(job, partial(_extract, Path(file.name)), timeout_seconds, too_slow)
            title, page_count = next(pieces)
            empty_pages = 0
            for number, text in enumerate(pieces, 1):
                empty_pages += not text.strip()
                yield from document.add(text, {"page": number})
        if not document.passage_count:
            raise PermanentError("the PDF holds no text; if it is a scan, run it through OCR first")
        job.stats |= {"pages": page_count, "pagesWithoutText": empty_pages}
        yield document.finish({"title": title, "pages": page_count})

    return read


def _extract(path: Path) -> Iterator[Any]:
    """The title and the number of pages, then each page's text."""
    import pypdfium2

    _check_whole(path)
    try:
        with closing(pypdfium2.PdfDocument(path)) as pdf:
            yield _clean(pdf.get_metadata_value("Title")).strip(), len(pdf)
            for index in range(len(pdf)):
                with closing(pdf[index]) as page:
                    yield _clean(page.get_textpage().get_text_range())
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise PermanentError("the PDF is encrypted; save a copy without its password") from None
        raise PermanentError(f"the PDF is damaged: {error}") from None


def _check_whole(path: Path) -> None:
    """PDFium reads what it can of a file that was cut short, and the rest would be missing unnoticed."""
    with path.open("rb") as file:
        if b"%PDF-" not in file.read(_MARK_BYTES):
            raise PermanentError("the file is not a PDF")
        # Some programs pad a file to a round size.
        file.seek(max(file.seek(0, os.SEEK_END) - 64 * _MARK_BYTES, 0))
        if b"%%EOF" not in file.read().rstrip(b"\0\r\n ")[-_MARK_BYTES:]:
            raise PermanentError("the PDF is truncated: it does not end with %%EOF")


def _clean(text: str) -> str:
    return _NOT_TEXT.sub("", text).replace("\r\n", "\n").translate(_LIGATURES)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument(
        "--timeout", type=at_least(0.1), default=300, metavar="SECONDS", help="for one file (default: 300)"
    )
    arguments = flags.parse_args()
    require_extra("pdf", "pypdfium2")
    preload(__name__, "pypdfium2")
    pdf_worker(arguments.timeout).main(arguments)
