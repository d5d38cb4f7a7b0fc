"""Requirements on a closed loop, as STL over the signals of a trace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.loop.closed import SIGNALS
from vitalward.assurance.loop.days import Values
from vitalward.errors import InputError, suggest
from vitalward.monitors.stl import Formula, Monitor, parse
from vitalward.monitors.stl.operators import TIE
from vitalward.monitors.yaml_files import YamlFile
from vitalward.signals.times import FOREVER, format_duration

SHIPPED_FILE = Path(__file__).with_suffix(".yaml")
# The shipped requirements on what happens to the patient, as against what the controller does.
OUTCOMES = ("NoSevereLow", "LowsAreShort", "HighsAreShort")
_GLUCOSES, _LEAST_MG_DL = ("glucose", "reading", "predicted"), 20


class Run(Protocol):
    @property
    def times_ns(self) -> NDArray[np.int64]: ...
    @property
    def signals(self) -> dict[str, Values]: ...


@dataclass(frozen=True)
class Requirement:
    """`floor` is the least robustness that a run can have, where that is known."""

    name: str
    text: str
    formula: Formula
    floor: float | None = None

    def robustness(self, run: Run) -> float:
        """Positive if the run satisfies it, and negative if not."""
        return robustness(self.formula, run)


@lru_cache(maxsize=1_024)
def _monitor(formula: Formula) -> Monitor:
    return Monitor(formula)


def margins(formula: Formula, times_ns: NDArray[np.int64], signals: dict[str, Values]) -> Values:
    """The engine's robustness at every row. A zero becomes ±TIE, by the verdict."""
    monitor = _monitor(formula)
    columns = {name: signals[name] for name in monitor.signals}
    try:
        results = monitor.update(times_ns, None, None, **columns), monitor.finish()
    except BaseException:  # Ctrl-C must not leave half a run in the monitor
        _monitor.cache_clear()
        raise
    values = np.concatenate([result.robustness for result in results])
    return np.where(values == 0, TIE * np.concatenate([r.verdict for r in results]), values)


def robustness(formula: Formula, run: Run) -> float:
    """At the start of the run. A formula that the run cannot decide is refused, never passed."""
    times_ns = run.times_ns
    run_ns = int(times_ns[-1] + times_ns[1] - 2 * times_ns[0])
    if run_ns < formula.future_ns < FOREVER:
        raise InputError(
            f"{formula} looks {format_duration(formula.future_ns)} ahead, and a run lasts "
            f"{format_duration(run_ns)}: give a longer --duration"
        )
    value = float(margins(formula, times_ns, run.signals)[0])
    if math.isnan(value):
        raise InputError(f"{formula} is unknown on a run: avoid dividing by 0 and roots below 0")
    if math.isinf(value):
        raise InputError(
            f"{formula} is decided by times outside the run: give a longer --duration, or keep "
            "off its ends, as in always[5min,11h](...)"
        )
    return value


def loop_formula(text: str) -> Formula:
    """A formula over the loop's signals that looks beyond the first step."""
    formula = parse(text)
    if unknown := [name for name in formula.names if name not in SIGNALS]:
        raise InputError(
            f"the loop has no signal {unknown[0][:40]}; {suggest(unknown[0], SIGNALS)}"
        )
    for low in filter(_is_in_mmol_l, formula.walk()):
        raise InputError(f"{low} is read in mg/dL: multiply a limit in mmol/L by 18")
    if not formula.future_ns:
        raise InputError(f"this is judged at the start of a run only; write always({formula})")
    return formula


def _is_in_mmol_l(part: Formula) -> bool:
    """Such a floor would be met by every run."""
    return (
        part.group == "COMPARE"
        and any(side.name in _GLUCOSES for side in part.operands)
        and any(side.op == "number" and 0 < side.value < _LEAST_MG_DL for side in part.operands)
    )


class _Entry(msgspec.Struct):
    name: str
    require: str
    text: str = ""
    floor: float | None = None


class _File(msgspec.Struct):
    version: Literal[1]
    requirements: list[_Entry]


def load_requirements(path: Path = SHIPPED_FILE) -> dict[str, Requirement]:
    file = YamlFile(path, _File)
    found: dict[str, Requirement] = {}
    for index, entry in enumerate(file.value.requirements):
        if entry.name in found or not entry.name.isidentifier():
            problem = f"{entry.name[:60]!r} cannot be a name; use letters and digits, once each"
            file.error(("requirements", index, "name"), problem)
        with file.at("requirements", index, "require"):
            formula = loop_formula(entry.require)
            found[entry.name] = Requirement(entry.name, entry.text, formula, entry.floor)
    if not found and not file.is_faulty:
        file.error(("requirements",), "there are no requirements; add one")
    file.check()
    return found


def choose(path: Path | None, asked: Sequence[str], usual: Sequence[str] = ()) -> list[Requirement]:
    """Each of `asked` is a formula, or a name in the file at `path` or else the shipped one.

    With none asked, it is the `usual` shipped ones, or all in the file.
    """
    known = load_requirements(path or SHIPPED_FILE)
    asked = asked or (not path and usual) or list(known)
    chosen = []
    for place, text in enumerate(dict.fromkeys(asked), 1):
        if text in known:
            chosen.append(known[text])
        elif text.isidentifier():
            raise InputError(f"there is no requirement {text[:60]}; {suggest(text, known)}")
        else:
            chosen.append(Requirement(f"Formula{place}", text, loop_formula(text)))
    return chosen
