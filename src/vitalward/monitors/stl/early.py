"""Watchers: verdicts that are certain before their robustness is final.

A watcher marks the rows where its subject is sure to have one sign, whatever comes next. Its column
is positive at marked rows, and its vector lists those marked in this step. Marks are never undone.
FINAL lists the rows that its subject has just settled, EITHER and BOTH watch an `or`, and SWEEP
watches a window or a shift.
"""

from typing import Any

from vitalward.monitors.stl.memory import (
    WORD,
    cursor_at,
    inlined,
    ints,
    node_at,
    reserve,
    stale_of,
    times_of,
    values_of,
)
from vitalward.monitors.stl.operators import EITHER, FINAL, SHIFT, SWEEP, UNTIL, before

STRIDE = 8  # Rows skipped at a time in a long run.


@inlined
def watch(program: Any, address: int, header: int, start: int, held: bool) -> None:
    """Bring the watcher at `address` up to date with the new rows, which begin at `start`."""
    node, rows = node_at(address), program.rows
    subject, node.size, count = node_at(node.subject), 0, 0
    news = ints(reserve(address, rows - subject.start + 1))
    final, wanted = values_of(subject), node.value
    if node.op == FINAL:
        for i in range(subject.start, subject.done):
            news[count] = i
            count += wanted * final[i] > 0
        node.size = count
        return
    node.values, node.done = program.times + node.column * program.stride, rows
    marks = values_of(node)
    for i in range(start, rows):
        marks[i] = 0.0
    if node.op == SWEEP:
        for i in range(max(subject.start, cursor_at(header + node.cursor).done), subject.done):
            sure = wanted * final[i] > 0
            news[count] = i
            count += sure & (marks[i] == 0)
            marks[i] = sure
        if subject.op == SHIFT:
            count += _follow(program, node, node.address + WORD * count)
        else:
            count += _sweep(program, node, header, held, node.address + WORD * count)
        if program.gaps:
            count = _unmark_gaps(program, node, count)
    else:
        for side in range(2):
            operand, other = (
                node_at(node.b if side else node.a),
                node_at(node.a if side else node.b),
            )
            other, sign = (
                (node_at(other.subject), other.value) if other.op == FINAL else (other, 1.0)
            )
            fresh, enough = ints(operand.address), node.op == EITHER
            for k in range(operand.size):
                i = fresh[k]
                sure = enough or (i < other.done and sign * values_of(other)[i] > 0)
                news[count] = i
                count += sure & (marks[i] == 0)
                marks[i] = sure
    node.size = count


@inlined
def _unmark_gaps(program: Any, node: Any, count: int) -> int:
    """A row that opens a gap is unknown, whatever its window holds."""
    news, signals, kept = ints(node.address), node_at(node.subject).signals, 0
    for k in range(count):
        if stale_of(program)[news[k]] & signals:
            values_of(node)[news[k]] = 0.0
        else:
            news[kept] = news[k]
            kept += 1
    return kept


@inlined
def _follow(program: Any, node: Any, news: int) -> int:
    """Mark the rows next to the operand's marks."""
    subject, operand, marks, count = node_at(node.subject), node_at(node.b), values_of(node), 0
    for i in range(subject.done, min(program.rows, operand.done - subject.low)):
        sure = node.b_sign * values_of(operand)[i + subject.low] > 0
        if sure and marks[i] == 0:
            marks[i], ints(news)[count] = 1.0, i
            count += 1
    return count


@inlined
def _seek(marks: Any, sign: float, row: int, valid: int, rows: int, marked: bool) -> int:
    """The first row from `row` that is `marked`, or not, else `rows`. Marks end at `valid`."""
    if marked:
        while row < valid and not sign * marks[row] > 0:
            row += 1
        return row if row < valid else rows
    while row < valid and sign * marks[row] > 0:
        row += 1
    return row


@inlined
def _sweep(program: Any, node: Any, header: int, held: bool, news: int) -> int:
    """Mark the open rows of `a until b`, or of a plain window over `b`.

    From the start of a row's window, `j` is the first row where `b` is a witness (when looking for
    true) or may be one (for false), and `k` the first where `a` may fail (true) or does (false).
    The cursor passes the rows that are marked or never can be. Over operands that themselves look
    ahead, rows behind a waiting one can be sure first, so the sweep goes on without the cursor.
    No row from `cursor.left` on has been marked.
    """
    subject, a, b = node_at(node.subject), node_at(node.a), node_at(node.b)
    cursor, times, rows = cursor_at(header + node.cursor), times_of(program), program.rows
    marks, a_marks, b_marks = values_of(node), values_of(a), values_of(b)
    a_sign, b_sign, a_rows, b_rows = node.a_sign, node.b_sign, a.done, b.done
    a_final, b_final = node_at(subject.a).done, node_at(subject.b).done
    true, guarded, low, high = node.value > 0, subject.op == UNTIL, subject.low, subject.high
    slack_ns, now_ns = subject.slack if held and subject.held else -1, times[rows - 1]
    left = cursor_at(header + subject.cursor).left
    # A row that was passed for want of a mark may have one by now.
    j = max(left, min(cursor.right, node_at(subject.b).start) if true else cursor.right)
    k = max(left, cursor.middle if true else min(cursor.middle, node_at(subject.a).start))
    i, count, waiting = max(cursor.done, subject.done), 0, False
    kept_i, kept_j, kept_k = i, j, k
    while i < rows:
        edge_ns, end_ns = times[i] + low, times[i] + high
        while j < rows and before(times, j, edge_ns, slack_ns):
            j += 1
        j = _seek(b_marks, b_sign, j, b_rows, rows, true)
        if guarded:
            while k < rows and before(times, k, edge_ns, slack_ns):
                k += 1
            k = _seek(a_marks, a_sign, k, a_rows, rows, not true)
        if not waiting:
            kept_i, kept_j, kept_k = i, j, k
        if edge_ns > now_ns:
            break
        inside = j < rows and times[j] <= end_ns
        reached = not guarded or k >= j
        if true:
            sure = inside and reached
            never = not reached and j <= b_final and k < a_final
        else:
            sure = not reached or (not inside and end_ns <= now_ns)
            never = inside and j < b_final and (not guarded or j <= a_final)
        if not (sure or never):
            if true and j == rows:
                break
            # No later window has both left row j behind and ended, and `a` has not failed.
            alone = not guarded or k == rows
            if not true and alone and (j == rows or times[j] - low >= now_ns - high):
                break
            waiting = True
        # The rows up to `same_ns` rest on the same evidence.
        if inside or not reached:
            same_ns = times[j if reached else k] - low
        else:
            same_ns = (times[j] - 1 if j < rows else now_ns) - high
        first, i = i, i + 1
        while i + STRIDE <= rows and times[i + STRIDE - 1] <= same_ns:
            i += STRIDE
        while i < rows and times[i] <= same_ns:
            i += 1
        if sure and first >= cursor.left:
            for row in range(first, i):
                marks[row], ints(news)[count + row - first] = 1.0, row
            count, cursor.left = count + i - first, i
        elif sure:
            for row in range(first, i):
                ints(news)[count] = row
                count += marks[row] == 0
                marks[row] = 1.0
            cursor.left = max(cursor.left, i)
        if not waiting:
            kept_i = i
    cursor.done, cursor.right, cursor.middle = kept_i, kept_j, kept_k
    return count
