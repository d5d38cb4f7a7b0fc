import random

import pytest

from tests.fuzz.targets import TARGETS
from vitalward import read_recording
from vitalward.errors import InputError


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_input_is_taken_or_refused_and_nothing_else(name):
    run, seeds = TARGETS[name]
    rng = random.Random(name)
    for seed in seeds():
        run(seed)
        for _ in range(8):
            at = rng.randrange(len(seed))
            run(seed[:at] + rng.randbytes(rng.randrange(3)) + seed[at + rng.randrange(3) :])


def test_an_edf_whose_records_last_no_time_is_refused(tmp_path):
    edf = TARGETS["recording"].seeds()[0]
    (path := tmp_path / "still.edf").write_bytes(edf[:244] + b"0       " + edf[252:])
    with pytest.raises(InputError, match="valid EDF"):
        read_recording(path)
