"""Ports for servers that are killed and come back, which no one else may take meanwhile."""

import socket
from contextlib import contextmanager, suppress

# Below those that the system hands out by itself.
_BLOCKS = range(20_000, 30_000, 50)


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def steady_ports():
    """Gives a function like `free_port`. Whoever listens on a block's first port has the block."""
    for first in _BLOCKS:
        try:
            claim = socket.create_server(("127.0.0.1", first))
        except OSError:
            continue
        with claim:
            yield filter(_is_free, range(first + 1, first + _BLOCKS.step)).__next__
        return
