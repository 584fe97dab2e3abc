"""One launch with everything that it needs, ready to run here or to be sent to another process."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

import roc_vm
from roc_isa.amdgpu.names import listed
from roc_vm.jobs.compare import Expectation
from roc_vm.jobs.matching import match_arguments
from roc_vm.jobs.types import Array, JobError
from roc_vm.jobs.values import Argument, Reference, Struct, Value
from roc_vm.launch.arguments import parameters_of
from roc_vm.launch.geometry import DEFAULT_STACK_BYTES

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import KernelArgument


@dataclass
class Job:
    """What to launch, on what, and what should come of it. Running it changes its arrays in place."""

    code: str | os.PathLike[str] | bytes
    arch: str | None = None
    kernel: str | None = None
    """It may be left out if there is only one."""
    grid: tuple[int, ...] = (1,)
    block: tuple[int, ...] | None = None
    """It may be left out if the kernel requires one size."""
    shared_bytes: int = 0
    args: list[Argument] = field(default_factory=list)
    buffers: list[Argument] = field(default_factory=list)
    """Named buffers that the kernel reaches only through a struct."""
    expected: list[Expectation] = field(default_factory=list)
    global_size: tuple[int, ...] | None = None
    """Work-items, in place of `grid`."""
    cluster: tuple[int, ...] | None = None
    stack_bytes: int = DEFAULT_STACK_BYTES


class Launch:
    """A job whose kernel is loaded, and whose arguments and expectations are known to fit it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.kernel = find_kernel(job)
        parameters = parameters_of(self.kernel.info)
        arguments = match_arguments(self.kernel.info.name, job.args, parameters)
        self.buffers: dict[str, Array] = {}
        """Each buffer by its name: the one that it was given, else the kernel's for it, else `arg` and its position."""
        self.outputs: list[str] = []
        """The buffers that were declared as results."""
        self._aliases: dict[str, str] = {}
        self._name_buffers(arguments, parameters)
        self._args = [self._resolve(argument.value) for argument in arguments]
        self._block: Sequence[int] = job.block or self.kernel.info.metadata.get(".reqd_workgroup_size", ())
        if not self._block:
            raise JobError(f"{self.kernel.info.name} doesn't fix its workgroup size: give a block, such as 256")
        for expectation in job.expected:
            expectation.aligned_with(self.buffer(expectation.name))

    def buffer(self, name: str) -> Array:
        """Return a buffer by its name, the kernel's name for it, or its position among the arguments."""
        found = self.buffers.get(name, self.buffers.get(self._aliases.get(name, "")))
        if found is None:
            raise JobError(f"no buffer is named {name!r}; the buffers are: {', '.join(self.buffers) or 'none'}")
        return found

    def run(self, **options: Any) -> Any:
        """Launch the kernel, with more keywords for `Kernel.launch`, and return what that returns."""
        job = self.job
        return self.kernel.launch(
            grid=job.grid if job.global_size is None else None,
            global_size=job.global_size,
            block=self._block,
            cluster=job.cluster,
            args=self._args,
            buffers=[argument.value for argument in job.buffers],
            shared_bytes=job.shared_bytes,
            stack_bytes=job.stack_bytes,
            **options,
        )

    def mismatches(self) -> list[str]:
        """Describe each buffer that is not as expected."""
        found = (expectation.mismatch(self.buffer(expectation.name)) for expectation in self.job.expected)
        return [text for text in found if text]

    def _name_buffers(self, arguments: list[Argument], parameters: list[KernelArgument]) -> None:
        for position, argument in enumerate(arguments):
            if not isinstance(argument.value, np.ndarray):
                continue
            parameter = parameters[position] if parameters else None
            own = [parameter.name] if parameter and parameter.name else []
            names = [*own, f"arg{position}", str(position)]
            name = argument.name or names[0]
            self._add_buffer(name, argument)
            self._aliases.update(dict.fromkeys(names, name))
        for argument in self.job.buffers:
            self._add_buffer(argument.name, argument)

    def _add_buffer(self, name: str | None, argument: Argument) -> None:
        if name is None or not isinstance(argument.value, np.ndarray):
            raise JobError("an extra buffer needs a name and an array, as in x=ones:f32:64")
        if name in self.buffers:
            raise JobError(f"two buffers are named {name!r}")
        self.buffers[name] = argument.value
        if argument.is_output:
            self.outputs.append(name)

    def _resolve(self, value: Value) -> object:
        if isinstance(value, Reference):
            value = self.buffer(value.name)
        if isinstance(value, np.ndarray) and value.ndim:
            return value.view(f"V{value.itemsize}")  # A type that was written out is meant, whatever the parameter's.
        if not isinstance(value, Struct):
            return value
        fields = [
            np.uint64(self.buffer(each.name).ctypes.data) if isinstance(each, Reference) else each
            for each in value.fields
        ]
        data = b""
        for each in fields:
            data += bytes(-len(data) % each.itemsize) + np.asarray(each).tobytes()
        return data + bytes(-len(data) % max(each.itemsize for each in fields))


def find_kernel(job: Job) -> roc_vm.Kernel:
    """Load a job's code, and return its kernel."""
    module = roc_vm.load(job.code, arch=job.arch)
    if job.kernel is not None:
        return module[job.kernel]
    names = list(module)
    if len(names) != 1:
        label = "the file" if isinstance(job.code, bytes) else os.fspath(job.code)
        raise JobError(
            f"{label} has several kernels, so name one: {listed(names)}" if names else f"{label} has no kernel"
        )
    return module[names[0]]
