"""`vitalward assure risk`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vitalward.cli import loop_options as shared
from vitalward.cli.options import TableOrJson
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.assurance.risk import Cell

app = typer.Typer()

_MARKS = {"safe": "+", "unsafe": "x", "undecided": "?"}


@app.command()
def risk(
    asked: shared.Asked = None,
    file: shared.RequirementFile = None,
    controller: shared.Controller = "basal-bolus",
    patient: shared.PatientSeed = None,
    model: shared.Model = None,
    population: Annotated[
        bool, typer.Option("--population", help="Draw a new virtual patient for each run.")
    ] = False,
    runs: Annotated[int, typer.Option(metavar="N", min=1, max=10_000_000)] = 1_000,
    confidence: Annotated[float, typer.Option(help="Of each bound.")] = 0.95,
    tail: Annotated[float, typer.Option(help="The worst share of runs, for VaR and CVaR.")] = 0.05,
    at_least: Annotated[
        float | None,
        typer.Option(
            metavar="P", min=0, max=1, help="Exit 1 unless each satisfaction bound reaches this."
        ),
    ] = None,
    axes: Annotated[
        str | None,
        typer.Option(
            "--map", metavar="X,Y", help="Map the safe region instead, such as meal1_g,sensitivity."
        ),
    ] = None,
    cells: Annotated[int, typer.Option(metavar="N", min=1, max=50, help="Along each axis.")] = 5,
    vary: shared.Vary = None,
    duration: shared.Duration = "24h",
    seed: shared.Seed = 0,
    output: TableOrJson = "table",
) -> None:
    """Bound how often, and how badly, a closed loop violates its requirements."""
    from vitalward.assurance import risk as figures
    from vitalward.assurance.falsification.adversary import Scenarios
    from vitalward.assurance.loop.requirements import OUTCOMES, choose

    if population and (model or patient is not None or axes):
        raise InputError("--patient, --model and --map are for one patient: drop --population")
    if vary and not axes:
        raise InputError("--vary sets the ranges of a map: add --map, or drop it")
    if axes and at_least is not None:
        raise InputError("a map has no satisfaction bound to check: drop --map or --at-least")
    requirements, duration_ns = choose(file, asked or (), OUTCOMES), shared.run_ns(duration)
    progress = shared.counter("risk", runs)
    with redirect_stdout(sys.stderr):  # a controller may print
        loop = shared.open_loop(controller, patient, model)
        if axes:
            names = axes.replace(",", " ").split()
            scenarios = Scenarios.of(loop, duration_ns, shared.varied(vary))
            maps = figures.safe_regions(
                scenarios, requirements, names, cells, runs, confidence, seed, progress
            )
            done = sum(cell.runs for cell in maps[0])
            results = [{"axes": names, "cells": [cell.as_json() for cell in own]} for own in maps]
        else:
            figures.check_runs(runs, confidence, tail)
            traces = figures.usual_runs(
                lambda run: (
                    replace(loop, patient=figures.anyone(seed, run)) if population else loop
                ),
                seed,
                duration_ns,
            )
            rows = figures.measure(traces, requirements, runs, progress)
            if (done := rows.shape[1]) < figures.least_runs(confidence, tail):
                typer.echo(f"interrupted after {done} runs, too few for any bound", err=True)
                raise typer.Exit(shared.INTERRUPTED)
            results = [
                figures.assess(row, confidence, tail, requirement.floor).as_json()
                for row, requirement in zip(rows, requirements, strict=True)
            ]

    named: list[dict[str, Any]] = [
        {"requirement": requirement.name, "formula": str(requirement.formula), **result}
        for requirement, result in zip(requirements, results, strict=True)
    ]
    if output == "json":
        settings = {"seed": seed, "confidence": confidence, "tail": tail}
        typer.echo(json.dumps(settings | {"interrupted": done < runs, "results": named}))
    elif axes:
        for requirement, own in zip(requirements, maps, strict=True):
            _print_map(requirement.name, names, own, cells)
        key = ", ".join(f"{mark} {verdict}" for verdict, mark in _MARKS.items())
        typer.echo(
            f"{key}: robustness that a new run reaches with {100 * confidence:g}% confidence"
        )
    else:
        _print(named)
        typer.echo(
            f"{done:,} runs. VaR and CVaR are of the worst {100 * tail:g}%. "
            f"Each bound holds with {100 * confidence:g}% confidence."
        )
    if done < runs:
        typer.echo(f"interrupted after {done:,} of {runs:,} runs", err=True)
        raise typer.Exit(shared.INTERRUPTED)
    if at_least is not None and not all(one["satisfaction"]["lower"] >= at_least for one in named):
        raise typer.Exit(1)


def _print(results: list[dict[str, Any]]) -> None:
    def bounded(figure: dict[str, float | None], form: str) -> str:
        estimate, lower = ("?" if x is None else format(x, form) for x in figure.values())
        return f"{estimate} (>= {lower})"

    rows = [
        {
            "requirement": result["requirement"],
            "violations": result["violations"],
            "satisfied": bounded(result["satisfaction"], ".2%"),
            "var": bounded(result["var"], ".1f"),
            "cvar": bounded(result["cvar"], ".1f"),
        }
        for result in results
    ]
    print_table(rows, empty="")


def _print_map(name: str, axes: list[str], cells: "list[Cell]", side: int) -> None:
    typer.echo(f"{name}: {axes[0]} across, {axes[1]} down")
    lines = [["", *("{:.4g}:{:.4g}".format(*cell.ranges[0]) for cell in cells[:side])]]
    for first in range(0, len(cells), side):
        marks = (f"{_MARKS[cell.verdict]} {cell.lower:.1f}" for cell in cells[first : first + side])
        lines.append(["{:.4g}:{:.4g}".format(*cells[first].ranges[1]), *marks])
    width = max(len(text) for line in lines for text in line) + 2
    typer.echo("".join("".join(t.ljust(width) for t in line).rstrip() + "\n" for line in lines))
