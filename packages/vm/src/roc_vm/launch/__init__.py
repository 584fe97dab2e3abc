"""What a caller touches: modules, kernels, and the checks of a launch's geometry and arguments."""
