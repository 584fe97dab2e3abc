"""Tests kernels without a GPU: a pytest plugin, launch files, suites of them, and a conformance kit for plugins."""
