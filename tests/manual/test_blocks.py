"""Each page's code blocks, run from top to bottom in one shell, in an empty home."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from manual import BINARY, HERE, PAGES, PROGRAMS, ROOT

TYPESCRIPT = ROOT / "sdk/typescript"
SEPARATOR = "--- next block ---"
# A test must reach no other machine, and nothing of this one's outside its home.
OUTSIDE = re.compile(r"://(?!127\.0\.0\.1)\w|0\.0\.0\.0|127\.0\.0\.1:[1-9]|(?<![\w.])/(etc|var|usr)/|sudo ")
# Only keeps a broken test from hanging.
PATIENCE_SECONDS = 900 if os.environ.get("TELHA_TEST_LONG") else 90


def to_run(page):
    return [block for block in page.blocks if not block.not_run]


def file_name(page, number, extension):
    return f"{re.sub(r'[^a-zA-Z]', '_', page.path)}_{number}.{extension}"


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Every block as a file."""
    directory = tmp_path_factory.mktemp("blocks")
    for page in PAGES:
        for number, block in enumerate(to_run(page)):
            extension = {"ts": "mts", "python": "py"}.get(block.language, block.language)
            text = f"{block.before}\n{block.code}\n{block.after}\n"
            (directory / file_name(page, number, extension)).write_text(text)
    return directory


@pytest.fixture(scope="session")
def _compiled(files):
    """One run of the compiler checks every page's TypeScript."""
    (files / "node_modules/@telha").mkdir(parents=True)
    (files / "node_modules/@telha/sdk").symlink_to(TYPESCRIPT)
    (files / "node_modules/@types").symlink_to(TYPESCRIPT / "node_modules/@types")
    flags = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "--types", "node"]
    compiler = TYPESCRIPT / "node_modules/.bin/tsc"
    subprocess.run([compiler, *flags, *files.glob("*.mts")], cwd=files, check=True)


def script_of(page, files):
    lines = [page.setup]
    for number, block in enumerate(to_run(page)):
        path = files / file_name(page, number, "")
        run = {"sh": f". '{path}sh'", "python": f"python '{path}py'", "ts": f"node '{path}mjs'"}
        lines += [
            f"echo '{SEPARATOR}'",
            run.get(block.language, f"block='{path}{block.language}'"),
            block.then,
        ]
    return "\n".join(lines)


def run(script):
    # A socket's path must be short, and pytest's own directories are not.
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as output:
        passed_on = ("TELHA_TEST_", "PIP_", "HF_", "SSL_", "REQUESTS_")
        environment = {name: value for name, value in os.environ.items() if name.startswith(passed_on)} | {
            "PATH": f"{HERE / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": home,
            "DEVELOPER_HOME": str(Path.home()),
            "LANG": "C.UTF-8",
            "CHECKOUT": str(ROOT),
            "REAL_TELHA": str(BINARY),
            "PYTHONPATH": f"{HERE}:{ROOT / 'sdk/python/tests'}",
        }
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        shell = subprocess.Popen(
            ["sh", "-euc", script], cwd=home, env=environment, process_group=0, **streams
        )
        with suppress(subprocess.TimeoutExpired):
            shell.wait(PATIENCE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        return shell.wait(), output.read()


@pytest.mark.parametrize("page", [*filter(to_run, PAGES)], ids=lambda page: page.path)
def test_a_page_runs_and_prints_what_it_shows(page, files, request):
    if page.needs and not os.environ.get(page.needs):
        pytest.skip(f"needs {page.needs}")
    for block in to_run(page):
        assert not OUTSIDE.search(block.code), "pages.toml must swap this for something of the test's own"
        if block.language == "ts":
            request.getfixturevalue("_compiled")
    status, output = run(script_of(page, files))
    assert status == 0, output
    for block, printed in zip(to_run(page), output.split(SEPARATOR)[1:], strict=True):
        rest = printed
        for line in block.prints:
            _, found, rest = rest.partition(line)
            assert found, f"{line!r} is missing or out of order in:\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.path)
def test_every_block_is_run_or_has_its_reason(page):
    assert not re.search("```|~~~", page.prose), "a fence that these tests cannot read"
    for block in to_run(page):
        assert block.language in PROGRAMS or "$block" in block.then, f"nothing runs:\n{block.code}"
