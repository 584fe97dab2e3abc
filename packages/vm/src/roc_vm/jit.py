"""The JIT's steps under one name: those of `roc_vm.engines.jit`, and the last ones, of `roc_vm.native`."""

# ruff: noqa: F401
from roc_vm.engines.jit import (
    access,
    atomics,
    block,
    contract,
    coverage,
    function,
    lower,
    patterns,
    program,
    stages,
    unit,
)
from roc_vm.native import cache, library, linker
