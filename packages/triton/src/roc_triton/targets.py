"""Which releases of Triton, and which processors, the driver works with."""

from __future__ import annotations

from roc_isa import Architecture, Unsupported, architectures, get_architecture, target
from roc_isa.amdgpu.generation import Quirk

TRITON_RELEASE = "3.9"


def require_triton() -> None:
    """Raise unless the release of Triton is installed whose private interfaces the driver follows."""
    advice = f"run `pip install 'triton=={TRITON_RELEASE}.*'`"
    try:
        import triton
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise Unsupported(f"Triton is not installed: {advice}") from None
    if triton.__version__.split(".")[:2] != TRITON_RELEASE.split("."):
        raise Unsupported(f"roc works with Triton {TRITON_RELEASE}, and this is {triton.__version__}: {advice}")


def supports(arch: str | Architecture) -> bool:
    """Tell whether Triton can compile for a processor."""
    found = target(arch)
    return found.arch.isa == "amdgpu" and not (Quirk.UNKNOWN_TO_TRITON in found.generation.quirks or found.members)


def supported(arch: str | Architecture) -> Architecture:
    """Return a processor that Triton can compile for, or raise."""
    found = get_architecture(arch)
    if not supports(found):
        names = " ".join(each.name for each in architectures() if supports(each))
        raise Unsupported(f"Triton has no back end for {found.name}; it has one for {names}")
    return found
