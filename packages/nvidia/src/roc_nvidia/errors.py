"""What the engine raises to itself."""


class NeedsCpu(Exception):
    """The GPU can't take a launch. The message says why."""
