"""The table that definitions of AMD instructions are registered in."""

from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.semantics import Definitions


class AmdDefinitions(Definitions):
    """Definitions whose actions are given a `Wave`."""

    machine = Wave
