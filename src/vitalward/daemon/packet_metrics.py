"""The metrics of `packed` messages, by codec."""

from collections import Counter
from functools import partial

from prometheus_client import Histogram

from vitalward.compression import CODECS, Decoded
from vitalward.daemon.metrics import Metrics
from vitalward.signals.times import SECOND

_PRDN_PERCENT = (0, 2, 5, 9, 15, 25, 50)
_SAMPLE_BYTES = 2


class PacketMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self.refused = metrics.counter("packets_refused", "Packets refused, in detail.", "reason")
        self.model_bytes = metrics.counter("packet_model_bytes", "Bytes of models offered.")
        self._bytes = metrics.counter("packet_bytes", "Bytes of packets decoded.", "codec")
        self._samples = metrics.counter("packet_samples", "Samples that they held.", "codec")
        self._unexplained = metrics.counter(
            "packet_unexplained_seconds", "Signal that gencs could not explain."
        )
        self._error = Histogram(
            "vitalward_packet_prdn_percent",
            "Each packet's error, as its sender states it. cs and gencs state none.",
            ["codec"],
            buckets=_PRDN_PERCENT,
            registry=metrics.registry,
        )
        self._sent: Counter[str] = Counter()
        self._plain: Counter[str] = Counter()
        ratio = metrics.gauge("packet_ratio", "Bytes as int16 over bytes sent, so far.", "codec")
        for codec in CODECS:
            ratio.labels(codec).set_function(partial(self._ratio, codec))

    def count(self, decoded: Decoded, size: int) -> None:
        codec, samples = decoded.codec, len(decoded.waveform.samples)
        self._bytes.labels(codec).inc(size)
        self._samples.labels(codec).inc(samples)
        self._sent[codec] += size
        self._plain[codec] += _SAMPLE_BYTES * samples
        if decoded.prdn_percent is not None:
            self._error.labels(codec).observe(decoded.prdn_percent)
        for start_ns, end_ns in decoded.unexplained_ns:
            self._unexplained.inc((end_ns - start_ns) / SECOND)

    def _ratio(self, codec: str) -> float:
        return self._plain[codec] / self._sent[codec] if self._sent[codec] else float("nan")
