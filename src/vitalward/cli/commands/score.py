"""`vitalward score`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vitalward.cli.options import Config, TableOrJson
from vitalward.cli.reading import Reading, reads_recordings
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.signals.recordings import Recording

app = typer.Typer()


@app.command()
@reads_recordings
def score(
    reading: Reading,
    attack: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="A kind of `simulate --attack`, or your own as [SIGNAL=]file.py:function or "
            "[SIGNAL=]module:function. Repeatable.  [default: every kind that fits]",
        ),
    ] = None,
    detector: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="Score your own instead of the pipeline."),
    ] = None,
    people: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A CSV of record,person. Donors are other people."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    draws: Annotated[
        int | None,
        typer.Option(
            min=1, help="Attacks of each kind on each record.  [default: 3, or 20 for glucose]"
        ),
    ] = None,
    signal: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Show the detector only these signals. Repeatable."),
    ] = None,
    enroll: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="[default: 120s for the heart, 14d for glucose]"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Write attacked records and their labels."),
    ] = None,
    output: TableOrJson = "table",
    config: Config = None,
) -> None:
    """Forge attacks into recordings, and measure how well they are detected."""
    from vitalward.settings import load_settings
    from vitalward.signals.times import parse_duration
    from vitalward.simulator import scoring
    from vitalward.simulator.scoring.callables import load_attack, load_detector
    from vitalward.simulator.scoring.records import read_people
    from vitalward.simulator.user_code import Fault

    _, policy = load_settings(config)
    if enroll:
        policy = policy.enrolling_for(parse_duration(enroll))
    recordings: list[Recording] = []
    reading.each(recordings.append, policy.catalogue)
    present = {name for recording in recordings for name in recording.signals}
    if unknown := set(signal or ()) - present:
        raise InputError(f"no record has {min(unknown)[:40]}: use {', '.join(sorted(present))}")
    if not people and len(recordings) > 1:
        typer.echo("note: each record counts as another person; if not, give --people", err=True)
    usual = "ecg" if "ecg" in present else "glucose"
    try:
        scores = scoring.score(
            recordings,
            attacks={name: load_attack(name, usual) for name in attack} if attack else None,
            detector=load_detector(detector) if detector else None,
            people=read_people(people) if people else None,
            seed=seed,
            draws=draws,
            signals=signal or (),
            policy=policy,
            out=out,
            on_record=lambda recording: typer.echo(f"scoring {recording.patient}", err=True),
        )
    except Fault as fault:
        raise InputError(str(fault)) from None
    if output == "json":
        typer.echo(json.dumps({"seed": seed, **scores.as_json()}))
    else:
        _print(scores.as_json())


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _print(figures: Mapping[str, Any]) -> None:
    from vitalward.signals.times import SECOND, format_duration

    def duration(seconds: float | None) -> str | None:
        return None if seconds is None else format_duration(round(seconds * SECOND))

    def rate(model: str, own: Mapping[str, Any]) -> str | None:
        period = "an hour" if model == "heart" else "a week"
        value = own[f"false_episodes_{period.replace(' ', '_')}"]
        return None if value is None else f"{own['false_episodes']} ({value:.2f} {period})"

    untouched = [
        {
            "untouched": model,
            "enrolled": f"{own['enrolled']} of {own['records']}",
            "time after": duration(own["hours"] * 3_600),
            "false episodes": rate(model, own),
            "cannot judge": _percent(own["cannot_judge"]),
            "consistent": _percent(own["consistent"]),
        }
        for model, own in figures["untouched"].items()
    ]
    attacks = [
        {
            "attack": name,
            "trials": own["trials"],
            "in 30 s": _percent(own["within_30s"]),
            "in 60 s": _percent(own["within_60s"]),
            "by its end": _percent(own["detected"]),
            "median delay": duration(own["median_delay_s"]),
            "released if detected": _percent(own["released_if_detected"]),
            "released": _percent(own["released"]),
        }
        for name, own in figures["attacks"].items()
    ]
    unmounted = [
        {"not mounted": name, "times": times, "because": why}
        for name, own in figures["attacks"].items()
        for why, times in own["not_mounted"].items()
    ]
    print_table(untouched, empty="")
    for rows in filter(None, (attacks, unmounted)):
        typer.echo()
        print_table(rows, empty="")
