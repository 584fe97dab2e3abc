"""The device as kernels see it: its memory, loaded code, the heap, and services such as printing."""
