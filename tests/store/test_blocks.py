import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace
from sqlalchemy import select, update

from vitalward.signals.frames import Waveform
from vitalward.signals.times import FOREVER, NEVER, SECOND
from vitalward.simulator import VirtualPatient
from vitalward.store import blocks, packing, reconstructed, samples, schema
from vitalward.store.database import Database

START_NS = 1_800_000_000 * SECOND


@pytest.fixture(scope="module")
def seconds():
    (ecg,) = VirtualPatient("ada", 1, START_NS, signals=["ecg"]).frames(START_NS + 60 * SECOND)
    rate = int(ecg.rate_hz)
    return [ecg.cut(first, first + rate) for first in range(0, len(ecg.samples), rate)]


@pytest.fixture
def connection(tmp_path):
    with Database(tmp_path, create=True) as database, database.write() as connection:
        yield connection


def bits(frames):
    return [replace(f, samples=(f.samples.dtype, f.samples.tobytes())) for f in frames]


def test_counts_shrink_and_keep_their_stamps_rates_gains_and_codecs(seconds):
    random = np.random.default_rng(1)
    frames = [replace(f, start_ns=f.start_ns + int(random.integers(10**8))) for f in seconds]
    frames[7] = replace(frames[7], rate_hz=250.3, gain=-0.1, codec="model")
    packed = blocks.pack(frames)
    assert bits(blocks.unpack(packed)) == bits(frames)
    assert len(packed) < len(packing.pack(frames)) / 2


@pytest.mark.parametrize(
    "as_sent",
    [
        lambda counts: counts * 0.005,
        lambda counts: counts / 200,
        lambda counts: (counts / 777).round(2),  # some are -0.0
        lambda counts: (counts / 300).round(3),
        lambda counts: counts + 120_000.0,
        lambda counts: np.where(counts % 50 == 0, np.nan, counts / 1_000),
    ],
)
def test_floats_that_are_counts_shrink_and_keep_every_bit(seconds, as_sent):
    frames = [replace(f, samples=as_sent(f.samples), gain=0.0) for f in seconds]
    packed = blocks.pack(frames)
    assert bits(blocks.unpack(packed)) == bits(frames)
    assert len(packed) < len(packing.pack(frames)) / 4


_LENGTH = st.integers(1, 400)
_DECIMAL = st.integers(-40_000, 40_000).map(lambda count: count / 100)
_SAMPLES = arrays(np.int16, _LENGTH) | arrays(np.float64, _LENGTH, elements=_DECIMAL | st.floats())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2**62), _SAMPLES), min_size=1, max_size=3))
def test_any_frames_read_back_bit_for_bit(parts):
    frames = [Waveform("a", "ecg", ns, 250.0, s, float(s.dtype == np.int16)) for ns, s in parts]
    assert bits(blocks.unpack(blocks.pack(frames))) == bits(frames)


def test_the_store_compresses_and_still_opens_uncompressed_blocks(connection, seconds):
    samples.add(connection, seconds[:30])
    plain = packing.pack(seconds[:30])
    assert len(connection.scalar(select(schema.blocks.c.frames))) < len(plain) / 2
    connection.execute(update(schema.blocks).values(frames=plain))
    samples.add(connection, seconds[25:])
    assert bits(samples.read(connection, "ada", "ecg", NEVER, FOREVER)) == bits(seconds)


def test_reconstructed_time_is_known_and_never_shares_a_slice(connection, seconds):
    frames = [replace(f, codec="gemrem" * (10 <= n < 40)) for n, f in enumerate(seconds)]
    assert bits(packing.unpack(packing.pack(frames))) == bits(frames)
    samples.add(connection, frames[:30])
    found = reconstructed.stretches(connection, "ada", "ecg", NEVER, FOREVER, frames[30:])
    assert found == [(frames[10].start_ns, frames[39].end_ns, "gemrem")]
    cursors_ns, sizes = {"ecg": NEVER}, []
    while part := samples.next_slice(connection, "ada", cursors_ns, 100 * SECOND, frames[30:]):
        sizes.append((len(part), part[0].codec))
    assert sizes == [(10, ""), (30, "gemrem"), (20, "")]
