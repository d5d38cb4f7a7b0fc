"""Watchers: verdicts that are certain before their robustness is final.

A watcher marks the rows where its subject is sure to have one sign, whatever comes next. Its column
is positive at marked rows, and its vector lists those marked in this step. Marks are never undone.
"""

from typing import Any

from vitalward.monitors.stl.memory import WORD, cursor_at, floats, inlined, ints, node_at, reserve
from vitalward.monitors.stl.operators import BOTH, EITHER, SHIFT, SWEEP, UNTIL, before


@inlined
def watch(program: Any, address: int, header: int, start: int, held: bool) -> None:
    """Bring the watcher at `address` up to date with the new rows, which begin at `start`."""
    node, rows = node_at(address), program.rows
    subject, marks = node_at(node.subject), floats(node.values)
    for i in range(start, rows):
        marks[i] = 0.0
    node.size, node.done, count = 0, rows, 0
    news = ints(reserve(address, rows - subject.start + 1))
    if node.op in (EITHER, BOTH):
        a, b = node_at(node.a), node_at(node.b)
        a_marks, b_marks, needed = floats(a.values), floats(b.values), 2 if node.op == BOTH else 1
        for side in range(2):
            operand = node_at(node.b if side else node.a)
            for k in range(operand.size):
                i = ints(operand.address)[k]
                sure = a_marks[i] + b_marks[i] >= needed
                news[count] = i
                count += sure & (marks[i] == 0)
                marks[i] = sure
    else:
        final, wanted, first = floats(subject.values), node.value, subject.start
        if node.op == SWEEP:
            first = max(first, cursor_at(header + node.cursor).done)
        for i in range(first, subject.done):
            sure = wanted * final[i] > 0
            news[count] = i
            count += sure & (marks[i] == 0)
            marks[i] = sure
        if node.op == SWEEP and subject.op == SHIFT:
            count += _follow(program, node, node.address + WORD * count)
        elif node.op == SWEEP:
            count += _sweep(program, node, header, held, node.address + WORD * count)
    node.size = count


@inlined
def _in_gap(program: Any, subject: Any, row: int) -> bool:
    return bool(program.gaps != 0 and ints(program.stale)[row] & subject.signals != 0)


@inlined
def _follow(program: Any, node: Any, news: int) -> int:
    """Mark the rows next to the operand's marks."""
    subject, operand, marks, count = node_at(node.subject), node_at(node.b), floats(node.values), 0
    for i in range(subject.done, min(program.rows, operand.done - subject.low)):
        sure = node.b_sign * floats(operand.values)[i + subject.low] > 0
        if sure and marks[i] == 0 and not _in_gap(program, subject, i):
            marks[i], ints(news)[count] = 1.0, i
            count += 1
    return count


@inlined
def _sweep(program: Any, node: Any, header: int, held: bool, news: int) -> int:
    """Mark the open rows of `a until b`, or of a plain window over `b`.

    From the start of a row's window, `j` is the first row where `b` is a witness (when looking for
    true) or may be one (for false), and `k` the first where `a` may fail (true) or does (false).
    The cursor passes the rows that are marked or never can be. Over operands that themselves look
    ahead, rows behind a waiting one can be sure first, so the sweep goes on without the cursor.
    """
    subject, a, b = node_at(node.subject), node_at(node.a), node_at(node.b)
    cursor, times, rows = cursor_at(header + node.cursor), ints(program.times), program.rows
    marks, a_marks, b_marks = floats(node.values), floats(a.values), floats(b.values)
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
        while j < rows and (
            (j < b_rows and b_sign * b_marks[j] > 0) != true or before(times, j, edge_ns, slack_ns)
        ):
            j += 1
        while guarded and k < rows:
            if (k < a_rows and a_sign * a_marks[k] > 0) != true and not before(
                times, k, edge_ns, slack_ns
            ):
                break
            k += 1
        if not waiting:
            kept_i, kept_j, kept_k = i, j, k
        if edge_ns > now_ns:
            break
        inside = j < rows and times[j] <= end_ns
        reached = not guarded or k >= j
        if true:
            sure = inside and reached
            never = guarded and k < j <= b_final and k < a_final
        else:
            sure = not reached or (not inside and end_ns <= now_ns)
            never = inside and j < b_final and (not guarded or j <= a_final)
        if sure:
            if marks[i] == 0 and not _in_gap(program, subject, i):
                marks[i], ints(news)[count] = 1.0, i
                count += 1
        elif not never:
            if true and j == rows:
                break
            # No later window has both left row j behind and ended, and `a` has not failed.
            alone = not guarded or k == rows
            if not true and alone and (j == rows or times[j] - low >= now_ns - high):
                break
            waiting = True
        i += 1
        if not waiting:
            kept_i = i
    cursor.done, cursor.right, cursor.middle = kept_i, kept_j, kept_k
    return count
