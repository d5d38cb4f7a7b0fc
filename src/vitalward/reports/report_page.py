"""Reports as one printable page, with no script and nothing to load.

Every cell is escaped unless it is `_Markup`, which only this module makes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from html import escape
from pathlib import Path
from typing import Any, get_args

from vitalward.monitors.alerts import Alert, Priority
from vitalward.reports import report_charts as charts
from vitalward.reports.glucose_metrics import (
    HIGH_MG_DL,
    LOW_MG_DL,
    TIGHT_MG_DL,
    VERY_HIGH_MG_DL,
    VERY_LOW_MG_DL,
    Trace,
)
from vitalward.reports.heart_metrics import PAUSE_S
from vitalward.reports.page import content_policy, document
from vitalward.reports.report import Report
from vitalward.signals.times import MINUTE, SECOND, format_duration, parse_time

_STYLE = Path(__file__).with_name("report.css").read_text("utf-8")
# A server that sends a policy of its own with the page must send this one.
CONTENT_SECURITY_POLICY = content_policy(_STYLE)

_ALERTS_LISTED = 12
_SIGNALS = {"glucose": "Glucose", "ecg": "ECG", "ecg_2": "ECG, second lead", "ppg": "Pulse"}


class _Markup(str):
    pass


def report_page(reports: Sequence[Report]) -> str:
    """Each patient starts on a new sheet."""
    title = f"Report for {reports[0].patient}" if len(reports) == 1 else "Reports"
    return document(title, "".join(map(_article, reports)), _STYLE)


def _article(report: Report) -> str:
    kinds = [name for name, own in (("Glucose", report.glucose), ("ECG", report.ecg)) if own]
    period = f"{_when(report, report.start_ns)} to {_when(report, report.end_ns)}"
    length = format_duration(report.end_ns - report.start_ns)
    # Without a zone, a vendor's local times are taken as UTC, and so are shown as written.
    clock = "as recorded, or in UTC" if str(report.zone) == "UTC" else f"in {report.zone}"
    cautions = [f"{text[0].upper()}{text[1:]}." for text in report.failures]
    cautions += report.glucose.get("cautions", ())
    for signal, own in report.vetting.items():
        if share := own["manipulated_percent"]:
            cautions.append(
                f"{_SIGNALS.get(signal, signal)}: {_percent(share)} of the data failed its "
                "consistency checks, and is included in these figures."
            )
    return (
        f"<article><header><div><p>{' and '.join(kinds) or 'Monitoring'} report</p>"
        f"<h1>{escape(report.patient)}</h1></div>"
        f"<p><b>{period}</b><br>{length} · times {escape(clock)}</p></header>"
        + "".join(f'<p class="caution">{escape(caution)}</p>' for caution in cautions)
        + (_glucose(report.glucose, report.trace) if report.trace else "")
        + (_ecg(report) if report.ecg else "")
        + _vetting(report)
        + _alerts(report)
        + "<footer>Computed by vitalward from sensor data. It is not a diagnosis.</footer>"
        "</article>\n"
    )


def _glucose(figures: dict[str, Any], trace: Trace) -> str:
    unit = figures["unit"]
    digits = 0 if unit == "mg/dL" else 1
    very_low, low, tight, high, very_high = (
        charts.glucose_text(limit, unit)
        for limit in (VERY_LOW_MG_DL, LOW_MG_DL, TIGHT_MG_DL, HIGH_MG_DL, VERY_HIGH_MG_DL)
    )
    step = 10**-digits
    over_high, under_low = _number(float(high) + step, digits), _number(float(low) - step, digits)
    ranges = {
        "very_high": ("Very high", f"over {very_high}", "under 5%"),
        "high": ("High", f"{over_high}–{very_high}", "under 25%*"),
        "in_range": ("In range", f"{low}–{high}", "over 70%"),
        "low": ("Low", f"{very_low}–{under_low}", "under 4%*"),
        "very_low": ("Very low", f"under {very_low}", "under 1%"),
    }
    shares = [(name, figures[f"{name}_percent"]) for name in ranges]
    range_rows = [
        (_Markup(f'<span class="{name}">■</span> {label}'), limits, _bold(_percent(share)), goal)
        for (name, share), (label, limits, goal) in zip(shares, ranges.values(), strict=True)
    ]
    below, above = (
        _percent(figures[f"{side}_percent"] + figures[f"very_{side}_percent"])
        for side in ("low", "high")
    )
    time_in_ranges = _section(
        "Time in ranges",
        f'<div class="ranges">{charts.range_bar(shares)}',
        f"{_table(('', unit, 'Time', 'Usual goal'), range_rows)}</div>",
        _note(f"* For all time over {high} ({above}) or under {low} ({below})."),
    )
    metrics = _figures(
        ("Time with readings", _percent(figures["wear_percent"])),
        ("Mean glucose", _number(figures["mean"], digits, f" {unit}")),
        ("Glucose management indicator (GMI)", _percent(figures["gmi_percent"])),
        ("Variability (CV; goal 36% or less)", _percent(figures["cv_percent"])),
        ("Standard deviation", _number(figures["sd"], digits, f" {unit}")),
        (f"Time in tight range, {low}–{tight}", _percent(figures["in_tight_range_percent"])),
        ("Glycemia risk index (GRI)", _number(figures["gri"], 0)),
        ("Low and high risk (LBGI, HBGI)", f"{figures['lbgi']:.1f}, {figures['hbgi']:.1f}"),
    )
    labels = {
        "very_low": f"Very low: under {very_low} for 15 min",
        "low": f"Low: under {low} for 15 min",
        "extended_low": f"Extended low: under {low} for over 2 h",
        "high": f"High: over {high} for 15 min",
        "very_high": f"Very high: over {very_high} for 15 min",
        "extended_high": f"Extended high: over {very_high} for 2 h",
    }
    events = [
        (
            label,
            _bold(str((own := figures["events"][name])["count"])),
            _number(own["per_week"], 1),
            *(_duration(own[key], MINUTE) for key in ("mean_minutes", "longest_minutes")),
        )
        for name, label in labels.items()
    ]
    return (
        f'<div class="pair">{time_in_ranges}{_section("Glucose metrics", metrics)}</div>'
        + _section(
            "Ambulatory glucose profile",
            charts.profile_chart(figures["profile"], unit),
            _note("All days laid over one: the median, the middle half and the middle 90%."),
        )
        + _section("Last days, midnight to midnight", charts.daily_chart(trace, unit))
        + _section("Events", _table((unit, "Count", "A week", "Mean length", "Longest"), events))
    )


def _ecg(report: Report) -> str:
    ecg = report.ecg
    rate = _figures(
        ("Mean", _number(ecg["mean_rate"], 0, " /min")),
        ("Lowest", _number(ecg["min_rate"], 0, " /min")),
        ("Highest", _number(ecg["max_rate"], 0, " /min")),
        ("Beats", f"{ecg['beats']:,}"),
        ("Recorded", _duration(ecg["recorded_seconds"], SECOND)),
        ("Usable signal", _percent(ecg["usable_percent"])),
    )
    variability = _figures(
        ("SDNN", _number(ecg["sdnn_ms"], 0, " ms")),
        ("RMSSD", _number(ecg["rmssd_ms"], 0, " ms")),
        ("pNN50", _percent(ecg["pnn50_percent"])),
        ("Intervals taken as normal", _percent(ecg["normal_intervals_percent"])),
    ) + _note(
        "Beats are not classified, and these do not hold in atrial fibrillation. They are left "
        "out when under half of the intervals are regular."
    )
    pauses = [
        (
            _when(report, parse_time(pause["start"]), seconds=True),
            _duration(pause["seconds"], SECOND),
        )
        for pause in ecg["longest_pauses"]
    ]
    trend = _note("The mean with the lowest and highest rate, and below it the unusable share.")
    return (
        f'<div class="pair">{_section("Heart rate and signal", rate)}'
        f"{_section('Variability', variability)}</div>"
        + (_section("Trend", charts.rate_chart(ecg, report.zone), trend) if ecg["trend"] else "")
        + _section(
            f"Pauses of {PAUSE_S:g} s or more: {ecg['pauses']:,}",
            _table(("The longest began at", "Length"), pauses),
            _note("A loose lead or a missed beat also looks like a pause: check the trace."),
        )
    )


def _vetting(report: Report) -> str:
    keys = "consistent", "manipulated", "enrolling", "cannot_judge"
    rows = [
        (
            _SIGNALS.get(signal, signal.upper()),
            _bold(_percent(own["vetted_percent"])),
            *(_percent(own[f"{key}_percent"]) for key in keys),
        )
        for signal, own in report.vetting.items()
    ]
    heads = "", "Vetted", "Consistent", "Failed the checks", "Still learning", "Cannot judge"
    note = _note("The share of the data that was checked against this person's own model.")
    return _section("Vetting", _table(heads, rows), note) if rows else ""


def _alerts(report: Report) -> str:
    groups: dict[tuple[int, str], list[Alert]] = defaultdict(list)
    for alert in report.alerts:
        groups[get_args(Priority).index(alert.priority), alert.rule].append(alert)

    def lasted_ns(alert: Alert) -> int:
        end_ns = report.end_ns if alert.resolved_ns is None else alert.resolved_ns
        return max(min(end_ns, report.end_ns) - max(alert.onset_ns, report.start_ns), 0)

    rows = [
        (
            rule,
            own[0].priority,
            own[0].kind,
            _bold(f"{len(own):,}"),
            format_duration(sum(map(lasted_ns, own))),
            format_duration(max(map(lasted_ns, own))),
        )
        for (_, rule), own in sorted(groups.items())
    ]
    heads = "Rule", "Priority", "Kind", "Count", "In all", "Longest"
    summary = _section(f"Alerts: {len(report.alerts):,}", _table(heads, rows))
    urgent = [alert for alert in reversed(report.alerts) if alert.priority == "high"]
    if not urgent:
        return summary
    listed = [
        (_when(report, a.raised_ns, seconds=True), format_duration(lasted_ns(a)), a.summary)
        for a in urgent[:_ALERTS_LISTED]
    ]
    title = f"High-priority alerts: the latest {len(listed)} of {len(urgent):,}"
    return summary + _section(title, _table(("Raised", "Lasted", ""), listed, "prose"))


def _section(title: str, *parts: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{''.join(parts)}</section>"


def _table(heads: Sequence[str], rows: Sequence[Iterable[str]], style: str = "") -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        texts = (cell if isinstance(cell, _Markup) else escape(cell) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    head = f"<thead>{row('th', heads)}</thead>" if heads else ""
    body = "".join(row("td", cells) for cells in rows)
    return f'<table class="{style}">{head}{body}</table>' if rows else ""


def _figures(*pairs: tuple[str, str]) -> str:
    return _table((), [(label, _bold(value)) for label, value in pairs])


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def _bold(text: str) -> _Markup:
    return _Markup(f"<b>{escape(text)}</b>")


def _number(value: float | None, digits: int, unit: str = "") -> str:
    return "–" if value is None else f"{value:.{digits}f}{unit}"


def _percent(value: float | None) -> str:
    """A little is never shown as none."""
    return "<0.1%" if value and value < 0.05 else _number(value, 1, "%")


def _duration(count: float | None, unit_ns: int) -> str:
    return "–" if count is None else format_duration(round(count * unit_ns))


def _when(report: Report, time_ns: int, *, seconds: bool = False) -> str:
    moment = datetime.fromtimestamp(time_ns // SECOND, report.zone)
    return moment.strftime("%d %b %Y, %H:%M:%S" if seconds else "%d %b %Y, %H:%M")
