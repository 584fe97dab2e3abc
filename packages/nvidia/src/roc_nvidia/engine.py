"""Runs each launch on the GPU if it can, and else on the CPU."""

from __future__ import annotations

import contextlib
import functools
import warnings

from roc_nvidia import RanOnCpu
from roc_nvidia.dispatch import Dispatch, Loaded, waves_of
from roc_nvidia.driver import gpu
from roc_nvidia.errors import Extra, NeedsCpu, NeedsExtra
from roc_nvidia.lending import lent_to_host, pages
from roc_nvidia.mirror import Moved
from roc_nvidia.reach import Reach
from roc_nvidia.records import ENTRY, Program, Shape
from roc_vm.extending import Cache, Engine, GpuRegion, Options, Services, Tracer, Workspace, find_engine, sources_digest

_MOST_SHAPES = 3
"""A kernel is compiled for each of its first few shapes. After that, one program serves many."""
_MOST_KEPT = 64


def _key(workspace: Workspace) -> tuple[object, ...]:
    return workspace.geometry, *workspace.regions


class CudaEngine(Engine):
    """The engine `cuda`, for one kernel."""

    takes_gpu_memory = True

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._gpu = tracer, gpu()
        self._code: dict[Shape, Loaded | str] = {}
        """The code, or why there can be none."""
        self._extras = Extra.NOTHING
        self._earlier: dict[tuple[object, ...], Dispatch] = {}
        """By geometry and regions. A loop's tensors tend to come back to the same addresses."""
        self._latest: Dispatch | None = None
        """That of the last launch, if it ended well and can be repeated."""
        self._told: set[str] = set()

    @functools.cached_property
    def _cpu(self) -> Engine:
        return find_engine("jit")(self._tracer)

    def run(self, workspace: Workspace, options: Options, services: Services | None) -> None:
        self._latest = None
        if not workspace.total:
            return
        try:
            while True:
                try:
                    self._run_on_gpu(workspace, options, services)
                    return
                except NeedsExtra as need:
                    self._extras, self._earlier = self._extras | need.extra, {}
        except NeedsCpu as refusal:
            reason = str(refusal)
        with self._on_cpu(workspace, reason, stacklevel=5):
            self._cpu.run(workspace, options, services)

    def repeat(self, workspace: Workspace, options: Options) -> bool:
        gpu, latest = self._gpu, self._latest
        with gpu:
            if not latest or gpu.is_launching:
                return False
            try:
                gpu.is_launching = True
                return latest.repeat(workspace, options)
            except (NeedsCpu, NeedsExtra):
                return False
            finally:
                gpu.is_launching = False

    def yield_to_tool(self, workspace: Workspace) -> contextlib.AbstractContextManager[None]:
        return self._on_cpu(workspace, "checks, profiles and traces work only there", stacklevel=4)

    def _on_cpu(self, workspace: Workspace, reason: str, stacklevel: int) -> contextlib.AbstractContextManager[None]:
        """Say why a launch runs on the CPU, unless that has been said, and lend it the CUDA arrays."""
        if reason not in self._told:
            warnings.warn(f"kernel {self._tracer.info.name!r} runs on the CPU: {reason}", RanOnCpu, stacklevel)
            self._told.add(reason)
        arrays = [region for region in workspace.regions if isinstance(region, GpuRegion)]
        return lent_to_host(self._gpu, list(arrays)) if arrays else contextlib.nullcontext()

    def _run_on_gpu(self, workspace: Workspace, options: Options, services: Services | None) -> None:
        if workspace.geometry.cluster != (1, 1, 1):
            raise NeedsCpu("it has clusters")
        if options.shuffle is not None:
            raise NeedsCpu("only the CPU can shuffle the order of waves")
        gpu = self._gpu
        with gpu:
            if gpu.is_launching:
                raise NeedsCpu("it is launched from a callback of a launch that has the GPU")
            try:
                gpu.is_launching = True
                earlier = self._earlier.get(_key(workspace))
                if earlier and earlier.fits(workspace):
                    earlier.run(options, services)
                    self._latest = earlier
                else:
                    self._lay_out_and_run(workspace, options, services)
            finally:
                gpu.is_launching = False

    def _lay_out_and_run(self, workspace: Workspace, options: Options, services: Services | None) -> None:
        gpu, code = self._gpu, self._loaded(workspace)
        reach = Reach.of(workspace, services, code.program)
        with contextlib.ExitStack() as undo:
            runtime = pages(reach.runtime if Extra.RUNTIME in self._extras else ())
            shared = [Moved(start, size, undo.enter_context(gpu.sharing(start, size))) for start, size in runtime]
            dispatch = Dispatch(gpu, code, self._tracer, workspace, reach, shared=shared, extras=self._extras)
            dispatch.run(options, services)
            if workspace.is_reusable and not shared:
                if len(self._earlier) >= _MOST_KEPT:
                    del self._earlier[next(iter(self._earlier))]
                self._earlier[_key(workspace)] = self._latest = dispatch

    def _loaded(self, workspace: Workspace) -> Loaded:
        geometry, waves = workspace.geometry, waves_of(workspace)
        is_whole = not any(items % size for items, size in zip(geometry.items, geometry.block, strict=True))
        lds_bytes, has_scratch = len(workspace.first_workgroup.lds), bool(geometry.scratch_bytes)
        shape = Shape(waves, geometry.block if is_whole else None, lds_bytes, has_scratch)
        if shape not in self._code and len(self._code) >= _MOST_SHAPES:
            shape = Shape(most_waves=max(8, 1 << (waves - 1).bit_length()))
        if shape not in self._code:
            self._code[shape] = self._load(shape)
        code = self._code[shape]
        if isinstance(code, str):
            raise NeedsCpu(code)
        return code

    def _load(self, shape: Shape) -> Loaded | str:
        cache, name = Cache(f"ptx {sources_digest()}"), repr((self._tracer.identity(starts=True), shape))
        if (fields := cache.get(name)) is None:
            from roc_nvidia.ptx.program import compile_kernel

            try:
                cache.put(name, fields := compile_kernel(self._tracer, shape))
            except NeedsCpu as refusal:
                return str(refusal)
        program = Program(*fields)
        module, function = self._gpu.load(program.ptx, ENTRY, program.is_worth_optimising)
        self._gpu.unload_with(self, module)
        return Loaded(program._replace(ptx=""), function)
