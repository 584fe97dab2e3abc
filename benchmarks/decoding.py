"""Times single calls of the decoder and the encoder: `python -m benchmarks.decoding LIBRARY ARCH...`.

The instructions are the distinct ones of the library's largest code object. tinygrad's decoder is the yardstick.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence

from tinygrad.renderer.amd import decode_inst

from benchmarks.__main__ import print_row
from roc_isa import Decoder
from roc_isa.amdgpu.objects import read_code_objects
from roc_isa.assembly.expressions import Scope
from roc_isa.assembly.lexer import Tokens

TINYGRAD_NAMES = {"cdna3": "cdna", "cdna4": "cdna", "rdna3": "rdna3", "rdna4": "rdna4"}


def microseconds_each(action: Callable[..., object], inputs: Sequence[object]) -> float:
    start = time.process_time()
    for each in inputs:
        action(each)
    return (time.process_time() - start) / len(inputs) * 1e6


def measure(library: str, arch: str) -> None:
    decoder, scope = Decoder(arch), Scope()
    code_object = max(read_code_objects(library, arch), key=lambda each: len(each.data))
    listing = decoder.listing(code_object.code_sections[0].data)
    # tinygrad has no buffer instructions for RDNA 3.
    kinds = [kind for kind, text in enumerate(listing.texts) if any(listing.encodings[kind]) and "buffer" not in text]
    encodings, lines = [listing.encodings[kind] for kind in kinds], [listing.texts[kind] for kind in kinds]
    ours = microseconds_each(decoder.decode, encodings)
    theirs = microseconds_each(lambda data: decode_inst(data, TINYGRAD_NAMES[decoder.arch.family]), encodings)
    encoding = microseconds_each(lambda line: decoder.encode(Tokens(line), scope), lines)
    print_row([arch, f"{len(lines):,}", theirs / ours, theirs / encoding])


if __name__ == "__main__":
    print_row(["target", "instructions", "tinygrad's decode / decode", "tinygrad's decode / encode"])
    print_row(["---"] * 4)
    for name in sys.argv[2:]:
        measure(sys.argv[1], name)
