"""Writing one waveform as a WFDB record. The wfdb library needs a record in memory."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.frames import Waveform
from vitalward.signals.recordings.runs import BLOCK_SAMPLES, Spool, in_pieces
from vitalward.signals.recordings.scales import LARGEST_16, LARGEST_32, Scale, find_scale
from vitalward.signals.times import SECOND

# WFDB has no gaps, only missing samples. This many are a day at 1,000 Hz, and 170 MB.
_MOST_FILLED = 86_400_000
_MOST_LEVELS = 2**20


def write_wfdb(frames: Iterable[Waveform], header: Path) -> None:
    """Write `header` and the `.dat` file beside it, once all the frames have been read.

    Counts of a converter are kept exactly. Other values are rounded to 32 bits.
    """
    if not re.fullmatch(r"[\w-]+", header.stem, re.ASCII):
        raise InputError(f"{header}: name a WFDB record with letters, digits, _ and - only")
    spool, first, filled = Spool(), None, 0
    for frame in in_pieces(frames):
        first = first or frame
        if frame.rate_hz != first.rate_hz:
            raise InputError(f"{frame.signal} changes its rate, which WFDB cannot hold: write CSV")
        gap = max(
            round((frame.start_ns - first.start_ns) * frame.rate_hz / SECOND) - spool.count, 0
        )
        if (filled := filled + gap) > _MOST_FILLED:
            raise InputError(f"{frame.signal} has gaps too long for WFDB: write EDF or CSV")
        for done in range(0, gap, BLOCK_SAMPLES):
            spool.append(np.full(min(BLOCK_SAMPLES, gap - done), np.nan))
        spool.append(frame.values)
    if first is None:
        raise InputError(f"{header}: there are no samples to write")

    levels, few = spool.levels(_MOST_LEVELS)
    levels = np.union1d(levels, [0])
    peak = max(float(np.abs(levels).max()), 1e-9)
    scale = (find_scale(levels) if few else None) or Scale(float(f"{LARGEST_32 / 2 / peak:.1g}"))
    bits = 16 if np.abs(scale.counts(levels)).max() <= LARGEST_16 else 32
    checksum, initial = 0, None
    with header.with_suffix(".dat").open("wb") as file:
        for block in spool.blocks():
            counts = np.where(np.isfinite(block), scale.counts(block), -(2 ** (bits - 1)))
            file.write(counts.astype(f"<i{bits // 8}").tobytes())
            checksum += int(counts.sum())
            initial = int(counts[0]) if initial is None else initial
    start = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=first.start_ns // 1_000)
    when = f" {start.time().isoformat()} {start:%d/%m/%Y}" if first.start_ns else ""
    unit = (BUILT_IN[first.signal].unit if first.signal in BUILT_IN else "") or "NU"
    gain, rate = (np.format_float_positional(x, trim="-") for x in (scale.per_unit, first.rate_hz))
    header.write_text(
        f"{header.stem} 1 {rate} {spool.count}{when}\n"
        f"{header.stem}.dat {bits} {gain}({-round(scale.offset)})/{unit} {bits} 0 {initial} "
        f"{(checksum + 2**15) % 2**16 - 2**15} 0 {first.signal}\n"
    )
