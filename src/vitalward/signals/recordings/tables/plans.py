"""Finding a table's header, and from it the plan: which columns hold the times and the signals."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from vitalward.errors import InputError
from vitalward.signals.recordings.labels import (
    Label,
    choose,
    column_label,
    find,
    named_by_user,
    plain,
)
from vitalward.signals.recordings.options import ReadOptions, listed
from vitalward.signals.recordings.tables.layouts import LAYOUTS, Layout
from vitalward.signals.recordings.tables.table import DELIMITERS, Header, Table

_TIME = re.compile(r"(event ?|elapsed |local |utc |sample )?(date ?)?(time ?(stamp)?)( utc)?|date")
_TIME_WORDS = re.compile(r"time|date|\bts\b|\bt\b|zeit|datum|fecha|hora|heure|tijd")
# A number, or a time with or without the name of a month.
_DATA = re.compile(
    r"(?i)['\[]?[+−-]?\.?\d[\d\s.,:/tze+-]*([ap]\.?m\.?)?[]']*"
    r"|(\w+,? )?(\d+[ -][a-z]{3,9}|[a-z]{3,9}\.? \d+)[ ,-]+\d\d.*"
)
_NAME = re.compile(r"(?i)((first|last|full|patient) )?(name|n[ao]+me?|nombre|navn|namn|名前|姓名)")
_GUESSES = {
    "glucose": r"gl[uy][ck]|cgm|sgv|sugar|\b(bg|sg|gl|mg ?dl|mmol)\b|^value$",
    "bolus": r"bolus(?! ?type)",
    "basal": r"basal",
    "carbs": r"carb",
    "ecg": r"ecg|ekg",
}
# A header with one of these words is about glucose or an ECG, and does not hold it.
_ABOUT = re.compile(r"\b(hr|rr|rate|trend|quality|peaks?|target|isf|sensitivity|ketones?|id)\b")
_MAIN = {"glucose", "ecg"}


class Source(NamedTuple):
    """Where a signal's values are. The fields are those of a layout's `Column`, with places."""

    signal: str
    place: int
    unit: str
    when: tuple[int, str] | None = None
    inside: str = ""


@dataclass
class Plan:
    """Without `time` columns, rows are samples at `rate_hz`.

    `start` is the text of the first row's time, where the times count from some other zero.
    `rate_place` is the column of each row's rate. `overflow` is a place that must hold no number.
    A `verbatim` table is our own export, whose values and gaps are read as they are.
    A `translated` one is a vendor's export in a language whose words may be unknown.
    """

    format: str
    header: Header
    labels: list[Label]
    time: list[int]
    sources: list[Source]
    rate_hz: float | None = None
    start: str = ""
    rate_place: int | None = None
    overflow: int | None = None
    verbatim: bool = False
    translated: bool = False
    unused: list[str] = field(default_factory=list)


def plan_for(table: Table, options: ReadOptions) -> Plan:
    if plan := _apple_watch(table):
        return plan
    rows = [row for delimiter in DELIMITERS for row in _headers(table, delimiter)]
    for row in rows:
        labels = [column_label(cell) for cell in row.cells]
        for layout in LAYOUTS:
            if plan := _vendor(layout, row, labels, table, options):
                return plan
        if plan := _one_signal(row, labels, table, options):
            return plan
    header = _likeliest_header(table)
    return _any_table(header, table, options)


def _is_data(row: Header) -> bool:
    return any(map(_DATA.fullmatch, row.cells))


def _headers(table: Table, delimiter: str) -> list[Header]:
    """The rows that could be a header: several cells, and none of them a number or a time."""
    rows = table.top(delimiter) if delimiter != " " else []
    return [row for row in rows if len(row.cells) > 1 and not _is_data(row)]


def _place(pattern: str, names: Sequence[str]) -> int | None:
    return next((i for i, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def _first_row(table: Table, header: Header) -> list[str]:
    rows = table.top(header.delimiter)[header.line :]
    cells = next((row.cells for row in rows if _is_data(row)), [])
    return [*cells, *[""] * len(header.cells)]


def _vendor(
    layout: Layout, header: Header, labels: list[Label], table: Table, options: ReadOptions
) -> Plan | None:
    names = [label.name for label in labels]
    needed = [*layout.time, *layout.marks, *filter(None, [layout.origin])]
    if translated := any(_place(pattern, names) is None for pattern in needed):
        shape = "".join(map(_letter, labels))
        is_english = any(map(_TIME.fullmatch, names))
        if options.time_column or is_english or not re.fullmatch(layout.shape, shape):
            return None
        names = list(layout.english[: len(labels)])
    named = named_by_user(labels, options)
    sources = [Source(name, places[0], labels[places[0]].unit) for name, places in named.items()]
    for column in layout.columns:
        if column.signal not in named and (place := _place(column.header, names)) is not None:
            when = None
            if column.when and (other := _place(column.when[0], names)) is not None:
                when = (other, column.when[1])
            unit = column.unit or labels[place].unit
            sources.append(Source(column.signal, place, unit, when, column.inside))
    time = [place for pattern in layout.time if (place := _place(pattern, names)) is not None]
    plan = Plan(layout.name, header, labels, time, sources, translated=translated)
    if layout.origin and (origin := _place(layout.origin, names)) is not None:
        plan.start = _first_row(table, header)[origin]
    return plan if any(source.signal in _MAIN for source in sources) else None


def _letter(label: Label) -> str:
    return "g" if label.unit in ("mg/dL", "mmol/L") else "t" if ":mm:ss" in label.text else "-"


def _one_signal(
    header: Header, labels: list[Label], table: Table, options: ReadOptions
) -> Plan | None:
    """Our own export: `time,value,signal,unit`, and `rate_hz` for a waveform."""
    places = {label.name: place for place, label in enumerate(labels)}
    if not {"time", "value", "signal", "unit"} <= places.keys() or options.channels:
        return None
    row = _first_row(table, header)
    signal, unit = row[places["signal"]].lower(), row[places["unit"]].removeprefix("'")
    if signal not in options.measured:
        what = "its signal is not declared in the settings" if signal else "it holds no readings"
        raise InputError(f"{what} (vitalward CSV)")
    source = Source(signal, places["value"], unit, (places["signal"], re.escape(signal)))
    plan = Plan("vitalward CSV", header, labels, [places["time"]], [source], verbatim=True)
    plan.rate_place = places.get("rate hz")
    return plan


def _apple_watch(table: Table) -> Plan | None:
    """Rows of names and values, in the phone's language, then one sample a line."""
    samples = (i for i, line in enumerate(table.lines) if re.match(r'"?[−-]?\d', line))
    facts = "".join(table.lines[: (line := next(samples, 0))])
    rate = re.search(r'(?m)[,;\t] *"?(\d{3}(?:[.,]\d+)?)\s?[^\W\d]+\W*$', facts)
    start = re.search(r"\d{4}-\d\d-\d\d \d?\d:\d\d:\d\d(?:\s[AP]M)? [+-]\d{4}", facts)
    if not (rate and start and re.fullmatch(r'"?[−-]?\d+([.,]\d+)?\W*', table.lines[line])):
        return None
    # The samples have a decimal comma in some languages, though the rows above use commas too.
    header = Header("\t" if "\t" in facts else ";", line, [""])
    labels, sources = [Label("Lead I", "", "uV")], [Source("ecg", 0, "uV", inside='^"?(.*?)"?,*$')]
    rate_hz = float(rate[1].replace(",", "."))
    return Plan("Apple Watch ECG", header, labels, [], sources, rate_hz, start[0])


def _likeliest_header(table: Table) -> Header:
    """The widest row of words above the data, split by the delimiter that the data has."""
    for delimiter in DELIMITERS:
        rows = [row for row in table.top(delimiter) if any(row.cells)]
        data = [row for row in rows if _is_data(row)]
        if not data or sum(len(row.cells) > 1 for row in data) * 2 <= len(data):
            continue
        words = [row for row in rows if row not in data and row.line < data[-1].line]
        if words or all(len(row.cells) == len(data[0].cells) for row in data):
            break
    else:
        delimiter = ";"
        rows = [row for row in table.top(delimiter) if any(row.cells)]
        data = [row for row in rows if _is_data(row)]
        if not data:
            raise InputError("it is not a recording in a known format: it has no rows of numbers")
        words = [row for row in rows if row.line < data[0].line][-1:]
    words = [row for row in words if not _names_someone(row)]
    if not words:
        return Header(delimiter, data[0].line - 1, [""] * len(data[0].cells))

    def likeness(row: Header) -> tuple[int, bool]:
        return sum(map(bool, row.cells)), bool(_TIME_WORDS.search(plain(str(row.cells))))

    return max(words, key=likeness)


def _names_someone(row: Header) -> bool:
    """A title such as "Name,Ann Lee" must never be quoted as a header."""
    return any(map(_NAME.fullmatch, row.cells)) and not _TIME_WORDS.search(plain(str(row.cells)))


def _any_table(header: Header, table: Table, options: ReadOptions) -> Plan:
    labels = [column_label(cell) for cell in header.cells]
    for below in table.top(header.delimiter)[header.line : header.line + 1]:
        units = [column_label(f"x ({cell})").unit for cell in below.cells]
        if any(units) and len(units) == len(labels) and not _is_data(below):
            pairs = zip(labels, units, strict=True)
            labels = [label._replace(unit=label.unit or unit) for label, unit in pairs]
            header = header._replace(line=below.line)
    time = _time_places(labels, _first_row(table, header), options)
    others = _without(labels, time)
    chosen = choose(others, options)
    sources = [Source(name, i, labels[i].unit) for name, places in chosen.items() for i in places]
    sampled = [options.catalogue[source.signal].form == "waveform" for source in sources]
    unitless = [s for s in sources if options.catalogue[s.signal].unit == "mg/dL" and not s.unit]
    rate_hz = options.rate_hz or (None if time else _stated_rate_hz(table, header))
    rate_hz = rate_hz if any(sampled) else None
    # A table must not read as its lesser columns alone because the main one has an unknown name.
    missed = _MAIN & (_guesses(others, chosen).keys() - chosen.keys())
    if (
        not sources
        or not (time or rate_hz)
        or {source.signal for source in unitless} - options.units.keys()
        or missed
    ):
        raise InputError(_refusal(table, header, labels, time, chosen, options))
    plan = Plan("table", header, labels, time, sources, rate_hz)
    if header.delimiter == ",":
        plan.overflow = len(labels)
    used = {*time, *(source.place for source in sources)}
    plan.unused = [label.text for i, label in enumerate(labels) if label.text and i not in used]
    return plan


def _stated_rate_hz(table: Table, header: Header) -> float | None:
    titles = "".join(table.lines[: header.line])
    match = re.search(r"(?i)\b(sampl\w+[ _](rate|freq\w*)|fs)(\W+hz)?\W+(\d+(\.\d+)?)", titles)
    return float(match[4]) if match else None


def _time_places(labels: list[Label], first_row: list[str], options: ReadOptions) -> list[int]:
    named = [place for text in listed(options.time_column) for place in find(text, labels)[:1]]
    places = named or [i for i, label in enumerate(labels) if _TIME.fullmatch(label.name)]
    clocks = [i for i in places if re.match(r"\d\d?:\d\d", first_row[i])]
    dates = [
        i for i in places if ":" not in first_row[i] and re.search(r"\d\W.*\W\d", first_row[i])
    ]
    return [dates[0], clocks[0]] if dates and clocks else places[:1]


def _guesses(labels: list[Label], chosen: dict[str, list[int]]) -> dict[str, int]:
    guessed = {name: places[0] for name, places in chosen.items()}
    for name, pattern in _GUESSES.items():
        for place, label in enumerate(labels):
            text = plain(label.text)
            is_about = name in _MAIN and _ABOUT.search(text)
            if place not in guessed.values() and re.search(pattern, text) and not is_about:
                guessed.setdefault(name, place)
    return guessed


def _without(labels: list[Label], places: list[int]) -> list[Label]:
    return [Label("", "", "") if i in places else label for i, label in enumerate(labels)]


def _given(options: ReadOptions) -> list[str]:
    """The user's own options, other than columns, which a suggested command must not lose."""
    pairs = [("--time-column", label) for label in listed(options.time_column)]
    pairs += [("--unit", f"{name}={unit}") for name, unit in options.units.items()]
    pairs += [("--rate", str(options.rate_hz))] if options.rate_hz else []
    pairs += [("--timezone", options.timezone)] if options.timezone else []
    order = {True: ["--day-first"], False: ["--month-first"], None: []}[options.day_first]
    return [*(word for pair in pairs for word in pair), *order]


def _refusal(
    table: Table,
    header: Header,
    labels: list[Label],
    time: list[int],
    chosen: dict[str, list[int]],
    options: ReadOptions,
) -> str:
    """Why the table cannot be read as it is, and the options that its headers suggest."""
    row = _first_row(table, header)
    names = [label.text or str(i + 1) for i, label in enumerate(labels)]
    words, causes = _given(options), []
    if not time:
        likely = (i for i, x in enumerate(labels) if ":" in row[i] or _TIME_WORDS.search(x.name))
        time = list(islice(likely, 1))
        words += ["--time-column", names[time[0]]] if time else []
        words += [] if time or options.rate_hz else ["--rate", "250"]
        causes += [] if options.rate_hz else ["which column has the times (or what the rate is)"]
    guessed = _guesses(_without(labels, time), chosen)
    if not guessed:
        if not (free := [i for i in range(len(labels)) if i not in time]):
            return "it has a column of times and none of values"
        guessed["glucose" if time and row[time[0]].count(":") else "ecg"] = free[0]
    causes += [] if guessed.keys() == chosen.keys() else ["which columns hold which signals"]
    for name, place in guessed.items():
        words += ["--column", f"{name}={names[place]}"]
        is_unitless = not labels[place].unit and name not in options.units
        if options.catalogue[name].unit == "mg/dL" and is_unitless:
            likely_unit = "mmol/L" if re.fullmatch(r"[12]?\d([.,]\d*)?", row[place]) else "mg/dL"
            words += ["--unit", f"{name}={likely_unit}"]
            causes.append(f"what unit {name} is in")
    command = shlex.join(["vitalward", "inspect", str(table.path), *words])
    return (
        f"it does not say {', or '.join(causes or ['when its readings were taken'])}. Its columns "
        f"are {', '.join(map(repr, names[:30]))}. Check this guess and try:\n  {command}"
    )
