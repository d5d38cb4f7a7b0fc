"""Runs a program over streams: takes rows in, evaluates each node over them, and reports."""

import math
from typing import Any

from vitalward.kernel import kernel
from vitalward.monitors.stl.blocks import (
    LOOK_AHEAD,
    SPARE_ROWS,
    bind,
    fetch_ahead,
    make_room,
    oldest_needed,
    open_unknown,
    place,
)
from vitalward.monitors.stl.early import watch
from vitalward.monitors.stl.memory import (
    CUT,
    NODE_BYTES,
    STREAM_BYTES,
    UNKNOWN_BEYOND,
    WORD,
    Floats,
    Ints,
    address_of,
    cursor_at,
    floats,
    inlined,
    ints,
    memmove,
    node_at,
    program_at,
    stale_of,
    stream_at,
    times_of,
    values_of,
)
from vitalward.monitors.stl.operators import (
    PARAMETER,
    SHIFT,
    SINCE,
    SOME,
    UNTIL,
    pointwise,
    shift,
    slide,
)
from vitalward.monitors.stl.reports import decide, pack, report_rows
from vitalward.signals.times import FOREVER, NEVER

STEP_ROWS = 512  # Few enough that a step's columns stay in the first-level cache.
# A stream keeps room for a step, so a backlog must not leave thousands with room for a long one.
FLEET_STEP_ROWS = 8
ABSENT = 0x7FF8_0000_0A85_E171  # The bits of the NaN that stands for "not in this row".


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
        place(program, address, first, rows)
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
            elif op == SOME and program.step == 1:
                done = slide(SOME, program, node, cursor, slack_ns, 1)
            elif op == SOME:
                done = slide(SOME, program, node, cursor, slack_ns, program.step)
            elif op == SINCE:
                done = slide(SINCE, program, node, cursor, slack_ns, program.step)
            else:
                done = slide(UNTIL, program, node, cursor, slack_ns, program.step)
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


@kernel(inline="always")
def _run(program: Any, slot: int, times_at: int, values_at: int, total: int, count: int) -> None:
    """Judge `count` new rows of one stream. With none, end the stream and leave it blank."""
    header = program.headers + slot * program.header_bytes
    stream, finishing = stream_at(header), count == 0
    while count > 0 or (finishing and stream.rows > 0):
        if stream.rows == 0 and (program.unknown_outside or stream.overflows):
            open_unknown(program, header)
        step_rows = STEP_ROWS if program.streams == 1 else FLEET_STEP_ROWS
        wanted = 1 if program.explain or finishing else min(count, step_rows)
        wanted = min(wanted, program.max_rows - (stream.rows - stream.oldest))
        if stream.rows + wanted + SPARE_ROWS > stream.first + stream.room:
            make_room(program, header, wanted)
        start = stream.rows
        bind(program, stream)
        for address in range(program.constants, program.signals, NODE_BYTES):
            place(program, address, start, start + wanted + 1)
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
        stream.oldest = oldest_needed(program, header)
        report_rows(program, slot)
        if program.explain:
            decide(program, header, slot)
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


@kernel
def advance(address: int, times_ns: Ints, values: Floats, slots: Ints) -> Ints:
    """Judge new rows, of stream 0 if `slots` is empty. With no rows, end the streams in `slots`.

    `values` holds all of one signal, then all of the next. Raises IndexError, having changed
    nothing, if the row `program.fault` is not acceptable.
    """
    program, rows, single = program_at(address), len(times_ns), len(slots) == 0
    times_at, values_at = address_of(times_ns), address_of(values)
    slot_of, count = ints(address_of(slots)), max(rows, len(slots))
    program.fault = _first_fault(program, ints(times_at), slot_of, rows, single)
    if program.fault >= 0:
        raise IndexError
    start = 0
    while start < count:
        slot, end = (0, count) if single else (slot_of[start], start + 1)
        while end < count and slot_of[end] == slot:
            end += 1
        if end + 2 * LOOK_AHEAD < count:
            fetch_ahead(program, slot_of[end + LOOK_AHEAD], slot_of[end + 2 * LOOK_AHEAD])
        offset = WORD * start
        _run(program, slot, times_at + offset, values_at + offset, rows, min(end - start, rows))
        start = end
    return pack(program)
