"""Runs a program over streams: takes rows in, evaluates each node over them, and reports."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.monitors.stl.early import watch
from vitalward.monitors.stl.memory import (
    NODE_BYTES,
    STREAM_BYTES,
    VECTOR_BYTES,
    WORD,
    allocate,
    cursor_at,
    floats,
    free,
    inlined,
    inner,
    int_column,
    ints,
    memmove,
    node_at,
    prefetch,
    program_at,
    reserve,
    stale_of,
    stream_at,
    times_of,
    values_of,
    vector_at,
)
from vitalward.monitors.stl.operators import (
    PARAMETER,
    SHIFT,
    SINCE,
    SOME,
    TIE,
    UNTIL,
    pointwise,
    shift,
    slide,
)
from vitalward.signals.times import FOREVER, NEVER

Ints, Floats = NDArray[np.int64], NDArray[np.float64]

STEP_ROWS = 512  # Few enough that a step's columns stay in the first-level cache.
MIN_ROOM = 16
LOOK_AHEAD, CACHE_LINE = 2, 64  # A fleet outgrows the cache, so streams are fetched early.
SPARE_ROWS = 2  # One for an unknown end, and one for the time after the last row.
ABSENT = 0x7FF8_0000_0A85_E171  # The bits of the NaN that stands for "not in this row".

# A report starts with its counts of final rows, violations and decisions. Then come these
# vectors, with the verdicts after the values.
COUNTS = 3
TIMES, STREAMS, VALUES, VIOLATED_TIMES, VIOLATED_STREAMS, DECISIONS = range(6)
OUTPUTS = 6
DECISION_FIELDS = 5  # Stream, time, verdict, time known and onset. Each node's value follows.
CUT, UNKNOWN_BEYOND = 1, 2  # The ways in which a stream can end.


@inlined
def _extend(program: Any, output: int, count: int) -> int:
    address = program.outputs + output * VECTOR_BYTES
    end = reserve(address, count)
    vector_at(address).size += count
    return end


@inlined
def _oldest(program: Any, header: int) -> int:
    """The first row that is still needed."""
    oldest: int = stream_at(header).rows
    for address in range(program.signals, program.values, NODE_BYTES):
        if node_at(address).cursor:
            cursor = cursor_at(header + node_at(address).cursor)
            oldest = min(oldest, min(cursor.left, cursor.done))
    return oldest


@inner
def _make_room(program: Any, header: int, wanted: int) -> None:
    """Drop the rows that no node needs, and leave room in proportion to the rest."""
    stream, oldest = stream_at(header), stream_at(header).oldest
    live, room, block = stream.rows - oldest, stream.room, stream.block
    needed = live + live // 2 + wanted + SPARE_ROWS
    if room < needed or room > 8 * needed + MIN_ROOM:
        room = min(max(needed + live // 2 + wanted, MIN_ROOM), 2 * program.max_rows + SPARE_ROWS)
        block = allocate(0, room * program.columns)
    step = program.step
    for lane in range(program.columns if step == 1 else 1):
        source = stream.block + WORD * (lane * stream.room + step * (oldest - stream.first))
        memmove(block + WORD * lane * room, source, WORD * step * live)
    if block != stream.block:
        free(stream.block)
    stream.block, stream.room, stream.first = block, room, oldest


@inlined
def _bind(program: Any, stream: Any) -> None:
    program.times = stream.block - WORD * program.step * stream.first
    program.stride = WORD * stream.room if program.step == 1 else WORD


@inlined
def _cells(program: Any, column: int) -> Any:
    return int_column(program.times + column * program.stride, program.step)


@inlined
def _place(program: Any, address: int, start: int, rows: int) -> None:
    """Point a node at its column, for the rows from `start`."""
    node = node_at(address)
    node.start = start
    if node.column:
        node.values = program.times + node.column * program.stride
    else:
        node.values = reserve(address, rows - start) - WORD * start


@inner
def _open_unknown(program: Any, header: int) -> None:
    """Begin a blank stream with a row that is unknown, and in force since for ever."""
    stream = stream_at(header)
    _make_room(program, header, 1)
    _bind(program, stream)
    for column in range(program.columns):
        _cells(program, column)[0] = 0 if column else NEVER
    for address in range(program.nodes, program.values, NODE_BYTES):
        node = node_at(address)
        if node.column:
            _place(program, address, 0, 1)
            values_of(node)[0] = node.unknown
        if node.cursor:
            cursor_at(header + node.cursor).done = 1
    stream.rows, stream.held, stream.decided = 1, 1, 1


@inlined
def _take(
    program: Any, header: int, times_at: int, values_at: int, total: int, offered: int, room: int
) -> int:
    """Append up to `room` rows, and say how many of those offered were used.

    With holds, a signal keeps its value in rows that lack it, and a row is added for the moment
    that it goes stale.
    """
    stream, times, new = stream_at(header), times_of(program), ints(times_at)
    row = stream.rows
    if not program.gaps:
        count = min(offered, room)
        for i in range(count):
            times[row + i] = new[i]
        for address in range(program.constants, program.signals, NODE_BYTES):
            out, values = values_of(node_at(address)), floats(values_at)
            for i in range(count):
                out[row + i] = values[i]
            values_at += WORD * total
        stream.rows += count
        return count
    used = 0
    while used < offered and stream.rows < row + room:
        now_ns, stale, cell = new[used], 0, values_at + WORD * used
        for address in range(program.constants, program.signals, NODE_BYTES):
            now_ns = min(now_ns, ints(header + node_at(address).field)[1])
        real = now_ns == new[used]
        for address in range(program.constants, program.signals, NODE_BYTES):
            node = node_at(address)
            value, expiry_ns = floats(header + node.field), ints(header + node.field + WORD)
            if real and ints(cell)[0] != ABSENT:
                value[0], expiry_ns[0] = floats(cell)[0], now_ns + node.high + 1
            elif expiry_ns[0] <= now_ns or expiry_ns[0] == FOREVER:
                value[0], expiry_ns[0] = math.nan, FOREVER
                stale |= node.signals
            values_of(node)[stream.rows] = value[0]
            cell += WORD * total
        times[stream.rows], stale_of(program)[stream.rows] = now_ns, 0 if real else stale
        stream.rows += 1
        used += real
    return used


@inlined
def _evaluate(program: Any, header: int, start: int) -> None:
    """Compute every node as far as it is final, given new rows from `start`."""
    rows, held = stream_at(header).rows, stream_at(header).held != 0
    program.rows = rows
    times_of(program)[rows] = NEVER if program.ending == CUT else FOREVER
    for address in range(program.nodes, program.signals, NODE_BYTES):
        node_at(address).done = rows
    for address in range(program.nodes, program.constants, NODE_BYTES):
        node_at(address).values = node_at(address).address - WORD * start
    for address in range(program.signals, program.values, NODE_BYTES):
        node = node_at(address)
        op, cursor = node.op, cursor_at(header + node.cursor)
        first = cursor.done if node.cursor else start
        _place(program, address, first, rows)
        out, done = values_of(node), rows
        if op == PARAMETER:
            for i in range(first, rows):
                out[i] = floats(header + node.field)[0] if node.field else node.value
        elif op < SHIFT:
            done = min(node_at(node.a).done, node_at(node.b).done)
            pointwise(node, first, done)
            if node.cursor:
                cursor.left = done
        else:
            slack_ns = node.slack if held and node.held else -1
            if op == SHIFT:
                done = shift(program, node, cursor)
            elif op == SOME:
                done = slide(SOME, program, node, cursor, slack_ns)
            elif op == SINCE:
                done = slide(SINCE, program, node, cursor, slack_ns)
            else:
                done = slide(UNTIL, program, node, cursor, slack_ns)
            # A row that opens a gap stands for the whole gap, of which nothing can be said.
            for i in range(first, done if program.gaps else first):
                if stale_of(program)[i] & node.signals:
                    out[i] = node.unknown
        if program.ending == UNKNOWN_BEYOND:
            out[rows - 1] = node.unknown
        node.done = done
        if node.cursor:
            cursor.done = done
    for address in range(program.values, program.watchers, NODE_BYTES):
        watch(program, address, header, start, held)


@inlined
def _is_real(program: Any, row: int) -> bool:
    return bool(program.gaps == 0 or stale_of(program)[row] == 0)


@inlined
def _report(program: Any, slot: int) -> None:
    root, times, sign = node_at(program.root), times_of(program), program.root_sign
    values, start = values_of(root), root.start
    count = root.done - start - (program.ending == UNKNOWN_BEYOND)
    out_times = ints(_extend(program, TIMES, count))
    out_streams = ints(_extend(program, STREAMS, count))
    out_values = floats(_extend(program, VALUES, count))
    if program.gaps:
        real = 0
        for i in range(start, start + count):
            out_times[real], out_streams[real], out_values[real] = times[i], slot, sign * values[i]
            real += _is_real(program, i)
        for output in range(VALUES + 1):
            vector_at(program.outputs + output * VECTOR_BYTES).size -= count - real
    else:
        for i in range(count):
            out_times[i], out_streams[i] = times[start + i], slot
            out_values[i] = sign * values[start + i]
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
        out_streams = ints(_extend(program, VIOLATED_STREAMS, count))
        for k in range(count):
            out_times[k], out_streams[k] = times[news[k]], slot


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
def _decide(program: Any, header: int, slot: int) -> None:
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


@inner
def _run(program: Any, slot: int, times_at: int, values_at: int, total: int, count: int) -> None:
    """Judge `count` new rows of one stream. With none, end the stream and leave it blank."""
    header = program.headers + slot * program.header_bytes
    stream, finishing = stream_at(header), count == 0
    while count > 0 or (finishing and stream.rows > 0):
        if stream.rows == 0 and (program.unknown_outside or stream.overflows):
            _open_unknown(program, header)
        wanted = 1 if program.explain or finishing else min(count, STEP_ROWS)
        wanted = min(wanted, program.max_rows - (stream.rows - stream.oldest))
        if stream.rows + wanted + SPARE_ROWS > stream.first + stream.room:
            _make_room(program, header, wanted)
        start = stream.rows
        _bind(program, stream)
        for address in range(program.constants, program.signals, NODE_BYTES):
            _place(program, address, start, start + wanted + 1)
        program.ending = 0
        if finishing or wanted == 0:
            program.ending = CUT if finishing and not program.unknown_outside else UNKNOWN_BEYOND
            if program.ending == UNKNOWN_BEYOND:
                _append_unknown(program, stream)
        else:
            used = _take(program, header, times_at, values_at, total, count, wanted)
            stream.last_ns = ints(times_at)[max(used - 1, 0)]
            times_at, values_at = times_at + WORD * used, values_at + WORD * used
            count -= used
        _evaluate(program, header, start)
        stream.oldest = _oldest(program, header)
        _report(program, slot)
        if program.explain:
            _decide(program, header, slot)
        if program.ending:
            # The parameters, at the header's end, stay. So do held values after an overflow.
            stream.overflows = 0 if finishing else stream.overflows + 1
            stream.first, stream.oldest, stream.rows, stream.decided = 0, 0, 0, 0
            stream.held = stream_at(program.blank).held
            size = (program.parameters if finishing else program.holds) - STREAM_BYTES
            memmove(header + STREAM_BYTES, program.blank + STREAM_BYTES, size)


@inlined
def _append_unknown(program: Any, stream: Any) -> None:
    row = stream.rows
    times_of(program)[row] = (
        times_of(program)[row - 1] + 1 if row > stream.first else stream.last_ns
    )
    if program.gaps:
        stale_of(program)[row] = 0
    for address in range(program.constants, program.signals, NODE_BYTES):
        values_of(node_at(address))[row] = math.nan
    stream.rows, stream.held = row + 1, 1


@inlined
def _first_fault(program: Any, times: Any, slots: Any, count: int, single: bool) -> int:
    """The first row with no such stream or with a time out of order, or −1."""
    latest = ints(program.latest)
    if single and count > 0:
        faults = (times[0] <= latest[0]) + (times[count - 1] >= FOREVER)
        for i in range(1, count):
            faults += times[i] <= times[i - 1]
        if faults == 0:
            latest[0] = times[count - 1]
            return -1
    for i in range(count):
        slot = 0 if single else slots[i]
        if not (0 <= slot < program.streams and latest[slot] < times[i] < FOREVER):
            for j in range(i):
                slot = 0 if single else slots[j]
                latest[slot] = stream_at(program.headers + slot * program.header_bytes).last_ns
            return i
        latest[slot] = times[i]
    return -1


@inlined
def _prefetch(program: Any, soon: int, later: int) -> None:
    """Fetch one stream's header, and the ends and middle of the rows of one whose header has come."""
    for offset in range(0, program.header_bytes, CACHE_LINE):
        prefetch(program.headers + later * program.header_bytes + offset)
    stream = stream_at(program.headers + soon * program.header_bytes)
    row_bytes = WORD * program.step
    for row in (stream.oldest, (stream.oldest + stream.rows) // 2, stream.rows):
        for offset in range(0, 2 * row_bytes, CACHE_LINE):
            prefetch(stream.block + row_bytes * (row - stream.first) + offset)


@inner
def _advance(address: int, times_at: int, values_at: int, slots_at: int, count: int) -> Ints:
    program, slots, single = program_at(address), ints(slots_at), slots_at == 0
    for output in range(OUTPUTS):
        vector_at(program.outputs + output * VECTOR_BYTES).size = 0
    program.fault = _first_fault(program, ints(times_at), slots, count, single) if times_at else -1
    if program.fault >= 0:
        raise IndexError
    start = 0
    while start < count:
        slot, end = (0, count) if single else (slots[start], start + 1)
        while end < count and slots[end] == slot:
            end += 1
        if not single and end + 2 * LOOK_AHEAD < count:
            _prefetch(program, slots[end + LOOK_AHEAD], slots[end + 2 * LOOK_AHEAD])
        rows = end - start if times_at else 0
        _run(program, slot, times_at + WORD * start, values_at + WORD * start, count, rows)
        start = end

    final = vector_at(program.outputs + TIMES * VECTOR_BYTES).size
    violated = vector_at(program.outputs + VIOLATED_TIMES * VECTOR_BYTES).size
    decided = vector_at(program.outputs + DECISIONS * VECTOR_BYTES).size
    report = np.empty(COUNTS + 4 * final + 2 * violated + decided, np.int64)
    at = np.int64(report.ctypes.data)
    counts = ints(at)
    counts[0], counts[1], counts[2] = final, violated if program.violation else -1, decided
    at += WORD * COUNTS
    for output in range(OUTPUTS):
        vector = vector_at(program.outputs + output * VECTOR_BYTES)
        if output == VALUES:
            values, robustness = floats(vector.address), floats(at)
            at += WORD * final
            for i in range(final):
                value = values[i]
                robustness[i] = value if abs(value) > TIE else (math.nan if value == 0 else 0.0)
                ints(at)[i] = (value > 0) - (value < 0)
        else:
            memmove(at, vector.address, WORD * vector.size)
        at += WORD * vector.size
    return report


@kernel
def advance(program: int, times_ns: Ints, values: Floats) -> Ints:
    """Judge new rows of stream 0. `values` holds all of one signal, then all of the next.

    Raises IndexError, having changed nothing, if the row `program.fault` is not acceptable.
    """
    times_at, values_at = np.int64(times_ns.ctypes.data), np.int64(values.ctypes.data)
    return _advance(program, times_at, values_at, np.int64(0), len(times_ns))


@kernel
def advance_streams(program: int, times_ns: Ints, values: Floats, slots: Ints) -> Ints:
    """As `advance`, for the stream that each row names."""
    times_at, values_at = np.int64(times_ns.ctypes.data), np.int64(values.ctypes.data)
    return _advance(program, times_at, values_at, np.int64(slots.ctypes.data), len(times_ns))


@kernel
def finish(program: int, slots: Ints) -> Ints:
    """End the streams in `slots`."""
    nowhere = np.int64(0)
    return _advance(program, nowhere, nowhere, np.int64(slots.ctypes.data), len(slots))


@kernel
def export(address: int, header: int) -> Ints:
    """A row for each column of a stream's block, with the cells that are still needed."""
    program, stream = program_at(address), stream_at(header)
    oldest = stream.oldest
    cells = np.empty((program.columns, stream.rows - oldest), np.int64)
    _bind(program, stream)
    for column in range(program.columns):
        for row in range(oldest, stream.rows):
            cells[column, row - oldest] = _cells(program, column)[row]
    return cells


@kernel
def adopt(address: int, header: int, cells: Ints) -> None:
    """Give a stream that has no block the one that `export` described."""
    program, stream, (columns, live) = program_at(address), stream_at(header), cells.shape
    stream.block = allocate(0, columns * (live + SPARE_ROWS))
    stream.room, stream.first = live + SPARE_ROWS, stream.rows - live
    _bind(program, stream)
    for column in range(columns):
        for row in range(live):
            _cells(program, column)[stream.first + row] = cells[column, row]
