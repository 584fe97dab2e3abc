"""Loading a file of kernels."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, Self, TypeVar

from roc_isa import Architecture
from roc_isa.amdgpu.names import matching, no_such_name
from roc_isa.amdgpu.objects import CodeObject, read_code_objects
from roc_isa.amdgpu.source import compile_source, is_source
from roc_isa.lazy import cached_property
from roc_vm.device.image import Image
from roc_vm.device.memory import Array
from roc_vm.launch.kernel import Kernel, Lifetime

T = TypeVar("T")


class _Names(Mapping[str, T], Generic[T]):
    """Things by name, each made when it is first asked for. A C++ name is also found as the source spells it."""

    def __init__(
        self, owners: dict[str, CodeObject], make: Callable[[CodeObject, str], T], label: str, noun: str
    ) -> None:
        self._owners, self._make, self._label, self._noun = owners, make, label, noun
        self._made: dict[str, T] = {}

    def __getitem__(self, wanted: str) -> T:
        if wanted not in self._made:
            names = [wanted] if wanted in self._owners else matching(self._owners, str(wanted))
            if len(names) != 1:
                raise no_such_name(str(wanted), self._owners, self._label, self._noun)
            if names[0] not in self._made:
                self._made.setdefault(names[0], self._make(self._owners[names[0]], names[0]))
            self._made[wanted] = self._made[names[0]]
        return self._made[wanted]

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)


class Module(_Names[Kernel]):
    """The kernels of a file for one target, by name. Each module has its own copy of the device variables.

    It is unloaded by `close`, at the end of a `with` block, or when neither it nor any of its kernels is in use.
    """

    def __init__(self, code_objects: list[CodeObject]) -> None:
        self.code_objects = code_objects
        self.code_object = code_objects[0]
        self.arch = self.code_object.arch
        images: dict[CodeObject, Image] = {}
        lifetime = self._lifetime = Lifetime()

        def image(code_object: CodeObject) -> Image:
            return images.get(code_object) or images.setdefault(code_object, Image(code_object))

        self._image = image
        owners: dict[str, CodeObject] = {}
        for each in code_objects:
            owners |= {name: each for name in each.kernels if name not in owners}
        super().__init__(
            owners,
            lambda each, name: Kernel(image(each), each.kernels[name], lifetime),
            self.code_object.label,
            "kernel",
        )
        _launch_each(self._kernels_of_kind("init"))
        self._finish = weakref.finalize(lifetime, _launch_each, self._kernels_of_kind("fini"))

    def _kernels_of_kind(self, kind: str) -> list[Kernel]:
        """These have a lifetime of their own, since `fini` kernels run when the module's has ended."""
        infos = [info for each in self.code_objects for info in each.kernels.values() if info.kind == kind]
        return [Kernel(self._image(info.code_object), info, Lifetime()) for info in infos]

    def close(self) -> None:
        """Run the device's destructors, and free the compiled code. Its kernels can't be launched afterwards."""
        self._lifetime.has_ended = True
        for kernel in self._made.values():
            kernel.unload()
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def globals(self) -> Mapping[str, Array]:
        """The device variables by name, each as a writable array of its bytes. Use `.view(dtype)` on it."""

        def variable(code_object: CodeObject, name: str) -> Array:
            symbol = code_object.symbols[name]
            return image(code_object).memory[symbol.address :][: symbol.size]

        image = self._image
        owners = {
            name: each
            for each in reversed(self.code_objects)
            for name, symbol in each.symbols.items()
            if symbol.kind == "object" and not name.endswith(".kd")
        }
        return _Names(owners, variable, self.code_object.label, "variable")

    def __repr__(self) -> str:
        return f"<module {self.code_object.label!r} for {self.code_object.target}, {len(self)} kernels>"


def _launch_each(kernels: list[Kernel]) -> None:
    for kernel in kernels:
        kernel.launch(grid=1, block=1)


def load(source: str | os.PathLike[str] | bytes, arch: str | Architecture | None = None) -> Module:
    """Load a code object, a bundle or a host library, from a path or from bytes; or compile a source file.

    `arch` picks the target where there are several, and says what to compile for.
    """
    if isinstance(source, str | os.PathLike) and is_source(source):
        source = compile_source(source, arch)
    return Module(list(read_code_objects(source, arch)))
