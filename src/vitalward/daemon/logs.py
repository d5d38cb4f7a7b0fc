"""The daemon's log, which never names a patient."""

import logging
import time

from vitalward.monitors.alerts import Alert
from vitalward.signals.times import format_time


def log_alert(alert: Alert) -> None:
    """A summary may hold a patient's values, so only the daemon's own are logged."""
    logging.getLogger("vitalward.daemon.ward").log(
        logging.WARNING if alert.resolved_ns is None else logging.INFO,
        "alert %s %s: %s, %s priority, onset %s%s",
        alert.id,
        "raised" if alert.resolved_ns is None else "resolved",
        alert.rule,
        alert.priority,
        format_time(alert.onset_ns),
        "" if alert.signals else f": {alert.summary}",
    )


def log_to_stderr(level: int = logging.INFO) -> None:
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ"
    )
    logging.getLogger("vitalward").setLevel(level)
    # aiohttp quotes the requests that it cannot parse, and their paths may name a patient.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)
    # psycopg warns of errors that it also raises.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
