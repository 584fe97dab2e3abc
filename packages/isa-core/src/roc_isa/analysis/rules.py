"""The data in which plugins state wait counters and hazards."""

from roc_isa.amdgpu.analysis.rules import *  # noqa: F403
