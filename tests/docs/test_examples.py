"""Each page's commands and examples run, in order, and print what the page shows."""

import http.server
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from functools import cache

import pytest
import yaml

from tests.docs import forks, stock
from tests.docs.exceptions import NOT_RUN, SHORTENED
from tests.docs.pages import PAGES, ROOT, blocks, commands, each_page
from tests.docs.shell import CLIENTS, PROGRAMS, Shell
from vitalward.monitors.rule_files import load_rules
from vitalward.settings import Settings, load_settings

pytestmark = pytest.mark.timeout(900)  # the first page may wait for every kernel to compile

_USES_A_STORE = (
    r"bed-1|127\.0\.0\.1|vitalward-data"
    r"|vitalward (alert|audit|backup|codec|compact|device|doctor|erase|key|patient|user)\b"
)


class _Agreeable(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"[]")

    do_GET = do_PUT = do_POST


@pytest.fixture(scope="module")
def new_shell(tmp_path_factory, program, free_port):
    programs = tmp_path_factory.mktemp("bin")
    address = str(programs / "forks")
    for name in PROGRAMS + CLIENTS:
        (programs / name).symlink_to(program(name))
    for name in "vitalward", "python":
        (programs / name).write_text(forks.CLIENT.format(python=sys.executable, address=address))
        (programs / name).chmod(0o755)
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TZ": "UTC"}
    command = [sys.executable, "-u", "-m", forks.__name__, address]
    with (
        subprocess.Popen(command, cwd=ROOT, env=alone, stdout=subprocess.PIPE) as server,
        http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), _Agreeable) as mock,
    ):
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        try:
            assert server.stdout.readline() == b"ready\n"
            yield lambda: Shell(
                tmp_path_factory.mktemp("page"), programs, free_port, mock.server_port
            )
        finally:
            server.terminate()
            mock.shutdown()


@pytest.fixture(scope="module")
def follow(new_shell, request):
    """Does what the text of a page says."""

    @cache
    def ward():
        with new_shell() as shell:
            return shell.folder / stock.STORE, stock.make_ward(shell)

    def follow(text):
        steps = [block for block in blocks(text) if block.kind in ("console", "python", "yaml")]
        code = "\n".join(line for block in steps for line in _code(block))
        with new_shell() as shell:
            stock.stock_files(shell, code, lambda: request.getfixturevalue("data"))
            if first_use := re.search(_USES_A_STORE, code):
                store, placeholders = ward()
                shutil.copytree(store, shell.folder / stock.STORE)
                shell.environment |= placeholders
                if "vitalward run" not in code[: first_use.start()]:
                    shell.run("vitalward run")
            for block in steps:
                _take(shell, block, code)
            shell.check()

    return follow


def _to_run(block):
    return [one for one in commands(block) if not any(re.search(p, one.line) for p in NOT_RUN)]


def _code(block):
    if block.kind == "console":
        return [command.line for command in _to_run(block)]
    return [block.text] if block.kind == "python" else []


def _take(shell, block, code):
    if block.kind == "console":
        for line, status, shown in _to_run(block):
            options = [more for pattern, more in SHORTENED.items() if re.search(pattern, line)]
            shell.run(" ".join([line, *options]), status, () if options else shown)
        return
    path = shell.folder / (block.file_name or f"example.{block.kind}")
    path.write_text(shell.localised(block.text))
    if block.kind == "python":
        shell.run(f"python {path.name}", 0, re.findall(r"(?m)^ *print\(.*\)  # (.*)", block.text))
        return
    keys = yaml.safe_load(block.text)
    if block.text.startswith(" ") or path.suffix == ".yml":  # a fragment, or another program's
        return
    if "tests" in keys:
        shell.run(f"vitalward rules test {path.name}")
    elif keys.keys() <= set(Settings.__struct_fields__) and "alert:" not in block.text:
        stock.stock_secrets(shell, block.text)
        load_settings(path)
    elif not (block.file_name and block.file_name in code):
        load_rules([path])


@each_page
def test_a_page_can_be_followed(page, follow):
    follow(page.read_text())


@each_page
def test_commands_stand_where_they_are_run(page):
    for kind, text in blocks(page.read_text()):
        assert kind not in ("sh", "bash", "shell", "py", "yml"), text
        assert kind or not re.match(r"\$ |vitalward |pip ", text), text


def test_every_exception_is_needed():
    consoles = [b for page in PAGES for b in blocks(page.read_text()) if b.kind == "console"]
    lines = [command.line for block in consoles for command in commands(block)]
    assert [p for p in NOT_RUN | SHORTENED if not any(re.search(p, one) for one in lines)] == []


@pytest.mark.parametrize(
    ("kind", "text", "complaint"),
    [
        ("console", "$ vitalward replay missing.csv", "status 2"),
        ("console", "$ vitalward --help  # exits 1", "status 0"),
        ("console", "$ vitalward --help\nUsage: something else", "the page shows"),
        ("python", "print(1 + 1)  # 3", "the page shows"),
        ("python", "undefined", "NameError"),
        ("yaml", "max_patients: none", "max_patients"),
        ("yaml", "rules: [{alert: A, require: sugar > 1}]", "sugar"),
    ],
)
def test_a_wrong_page_is_caught(follow, kind, text, complaint):
    with pytest.raises(Exception, match=complaint):
        follow(f"```{kind}\n{text}\n```")


def test_an_example_reaches_no_port_but_its_own(new_shell):
    with socket.create_server(("127.0.0.1", 0)) as other, new_shell() as shell:
        script = f"import socket; socket.create_connection({other.getsockname()})"
        (shell.folder / "stray.py").write_text(script)
        with pytest.raises(AssertionError, match=forks.STRAYED):
            shell.run("python stray.py")
