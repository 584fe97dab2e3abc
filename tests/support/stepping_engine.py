"""A plugin whose engine takes whole launches to a device with a memory of its own, which a `ComputeUnit` plays.

It knows only the registers that the kernels of `waves.kernel` start with on gfx942.
"""

import numpy as np

import roc_isa
import roc_vm
from roc_isa.semantics import GroupSlot
from roc_vm.extending import Engine, host_bytes, merged


class SteppingEngine(Engine):
    def __init__(self, tracer):
        if tracer.abi.arch.name != "gfx942":
            raise roc_vm.LaunchError("the stepping engine runs only gfx942")
        self.tracer = tracer

    def run(self, workspace, options, services):
        unit = roc_vm.ComputeUnit("gfx942")
        for start, size in merged(workspace.regions, writing=False):
            unit.memory.write(start, host_bytes(start, size))
        for workgroup in range(workspace.total):
            wave = unit.dispatch_wave(self.tracer.image.base + self.tracer.info.start)
            wave.sgpr[:2].view(np.uint64)[0] = workspace.addresses[GroupSlot.KERNARG]
            wave.sgpr[2], wave.vgpr[0] = workgroup, np.arange(wave.size)
            wave.exec = (1 << workspace.geometry.block[0]) - 1
        while unit.execute_quantum():
            pass
        for start, size in merged(workspace.regions, writing=True):
            host_bytes(start, size)[:] = np.frombuffer(unit.memory.read(start, size), np.uint8)


@roc_isa.hookimpl
def roc_engines():
    return {"stepping": SteppingEngine}
