"""Takes people's actions, and follows the record of actions, whichever process added to it."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.conditions import SYSTEM
from vitalward.daemon.delivery import Delivery
from vitalward.daemon.handling.screen import MOST_ENDED, View
from vitalward.daemon.storage import Storage
from vitalward.daemon.ward import Ward
from vitalward.monitors.alerts import Priority
from vitalward.settings import Policy
from vitalward.store.database import cause
from vitalward.store.handling import actions, care, cases, snoozes
from vitalward.store.handling.actions import Action
from vitalward.store.handling.care import Care
from vitalward.store.handling.cases import Case, Change
from vitalward.store.handling.snoozes import Snooze
from vitalward.store.handling.terms import Terms
from vitalward.store.partitions import Share

log = logging.getLogger(__name__)

Result = TypeVar("Result")

FOLLOW_EVERY_S = 0.25
# Actions and patients in one transaction, which a batch of frames may have to wait for.
_AT_ONCE = 16


def with_limits(policy: Policy, terms: Terms, cares: Collection[Care]) -> Policy:
    """The policy with these patients' limits on top of the settings file's."""
    own = {one.patient: care.parameters(terms, one) for one in cares}
    return replace(policy, parameters={**policy.parameters, **own})


class Handling:
    """Each action takes who acted, and returns once it is committed, applied and on screen.

    It raises InputError with a message that starts `FIELD: `, or ConnectionError if the store
    cannot be written.

    `on_screen` maps ids to cases, and `case.as_json()` is an alert with its handling. For other
    alerts, `store.handling.cases.of(connection, alerts)` gives the cases. Each of `listeners` is
    called with the patients whose alerts, care, snoozes or limits may have changed, and the cases
    that did, including those that left the screen. It must be quick.
    """

    def __init__(self, ward: Ward, storage: Storage, delivery: Delivery, terms: Terms) -> None:
        self.terms = terms
        self._ward, self._storage, self._delivery = ward, storage, delivery
        self._screen = ward.screen
        self.on_screen: Mapping[str, Case] = ward.screen.cases
        self.listeners = ward.screen.listeners
        self.following = asyncio.Lock()
        self.reshuffle(ward.share)

    def reshuffle(self, moved: Share) -> None:
        """Once the ward has taken over or given up some partitions."""
        cares = [one for one in self._screen.cares.values() if moved.owns(one.patient)]
        if (policy := self.policy_for(cares)).parameters != self._ward.pipeline.policy.parameters:
            self._ward.apply(policy)
        # The checkpoints hold this too, but they are only a cache.
        for one in cares:
            if one.state != "monitored" or one.patient in self._ward.pipeline.slots:
                self._ward.pipeline.expect_silence(one.patient, one.quiet_until_ns)

    def policy_for(self, cares: Collection[Care]) -> Policy:
        """The policy in force, with these patients' limits."""
        return with_limits(self._ward.pipeline.policy, self.terms, cares)

    def cases(self, patient: str) -> list[Case]:
        """A patient's alerts on screen."""
        return list(self._screen.by_patient.get(patient, {}).values())

    def care(self, patient: str) -> Care:
        return self._screen.cares.get(patient) or Care(patient)

    def snoozes(self, patient: str) -> list[Snooze]:
        return self._screen.snoozes.get(patient, [])

    def limits(self, patient: str) -> list[dict[str, Any]]:
        return care.describe_limits(self.terms, self.care(patient))

    async def acknowledge(
        self, who: str, alert_id: str, note: str = "", *, seen: Priority | None = None
    ) -> Case:
        """`seen` is the priority that the person was shown. If it has risen since, this refuses."""
        return await self._act(lambda c, now: cases.acknowledge(c, who, alert_id, note, now, seen))

    async def snooze(
        self,
        who: str,
        patient: str,
        rule: str,
        duration_ns: int,
        note: str = "",
        *,
        seen: Priority | None = None,
    ) -> Snooze:
        """For up to `terms.longest_snooze_ns[priority]`, and at no higher priority than `seen`."""
        if patient != SYSTEM:
            await self._require(patient)
        given = self.terms, who, patient, rule, duration_ns, note
        return await self._act(lambda c, now: snoozes.snooze(c, *given, now, seen))

    async def unsnooze(self, who: str, patient: str, rule: str) -> bool:
        """False if there was no such snooze."""
        return await self._act(lambda c, now: snoozes.unsnooze(c, who, patient, rule, now))

    async def set_limits(
        self, who: str, patient: str, changes: Mapping[str, str | float | None]
    ) -> list[dict[str, Any]]:
        """Such as `{"low": "4.4 mmol/L", "high": None}`, where None undoes a clinician's value."""
        await self._require(patient)
        await self._act(lambda c, now: care.set_limits(c, self.terms, who, patient, changes, now))
        return self.limits(patient)

    async def pause(
        self, who: str, patient: str, until_ns: int | None = None, note: str = ""
    ) -> Care:
        await self._require(patient)
        await self._act(lambda c, now: care.pause(c, who, patient, until_ns, note, now))
        return self.care(patient)

    async def resume(self, who: str, patient: str, note: str = "") -> Care:
        """End a pause, or undo a discharge."""
        await self._require(patient)
        await self._act(lambda c, now: care.resume(c, who, patient, note, now))
        return self.care(patient)

    async def discharge(self, who: str, patient: str, note: str = "") -> Care:
        """The patient's alerts end with the next batch, which follows at once."""
        await self._require(patient)
        await self._act(lambda c, now: care.discharge(c, who, patient, note, now))
        return self.care(patient)

    async def reenrol(self, who: str, patient: str, model: str = "both") -> None:
        """`model` is heart, glucose or both."""
        await self._require(patient)
        await self._act(lambda c, now: care.reenrol(c, who, patient, model, now))

    def reload(self, policy: Policy, terms: Terms) -> None:
        """Put new rules in force, under the clinicians' limits."""
        self.terms, cares = terms, [one for one in self._screen.cares.values() if one.limits]
        self._ward.apply(with_limits(policy, terms, cares))
        if unfit := sum(len(one.limits) - len(care.own_values(terms, one)) for one in cares):
            log.warning("%d of the clinicians' limits do not fit these rules and are unused", unfit)

    async def run(self) -> None:
        while True:
            more = await self._follow()
            await asyncio.sleep(FOLLOW_EVERY_S / 10 if more else FOLLOW_EVERY_S)

    async def _require(self, patient: str) -> None:
        is_known = patient in self._ward.pipeline.slots
        if not is_known and patient not in await self._storage.read(care.patients):
            raise care.unknown(patient)

    async def _act(self, change: Callable[[Connection, int], Result]) -> Result:
        try:
            result = await self._storage.write(lambda c: change(c, time.time_ns()))
        except DBAPIError as error:
            raise ConnectionError(f"cannot store it ({cause(error)})") from None
        # A caller that goes away must not cut short the step between a commit and its effects.
        await asyncio.shield(self.catch_up())
        return result

    async def catch_up(self) -> None:
        """Apply every action that is on record now."""
        for newest in await self._storage.read(lambda c: actions.latest(c, most=1)):
            while self._ward.following.last < newest.id and await self._follow():
                pass

    async def _follow(self) -> bool:
        """Apply some new actions and some of what is due. Returns whether there was any."""
        async with self.following:
            following = self._ward.following
            try:
                every = await self._storage.read(
                    lambda c: actions.after(c, following.last, _AT_ONCE)
                )
                new = list(filter(following.awaits, every))
                patients = {*self._screen.due(time.time_ns(), _AT_ONCE), *(a.patient for a in new)}
                if not patients:
                    following.last = every[-1].id if every else following.last
                    return bool(every)
                view, changes = await self._storage.write(lambda c: self._review(c, patients, new))
            except DBAPIError:  # The ward raises MonitoringStopped for a store that fails.
                return False
            for action in new:
                self._apply(action, view.cares.get(action.patient) or Care(action.patient))
            following.last = every[-1].id if every else following.last
            self._screen.replace(patients, view, (change.case for change in changes))
            self._end_reopened(view)
            if changes:
                self._delivery.wake()
            return True

    def _end_reopened(self, view: View) -> None:
        """Backfill can reopen what a discharge ended. No data will come to end it, and once it is
        acknowledged it would swallow the same alarm of whoever is admitted next."""
        for patient in {
            alert.patient
            for alert, _ in view.cases
            if alert.patient in self._screen.discharged
            and alert.resolved_ns is None
            and alert.raised_ns <= self.care(alert.patient).since_ns
            and "formula" in alert.evidence
        }:
            self._ward.end_alerts(patient, "discharge")
            self._ward.journal.save_soon(patient)

    def _review(
        self, connection: Connection, patients: Collection[str], new: Sequence[Action]
    ) -> tuple[View, list[Change]]:
        now_ns = time.time_ns()
        snoozes.expire(connection, patients, now_ns)
        care.end_pauses(connection, patients, now_ns)
        answered = [action.details["alert"] for action in new if action.action == "acknowledge"]
        changes = [
            Change(case, "acknowledged")
            for case in cases.named(connection, answered)
            if case.marks.acknowledged_ns is not None
        ]
        shown = cases.on_screen(connection, patients, MOST_ENDED)
        changes += cases.review(connection, shown, self._screen.timing, now_ns)
        self._delivery.queue(connection, changes, now_ns)
        latest = {case.alert.id: case for case in (*shown, *(change.case for change in changes))}
        view = View(
            [case for case in latest.values() if case.on_screen],
            care.find(connection, patients),
            snoozes.find(connection, patients),
        )
        return view, changes

    def _apply(self, action: Action, now: Care) -> None:
        """The pipeline's part. It is checkpointed in the batch that marks the action followed."""
        ward, pipeline, patient = self._ward, self._ward.pipeline, action.patient
        if action.action == "limits":
            ward.apply(self.policy_for([now]))
        elif action.action in ("pause", "resume", "discharge", "readmit"):
            pipeline.expect_silence(patient, now.quiet_until_ns)
            if action.action == "readmit":
                pipeline.forget_silent(patient, action.time_ns)
            elif action.action != "resume":
                ward.end_alerts(patient, action.action)
        elif action.action == "reenrol":
            for model in action.details["models"]:
                pipeline.reenrol(patient, model)
        else:
            return
        if patient in pipeline.slots:
            ward.journal.save_soon(patient)
