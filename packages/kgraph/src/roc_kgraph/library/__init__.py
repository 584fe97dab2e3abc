"""Ready-made kernels, written in the front end."""
