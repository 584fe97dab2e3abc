"""Random number generators for "cuda". As on a GPU, the state of each is a seed and an offset."""

from __future__ import annotations

import struct
import weakref
from typing import Any

import torch

from roc_torch import accelerator

_HostGenerator = torch._C.Generator

_STATE = struct.Struct("<QQ")
"""The seed and the offset. Libraries read these to seed their own kernels, and advance the offset."""
_OFFSET_STEP = 4

_by_address: weakref.WeakValueDictionary[int, CudaGenerator] = weakref.WeakValueDictionary()
"""The dispatcher gives a kernel a new Python object for a generator, which only its C++ address identifies."""


class CudaGenerator(_HostGenerator):
    """What `torch.Generator("cuda")` returns."""

    _device: torch.device
    _offset = 0

    def __new__(cls, device: torch.device) -> CudaGenerator:
        generator = super().__new__(cls)
        generator._device = device
        _by_address[generator._cdata] = generator  # type: ignore[attr-defined]
        return generator

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device

    def manual_seed(self, seed: int) -> CudaGenerator:
        super().manual_seed(seed)
        self._offset = 0
        return self

    def seed(self) -> int:
        self._offset = 0
        return super().seed()

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> CudaGenerator:
        if offset % _OFFSET_STEP:
            raise RuntimeError(f"offset must be a multiple of {_OFFSET_STEP}")
        self._offset = int(offset)
        return self

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(_STATE.pack(self.initial_seed(), self._offset)), dtype=torch.uint8).clone()

    def set_state(self, state: torch.Tensor) -> CudaGenerator:
        if state.dtype != torch.uint8 or state.numel() != _STATE.size:
            raise RuntimeError(f"RNG state is wrong size: a GPU's is {_STATE.size} bytes")
        seed, offset = _STATE.unpack(bytes(state.tolist()))
        return self.manual_seed(seed).set_offset(offset)

    def draw(self) -> Any:
        """Advance the offset, and return a CPU generator that depends only on the state before that."""
        offset, self._offset = self._offset, self._offset + _OFFSET_STEP
        # The CPU's generator takes 32 bits. These are far apart for two seeds, and differ for each offset of one.
        scattered = self.initial_seed() * 0x9E3779B97F4A7C15 + 0x632BE59BD9B4E019 >> 32
        return _HostGenerator().manual_seed(scattered + offset // _OFFSET_STEP & 0xFFFFFFFF)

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
    """Return a CPU generator for one operator on a device, given the one that the program passed, or None."""
    if generator is None:
        generator = torch.cuda.default_generators[index]
    if generator._cdata not in _by_address:
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    return _by_address[generator._cdata].draw()


def install() -> None:
    """Make the default generators, and replace `torch.Generator`."""
    devices = [torch.device("cuda", index) for index in range(len(accelerator.devices))]
    defaults = tuple(CudaGenerator(device).manual_seed(torch.initial_seed()) for device in devices)
    vars(torch.cuda)["default_generators"] = defaults
    vars(torch)["Generator"] = Generator
