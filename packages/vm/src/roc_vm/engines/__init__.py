"""The built-in ways to execute a kernel's instructions."""
