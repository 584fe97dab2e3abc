"""Runs each launch on the GPU if it can, and else on the CPU."""

from __future__ import annotations

import functools
import warnings

from roc_nvidia import RanOnCpu
from roc_nvidia.dispatch import Dispatch, Loaded, waves_of
from roc_nvidia.driver import gpu
from roc_nvidia.errors import NeedsCpu
from roc_nvidia.records import ENTRY, WARP
from roc_vm import KernelFault
from roc_vm.extending import Cache, Engine, GpuRegion, Options, Services, Tracer, Workspace, find_engine, sources_digest

_BLOCK_SIZES = (256, 512, 1024)
"""A kernel is compiled for the least of these that holds its blocks, since that limits each thread's registers."""


class CudaEngine(Engine):
    """The engine `cuda`, for one kernel."""

    takes_gpu_memory = True

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._gpu = tracer, gpu()
        self._code: dict[int, Loaded | str] = {}
        """By the size of block: the code, or why there can be none."""
        self._told: set[str] = set()

    @functools.cached_property
    def _cpu(self) -> Engine:
        return find_engine("jit")(self._tracer)

    def run(self, workspace: Workspace, options: Options, services: Services | None) -> None:
        if not workspace.total:
            return
        try:
            _check_supported(workspace, options)
            code = self._loaded(next(size for size in _BLOCK_SIZES if size >= waves_of(workspace) * WARP))
            with self._gpu.held():
                Dispatch(self._gpu, code, self._tracer, workspace, options).run()
            return
        except NeedsCpu as refusal:
            reason = str(refusal)
        if on_gpu := [region.name for region in workspace.regions if isinstance(region, GpuRegion)]:
            problem = f"it must run on the CPU, since {reason}, but {on_gpu[0]} is on the GPU: pass host arrays"
            raise KernelFault(f"kernel {self._tracer.info.name!r}: {problem}")
        if reason not in self._told:
            warnings.warn(f"kernel {self._tracer.info.name!r} runs on the CPU: {reason}", RanOnCpu, stacklevel=4)
            self._told.add(reason)
        self._cpu.run(workspace, options, services)

    def _loaded(self, threads: int) -> Loaded:
        if threads not in self._code:
            self._code[threads] = self._load(threads)
        code = self._code[threads]
        if isinstance(code, str):
            raise NeedsCpu(code)
        return code

    def _load(self, threads: int) -> Loaded | str:
        cache, name = Cache(f"ptx {sources_digest()}"), repr((self._tracer.identity(starts=True), threads))
        if (program := cache.get(name)) is None:
            from roc_nvidia.ptx.program import compile_kernel

            try:
                cache.put(name, program := compile_kernel(self._tracer, threads))
            except NeedsCpu as refusal:
                return str(refusal)
        ptx, *needs = program
        with self._gpu.held():
            module, function = self._gpu.load(ptx, ENTRY)
        self._gpu.unload_with(self, module)
        return Loaded(function, *needs)


def _check_supported(workspace: Workspace, options: Options) -> None:
    if workspace.geometry.cluster != (1, 1, 1):
        raise NeedsCpu("it has clusters")
    if options.shuffle is not None:
        raise NeedsCpu("only the CPU can shuffle the order of waves")
