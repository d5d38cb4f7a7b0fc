"""Rule files: the shipped ones, and users' files on top of them."""

from collections.abc import Iterable
from pathlib import Path

from vitalward.monitors.rules import RuleSet
from vitalward.signals.catalogue import BUILT_IN, Catalogue


def load_rules(
    paths: Iterable[Path] = (), catalogue: Catalogue = BUILT_IN, shipped: bool = True
) -> RuleSet:
    raise NotImplementedError
