"""The errors that roc raises for bad input. Each message is one line, fit to show to a user."""


class RocError(Exception):
    """Base of every error that bad input, rather than a bug in roc, causes."""


class UnknownArchitecture(RocError, ValueError):
    """No installed plugin provides the architecture."""


class PluginError(RocError):
    """A plugin is broken, or conflicts with another."""


class InvalidInstruction(RocError, ValueError):
    """The bytes are not an instruction of the architecture, or end in the middle of one."""


class AssemblyError(RocError, ValueError):
    """Assembly text is wrong."""


class InvalidCodeObject(RocError, ValueError):
    """A file is not a code object or container that roc can read."""


class Unsupported(RocError):
    """The input is valid, but roc can't do what it asks for."""
