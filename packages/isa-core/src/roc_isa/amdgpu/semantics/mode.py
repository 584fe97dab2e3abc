"""What the MODE register says about floating-point arithmetic."""

from __future__ import annotations

from collections.abc import Iterable

from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.semantics import BF16, F32, SIGNED, Bool, Float, Rounding, select
from roc_isa.semantics.values import F

GPR_INDEXING = 1 << 27
_DX10_CLAMP, _IEEE, _FP16_OVERFLOW = 1 << 8, 1 << 9, 1 << 23


class FloatMode:
    """A wave's float mode. f32 has its own settings, f16 shares f64's, and bf16 has none."""

    __slots__ = ("_bits", "_has_legacy_bits", "_wave")

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._bits = wave.mode
        self._has_legacy_bits = Quirk.LEGACY_FLOAT_MODE in wave.quirks

    @property
    def ieee(self) -> bool:
        """Whether a signalling NaN wins in min and max, as in IEEE 754-2008."""
        return self._has_legacy_bits and bool(self._bits & _IEEE)

    @property
    def quiets(self) -> bool:
        """Whether arithmetic makes a signalling NaN quiet. If not, it passes unchanged."""
        return not self._has_legacy_bits or self.ieee

    @property
    def dx10_clamp(self) -> bool:
        """Whether `clamp` turns a NaN into zero."""
        return not self._has_legacy_bits or bool(self._bits & _DX10_CLAMP)

    @property
    def saturates_halves(self) -> bool:
        """Whether a narrow float that overflows becomes the largest finite one (FP16_OVFL)."""
        return bool(self._bits & _FP16_OVERFLOW)

    def rounding(self, kind: type[Float]) -> Rounding:
        """Return the direction in which results of a type are rounded."""
        return Rounding(0 if kind is BF16 else self._bits >> (0 if kind is F32 else 2) & 3)

    def flushes_inputs(self, kind: type[Float]) -> bool:
        """Tell whether subnormal sources of a type count as zero."""
        return kind is not BF16 and not self._bits & (0x10 if kind is F32 else 0x40)

    def flushes_results(self, kind: type[Float]) -> bool:
        """Tell whether subnormal results of a type become zero."""
        return kind is not BF16 and not self._bits & (0x20 if kind is F32 else 0x80)

    def flush(self, value: F) -> F:
        """Return `value.flushed()`, at no cost if an earlier instruction of the trace has seen to that."""
        if value.bits.node in self._wave.flushed:
            return value
        result = value.flushed()
        self._wave.flushed.add(result.bits.node)
        return result

    def flush_rounded(self, result: F, doubled: F) -> F:
        """Flush a result that would be subnormal if it were rounded with all of a mantissa's bits.

        Subnormals have fewer, so such a result may have been rounded up to the smallest normal number. `doubled`, the
        result of sources that make it twice as large, shows that. Where those overflow, it is infinite or a NaN.
        """
        is_tiny = abs(doubled).view(SIGNED[result.width]) < 2 << result.mantissa_bits
        if result.width == 16 or not self.flushes_inputs(
            type(result)
        ):  # Only then can so large a source give so little.
            result = result.flushed()
        flushed = select(is_tiny, _zero_like(result), result)
        self._wave.flushed.add(flushed.bits.node)
        return flushed

    def saturate(self, result: F, excuses: Iterable[Bool]) -> F:
        """Apply FP16_OVFL. An infinity stays where one of the conditions says that it is no overflow."""
        if result.width != 16 or not self.saturates_halves:
            return result
        overflowed = result.is_inf
        for excuse in excuses:
            overflowed &= ~excuse
        return select(overflowed, result.bits - 1, result.bits).view(type(result))

    def allows_scaling(self, *, flushes: bool) -> bool:
        """Tell whether `omod` works. With the legacy mode bits, it needs IEEE mode off and a result that is flushed."""
        return not self._has_legacy_bits or (flushes and not self.ieee)

    def scale(self, result: F, omod: int) -> F:
        """Apply `omod` to a rounded result. Zeros and subnormals give +0, but what underflows now keeps its sign."""
        factor = (1.0, 2.0, 4.0, 0.5)[omod]
        exponent, scaled = result.bits & result.exponent_mask, result * factor
        if factor < 1:
            scaled = select(exponent == 1 << result.mantissa_bits, _zero_like(result), scaled)
        else:
            scaled = self.saturate(scaled, [result.is_inf])
        if not self.quiets:
            scaled = select(result.is_nan, result, scaled)
        return select(exponent == 0, 0.0, scaled)

    def clamp(self, result: F) -> F:
        """Hold a result to the range from +0 to 1."""
        clamped = select(result > 0.0, select(result < 1.0, result, 1.0), 0.0)
        return clamped if self.dx10_clamp else select(result.is_nan, result, clamped)


def _zero_like(value: F) -> F:
    return (value.bits & value.sign_mask).view(type(value))
