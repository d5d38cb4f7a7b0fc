"""The manual's links lead somewhere, its commands exist, and its examples run."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from vitalward.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
COMMANDS = get_command(app)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), (name, anchor)


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == []


@each_page
def test_commands_and_their_options_exist(page):
    text = page.read_text().replace("\\\n", " ")
    code = [block for _, block in BLOCK.findall(text)] + re.findall(
        r"`([^`]+)`", BLOCK.sub("", text)
    )
    for line in re.findall(r"(?m)^(?:\$ )?vitalward ((?:[a-z]|--)[^#|>\n]*)", "\n".join(code)):
        command, words = COMMANDS, line.split()
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {"--help", *(name for p in command.params for name in (*p.opts, *p.secondary_opts))}
        assert set(re.findall(r"(?<![\w-])--[\w-]+", line)) <= known, line


def run_examples(name):
    examples = [code for kind, code in BLOCK.findall((ROOT / name).read_text()) if kind == "python"]
    assert examples
    for code in examples:
        exec(compile(code, name, "exec"), {})
    return re.findall(r"(?m)^print\(.*\)  # (\[.*)", "".join(examples))


@pytest.mark.parametrize(
    "name", ["../README", "compression", "formulas", "sealed-frames", "signals", "simulator"]
)
def test_an_example_runs_and_prints_what_it_says(name, capsys):
    promised = run_examples(f"docs/{name}.md")
    assert not promised or capsys.readouterr().out.splitlines() == promised


def test_the_pairing_example_holds_on_its_recording(data, monkeypatch):
    monkeypatch.chdir(data / "bidmc")
    run_examples("docs/pairing.md")
