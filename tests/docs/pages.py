"""The manual's pages, as their blocks, and a `console` block as its commands."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^ *```")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    kind: str
    text: str

    @property
    def file_name(self):
        """The file that a first line such as `# ward.yaml` says that this is."""
        named = re.match(r"# ([\w.-]+\.(?:yaml|yml|py))\b", self.text)
        return named and named[1]


class Command(NamedTuple):
    line: str
    status: int
    shown: list[str]


def blocks(text):
    return [
        Block(kind, re.sub(f"(?m)^{indent}", "", body))
        for indent, kind, body in BLOCK.findall(text)
    ]


def commands(block):
    before, *parts = re.split(r"(?m)^\$ ", re.sub(r" *\\\n *", " ", block.text))
    assert not before, f"a console block starts with `$ `: {before}"
    for part in parts:
        first, *shown = part.splitlines()
        line, _, comment = first.partition(" # ")
        status = re.match(r"exits (\d)(:|$)", comment)
        yield Command(line.strip(), int(status[1]) if status else 0, shown)


def check_output(shown, output):
    """The lines shown are among those printed, in order. Spacing is free, and … is anything."""
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in filter(None, (" ".join(line.split()) for line in shown)):
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("…"))
        if line != "…":
            is_there = any(re.fullmatch(pattern, one) for one in printed)
            assert is_there, f"the page shows\n{line}\nbut the output is\n{output[:3_000]}"
