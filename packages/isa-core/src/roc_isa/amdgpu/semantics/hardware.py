"""Hardware registers, the instructions that set fields of MODE, and time."""

from __future__ import annotations

from collections.abc import Callable

from roc_isa.amdgpu import registers
from roc_isa.amdgpu.semantics.control import immediate
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.errors import Unsupported
from roc_isa.instruction import Instruction
from roc_isa.semantics import U32, U64, File, GroupSlot, Slot, Stop, split

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define

# Time

_CYCLES_PER_READ = _CYCLES_PER_SLEEP = 64


def _read_clock(m: Wave) -> list[U32]:
    """Advance the wave's own clock, and return it. It counts reads and sleeps, so that runs repeat exactly."""
    now = m.pair(registers.CLOCK) + _CYCLES_PER_READ
    m.set_pair(registers.CLOCK, now)
    m.poll(now.to(U32))  # A wave that waits for the clock is getting somewhere.
    return split(now, U32)


@define("s_memtime", "s_memrealtime", "s_get_shader_cycles_u64")
def read_clock(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["sdst"], _read_clock(m))


@define("s_sleep", "s_monitor_sleep")
def sleep(m: Wave, inst: Instruction) -> None:
    _sleep(m, U32(immediate(inst)))


@define("s_sleep_var")
def sleep_as_told(m: Wave, inst: Instruction) -> None:
    _sleep(m, m.read(inst.operands["src0"])[0])


def _sleep(m: Wave, duration: U32) -> None:
    m.set_pair(registers.CLOCK, m.pair(registers.CLOCK) + (duration & 0x7F).to(U64) * _CYCLES_PER_SLEEP)
    m.poll()
    m.stop(Stop.SLEEP)


# MODE

_VGPR_MSB = 0xFF << 12
_EXCEPTION_ENABLES = 0x7F << 12


def _set_mode(m: Wave, mask: int, bits: U32 | int) -> None:
    m.set_scalar(Slot.MODE, U32.of(bits) & mask | m.mode & ~mask)


@define("s_round_mode")
def set_rounding(m: Wave, inst: Instruction) -> None:
    _set_mode(m, 0xF, immediate(inst))


@define("s_denorm_mode")
def set_subnormal_mode(m: Wave, inst: Instruction) -> None:
    _set_mode(m, 0xF0, immediate(inst) << 4)


@define("s_set_vgpr_msb")
def set_high_register_bits(m: Wave, inst: Instruction) -> None:
    bits = immediate(inst) & 0xFF
    _set_mode(m, _VGPR_MSB, (bits << 2 | bits >> 6) << 12)  # MODE has the destination's bits first.


@define("s_setvskip")
def set_vector_skip(m: Wave, inst: Instruction) -> None:
    (bits,), (index,) = m.read(inst.operands["src0"]), m.read(inst.operands["src1"])
    _set_mode(m, 1 << 28, bits >> index << 28)


# Other registers


def _group(m: Wave, slot: GroupSlot) -> U32:
    return m.get(File.GROUP, slot)


@define("s_get_waveid_in_workgroup")
def read_wave_index(m: Wave, inst: Instruction) -> None:
    m.write(inst.operands["sdst"], [m.scalar(Slot.WAVE_INDEX)])


def _status(m: Wave) -> U32:
    has_trap_handler, valid = 1 << 6, 1 << 16
    bits = (m.exec == 0).to(U32) << 9 | (m.vcc == 0).to(U32) << 10 | (_group(m, GroupSlot.WAVES) > 1).to(U32) << 11
    newest = m.arch.has("gfx12-insts")
    return bits | has_trap_handler | valid | (U32((m.lanes == 64) << 29) if newest else m.scc.to(U32))


def _hardware_id(m: Wave) -> U32:
    """Deal a workgroup's waves to the four SIMDs of one compute unit."""
    wave = m.scalar(Slot.WAVE_INDEX)
    return wave >> 2 | (wave & 3) << (8 if m.arch.has("gfx10-insts") else 4)


def cluster_size(m: Wave) -> U32:
    """Return the number of workgroups in the wave's cluster."""
    return _group(m, GroupSlot.CLUSTER_X) * _group(m, GroupSlot.CLUSTER_Y) * _group(m, GroupSlot.CLUSTER_Z)


def _cluster_status(m: Wave) -> U32:
    """Tell compiled code whether the workgroup ids in the trap temporaries are those of a cluster."""
    width, height = _group(m, GroupSlot.CLUSTER_X), _group(m, GroupSlot.CLUSTER_Y)
    x, y = _group(m, GroupSlot.X) % width, _group(m, GroupSlot.Y) % height
    z = _group(m, GroupSlot.Z) % _group(m, GroupSlot.CLUSTER_Z)
    return (x + width * (y + height * z) << 21 | 1 << 6) * (cluster_size(m) > 1).to(U32)


def _zero(m: Wave) -> U32:
    return U32(0)


def _readable(m: Wave) -> dict[int, Callable[[Wave], U32]]:
    """Return how to read each of the processor's registers, by number."""
    has = m.arch.has
    readable: dict[int, Callable[[Wave], U32]] = {1: lambda m: U32(m.mode), 2: _status, 7: _zero}
    if not has("gfx11-insts"):
        readable[4] = _hardware_id
    if not has("gfx12-insts"):
        readable[15] = lambda m: U32(registers.SHARED_BASE >> 48 << 16 | registers.PRIVATE_BASE >> 48)
    if has("gfx940-insts"):
        readable[20] = _zero  # The one chiplet.
    if has("gfx10-insts"):
        scratch = Slot.SCRATCH if has("architected-flat-scratch") else registers.FLAT_SCRATCH
        readable |= {20: lambda m: m.scalar(scratch), 21: lambda m: m.scalar(scratch + 1), 23: _hardware_id, 24: _zero}
        readable[28] = _cluster_status if has("clusters") else _zero
    if has("shader-cycles-register"):
        readable[29] = lambda m: _read_clock(m)[0] & 0xF_FFFF
    if has("gfx12-insts"):
        readable[4] = lambda m: m.scc.to(U32) << 9 | m.scalar(registers.JOINED_BARRIER) << 4
        readable[26] = lambda m: m.scalar(registers.SCHEDULING_MODE)
        readable |= {19: _zero, 29: lambda m: _read_clock(m)[0], 30: lambda m: m.scalar(registers.CLOCK + 1)}
    return readable


def _field(inst: Instruction) -> tuple[int, int, int]:
    """Return the register's number, the field's first bit, and the field's mask."""
    code = immediate(inst)
    start = code >> 6 & 31
    return code & 63, start, ((2 << (code >> 11)) - 1) << start & U32.max


def _exception_flags(m: Wave) -> tuple[int, ...]:
    return (17, 18) if m.arch.has("gfx12-insts") else (3,)


@define("s_getreg_b32")
def read_hardware_register(m: Wave, inst: Instruction) -> None:
    number, start, mask = _field(inst)
    read = _readable(m).get(number)
    if read is None:
        name = "the exception flags" if number in _exception_flags(m) else f"hardware register {number}"
        raise Unsupported(f"roc has no value for {name}")
    m.write(inst.operands["sdst"], [(read(m) & mask) >> start])


@define("s_setreg_b32")
def write_hardware_register(m: Wave, inst: Instruction) -> None:
    _write_field(m, inst, m.read(inst.operands["src0"])[0])


@define("s_setreg_imm32_b32")
def write_hardware_register_with_literal(m: Wave, inst: Instruction) -> None:
    (literal,) = m.read(inst.operands["src0"])
    number, start, mask = _field(inst)
    if number == 1 and m.arch.has("setreg-vgpr-msb-fixup"):
        # Whatever the field, this processor takes the high register bits from the literal; compilers count on it.
        _set_mode(m, mask | _VGPR_MSB, literal << start & ~_VGPR_MSB | literal & _VGPR_MSB)
    else:
        _write_field(m, inst, literal)


def _write_field(m: Wave, inst: Instruction, value: U32) -> None:
    number, start, mask = _field(inst)
    bits, has = value << start & mask, m.arch.has
    writable = {26: registers.SCHEDULING_MODE} if has("gfx12-insts") else {}
    if has("gfx10-insts") and not has("architected-flat-scratch"):
        writable = {20: registers.FLAT_SCRATCH, 21: registers.FLAT_SCRATCH + 1, 22: registers.XNACK_MASK}
    if number == 1:
        if not has("gfx12-insts"):
            m.fault("roc doesn't trap on arithmetic exceptions", bits & _EXCEPTION_ENABLES != 0)
        _set_mode(m, mask, bits)
    elif number in writable:
        m.set_scalar(writable[number], m.scalar(writable[number]) & ~mask | bits)
    elif number not in (*_readable(m), *_exception_flags(m)):  # The hardware ignores a write to a read-only one.
        raise Unsupported(f"roc has no hardware register {number}")


_DOORBELL, _REAL_TIME, _ENGINE_ID = 0x80, 0x83, 0x87


@define("s_sendmsg_rtn_b32", "s_sendmsg_rtn_b64")
def ask(m: Wave, inst: Instruction) -> None:
    message, result = inst.operands["src0"].value & 0xFF, inst.operands["sdst"]
    if message not in (_DOORBELL, _REAL_TIME, _ENGINE_ID):
        raise Unsupported(f"message {message} is for graphics or the trap handler, which roc doesn't run")
    m.write(result, (_read_clock(m) if message == _REAL_TIME else [U32(0), U32(0)])[: result.width])
