"""What can be told about a memory access from its `ADDRESSING` operands."""

from __future__ import annotations

from roc_isa.semantics.ir import UNLIMITED, Node
from roc_isa.semantics.ops import ADDRESSING


def addressing(access: Node) -> dict[str, Node]:
    """Return the operands that say where an access goes, by name."""
    return {name: access[name] for name in ADDRESSING}


def split_base(access: Node) -> tuple[Node | None, int]:
    """Return an access's base as a value and a signed constant to add to it."""
    base = access["base"]
    root, constant = base.args if base.op == "add" else (None, base)
    return (root, (constant.attr ^ 1 << 63) - (1 << 63)) if constant.op == "const" else (base, 0)


def pattern(access: Node) -> tuple[Node, ...]:
    """Return a key that is equal for accesses whose addresses differ only in the base."""
    return access["low"], access["high"], access["mask"], access["pitch"], access["room"]


def has_high(access: Node) -> bool:
    """Tell whether a lane's offset from the base may need more than 32 bits."""
    return not access["high"].is_const(0)


def has_limit(access: Node) -> bool:
    """Tell whether `room` may keep a lane from moving all its bytes."""
    return not access["room"].is_const(UNLIMITED)
