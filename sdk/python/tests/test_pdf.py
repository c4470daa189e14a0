import random

import pytest

import telha
from telha_workers.documents import PASSAGE_BYTES, passages

from support import data_file, failed, ingested, passages_of, pdf


@pytest.fixture(scope="module", autouse=True)
def _worker(server):
    with server.command("telha-pdf-worker", "--concurrency", 2):
        yield


@pytest.mark.parametrize(
    ("name", "page_count", "phrase"),
    [
        ("002-trivial-libre-office-writer.pdf", 1, "Lorem ipsum dolor sit amet, consetetur sadipscing"),
        ("google-doc-document.pdf", 1, "Beautiful is better than ugly."),
        ("minimal-document.pdf", 1, "no sea takimata sanctus est Lorem ipsum dolor sit amet. Lorem"),
        ("pdflatex-4-pages.pdf", 4, "Is there a difference between this text and some nonsense"),
    ],
)
def test_real_pdfs(client, name, page_count, phrase):
    ingested(client, data_file(f"pdf/{name}"), name=name)
    document, found = passages_of(client, name)
    assert document.properties["pages"] == page_count
    assert {passage.properties["page"] for passage in found} == set(range(1, page_count + 1))
    assert all(passage.provenance[0].locator == {"page": passage.properties["page"]} for passage in found)
    assert phrase in " ".join(found[0].properties["text"].split())


def test_dated_editions_of_a_document_in_any_order(client):
    ingested(client, pdf("Rent is 900"), name="lease.pdf", options={"asOf": "1 Jan 2022"})
    ingested(client, pdf("Rent is 800"), name="lease.pdf", options={"asOf": "2020-01-01"})
    for day, text in [("2021-01-01", "Rent is 800"), ("2023-01-01", "Rent is 900")]:
        found = client.query({"find": "Passage", "atValidTime": day})
        assert [passage.properties["text"] for passage in found] == [text]
    assert (
        "'asOf'" in failed(client, pdf("Rent"), name="other.pdf", options={"asOf": "signed"}).failure_reason
    )


def test_a_new_version_changes_only_the_edited_passage(client):
    options = {"properties": {"owner": "ana"}, "validFrom": "2020-01-01"}
    first = ingested(client, pdf("Ação um", "", "Três"), name="a.pdf", options=options)
    assert telha.from_json(first.stats_json)["pagesWithoutText"] == 1
    document, found = passages_of(client, "a.pdf")
    assert document.properties == {"name": "a.pdf", "title": "Relatório", "pages": 3, "owner": "ana"}
    assert found[1].properties == {"text": "Três", "page": 3, "owner": "ana"}
    assert found[1].valid_from.year == 2020

    ingested(client, pdf("Ação um", "", "Fim"), name="a.pdf", options=options)
    sides = {"baseline": {"atTxTime": first.tx_time}, "comparison": {}, "find": "Passage"}
    changes = {
        change.kind: (change.after or change.before).properties["text"] for change in client.compare(sides)
    }
    assert changes == {"added": "Fim", "removed": "Três"}


def test_a_pdf_that_opens_without_a_password_or_is_padded_is_read(client):
    for name, content in (
        ("restricted.pdf", pdf("Open", user_password="", owner_password="secret")),
        ("padded.pdf", pdf("Open") + bytes(4000)),
    ):
        ingested(client, content, name=name)
        assert passages_of(client, name)[1][0].properties["text"] == "Open"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: data_file("pdf/grayscale-image.pdf").read_bytes(), "holds no text"),
        (lambda: pdf("", " "), "holds no text"),
        (lambda: pdf("Secret", user_password="secret"), "encrypted"),
        (lambda: data_file("pdf/pdflatex-4-pages.pdf").read_bytes()[:12_000], "truncated"),
        (lambda: pdf("One", "Two")[:-30], "truncated"),
        (lambda: b"%PDF-1.7\nnothing\n%%EOF", "damaged"),
        (lambda: b"<html>Sign in</html>", "not a PDF"),
        (lambda: b"", "not a PDF"),
    ],
)
def test_an_unreadable_pdf_fails_once_with_the_cause(client, make, cause):
    job = failed(client, make(), name="bad.pdf")
    assert job.attempts == 1
    assert cause in job.failure_reason
    assert list(client.query({})) == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lable": "X"}, "no option 'lable'"),
        ({"validFrom": "signed"}, "validFrom"),
        ({"properties": {"text": 1}}, "'text'"),
    ],
)
def test_a_bad_option_fails_once(client, options, cause):
    job = failed(client, pdf("Fine"), name="a.pdf", options=options)
    assert job.attempts == 1
    assert cause in job.failure_reason


def test_passages_are_bounded_and_lose_nothing():
    generator = random.Random(3)
    for alphabet in (["word", " ", ". ", "\n"], ["語", "。"], ["\U0001f600", "a"], [" ", " ", "x"]):
        text = "".join(generator.choices(alphabet, k=9_000))
        pieces = list(passages(text))
        assert all(0 < len(piece.encode()) <= PASSAGE_BYTES for piece in pieces)
        assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(piece.endswith(".") for piece in passages("One short sentence. " * 500))
