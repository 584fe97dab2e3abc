"""Watching the waves of a real launch an instruction at a time: traces and the debugger."""
