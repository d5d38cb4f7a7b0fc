"""The stage that forecasts at each glucose reading, and learns as each forecast comes due."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.forecast.history import HISTORY, Described, blank_history, describe
from vitalward.models.forecast.layout import ASSURED, FEATURES, STEP_NS, STEPS, Reason
from vitalward.models.forecast.network import ACTIVATIONS, Floats, forecast, low_risk_percent
from vitalward.models.forecast.personal import PERSONAL, learn
from vitalward.models.forecast.profiles import pack_profile, unpack_profile
from vitalward.models.forecast.shift import FALLING_STEP, SHIFT, note_fall, novelty
from vitalward.models.forecast.uncertainty import (
    ABOVE,
    BELOW,
    CALIBRATION,
    PROCESS,
    SIGMA,
    assurance_percent,
    calibrate,
    expect_error,
)
from vitalward.models.forecast.weights import ForecastModel
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import GLUCOSE_HOLD_NS
from vitalward.signals.state import StateTable
from vitalward.signals.times import MINUTE, NEVER, SECOND

# Forecasts this far apart are kept until they come due, so a fast sensor teaches no more. Closer
# ones, such as scans among a slow sensor's history, are kept while there is this much room.
AWAITED_SPACING_NS = 270 * SECOND
AWAITED = 15
SPARE = 3
# A reading this near a horizon is its outcome. Failing one, the line between two readings is, but
# it is smoother than a reading and so counts for little in the intervals.
NEAR_NS = STEP_NS // 2
BETWEEN_WEIGHT = 0.1
# A larger error, at any horizon, teaches only as much as this one would.
MOST_TAUGHT_MG_DL = 90.0

_AWAITED = np.dtype(
    [
        ("time_ns", "i8"),
        ("due", "i4"),
        ("weight", "f4"),
        ("now", "f4"),
        ("size", "f4"),
        ("features", "f4", FEATURES),
        *((name, "f4", STEPS) for name in ("predicted", "lower", "upper", "actual")),
    ]
)
_ROW = np.dtype(
    [
        ("last_ns", "i8"),
        ("last", "f8"),
        ("made", "i8"),
        ("awaited", _AWAITED, AWAITED),
        ("history", HISTORY),
        ("personal", PERSONAL),
        ("calibration", CALIBRATION),
        ("shift", SHIFT),
    ]
)
_SCRATCH = np.dtype([("network", ACTIVATIONS), ("process", PROCESS)])


class Forecasts(NamedTuple):
    """A row for each glucose reading. Where `reason` is not `Reason.NONE`, the figures are NaN.

    `predicted`, its 90% interval and the error's sigma, `spread`, are in mg/dL, with a column for
    each of HORIZONS_NS. `low_risk` is the chance in percent that a low is about to begin or has,
    and `assurance` that the error at 30 minutes is within its limit. `novelty` is over 1 for data
    unlike the training data, and the forecast is then `untrusted` until it is well under 1.
    """

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    predicted: Floats
    lower: Floats
    upper: Floats
    spread: Floats
    low_risk: Floats
    assurance: Floats
    novelty: Floats
    untrusted: NDArray[np.bool_]
    reason: NDArray[np.int8]


class GlucoseForecasts(StateTable):
    """Forecasts `glucose`, with the help of `bolus` and `carbs` if they come.

    A forecast counts the doses before its reading, so it is the same whether a dose at the
    reading's own time arrives with it or later. State saved under other weights does not load.
    """

    ROW = _ROW

    def __init__(self, model: ForecastModel) -> None:
        super().__init__(_ROW, version=zlib.crc32(b"1", model.checksum), last_ns=NEVER)
        self.model = model
        self._blank["awaited"]["due"], self._blank["awaited"]["time_ns"] = STEPS, NEVER
        self._blank["history"] = blank_history()
        self._blank["personal"]["weights"] = model.weights["forecast"]["last"]
        self._blank["calibration"]["scales"] = model.weights["error"]["scales"]
        self._scratch = np.zeros(1, _SCRATCH)

    def update(self, series: Mapping[str, Series]) -> Forecasts:
        given = describe(self.rows, series)
        count = len(given.slots)
        paths = np.full((4, count, STEPS), np.nan, np.float32)
        figures = np.full((3, count), np.nan, np.float32)
        untrusted = np.zeros(count, np.bool_)
        out = Forecasts(*given[:2], *paths, *figures, untrusted, given.reasons)  # type: ignore[call-arg]
        _follow(self.rows, self.model.weights, given, self._scratch, out)
        return out

    def reenrol(self, slot: int) -> None:
        """Forget what was learned of the patient. Forecasts go on, from the shipped weights."""
        for part in ("awaited", "personal", "calibration", "shift"):
            self.rows[part][slot] = self._blank[part][0]
        self.rows["history"]["habits"][slot] = self._blank["history"]["habits"][0]

    def export_profile(self, slot: int) -> bytes | None:
        """What was learned, in a format that outlasts `save`'s, or None if nothing was."""
        row = self.rows[slot]
        return pack_profile(row, self.model.checksum) if row["personal"]["examples"] else None

    def import_profile(self, slot: int, profile: bytes) -> bool:
        """False, with nothing changed, if it is corrupt or was learned under other weights."""
        return unpack_profile(profile, self.rows[slot], self.model.checksum)


@kernel
def _follow(rows: Any, models: Any, given: Described, scratches: Any, out: Forecasts) -> None:
    model, scratch = models[0], scratches[0]
    for i in range(len(given.slots)):
        if given.reasons[i] == Reason.MISSING.value:
            continue
        row, time_ns, now = rows[given.slots[i]], given.times_ns[i], np.float64(given.values[i])
        for k in range(row.made, row.made + AWAITED):
            _settle(row, model, row.awaited[k % AWAITED], time_ns, now)
        minutes = (time_ns - row.last_ns) / MINUTE
        row.last_ns, row.last = time_ns, now
        if given.reasons[i] != Reason.NONE.value:
            continue

        inputs, path, scales = given.inputs[i], out.predicted[i], row.calibration.scales
        out.low_risk[i] = low_risk_percent(model.low, inputs, scratch.network)
        forecast(model.forecast, row.personal.weights, inputs, now, time_ns, scratch.network, path)
        size, variance = expect_error(model.error, inputs, scratch.process)
        for j in range(STEPS):
            out.lower[i, j] = max(path[j] - size * scales[BELOW, j], 0.0)
            out.upper[i, j] = path[j] + size * scales[ABOVE, j]
            out.spread[i, j] = size * scales[SIGMA, j]
        out.assurance[i] = assurance_percent(path[ASSURED], out.spread[i, ASSURED])
        limits = model.error.shift_limits
        out.novelty[i] = novelty(row.shift, limits, given.noise[i], variance, minutes)
        out.untrusted[i] = row.shift.untrusted

        since_ns = time_ns - row.awaited[(row.made - 1) % AWAITED].time_ns
        if since_ns >= AWAITED_SPACING_NS or row.awaited[(row.made + SPARE) % AWAITED].due == STEPS:
            made = row.awaited[row.made % AWAITED]
            row.made += 1
            made.time_ns, made.due, made.now, made.size = time_ns, 0, now, size
            made.weight = min(since_ns, 15 * MINUTE) / STEP_NS
            for j in range(FEATURES):
                made.features[j] = scratch.network.features[j]
            for j in range(STEPS):
                made.predicted[j] = path[j]
                made.lower[j], made.upper[j] = out.lower[i, j], out.upper[i, j]


@kernel
def _settle(row: Any, model: Any, made: Any, time_ns: int, now: float) -> None:
    """Judge the horizons of a forecast that a new reading has passed, and learn after the last."""
    while made.due < STEPS:
        step: Any = np.int64(made.due)
        due_ns = made.time_ns + (step + 1) * STEP_NS
        if due_ns > time_ns:
            return
        made.due += 1
        after_ns, before_ns = due_ns - row.last_ns, time_ns - due_ns
        made.actual[step] = row.last + (now - row.last) * after_ns / (time_ns - row.last_ns)
        outcome: float = np.float64(made.actual[step])
        weight = BETWEEN_WEIGHT
        if time_ns - row.last_ns > GLUCOSE_HOLD_NS:
            made.weight = weight = 0.0
        if min(after_ns, before_ns) <= NEAR_NS:
            outcome, weight = row.last if after_ns < before_ns else now, 1.0
        calibrate(row.calibration, model.error, made, step, outcome, weight)
        if step == FALLING_STEP:
            sigma = made.size * row.calibration.scales[SIGMA, step]
            note_fall(row.shift, (made.predicted[step] - outcome) / sigma, 5.0 * made.weight)
        if made.due == STEPS and made.weight > 0:
            _teach(row, model, made)


@kernel
def _teach(row: Any, model: Any, made: Any) -> None:
    worst = MOST_TAUGHT_MG_DL
    for j in range(STEPS):
        worst = max(worst, abs(made.actual[j] - made.predicted[j]))
    for j in range(STEPS - 1, -1, -1):
        made.actual[j] -= made.actual[j - 1] if j else made.now
    weight = made.weight * MOST_TAUGHT_MG_DL / worst
    learn(row.personal, model.forecast.last, made.features, made.actual, weight)
