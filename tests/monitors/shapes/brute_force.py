"""Random shapes, and a matcher that tries every split and shares no code with the product's.

A shape is a tree of tuples. Its conditions are text that is both the language's and Python's.
"""

import math
from functools import cache

import numpy as np

from vitalward.monitors.shapes import ShapeEntry, ShapeError, ShapeMatcher, read_shape
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.times import SECOND

PACES = {"exp": [(-1.0, -0.5), (0.25, 0.5)], "sin": [(0.1, 0.2), (0.25, 0.25)]}
MEASURES = {
    "lin": ["slope"],
    "exp": ["amplitude", "limit"],
    "sin": ["amplitude", "mean", "phase"],
}


def random_segment(rng, names):
    """Points are 1 s apart. `names` are bound on every way here, and gain this segment's."""
    family = str(rng.choice(["lin", "lin", "lin", "exp", "sin"]))
    # Three points fit an exponential, and four a sine, so well that the best pace is a toss-up.
    fewest = {"lin": 1, "exp": 3, "sin": 4}[family] + int(rng.integers(2))
    paces = PACES[family][rng.integers(2)] if family in PACES else None
    measures = [*MEASURES[family], "first", "last", "change"]
    conditions = []
    for _ in range(rng.integers(3)):
        measure, bound, sign = rng.choice(measures), round(rng.normal(), 2), rng.choice(["<", ">="])
        match rng.integers(6):
            case 0 | 1 if names:
                name = rng.choice(sorted(names))
                conditions.append(
                    rng.choice(
                        [
                            f"abs({measure} + {name}) <= 1.3 * abs({name}) + 0.2",
                            f"{measure} - {name} / 2 {sign} {bound}",
                            f"duration {rng.choice(['>', '<='])} {name} * 3 + 2.01",
                        ]
                    )
                )
            case 0 | 1 | 2:
                name = str(rng.choice(["a", "b"]))
                conditions.append(f"{name} = {rng.choice([*measures, 'duration'])}")
                names.add(name)
            case 3:
                conditions.append(f"elapsed {rng.choice(['<', '>=', '=='])} {rng.integers(5, 10)}")
            case 4:
                conditions.append(f"error {sign} 0.1")
            case _:
                conditions.append(f"{measure} {sign} {bound}")
    return family, fewest, fewest + int(rng.integers(4)), paces, tuple(conditions)


def random_shape(rng, names, depth):
    match rng.integers(6) if depth else 0:
        case 0:
            return random_segment(rng, names)
        case 1 | 2 | 3:
            return "then", random_shape(rng, names, depth - 1), random_shape(rng, names, depth - 1)
        case 4:
            return "or", *(random_shape(rng, set(names), depth - 1) for _ in range(2))
    counts = [(0, 1), (0, math.inf), (1, math.inf), (2, 2), (0, 2), (2, math.inf)]
    return "repeat", random_shape(rng, set(names), depth - 1), *counts[rng.integers(len(counts))]


def write(shape):
    match shape:
        case "then", first, second:
            return f"{write(first)} {write(second)}"
        case "or", first, second:
            return f"({write(first)} | {write(second)})"
        case "repeat", part, least, most:
            signs = {(0, 1): "?", (0, math.inf): "*", (1, math.inf): "+", (2, 2): "{2}"}
            count = signs.get((least, most), f"{{{least},{most}}}".replace("inf", ""))
            return f"({write(part)}){count}"
    family, fewest, most, paces, conditions = shape
    pace = [f"{'rate' if family == 'exp' else 'frequency'} in {list(paces)}"] if paces else []
    return f"{family}({', '.join([f'duration in [{fewest}s, {most}s]', *pace, *conditions])})"


def random_signal(rng, count):
    """Lines, decays and waves with a little noise, and now and then a missing point."""
    values = [rng.normal()]
    while len(values) < count:
        t = np.arange(1, rng.integers(3, 9))
        curves = [t / 2, 2 * np.expm1(-0.7 * t), np.sin(2 * np.pi * rng.uniform(0.1, 0.25) * t)]
        values += list(values[-1] * 0.8 + rng.normal() * curves[rng.integers(3)])
    values = (values[:count] + rng.normal(0, 0.08, count)).astype(np.float32).astype(float)
    return np.where(rng.random(count) < 0.02, np.nan, values)


def least_squares(family, pace, y):
    t = np.arange(len(y), dtype=float)
    angle = 2 * np.pi * pace * t
    curves = {"lin": [t], "exp": [np.exp(pace * t)], "sin": [np.sin(angle), np.cos(angle)]}[family]
    design = np.column_stack([np.ones(len(y)), *curves])
    level, p, q, *_ = *(weights := np.linalg.lstsq(design, y)[0]), 0
    fitted = design @ weights
    return {
        "error": np.sqrt(np.mean((y - fitted) ** 2)),
        "duration": t[-1],
        "slope": p,
        "first": fitted[0],
        "last": fitted[-1],
        "change": fitted[-1] - fitted[0],
        "limit": level,
        "mean": level,
        "phase": math.atan2(q, p),
        "amplitude": math.hypot(p, q) if family == "sin" else p,
    }


def match_ends(shape, values, tolerance, longest):
    """For each point, whether some match ends there."""

    @cache
    def fit(family, paces, most, first, last):
        if np.isnan(y := values[first : last + 1]).any():
            return {"error": math.inf}
        count = 1 + math.ceil((paces[1] - paces[0]) * most * (4 if family == "exp" else 32))
        fits = (least_squares(family, pace, y) for pace in np.linspace(*paces, count))
        return min(fits, key=lambda one: one["error"])

    @cache
    def ways(*place):
        return set(splits(*place))

    def splits(shape, start, at, names):
        """Each (end, names) of the shape from a point on."""
        match shape:
            case "then", first, second:
                for middle, bound in ways(first, start, at, names):
                    yield from ways(second, start, middle, bound)
            case "or", first, second:
                yield from ways(first, start, at, names)
                yield from ways(second, start, at, names)
            case "repeat", part, least, most:
                if least <= 0:
                    yield at, names
                for middle, bound in ways(part, start, at, names) if most else ():
                    if middle > at or least > 0:
                        rest = "repeat", part, least - 1, most - 1
                        yield from ways(rest, start, middle, bound)
            case family, fewest, most, paces, conditions:
                # The grid of paces is as fine as the longest duration that is allowed needs.
                for words in map(str.split, conditions):
                    if words[0] == "elapsed" and words[1] != ">=":
                        most = min(most, int(words[2]) - (words[1] == "<"))
                most = min(most, longest)
                for end in range(at + fewest, min(at + most, start + longest, len(values) - 1) + 1):
                    measures = fit(family, paces or (0, 0), most, at, end)
                    if measures["error"] > tolerance:
                        continue
                    known = dict(names) | measures | {"elapsed": end - start}
                    for condition in conditions:
                        name, binds, value = condition.partition(" = ")
                        if binds:
                            known[name] = known[value]
                        elif not eval(condition, {}, known):
                            break
                    else:
                        yield end, tuple((name, known[name]) for name in "ab" if name in known)

    ends = np.zeros(len(values), bool)
    for start in range(len(values)):
        for end, _ in ways(shape, start, start, ()):
            ends[end] = True
    return ends


def differences_from_brute_force(seeds):
    """The seeds that differ, then how many shapes were compared and how many of those matched."""
    differing, compared, matched = [], 0, 0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        shape, values = random_shape(rng, set(), depth=3), random_signal(rng, 40)
        # When everything fits, the search holds as many partial matches as its bound allows.
        tolerance = 0.3 if seed % 5 else 30
        try:
            entry = ShapeEntry("spo2", "1s", str(tolerance), write(shape), longest="14s")
            own = ShapeMatcher(read_shape(entry, BUILT_IN))
        except ShapeError as error:
            assert any(
                cause in str(error)
                for cause in ("optional", "allow longer", "no duration", "times the limit")
            )
            continue
        cuts = np.sort(rng.integers(0, 41, 3))
        pieces = zip(np.split(np.arange(40) * SECOND, cuts), np.split(values, cuts), strict=True)
        found = np.concatenate([own.update(Series(0 * t, t, y)).values for t, y in pieces])
        expected = match_ends(shape, values, tolerance, longest=14)
        differing += [seed] * (not np.array_equal(found == 1, expected))
        compared, matched = compared + 1, matched + expected.any()
    return differing, compared, matched
