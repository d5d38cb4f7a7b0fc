"""The stage that vets sensor glucose. docs/glucose-vetting.md says what it can and cannot catch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vitalward.models.glucose import memory, personal
from vitalward.models.glucose.doses import samples_of
from vitalward.models.glucose.judge import CHANGE, SCORES, judge
from vitalward.models.glucose.profiles import pack_profile, unpack_profile
from vitalward.models.glucose.rulings import MEANINGS, after_failure, to_ruling
from vitalward.models.verdicts import Ruling, Vetting
from vitalward.signals.batches import Series
from vitalward.signals.state import StateTable
from vitalward.signals.times import DAY, FOREVER, NEVER

_CHANGES_A_CALL = 8192
# In place of a standing finding: a batch was not judged, and no ruling has said so yet.
_FAILED = memory.FINDINGS + 1


class Enrolment(NamedTuple):
    """`progress` runs from 0 to 1, where the model is personal."""

    progress: float
    reason: str


class GlucoseVetting(StateTable):
    """Rules on `glucose`, with the help of `bolus`, `carbs` and `glucose_reference` if they come.

    Rulings are made at glucose readings only. Doses and sticks may arrive up to 14 minutes after
    the glucose of their time with no change to any result; later ones count from their arrival.
    """

    def __init__(self, enrolment_ns: int = 14 * DAY) -> None:
        never = dict.fromkeys(("now_ns", "searched_ns", "until_ns", "cleared_ns"), NEVER)
        # No finding is numbered FINDINGS, so the first point always brings a ruling.
        super().__init__(
            memory.ROW,
            version=1,
            standing=memory.FINDINGS,
            since_ns=FOREVER,
            unjudged_since_ns=FOREVER,
            settled_ns=NEVER,
            **never,
        )
        personal.begin_enrolment(self._blank["model"][0], 0)
        self._enrolment_ns = max(enrolment_ns, 1)
        self._changes = np.empty(_CHANGES_A_CALL, CHANGE)
        self._scratch = np.empty(memory.HISTORY_POINTS, np.int16)

    def update(self, series: Mapping[str, Series]) -> Vetting:
        """Each score has a sample at each glucose reading.

        If this raises, the next call withholds what had not settled, even after a restart.
        """
        slots = samples_of(series, "glucose").slots
        standing, settled_ns = self.rows["standing"], self.rows["settled_ns"]
        failed = sorted(set(slots[standing[slots] == _FAILED].tolist()))
        withheld = [after_failure(slot, self.rows[slot]) for slot in failed]
        standing[failed], before_ns = memory.FINDINGS, settled_ns[slots]
        try:
            scores, rulings = self._judge(series)
        except Exception:
            standing[slots], settled_ns[slots] = _FAILED, before_ns
            raise
        return Vetting(scores, withheld + rulings)

    def _judge(self, series: Mapping[str, Series]) -> Vetting:
        glucose, bolus, carbs, sticks = (
            samples_of(series, name) for name in ("glucose", "bolus", "carbs", "glucose_reference")
        )
        cursor = np.zeros(4, np.int64)
        scores = np.empty((len(SCORES), len(glucose.slots)))
        rulings: list[Ruling] = []
        given = (self.rows, self._enrolment_ns, glucose, bolus, carbs, sticks)
        while cursor[0] <= len(glucose.slots):
            made = judge(*given, cursor, scores, self._changes, self._scratch)
            rulings += map(to_ruling, self._changes[:made])
        named = zip(SCORES, scores, strict=True)
        return Vetting(
            {name: glucose._replace(values=row) for name, row in named if row.size}, rulings
        )

    def settled_ns(self, slot: int) -> int:
        """No later ruling is dated before this. It trails the readings by four hours."""
        return int(self.rows["settled_ns"][slot])

    def enrolment(self, slot: int) -> Enrolment:
        model = self.rows["model"][slot]
        progress = personal.progress(model, self.rows["now_ns"][slot], self._enrolment_ns)
        if model["enrolled"]:
            return Enrolment(progress, "enrolled")
        if not model["setback"] and model["began_ns"] == NEVER:
            return Enrolment(progress, "waiting for glucose readings")
        return Enrolment(progress, MEANINGS[model["setback"] or memory.ENROLLING][1])

    def reenrol(self, slot: int) -> None:
        """Forget the model and every standing finding. The next reading brings the ruling."""
        self._forget_model(slot, 0)
        self.rows["until_ns"][slot] = NEVER

    def export_profile(self, slot: int) -> bytes | None:
        """The personal model in a format that outlasts `save`'s, or None before enrolment."""
        model = self.rows["model"][slot]
        return pack_profile(model) if model["enrolled"] else None

    def import_profile(self, slot: int, profile: bytes) -> bool:
        """A corrupt profile gives False, six hours of "cannot judge", and a new enrolment."""
        if not unpack_profile(profile, self.rows["model"][slot]):
            self._forget_model(slot, int(memory.PROFILE_CORRUPT))
            return False
        self.rows["until_ns"][slot, [memory.PROFILE_CORRUPT, memory.ENROLMENT_NOISY]] = NEVER
        return True

    def _forget_model(self, slot: int, setback: int) -> None:
        personal.begin_enrolment(self.rows["model"][slot], setback)
        self.rows["points"]["teaches"][slot] = 0
