"""`replay --html`: the traces, alerts and verdicts of recordings, as one page."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from vitalward.errors import InputError
from vitalward.monitors.alerts import Alert
from vitalward.pipeline.pipeline import Outcome
from vitalward.pipeline.replay import Replay, replay
from vitalward.reports.explanation import explain
from vitalward.reports.page import embed, page
from vitalward.reports.traces import Envelope, Json, piece, trace
from vitalward.settings import Policy
from vitalward.signals.catalogue import Catalogue
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.recordings import Recording
from vitalward.signals.times import SECOND

# The samples that a page holds, shared among its patients. They take about 2 bytes each.
MOST_SAMPLES = 4_000_000
_LEAST_SAMPLES = 100_000
# A waveform past its share is an envelope of this many steps, and whole only around alerts.
_ENVELOPE_STEPS = 10_000
_AROUND_ALERT_NS = 20 * SECOND
_RATES = "heart_rate", "pulse_rate"
_MOST_RATES = 20_000
# Forecasts are kept this many to a page, evenly in time. Each takes about 120 bytes.
_MOST_FORECASTS = 5_000


class ReplayPage:
    """`add` each recording, and then `write`."""

    def __init__(self, path: Path, policy: Policy, recordings: int, timezone: str = "UTC") -> None:
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"--html {path}: name a file in a folder that exists")
        self._path, self._policy, self._timezone = path, policy, timezone
        self._most_samples = max(MOST_SAMPLES // recordings, _LEAST_SAMPLES)
        self._most_forecasts = _MOST_FORECASTS // recordings + 1
        self._patients: list[Json] = []
        self._embedded: list[str] = []

    def add(self, recording: Recording, slices: Iterable[Sequence[Frame]]) -> Replay:
        """Replay a recording's slices, and keep what the page shows of them."""
        policy, shown = self._policy, _Shown(recording, self._most_samples, self._most_forecasts)
        run = replay(policy, recording.patient, slices, shown.hear)
        alerts, spans = run.findings.alerts, run.findings.spans
        defaults = {name: default.value for name, default in policy.rule_set.parameters.items()}
        data = run.summary() | {
            "signals": shown.traces(policy.catalogue, alerts),
            "parameters": defaults | dict(policy.parameters.get(run.patient, {})),
            "verdicts": {name: [span.as_json() for span in own] for name, own in spans.items()},
            "alerts": [a.as_json() | {"explanation": explain(a.evidence)} for a in alerts],
            "forecasts": [own for own in shown.forecasts.values() if own],
            "no_alerts": run.why_no_alerts(),
            "notes": recording.notes,
        }
        self._patients.append(
            {"patient": run.patient, "alerts": len(alerts), "timezone": self._timezone}
        )
        self._embedded.append(embed(data))
        return run

    def write(self) -> None:
        if not self._patients:
            return
        text = page("Replay · vitalward", "replay.js", [embed(self._patients), *self._embedded])
        try:
            self._path.write_text(text, "utf-8")
        except OSError as error:
            raise InputError(f"--html {self._path}: {error.strerror}; name another file") from None


class _Shown:
    """What a page has room for, of one recording and of what the pipeline makes of it."""

    def __init__(self, recording: Recording, most_samples: int, most_forecasts: int) -> None:
        self._recording, length_ns = recording, recording.end_ns - recording.start_ns
        rate_hz = sum(info.rate_hz or 0 for info in recording.signals.values())
        self._most_ns = most_samples / max(rate_hz, 1e-9) * SECOND
        self._is_whole = length_ns <= self._most_ns
        self._step_ns = (length_ns // _MOST_RATES // SECOND + 1) * SECOND
        self._period_ns = length_ns // most_forecasts + 1
        self.forecasts: dict[int, Json | None] = {}
        self._pieces: dict[str, list[Json]] = defaultdict(list)
        self._outlines: dict[str, Envelope] = defaultdict(
            lambda: Envelope(recording.start_ns, recording.end_ns, _ENVELOPE_STEPS)
        )

    def hear(self, frames: Sequence[Frame], outcome: Outcome) -> None:
        patient, made = self._recording.patient, []
        if outlook := outcome.outlook:
            periods, rows = np.unique(outlook.times_ns // self._period_ns, return_index=True)
            for period, row in zip(periods.tolist(), rows.tolist(), strict=True):
                self.forecasts.setdefault(period, outlook.as_json(row))
        if iob := outcome.series.get("iob"):
            made.append(Readings(patient, "iob", iob.times_ns, iob.values.round(2)))
        for name in filter(outcome.series.__contains__, _RATES):
            _, times_ns, values = outcome.series[name]
            if (kept := times_ns % self._step_ns == 0).any():
                made.append(Readings(patient, name, times_ns[kept], values[kept].round(1)))
        for frame in [*frames, *made]:
            if isinstance(frame, Waveform) and not self._is_whole:
                self._outlines[frame.signal].add_frames([frame])
            else:
                self._pieces[frame.signal].append(piece(frame))

    def traces(self, catalogue: Catalogue, alerts: Sequence[Alert]) -> dict[str, Json]:
        """Of a waveform that is only outlined, the time around the worst alerts is read again."""
        windows, traces = list(_windows(alerts, self._most_ns)), {}
        for name, outline in self._outlines.items():
            near = (part for span in windows for part in self._recording.stretches(name, *span))
            traces[name] = trace(catalogue[name], [*map(piece, near)]) | {
                "outline": outline.piece()
            }
        return traces | {name: trace(catalogue[name], own) for name, own in self._pieces.items()}


def _windows(alerts: Sequence[Alert], most_ns: float) -> Iterator[tuple[int, int]]:
    worst_first = sorted(alerts, key=lambda alert: ("high", "medium", "low").index(alert.priority))
    most = int(most_ns / (2 * _AROUND_ALERT_NS))
    centres_ns = np.sort([alert.raised_ns for alert in worst_first[:most]])
    for near_ns in np.split(
        centres_ns, np.flatnonzero(np.diff(centres_ns) > 2 * _AROUND_ALERT_NS) + 1
    ):
        if len(near_ns):
            yield int(near_ns[0]) - _AROUND_ALERT_NS, int(near_ns[-1]) + _AROUND_ALERT_NS
