"""`vitalward rules learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vitalward.cli.one_patient import joined, periods_in
from vitalward.cli.options import Config, Rules
from vitalward.cli.progress import with_progress
from vitalward.cli.reading import Reading, reads_recordings
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.monitors.mining import Period, Trial, Values
    from vitalward.settings import Policy


@reads_recordings
def learn(
    reading: Reading,
    parameter: Annotated[
        list[str],
        typer.Option(
            metavar="NAME[=LEAST..MOST]",
            help="A parameter to learn, such as low=50..90mg/dL. Repeatable.",
        ),
    ],
    formula: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Learn for this formula, and not for the rules."),
    ] = None,
    alert: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this rule.  [default: all that use a parameter]"),
    ] = None,
    hazards: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A table of `start,end`: alert on these, and only these."
        ),
    ] = None,
    lead: Annotated[
        str, typer.Option(metavar="TIME", help="How long before a hazard an alert counts for it.")
    ] = "1h",
    tolerate: Annotated[
        float,
        typer.Option(metavar="PERCENT", min=0, max=50, help="Of the time, in alert."),
    ] = 0,
    rules: Rules = None,
    config: Config = None,
) -> None:
    """Mine parameters from one patient's recordings, and print them as settings.

    They are the tightest values that raise no alert, or those that best single out --hazards.
    """
    from vitalward.monitors.mining import separating, tightest
    from vitalward.pipeline import mining
    from vitalward.settings import load_settings
    from vitalward.signals.times import parse_duration

    if (hazards and tolerate) or (formula and alert):
        raise InputError("give --hazards or --tolerate, and --formula or --alert, but not both")
    ranges, lead_ns = mining.parse_ranges(parameter), parse_duration(lead)
    if formula is None:
        policy = load_settings(config, rules or ())[1]
    else:
        policy = mining.policy_with(config, rules or (), formula, ranges)
        alert = [mining.FORMULA_ALERT]
    choices = mining.choices_in(policy.rule_set, ranges)
    chosen = mining.rules_naming(policy.rule_set, choices, alert or ())
    recording = joined(reading, policy.catalogue)
    span_ns = recording.start_ns, recording.end_ns
    listed = periods_in(hazards, reading, recording) if hazards else []
    periods = [(start_ns - lead_ns, end_ns) for start_ns, end_ns in listed]
    slices = with_progress(recording.frames(), recording.patient, *span_ns)
    trial = mining.trial_of(policy, chosen, recording.patient, slices)
    if periods:
        values = separating(trial, choices, periods)
    else:
        values = tightest(trial, choices, tolerate / 100)
    for name in choices:
        if name not in values:
            typer.echo(f"note: the recordings favour no value of {name} in its range", err=True)
    if not values:
        raise InputError("nothing was learned: widen the ranges, or give longer recordings")
    typer.echo(f"# {', '.join(rule.name for rule in chosen)}: {_outcome(trial, values, periods)}")
    if formula is None:
        typer.echo(f"# As set now: {_outcome(trial, {}, periods)}")
    else:
        values = {name: trial.values[name] for name in choices} | values
    typer.echo(_settings(policy, values, reading.patient, formula), nl=False)


def _outcome(trial: "Trial", values: "Values", hazards: list["Period"]) -> str:
    if hazards:
        split = trial.separation(values, hazards)
        found = f"{split.found} of {split.hazards} hazards"
        return f"{found}, {split.false} false alerts, F1 {split.f1:.2f}"
    return f"{len(trial.alerts(values))} alerts, {trial.share_in_alert(values):.1%} of the time"


def _settings(policy: "Policy", values: "Values", patient: str | None, formula: str | None) -> str:
    """A rule file, or with a patient's name their part of the settings file."""
    import yaml

    from vitalward.pipeline.mining import FORMULA_ALERT
    from vitalward.settings.limits import check_order, limits_of

    try:
        check_order(
            limits_of(policy.rule_set), {**policy.parameters.get(patient or "", {}), **values}
        )
    except InputError as error:
        typer.echo(f"note: before these are used, {error}", err=True)
    known = policy.rule_set.parameters
    amounts = {name: f"{value:.10g} {known[name].unit}".strip() for name, value in values.items()}
    settings: dict[str, Any] = {"parameters": amounts}
    if formula is not None:
        settings["rules"] = [{"alert": FORMULA_ALERT, "require": formula}]
    elif patient:
        settings = {"patients": {patient: settings}}
    return yaml.safe_dump(settings, sort_keys=False, width=1_000)
