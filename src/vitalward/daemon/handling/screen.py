"""What is on screen now. It is a copy of the store's, and is changed only after a commit."""

import heapq
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from sqlalchemy import Connection

from vitalward.settings.alarms import Timing
from vitalward.signals.times import FOREVER
from vitalward.store.handling import care, cases, snoozes
from vitalward.store.handling.care import Care
from vitalward.store.handling.cases import Case
from vitalward.store.handling.snoozes import Snooze
from vitalward.store.partitions import Share

log = logging.getLogger(__name__)

# Where nobody acknowledges, ended alerts gather. A patient's older ones wait in the store, and
# come on screen as the newer are acknowledged.
MOST_ENDED = 20

Listener = Callable[[Collection[str], Sequence[Case]], None]


class View(NamedTuple):
    """The store's state of some patients."""

    cases: list[Case]
    cares: Mapping[str, Care]
    snoozes: list[Snooze]

    @classmethod
    def read(cls, connection: Connection, patients: Collection[str] | None = None) -> Self:
        return cls(
            cases.on_screen(connection, patients, MOST_ENDED),
            care.find(connection, patients),
            snoozes.find(connection, patients),
        )

    def of(self, share: Share) -> "View":
        return View(
            [case for case in self.cases if share.owns(case.alert.patient)],
            {patient: own for patient, own in self.cares.items() if share.owns(patient)},
            [snooze for snooze in self.snoozes if share.owns(snooze.patient)],
        )


class Screen:
    """`cases` is by alert id, and `by_patient`, `cares` and `snoozes` lack those who have none."""

    def __init__(self, view: View, timing: Timing) -> None:
        self.cases: dict[str, Case] = {}
        self.by_patient: dict[str, dict[str, Case]] = {}
        self.cares: dict[str, Care] = {}
        self.snoozes: dict[str, list[Snooze]] = {}
        self.discharged: set[str] = set()
        self.listeners: list[Listener] = []
        self.timing = timing
        self._due_ns: dict[str, int] = {}
        self.reshuffle(Share(), view)

    def reshuffle(self, moved: Share, view: View | None) -> None:
        """Show the patients of some partitions, or with None forget them."""
        view = view or View([], {}, [])
        patients = set(
            filter(moved.owns, [*self.by_patient, *self.cares, *self.snoozes, *self._due_ns])
        )
        self.discharged -= patients
        self.cares = {
            patient: own for patient, own in self.cares.items() if patient not in patients
        }
        patients |= {case.alert.patient for case in view.cases} | {s.patient for s in view.snoozes}
        self.replace(patients | view.cares.keys(), view)

    def due(self, now_ns: int, most: int) -> list[str]:
        """The patients with an escalation, or the end of a snooze or a pause, that is due."""
        if min(self._due_ns.values(), default=FOREVER) > now_ns:
            return []
        soonest = heapq.nsmallest(most, self._due_ns, self._due_ns.__getitem__)
        return [patient for patient in soonest if self._due_ns[patient] <= now_ns]

    def review_at(self, patient: str, time_ns: int) -> None:
        if time_ns < self._due_ns.get(patient, FOREVER):
            self._due_ns[patient] = time_ns

    def show(self, changed: Sequence[Case]) -> None:
        for case in changed:
            self._put(case)
        patients = {case.alert.patient for case in changed}
        for patient in patients:
            own = self.by_patient.get(patient, {}).values()
            if sum(case.alert.resolved_ns is not None for case in own) > MOST_ENDED:
                self.review_at(patient, 0)
        self._tell(patients, changed)

    def replace(self, patients: Collection[str], view: View, gone: Iterable[Case] = ()) -> None:
        """`gone` is the last state of those that have left the screen, where that is known."""
        before: dict[str, Case] = {}
        for patient in patients:
            before |= self.by_patient.pop(patient, {})
            self.snoozes.pop(patient, None)
            self._due_ns.pop(patient, None)
        for alert_id in before:
            del self.cases[alert_id]
        for case in view.cases:
            self._put(case)
        for snooze in view.snoozes:
            self.snoozes.setdefault(snooze.patient, []).append(snooze)
            self.review_at(snooze.patient, snooze.until_ns)
        for patient, own in view.cares.items():
            self.cares[patient] = own
            self.review_at(patient, own.until_ns or FOREVER)
            (self.discharged.add if own.state == "discharged" else self.discharged.discard)(patient)
        changed = [case for case in view.cases if before.get(case.alert.id) != case]
        self._tell(patients, changed + [case for case in gone if not case.on_screen])

    def _put(self, case: Case) -> None:
        alert = case.alert
        own = self.by_patient.setdefault(alert.patient, {})
        if case.on_screen:
            self.cases[alert.id] = own[alert.id] = case
            self.review_at(alert.patient, case.due_ns(self.timing))
        elif own.pop(alert.id, None):
            del self.cases[alert.id]
        if not own:
            del self.by_patient[alert.patient]

    def _tell(self, patients: Collection[str], changed: Sequence[Case]) -> None:
        for listener in list(self.listeners) if patients else ():
            try:
                listener(patients, changed)
            except Exception:
                log.exception("a listener to the alerts failed")
