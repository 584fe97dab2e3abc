"""What PyTorch has allocated on each device, for `torch.cuda.memory_stats` and its relatives."""

from __future__ import annotations

import functools
from dataclasses import asdict, dataclass
from typing import Any

import torch

import roc_vm
from roc_torch import accelerator

_GRAIN = 512
"""PyTorch's allocator rounds sizes up to a multiple of this, and reports them so."""


@dataclass(slots=True)
class Counter:
    """One statistic, with the fields that PyTorch gives it."""

    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0

    def increase(self, amount: int) -> None:
        self.current += amount
        self.allocated += amount
        if self.current > self.peak:
            self.peak = self.current

    def decrease(self, amount: int) -> None:
        self.current -= amount
        self.freed += amount


class Usage:
    """Allocates on one device, and counts. Nothing is cached, so what is reserved is what is allocated."""

    def __init__(self, device: roc_vm.Device) -> None:
        self.device = device
        self.blocks, self.bytes = Counter(), Counter()
        self.failures = 0

    def allocate(self, size: int) -> roc_vm.Block:
        with self.device.memory.lock:
            try:
                block = self.device.allocate(size)
            except roc_vm.OutOfMemory as error:
                self.failures += 1
                raise torch.OutOfMemoryError(f"HIP out of memory: roc {error}") from None
            self.blocks.increase(1)
            self.bytes.increase(size + -size % _GRAIN)
        return block

    def free(self, block: roc_vm.Block) -> None:
        with self.device.memory.lock:
            self.device.free(block)
            self.blocks.decrease(1)
            self.bytes.decrease(block.size + -block.size % _GRAIN)

    def reset_peaks(self) -> None:
        for counter in (self.blocks, self.bytes):
            counter.peak = counter.current

    def reset_totals(self) -> None:
        self.failures = 0
        for counter in (self.blocks, self.bytes):
            counter.allocated = counter.freed = 0

    def free_and_total(self) -> tuple[int, int]:
        return self.device.capacity - self.device.allocated, self.device.capacity

    def report(self) -> dict[str, Any]:
        """Return the statistics as PyTorch's allocator does. Every block counts as one of its large pool."""
        none = asdict(Counter())
        counters = dict.fromkeys(("allocation", "segment", "active"), self.blocks)
        counters |= dict.fromkeys(("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes"), self.bytes)
        counters |= dict.fromkeys(("inactive_split", "inactive_split_bytes"), Counter())
        pools = {
            name: {"all": asdict(each), "large_pool": asdict(each), "small_pool": none}
            for name, each in counters.items()
        }
        others = {"oversize_allocations": none, "oversize_segments": none, "max_split_size": -1}
        return pools | others | {"num_ooms": self.failures, "num_alloc_retries": 0}


@functools.cache
def usage(index: int) -> Usage:
    """Return the record of one device."""
    return Usage(accelerator.devices[accelerator.checked_index(index)])
