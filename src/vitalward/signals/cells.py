"""Waveforms of any rate, averaged onto a grid of cells that is aligned to absolute time.

Cell `n` is the mean over the `cell_ns` before the time `n × cell_ns`, each sample being held until
the next. So a cell needs no sample later than its time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.signals.batches import Segments
from vitalward.signals.times import MILLISECOND

# Missing samples repeat the last one for this long, or for this many if that is longer.
BRIDGE_NS = 50 * MILLISECOND
BRIDGE_SAMPLES = 5
# Anything larger is no measurement, and its square would overflow single precision.
LARGEST_SAMPLE = 1e15
# Cutting a run into segments rounds their start times. So small a shift leaves the clock alone.
ROUNDING_NS = 10_000

GRID_STATE = np.dtype(
    [
        ("anchor_ns", "i8"),  # the time of sample 0 of the run
        ("step_ns", "f8"),
        ("taken", "i8"),  # samples since the anchor
        ("cell", "i8"),  # the cell being filled
        ("area", "f8"),  # its sum so far, in sample steps
        ("held", "f8"),  # the last sample, after bridging
        ("missing", "i8"),  # missing samples in a row
    ]
)


class Cells(NamedTuple):
    """For each segment, its cells `values[offsets[i]:offsets[i + 1]]`, from number `firsts[i]`."""

    firsts: NDArray[np.int64]
    offsets: NDArray[np.int64]
    values: NDArray[np.float32]


@kernel
def resample(rows: NDArray[np.void], segments: Segments, cell_ns: int) -> Cells:
    """The cells that these segments complete. A cell with an unbridged missing sample is NaN."""
    count = len(segments.slots)
    room = 0
    for i in range(count):
        length = segments.offsets[i + 1] - segments.offsets[i]
        room += int((length + 1) * segments.steps_ns[i] / cell_ns) + 3
    firsts = np.empty(count, np.int64)
    offsets = np.empty(count + 1, np.int64)
    values = np.empty(room, np.float32)
    offsets[0] = done = 0
    for i in range(count):
        row = rows[segments.slots[i]]
        samples = segments.samples[segments.offsets[i] : segments.offsets[i + 1]]
        start_ns, step_ns = segments.starts_ns[i], segments.steps_ns[i]
        shift_ns = start_ns - row["anchor_ns"] - row["taken"] * row["step_ns"]
        if not segments.joined[i] or row["step_ns"] == 0 or abs(shift_ns) > cell_ns:
            # The first cell is filled out with the first sample. No cell is ever made twice.
            first = -(-start_ns // cell_ns)
            row["cell"] = max(first, row["cell"]) if row["step_ns"] else first
            row["held"] = samples[0] if abs(samples[0]) < LARGEST_SAMPLE else np.nan
            row["area"] = row["held"] * (start_ns - (row["cell"] - 1) * cell_ns) / step_ns
            row["anchor_ns"], row["step_ns"], row["taken"] = start_ns, step_ns, 0
            row["missing"] = 0
        elif abs(shift_ns) > ROUNDING_NS or step_ns != row["step_ns"]:
            row["area"] = (row["area"] * row["step_ns"] + row["held"] * shift_ns) / step_ns
            row["anchor_ns"], row["step_ns"], row["taken"] = start_ns, step_ns, 0

        firsts[i] = row["cell"]
        bridge = max(BRIDGE_SAMPLES, int(BRIDGE_NS / step_ns))
        area, held, missing, taken = row["area"], row["held"], row["missing"], row["taken"]
        edge_ns = row["cell"] * cell_ns - row["anchor_ns"]
        edge, share = edge_ns / step_ns, step_ns / cell_ns
        for k in range(len(samples)):
            if abs(samples[k]) < LARGEST_SAMPLE:
                held, missing = samples[k], 0
            else:
                missing += 1
                if missing > bridge:
                    held = np.nan
            area += held
            taken += 1
            while edge < taken - 1e-6:
                beyond = held * (taken - edge)
                values[np.uint64(done)] = (area - beyond) * share
                area = beyond
                done += 1
                edge_ns += cell_ns
                edge = edge_ns / step_ns
        row["cell"] += done - offsets[i]
        row["area"], row["held"], row["missing"], row["taken"] = area, held, missing, taken
        offsets[i + 1] = done
    return Cells(firsts, offsets, values)
