"""The real binary, in a home directory of its own, with a few records and one ingested file."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

BINARY = Path(__file__).parents[2] / os.environ.get("TELHA_BINARY", "target/debug/telha")


@dataclass
class Server:
    binary: str
    environment: dict[str, str]
    url: str

    def run(self, *arguments, text=None):
        command = [self.binary, *arguments]
        return subprocess.check_output(command, env=self.environment, input=text, text=True).strip()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    environment = {"HOME": str(home)}
    settings = {
        "TELHA_HTTP_ADDR": "127.0.0.1:0",
        "TELHA_MCP_ALLOW_WRITES": "true",
        "TELHA_GRPC_TOKEN_TTL": "1h",
    }
    with subprocess.Popen(
        [BINARY, "serve"], env=environment | settings, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            server = Server(str(BINARY), environment, process.stdout.readline().split()[-1])
            (home / "people.csv").write_text("name,city\nAna,Porto\nRui,Braga\n")
            server.run(
                "ingest", home / "people.csv", "--name", "people.csv", "--label", "Person", "--key", "name"
            )
            (home / "notes.txt").write_text("The kiln is fired on Tuesdays.\n")
            server.run("ingest", home / "notes.txt")
            yield server
        finally:
            process.terminate()
    assert process.returncode == 0
