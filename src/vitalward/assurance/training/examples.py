"""One person's recording, and what followed each of its readings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.models.forecast import HORIZONS_NS, ForecastModel, Forecasts, GlucoseForecasts
from vitalward.models.forecast.history import blank_history, describe
from vitalward.models.forecast.network import HIGHEST_MG_DL, LOWEST_MG_DL, Floats
from vitalward.models.forecast.stage import NEAR_NS
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import GLUCOSE_ABOVE_RANGE_MG_DL, GLUCOSE_HOLD_NS
from vitalward.signals.recordings import Recording
from vitalward.signals.times import FOREVER, MINUTE

Person = Mapping[str, Series]
Times = NDArray[np.int64]

# A consensus low is 15 minutes under 70 mg/dL, and ends after as long back inside. A reading
# stands until the next, and a minute is allowed for a sensor's timing.
LOW_MG_DL = 70.0
EVENT_NS = 14 * MINUTE


class Examples(NamedTuple):
    """The readings with a forecast and an unbroken hour after them.

    `low_in_min` is the time until the next consensus low begins: 0 or less during one.
    """

    inputs: Floats
    changes: Floats
    low_in_min: Floats


def person_of(recording: Recording) -> Person:
    """The signals that the forecaster reads, in slot 0 and without missing samples."""
    person: dict[str, Series] = {}
    for name in ("glucose", "bolus", "carbs", "basal"):
        if name == "glucose" or name in recording.signals:
            times_ns, values = recording.samples(name)
            known = ~np.isnan(values)
            person[name] = series_of(times_ns[known], values[known])
    if not len(person["glucose"].slots):
        raise InputError(f"{recording.patient}: every glucose reading is missing")
    return person


def about(people: Sequence[Person], steps: int, seed: int) -> dict[str, Any]:
    """What a model file says of its training. The spans let a test leave those readings out."""
    spans_ns = [person["glucose"].times_ns[[0, -1]].tolist() for person in people]
    return {"people": len(people), "steps": steps, "seed": seed, "spans_ns": spans_ns}


def series_of(times_ns: Times, values: NDArray[np.floating]) -> Series:
    return Series(np.zeros(len(times_ns), np.int64), times_ns, values.astype(np.float64))


def forecasts_of(model: ForecastModel, person: Person) -> Forecasts:
    stage = GlucoseForecasts(model)
    stage.grow(1)
    return stage.update(person)


def in_range(glucose: Series) -> NDArray[np.float64]:
    known = np.nan_to_num(glucose.values, posinf=GLUCOSE_ABOVE_RANGE_MG_DL)
    return np.clip(known, LOWEST_MG_DL, HIGHEST_MG_DL)


def outcomes(glucose: Series, offsets_ns: Times = HORIZONS_NS) -> NDArray[np.float64]:
    """The reading nearest to each offset from each reading, or NaN if none is near."""
    times_ns = glucose.times_ns
    wanted_ns = times_ns[:, None] + offsets_ns
    nearest = np.searchsorted(times_ns[:-1] + np.diff(times_ns) // 2, wanted_ns)
    near = abs(times_ns[nearest] - wanted_ns) <= NEAR_NS
    return np.where(near, in_range(glucose)[nearest], np.nan)


def low_events(glucose: Series) -> Times:
    """A row for each consensus low: the times of its first reading and of the first after it."""
    times_ns, low = glucose.times_ns, glucose.values < LOW_MG_DL
    gap = np.diff(times_ns, prepend=times_ns[0]) > GLUCOSE_HOLD_NS
    firsts = np.flatnonzero(gap | np.diff(low, prepend=~low[0]))
    until_ns = np.where(np.roll(gap, -1), times_ns + 5 * MINUTE, np.roll(times_ns, -1))
    until_ns[-1] = times_ns[-1] + 5 * MINUTE
    events: list[list[int]] = []
    for first, last in zip(firsts, [*(firsts[1:] - 1), -1], strict=True):
        if not low[first]:
            continue
        if events and times_ns[first] - events[-1][1] < EVENT_NS:
            events[-1][1] = until_ns[last]
        elif until_ns[last] - times_ns[first] >= EVENT_NS:
            events.append([times_ns[first], until_ns[last]])
    return np.array(events, np.int64).reshape(-1, 2)


def inputs_of(person: Person) -> tuple[Floats, NDArray[np.bool_]]:
    """The network's inputs at each reading, and whether it has a forecast."""
    rows = np.zeros(1, GlucoseForecasts.ROW)
    rows["history"] = blank_history()
    described = describe(rows, person)
    return described.inputs, described.reasons == 0


def examples_of(person: Person) -> Examples:
    inputs, usable = inputs_of(person)
    times_ns, values = person["glucose"].times_ns, in_range(person["glucose"])
    run_ends_ns = times_ns[np.append(np.diff(times_ns) > GLUCOSE_HOLD_NS, True)]
    usable &= run_ends_ns[np.searchsorted(run_ends_ns, times_ns)] >= times_ns + HORIZONS_NS[-1]
    now_ns = times_ns[usable]
    changes = np.interp(now_ns[:, None] + HORIZONS_NS, times_ns, values) - values[usable, None]
    onsets_ns, ends_ns = low_events(person["glucose"]).T
    next_ns = np.append(onsets_ns, FOREVER)[np.searchsorted(ends_ns, now_ns, "right")]
    low_in_min = (next_ns - now_ns) / MINUTE
    return Examples(inputs[usable], changes.astype(np.float32), low_in_min.astype(np.float32))


def variations(person: Person) -> list[Person]:
    """The person as recorded, as a 15-minute sensor would have, and with no doses entered."""
    glucose = person["glucose"]
    _, firsts = np.unique(glucose.times_ns // (15 * MINUTE), return_index=True)
    thinned = series_of(glucose.times_ns[firsts], glucose.values[firsts])
    return [person, {**person, "glucose": thinned}, {"glucose": glucose}]
