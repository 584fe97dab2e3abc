"""Quiet and signalling NaNs. The primitive operations make every NaN quiet, which the hardware doesn't always do."""

from roc_isa.semantics import Bool, Float, rarely, select
from roc_isa.semantics.values import F


def quiet(nan: F) -> F:
    """Return a NaN with its quiet bit set."""
    return (nan.bits | nan.quiet_bit).view(type(nan))


def quiet_if_nan(value: F) -> F:
    """Return a number as it is, and a NaN made quiet."""
    return value if value.node.op == "to_half" else select(value.is_nan, quiet(value), value)


def is_signalling(value: Float) -> Bool:
    """Tell whether a value is a NaN whose quiet bit is clear."""
    return value.is_nan & (value.bits & value.quiet_bit == 0)


def still_signalling(result: F, sources: list[Float]) -> F:
    """Make a NaN result signalling again if it came from such a source. One that was narrowed stays quiet."""
    origins = [source for source in sources if source.width <= result.width]
    return rarely(result.is_nan, _like_origin, result, *origins, otherwise=result) if origins else result


def _like_origin(nan: F, *sources: Float) -> F:
    signals = Bool(False)
    for source in reversed(sources):
        is_origin = source.is_nan & (quiet(source).to(type(nan)).bits == nan.bits)
        signals = select(is_origin, is_signalling(source), signals)
    return select(signals, nan.bits & ~nan.quiet_bit, nan.bits).view(type(nan))
