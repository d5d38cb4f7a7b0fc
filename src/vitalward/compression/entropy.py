"""The entropy coder of every codec: a range coder driven by the logistic curve, in integers only.

Each `code_*` function both writes and reads. Given a writer it stores its value and returns it.
Given a reader it ignores the value and returns the stored one. So a layout is written down once,
and the two directions cannot disagree. Any bytes decode to some bounded values in bounded time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel

# The state, then the stream in 16-bit words. A writer's words keep their carries until `finish`.
Coder = NDArray[np.int64]
READING, LOW, RANGE, AT, WORDS = range(5)

PRECISION = 20
TOTAL = 1 << PRECISION
ONE = 256  # logits, means and scales have 8 fractional bits
LOGIT_LIMIT = 12 * ONE
LONGEST_INTEGER_BITS = 32

# A number is one of 2 × _BINS bins around its mean, each with at least _FLOOR of TOTAL.
_BINS = 64
_FLOOR = 8
_WIDEST_SCALE = 6 * ONE


def _logistic_table() -> NDArray[np.int32]:
    """TOTAL / (1 + exp(−logit)), rounded down, for logits from −LOGIT_LIMIT to LOGIT_LIMIT."""
    unit, decay = 1 << 32, 4_278_222_805  # exp(−1 / 256) × 2³²
    power, upper = unit, []
    for _ in range(LOGIT_LIMIT + 1):
        upper.append(TOTAL * unit // (unit + power))
        power = power * decay >> 32
    return np.array([TOTAL - share for share in upper[:0:-1]] + upper, np.int32)


_LOGISTIC = _logistic_table()
# Its rough inverse, which only tells a reader where to start looking.
_LOGIT = (np.searchsorted(_LOGISTIC, np.arange(512, TOTAL, 1024)) - LOGIT_LIMIT).astype(np.int16)

# These kernels allocate nothing, so they skip reference counting. A counter that is passed to one
# starts as np.int64(0), or numba would compile it again for the literal 0.
coding_kernel = kernel(_nrt=False)
inner_kernel = kernel(_nrt=False, forceinline=True)


def writer(values: int) -> Coder:
    """A coder with room for this many values of any size. Untouched room costs no memory."""
    coder = np.empty(WORDS + 8 * values + 64, np.int64)
    coder[:WORDS] = 0, 0, 1 << 48, WORDS
    return coder


def reader(stream: bytes) -> Coder:
    padded = stream + bytes(6 + len(stream) % 2)
    coder = np.empty(WORDS + len(padded) // 2 - 3, np.int64)
    coder[:WORDS] = 1, int.from_bytes(padded[:6]), 1 << 48, WORDS
    coder[WORDS:] = np.frombuffer(padded, ">u2", offset=6)
    return coder


def finish(coder: Coder) -> bytes:
    """A writer's stream. A reader supplies zeros past the end, so the last ones are left off."""
    low, width, at = coder[LOW:WORDS].tolist()
    spare_bits = width.bit_length() - 1
    last = -(-low >> spare_bits) << spare_bits
    words = coder[WORDS:at]
    digits, carries = (int.from_bytes(w.astype(">u2").tobytes()) for w in (words, words >> 16))
    whole: int = ((digits + (carries << 16)) << 48) + last
    return whole.to_bytes(2 * len(words) + 6).rstrip(b"\0")


@inner_kernel
def probability(logit: int) -> int:
    return int(_LOGISTIC[np.uint64(min(max(logit, -LOGIT_LIMIT), LOGIT_LIMIT) + LOGIT_LIMIT)])


@inner_kernel
def _narrow(coder: Coder, start: int, size: int) -> None:
    unit = coder[RANGE] >> PRECISION
    low = coder[LOW] + (-unit if coder[READING] else unit) * start
    width = unit * size
    while width < 1 << 32:
        at, word = coder[AT], 0
        if at < len(coder):
            if coder[READING]:
                word = coder[at]
            else:
                coder[at] = low >> 32
        low, width = (low & 0xFFFF_FFFF) << 16 | word, width << 16
        coder[AT] = at + 1
    coder[LOW], coder[RANGE] = low, width


@inner_kernel
def _target(coder: Coder) -> int:
    return int(min(coder[LOW] // (coder[RANGE] >> PRECISION), TOTAL - 1))


@inner_kernel
def code_bit(coder: Coder, bit: bool, share: int) -> bool:
    """A bit that is set in `share` of TOTAL cases."""
    if coder[READING]:
        bit = coder[LOW] < (coder[RANGE] >> PRECISION) * share
    _narrow(coder, 0 if bit else share, share if bit else TOTAL - share)
    return bit


@coding_kernel
def code_bits(coder: Coder, value: int, bits: int) -> int:
    """The low `bits` bits of a value, all equally likely, from the top and up to 16 at once."""
    coded = 0
    while bits:
        taken = min(bits, 16)
        bits -= taken
        spare = PRECISION - taken
        part = _target(coder) >> spare if coder[READING] else value >> bits & (1 << taken) - 1
        _narrow(coder, part << spare, 1 << spare)
        coded = coded << taken | part
    return coded


@coding_kernel
def code_count(coder: Coder, count: int) -> int:
    """A number from 0 that is likelier small, as an Exp-Golomb code."""
    bits: Any = np.int64(0)
    while bits < LONGEST_INTEGER_BITS and code_bit(coder, count + 1 >> bits > 1, TOTAL // 2):
        bits += 1
    return int((1 << bits) + code_bits(coder, count + 1, bits) - 1)


@coding_kernel
def code_signed(coder: Coder, value: int) -> int:
    folded = code_count(coder, 2 * abs(value) - (value > 0))
    return (folded + 1) >> 1 if folded & 1 else -(folded >> 1)


@inner_kernel
def _below(index: int, shift: int, origin: int, sharpness: int) -> int:
    """The share of all the bins below this one, with the escape that comes first."""
    logit = ((index << shift) * ONE - origin) * sharpness >> 24
    spread = probability(logit) * (TOTAL - (2 * _BINS + 1) * _FLOOR) >> PRECISION
    return spread + (index + _BINS + 1) * _FLOOR


@inner_kernel
def code_number(coder: Coder, value: int, mean: int, scale: int) -> int:
    """A number from a logistic distribution. The mean and the scale, at least 1, are in 1/ONE."""
    shift: Any = np.int64(0)
    while scale >> shift >= _WIDEST_SCALE:
        shift += 1
    centre = (mean + ONE // 2) >> 8
    origin, sharpness = mean + ONE // 2 - centre * ONE, (1 << 32) // scale
    index = (value - centre) >> shift
    if coder[READING]:
        target = _target(coder)
        index = ((_LOGIT[np.uint64(target >> 10)] * scale >> 8) + origin) >> 8 >> shift
        index = min(max(index, -_BINS), _BINS - 1)
        while index >= -_BINS and _below(index, shift, origin, sharpness) > target:
            index -= 1
        while index < _BINS - 1 and _below(index + 1, shift, origin, sharpness) <= target:
            index += 1
    if not -_BINS <= index < _BINS:
        _narrow(coder, 0, _below(-_BINS, shift, origin, sharpness))
        return centre + code_signed(coder, value - centre)
    start = _below(index, shift, origin, sharpness)
    _narrow(coder, start, _below(index + 1, shift, origin, sharpness) - start)
    rest = code_bits(coder, value - centre, shift) if shift else 0
    return int(centre + (index << shift) + rest)
