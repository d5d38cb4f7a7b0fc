"""Ports below those that the system hands out, so none is taken while its server restarts."""

import os
import socket
from contextlib import suppress
from itertools import cycle, islice

_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 8
_OWN = range(12_000 + _WORKER * 2_500, 12_000 + (_WORKER + 1) * 2_500)
_ports = islice(cycle(_OWN), os.getpid() * 97 % len(_OWN), None)


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_ports))):
            return port
