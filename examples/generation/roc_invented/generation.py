"""What sets the generation apart from RDNA 4, and how it starts a wave."""

from dataclasses import replace
from pathlib import Path

from roc_arch_rdna.generation import RDNA4
from roc_isa.amdgpu.extending import RSRC3, DescriptorField, LaunchAbi
from roc_isa.amdgpu.semantics.extending import M0

_GENERATION = replace(
    RDNA4,
    rows_of="gfx1200",
    more_tables=(Path(__file__).with_name("table.txt"),),
    longest_instruction=24,
    generic_target="gfx19-generic",
    descriptor_fields=(*RDNA4.descriptor_fields, DescriptorField("initial_m0", RSRC3 + 20, 8)),
)


def generation(arch):
    return _GENERATION


class Abi(LaunchAbi):
    """M0 starts with what the kernel's `.amdhsa_initial_m0` says."""

    def start_wave(self, wave, kernel):
        super().start_wave(wave, kernel)
        wave.set_scalar(M0, kernel.descriptor.initial_m0)
