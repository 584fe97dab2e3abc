"""Runs an operator on "cuda" tensors by giving their memory to its CPU kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from roc_isa.errors import Unsupported
from roc_torch import accelerator, generators, storages

NARROW = (torch.float16, torch.bfloat16)

# The CPU's f16 and bf16 kernels for these are many times slower than its f32 ones. A GPU sums in f32 too.
_IN_F32 = {
    *("mm", "bmm", "mv", "dot", "vdot", "addmm", "addmv", "addbmm", "baddbmm", "_addmm_activation"),
    *("convolution", "convolution_backward"),
    # The CPU's kernels for these round their partial sums to the narrow type.
    *("nll_loss_forward", "nll_loss2d_forward", "embedding_dense_backward", "_log_softmax"),
}
# The arguments that may be CPU tensors of any shape. Elsewhere only a scalar may be, and only if it is read.
_HOST_ARGUMENTS = {
    "index": {"indices"},
    "_index_put_impl": {"indices"},
    "_ctc_loss": {"input_lengths", "target_lengths"},
    "_ctc_loss_backward": {"input_lengths", "target_lengths"},
}


def _map(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)([_map(function, each) for each in value])
    return value


class HostCall:
    """The kernel of one operator. It is called below autograd."""

    def __init__(self, op: OpOverload) -> None:
        self.op = op
        schema = op._schema
        family = schema.name.removeprefix("aten::").removesuffix("_")
        arguments = schema.arguments
        self.names = [each.name for each in arguments]
        self.written = {each.name for each in arguments if each.alias_info and each.alias_info.is_write}
        self.tensors = {each.name for each in arguments if isinstance(each.type, torch.TensorType)}
        self.host_arguments = _HOST_ARGUMENTS.get(family, set())
        self.runs_in_f32 = family in _IN_F32
        self.is_random = "generator" in self.names
        # The dispatcher makes a tensor of a Python number, and hands it to Python as a number again.
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(schema.name.removeprefix("aten::"))

    def __call__(self, *args: Any, **options: Any) -> Any:
        given = dict(zip(self.names, args, strict=False), **options)
        index = self._device_index(given)
        pairs: list[tuple[Tensor, Tensor]] = []
        """Each tensor that is written, and what the CPU kernel gets in its place."""
        arguments = {name: self._argument(name, value, given, pairs) for name, value in given.items()}
        if self.is_random:
            arguments["generator"] = generators.chosen(given.get("generator"), index)
        result = self._run(arguments, pairs)
        originals = {}
        for tensor, alias in pairs:
            originals[id(alias)] = tensor
            if alias.data_ptr() != tensor.data_ptr() or alias.shape != tensor.shape:
                _adopt(tensor, alias)
        return _map(lambda each: originals[id(each)] if id(each) in originals else self._result(each, index), result)

    def _device_index(self, given: dict[str, Any]) -> int:
        devices: dict[torch.device, str] = {}
        for name, value in given.items():
            for each in value if type(value) is list else (value,):
                if isinstance(each, Tensor) and not (each.is_cpu and self._may_be_on_host(name, each)):
                    devices.setdefault(each.device, name)
        if len(devices) > 1:
            (first, _), (second, name), *_ = devices.items()
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found at least two devices, {first} and {second}! "
                f"(when checking argument {name} of {self.op})"
            )
        device = next(iter(devices), None) or given.get("device")
        if device is not None and device.type != "cuda":
            raise RuntimeError(f"Expected all tensors to be on the same device, but {self.op} got cuda and {device}")
        return accelerator.checked_index(device and device.index)

    def _may_be_on_host(self, name: str, tensor: Tensor) -> bool:
        return name in self.host_arguments or (not tensor.dim() and name not in self.written)

    def _argument(self, name: str, value: Any, given: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> Any:
        if isinstance(value, Tensor):
            if not value.is_cuda:
                return value
            if name not in self.written:
                return storages.on_host(value)
            # A kernel may resize an empty output, which it can only do to memory of its own.
            alias = storages.on_host(value, True) if value.numel() else storages.empty(value.shape, dtype=value.dtype)
            pairs.append((value, alias))
            return alias
        if type(value) is list:
            return [self._argument(name, each, given, pairs) for each in value]
        if name in self.tensors and value is not None and not self.takes_numbers:
            other = next(each for each in given.values() if isinstance(each, Tensor))
            return torch.scalar_tensor(value, dtype=torch.result_type(other, value))
        return torch.device("cpu") if name == "device" else value

    def _run(self, arguments: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> Any:
        if self.runs_in_f32 and (narrow := _narrow_type(arguments)):
            return self._run_in_f32(arguments, narrow)
        try:
            return self.op._op(**arguments)
        except RuntimeError as error:
            if "not implemented for" in str(error) and (narrow := _narrow_type(arguments)):
                return self._run_in_f32(arguments, narrow)
            if "not resizable" not in str(error):
                raise
        for _, alias in pairs:  # An output that isn't empty is too small.
            alias.data = alias.clone()
        return self.op._op(**arguments)

    def _run_in_f32(self, arguments: dict[str, Any], narrow: torch.dtype) -> Any:
        originals: dict[int, Tensor] = {}

        def widen(tensor: Tensor) -> Tensor:
            wide = tensor.float() if tensor.dtype == narrow else tensor
            originals[id(wide)] = tensor
            return wide

        wide = {name: _map(widen, value) for name, value in arguments.items()}
        result = self.op._op(**wide)
        for name in self.written:
            _map(lambda each: originals[id(each)].resize_(each.shape).copy_(each), wide.get(name))
        if self.written:
            return _map(lambda each: originals.get(id(each), each), result)
        return _map(lambda each: each.to(narrow) if each.dtype == torch.float32 else each, result)

    def _result(self, tensor: Tensor, index: int) -> Tensor:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise Unsupported(f'roc has only dense "cuda" tensors, and {self.op} makes another kind')
        return storages.on_device(tensor, index)


def _narrow_type(arguments: dict[str, Any]) -> torch.dtype | None:
    """Return f16 or bf16, if all the floating-point tensors have that type."""
    types = {each.dtype for each in arguments.values() if isinstance(each, Tensor) and each.is_floating_point()}
    return types.pop() if len(types) == 1 and types <= {*NARROW} else None


def _adopt(tensor: Tensor, alias: Tensor) -> None:
    """Give an output the shape and the values that the CPU kernel gave its stand-in."""
    storages.reshape(tensor, tensor.untyped_storage(), int(tensor.storage_offset()), alias.shape, alias.stride())
    storages.on_host(tensor, True).copy_(alias)


host_call = functools.cache(HostCall)
"""Return an operator's kernel."""
