"""A reader's terminal: bash in a scratch folder, with the manual's addresses and placeholders
replaced by the test's own."""

import os
import re
import shutil
import signal
import subprocess
import urllib.request
from contextlib import suppress
from itertools import count

from tests.daemon.running import until
from tests.docs.forks import STRAYED
from tests.docs.pages import check_output

_PLACEHOLDER = r"(?<![\w$])(?<!\$\{)(\w+_USERNAME|\w+_URL|USERNAME|PASSWORD|TOKEN|ID|CODE)\b(?!=)"
_OTHER_SERVER = r"https://[\w.-]*example\.org(:\d+)?|http://127\.0\.0\.1:9093"
# Whatever a page asks of these programs, they talk to its daemon.
_PREAMBLE = """set -a -o pipefail
trap 'env -0 >"$KEPT"' EXIT
curl() { command curl -sS --fail-with-body --connect-to "::127.0.0.1:$HTTP_PORT" "$@"; }
mosquitto_pub() { command mosquitto_pub "$@" -h 127.0.0.1 -p "$MQTT_PORT"; }
mosquitto_sub() { command mosquitto_sub "$@" -h 127.0.0.1 -p "$MQTT_PORT"; }
"""
PROGRAMS = "cat", "cp", "date", "env", "grep", "head", "ls", "mkdir", "mv", "rm", "tail"
CLIENTS = "curl", "mosquitto_pub", "mosquitto_sub"


class Job:
    def __init__(self, line, folder, environment, output):
        self.line, self._output = line, output
        with output.open("w") as stream:
            self.process = subprocess.Popen(
                [shutil.which("bash"), "-c", _PREAMBLE + line],
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=stream,
                stderr=stream,
                process_group=0,
            )
        with suppress(BrokenPipeError), self.process.stdin as answers:
            answers.write(b"y\n")

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def check(self, *statuses):
        is_clean = "Traceback" not in self.output and STRAYED not in self.output
        status = self.process.poll()
        assert is_clean and status in statuses, f"$ {self.line}\n{self.output}[status {status}]"

    def wait_for(self, condition):
        def has_come():
            self.check(None, 0)
            has_ended = self.process.returncode == 0
            return condition() or has_ended

        until(has_come, 600)

    def stop(self, how=signal.SIGINT):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, how)
        self.process.wait()


class Shell:
    """`programs` is the folder that is its PATH, and `mock_port` stands for every other server."""

    def __init__(self, home, programs, free_port, mock_port):
        self.folder, self._home = home / "work", home
        self.folder.mkdir()
        self.mqtt, self.http = free_port(), free_port()
        self.mock_url = f"http://127.0.0.1:{mock_port}"
        self.environment = {
            **{name: value for name, value in os.environ.items() if name.startswith("NUMBA_")},
            "PATH": str(programs),
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "KEPT": str(home / "environment"),
            "MQTT_PORT": str(self.mqtt),
            "HTTP_PORT": str(self.http),
            "PORTS": f"{self.mqtt} {self.http} {mock_port}",
        }
        self._numbers = count()
        self._jobs, self._newest = [], {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for job in self._jobs:
            job.stop(signal.SIGKILL)

    def localised(self, text):
        text = re.sub(_OTHER_SERVER, self.mock_url, text)
        text = re.sub(r"127\.0\.0\.1:1883\b", f"127.0.0.1:{self.mqtt}", text)
        text = re.sub(r"127\.0\.0\.1:8080\b", f"127.0.0.1:{self.http}", text)
        return re.sub(_PLACEHOLDER, lambda name: self.environment.get(name[1], name[1]), text)

    def run(self, line, status=0, shown=()):
        """Returns when a reader would go on: a daemon, a sensor or a pairing is left running."""
        line = self.localised(line).removesuffix("&")
        for address in re.findall(r"://(?:[^/@\s]*@)?([^/?\s'\"]*)", line):
            host, _, port = address.partition(":")
            assert host == "127.0.0.1" and port in self.environment["PORTS"].split(), line
        if re.search(r"vitalward (run|doctor)\b", line) and "--help" not in line:
            line += f" --http 127.0.0.1:{self.http}"
            line += "" if "--broker" in line else f" --listen 127.0.0.1:{self.mqtt}"
        if "vitalward run " in line:
            self.stop("daemon")
            job = self._start(line, "daemon")
            job.wait_for(lambda: "vitalward is monitoring" in job.output)
        elif re.search(r"vitalward simulate .*--to ", line):
            self.stop("sensor")
            before = self._frames()
            job = self._start(line, "sensor")
            job.wait_for(lambda: self._frames() > before)
        elif "vitalward device pair " in line:
            job = self._start(line, "pairing")
            job.wait_for(lambda: "Open for" in job.output)
        else:
            job = self._start(line)
            job.process.wait()
            job.check(status)
            kept = (self._home / "environment").read_text().split("\0")[:-1]
            self.environment = dict(pair.split("=", 1) for pair in kept) | {"SHLVL": "0"}
        self._note_placeholders(line, job.output)
        check_output([self.localised(one) for one in shown], job.output)
        return job.output

    def stop(self, role):
        if job := self._newest.pop(role, None):
            job.check(None, 0)
            job.stop()

    def check(self):
        for job in self._newest.values():
            job.check(None, 0)

    def _start(self, line, role=None):
        output = self._home / f"output-{next(self._numbers)}"
        kept = {"KEPT": os.devnull} if role else {}
        self._jobs.append(job := Job(line, self.folder, self.environment | kept, output))
        if role:
            self._newest[role] = job
        return job

    def _frames(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.http}/metrics") as answer:
            counts = re.findall(r"(?m)^vitalward_frames_total\S* (\S+)", answer.read().decode())
        return sum(map(float, counts))

    def _note_placeholders(self, line, output):
        found = dict(re.findall(r"(?m)^(username|password|token) +(\S+)$", output))
        if "vitalward device pair " in line and (code := re.search(r"(?m)^[!-~]{16,}$", output)):
            found["code"] = code[0]
        if "password" in found and (label := re.search(r"--label (\w+)", line)):
            found[f"{label[1]}_username"] = found["username"]
            found[f"{label[1]}_url"] = (
                f"mqtt://{found['username']}:{found['password']}@127.0.0.1:{self.mqtt}"
            )
        self.environment |= {name.upper(): value for name, value in found.items()}
