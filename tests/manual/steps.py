"""What `pages.toml` does with blocks of JSON, and the files and servers that pages take for granted."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import telha
from telha import v1

from support import eventually, pdf, source_text, web_server


def load(path):
    return json.loads(Path(path).read_text())


def is_like(shown, actual):
    """The same JSON, where `…` in the manual stands for any text."""
    if isinstance(shown, dict):
        return shown.keys() == actual.keys() and all(is_like(shown[key], actual[key]) for key in shown)
    if isinstance(shown, list):
        return len(shown) == len(actual) and all(map(is_like, shown, actual))
    if isinstance(shown, str):
        return re.fullmatch(".*".join(map(re.escape, shown.split("…"))), actual) is not None
    return shown == actual


def shows(block):
    """The block is what standard input holds."""
    actual = json.load(sys.stdin)
    assert is_like(load(block), actual), actual


def write_pdf(path, *pages):
    Path(path).write_bytes(pdf(*pages))


def embeddings():
    """An endpoint whose vectors only tell whether a text speaks of a tenant or a lease."""

    def respond(request):
        texts = json.loads(request.body)["input"]
        vectors = [[1, 0] if re.search("tenant|lease", text) else [0, 1] for text in texts]
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return 200, {}, json.dumps({"data": data}).encode()

    with web_server(respond) as endpoint:
        print(endpoint.url, flush=True)
        time.sleep(3600)


def mcp_host(block):
    """Starts the server that the block configures, as an agent's host would, and calls a tool."""
    (server,) = load(block)["mcpServers"].values()
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "host", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "describe_labels", "arguments": {}}},
    ]
    command = [server["command"], *server["args"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            if "id" in message:
                print(process.stdout.readline())


def webhook(block):
    """The clarify bot posts the block, for a file like the one that it tells of."""
    rows = "".join(f"{number},01/02/2020\n" for number in range(120))
    options = {"key": ["id"], "validFrom": "signed", "clarify": True, "ask": ["ana"]}
    with telha.Client(tenant="acme") as client, web_server(lambda _: (204, {}, b"")) as hook:
        client.ingest(f"id,signed\n{rows}".encode(), name="deals.csv", options=options)
        subprocess.Popen(["telha-clarify-bot", "--webhook", hook.url])
        posted = json.loads(eventually(lambda: hook.requests)[0].body)
    assert is_like(load(block), posted), posted


def _answer(worker, result):
    polling = worker.worker.PollJobs(v1.PollJobsRequest(worker_id=worker.identity.worker_id))
    job = next(polling)
    polling.cancel()
    request = v1.IngestionResult(job_id=job.job_id, success=True, result_json=telha.to_json(result))
    assert worker.worker.SubmitIngestionResult(request).accepted


def submission(block):
    with telha.Client() as client:
        client.ingest(b"...", name="memo", format="memo")
        _answer(client.with_options(audience="worker"), load(block))
        print(source_text(client, client.records.get("Person/rui")))


def ambiguity(block):
    guess = {"id": "Person/eva", "labels": ["Person"], "validTime": {"start": "2020-04-03"}}
    with telha.Client() as client:
        client.ingest(b"...", name="hires", format="memo", options={"clarify": True})
        _answer(client.with_options(audience="worker"), {"nodes": [guess], **load(block)})


def sync_result(block):
    with telha.Client() as client:
        client.app.RunConnector(v1.RunConnectorRequest(name="drive"))
        _answer(client.with_options(audience="connector", worker_id="drive"), load(block))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
