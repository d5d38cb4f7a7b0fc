import numpy as np
import pytest

from tests.daemon.release.server import FhirServer
from vitalward.models.verdicts import Verdict
from vitalward.reports.fhir import bundle
from vitalward.settings.fhir import Fhir
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE, MISSING_SAMPLE, Readings, Waveform
from vitalward.store.parcels import Label, Parcel
from vitalward.store.release import Override

VETTED = Label(1, 0, Verdict.CONSISTENT, "every check agrees", ("shape", "repeat"), None)


def stored(frame, label=VETTED, **settings):
    """The Observation and its Provenance, from a server that validated them and got them twice."""
    text = b"".join(bundle("p", [Parcel(frame, 0, label)], Fhir(**settings), BUILT_IN))
    with FhirServer() as server:
        server.store(text)
        server.store(text)
    assert len(server.resources) == 3
    (observation,) = server.all("Observation")
    return observation, server.provenance(observation)


def glucose(value):
    return Readings("p", "glucose", np.array([0]), np.array([float(value)]))


@pytest.mark.parametrize(
    ("samples", "gain", "data"),
    [
        (np.array([-32767, MISSING_SAMPLE, 5], np.int16), 0.005, "-32767 E 5"),
        (np.array([0.25, np.nan, -32768]), 0, "0.25 E -32768.0"),
    ],
)
def test_a_waveform_is_sampled_data_with_nothing_rounded(samples, gain, data):
    observation, provenance = stored(Waveform("p", "ecg", 0, 250, samples, gain))
    sampled = observation["valueSampledData"]
    assert (sampled["data"], sampled["factor"], sampled["period"]) == (data, gain or 1, 4)
    assert sampled["origin"]["code"] == "mV"
    assert observation["effectivePeriod"]["end"] == "1970-01-01T00:00:00.008Z"
    assert observation["code"]["coding"][0]["code"] == "131330"
    assert provenance["activity"]["coding"][0]["code"] == "consistent"
    assert [role["text"] for role in provenance["agent"][0]["role"]] == ["shape", "repeat"]


def test_another_lead_is_not_called_lead_ii():
    observation, _ = stored(Waveform("p", "ecg", 0, 250, np.zeros(1)), ecg_is_lead_ii=False)
    assert observation["code"]["coding"][0]["code"] == "131328"


@pytest.mark.parametrize(
    ("value", "wanted"), [(112, (None, 112)), (BELOW_RANGE, ("<", 40)), (ABOVE_RANGE, (">", 400))]
)
def test_glucose_beyond_the_range_has_a_comparator(value, wanted):
    observation, _ = stored(glucose(value))
    quantity = observation["valueQuantity"]
    assert (quantity.get("comparator"), quantity["value"]) == wanted
    assert (observation["code"]["coding"][0]["code"], quantity["code"]) == ("99504-3", "mg/dL")


def test_a_missing_reading_has_no_value():
    observation, _ = stored(glucose(np.nan))
    assert "dataAbsentReason" in observation and "valueQuantity" not in observation


def test_released_data_is_marked_and_names_who_when_and_why():
    override = Override("nurse", 0, 'she said "fine" </div>')
    observation, provenance = stored(glucose(1), Label(1, 0, Verdict.MANIPULATED, "", (), override))
    assert observation["meta"]["security"][0]["code"] == "UNRELIABLE"
    assert "Verdict: manipulated" in observation["note"][0]["text"]
    assert provenance["agent"][1]["who"] == {"display": "nurse"}
    assert provenance["occurredDateTime"] == "1970-01-01T00:00:00Z"
    assert provenance["reason"] == [{"text": override.why}]
