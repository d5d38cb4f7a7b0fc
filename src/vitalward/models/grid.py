"""The grid on which beats and pulses are found, so that one filter design serves every rate."""

from vitalward.signals.times import MILLISECOND, SECOND

CELL_NS = 10 * MILLISECOND
CELL_S = CELL_NS / SECOND
