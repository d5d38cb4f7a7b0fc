import numpy as np
import onnx
import pytest

from vitalward.assurance.verification.onnx_files import onnx_subject
from vitalward.assurance.verification.properties import PROPERTIES, Check
from vitalward.errors import InputError

DESCRIPTION = """\
version: 1
inputs:
  - {signal: glucose, steps: 2, offset: 100, scale: 50}
  - {signal: insulin, steps: 2}
  - {signal: carbs, steps: 2}
  - {signal: exercise, steps: 2, range: [0, 1]}
output: {minutes: [10, 30], change: true}
"""
# A body in which nothing acts for 10 minutes. Columns are the older step, then the newer.
SOUND = np.array([[0, 0, 0, 0, 0, 0, 0, 0], [-1, 1, -2, -2, 0.2, 0.2, -5, -5]])
LINEAR = "moved = Gemm<transB=1>(x, w)\n y = Clip(moved, least, most)"


def write(folder, body=LINEAR, description=DESCRIPTION, **weights):
    weights = {"w": SOUND, "least": -60.0, "most": 60.0} | weights
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 20]>net (float[N, 8] x) => (float[N, 2] y) {{{body}}}'
    )
    for name, value in weights.items():
        array = np.asarray(value)
        array = array if array.dtype.kind == "i" else array.astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, folder / "net.onnx")
    (folder / "net.yaml").write_text(description)
    return folder / "net.onnx", folder / "net.yaml"


def verdicts(folder, *arguments, **weights):
    check = Check(onnx_subject(*write(folder, *arguments, **weights)), seconds=1e6)
    return {name: check(name)["verdict"] for name in PROPERTIES}


def test_a_sound_body_has_every_property(tmp_path):
    assert set(verdicts(tmp_path).values()) == {"proved"}


@pytest.mark.parametrize(
    ("place", "weight", "broken"),
    [
        ((1, 2), 0.1, {"insulin", "bolus-acts"}),
        ((1, 2), -0.1, {"bolus-acts"}),
        ((1, 5), -0.01, {"meal"}),
        ((1, 4), 0.01, {"meal-acts"}),
        ((1, 7), 0.1, {"exercise"}),
        ((0, 3), -3, {"insulin-delay", "insulin-peak"}),
        ((0, 3), -1, {"insulin-peak"}),
        ((0, 5), 0.3, {"meal-delay"}),
    ],
)
def test_each_fault_breaks_its_own_properties(tmp_path, place, weight, broken):
    weights = SOUND.copy()
    weights[place] = weight
    found = verdicts(tmp_path, w=weights)
    assert {name for name in found if found[name] != "proved"} == broken
    assert {found[name] for name in broken} == {"counterexample"}


def test_the_rate_allowed_grows_with_the_time_between_forecasts(tmp_path):
    assert verdicts(tmp_path, most=160.0)["rate"] == "proved"
    assert verdicts(tmp_path, most=160.1, w=SOUND * 9.0)["rate"] == "counterexample"


def test_inputs_may_be_interleaved_and_newest_first(tmp_path):
    weights = SOUND.copy()
    weights[1, 2] = -0.1
    reordered = weights[:, [1, 3, 5, 7, 0, 2, 4, 6]]
    description = f"{DESCRIPTION}interleaved: true\norder: newest_first\n"
    assert verdicts(tmp_path, LINEAR, description, w=reordered) == verdicts(tmp_path, w=weights)


def test_every_kind_of_layer_is_traced_to_what_it_computes(tmp_path):
    body = """
        image = Reshape(x, shape)
        filtered = Conv<pads=[1, 0]>(image, kernel)
        normal = BatchNormalization(filtered, gain, shift, shift, gain)
        leaky = LeakyRelu<alpha=0.2>(normal)
        flat = Flatten(leaky)
        left, right = Split<axis=1, num_outputs=2>(flat)
        higher = Max(left, right)
        size = Abs(right)
        lower = Min(most, size)
        on = Relu(left)
        skipped = Sub(higher, on)
        joined = Concat<axis=1>(skipped, lower)
        scaled = Div(joined, most)
        summed = MatMul(scaled, w)
        axis = Constant<value_int=1>()
        y = CumSum(summed, axis)
    """
    random = np.random.default_rng(0)
    weights = {"kernel": random.normal(size=(4, 4, 2)), "w": random.normal(size=(8, 2))}
    weights |= {"gain": random.uniform(1, 2, 4), "shift": random.normal(size=4)}
    subject = onnx_subject(*write(tmp_path, body, shape=[-1, 4, 2], **weights))
    points = random.uniform(0, 100, (20, 8))
    assert subject.network(points) == pytest.approx(subject.run(points), abs=1e-3)
    assert np.ptp(subject.run(points) - points[:, 1:2]) > 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("z = Gemm<transB=1>(x, w)\n y = Tanh(z)", r"net.onnx: the layer 'y' \(Tanh\) is not supp"),
        ("z = Gemm<transB=1>(x, w)\n y = Mul(z, z)", r"\(Mul\) of two values that depend on"),
        ("z = Gemm<transB=1>(x, w)\n y = Div(most, z)", r"\(Div\)"),
        ("y = Gemm(x, w)", r"\(Gemm\) fails"),
        ("y = Identity(most)", "does not depend on its input"),
        ("y = Relu(x)", "lists 2 output minutes and .* gives 8"),
    ],
)
def test_what_cannot_be_verified_is_named(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        onnx_subject(*write(tmp_path, body))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("carbs, steps: 2", "carbs, steps: 3", "describes 9 inputs and .* takes 8"),
        (", range: [0, 1]", "", "net.yaml:6: exercise needs a range"),
        ("signal: glucose", "signal: glucose, range: [0, 1]", "give the range in mg/dL"),
        ("signal: glucose", "signal: carbs", "must have glucose once"),
        ("signal: carbs", "signal: carb", "net.yaml:5"),
        ("[10, 30]", "[30, 10]", "net.yaml:7: minutes must rise"),
    ],
)
def test_a_wrong_description_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        onnx_subject(*write(tmp_path, LINEAR, DESCRIPTION.replace(old, new)))


def test_damaged_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="NaN or infinite"):
        onnx_subject(*write(tmp_path, w=SOUND * np.nan))
    model, description = write(tmp_path)
    for content in (model.read_bytes()[:50], b"", b"time,glucose\n"):
        model.write_bytes(content)
        with pytest.raises(InputError, match="is not valid ONNX"):
            onnx_subject(model, description)
