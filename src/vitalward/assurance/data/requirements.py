"""The data requirements of Bagheri et al. (arXiv 2211.15413), by their ids.

The paper words them and sets no numbers, so the limits here are ours.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from vitalward.assurance.data.datasheet import KINDS, SPANS, Datasheet, Profile
from vitalward.assurance.data.measures import Measures, measure
from vitalward.assurance.data.people import History

Status = Literal["met", "violated", "unknown", "inapplicable"]
Judged = tuple[Status, str]

DESIDERATA = {"R": "relevance", "C": "completeness", "A": "accuracy", "B": "balance"}

_LONGEST_INTERVAL_MIN = 5.5
_MEAL_SIZES_G = {"under 30 g": (0, 30), "of 30 to 60 g": (30, 60), "larger": (60, np.inf)}
_FEWEST_EXAMPLES = 10
_LEAST_WEAR_PERCENT = 70  # the consensus on CGM metrics asks for this much
_MOST_FAULTY_PERCENT = 1
_MOST_STICK_ERROR_PERCENT = 15
_MOST_DAILY_U = 200
_MOST_DAILY_U_PER_KG = 2
_RAREST_CLASS_PERCENT = 1
_COMPARABLE = 3  # the largest group over the smallest


class Finding(NamedTuple):
    id: str
    desideratum: str
    requirement: str
    status: Status
    figures: str


class DataSet:
    def __init__(self, people: Sequence[History], sheet: Datasheet) -> None:
        self.measures = {person.name: measure(person) for person in people}
        self.sheet = sheet
        self._profiles = {name: sheet.people.get(name, Profile()) for name in self.measures}

    def findings(self) -> list[Finding]:
        return [
            Finding(f"DR.{key}", DESIDERATA[key[0]], text, *judge(self))
            for key, (text, judge) in _REQUIREMENTS.items()
        ]

    def figures(self) -> list[dict[str, Any]]:
        """A row a person."""
        return [_row(name, own) for name, own in self.measures.items()]

    def total(self, measure: str) -> Any:
        return np.sum([getattr(own, measure) for own in self.measures.values()], axis=0)

    def said(self, trait: str) -> list[Any]:
        values = (getattr(profile, trait) for profile in self._profiles.values())
        return [value.casefold() if isinstance(value, str) else value for value in values]

    def by_trait(self, judge: Callable[[list[Any], list[Any]], Judged], *traits: str) -> Judged:
        parts: list[Judged] = []
        for trait in traits:
            said, intended = self.said(trait), getattr(self.sheet.intended, trait)
            if self.sheet.synthetic and trait in ("sensor_site", "insulin"):
                return "inapplicable", "the data is synthetic"
            if not intended or None in said:
                lack = f"everyone's {trait}" if intended else f"the intended {trait}"
                parts.append(("unknown", f"no datasheet gives {lack}"))
                continue
            status, words = judge(said, [v.casefold() if trait in KINDS else v for v in intended])
            parts.append((status, f"{trait}: {words}"))
        return _together(*parts)

    def declared(self, amount: str, words: str) -> Judged:
        if None in (said := self.said(amount)) and not any(said):
            return "unknown", f"no datasheet gives {amount}"
        return _met(any(said), f"{sum(filter(None, said)):,.0f} {words}")

    def format(self) -> Judged:
        intervals = [own.interval_min for own in self.measures.values()]
        slow = sum(not 0 < interval <= _LONGEST_INTERVAL_MIN for interval in intervals)
        undosed = sum(not own.doses for own in self.measures.values())
        words = f"the usual interval is at most {max(intervals):.3g} min"
        return _met(not slow and not undosed, f"{words}; {undosed} of the people have no insulin")

    def meals(self) -> Judged:
        grams = np.concatenate([own.meals_g for own in self.measures.values()])
        sizes = {n: int(((a <= grams) & (grams < b)).sum()) for n, (a, b) in _MEAL_SIZES_G.items()}
        words = ", ".join(f"{count:,} {name}" for name, count in sizes.items())
        meals = _met(min(sizes.values()) >= _FEWEST_EXAMPLES, f"meals: {words}")
        return _together(meals, self.declared("exercise_hours", "hours of exercise"))

    def extremes(self) -> Judged:
        lows, highs = self.total("lows"), self.total("highs")
        return _met(min(lows, highs) >= _FEWEST_EXAMPLES, f"{lows:,} lows and {highs:,} highs")

    def day_and_night(self) -> Judged:
        by_hour = self.total("by_hour")
        words = (
            f"each hour of the day has {by_hour.min():,.0f} to {by_hour.max():,.0f} hours of data"
        )
        hours = _met(0 < by_hour.max() <= _COMPARABLE * by_hour.min(), words)
        return _together(hours, self.declared("sick_days", "days of illness"))

    def recorded(self) -> Judged:
        wear = min(_percent(own.hours, own.span_hours) for own in self.measures.values())
        jumps, unusable = self.total("jumps"), self.total("unusable")
        faulty = _percent(jumps + unusable, self.total("readings"))
        parts = [
            _met(wear >= _LEAST_WEAR_PERCENT, f"the least wear is {wear:.1f}%"),
            _met(
                faulty <= _MOST_FAULTY_PERCENT,
                f"{jumps:,} impossible jumps and {unusable:,} unusable values ({faulty:.2f}%)",
            ),
        ]
        errors = np.concatenate([own.stick_errors_percent for own in self.measures.values()])
        if len(errors) >= _FEWEST_EXAMPLES:
            words = f"{errors.mean():.1f}% from {len(errors):,} finger sticks on average"
            parts.append(_met(errors.mean() <= _MOST_STICK_ERROR_PERCENT, words))
        return _together(*parts)

    def insulin(self) -> Judged:
        if not self.total("doses"):
            return "unknown", "no insulin is recorded"
        units = [own.most_daily_u for own in self.measures.values()]
        limits = [
            _MOST_DAILY_U_PER_KG * kg if kg else _MOST_DAILY_U for kg in self.said("weight_kg")
        ]
        over = int(np.greater(units, limits).sum())
        return _met(
            not over,
            f"at most {max(units):.0f} U in a day; {over} of the people are over the limit",
        )

    def balance(self) -> Judged:
        low, high = (
            _percent(self.total(f"{c}_hours"), self.total("hours")) for c in ("low", "high")
        )
        shares = low, 100 - low - high, high
        words = "{:.2f}% low, {:.2f}% in range, {:.2f}% high".format(*shares)
        parts = [_met(min(shares) >= _RAREST_CLASS_PERCENT, words)]
        hours = [own.hours for own in self.measures.values()]
        groups: dict[str, Sequence[Any]] = {"person": list(self.measures)}
        for kind, labels in (groups | {kind: self.said(kind) for kind in KINDS}).items():
            totals = dict.fromkeys(labels, 0.0)
            for label, own in zip(labels, hours, strict=True):
                totals[label] += own / 24
            if len(totals) > 1 and None not in totals:
                least, most = min(totals.values()), max(totals.values())
                words = f"{least:,.0f} to {most:,.0f} days by {kind}"
                parts.append(_met(most <= _COMPARABLE * least, words))
        return _together(*parts)


def _within(said: list[Any], intended: list[Any]) -> Judged:
    if isinstance(intended[0], str):
        outside = sum(value not in intended for value in said)
    else:
        outside = sum(not intended[0] <= value <= intended[1] for value in said)
    return _met(not outside, f"{outside} of {len(said)} people are outside what is intended")


def _covers(said: list[Any], intended: list[Any]) -> Judged:
    counts = Counter(said)
    words = ", ".join(f"{counts[kind]} {kind}" for kind in intended)
    return _met(all(counts[kind] for kind in intended), words)


def _combinations(data: DataSet) -> Judged:
    """Each half of the intended ages, with each half of the intended weights."""
    stated = data.by_trait(lambda *_: ("met", ""), *SPANS)
    if stated[0] != "met":
        return stated
    halves = []
    for span in SPANS:
        (least, most), said = getattr(data.sheet.intended, span), data.said(span)
        halves.append([{v <= (least + most) / 2} if least < most else {True, False} for v in said])
    seen = {(a, w) for ages, weights in zip(*halves, strict=True) for a in ages for w in weights}
    return _met(len(seen) == 4, f"{len(seen)} of 4 quarters of age by weight have a person")


_REQUIREMENTS: Mapping[str, tuple[str, Callable[[DataSet], Judged]]] = {
    "R1": (
        "Sensors were worn at intended sites, which also bears on accuracy (DR.A1)",
        lambda data: data.by_trait(_within, "sensor_site"),
    ),
    "R2": ("Everyone has a reading every 5 minutes or sooner, and insulin", DataSet.format),
    "R3": ("The insulin is of an intended type", lambda data: data.by_trait(_within, "insulin")),
    "R4": (
        "The people have the intended diabetes",
        lambda data: data.by_trait(_within, "diabetes"),
    ),
    "R5": (
        "The people are of the intended ages, and every intended sex and ethnicity is present",
        lambda data: _together(
            data.by_trait(_within, "age"), data.by_trait(_covers, "sex", "ethnicity")
        ),
    ),
    "C1": (f"There are {_FEWEST_EXAMPLES} meals of each size, and exercise", DataSet.meals),
    "C2": (
        "Every intended sensor site is present",
        lambda data: data.by_trait(_covers, "sensor_site"),
    ),
    "C3": ("The intended ages and weights are present, in combination", _combinations),
    "C4": (f"There are {_FEWEST_EXAMPLES} lows and as many highs", DataSet.extremes),
    "C5": ("Day, night and illness are present", DataSet.day_and_night),
    "A2": (
        f"Wear is {_LEAST_WEAR_PERCENT}% or more, faults are at most {_MOST_FAULTY_PERCENT}%, and "
        f"any finger sticks agree within {_MOST_STICK_ERROR_PERCENT}%",
        DataSet.recorded,
    ),
    "A3": (
        f"Daily insulin is within {_MOST_DAILY_U_PER_KG} U/kg, "
        f"or {_MOST_DAILY_U} U without a weight",
        DataSet.insulin,
    ),
    "B1": (
        f"Lows and highs are each {_RAREST_CLASS_PERCENT}% of the time or more, and no person or "
        f"group has over {_COMPARABLE} times another's data",
        DataSet.balance,
    ),
}


def _met(is_met: object, figures: str) -> Judged:
    return "met" if is_met else "violated", figures


def _together(*parts: Judged) -> Judged:
    worst_first: tuple[Status, ...] = "violated", "unknown", "met"
    status = next(one for one in worst_first if any(one == part[0] for part in parts))
    return status, "; ".join(words for _, words in parts)


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def _row(name: str, own: Measures) -> dict[str, Any]:
    return {
        "person": name,
        "days": round(own.hours / 24, 1),
        "wear_percent": round(_percent(own.hours, own.span_hours), 1),
        "low_percent": round(_percent(own.low_hours, own.hours), 2),
        "high_percent": round(_percent(own.high_hours, own.hours), 2),
        "lows": own.lows,
        "highs": own.highs,
        "meals": len(own.meals_g),
        "most_daily_u": round(own.most_daily_u, 1),
    }
