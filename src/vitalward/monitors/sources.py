"""Where a derived signal comes from."""

from collections.abc import Iterable

from vitalward.signals.catalogue import Catalogue

# The names of each detector's rate, gap and quality, then those of the ECG's `Findings`.
RHYTHM_SIGNALS = {
    "ecg": (
        *("heart_rate", "beat_gap", "ecg_quality"),
        *("ventricular_run", "fibrillation", "irregularity"),
    ),
    "ecg_2": (
        *("heart_rate_2", "beat_gap_2", "ecg_2_quality"),
        *("ventricular_run_2", "fibrillation_2", "irregularity_2"),
    ),
    "ppg": ("pulse_rate", "pulse_gap", "ppg_quality"),
    "abp": ("abp_rate", "abp_gap", "abp_quality"),
}
FORECAST_SIGNALS = frozenset(
    ("glucose_forecast", "glucose_low_risk", "forecast_assurance", "forecast_untrusted")
)
PUMP_SIGNALS = "net_iob", "net_iob_rate", "insulin_delivery"
# Each is derived in the same batch as the samples of its source, and so never waits for them.
_SOURCES = {
    **{name: source for source, names in RHYTHM_SIGNALS.items() for name in names},
    **dict.fromkeys(("glucose_rate", "iob", *PUMP_SIGNALS, *FORECAST_SIGNALS), "glucose"),
}


def source_of(signal: str) -> str:
    """The signal that this one arrives with: itself, unless it is derived."""
    return _SOURCES.get(signal, signal)


def measured_behind(signals: Iterable[str], catalogue: Catalogue) -> tuple[str, ...]:
    """The devices' signals behind these. A model's score is named for its signal: `ecg_…`."""
    behind = set()
    for signal in signals:
        stem = source_of(signal)
        while "_" in stem and (stem not in catalogue or catalogue[stem].form == "derived"):
            stem = stem.rpartition("_")[0]
        behind.add(stem if stem in catalogue else signal)
        if signal == "iob":
            behind.add("bolus")
        elif signal in PUMP_SIGNALS:
            behind.update(("basal", "bolus"))
    return tuple(sorted(behind))
