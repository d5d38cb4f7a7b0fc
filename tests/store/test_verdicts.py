from vitalward.models.verdicts import Verdict
from vitalward.pipeline.spans import Span
from vitalward.signals.times import FOREVER
from vitalward.store import verdicts

GOOD, BAD, UNSURE = Verdict.CONSISTENT, Verdict.MANIPULATED, Verdict.CANNOT_JUDGE


def rule(connection, *rulings):
    for start, verdict in rulings:
        verdicts.overwrite(connection, "p", "ecg", Span(start, FOREVER, verdict, ""))


def outline(connection, *bounds):
    return [span[:3] for span in verdicts.spans(connection, "p", "ecg", *bounds)]


def test_a_backdated_ruling_replaces_all_after_it(connection):
    rule(connection, (0, GOOD), (50, UNSURE), (60, GOOD), (40, BAD))
    assert outline(connection) == [(0, 40, GOOD), (40, FOREVER, BAD)]
    assert outline(connection, 10, 40) == [(0, 40, GOOD)]


def test_a_revision_leaves_its_surroundings_and_cannot_clear_manipulation(connection):
    rule(connection, (0, UNSURE), (40, BAD), (50, UNSURE))
    verdicts.revise(connection, "p", "ecg", [Span(30, 70, GOOD, "")])
    assert outline(connection) == [
        (0, 30, UNSURE),
        (30, 40, GOOD),
        (40, 50, BAD),
        (50, 70, GOOD),
        (70, FOREVER, UNSURE),
    ]


def test_a_revision_before_the_first_verdict_vouches_only_for_itself(connection):
    rule(connection, (100, GOOD))
    verdicts.revise(connection, "p", "ecg", [Span(10, 20, GOOD, "")])
    assert outline(connection) == [(10, 20, GOOD), (20, 100, UNSURE), (100, FOREVER, GOOD)]
