from vitalward.monitors.alerts import Alert, alert_id
from vitalward.store import alerts


def episode(onset, raised, resolved=None, priority="high"):
    identity = alert_id("p", "Rule", onset)
    times = onset, raised, resolved
    return Alert(identity, "p", "Rule", "physiological", priority, ("ecg",), *times, "text", {})


def times(connection):
    return [(a.onset_ns, a.resolved_ns) for a in reversed(alerts.find(connection))]


def reconcile(connection, *found):
    return alerts.reconcile(connection, alerts.find(connection), found, 999)


def test_a_report_is_news_once_and_never_reopens_or_lowers_an_alert(connection):
    reports = [episode(1, 5, priority="medium"), episode(1, 5), episode(1, 5, 9)]
    assert len(alerts.record(connection, reports[:2], 0)) == 2
    assert not alerts.record(connection, reports[:2], 0)
    assert len(alerts.record(connection, reports, 0)) == 1
    assert not alerts.record(connection, reports, 0)
    assert [(a.priority, a.resolved_ns) for a in alerts.find(connection)] == [("high", 9)]


def test_a_new_episode_is_not_hidden_by_one_that_never_ended(connection):
    alerts.record(connection, [episode(1, 5)], 0)
    news = alerts.record(connection, [episode(20, 25)], 0)
    assert news[-1].onset_ns == 20
    assert times(connection) == [(1, 20), (20, None)]


def test_history_corrects_an_onset_and_the_alert_keeps_its_id(connection):
    [live] = alerts.record(connection, [episode(50, 55)], 0)
    assert not reconcile(connection, episode(10, 15))
    [ended] = alerts.record(connection, [episode(10, 15, 70)], 0)
    assert (ended.id, ended.onset_ns) == (live.id, 10)
    assert times(connection) == [(10, 70)]


def test_history_splits_an_episode_that_spanned_a_gap(connection):
    alerts.record(connection, [episode(1, 5)], 0)
    news = reconcile(connection, episode(1, 5, 10), episode(50, 55))
    assert [(a.resolved_ns, a.history) for a in news] == [(10, False), (None, True)]


def test_only_a_finding_of_high_priority_is_news_and_only_once(connection):
    found = episode(1, 5, 9, "medium"), episode(20, 25, 30)
    assert [a.onset_ns for a in reconcile(connection, *found)] == [20]
    assert not reconcile(connection, *found)
    assert times(connection) == [(1, 9), (20, 30)]


def test_an_alert_that_people_were_told_of_is_withdrawn_not_deleted(connection):
    reconcile(connection, episode(1, 5, 9, "medium"))
    alerts.record(connection, [episode(20, 25)], 0)
    [news] = reconcile(connection)
    assert news.withdrawn
    assert times(connection) == [(20, 25)]
