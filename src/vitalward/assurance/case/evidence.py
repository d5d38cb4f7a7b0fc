"""What each run found, tied to the hashes of what it was run on."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from vitalward.errors import InputError

FILE_NAME = "evidence.json"

Status = Literal["supported", "refuted", "undeveloped"]


def weakest(statuses: Sequence[Status]) -> Status:
    """A claim is as strong as its weakest part, and one with no parts has no support."""
    if "refuted" in statuses:
        return "refuted"
    return "supported" if set(statuses) == {"supported"} else "undeveloped"


class Plot(Struct, frozen=True):
    """`series` are lines over `xs`, or bars at them. `limits` are levels to mark."""

    kind: Literal["lines", "bars"]
    x_label: str
    y_label: str
    xs: list[float]
    series: dict[str, list[float]]
    limits: list[float] = []


class Result(Struct, frozen=True):
    """`summary` is a few words, for the diagram."""

    status: Status
    summary: str
    details: list[str] = []
    plot: Plot | None = None


class Leaf(NamedTuple):
    """A claim under the goal `parent`. `rests_on` names the inputs that `run` depends on."""

    parent: str
    name: str
    claim: str
    rests_on: tuple[str, ...]
    run: Callable[[], Result]


class Evidence(Struct, frozen=True):
    parent: str
    name: str
    claim: str
    hashes: dict[str, str]
    result: Result
    stale: bool = False


class Dossier(Struct, frozen=True):
    """`options` find the inputs again, and `about` describes each of them."""

    version: Literal[1]
    made: str
    title: str
    options: dict[str, Any]
    about: dict[str, str]
    hashes: dict[str, str]
    evidence: list[Evidence]

    def as_of(self, hashes: Mapping[str, str]) -> "Dossier":
        """Evidence on inputs that have changed neither supports nor refutes anything."""
        return replace(self, evidence=[_as_of(one, hashes) for one in self.evidence])


def _as_of(evidence: Evidence, hashes: Mapping[str, str]) -> Evidence:
    changed = [name for name, old in evidence.hashes.items() if hashes.get(name) != old]
    if not changed:
        return evidence
    old = evidence.result
    before = f"Before the change it was {old.status}: {old.summary}."
    result = Result("undeveloped", f"stale: {' and '.join(changed)} changed", [before])
    return replace(evidence, result=result, stale=True)


def gather(
    leaves: Sequence[Leaf], hashes: Mapping[str, str], progress: Callable[[str], None]
) -> tuple[list[Evidence], bool]:
    """Each leaf's evidence, and whether Ctrl-C left some of it undeveloped."""
    results: list[Result] = []
    try:
        for number, leaf in enumerate(leaves, 1):
            progress(f"{leaf.name} ({number} of {len(leaves)})")
            results.append(leaf.run())
    except KeyboardInterrupt:
        pass
    left = [Result("undeveloped", "interrupted")] * (len(leaves) - len(results))
    evidence = [
        Evidence(*leaf[:3], {n: hashes[n] for n in ("software", *leaf.rests_on)}, result)
        for leaf, result in zip(leaves, results + left, strict=True)
    ]
    return evidence, bool(left)


def read_dossier(folder: Path) -> Dossier:
    path = folder / FILE_NAME
    try:
        return msgspec.json.decode(path.read_bytes(), type=Dossier)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name a folder of `assure case`") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: {error}; make the case again") from None
