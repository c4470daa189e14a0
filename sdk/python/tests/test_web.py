import json
import re
import time
from collections import Counter

import pytest

from telha import v1
from workers_common import connector

from support import PATIENCE_SECONDS, data_file, failed, ingested, passages_of, web_server

ARTICLE = """<!doctype html>
<html><head>{meta}<title>Café &amp; pão</title><script>var secret = 1</script></head>
<body><nav><a href="/">Home</a> <a href="/about">About</a></nav><article>
<p>O café da manhã é a refeição mais importante do dia, dizem todos os que o vendem, e repetem-no sempre
que podem a quem passa pela rua, faça chuva ou faça sol, de janeiro a dezembro.</p>
<p style="DISPLAY: none">Unseen words that no reader of the page would ever find.</p>
<p>Segundo parágrafo, com <b>pão</b> quente e manteiga, servido à janela para quem não tem tempo de se
sentar à mesa antes de apanhar o primeiro comboio da manhã.</p>
</article><footer>Copyright</footer></body></html>"""


@pytest.fixture(scope="module", autouse=True)
def _worker(server):
    with server.command("telha-web-worker", "--allow", "127.0.0.1", "--timeout", 2, "--max-bytes", 500_000):
        yield


def assert_is_the_article(client, name):
    document, passages = passages_of(client, name)
    assert document.properties["title"] == "Café & pão"
    texts = [passage.properties["text"] for passage in passages]
    assert [text[:25] for text in texts] == ["O café da manhã é a refei", "Segundo parágrafo, com pã"]
    assert passages[1].provenance[0].locator == {"paragraph": 2}
    return document


@pytest.mark.parametrize("name", ["basic-tags-cleaning", "hidden-nodes", "remove-script-tags", "wikipedia"])
def test_real_pages_give_their_main_text(client, name):
    folder = data_file(f"html/{name}")
    ingested(client, folder / "source.html", name=name)
    document, passages = passages_of(client, name)
    expected_title = json.loads((folder / "expected-metadata.json").read_text())["title"]
    assert document.properties.get("title", "") == expected_title
    expected = Counter(re.findall(r"\w+", (folder / "expected.txt").read_text()))
    found = Counter(re.findall(r"\w+", " ".join(passage.properties["text"] for passage in passages)))
    shared = (expected & found).total()
    assert shared / expected.total() > 0.9
    assert shared / found.total() > 0.85


@pytest.mark.parametrize(
    ("meta", "encoding"), [("", "utf-8"), ("", "utf-16"), ('<meta charset="iso-8859-1">', "latin-1")]
)
def test_a_saved_page_in_the_encoding_that_it_declares(client, meta, encoding):
    ingested(client, ARTICLE.format(meta=meta).encode(encoding), name="page.html")
    assert_is_the_article(client, "page.html")


def test_a_url_is_followed_and_tried_again(client):
    answers = [
        (503, {}, b""),
        (301, {"Location": "/moved"}, b""),
        (200, {"Content-Type": "text/html; charset=windows-1252"}, ARTICLE.format(meta="").encode("cp1252")),
    ]
    with web_server(lambda _: answers.pop(0)) as site:
        job = ingested(client, b"", name="live", format="web", options={"url": site.url})
    assert job.attempts == 1
    assert assert_is_the_article(client, "live").properties["url"] == f"{site.url}/moved"


def test_a_page_that_trickles_is_given_up_on(client):
    def trickle():
        while True:
            yield b" "
            time.sleep(0.05)

    answers = [trickle(), ARTICLE.format(meta="").encode()]
    with web_server(lambda _: (200, {}, answers.pop(0))) as site:
        assert ingested(client, b"", name="slow", format="web", options={"url": site.url}).attempts == 1


def test_a_private_address_fails_once_and_is_never_contacted(client):
    with web_server(lambda _: (200, {}, b"<p>Inside</p>"), "127.0.0.2") as inside:
        job = failed(client, b"", name="inside", format="web", options={"url": inside.url})
    assert (job.attempts, inside.requests) == (1, [])
    assert "not a public address" in job.failure_reason


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no text"),
        (b"<html><body><script>draw()</script></body></html>", "no text"),
        (b" " * 500_001, "limit"),
    ],
    ids=["empty", "scripted", "large"],
)
def test_a_page_with_nothing_to_read_fails_once(client, content, cause):
    job = failed(client, content, name="bad.html")
    assert job.attempts == 1
    assert cause in job.failure_reason


def test_one_name_is_another_document_for_each_connector(client):
    for name in ("one", "two"):
        pushed = []

        @connector(name)
        def push(job, name=name, pushed=pushed):
            pushed.append(
                job.push("page.html", "web", ARTICLE.format(meta="").replace("Café", name).encode())
            )

        with push.start(client):
            sync = client.app.RunConnector(v1.RunConnectorRequest(name=name))
            client.wait(sync.job_id, timeout=PATIENCE_SECONDS)
        client.wait(pushed[0].job_id, timeout=PATIENCE_SECONDS)
    documents = client.query({"ids": ["Document:one/page.html", "Document:two/page.html"]})
    assert sorted(document.properties["title"] for document in documents) == ["one & pão", "two & pão"]
