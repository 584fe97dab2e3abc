"""What a load is for, where only the code around it tells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from roc_vm.runtime.tracer import Tracer

if TYPE_CHECKING:
    from roc_isa import Instruction

_REACH = 48


def _following(tracer: Tracer, offset: int) -> Iterator[tuple[int, Instruction]]:
    for _ in range(_REACH):
        inst = tracer.decode(offset)
        if isinstance(inst, str):
            return
        yield offset, inst
        offset += inst.size


def polls_lds(tracer: Tracer, site: int) -> bool:
    """Tell whether an LDS load rereads one address in a loop that does nothing else.

    An atomic load from LDS is an ordinary instruction, but a compiler would have moved any other out of such a loop.
    """
    for end, inst in _following(tracer, site):
        if inst.branch_offset is not None and end + inst.branch_offset <= site:
            loop = [each for offset, each in _following(tracer, end + inst.branch_offset) if offset <= end]
            return loop[-1] is inst and _only_polls(loop, next(_following(tracer, site))[1])
    return False


def _only_polls(loop: list[Instruction], load: Instruction) -> bool:
    changing = {name for inst in loop if inst.uses or inst.opcode != "v_mov_b32" for name in inst.defs}
    copies = [
        inst for inst in loop if inst.opcode == "v_mov_b32" and inst.defs & load.uses and not inst.uses & changing
    ]
    acts = any(inst.flags & {"store", "atomic"} and inst.uses for inst in loop)
    meets = any(inst.opcode in ("s_barrier", "s_barrier_wait") for inst in loop)
    return not (acts or meets) and bool(copies or not load.uses & changing)


def precedes_exchange(tracer: Tracer, site: int) -> bool:
    """Tell whether an atomic follows soon. A byte or short is updated through the whole dword around it."""
    return any("atomic" in inst.flags for _, inst in _following(tracer, site))
