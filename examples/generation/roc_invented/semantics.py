"""What the new instructions do. The matrix product needs no definition: its shape says all."""

import roc_arch_rdna.semantics
from roc_isa.amdgpu.semantics.extending import AmdDefinitions, nothing
from roc_isa.extending import U64, Address, Space, join

DEFINITIONS = AmdDefinitions()
DEFINITIONS.define("s_wait_gathercnt")(nothing)


@DEFINITIONS.define("global_gather_b128")
def gather(wave, inst):
    """Load four dwords, each from its own distance past the lane's address."""
    base, (offset,) = join(*wave.read(inst.operands["saddr"]), U64), wave.read(inst.operands["vaddr"])
    distances = [inst.modifiers.get(name, 0) for name in ("first", "second", "third", "fourth")]
    addresses = [Address(Space.GLOBAL, base + distance, offset, wave.active) for distance in distances]
    wave.write(inst.operands["vdst"], [wave.load(address, 4)[0] for address in addresses])


def definitions(arch):
    return [*roc_arch_rdna.semantics.definitions(arch), DEFINITIONS]
