"""What Triton imports through the `triton.backends` entry point: a `compiler` and a `driver` module."""
