"""`replay --html`: the traces, alerts and verdicts of recordings, as one page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vitalward.errors import InputError
from vitalward.monitors.alerts import Alert
from vitalward.pipeline.pipeline import Outcome
from vitalward.pipeline.replay import Replay
from vitalward.reports.explanation import explain
from vitalward.reports.page import embed, page
from vitalward.reports.traces import Envelope, Json, piece, trace
from vitalward.settings import Policy
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.overlaps import clip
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
    """For each recording call `note` with every outcome, and then `add`. Last, `write`."""

    def __init__(self, path: Path, policy: Policy, recordings: int, timezone: str = "UTC") -> None:
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"--html {path}: name a file in a folder that exists")
        self._path, self._policy, self._timezone = path, policy, timezone
        self._most_samples = max(MOST_SAMPLES // recordings, _LEAST_SAMPLES)
        self._patients: list[Json] = []
        self._embedded: list[str] = []
        self._rates: dict[str, list[Frame]] = defaultdict(list)
        self._most_forecasts = _MOST_FORECASTS // recordings + 1
        self._forecasts: dict[tuple[str, int], Json | None] = {}

    def note(self, recording: Recording, outcome: Outcome) -> None:
        step_ns = ((recording.end_ns - recording.start_ns) // _MOST_RATES // SECOND + 1) * SECOND
        if outlook := outcome.outlook:
            period_ns = (recording.end_ns - recording.start_ns) // self._most_forecasts + 1
            periods, rows = np.unique(outlook.times_ns // period_ns, return_index=True)
            for period, row in zip(periods.tolist(), rows.tolist(), strict=True):
                self._forecasts.setdefault((recording.patient, period), outlook.as_json(row))
        if iob := outcome.series.get("iob"):
            on_board = Readings(recording.patient, "iob", iob.times_ns, iob.values.round(2))
            self._rates["iob"].append(on_board)
        for name in outcome.series.keys() & _RATES:
            _, times_ns, values = outcome.series[name]
            if (kept := times_ns % step_ns == 0).any():
                rates = Readings(recording.patient, name, times_ns[kept], values[kept].round(1))
                self._rates[name].append(rates)

    def add(self, recording: Recording, run: Replay) -> None:
        policy, alerts = self._policy, run.findings.alerts
        rates, self._rates = self._rates, defaultdict(list)
        forecasts, self._forecasts = self._forecasts, {}
        signals = self._traces(recording, alerts)
        for name, frames in rates.items():
            own = [piece(frame) for frame in frames if frame.patient == recording.patient]
            signals[name] = trace(policy.catalogue[name], own)
        defaults = {name: default.value for name, default in policy.rule_set.parameters.items()}
        spans = run.findings.spans
        data = run.summary() | {
            "signals": signals,
            "parameters": defaults | dict(policy.parameters.get(run.patient, {})),
            "verdicts": {name: [span.as_json() for span in own] for name, own in spans.items()},
            "alerts": [a.as_json() | {"explanation": explain(a.evidence)} for a in alerts],
            "forecasts": [own for (who, _), own in forecasts.items() if own and who == run.patient],
            "no_alerts": run.why_no_alerts(),
            "notes": recording.notes,
        }
        self._patients.append(
            {"patient": run.patient, "alerts": len(alerts), "timezone": self._timezone}
        )
        self._embedded.append(embed(data))

    def write(self) -> None:
        if not self._patients:
            return
        text = page("Replay · vitalward", "replay.js", [embed(self._patients), *self._embedded])
        try:
            self._path.write_text(text, "utf-8")
        except OSError as error:
            raise InputError(f"--html {self._path}: {error.strerror}; name another file") from None

    def _traces(self, recording: Recording, alerts: Sequence[Alert]) -> dict[str, Json]:
        rate_hz = sum(info.rate_hz or 0 for info in recording.signals.values())
        windows = list(_windows(recording, alerts, self._most_samples / max(rate_hz, 1e-9)))
        pieces: dict[str, list[Json]] = defaultdict(list)
        whole = recording.start_ns, recording.end_ns
        outlines: dict[str, Envelope] = defaultdict(lambda: Envelope(*whole, _ENVELOPE_STEPS))
        for frames in recording.frames():
            for frame in frames:
                kept = [frame]
                if isinstance(frame, Waveform) and windows != [whole]:
                    outlines[frame.signal].add_frames(kept)
                    kept = [part for window in windows for part in clip([frame], *window)]
                pieces[frame.signal] += map(piece, kept)
        return {
            name: trace(self._policy.catalogue[name], pieces[name])
            | ({"outline": outlines[name].piece()} if name in outlines else {})
            for name in pieces
        }


def _windows(
    recording: Recording, alerts: Sequence[Alert], most_s: float
) -> Iterator[tuple[int, int]]:
    """The ranges of time whose waveforms are kept whole: all, or else around the worst alerts."""
    if recording.end_ns - recording.start_ns <= most_s * SECOND:
        yield recording.start_ns, recording.end_ns
        return
    worst_first = sorted(alerts, key=lambda alert: ("high", "medium", "low").index(alert.priority))
    most = int(most_s * SECOND / (2 * _AROUND_ALERT_NS))
    centres_ns = np.sort([alert.raised_ns for alert in worst_first[:most]])
    for near_ns in np.split(
        centres_ns, np.flatnonzero(np.diff(centres_ns) > 2 * _AROUND_ALERT_NS) + 1
    ):
        if len(near_ns):
            yield int(near_ns[0]) - _AROUND_ALERT_NS, int(near_ns[-1]) + _AROUND_ALERT_NS
