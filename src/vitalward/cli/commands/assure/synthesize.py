"""`vitalward assure synthesize`."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vitalward.cli import loop_options as shared
from vitalward.cli.options import TableOrJson
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.assurance.synthesis.training import Stage

app = typer.Typer()


@app.command()
def synthesize(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The weights, for --controller.")
    ] = Path("controller.safetensors"),
    asked: shared.Asked = None,
    file: shared.RequirementFile = None,
    method: Literal["both", "surrogate", "model-free"] = "both",
    rounds: Annotated[
        int, typer.Option(min=1, max=100, help="Each after the first retrains on counterexamples.")
    ] = 3,
    effort: Annotated[
        float, typer.Option(min=0.01, max=10, help="Scales the patients and steps of a round.")
    ] = 1.0,
    unseen: Annotated[
        int, typer.Option(metavar="N", min=1, max=10_000, help="Patients to judge the result on.")
    ] = 1_000,
    seed: shared.Seed = 0,
    output: TableOrJson = "table",
) -> None:
    """Train a neural insulin controller to maximise STL robustness. For simulation only."""
    if out.suffix != ".safetensors" or out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out {out}: name a .safetensors file in a folder that exists")
    if not find_spec("torch"):
        raise InputError("training needs torch: pip install 'vitalward[assurance]'")
    from vitalward.assurance.loop.requirements import OUTCOMES, choose

    requirements = choose(file, asked or (), OUTCOMES)

    from vitalward.assurance.synthesis.cohorts import Cohort, violation_rates
    from vitalward.assurance.synthesis.policy import write_weights
    from vitalward.assurance.synthesis.training import Training

    stages: list[Stage] = []

    def keep(stage: "Stage") -> None:
        write_weights(training.weights, out)
        stages.append(stage)
        typer.echo(
            f"round {stage.round} of {rounds}, {stage.method}: {stage.violation_rate:.1%} of days "
            f"violate, after {stage.counterexamples:,} counterexamples",
            err=True,
        )

    typer.echo(f"training for {', '.join(each.name for each in requirements)}", err=True)
    training = Training(requirements, seed, effort, keep)
    try:
        training.go(rounds, method)
    except KeyboardInterrupt:
        kept = f"the best weights so far are in {out}" if stages else "no stage had finished"
        typer.echo(f"interrupted: {kept}", err=True)
        raise typer.Exit(shared.INTERRUPTED) from None

    cohort = Cohort.unseen(range(1, unseen + 1))
    rates = {
        "basal-bolus": violation_rates(cohort.run_basal_bolus(), requirements),
        "synthesised": violation_rates(cohort.run(training.weights), requirements),
    }
    if output == "json":
        found = {"seed": seed, "controller": str(out), "unseen": unseen, "violation_rates": rates}
        typer.echo(json.dumps(found | {"stages": [stage._asdict() for stage in stages]}))
        return
    rows = [
        {"requirement": name} | {who: f"{own[name]:.1%}" for who, own in rates.items()}
        for name in rates["synthesised"]
    ]
    print_table(rows, empty="")
    typer.echo(f"Days that violate, of {unseen:,} unseen patients. {out} is for simulation only.")
