"""The engine that evaluates traces at once, with NumPy. It steps single instructions, and is the JIT's reference."""
