"""Vendors' tables, each as a description. Headers and cells are matched in lower case."""

from typing import NamedTuple


class Column(NamedTuple):
    """A signal's values are under `header`, a pattern for its plain words without the unit.

    `when` is another header and a pattern that its cell must match in the same row. `inside` is a
    pattern whose group is the number. `unit` stands in where the header gives none.
    """

    signal: str
    header: str
    when: tuple[str, str] | None = None
    inside: str = ""
    unit: str = ""


class Layout(NamedTuple):
    """A table is this layout if it has the headers of `time`, `marks` and its first column.

    `time` is one header, or a date's and a time of day's. `origin` is the header of the wall clock,
    where `time` counts from some other zero. A translated header is recognised by its `shape`, and
    takes the `english` names by place. In a shape, g is a header with a glucose unit, t is one
    that spells out a time format, and - is any other.
    """

    name: str
    time: tuple[str, ...]
    columns: tuple[Column, ...]
    marks: tuple[str, ...] = ()
    origin: str = ""
    shape: str = ""
    english: tuple[str, ...] = ()


LAYOUTS: tuple[Layout, ...] = (
    Layout(
        "Dexcom Clarity",
        time=("timestamp.*",),
        marks=("event type",),
        columns=(
            # EGV, for estimated glucose value, is the only event type that is an abbreviation.
            # Where it is spelled out, as in Spanish, the reader takes the commonest type.
            Column("glucose", "glucose value", ("event type", r"\w{2,4}")),
            Column("glucose_reference", "glucose value", ("event type", "[ck]alibr.*|étalonn.*")),
            Column("bolus", "insulin value", ("event subtype", "(?!l[aåo]ng|.*lent|.*prolong).*")),
            Column(
                "long_acting", "insulin value", ("event subtype", "(l[aåo]ng|.*lent|.*prolong).*")
            ),
            Column("carbs", "carb value", unit="g"),
        ),
        shape="-t-----g--.*",
        english=(
            *("", "timestamp", "event type", "event subtype", "", "", ""),
            *("glucose value", "insulin value", "carb value", "", "", ""),
        ),
    ),
    Layout(
        "LibreView",
        time=("(device|meter) timestamp",),
        marks=("record type",),
        columns=(
            Column("glucose", "historic glucose"),
            Column("glucose_reference", "strip glucose"),
            Column("bolus", "rapid acting insulin"),
            Column("long_acting", "long acting insulin( value)?"),
            Column("carbs", "carbohydrates", unit="g"),
        ),
        shape="----gg(-{8}gg.*)?",
        english=(
            *("", "", "device timestamp", "record type", "historic glucose", "", ""),
            *("rapid acting insulin", "", "carbohydrates", "", "", "long acting insulin", ""),
            *("strip glucose", ""),
        ),
    ),
    Layout(
        "Medtronic CareLink",
        time=("date", "time"),
        marks=("index", "new device time"),
        columns=(
            Column("glucose", "sensor glucose"),
            Column("glucose_reference", "bg reading"),
            Column("glucose_reference", "sensor calibration bg"),
            # The section of aggregated insulin holds each day's total as if it were a bolus.
            Column("bolus", "bolus volume delivered", ("bolus source", "(?!.*auto_insulin).*")),
            Column("bolus", "event marker", inside=r"insulin: *([\d.,]+)"),
            Column("basal", "basal rate"),
            Column("carbs", "bwz carb input"),
            Column("carbs", "event marker", inside=r"meal: *([\d.,]+) *g"),
        ),
    ),
    Layout(
        "Polar ECG",
        time=("sensor timestamp",),
        origin="phone timestamp",
        columns=(Column("ecg", "ecg"),),
    ),
)
