"""Sampled channels of any file, made into signals: in our units, checked, short gaps bridged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.recordings.labels import Label, named_by_user
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.options import ReadOptions
from vitalward.signals.recordings.readings import IMPOSSIBLE, YEARS, blank_impossible
from vitalward.signals.recordings.recording import Contents
from vitalward.signals.recordings.runs import Mended, Run, Values, bridge
from vitalward.signals.times import FOREVER, to_ns
from vitalward.signals.units import convert, unit_size

# An ECG swings by 0.1 to 10 mV, so by 100 or more in µV.
_ECG_SWING_MV = (0.02, 50.0)
_PROBES = 5
_PROBE_S = 4


def start_time_ns(start: datetime | None, options: ReadOptions, notes: Notes) -> int:
    """The time of a header's local date and time."""
    if start is None:
        return 0
    if start.year not in YEARS:
        # De-identified records are dated centuries ahead, past what int64 nanoseconds hold.
        year = 1970 + (start.year - 1970) % 100
        notes.say(f"dated {start.year}, which is out of range: read as {year}")
        new_year = start.replace(month=1, day=1)
        start = new_year.replace(year=year) + (start - new_year)
    return to_ns(start.replace(tzinfo=options.zone))


def add_channels(
    contents: Contents,
    labels: Sequence[Label],
    chosen: Mapping[str, Sequence[int]],
    runs: Mapping[int, Sequence[Run]],
    options: ReadOptions,
    *,
    verbatim: bool = False,
) -> None:
    """Add the `chosen` channels, whose `runs` are in the file's units.

    `verbatim` is for our own exports, whose gaps and amplitudes read back as they were written.
    """
    contents.named.update(named_by_user(labels, options))
    for name, places in chosen.items():
        signal = options.catalogue[name]
        axes = [runs[place] for place in places]
        if not axes[0]:
            continue
        if axes[0][-1].end_ns >= FOREVER:
            raise InputError(f"{name} ends after the year 2115: check its rate and its times")
        if len({tuple((run.start_ns, run.count) for run in axis) for axis in axes}) > 1:
            contents.notes.say(f"{name} left out: its axes are not sampled together")
            continue
        unit = options.units.get(name) or _stated_unit(name, labels[places[0]], options, contents)
        if unit is None:
            continue
        if name.startswith("ecg") and not verbatim:
            unit = _plausible_ecg_unit(name, unit, axes[0], options, contents.notes)
        contents.labels[name] = labels[places[0]].text
        contents.runs[name] = []
        for together in zip(*axes, strict=True):
            read = partial(_converted, together, unit, signal.unit)
            run = replace(together[0], source=read, offset=0)
            if not verbatim:
                if signal.form == "waveform":
                    mended = Mended(run, bridge, f"gaps of a few samples in {name} bridged")
                else:
                    mended = Mended(run, partial(blank_impossible, name), IMPOSSIBLE.format(name))
                contents.mended.append(mended)
                run = replace(run, source=mended)
            contents.runs[name].append(run)


def note_unused(labels: Sequence[Label], chosen: Mapping[str, Sequence[int]], notes: Notes) -> None:
    """Say which channels are left out, or refuse a file where that is all of them."""
    used = {place for places in chosen.values() for place in places}
    unused = ", ".join(f"{i + 1} {label.text!r}" for i, label in enumerate(labels) if i not in used)
    if not used:
        raise InputError(
            f"none of its channels ({unused}) is a known signal: name one, as in --channel ecg=1"
        )
    if unused:
        notes.say(f"channels not read (--channel SIGNAL=NUMBER reads one): {unused}")


def _stated_unit(name: str, label: Label, options: ReadOptions, contents: Contents) -> str | None:
    target = options.catalogue[name].unit
    if not label.unit and target == "mg/dL":
        raise InputError(f"{name} has no unit: add --unit {name}=mg/dL or --unit {name}=mmol/L")
    try:
        unit_size(label.unit or target, target)
    except InputError as error:
        mend = f"{error}, as in --unit {name}={target}"
        if name == "ecg" or name in options.channels:
            raise InputError(f"{name}: {mend}") from None
        contents.notes.say(f"{name} left out: {mend}")
        return None
    return label.unit or target


def _converted(axes: Sequence[Run], unit: str, target: str, first: int, stop: int) -> Values:
    values = axes[0].read(first, stop)
    for axis in axes[1:]:
        values = np.hypot(values, axis.read(first, stop))
    return values if unit == target else convert(values, unit, target)


def _plausible_ecg_unit(
    name: str, unit: str, runs: Sequence[Run], options: ReadOptions, notes: Notes
) -> str:
    """Correct µV labelled mV. A small signal is never amplified: it may be asystole."""
    run = max(runs, key=lambda run: run.count)
    size = min(run.count, max(round(_PROBE_S * run.rate_hz), 1))
    firsts = np.linspace(0, run.count - size, _PROBES).astype(int).tolist()
    probes = [values[np.isfinite(values)] for values in (run.read(i, i + size) for i in firsts)]
    swings = [swing for probe in probes if len(probe) and (swing := float(np.ptp(probe)))]
    if not swings:
        return unit
    swing_mv = sorted(swings)[len(swings) // 2] * unit_size(unit, "mV")
    least, most = _ECG_SWING_MV
    if least <= swing_mv <= most:
        return unit
    if most < swing_mv <= 1_000 * most and unit_size(unit, "mV") == 1 and name not in options.units:
        notes.say(
            f"{name} swings by {swing_mv:.0f}, which is implausible in mV: read as µV "
            f"(--unit {name}=mV keeps it as written)"
        )
        return "uV"
    notes.say(
        f"{name} swings by {swing_mv:.3g} mV, which is implausible: "
        f"if it is not in {unit}, add --unit {name}=UNIT"
    )
    return unit
