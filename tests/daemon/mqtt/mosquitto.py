"""A real Mosquitto on a loopback port, started from the configuration that we ship.

with Mosquitto(tmp_path, free_port(), program, patients=["ada"]) as mosquitto:
    mosquitto.url("vitalward"), mosquitto.url("ada"), mosquitto.url("nurse@ward")
"""

import getpass
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

DEPLOY = Path(__file__).parents[3] / "deploy"
PASSWORD = "open-sesame"


class Mosquitto:
    """`program` finds a system program. `certificate` is a trustme one, for TLS."""

    def __init__(self, folder, port, program, *, patients=("ada",), certificate=None, extra=""):
        self.port = port
        self._scheme = "mqtts" if certificate else "mqtt"
        folder = Path(folder)
        passwords = folder / "vitalward.passwords"
        users = ["vitalward", "nurse@ward", *patients]
        passwords.write_text("".join(f"{user}:{PASSWORD}\n" for user in users))
        subprocess.run([program("mosquitto_passwd"), "-U", passwords], check=True)
        (folder / "vitalward.acl").write_text((DEPLOY / "vitalward.acl").read_text())
        listener = f"listener {port} 127.0.0.1"
        if certificate:
            certificate.cert_chain_pems[0].write_to_path(folder / "server.pem")
            certificate.private_key_pem.write_to_path(folder / "server.key")
            listener += f"\ncertfile {folder}/server.pem\nkeyfile {folder}/server.key"
        shipped = (DEPLOY / "mosquitto.conf").read_text()
        assert "\nlistener 1883 127.0.0.1\n" in shipped
        settings = shipped.replace("listener 1883 127.0.0.1", listener)
        for place in ("/etc/mosquitto/", "/var/lib/mosquitto/"):
            settings = settings.replace(place, f"{folder}/")
        (folder / "mosquitto.conf").write_text(f"{settings}\nuser {getpass.getuser()}\n{extra}\n")
        self._command = [program("mosquitto"), "-c", folder / "mosquitto.conf"]
        self._log = folder / "mosquitto.log"

    def url(self, user="vitalward", password=PASSWORD):
        return f"{self._scheme}://{quote(user)}:{password}@127.0.0.1:{self.port}"

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        while True:
            assert self.process.poll() is None, self._log.read_text()
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return self
            except ConnectionRefusedError:
                time.sleep(0.01)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait()

    __enter__ = start

    def __exit__(self, *exception):
        self.stop(signal.SIGKILL)
