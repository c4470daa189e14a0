"""The built wheel, installed outside the checkout, runs the examples."""

import shutil
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest

import telha

from support import PATIENCE_SECONDS, ROOT, ingested, source_text


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """A new environment with the wheel, the dependencies that it declares, and no extras."""
    home = tmp_path_factory.mktemp("outside")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", home]
    subprocess.run(build, cwd=ROOT / "sdk/python", check=True, capture_output=True)
    venv.create(home / "venv")
    # Links to the pinned packages spare a download. pip still checks them against the wheel's needs.
    (packages,) = home.glob("venv/lib/*/site-packages")
    for name in ("grpcio", "msgpack", "protobuf", "typing_extensions"):
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"__pycache__"}:
            (packages / top).symlink_to(distribution.locate_file(top))
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        home / "venv/bin/python",
        "install",
        "--no-index",
        "--no-compile",
    ]
    subprocess.run([*install, *home.glob("*.whl")], check=True, capture_output=True)
    assert all((packages / name / "py.typed").exists() for name in ("telha", "workers_common"))
    shutil.copytree(ROOT / "examples/python", home / "examples")
    return home


def run(server, outside, program, *arguments, **variables):
    command = [outside / "venv/bin" / program, *arguments]
    environment = server.environment | variables
    return subprocess.run(
        command, cwd=outside, env=environment, text=True, capture_output=True, timeout=PATIENCE_SECONDS
    )


def test_the_clients(server, outside):
    where = run(server, outside, "python", "-c", "import telha; print(telha.__file__)")
    assert Path(where.stdout).is_relative_to(outside)
    for _ in range(2):
        result = run(server, outside, "python", "examples/client.py")
        assert (result.stderr, result.stdout.splitlines()) == (
            "",
            [
                "now: {'name': 'Ana', 'salary': 6500} at ['Acme']",
                "in 2021: {'name': 'Ana', 'salary': 6000}",
                "what we learnt: [{'path': 'salary', 'before': 6000, 'after': 6500}]",
            ],
        )
    result = run(server, outside, "python", "examples/async_client.py")
    assert (result.stderr, result.stdout) == ("", "Braga\nPorto\n")


def test_the_worker(server, client, outside):
    log = "2024-03-01T09:30:00Z joão signed in\n\nnonsense\n2024-03-01T09:45:00Z joão signed out\n"
    with server.command(outside / "venv/bin/python", outside / "examples/log_worker.py"):
        job = ingested(client, log.encode(), name="app.log", format="log")
    assert telha.from_json(job.stats_json)["setAside"] == 1
    (event,) = client.query({"where": {"action": "signed out"}, "expand": [{"type": "FOLLOWS"}]})
    assert source_text(client, event.related[0].records[0]) == "2024-03-01T09:30:00Z joão signed in\n"


def test_a_command_says_what_it_lacks(server, outside):
    for extra in ("pdf", "web"):
        result = run(server, outside, f"telha-{extra}-worker")
        assert (result.returncode, f"telha[{extra}]" in result.stderr) == (1, True)
    result = run(server, outside, "telha-clarify-bot", TELHA_GRPC_TOKEN_KEY="0" * 64)
    assert (result.returncode, "token_invalid" in result.stderr) == (3, True)
