"""Sets of AMD GPU registers, as those rules name them."""

from roc_isa.amdgpu.analysis.registers import *  # noqa: F403
