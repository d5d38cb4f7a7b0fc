"""Takes a patient's merged events into the judge's memory, running the checks on each beat."""

from typing import Any

from vitalward.kernel import kernel
from vitalward.models.cardiac import blame, enrolment, liveliness, shape, template
from vitalward.models.cardiac.events import BREAK, FAINT, MOTION, PPG
from vitalward.models.cardiac.layout import AWAY_S, CLEAR, USABLE_S, Finding
from vitalward.models.cardiac.merging import WAIT_S
from vitalward.models.cardiac.timing import HISTORY, PAIRS
from vitalward.signals.times import MILLISECOND, SECOND

_MOTION_G = 0.25  # a wider range within a second is walking or more, and shakes a pulse sensor
_SHAKEN_S = 3
_FOLLOW_RADIANS = 0.002  # the most that one beat turns the profile's form
# A lossy sensor sends exact samples near an alarm, and those are not the wearer's usual beats.
_INTERLUDE_S = 300


@kernel
def shaken(patient: Any, channel: int, second: int) -> bool:
    """Whether motion is drawing waves of its own on this signal."""
    return bool(channel == PPG and second - patient["clock"]["moved"] <= _SHAKEN_S)


@kernel
def _only_timed(patient: Any, event: Any) -> bool:
    """A reconstruction is, and so are exact samples soon after one if there is no profile."""
    channel = event["channel"]
    interlude = event["second"] - patient["tracks"][channel]["redrawn"] <= _INTERLUDE_S
    return bool(event["redrawn"] or (interlude and not patient["own"][channel]["enrolled"]))


@kernel
def _check(patient: Any, beat: Any, rhythm_changed: bool) -> float:
    """Run the checks on one beat, or learn from it. Returns its weight in the timing check."""
    channel, second = beat["channel"], beat["second"]
    track, own = patient["tracks"][channel], patient["own"][channel]
    looks, life = patient["shapes"][channel], patient["lives"][channel]
    model = patient["templates"][channel]
    weight = shape.observe(looks, model, beat)
    if shaken(patient, channel, second):
        weight = 0.0
    liveliness.observe(life, beat, rhythm_changed)
    track["repeat"] = beat["repeat"]
    if _only_timed(patient, beat):
        looks["foreign"] = max(0.0, looks["foreign"] - 1)
        return 0.0 if beat["kind"] == FAINT else weight
    if not own["enrolled"]:
        if beat["kind"] == FAINT:
            return 0.0
        if weight > 0.5:
            enrolment.learn(patient, channel, beat["repeat"])
        return weight

    # Hum repeats as faithfully as a new shape, but does not stand out from its background.
    distinct = min(weight, max(0.0, 3 * float(beat["quality"]) - 0.8))
    if beat["kind"] == FAINT:  # it may be a pacemaker's spike, so only its timing can accuse
        shape.weigh(looks, own, model, channel, distinct)
        looks["stranger"] = 0
        return distinct
    is_own = shape.weigh(looks, own, model, channel, weight)
    liveliness.weigh(life, own, channel, weight, is_own, blame.breathing(patient, second))
    clear = track["suspicion"] < CLEAR and track["finding"] == Finding.CONSISTENT.value
    if clear and weight > 0.5 and (is_own or blame.accepted(patient, channel)):
        template.follow(model, looks["form"], _FOLLOW_RADIANS)
    return weight if is_own or channel >= PPG else distinct


@kernel
def _take_beat(patient: Any, beat: Any) -> None:
    track, beats = patient["tracks"][beat["channel"]], patient["beats"][beat["channel"]]
    n, times_ns, weights = beats["count"], beats["times_ns"], beats["weights"]
    last, before = (n - 1) % HISTORY, (n - 2) % HISTORY
    interval_ns = beat["time_ns"] - times_ns[last]
    rhythm_changed = abs(interval_ns - times_ns[last] + times_ns[before]) > 2.5 * MILLISECOND
    weight = _check(patient, beat, rhythm_changed) if beat["height"] > 0 else 0.0

    interval_s = min(3.0, max(0.2, interval_ns / SECOND))
    departure = min(0.5, abs(1 - track["interval_s"] / interval_s))
    track["upset"] += 0.15 * max(0.2, min(weight, weights[last])) * (departure - track["upset"])
    track["interval_s"] += (interval_s - track["interval_s"]) / min(n + 1, 40)
    track["usable"] += weight * min(1.5, interval_s) / USABLE_S
    if weight > 0.3:
        track["clean"] = beat["second"]
    times_ns[n % HISTORY], weights[n % HISTORY] = beat["time_ns"], weight
    beats["count"] += 1


@kernel
def take(patient: Any, event: Any) -> bool:
    """Take in an event. False if it is of no use for its second."""
    channel, second, clock = event["channel"], event["second"], patient["clock"]
    if channel == MOTION:
        if event["height"] > _MOTION_G:
            clock["moved"] = max(clock["moved"], second)
        return False
    track = patient["tracks"][channel]
    away = second - track["marked"] > AWAY_S
    if event["kind"] == BREAK:
        shape.interrupt(patient["shapes"][channel])
        for p in range(len(PAIRS)):
            patient["pairs"][p]["stepped"] |= channel in (PAIRS[p, 0], PAIRS[p, 1])
    if event["kind"] <= FAINT:
        if away or second <= clock["second"]:
            return False
        _take_beat(patient, event)
        return True
    # Nothing waits for a signal that is away, so its first seconds may or may not come in time.
    # They are always left out, which makes the outcome the same either way.
    if away and second <= event["time_ns"] // SECOND + WAIT_S:
        return False
    track["run_ns"] = event["time_ns"]
    if second <= clock["second"]:
        track["late"] = clock["second"]
        return False
    only_timed = _only_timed(patient, event)
    if away and not patient["own"][channel]["enrolled"] and not only_timed:
        track["enrol_s"] += WAIT_S
    track["marked"] = second
    track["redrawn_s"] = track["redrawn_s"] + 1 if only_timed else 0
    if event["redrawn"]:
        track["redrawn"] = second
    return True
