"""What the pages name outside their code blocks exists: files, headings, commands and flags."""

import re
import shlex
import subprocess
from functools import cache

import pytest
from manual import BINARY, PAGES, ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.path)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@cache
def help_of(*command):
    """A command's own commands, and its flags."""
    text = subprocess.check_output([BINARY, *command, "--help"], text=True)
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  (\S+)", listing, re.MULTILINE), re.findall(r"--[a-z-]+", text)


@each_page
def test_links_lead_somewhere(page):
    here = ROOT / page.path
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.prose):
        name, _, anchor = link.partition("#")
        target = here.parent / name if name else here
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_paths_of_the_checkout_exist(page):
    for path in re.findall(
        r"`((?:src|tests|sdk|benches|contracts|docs|examples|deploy)/[\w./*-]*)", page.prose
    ):
        assert any(ROOT.glob(path)), path


@each_page
def test_commands_and_their_flags_exist(page):
    for span in re.findall(r"`telha ([^`]+)`", page.prose):
        command = []
        for word in shlex.split(span.partition(" | ")[0]):
            commands, flags = help_of(*command)
            if word in commands:
                command.append(word)
            elif word.startswith("--"):
                assert word in flags, span
            else:
                assert not (commands and word.islower() and span.startswith(" ".join([*command, word]))), span
