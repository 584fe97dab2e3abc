"""Runs single ALU instructions on a `ComputeUnit`, over arrays of operands."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

import roc_isa
import roc_vm
from roc_isa import Instruction, Operand
from tests.support.waves import TEN

__all__ = ["TEN"]

ROLES = "src0", "src1", "src2"
decoder = functools.cache(roc_isa.Decoder)


class Bench:
    """One wave, and a way to run assembly on it."""

    def __init__(self, arch: str, lanes: int | None = None) -> None:
        self.unit = roc_vm.ComputeUnit(arch, lanes)
        self.wave = self.unit.dispatch_wave()
        self.v, self.s, self.lanes = self.wave.vgpr, self.wave.sgpr, self.wave.size
        self.lane = np.arange(self.lanes)

    def run(self, *lines: str) -> None:
        for line in lines:
            self.unit.execute(parse(self.unit.arch.name, line, self.lanes), self.wave)

    def pair(self, first: int) -> int:
        return int(self.s[first]) | int(self.s[first + 1]) << 32

    def set_pair(self, first: int, value: int) -> None:
        self.s[first : first + 2] = value & 0xFFFF_FFFF, value >> 32

    def mask(self, condition: np.ndarray) -> int:
        return sum(1 << int(lane) for lane in np.flatnonzero(condition))


@functools.cache
def parse(arch: str, text: str, lanes: int | None = None) -> Instruction:
    return decoder(arch, lanes).decode(roc_isa.assemble(text, arch, lanes))


def homes(opcode: str) -> list[str]:
    """Return the first and the last of the ten architectures that have an opcode."""
    found = [arch for arch in TEN if opcode in decoder(arch).opcodes]
    assert found, f"no architecture has {opcode}"
    return sorted({found[0], found[-1]})


def plain(arch: str, opcode: str) -> Instruction:
    """Return an instance of an opcode with no DPP or SDWA."""
    instances = map(decoder(arch).decode, decoder(arch).examples(opcode))
    return next(inst for inst in instances if not inst.parts and not {"DPP", "SDWA"} & inst.flags)


def _registers(bench: Bench, operand: Operand) -> np.ndarray:
    file = {"VGPR": bench.v, "AGPR": bench.wave.agpr}.get(operand.kind.name, bench.s[:, None])
    return file[operand.index :][: operand.width]


def _put(bench: Bench, operand: Operand, values: list[int]) -> None:
    if operand.type == "mask":
        values = [bench.mask(np.array(values))]
    for dword, row in enumerate(_registers(bench, operand)):
        row[: len(values)] = [value << 16 * operand.high >> 32 * dword & 0xFFFF_FFFF for value in values]


def _get(bench: Bench, operand: Operand, count: int) -> list[int]:
    lanes = _registers(bench, operand).T.tolist()
    whole = [sum(dword << 32 * place for place, dword in enumerate(lane)) for lane in lanes[:count]]
    if operand.type == "mask":
        return [whole[0] >> lane & 1 for lane in range(count)]
    return [value >> 16 * operand.high & (1 << operand.size_bits) - 1 for value in whole]


def compute(
    inst: Instruction, sources: Mapping[str, list[int]], mode: int | None = None
) -> tuple[list[int], list[int]]:
    """Return an instruction's result for each set of sources, and its flag: a lane's bit of its mask, or SCC.

    Besides the operands' roles, a source may be `scc` or `vcc`.
    """
    bench, operands = Bench(inst.arch.name), inst.operands
    bench.wave.mode = bench.wave.mode if mode is None else mode
    is_vector = any(operand.is_vgpr for operand in operands.values())
    step, total = bench.lanes if is_vector else 1, len(next(iter(sources.values())))
    masks = [operand for role, operand in operands.items() if role == "sdst" and operand.type == "mask"]
    target = operands.get("vdst") or (None if masks else operands.get("sdst"))
    results, flags = [], []
    for start in range(0, total, step):
        count, bench.wave.exec = min(step, total - start), -1
        for role, values in sources.items():
            if role in ("scc", "vcc"):
                setattr(bench.wave, role, bench.mask(np.array(values[start:][:step])))
            elif not operands[role].is_constant:
                _put(bench, operands[role], values[start : start + step])
        bench.unit.execute(inst, bench.wave)
        results += _get(bench, target, count) if target else []
        if masks:
            flags += _get(bench, masks[0], count)
        else:
            flags += [bench.wave.exec >> lane & 1 for lane in range(count)] if is_vector else [bench.wave.scc]
    return results, flags


def on_floats(inst: Instruction, result: object, *sources: np.ndarray, mode: int | None = None) -> np.ndarray:
    """Run an instruction on typed arrays, and return its results as another type."""
    given = {role: bits(source).tolist() for role, source in zip(ROLES, sources, strict=False)}
    size = np.dtype(result).itemsize
    return np.array(compute(inst, given, mode)[0], np.uint64).astype(f"u{size}").view(result)


def bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def integers(rng: np.random.Generator, width: int, count: int) -> list[int]:
    """Return a mix of random bit patterns, small numbers of both signs, and numbers beside powers of two."""

    def one() -> int:
        wide = int.from_bytes(rng.bytes(width // 8 + 1), "little")
        power = int(rng.choice([width - 1, 15, 23, rng.integers(width)]))
        return [wide, wide, wide % 5 - 2, wide % 70, (1 << power) + wide % 3 - 1][rng.integers(5)] % (1 << width)

    return [one() for _ in range(count)]


def limits(dtype: object) -> np.finfo:
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def floats(rng: np.random.Generator, dtype: object, count: int, *, finite: bool = False) -> np.ndarray:
    """Return a mix of ordinary numbers, numbers of any size, halves, and edge values."""
    info = limits(dtype)
    edges = [0.0, 1.0, 0.5, float(info.max), float(info.tiny), float(info.smallest_subnormal)]
    edges += [] if finite else [np.inf, np.nan]
    kinds = [
        rng.normal(size=count),
        np.ldexp(rng.uniform(0.5, 0.99, count), rng.integers(info.minexp - info.nmant, info.maxexp + 1, count)),
        rng.integers(0, 20, count) / 2,
        rng.choice(edges, count),
    ]
    return np.copysign(np.choose(rng.integers(4, size=count), kinds), rng.normal(size=count)).astype(dtype)


def rounded(exact: Fraction, dtype: object, direction: int = 0) -> float:
    """Round a number that is not zero to a float: to nearest (0), up (1), down (2) or toward zero (3)."""
    info, size = limits(dtype), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent - (Fraction(2) ** exponent > size), info.minexp) - info.nmant)
    away = direction == (1 if exact > 0 else 2)
    size = unit * (round(size / unit) if direction == 0 else -(-size // unit) if away else size // unit)
    if size > Fraction(float(info.max)):
        size = np.inf if away or direction == 0 else info.max
    return float(size) if exact > 0 else -float(size)


def assert_same_floats(actual: np.ndarray, expected: np.ndarray, *sources: np.ndarray) -> None:
    """Compare bit for bit, but for which NaN a NaN is."""
    expected = np.asarray(expected).astype(actual.dtype)
    wrong = (bits(actual) != bits(expected)) & ~((actual != actual) & (expected != expected))
    assert not wrong.any(), [
        [float(array[at]) for array in (*sources, actual, expected)] for at in wrong.nonzero()[0][:3]
    ]
