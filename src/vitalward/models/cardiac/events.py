"""Waveforms in, events out: a measurement of each beat and a mark for each second of signal.

Nothing here depends on the wearer's profile or on another signal, so each signal can be measured
as it arrives and judged later, in data time.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.rhythm import Beats
from vitalward.signals.batches import Segments
from vitalward.signals.times import NEVER, SECOND

# A channel is a signal's place in this list. All but the last are judged.
SIGNALS = ("ecg", "ecg_2", "ppg", "abp", "motion")
ECG, ECG_2, PPG, ABP, MOTION = range(5)
JUDGED = 4

# A beat's wave is the signal's mean between these times, in seconds from the beat's centre. For
# an ECG there are 4 points of P wave, 14 of QRS complex and 6 of ST segment and T wave.
POINTS = 24
QRS_FIRST, QRS_STOP = 4, 18
_ECG_EDGES_S = np.r_[-0.21:-0.08:0.035, np.linspace(-0.07, 0.07, 15), np.linspace(0.11, 0.29, 6)]
_PULSE_EDGES_S = np.linspace(-0.16, 0.29, POINTS + 1)
_ECG_CORE_S, _PULSE_CORE_S = 0.09, 0.12  # half the width of the steep part
_BEFORE_S, _AFTER_S = 0.28, 0.36  # the edges, with room for the centre to move

# A FAINT beat is one that the detector passed over. BREAK is the first mark after a gap.
BEAT, FAINT, MARK, BREAK = range(4)
EVENT = np.dtype(
    [
        ("slot", "i4"),
        ("channel", "i2"),
        ("kind", "i2"),
        ("second", "i8"),  # the first whole second by which it was known
        ("heard_ns", "i8"),  # when it arrived, by the caller's clock
        ("time_ns", "i8"),  # a beat's centre, or the start of a mark's unbroken run
        ("quality", "f4"),
        ("height", "f4"),  # a beat's root mean square slope, or a mark's range
        ("phase", "f4"),  # where the centre falls between two samples, from 0 to 1
        ("repeat", "f4"),  # set by `repeats.search`
        ("redrawn", "i4"),  # 1 if it rests on a lossy codec's reconstruction
        ("wave", "f4", (POINTS,)),
    ]
)

_TOP_RATE_HZ = 260  # faster signals are averaged down to at most this
_RING = 704  # 2.7 s: a second between marks, a beat's width and a detector's delay
_RING_MARKS = 4  # a sample has left the ring after this many
_WAITING = 8
_PAUSE_NS = 4 * SECOND
_FAINT_BACK_S = 1.35  # by when the detector has had its say
_FAINT_APART_S = 0.25
_MOST_FAINT = 4
_SLACK_NS = 1_000  # so that rounding cannot move a sample across a whole second
STATE = np.dtype(
    [
        ("run_ns", "i8"),
        ("second", "i8"),  # of the next mark
        ("cells", "i8"),  # put in the ring during this run
        ("part", "i8"),  # samples in the unfinished cell
        ("waiting", "i8"),
        ("broken", "i8"),
        ("redrawn", "i8"),  # the marks until no reconstructed sample is in the ring
        ("beat_ns", "i8"),  # the last that the detector found
        ("waiting_ns", "i8", (_WAITING, 2)),  # time and when known
        ("waiting_quality", "f4", (_WAITING,)),
        ("sum", "f4"),
        ("held", "f4"),
        ("low", "f4"),
        ("high", "f4"),
        ("ring", "f4", (_RING,)),
    ]
)
BLANK = {"second": NEVER // SECOND}


@kernel
def _push(row: Any, samples: Any, factor: int) -> None:
    ring, at, cells = row["ring"], row["cells"] % _RING, 0
    held, total, part, low, high = row["held"], row["sum"], row["part"], row["low"], row["high"]
    for sample in samples:
        if abs(sample) < 1e9:
            held = sample
        low, high = min(low, held), max(high, held)
        total += held
        part += 1
        if part == factor:
            ring[at] = total
            at = at + 1 if at + 1 < _RING else 0
            total, part, cells = np.float32(0), 0, cells + 1
    row["held"], row["sum"], row["part"], row["low"], row["high"] = held, total, part, low, high
    row["cells"] += cells


@kernel
def _describe(row: Any, event: Any, back: float, cell_hz: float, factor: int, x: Any) -> None:
    """Measure the beat that lies `back` cells before the newest. `x` is scratch space."""
    before, count = int(_BEFORE_S * cell_hz), int((_BEFORE_S + _AFTER_S) * cell_hz)
    first = row["cells"] - 1 - int(back) - before
    if first < max(0, row["cells"] - _RING) or first + count > row["cells"] or count < 12:
        event["quality"] = 0
        return
    ring, at = row["ring"], first % _RING
    for i in range(count):
        x[i] = ring[at + i if at + i < _RING else at + i - _RING]

    # The centre of the slope's energy is steadier than a peak, and lies between samples.
    pulsatile = event["channel"] >= PPG
    width = (_PULSE_CORE_S if pulsatile else _ECG_CORE_S) * cell_hz
    reach = max(1, round(cell_hz * (0.024 if pulsatile else 0.008)))
    centre = given = before - (back - int(back))
    energy = 0.0
    for _ in range(3):
        energy = moment = 0.0
        for i in range(int(centre - width) + 1, int(centre + width) + 1):
            u = (i - centre) / width
            power = ((x[i + reach] - x[i - reach]) * (1 - u * u)) ** 2
            energy, moment = energy + power, moment + power * i
        if not energy > 0:
            event["quality"] = 0
            return
        centre = min(max(moment / energy, given - 0.04 * cell_hz), given + 0.04 * cell_hz)
    event["time_ns"] += round((centre - given) / cell_hz * SECOND)
    event["height"] = math.sqrt(energy / width) * cell_hz / (2 * reach * factor)
    event["phase"] = centre * factor % 1

    # Means between edges are differences of the integral of the linearly interpolated signal.
    edges_s = _PULSE_EDGES_S if pulsatile else _ECG_EDGES_S
    i, whole, previous = 0, 0.0, 0.0
    for k in range(POINTS + 1):
        edge = min(max(centre + edges_s[k] * cell_hz, 0.0), count - 1.001)
        while i + 1 <= edge:
            whole += (x[i] + x[i + 1]) / 2
            i += 1
        u = edge - i
        integral = whole + u * (x[i] + u * (x[i + 1] - x[i]) / 2)
        if k:
            cells = (edges_s[k] - edges_s[k - 1]) * cell_hz
            event["wave"][k - 1] = (integral - previous) / (cells * factor)
        previous = integral


@kernel
def _find_faint(row: Any, cell_hz: float, slopes: Any, found: Any) -> int:
    """Fill `found` with the (cells back, quality) of one second's steepest waves. Returns how many.

    The detector rightly refuses waves far smaller than the wearer's beats, which may be all that a
    stopped heart draws. But they may also be another person's ECG.
    """
    count, reach = min(row["cells"], _RING), max(1, round(0.008 * cell_hz))
    ring, newest = row["ring"], row["cells"] - 1
    count = min(count - 2 * reach, round((_FAINT_BACK_S + 1 + _FAINT_APART_S) * cell_hz))
    steepest = mean = 0.0
    for back in range(count):
        slopes[back] = abs(
            ring[(newest - back) % _RING] - ring[(newest - back - 2 * reach) % _RING]
        )
        steepest, mean = max(steepest, slopes[back]), mean + slopes[back] / count
    n, apart, first = 0, int(_FAINT_APART_S * cell_hz), int(_FAINT_BACK_S * cell_hz)
    for back in range(min(count - apart, first + round(cell_hz)) - 1, first - 1, -1):
        if slopes[back] > 0.6 * steepest and n < _MOST_FAINT:
            peak = True
            for other in range(1, apart):
                peak &= slopes[back - other] < slopes[back] >= slopes[back + other]
            if peak:
                found[n, 0], found[n, 1] = back + reach, min(1.0, slopes[back] / mean / 10)
                n += 1
    return n


@kernel
def _wait(row: Any, beats: Beats, b: int, slot: int, until_ns: int) -> int:
    """Queue the slot's beats that were known by `until_ns`. Returns the next beat's index."""
    while b < len(beats.slots) and beats.slots[b] <= slot:
        if beats.slots[b] == slot:
            if beats.known_ns[b] > until_ns:
                break
            n = row["waiting"]
            if n < _WAITING:
                row["waiting_ns"][n, 0] = beats.times_ns[b]
                row["waiting_ns"][n, 1] = beats.known_ns[b]
                row["waiting_quality"][n] = beats.quality[b]
                row["waiting"] = n + 1
        b += 1
    return b


@kernel
def measure(
    rows: Any, segments: Segments, redrawn: Any, beats: Beats, channel: int, events: Any
) -> int:
    """Fill `events`, which `room_for` made, in order of slot and second. Returns how many.

    `redrawn` says which segments were reconstructed.
    """
    x, faint = np.empty(_RING), np.empty((_MOST_FAINT, 2))
    n = b = 0
    for s in range(len(segments.slots)):
        slot, start_ns, step_ns = segments.slots[s], segments.starts_ns[s], segments.steps_ns[s]
        row = rows[slot]
        samples = segments.samples[segments.offsets[s] : segments.offsets[s + 1]]
        factor = math.ceil(segments.rates_hz[s] / _TOP_RATE_HZ)
        if not segments.joined[s] or row["second"] < start_ns // SECOND - 1:
            row["run_ns"], row["beat_ns"], row["broken"] = start_ns, start_ns, 1
            row["second"] = max(row["second"], start_ns // SECOND + 1)
            row["cells"] = row["part"] = row["waiting"] = 0
            row["sum"], row["low"], row["high"] = 0, np.inf, -np.inf
        done = 0
        while True:
            mark_ns = row["second"] * SECOND + _SLACK_NS
            stop = max(done, math.floor((mark_ns - start_ns) / step_ns) + 1)
            _push(row, samples[done:stop], factor)
            if redrawn[s] and done < len(samples):
                row["redrawn"] = _RING_MARKS
            if stop > len(samples):
                break
            done = stop
            b = _wait(row, beats, b, slot, mark_ns)
            newest_ns = start_ns + round((done - row["part"] - (factor + 1) / 2) * step_ns)
            cell_hz, first, kept = SECOND / (step_ns * factor), n, 0
            for w in range(row["waiting"]):
                time_ns, known_ns = row["waiting_ns"][w, 0], row["waiting_ns"][w, 1]
                back = (newest_ns - time_ns) / SECOND * cell_hz
                if known_ns > mark_ns or back < _AFTER_S * cell_hz + 1:
                    row["waiting_ns"][kept, 0], row["waiting_ns"][kept, 1] = time_ns, known_ns
                    row["waiting_quality"][kept] = row["waiting_quality"][w]
                    kept += 1
                    continue
                event = events[n]
                event["channel"], event["time_ns"] = channel, time_ns
                event["quality"] = row["waiting_quality"][w]
                _describe(row, event, back, cell_hz, factor, x)
                n, row["beat_ns"] = n + 1, time_ns
            if channel < PPG and not kept and mark_ns - row["beat_ns"] > _PAUSE_NS:
                for f in range(_find_faint(row, cell_hz, x, faint)):
                    event = events[n]
                    event["channel"], event["kind"], event["quality"] = channel, FAINT, faint[f, 1]
                    event["time_ns"] = newest_ns - round(faint[f, 0] / cell_hz * SECOND)
                    _describe(row, event, faint[f, 0], cell_hz, factor, x)
                    n += 1
            event = events[n]
            event["kind"], event["time_ns"] = BREAK if row["broken"] else MARK, row["run_ns"]
            event["channel"], event["height"] = channel, max(0.0, row["high"] - row["low"])
            n += 1
            for e in range(first, n):
                events[e]["slot"], events[e]["second"] = slot, row["second"]
                events[e]["redrawn"] = row["redrawn"] > 0
            row["redrawn"] = max(0, row["redrawn"] - 1)
            row["waiting"], row["broken"], row["low"], row["high"] = kept, 0, np.inf, -np.inf
            row["second"] += 1
        if s + 1 == len(segments.slots) or segments.slots[s + 1] != slot:
            b = _wait(row, beats, b, slot, -NEVER)
        else:
            b = _wait(row, beats, b, slot, segments.starts_ns[s + 1] - 1)
    return n


def room_for(segments: Segments, beats: Beats) -> NDArray[np.void]:
    """Blank events, as many as `measure` can fill."""
    seconds = float(np.diff(segments.offsets) @ segments.steps_ns) / SECOND
    marks = int(seconds) + 2 * len(segments.slots)
    room = (1 + _MOST_FAINT) * marks + _WAITING * len(segments.slots) + len(beats.slots)
    return np.zeros(room, EVENT)
