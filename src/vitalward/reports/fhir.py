"""Parcels as a FHIR R4 transaction: an Observation and a Provenance for each.

Every id follows from the patient, the signal and the first sample, and every entry is an update or
a conditional create, so a server that is sent a bundle twice stores it once.
"""

import math
import uuid
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

import msgspec
import numpy as np

from vitalward.models.verdicts import Verdict
from vitalward.settings.fhir import Fhir
from vitalward.signals.catalogue import (
    GLUCOSE_ABOVE_RANGE_MG_DL,
    GLUCOSE_BELOW_RANGE_MG_DL,
    MEASURED,
    Catalogue,
)
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE, MISSING_SAMPLE, Waveform
from vitalward.signals.times import format_time
from vitalward.store.parcels import Label, Parcel

Json = dict[str, Any]

_IDS = uuid.UUID("0b6f1d0e-7c55-4b0a-9d3e-5a1c8e2f4b67")
_PRODUCT = f"vitalward {version('vitalward')}"

_LOINC, _MDC = "http://loinc.org", "urn:iso:std:iso:11073:10101"
_UCUM, _HL7 = "http://unitsofmeasure.org", "http://terminology.hl7.org/CodeSystem/"
SIGNALS, VERDICTS, CHECKS = (f"urn:vitalward:{kind}" for kind in ("signal", "verdict", "check"))
RECONSTRUCTED = "urn:vitalward:reconstructed"

_ANY_LEAD = _MDC, "131328"  # MDC_ECG_ELEC_POTL
_CODES = {
    "glucose": (_LOINC, "99504-3"),
    "glucose_reference": (_LOINC, "41653-7"),
    **{signal: _ANY_LEAD for signal in MEASURED if signal.startswith("ecg_")},
    "ecg": (_MDC, "131330"),  # MDC_ECG_ELEC_POTL_II
    "ppg": (_MDC, "150452"),  # MDC_PULS_OXIM_PLETH
    "abp": (_MDC, "150036"),  # MDC_PRESS_BLD_ART_ABP
    "spo2": (_MDC, "150456"),  # MDC_PULS_OXIM_SAT_O2
}
# Other units go as text alone. In UCUM `U` is an enzyme's unit, and `g` is never an acceleration.
_UCUM_CODES = {"mg/dL": "mg/dL", "mV": "mV", "mmHg": "mm[Hg]", "%": "%"}
_BEYOND = {
    BELOW_RANGE: ("<", GLUCOSE_BELOW_RANGE_MG_DL + 1),
    ABOVE_RANGE: (">", GLUCOSE_ABOVE_RANGE_MG_DL - 1),
}

_encode = msgspec.json.Encoder().encode


def bundle(
    patient: str, parcels: Iterable[Parcel], settings: Fhir, catalogue: Catalogue
) -> Iterator[bytes]:
    """The JSON in pieces, an entry to a line. The first entry finds the patient or creates them."""
    identifier = {"system": settings.patient_system, "value": patient}
    search = f"{settings.patient_system}|{patient}"
    subject = {"reference": uuid.uuid5(_IDS, search).urn, "identifier": identifier}
    wanted = urlencode({"identifier": search}, safe=":/|")
    yield b'{"resourceType":"Bundle","type":"transaction","entry":[\n'
    yield _encode(
        {
            "fullUrl": subject["reference"],
            "resource": {"resourceType": "Patient", "identifier": [identifier]},
            "request": {"method": "POST", "url": "Patient", "ifNoneExist": wanted},
        }
    )
    for parcel in parcels:
        signal = parcel.frame.signal
        own_id = uuid.uuid5(_IDS, f"{search}|{signal}|{parcel.first}")
        unit = catalogue[signal].unit if signal in catalogue else ""
        observation = _observation(parcel, _code(signal, settings), subject, unit)
        yield _update("Observation", own_id, observation)
        provenance = _provenance(parcel, f"Observation/{own_id}")
        yield _update("Provenance", uuid.uuid5(own_id, "provenance"), provenance)
    yield b"\n]}\n"


def _update(kind: str, own_id: uuid.UUID, fields: Json) -> bytes:
    resource = {"resourceType": kind, "id": own_id, **fields}
    request = {"method": "PUT", "url": f"{kind}/{own_id}"}
    return b",\n" + _encode({"fullUrl": own_id.urn, "resource": resource, "request": request})


def _coding(system: str, code: str) -> Json:
    return {"system": system, "code": code}


def _concept(system: str, code: str) -> Json:
    return {"coding": [_coding(system, code)]}


def _code(signal: str, settings: Fhir) -> Json:
    known = _ANY_LEAD if signal == "ecg" and not settings.ecg_is_lead_ii else _CODES.get(signal)
    standard = [_coding(*known)] if known else []
    return {"coding": [*standard, _coding(SIGNALS, signal)], "text": signal}


def _quantity(value: float, unit: str) -> Json:
    coded = _coding(_UCUM, _UCUM_CODES[unit]) if unit in _UCUM_CODES else {}
    return {"value": value, **({"unit": unit} if unit else {}), **coded}


def _observation(parcel: Parcel, code: Json, subject: Json, unit: str) -> Json:
    frame, label = parcel.frame, parcel.label
    meta = {"tag": [_coding(VERDICTS, label.verdict)]}
    observation: Json = {"meta": meta, "status": "final", "code": code, "subject": subject}
    if label.override:
        # A reader who never opens the Provenance must still see this.
        trust = "UNRELIABLE" if label.verdict is Verdict.MANIPULATED else "UNCERTREL"
        meta["security"] = [_coding(f"{_HL7}v3-ObservationValue", trust)]
        observation["note"] = [{"text": f"Released by an operator. {_finding(label)}"}]
    if reconstruction := _reconstruction(parcel):
        meta["tag"] += reconstruction["coding"]
        observation["method"] = reconstruction
        observation.setdefault("note", []).append({"text": reconstruction["text"]})
    if isinstance(frame, Waveform):
        last = frame.cut(parcel.size - 1, parcel.size)
        period = {"start": format_time(frame.start_ns), "end": format_time(last.start_ns)}
        return observation | {"effectivePeriod": period, "valueSampledData": _sampled(frame, unit)}
    observation["effectiveDateTime"] = format_time(frame.start_ns)
    value = float(frame.values[0])
    if math.isnan(value):
        observation["dataAbsentReason"] = _concept(f"{_HL7}data-absent-reason", "error")
    elif value in _BEYOND:
        comparator, limit = _BEYOND[value]
        observation["valueQuantity"] = _quantity(int(limit), unit) | {"comparator": comparator}
    else:
        # A decimal's digits state its precision, so 112 is not written as 112.0.
        observation["valueQuantity"] = _quantity(int(value) if value.is_integer() else value, unit)
    return observation


def _sampled(frame: Waveform, unit: str) -> Json:
    text = _encode(np.asarray(frame.samples).tolist())[1:-1].replace(b",", b" ")
    missing = str(MISSING_SAMPLE).encode() if frame.gain else b"null"
    return {
        "origin": _quantity(0, unit),
        "period": 1_000 / frame.rate_hz,
        "factor": float(frame.gain) or 1,
        "dimensions": 1,
        "data": text.replace(missing, b"E").decode(),
    }


def _reconstruction(parcel: Parcel) -> Json | None:
    """A parcel never mixes codecs, because `samples.next_slice` does not."""
    if not isinstance(frame := parcel.frame, Waveform) or not frame.codec:
        return None
    text = f"Reconstructed from lossy compression ({frame.codec}): not the samples as measured."
    return _concept(RECONSTRUCTED, frame.codec) | {"text": text}


def _finding(label: Label) -> str:
    checks = ", ".join(label.checks) or "none"
    return f"Verdict: {label.verdict.replace('_', ' ')} ({label.reason}). Checks: {checks}."


def _provenance(parcel: Parcel, target: str) -> Json:
    label = parcel.label

    def agent(role: str, name: str) -> Json:
        return {
            "type": _concept(f"{_HL7}provenance-participant-type", role),
            "who": {"display": name},
        }

    provenance: Json = {
        "target": [{"reference": target}],
        "recorded": format_time(label.cut_ns),
        "activity": _concept(VERDICTS, label.verdict) | {"text": _finding(label)},
        "agent": [agent("assembler" if label.override else "verifier", _PRODUCT)],
    }
    if label.checks:
        provenance["agent"][0]["role"] = [
            _concept(CHECKS, check.replace(" ", "-")) | {"text": check} for check in label.checks
        ]
    if label.override:
        provenance["agent"].append(agent("verifier", label.override.by))
        provenance["occurredDateTime"] = format_time(label.override.at_ns)
        provenance["reason"] = [{"text": label.override.why}]
    if reconstruction := _reconstruction(parcel):
        source = {"display": f"The sensor's compressed packets. {reconstruction['text']}"}
        provenance["meta"] = {"tag": reconstruction["coding"]}
        provenance["entity"] = [{"role": "derivation", "what": source}]
    return provenance
