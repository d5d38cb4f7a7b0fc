"""Receivers of notifications on loopback: a webhook of our own, and a real Alertmanager."""

import json
import subprocess
import urllib.request
from typing import Any, NamedTuple

from tests.daemon.loopback import Handler, LoopbackServer
from tests.daemon.running import until


class Request(NamedTuple):
    path: str
    headers: Any
    body: Any
    status: int


class Receiver(LoopbackServer):
    """`answer` gives the status for a request's path and body, and may take its time."""

    def __init__(self, tls=None):
        super().__init__(_Handler, tls)
        self.requests, self.answer = [], lambda path, body: 200

    def taken(self, path="/"):
        return [r.body for r in self.requests if r.path == path and r.status == 200]


class _Handler(Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status = self.server.answer(self.path, body)
        self.server.requests.append(Request(self.path, self.headers, body, status))
        self.reply(status, {"Location": f"{self.server.url}/elsewhere"})

    do_GET = do_POST


class Alertmanager:
    """It notifies `webhook` of each alert, after waiting a second."""

    def __init__(self, folder, port, program, webhook):
        self.url = f"http://127.0.0.1:{port}"
        waits = {"group_wait": "1s", "group_interval": "1s"}
        settings = {
            "route": {"receiver": "hook", "group_by": ["alert_id"], **waits},
            "receivers": [{"name": "hook", "webhook_configs": [{"url": webhook}]}],
        }
        (folder / "alertmanager.yaml").write_text(json.dumps(settings))
        self._command = [
            program("prometheus-alertmanager"),
            f"--config.file={folder}/alertmanager.yaml",
            f"--storage.path={folder}/alertmanager",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
            "--log.level=error",
        ]

    def firing(self):
        """None while it does not answer."""
        try:
            with urllib.request.urlopen(f"{self.url}/api/v2/alerts", timeout=30) as answer:
                return json.load(answer)
        except OSError:
            return None

    def __enter__(self):
        self._process = subprocess.Popen(self._command)
        until(lambda: self.firing() is not None)
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
