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
from roc_isa.locks import shared_state
from roc_isa.registry import registry
from roc_vm.device.heap import heap_regions
from roc_vm.device.image import Image
from roc_vm.device.memory import RUNTIME_MEMORY
from roc_vm.engines.jit.program import Program
from roc_vm.errors import KernelFault, LaunchError
from roc_vm.launch.arguments import Arguments, Signature
from roc_vm.launch.geometry import DEFAULT_STACK_BYTES, Request, Size, count, settle
from roc_vm.launch.settings import check_setting
from roc_vm.native.library import current_library
from roc_vm.runtime.dispatch import MAX_RESIDENT_WORKGROUPS, Dispatch, Options, Progress
from roc_vm.runtime.engines import Engine, JitEngine
from roc_vm.runtime.tracer import Tracer
from roc_vm.runtime.workspace import Workspace

if TYPE_CHECKING:
    from roc_vm.device.hostcall import Services
    from roc_vm.tools.debugging.debugger import Debugger
    from roc_vm.tools.debugging.engine import Watcher
    from roc_vm.tools.profiling.profile import Profile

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


class Lifetime:
    """What a module and its kernels share, and nothing else refers to. The module is unloaded when this is freed."""

    has_ended = False


class Kernel:
    """One kernel of a module. It may be launched from several threads at once."""

    def __init__(self, image: Image, info: KernelInfo, lifetime: Lifetime) -> None:
        self._lifetime = lifetime
        self.name, self.info, self.arch = info.name, info, image.code_object.arch
        self._tracer = Tracer(image, info, launch_abi(self.arch))
        self._signature = Signature(info)
        self._needs_services = any(arg.value_kind in _SERVED_KINDS for arg in info.args)
        self._engines: dict[str, Engine] = {}
        self._programs: dict[type[Tracer], Program] = {}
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
        check: bool | None = None,
        profile: bool = False,
        trace: Watcher | None = None,
        shuffle: int | None = None,
        strict_buffers: bool = False,
    ) -> Profile | None:
        """Run the kernel to its end, on the arrays in `args` themselves.

        `grid` counts workgroups, and `block` the work-items of each; `global_size` counts work-items in its place.
        `buffers` are arrays that the kernel reaches through pointers stored in memory. `output` takes what it prints,
        and `progress` is called now and then with the workgroups finished and their total.

        One tool may watch: `check` (by default, if `ROC_CHECK` is 1), `profile`, which is then returned, or `trace`.
        `shuffle` seeds another legal order of the waves and workgroups. With `strict_buffers`, a lane that fails a
        buffer descriptor's range check faults, unless its offset is the 2**31 with which compilers mask lanes.

        Raises `LaunchError` before anything runs, or `KernelFault`.
        """
        arguments = Arguments()
        try:
            try:
                if self._lifetime.has_ended:
                    raise LaunchError("its module has been closed")
                options = _options(threads, timeout, shuffle, progress)
                self._signature.bind(args, buffers, arguments)
                runner = self._engine(engine, check, profile, trace)
                request = Request(grid, block, global_size, cluster, shared_bytes, stack_bytes, arguments.local_sizes)
                key, workspace = self._workspace(request, runner.needs_mirrors)
            except LaunchError as error:
                raise LaunchError(f"kernel {self.name!r}: {error}") from None
            services = self._start_services(workspace, arguments, output) if self._needs_services else None
            arguments.regions += heap_regions()
            workspace.set_arguments(arguments)
            workspace.state.strict_buffers = bool(strict_buffers)
            profiled = _run(runner, workspace, options, services)
        finally:
            arguments.release()
        if workspace.is_reusable:
            self._spare[:] = [(key, workspace)]
        return profiled

    def unload(self) -> None:
        """Free the compiled code. A launch that is under way keeps what it needs."""
        self._engines, self._programs, self._spare = {}, {}, []

    def debug(self, *args: Any, **options: Any) -> Debugger:
        """Return a debugger for a launch that has yet to begin. It takes what `launch` does, and a `only=Selection`."""
        from roc_vm.tools.debugging.debugger import Debugger

        return Debugger(self, args, options)

    def _workspace(self, request: Request, mirrored: bool) -> tuple[str, Workspace]:
        key = repr((mirrored, *request))  # Unlike the request, this can't change, and tells 1 from 1.0.
        with contextlib.suppress(IndexError):
            last_key, workspace = self._spare.pop()
            if last_key == key:
                workspace.reset()
                return key, workspace
        image, abi = self._tracer.image, self._tracer.abi
        return key, Workspace(image, self.info, abi, settle(request, self.info, abi), mirrored)

    def _engine(self, name: str, check: bool | None, profile: bool, trace: Watcher | None) -> Engine:
        if name not in ENGINES:
            raise LaunchError(f"there is no engine {name!r}: use {' or '.join(ENGINES)}")
        if check is None and (check := check_setting()) and (profile or trace is not None):
            raise LaunchError("ROC_CHECK is set, and a launch with profile or trace can't be checked: pass check=False")
        if check or profile or trace is not None:
            with shared_state:
                return self._tool_engine(bool(check), bool(profile), trace)
        if (engine := self._engines.get(name)) is None:
            with shared_state:
                engine = JitEngine(self._program(Tracer)) if name == "jit" else self._numpy_engine()
            self._engines[name] = engine
        return engine

    def _tool_engine(self, check: bool, profile: bool, trace: Watcher | None) -> Engine:
        if check + profile + (trace is not None) > 1:
            raise LaunchError("use only one of check, profile and trace in a launch")
        if trace is not None:
            from roc_vm.tools.debugging.engine import WatchingEngine

            return WatchingEngine(self._program(Tracer), trace)
        if profile:
            from roc_vm.tools.profiling.engine import ProfilingEngine, ProfilingTracer

            return ProfilingEngine(self._program(ProfilingTracer))
        from roc_vm.tools.checks.engine import CheckingEngine, CheckingTracer

        return CheckingEngine(self._program(CheckingTracer))

    def _numpy_engine(self) -> Engine:
        from roc_vm.engines.numpy.engine import NumpyEngine

        return NumpyEngine(self._tracer, current_library())

    def _program(self, kind: type[Tracer]) -> Program:
        if kind not in self._programs:
            tracer = kind(self._tracer.image, self.info, self._tracer.abi)
            self._programs.setdefault(kind, Program(tracer, current_library()))
        return self._programs[kind]

    def _start_services(self, workspace: Workspace, arguments: Arguments, output: TextIO | None) -> Services:
        from roc_vm.device.hostcall import Services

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
            arguments.add_buffer(buffer, RUNTIME_MEMORY)
        return services


def _options(threads: int | None, timeout: float | None, shuffle: int | None, progress: Progress | None) -> Options:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise LaunchError(f"timeout must be a positive number of seconds, not {timeout!r}")
    threads = default_threads() if threads is None else count(threads, "threads", 1)
    return Options(threads, timeout, None if shuffle is None else count(shuffle, "shuffle"), progress)


def _run(engine: Engine, workspace: Workspace, options: Options, services: Services | None) -> Profile | None:
    engine.prepare(workspace)
    try:
        if workspace.total:
            _run_served(Dispatch(engine, workspace, options, services), services)
    except KernelFault as fault:
        engine.conclude(fault)
        raise
    return engine.conclude(None)


def _run_served(dispatch: Dispatch, services: Services | None) -> None:
    """Run a launch, print what is left of its output, and put a failed assertion's text in its fault."""
    if services is None:
        dispatch.run()
        return
    try:
        dispatch.run()
    except KernelFault as fault:
        timed_out = isinstance(fault, TimeoutError)
        message = services.finish(trapped=fault.address is None and not timed_out, timed_out=timed_out)
        if message:
            fault.args = (f"{fault}: {message}",)
        raise
    if message := services.finish(trapped=False):
        raise KernelFault(message)
