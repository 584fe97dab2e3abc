"""The numbers that name a kernel graph's nodes and edges. Each graph counts from 1, so each has a type of its own."""

from typing import NewType

OpTag = NewType("OpTag", int)
"""An operation or an edge of the control graph."""
DimTag = NewType("DimTag", int)
"""A dimension or an edge of the coordinate graph."""
