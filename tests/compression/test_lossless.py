import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.compression.hearts import ecg
from vitalward.compression import compress_block, decompress_block, entropy


@given(
    st.lists(
        st.tuples(
            st.integers(-(2**30), 2**30), st.integers(-(2**30), 2**30), st.integers(1, 2**30)
        ),
        max_size=40,
    )
)
def test_the_entropy_coder_returns_any_number_under_any_distribution(numbers):
    coder = entropy.writer(2 * len(numbers))
    for value, mean, scale in numbers:
        entropy.code_number(coder, value, mean, scale)
        entropy.code_signed(coder, value)
    coder = entropy.reader(entropy.finish(coder))
    for value, mean, scale in numbers:
        assert entropy.code_number(coder, 0, mean, scale) == value
        assert entropy.code_signed(coder, 0) == value


def test_the_entropy_coder_comes_within_half_a_percent_of_the_entropy():
    values = np.rint(np.random.default_rng(0).logistic(0, 3, 20_000)).astype(int)
    coder = entropy.writer(len(values))
    for value in values.tolist():
        entropy.code_number(coder, value, 0, 3 * entropy.ONE)
    below, above = (1 / (1 + np.exp(-(values + side) / 3)) for side in (-0.5, 0.5))
    assert 8 * len(entropy.finish(coder)) < 1.005 * -np.log2(above - below).sum()


@given(arrays(np.int16, st.integers(1, 3_000)), st.sampled_from([1, 62.5, 250, 10_000]))
def test_any_int16_block_comes_back_exactly(samples, rate_hz):
    assert np.array_equal(decompress_block(compress_block(samples, rate_hz)), samples)


def test_the_worst_blocks_come_back_and_grow_little():
    noise = np.random.default_rng(0).integers(-32768, 32768, 30_000).astype(np.int16)
    for samples in (
        noise,
        np.tile(np.int16([32767, -32767]), 9_000),
        np.where(noise > 0, noise, -32768),
    ):
        block = compress_block(samples, 250)
        assert np.array_equal(decompress_block(block), samples)
        assert len(block) < 1.2 * samples.nbytes


def test_flat_and_missing_blocks_take_a_few_bytes():
    for count in (-32768, 0, 1_234):
        assert len(compress_block(np.full(30_000, count, np.int16), 250)) < 80


def test_earlier_beats_make_a_block_smaller():
    frame = ecg(60)
    # At a stated rate this high no two beats are found.
    assert len(compress_block(frame.samples, 250)) < 0.95 * len(compress_block(frame.samples, 1e5))
