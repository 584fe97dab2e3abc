"""The program control that gfx1250 adds."""

from __future__ import annotations

from roc_isa.amdgpu.semantics.extending import (
    VGPR_MSB,
    AmdDefinitions,
    Wave,
    immediate,
    nothing,
    read_clock,
    set_mode,
    sleep,
    source64,
)
from roc_isa.extending import Instruction

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


define("s_wait_asynccnt", "s_wait_tensorcnt", "s_wait_xcnt", "s_setprio_inc_wg", "s_wakeup_barrier")(nothing)
define("s_get_shader_cycles_u64")(read_clock)
define("s_monitor_sleep")(sleep)


@define("s_add_pc_i64")
def jump_by(m: Wave, inst: Instruction) -> None:
    distance = source64(m, inst) & ~3
    if distance.known is None:
        m.jump(m.address_of(m.next_offset) + distance)
    else:
        sign = 63 if inst.size > 8 else 31  # A 32-bit literal has a sign too.
        m.branch(m.next_offset + (distance.known & (1 << sign) - 1) - (distance.known & 1 << sign))


@define("s_set_vgpr_msb")
def set_high_register_bits(m: Wave, inst: Instruction) -> None:
    bits = immediate(inst) & 0xFF
    set_mode(m, VGPR_MSB, (bits << 2 | bits >> 6) << 12)  # MODE has the destination's bits first.
