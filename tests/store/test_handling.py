"""The life of an alert in people's hands, on a clock that the tests move."""

import pytest
from msgspec.structs import replace

from vitalward.errors import InputError
from vitalward.monitors.alerts import Alert, alert_id
from vitalward.settings.alarms import Alarms
from vitalward.signals.times import HOUR, MINUTE
from vitalward.store import alerts
from vitalward.store.handling import actions, care, cases, snoozes
from vitalward.store.handling.terms import Terms


def episode(rule="Asystole", priority="high", onset_min=1, patient="p", **changes):
    at_ns = onset_min * MINUTE
    names = alert_id(patient, rule, at_ns), patient, rule
    alert = Alert(*names, "physiological", priority, ("ecg",), at_ns, at_ns, None, "text", {})
    return replace(alert, **changes)


class Desk:
    """Times are in minutes. `report` and `review` give the events that follow."""

    def __init__(self, connection, terms):
        self.connection, self.terms = connection, terms

    def report(self, alert, minute):
        news = alerts.record(self.connection, [alert], minute * MINUTE)
        return [change.event for change in cases.hear(self.connection, news, minute * MINUTE)]

    def review(self, minute):
        shown, timing = cases.on_screen(self.connection), Alarms().timing()
        return [c.event for c in cases.review(self.connection, shown, timing, minute * MINUTE)]

    def acknowledge(self, alert, minute, who="ann", note="", seen=None):
        return cases.acknowledge(self.connection, who, alert.id, note, minute * MINUTE, seen)

    def snooze(self, rule, minute, duration_ns=30 * MINUTE, seen=None):
        given = self.connection, self.terms, "ann", "p", rule, duration_ns, ""
        return snoozes.snooze(*given, minute * MINUTE, seen)

    def set_limits(self, **changes):
        care.set_limits(self.connection, self.terms, "ann", "p", changes, 1)
        return care.parameters(self.terms, care.of(self.connection, "p"))

    def case(self, alert):
        return cases.named(self.connection, [alert.id])[0]

    def record(self):
        return [(a.who, a.action) for a in reversed(actions.latest(self.connection))]


@pytest.fixture(scope="module")
def made():
    return []


@pytest.fixture
def desk(connection, made):
    made[:] = made or [Terms.load(connection)]
    return Desk(connection, made[0])


def test_only_a_high_alert_stays_on_screen_after_it_ends_until_it_is_acknowledged(desk):
    high, medium = episode(), episode("GlucoseLow", "medium")
    for alert in high, medium:
        assert desk.report(alert, 1) == ["raised"]
        assert desk.report(alert.resolved_at(2 * MINUTE), 2) == ["resolved"]
    assert [case.alert.id for case in cases.on_screen(desk.connection)] == [high.id]
    desk.acknowledge(high, 3)
    assert not cases.on_screen(desk.connection)


def test_a_high_finding_in_history_waits_on_screen(desk):
    news = alerts.reconcile(desk.connection, [], [episode(resolved_ns=2 * MINUTE)], HOUR)
    [change] = cases.hear(desk.connection, news, HOUR)
    assert (change.event, change.case.sounding, change.case.alert.history) == ("raised", True, True)


def test_acknowledging_twice_keeps_the_first_and_only_a_new_note_is_recorded(desk):
    desk.report(alert := episode(), 1)
    first = desk.acknowledge(alert, 2, note="seen")
    assert desk.acknowledge(alert, 3, note="seen") == desk.acknowledge(alert, 3, "bob") == first
    assert desk.acknowledge(alert, 4, "bob", "lead replaced") == first
    assert desk.record() == [("ann", "acknowledge"), ("bob", "note")]
    assert not desk.review(600)


def test_an_acknowledged_alert_that_turns_high_needs_acknowledging_again(desk):
    desk.report(alert := episode(priority="medium"), 1)
    desk.acknowledge(alert, 1)
    assert desk.report(episode(), 2) == ["worsened"]
    with pytest.raises(InputError, match=r"^priority: has risen"):
        desk.acknowledge(alert, 2, seen="medium")
    assert desk.case(alert).sounding
    assert desk.review(4) == ["escalated"]


@pytest.mark.parametrize(("priority", "after_min"), [("high", 2), ("medium", 15), ("low", 120)])
def test_an_unanswered_alert_escalates_by_its_priority_and_a_high_one_goes_on_calling(
    desk, priority, after_min
):
    desk.report(alert := episode(priority=priority), 1)
    assert not desk.review(after_min)
    assert desk.review(after_min + 1) == ["escalated"]
    assert desk.case(alert).as_json()["escalated"]
    assert not desk.review(after_min + 15)
    assert desk.review(after_min + 16) == ["reminder"] * (priority == "high")
    assert desk.record() == [(actions.DAEMON, "escalate")]


def test_a_brief_high_alert_that_nobody_saw_escalates_once(desk):
    desk.report(episode(resolved_ns=MINUTE + 1), 1)
    assert desk.review(3) == ["escalated"]
    assert not desk.review(600)


def test_a_snooze_outlasts_a_dip_and_its_end_calls_again(desk):
    desk.report(first := episode("GlucoseHigh", "low"), 1)
    desk.snooze("GlucoseHigh", 2, 5 * HOUR)
    assert desk.review(2) == ["snoozed"]
    desk.report(first.resolved_at(3 * MINUTE), 3)
    desk.report(second := episode("GlucoseHigh", "low", 4), 4)
    case = desk.case(second)
    assert (case.on_screen, case.sounding, case.marks.calls) == (True, False, 0)
    assert not desk.review(301)
    desk.acknowledge(second, 301)
    assert desk.review(302) == ["unsnoozed"]
    assert desk.case(second).sounding
    assert not desk.review(303)


def test_a_snooze_hides_no_other_rule_no_other_patient_and_no_higher_priority(desk):
    desk.report(alert := episode(priority="medium"), 1)
    assert desk.snooze("Asystole", 1).priority == "medium"
    desk.review(1)
    assert not desk.case(alert).sounding
    for other in (
        episode("Bradycardia", "medium"),
        episode(priority="medium", patient="q"),
        episode(),
    ):
        desk.report(other, 2)
        assert desk.case(other).sounding
    assert not desk.review(2)
    assert desk.snooze("Asystole", 2, seen="medium").priority == "medium"


def test_a_high_alert_that_came_and_went_in_a_snooze_still_waits_and_then_escalates(desk):
    desk.snooze("Tachycardia", 1)
    desk.report(alert := episode("Tachycardia", resolved_ns=2 * MINUTE), 2)
    assert not desk.review(30)
    assert desk.review(31) == ["expired"]
    assert desk.case(alert).sounding
    assert desk.review(33) == ["escalated"]


def test_an_alert_that_was_stored_in_silence_is_told(desk):
    alerts.record(desk.connection, [episode()], MINUTE)
    assert desk.review(1) == ["raised"]
    assert not desk.review(2)


def test_each_patient_has_a_bounded_share_of_ended_alerts_and_the_older_follow(desk):
    ended = [episode(onset_min=m, resolved_ns=m * MINUTE + 1) for m in (1, 2, 3)]
    for minute, alert in enumerate([other := replace(ended[0], id="q", patient="q"), *ended]):
        desk.report(alert, minute)

    def shown():
        return {case.alert.id for case in cases.on_screen(desk.connection, most_ended=2)}

    assert shown() == {other.id, ended[1].id, ended[2].id}
    desk.acknowledge(ended[2], 9)
    assert shown() == {other.id, ended[0].id, ended[1].id}


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda d: d.snooze("GlucoseUrgentLow", 1, 2 * HOUR), "duration: .* high .* 60 min"),
        (lambda d: d.snooze("GlucoseLow", 1, 0), "duration: "),
        (lambda d: d.snooze("GlucoseLo", 1), "rule: .*did you mean GlucoseLow"),
        (lambda d: d.snooze("GlucoseLow", 1, seen="loud"), "priority: "),
        (lambda d: d.acknowledge(episode(), 1), "alert: there is no"),
        (lambda d: d.acknowledge(episode(), 1, note="x" * 1_001), "note: is over"),
        (lambda d: d.acknowledge(episode(), 1, note="\udcff"), "note: is not text"),
        (lambda d: care.pause(d.connection, "ann", "p", 5, "", 9), "until: "),
        (lambda d: care.reenrol(d.connection, "ann", "p", "lungs", 9), "model: "),
        (lambda d: d.set_limits(low="4.4"), "low: 4.4 has no unit"),
        (lambda d: d.set_limits(low="80 mmol/L"), "low: no glucose sensor reads"),
        (lambda d: d.set_limits(low="200 mg/dL"), r"low: low \(200 mg/dL\) must be below high"),
        (lambda d: d.set_limits(low="50 mg/dL"), "low: urgent_low .* must be below low"),
        (lambda d: d.set_limits(urgent_low="30 mg/dL"), "urgent_low: .*40 to 400 mg/dL"),
        (lambda d: d.set_limits(urgent_low="0 mg/dL"), "urgent_low: "),
        (lambda d: d.set_limits(very_high="500 mg/dL"), "very_high: .*40 to 400"),
        (lambda d: d.set_limits(fast_heart=1400), "fast_heart: .*20 to 250"),
        (lambda d: d.set_limits(slow_heart="140 bpm"), "slow_heart: .* below fast_heart"),
        (lambda d: d.set_limits(asystole="4 min"), "asystole: .*2 to 30 s"),
        (lambda d: d.set_limits(fast_fall="-3 mg/dL/min"), "fast_fall: "),
        (lambda d: d.set_limits(slow_heart=float("nan")), "slow_heart: "),
        (lambda d: d.set_limits(lo=None), "limits: .*did you mean low"),
    ],
)
def test_nonsense_is_refused_by_its_field_and_leaves_no_record(desk, act, message):
    with pytest.raises(InputError, match=f"^{message}"):
        act(desk)
    assert not desk.record()


def test_a_clinicians_limits_lie_on_the_files_and_can_be_given_back(desk):
    desk.terms = replace(desk.terms, parameters={"p": {"low": 75.0, "high": 200.0}})
    assert desk.set_limits(low="4.4 mmol/L") == {"low": 79, "high": 200}
    assert desk.set_limits(low="10.5 mmol/L") == {"low": 189, "high": 200}
    assert desk.set_limits(low=None) == {"low": 75, "high": 200}
    last = actions.latest(desk.connection)[0].details
    assert last == {"before": {"low": "10.5 mmol/L"}, "after": {"low": None}}
