"""`launch(check=True)`: instrumentation that finds what a GPU would mostly let pass."""
