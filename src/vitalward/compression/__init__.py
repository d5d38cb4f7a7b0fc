"""Codecs for waveforms. They share one beat model, one entropy coder and one packet format.

**The store** keeps int16 samples with `compress_block(samples, rate_hz)` and `decompress_block`.

**A sensor** has an `Encoder(codec, prdn)` for each waveform, whose frames are int16 with a gain
(`files.digitise` makes those from floats). It publishes all that `feed(frame)` and `flush()`
return, and passes on the receiver's three replies: `acknowledge(model_id)`, `resend_model()` and
`send_full_rate()`.

**A receiver** keeps only models, by patient and signal (`energy.loopback` is a small one):

    if is_model(packet):
        model = read_model(packet)   # store model.packet for good, then acknowledge model.id
    else:
        decoded = decode(packet, models, patient, signal)   # models: {model.id: model}

Keep the model before the newest too, for packets in flight. `decoded` has the `waveform`, its
`codec`, `exact`, the stated `prdn_percent`, `model_id` and `unexplained_ns`. If there is any of the
last, alert and ask for the full rate. Both calls raise only `PacketRefusal`, which has a `reason`:
ask for the model again. Check a frame's time, rate and gain as for any other from a device.

`packets` frames, `entropy` codes, `codecs` chooses among `lossless`, `layered` (wavelet, model and
gemrem), `cs` and `gencs`, `stream` is the sensor's side, and `files` is the file format.
`fidelity` guards each beat's shape, and `alarms` the alerts, by `following` the ECG.
"""

from vitalward.compression.codecs import (
    CODECS,
    Codec,
    Decoded,
    compress_block,
    decode,
    decompress_block,
)
from vitalward.compression.packets import PacketRefusal
from vitalward.compression.shared_model import SharedModel, is_model, read_model
from vitalward.compression.stream import Encoder

__all__ = [
    "CODECS",
    "Codec",
    "Decoded",
    "Encoder",
    "PacketRefusal",
    "SharedModel",
    "compress_block",
    "decode",
    "decompress_block",
    "is_model",
    "read_model",
]
