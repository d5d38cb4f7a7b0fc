"""What a recording cannot say: who the model is meant for, and who each person is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from vitalward.errors import suggest
from vitalward.monitors.yaml_files import YamlFile

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e6)]

KINDS = "diabetes", "insulin", "sensor_site", "sex", "ethnicity"
SPANS = "age", "weight_kg"


class Intended(msgspec.Struct):
    """The kinds that the model is for, and the least and most of each of SPANS."""

    diabetes: list[str] = []
    insulin: list[str] = []
    sensor_site: list[str] = []
    sex: list[str] = []
    ethnicity: list[str] = []
    age: list[_Amount] = []
    weight_kg: list[_Amount] = []


class Profile(msgspec.Struct):
    diabetes: str | None = None
    insulin: str | None = None
    sensor_site: str | None = None
    sex: str | None = None
    ethnicity: str | None = None
    age: _Amount | None = None
    weight_kg: _Amount | None = None
    exercise_hours: _Amount | None = None
    sick_days: _Amount | None = None


class Datasheet(msgspec.Struct):
    """In `synthetic` data no sensor is worn and no brand of insulin is given."""

    version: Literal[1]
    synthetic: bool = False
    intended: Intended = msgspec.field(default_factory=Intended)
    people: dict[str, Profile] = {}


def read_datasheet(path: Path | None, names: Sequence[str]) -> Datasheet:
    if path is None:
        return Datasheet(1)
    file = YamlFile(path, Datasheet)
    file.check()
    sheet = file.value
    for span in SPANS:
        ends = getattr(sheet.intended, span)
        if ends and (len(ends) != 2 or ends[0] > ends[1]):
            file.error(("intended", span), f"{span} is not a range; write it as [least, most]")
    if not sheet.people.keys() & set(names):
        for name in sheet.people:
            file.error(
                ("people", name), f"no recording is of {name[:80]!r}; {suggest(name, names)}"
            )
    file.check()
    return sheet
