"""Writes vectors.json from a simulated heart. Run it only for a new version of the format."""

import json
from pathlib import Path

from msgspec.structs import replace

from tests.compression.hearts import ecg, model_for, seconds
from vitalward.compression import CODECS, decode
from vitalward.compression.codecs import encode, find_beats
from vitalward.signals.frames import MISSING_SAMPLE

frame = seconds(ecg(90), 70, 73)
frame = replace(frame, start_ns=1_798_884_000_004_000_000, samples=frame.samples.copy())
frame.samples[-20:-10] = MISSING_SAMPLE
models, lines = {}, []
for name in (*CODECS, "cs without a model"):
    model = model_for(name) if name in ("model", "gemrem", "cs", "gencs") else None
    models |= {model.id: model} if model else {}
    packet = encode(frame, name.split()[0], 9, model, near=find_beats(frame)).packet
    vector = {
        "name": name,
        "packet": packet.hex(),
        "start_ns, rate_hz, gain": [frame.start_ns, frame.rate_hz, frame.gain],
        "tolerance": int(name != "lossless"),
        "samples": decode(packet, models).waveform.samples.tolist(),
    }
    lines.append(json.dumps(vector, separators=(",", ":")))
texts = ",\n".join(f'"{model.packet.hex()}"' for model in models.values())
vectors = ",\n".join(lines)
Path(__file__).with_name("vectors.json").write_text(
    f'{{"version":1,\n"models":[\n{texts}\n],\n"packets":[\n{vectors}\n]}}\n'
)
