"""Which peaks are beats.

A peak has evidence for being a beat, and a step from one beat to the next has a cost, both on a
scale like log odds. A peak is taken if the best sequence with it beats the best without it, over
the peaks that follow within HORIZON_S. This one rule does the work of a refractory period, a
T-wave test and a search back. Heights, amplitudes and backgrounds are natural logarithms here, so
that only ratios matter.

Time alone never lowers the bar: the cost of a late beat is capped, so a long pause gains nothing
from a doubtful peak. The usual interval comes from the beats taken, so it would confirm itself at
any multiple of the true one. It therefore counts for less while it turns away the beats' like.
"""

from typing import Any, NamedTuple

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.peaks import SHAPE, SHAPE_LENGTH
from vitalward.signals.times import SECOND


class Weights(NamedTuple):
    """One kind of signal's weights. `x_from` and `x_cap` are where the term `x` begins and ends."""

    bias: float
    height: float  # for height over that of recent beats
    amplitude: float  # for amplitude over that of recent beats
    floor: float  # no beat is further below their height than this
    contrast: float  # for height over the background before the peak
    contrast_cap: float
    contrast_after: float  # against a background that is higher after it
    contrast_first: float  # the contrast of a beat when none has been learned
    clear_from: float  # the contrast that `excuse` and `relearn` need
    like: float  # for the shape of a recent beat
    foe: float  # against being more like a refused peak than any beat, in shape and height
    excuse: float  # the share of smallness that a beat's very shape excuses, as after a gain change
    run: float  # for a large wave that repeats fast, as in ventricular tachycardia
    blunt: float  # against little height for the amplitude: P and T waves
    blunt_from: float
    spike: float  # against a pacemaker's spike with no beat behind it
    spike_from: float
    spike_sharpness: float
    overdue: float  # against any peak in a pause
    close: float  # the cost of beats closer than `close_from`, in seconds
    close_from: float
    echo: float  # the cost of a lesser wave just after a beat: a T wave or a dicrotic wave
    echo_from: float
    echo_blunt: float  # how much bluntness counts in that, beside height
    echo_s: float  # how long that lasts at 60 a minute
    herald: float  # the cost of a lesser wave just before a beat: a P wave
    early: float  # the costs of an interval shorter or longer than usual
    early_from: float
    early_excuse: float  # the share of earliness that a beat's very shape excuses
    late: float
    late_from: float
    late_cap: float
    irregular: float  # how much an irregular rhythm lessens those two
    learn_from: float  # the evidence of a beat that is worth learning from
    relearn: float  # for a smaller wave that repeats: in learning, and after RELEARN_S of pause


REFRACTORY_S = 0.2  # 300 a minute
HORIZON_S = 1.1
# A beat with this much evidence waits only for a rival that is too close for both to be beats.
SURE, RIVAL_S = 4.5, 0.3
QUEUE = 12  # over the horizon and a tick, peaks are rarely closer than their reach of 0.11 s
KEPT = 8  # beats, refused peaks and latest peaks whose shapes are remembered
BEATS, FOES, LATEST = 0, KEPT, 2 * KEPT
# Correlations of shape: where likeness begins to count, and that of one wave with itself in noise.
ALIKE, SAME = 0.7, 0.9
HEIGHT_MISMATCH = 0.25  # correlation lost for a factor of e between two heights
# Levels that fewer matching beats than this have confirmed are dropped in a pause of DOUBT_S.
CONFIRMED, DOUBT_S = 3, 3.0
RELEARN_S = 10.0
# Trust in the usual interval: the share lost with each refused peak that was like the beats, and
# the share of the loss regained with each beat. One such peak to a beat leaves a quarter of it.
TRUST_LOST, TRUST_REGAINED = 0.3, 0.1

WAVE = np.dtype(
    [
        ("time_ns", "i8"),
        ("clock_s", "f8"),
        ("height", "f4"),
        ("amplitude", "f4"),
        ("background", "f4"),
        ("background_after", "f4"),
        ("evidence", "f4"),
        ("like", "f4"),  # its best correlation with a recent beat
        ("repeats", "f8"),  # 0 to 1: how surely it is the same wave as a recent peak
        ("abruptness", "f4"),
        ("typical", "f4"),  # its mean correlation with them, less the mismatch of heights
        ("shape", "i2", (SHAPE,)),
    ]
)

CHOICE_FIELDS = [
    ("queued", "i8"),  # undecided peaks, from waves[1]. waves[0] is the last beat.
    ("beats", "i8"),  # since the signal began or restarted
    ("timed", "i8"),  # intervals since then
    ("learned", "i8"),
    ("confirmed", "i8"),
    ("foes", "i8"),
    ("peaks", "i8"),
    ("height", "f8"),  # of recent beats
    ("amplitude", "f8"),
    ("abruptness", "f8"),
    ("interval_s", "f8"),
    ("order", "f8"),  # 1 for a regular rhythm, towards 0 for an irregular or unknown one
    ("distrust", "f8"),  # 0 to 1: how much less than `order` the usual interval counts
    ("intervals_s", "f4", (KEPT,)),  # the latest first
    ("latest_s", "f8", (KEPT,)),
    ("heights", "f4", (3 * KEPT,)),
    ("amplitudes", "f4", (3 * KEPT,)),
    ("shapes", "i2", (3 * KEPT, SHAPE)),
    ("confirmations", "f4", (2, 2 * KEPT)),  # heights and amplitudes of beats that matched another
]


@kernel
def ramp(value: float, zero: float, one: float) -> float:
    return min(1.0, max(0.0, (value - zero) / (one - zero)))


@kernel
def quantile(values: Any, count: int, share: float) -> float:
    """A quantile of the first `count` of KEPT values: the mean of those nearest in rank."""
    rank = share * (count - 1)
    lower = upper = np.inf
    for i in range(count):
        up_to = 0
        for j in range(KEPT):  # a fixed length is one vector operation
            up_to += (values[j] <= values[i]) & (j < count)
        lower = min(lower, values[i] if up_to > int(rank) else np.inf)
        upper = min(upper, values[i] if up_to - 1 >= rank else np.inf)
    return (lower + upper) / 2


@kernel
def _remember(row: Any, wave: Any, place: int) -> None:
    for j in range(SHAPE):
        row["shapes"][place, j] = wave["shape"][j]
    row["heights"][place], row["amplitudes"][place] = wave["height"], wave["amplitude"]


@kernel
def _seconds(earlier: Any, later_ns: int) -> float:
    return float((later_ns - earlier["time_ns"]) * (1 / SECOND))


@kernel
def _weigh(row: Any, wave: Any, pause_s: float, w: Weights, dots: Any) -> float:
    """The evidence that a peak is a beat, whatever its neighbours are."""
    for k in range(3 * KEPT):
        product = np.int32(0)
        for j in range(SHAPE):
            product = np.int32(product + wave["shape"][j] * row["shapes"][k, j])
        dots[0, k] = dot = np.float32(product) * np.float32(1 / SHAPE_LENGTH**2)
        dots[1, k] = dot - np.float32(HEIGHT_MISMATCH) * abs(wave["height"] - row["heights"][k])
    like = twin = typical = foe = again = fast = 0.0
    known = min(row["learned"], KEPT)
    for k in range(known):
        like, twin = max(like, dots[0, BEATS + k]), max(twin, dots[1, BEATS + k])
        typical += dots[1, BEATS + k]
    for k in range(KEPT):
        foe, again = max(foe, dots[1, FOES + k]), max(again, dots[1, LATEST + k])
        if REFRACTORY_S < wave["clock_s"] - row["latest_s"][k] < 0.45:
            fast = max(fast, dots[1, LATEST + k])
    wave["like"], wave["typical"] = like, typical / max(known, 1)
    wave["repeats"] = ramp(again, 0.93, 0.98)

    contrast = min(wave["height"] - wave["background"], w.contrast_cap)
    sharpness = wave["height"] - wave["amplitude"]
    blunt = w.blunt * max(0.0, w.blunt_from - sharpness)
    run = w.run * ramp(fast, 0.8, 0.95)
    if not known:
        return float(4 * (contrast - w.contrast_first) - blunt + max(run, 3 * wave["repeats"]))
    height, amplitude = wave["height"] - row["height"], wave["amplitude"] - row["amplitude"]
    if height < w.floor:
        return -np.inf
    run *= ramp(amplitude, -0.7, -0.2)
    clear = ramp(contrast, w.clear_from, w.clear_from + 0.8)
    if pause_s > RELEARN_S and again > SAME:
        lift = min(w.relearn * clear, max(0.0, -height))
        height, amplitude = height + lift, amplitude + lift
    size = w.height * min(height, 0.7) + w.amplitude * min(amplitude, 0.7)
    # A P wave can have the shape of a small QRS complex, but it is blunter.
    as_sharp = ramp(sharpness - (row["height"] - row["amplitude"]), -0.4, -0.15)
    size -= min(size, 0.0) * w.excuse * clear * as_sharp * ramp(like, SAME, 1.0)
    shape = w.like * ramp(like, ALIKE, 1.0)
    shape -= w.foe * max(0.0, foe - max(twin, ALIKE)) / (1 - ALIKE)
    spike = ramp(wave["abruptness"] - max(w.spike_from, row["abruptness"]), 0.0, 0.15) ** 2
    spike *= w.spike * ramp(sharpness, w.spike_sharpness - 0.3, w.spike_sharpness)
    overdue = w.overdue * ramp(pause_s / max(row["interval_s"], 0.5), 1.5, 2.5)
    clarity = w.contrast * (contrast - 1.5)
    return float(w.bias + size + clarity + shape + run - blunt - spike - overdue)


@kernel
def _evidence(wave: Any, w: Weights) -> float:
    before = min(wave["height"] - wave["background"], w.contrast_cap)
    after = wave["height"] - wave["background_after"]
    return float(wave["evidence"] - w.contrast_after * max(0.0, before - after))


@kernel
def _trust(row: Any) -> float:
    return float(row["order"] * (1 - row["distrust"]))


@kernel
def _lateness(row: Any, interval_s: float, w: Weights) -> float:
    excess = max(0.0, interval_s / row["interval_s"] - w.late_from)
    return float(_trust(row) * min(w.late_cap, w.late * excess))


@kernel
def _echo(row: Any, first: Any, second: Any, w: Weights) -> float:
    """How much `second` looks like an after-wave of `first`: soon, lower and blunter."""
    lower = first["height"] - second["height"]
    blunter = lower - (first["amplitude"] - second["amplitude"])
    # Repolarisation lasts as the root of the interval (Bazett).
    left_s = w.echo_s * np.sqrt(min(max(row["interval_s"], 0.4), 2.0))
    left_s -= _seconds(first, second["time_ns"])
    lesser = max(0.0, lower + w.echo_blunt * blunter - w.echo_from)
    return float(w.echo * ramp(left_s, -0.05, 0.125) * lesser)


@kernel
def _step_cost(row: Any, first: Any, second: Any, w: Weights) -> float:
    """The cost of `second` being the next beat after `first`."""
    interval_s, usual_s = _seconds(first, second["time_ns"]), row["interval_s"]
    if interval_s < REFRACTORY_S:
        return np.inf
    cost = w.close * max(0.0, min(w.close_from, usual_s) - interval_s)
    cost += _echo(row, first, second, w)
    cost += w.herald * ramp(interval_s, 0.35, 0.25) * max(0.0, second["height"] - first["height"])
    # Without this excuse, a rate that suddenly doubled could be read as unchanged for ever.
    early = w.early * (1 - w.early_excuse * ramp(min(first["like"], second["like"]), SAME, 0.98))
    cost += early * _trust(row) * max(0.0, w.early_from - interval_s / usual_s)
    return float(cost + _lateness(row, interval_s, w))


@kernel
def _refuse(row: Any, last: Any, wave: Any) -> None:
    """Remember a wave that came between beats. One at a beat's time may have been a beat."""
    between = _seconds(last, wave["time_ns"]) < 0.9 * row["interval_s"]
    if between and wave["height"] > row["height"] - 2.5:
        _remember(row, wave, FOES + row["foes"] % KEPT)
        row["foes"] += 1


@kernel
def _learn(row: Any, wave: Any) -> None:
    """Update the levels. They fall with recent beats, but rise only with beats that match."""
    _remember(row, wave, BEATS + row["learned"] % KEPT)
    row["learned"] += 1
    known = min(row["learned"], KEPT)
    row["height"] = quantile(row["heights"], known, 0.45)
    row["amplitude"] = quantile(row["amplitudes"], known, 0.45)
    row["abruptness"] += (wave["abruptness"] - row["abruptness"]) / known
    kept = row["confirmations"]
    if wave["like"] > (1 + SAME) / 2:
        place = row["confirmed"] % (2 * KEPT)
        kept[0, place], kept[1, place] = wave["height"], wave["amplitude"]
        row["confirmed"] += 1
    count = min(row["confirmed"], 2 * KEPT)
    if count:
        height = amplitude = 0.0
        for k in range(count):
            height += kept[0, k]
            amplitude += kept[1, k]
        row["height"] = min(row["height"], height / count)
        row["amplitude"] = min(row["amplitude"], amplitude / count)


@kernel
def _time_beat(row: Any, interval_s: float, w: Weights) -> None:
    row["timed"] += 1
    intervals_s, count = row["intervals_s"], min(row["timed"], KEPT)
    for k in range(KEPT - 1, 0, -1):
        intervals_s[k] = intervals_s[k - 1]
    intervals_s[0] = interval_s
    if count >= 2:
        row["interval_s"] = quantile(intervals_s, count, 0.5)
        spread = 0.0
        for k in range(count):
            spread += min(0.5, abs(intervals_s[k] / row["interval_s"] - 1))
        row["order"] = 1 / (1 + w.irregular * spread / count)


@kernel
def consider(row: Any, waves: Any, event: Any, is_peak: bool, w: Weights, dots: Any) -> None:
    """Take in a tick's background, or a peak, which is queued unless no rhythm could excuse it."""
    background = np.log(max(event["background"], np.float32(1e-30)))
    for i in range(1, row["queued"] + 1):
        if event["clock_s"] - waves[i]["clock_s"] < 0.9:
            waves[i]["background_after"] = background
    if not is_peak or row["queued"] == QUEUE:
        return
    pause_s = event["clock_s"] - waves[0]["clock_s"]
    if pause_s > DOUBT_S and row["confirmed"] < CONFIRMED and not row["queued"]:
        row["learned"] = row["confirmed"] = 0
    wave = waves[row["queued"] + 1]
    wave["time_ns"], wave["clock_s"] = event["time_ns"], event["clock_s"]
    wave["height"], wave["amplitude"] = np.log(event["height"]), np.log(event["amplitude"])
    wave["background"] = wave["background_after"] = background
    wave["abruptness"] = event["abruptness"]
    for j in range(SHAPE):
        wave["shape"][j] = event["shape"][j]
    wave["evidence"] = _weigh(row, wave, pause_s, w, dots)
    _remember(row, wave, LATEST + row["peaks"] % KEPT)
    row["latest_s"][row["peaks"] % KEPT] = wave["clock_s"]
    row["peaks"] += 1
    # Deep in a pause no peak is on time, and one that lingered would hold back the alarm.
    timely = pause_s < DOUBT_S
    for i in range(1, row["queued"] + 1):
        timely |= waves[i]["evidence"] > 0
    if wave["evidence"] > (-w.late_cap if timely else 0):
        row["queued"] += 1
    else:
        _refuse(row, waves[0], wave)


@kernel
def is_due(row: Any, waves: Any, now_ns: int, w: Weights) -> bool:
    """Whether the oldest undecided peak has waited long enough."""
    for i in range(1, row["queued"] + 1):
        wait_s = RIVAL_S if _evidence(waves[i], w) > SURE else HORIZON_S
        if _seconds(waves[i], now_ns) > wait_s:
            return True
    return False


@kernel
def decide(row: Any, waves: Any, now_ns: int, w: Weights, best: Any) -> bool:
    """Take the oldest undecided peak off the queue. If it is a beat, it becomes `waves[0]`."""
    last, wave = waves[0], waves[1]
    taken, passed = 0.0, -_lateness(row, _seconds(last, now_ns), w)
    dwarfed = False
    for i in range(row["queued"], 0, -1):
        # best[i] is the score of the best sequence that begins with peak i.
        onward = -_lateness(row, _seconds(waves[i], now_ns), w)
        for j in range(i + 1, row["queued"] + 1):
            onward = max(onward, best[j] - _step_cost(row, waves[i], waves[j], w))
        best[i] = onward + _evidence(waves[i], w)
        passed = max(passed, taken) if i < row["queued"] else passed
        taken = best[i] - (_step_cost(row, last, waves[i], w) if row["beats"] else 0.0)
        # With nothing learned, a P or T wave is known only by the far higher peak after it.
        dwarfed |= not row["learned"] and waves[i]["height"] > wave["height"] + 1
    is_beat = taken > passed and not dwarfed
    if is_beat:
        # A T wave that was learned would vouch for every later one.
        doubt = 2 * _echo(row, last, wave, w) if row["beats"] else 0.0
        # A dropout, which the clock leaves out, may have hidden a beat.
        interval_s = _seconds(last, wave["time_ns"])
        if row["beats"] and interval_s < wave["clock_s"] - last["clock_s"] + REFRACTORY_S:
            _time_beat(row, interval_s, w)
        row["beats"] += 1
        row["distrust"] *= 1 - TRUST_REGAINED
        doubt -= 2 * w.relearn * wave["repeats"]
        if _evidence(wave, w) - doubt > w.learn_from or not row["learned"]:
            _learn(row, wave)
    else:
        _refuse(row, last, wave)
        evidence = _evidence(wave, w)
        if evidence > 0:
            # Deep in a pause the beats' shapes are out of date, so strong evidence must do.
            strong = ramp(evidence, 1.0, SURE) * (_seconds(last, wave["time_ns"]) > DOUBT_S)
            beatlike = max(ramp(wave["typical"], 0.5, SAME), strong)
            row["distrust"] += (1 - row["distrust"]) * TRUST_LOST * beatlike
    for i in range(0 if is_beat else 1, row["queued"]):
        waves[i] = waves[i + 1]
    row["queued"] -= 1
    return bool(is_beat)
