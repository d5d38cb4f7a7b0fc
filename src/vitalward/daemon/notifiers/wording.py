"""A notice as plain text, worded when it is sent so that its age is true."""

from vitalward.daemon.conditions import SYSTEM
from vitalward.daemon.notifiers.notifier import Notice
from vitalward.models.verdicts import Verdict
from vitalward.signals.times import MINUTE, format_duration, parse_time
from vitalward.store.handling.cases import LOUD

OLD_NS = MINUTE

_CALLS = {
    "worsened": "Its priority has risen.",
    "unsnoozed": "Its snooze has ended.",
}


def is_call(notice: Notice) -> bool:
    """Whether it asks for attention, rather than reports on an alert already known."""
    return not LOUD.isdisjoint(notice["events"]) and not notice["acknowledged"]


def title(notice: Notice) -> str:
    """Made only of names that are checked, since a title can become a mail's header."""
    ended = notice["resolved"] is not None
    if notice["withdrawn"]:
        state = "Withdrawn"
    elif is_call(notice):
        state = "ESCALATED " * bool(notice["escalated"]) + notice["priority"].upper()
        state += " (ended)" * ended
    elif ended:
        state = "Ended"
    else:
        state = "Acknowledged" if notice["acknowledged"] else notice["priority"].capitalize()
    whose = "the monitor itself" if notice["patient"] == SYSTEM else notice["patient"]
    return f"{state}: {notice['rule']}, {whose}"


def message(notice: Notice, now_ns: int) -> str:
    """One fact a line. People's text is kept to its own line, so it cannot pass for another."""
    lines = [notice["summary"]]
    if (age_ns := now_ns - parse_time(notice["raised"])) >= OLD_NS:
        late = notice["history"] or notice["age_s"] >= OLD_NS / 1e9
        source = ", and found in data that arrived late" * late
        lines.append(f"Raised {format_duration(age_ns)} ago ({notice['raised']}){source}.")
    else:
        lines.append(f"Raised at {notice['raised']}.")
    for signal, span in notice["evidence"].get("vetting", {}).items():
        if span["verdict"] == Verdict.MANIPULATED:
            lines.append(f"The {signal} data is suspected of manipulation: {span['reason']}.")
    if notice["withdrawn"]:
        lines.append("Data that arrived later shows that the rule was not broken.")
    elif cause := notice["evidence"].get("ended_by"):
        lines.append(f"It was ended by the patient's {cause}, and not by new data.")
    elif notice["resolved"]:
        lines.append(f"It ended at {notice['resolved']}.")
    if answer := notice["acknowledged"]:
        note = f": {answer['note']}" if answer["note"] else "."
        lines.append(f"Acknowledged by {answer['by']}{note}")
    else:
        lines += [line for event, line in _CALLS.items() if event in notice["events"]]
        lines += ["Nobody has acknowledged it."] * bool(notice["escalated"])
    if notice["snoozed_until"]:
        lines.append(f"Snoozed until {notice['snoozed_until']}.")
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
