"""Hardware registers, the instructions that set fields of MODE, and time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from roc_isa.amdgpu import registers
from roc_isa.amdgpu.product import CYCLES_PER_TICK
from roc_isa.amdgpu.registers import VGPR_MSB
from roc_isa.amdgpu.semantics.control import immediate
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.errors import Unsupported
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, U64, File, GroupSlot, Slot, Stop, maximum, select, split

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define

# Time

_CYCLES_PER_READ = _CYCLES_PER_SLEEP = 64


def _read_clock(m: Wave, is_constant_rate: bool = False) -> list[U32]:
    """Return the time. On a device it is the host's; otherwise it counts reads and sleeps, so that runs repeat."""
    device, own = m.pair(GroupSlot.TIME, File.GROUP), m.pair(registers.CLOCK)
    cycles = select(device == 0, own + _CYCLES_PER_READ, maximum(own + 1, device * CYCLES_PER_TICK))
    m.set_pair(registers.CLOCK, cycles)
    now = select(device == 0, cycles, device) if is_constant_rate else cycles
    m.poll(now.to(U32))  # A wave that waits for the clock is getting somewhere.
    return split(now, U32)


@define("s_memtime")
def read_clock(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["sdst"], _read_clock(m))


@define("s_memrealtime")
def read_constant_clock(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["sdst"], _read_clock(m, is_constant_rate=True))


@define("s_sleep")
def sleep(m: Wave, inst: Instruction) -> None:
    _sleep(m, U32(immediate(inst)))


@define("s_sleep_var")
def sleep_as_told(m: Wave, inst: Instruction) -> None:
    _sleep(m, m.read(inst.operands["src0"])[0])


def _sleep(m: Wave, duration: U32) -> None:
    cycles = select(m.pair(GroupSlot.TIME, File.GROUP) == 0, (duration & 0x7F).to(U64) * _CYCLES_PER_SLEEP, 0)
    m.set_pair(registers.CLOCK, m.pair(registers.CLOCK) + cycles)
    m.poll()
    m.stop(Stop.SLEEP)


# MODE

_EXCEPTION_ENABLES = 0x7F << 12


def set_mode(m: Wave, mask: int, bits: U32 | int) -> None:
    """Set the bits of MODE that are under a mask."""
    m.set_scalar(Slot.MODE, U32.of(bits) & mask | m.mode & ~mask)


@define("s_round_mode")
def set_rounding(m: Wave, inst: Instruction) -> None:
    set_mode(m, 0xF, immediate(inst))


@define("s_denorm_mode")
def set_subnormal_mode(m: Wave, inst: Instruction) -> None:
    set_mode(m, 0xF0, immediate(inst) << 4)


# Other registers


def _names(m: Wave) -> dict[int, str]:
    """Return the name of each hardware register, without the `WAVE_` that some generations put before it."""
    names = {
        number: name.removeprefix("WAVE_") for name, number in reversed([*m.generation.hardware_registers.items()])
    }
    return names | dict(m.generation.unnamed_hardware_registers)


def _group(m: Wave, slot: GroupSlot) -> U32:
    return m.get(File.GROUP, slot)


def _status(m: Wave) -> U32:
    has_trap_handler, valid = 1 << 6, 1 << 16
    bits = (m.exec == 0).to(U32) << 9 | (m.vcc == 0).to(U32) << 10 | (_group(m, GroupSlot.WAVES) > 1).to(U32) << 11
    is_split = "STATE_PRIV" in _names(m).values()  # SCC is there, and this register tells the wave size instead.
    return bits | has_trap_handler | valid | (U32((m.lanes == 64) << 29) if is_split else m.scc.to(U32))


def _hardware_id(m: Wave) -> U32:
    """Deal a workgroup's waves to the four SIMDs of one compute unit."""
    wave = m.scalar(Slot.WAVE_INDEX)
    return wave >> 2 | (wave & 3) << (8 if "HW_ID1" in _names(m).values() else 4)


def cluster_size(m: Wave) -> U32:
    """Return the number of workgroups in the wave's cluster."""
    return _group(m, GroupSlot.CLUSTER_X) * _group(m, GroupSlot.CLUSTER_Y) * _group(m, GroupSlot.CLUSTER_Z)


def _cluster_status(m: Wave) -> U32:
    """Tell compiled code whether the workgroup ids in the trap temporaries are those of a cluster."""
    width, height = _group(m, GroupSlot.CLUSTER_X), _group(m, GroupSlot.CLUSTER_Y)
    x, y = _group(m, GroupSlot.X) % width, _group(m, GroupSlot.Y) % height
    z = _group(m, GroupSlot.Z) % _group(m, GroupSlot.CLUSTER_Z)
    return (x + width * (y + height * z) << 21 | 1 << 6) * (cluster_size(m) > 1).to(U32)


def _scratch_base(half: int, m: Wave) -> U32:
    return m.scalar((Slot.SCRATCH if m.arch.has("architected-flat-scratch") else registers.FLAT_SCRATCH) + half)


_READERS: dict[str, Callable[[Wave], U32]] = {
    "MODE": lambda m: U32(m.mode),
    "STATUS": _status,
    "STATE_PRIV": lambda m: m.scc.to(U32) << 9 | m.scalar(registers.JOINED_BARRIER) << 4,
    "SH_MEM_BASES": lambda m: U32(registers.SHARED_BASE >> 48 << 16 | registers.PRIVATE_BASE >> 48),
    "IB_STS2": lambda m: _cluster_status(m) if m.arch.has("clusters") else U32(0),
    "SCHED_MODE": lambda m: m.scalar(registers.SCHEDULING_MODE),
    "SHADER_CYCLES": lambda m: _read_clock(m)[0] & 0xF_FFFF,
    "SHADER_CYCLES_LO": lambda m: _read_clock(m)[0],
    "SHADER_CYCLES_HI": lambda m: m.scalar(registers.CLOCK + 1),
    **dict.fromkeys(("HW_ID", "HW_ID1"), _hardware_id),
    **dict.fromkeys(("FLAT_SCR_LO", "SCRATCH_BASE_LO"), partial(_scratch_base, 0)),
    **dict.fromkeys(("FLAT_SCR_HI", "SCRATCH_BASE_HI"), partial(_scratch_base, 1)),
    **dict.fromkeys(("IB_STS", "HW_ID2", "XCC_ID", "TRAP_CTRL"), lambda m: U32(0)),
}
_EXCEPTION_FLAGS = "TRAPSTS", "EXCP_FLAG_PRIV", "EXCP_FLAG_USER"


def _field(inst: Instruction) -> tuple[int, int, int]:
    """Return the register's number, the field's first bit, and the field's mask."""
    code = immediate(inst)
    start = code >> 6 & 31
    return code & 63, start, ((2 << (code >> 11)) - 1) << start & U32.max


@define("s_getreg_b32")
def read_hardware_register(m: Wave, inst: Instruction) -> None:
    number, start, mask = _field(inst)
    name = _names(m).get(number, "")
    if name not in _READERS:
        what = "the exception flags" if name in _EXCEPTION_FLAGS else f"hardware register {number}"
        raise Unsupported(f"roc has no value for {what}")
    m.write(inst.operands["sdst"], [(_READERS[name](m) & mask) >> start])


@define("s_setreg_b32")
def write_hardware_register(m: Wave, inst: Instruction) -> None:
    _write_field(m, inst, m.read(inst.operands["src0"])[0])


@define("s_setreg_imm32_b32")
def write_hardware_register_with_literal(m: Wave, inst: Instruction) -> None:
    (literal,) = m.read(inst.operands["src0"])
    number, start, mask = _field(inst)
    if number == 1 and m.arch.has("setreg-vgpr-msb-fixup"):
        # Whatever the field, this processor takes the high register bits from the literal; compilers count on it.
        set_mode(m, mask | VGPR_MSB, literal << start & ~VGPR_MSB | literal & VGPR_MSB)
    else:
        _write_field(m, inst, literal)


def _write_field(m: Wave, inst: Instruction, value: U32) -> None:
    number, start, mask = _field(inst)
    bits, name = value << start & mask, _names(m).get(number, "")
    writable = {"SCHED_MODE": registers.SCHEDULING_MODE}
    if not m.arch.has("architected-flat-scratch"):
        scratch = registers.FLAT_SCRATCH
        writable |= {"FLAT_SCR_LO": scratch, "FLAT_SCR_HI": scratch + 1, "XNACK_MASK": registers.XNACK_MASK}
    if name == "MODE":
        if "TRAP_CTRL" not in _names(m).values():  # Otherwise that register enables the exceptions.
            m.fault("roc doesn't trap on arithmetic exceptions", bits & _EXCEPTION_ENABLES != 0)
        set_mode(m, mask, bits)
    elif name in writable:
        m.set_scalar(writable[name], m.scalar(writable[name]) & ~mask | bits)
    elif name not in (*_READERS, *_EXCEPTION_FLAGS):  # The hardware ignores a write to a read-only one.
        raise Unsupported(f"roc has no hardware register {number}")


_DOORBELL, _REAL_TIME, _ENGINE_ID = 0x80, 0x83, 0x87


@define("s_sendmsg_rtn_b32", "s_sendmsg_rtn_b64")
def ask(m: Wave, inst: Instruction) -> None:
    message, result = inst.operands["src0"].value & 0xFF, inst.operands["sdst"]
    if message not in (_DOORBELL, _REAL_TIME, _ENGINE_ID):
        raise Unsupported(f"message {message} is for graphics or the trap handler, which roc doesn't run")
    m.write(
        result, (_read_clock(m, is_constant_rate=True) if message == _REAL_TIME else [U32(0), U32(0)])[: result.width]
    )
