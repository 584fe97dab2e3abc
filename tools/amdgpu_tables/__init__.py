"""Turns LLVM's AMDGPU records into the plugins' processor lists and encoding tables."""
