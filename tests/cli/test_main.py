"""What every command does as it starts."""

import gc

from vitalward import cli


def test_the_first_collection_restores_the_usual_thresholds():
    usual = gc.get_threshold(), list(gc.callbacks)
    cli._put_off_collecting()
    assert gc.get_threshold()[0] > 100 * usual[0][0]
    gc.collect()
    assert (gc.get_threshold(), gc.callbacks) == usual
