"""Whether the daemon's pipeline would have told anyone of a violation."""

import math
from collections.abc import Collection

import numpy as np

from vitalward.assurance.falsification.critical import critical
from vitalward.assurance.loop.closed import Trace
from vitalward.assurance.loop.requirements import margins
from vitalward.monitors.stl import Formula
from vitalward.pipeline.replay import replay
from vitalward.settings import Policy
from vitalward.signals.times import FOREVER, MINUTE

# A sensor lags the blood by about ten minutes, so no rule could be asked for less.
GRACE_NS = 15 * MINUTE


def onset_ns(formula: Formula, trace: Trace) -> int:
    """When an `always` is first broken. For any other formula, its critical time."""
    times_ns = trace.times_ns
    if formula.op == "always":
        broken = margins(formula.operands[0], times_ns, trace.signals) < 0
        broken &= times_ns - times_ns[0] >= (formula.window_ns or (0, 0))[0]
        return int(times_ns[np.argmax(broken)])
    cause = critical(formula, trace)
    return int(times_ns[cause.row if cause else 0])


def warning_min(policy: Policy, alerts: Collection[str], formula: Formula, trace: Trace) -> float:
    """How long before the end of the grace there was an alert for the violation, or 0 if missed.

    An alert is for it if it is open at some time from the onset to the end of the grace. Any
    counts, unless `alerts` names some. A run that ends within the grace cannot show a miss.
    """
    begin_ns = onset_ns(formula, trace)
    if (end_ns := begin_ns + GRACE_NS) > trace.times_ns[-1]:
        return math.inf
    warnings_min = [
        1 + (end_ns - alert.raised_ns) / MINUTE
        for alert in replay(policy, "simulated", [trace.frames("simulated")]).findings.alerts
        if alert.raised_ns <= end_ns and (alert.resolved_ns or FOREVER) >= begin_ns
        if not alerts or alert.rule in alerts
    ]
    return max(warnings_min, default=0)
