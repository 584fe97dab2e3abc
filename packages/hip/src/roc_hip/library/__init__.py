"""Generates the native library, whose functions start Python and call `roc_hip.dispatch`."""
