"""Random number generators for "cuda". Each is a CPU generator that says it is on a GPU, with a state of its own."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from roc_torch import accelerator

_HostGenerator = torch._C.Generator

_by_address: weakref.WeakValueDictionary[int, CudaGenerator] = weakref.WeakValueDictionary()
"""The dispatcher gives a kernel a new Python object for a generator, which only its C++ address identifies."""


class CudaGenerator(_HostGenerator):
    """What `torch.Generator("cuda")` returns."""

    _device: torch.device

    def __new__(cls, device: torch.device) -> CudaGenerator:
        generator = super().__new__(cls)
        generator._device = device
        _by_address[generator._cdata] = generator  # type: ignore[attr-defined]
        return generator

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device

    def clone_state(self) -> Any:
        return CudaGenerator(self._device).set_state(self.get_state())

    def __reduce__(self) -> Any:
        return CudaGenerator, (self._device,), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)


class _AnyGenerator(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostGenerator)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, _HostGenerator)


class Generator(_HostGenerator, metaclass=_AnyGenerator):
    """Takes the place of `torch.Generator`, to make generators for "cuda" too."""

    def __new__(cls, device: Any = "cpu") -> Any:
        device = torch.device(device)
        if device.type == "cuda":
            return CudaGenerator(device)
        return _HostGenerator(device) if cls is Generator else _HostGenerator.__new__(cls, device)  # type: ignore[call-arg]


def chosen(generator: Any, index: int) -> Any:
    """Return the generator for an operator on a device, given the one that the program passed, or None."""
    if generator is None:
        return torch.cuda.default_generators[index]
    if generator._cdata not in _by_address:
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    return generator


def install() -> None:
    """Make the default generators, and replace `torch.Generator`."""
    devices = [torch.device("cuda", index) for index in range(len(accelerator.devices))]
    defaults = tuple(CudaGenerator(device).manual_seed(torch.initial_seed()) for device in devices)
    vars(torch.cuda)["default_generators"] = defaults
    vars(torch)["Generator"] = Generator
