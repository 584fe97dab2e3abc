"""A kernel, ready to launch."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TextIO

from roc_isa import Architecture, Unsupported, get_architecture
from roc_isa.amdgpu.abi import LaunchAbi
from roc_isa.amdgpu.objects import KernelInfo
from roc_isa.registry import registry
from roc_vm.arguments import Arguments, Signature
from roc_vm.dispatch import MAX_RESIDENT_WORKGROUPS, Dispatch, Progress
from roc_vm.engines import Engine, JitEngine
from roc_vm.errors import KernelFault, LaunchError
from roc_vm.geometry import DEFAULT_STACK_BYTES, Request, Size, count, settle
from roc_vm.image import Image
from roc_vm.jit.library import current_library
from roc_vm.tracer import Tracer
from roc_vm.workspace import Workspace

if TYPE_CHECKING:
    from roc_vm.hostcall import Services

ENGINES = ("jit", "numpy")
_SERVED_KINDS = {"hidden_hostcall_buffer", "hidden_printf_buffer", "hidden_heap_v1", "hidden_multigrid_sync_arg"}


def launch_abi(target: str | Architecture) -> LaunchAbi:
    """Return a processor's launch ABI, which has its limits, such as `lds_bytes`."""
    arch = get_architecture(target)
    answers: list[LaunchAbi] = registry().collect("roc_launch_abi", arch)
    if not answers:
        raise Unsupported(f"no installed plugin says how kernels are launched on {arch.name}")
    return answers[-1]


def default_threads() -> int:
    """Return how many CPUs this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Kernel:
    """One kernel of a module. It may be launched from several threads at once."""

    def __init__(self, image: Image, info: KernelInfo) -> None:
        self.name, self.info, self.arch = info.name, info, image.code_object.arch
        self._tracer = Tracer(image, info, launch_abi(self.arch))
        self._signature = Signature(info)
        self._needs_services = any(arg.value_kind in _SERVED_KINDS for arg in info.args)
        self._engines: dict[str, Engine] = {}
        self._spare: list[tuple[str, Workspace]] = []

    def __repr__(self) -> str:
        return repr(self.info)

    def launch(
        self,
        grid: Size | None = None,
        block: Size = 1,
        args: Sequence[Any] = (),
        *,
        shared_bytes: int = 0,
        buffers: Sequence[Any] = (),
        engine: str = "jit",
        threads: int | None = None,
        timeout: float | None = None,
        global_size: Size | None = None,
        cluster: Size | None = None,
        stack_bytes: int = DEFAULT_STACK_BYTES,
        output: TextIO | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Run the kernel to its end, on the arrays in `args` themselves.

        `grid` counts workgroups, and `block` the work-items of each; `global_size` counts work-items in place of `grid`.
        `buffers` are arrays that the kernel reaches through pointers stored in memory. `output` takes what it prints,
        and `progress` is called now and then with the workgroups finished and their total.

        Raises `LaunchError` before anything runs, or `KernelFault`.
        """
        try:
            threads = default_threads() if threads is None else count(threads, "threads", 1)
            if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
                raise LaunchError(f"timeout must be a positive number of seconds, not {timeout!r}")
            arguments = self._signature.bind(args, buffers)
            request = Request(grid, block, global_size, cluster, shared_bytes, stack_bytes, arguments.local_sizes)
            key, workspace = self._workspace(request)
            runner = self._engines.get(engine) or self._new_engine(engine)
        except LaunchError as error:
            raise LaunchError(f"kernel {self.name!r}: {error}") from None
        if workspace.total:
            services = self._start_services(workspace, arguments, output) if self._needs_services else None
            workspace.set_arguments(arguments)
            runner.prepare(workspace)
            dispatch = Dispatch(runner, workspace, threads, timeout, services, progress)
            if services:
                _run_with(services, dispatch)
            else:
                dispatch.run()
        if workspace.is_reusable:
            self._spare[:] = [(key, workspace)]

    def _workspace(self, request: Request) -> tuple[str, Workspace]:
        key = repr(request[:])  # Unlike the request, this can't change, and tells 1 from 1.0.
        with contextlib.suppress(IndexError):
            last_key, workspace = self._spare.pop()
            if last_key == key:
                workspace.reset()
                return key, workspace
        tracer = self._tracer
        return key, Workspace(tracer.image, self.info, tracer.abi, settle(request, self.info, tracer.abi))

    def _new_engine(self, name: str) -> Engine:
        if name not in ENGINES:
            raise LaunchError(f"there is no engine {name!r}: use {' or '.join(ENGINES)}")
        if name == "jit":
            return self._engines.setdefault(name, JitEngine(self._tracer, current_library()))
        from roc_vm.numpy_engine.engine import NumpyEngine

        return self._engines.setdefault(name, NumpyEngine(self._tracer, current_library()))

    def _start_services(self, workspace: Workspace, arguments: Arguments, output: TextIO | None) -> Services:
        from roc_vm.hostcall import Services

        services = Services(
            kinds=[arg.value_kind for arg in self.info.args],
            waves=min(workspace.total, MAX_RESIDENT_WORKGROUPS) * len(workspace.first_workgroup.waves),
            workgroups=workspace.total,
            items=math.prod(workspace.geometry.items),
            formats=self.info.code_object.metadata.get("amdhsa.printf", ()),
            output=output,
        )
        workspace.set_hidden(services.hidden)
        for buffer in services.buffers:
            arguments.add_buffer(buffer, "the runtime's memory")
        return services


def _run_with(services: Services, dispatch: Dispatch) -> None:
    """Run a launch, print what is left of its output, and put a failed assertion's text in its fault."""
    try:
        dispatch.run()
    except KernelFault as fault:
        message = services.finish(trapped=fault.address is None and not isinstance(fault, TimeoutError))
        if message:
            fault.args = (f"{fault}: {message}",)
        raise
    if message := services.finish(trapped=False):
        raise KernelFault(message)
