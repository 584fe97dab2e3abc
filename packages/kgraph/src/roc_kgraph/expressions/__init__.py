"""Types, the expressions that programs build, and the simplifier that turns those into shared values."""
