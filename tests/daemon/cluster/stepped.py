"""The command line with a clock of its own, which SIGUSR1 steps forward and SIGUSR2 back."""

import signal
import time

STEP_NS = 2 * 86_400 * 10**9

if __name__ == "__main__":
    true_ns, offset_ns = time.time_ns, 0

    def step(number, _):
        global offset_ns
        offset_ns += STEP_NS if number == signal.SIGUSR1 else -STEP_NS

    time.time_ns = lambda: true_ns() + offset_ns
    time.time = lambda: time.time_ns() / 1e9
    signal.signal(signal.SIGUSR1, step)
    signal.signal(signal.SIGUSR2, step)

    from vitalward.cli import main

    main()
