"""Compiles every kernel that the daemon and the demo run, ahead of their first start."""

from vitalward.compression.warming import warm_up_decoders
from vitalward.daemon.demo import BEDS, _patient
from vitalward.pipeline.warming import warm_up
from vitalward.settings import Policy
from vitalward.signals.times import SECOND
from vitalward.store import blocks


def warm_up_all(policy: Policy) -> None:
    warm_up(policy)
    blocks.warm_up()
    warm_up_decoders()
    for seed, (name, bed) in enumerate(BEDS.items()):
        _patient(name, seed, bed, 0).frames(SECOND)
