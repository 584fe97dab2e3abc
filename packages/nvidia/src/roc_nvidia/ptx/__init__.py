"""Turns the traces of a kernel into PTX, through LLVM. None of this needs a GPU."""
