"""CDNA's own memory instructions: cache control, wide loads to LDS, and loads that transpose."""

from __future__ import annotations

from functools import partial

from roc_isa.amdgpu.semantics.extending import (
    AmdDefinitions,
    Tile,
    Transfer,
    Wave,
    access,
    fence,
    in_buffer,
    in_global,
    in_lds,
    load_transposed,
    nothing,
    write_back,
)
from roc_isa.extending import Instruction

DEFINITIONS = AmdDefinitions()
define = DEFINITIONS.define


define("buffer_wbinvl1", "buffer_wbinvl1_vol", "buffer_invl2", "buffer_wbl2", "buffer_inv")(fence)
define("s_dcache_inv_vol")(nothing)
define("s_dcache_wb_vol")(write_back)
define("global_load_lds_dwordx3")(partial(access.load_to_lds, in_global, Transfer(12)))
define("global_load_lds_dwordx4")(partial(access.load_to_lds, in_global, Transfer(16)))

_TILES = {
    "ds_read_b64_tr_b16": Tile(16, 4, lambda run, row: 16 * (run // 4) + run % 4 + 4 * row),
    "ds_read_b64_tr_b8": Tile(8, 8, lambda run, row: 16 * (run // 2) + run % 2 + 2 * row),
    "ds_read_b96_tr_b6": Tile(6, 16, lambda run, row: 16 * run + row),
    "ds_read_b64_tr_b4": Tile(4, 16, lambda run, row: 16 * run + row),
}
DEFINITIONS.actions |= {opcode: partial(load_transposed, in_lds, tile) for opcode, tile in _TILES.items()}


@define("buffer_store_lds_dword")
def store_from_lds(m: Wave, inst: Instruction) -> None:
    m.store(in_buffer(m, inst, 4)[0], 4, m.load(access.lds_row(m, inst, 4), 4))
