"""Model files: safetensors, with one entry of metadata that names the format and seals the data."""

import json
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from vitalward.errors import InputError
from vitalward.models.forecast.layout import MODEL, weight_bounds
from vitalward.models.forecast.network import ACTIVATIONS, Floats, encode, forecast

SHIPPED = Path(__file__).with_name("glucose.safetensors")
FORMAT = "glucose forecaster 1"
_MOST_BYTES = 2**20
# No trained number comes near this, and under it no sum can overflow.
_MOST_VALUE = 1e4
_MEND = "make one with `vitalward assure train`"


class ForecastModel(NamedTuple):
    """`weights` is one record of `layout.MODEL`. `about` says what it was trained on."""

    weights: NDArray[np.void]
    about: Mapping[str, Any]

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.weights.tobytes())

    def tensors(self) -> dict[str, Floats]:
        """Views of the weights, with names like `forecast.first`."""
        record, parts = self.weights[0], MODEL.names or ()
        return {f"{p}.{name}": record[p][name] for p in parts for name in MODEL[p].names or ()}

    def predict(self, windows: NDArray[np.void], last: Floats | None = None) -> Floats:
        """The forecast from each raw `layout.WINDOW` at midnight, by the stage's own kernels.

        `last` is a patient's last layer, in place of the shipped one.
        """
        network, scratch = self.weights[0]["forecast"], np.zeros(1, ACTIVATIONS)[0]
        last = np.array(network["last"] if last is None else last, np.float32)
        inputs = np.empty(len(network["first"]), np.float32)
        paths = np.empty((len(windows), last.shape[1]), np.float32)
        for window, path in zip(windows, paths, strict=True):
            encode(window, inputs)
            forecast(network, last, inputs, float(window["glucose"][0]), 0, scratch, path)
        return paths

    def save(self, path: Path) -> None:
        write_tensors(path, FORMAT, self.tensors(), self.about)


def load_model(path: Path | None = None) -> ForecastModel:
    """A file's model, or the shipped one. One that is corrupt or does not fit raises InputError."""
    return _load(path) if path else _shipped()


@cache
def _shipped() -> ForecastModel:
    return _load(SHIPPED)


def _load(path: Path) -> ForecastModel:
    found, about = read_tensors(path, FORMAT)
    model = ForecastModel(np.zeros(1, MODEL), about)
    tensors = model.tensors()
    for name, tensor in tensors.items():
        if name not in found or found[name].shape != tensor.shape:
            raise InputError(f"{path}: it has no {name} of shape {tensor.shape}: {_MEND}")
        tensor[...] = found[name]
    for network in ("forecast", "low"):
        for layer, (least, most) in weight_bounds(network).items():
            weights = tensors[f"{network}.{layer}"]
            if ((weights < least) | (weights > most)).any():
                raise InputError(
                    f"{path}: {network}.{layer} has weights outside the bounds that keep "
                    f"the effects of insulin and carbs the right way round: {_MEND}"
                )
    for name in ("error.lengths", "error.scales", "error.shift_limits"):
        if (tensors[name] < 1 / _MOST_VALUE).any():
            raise InputError(f"{path}: {name} must be positive: {_MEND}")
    return model


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, Floats], about: Mapping[str, Any]
) -> None:
    """The same tensors always give the same bytes."""
    plain = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    entry = json.dumps({"format": kind, "crc32": _seal(plain), "about": about})
    try:
        path.write_bytes(save(plain, {"vitalward": entry}))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Floats], dict[str, Any]]:
    """The tensors of a file of some format, and what it says about itself."""
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path}: there is no such file of under 1 MiB: {_MEND}")
        with safe_open(path, "numpy") as file:
            entry = json.loads(file.metadata()["vitalward"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        found, seal, about = entry["format"], entry["crc32"], dict(entry["about"])
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (SafetensorError, ValueError, TypeError, KeyError):
        raise InputError(f"{path}: it is corrupt, or not a model file: {_MEND}") from None
    if found != kind:
        raise InputError(f"{path}: it holds a {str(found)[:40]!r}, not a {kind!r}: {_MEND}")
    if seal != _seal(tensors) or not all((abs(t) <= _MOST_VALUE).all() for t in tensors.values()):
        raise InputError(f"{path}: its weights are corrupt: restore it, or {_MEND}")
    return tensors, about


def _seal(tensors: Mapping[str, Floats]) -> int:
    return zlib.crc32(b"".join(tensors[name].tobytes() for name in sorted(tensors)))
