"""What a plugin defines an AMD GPU's instructions with: tables, the wave, and the shared definitions."""

from typing import TYPE_CHECKING

from roc_isa.lazy import lazy_imports

if TYPE_CHECKING:
    from roc_isa.amdgpu.registers import CLUSTER_PHASE, EXEC, M0, PROGRESS, VGPR_MSB
    from roc_isa.amdgpu.semantics import barriers, common_definitions, hardware
    from roc_isa.amdgpu.semantics.alu import (
        bits,
        compare,
        convert,
        division,
        elementary,
        floating,
        integer,
        minmax,
        transcendental,
    )
    from roc_isa.amdgpu.semantics.alu.lanes import move_scalars, swap_registers, swap_rows
    from roc_isa.amdgpu.semantics.alu.minmax import PICKS
    from roc_isa.amdgpu.semantics.alu.mixed import define_mixed, mixed_multiply_add
    from roc_isa.amdgpu.semantics.alu.packing import concatenate
    from roc_isa.amdgpu.semantics.alu.transcendental import APPROXIMATES, FLUSHES_ITSELF
    from roc_isa.amdgpu.semantics.barriers import CLUSTER, ENDED_WAVES, MEMBER, SIGNAL, barrier_number, settle
    from roc_isa.amdgpu.semantics.control import branch_target, immediate, nothing, source64
    from roc_isa.amdgpu.semantics.dot import (
        define_float_dot,
        dot_of_halves,
        dot_of_one_sign,
        dot_step,
        with_packed_signs,
    )
    from roc_isa.amdgpu.semantics.dpp import Exchange, is_active
    from roc_isa.amdgpu.semantics.hardware import cluster_size, read_clock, set_mode, sleep
    from roc_isa.amdgpu.semantics.matrix import matrix_definitions, read_operands
    from roc_isa.amdgpu.semantics.matrix_product import FLOAT_TYPES, Factor, Product, multiply
    from roc_isa.amdgpu.semantics.memory import access
    from roc_isa.amdgpu.semantics.memory.access import Transfer, read
    from roc_isa.amdgpu.semantics.memory.atomics import FLOAT_SWAPS, Atomic
    from roc_isa.amdgpu.semantics.memory.buffer import fence, in_buffer
    from roc_isa.amdgpu.semantics.memory.descriptors import STRIDE_SCALES, UNLIMITED, BufferDescriptor, clipped, excess
    from roc_isa.amdgpu.semantics.memory.flat import atomic_in_any_aperture, in_any_aperture, in_global
    from roc_isa.amdgpu.semantics.memory.graphics import SAMPLES_WITH_DERIVATIVES
    from roc_isa.amdgpu.semantics.memory.lds import in_lds
    from roc_isa.amdgpu.semantics.memory.scalar import in_one_lane, write_back
    from roc_isa.amdgpu.semantics.memory.transposes import WMMA_TILES, Tile, load_transposed, transposed
    from roc_isa.amdgpu.semantics.mode import GPR_INDEXING, FloatMode
    from roc_isa.amdgpu.semantics.refusals import check_op_sel
    from roc_isa.amdgpu.semantics.signature import Pair, Rule
    from roc_isa.amdgpu.semantics.small_conversions import (
        WIDE_TYPES,
        Scale,
        define_byte_conversions,
        define_conversion,
        half_at_random,
        random_fractions,
        write_part,
    )
    from roc_isa.amdgpu.semantics.small_floats import FORMATS, FloatFormat, decode, from_code, pack, unpack
    from roc_isa.amdgpu.semantics.sums.units import dot_sum
    from roc_isa.amdgpu.semantics.table import AmdDefinitions
    from roc_isa.amdgpu.semantics.unit import Alu
    from roc_isa.amdgpu.semantics.valu import VectorAlu
    from roc_isa.amdgpu.semantics.wave import Wave

__all__ = [
    "APPROXIMATES",
    "CLUSTER",
    "CLUSTER_PHASE",
    "ENDED_WAVES",
    "EXEC",
    "FLOAT_SWAPS",
    "FLOAT_TYPES",
    "FLUSHES_ITSELF",
    "FORMATS",
    "GPR_INDEXING",
    "M0",
    "MEMBER",
    "PICKS",
    "PROGRESS",
    "SAMPLES_WITH_DERIVATIVES",
    "SIGNAL",
    "STRIDE_SCALES",
    "UNLIMITED",
    "VGPR_MSB",
    "WIDE_TYPES",
    "WMMA_TILES",
    "Alu",
    "AmdDefinitions",
    "Atomic",
    "BufferDescriptor",
    "Exchange",
    "Factor",
    "FloatFormat",
    "FloatMode",
    "Pair",
    "Product",
    "Rule",
    "Scale",
    "Tile",
    "Transfer",
    "VectorAlu",
    "Wave",
    "access",
    "atomic_in_any_aperture",
    "barrier_number",
    "barriers",
    "bits",
    "branch_target",
    "check_op_sel",
    "clipped",
    "cluster_size",
    "common_definitions",
    "compare",
    "concatenate",
    "convert",
    "decode",
    "define_byte_conversions",
    "define_conversion",
    "define_float_dot",
    "define_mixed",
    "division",
    "dot_of_halves",
    "dot_of_one_sign",
    "dot_step",
    "dot_sum",
    "elementary",
    "excess",
    "fence",
    "floating",
    "from_code",
    "half_at_random",
    "hardware",
    "immediate",
    "in_any_aperture",
    "in_buffer",
    "in_global",
    "in_lds",
    "in_one_lane",
    "integer",
    "is_active",
    "load_transposed",
    "matrix_definitions",
    "minmax",
    "mixed_multiply_add",
    "move_scalars",
    "multiply",
    "nothing",
    "pack",
    "random_fractions",
    "read",
    "read_clock",
    "read_operands",
    "set_mode",
    "settle",
    "sleep",
    "source64",
    "swap_registers",
    "swap_rows",
    "transcendental",
    "transposed",
    "unpack",
    "with_packed_signs",
    "write_back",
    "write_part",
]  # fmt: skip

__getattr__ = lazy_imports(__name__)
