import numpy as np
import pytest

from vitalward.errors import InputError
from vitalward.models.forecast import SHIPPED, load_model
from vitalward.models.forecast.layout import CARBS, DIRECT, INSULIN
from vitalward.models.forecast.weights import FORMAT, write_tensors


def test_a_model_is_saved_as_it_was_loaded(tmp_path):
    load_model().save(path := tmp_path / "copy")
    assert path.read_bytes() == SHIPPED.read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a model file"),
        (lambda data: b"time,glucose_mg_dl\n", "not a model file"),
        (lambda data: data[:-100], "not a model file"),
        (lambda data: data.replace(b"vitalward", b"elsewhere"), "not a model file"),
        (lambda data: data[:-8] + bytes([data[-8] ^ 1]) + data[-7:], "weights are corrupt"),
        (lambda data: data.replace(b"forecaster 1", b"forecaster 2"), "'glucose forecaster 2'"),
        (lambda data: data + bytes(2**20), "under 1 MiB"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    (path := tmp_path / "model").write_bytes(damage(SHIPPED.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_model(path)


@pytest.mark.parametrize(
    ("name", "row", "value", "message"),
    [
        ("forecast.last", INSULIN - DIRECT, 0.1, "the right way round"),
        ("forecast.first", CARBS, 0.1, "the right way round"),
        ("low.last", CARBS - DIRECT, -0.1, "the right way round"),
        ("forecast.first_bias", 0, np.nan, "corrupt"),
        ("error.scales", 0, 0, "must be positive"),
        ("low.second", None, None, "no low.second of shape"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, name, row, value, message):
    tensors = {key: tensor.copy() for key, tensor in load_model().tensors().items()}
    if row is None:
        tensors[name] = tensors[name][1:]
    else:
        tensors[name][row] = value
    write_tensors(path := tmp_path / "model", FORMAT, tensors, {})
    with pytest.raises(InputError, match=message):
        load_model(path)
