import random

import onnx
import pytest

from tests.fuzz.targets import TARGETS
from vitalward import read_recording
from vitalward.errors import InputError
from vitalward.signals.recordings.nightscout import nightscout_readings
from vitalward.signals.recordings.notes import Notes


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_input_is_taken_or_refused_and_nothing_else(name):
    run, seeds = TARGETS[name]
    rng = random.Random(name)
    for seed in seeds():
        assert run(seed), "a seed that is refused leads the fuzzer nowhere"
        for _ in range(8):
            at = rng.randrange(len(seed))
            run(seed[:at] + rng.randbytes(rng.randrange(3)) + seed[at + rng.randrange(3) :])


def test_an_edf_whose_records_last_no_time_is_refused(tmp_path):
    edf = TARGETS["recording"].seeds()[0]
    (path := tmp_path / "still.edf").write_bytes(edf[:244] + b"0       " + edf[252:])
    with pytest.raises(InputError, match="valid EDF"):
        read_recording(path)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("shape", b"sin(frequency in [0, 0.2])"),
        ("settings", b"data_dir: ~no-such-account/data"),
        ("settings", rb'rules: ["a\0"]'),
    ],
)
def test_what_once_raised_another_error_is_refused(name, data):
    assert not TARGETS[name].run(data)


def test_an_upload_dated_past_int64_nanoseconds_gives_no_reading():
    assert nightscout_readings([{"date": 17104035000, "sgv": 45}], "p", Notes()) == []


def test_a_weight_whose_shape_does_not_fit_its_bytes_is_refused():
    model = onnx.load_from_string(TARGETS["network"].seeds()[0])
    del model.graph.initializer[0].dims[:]
    assert not TARGETS["network"].run(model.SerializeToString())
