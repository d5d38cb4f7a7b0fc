import numpy as np
import pytest

from tests.models.waves import VENTRICULAR, draw
from tests.security.ends import RATE_HZ, SECONDS, End, body, outcome, rhythm, run
from vitalward import detect_beats
from vitalward.errors import InputError
from vitalward.models import beat_model
from vitalward.security import vault
from vitalward.security.by_vault import ByModelVault, ByVault

STRANGER = {"ecg": draw(rhythm(2, interval_s=0.55), SECONDS, RATE_HZ, VENTRICULAR)}


@pytest.mark.parametrize("plan", [vault.ECG, vault.PPG])
def test_a_vault_opens_with_one_feature_more_than_its_order(plan):
    own = np.arange(40) * 100
    key, locked = vault.lock(own, plan)
    points = vault.read(locked, plan)
    assert key in vault.candidates(points, own[: plan.order + 1], plan)
    chaff = np.setdiff1d(points[:, 0], own)[:2]
    assert key not in vault.candidates(points, np.r_[own[: plan.order], chaff], plan)
    assert key in vault.candidates(points, np.r_[own[:25], chaff], plan)
    assert vault.read(locked[:-4], plan) is None
    assert vault.read(locked[:4] + locked[:-4], plan) is None


@pytest.mark.parametrize(("new", "trusted"), [("ecg", "ecg_2"), ("ppg", "ppg")])
def test_two_sensors_of_one_signal_pair(new, trusted):
    ends = (
        End("sensor", ByVault(new), body(1)),
        End("daemon", ByVault(trusted), body(1), packet_s=20),
    )
    run(ends)
    assert outcome(*ends) == ("paired", "paired")
    assert ends[0].pairing.key == ends[1].pairing.key


@pytest.mark.parametrize(
    ("worn", "result"),
    [
        (STRANGER, ("refused", "no_match")),
        ({"ecg": np.full(SECONDS * RATE_HZ, np.nan)}, ("no_signal", "refused")),
        (None, ("refused", "late")),
    ],
)
def test_another_body_or_none_does_not_pair(worn, result):
    ends = End("sensor", ByVault("ecg"), worn), End("daemon", ByVault("ecg"), body(1))
    run(ends)
    assert outcome(*ends) == result


def test_a_vault_without_chaff_is_refused(monkeypatch):
    """Every likely feature lies on its polynomial, so any wearer's signal opens it."""
    lock = vault.lock
    likely = (np.arange(250)[:, None] * vault.LEVELS + np.arange(4)).ravel()
    monkeypatch.setattr(vault, "lock", lambda _, plan: lock(likely, plan))
    ends = End("sensor", ByVault("ecg"), STRANGER), End("daemon", ByVault("ecg"), body(1))
    run(ends)
    assert outcome(*ends) == ("refused", "protocol")


@pytest.mark.parametrize(("is_wearer", "result"), [(True, "paired"), (False, "no_match")])
def test_the_model_opens_the_wearers_vault(is_wearer, result):
    beats_s = np.rint(rhythm(1) * RATE_HZ) / RATE_HZ
    ecg = draw(beats_s, SECONDS, RATE_HZ, noise=0.001)
    lesson = ecg[-60 * RATE_HZ :]
    model = beat_model.learn(lesson, detect_beats(lesson, RATE_HZ), RATE_HZ, 0.05)
    sensor = End("sensor", ByModelVault("ecg"), {"ecg": ecg} if is_wearer else STRANGER)
    daemon = End("daemon", ByModelVault("ecg_2", model), {"ecg_2": -ecg})
    run(
        (sensor, daemon),
        network=lambda _, message, second: (
            [(max(second, 10), message)] if message[1] == 1 else [(second, message)]
        ),
    )
    assert outcome(daemon) == (result,)


def test_a_signal_without_features_is_named():
    with pytest.raises(InputError, match="'glucose'"):
        ByVault("glucose")
