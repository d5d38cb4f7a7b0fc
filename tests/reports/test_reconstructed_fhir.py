import numpy as np

from tests.reports.test_fhir import stored
from vitalward.reports.fhir import RECONSTRUCTED
from vitalward.signals.frames import Waveform
from vitalward.signals.times import FOREVER, NEVER, SECOND
from vitalward.store import parcels, release, samples
from vitalward.store.database import Database


def tags(resource):
    return [
        t["code"] for t in resource.get("meta", {}).get("tag", ()) if t["system"] == RECONSTRUCTED
    ]


def test_reconstructed_samples_leave_apart_from_exact_ones_and_labelled(tmp_path):
    codecs = ["", "", "model", "model", "wavelet", ""]
    frames = [
        Waveform("p", "ecg", n * SECOND, 10, np.arange(10.0), codec=codec)
        for n, codec in enumerate(codecs)
    ]
    with Database(tmp_path, create=True) as database, database.write() as connection:
        samples.add(connection, frames)
        override = release.Override("nurse", 10**15, "seen at the bedside")
        release.release(connection, "p", "ecg", 0, 6 * SECOND, override)
        found = list(parcels.releasable(connection, "p", "ecg", (NEVER, FOREVER), 0))
    cut = [(parcel.size, parcel.frame.codec) for parcel in found]
    assert cut == [(20, ""), (20, "model"), (10, "wavelet"), (10, "")]
    assert list(map(tags, stored(found[0].frame))) == [[], []]
    observation, provenance = stored(found[1].frame)
    assert tags(observation) == tags(provenance) == ["model"]
    assert observation["method"]["coding"][0]["code"] == "model"
    assert "not the samples as measured" in observation["note"][0]["text"]
    assert provenance["entity"][0]["role"] == "derivation"
