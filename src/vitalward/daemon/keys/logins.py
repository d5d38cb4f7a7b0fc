"""Limits failed logins by their address, without locking out anyone who shares that address."""

import time
from collections import deque
from collections.abc import Callable, Collection

from vitalward.daemon.metrics import Metrics
from vitalward.store.accounts import hash_secret

FAILURES_AT_ONCE = 30
FAILURES_A_SECOND = 1.0
# A revoked device or a stale page repeats one secret, which is no new guess.
REPEAT_COST = 0.1
MOST_ADDRESSES = 4_096
REREAD_EVERY_S = 2.0


class Logins:
    """Past its limit, an address is turned away before the store is asked, unless it shows a
    secret that the store held a moment ago. `live_hashes` gives the hashes of those.
    """

    def __init__(self, live_hashes: Callable[[], Collection[bytes]], metrics: Metrics) -> None:
        self._live_hashes, self._limited = live_hashes, metrics.logins_limited
        self._clear_s: dict[str, float] = {}  # when each address's failures are forgiven
        self._tried: deque[int] = deque(maxlen=16)
        self._known: Collection[bytes] = ()
        self._reread_s = 0.0

    def may_try(self, address: str, *secrets: str) -> bool:
        clock_s = time.monotonic()
        if (self._clear_s.get(address, 0.0) - clock_s) * FAILURES_A_SECOND <= FAILURES_AT_ONCE - 1:
            return True
        if clock_s >= self._reread_s:
            self._known, self._reread_s = self._live_hashes(), clock_s + REREAD_EVERY_S
        is_known = any(hash_secret(secret) in self._known for secret in secrets)
        self._limited.inc(not is_known)
        return is_known

    def failed(self, address: str, *secrets: str) -> None:
        tried = hash((address, *secrets))
        cost = REPEAT_COST if tried in self._tried else 1.0
        self._tried.append(tried)
        clear_s = max(self._clear_s.pop(address, 0.0), time.monotonic())
        self._clear_s[address] = clear_s + cost / FAILURES_A_SECOND
        if len(self._clear_s) > MOST_ADDRESSES:
            del self._clear_s[next(iter(self._clear_s))]
