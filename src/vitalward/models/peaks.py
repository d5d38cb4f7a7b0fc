"""Peaks that may be beats: bursts of QRS-band energy in an ECG, upstrokes in a pulse wave.

This stage measures and does not judge. Missing cells are spliced out, so its `clock` counts only
the cells that were seen.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.grid import CELL_NS, CELL_S, Cells
from vitalward.signals.batches import Segments
from vitalward.signals.catalogue import TICK_NS

TICK_CELLS = TICK_NS // CELL_NS
HISTORY = 160  # cells kept of each trace
BLOCK = 1024  # cells filtered at once, which stay in the processor's first cache
SHAPE = 16  # points that describe a peak's wave
RAW, BAND, STRENGTH = 0, 1, 2
PEAK, TICK, BLIND_TICK = 0, 1, 2

PEAKS_STATE = np.dtype(
    [
        ("clock", "i8"),
        ("cell", "i8"),  # the number of the last cell seen
        ("splice", "i8"),  # the clock at the last splice
        ("skipped", "i8"),  # the cells left out there
        ("offset", "f4"),  # added to the signal, so that a splice makes no step
        ("lean", "f4"),  # positive if the signal rises faster than it falls
        ("traces", "f4", (3, HISTORY)),
    ]
)

EVENT = np.dtype(
    [
        ("kind", "i8"),
        ("slot", "i8"),
        ("known_ns", "i8"),
        ("time_ns", "i8"),  # of a peak; at a tick, the time up to which peaks have been found
        ("clock_s", "f8"),  # the same time on the clock
        ("height", "f4"),  # at a tick, the greatest since the last
        ("background", "f4"),
        ("sharpness", "f4"),
        ("amplitude", "f4"),
        ("shape", "f4", (SHAPE,)),
    ]
)


class Filters(NamedTuple):
    """`band` filters the signal's differences, and `smooth` the square of the result.

    Both are symmetric, so that every wave is delayed alike. A pulse wave has no `smooth`: its
    strength is its slope. A peak is the strongest point within `reach` cells, and its shape is
    taken every `stride` cells.
    """

    band: NDArray[np.float32]
    smooth: NDArray[np.float32]
    reach: int
    stride: int


@kernel
def _convolve(source: Any, taps: Any, target: Any, count: int) -> None:
    out = target[HISTORY : HISTORY + count]
    for n in range(count):
        out[n] = 0
    for k in range(len(taps)):
        tap, past = taps[k], source[HISTORY - k :]
        for n in range(count):
            out[n] += tap * past[n]


@kernel
def _filter(traces: Any, work: Any, filters: Filters, count: int) -> None:
    raw, band, strength = traces[RAW], traces[BAND], traces[STRENGTH]
    for n in range(HISTORY - len(filters.band), HISTORY + count):
        work[np.uint64(n)] = raw[np.uint64(n)] - raw[np.uint64(n - 1)]
    _convolve(work, filters.band, band, count)
    if len(filters.smooth):
        for n in range(HISTORY - len(filters.smooth), HISTORY + count):
            work[np.uint64(n)] = band[np.uint64(n)] ** 2
        _convolve(work, filters.smooth, strength, count)
        for n in range(HISTORY, HISTORY + count):
            strength[np.uint64(n)] = np.sqrt(strength[np.uint64(n)])
    else:
        for n in range(HISTORY, HISTORY + count):
            strength[np.uint64(n)] = band[np.uint64(n)]


@kernel(fastmath={"reassoc"})
def _background(strength: Any, first: int, stop: int) -> float:
    """The mean of the values below the mean: the strength between beats."""
    total = low = count = np.float32(0)
    for n in range(first, stop):
        total += abs(strength[np.uint64(n)])
    mean = total / np.float32(stop - first)
    for n in range(first, stop):
        value = abs(strength[np.uint64(n)])
        low += value if value <= mean else np.float32(0)
        count += np.float32(value <= mean)
    return float(low / max(count, 1))


@kernel
def _describe(event: Any, raw: Any, centre: int, shift: float, stride: int) -> None:
    """The wave's amplitude, its sharpness, and its shape with no trend and unit length."""
    first = centre - stride * SHAPE // 2 - (shift < 0)
    part = shift + (shift < 0)
    shape = event["shape"]
    mean = tilt = 0.0
    for k in range(SHAPE):
        n = first + stride * k
        shape[k] = (1 - part) * raw[n] + raw[n + 1] + part * raw[n + 2] - 2 * raw[centre]
        mean += shape[k] / SHAPE
        tilt += shape[k] * (k - (SHAPE - 1) / 2) * (12 / (SHAPE**3 - SHAPE))
    energy = 0.0
    low = high = shape[0]
    for k in range(SHAPE):
        low, high = min(low, shape[k]), max(high, shape[k])
        shape[k] -= mean + tilt * (k - (SHAPE - 1) / 2)
        energy += shape[k] ** 2
    scale = 1 / np.sqrt(energy) if energy else 0.0
    for k in range(SHAPE):
        shape[k] *= scale
    event["amplitude"] = (high - low) / 2
    event["sharpness"] = event["height"] / event["amplitude"] if high > low else 0


@kernel
def find_peaks(
    rows: NDArray[np.void], segments: Segments, cells: Cells, filters: Filters
) -> NDArray[np.void]:
    """Peaks and ticks, by slot and then in the order in which they become known."""
    count, reach = len(segments.slots), filters.reach
    events = np.empty(
        cells.offsets[count] // reach + cells.offsets[count] // TICK_CELLS + 2 * count, EVENT
    )
    traces = np.empty((3, HISTORY + BLOCK), np.float32)
    work = np.empty(HISTORY + BLOCK, np.float32)
    raw, strength = traces[RAW], traces[STRENGTH]
    pulsatile = len(filters.smooth) == 0
    delay = (len(filters.band) + max(len(filters.smooth) - 1, 0)) // 2
    wait = max(reach, filters.stride * SHAPE // 2 + 2 - delay)
    done = 0
    for i in range(count):
        row = rows[segments.slots[i]]
        values = cells.values[cells.offsets[i] : cells.offsets[i + 1]]
        lag_ns = int(CELL_NS + segments.steps_ns[i]) // 2
        at = 0
        while at < len(values):
            cell = cells.firsts[i] + at
            if np.isnan(values[at]):
                if cell % TICK_CELLS == 0:
                    event = events[done]
                    event["kind"], event["slot"] = BLIND_TICK, segments.slots[i]
                    event["known_ns"] = cell * CELL_NS
                    done += 1
                at += 1
                continue
            kept = row["traces"]
            if row["clock"] == 0 or cell != row["cell"] + 1:
                row["offset"] = kept[RAW, HISTORY - 1] - values[at]
                row["splice"] = row["clock"]
                row["skipped"] = cell - row["cell"] - 1 if row["clock"] else 0
            for trace in range(3):
                for n in range(HISTORY):
                    traces[trace, n] = kept[trace, n]
            length, offset = 0, row["offset"]
            while length < min(BLOCK, len(values) - at) and not np.isnan(values[at + length]):
                raw[HISTORY + length] = values[at + length] + offset
                length += 1
            _filter(traces, work, filters, length)

            next_tick = -cell % TICK_CELLS
            sign = np.float32(-1 if row["lean"] < -0.15 else 1)
            for n in range(length):
                now = HISTORY + n
                top = now - wait
                height = sign * strength[np.uint64(top)]
                before = sign * strength[np.uint64(top - 1)]
                after = sign * strength[np.uint64(top + 1)]
                is_peak = height > before and height >= after and height > 0
                if is_peak:
                    for k in range(2, reach + 1):
                        if sign * strength[top - k] >= height or sign * strength[top + k] > height:
                            is_peak = False
                            break
                if not is_peak and n != next_tick:
                    continue
                clock = row["clock"] + n - wait - delay
                time_ns = (cell + n - wait - delay) * CELL_NS - lag_ns
                if clock < row["splice"]:
                    time_ns -= row["skipped"] * CELL_NS
                background = _background(strength, now - min(128, row["clock"] + n), now + 1)
                if is_peak and clock >= 0:
                    shift = 0.5 * (before - after) / (before - 2.0 * height + after)
                    event = events[done]
                    event["kind"], event["slot"] = PEAK, segments.slots[i]
                    event["known_ns"] = (cell + n) * CELL_NS
                    event["time_ns"] = time_ns + int(shift * CELL_NS)
                    event["clock_s"] = (clock + shift) * CELL_S
                    event["height"], event["background"] = height, background
                    _describe(event, raw, top - delay, shift, filters.stride)
                    done += 1
                if n == next_tick:
                    next_tick += TICK_CELLS
                    event = events[done]
                    event["kind"], event["slot"] = TICK, segments.slots[i]
                    event["known_ns"], event["time_ns"] = (cell + n) * CELL_NS, time_ns
                    event["clock_s"], event["background"] = clock * CELL_S, background
                    low = high = strength[now]
                    for k in range(now - (HISTORY if pulsatile else TICK_CELLS), now):
                        low, high = min(low, strength[k]), max(high, strength[k])
                    event["height"] = max(high, -low)
                    done += 1
                    if pulsatile and high > 0 > low:
                        row["lean"] += ((high + low) / (high - low) - row["lean"]) / 32
                        sign = np.float32(-1 if row["lean"] < -0.15 else 1)

            for trace in range(3):
                for n in range(HISTORY):
                    kept[trace, n] = traces[trace, length + n]
            row["clock"] += length
            row["cell"] = cell + length - 1
            at += length
    return events[:done]
