"""This plugin's instruction encodings. tools/generate_tables.py writes the tables."""

from pathlib import Path

from roc_isa import Architecture
from roc_isa.amdgpu.encoding import TableEncodings


def encodings(arch: Architecture) -> TableEncodings:
    """Return a processor's encodings."""
    return TableEncodings(arch, Path(__file__).with_name("tables"))
