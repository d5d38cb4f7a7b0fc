"""The deployment branch, on the record of a real daemon."""

import sys
import time

import numpy as np
import pytest
from msgspec.structs import replace

from tests.daemon.running import RunningDaemon
from vitalward.assurance.case import deployment
from vitalward.assurance.case.outcomes import Forecaster
from vitalward.assurance.case.sources import Options, Sources
from vitalward.assurance.data.people import History
from vitalward.errors import InputError
from vitalward.models.verdicts import Verdict
from vitalward.signals.recordings.readings import Samples
from vitalward.signals.times import DAY, HOUR, MINUTE
from vitalward.simulator import Event, VirtualPatient

DAYS = 8


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, free_port):
    """The same readings at the same times of day, whenever this runs."""
    start_ns = (time.time_ns() // DAY - DAYS) * DAY
    script = [Event("low", (DAYS - 2) * DAY, HOUR)]
    options = {"signals": ("glucose", "bolus", "carbs"), "glucose_interval_ns": 5 * MINUTE}
    patient = VirtualPatient("anna", 3, 0, script, **options)
    folder = tmp_path_factory.mktemp("deployed")
    with RunningDaemon(folder, free_port, settings="enrolment: {glucose: 4d}") as daemon:
        device = daemon.device("anna")
        for hour in range(1, 24 * DAYS + 1):
            frames = sorted(
                patient.frames(hour * HOUR), key=lambda frame: frame.signal == "glucose"
            )
            device.send(replace(frame, times_ns=frame.times_ns + start_ns) for frame in frames)
        device.flush()
        daemon.stop()
    return Sources(Options(data_dir=daemon.data_dir, config=daemon.config), None)


def judge(recorded, name, **changes):
    sources = Sources(recorded.options, None)
    sources.subject, sources.settings = recorded.subject, recorded.settings
    sources.record = [recorded.record[0]._replace(**changes)]
    outcomes = Forecaster(sources.subject).outcomes
    leaves = deployment.leaves(sources, lambda stored: outcomes(stored.person))
    return next(leaf for leaf in leaves if leaf.name == name).run()


def with_glucose(recorded, change):
    person = recorded.record[0].person
    return History("anna", {**person.signals, "glucose": Samples(*change(*person["glucose"]))})


@pytest.mark.parametrize("name", ["coverage", "shift", "vetted"])
def test_a_sound_record_supports_it_and_a_short_one_does_not(recorded, name):
    result = judge(recorded, name)
    assert result.status == "supported", result
    short = with_glucose(recorded, lambda times_ns, values: (times_ns[-600:], values[-600:]))
    assert judge(recorded, name, person=short).status == "undeveloped"


@pytest.mark.parametrize("name", ["coverage", "shift"])
def test_a_sensor_that_grows_ever_noisier_refutes_the_forecasts(recorded, name):
    def noisier(times_ns, values):
        noise = np.random.default_rng(0).normal(0, 1, len(values))
        return times_ns, (values + noise * np.geomspace(0.01, 100, len(values))).clip(40, 400)

    person = with_glucose(recorded, noisier)
    start_ns = person["glucose"].times_ns[-1] - 3 * DAY - HOUR
    assert judge(recorded, name, person=person, start_ns=start_ns).status == "refuted"


def test_a_day_that_could_not_be_vetted_refutes_the_vetted_share(recorded):
    spans = recorded.record[0].spans
    last_day_ns = recorded.record[0].person["glucose"].times_ns[-1] - DAY
    doubt = spans[-1]._replace(start_ns=last_day_ns, verdict=Verdict.CANNOT_JUDGE)
    spans = [*(span for span in spans if span.start_ns < last_day_ns), doubt]
    assert judge(recorded, "vetted", spans=spans).status == "refuted"


def test_rtamt_confirms_the_alerts_and_finds_one_lost_or_invented(recorded):
    pytest.importorskip("rtamt")
    alerts = recorded.record[0].alerts
    low = next(alert for alert in alerts if alert.rule == "GlucoseLowLevel2")
    assert judge(recorded, "rtamt").status == "supported"
    lost = judge(recorded, "rtamt", alerts=[alert for alert in alerts if alert is not low])
    assert lost.status == "refuted"
    assert "GlucoseLowLevel2 was missed" in lost.details[1]
    invented = judge(recorded, "rtamt", alerts=[*alerts, replace(low, rule="GlucoseHigh")])
    assert "GlucoseHigh is unfounded" in invented.details[1]
    assert judge(recorded, "rtamt", parameters={"low": 100.0}).status == "refuted"


def test_without_rtamt_its_leaf_is_undeveloped_with_the_reason(recorded, monkeypatch):
    monkeypatch.setitem(sys.modules, "rtamt", None)
    result = judge(recorded, "rtamt")
    assert (result.status, result.summary) == ("undeveloped", "rtamt is not installed")


def test_the_records_hash_covers_its_alerts(recorded):
    other = Sources(recorded.options, None)
    assert other.describe("record") == recorded.describe("record")
    other.record[0].alerts.pop()
    assert other.describe("record") != recorded.describe("record")


def test_an_unknown_patient_is_refused(recorded):
    with pytest.raises(InputError, match="holds no glucose"):
        Sources(replace(recorded.options, patient="nobody"), None).describe("record")
