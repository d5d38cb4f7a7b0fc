"""All that decides a verdict or an alert, apart from the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from vitalward.errors import InputError
from vitalward.monitors.rules import RuleSet
from vitalward.signals.catalogue import BUILT_IN, Catalogue
from vitalward.signals.times import DAY, SECOND

HEART_ENROLMENT_NS = 120 * SECOND
GLUCOSE_ENROLMENT_NS = 14 * DAY
SHORTEST_ENROLMENT_NS = 30 * SECOND


@dataclass(frozen=True)
class Policy:
    """`parameters` holds, by patient, the rule parameters that differ for that patient."""

    rule_set: RuleSet
    catalogue: Catalogue = field(default_factory=lambda: BUILT_IN)
    parameters: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    heart_enrolment_ns: int = HEART_ENROLMENT_NS
    glucose_enrolment_ns: int = GLUCOSE_ENROLMENT_NS

    def enrolling_for(self, duration_ns: int) -> "Policy":
        """A day or more is the glucose model's enrolment, and less is the heart's."""
        if duration_ns < SHORTEST_ENROLMENT_NS:
            raise InputError("enrolment needs 30s or more: give a longer time")
        if duration_ns >= DAY:
            return replace(self, glucose_enrolment_ns=duration_ns)
        return replace(self, heart_enrolment_ns=duration_ns)
