"""From a lowered kernel graph to a code object."""
