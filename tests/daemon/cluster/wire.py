"""One worker's way to NATS, which a test can cut."""

import itertools
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def wire_to(ports):
    """Gives a relay to each of the ports in turn. It drops every connection while it `is_cut`."""
    turns = itertools.cycle(ports)

    def carry(near, _address, relay):
        with suppress(OSError), socket.create_connection(("127.0.0.1", next(turns))) as far:
            while not relay.is_cut:
                for end in select.select([near, far], [], [], 0.1)[0]:
                    if not (data := end.recv(65_536)):
                        return
                    (far if end is near else near).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), carry) as relay:
        relay.is_cut = False
        threading.Thread(target=relay.serve_forever).start()
        try:
            yield relay
        finally:
            relay.is_cut = True
            relay.shutdown()
