"""Runs unmodified HIP programs on the CPU, through a libamdhip64 that is generated from Python."""

from roc_hip.command import build_program, prepare_command
from roc_hip.library.folder import library_folder

__all__ = ["build_program", "library_folder", "prepare_command"]
