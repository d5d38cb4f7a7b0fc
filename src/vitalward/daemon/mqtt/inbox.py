"""Messages that wait to be taken, one lane a device, shared out so that no backlog delays another.

A device with little waiting is live, and all it has goes into the next batch. The others share a
bounded remainder in turn.
"""

from collections import deque
from collections.abc import Callable

from vitalward.daemon.mqtt.transport import Message

# What a queued message weighs beside its payload, so that empty ones are bounded too.
MESSAGE_OVERHEAD_BYTES = 400

LANE_BYTES = 512 * 1024
INBOX_BYTES = 64 * 1024 * 1024

# A twelve-lead ECG with its companions is 16 frames a second.
LIVE_MESSAGES = 20
LIVE_BYTES = 64 * 1024

BATCH_MESSAGES = 20_000
# The pipeline's working memory is about a hundred times a batch's, and it keeps the most it used.
BATCH_BYTES = 2 * 1024 * 1024
BACKLOG_MESSAGES = 240
BACKLOG_BYTES = 384 * 1024

# After an outage every device has a backlog. This least share of each lets the ward catch up.
LEAST_SHARE_MESSAGES = 6
LEAST_SHARE_BYTES = 8 * 1024


def weight(message: Message) -> int:
    return len(message.payload) + MESSAGE_OVERHEAD_BYTES


class _Lane:
    __slots__ = ("messages", "size")

    def __init__(self) -> None:
        self.messages: deque[Message] = deque()
        self.size = 0


class Inbox:
    def __init__(self) -> None:
        self._lanes: dict[str | None, _Lane] = {}  # none is empty; the longest unserved is first
        self._size = 0
        self.pending = 0

    def put(self, message: Message) -> None:
        """Never refuses: whoever reads from a device stops while `is_full` says so."""
        lane = self._lanes.get(message.device)
        if lane is None:
            lane = self._lanes[message.device] = _Lane()
        lane.messages.append(message)
        size = weight(message)
        lane.size += size
        self._size += size
        self.pending += 1

    def is_full(self, device: str, slack: int = 1) -> bool:
        """A device with nothing waiting is never full, whatever the others have sent."""
        lane = self._lanes.get(device)
        if lane is None:
            return False
        return lane.size >= LANE_BYTES * slack or self._size >= INBOX_BYTES * slack

    def discard(self, is_unwanted: Callable[[Message], bool]) -> None:
        """Drop each lane whose first message is unwanted."""
        for device, lane in list(self._lanes.items()):
            if is_unwanted(lane.messages[0]):
                del self._lanes[device]
                self._size -= lane.size
                self.pending -= len(lane.messages)

    def take(self) -> list[Message]:
        batch: list[Message] = []
        size = 0
        backlogged = []
        for device, lane in list(self._lanes.items()):
            if len(lane.messages) > LIVE_MESSAGES or lane.size > LIVE_BYTES:
                backlogged.append(device)
            elif len(batch) < BATCH_MESSAGES and size < BATCH_BYTES:
                batch += lane.messages
                size += lane.size
                del self._lanes[device]
        if backlogged:
            size += self._share_remainder(backlogged, batch)
        self._size -= size
        self.pending -= len(batch)
        return batch

    def _share_remainder(self, devices: list[str | None], batch: list[Message]) -> int:
        """Add each device's share to the batch, and return the weight added."""
        share = max(BACKLOG_MESSAGES // len(devices), LEAST_SHARE_MESSAGES)
        share_bytes = max(BACKLOG_BYTES // len(devices), LEAST_SHARE_BYTES)
        budget_bytes = min(share_bytes * len(devices), BATCH_BYTES)
        added = 0
        for device in devices:
            lane = self._lanes.pop(device)
            count = size = 0
            while lane.messages and count < share and size < share_bytes:
                batch.append(message := lane.messages.popleft())
                count += 1
                size += weight(message)
            lane.size -= size
            added += size
            if lane.messages:
                self._lanes[device] = lane
            if added >= budget_bytes or len(batch) >= BATCH_MESSAGES:
                break
        return added
