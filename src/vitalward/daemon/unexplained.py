"""The alert for beats that `gencs` could not explain, and so did not draw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vitalward.monitors.alerts import Alert, signal_alert
from vitalward.signals.times import SECOND
from vitalward.store.alerts import StoredAlert
from vitalward.store.codecs import Stream

if TYPE_CHECKING:
    from vitalward.daemon.ward import Ward

RULE = "BeatsUnexplained"
# Longer than a sensor stays at the full rate, so that beats that are still odd keep it open.
CLEAR_AFTER_NS = 30 * SECOND


class Unexplained:
    """One episode for each signal. Only further signal ends it: silence does not."""

    def __init__(self, ward: "Ward") -> None:
        self._ward = ward
        # The alert, and the end of the last unexplained stretch as far as is known.
        self._open: dict[Stream, tuple[Alert, int]] = {}
        ward.listeners.append(lambda _frames, _outcome, news: self._forget_ended(news))

    def reread(self) -> None:
        """Go on from the stored alerts."""
        old, self._open = self._open, {}
        for alert in self._ward.active.values():
            if alert.rule == RULE:
                stream = alert.patient, alert.signals[0]
                last_ns = max(alert.raised_ns, self._newest_ns(stream))
                self._open[stream] = old.get(stream, (alert, last_ns))

    def note(self, stream: Stream, start_ns: int, end_ns: int) -> None:
        if stream in self._open:
            alert, last_ns = self._open[stream]
            self._open[stream] = alert, max(last_ns, end_ns)
            return
        patient, signal = stream
        alert = signal_alert(
            patient,
            signal,
            RULE,
            onset_ns=start_ns,
            raised_ns=end_ns,
            summary=(
                f"Some beats in the compressed {signal} are unlike the patient's own and are not "
                "shown: it may be a new rhythm. The sensor has been asked for the full signal"
            ),
            evidence={"codec": "gencs"},
        )
        self._open[stream] = alert, end_ns
        self._ward.report([alert])

    def review(self) -> None:
        for stream, (alert, last_ns) in list(self._open.items()):
            if self._newest_ns(stream) >= last_ns + CLEAR_AFTER_NS:
                del self._open[stream]
                self._ward.report([alert.resolved_at(last_ns + CLEAR_AFTER_NS)])

    def _newest_ns(self, stream: Stream) -> int:
        pipeline, (patient, signal) = self._ward.pipeline, stream
        return pipeline.newest_ns(patient).get(signal, 0) if patient in pipeline.slots else 0

    def _forget_ended(self, news: Sequence[StoredAlert]) -> None:
        """A discharge ends them too."""
        for alert in news:
            if alert.rule == RULE and alert.resolved_ns is not None:
                stream = alert.patient, alert.signals[0]
                if stream in self._open and self._open[stream][0].id == alert.id:
                    del self._open[stream]
