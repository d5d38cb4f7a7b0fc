"""The STL engine beside sentil: CPU nanoseconds a sample, through each one's public Python calls.

sentil gets prebuilt inputs and its fastest call: `run` on frames, `update_packed` on streams.
"""

import time

import numpy as np
import sentil

from vitalward import Monitor
from vitalward.signals.times import SECOND

FORMULAS = {
    "historically": "historically[0,{w}](x > 70)",
    "always": "always[0,{w}](x > 70)",
    "response": "(x > 180) -> eventually[0,{w}](x <= 180)",
    "since": "(x > 70) since[0,{w}] (x > 180)",
    "until": "(x > 70) until[0,{w}] (x > 180)",
    "spike": "x < 120 and eventually[0,{w}](x > 180 and eventually[0,{w}](x < 120))",
}
WINDOWS = (12, 288, 10_000)
FRAME, FRAMES = 250, 240
STREAMS, STEPS = 10_000, 80
REPEATS = 7
BUDGET_S = 0.3


def glucose(rng, phases):
    """Swings between about 60 and 220, with noise."""
    return (
        140 + 55 * np.sin(phases / 30) + 15 * np.sin(phases / 7.3) + rng.normal(0, 6, phases.shape)
    )


def best_ns(runs, samples):
    """The least time a sample for each of `runs`, taken in turns. A slow one is repeated less."""
    spent = [[] for _ in runs]
    for _ in range(REPEATS):
        for prepare, times in zip(runs, spent, strict=True):
            if sum(times) < BUDGET_S:
                run = prepare()
                start = time.process_time()
                run()
                times.append(time.process_time() - start)
    return [1e9 * min(times) / samples for times in spent]


def on_frames(text, seconds, values):
    seconds, values = seconds.reshape(-1, FRAME), values.reshape(-1, FRAME)
    frames = list(zip(np.round(seconds * SECOND).astype(np.int64), values, strict=True))
    traces = [sentil.Trace(t, {"x": x}) for t, x in zip(seconds, values, strict=True)]

    def ours():
        update = Monitor(text).update

        def run():
            for times_ns, x in frames:
                update(times_ns, x=x)

        return run

    def peer():
        update = sentil.OnlineMonitor(text).run

        def run():
            for trace in traces:
                update(trace)

        return run

    return best_ns([ours, peer], values.size)


def on_streams(text, values):
    stream = np.arange(STREAMS)
    times_ns = [np.full(STREAMS, step * SECOND) for step in range(STEPS)]
    packed = values[:, :, None].tolist()

    def ours():
        update = Monitor(text, streams=STREAMS).update

        def run():
            for now_ns, x in zip(times_ns, values, strict=True):
                update(now_ns, stream=stream, x=x)

        return run

    def peer():
        formula = sentil.Formula.parse(text)
        updates = [sentil.OnlineMonitor(formula).update_packed for _ in stream]

        def run():
            for step, samples in enumerate(packed):
                now = float(step)
                for update, sample in zip(updates, samples, strict=True):
                    update(now, sample)

        return run

    return best_ns([ours, peer], values.size)


def as_a_rule(text, period_s, window_rows, rng):
    """A rule's options, with the windows full: what a row, a call and a stream cost."""
    patients, period_ns = 2_500, round(period_s * SECOND)
    monitor = Monitor(text, patients, hold_ns=4 * period_ns, unknown_outside=True, explain=True)
    steps, stream = 3 * window_rows + 40, np.arange(patients)
    values = glucose(rng, np.arange(steps)[:, None] + rng.uniform(0, 1_000, patients))
    start = time.process_time()
    for step, x in enumerate(values):
        _ = monitor.update(np.full(patients, step * period_ns), stream=stream, x=x).decided
    row_ns = 1e9 * (time.process_time() - start) / values.size
    times_ns, start = np.array([steps * period_ns]), time.process_time()
    for slot in stream[:, None]:
        _ = monitor.update(times_ns, stream=slot, x=values[0, :1]).decided
    call_us = 1e6 * (time.process_time() - start) / patients
    start = time.process_time()
    saved = sum(len(monitor.save(slot)) for slot in range(patients)) / patients
    save_us = 1e6 * (time.process_time() - start) / patients
    print(
        f"{text} every {period_s:g} s: {row_ns:.0f} ns a row, {call_us:.1f} µs a one-row call, "
        f"{monitor.nbytes / patients:.0f} B a stream, saved in {saved:.0f} B and {save_us:.0f} µs"
    )


def main():
    rng = np.random.default_rng(0)
    regular = np.arange(FRAME * FRAMES, dtype=float)
    irregular = np.cumsum(rng.uniform(0.5, 1.5, len(regular)))
    values = glucose(rng, regular)
    fleet = glucose(rng, np.arange(STEPS)[:, None] + rng.uniform(0, 1_000, STREAMS))
    Monitor("x > 0").save(0)  # Compiles the kernels.

    print(f"{'ns a sample':20}" + "".join(f"{m:>26}" for m in ("regular", "irregular", "streams")))
    print(f"{'formula':13}{'window':>7}" + f"{'ours':>10}{'sentil':>8}{'ratio':>8}" * 3)
    for name, template in FORMULAS.items():
        for window in WINDOWS:
            text = template.format(w=window)
            pairs = [on_frames(text, seconds, values) for seconds in (regular, irregular)]
            pairs.append(on_streams(text, fleet))
            cells = "".join(f"{ours:10.1f}{peer:8.0f}{peer / ours:7.1f}×" for ours, peer in pairs)
            print(f"{name:13}{window:7}{cells}", flush=True)
    print("\nWith holds and explanations, on 2,500 streams:")
    as_a_rule("once[0,15min](x >= 70)", 300, 4, rng)
    as_a_rule("once[0,10s](x >= 70)", 0.25, 41, rng)


if __name__ == "__main__":
    main()
