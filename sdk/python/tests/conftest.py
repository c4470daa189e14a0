import asyncio
import os
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import telha

pytest.register_assert_rewrite("support")
from support import Driven, Server  # noqa: E402


def _start(stack, **variables):
    # A socket's path must be short, and pytest's own directories are not.
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    return stack.enter_context(Server(home, **variables))


@pytest.fixture(scope="session", autouse=True)
def _no_developer_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("TELHA_", "XDG_")) and not name.startswith("TELHA_TEST_"):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def server():
    """Shared. Each client has a tenant of its own, but workers see every tenant's jobs."""
    with ExitStack() as stack:
        yield _start(stack)


@pytest.fixture
def start_server():
    """Starts a server for this test alone, with settings as variables."""
    with ExitStack() as stack:
        yield lambda **variables: _start(stack, **variables)


@pytest.fixture(scope="session")
def loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, loop):
    """Stands for `telha.Client`, and runs the test again with `telha.AsyncClient` behind it."""
    kind = telha.Client if request.param == "blocking" else Driven(loop, telha.AsyncClient)
    with ExitStack() as stack:

        def connect(*arguments, **options):
            client = kind(*arguments, **options)
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client
