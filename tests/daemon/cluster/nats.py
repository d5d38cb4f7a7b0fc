"""Three real NATS nodes on loopback, run from the shipped configuration."""

import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import trustme

from tests.daemon.running import until

SHIPPED = Path(__file__).parents[3] / "deploy/cluster"
PASSWORD = "secret-of-the-test"


class Nats:
    """Use it in a `with`. Each of `patients` has a login of that name, like the shipped one."""

    def __init__(self, program, folder, free_port, patients=()):
        self._program, self.folder = program, Path(folder)
        self.folder.mkdir()
        self.ports, self._routes, self._local, self._http = (
            [free_port() for _ in range(3)] for _ in range(4)
        )
        self.processes, self.logs = [None] * 3, [self.folder / f"log-{node}" for node in range(3)]

        # Debian's release does not know this setting.
        settings, removed = re.subn(
            r"\n *sync_interval:.*", "", (SHIPPED / "nats.conf").read_text()
        )
        assert removed == 1
        (self.folder / "nats.conf").write_text(settings)
        users = (SHIPPED / "users.conf").read_text()
        device = re.search(r"(?s)  \{\n    user: bed-1.*?\n  \}\n", users)[0]
        more = "".join(device.replace("bed-1", patient) for patient in patients)
        (self.folder / "users.conf").write_text(users.replace(device, device + more))

        authority, self.ca_file = trustme.CA(), self.folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(self.folder / "node.pem")
        issued.private_key_pem.write_to_path(self.folder / "node.key")

    def __enter__(self):
        try:
            for node in range(3):
                self.start(node)
            until(self.is_healthy, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for node in range(3):
            self.kill(node)

    def start(self, node):
        environment = {
            "NODE_NAME": f"node-{node}",
            "STORE_DIR": f"store-{node}",
            "LOCAL_ADDRESS": f"127.0.0.1:{self._local[node]}",
            "ROUTE_ADDRESS": f"127.0.0.1:{self._routes[node]}",
            "HEALTH_ADDRESS": f"127.0.0.1:{self._http[node]}",
            "MQTT_ADDRESS": f"127.0.0.1:{self.ports[node]}",
            **{f"{who}_PASSWORD": PASSWORD for who in ("ROUTE", "WORKER", "BED_1", "PAGER")},
            **{
                f"ROUTE_{number}": f"nats://route:{PASSWORD}@127.0.0.1:{port}"
                for number, port in enumerate(self._routes, 1)
            },
        }
        with (log := self.logs[node]).open("a") as stream:
            self.processes[node] = process = subprocess.Popen(
                [self._program, "-c", "nats.conf"],
                cwd=self.folder,
                env=os.environ | environment,
                stderr=stream,
            )

        def listens():
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.ports[node])) == 0

        until(listens, 120)

    def is_healthy(self):
        """Whether every node has caught up, so that one may be lost.

        A node that comes back may for ever lag on its old consumer of retained messages, which
        nothing here uses. It names one laggard at a time, so it is asked several times.
        """
        for port in self._http * 5:
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz", timeout=30).close()
            except urllib.error.HTTPError as answer:
                if b"$MQTT_rmsgs_" not in answer.read():
                    return False
            except OSError:
                return False
        return True

    def kill(self, node):
        if process := self.processes[node]:
            process.send_signal(signal.SIGKILL)
            process.wait(60)

    def url(self, user, node=0):
        return f"mqtts://{user}:{PASSWORD}@127.0.0.1:{self.ports[node]}"
