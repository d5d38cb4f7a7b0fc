"""What the consistency models say of a signal."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from vitalward.signals.batches import Series


class Verdict(StrEnum):
    ENROLLING = "enrolling"
    CONSISTENT = "consistent"
    MANIPULATED = "manipulated"
    CANNOT_JUDGE = "cannot_judge"


class Ruling(NamedTuple):
    """From `since_ns` on, a signal has this verdict, whatever earlier rulings said of that time.

    `reason` is a phrase for people, `checks` names the checks that were running, and `evidence`
    holds what they found, as JSON values.
    """

    slot: int
    signal: str
    since_ns: int
    verdict: Verdict
    reason: str
    checks: tuple[str, ...]
    evidence: Mapping[str, Any]


class Vetting(NamedTuple):
    """One batch's outcome: scores by name for the rules, and rulings in the order made."""

    scores: Mapping[str, Series]
    rulings: list[Ruling]
