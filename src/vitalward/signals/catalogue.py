"""The signals that devices send and that the pipeline derives, with their units."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND

# A patient's id is a level of an MQTT topic, a part of a URL and a cell of a table.
PATIENT_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class Signal:
    """`hold_ns` is how long a sample stands for the signal: a longer silence is a gap.

    A `watched` signal raises SignalStale in a gap. An `event` (a dose, a meal) is an amount at an
    instant; between events a rule reads it as 0. An empty `unit` is an arbitrary one.
    """

    unit: str
    form: Literal["waveform", "reading", "event", "derived"]
    hold_ns: int
    watched: bool = False


# Sensors that report every 15 minutes are often a minute late, so 15 minutes would cry wolf.
GLUCOSE_HOLD_NS = 20 * MINUTE

# Rules see a glucose reading of "Low" or "High" as just beyond the usual range of a sensor.
GLUCOSE_BELOW_RANGE_MG_DL = 39.0
GLUCOSE_ABOVE_RANGE_MG_DL = 401.0

# Signals derived from a waveform have a sample at each multiple of this time.
TICK_NS = SECOND // 4
_TICK_HOLD_NS = 2 * SECOND

MAX_ECG_LEADS = 16

MEASURED: Mapping[str, Signal] = {
    "glucose": Signal("mg/dL", "reading", GLUCOSE_HOLD_NS, watched=True),
    "glucose_reference": Signal("mg/dL", "reading", 15 * MINUTE),
    "bolus": Signal("U", "event", 0),
    "long_acting": Signal("U", "event", 0),
    "carbs": Signal("g", "event", 0),
    "basal": Signal("U/h", "reading", DAY),
    "ecg": (_ECG := Signal("mV", "waveform", 10 * SECOND, watched=True)),
    **{f"ecg_{lead}": replace(_ECG, watched=False) for lead in range(2, MAX_ECG_LEADS + 1)},
    "ppg": Signal("", "waveform", 30 * SECOND, watched=True),
    "abp": Signal("mmHg", "waveform", 30 * SECOND, watched=True),
    "motion": Signal("g", "waveform", 30 * SECOND),
    "spo2": Signal("%", "reading", 5 * MINUTE, watched=True),
}

DERIVED: Mapping[str, Signal] = {
    "heart_rate": Signal("/min", "derived", _TICK_HOLD_NS),
    "beat_gap": Signal("s", "derived", _TICK_HOLD_NS),
    "ecg_quality": Signal("", "derived", _TICK_HOLD_NS),
    "ventricular_run": Signal("", "derived", _TICK_HOLD_NS),
    "fibrillation": Signal("s", "derived", _TICK_HOLD_NS),
    "irregularity": Signal("%", "derived", _TICK_HOLD_NS),
    "heart_rate_2": Signal("/min", "derived", _TICK_HOLD_NS),
    "beat_gap_2": Signal("s", "derived", _TICK_HOLD_NS),
    "ecg_2_quality": Signal("", "derived", _TICK_HOLD_NS),
    "ventricular_run_2": Signal("", "derived", _TICK_HOLD_NS),
    "fibrillation_2": Signal("s", "derived", _TICK_HOLD_NS),
    "irregularity_2": Signal("%", "derived", _TICK_HOLD_NS),
    "pulse_rate": Signal("/min", "derived", _TICK_HOLD_NS),
    "pulse_gap": Signal("s", "derived", _TICK_HOLD_NS),
    "ppg_quality": Signal("", "derived", _TICK_HOLD_NS),
    "abp_rate": Signal("/min", "derived", _TICK_HOLD_NS),
    "abp_gap": Signal("s", "derived", _TICK_HOLD_NS),
    "abp_quality": Signal("", "derived", _TICK_HOLD_NS),
    **{
        f"{signal}_{score}": Signal(unit, "derived", 5 * SECOND)
        for signal in ("ecg", "ecg_2", "ppg", "abp")
        for score, unit in (("suspicion", ""), ("unjudged", "s"))
    },
    "glucose_rate": Signal("mg/dL/min", "derived", GLUCOSE_HOLD_NS),
    "iob": Signal("U", "derived", HOUR),
    "net_iob": Signal("%", "derived", GLUCOSE_HOLD_NS),
    "net_iob_rate": Signal("%/h", "derived", GLUCOSE_HOLD_NS),
    "insulin_delivery": Signal("%", "derived", GLUCOSE_HOLD_NS),
    "glucose_forecast": Signal("mg/dL", "derived", GLUCOSE_HOLD_NS),
    "glucose_low_risk": Signal("%", "derived", GLUCOSE_HOLD_NS),
    "forecast_assurance": Signal("%", "derived", GLUCOSE_HOLD_NS),
    "forecast_untrusted": Signal("", "derived", GLUCOSE_HOLD_NS),
    "glucose_findings": Signal("", "derived", GLUCOSE_HOLD_NS),
    "glucose_unjudged": Signal("s", "derived", GLUCOSE_HOLD_NS),
    "glucose_jump_score": Signal("", "derived", GLUCOSE_HOLD_NS),
    "glucose_repeat_score": Signal("", "derived", GLUCOSE_HOLD_NS),
}

# A catalogue is this, with the signals that the operator declares.
BUILT_IN: Mapping[str, Signal] = {**MEASURED, **DERIVED}
Catalogue = Mapping[str, Signal]
