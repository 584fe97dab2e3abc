"""The names of hardware registers, messages and buffer formats, which differ between generations."""

from __future__ import annotations

from collections.abc import Iterable

from roc_isa.amdgpu.encoding.machine import Machine

# Each row is a number, a name, and the first and last version that have it, as 100 * major + 10 * minor.
_ALL, _LATEST = 900, 9990
_HARDWARE_REGISTERS = (
    (1, "WAVE_MODE", 1200, _LATEST), (2, "WAVE_STATUS", 1200, _LATEST), (4, "WAVE_STATE_PRIV", 1200, _LATEST),
    (5, "WAVE_GPR_ALLOC", 1200, _LATEST), (6, "WAVE_LDS_ALLOC", 1200, _LATEST), (7, "IB_STS", _ALL, _LATEST),
    (1, "MODE", _ALL, 1190), (2, "STATUS", _ALL, 1190), (3, "TRAPSTS", _ALL, 1190), (4, "HW_ID", _ALL, 990),
    (5, "GPR_ALLOC", _ALL, 1190), (6, "LDS_ALLOC", _ALL, 1190), (15, "SH_MEM_BASES", _ALL, 1190),
    (16, "TBA_LO", _ALL, 1090), (17, "TBA_HI", _ALL, 1090), (18, "TMA_LO", _ALL, 1090), (19, "TMA_HI", _ALL, 1090),
    (20, "XCC_ID", 940, 990), (21, "SQ_PERF_SNAPSHOT_DATA", 940, 990), (22, "SQ_PERF_SNAPSHOT_DATA1", 940, 990),
    (23, "SQ_PERF_SNAPSHOT_PC_LO", 940, 990), (24, "SQ_PERF_SNAPSHOT_PC_HI", 940, 990),
    (20, "FLAT_SCR_LO", 1000, 1190), (21, "FLAT_SCR_HI", 1000, 1190), (22, "XNACK_MASK", 1000, 1020),
    (23, "HW_ID1", 1000, 1190), (23, "HW_ID", 1000, 1090), (24, "HW_ID2", 1000, 1190),
    (25, "POPS_PACKER", 1000, 1090), (29, "SHADER_CYCLES", 1030, 1190), (27, "PERF_SNAPSHOT_DATA", 1100, 1190),
    (18, "PERF_SNAPSHOT_PC_LO", 1100, 1190), (19, "PERF_SNAPSHOT_PC_HI", 1100, 1190),
    (10, "PERF_SNAPSHOT_DATA", 1200, _LATEST), (11, "PERF_SNAPSHOT_PC_LO", 1200, _LATEST),
    (12, "PERF_SNAPSHOT_PC_HI", 1200, _LATEST), (15, "PERF_SNAPSHOT_DATA1", 1200, _LATEST),
    (16, "PERF_SNAPSHOT_DATA2", 1200, _LATEST), (17, "WAVE_EXCP_FLAG_PRIV", 1200, _LATEST),
    (18, "WAVE_EXCP_FLAG_USER", 1200, _LATEST), (19, "WAVE_TRAP_CTRL", 1200, _LATEST),
    (20, "WAVE_SCRATCH_BASE_LO", 1200, _LATEST), (21, "WAVE_SCRATCH_BASE_HI", 1200, _LATEST),
    (23, "WAVE_HW_ID1", 1200, _LATEST), (24, "WAVE_HW_ID2", 1200, _LATEST), (26, "WAVE_SCHED_MODE", 1200, _LATEST),
    (29, "SHADER_CYCLES_LO", 1200, _LATEST), (30, "SHADER_CYCLES_HI", 1200, _LATEST),
    (31, "WAVE_DVGPR_ALLOC_LO", 1200, _LATEST), (32, "WAVE_DVGPR_ALLOC_HI", 1200, _LATEST),
    (28, "IB_STS2", 1250, _LATEST), (33, "XNACK_STATE_PRIV", 1250, _LATEST), (34, "XNACK_MASK", 1250, _LATEST),
)  # fmt: skip
_MESSAGES = (
    (1, "INTERRUPT", _ALL, _LATEST), (2, "GS", _ALL, 1090), (3, "GS_DONE", _ALL, 1090), (4, "SAVEWAVE", _ALL, 1090),
    (5, "STALL_WAVE_GEN", _ALL, 1190), (6, "HALT_WAVES", _ALL, 1190), (7, "ORDERED_PS_DONE", _ALL, 1090),
    (8, "EARLY_PRIM_DEALLOC", _ALL, 1090), (9, "GS_ALLOC_REQ", _ALL, _LATEST), (10, "GET_DOORBELL", _ALL, 1090),
    (11, "GET_DDID", 1000, 1090), (15, "SYSMSG", _ALL, _LATEST), (10, "SAVEWAVE_HAS_TDM", 1250, _LATEST),
    (2, "HS_TESSFACTOR", 1100, _LATEST), (3, "DEALLOC_VGPRS", 1100, _LATEST),
    (128, "RTN_GET_DOORBELL", 1100, _LATEST), (129, "RTN_GET_DDID", 1100, _LATEST),
    (130, "RTN_GET_TMA", 1100, _LATEST), (131, "RTN_GET_REALTIME", 1100, _LATEST),
    (132, "RTN_SAVE_WAVE", 1100, _LATEST), (133, "RTN_GET_TBA", 1100, _LATEST),
    (134, "RTN_GET_TBA_TO_PC", 1100, _LATEST), (135, "RTN_GET_SE_AID_ID", 1200, _LATEST),
    (136, "RTN_GET_CLUSTER_BARRIER_STATE", 1250, _LATEST),
)  # fmt: skip
_GEOMETRY_OPERATIONS = {1: "GS_OP_CUT", 2: "GS_OP_EMIT", 3: "GS_OP_EMIT_CUT"}
MESSAGE_OPERATIONS = {
    2: _GEOMETRY_OPERATIONS,
    3: {0: "GS_OP_NOP"} | _GEOMETRY_OPERATIONS,
    15: {1: "SYSMSG_OP_ECC_ERR_INTERRUPT", 2: "SYSMSG_OP_REG_RD", 4: "SYSMSG_OP_TTRACE_PC"},
}

DATA_FORMATS = (
    "INVALID", "8", "16", "8_8", "32", "16_16", "10_11_11", "11_11_10", "10_10_10_2", "2_10_10_10", "8_8_8_8",
    "32_32", "16_16_16_16", "32_32_32", "32_32_32_32", "RESERVED_15",
)  # fmt: skip
NUMBER_FORMATS = ("UNORM", "SNORM", "USCALED", "SSCALED", "UINT", "SINT", "RESERVED_6", "FLOAT")


def numbered(names: Iterable[str]) -> dict[str, int]:
    """Return the place of each name, in capitals."""
    return {name.upper(): number for number, name in enumerate(names)}


def inverse(names: dict[int, str]) -> dict[str, int]:
    """Return the number for each name."""
    return {name: number for number, name in names.items()}


def _current(rows: Iterable[tuple[int, str, int, int]], machine: Machine) -> list[tuple[int, str]]:
    major, minor, _ = machine.arch.version
    return [(number, name) for number, name, first, last in rows if first <= 100 * major + 10 * minor <= last]


def hardware_registers(machine: Machine) -> tuple[dict[int, str], dict[str, int]]:
    """Return the name that is printed for each hardware register, and the number for each name that is taken."""
    rows = [(number, f"HW_REG_{name}") for number, name in _current(_HARDWARE_REGISTERS, machine)]
    spellings = {spelling: number for number, name in rows for spelling in (name, name.replace("WAVE_", ""))}
    return dict(reversed(rows)), spellings


def messages(machine: Machine) -> dict[int, str]:
    """Return the name of each message."""
    return {number: f"MSG_{name}" for number, name in _current(_MESSAGES, machine)}


def unified_formats(machine: Machine) -> list[tuple[int, int]]:
    """Return the data format and the number format that each buffer format stands for, from gfx10 on."""
    integers, everything = (0, 1, 2, 3, 4, 5), (0, 1, 2, 3, 4, 5, 7)
    numbers: dict[int, tuple[int, ...]] = dict.fromkeys(range(1, 15), everything)
    numbers |= dict.fromkeys((1, 3, 8, 9, 10), integers)
    numbers |= dict.fromkeys((4, 11, 13, 14), (4, 5, 7))
    if machine.major >= 11:
        numbers |= {6: (7,), 7: (7,), 8: (0, 1, 4, 5)}
    return [(0, 0), *((data, number) for data in range(1, 15) for number in numbers[data])]
