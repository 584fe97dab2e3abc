"""Routines that move values between lanes by a pattern that is known only at run time."""

from __future__ import annotations

from roc_vm.native.builder import Builder, Routine, Var, vector


def permute(lanes: int) -> Routine:
    """Return the routine in which each lane reads the lane that it names."""

    def body(builder: Builder, values: Var, sources: Var, result: Var) -> None:
        if builder.host.vector_bits < 512:
            with builder.count(4 * lanes, 4) as (at, _):
                (result + at).store((values + ((sources + at).load("i32") & lanes - 1) * 4).load("i32"))
            return
        chunk = vector(16, "i32")
        parts = [(values + offset).load(chunk) for offset in range(0, 4 * lanes, 64)]
        for offset in range(0, 4 * lanes, 64):
            source = (sources + offset).load(chunk)
            halves = [
                builder.intrinsic(chunk, "x86.avx512.vpermi2var.d.512", low, source, high)
                for low, high in zip(parts[::2], parts[1::2], strict=True)
            ]
            (result + offset).store((source & 32 == 0).select(*halves) if lanes == 64 else halves[0])

    return Routine(f"permute.{lanes}", "void", ("ptr", "ptr", "ptr noalias"), body)


def push(lanes: int) -> Routine:
    """Return the routine in which each active lane writes to the lane that it names."""

    def body(builder: Builder, values: Var, targets: Var, mask: Var, result: Var) -> None:
        result.store(builder.constant(vector(lanes, "i32"), 0))
        with builder.each_bit(mask) as (lane, _):
            (result + ((targets + lane * 4).load("i32") & lanes - 1) * 4).store((values + lane * 4).load("i32"))

    return Routine(f"push.{lanes}", "void", ("ptr", "ptr", "i64", "ptr noalias"), body)
