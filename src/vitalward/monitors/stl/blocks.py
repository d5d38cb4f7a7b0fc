"""The block that holds a stream's rows: sized to its windows, saved and restored."""

from typing import Any

from vitalward.kernel import kernel
from vitalward.monitors.stl.memory import (
    NODE_BYTES,
    WORD,
    Ints,
    allocate,
    cursor_at,
    free,
    inlined,
    inner,
    int_column,
    memmove,
    node_at,
    prefetch,
    program_at,
    reserve,
    stream_at,
    values_of,
)
from vitalward.signals.times import NEVER

MIN_ROOM = 16
LOOK_AHEAD, CACHE_LINE = 2, 64  # A fleet outgrows the cache, so streams are fetched early.
SPARE_ROWS = 2  # One for an unknown end, and one for the time after the last row.


@inlined
def oldest_needed(program: Any, header: int) -> int:
    """The first row that is still needed."""
    oldest: int = stream_at(header).rows
    for address in range(program.signals, program.values, NODE_BYTES):
        if node_at(address).cursor:
            cursor = cursor_at(header + node_at(address).cursor)
            oldest = min(oldest, min(cursor.left, cursor.done))
    return oldest


@inner
def make_room(program: Any, header: int, wanted: int) -> None:
    """Drop the rows that no node needs, and leave room in proportion to the rest."""
    stream, oldest = stream_at(header), stream_at(header).oldest
    live, room, block = stream.rows - oldest, stream.room, stream.block
    spare = live // 2 if program.streams == 1 else live // 6  # a fleet's memory matters more
    needed = live + spare + wanted + SPARE_ROWS
    if room < needed or room > 8 * needed + MIN_ROOM:
        room = min(max(needed + spare + wanted, MIN_ROOM), 2 * program.max_rows + SPARE_ROWS)
        block = allocate(0, room * program.columns)
    step = program.step
    for lane in range(program.columns if step == 1 else 1):
        source = stream.block + WORD * (lane * stream.room + step * (oldest - stream.first))
        memmove(block + WORD * lane * room, source, WORD * step * live)
    if block != stream.block:
        free(stream.block)
    stream.block, stream.room, stream.first = block, room, oldest


@inlined
def bind(program: Any, stream: Any) -> None:
    program.times = stream.block - WORD * program.step * stream.first
    program.stride = WORD * stream.room if program.step == 1 else WORD


@inlined
def _cells(program: Any, column: int) -> Any:
    return int_column(program.times + column * program.stride, program.step)


@inlined
def place(program: Any, address: int, start: int, rows: int) -> None:
    """Point a node at its column, for the rows from `start`."""
    node = node_at(address)
    node.start = start
    if node.column:
        node.values = program.times + node.column * program.stride
    else:
        node.values = reserve(address, rows - start) - WORD * start


@inner
def open_unknown(program: Any, header: int) -> None:
    """Begin a blank stream with a row that is unknown, and in force since for ever."""
    stream = stream_at(header)
    make_room(program, header, 1)
    bind(program, stream)
    for column in range(program.columns):
        _cells(program, column)[0] = 0 if column else NEVER
    for address in range(program.nodes, program.values, NODE_BYTES):
        node = node_at(address)
        if node.column:
            place(program, address, 0, 1)
            values_of(node)[0] = node.unknown
        if node.cursor:
            cursor_at(header + node.cursor).done = 1
    stream.rows, stream.held, stream.decided = 1, 1, 1


@inlined
def fetch_ahead(program: Any, soon: int, later: int) -> None:
    """Fetch one stream's header, and the likeliest rows of one whose header has come."""
    for offset in range(0, program.header_bytes, CACHE_LINE):
        prefetch(program.headers + later * program.header_bytes + offset)
    stream = stream_at(program.headers + soon * program.header_bytes)
    row_bytes = WORD * program.step
    for row in (stream.oldest, (stream.oldest + stream.rows) // 2, stream.rows):
        for offset in range(0, 2 * row_bytes, CACHE_LINE):
            prefetch(stream.block + row_bytes * (row - stream.first) + offset)


@kernel
def export(address: int, header: int, cells: Ints) -> None:
    """Copy the rows that are still needed into zeroed `cells`, which has a row for each column.

    Cells that were never written stay zero, and so do the front stacks, which can be rebuilt.
    """
    program, stream = program_at(address), stream_at(header)
    bind(program, stream)
    for column in range(1 + program.gaps):
        for row in range(stream.oldest, stream.rows):
            cells[column, row - stream.oldest] = _cells(program, column)[row]
    for at in range(program.nodes, program.watchers, NODE_BYTES):
        node = node_at(at)
        done = cursor_at(header + node.cursor).done if node.cursor else stream.rows
        for row in range(stream.oldest, stream.rows if node.subject else done):
            if node.column:
                cells[node.column, row - stream.oldest] = _cells(program, node.column)[row]


@kernel
def adopt(address: int, header: int, cells: Ints) -> None:
    """Give a stream that has no block the one that `export` described."""
    program, stream, (columns, live) = program_at(address), stream_at(header), cells.shape
    stream.block = allocate(0, columns * (live + SPARE_ROWS))
    stream.room, stream.first = live + SPARE_ROWS, stream.rows - live
    bind(program, stream)
    for column in range(columns):
        for row in range(live):
            _cells(program, column)[stream.first + row] = cells[column, row]
    for at in range(program.signals, program.values, NODE_BYTES):
        if node_at(at).front:
            cursor_at(header + node_at(at).cursor).middle = 0
