"""`vitalward rules`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from vitalward.cli.learning import learn
from vitalward.cli.options import Config, TableOrJson
from vitalward.errors import InputError

app = typer.Typer(name="rules", help="Check, test, list and learn rules.", no_args_is_help=True)
app.command()(learn)

RuleFiles = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE]...", help="Rule files, added to the shipped rules in order."),
]


@app.command()
def check(files: RuleFiles = None, config: Config = None) -> None:
    """List every error in rule files, with its line, as the daemon would load them."""
    from vitalward.settings import load_settings

    policy = load_settings(config, files or ())[1]
    if policy.forecast_refusal:
        raise InputError(policy.forecast_refusal)
    rule_set = policy.rule_set
    typer.echo(
        f"ok: {len(rule_set.rules)} rules and {len(rule_set.parameters)} parameters in force"
    )


@app.command("list")
def list_rules(files: RuleFiles = None, config: Config = None, form: TableOrJson = "table") -> None:
    """Show the rules and parameters that would be in force."""
    from vitalward.settings import load_settings
    from vitalward.signals.times import MINUTE

    rule_set = load_settings(config, files or ())[1].rule_set
    parameters = {name: f"{p.value:g} {p.unit}".strip() for name, p in rule_set.parameters.items()}
    rules = [
        {
            "alert": rule.name,
            "kind": rule.kind,
            "priority": rule.priority,
            "require": str(rule.require),
            "clear": rule.clear and str(rule.clear),
            "ahead": f"{rule.horizon_ns // MINUTE}min" if rule.foreseen else None,
            "foresee": str(rule.foreseen) if rule.foreseen and not rule.ahead_ns else None,
            "confidence": rule.confidence if rule.foreseen else None,
            "patients": rule.patients and sorted(rule.patients),
            "lasted": rule.lasted,
            "medium_if": list(map(str, rule.medium_if)),
            "summary": rule.summary,
        }
        for rule in rule_set.rules.values()
    ]
    if form == "json":
        typer.echo(json.dumps({"version": 1, "parameters": parameters, "rules": rules}))
        return
    width = max(map(len, [*rule_set.rules, *parameters, "PARAMETER"]))
    typer.echo(f"{'ALERT':{width}}  {'KIND':13}  PRIORITY  REQUIRE")
    for rule in rule_set.rules.values():
        when = f", {rule.ahead_ns // MINUTE}min ahead" if rule.ahead_ns else ""
        typer.echo(f"{rule.name:{width}}  {rule.kind:13}  {rule.priority:8}  {rule.require}{when}")
    typer.echo(f"\n{'PARAMETER':{width}}  VALUE")
    for name, amount in parameters.items():
        typer.echo(f"{name:{width}}  {amount}")


@app.command("test")
def test_rules(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files of rule tests.")],
    config: Config = None,
) -> None:
    """Play series through rules, and compare the alerts with those expected."""
    from vitalward.monitors.rule_tests import run_tests
    from vitalward.settings import load_settings

    catalogue = load_settings(config)[1].catalogue
    outcomes = [outcome for file in files for outcome in run_tests(file, catalogue)]
    failed = [outcome for outcome in outcomes if outcome.faults]
    for outcome in failed:
        typer.echo("\n  ".join([f"{outcome.place}: failed: {outcome.name}", *outcome.faults]))
    typer.echo(f"{len(outcomes) - len(failed)} passed, {len(failed)} failed")
    if failed:
        raise typer.Exit(1)
