"""How often each instruction occurs in the code."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from roc_cli.output import print_table

if TYPE_CHECKING:
    from roc_cli.listing.regions import Region


def print_statistics(regions: Iterable[Region], as_json: bool) -> None:
    """Print the totals, then the counts by encoding and by mnemonic, the most frequent first."""
    counts = _count(regions)
    if as_json:
        print(json.dumps(counts, indent=2))
        return
    total = counts["instructions"]
    print(f"{total} instructions and {counts['data_bytes']} bytes of data or padding, in {counts['bytes']} bytes")
    for title in ("encoding", "mnemonic"):
        rows = ((name, count, round(100 * count / total, 1)) for name, count in counts[f"{title}s"].items())
        print()
        print_table((title, "count", "%"), rows)


def _count(regions: Iterable[Region]) -> dict[str, Any]:
    import numpy as np

    mnemonics: Counter[str] = Counter()
    encodings: Counter[str] = Counter()
    encoding_of: dict[tuple[str, bytes], str] = {}
    size = data_bytes = 0
    for region in regions:
        listing = region.listing
        size += len(region.data)
        for kind, count in enumerate(np.bincount(listing.kinds).tolist()):
            if listing.opcodes[kind] is None:
                data_bytes += count * len(listing.encodings[kind])
            elif count:
                mnemonic, data = listing.texts[kind].partition(" ")[0], listing.encodings[kind]
                # A mnemonic and the top byte of the first word settle the encoding, so few need decoding.
                if (key := (mnemonic, data[3:4])) not in encoding_of:
                    encoding_of[key] = region.decoder.decode(data).encoding
                mnemonics[mnemonic] += count
                encodings[encoding_of[key]] += count
    return {
        "instructions": mnemonics.total(),
        "data_bytes": data_bytes,
        "bytes": size,
        "encodings": dict(encodings.most_common()),
        "mnemonics": dict(mnemonics.most_common()),
    }
