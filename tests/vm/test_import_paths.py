"""Paths that a release's manual has shown lead to the same objects as today's."""

from roc_vm import jit, state
from roc_vm.engines.jit import unit
from roc_vm.native import linker
from roc_vm.runtime.state import GroupState


def test_the_first_manuals_paths():
    assert (jit.unit, jit.linker, state.GroupState) == (unit, linker, GroupState)
