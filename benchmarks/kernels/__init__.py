"""The sources of the suite's kernels."""
