"""What the `assure` commands share: options, and a counter on stderr."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.assurance.loop import Loop

INTERRUPTED = 130
_BETWEEN_COUNTS_S = 2
_LARGEST = 1e9

Asked = Annotated[
    list[str] | None,
    typer.Option(
        "--requirement", metavar="NAME|FORMULA", help="By its name, or in STL. Repeatable."
    ),
]
RequirementFile = Annotated[
    Path | None,
    typer.Option("--requirements", metavar="FILE", help="Use these instead of the shipped ones."),
]
Controller = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="basal-bolus, a .safetensors file of `assure synthesize`, or your own as "
        "file.py:name or module:name.",
    ),
]
PatientSeed = Annotated[
    int | None,
    typer.Option(
        "--patient", metavar="SEED", min=0, help="The patient of `simulate --seed`.  [default: 1]"
    ),
]
Model = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A real patient's model, from `assure fit`.")
]
Duration = Annotated[str, typer.Option(metavar="TIME", help="Of each run, from 06:00.")]
Vary = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=LOW:HIGH", help="Change a range, such as meal1_g=0:150. Repeatable."
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The same seed, the same result.")]


def open_loop(controller: str, patient: int | None, model: Path | None) -> "Loop":
    from vitalward.assurance.loop import Loop, load_controller, virtual_patient
    from vitalward.simulator.person import load_person

    if model and patient is not None:
        raise InputError("--patient and --model each choose the patient: give only one")
    person = load_person(model) if model else virtual_patient(1 if patient is None else patient)
    return Loop(person, load_controller(controller))


def run_ns(duration: str) -> int:
    from vitalward.signals.times import DAY, HOUR, parse_duration

    if not HOUR <= (duration_ns := parse_duration(duration)) <= 7 * DAY:
        raise InputError(f"a run cannot last {duration}: give from 1h to 7d")
    return duration_ns


def named_ranges(
    option: str, texts: list[str] | None, example: str
) -> dict[str, tuple[float, float]]:
    """Each is `NAME=VALUE`, which is both ends, or `NAME=LOW:HIGH` if the `example` is."""
    ranges = {}
    for text in texts or ():
        name, _, span = text.partition("=")
        try:
            ends = [float(part) for part in span.split(":", example.count(":"))]
        except ValueError:
            ends = []
        if not (ends and -_LARGEST <= ends[0] <= ends[-1] <= _LARGEST):
            raise InputError(f"{option} {text[:40]}: write it like {option} {example}")
        ranges[name.strip()] = ends[0], ends[-1]
    return ranges


def varied(texts: list[str] | None) -> dict[str, tuple[float, float]]:
    return named_ranges("--vary", texts, "meal1_g=20:80")


def counter(label: str, total: int) -> Callable[[int], None]:
    """Says how many simulations are done, every few seconds."""
    said_s = time.monotonic()

    def count(done: int) -> None:
        nonlocal said_s
        if time.monotonic() - said_s >= _BETWEEN_COUNTS_S:
            said_s = time.monotonic()
            typer.echo(f"{label}: {done:,} of {total:,} simulations", err=True)

    return count
