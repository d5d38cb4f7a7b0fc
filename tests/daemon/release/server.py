"""A FHIR server on loopback that keeps to the rules of a transaction, and can be made to fail."""

import json
import threading
import uuid
from collections import Counter
from urllib.parse import parse_qs

import numpy as np
from fhir.resources.R4B.bundle import Bundle

from tests.daemon.loopback import Handler, LoopbackServer
from vitalward.signals.times import MILLISECOND, parse_time


class FhirServer(LoopbackServer):
    """`fault(bundle)` may give a status, and a body and headers, to answer instead of storing.

    `after_storing()` runs before the answer. `writes` counts each resource's versions.
    """

    def __init__(self, tls=None):
        self.resources, self.writes, self.requests = {}, Counter(), []
        self.fault, self.after_storing = lambda bundle: None, lambda: None
        self._lock = threading.Lock()
        super().__init__(_Handler, tls)
        self.url += "/fhir"

    def answer(self, text):
        bundle = json.loads(text)
        if faulty := self.fault(bundle):
            return faulty
        try:
            statuses = self.store(text)
        except (AssertionError, ValueError) as error:
            return 400, outcome(str(error))
        self.after_storing()
        entries = [{"response": {"status": status}} for status in statuses]
        return 200, {"resourceType": "Bundle", "type": "transaction-response", "entry": entries}

    def store(self, text):
        """All of a bundle or none. Temporary references become the ids that entries were given."""
        assert Bundle.model_validate_json(text).type == "transaction"
        with self._lock:
            entries = json.loads(text)["entry"]
            places = [self._place(entry) for entry in entries]
            assert len(set(places)) == len(places), "a resource appears twice"
            given = {entry["fullUrl"]: place for entry, place in zip(entries, places, strict=True)}

            def resolved(value):
                if "reference" in value:
                    value["reference"] = given.get(value["reference"], value["reference"])
                    assert value["reference"] in {*places, *self.resources}, "a broken reference"
                return value

            entries, statuses = json.loads(text, object_hook=resolved)["entry"], []
            for entry, place in zip(entries, places, strict=True):
                statuses.append("200 OK" if place in self.resources else "201 Created")
                if entry["request"]["method"] == "PUT" or place not in self.resources:
                    self.resources[place] = entry["resource"]
                    self.writes[place] += 1
        return statuses

    def _place(self, entry):
        request, resource = entry["request"], entry["resource"]
        kind = resource["resourceType"]
        if request["method"] == "PUT":
            assert request["url"] == f"{kind}/{resource['id']}", "the id is not the url's"
            return request["url"]
        assert (request["method"], request["url"]) == ("POST", kind)
        system, value = parse_qs(request["ifNoneExist"])["identifier"][0].split("|")
        matches = [
            place
            for place, other in self.resources.items()
            if place.startswith(kind) and {"system": system, "value": value} in other["identifier"]
        ]
        assert len(matches) <= 1, "several match"
        return matches[0] if matches else f"{kind}/{uuid.uuid4()}"

    def all(self, kind):
        with self._lock:
            return [one for one in self.resources.values() if one["resourceType"] == kind]

    def observations(self, patient, signal):
        own = (one for one in self.all("Observation") if one["code"]["text"] == signal)
        return [one for one in own if one["subject"]["identifier"]["value"] == patient]

    def provenance(self, observation):
        target = [{"reference": f"Observation/{observation['id']}"}]
        (found,) = (one for one in self.all("Provenance") if one["target"] == target)
        return found

    def samples(self, patient, signal):
        """Times and values in order, with any repeats."""
        parts = sorted(map(samples_of, self.observations(patient, signal)), key=lambda p: p[0][0])
        return tuple(map(np.concatenate, zip(*parts, strict=True))) if parts else ([], [])


def samples_of(observation):
    if data := observation.get("valueSampledData"):
        counts = np.array(data["data"].replace("E", "nan").split(" "), float)
        offsets_ns = np.rint(np.arange(len(counts)) * data["period"] * MILLISECOND).astype(int)
        times_ns = parse_time(observation["effectivePeriod"]["start"]) + offsets_ns
        return times_ns, data["origin"]["value"] + data["factor"] * counts
    value = observation.get("valueQuantity", {"value": np.nan})["value"]
    return np.array([parse_time(observation["effectiveDateTime"])]), np.array([value], float)


def outcome(text):
    issue = {"severity": "error", "code": "invalid", "diagnostics": text}
    return {"resourceType": "OperationOutcome", "issue": [issue]}


class _Handler(Handler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers))
        status, body, headers, *_ = (*self.server.answer(text), {}, {})
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.reply(status, headers, body)
