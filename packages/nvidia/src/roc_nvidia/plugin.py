"""Offers the engine to roc. This is imported whenever roc starts, so it imports nothing else until it is asked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roc_isa import hookimpl

if TYPE_CHECKING:
    from roc_vm.extending import Engine, EngineFactory, Tracer


def _cuda(tracer: Tracer) -> Engine:
    from roc_nvidia.engine import CudaEngine

    return CudaEngine(tracer)


@hookimpl
def roc_engines() -> dict[str, EngineFactory]:
    return {"cuda": _cuda}
