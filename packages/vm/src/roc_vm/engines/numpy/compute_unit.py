"""Instruction-level control: waves that are stepped by hand, over a sparse memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from roc_isa import Architecture, Decoder, InvalidInstruction, get_architecture, target
from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.registers import AGPR_BASE, EXEC, M0, VCC
from roc_isa.semantics import U32, File, GroupSlot, Machine, Semantics, Slot, Stop, per_lane, semantics_for
from roc_isa.semantics.ir import FILE_SIZES
from roc_vm.device.memory import Array, SparseMemory
from roc_vm.engines.numpy.frame import Frame
from roc_vm.engines.numpy.plan import Plan
from roc_vm.errors import Cause, KernelFault, LaunchError, Trap

if TYPE_CHECKING:
    from roc_isa import Instruction, Operand

_DEFAULT_MODE = 0x3F0  # Round to nearest, keep subnormals, IEEE and DX10 clamp on: what compilers ask for.
_SCRATCH_BASE, _SCRATCH_BYTES = 0x7000_0000_0000, 1 << 17
_TEMPORARIES = FILE_SIZES[File.VECTOR] - 32


def _register(index: int, bits: Callable[[Wave], int], doc: str) -> property:
    """Return a property for the low `bits` bits of the scalar registers from `index` on."""

    def dwords(wave: Wave) -> Array:
        return wave.sgpr[index : index + bits(wave) // 32]

    def write(wave: Wave, value: int) -> None:
        dwords(wave).view(f"u{bits(wave) // 8}")[0] = int(value) % (1 << bits(wave))

    return property(lambda wave: int.from_bytes(dwords(wave).tobytes(), "little"), write, doc=doc)


class Wave:
    """One wave's state. `sgpr`, `vgpr` and `agpr` are writable uint32 arrays; the last two are registers by lanes."""

    exec = _register(EXEC, lambda wave: max(wave.size, 32), "The mask of the active lanes.")
    exec_raw = _register(EXEC, lambda _: 64, "Both halves of EXEC, even in wave32.")
    vcc = _register(VCC, lambda wave: max(wave.size, 32), "The vector condition code, a bit for each lane.")
    m0 = _register(M0, lambda _: 32, "The M0 register.")
    scc = _register(Slot.SCC, lambda _: 32, "The scalar condition code: 0 or 1.")
    mode = _register(Slot.MODE, lambda _: 32, "The MODE register.")

    def __init__(self, frame: Frame, semantics: Semantics) -> None:
        self.frame = frame
        self.sgpr, self.vgpr, self.agpr = frame.scalars, frame.vectors, frame.vectors[AGPR_BASE : 2 * AGPR_BASE]
        self.size: int = frame.vectors.shape[1]
        self.halted = False
        self._semantics = semantics

    @property
    def pc(self) -> int:
        """The address of the next instruction."""
        return self.frame.pc

    @pc.setter
    def pc(self, address: int) -> None:
        self.frame.pc = int(address)

    def halt(self) -> None:
        """End the wave, as `s_endpgm` does."""
        self.halted = True

    def read(self, operand: Operand) -> Array:
        """Return an operand's value in each lane: uint32, uint64 if it has two dwords, and dwords by lanes if more."""

        def copy_out(machine: Machine) -> None:
            for offset, dword in enumerate(machine.read(operand)):
                machine.put(File.VECTOR, _TEMPORARIES + offset, dword)

        frame = Frame(**{**vars(self.frame), "vectors": self.vgpr.copy()})
        self._act(copy_out, frame)
        dwords = frame.vectors[_TEMPORARIES:][: max(operand.width, 1)]
        return dwords if len(dwords) > 2 else dwords.T.copy().view(f"u{4 * len(dwords)}")[:, 0]

    def write(self, operand: Operand, lanes: int | Sequence[int] | Array) -> None:
        """Set an operand in the active lanes, from values shaped as `read` returns them, or from one for all."""

        values = np.asarray(lanes)
        if values.dtype.kind == "f":
            values = values.view(f"u{values.itemsize}")
        if operand.width <= 2:
            values = values.astype(np.uint64) >> np.array([[0], [32]], np.uint64)[: operand.width]
        rows = np.zeros((operand.width, self.size), np.uint64)
        rows[:, : self.size if values.shape[-1] == 1 else values.shape[-1]] = values
        if not operand.is_vgpr:
            rows[:] = rows[:, :1]
        self._act(
            lambda machine: machine.write(operand, [per_lane(U32, row.__getitem__) for row in rows.tolist()]),
            self.frame,
        )

    def _act(self, action: Callable[[Machine], None], frame: Frame) -> None:
        machine = self._semantics.machine(self.size, self.mode)
        machine.execute(lambda: action(machine), 0, 0)
        Plan(machine).run(frame)


@functools.lru_cache(maxsize=1 << 14)
def _plan(semantics: Semantics, inst: Instruction, lanes: int, mode: int) -> Plan:
    machine = semantics.machine(lanes, mode)
    semantics.trace(machine, inst)
    return Plan(machine)


class ComputeUnit:
    """Runs the waves of one workgroup an instruction at a time, on the NumPy engine.

    `memory` is global memory, and holds the code. `lds` is a uint8 array.
    """

    def __init__(self, arch: str | Architecture, wave_size: int | None = None) -> None:
        self.arch = get_architecture(arch)
        self.decoder = Decoder(self.arch, wave_size)
        self.memory = SparseMemory()
        self._target = target(self.arch)
        self.lds = np.zeros(self._target.launch_abi.lds_bytes if self.arch.isa == "amdgpu" else 0, np.uint8)
        self.waves: list[Wave] = []
        self._semantics = semantics_for(self.arch)
        self._group = np.zeros(FILE_SIZES[File.GROUP], np.uint32)
        self._group[[GroupSlot.CLUSTER_X, GroupSlot.CLUSTER_Y, GroupSlot.CLUSTER_Z]] = 1
        self._group[GroupSlot.LDS_BYTES] = len(self.lds)

    def dispatch_wave(self, pc: int = 0) -> Wave:
        """Add a wave that starts at an address, with all lanes active and its other registers zero."""
        lanes, index = self.decoder.wave_size, len(self.waves)
        scalars = np.zeros(FILE_SIZES[File.SCALAR], np.uint32)
        vectors = np.zeros((FILE_SIZES[File.VECTOR], lanes), np.uint32)
        ids = np.arange(index * lanes, (index + 1) * lanes, dtype=np.uint32)
        wave = Wave(Frame(scalars, vectors, ids, self._group, self.lds, self.memory, int(pc)), self._semantics)
        if self.arch.isa == "amdgpu":
            has_legacy_bits = Quirk.LEGACY_FLOAT_MODE in self._target.generation.quirks
            wave.exec, wave.mode = -1, _DEFAULT_MODE if has_legacy_bits else _DEFAULT_MODE & 0xFF
        scalars[[Slot.WAVE_INDEX, Slot.SCRATCH_BYTES]] = index, _SCRATCH_BYTES
        scalars[Slot.SCRATCH : Slot.SCRATCH + 2].view(np.uint64)[0] = _SCRATCH_BASE + index * lanes * _SCRATCH_BYTES
        self.waves.append(wave)
        self._group[GroupSlot.WAVES] = len(self.waves)
        return wave

    def execute(self, inst: Instruction, wave: Wave) -> None:
        """Execute an instruction as if it were at the wave's `pc`, and move that on."""
        if inst.arch != self.arch:
            raise LaunchError(f"`{inst}` was decoded for {inst.arch.name}, and this is {self.arch.name}")
        if inst.wave_size != wave.size:
            inst = self.decoder.decode(inst.data)
        self._execute(inst, wave)

    def step(self) -> bool:
        """Execute the next instruction of each wave that can go on. Return whether any wave has yet to end."""
        return self.execute_quantum(1)

    def execute_quantum(self, instructions: int = 1024) -> bool:
        """Run each wave until it ends, sleeps, waits or has executed so many instructions.

        Return whether any wave has yet to end.
        """
        live = [wave for wave in self.waves if not wave.halted]
        level = min((wave.sgpr[Slot.SIGNALS] for wave in live), default=0)
        ready = [wave for wave in live if wave.sgpr[Slot.WAITS] <= level]
        if live and not ready:
            raise KernelFault("deadlock: every wave waits at a barrier that none will complete")
        for wave in ready:
            for _ in range(instructions):
                if self._execute(self._fetch(wave), wave):
                    break
        return not all(wave.halted for wave in live)

    def _fetch(self, wave: Wave) -> Instruction:
        try:
            return self.decoder.decode(self.memory.read(wave.pc, self.decoder.longest_instruction))
        except InvalidInstruction as error:
            raise KernelFault(f"at {wave.pc:#x}: {error}") from error

    def _execute(self, inst: Instruction, wave: Wave) -> Stop | None:
        try:
            with np.errstate(all="ignore"):
                stop = _plan(self._semantics, inst, wave.size, wave.mode).run(wave.frame)
        except Trap as trap:
            reason = trap.reason if trap.cause is Cause.INSTRUCTION else f"misaligned atomic at {trap.address:#x}"
            raise KernelFault(f"{reason}, in `{inst}` at {wave.pc:#x}") from None
        wave.halted |= stop is Stop.END
        return stop
