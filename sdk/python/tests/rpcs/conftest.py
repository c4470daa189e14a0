"""Every test here runs on both transports, with both clients.

To cover a new RPC, mark a test in this directory with `@pytest.mark.rpcs("ItsName")` and call it
through `client`. test_coverage.py fails for an RPC that no test names, and a test fails if it names one
that never answered it.
"""

from dataclasses import replace

import pytest

from telha._policy import METHODS


@pytest.fixture(params=["unix", "tcp"])
def client(request, server, connect, monkeypatch):
    answered = set()

    def noting(method):
        def decode(response):
            answered.add(method.path.rpartition("/")[2])
            return method.decode(response)

        return replace(method, decode=decode)

    for path, method in METHODS.items():
        monkeypatch.setitem(METHODS, path, noting(method))
    client = server.client(request.param, connect)
    monkeypatch.undo()
    yield client
    named = {name for mark in request.node.iter_markers("rpcs") for name in mark.args}
    assert named <= answered, f"never answered: {named - answered}"
