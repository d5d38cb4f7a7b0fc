"""Where a derived signal comes from."""

from collections.abc import Iterable

from vitalward.signals.catalogue import Catalogue

# Each is derived in the same batch as the samples of its source, and so never waits for them.
_SOURCES = {
    **dict.fromkeys(("heart_rate", "beat_gap", "ecg_quality"), "ecg"),
    **dict.fromkeys(("ventricular_run", "fibrillation", "irregularity"), "ecg"),
    **dict.fromkeys(("pulse_rate", "pulse_gap", "ppg_quality"), "ppg"),
    **dict.fromkeys(("abp_rate", "abp_gap", "abp_quality"), "abp"),
    **dict.fromkeys(("glucose_rate", "iob"), "glucose"),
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
    return tuple(sorted(behind))
