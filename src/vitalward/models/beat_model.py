"""A generative model of one person's heartbeat: a few templates, and the ways that each varies.

An ECG is a baseline plus beats. A beat is a template plus a weighted sum of that template's
principal components, drawn around the beat's time and faded into its neighbours. Everything is in
the samples' own unit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Values = NDArray[np.float64]
Indices = NDArray[np.int64]

MIN_RATE_HZ, MAX_RATE_HZ = 50, 2_000
MAX_TEMPLATES = 24
MAX_COMPONENTS = 24

BEFORE_S = 0.3  # a template starts before the P wave
_FADE_S = 0.04
_SHARE_BEFORE = 0.35  # of an interval, the part that belongs to the beat at its end
_CORE_S = (0.11, 0.25)  # before and after: the part by which beats are aligned and told apart
_REACH_S = 0.045  # how far a beat's stated time may be from its best one
_CLOSEST_S = 0.15
_BASELINE_CELL_S = 0.2

# What a new shape must remove, in squared tolerances, to be worth keeping, and how unlike its
# template a beat must be to ask for another. Fitted on the fitting half of mitdb.
_TEMPLATE_WORTH = 60.0
_COMPONENT_WORTH = 60.0
_LEAST_SPREAD = 0.5
_UNLIKE = 0.12
_SEEDS = 32


class Form(NamedTuple):
    """One kind of beat. `components` has rows of unit length, whose weights vary by `spreads`."""

    template: Values
    components: Values
    spreads: Values
    beats: int


class Beats(NamedTuple):
    """Each beat's sample index, in order, its form, and the weights of that form's components."""

    indices: Indices
    forms: Indices
    weights: Values


NO_BEATS = Beats(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, MAX_COMPONENTS)))


@dataclass(frozen=True, eq=False)
class BeatModel:
    """`forms` has the commonest first. `interval` is the usual one between beats, in samples."""

    rate_hz: float
    forms: tuple[Form, ...]
    interval: int

    def waves(self, beats: Beats) -> Values:
        """A row for each beat, before fading."""
        waves = np.empty((len(beats.indices), beat_samples(self.rate_hz)))
        for number in set(beats.forms.tolist()):
            form, own = self.forms[number], beats.forms == number
            waves[own] = form.template + beats.weights[own, : len(form.spreads)] @ form.components
        return waves

    def synthesise(self, beats: Beats, count: int) -> Values:
        """`count` samples of these beats on a baseline of zero."""
        return Layout(beats.indices, count, self.rate_hz).paste(self.waves(beats))

    def match(self, values: Values, near: Indices) -> Beats:
        """The best time and form of the beats near these indices. One that fits none is dropped."""
        cores = _Cores(values, near, self.rate_hz)
        distances, shifts = cores.distances(np.array([form.template for form in self.forms]))
        forms, each = distances.argmin(axis=1), np.arange(len(near))
        indices = near + shifts[each, forms] - cores.reach
        kept = distances[each, forms] < cores.energies[each, shifts[each, forms]]
        kept[kept] = _apart(indices[kept], len(values), self.rate_hz)
        return Beats(indices[kept], forms[kept], np.zeros((int(kept.sum()), MAX_COMPONENTS)))

    def fit(self, values: Values, near: Indices) -> Beats:
        """The beats near these indices, with the weights that fit them best."""
        baseline = _median_baseline(values, self.rate_hz)
        beats = self.match(values - baseline, near)
        layout = Layout(beats.indices, len(values), self.rate_hz)
        for _ in range(3):
            rest = values - layout.paste(self.waves(beats))
            baseline = _smooth_baseline(rest, self.rate_hz)
            misses = layout.cut(rest - baseline) * layout.fades
            for number in set(beats.forms.tolist()):
                form, own = self.forms[number], beats.forms == number
                beats.weights[own, : len(form.spreads)] += misses[own] @ form.components.T
        return beats


def beat_samples(rate_hz: float) -> int:
    """The length of a template, which ends after a slow T wave."""
    return int(rate_hz) * 9 // 10


def boundary(earlier: Indices, later: Indices, rate_hz: float) -> Values:
    """Where one beat gives way to the next."""
    lead = np.minimum(_SHARE_BEFORE * (later - earlier), (BEFORE_S - _FADE_S / 2) * rate_hz)
    return np.asarray(later - lead, np.float64)


class Layout:
    """Which samples belong to each beat. Where two beats meet, their `fades` add up to one."""

    def __init__(self, indices: Indices, count: int, rate_hz: float) -> None:
        self._count = count
        places = indices[:, None] + (np.arange(beat_samples(rate_hz)) - round(BEFORE_S * rate_hz))
        fade, meetings = _FADE_S * rate_hz, boundary(indices[:-1], indices[1:], rate_hz)
        starts, ends = places[:, 0] + fade / 2, places[:, -1] - fade / 2
        starts[1:], ends[:-1] = np.maximum(starts[1:], meetings), np.minimum(ends[:-1], meetings)
        inside = np.minimum(places - starts[:, None], ends[:, None] - places)
        self._places = places.clip(0, count - 1)
        self.fades: Values = (inside / fade + 0.5).clip(0, 1) * (places == self._places)

    def cut(self, values: Values) -> Values:
        return np.asarray(values[self._places])

    def paste(self, waves: Values) -> Values:
        faded = (waves * self.fades).ravel()
        return np.bincount(self._places.ravel(), faded, self._count).astype(np.float64, copy=False)


def learn(
    values: Values, near: Indices, rate_hz: float, tolerance: float, *, varied: bool = True
) -> BeatModel | None:
    """The model of an ECG with beats near these indices, or None if there are too few.

    `tolerance` is the size (Euclidean norm) of the smallest change in a beat that matters.
    Unless `varied`, the forms are templates alone.
    """
    if len(near) < 4:
        return None
    baseline = _median_baseline(values, rate_hz)
    templates = _cluster(values - baseline, near, rate_hz, tolerance)
    plain = [Form(wave, np.empty((0, len(wave))), np.empty(0), 1) for wave in templates]
    interval = int(np.median(np.diff(near)))
    model = BeatModel(rate_hz, tuple(plain), interval)
    for _ in range(2):
        beats = model.match(values - baseline, near)
        layout = Layout(beats.indices, len(values), rate_hz)
        rest = values - layout.paste(model.waves(beats))
        misses = layout.cut(rest - (baseline := _smooth_baseline(rest, rate_hz)))
        forms = [
            _refine(form.template, misses[own], layout.fades[own], tolerance if varied else np.inf)
            for number, form in enumerate(model.forms)
            if (own := beats.forms == number).sum() >= 2
        ]
        if not forms:
            return None
        model = BeatModel(rate_hz, tuple(sorted(forms, key=lambda form: -form.beats)), interval)
    return model


def _refine(template: Values, misses: Values, fades: Values, tolerance: float) -> Form:
    """Move a template to the mean of its beats, and find the components worth keeping."""
    shift = (misses * fades).sum(axis=0) / np.maximum(fades.sum(axis=0), 1)
    misses = (misses - shift) * fades
    # A few beats buried in noise must not choose the components.
    sizes = np.linalg.norm(misses, axis=1, keepdims=True) + 1e-9
    misses *= np.minimum(1, 2 * np.median(sizes) / sizes)
    wide = len(misses) < misses.shape[1]
    energies, vectors = np.linalg.eigh(misses @ misses.T if wide else misses.T @ misses)
    least = max(_COMPONENT_WORTH, len(misses) * _LEAST_SPREAD**2) * tolerance**2
    kept = np.flatnonzero(energies > least)[::-1][: min(MAX_COMPONENTS, len(misses) // 4)]
    components = vectors[:, kept].T @ misses if wide else vectors[:, kept].T
    components = components / np.linalg.norm(components, axis=1, keepdims=True)
    return Form(template + shift, components, np.sqrt(energies[kept] / len(misses)), len(misses))


def _cluster(values: Values, near: Indices, rate_hz: float, tolerance: float) -> list[Values]:
    """Start from the median beat, and add the template that most helps the beats unlike any."""
    cores, each = _Cores(values, near, rate_hz), np.arange(len(near))
    waves = Layout(near, len(values), rate_hz).cut(values)
    templates = [np.median(waves, axis=0)]
    energies = cores.energies[:, cores.reach]
    least = np.full(len(near), np.inf)
    while len(templates) < MAX_TEMPLATES:
        least = np.minimum(least, cores.distances(templates[-1][None])[0][:, 0])
        unlike = each[least > _UNLIKE * energies]
        if len(unlike) < 2:
            break
        seeds = unlike[np.linspace(0, len(unlike) - 1, min(_SEEDS, len(unlike))).astype(int)]
        distances, shifts = cores.distances(waves[seeds], unlike)
        gains = np.maximum(least[unlike, None] - 2 * distances, 0) * (unlike[:, None] != seeds)
        best = gains.sum(axis=0).argmax()
        if gains[:, best].sum() < _TEMPLATE_WORTH * tolerance**2:
            break
        members = (gains[:, best] > 0) | (unlike == seeds[best])
        aligned = near[unlike[members]] + shifts[members, best] - cores.reach
        templates.append(Layout(aligned, len(values), rate_hz).cut(values).mean(axis=0))
    return templates


def _between_zeros(values: Values, before: int, after: int) -> Values:
    """As `np.pad`, which takes ten times as long on a live packet."""
    return np.concatenate([np.zeros(before), values, np.zeros(after)])


def local_energy(values: Values, rate_hz: float) -> Values:
    """The sum of squares over about a QRS complex around each sample."""
    half = round(_REACH_S * rate_hz)
    sums: Values = _between_zeros(values**2, half + 1, half).cumsum()
    return sums[2 * half + 1 :] - sums[: len(values)]


def energy_peaks(values: Values, rate_hz: float, apart_s: float, least: float = 0.0) -> Indices:
    """Where `local_energy` is over `least` and the highest within `apart_s`: likely beats."""
    energy, reach = local_energy(values, rate_hz), round(apart_s * rate_hz)
    highest, width = _between_zeros(energy, reach, reach), 1
    while width < 2 * reach + 1:
        shift = min(width, 2 * reach + 1 - width)
        highest, width = np.maximum(highest[shift:], highest[:-shift]), width + shift
    peaks = np.flatnonzero((energy == highest) & (energy > least))
    return np.concatenate([peaks[:1], peaks[1:][peaks[1:] - peaks[:-1] > reach]])


def shifted_windows(
    values: Values, near: Indices, before: int, length: int, reach: int
) -> NDArray[np.float32]:
    """By index, then by shift from −reach to reach: `length` values from `before` earlier."""
    places = near[:, None] + np.arange(-before - reach, length - before + reach)
    around = values.take(places, mode="clip").astype(np.float32)
    return sliding_window_view(around, length, axis=1).copy()


class _Cores:
    """The middle of each beat at every shift, less its mean."""

    def __init__(self, values: Values, near: Indices, rate_hz: float) -> None:
        before, after, self.reach = (round(s * rate_hz) for s in (*_CORE_S, _REACH_S))
        centre = round(BEFORE_S * rate_hz)
        self._part = slice(centre - before, centre + after)
        self._windows = shifted_windows(values, near, before, before + after, self.reach)
        self._windows -= self._windows.mean(axis=2, keepdims=True)
        self.energies = np.einsum("nsk,nsk->ns", self._windows, self._windows)

    def distances(self, waves: Values, rows: Indices | None = None) -> tuple[Values, Indices]:
        """By beat and wave: the least squared distance, and the shift (from 0) that gives it."""
        cores = waves[:, self._part].astype(np.float32)
        cores -= cores.mean(axis=1, keepdims=True)
        chosen = slice(None) if rows is None else rows
        windows, energies = self._windows[chosen], self.energies[chosen]
        products = windows.reshape(-1, cores.shape[1]) @ cores.T
        distances = energies[..., None] - 2 * products.reshape(*energies.shape, len(cores))
        return distances.min(axis=1) + (cores**2).sum(axis=1), distances.argmin(axis=1)


def _apart(indices: Indices, count: int, rate_hz: float) -> NDArray[np.bool_]:
    """Which beats are inside the signal and well after all those before."""
    latest = np.maximum.accumulate(np.r_[-count - rate_hz, indices])[:-1]
    return np.asarray(
        (indices - latest >= _CLOSEST_S * rate_hz) & (indices >= 0) & (indices < count)
    )


def _cells(values: Values, rate_hz: float, margin: int) -> tuple[Values, Values]:
    """The values in rows of a cell, with `margin` mirrored rows at each end, and their middles."""
    size = round(_BASELINE_CELL_S * rate_hz)
    rows = -(-len(values) // size)
    padded = np.pad(values, (margin * size, (rows + margin) * size - len(values)), "symmetric")
    return padded.reshape(-1, size), (np.arange(rows) + 0.5) * size - 0.5


def _median_baseline(values: Values, rate_hz: float) -> Values:
    """The level between the waves."""
    cells, middles = _cells(values, rate_hz, 2)
    thinned = cells[:, :: max(cells.shape[1] // 8, 1)]
    levels = np.median(sliding_window_view(thinned, 5, axis=0), axis=(1, 2))
    return np.asarray(np.interp(np.arange(len(values)), middles, levels))


def _smooth_baseline(rest: Values, rate_hz: float) -> Values:
    """The slow part of what the beats leave."""
    cells, middles = _cells(rest, rate_hz, 2)
    levels = np.convolve(cells.mean(axis=1), np.array([1, 2, 3, 2, 1]) / 9, "valid")
    return np.asarray(np.interp(np.arange(len(rest)), middles, levels))
