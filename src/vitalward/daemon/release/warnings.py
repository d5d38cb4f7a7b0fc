"""Tells the operator, by alerts and metrics, when data is not reaching the health record."""

import asyncio
import time

from vitalward.daemon.conditions import SYSTEM, system_alert
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.release.status import Status
from vitalward.daemon.ward import Ward
from vitalward.monitors.alerts import Alert
from vitalward.signals.times import SECOND, format_duration

CHECK_EVERY_S = 1.0
# A server that restarts wakes nobody.
UNREACHABLE_AFTER_S = 60.0
BEHIND_AFTER_S = 900.0

_RULES = "RecordUnreachable", "RecordRefused", "RecordBehind"


def measure(metrics: Metrics, status: Status) -> None:
    for name, text, value in (
        ("up", "1 unless the server is unreachable.", lambda: status.error is None),
        ("waiting_patients", "Patients with data to deliver.", lambda: status.waiting_patients),
        ("behind_seconds", "The longest wait of one of them.", lambda: status.behind_s),
        ("refused_observations", "Observations that it refuses.", lambda: _refused(status)),
    ):
        metrics.gauge(f"record_{name}", text).set_function(value)


def _refused(status: Status) -> int:
    return sum(patient["observations"] for patient in status.refused)


async def warn(ward: Ward, status: Status) -> None:
    """With no server, it only ends the alerts that an earlier run left open."""
    own = (a for a in ward.active.values() if a.patient == SYSTEM and a.rule in _RULES)
    open_: dict[str, Alert] = {alert.rule: alert for alert in own}
    reached_s = time.monotonic()
    while open_ or status.server:
        await asyncio.sleep(CHECK_EVERY_S)
        if status.error is None:
            reached_s = time.monotonic()
        is_away = status.error and (
            _RULES[0] in open_ or time.monotonic() - reached_s > UNREACHABLE_AFTER_S
        )
        # Half the limit on the way back, so that the alert does not flap.
        is_behind = status.behind_s > BEHIND_AFTER_S / (2 if _RULES[2] in open_ else 1)
        behind = format_duration(round(status.behind_s) * SECOND)
        summaries = (
            is_away and f"The health record cannot be reached, and data waits here: {status.error}",
            status.refused and "The health record refuses some data, which waits here: see System",
            is_behind
            and not status.error
            and f"The health record is {behind} behind: its server is slow, or raise cpu_percent",
        )
        now_ns = time.time_ns()
        for rule, summary in zip(_RULES, summaries, strict=True):
            if summary and rule not in open_:
                open_[rule] = system_alert(rule, "medium", str(summary), now_ns)
                ward.report([open_[rule]])
            elif not summary and rule in open_:
                ward.report([open_.pop(rule).resolved_at(now_ns)])
