"""A text as one `Document` and its `Passage` records, the shape that plain text gets too."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from telha import InvalidArgumentError, to_micros
from workers_common import Edge, IngestJob, Node, PermanentError, Row, Span

PASSAGE_BYTES = 2_000
_TIMES = {"validFrom": "valid_from", "validTo": "valid_to", "sourceTime": "source_time"}
# The server applies these itself. `clarify` and `ask` suit any format, though a document raises no questions.
_FOR_THE_SERVER = ("asOf", "validFor", "partial", "corrects", "dateOrder", "clarify", "ask")
_OPTIONS = ("label", "properties", *_TIMES, *_FOR_THE_SERVER)
_OWN_PROPERTIES = ("name", "title", "url", "pages", "text", "page")
_SENTENCE_ENDS = tuple(end.encode() for end in (". ", "? ", "! ", ".\n", "?\n", "!\n", "。"))


def passages(paragraph: str) -> Iterator[str]:
    """Cuts a long paragraph after a sentence, else at a space, else between two characters."""
    text, start = paragraph.strip().encode(errors="replace"), 0
    while len(text) - start > PASSAGE_BYTES:
        most = text[start : start + PASSAGE_BYTES].decode(errors="ignore").encode()
        cut = max(most.rfind(end) + len(end) for end in _SENTENCE_ENDS)
        if cut < PASSAGE_BYTES // 2:
            cut = max(most.rfind(b" "), most.rfind(b"\n")) + 1 or len(most)
        if passage := most[:cut].decode().strip():
            yield passage
        start += cut
    if passage := text[start:].decode().strip():
        yield passage


class Document:
    """Checks a job's options at once, so that a mistake costs no download or parse."""

    def __init__(self, job: IngestJob, more_options: Iterable[str] = ()) -> None:
        options, known = job.options, (*more_options, *_OPTIONS)
        if unknown := sorted(options.keys() - known):
            raise PermanentError(
                f"the format {job.format} has no option {unknown[0]!r}; it has {', '.join(known)}"
            )
        self._job = job
        self._label = options.get("label", "Document")
        self._constants = options.get("properties", {})
        if not isinstance(self._label, str) or not isinstance(self._constants, dict):
            raise PermanentError("the option 'label' must be text, and 'properties' an object")
        if taken := sorted(self._constants.keys() & _OWN_PROPERTIES):
            raise PermanentError(f"the option 'properties' names {taken[0]!r}, which a document has already")
        self._times: dict[str, Any] = {}
        for option in options.keys() & {*_TIMES, "asOf"}:
            if (option, options[option]) == ("asOf", "now"):
                continue
            try:
                to_micros(options[option])
            except InvalidArgumentError as error:
                raise PermanentError(
                    f"the option {option!r}: {error.message}; write it as 2024-03-01"
                ) from None
            if option in _TIMES:
                self._times[_TIMES[option]] = options[option]
        owner = f":{job.connector}" if job.connector else ""
        self._id = f"{self._label}{owner}/{job.name}"
        self.passage_count = 0

    def add(self, paragraph: str, locator: Mapping[str, Any]) -> Iterator[Row]:
        """A paragraph's passages. Each is known by its words and page, so a new version of the source
        changes only those that were edited."""
        page = {"page": locator["page"]} if "page" in locator else {}
        for text in passages(paragraph):
            if self.passage_count:
                self._job.write("\n\n")
            self.passage_count += 1
            spans = [self._job.write(text, locator)]
            passage = Node("Passage", {**self._constants, **page, "text": text}, spans=spans, **self._times)
            yield passage
            yield Edge("HAS_PASSAGE", self._id, passage, spans=spans, **self._times)

    def finish(self, properties: Mapping[str, Any]) -> Node:
        """The document itself, which comes last because its span is the whole text."""
        self._job.stats["passages"] = self.passage_count
        known = {name: value for name, value in properties.items() if value}
        spans = [Span(0, self._job.text_bytes)]
        return Node(
            self._label,
            {**self._constants, **known, "name": self._job.name},
            id=self._id,
            spans=spans,
            **self._times,
        )
