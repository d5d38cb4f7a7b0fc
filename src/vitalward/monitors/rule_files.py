"""Rule files: the shipped ones, and users' files on top of them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from vitalward.errors import InputError, suggest
from vitalward.monitors.drafts import Draft, RuleFile
from vitalward.monitors.parameters import Parameter, Use, find_uses, settle
from vitalward.monitors.rules import FIELD, RuleSet
from vitalward.monitors.shapes import Shape, ShapeError, read_shape
from vitalward.monitors.stl.formula import OPERATORS
from vitalward.monitors.yaml_files import YamlFile
from vitalward.signals.catalogue import BUILT_IN, Catalogue, Signal
from vitalward.signals.times import MINUTE

SHIPPED = Path(__file__).with_name("shipped")
PACKS = SHIPPED / "packs"

MAX_RULES = 500
MAX_SHAPES = 20

_SHAPE_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")


def pack_names() -> list[str]:
    return sorted(path.stem for path in PACKS.glob("*.yaml"))


def check_pack(name: str) -> None:
    if name not in (known := pack_names()):
        raise InputError(f"there is no rule pack {name[:40]!r}; {suggest(name, known)}")


def load_rules(
    paths: Iterable[Path] = (),
    catalogue: Catalogue = BUILT_IN,
    shipped: bool = True,
    packs: Mapping[str, Collection[str] | None] = {},
) -> RuleSet:
    """The shipped rules, the packs, then each file in turn. One InputError lists every error.

    A file adds its rules, replaces those of the same name, drops those that it lists under
    `disable`, and sets its parameters and shapes for every rule. `packs` gives each pack that is
    wanted its patients, or None for everyone. A pack's name may also stand in place of a path.
    """
    errors: list[str] = []
    given, known = list(map(Path, paths)), pack_names()
    named = [path for path in given if str(path) in known and not path.is_file()]
    theirs = _read([path for path in given if path not in named], errors)
    wanted = {**packs, **dict.fromkeys(map(str, named))}
    for file in theirs:
        for index, name in enumerate(file.value.packs):
            with file.at("packs", index):
                check_pack(name)
                wanted[name] = None
    whose = {PACKS / f"{name}.yaml": wanted[name] for name in sorted(wanted)}
    files = _read([*(sorted(SHIPPED.glob("*.yaml")) if shipped else ()), *whose], errors) + theirs
    declared = {name: file for file in files for name in file.value.parameters}
    shaped = {name: file for file in files for name in file.value.shapes}
    shapes = _shapes(shaped, catalogue)
    # A faulty shape stays a signal, so that its error is not repeated by each rule that reads it.
    catalogue = {name: Signal("", "derived", MINUTE) for name in shaped} | dict(catalogue)
    catalogue |= {name: shape.output for name, shape in shapes.items()}
    drafts: list[Draft] = []
    active: dict[str, Draft] = {}
    for file in files:
        if file.value == RuleFile() and not file.is_faulty:
            file.error((), "there is nothing here; add `rules:`, `parameters:` or `disable:`")
        for index, name in enumerate(file.value.disable):
            if name not in (known := [draft.entry.alert for draft in drafts]):
                file.error(
                    ("disable", index), f"no rule {name!r} to disable; {suggest(name, known)}"
                )
            active.pop(name, None)
        for index, entry in enumerate(file.value.rules):
            if len(drafts) == MAX_RULES:
                file.error(("rules", index), f"there are over {MAX_RULES} rules; remove some")
                break
            draft = Draft(file, index, entry, catalogue, shapes, [*catalogue, *declared])
            namesake = active.get(entry.alert)
            draft.patients = namesake.patients if namesake else whose.get(file.path)
            draft.read(namesake)
            drafts.append(draft)
            active[entry.alert] = draft
    parameters = _parameters(declared, drafts, list(active.values()), catalogue)
    if not any(file.is_faulty for file in files):
        read = {name for draft in drafts for formula in draft.formulas for name in formula.names}
        for name in shaped.keys() - read:
            shaped[name].error(("shapes", name), f"no rule reads the shape {name}; add one")
    for file in files:
        try:
            file.check()
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
    return RuleSet({name: draft.rule(parameters) for name, draft in active.items()}, parameters)


def _read(paths: Iterable[Path], errors: list[str]) -> list[YamlFile[RuleFile]]:
    files = []
    for path in paths:
        try:
            files.append(YamlFile(path, RuleFile))
        except InputError as error:
            errors.append(str(error))
    return files


def _shapes(shaped: dict[str, YamlFile[RuleFile]], catalogue: Catalogue) -> dict[str, Shape]:
    shapes = {}
    for count, (name, file) in enumerate(shaped.items()):
        with file.at("shapes", name):
            if count >= MAX_SHAPES:
                raise InputError(f"there are over {MAX_SHAPES} shapes; remove some")
            if name in catalogue or name in OPERATORS or not _SHAPE_NAME.fullmatch(name):
                raise InputError(f"{name[:40]!r} cannot name a shape; use a new name of a-z and _")
            try:
                shapes[name] = read_shape(file.value.shapes[name], catalogue)
            except ShapeError as error:
                file.error(("shapes", name, *error.key), f"{name}: {error}")
    return shapes


def _parameters(
    declared: dict[str, YamlFile[RuleFile]],
    drafts: list[Draft],
    active: list[Draft],
    catalogue: Catalogue,
) -> dict[str, Parameter]:
    """A parameter of a dropped rule stays known, so that patients' settings stay valid."""

    def uses_in(some: list[Draft]) -> dict[str, list[Use]]:
        uses = defaultdict(list)
        for draft in some:
            for formula in draft.formulas:
                for name, use in find_uses(draft.entry.alert, formula, catalogue):
                    uses[name].append(use)
        return uses

    uses = uses_in(drafts) | uses_in(active)
    used = {*uses, *(name for draft in drafts for name in FIELD.findall(draft.entry.summary))}
    # A rule that could not be read may be the one that uses a parameter.
    sure = not any(draft.file.is_faulty for draft in drafts)
    sure &= not any(file.is_faulty for file in declared.values())
    parameters = {}
    for name, file in declared.items():
        with file.at("parameters", name):
            if name in catalogue:
                raise InputError(f"{name} is a signal; give the parameter another name")
            if sure and name not in used:
                mend = suggest(name, sorted(used & declared.keys()))
                raise InputError(f"no rule uses the parameter {name!r}; {mend}")
            with file.at("parameters", name, about=name):
                parameters[name] = settle(file.value.parameters[name], uses.get(name, []))
    return parameters
