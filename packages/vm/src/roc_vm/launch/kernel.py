"""A kernel, ready to launch."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TextIO, cast

import roc_isa
from roc_isa import Architecture
from roc_isa.amdgpu.abi import LaunchAbi
from roc_isa.amdgpu.objects import KernelInfo
from roc_isa.locks import shared_state
from roc_vm.device.heap import heap_regions
from roc_vm.device.image import Image
from roc_vm.device.memory import GpuRegion
from roc_vm.engines.jit.engine import JitEngine
from roc_vm.engines.jit.program import Program
from roc_vm.engines.plugin import find_engine
from roc_vm.errors import LaunchError, whole_number
from roc_vm.launch.arguments import Arguments, Signature
from roc_vm.launch.geometry import DEFAULT_STACK_BYTES, Request, Size, settle, settle_items
from roc_vm.launch.prepared import Plan, PreparedLaunch
from roc_vm.launch.repeats import LastLaunch, fingerprint
from roc_vm.launch.running import needs_services, run_to_end, services_for
from roc_vm.native.library import current_library
from roc_vm.runtime.engine import Engine, Options, Progress
from roc_vm.runtime.grid import WaveShape
from roc_vm.runtime.tracer import Tracer
from roc_vm.runtime.workspace import Workspace
from roc_vm.settings import check_setting, matrix_setting, nans_setting

if TYPE_CHECKING:
    from roc_vm.device.device import Device
    from roc_vm.tools.checks.engine import Extras
    from roc_vm.tools.debugging.debugger import Debugger
    from roc_vm.tools.debugging.engine import Watcher
    from roc_vm.tools.debugging.selection import Selection
    from roc_vm.tools.profiling.profile import Profile
    from roc_vm.tools.profiling.saving import SavedProfile

_SPARE_WORKSPACES = 4
_PREPARED_PLANS = 16
"""Enough for a reduction that halves its workgroups from the largest size to one."""


def launch_abi(target: str | Architecture) -> LaunchAbi:
    """Return a processor's launch ABI, which has its limits, such as `lds_bytes`."""
    return roc_isa.target(target).launch_abi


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
        self._needs_services = needs_services(info)
        self._engines: dict[tuple[str, str], Engine] = {}
        self._programs: dict[tuple[object, ...], Program] = {}
        """The code that is compiled with each tool's instrumentation."""
        self._spare: dict[str, Workspace] = {}
        """The workspaces of earlier launches, by the shape of their workgroups."""
        self._last: LastLaunch | None = None
        self._prepared: dict[Plan, PreparedLaunch] = {}
        self._saved_profiles: dict[tuple[str, int], SavedProfile] = {}
        """By folder and process: a forked child keeps a file of its own."""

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
        matrix: str | None = None,
        threads: int | None = None,
        timeout: float | None = None,
        global_size: Size | None = None,
        cluster: Size | None = None,
        stack_bytes: int = DEFAULT_STACK_BYTES,
        output: TextIO | None = None,
        progress: Progress | None = None,
        check: bool | None = None,
        nans: bool | None = None,
        profile: bool | str | os.PathLike[str] | None = None,
        trace: Watcher | None = None,
        shuffle: int | None = None,
        strict_buffers: bool = False,
        device: Device | None = None,
        kernarg: bytes | None = None,
        hidden: Mapping[str, int] | None = None,
    ) -> Profile | None:
        """Run the kernel to its end, on the arrays in `args` themselves.

        `grid` counts workgroups, and `block` the work-items of each; `global_size` counts work-items in its place.
        `buffers` are arrays that the kernel reaches through pointers stored in memory. `output` takes what it prints,
        and `progress` is called now and then with the workgroups finished and their total.

        With a `device`, the kernel may reach all of its memory, and reads its clock. `kernarg` has the arguments as
        they lie in memory, in place of `args`, and `hidden` has values of your own for hidden ones, by their kinds.

        `engine` is "jit", "numpy" or one that a plugin adds. `matrix` is "exact", where matrix instructions sum as the
        hardware does, or "fast", a chain of FMAs; by default it is `ROC_MATRIX`, or else "exact".
        One tool may watch: `check` (by default, if `ROC_CHECK` is 1), `profile`, which is then returned, or `trace`.
        `nans` (by default, `ROC_NANS`) turns on the checks and their search for what makes a NaN or an infinity.
        A `profile` that is a folder's name also saves there the sum of the kernel's launches so far; with no tool
        named, `ROC_PROFILE` gives such a folder.
        `shuffle` seeds another legal order of the waves and workgroups. With `strict_buffers`, a lane that fails a
        buffer descriptor's range check faults, unless its offset is the 2**31 with which compilers mask lanes.

        Raises `LaunchError` before anything runs, or `KernelFault`.
        """
        identity = None
        if engine != "jit" and device is None:
            shape = grid, block, global_size, cluster, shared_bytes, stack_bytes, kernarg, hidden
            manner = engine, matrix, threads, timeout, output, progress, shuffle, strict_buffers
            identity = fingerprint(args, buffers, (shape, manner, check, nans, profile, trace))
            if identity and self._repeat(identity):
                return None
        if profile is None and not (check or nans) and trace is None:
            profile = os.environ.get("ROC_PROFILE")
        arguments = Arguments()
        try:
            try:
                if self._lifetime.has_ended:
                    raise LaunchError("its module has been closed")
                options = Options(
                    threads=default_threads() if threads is None else whole_number(threads, "threads", 1),
                    timeout=_checked_timeout(timeout),
                    shuffle=None if shuffle is None else whole_number(shuffle, "shuffle"),
                    progress=progress,
                    strict_buffers=bool(strict_buffers),
                )
                if kernarg is None:
                    self._signature.bind(args, buffers, arguments)
                elif len(args):
                    raise LaunchError("give either args or kernarg")
                else:
                    self._signature.bind_bytes(kernarg, buffers, arguments)
                checks = _checks(check, nans, device, has_other_tool=bool(profile) or trace is not None)
                matrix = matrix_setting(matrix)
                runner = named = self._engines.get((engine, matrix)) or self._named_engine(engine, matrix)
                if checks or profile or trace is not None:
                    with shared_state:
                        runner = self._tool_engine(matrix, checks, bool(profile), trace)
                if arguments.on_gpu and not named.takes_gpu_memory:
                    raise LaunchError(f'{arguments.on_gpu} is on a GPU: move it to the CPU, or use engine="cuda"')
                request = Request(grid, block, global_size, cluster, shared_bytes, stack_bytes, arguments.local_sizes)
                key, workspace = self._workspace(request, runner.needs_mirrors)
            except LaunchError as error:
                raise LaunchError(f"kernel {self.name!r}: {error}") from None
            services = services_for(workspace, output) if self._needs_services else None
            if services:
                workspace.set_hidden(services.hidden)
                arguments.regions += services.regions
            if hidden:
                workspace.set_hidden(dict(hidden))
            if identity and not (runner.takes_gpu_memory and all(type(x) is GpuRegion for x in arguments.regions)):
                identity = None
            arguments.regions += heap_regions()
            workspace.set_arguments(arguments.fields, arguments.regions)
            workspace.set_device(device)
            if runner is named:
                result = run_to_end(runner, workspace, options, services)
            else:
                with named.yield_to_tool(workspace):
                    result = run_to_end(runner, workspace, options, services)
        finally:
            arguments.release()
        if workspace.is_reusable:
            if len(self._spare) >= _SPARE_WORKSPACES:
                self._spare.clear()
            workspace.fingerprint, workspace.services = identity, services if output is None else None
            self._spare[key] = workspace
            self._last = LastLaunch(identity, runner, options, key) if identity else None
        if result is not None and isinstance(profile, str | os.PathLike):
            self._save_profile(result, os.path.abspath(profile))
        return result

    def _repeat(self, identity: bytes) -> bool:
        """Run the last launch again, if it has this fingerprint and its engine can. Return whether that was done."""
        last = self._last
        if not last or last.fingerprint != identity or self._lifetime.has_ended:
            return False
        if not (workspace := self._spare.pop(last.key, None)):
            return False
        is_done = workspace.fingerprint == identity and last.engine.repeat(workspace, last.options)
        self._spare[last.key] = workspace
        return is_done

    def prepare(self, plan: Plan) -> PreparedLaunch | None:
        """For runtimes: return a cheaper way to launch with no tool, or None if the kernel needs all of `launch`."""
        prepared, metadata = self._prepared.get(plan), self.info.metadata
        if prepared or self._lifetime.has_ended or not metadata or ".cluster_dims" in metadata:
            return prepared
        if len(self._prepared) >= _PREPARED_PLANS:
            self._prepared.clear()
        engine = self._named_engine(plan.engine, plan.matrix)
        prepared = self._prepared[plan] = PreparedLaunch(plan, engine, self._tracer)
        return prepared

    def traces(self) -> str:
        """Return the primitive operations that the kernel's code is traced into, as text."""
        from roc_vm.engines.jit import dump

        with shared_state:
            return dump.traces(self._new_tracer(Tracer, matrix_setting()))

    def llvm_ir(self) -> str:
        """Return the LLVM IR that the JIT writes for the kernel on this CPU, before it is optimised."""
        from roc_vm.engines.jit import dump

        with shared_state:
            return dump.llvm_ir(self._new_tracer(Tracer, matrix_setting()))

    def unload(self) -> None:
        """Free the compiled code. A launch that is under way keeps what it needs."""
        self._engines, self._programs, self._spare, self._prepared = {}, {}, {}, {}
        self._last = None

    def debug(self, *args: Any, only: Selection | None = None, **options: Any) -> Debugger:
        """Return a debugger for a launch that has yet to begin. The other arguments are those of `launch`."""
        from roc_vm.tools.debugging.debugger import Debugger

        return Debugger(self.info, lambda watcher: self.launch(*args, trace=watcher, **options), only)

    def _save_profile(self, profile: Profile, folder: str) -> None:
        from roc_vm.tools.profiling.saving import SavedProfile

        with shared_state:
            self._saved_profiles.setdefault((folder, os.getpid()), SavedProfile(folder)).add(profile)

    def _workspace(self, request: Request, mirrored: bool) -> tuple[str, Workspace]:
        """Return a key for the shape of the launch's workgroups, and a workspace: if it can, an earlier launch's."""
        image, abi = self._tracer.image, self._tracer.abi
        shape = request.block, request.cluster, request.shared_bytes, request.stack_bytes, request.local_sizes
        key = repr((mirrored, *shape))  # Unlike the request, this can't change, and tells 1 from 1.0.
        if workspace := self._spare.pop(key, None):
            geometry = workspace.geometry
            items = settle_items(request, geometry.block, self.info, abi)
            if items == geometry.items or geometry.cluster == (1, 1, 1):
                workspace.reset()
                if items != geometry.items:
                    workspace.set_grid(items)
                return key, workspace
        return key, Workspace(image, self.info, abi, settle(request, self.info, abi), mirrored)

    def _named_engine(self, name: str, matrix: str) -> Engine:
        with shared_state:
            engine = self._engines.get((name, matrix)) or find_engine(name)(self._new_tracer(Tracer, matrix))
            self._engines[name, matrix] = engine
        return engine

    def _tool_engine(self, matrix: str, checks: Extras | None, profile: bool, trace: Watcher | None) -> Engine:
        """Return the engine that a tool brings, which takes the place of the one that is named."""
        if bool(checks) + profile + (trace is not None) > 1:
            raise LaunchError("use only one of check, profile and trace in a launch")
        if trace is not None:
            from roc_vm.tools.debugging.engine import WatchingEngine

            return WatchingEngine(cast(JitEngine, self._named_engine("jit", matrix)), trace)
        if profile:
            from roc_vm.tools.profiling.engine import ProfilingEngine, ProfilingTracer

            return ProfilingEngine(self._program(ProfilingTracer, matrix, shape=None))
        from roc_vm.tools.checks.engine import CheckingEngine

        def program_for(kind: type[Tracer], *settings: object, shape: WaveShape) -> Program:
            return self._program(kind, matrix, *settings, shape=shape)

        assert checks
        return CheckingEngine(program_for, checks, self.info)

    def _program(self, *settings: Any, shape: WaveShape | None) -> Program:
        """Return the code that `_new_tracer(*settings)` leads to, for waves of one shape or of any."""
        with shared_state:
            if (key := (*settings, shape)) not in self._programs:
                tracer = self._new_tracer(*settings)
                tracer.wave_shape = shape
                self._programs[key] = Program(tracer, current_library())
            return self._programs[key]

    def _new_tracer(self, kind: type[Tracer], matrix: str, *tool_settings: object) -> Tracer:
        tracer = kind(self._tracer.image, self.info, self._tracer.abi, *tool_settings)
        tracer.fast_matrix = matrix == "fast"
        return tracer


def _checks(check: bool | None, nans: bool | None, device: Device | None, has_other_tool: bool) -> Extras | None:
    """Return the extras of a launch that is to be checked, and None for any other."""
    if nans and check is False:
        raise LaunchError("nans=True is one of the checks, and check=False turns those off")
    if check is None and not nans and (check := check_setting()) and has_other_tool:
        raise LaunchError("ROC_CHECK is set, and a launch with profile or trace can't be checked: pass check=False")
    if not (check or nans):
        return None
    from roc_vm.tools.checks.engine import Extras

    return Extras(bool(device and device.memory.has_watched), nans_setting() if nans is None else bool(nans))


def _checked_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise LaunchError(f"timeout must be a positive number of seconds, not {timeout!r}")
    return timeout
