"""Prometheus Alertmanager's API v2 (prometheus.io/docs/alerting/latest/alerts_api).

Its labels are an alert's identity, and it notifies of each identity once. So every call for
attention has labels of its own, and the request that fires it ends the one before. An alert fires
until its `endsAt`, which each resending moves on, and which it judges by its own clock: one that
ends in its past is taken in silence. So times are sent on the clock that its answers show.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from vitalward.daemon.notifiers import wording
from vitalward.daemon.notifiers.notifier import Notice, Notifier
from vitalward.daemon.notifiers.posting import Address
from vitalward.settings.notifications import Channel
from vitalward.signals.times import NEVER, SECOND, format_time, parse_time, to_ns
from vitalward.store.handling.cases import Case

_PATH = "api/v2/alerts"
# An alert outlasts this many resendings, so that a restart does not read as a recovery.
_LASTS_RESENDS = 10
_AT_ONCE = 50


class _Firing(NamedTuple):
    notice: Notice
    since_ns: int
    lingers: bool


class Alertmanager(Notifier):
    def __init__(self, name: str, channel: Channel) -> None:
        super().__init__(name, channel)
        self.refresh_every_ns = channel.resend_every_ns
        self._address = address = Address(channel.alertmanager or "", channel)
        if not address.url.path.rstrip("/").endswith(_PATH):
            address.url = address.url.joinpath(_PATH).with_query(address.url.query)
        self._firing: dict[str, _Firing] = {}
        self._ahead_ns = 0  # its clock, less ours

    async def send(self, notice: Notice) -> None:
        await self._post([notice])

    async def refresh(self, on_screen: Mapping[str, Case]) -> None:
        """With nothing to send it still asks, so a dead receiver is found before it is needed."""
        # It forgets these too if it restarts, and only an end that is past cuts an alert short.
        lingering = [firing.notice for firing in self._firing.values() if firing.lingers]
        for first in range(0, len(lingering), _AT_ONCE):
            await self._post(lingering[first : first + _AT_ONCE])
        now_ns = time.time_ns()
        self._firing = {
            alert_id: firing
            for alert_id, firing in self._firing.items()
            if alert_id in on_screen
            or firing.lingers
            or now_ns - firing.since_ns < self.channel.linger_ns
        }
        ids = list(on_screen)
        for first in range(0, len(ids) or 1, _AT_ONCE):
            cases = filter(None, map(on_screen.get, ids[first : first + _AT_ONCE]))
            active = [c for c in cases if c.alert.resolved_ns is None and self.routes(c)]
            if active or not first:
                await self._post([self._notice(case) for case in active])

    def _notice(self, case: Case) -> Notice:
        """The last that was sent has the verdicts, and a later one is on its way if need be."""
        firing = self._firing.get(case.alert.id)
        if firing and firing.notice["resolved"] is None:
            return firing.notice
        return case.as_json() | {"events": ["raised"]}

    async def _post(self, notices: list[Notice]) -> None:
        now_ns, posted, sent = time.time_ns(), [], {}
        for notice in notices:
            since_ns = now_ns if wording.is_call(notice) else NEVER
            if old := self._firing.get(notice["id"]):
                if _labels(old.notice) == _labels(notice):
                    since_ns = old.since_ns
                else:
                    posted.append((old.notice, now_ns))
            if notice["resolved"] is None:
                ends_ns = now_ns + _LASTS_RESENDS * self.refresh_every_ns
            elif notice["sounding"]:  # Alertmanager says nothing of one that ends before its turn.
                ends_ns = max(now_ns, since_ns + self.channel.linger_ns)
            else:
                ends_ns = now_ns
            posted.append((notice, ends_ns))
            lingers = notice["resolved"] is not None and ends_ns > now_ns
            sent[notice["id"]] = _Firing(notice, since_ns, lingers)
        for _ in range(2):
            alerts = [_alert(*one, now_ns, self._ahead_ns) for one in posted]
            if not self._set_clock(await self._address.request(alerts), now_ns):
                break
        self._firing |= sent

    def _set_clock(self, date: str, asked_ns: int) -> bool:
        """Whether it was wrong. A Date is a whole second, from between question and answer."""
        with suppress(ValueError, OverflowError):
            date_ns = to_ns(parsedate_to_datetime(date).replace(tzinfo=UTC))
            least_ns = date_ns - time.time_ns()
            if not least_ns <= self._ahead_ns <= date_ns + SECOND - asked_ns:
                self._ahead_ns = least_ns
                return True
        return False

    async def close(self) -> None:
        await self._address.close()


def _labels(notice: Notice) -> dict[str, str]:
    return {
        "alertname": notice["rule"],
        "alert_id": notice["id"],
        "patient": notice["patient"],
        "severity": notice["priority"],
        "kind": notice["kind"],
        "call": str(notice["calls"]),
        "escalated": "true" if notice["escalated"] else "false",
        "job": "vitalward",
    }


def _alert(notice: Notice, ends_ns: int, now_ns: int, ahead_ns: int) -> dict[str, Any]:
    """An end that is meant as now is put just before, since it must be past when it is read."""
    ends_ns -= SECOND * (ends_ns == now_ns)
    return {
        "labels": _labels(notice),
        "annotations": {
            "summary": wording.title(notice),
            "description": wording.message(notice, now_ns),
        },
        "startsAt": format_time(min(parse_time(notice["onset"]), now_ns - 2 * SECOND) + ahead_ns),
        "endsAt": format_time(ends_ns + ahead_ns),
    }
