import numpy as np
import pytest

from vitalward.errors import InputError
from vitalward.pipeline.replay import replay
from vitalward.settings import load_settings
from vitalward.signals.frames import Readings
from vitalward.signals.times import MINUTE


def load(tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    return load_settings(tmp_path / "settings.yaml")


def raised(policy, patient, signal, *values):
    frame = Readings(patient, signal, np.arange(len(values)) * 5 * MINUTE, np.array(values, float))
    return [alert.rule for alert in replay(policy, patient, [[frame]]).findings.alerts]


def test_a_patients_own_limit_applies_to_that_patient_alone(tmp_path):
    _, policy = load(tmp_path, "patients:\n  007:\n    parameters: {urgent_low: 3.5 mmol/L}")
    assert raised(policy, "007", "glucose", 60) == ["GlucoseUrgentLow"]
    assert raised(policy, "7", "glucose", 60) == []


def test_a_declared_signal_reaches_rules_and_is_watched(tmp_path):
    (tmp_path / "fever.yaml").write_text(
        "version: 1\nrules:\n  - alert: Fever\n    require: temperature < 38\n"
        "    priority: low\n    summary: Fever"
    )
    settings, policy = load(
        tmp_path,
        "data_dir: here\nrules: [fever.yaml]\n"
        "signals:\n  temperature: {unit: Cel, stale_after: 7min}",
    )
    assert settings.data_dir == tmp_path / "here"
    assert raised(policy, "p", "temperature", 37, 39, np.nan, 39) == ["Fever", "SignalStale"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 1\nlisen: x", r":2: unknown key 'lisen'; did you mean listen"),
        ("http: 8080", r":1: '8080' is not an address; write HOST:PORT"),
        ("disk_reserve_mb: 0", r":1: disk_reserve_mb cannot be '0'"),
        ("enrolment:\n  heart: soon", r":2: 'soon' is not a duration"),
        ("signals:\n  glucos: {stale_after: 1h}", r":2: .*did you mean glucose"),
        ("signals:\n  glucose: {unit: mmol/L}", r":2: glucose is built in"),
        ("patients:\n  a/b: {}", r":2: not a patient id"),
        ("patients:\n  p:\n    parameters:\n      lo: 70 mg/dL", r":4: .*did you mean low"),
        ("rules: [absent.yaml]", r"absent.yaml"),
    ],
)
def test_a_bad_setting_names_its_line_and_the_mend(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)
