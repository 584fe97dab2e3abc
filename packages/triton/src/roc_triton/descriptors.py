"""The record that describes a tensor to the hardware's data mover, as Triton's kernels expect it from the host."""

from __future__ import annotations

from typing import Any

_GROUP1, _GROUP2, _GROUP3, _END = 128, 384, 512, 640
RECORD_SIZES = (_GROUP2 // 8, _END // 8)
"""In bytes. A kernel may leave out the last two groups, which a tensor of up to two dimensions doesn't use."""

# The first bit of each dimension's field, the innermost first. That one has no stride.
_SIZES = (_GROUP1 + 48, _GROUP1 + 80, _GROUP2, _GROUP2 + 32, _GROUP3 + 48)
_TILE_SIZES = (_GROUP1 + 112, _GROUP1 + 128, _GROUP1 + 144, _GROUP2 + 112, _GROUP3 + 80)
_STRIDES = (_GROUP1 + 160, _GROUP1 + 208, _GROUP2 + 64, _GROUP3)


def tensor_descriptor(tensor: Any, layout: dict[str, Any], waves: int) -> bytes:
    """Return the record for a `TensorDescriptor`, given the compiler's layout of its tiles in LDS."""
    element_bits = layout["elem_bits"]
    enabled, image_type = (0, 2, 1), (126, 2, 2)
    fields = [enabled, (64, 57, tensor.base.data_ptr()), image_type, (_GROUP1 + 16, 2, _log2(element_bits // 8))]
    for interval, amount in layout.get("interval_padding_pairs", ()):
        words, padding = interval * element_bits // 32, amount * element_bits // 32
        if words and padding:
            fields += [(_GROUP1 + 20, 1, 1), (_GROUP1 + 22, 3, _log2(words) - 1), (_GROUP1 + 25, 7, padding - 1)]
    for positions, width, values in (
        (_SIZES, 32, tensor.shape),
        (_TILE_SIZES, 16, _wave_tile(layout["block_size"], waves)),
        (_STRIDES, 48, tensor.strides[:-1]),
    ):
        fields += ((position, width, value) for position, value in zip(positions, reversed(values), strict=False))
    record = sum(int(value) % (1 << width) << position for position, width, value in fields)
    return record.to_bytes(_END // 8, "little")


def _wave_tile(block: list[int], waves: int) -> list[int]:
    """Return one wave's share of a block. The waves split the outermost dimensions first."""
    tile = []
    for size in block:
        parts = min(waves, 1 << _log2(size))
        waves //= parts
        tile.append(-(-size // parts))
    return tile


def _log2(number: int) -> int:
    return number.bit_length() - 1
