"""`vitalward simulate`."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vitalward.cli.progress import with_progress
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.compression import Codec
    from vitalward.simulator.scenario import Scenario

app = typer.Typer()

_TRUTH_FILE = "simulation.json"
_TIMING = "KIND[@START][+DURATION]"
_MOST_PATIENTS = 10_000


@app.command()
def simulate(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write recordings, and simulation.json.")
    ] = None,
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help="Publish in real time to mqtt[s]://USER@HOST:PORT, with the password in "
            "VITALWARD_MQTT_PASSWORD or after USER:. A device's login is "
            "for one patient, so repeat this with --patient for each. End it with ?key=FILE to "
            "seal the frames, and &pair=METHOD_OR_CODE to get that key first.",
        ),
    ] = None,
    patient: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A patient's id. Repeatable.  [default: sim-001, ...]"),
    ] = None,
    patients: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=_MOST_PATIENTS, help="How many.  [default: 1]"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the first patient; the rest count up.")] = 1,
    duration: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="[default: with --out, 10min or until after the script; with --to, until stopped]",
        ),
    ] = None,
    event: Annotated[
        list[str] | None,
        typer.Option(
            metavar=_TIMING,
            help="Script an event, such as asystole@3min+8s or pump-stop@1h+5h. Repeatable.",
        ),
    ] = None,
    attack: Annotated[
        str | None,
        typer.Option(metavar=_TIMING, help="Forge a signal, such as ecg-replay@150s+60s."),
    ] = None,
    signals: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="What is worn. One for each --to puts those devices on one patient.  "
            "[default: all but abp]",
        ),
    ] = None,
    glucose_interval: Annotated[str, typer.Option(metavar="TIME")] = "1min",
    history: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Start glucose, insulin and carbs this much earlier.  "
            "[default: none, 1d with a glucose attack, 3d with a pump fault]",
        ),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Simulate the person of a model from `assure fit`."),
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate that --to must have.")
    ] = None,
    codec: Annotated[
        Literal["lossless", "wavelet", "model", "gemrem", "cs", "gencs"] | None,
        typer.Option(help="With --to, pack the ECG. A lossy one needs `vitalward codec allow`."),
    ] = None,
) -> None:
    """Simulate patients, with scripted events and attacks. An unknown KIND lists the known ones."""
    if bool(out) == bool(to):
        raise InputError("give either --out DIR, to write recordings, or --to URL, to publish")
    if codec and out:
        raise InputError("--codec is for --to: make a file smaller with `vitalward compress`")
    from vitalward.simulator.person import load_person
    from vitalward.simulator.scenario import Scenario

    shares = (
        [one.replace(",", " ").split() for one in signals or ()] if len(signals or ()) > 1 else []
    )
    names = _names(patient or [], patients, 1 if shares else len(to or ()))
    if shares and (len(names), len(to or ())) != (1, len(shares)):
        raise InputError("several --signals are the devices of one patient: give a --to for each")
    scenario = Scenario.parse(
        events=event or (),
        attack=attack,
        signals=",".join(signals) if signals else None,
        glucose_interval=glucose_interval,
        history=history,
        duration=duration,
        person=load_person(model) if model else None,
    )
    seeds = {name: seed + place for place, name in enumerate(names)}
    if out:
        try:
            _write(scenario, seeds, out)
        except OSError as error:
            raise InputError(f"{error.filename or out}: {error.strerror}") from None
    else:
        _publish(scenario, seeds, to or [], ca_file, shares, codec)


def _names(names: list[str], count: int | None, urls: int) -> list[str]:
    from vitalward.signals.catalogue import PATIENT_ID

    count = count or len(names) or urls or 1
    names = names or [f"sim-{number:03}" for number in range(1, count + 1)]
    for name in names:
        if not PATIENT_ID.fullmatch(name):
            raise InputError(f"--patient {name[:70]!r}: use up to 64 letters, digits and - _ .")
    if len(set(names)) != count or len(names) != count:
        raise InputError(f"there are {count} patients: give each a --patient of their own, or none")
    if urls not in (0, 1, count):
        raise InputError(f"there are {count} patients and {urls} of --to: give one --to for each")
    return names


def _write(scenario: "Scenario", seeds: dict[str, int], folder: Path) -> None:
    from vitalward.signals.times import MINUTE
    from vitalward.simulator.outlets import file_names, slices, write_recordings
    from vitalward.simulator.scenario import RECORDING_START_NS as start_ns

    end_ns = start_ns + scenario.recording_ns()
    files = {name: file_names(name, scenario.signals) for name in seeds}
    if not (folder / _TRUTH_FILE).exists():
        for path in (folder / file for names in files.values() for file in names):
            if path.exists():
                raise InputError(f"{path} exists, and is not simulated: choose another --out")
    patients = [{"patient": name, "seed": seeds[name], "files": files[name]} for name in seeds]
    truth = scenario.truth(start_ns, end_ns) | {"patients": patients}
    scenario.patient("", 0, start_ns)  # refuses a bad scenario before anything is written
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _TRUTH_FILE).write_text(json.dumps(truth, indent=2) + "\n")
    for name, seed in seeds.items():
        patient = scenario.patient(name, seed, start_ns)
        chunks = slices(patient, start_ns, end_ns, 30 * MINUTE)
        paths = [folder / file for file in files[name]]
        write_recordings(paths, with_progress(chunks, name, start_ns, end_ns))
        typer.echo("\n".join(map(str, paths)))


def _publish(
    scenario: "Scenario",
    seeds: dict[str, int],
    urls: list[str],
    ca_file: Path | None,
    shares: list[list[str]],
    codec: "Codec | None",
) -> None:
    import asyncio
    from contextlib import suppress

    from vitalward.sensor import parse_url
    from vitalward.signals.times import FOREVER, SECOND, format_time
    from vitalward.simulator.publishing import publish

    addresses = [parse_url(url, ca_file) for url in urls] * max(len(seeds) // len(urls), 1)
    start_ns = time.time_ns() // SECOND * SECOND
    end_ns = start_ns + scenario.duration_ns if scenario.duration_ns else FOREVER
    worn = list(seeds.items()) * (len(shares) or 1)
    patients = [scenario.patient(name, seed, start_ns) for name, seed in worn]
    typer.echo(f"publishing to {addresses[0]} from {format_time(start_ns)}", err=True)
    with suppress(KeyboardInterrupt):
        devices = list(zip(patients, addresses, strict=True))
        asyncio.run(publish(devices, start_ns, end_ns, shares, codec))
