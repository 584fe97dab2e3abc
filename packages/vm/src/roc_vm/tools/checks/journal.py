"""Keeps, while a launch runs, what a replay of it would need: see the `replay` package.

That is what global memory held before the kernel wrote it, and the LDS whose reads and writes have raced. Until there
is a suspect, no finished workgroup needs a replay, so the journal starts afresh with each and stays small.
"""

from __future__ import annotations

from roc_vm.native.builder import Builder, Routine, Var, vector
from roc_vm.tools.checks.records import MAX_CONTESTS, MAX_SAVED_LINES, RECENT_LINES, SAVED_BYTES, journal_of, wave_of
from roc_vm.tools.checks.stamps import BYTES, EPOCH_SHIFT


def begin_workgroup(group: Var) -> None:
    """Write code that counts a new workgroup, and forgets the earlier ones unless they are to be kept."""
    journal = journal_of(group)
    number = journal.workgroups.add(1) - 1
    with group.builder.when(journal.is_kept.get() == 0):
        journal.set_fields(first_workgroup=number, line_count=0)


def note_contest(group: Var, dword: Var, read: Var, write: Var) -> None:
    """Write code that notes a race at an aligned dword of LDS, given the stamps of the read and the write."""
    journal, written = journal_of(group), (write & BYTES).resize("i32")
    with group.builder.when(journal.contest_count.get() < MAX_CONTESTS):
        row, dword = journal.contests[journal.contest_count.add(1) - 1], dword.resize("i32")
        row.set_fields(start=dword + written.lowest_bit(), end=dword + 32 - written.intrinsic("ctlz", flag="true"))
        row.set_fields(time=read >> EPOCH_SHIFT, writer=wave_of(write).resize("i32"))


def _save_line(group: Var, to_marks: Var, line: Var) -> None:
    builder, journal, whole = group.builder, journal_of(group), vector(SAVED_BYTES // 8, "i64")
    recent, count = journal.recent[line // SAVED_BYTES % RECENT_LINES], journal.line_count.get()
    is_saved = (recent.get() < count) & (journal.lines[recent.get()].address.get() == line)
    with builder.when(~is_saved & (count < MAX_SAVED_LINES)):
        row = journal.lines[count]
        recent.set(count)
        journal.line_count.set(count + 1)
        row.address.set(line)
        row.data.pointer.store(line.cast("inttoptr", "ptr").load(whole))
        with builder.when(to_marks != 0):
            journal.marks[count].pointer.store((to_marks + line).load(whole))


def _save_run(builder: Builder, group: Var, to_marks: Var, start: Var, end: Var) -> None:
    first = start & -SAVED_BYTES
    with builder.count(end - first, SAVED_BYTES) as (offset, _):
        _save_line(group, to_marks, first + offset)


SAVE_RUN = Routine("check.save_run", "void", ("ptr", "ptr", "i64", "i64"), _save_run)
"""The wave is about to write from a start up to an end, in a buffer with these `marks`."""


def save_lanes(group: Var, to_marks: Var, origin: Var, offsets: Var, size: int) -> None:
    """Write code that saves `size` bytes at each of a vector of offsets from an address."""
    (in_memory := group.builder.stack(4 * offsets.width)).store(offsets)
    group.builder.call(_SAVE_LANES, group, to_marks, origin, in_memory, offsets.width, size)


def _save_lanes(builder: Builder, group: Var, to_marks: Var, origin: Var, offsets: Var, count: Var, size: Var) -> None:
    with builder.count(count) as (lane, _):
        start = origin + (offsets + lane * 4).load("i32").resize("i64")
        _save_run(builder, group, to_marks, start, start + size)


_SAVE_LANES = Routine("check.save_lanes", "void", ("ptr", "ptr", "i64", "ptr", "i64", "i64"), _save_lanes)
