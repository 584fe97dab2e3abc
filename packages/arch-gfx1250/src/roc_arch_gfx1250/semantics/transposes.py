"""The loads that transpose, beyond RDNA 4's."""

from __future__ import annotations

from functools import partial

from roc_isa.amdgpu.semantics.extending import (
    WMMA_TILES,
    AmdDefinitions,
    Tile,
    Wave,
    in_global,
    load_transposed,
    transposed,
)
from roc_isa.extending import Address, Instruction, Space

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


def _load_in_all_lanes(tile: Tile, m: Wave, inst: Instruction) -> None:
    """Load from LDS in every lane, unless none is active."""
    (offset,), active = m.read(inst.operands["addr"]), m.exec != 0
    address = Address(Space.LOCAL, inst.modifiers.get("offset", 0), offset, active)
    m.write(inst.operands["vdst"], transposed(m.load(address, tile.bits * tile.count // 8), tile), active)


for _bits, _tile in WMMA_TILES.items():
    define(f"ds_load_tr{_bits}_b{_bits * _tile.count}")(partial(_load_in_all_lanes, _tile))
define("global_load_tr6_b96")(partial(load_transposed, in_global, WMMA_TILES[6]))
define("global_load_tr4_b64")(partial(load_transposed, in_global, WMMA_TILES[4]))
