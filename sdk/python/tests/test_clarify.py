import hmac
import json
import subprocess

import pytest

from telha import v1

from support import PATIENCE_SECONDS, eventually, ingested, web_server


@pytest.fixture
def server(start_server):
    """A bot takes every tenant's questions."""
    return start_server()


def raise_question(client, name="deals.csv", ask=("ana", "rui", "eva")):
    options = {"label": "Deal", "validFrom": "signed", "clarify": True, "ask": ask}
    ingested(client, b"id,signed\n1,01/02/2020\n", name=name, options=options)


def answered(client):
    request = v1.ListClarificationsRequest(state=v1.CLARIFICATION_STATE_ANSWERED)
    (question,) = eventually(lambda: client.app.ListClarifications(request).clarifications)
    return question.answered_by, question.chosen_option


def test_a_webhook_is_asked_down_the_ranking(server, client, tmp_path):
    (tmp_path / "secret").write_text("shh\n")
    answers = [(503, {}, b""), (204, {}, b""), (200, {}, b'{"option": 9}'), (200, {}, b' {"option": 1}\n')]
    with (
        web_server(lambda _: answers.pop(0)) as hook,
        server.command(
            "telha-clarify-bot", "--webhook", f"{hook.url}/ask?a=1", "--secret-file", tmp_path / "secret"
        ),
    ):
        raise_question(client)
        assert answered(client) == ("eva", 1)
    posts = [json.loads(request.body) for request in hook.requests]
    assert [post["person"] for post in posts] == ["ana", "ana", "rui", "eva"]
    assert (posts[0]["source"], posts[0]["tenant"], len(posts[0]["options"])) == (
        "deals.csv",
        client.identity.tenant,
        2,
    )
    first = hook.requests[0]
    assert first.path == "/ask?a=1"
    assert first.headers["Telha-Signature"] == "sha256=" + hmac.new(b"shh", first.body, "sha256").hexdigest()


def test_the_terminal_asks_until_it_understands_and_escapes_what_it_shows(server, client):
    with server.command("telha-clarify-bot", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bot:
        bot.stdin.write("\nwhat?\n2\n")
        bot.stdin.close()
        raise_question(client, ask=["ana", "rui\x1b[2J"])
        assert answered(client) == ("rui\x1b[2J", 1)
        # With its input at an end, the bot stops at the next question.
        raise_question(client, "more.csv")
        assert bot.wait(PATIENCE_SECONDS) == 0
        shown = bot.stdout.read()
    assert "for ana:" in shown
    assert "for rui\\x1b[2J:" in shown
    assert "\x1b" not in shown
