"""Collects what each step has settled, and packs a call's findings into one array."""

import math
from typing import Any

import numpy as np

from vitalward.monitors.stl.memory import (
    NODE_BYTES,
    UNKNOWN_BEYOND,
    VECTOR_BYTES,
    WORD,
    Ints,
    address_of,
    floats,
    inlined,
    inner,
    ints,
    memmove,
    node_at,
    reserve,
    stale_of,
    stream_at,
    times_of,
    values_of,
    vector_at,
)
from vitalward.monitors.stl.operators import (
    TIE,
)
from vitalward.signals.times import NEVER

# A report starts with the offsets at which its sections start and end. Streams are left out when
# there is only one, and violations when they are just the final rows with a verdict of −1.
SECTIONS = 7
TIMES, STREAMS, VALUES, VERDICTS, VIOLATED_TIMES, VIOLATED_STREAMS, DECISIONS = range(SECTIONS)
DECISION_FIELDS = 5  # Stream, time, verdict, time known and onset. Each node's value follows.


@inlined
def _output(program: Any, output: int) -> Any:
    return vector_at(program.outputs + output * VECTOR_BYTES)


@inlined
def _extend(program: Any, output: int, count: int) -> int:
    end = reserve(program.outputs + output * VECTOR_BYTES, count)
    _output(program, output).size += count
    return end


@inlined
def _is_real(program: Any, row: int) -> bool:
    return bool(program.gaps == 0 or stale_of(program)[row] == 0)


@inlined
def report_rows(program: Any, slot: int) -> None:
    root, times, sign = node_at(program.root), times_of(program), program.root_sign
    values, start = values_of(root), root.start
    count = rows = root.done - start - (program.ending == UNKNOWN_BEYOND)
    out_times = ints(_extend(program, TIMES, rows))
    out_values = floats(_extend(program, VALUES, rows))
    if program.gaps:
        count = 0
        for i in range(start, start + rows):
            out_times[count], out_values[count] = times[i], sign * values[i]
            count += _is_real(program, i)
        _output(program, TIMES).size -= rows - count
        _output(program, VALUES).size -= rows - count
    else:
        for i in range(rows):
            out_times[i], out_values[i] = times[start + i], sign * values[start + i]
    _name_stream(program, STREAMS, slot, count)
    if program.violation:
        watcher = node_at(program.violation)
        news, count = ints(watcher.address), watcher.size
        if program.gaps:
            count = 0
            for k in range(watcher.size):
                news[count] = news[k]
                count += _is_real(program, news[k])
            watcher.size = count
        out_times = ints(_extend(program, VIOLATED_TIMES, count))
        for k in range(count):
            out_times[k] = times[news[k]]
        _name_stream(program, VIOLATED_STREAMS, slot, count)


@inlined
def _name_stream(program: Any, output: int, slot: int, count: int) -> None:
    if program.streams > 1:
        out = ints(_extend(program, output, count))
        for k in range(count):
            out[k] = slot


@inlined
def _trace_causes(program: Any, header: int, row: int) -> int:
    """When the cause of the root's verdict began, in a formula that does not look ahead.

    Each node keeps its sign and its onset. When the sign changes, the onset is that of the operands
    that agree: the earliest if one is enough, the latest if all are needed.
    """
    causes, now_ns = ints(header + program.causes), times_of(program)[row]
    for address in range(program.signals, program.values, NODE_BYTES):
        node, own = node_at(address), 2 * ((address - program.signals) // NODE_BYTES)
        value = values_of(node)[row]
        sign = (value > 0) - (value < 0)
        if sign != causes[own]:
            onset_ns = NEVER
            for side in range(2 if node.unknown == 0 else 0):
                operand, factor = (node.b, node.b_sign) if side else (node.a, node.a_sign)
                other = 2 * ((operand - program.signals) // NODE_BYTES)
                if node_at(operand).unknown == 0 and causes[other] * factor * sign > 0:
                    began_ns = causes[other + 1]
                    if onset_ns == NEVER or (began_ns < onset_ns) == (sign > 0):
                        onset_ns = began_ns
            causes[own], causes[own + 1] = sign, now_ns if onset_ns == NEVER else onset_ns
    return int(causes[2 * ((program.root - program.signals) // NODE_BYTES) + 1])


@inner
def decide(program: Any, header: int, slot: int) -> None:
    """Report verdicts in order, each as soon as it is certain. A violation waits for no row."""
    stream, root, times = stream_at(header), node_at(program.root), times_of(program)
    violation, satisfaction = node_at(program.violation), node_at(program.satisfaction)
    forced, nodes = root.done, (program.values - program.nodes) // NODE_BYTES
    for k in range(violation.size if program.violation else 0):
        forced = max(forced, ints(violation.address)[k] + 1)
    for row in range(stream.decided, stream.rows - (program.ending == UNKNOWN_BEYOND)):
        value = program.root_sign * values_of(root)[row] if row < root.done else 0.0
        if program.violation:
            value -= values_of(violation)[row]
        if program.satisfaction:
            value += values_of(satisfaction)[row]
        if value == 0 and row >= forced and _is_real(program, row):
            break
        stream.decided = row + 1
        onset_ns = times[row] if program.delayed else _trace_causes(program, header, row)
        if _is_real(program, row):
            at = _extend(program, DECISIONS, DECISION_FIELDS + nodes)
            fields, parts = ints(at), floats(at + WORD * DECISION_FIELDS)
            fields[0], fields[1], fields[2] = slot, times[row], (value > 0) - (value < 0)
            fields[3], fields[4] = stream.last_ns, onset_ns if value != 0 else times[row]
            for index in range(nodes):
                node = node_at(program.nodes + index * NODE_BYTES)
                parts[index] = values_of(node)[row] if row < node.done else node.unknown


@inlined
def pack(program: Any) -> Ints:
    final, size = _output(program, VALUES).size, SECTIONS + 1
    _output(program, VERDICTS).size = final
    for section in range(SECTIONS):
        size += _output(program, section).size
    report = np.empty(size, np.int64)
    at, offset = address_of(report), SECTIONS + 1
    for section in range(SECTIONS):
        vector, ints(at)[section] = _output(program, section), offset
        if section == VALUES:
            values, robustness = floats(vector.address), floats(at + WORD * offset)
            for i in range(final):
                value = values[i]
                robustness[i] = value if abs(value) > TIE else (math.nan if value == 0 else 0.0)
                ints(at)[offset + final + i] = (value > 0) - (value < 0)
        elif section != VERDICTS and vector.size:
            memmove(at + WORD * offset, vector.address, WORD * vector.size)
        offset += vector.size
        vector.size = 0
    ints(at)[SECTIONS] = offset
    return report
