"""The manual's pages and their code blocks, joined with what `pages.toml` says of them."""

import os
import re
import subprocess
import textwrap
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BINARY = ROOT / os.environ.get("TELHA_BINARY", "target/debug/telha")
FENCE = re.compile(r"^( *)(```|~~~)(\w*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
PROGRAMS = ("sh", "python", "ts")


@dataclass
class Block:
    """The fields after `code` are keys of `pages.toml`, which explains them."""

    language: str
    code: str
    before: str = ""
    after: str = ""
    then: str = ""
    prints: list[str] = field(default_factory=list)
    not_run: str = ""


@dataclass
class Page:
    path: str
    prose: str
    blocks: list[Block]
    setup: str = "telha serve"
    needs: str = ""


def read(path, swaps=(), block=(), **settings):
    text = (ROOT / path).read_text()
    blocks = []
    for _, _, language, code in FENCE.findall(text):
        if language == "text":
            blocks[-1].prints += textwrap.dedent(code).splitlines()
        else:
            blocks.append(Block(language, textwrap.dedent(code)))
    for notes in map(dict, block):
        mark = notes.pop("has")
        found = [block for block in blocks if mark in block.code]
        assert len(found) == 1, f"{len(found)} blocks of {path} have {mark!r}"
        notes["prints"] = found[0].prints + notes.get("prints", [])
        blocks[blocks.index(found[0])] = Block(found[0].language, found[0].code, **notes)
    for old, new in swaps:
        assert any(old in block.code for block in blocks), f"no block of {path} has {old!r}"
        for each in blocks:
            each.code = each.code.replace(old, new)
    return Page(path, FENCE.sub("", text), blocks, **settings)


def _read_all():
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md"]
    paths = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    notes = tomllib.loads((HERE / "pages.toml").read_text())
    return [read(path, **notes.get(path, {})) for path in sorted({*paths, *notes})]


PAGES = _read_all()
