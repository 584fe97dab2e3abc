"""The first tier: it runs a unit as a list of *steps*, so that a new kernel needs no LLVM.

A step is some 32-bit words: the number of a *handler*, and then its operands. A handler is a native routine for one
kind of operation, such as the sum of two varying i32. Handlers serve all kernels, so each is compiled only once.
`steps.py` writes the steps, and `handlers.py` the handlers.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from roc_vm.native.builder import Builder, Record, Routine, Var
from roc_vm.native.library import Library
from roc_vm.native.linker import Linked
from roc_vm.runtime.state import NEW, WaveState


class Area(enum.IntEnum):
    """What an operand's address counts from. The operand is this number plus an offset, which is a multiple of 4."""

    NULL = 0
    WAVE = 1
    GROUP = 2
    CONSTANTS = 3


class Steps(NamedTuple):
    """A unit for the interpreter. It holds no addresses, so it can be cached."""

    words: bytes
    """For each entry, how many bytes from the start its first step is. Then the steps."""

    constants: bytes
    handlers: list[str]
    """The name of each handler's routine, by its number."""


def _interpret(builder: Builder, wave: Var, group: Var) -> None:
    """Call handlers, each of which returns the address of the next step, until one returns a `Stop` instead."""
    words, constants, handlers = map(builder.imported, Steps._fields)
    areas = builder.stack(8 * len(Area))
    bases = {Area.NULL: builder.constant("ptr", 0), Area.WAVE: wave, Area.GROUP: group, Area.CONSTANTS: constants}
    for area, base in bases.items():
        (areas + 8 * area).store(base)
    step = builder.variable(words + (words + Record(wave, WaveState).block.get() * 4).load("i32"))
    with builder.loop() as loop:
        handler = (handlers + step.get().load("i32") * 8).load("ptr")
        step.set(builder.call_pointer("ptr", handler.ref, [step.get(), areas]))
        builder.goto_if(step.get().cast("ptrtoint", "i64") < NEW, loop.done, rare=True)
    builder.ret(step.get().cast("ptrtoint", "i32"))


INTERPRET = Routine("interpret", "i32", ("ptr", "ptr"), _interpret)


def link_steps(library: Library, steps: Steps) -> Linked | None:
    """Return a function that runs some steps as a compiled unit would run. None if the cache has lost a handler."""
    addresses = library.addresses(steps.handlers)
    if addresses is None:
        return None
    data = steps.words, steps.constants, np.array(addresses, np.uint64).tobytes()
    return library.instance(INTERPRET, dict(zip(Steps._fields, data, strict=True)))
