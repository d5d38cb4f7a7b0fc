"""Makes a case in a folder, and checks whether one is still current."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from vitalward.assurance.case import controller, deployment, development
from vitalward.assurance.case.argument import argue, gsn2x
from vitalward.assurance.case.evidence import FILE_NAME, Dossier, gather
from vitalward.assurance.case.outcomes import Forecaster
from vitalward.assurance.case.page import case_page
from vitalward.assurance.case.sources import INPUTS, Sources
from vitalward.errors import InputError
from vitalward.signals.times import SECOND, format_time


def make_case(
    sources: Sources, options: dict[str, Any], folder: Path, progress: Callable[[str], None]
) -> tuple[Dossier, bool]:
    """The case, and whether it was interrupted. `options` are kept, to find the inputs again."""
    described = {name: sources.describe(name) for name in INPUTS}
    hashes = {name: own for name, (own, _) in described.items()}
    about = {name: words for name, (_, words) in described.items()}
    _write(folder, {})  # before the long runs, in case it cannot be
    forecaster = Forecaster(sources.subject)
    leaves = [
        *development.leaves(sources, forecaster.held_out),
        *deployment.leaves(sources, lambda stored: forecaster.outcomes(stored.person)),
        *controller.leaves(sources),
    ]
    evidence, is_interrupted = gather(leaves, hashes, progress)
    made = format_time(int(time.time()) * SECOND)
    dossier = Dossier(1, made, sources.title, options, about, hashes, evidence)
    _write(folder, {FILE_NAME: msgspec.json.encode(dossier), **_views(dossier)})
    return dossier, is_interrupted


def check_case(
    sources: Sources, dossier: Dossier, folder: Path, note: Callable[[str], None]
) -> Dossier:
    """The case as it stands now, which its page and YAML are brought to."""
    hashes = {}
    for name in INPUTS:
        try:
            hashes[name] = sources.describe(name)[0]
        except InputError as error:
            note(f"{name} cannot be read, so it counts as changed: {error}")
    _write(folder, _views(current := dossier.as_of(hashes)))
    return current


def _views(dossier: Dossier) -> dict[str, bytes]:
    root = argue(dossier)
    texts = {"case.html": case_page(dossier, root), "case.yaml": gsn2x(root)}
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def _write(folder: Path, files: dict[str, bytes]) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it names patients
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; name a folder that can be written") from None
