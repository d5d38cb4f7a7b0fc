"""Peaks that may be beats: bursts of curvature in an ECG, upstrokes in a pulse wave.

This stage measures and does not judge. Missing cells are spliced out, so its clock counts only
the cells that were seen. Each cell's sums run in one fixed order, so that results do not depend on
where a block ends.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.grid import CELL_NS, CELL_S
from vitalward.signals.batches import Segments
from vitalward.signals.catalogue import TICK_NS
from vitalward.signals.cells import Cells

TICK_CELLS = TICK_NS // CELL_NS
HISTORY = 128  # cells kept of the strength, which is the window of the background
RECENT = 64  # cells kept of the signal, enough to describe a peak once it is known
BLOCK = 1024  # cells filtered at once, which stay in the processor's first cache
SHAPE = 16  # points that describe a peak's wave
SHAPE_LENGTH = 2**14  # the length of those points as a vector of whole numbers
RAW, SMOOTH, STRENGTH, WORK = 0, 1, 2, 3
PEAK, TICK, BLIND_TICK = 0, 1, 2

# A pause goes on across a dropout of two one-second frames. A longer one restarts it.
DROPOUT_CELLS = 250
# Strength below this share of the signal's value is the rounding of single precision.
ROUNDING = 2e-6
# The strength of mains hum or of a steady drift never stands this far above its background.
HUM = 1.25
# A wave changes for longer than this. A step to a rail or a converter's last bit does not.
GLITCH_CELLS = 5
# A pulse's steepest rise over two cells is several times its mean change in one. The ripple on an
# idle channel can be as regular as a pulse, but is all change.
RIPPLE = 1.0
# A pulse wave rises faster than it falls. It is taken as upright unless the contrary is plain.
INVERTED_BELOW = -0.1
LEAN_TICKS = 24

PEAKS_STATE = np.dtype(
    [
        ("clock", "i8"),
        ("cell", "i8"),  # the number of the last cell seen
        ("splice", "i8"),  # the clock at the last splice
        ("skipped", "i8"),  # the cells left out there
        ("restart", "i8"),  # the clock at the last splice that was more than a dropout
        ("offset", "f4"),  # added to the signal, so that a splice makes no step
        ("lean", "f4"),  # from −1 to 1, positive if the signal rises faster than it falls
        ("signal", "f4", (2, RECENT)),  # raw and smooth
        ("strength", "f4", (HISTORY,)),
    ]
)

EVENT = np.dtype(
    [
        ("kind", "i8"),
        ("slot", "i8"),
        ("known_ns", "i8"),
        ("time_ns", "i8"),  # of a peak; at a tick, the time up to which peaks have been found
        ("clock_s", "f8"),  # the same time on the clock
        ("restart_s", "f8"),
        ("height", "f4"),  # a peak's strength; at a tick, the greatest since the last
        ("background", "f4"),  # the strength between beats
        ("amplitude", "f4"),  # from the wave's lowest point to its highest
        ("abruptness", "f4"),
        ("shape", "i2", (SHAPE,)),
    ]
)


class Filters(NamedTuple):
    """How a signal's strength is measured. Taps are symmetric, so all waves are delayed alike.

    `low_pass` smooths the signal. An ECG's strength is the root of its squared curvature averaged
    over `window`. A pulse wave has no `window`: its strength is its slope. A peak is the strongest
    point within `reach` cells, and its shape is taken every `stride` cells.
    """

    low_pass: NDArray[np.float32]
    window: NDArray[np.float32]
    reach: int
    stride: int


def hann(cells: int) -> NDArray[np.float32]:
    """A Hann window with no zeros at its ends and a sum of 1."""
    return (np.hanning(cells + 2)[1:-1] * 2 / (cells + 1)).astype(np.float32)


# Indices are unsigned in the hot loops: a signed one may count from the end, and that test keeps
# a loop from being vectorised.
_at = np.uint64


@kernel(inline="always")
def _convolve(source: Any, taps: Any, target: Any, stop: int) -> None:
    for n in range(HISTORY, stop):
        target[_at(n)] = 0
    for k in range(len(taps)):
        tap = taps[k]
        for n in range(HISTORY, stop):
            target[_at(n)] += tap * source[_at(n - k)]


@kernel
def _curvature(smooth: Any, window: Any, work: Any, strength: Any, stop: int) -> None:
    for n in range(HISTORY - len(window), stop):
        bend = (smooth[_at(n)] - smooth[_at(n - 1)]) - (smooth[_at(n - 1)] - smooth[_at(n - 2)])
        work[_at(n)] = bend * bend
    _convolve(work, window, strength, stop)
    for n in range(HISTORY, stop):
        strength[_at(n)] = np.sqrt(strength[_at(n)])


@kernel(fastmath=True)
def _greatest(values: Any, first: int, stop: int, sign: int) -> float:
    greatest = np.float32(0)
    for n in range(first, stop):
        greatest = max(greatest, np.float32(sign) * values[_at(n)])
    return float(greatest)


@kernel
def _slope(row: Any, smooth: Any, strength: Any, stop: int, next_tick: int) -> None:
    """The slope, turned so that upstrokes are positive."""
    sign = -1 if row["lean"] < INVERTED_BELOW else 1
    for n in range(HISTORY, stop):
        strength[n] = sign * (smooth[n] - smooth[n - 2])
        if n == next_tick:
            next_tick += TICK_CELLS
            rise = _greatest(strength, n - HISTORY, n, sign)
            fall = _greatest(strength, n - HISTORY, n, -sign)
            if rise + fall > 0:
                row["lean"] += ((rise - fall) / (rise + fall) - row["lean"]) / LEAN_TICKS
            sign = -1 if row["lean"] < INVERTED_BELOW else 1


@kernel(fastmath=True)
def _background(strength: Any, first: int, stop: int) -> float:
    """The mean of the values below the mean."""
    total = low = count = np.float32(0)
    for n in range(first, stop):
        total += abs(strength[_at(n)])
    mean = total / np.float32(stop - first)
    for n in range(first, stop):
        value = abs(strength[_at(n)])
        low += value if value <= mean else np.float32(0)
        count += np.float32(1) if value <= mean else np.float32(0)
    return float(low / count if count else mean)


@kernel(fastmath=True)
def _changes(raw: Any, first: int, stop: int, least: float) -> tuple[int, float]:
    """How many cells differ from the one before, and by how much on average."""
    count, total = 0, np.float32(0)
    for n in range(first, stop):
        change = abs(raw[_at(n)] - raw[_at(n - 1)])
        count += change > np.float32(least)
        total += change
    return count, float(total / (stop - first))


@kernel
def _abruptness(raw: Any, first: int, stop: int) -> float:
    """The share of the squared slope that lies within three cells: near 1 for a spike or a step."""
    total = most = older = old = np.float32(0)
    for n in range(first, stop):
        new = (raw[_at(n)] - raw[_at(n - 1)]) ** 2
        total += new
        most = max(most, older + old + new)
        older, old = old, new
    return float(most / total) if total > 0 else 1.0


@kernel(fastmath=True)
def _describe(event: Any, smooth: Any, centre: int, shift: float, stride: int, shape: Any) -> None:
    """The wave's amplitude, and its shape with no trend and a fixed length."""
    first = centre - (shift < 0) - stride * SHAPE // 2
    part, base = np.float32(shift + (shift < 0)), smooth[_at(centre)]
    low = high = mean = tilt = energy = np.float32(0)
    for k in range(SHAPE):
        here, there = smooth[_at(first + stride * k)], smooth[_at(first + stride * k + 1)]
        shape[k] = here - base + part * (there - here)
        low, high = min(low, shape[k]), max(high, shape[k])
        mean += shape[k]
        tilt += shape[k] * np.float32(k - (SHAPE - 1) / 2)
    mean, tilt = mean / np.float32(SHAPE), tilt / np.float32((SHAPE**3 - SHAPE) / 12)
    for k in range(SHAPE):
        shape[k] -= mean + tilt * np.float32(k - (SHAPE - 1) / 2)
        energy += shape[k] * shape[k]
    scale = np.float32(SHAPE_LENGTH) / np.sqrt(energy) if energy > 0 else np.float32(0)
    for k in range(SHAPE):
        event["shape"][k] = shape[k] * scale
    event["amplitude"] = high - low


@kernel
def _scan(
    row: Any, traces: Any, stop: int, cell: int, lag_ns: int, filters: Filters, events: Any
) -> int:
    """Write the peaks and ticks of a filtered block that begins at `cell`, and count them."""
    raw, smooth, strength, work = traces[RAW], traces[SMOOTH], traces[STRENGTH], traces[WORK]
    reach, span = filters.reach, filters.stride * SHAPE // 2
    behind = 1 + len(filters.window) // 2  # cells by which strength trails the smooth trace
    wait = max(reach, span + 2 - behind)  # cells from a peak of strength until it is known
    delay = wait + behind + len(filters.low_pass) // 2
    lag_ns -= CELL_NS // 2 * (1 - len(filters.low_pass) % 2)
    next_tick = HISTORY + -cell % TICK_CELLS
    done = 0
    for now in range(HISTORY, stop):
        top = now - wait
        before, height, after = strength[_at(top - 1)], strength[_at(top)], strength[_at(top + 1)]
        is_peak = (height > before) & (height >= after)
        if is_peak:
            is_peak = height >= _greatest(strength, top - reach, top + reach + 1, 1)
        if not is_peak and now != next_tick:
            continue
        seen = row["clock"] + now - HISTORY
        known_ns = (cell + now - HISTORY) * CELL_NS
        time_ns = known_ns - delay * CELL_NS - lag_ns
        if seen - delay < row["splice"]:
            time_ns -= row["skipped"] * CELL_NS
        rounding = ROUNDING * (abs(raw[now]) + abs(row["offset"]))
        background = _background(strength, now - min(HISTORY - 1, seen), now + 1)
        if is_peak:
            changes, change = _changes(raw, now - delay - span, now - delay + span, rounding)
            is_peak = height > max(rounding, HUM * background) and changes > GLITCH_CELLS
            is_peak &= seen >= delay and (len(filters.window) > 0 or change < RIPPLE * height)
        for kind in range(PEAK if is_peak else TICK, TICK + (now == next_tick)):
            event = events[done]
            done += 1
            shift = 0.0
            if kind == PEAK:
                shift = 0.5 * (before - after) / (before - 2.0 * height + after)
                event["height"] = height
                event["abruptness"] = _abruptness(raw, now - delay - 8, now - delay + 9)
                _describe(event, smooth, top - behind, shift, filters.stride, work)
            else:
                next_tick += TICK_CELLS
                recent = _greatest(strength, now - TICK_CELLS, now + 1, 1)
                event["height"] = recent if recent > rounding else 0
            event["kind"], event["background"] = kind, background
            event["known_ns"], event["time_ns"] = known_ns, time_ns + int(shift * CELL_NS)
            event["clock_s"] = (seen - delay + shift) * CELL_S
            event["restart_s"] = row["restart"] * CELL_S
    return done


@kernel
def find_peaks(
    rows: NDArray[np.void], segments: Segments, cells: Cells, filters: Filters
) -> NDArray[np.void]:
    """Peaks and ticks, by slot and then in the order in which they become known."""
    count = len(segments.slots)
    # Equal peaks can be as close as two cells. Room that is never written costs nothing.
    events = np.empty(cells.offsets[count] * 3 // 5 + 2 * count, EVENT)
    traces = np.empty((4, HISTORY + BLOCK), np.float32)
    raw, smooth, strength = traces[RAW], traces[SMOOTH], traces[STRENGTH]
    values = cells.values
    done = 0
    for i in range(count):
        row = rows[segments.slots[i]]
        kept = row["signal"]
        # A cell's mean lags its time by half a cell, and holding a sample by half a step.
        lag_ns = int(CELL_NS + segments.steps_ns[i]) // 2
        at, end, first_event = cells.offsets[i], cells.offsets[i + 1], done
        while at < end:
            cell = cells.firsts[i] + at - cells.offsets[i]
            if np.isnan(values[at]):
                if cell % TICK_CELLS == 0:
                    events[done]["kind"], events[done]["known_ns"] = BLIND_TICK, cell * CELL_NS
                    done += 1
                at += 1
                continue
            if row["clock"] == 0 or cell != row["cell"] + 1:
                row["splice"] = row["clock"]
                row["skipped"] = cell - row["cell"] - 1 if row["clock"] else 0
                if not 0 <= row["skipped"] <= DROPOUT_CELLS:
                    row["restart"] = row["clock"]
                # The last value becomes the zero, so that offsets never add up.
                last = kept[RAW, RECENT - 1]
                for n in range(RECENT):
                    kept[RAW, n] -= last
                    kept[SMOOTH, n] -= last
                row["offset"] = -values[at]
            for n in range(RECENT):
                raw[HISTORY - RECENT + n], smooth[HISTORY - RECENT + n] = kept[0, n], kept[1, n]
            for n in range(HISTORY):
                strength[n] = row["strength"][n]
            length, offset, missing = min(BLOCK, end - at), row["offset"], False
            for n in range(length):
                raw[_at(HISTORY + n)] = values[_at(at + n)] + offset
                missing |= np.isnan(values[_at(at + n)])
            if missing:
                length = 1
                while not np.isnan(values[at + length]):
                    length += 1
            stop = HISTORY + length
            _convolve(raw, filters.low_pass, smooth, stop)
            if len(filters.window):
                _curvature(smooth, filters.window, traces[WORK], strength, stop)
            else:
                _slope(row, smooth, strength, stop, HISTORY + -cell % TICK_CELLS)
            done += _scan(row, traces, stop, cell, lag_ns, filters, events[done:])
            for n in range(RECENT):
                kept[0, n], kept[1, n] = raw[_at(stop - RECENT + n)], smooth[_at(stop - RECENT + n)]
            for n in range(HISTORY):
                row["strength"][n] = strength[_at(length + n)]
            row["clock"] += length
            row["cell"] = cell + length - 1
            at += length
        for n in range(first_event, done):
            events[n]["slot"] = segments.slots[i]
    return events[:done]
