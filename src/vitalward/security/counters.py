"""Which counters a key has used: the record that tells a new frame from a repeat."""

from bisect import bisect_right

COUNTER_BYTES = 12
# A run of consecutive counters costs one range, so only restarts and lost frames add to them.
MAX_RANGES = 128
# More than a sender keeps in flight, so every frame that MQTT sends again is recognised.
RECENT_FRAMES = 256
MARK_BYTES = 4

_RECENT_BYTES = RECENT_FRAMES * MARK_BYTES
_EDGE_BYTES = COUNTER_BYTES + 1  # a range may end just after the last counter
_VERSION = b"\x01"


class ReplayRecord:
    """The counters seen, as ranges, and a mark of the content of the latest frames.

    It never holds a counter that was not added, so it cannot lose a frame. When it is full it
    forgets instead, and a forgotten frame is at worst delivered twice.
    """

    __slots__ = ("_edges", "_marks")

    def __init__(self, saved: bytes = b"") -> None:
        """From `save`. Bytes that it cannot have written give an empty record."""
        stop = 2 + 2 * _EDGE_BYTES * int.from_bytes(saved[1:2])
        edges = [int.from_bytes(saved[at : at + _EDGE_BYTES]) for at in range(2, stop, _EDGE_BYTES)]
        is_sound = saved[:1] == _VERSION and len(saved) >= stop and edges == sorted(set(edges))
        # Each range's first counter, then the one after its last, in increasing order.
        self._edges = edges if is_sound else []
        self._marks = bytearray(saved[stop:] if is_sound else b"")

    def __bool__(self) -> bool:
        return bool(self._edges)

    def save(self) -> bytes:
        edges = b"".join(edge.to_bytes(_EDGE_BYTES) for edge in self._edges)
        return _VERSION + bytes([len(self._edges) // 2]) + edges + self._marks[-_RECENT_BYTES:]

    def add(self, counter: int, mark: bytes) -> bool:
        """Record a frame, unless its counter is already there."""
        edges = self._edges
        at = bisect_right(edges, counter)
        if at & 1:
            return False
        if at and edges[at - 1] == counter:
            edges[at - 1] += 1
            if at < len(edges) and edges[at] == counter + 1:
                del edges[at - 1 : at + 1]
        elif at < len(edges) and edges[at] == counter + 1:
            edges[at] = counter
        else:
            self._begin_range(counter)
        marks = self._marks
        marks += mark
        if len(marks) > 2 * _RECENT_BYTES:
            del marks[:-_RECENT_BYTES]
        return True

    def is_recent(self, mark: bytes) -> bool:
        return mark in self._marks

    def _begin_range(self, counter: int) -> None:
        edges = self._edges
        if len(edges) >= 2 * MAX_RANGES:
            shortest = min(range(0, len(edges), 2), key=lambda at: edges[at + 1] - edges[at])
            del edges[shortest : shortest + 2]
        at = bisect_right(edges, counter)
        edges[at:at] = counter, counter + 1
