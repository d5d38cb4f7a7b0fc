"""The manual's links lead somewhere, and the commands that it names exist."""

import re

from typer.main import get_command

from tests.docs.pages import BLOCK, PAGES, blocks, each_page
from vitalward.cli import app

COMMANDS = get_command(app)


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
    code = [block.text for block in blocks(text)] + re.findall(r"`([^`]+)`", BLOCK.sub("", text))
    for line in re.findall(r"(?m)^(?:\$ )?vitalward ((?:[a-z]|--)[^#|>\n]*)", "\n".join(code)):
        command, words = COMMANDS, line.split()
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {"--help", *(name for p in command.params for name in (*p.opts, *p.secondary_opts))}
        assert set(re.findall(r"(?<![\w-])--[\w-]+", line)) <= known, line
