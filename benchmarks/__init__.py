"""roc's benchmark suite. Run it from the repository's root with `python -m benchmarks`."""
