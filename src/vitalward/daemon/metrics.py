"""Prometheus metrics. No label names a patient, because /metrics needs no login."""

import collections
from collections.abc import Iterable
from operator import attrgetter
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from vitalward.signals.frames import Frame
from vitalward.signals.wire import Reason

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="vitalward", registry=self.registry)
        self.messages = self.counter("messages_received", "Messages acknowledged, refused or not.")
        self.refused = self.counter("messages_refused", "Messages and logins refused.", "reason")
        for reason in get_args(Reason):
            self.refused.labels(reason)
        self.seals_refused = self.counter("seals_refused", "Frames that a key refused.", "cause")
        self.duplicates = self.counter("frames_duplicate", "Sealed frames that came again.")
        self.pairings = self.counter("pairings", "Pairing windows.", "method", "outcome")
        self.logins_limited = self.counter("logins_limited", "Logins turned away unchecked.")
        self.frames = self.counter("frames", "Frames committed.", "signal")
        self.conflicts = self.counter("frames_conflicting", "Repeats with other values.")
        self.future = self.counter("frames_future", "Frames set aside as dated in the future.")
        self.raised = self.counter("alerts_raised", "Alert episodes.", "rule", "kind", "priority")
        self.active = self.gauge(
            "alerts_active", "Alerts not resolved.", "rule", "kind", "priority"
        )
        self.failures = self.counter("failures", "Internal errors that were survived.", "part")
        self.reloads = self.counter("reloads", "Reloads of the rules.", "result")
        self.ready = self.gauge("ready", "1 while messages are being monitored and stored.")
        self.patients = self.gauge("patients", "Patients that have sent data.")
        self.forecasts = self.gauge("forecasts", "Patients with fresh glucose.", "forecast")
        self.model_refused = self.gauge("forecast_model_refused", "1 if `forecast_model` is bad.")
        self.pending = self.gauge("messages_pending", "Messages that wait for a batch.")
        self.backfill = self.gauge("backfill_patients", "Patients with backfill yet to be judged.")
        self.disk_free = self.gauge("disk_free_bytes", "Free space in the data directory.")
        self.outbox = self.gauge("notices_waiting", "Notices not delivered yet.", "channel")
        self.delivered = self.counter("notices_delivered", "Notices delivered.", "channel")
        self.undelivered = self.counter("delivery_failures", "Failed deliveries.", "channel")
        self.dropped = self.counter("notices_dropped", "Notices given up on.", "channel")
        self.batch_seconds = Histogram(
            "vitalward_batch_duration_seconds",
            "From taking a batch to acknowledging it.",
            buckets=_SECONDS,
            registry=self.registry,
        )

    def count_frames(self, present: Iterable[Frame], future: int) -> None:
        self.future.inc(future)
        for signal, count in collections.Counter(map(attrgetter("signal"), present)).items():
            self.frames.labels(signal).inc(count)

    def counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"vitalward_{name}", text, labels, registry=self.registry)

    def gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"vitalward_{name}", text, labels, registry=self.registry)
