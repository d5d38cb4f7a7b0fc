"""`vitalward assure falsify`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from vitalward.cli import loop_options as shared
from vitalward.cli.options import Config, Rules, TableOrJson
from vitalward.cli.tables import print_table
from vitalward.errors import InputError, suggest

if TYPE_CHECKING:
    from vitalward.settings import Policy

app = typer.Typer()


@app.command()
def falsify(
    asked: shared.Asked = None,
    file: shared.RequirementFile = None,
    controller: shared.Controller = "basal-bolus",
    patient: shared.PatientSeed = None,
    model: shared.Model = None,
    method: Annotated[
        Literal["costate", "annealing", "random", "markov"],
        typer.Option(help="markov draws days from the patient's habits, not from ranges."),
    ] = "costate",
    budget: Annotated[
        int, typer.Option(metavar="N", min=1, help="Simulations for each requirement.")
    ] = 600,
    duration: shared.Duration = "12h",
    vary: shared.Vary = None,
    attack: Annotated[
        bool, typer.Option("--attack", help="Let the adversary shift the sensor by ±40 mg/dL.")
    ] = False,
    assume: Annotated[
        str | None, typer.Option(metavar="FORMULA", help="Only runs that satisfy this count.")
    ] = None,
    missed: Annotated[
        bool,
        typer.Option(
            "--missed", help="Only violations for which the daemon raises no alert count."
        ),
    ] = False,
    alert: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="With --missed, heed only this alert. Repeatable."),
    ] = None,
    config: Config = None,
    rules: Rules = None,
    seed: shared.Seed = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to save counterexamples.")] = Path(
        "counterexamples"
    ),
    output: TableOrJson = "table",
) -> None:
    """Search for a day on which a closed loop violates a requirement. Exits 1 if it finds one."""
    from vitalward.assurance import falsification
    from vitalward.assurance.falsification.adversary import ATTACK_MG_DL
    from vitalward.assurance.loop.requirements import OUTCOMES, choose, loop_formula

    if not missed and (alert or config or rules):
        raise InputError(
            "--alert, --config and --rules are about the daemon's alerts: add --missed"
        )
    policy = _policy(config, rules or [], alert or []) if missed else None
    requirements = choose(file, asked or (), OUTCOMES if missed else ())
    ranges = ({"attack_mg_dl": ATTACK_MG_DL} if attack else {}) | shared.varied(vary)

    results: list[dict[str, Any]] = []
    with redirect_stdout(sys.stderr):  # a controller may print
        loop = shared.open_loop(controller, patient, model)
        for requirement in requirements:
            found = falsification.falsify(
                loop,
                requirement,
                budget=budget,
                seed=seed,
                method=method,
                duration_ns=shared.run_ns(duration),
                vary=ranges,
                assume=loop_formula(assume) if assume else None,
                missed_by=policy,
                alerts=alert or (),
                progress=shared.counter(requirement.name, budget),
            )
            recording = out / f"{requirement.name}.csv" if found.falsified else None
            results.append(found.as_json() | {"recording": recording and str(recording)})
            if recording:
                try:
                    out.mkdir(parents=True, exist_ok=True)
                    found.save(recording)
                except OSError as error:
                    raise InputError(f"{out}: {error.strerror}: choose another --out") from None
            if found.interrupted:
                break

    unsearched = [requirement.name for requirement in requirements[len(results) :]]
    if output == "json":
        typer.echo(json.dumps({"seed": seed, "results": results, "unsearched": unsearched}))
    else:
        _print(results, unsearched, missed)
    outcomes = {result["outcome"] for result in results}
    if found.interrupted:
        raise typer.Exit(shared.INTERRUPTED)
    if "nothing admitted" in outcomes:
        raise InputError(
            "no run satisfied --assume, so nothing was tested: loosen it, or use --vary"
        )
    raise typer.Exit(int("falsified" in outcomes))


def _policy(config: Path | None, rules: list[Path], alerts: list[str]) -> "Policy":
    from vitalward.settings import load_settings

    policy = load_settings(config, rules)[1]
    names = list(policy.rule_set.rules)
    if unknown := [name for name in alerts if name not in names]:
        raise InputError(f"there is no alert {unknown[0][:60]}; {suggest(unknown[0], names)}")
    return policy


def _print(results: list[dict[str, Any]], unsearched: list[str], missed: bool) -> None:
    columns = ["requirement", "outcome", "simulations", *["alarmed"] * missed]
    rows = [
        {name: result[name] for name in columns}
        | {"robustness": None if result["robustness"] is None else f"{result['robustness']:.3g}"}
        for result in results
    ]
    print_table(rows, empty="")
    if unsearched:
        typer.echo(f"not searched: {', '.join(unsearched)}")
    for result in (result for result in results if result["recording"]):
        typer.echo(f"\n{result['requirement']}: {result['recording']}")
        for line in result["scenario"]:
            typer.echo(f"  {line}" + "  (a cause)" * (line in result["causes"]))
        if cause := result["critical"]:
            values = ", ".join(f"{name} {value:.4g}" for name, value in cause["signals"].items())
            typer.echo(f"  {cause['time'][11:16]} decided by {cause['predicate']}, with {values}")
        if result["log_likelihood"] is not None:
            typer.echo(f"  log-likelihood of these activities: {result['log_likelihood']:.1f}")
